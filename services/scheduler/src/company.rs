//! The workloads that a Service, an Ingress, an RBAC rule or another object without pods must outlast on a cluster.
//!
//! The wait goes one way only. No workload waits for such an object, so the two can never wait for each other.

use std::{cell::OnceCell, collections::BTreeMap};

use fleetwake_events::Fleet;
use fleetwake_interpreter::lifecycle::runs_pods;
use fleetwake_schemas::{Binding, keys::annotation};
use serde::{Deserialize, Serialize};

/// A workload that has pods on one of the binding's clusters.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Holder {
    pub name: String,
    /// Whether it is still placed there, rather than on its way out.
    pub stays: bool,
}

/// One holder for each cluster that has any.
pub type Holders = BTreeMap<String, Holder>;

/// Finds the holders when they are first asked for. One policy can place thousands of workloads, and only a move asks.
pub struct Company<'a> {
    binding: &'a Binding,
    fleet: &'a Fleet,
    holders: OnceCell<Holders>,
}

impl<'a> Company<'a> {
    /// A replay brings the holders that were `known` at the time.
    pub fn new(binding: &'a Binding, fleet: &'a Fleet, known: Option<Holders>) -> Self {
        Self { binding, fleet, holders: known.map(OnceCell::from).unwrap_or_default() }
    }

    pub fn holder(&self, cluster: &str) -> Option<&Holder> {
        self.holders.get_or_init(|| self.find()).get(cluster)
    }

    /// The workload that is still placed on the cluster, if any is.
    pub fn staying(&self, cluster: &str) -> Option<&str> {
        self.holder(cluster).filter(|holder| holder.stays).map(|holder| holder.name.as_str())
    }

    /// The holders, if the decision has asked for them.
    pub fn known(&self) -> Option<&Holders> {
        self.holders.get()
    }

    fn find(&self) -> Holders {
        let (binding, mut holders) = (self.binding, Holders::new());
        if has_pods(binding) {
            return holders;
        }
        for link in self.fleet.links.placed_with(binding) {
            for cluster in link.holders() {
                let stays = link.clusters.iter().any(|target| target.name == cluster);
                if holders.get(cluster).is_none_or(|known| stays && !known.stays) {
                    let name = format!("{} {}", link.key.kind, link.key.name);
                    holders.insert(cluster.to_owned(), Holder { name, stays });
                }
            }
        }
        holders
    }
}

/// Whether the template is known to run pods.
pub fn has_pods(binding: &Binding) -> bool {
    binding.spec.is_workload()
        || binding.metadata.annotation(annotation::POD_LABELS).is_some()
        || runs_pods(&binding.reference())
}
