//! What the requests of one replica share.

use std::{sync::Arc, time::Duration};

use fleetwake_events::{Service, Settings};
use fleetwake_json::Value;
use fleetwake_runtime::{api::Api, members::Members};
use tokio::sync::watch;

use super::{streams::Slots, withholding::withhold};
use crate::{
    access::{Authorizer, Caller},
    apps::Lens,
    failure::Failure,
    feed::{Live, Phase},
    store::Store,
};

/// How long a request waits for a replay to end.
const REPLAY_PATIENCE: Duration = Duration::from_secs(10);

pub(super) struct Context {
    pub hub: Api,
    pub members: Arc<Members>,
    pub access: Authorizer,
    pub settings: Settings,
    pub services: &'static [Service],
    pub phase: watch::Receiver<Phase>,
    pub slots: Slots,
}

impl Context {
    pub fn new(config: &super::Config, phase: watch::Receiver<Phase>) -> Self {
        let (hub, settings, services) = (config.hub.clone(), config.settings.clone(), config.services);
        let members = Arc::new(Members::new(hub.clone()).with_nats(config.nats.clone()));
        let access = Authorizer::new(hub.clone());
        Self { hub, members, access, settings, services, phase, slots: Slots::default() }
    }

    /// The log as it is now. What may be out of date is never shown as current.
    pub fn now(&self) -> Result<Live, Failure> {
        match &*self.phase.borrow() {
            Phase::Live(live) => Ok(Live::clone(live)),
            Phase::Starting | Phase::Replaying => Err(Failure::unavailable("the api service is still reading the log")),
            Phase::CutOff(why) => Err(Failure::unavailable(format!("the api service cannot read the log: {why}"))),
        }
    }

    /// The same, after a replay that is under way.
    pub async fn live(&self) -> Result<Live, Failure> {
        let mut phase = self.phase.clone();
        let replayed =
            async { phase.wait_for(|phase| !matches!(phase, Phase::Starting | Phase::Replaying)).await.is_ok() };
        let _ = tokio::time::timeout(REPLAY_PATIENCE, replayed).await;
        self.now()
    }

    /// The store, however long an outage of NATS lasts.
    pub async fn next_store(&self) -> Result<Store, Failure> {
        let _ = self.phase.clone().wait_for(|phase| matches!(phase, Phase::Live(_))).await.is_ok();
        self.now().map(|live| live.store)
    }

    /// The store, once a watcher has filled the log. Before that, an empty list would read as an empty fleet.
    pub async fn store(&self) -> Result<Store, Failure> {
        let store = self.live().await?.store;
        store.sync_statuses.missing_core().map_or(Ok(store), |gap| Err(Failure::unavailable(gap)))
    }

    /// What the caller sees of one namespace, or with an empty one of all.
    pub async fn lens<'a>(&self, caller: &Arc<Caller>, store: &'a Store, namespace: &str) -> Result<Lens<'a>, Failure> {
        let keys = store.within(namespace).map(|(_, stored)| &stored.row.key).collect();
        let sight = self.access.sight(caller, keys).await?;
        Ok(Lens { store, sight })
    }

    /// An answer about an object of this namespace, without what the services say there of apps that are hidden.
    pub async fn discreet(
        &self,
        caller: &Arc<Caller>,
        store: &Store,
        namespace: &str,
        mut answer: Value,
    ) -> Result<Value, Failure> {
        let named = store.named_in(namespace, &answer.to_string());
        let sight = self.access.sight(caller, Vec::from_iter(&named)).await?;
        withhold(&mut answer, &Lens { store, sight }, namespace);
        Ok(answer)
    }
}
