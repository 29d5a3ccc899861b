//! Work: what one cluster is to run.

use fleetwake_json::Value;

use crate::{Condition, Object, binding::Health, keys::annotation, names};

pub type Work = Object<WorkSpec, WorkStatus>;

api_struct! {
    /// The objects that one member should hold.
    WorkSpec {
        optional {
            workload: Workload,
            suspend_dispatching: bool,
            preserve_resources_on_deletion: bool,
        }
    }

    /// The objects.
    Workload {
        optional {
            manifests: Vec<Value>,
        }
    }

    /// What the member made of them.
    WorkStatus {
        optional {
            conditions: Vec<Condition>,
            manifest_statuses: Vec<ManifestStatus>,
        }
    }

    /// The state of one object on the member.
    ManifestStatus {
        required {
            identifier: ManifestIdentifier,
        }
        optional {
            status: Option<Value>,
            health: Option<Health>,
        }
    }

    /// Which manifest a status belongs to.
    ManifestIdentifier {
        required {
            ordinal: i64,
            version: String,
            kind: String,
            resource: String,
            name: String,
        }
        optional {
            group: String,
            namespace: String,
        }
    }
}

impl Work {
    /// The cluster that it is for; empty outside an execution namespace.
    pub fn cluster(&self) -> &str {
        names::cluster_of_namespace(&self.metadata.namespace).unwrap_or_default()
    }

    /// The first manifest, which is the only one in a binding's Work.
    pub fn manifest(&self) -> Option<&Value> {
        self.spec.workload.manifests.first()
    }

    /// Whether it only holds the place of a deleted Work, and so is neither rendered, applied nor reported on.
    pub fn is_placeholder(&self) -> bool {
        self.metadata.annotation(annotation::PLACEHOLDER).is_some()
    }

    /// Whether its binding has left the cluster, and the copy stays only for the data that it holds.
    pub fn is_kept(&self) -> bool {
        self.metadata.is_set(annotation::KEPT)
    }

    /// What the member last said of the first manifest's copy.
    pub fn reported_status(&self) -> Option<&Value> {
        self.status.manifest_statuses.iter().find(|it| it.identifier.ordinal == 0)?.status.as_ref()
    }
}
