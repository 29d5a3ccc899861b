//! Clients of member clusters. Each reaches only the member that its Cluster represents.

pub mod identity;
mod route;
mod transport;

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use fleetwake_events::Fleet;
use fleetwake_schemas::{Cluster, ReasonCode};
use futures::future::join_all;
use parking_lot::Mutex;

use self::{
    identity::{Claim, Claimants},
    route::{Route, SUSPECT_LIFE},
    transport::Tunnels,
};
pub use self::{
    route::Member,
    transport::{AGENT_SCHEME, TLS_SERVER_NAME, entry, has_agent},
};
use crate::{
    api::{Api, Error},
    log::Access,
};

/// How soon a rotated or deleted credential is noticed while the old one still works.
const CREDENTIALS_LIFE: Duration = Duration::from_secs(60);

/// A new client may keep the first number of idle connections divided by the members so far, and at least the second.
/// Otherwise a burst would leave every member of a wide fleet with one for each worker.
const IDLE_CONNECTIONS: (usize, usize) = (512, 4);

/// Why there is no client for a Cluster.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Unusable {
    #[error(transparent)]
    Api(#[from] Error),
    #[error("{}", .0.message)]
    Fault(Fault),
}

/// Something that is wrong with a Cluster itself, and that waiting does not cure.
#[derive(Clone, Debug)]
pub struct Fault {
    /// For its `Ready` condition.
    pub reason: ReasonCode,
    pub message: String,
}

/// The clients that this process has needed so far.
pub struct Members {
    hub: Api,
    tunnels: Tunnels,
    known: Mutex<HashMap<String, Arc<Known>>>,
    claimants: Mutex<Claimants>,
}

/// One Cluster.
#[derive(Default)]
struct Known {
    uid: String,
    route: tokio::sync::Mutex<Route>,
    admitted: Mutex<Option<Member>>,
    is_doubted: AtomicBool,
}

impl Members {
    /// Members whose Secrets are on this hub.
    pub fn new(hub: Api) -> Self {
        Self { hub, tunnels: Tunnels::default(), known: Mutex::default(), claimants: Mutex::default() }
    }

    /// Also reaches the members that have an agent. It connects to NATS when the first of them is needed.
    pub fn with_nats(self, nats: Access) -> Self {
        Self { tunnels: Tunnels::through(nats), ..self }
    }

    /// The client of a member, for a command that only reads.
    pub async fn api(&self, cluster: &Cluster) -> Result<Api, Error> {
        self.api_among(cluster, &Fleet::default(), false).await
    }

    /// The same beside the other Clusters of the fleet. If it `has_failed`, its credentials are read again.
    pub(crate) async fn api_among(&self, cluster: &Cluster, fleet: &Fleet, has_failed: bool) -> Result<Api, Error> {
        let unusable = |why| Error::Unreachable(format!("cannot use the Cluster {}: {why}", cluster.metadata.name));
        if let Some(why) = identity::bar(cluster) {
            self.known(cluster).admitted.lock().iter().for_each(|member| member.pin.set_suspect(true));
            return Err(unusable(why));
        }
        match self.admit(cluster, fleet, has_failed).await {
            // A Secret may be deleted together with its Cluster, which has yet to be emptied.
            Ok(Member { lacks: Some(fault), .. }) if !cluster.metadata.is_terminating() => {
                Err(unusable(&fault.message))
            }
            Ok(member) => Ok(member.api),
            Err(Unusable::Fault(fault)) => Err(unusable(&fault.message)),
            Err(Unusable::Api(error)) => Err(error),
        }
    }

    /// The member that a Cluster may represent, whatever its status says. The watcher writes that status from it.
    pub async fn admit(&self, cluster: &Cluster, fleet: &Fleet, has_failed: bool) -> Result<Member, Unusable> {
        let member = self.reach(cluster, has_failed).await?;
        let (seen, admitted) = (member.identity(), self.admitted(cluster));
        let own = Claim { cluster, admitted: admitted.as_deref() };
        // Every request comes through here, so the usual case must not look at each Cluster of a wide fleet.
        let is_unrivalled = self.claimants.lock().is_only(own, seen, fleet);
        let others = fleet.clusters.values().take_while(|_| !is_unrivalled);
        let others = others.filter(|other| other.metadata.name != cluster.metadata.name);
        let others: Vec<_> = others.map(|other| (&**other, self.admitted(other))).collect();
        let others: Vec<_> =
            others.iter().map(|(cluster, admitted)| Claim { cluster, admitted: admitted.as_deref() }).collect();

        let mut rivals: Vec<_> = others.iter().copied().filter(|other| other.remembered() == Some(seen)).collect();
        if rivals.is_empty() {
            // Clusters that came together have no record yet, and it must not matter which is tried first.
            let unknown: Vec<_> = others.iter().copied().filter(|other| other.may_displace(own, seen)).collect();
            let mut looks = Vec::new();
            for other in &unknown {
                looks.push(self.reach(other.cluster, false));
            }
            let found = unknown.iter().zip(join_all(looks).await);
            rivals.extend(found.filter(|(_, it)| it.as_ref().is_ok_and(|it| it.identity() == seen)).map(|it| *it.0));
        }
        if let Err(fault) = identity::judge(own, seen, member.is_hub, &rivals) {
            // Its address may lead back to the right member while the connections to this one last.
            member.pin.set_suspect(true);
            return Err(Unusable::Fault(fault));
        }
        self.claimants.lock().note_admitted(cluster, seen);
        *self.known(cluster).admitted.lock() = Some(member.clone());
        Ok(member)
    }

    /// Has a member's credentials read again soon, because it has denied a request.
    pub(crate) fn doubt(&self, cluster: &str) {
        self.known.lock().get(cluster).inspect(|known| known.is_doubted.store(true, Relaxed));
    }

    /// Forgets the other Clusters, and ends the connections to their agents.
    pub fn retain(&self, is_in_fleet: impl Fn(&str) -> bool) {
        self.known.lock().retain(|name, _| is_in_fleet(name));
        self.claimants.lock().retain(is_in_fleet);
    }

    async fn reach(&self, cluster: &Cluster, has_failed: bool) -> Result<Member, Unusable> {
        let known = self.known(cluster);
        let mut route = known.route.lock().await;
        let life = if has_failed || known.is_doubted.load(Relaxed) { SUSPECT_LIFE } else { CREDENTIALS_LIFE };
        if let Some(outcome) = route.within(cluster, life) {
            return outcome;
        }
        known.is_doubted.store(false, Relaxed);
        let most_idle = (IDLE_CONNECTIONS.0 / self.known.lock().len().max(1)).max(IDLE_CONNECTIONS.1);
        route.renew(&self.hub, &self.tunnels, cluster, most_idle).await
    }

    /// The identity that this process has accepted for a Cluster, if the Cluster has none on record.
    fn admitted(&self, cluster: &Cluster) -> Option<String> {
        let known = identity::recorded(cluster).is_none().then(|| self.known(cluster))?;
        known.admitted.lock().as_ref().map(|member| member.identity().to_owned())
    }

    fn known(&self, cluster: &Cluster) -> Arc<Known> {
        let (mut all, meta) = (self.known.lock(), &cluster.metadata);
        if let Some(known) = all.get(&meta.name).filter(|known| known.uid == meta.uid) {
            return Arc::clone(known);
        }
        let known = Arc::new(Known { uid: meta.uid.clone(), ..Known::default() });
        all.insert(meta.name.clone(), Arc::clone(&known));
        known
    }
}
