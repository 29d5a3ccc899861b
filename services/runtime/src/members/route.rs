//! From a Cluster and its Secret to whichever API server is there.

use std::{sync::Arc, time::Duration};

use fleetwake_schemas::{Cluster, cluster::ClusterSpec};
use fleetwake_tunnel::Link;
use tokio::time::Instant;

use super::{
    Fault, Unusable, identity,
    transport::{Settings, Tunnels},
};
use crate::api::{Api, Error, Pin};

/// How soon credentials and identity are read again after a failure, which may be the fault of either.
pub(super) const SUSPECT_LIFE: Duration = Duration::from_secs(2);
/// How long a server may be silent when it is asked who it is. Others who need that Cluster wait meanwhile.
const LOOK_DEADLINE: Duration = Duration::from_secs(5);

/// The API server at a Cluster's address.
#[derive(Clone)]
pub struct Member {
    /// Its requests reach that cluster or none.
    pub api: Api,
    /// What is wrong with the Cluster's Secret, if the credentials are those from before.
    pub lacks: Option<Fault>,
    pub(super) is_hub: bool,
    pub(super) pin: Arc<Pin>,
    /// What it was built from.
    settings: Arc<Settings>,
    /// The way to its agent, if it has one.
    link: Option<Arc<Link>>,
}

impl Member {
    /// The UID of its `kube-system` namespace.
    pub fn identity(&self) -> &str {
        &self.pin.identity
    }

    /// Asks again who it is, because an HTTP proxy can turn to another cluster and keep its connections.
    pub async fn verify(&self) -> Result<(), Error> {
        self.pin.check(&self.api.cluster_id().await?).map_err(Error::Unreachable)
    }
}

/// What was last found at one Cluster's address.
#[derive(Default)]
pub(super) struct Route {
    attempt: Option<(ClusterSpec, Instant, Result<Member, Unusable>)>,
    last: Option<Member>,
}

impl Drop for Route {
    /// The agent of a Cluster that is gone is no longer trusted, so what it still sends must end too.
    fn drop(&mut self) {
        self.last.iter().filter_map(|last| last.link.as_ref()).for_each(|link| link.revoke());
    }
}

impl Route {
    /// The last outcome, unless it is older than `life` or the Cluster has changed.
    pub(super) fn within(&self, cluster: &Cluster, life: Duration) -> Option<Result<Member, Unusable>> {
        let (spec, at, outcome) = self.attempt.as_ref()?;
        let is_sound = outcome.as_ref().is_ok_and(|member| member.lacks.is_none() && !member.pin.is_suspect());
        (*spec == cluster.spec && at.elapsed() < if is_sound { life } else { SUSPECT_LIFE }).then(|| outcome.clone())
    }

    /// Reads the Secret again, and asks who is there if that may have changed.
    pub(super) async fn renew(
        &mut self,
        hub: &Api,
        tunnels: &Tunnels,
        cluster: &Cluster,
        most_idle: usize,
    ) -> Result<Member, Unusable> {
        let outcome = self.find(hub, tunnels, cluster, most_idle).await;
        self.last = outcome.clone().ok().or(self.last.take());
        self.attempt = Some((cluster.spec.clone(), Instant::now(), outcome.clone()));
        outcome
    }

    async fn find(
        &mut self,
        hub: &Api,
        tunnels: &Tunnels,
        cluster: &Cluster,
        most_idle: usize,
    ) -> Result<Member, Unusable> {
        let (settings, lacks) = match (Settings::read(hub, cluster).await, &self.last) {
            (Ok(settings), _) => (Arc::new(settings), None),
            // The hub's trouble is no reason to stop serving a member.
            (Err(Unusable::Api(_)), Some(last)) => (Arc::clone(&last.settings), last.lacks.clone()),
            (Err(Unusable::Fault(fault)), Some(last)) => (Arc::clone(&last.settings), Some(fault)),
            (Err(error), None) => return Err(error),
        };
        // An agent whose credentials were replaced may be a thief's, so the watches that it serves must end too.
        let replaced = self.last.take_if(|last| last.link.is_some() && last.settings != settings);
        replaced.and_then(|last| last.link).inspect(|link| link.revoke());
        let unchanged = self.last.as_ref().filter(|last| last.settings == settings);
        if let Some(last) = unchanged.filter(|last| !last.pin.is_suspect()) {
            return Ok(Member { lacks, ..last.clone() });
        }
        let (transport, recorded) = (settings.transport(tunnels).await?, identity::recorded(cluster));
        // Each connection is checked anyway, so a process that starts need not wait for a member with a record.
        let identity = match recorded.filter(|_| self.attempt.is_none() && identity::bar(cluster).is_none()) {
            Some(recorded) => recorded.to_owned(),
            None => transport.unpinned()?.cluster_id_unless_silent(LOOK_DEADLINE).await?,
        };
        let is_hub = recorded != Some(&identity) && hub.cluster_id().await? == identity;
        if let Some(last) = unchanged.filter(|last| last.identity() == identity) {
            last.pin.set_suspect(false);
            return Ok(Member { lacks, is_hub, ..last.clone() });
        }
        let (pin, link) = (Arc::new(Pin::new(identity)), transport.link());
        let api = transport.pinned(Arc::clone(&pin), most_idle)?;
        Ok(Member { api, lacks, is_hub, pin, settings, link })
    }
}
