//! ResourceBinding and ClusterResourceBinding.

use fleetwake_json::Value;

use crate::{
    Condition, Kind, Object, ReasonCode, Reference, Resources, Time,
    json::Untyped,
    keys::{annotation, finalizer, label},
    kind,
    meta::Strings,
    placement::{GroupByLabel, Placement},
    policy::{ClusterNames, ConflictResolution, DEFAULT_SCHEDULER, Failover, PolicySpec, PurgeMode},
    selector::LabelSelector,
    toleration::Toleration,
};

/// A ResourceBinding or, without a namespace, a ClusterResourceBinding.
pub type Binding = Object<BindingSpec, BindingStatus>;

api_enum! {
    /// Whether a copy works.
    Health { Unknown, Healthy, Unhealthy }

    /// What a suspended workload holds back of a dependency: everything, or only edits where others need it too.
    Hold { Everything, Edits }
}

api_struct! {
    /// One template, what its policy asks for, and where it was placed.
    BindingSpec {
        required {
            resource: BoundResource,
        }
        optional {
            replicas: i32,
            replica_requirements: Option<ReplicaRequirements>,
            components: Vec<Component>,
            /// Absent when the template is propagated only as a dependency.
            placement: Option<Placement>,
            /// The scheduler's result.
            clusters: Vec<TargetCluster>,
            graceful_eviction_tasks: Vec<EvictionTask>,
            /// The bindings that depend on this one, and where they run.
            required_by: Vec<Dependent>,
            propagate_deps: bool,
            scheduler_name: String,
            schedule_priority: Option<SchedulePriority>,
            failover: Option<Failover>,
            #[schemars(extend("default" = "Abort"))]
            conflict_resolution: ConflictResolution,
            reschedule_triggered_at: Option<Time>,
            suspension: Suspension,
            preserve_resources_on_deletion: Option<bool>,
            workload_affinity_groups: AffinityGroups,
        }
    }

    /// The template.
    BoundResource {
        required {
            api_version: String,
            kind: String,
            name: String,
        }
        optional {
            namespace: String,
            uid: String,
            resource_version: String,
        }
    }

    /// What one replica needs.
    ReplicaRequirements {
        optional {
            resource_request: Resources,
            node_claim: Option<NodeClaim>,
            namespace: String,
            priority_class_name: String,
        }
    }

    /// The nodes that a replica can run on.
    NodeClaim {
        optional {
            hard_node_affinity: Option<Value>,
            node_selector: Strings,
            tolerations: Vec<Toleration>,
        }
    }

    /// One pod template of a workload that has several.
    Component {
        required {
            name: String,
            replicas: i32,
        }
        optional {
            replica_requirements: Option<ReplicaRequirements>,
        }
    }

    /// A cluster and its share.
    TargetCluster {
        required {
            name: String,
        }
        optional {
            replicas: i32,
            components: Vec<Component>,
        }
    }

    /// A copy that is on its way out of a cluster.
    EvictionTask {
        required {
            from_cluster: String,
            reason: ReasonCode,
            producer: String,
        }
        optional {
            replicas: Option<i32>,
            purge_mode: Option<PurgeMode>,
            message: String,
            grace_period_seconds: Option<i32>,
            suppress_deletion: Option<bool>,
            preserved_label_state: Strings,
            creation_timestamp: Option<Time>,
            clusters_before_failover: Vec<String>,
        }
    }

    /// A binding that needs this one's object.
    Dependent {
        required {
            name: String,
        }
        optional {
            namespace: String,
            clusters: Vec<TargetCluster>,
        }
    }

    /// What a deleted binding leaves on a Work for the next one, because the Works alone do not show it.
    Handover {
        optional {
            /// The bindings of the workloads that had the object in this Work's cluster.
            required_by: Vec<String>,
            /// The clusters that were to get a part of a Job's completions, and had no Work yet.
            unrendered: Vec<TargetCluster>,
        }
    }

    /// An object, or objects by label, that a template refers to.
    Dependency {
        required {
            api_version: String,
            kind: String,
        }
        optional {
            namespace: String,
            name: String,
            label_selector: Option<LabelSelector>,
        }
    }

    /// The binding's place in the scheduler's queue.
    SchedulePriority {
        optional {
            priority: i32,
        }
    }

    /// Holds back scheduling, or changes to members.
    Suspension {
        optional {
            dispatching: bool,
            dispatching_on_clusters: Option<ClusterNames>,
            scheduling: bool,
        }
    }

    /// The groups that the workload belongs to, each as `key=value`.
    AffinityGroups {
        optional {
            affinity_group: String,
            anti_affinity_group: String,
        }
    }

    /// How scheduling went, and how the copies are doing.
    BindingStatus {
        optional {
            conditions: Vec<Condition>,
            aggregated_status: Vec<ClusterReport>,
            scheduler_observed_generation: i64,
            scheduler_observing_affinity_name: String,
            last_scheduled_time: Option<Time>,
        }
    }

    /// The state of one cluster's copy.
    ClusterReport {
        required {
            cluster_name: String,
        }
        optional {
            applied: bool,
            applied_message: String,
            health: Option<Health>,
            status: Option<Value>,
        }
    }
}

/// The kind and keys in which the two scopes of a binding differ.
pub struct Scope {
    pub kind: Kind,
    pub id_label: &'static str,
    pub name_annotation: &'static str,
    pub finalizer: &'static str,
}

impl Scope {
    /// The scope of the binding for a template in `namespace`, which is empty for a cluster-scoped one.
    pub fn of(namespace: &str) -> Self {
        if namespace.is_empty() {
            Self {
                kind: kind::CLUSTER_RESOURCE_BINDING,
                id_label: label::CLUSTER_BINDING_ID,
                name_annotation: annotation::CLUSTER_BINDING_NAME,
                finalizer: finalizer::CLUSTER_BINDING,
            }
        } else {
            Self {
                kind: kind::RESOURCE_BINDING,
                id_label: label::BINDING_ID,
                name_annotation: annotation::BINDING_NAME,
                finalizer: finalizer::BINDING,
            }
        }
    }
}

impl Binding {
    /// What it binds. The namespace is the binding's own, so a binding cannot reach into another.
    pub fn reference(&self) -> Reference {
        let resource = &self.spec.resource;
        Reference::new(&resource.api_version, &resource.kind, &self.metadata.namespace, &resource.name)
    }

    pub fn scope(&self) -> Scope {
        Scope::of(&self.metadata.namespace)
    }

    /// The placement that was last scheduled, with defaults.
    pub fn applied_placement(&self) -> Option<Placement> {
        self.metadata.parsed(annotation::APPLIED_PLACEMENT).map(Placement::with_defaults)
    }

    /// What the template refers to, as the detector recorded it.
    pub fn dependencies(&self) -> Vec<Dependency> {
        self.metadata.parsed(annotation::DEPENDENCIES).unwrap_or_default()
    }
}

impl TargetCluster {
    pub fn new(name: &str, replicas: i32) -> Self {
        Self { name: name.to_owned(), replicas, ..Self::default() }
    }
}

impl BindingSpec {
    pub fn scheduler(&self) -> &str {
        if self.scheduler_name.is_empty() { DEFAULT_SCHEDULER } else { &self.scheduler_name }
    }

    pub fn is_divided(&self) -> bool {
        self.placement.as_ref().is_some_and(Placement::is_divided)
    }

    /// Whether the shares add up to the replicas or, if those are not divided, each equals them.
    pub fn shares_fit(&self) -> bool {
        let (mut shares, total) = (self.clusters.iter().map(|it| i64::from(it.replicas)), i64::from(self.replicas));
        if self.is_divided() { shares.sum::<i64>() == total } else { shares.all(|share| share == total) }
    }

    /// Whether the template runs replicas.
    pub fn is_workload(&self) -> bool {
        self.replicas > 0 || self.replica_requirements.is_some() || !self.components.is_empty()
    }

    /// Whether it is made of components, so that it has no one count to divide, and each cluster gets all of them.
    pub fn is_placed_whole(&self) -> bool {
        self.components.len() > 1 || (self.components.len() == 1 && self.replicas == 0)
    }

    /// The clusters whose Work follows the template: those scheduled, then those that a dependent needs.
    pub fn targets(&self) -> Vec<&TargetCluster> {
        let mut seen = std::collections::BTreeSet::new();
        let required = self.required_by.iter().flat_map(|dependent| &dependent.clusters);
        self.clusters.iter().chain(required).filter(|target| seen.insert(target.name.as_str())).collect()
    }

    /// The clusters that keep their copy, frozen, while it is being replaced.
    pub fn draining(&self) -> impl Iterator<Item = &EvictionTask> {
        self.graceful_eviction_tasks.iter().filter(|task| task.purge_mode != Some(PurgeMode::Directly))
    }

    /// The replicas that a target runs now. While a task names it, it keeps those that have yet to start elsewhere.
    pub fn running_share(&self, target: &TargetCluster) -> i32 {
        let held = self.draining().filter(|task| task.from_cluster == target.name).filter_map(|task| task.replicas);
        held.fold(target.replicas, i32::max)
    }

    /// Whether this cluster should hold a copy.
    pub fn wants(&self, cluster: &str) -> bool {
        let required = self.required_by.iter().flat_map(|dependent| &dependent.clusters);
        self.clusters.iter().chain(required).any(|target| target.name == cluster)
            || self.draining().any(|task| task.from_cluster == cluster)
    }

    /// Whether changes are held back from this cluster.
    pub fn suspends(&self, cluster: &str) -> bool {
        let mut listed = self.suspension.dispatching_on_clusters.iter().flat_map(|list| &list.cluster_names);
        self.suspension.dispatching || listed.any(|name| name == cluster)
    }

    /// Takes over the fields that a policy, with its defaults, decides for this template.
    pub fn follow(&mut self, policy: &PolicySpec, template: &Value) {
        self.placement = Some(policy.placement.clone());
        self.propagate_deps = policy.propagate_deps;
        self.scheduler_name.clone_from(&policy.scheduler_name);
        self.failover.clone_from(&policy.failover);
        self.conflict_resolution = policy.conflict_resolution;
        self.preserve_resources_on_deletion = policy.preserve_resources_on_deletion;
        let suspension = policy.suspension.clone().unwrap_or_default();
        self.suspension.dispatching = suspension.dispatching;
        self.suspension.dispatching_on_clusters = suspension.dispatching_on_clusters;

        let group = |by: Option<&GroupByLabel>| {
            let key = &by.filter(|_| !template.meta("namespace").is_empty())?.group_by_label_key;
            Some(format!("{key}={}", template.label(key)?))
        };
        let rules = policy.placement.workload_affinity.as_ref();
        let groups = &mut self.workload_affinity_groups;
        groups.affinity_group = group(rules.and_then(|rules| rules.affinity.as_ref())).unwrap_or_default();
        groups.anti_affinity_group = group(rules.and_then(|rules| rules.anti_affinity.as_ref())).unwrap_or_default();
    }
}
