//! Which key an API object belongs to, and in what role.

use fleetwake_json::Value;
use fleetwake_schemas::{
    Kind, Reference,
    json::Untyped,
    keys::annotation,
    kind::{self, CLUSTER_RESOURCE_BINDING, RESOURCE_BINDING, WORK},
    names,
};

/// Kinds that any decision may read. Every service holds all of them.
pub const INPUT_KINDS: [Kind; 12] = [
    kind::CLUSTER,
    kind::PROPAGATION_POLICY,
    kind::CLUSTER_PROPAGATION_POLICY,
    kind::OVERRIDE_POLICY,
    kind::CLUSTER_OVERRIDE_POLICY,
    kind::CLUSTER_TAINT_POLICY,
    kind::CUSTOMIZATION,
    kind::REBALANCER,
    kind::PRIORITY_CLASS,
    kind::STAGED_ROLLOUT,
    kind::INTERPRETER_WEBHOOK,
    kind::CRD,
];

/// The part that an object plays for its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Role {
    Template,
    Binding,
    Work,
    /// A copy on a member cluster.
    Member,
}

impl Role {
    pub const ALL: [Self; 4] = [Self::Template, Self::Binding, Self::Work, Self::Member];

    /// Its token in a subject.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Template => "template",
            Self::Binding => "binding",
            Self::Work => "work",
            Self::Member => "member",
        }
    }
}

/// An object's place in the log.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub key: Reference,
    pub role: Role,
    /// The cluster of a Work or member copy; otherwise empty.
    pub cluster: String,
}

impl Address {
    /// The address of an object on the hub (`member` is `None`) or on a member.
    ///
    /// Fleetwake's own configuration has none, and neither has a Work outside an execution namespace.
    pub fn of(member: Option<&str>, object: &Value) -> Option<Self> {
        let (kind, api_version) = (object.kind(), object.api_version());
        let is = |known: &Kind| known.kind == kind && known.api_version == api_version;
        let (key, role, cluster) = if let Some(cluster) = member {
            (key_of_copy(cluster, object), Role::Member, cluster)
        } else if is(&RESOURCE_BINDING) || is(&CLUSTER_RESOURCE_BINDING) {
            let bound = |field: &str| object["spec"]["resource"][field].as_str().unwrap_or_default();
            let key = Reference::new(bound("apiVersion"), bound("kind"), object.meta("namespace"), bound("name"));
            (key, Role::Binding, "")
        } else if is(&WORK) {
            (key_of_work(object), Role::Work, names::cluster_of_namespace(object.meta("namespace"))?)
        } else if is(&kind::ROLLOUT_REVISION)
            || (INPUT_KINDS.iter().any(is) && !is(&kind::PRIORITY_CLASS) && !is(&kind::CRD))
        {
            return None;
        } else {
            (Reference::of(object), Role::Template, "")
        };
        Some(Self { key, role, cluster: cluster.to_owned() })
    }
}

/// Whether a hub object belongs in the [`Fleet`](crate::Fleet). A PriorityClass or CRD can be a template too.
pub fn is_input(object: &Value) -> bool {
    INPUT_KINDS.iter().any(|kind| kind.describes(object))
}

/// Whether this key is that of a Work which another controller wrote, rather than that of a template.
pub fn is_foreign_work(key: &Reference) -> bool {
    key.kind == WORK.kind && key.group == WORK.group()
}

/// A Work rendered from a template shares that template's key. Any other Work is its own key.
fn key_of_work(work: &Value) -> Reference {
    let name = work.annotation(annotation::PLACEHOLDER).unwrap_or(work.meta("name"));
    match work["spec"]["workload"]["manifests"].items() {
        [manifest] if is_rendered(work, manifest, name) => Reference::of(manifest),
        _ => Reference::of(work),
    }
}

/// A rendered copy is keyed by its own identity and any other by a Work of its own cluster, so an edited annotation can
/// neither disguise it as another object nor reach another cluster.
fn key_of_copy(cluster: &str, copy: &Value) -> Reference {
    match copy.annotation(annotation::WORK_NAME) {
        Some(work) if !is_rendered(copy, copy, work) => {
            Reference::new(&WORK.api_version, &WORK.kind, &names::execution_namespace(cluster), work)
        }
        _ => Reference::of(copy),
    }
}

fn is_rendered(annotated: &Value, manifest: &Value, work_name: &str) -> bool {
    [annotation::BINDING_NAME, annotation::CLUSTER_BINDING_NAME].iter().any(|key| annotated.annotation(key).is_some())
        || (kind::NAMESPACE.describes(manifest)
            && names::work_names(&Reference::of(manifest)).iter().any(|name| name == work_name))
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    fn copy(annotations: Value) -> Value {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": "a", "name": "x", "annotations": annotations}})
    }

    #[test]
    fn forged_annotations_cannot_name_another_object_or_cluster() {
        let forged = copy(json!({annotation::BINDING_NAME: "victim-deployment", annotation::WORK_NAME: "victim-123"}));
        assert_eq!(Address::of(Some("one"), &forged).unwrap().key, Reference::of(&forged));
        let forged = copy(json!({annotation::WORK_NAMESPACE: "karmada-es-two", annotation::WORK_NAME: "quota"}));
        assert_eq!(Address::of(Some("one"), &forged).unwrap().key.namespace, "karmada-es-one");
    }

    #[test]
    fn binding_cannot_reach_into_another_namespace() {
        let binding = json!({
            "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding", "metadata": {"namespace": "mine", "name": "b"},
            "spec": {"resource": {"apiVersion": "v1", "kind": "Secret", "namespace": "theirs", "name": "x"}},
        });
        assert_eq!(Address::of(None, &binding).unwrap().key.namespace, "mine");
    }

    #[test]
    fn work_shares_its_templates_key_only_if_it_was_rendered_from_it() {
        let work = |annotations: Value| {
            json!({
                "apiVersion": "work.karmada.io/v1alpha1", "kind": "Work",
                "metadata": {"namespace": "karmada-es-one", "name": "w", "annotations": annotations},
                "spec": {"workload": {"manifests": [copy(json!({}))]}},
            })
        };
        assert_eq!(Address::of(None, &work(json!({annotation::BINDING_NAME: "b"}))).unwrap().key.kind, "ConfigMap");
        assert!(is_foreign_work(&Address::of(None, &work(json!({}))).unwrap().key));
    }
}
