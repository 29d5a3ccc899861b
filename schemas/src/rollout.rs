//! StagedRollout, which says which cluster gets which revision of an app, and RolloutRevision, which stores one.

use std::collections::BTreeSet;

use fleetwake_json::Value;

use crate::{
    Cluster, Condition, Object, ReasonCode, Reference, Time,
    binding::Dependency,
    condition::{self, Verdict},
    json::Untyped,
    keys::label,
    placement::ClusterAffinity,
};

pub type StagedRollout = Object<RolloutSpec, RolloutStatus>;
pub type Revision = Object<RevisionSpec, Verdict>;

/// On a rollout: it goes on by itself, or waits for a gate.
pub const RECONCILING: &str = "Reconciling";
/// On a rollout: it has halted, has rolled back or is invalid.
pub const STALLED: &str = "Stalled";
/// On a rollout, present only while true: a workload uses a ConfigMap or Secret that lacks the label.
pub const UNSTAGED: &str = "ConfigurationUnstaged";

/// On a binding, present only while false: the label of its template has an effect.
pub const STAGED: &str = "Staged";

const SETTLE_SECONDS: i32 = 10;
const DEADLINE_SECONDS: i32 = 600;
const INTERVAL_SECONDS: i32 = 30;

api_enum! {
    /// What becomes of the clusters that have a revision when it fails.
    OnFailure { Halt, Rollback }

    /// What a rollout is doing.
    Phase { Collecting, Progressing, AwaitingApproval, Soaking, Paused, Halted, RolledBack, Complete }

    /// How far a cluster has come with its revision.
    ClusterState { Configuring, Updating, Healthy, Unreachable }

    /// What a person asks of a rollout.
    RequestAction { Approve, Retry, Abort, Undo }
}

api_struct! {
    /// The stages in which a change to the objects labelled `fleetwake.io/rollout: NAME` reaches their clusters.
    RolloutSpec {
        required {
            #[schemars(length(min = 1, max = 64))]
            #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
            stages: Vec<Stage>,
        }
        optional {
            /// Free text. Change it with each release, so that tools do not take the last one's status for this one's.
            #[schemars(length(max = 253))]
            release: String,
            /// Stops new revisions, admissions and automatic failures.
            paused: bool,
            /// How long the objects must stay unchanged before they become a revision.
            #[schemars(range(min = 0), extend("default" = SETTLE_SECONDS))]
            settle_seconds: Option<i32>,
            /// How long a cluster may stay unhealthy.
            #[schemars(range(min = 1), extend("default" = DEADLINE_SECONDS))]
            deadline_seconds: Option<i32>,
            #[schemars(extend("default" = "Halt"))]
            on_failure: OnFailure,
        }
    }

    /// A group of clusters, and its gates.
    Stage {
        required {
            #[schemars(length(min = 1, max = 63))]
            name: String,
        }
        optional {
            /// A cluster belongs to the first stage that matches it, or else to the last.
            clusters: Option<ClusterAffinity>,
            /// Whether a person must approve the stage before it starts.
            approval: bool,
            /// How many clusters may be unhealthy before the next one waits. The default is 1.
            #[schemars(range(min = 1))]
            max_concurrent: Option<i32>,
            /// How many unreachable or suspended clusters may be passed over.
            #[schemars(range(min = 0))]
            max_unreachable: i32,
            /// How long all clusters must be healthy before the stage passes.
            #[schemars(range(min = 0))]
            soak_seconds: i32,
            #[schemars(length(max = 16))]
            #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
            checks: Vec<Check>,
        }
    }

    /// A Prometheus query whose samples must stay within bounds.
    #[schemars(extend("x-kubernetes-validations" = [
        {"rule": "has(self.min) || has(self.max)", "message": "a check needs min or max"},
        {"rule": "!has(self.min) || !has(self.max) || self.min <= self.max", "message": "min must not be above max"},
    ]))]
    Check {
        required {
            #[schemars(length(min = 1, max = 63))]
            name: String,
            /// `$clusters` becomes a regular expression that matches the stage's healthy clusters.
            #[schemars(length(min = 1, max = 4096))]
            query: String,
        }
        optional {
            min: Option<f64>,
            max: Option<f64>,
            /// The longest time between two queries during the soak. The default is 30.
            #[schemars(range(min = 1))]
            interval_seconds: Option<i32>,
        }
    }

    /// Which cluster gets which revision, and what the rollout waits for.
    #[schemars(extend("default" = {"observedGeneration": -1}))]
    RolloutStatus {
        optional {
            observed_generation: i64,
            phase: Option<Phase>,
            /// The newest revision.
            revision: i64,
            /// The revision of every cluster that `clusters` does not list.
            stable_revision: i64,
            /// The revision that an undo returns to.
            previous_revision: i64,
            /// The `spec.release` that was last collected.
            release: String,
            /// Identifies the versions of the hub's objects that were last compared with the revision.
            compared: String,
            stage: String,
            soaking_since: Option<Time>,
            approved: Vec<String>,
            objects: Vec<StagedObject>,
            clusters: Vec<ClusterProgress>,
            /// The clusters that were passed over, and have yet to catch up.
            behind: Vec<String>,
            conditions: Vec<Condition>,
            collecting: Option<Collecting>,
            failure: Option<Failure>,
            request: Option<Request>,
        }
    }

    /// An object of the newest revision, or of an older one that is kept.
    StagedObject {
        required {
            api_version: String,
            kind: String,
            name: String,
        }
        optional {
            /// The template's generation when it last matched the newest revision.
            generation: i64,
            /// The revision that last changed the object or its overrides.
            changed_in: i64,
            /// What it refers to in any revision that a cluster gets.
            dependencies: Vec<Dependency>,
            /// Whether the newest revision lacks it.
            removed: bool,
            /// The clusters that held it when it was removed.
            removed_from: Vec<String>,
        }
    }

    /// A cluster that is not simply on the stable revision.
    ClusterProgress {
        required {
            name: String,
        }
        optional {
            revision: i64,
            /// While ConfigMaps and Secrets move first: the revision of the objects that have yet to follow, or 0 for what they run.
            workload_revision: Option<i64>,
            state: Option<ClusterState>,
            /// The stage that admitted it.
            stage: String,
            replicas: i32,
            /// Whether it has been unhealthy only since its share changed.
            scaling: bool,
            since: Option<Time>,
        }
    }

    /// A change that has yet to become a revision.
    Collecting {
        required {
            digest: String,
            since: Time,
        }
    }

    /// Why the newest revision has stopped.
    Failure {
        required {
            reason: ReasonCode,
            message: String,
        }
        optional {
            /// Whether the clusters return to the stable revision.
            rolled_back: bool,
        }
    }

    /// A request that is carried out once, and then cleared.
    Request {
        required {
            action: RequestAction,
            /// The request is dropped unless this is the newest revision.
            revision: i64,
        }
        optional {
            /// The stage to approve. The default is the current one.
            stage: String,
        }
    }

    /// An app's objects and overrides at one moment. It may hold Secrets.
    #[schemars(extend("x-kubernetes-validations" = [{"rule": "self == oldSelf", "message": "a revision cannot change"}]))]
    RevisionSpec {
        required {
            number: i64,
        }
        optional {
            release: String,
            objects: Vec<StoredObject>,
            /// The override policies of both scopes that may match the objects.
            overrides: Vec<Value>,
        }
    }

    /// One template in a revision.
    StoredObject {
        required {
            template: Value,
            /// The revision that last changed the object or its overrides.
            changed_in: i64,
        }
        optional {
            dependencies: Vec<Dependency>,
        }
    }
}

/// The rollout that an object's label names. The label means nothing on an object without a namespace.
pub fn named_by(object: &Value) -> Option<&str> {
    object.label(label::ROLLOUT).filter(|name| !name.is_empty() && !object.meta("namespace").is_empty())
}

/// Whether the object has the label although no rollout can move it.
pub fn is_beyond_reach(object: &Value) -> bool {
    object.meta("namespace").is_empty() && object.label(label::ROLLOUT).is_some()
}

/// Whether the object moves before the others, and stays where a revision holds it after it is deleted.
pub fn is_configuration(key: &Reference) -> bool {
    key.group.is_empty() && matches!(key.kind.as_str(), "ConfigMap" | "Secret")
}

pub fn revision_name(rollout: &str, number: i64) -> String {
    format!("{rollout}-{number}")
}

impl Phase {
    pub const ALL: [Self; 8] = [
        Self::Collecting,
        Self::Progressing,
        Self::AwaitingApproval,
        Self::Soaking,
        Self::Paused,
        Self::Halted,
        Self::RolledBack,
        Self::Complete,
    ];

    /// The reason of the same name.
    pub fn reason(self) -> ReasonCode {
        format!("{self:?}").as_str().into()
    }
}

impl RolloutSpec {
    pub fn settle(&self) -> i32 {
        self.settle_seconds.unwrap_or(SETTLE_SECONDS)
    }

    pub fn deadline(&self) -> i32 {
        self.deadline_seconds.unwrap_or(DEADLINE_SECONDS)
    }

    /// The index of the stage with this name.
    pub fn position(&self, stage: &str) -> Option<usize> {
        self.stages.iter().position(|it| it.name == stage)
    }

    /// The index of the stage that a cluster belongs to.
    pub fn stage_of(&self, cluster: &Cluster) -> usize {
        let matches = |stage: &Stage| stage.clusters.as_ref().is_none_or(|clusters| clusters.matches(cluster));
        self.stages.iter().position(matches).unwrap_or(self.stages.len().saturating_sub(1))
    }
}

impl Stage {
    /// Its soak and checks, in words.
    pub fn other_gates(&self) -> impl Iterator<Item = String> {
        let soak = (self.soak_seconds > 0).then(|| format!("soak {} s", self.soak_seconds));
        soak.into_iter().chain(self.checks.iter().map(|check| format!("check {}", check.name)))
    }

    pub fn concurrency(&self) -> usize {
        self.max_concurrent.and_then(|limit| limit.try_into().ok()).unwrap_or(1)
    }
}

impl Check {
    pub fn interval(&self) -> i32 {
        self.interval_seconds.unwrap_or(INTERVAL_SECONDS)
    }
}

impl RolloutStatus {
    pub fn cluster(&self, name: &str) -> Option<&ClusterProgress> {
        self.clusters.iter().find(|it| it.name == name)
    }

    /// The revision that a cluster gets of configuration or of the rest. With 0 it keeps what it runs.
    pub fn assigned(&self, cluster: &str, is_configuration: bool) -> i64 {
        let of = |it: &ClusterProgress| it.workload_revision.filter(|_| !is_configuration).unwrap_or(it.revision);
        self.cluster(cluster).map_or(self.stable_revision, of)
    }

    /// The revision that a cluster's workloads have been given, or 0 if some may have followed their configuration.
    pub fn running(&self, cluster: &str) -> i64 {
        let is_between = |it: &ClusterProgress| it.workload_revision.is_some() && it.revision != self.stable_revision;
        if self.cluster(cluster).is_some_and(is_between) { 0 } else { self.assigned(cluster, false) }
    }

    /// Whether a cluster has just been admitted, and its workloads may follow as soon as its configuration is applied.
    pub fn is_following(&self, cluster: &ClusterProgress) -> bool {
        let is_admitted = cluster.revision == self.revision && !cluster.stage.is_empty();
        let may_advance = self.failure.is_none() && self.collecting.is_none();
        is_admitted && may_advance && cluster.state == Some(ClusterState::Configuring)
    }

    /// The revisions that some cluster gets, or is about to.
    pub fn in_use(&self) -> BTreeSet<i64> {
        let listed = self.clusters.iter().flat_map(|it| [it.revision, it.workload_revision.unwrap_or_default()]);
        listed.chain([self.revision, self.stable_revision]).filter(|number| *number > 0).collect()
    }

    /// The revisions that must stay stored.
    pub fn kept(&self) -> BTreeSet<i64> {
        self.in_use().into_iter().chain(Some(self.previous_revision).filter(|number| *number > 0)).collect()
    }

    pub fn is_stalled(&self) -> bool {
        condition::is_true(&self.conditions, STALLED)
    }

    /// What the rollout waits for, or how it has ended.
    pub fn message(&self) -> &str {
        condition::find(&self.conditions, condition::READY).map_or("the rollout has yet to be seen", |it| &it.message)
    }
}

impl StagedRollout {
    /// The keys of the objects that its revisions hold.
    pub fn keys(&self) -> impl Iterator<Item = Reference> {
        self.status.objects.iter().map(|it| it.key(&self.metadata.namespace))
    }

    pub fn object(&self, key: &Reference) -> Option<&StagedObject> {
        self.status.objects.iter().find(|it| it.name == key.name && it.key(&self.metadata.namespace) == *key)
    }

    /// Whether a cluster has the hub's content, and its stage has passed.
    pub fn has_passed(&self, cluster: &str) -> bool {
        let (spec, status) = (&self.spec, &self.status);
        let is_through = |it: &ClusterProgress| {
            let stages = spec.position(&it.stage).zip(spec.position(&status.stage));
            it.revision == status.revision && stages.is_some_and(|(own, current)| own < current)
        };
        let is_stable = status.revision > 0 && status.revision == status.stable_revision;
        let has_it = status.cluster(cluster).map_or(is_stable, is_through);
        has_it && status.collecting.is_none() && status.failure.as_ref().is_none_or(|it| !it.rolled_back)
    }
}

impl Request {
    /// Why it does not fit a rollout, if so.
    pub fn refusal(&self, spec: &RolloutSpec, status: &RolloutStatus) -> Option<String> {
        let is_stable = status.revision == status.stable_revision;
        let stage = if self.stage.is_empty() { &status.stage } else { &self.stage };
        Some(match self.action {
            _ if status.revision == 0 => "the rollout has no revision yet".into(),
            _ if self.revision != status.revision => format!("the newest revision is {}", status.revision),
            RequestAction::Approve | RequestAction::Abort if is_stable => "the revision is stable already".into(),
            RequestAction::Approve if spec.position(stage).is_none() => format!("there is no stage {stage:?}"),
            RequestAction::Retry if status.failure.is_none() => "the revision has not failed".into(),
            RequestAction::Abort if status.failure.as_ref().is_some_and(|it| it.rolled_back) => {
                "the revision is rolled back already".into()
            }
            RequestAction::Undo if !is_stable || status.collecting.is_some() => "the rollout is not complete".into(),
            RequestAction::Undo if status.previous_revision == 0 => "there is no previous revision".into(),
            _ => return None,
        })
    }
}

impl StagedObject {
    pub fn key(&self, namespace: &str) -> Reference {
        Reference::new(&self.api_version, &self.kind, namespace, &self.name)
    }
}

impl RevisionSpec {
    pub fn object(&self, key: &Reference) -> Option<&StoredObject> {
        self.objects.iter().find(|it| it.template.meta("name") == key.name && it.key() == *key)
    }
}

impl StoredObject {
    pub fn key(&self) -> Reference {
        Reference::of(&self.template)
    }
}
