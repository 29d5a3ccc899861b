//! What is known of each kind: its scope and its schema.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::Fleet;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, Kind, Reference, Work, crd,
    json::Untyped,
    kind::{self, is_built_in},
    matchability::{self, Served},
    names,
    selector::ResourceSelector,
    validation,
};
use serde::Deserialize;

use super::{
    built_in,
    schema::{self, suggestion},
};
use crate::text::closest;

/// Kubernetes' own kinds that have no namespace.
const CLUSTER_SCOPED: &str = "APIService CSIDriver CSINode CertificateSigningRequest ClusterRole ClusterRoleBinding \
    ClusterTrustBundle ComponentStatus CustomResourceDefinition DeviceClass FlowSchema IPAddress IngressClass \
    MutatingAdmissionPolicy MutatingAdmissionPolicyBinding MutatingWebhookConfiguration Namespace Node PersistentVolume \
    PriorityClass PriorityLevelConfiguration ResourceSlice RuntimeClass ServiceCIDR StorageClass \
    ValidatingAdmissionPolicy ValidatingAdmissionPolicyBinding ValidatingWebhookConfiguration VolumeAttachment \
    VolumeAttributesClass";

type GroupKind = (String, String);

/// Fleetwake's kinds, and those that a set of objects defines or uses.
#[derive(Default)]
pub struct Kinds {
    served: Vec<Kind>,
    schemas: BTreeMap<Kind, Value>,
    /// From discovery and CRDs: whether the kind has namespaces.
    scopes: BTreeMap<GroupKind, bool>,
    /// Kinds of which a server has stored an object without a namespace.
    seen_outside: BTreeSet<GroupKind>,
    /// Kinds that an object or a selector puts in a namespace.
    seen_in_namespace: BTreeSet<GroupKind>,
    /// The kinds that are sure to exist.
    existing: Vec<Kind>,
    /// Whether a hub has been asked about every kind that the files select.
    is_discovered: bool,
    metadata: Value,
}

impl Kinds {
    pub fn of<'a>(objects: impl IntoIterator<Item = &'a Value>, discovered: Option<&BTreeMap<Kind, bool>>) -> Self {
        let scopes = discovered.into_iter().flatten();
        let mut existing: BTreeSet<_> = built_in::kinds().chain(scopes.clone().map(|(kind, _)| kind.clone())).collect();
        let mut kinds = Self {
            scopes: scopes.map(|(kind, scope)| ((kind.group().into(), kind.kind.to_string()), *scope)).collect(),
            is_discovered: discovered.is_some(),
            metadata: metadata_schema(),
            ..Self::default()
        };
        crd::all().iter().for_each(|definition| kinds.define(definition));
        kinds.schemas.values_mut().for_each(mark_quantities);
        kinds.served = kinds.schemas.keys().cloned().collect();
        for object in objects {
            if object.kind() == "CustomResourceDefinition" {
                kinds.define(object);
            }
            let is_local_policy = kind::PROPAGATION_POLICY.describes(object) || kind::OVERRIDE_POLICY.describes(object);
            let selectors = object["spec"]["resourceSelectors"].items().iter();
            let local = selectors.filter(|selector| is_local_policy || selector["namespace"].is_string());
            let itself = Some(object).filter(|_| !object.meta("namespace").is_empty());
            kinds.seen_in_namespace.extend(local.chain(itself).map(group_kind));
            let was_stored = object.generation() > 0 || !object.meta("resourceVersion").is_empty();
            kinds.seen_outside.extend((was_stored && itself.is_none()).then(|| group_kind(object)));
            existing.insert(Kind::of(object));
        }
        existing.extend(kinds.schemas.keys().cloned());
        kinds.existing = existing.into_iter().collect();
        kinds
    }

    fn define(&mut self, definition: &Value) {
        let spec = &definition["spec"];
        let (Some(group), Some(kind)) = (spec["group"].as_str(), spec["names"]["kind"].as_str()) else { return };
        self.scopes.entry((group.to_owned(), kind.to_owned())).or_insert(spec["scope"] != "Cluster");
        for version in spec["versions"].items() {
            let api_version = format!("{group}/{}", version["name"].as_str().unwrap_or_default());
            let mut schema = version["schema"]["openAPIV3Schema"].clone();
            if let Some(Value::Object(fields)) = schema.get_mut("properties") {
                fields.extend(["apiVersion", "kind", "metadata"].map(|field| (field.to_owned(), json!({}))));
            }
            self.schemas.entry(Kind::new(&api_version, kind)).or_insert(schema);
        }
    }

    /// Whether objects of this kind have a namespace, if anything tells.
    pub fn is_namespaced(&self, object: &Value) -> Option<bool> {
        let id = group_kind(object);
        self.scope(&id)
            .or(self.seen_in_namespace.contains(&id).then_some(true))
            .or(self.seen_outside.contains(&id).then_some(false))
    }

    fn scope(&self, id: &GroupKind) -> Option<bool> {
        let built_in = || is_built_in(&id.0).then(|| !CLUSTER_SCOPED.split(' ').any(|kind| kind == id.1));
        self.scopes.get(id).copied().or_else(built_in)
    }

    /// Why selectors of this policy can never match, each as "field: cause".
    pub fn unmatchable(&self, policy: &Value) -> Vec<String> {
        let selectors = Some(&policy["spec"]["resourceSelectors"]).filter(|_| self.served.contains(&Kind::of(policy)));
        let Some(Ok(selectors)) = selectors.map(Vec::<ResourceSelector>::deserialize) else { return Vec::new() };
        let found =
            matchability::check(&selectors, policy.meta("namespace"), |kind| self.service(kind), &self.existing);
        found.problems.iter().map(|problem| format!("{}: {}", problem.field, problem.message)).collect()
    }

    fn service(&self, kind: &Kind) -> Served {
        let is_same = |known: &Kind| known.kind == kind.kind && known.group() == kind.group();
        let is_similar = |common: Kind| closest(&kind.kind, [&*common.kind]).is_some();
        match self.scope(&(kind.group().to_owned(), kind.kind.to_string())) {
            Some(false) => Served::ClusterScoped,
            _ if self.existing.iter().any(is_same) => Served::Namespaced,
            _ if self.is_discovered || !kind.kind.starts_with(char::is_uppercase) => Served::No,
            // Without a hub, a kind is sure not to exist only if it misspells the name or group of a common one.
            _ if is_built_in(kind.group()) && built_in::kinds().any(is_similar) => Served::No,
            _ => Served::Unknown,
        }
    }

    /// Whether this is one of Karmada's kinds that Fleetwake has no part in.
    pub fn is_unserved(&self, object: &Value) -> bool {
        let kind = Kind::of(object);
        kind.group().ends_with(".karmada.io") && !self.served.contains(&kind) && kind != kind::INTERPRETER_WEBHOOK
    }

    /// What the hub would refuse in an object, each as "field: problem".
    pub fn problems(&self, object: &Value) -> Vec<String> {
        let mut problems = identity_problems(object);
        if !problems.is_empty() {
            return problems;
        }
        let kind = Kind::of(object);
        problems.extend(self.misspelt_kind(&kind));
        schema::check(&object["metadata"], &self.metadata, "metadata", &mut problems);
        if !kind.kind.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            problems.push("kind: may hold only letters and digits".to_owned());
        }
        if !object.meta("namespace").is_empty() && !names::is_dns_label(object.meta("namespace")) {
            problems.push("metadata.namespace: must be at most 63 lower-case letters, digits and dashes".to_owned());
        }
        if is_built_in(kind.group()) && object["spec"]["replicas"].as_i64().is_some_and(i64::is_negative) {
            problems.push("spec.replicas: must be at least 0".to_owned());
        }
        if let Some(schema) = self.schemas.get(&kind) {
            schema::check(object, schema, "", &mut problems);
        }
        if problems.is_empty() && self.served.contains(&kind) {
            problems = meaning_problems(object);
        }
        problems
    }

    fn misspelt_kind(&self, kind: &Kind) -> Option<String> {
        if self.served.contains(kind) {
            return None;
        }
        let name = closest(&kind.kind, self.served.iter().map(|served| &*served.kind))?;
        let meant = self.served.iter().find(|served| served.kind == name)?;
        if !kind.api_version.contains("karmada") && closest(kind.group(), [meant.group()]).is_none() {
            None
        } else if name == kind.kind {
            Some(format!("apiVersion: {name} is not served as {}{}", kind.api_version, suggestion(&meant.api_version)))
        } else {
            Some(format!("kind: unknown kind{}", suggestion(name)))
        }
    }
}

/// In Fleetwake's own schemas, whatever may be a number or a string is a quantity.
fn mark_quantities(schema: &mut Value) {
    if let Value::Object(node) = schema {
        node.values_mut().for_each(mark_quantities);
        if node.contains_key("x-kubernetes-int-or-string") {
            node.insert("format", "quantity".into());
        }
    }
}

fn group_kind(object: &Value) -> GroupKind {
    (kind::group_of(object.api_version()).to_owned(), object.kind().to_owned())
}

fn identity_problems(object: &Value) -> Vec<String> {
    if !object.is_object() {
        return vec![format!("a Kubernetes object {}", schema::mismatch("object", object))];
    }
    if object.api_version().starts_with("kustomize.config.k8s.io/") {
        return vec!["this is for kustomize; run `kubectl kustomize FOLDER | fleetwake plan -f -`".to_owned()];
    }
    let missing = |parent: &Value, prefix: &str, field: &str| {
        let written = parent.as_object().into_iter().flatten().map(|(name, _)| name.as_str());
        match &parent[field] {
            Value::Null => Some(match closest(field, written).filter(|name| *name != field) {
                Some(name) => format!("{prefix}{name}: unknown field{}", suggestion(field)),
                None => format!("{prefix}{field}: is required"),
            }),
            value if value == "" => Some(format!("{prefix}{field}: is required")),
            value if field == "metadata" || value.is_string() => None,
            value => Some(format!("{prefix}{field}: {}", schema::mismatch("string", value))),
        }
    };
    let name = missing(object, "", "metadata").or_else(|| missing(&object["metadata"], "metadata.", "name"));
    [missing(object, "", "apiVersion"), missing(object, "", "kind"), name].into_iter().flatten().collect()
}

/// The problems in one of Fleetwake's own objects that its schema cannot catch.
fn meaning_problems(object: &Value) -> Vec<String> {
    let mut fleet = Fleet::default();
    fleet.set(&Reference::of(object), Some(object));
    let mut problems: Vec<_> = fleet.unreadable.values().cloned().collect();
    let invalid = fleet.policies.iter().flat_map(|policy| validation::policy_problems(policy));
    let invalid = invalid.chain(fleet.overrides.iter().flat_map(|policy| validation::override_problems(policy)));
    let invalid =
        invalid.chain(fleet.rollouts.values().flat_map(|rollout| validation::rollout_problems(&rollout.spec)));
    problems.extend(invalid.map(|problem| format!("{}: {}", problem.field, problem.message)));
    match object.kind() {
        "Work" => problems.extend(Work::deserialize(object).err().map(|error| error.to_string())),
        "ResourceBinding" | "ClusterResourceBinding" => {
            problems.extend(Binding::deserialize(object).err().map(|error| error.to_string()));
        }
        "Cluster" => {
            let (name, most) = (object.meta("name"), fleetwake_schemas::cluster::MAX_NAME);
            if !names::is_dns_label(name) || name.len() > most {
                problems.push(format!("metadata.name: must be at most {most} lower-case letters, digits and dashes"));
            }
        }
        _ => {}
    }
    problems
}

fn metadata_schema() -> Value {
    let (text, list) = (json!({"type": "string"}), json!({"type": "array"}));
    let strings = json!({"type": "object", "additionalProperties": text});
    json!({"type": "object", "properties": {
        "name": text, "namespace": text, "generateName": text, "labels": strings, "annotations": strings,
        "uid": text, "resourceVersion": text, "generation": {"type": "integer"}, "selfLink": text,
        "creationTimestamp": text, "deletionTimestamp": text, "deletionGracePeriodSeconds": {"type": "integer"},
        "finalizers": list, "ownerReferences": list, "managedFields": list,
    }})
}
