//! The clients of the hub and its members, which outlast a session.

use std::sync::Arc;

use fleetwake_events::Fleet;
use fleetwake_schemas::Cluster;

use crate::{
    api::{Api, Error},
    members::{Member, Members, Unusable},
};

/// The API servers.
pub struct Clients {
    pub hub: Api,
    pub(crate) members: Members,
}

impl Clients {
    pub(crate) fn new(hub: Api) -> Self {
        Self { members: Members::new(hub.clone()), hub }
    }

    /// The client of a member, unless nothing may go through its Cluster. If it `has_failed`, its Secret is read again.
    pub async fn member(&self, name: &str, fleet: &Fleet, has_failed: bool) -> Result<Api, Error> {
        let cluster =
            fleet.clusters.get(name).ok_or_else(|| Error::Unreachable(format!("there is no Cluster {name}")))?;
        self.members.api_among(cluster, &clusters(fleet), has_failed).await
    }

    /// The member that a Cluster leads to, whatever its status says. It is for the watcher, which writes that status.
    pub async fn examine(&self, cluster: &Cluster, fleet: &Fleet, has_failed: bool) -> Result<Member, Unusable> {
        self.members.admit(cluster, &clusters(fleet), has_failed).await
    }
}

fn clusters(fleet: &Fleet) -> Vec<Arc<Cluster>> {
    fleet.clusters.values().cloned().collect()
}
