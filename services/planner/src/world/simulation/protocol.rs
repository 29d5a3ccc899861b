//! Checks every write against the table in `docs/protocol.md`.

use std::{collections::BTreeMap, sync::LazyLock};

use fleetwake_events::{Action, Precondition, Write, semantic};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Reference,
    json::{self, Untyped},
    keys::annotation,
    names,
};

use crate::world::Written;

/// The metadata that names an object, or that its API server sets.
const IDENTITY: [&str; 7] =
    ["name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "deletionTimestamp"];

struct Row {
    object: &'static str,
    field: String,
    writers: Vec<&'static str>,
    precondition: &'static str,
}

static TABLE: LazyLock<Vec<Row>> = LazyLock::new(|| {
    let lines = include_str!("../../../../../docs/protocol.md").lines().filter(|line| line.starts_with('|'));
    let rows = |line: &'static str| {
        let cells: Vec<_> = line.split('|').map(str::trim).collect();
        let ["", object, fields, writers, _, precondition, _, ""] = cells[..] else { panic!("not six cells: {line}") };
        assert!(["", "UID", "version"].contains(&precondition), "unknown precondition: {line}");
        let row = move |field: &str| Row {
            object,
            field: field.replace('`', ""),
            writers: writers.split(", ").collect(),
            precondition,
        };
        fields.split(", ").map(row)
    };
    lines.skip(2).flat_map(rows).collect()
});

impl Row {
    fn covers(&self, object: &str, field: &str) -> bool {
        self.object == object
            && self.field.strip_suffix('*').map_or(self.field == field, |start| field.starts_with(start))
    }
}

/// Why the table forbids this write, if it does.
pub fn check(written: &Written) -> Result<(), String> {
    let (service, Write { target, action, .. }) = (written.service, &written.write);
    let (object, is_creation) = (object(written), written.before.is_none());
    let given = if let Action::Delete(given) = action { given } else { &action.body()["metadata"] };
    let may_write = |row: &&Row| {
        let is_named =
            |writer: &&str| *writer == service || (is_creation && *writer == format!("{service} (creating)"));
        row.writers.iter().any(is_named)
    };
    for field in changed_fields(written) {
        let Some(row) = TABLE.iter().filter(|row| row.covers(object, &field)).find(may_write) else {
            return Err(format!("docs/protocol.md does not let the {service} write {field} of {target}"));
        };
        let has_precondition = match row.precondition {
            "version" => given["resourceVersion"].is_string(),
            "UID" => given["resourceVersion"].is_string() || given["uid"].is_string(),
            _ => true,
        };
        if !is_creation && !has_precondition {
            return Err(format!("the {service} wrote {field} of {target} without its {}", row.precondition));
        }
    }
    Ok(())
}

/// What the table calls the object.
fn object(written: &Written) -> &str {
    let Write { target, action, .. } = &written.write;
    match &*target.kind.kind {
        _ if target.cluster.is_some() => "Copy",
        "ResourceBinding" | "ClusterResourceBinding" => "Binding",
        "PropagationPolicy" | "ClusterPropagationPolicy" => "Policy",
        "ClusterOverridePolicy" => "OverridePolicy",
        "Work" if written.before.is_none() && action.body().annotation(annotation::PLACEHOLDER).is_some() => {
            "Placeholder Work"
        }
        "Namespace" if names::cluster_of_namespace(&target.name).is_some() => "Execution namespace",
        kind if target.kind.api_version.contains(".karmada.io/") || target.kind.group() == "fleetwake.io" => kind,
        _ => "Template",
    }
}

fn changed_fields(written: &Written) -> Vec<String> {
    let action = &written.write.action;
    if let Action::Delete(_) = action {
        return vec!["deletion".to_owned()];
    }
    let before = written.before.clone().unwrap_or_default();
    // An object that went with its last finalizer has no state after the write.
    let after = written.after.clone().unwrap_or_else(|| {
        let mut last = before.clone();
        last.merge(action.body());
        last
    });
    let (old, new) = (fields(&before), fields(&after));
    let differs = |field: &&String| {
        let [old, new] = [&old, &new].map(|fields| fields.get(*field).copied().unwrap_or(&Value::Null));
        !semantic::same(old, new)
    };
    let creation = written.before.is_none().then(|| "creation".to_owned());
    creation.into_iter().chain(old.keys().chain(new.keys()).filter(differs).cloned()).collect()
}

/// The object's fields, by the names that the table gives them.
fn fields(object: &Value) -> BTreeMap<String, &Value> {
    fn entries(map: &Value) -> impl Iterator<Item = (&str, &Value)> {
        map.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value))
    }
    let mut fields = BTreeMap::new();
    for (section, content) in entries(object).filter(|(name, _)| !["apiVersion", "kind"].contains(name)) {
        if !content.is_object() {
            fields.insert(section.to_owned(), content);
        }
        for (name, value) in entries(content) {
            let named = |word: &str, name: &Value| format!("{word} {}", name.as_str().unwrap());
            match (section, name) {
                ("metadata", _) if IDENTITY.contains(&name) => {}
                ("metadata", "labels") => fields.extend(entries(value).map(|(key, it)| (format!("label {key}"), it))),
                ("metadata", "annotations") => {
                    fields.extend(entries(value).map(|(key, it)| (format!("annotation {key}"), it)));
                }
                ("metadata", "finalizers") => {
                    fields.extend(value.items().iter().map(|it| (named("finalizer", it), it)))
                }
                ("status", "conditions") => {
                    fields.extend(value.items().iter().map(|it| (named("condition", &it["type"]), it)));
                }
                _ => _ = fields.insert(format!("{section}.{name}"), value),
            }
        }
    }
    fields
}

#[test]
fn write_that_the_table_does_not_allow_is_rejected() {
    let binding = json!({
        "apiVersion": "work.karmada.io/v1alpha2",
        "kind": "ResourceBinding",
        "metadata": {"namespace": "shop", "name": "web", "uid": "u", "resourceVersion": "1"},
    });
    let clusters = (&["spec", "clusters"][..], json!([{"name": "one"}]));
    let unlisted = (&["metadata", "annotations", "fleetwake.io/new"][..], json!("x"));
    let scheduled = (&["status", "conditions"][..], json!([{"type": "Scheduled", "status": "True"}]));
    // Without a precondition, the write is a creation.
    for (service, (path, value), precondition, fault) in [
        ("scheduler", &clusters, Some(Precondition::Version), None),
        ("scheduler", &clusters, Some(Precondition::Uid), Some("without its version")),
        ("scheduler", &clusters, None, Some("scheduler write creation")),
        ("detector", &clusters, None, None),
        ("detector", &clusters, Some(Precondition::Version), Some("detector write spec.clusters")),
        ("detector", &unlisted, Some(Precondition::Version), Some("detector write annotation fleetwake.io/new")),
        ("scheduler", &scheduled, Some(Precondition::Version), None),
        ("renderer", &scheduled, Some(Precondition::Version), Some("renderer write condition Scheduled")),
    ] {
        let mut after = binding.clone();
        json::set(&mut after, path, value.clone());
        let update = |precondition| {
            Write::update(&binding, &after, precondition, "").or(Write::update_status(
                &binding,
                &after,
                precondition,
                "",
            ))
        };
        let write =
            precondition.map_or_else(|| Write::create(&after, ""), |precondition| update(precondition).unwrap());
        let before = precondition.map(|_| binding.clone());
        match (check(&Written { service, key: Reference::default(), write, before, after: Some(after) }), fault) {
            (Ok(()), None) => {}
            (Err(found), Some(fault)) if found.contains(fault) => {}
            (found, _) => panic!("the {service} writes {path:?} with {precondition:?}: {found:?}, not {fault:?}"),
        }
    }
}

#[test]
fn table_and_keys_list_the_same_keys_of_fleetwake() {
    let is_ours = |key: &&str| key.starts_with("fleetwake.io/");
    let mut defined: Vec<_> = include_str!("../../../../../schemas/src/keys.rs").split('"').filter(is_ours).collect();
    let mut listed: Vec<_> = TABLE.iter().flat_map(|row| row.field.split(' ')).filter(is_ours).collect();
    defined.sort_unstable();
    listed.sort_unstable();
    listed.dedup();
    assert_eq!(defined, listed);
}
