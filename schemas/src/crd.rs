//! CustomResourceDefinitions, generated from the types.

use fleetwake_json::{Value, json};
use schemars::{JsonSchema, generate::SchemaSettings};

use crate::{
    Kind,
    binding::{BindingSpec, BindingStatus},
    cluster::{self, ClusterSpec, ClusterStatus},
    condition::Verdict,
    customization::CustomizationSpec,
    kind,
    overrides::OverrideSpec,
    policy::PolicySpec,
    rebalancer::{RebalancerSpec, RebalancerStatus},
    rollout::{RevisionSpec, RolloutSpec, RolloutStatus},
    taint::TaintPolicySpec,
    webhook::Webhook,
    work::{WorkSpec, WorkStatus},
};

/// Every CRD that Fleetwake serves.
pub fn all() -> Vec<Value> {
    let accepted = || condition_column("Accepted", "Accepted");
    let policy = [
        column("Conflict-Resolution", "string", ".spec.conflictResolution"),
        column("Priority", "integer", ".spec.priority"),
        accepted(),
    ];
    let binding = [
        condition_column("Scheduled", "Scheduled"),
        condition_column("FullyApplied", "FullyApplied"),
        column("Reason", "string", ".status.conditions[?(@.status==\"False\")].reason"),
    ];
    let work =
        [column("Workload-Kind", "string", ".spec.workload.manifests[*].kind"), condition_column("Applied", "Applied")];
    let member = [
        column("Version", "string", ".status.kubernetesVersion"),
        column("Mode", "string", ".spec.syncMode"),
        condition_column("Ready", "Ready"),
    ];
    let target = [
        column("Target-API-Version", "string", ".spec.target.apiVersion"),
        column("Target-Kind", "string", ".spec.target.kind"),
        accepted(),
    ];
    let finished = [column("Finished", "date", ".status.finishTime")];

    let mut clusters = define::<ClusterSpec, ClusterStatus>(&kind::CLUSTER, "Cluster", &[], &member);
    clusters["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["metadata"]["properties"] = json!({"name": {"type": "string", "maxLength": cluster::MAX_NAME, "pattern": "^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"}});
    let bindings = |kind: &Kind, scope, short_name| {
        without_rules(define::<BindingSpec, BindingStatus>(kind, scope, &[short_name], &binding))
    };
    vec![
        define::<PolicySpec, Verdict>(&kind::PROPAGATION_POLICY, "Namespaced", &["pp"], &policy),
        define::<PolicySpec, Verdict>(&kind::CLUSTER_PROPAGATION_POLICY, "Cluster", &["cpp"], &policy),
        define::<OverrideSpec, Verdict>(&kind::OVERRIDE_POLICY, "Namespaced", &["op"], &[accepted()]),
        define::<OverrideSpec, Verdict>(&kind::CLUSTER_OVERRIDE_POLICY, "Cluster", &["cop"], &[accepted()]),
        define::<TaintPolicySpec, Verdict>(&kind::CLUSTER_TAINT_POLICY, "Cluster", &[], &[]),
        bindings(&kind::RESOURCE_BINDING, "Namespaced", "rb"),
        bindings(&kind::CLUSTER_RESOURCE_BINDING, "Cluster", "crb"),
        define::<WorkSpec, WorkStatus>(&kind::WORK, "Namespaced", &["wk"], &work),
        define::<CustomizationSpec, Verdict>(&kind::CUSTOMIZATION, "Cluster", &["ric"], &target),
        define::<RebalancerSpec, RebalancerStatus>(&kind::REBALANCER, "Cluster", &[], &finished),
        clusters,
        staged_rollouts(),
        rollout_revisions(),
    ]
}

fn staged_rollouts() -> Value {
    let columns = [
        column("Release", "string", ".spec.release"),
        column("Phase", "string", ".status.phase"),
        column("Stage", "string", ".status.stage"),
        column("Revision", "integer", ".status.revision"),
        column("Stable", "integer", ".status.stableRevision"),
    ];
    let mut rollouts = define::<RolloutSpec, RolloutStatus>(&kind::STAGED_ROLLOUT, "Namespaced", &["sro"], &columns);
    // The name is the value of a label.
    rollouts["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["metadata"]["properties"] =
        json!({"name": {"type": "string", "maxLength": 63}});
    rollouts
}

/// They hold Secrets, so no category lists them along with other kinds.
fn rollout_revisions() -> Value {
    let release = [column("Release", "string", ".spec.release")];
    let mut revisions = define::<RevisionSpec, Verdict>(&kind::ROLLOUT_REVISION, "Namespaced", &[], &release);
    crate::json::remove(&mut revisions, &["spec", "names", "categories"]);
    revisions
}

/// Every CRD that `init` installs.
pub fn installed() -> Vec<Value> {
    let mut installed = all();
    installed.push(interpreter_webhooks());
    installed
}

/// This kind has neither a spec nor a status.
fn interpreter_webhooks() -> Value {
    let mut definition = define::<Webhook, Verdict>(&kind::INTERPRETER_WEBHOOK, "Cluster", &[], &[]);
    let (version, webhooks) = (&mut definition["spec"]["versions"][0], schema_of::<Vec<Webhook>>());
    version["subresources"] = json!({});
    version["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "required": ["webhooks"], "properties": {"webhooks": webhooks}});
    definition
}

fn define<Spec: JsonSchema, Status: JsonSchema>(
    kind: &Kind,
    scope: &str,
    short_names: &[&str],
    columns: &[Value],
) -> Value {
    let singular = kind.kind.to_lowercase();
    let plural = singular.strip_suffix('y').map_or_else(|| format!("{singular}s"), |stem| format!("{stem}ies"));
    let columns = [columns, &[column("Age", "date", ".metadata.creationTimestamp")]].concat();
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{}", kind.group()), "labels": {"app.kubernetes.io/managed-by": "fleetwake"}},
        "spec": {
            "group": kind.group(),
            "scope": scope,
            "names": {"kind": kind.kind, "plural": plural, "singular": singular, "shortNames": short_names, "categories": ["karmada-io"]},
            "versions": [{
                "name": kind.version(),
                "served": true,
                "storage": true,
                "subresources": {"status": {}},
                "additionalPrinterColumns": columns,
                "schema": {"openAPIV3Schema": {
                    "type": "object",
                    "required": ["spec"],
                    "properties": {
                        "apiVersion": {"type": "string"},
                        "kind": {"type": "string"},
                        "metadata": {"type": "object"},
                        "spec": schema_of::<Spec>(),
                        "status": schema_of::<Status>(),
                    },
                }},
            }],
        },
    })
}

/// A binding's placement passed these rules as part of its policy. Checking them on each of its writes only costs time.
fn without_rules(mut schema: Value) -> Value {
    match &mut schema {
        Value::Object(fields) => {
            fields.remove("x-kubernetes-validations");
            fields.values_mut().for_each(|field| *field = without_rules(field.take()));
        }
        Value::Array(items) => items.iter_mut().for_each(|item| *item = without_rules(item.take())),
        _ => {}
    }
    schema
}

fn column(name: &str, r#type: &str, path: &str) -> Value {
    json!({"name": name, "type": r#type, "jsonPath": path})
}

fn condition_column(name: &str, condition: &str) -> Value {
    column(name, "string", &format!(".status.conditions[?(@.type==\"{condition}\")].status"))
}

fn schema_of<T: JsonSchema>() -> Value {
    let settings = SchemaSettings::draft07().with(|settings| {
        settings.inline_subschemas = true;
        settings.meta_schema = None;
    });
    let mut schema = json!(settings.into_generator().into_root_schema_for::<T>());
    make_structural(&mut schema);
    schema
}

/// Kubernetes wants one type for each node, and a mark where any JSON may stand. It drops nulls by itself.
fn make_structural(schema: &mut Value) {
    if !schema.is_object() {
        *schema = json!({});
    }
    let Some(node) = schema.as_object_mut() else { return };
    node.remove("title");
    if let Some(Value::Array(mut choices)) = node.remove("anyOf")
        && let Value::Object(present) = choices.swap_remove(0)
    {
        node.extend(present);
    }
    if let Some(Value::Array(types)) = node.get("type") {
        node.insert("type", types[0].clone());
    }
    if let Some(Value::Array(values)) = node.get_mut("enum") {
        values.retain(|value| !value.is_null());
    }
    if !node.contains_key("type") && !node.contains_key("x-kubernetes-int-or-string") {
        node.insert("x-kubernetes-preserve-unknown-fields", true.into());
    }
    for (keyword, child) in node.iter_mut() {
        match (keyword.as_str(), child) {
            ("properties", Value::Object(properties)) => properties.values_mut().for_each(make_structural),
            ("items" | "additionalProperties", child) => make_structural(child),
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Binding, json::to_json};

    /// Run with `UPDATE_GENERATED=1` after changing a type.
    #[test]
    fn checked_in_crds_match_the_types() {
        for crd in installed() {
            let name = crd["metadata"]["name"].as_str().unwrap();
            let path = format!("{}/crds/{name}.json", env!("CARGO_MANIFEST_DIR"));
            let text = format!("{crd:#}\n");
            if std::env::var_os("UPDATE_GENERATED").is_some() {
                std::fs::write(&path, &text).unwrap();
            }
            assert!(std::fs::read_to_string(&path).unwrap() == text, "{path} is stale: test with UPDATE_GENERATED=1");
        }
    }

    #[test]
    fn fields_of_a_newer_api_survive_a_round_trip() {
        let stored = json!({
            "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"name": "a", "novel": 1},
            "spec": {
                "resource": {"apiVersion": "v1", "kind": "Pod", "name": "a"},
                "clusters": [{"name": "one", "novel": [2]}],
                "placement": {"clusterAffinities": [{"affinityName": "x", "clusterNames": ["one"], "novel": 3}]},
                "novel": {"deep": true},
            },
        });
        assert_eq!(to_json(&fleetwake_json::from_value::<Binding>(stored.clone()).unwrap()), stored);
    }
}
