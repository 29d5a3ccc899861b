//! The slim, fleet-wide view of bindings that matter to other keys: those with dependencies or affinity groups, and
//! workloads that other objects must stay with.

use std::{collections::BTreeSet, sync::Arc};

use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Reference,
    binding::{AffinityGroups, Dependency, TargetCluster},
    json::Untyped,
    keys::{annotation, label},
    kind::group_of,
    meta::Strings,
    policy::ConflictResolution,
    run::Finished,
};
use imbl::{OrdMap, OrdSet};
use serde::{Deserialize, Serialize};

/// What other keys need to know of one binding.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BindingSummary {
    /// The key of the binding, whose namespace it shares.
    pub key: Reference,
    pub binding_name: String,
    pub binding_id: String,
    pub clusters: Vec<TargetCluster>,
    /// Clusters that keep their copy until it is replaced, and so still need its dependencies.
    pub draining: Vec<String>,
    pub dependencies: Vec<Dependency>,
    pub conflict_resolution: ConflictResolution,
    pub preserve_resources_on_deletion: bool,
    pub groups: AffinityGroups,
    /// Clusters that the binding has left, and whose copy is still being removed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub leaving: Vec<String>,
    /// Those of its clusters to which dispatching is suspended.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub suspended: Vec<String>,
    /// Whether its policy asks for data to be deleted from a cluster that is left.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub deletes_data: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pods: Option<Pods>,
}

/// What the objects around a workload need to know of its pods.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Pods {
    pub labels: Strings,
    /// The permanent ID of the policy that places them.
    pub policy: String,
    pub is_divided: bool,
    /// Objects that they refer to and that their policy may place itself. Unlike dependencies, these are not propagated
    /// along with the pods.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub uses: Vec<Dependency>,
    /// The clusters in which they have run to completion.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub finished: Vec<String>,
}

/// The permanent ID of the policy that claims a binding; empty if none does.
pub fn policy_id(binding: &Binding) -> &str {
    [label::POLICY_ID, label::CLUSTER_POLICY_ID].iter().find_map(|key| binding.metadata.label(key)).unwrap_or_default()
}

impl BindingSummary {
    /// The summary of a binding, if it matters to other keys. A binding that is being deleted counts until it is gone.
    pub fn of(binding: &Binding) -> Option<Self> {
        let summary = Self::of_any(binding);
        let is_alone =
            summary.dependencies.is_empty() && summary.pods.is_none() && summary.groups == AffinityGroups::default();
        (!is_alone && !binding.metadata.namespace.is_empty()).then_some(summary)
    }

    /// The summary of a binding, whether or not it matters to other keys.
    pub fn of_any(binding: &Binding) -> Self {
        let spec = &binding.spec;
        let reported = binding.status.aggregated_status.iter().map(|report| &report.cluster_name);
        let draining = || spec.draining().map(|task| &task.from_cluster);
        let named: BTreeSet<_> = spec.clusters.iter().map(|target| &target.name).chain(draining()).collect();
        Self {
            key: binding.reference(),
            binding_name: binding.metadata.name.clone(),
            binding_id: binding.metadata.label(binding.scope().id_label).unwrap_or_default().to_owned(),
            clusters: spec.clusters.clone(),
            draining: draining().cloned().collect(),
            dependencies: if spec.propagate_deps { binding.dependencies() } else { Vec::new() },
            conflict_resolution: spec.conflict_resolution,
            preserve_resources_on_deletion: spec.preserve_resources_on_deletion == Some(true),
            groups: spec.workload_affinity_groups.clone(),
            leaving: reported.filter(|cluster| !spec.wants(cluster)).cloned().collect(),
            suspended: named.into_iter().filter(|cluster| spec.suspends(cluster)).cloned().collect(),
            deletes_data: binding.metadata.is_set(annotation::DELETE_DATA),
            pods: binding.metadata.parsed(annotation::POD_LABELS).map(|labels| Pods {
                labels,
                policy: policy_id(binding).to_owned(),
                is_divided: spec.is_divided(),
                uses: binding.metadata.parsed(annotation::USES).unwrap_or_default(),
                finished: Finished::of(binding).clusters.into_keys().collect(),
            }),
        }
    }

    /// The clusters that run its copy, are about to, or are still removing it. A name may repeat.
    pub fn holders(&self) -> impl Iterator<Item = &str> {
        let named = self.clusters.iter().map(|target| &target.name).chain(&self.draining).chain(&self.leaving);
        named.filter(|name| self.pods.as_ref().is_none_or(|pods| !pods.finished.contains(name))).map(String::as_str)
    }

    /// The objects that its pods refer to, but that are not propagated as its dependencies.
    pub fn uses(&self) -> &[Dependency] {
        self.pods.as_ref().map_or(&[], |pods| &pods.uses)
    }

    /// Whether a binding may have a summary, without the cost of reading all of it.
    pub fn is_possible(binding: &Value) -> bool {
        [annotation::DEPENDENCIES, annotation::POD_LABELS].iter().any(|key| binding.annotation(key).is_some())
            || binding["spec"].get("workloadAffinityGroups").is_some()
    }

    /// Whether the binding depends on this object. Dependencies never leave the binding's namespace.
    pub fn needs(&self, object: &Value) -> bool {
        is_among(&self.dependencies, &self.key.namespace, object)
    }

    fn topics(&self) -> impl Iterator<Item = Topic> {
        let namespace = &self.key.namespace;
        let objects = self.dependencies.iter().chain(self.uses());
        let objects = objects.map(|it| Topic::Object(Reference::new(&it.api_version, &it.kind, namespace, &it.name)));
        let groups = [&self.groups.affinity_group, &self.groups.anti_affinity_group];
        let groups = groups.into_iter().filter(|group| !group.is_empty());
        let pods = self.pods.iter().flat_map(|pods| {
            let policy = |namespace: &str| Topic::Policy(namespace.to_owned(), pods.policy.clone());
            let divided = pods.is_divided.then(|| Topic::Divided(namespace.clone()));
            [policy(namespace), policy("")].into_iter().chain(divided)
        });
        objects.chain(groups.map(|group| Topic::Group(namespace.clone(), group.clone()))).chain(pods)
    }
}

/// Whether the object is one of the dependencies of a workload in `namespace`, in whichever API version they name it.
pub fn is_among(dependencies: &[Dependency], namespace: &str, object: &Value) -> bool {
    dependencies.iter().any(|dependency| {
        let chosen = match &dependency.label_selector {
            Some(labels) if dependency.name.is_empty() => labels.matches(|key| object.label(key)),
            _ => dependency.name == object.meta("name"),
        };
        let is_local = dependency.namespace.is_empty() || dependency.namespace == namespace;
        let same_kind =
            dependency.kind == object.kind() && group_of(&dependency.api_version) == group_of(object.api_version());
        chosen && is_local && same_kind && object.meta("namespace") == namespace
    })
}

/// What summaries are looked up by. A dependency by label is an object without a name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Topic {
    Object(Reference),
    Group(String, String),
    /// A namespace, or the empty one for all, and a policy's permanent ID.
    Policy(String, String),
    Divided(String),
}

/// All binding summaries, indexed so that no decision scans them.
#[derive(Clone, Debug, Default)]
pub struct BindingSummaries {
    by_key: OrdMap<Reference, Arc<BindingSummary>>,
    by_topic: OrdSet<(Topic, Reference)>,
}

impl BindingSummaries {
    pub fn get(&self, key: &Reference) -> Option<&Arc<BindingSummary>> {
        self.by_key.get(key)
    }

    /// The bindings that depend on this object, in order of key.
    pub fn needing(&self, object: &Value) -> Vec<&BindingSummary> {
        self.naming(object).filter(|summary| summary.needs(object)).collect()
    }

    /// The workloads that [use](BindingSummary::uses) this object, in order of key.
    pub fn using(&self, object: &Value) -> Vec<&BindingSummary> {
        self.naming(object).filter(|summary| is_among(summary.uses(), &summary.key.namespace, object)).collect()
    }

    fn naming(&self, object: &Value) -> impl Iterator<Item = &BindingSummary> + use<'_> {
        let named = Reference::of(object);
        let by_label = Reference { name: String::new(), ..named.clone() };
        let keys: BTreeSet<_> = [named, by_label].into_iter().flat_map(|it| self.keys(Topic::Object(it))).collect();
        keys.into_iter().filter_map(|key| self.by_key.get(key)).map(AsRef::as_ref)
    }

    /// The bindings of a namespace that have this affinity or anti-affinity group.
    pub fn in_group(&self, namespace: &str, group: &str) -> impl Iterator<Item = &BindingSummary> {
        self.about(Topic::Group(namespace.to_owned(), group.to_owned()))
    }

    /// The workloads that the policy of this binding places in its namespace; for a cluster-scoped one, in any.
    pub fn placed_with(&self, binding: &Binding) -> impl Iterator<Item = &BindingSummary> + use<'_> {
        let policy = policy_id(binding);
        let topic = (!policy.is_empty()).then(|| Topic::Policy(binding.metadata.namespace.clone(), policy.to_owned()));
        topic.into_iter().flat_map(|topic| self.about(topic))
    }

    /// The workloads of a namespace whose replicas are divided.
    pub fn divided_in(&self, namespace: &str) -> impl Iterator<Item = &BindingSummary> + use<'_> {
        self.about(Topic::Divided(namespace.to_owned()))
    }

    fn about(&self, topic: Topic) -> impl Iterator<Item = &BindingSummary> {
        self.keys(topic).filter_map(|key| self.by_key.get(key)).map(AsRef::as_ref)
    }

    fn keys(&self, topic: Topic) -> impl Iterator<Item = &Reference> {
        let rest = self.by_topic.range((topic.clone(), Reference::default())..);
        rest.take_while(move |(own, _)| *own == topic).map(|(_, key)| key)
    }

    pub(crate) fn set(&mut self, key: &Reference, summary: Option<Arc<BindingSummary>>) -> Option<Arc<BindingSummary>> {
        let old = self.by_key.remove(key);
        for topic in old.iter().flat_map(|old| old.topics()) {
            self.by_topic.remove(&(topic, key.clone()));
        }
        if let Some(summary) = summary {
            for topic in summary.topics() {
                self.by_topic.insert((topic, key.clone()));
            }
            self.by_key.insert(key.clone(), summary);
        }
        old
    }
}
