//! A fresh render for one cluster, before it is compared with the existing Work.

use fleetwake_events::semantic;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, Cluster, Meta, ReasonCode, Work,
    binding::BindingSpec,
    json::{self, Untyped},
    keys::{annotation, label},
    limits::{MAX_DEPTH, MAX_MANIFEST_BYTES},
    meta::Strings,
    policy::{ConflictResolution, PurgeMode},
    work::WorkSpec,
};

use crate::{
    failure::Failure,
    overriders::Syntax,
    overrides::{self, Applied, Overrides},
};

/// All annotations of a Work together may take 256 KiB.
const MAX_RECORD_BYTES: usize = 64 * 1024;

/// Where `autoscaling/v1` shows the parts of a status for which it has no field.
const AUTOSCALER_STATUS: [&str; 2] =
    ["autoscaling.alpha.kubernetes.io/conditions", "autoscaling.alpha.kubernetes.io/current-metrics"];

/// What a Work should hold, apart from what follows from its own name and ID.
pub struct Draft {
    pub manifest: Value,
    /// The labels and annotations of the Work.
    pub meta: Meta,
    /// The flags of the Work.
    pub spec: WorkSpec,
    /// The override policies that were applied, in order.
    pub policies: Vec<String>,
}

impl Draft {
    /// Renders `object`, which is the template with this cluster's share, over the cluster's current Work.
    pub fn new(
        mut object: Value,
        overrides: &Overrides,
        cluster: &Cluster,
        old: Option<&Work>,
    ) -> Result<Self, Failure> {
        let uid = object.meta("uid").to_owned();
        fleetwake_interpreter::restore_api_service(&mut object);
        let applied = overrides.apply(&mut object, cluster)?;
        fleetwake_interpreter::prune(&mut object);
        if json::depth(&object) > MAX_DEPTH || json::size(&object) > MAX_MANIFEST_BYTES {
            let (levels, mib) = (MAX_DEPTH, MAX_MANIFEST_BYTES >> 20);
            let message = format!("a manifest may be nested {levels} levels deep and take {mib} MiB");
            return Err(Failure::new(ReasonCode::ManifestTooLarge, message));
        }
        if let Some(old) = old.and_then(Work::manifest) {
            keep_layout(&mut object, old, &applied);
        }
        // Fleetwake's notes on a template, or on the member copy that it was exported from, are not for members.
        if let Some(Value::Object(annotations)) = object.pointer_mut("/metadata/annotations") {
            annotations.retain(|key, _| !key.starts_with("fleetwake.io/") && !AUTOSCALER_STATUS.contains(&key));
        }
        json::remove(&mut object, &["metadata", "labels", label::ROLLOUT]);
        set_label(&mut object, label::MANAGED, "true");
        if !uid.is_empty() {
            json::annotate(&mut object, annotation::TEMPLATE_UID, uid);
        }
        let mut policies: Vec<_> = applied.iter().map(|rule| overrides::title(rule.policy)).collect();
        policies.dedup();
        let meta = Meta { annotations: records(&applied), ..Meta::default() };
        Ok(Self { manifest: object, meta, spec: WorkSpec::default(), policies })
    }

    /// Adds what the binding says about this cluster's copy of the template at `generation`.
    pub fn bind(&mut self, binding: &Binding, cluster: &str, generation: i64) {
        let (meta, spec, scope) = (&binding.metadata, &binding.spec, binding.scope());
        if generation > 0 {
            json::annotate(&mut self.manifest, annotation::TEMPLATE_GENERATION, generation.to_string());
        }
        if let Some(id) = meta.label(scope.id_label) {
            self.label_both(scope.id_label, id);
        }
        self.annotate_both(scope.name_annotation, &meta.name);
        if !meta.namespace.is_empty() {
            self.annotate_both(annotation::BINDING_NAMESPACE, &meta.namespace);
        }
        let resolution = match (self.manifest.annotation(annotation::CONFLICT_RESOLUTION), spec.conflict_resolution) {
            (Some("abort"), _) => "abort",
            (Some("overwrite"), _) | (_, ConflictResolution::Overwrite) => "overwrite",
            _ => "abort",
        };
        self.annotate_both(annotation::CONFLICT_RESOLUTION, resolution);
        for (key, value) in preserved_labels(spec, cluster).into_iter().flatten() {
            set_label(&mut self.manifest, key, value);
        }
        if !meta.uid.is_empty() {
            self.annotate_work(annotation::BINDING_UID, &meta.uid);
        }
        self.meta.annotate(annotation::ORPHANED, meta.annotation(annotation::ORPHANED));
        self.spec.suspend_dispatching = spec.suspends(cluster);
        self.spec.preserve_resources_on_deletion = spec.preserve_resources_on_deletion == Some(true);
    }

    /// Labels the Work and its manifest.
    pub fn label_both(&mut self, key: &str, value: &str) {
        set_label(&mut self.manifest, key, value);
        self.meta.labels.insert(key.to_owned(), value.to_owned());
    }

    /// Annotates the Work and its manifest.
    pub fn annotate_both(&mut self, key: &str, value: &str) {
        json::annotate(&mut self.manifest, key, value);
        self.annotate_work(key, value);
    }

    /// Annotates the Work, which no member sees.
    pub fn annotate_work(&mut self, key: &str, value: &str) {
        self.meta.annotations.insert(key.to_owned(), value.to_owned());
    }
}

fn set_label(manifest: &mut Value, key: &str, value: &str) {
    json::set(manifest, &["metadata", "labels", key], value);
}

/// Keys of a manifest that nothing acts on. They are updated with the next real change, and never cause a write.
const INFORMATIONAL: [&str; 12] = [
    label::POLICY_ID,
    label::CLUSTER_POLICY_ID,
    label::BINDING_ID,
    label::CLUSTER_BINDING_ID,
    label::WORK_ID,
    label::REFERENCE,
    annotation::POLICY_NAMESPACE,
    annotation::POLICY_NAME,
    annotation::CLUSTER_POLICY_NAME,
    annotation::MANAGED_LABELS,
    annotation::MANAGED_ANNOTATIONS,
    annotation::OWNER,
];

/// Whether two manifests mean the same, apart from informational keys and those in `also`.
pub fn are_alike(a: &Value, b: &Value, also: &[&str]) -> bool {
    let essentials = |manifest: &Value| {
        let mut metadata = manifest["metadata"].clone();
        json::remove_keys(&mut metadata, |key| INFORMATIONAL.contains(&key) || also.contains(&key));
        metadata
    };
    let (Some(fields), Some(others)) = (a.as_object(), b.as_object()) else { return false };
    semantic::same(&essentials(a), &essentials(b))
        && fields.iter().all(|(field, value)| field == "metadata" || semantic::same(value, &b[field]))
        && others.iter().all(|(field, value)| value.is_null() || fields.contains_key(field))
}

/// Keeps the old text of an embedded document that means the same. Karmada lays documents out differently.
fn keep_layout(manifest: &mut Value, old: &Value, applied: &[Applied]) {
    for change in applied.iter().flat_map(|rule| &rule.overriders.field_overrider) {
        let (path, syntax) = (&change.field_path, Syntax::of(change));
        if let (Some(Value::String(new)), Some(Value::String(old))) = (manifest.pointer_mut(path), old.pointer(path))
            && new != old
            && syntax.parse(old).is_some_and(|document| Some(document) == syntax.parse(new))
        {
            new.clone_from(old);
        }
    }
}

/// Karmada's two annotations that list the applied rules.
fn records(applied: &[Applied]) -> Strings {
    let record = |is_cluster_wide: bool| {
        let mut rules: Vec<_> =
            applied.iter().filter(|rule| rule.policy.metadata.namespace.is_empty() == is_cluster_wide).collect();
        rules.sort_by_key(|rule| &rule.policy.metadata.name);
        let list = |overriders: fn(&Applied) -> Value| {
            let entry =
                |rule: &&Applied| json!({"policyName": rule.policy.metadata.name, "overriders": overriders(rule)});
            rules.iter().map(entry).collect::<Value>().to_string()
        };
        (!rules.is_empty()).then(|| {
            let full = list(|rule| json::to_json(&rule.overriders));
            if full.len() <= MAX_RECORD_BYTES { full } else { list(|_| json!({})) }
        })
    };
    let scopes = [(annotation::APPLIED_CLUSTER_OVERRIDES, true), (annotation::APPLIED_OVERRIDES, false)];
    scopes.into_iter().filter_map(|(key, is_cluster_wide)| Some((key.to_owned(), record(is_cluster_wide)?))).collect()
}

/// The state that a purged copy hands to its one successor.
fn preserved_labels<'a>(spec: &'a BindingSpec, cluster: &str) -> Option<&'a Strings> {
    let task = spec.graceful_eviction_tasks.last().filter(|task| task.purge_mode == Some(PurgeMode::Directly))?;
    let is_successor = spec.targets().len() == 1 && !task.clusters_before_failover.iter().any(|old| old == cluster);
    is_successor.then_some(&task.preserved_label_state)
}
