//! Keeps a forced server-side apply from undoing what a member decided.
//!
//! A field that the manifest lacks, and that Fleetwake never applied, is safe as it is. That leaves the fields that
//! the manifest does hold, and the atomic lists and maps, which an apply replaces whole.

use fleetwake_json::Value;
use fleetwake_schemas::{
    Quantity,
    json::{self, Untyped},
    keys::{FIELD_MANAGER, annotation, label},
};

use super::{GENERATED_JOB_LABELS, Native, TOKEN_SECRET, text};

/// How the API server names the token volume that it adds to a Pod.
const TOKEN_VOLUME: &str = "kube-api-access-";
/// What Argo Rollouts adds to the selector of a Service, to point it at one revision.
const ROLLOUT_REVISION: &str = "rollouts-pod-template-hash";

pub(crate) fn retain(mut desired: Value, observed: &Value) -> Value {
    let manifest = &mut desired;
    match Native::of(manifest) {
        Some(Native::Deployment) if manifest.label(label::RETAIN_REPLICAS) == Some("true") => {
            keep(manifest, observed, &["spec", "replicas"]);
        }
        Some(Native::Service) => service(manifest, observed),
        Some(Native::ServiceAccount) => pull_secrets(manifest, observed),
        Some(Native::Pod) => pod(manifest, observed),
        Some(Native::Job) => job(manifest, observed),
        Some(Native::Claim) => {
            keep(manifest, observed, &["spec", "volumeName"]);
            keep_larger(manifest, observed, &["spec", "resources", "requests", "storage"]);
        }
        Some(Native::Volume) => {
            keep(manifest, observed, &["spec", "claimRef"]);
            keep_larger(manifest, observed, &["spec", "capacity", "storage"]);
        }
        Some(Native::Secret) if manifest["type"] == TOKEN_SECRET => cede(manifest, observed, "data"),
        Some(Native::ClusterRole) if manifest["aggregationRule"].is_object() => cede(manifest, observed, "rules"),
        _ => {}
    }
    desired
}

fn job(manifest: &mut Value, observed: &Value) {
    let spec = &manifest["spec"];
    let is_elastic = spec["completionMode"] == "Indexed" && spec["completions"] == spec["parallelism"];
    // After a restore the hub may divide the completions in another way, but what was delivered cannot change.
    if !is_elastic {
        keep(manifest, observed, &["spec", "completions"]);
    }
    if manifest["spec"]["manualSelector"] != true {
        keep(manifest, observed, &["spec", "selector"]);
        for key in GENERATED_JOB_LABELS {
            keep(manifest, observed, &["spec", "template", "metadata", "labels", key]);
        }
    }
}

fn service(manifest: &mut Value, observed: &Value) {
    let spec = &manifest["spec"];
    // A change to or from headless is the user's, so it is sent and the member's refusal is reported.
    let has_address = spec["type"] != "ExternalName" && spec["clusterIP"] != "None";
    let has_health_check = spec["type"] == "LoadBalancer" && spec["externalTrafficPolicy"] == "Local";
    if has_address && observed["spec"]["clusterIP"] != "None" {
        keep(manifest, observed, &["spec", "clusterIP"]);
        keep(manifest, observed, &["spec", "clusterIPs"]);
    }
    if has_health_check {
        keep(manifest, observed, &["spec", "healthCheckNodePort"]);
    }
    // A selector is replaced whole. Without this key, a Rollout's stable Service would also reach its untried pods.
    if let Some(revision) = observed["spec"]["selector"].get(ROLLOUT_REVISION)
        && let Some(Value::Object(selector)) = manifest.pointer_mut("/spec/selector")
    {
        selector.insert(ROLLOUT_REVISION, revision.clone());
    }
}

fn pull_secrets(manifest: &mut Value, observed: &Value) {
    const FIELD: &str = "imagePullSecrets";
    let is_ours = was_applied(observed, &[FIELD]);
    let wanted = manifest[FIELD].items().to_vec();
    if wanted.is_empty() && !is_ours {
        json::remove(manifest, &[FIELD]);
        return;
    }
    // Whoever changes the list takes it over. While it is still ours, the record says which entries are the member's.
    let recorded: Vec<_> =
        observed.annotation(annotation::MEMBER_PULL_SECRETS).unwrap_or_default().split(',').collect();
    let extras = observed[FIELD].items().iter().filter(|entry| !wanted.contains(entry));
    let theirs: Vec<_> = extras.filter(|entry| !is_ours || recorded.contains(&text(&entry["name"]))).collect();
    if !theirs.is_empty() {
        let names: Vec<_> = theirs.iter().map(|entry| text(&entry["name"])).collect();
        json::annotate(manifest, annotation::MEMBER_PULL_SECRETS, names.join(","));
        json::set(manifest, &[FIELD], wanted.iter().chain(theirs).cloned().collect::<Value>());
    }
}

fn pod(manifest: &mut Value, observed: &Value) {
    for field in ["nodeName", "serviceAccountName", "serviceAccount", "priority", "preemptionPolicy"] {
        keep(manifest, observed, &["spec", field]);
    }
    let live = &observed["spec"];
    let Some(spec) = manifest.get_mut("spec") else { return };
    // Admission adds to these two, and a Pod may lose no entry of either.
    if let Some(Value::Array(tolerations)) = spec.get_mut("tolerations") {
        let added = tolerations.iter().filter(|wanted| !live["tolerations"].items().contains(wanted));
        *tolerations = live["tolerations"].items().iter().chain(added).cloned().collect();
    }
    if let Some(Value::Object(selector)) = spec.get_mut("nodeSelector") {
        let added = live["nodeSelector"].as_object().cloned().unwrap_or_default();
        *selector = added.into_iter().chain(selector.clone()).collect();
    }
    let is_hubs_token = |entry: &Value| {
        text(&entry["name"]).starts_with(TOKEN_VOLUME)
            && !live["volumes"].items().iter().any(|volume| volume["name"] == entry["name"])
    };
    let drop_tokens = |list: Option<&mut Value>| {
        if let Some(Value::Array(entries)) = list {
            entries.retain(|entry| !is_hubs_token(entry));
        }
    };
    drop_tokens(spec.get_mut("volumes"));
    for list in ["containers", "initContainers"] {
        let containers = spec.get_mut(list).and_then(Value::as_array_mut).into_iter().flatten();
        containers.for_each(|container| drop_tokens(container.get_mut("volumeMounts")));
    }
}

/// Leaves a top-level field wholly to the member.
fn cede(manifest: &mut Value, observed: &Value, field: &str) {
    json::remove(manifest, &[field]);
    keep(manifest, observed, &[field]);
}

/// Takes the member's value, wherever the apply would otherwise change or remove it.
fn keep(manifest: &mut Value, observed: &Value, path: &[&str]) {
    let live = json::at(observed, path);
    if !live.is_null() && (!json::at(manifest, path).is_null() || was_applied(observed, path)) {
        json::set(manifest, path, live.clone());
    }
}

/// Takes the member's size if it has grown past the manifest's. A volume cannot shrink.
fn keep_larger(manifest: &mut Value, observed: &Value, path: &[&str]) {
    let size = |object| Quantity::from_json(json::at(object, path)).ok();
    if size(observed).zip(size(manifest)).is_some_and(|(held, wanted)| held > wanted) {
        keep(manifest, observed, path);
    }
}

/// Whether Fleetwake manages the field, so that leaving it out of an apply would remove it.
fn was_applied(observed: &Value, path: &[&str]) -> bool {
    let mut ours = observed["metadata"]["managedFields"].items().iter().filter(|it| it["manager"] == FIELD_MANAGER);
    ours.any(|entry| !path.iter().fold(&entry["fieldsV1"], |node, step| &node[format!("f:{step}")]).is_null())
}
