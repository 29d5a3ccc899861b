//! A log belongs to one hub, which the state stream's metadata names.

use std::{fmt, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_events::{Address, Event, Role, Subject};
use fleetwake_json::{Value, json};
use fleetwake_schemas::Reference;

use super::{Error, Layout, Log, Publication, Stream, report, streams::layout_of};
use crate::api::Api;

const UID: &str = "fleetwake.hub.uid";
const ADDRESS: &str = "fleetwake.hub.address";
const ROUTE: &str = "fleetwake.hub.route";
/// An update of a stream has no precondition, so those who would write the owner take turns through this key.
const CLAIM: &str = "$KV.fleetwake-leases.claim";
const TURN: Duration = Duration::from_secs(3);
/// How long a command waits to hear from the hub, or from running services, before it does without.
const PATIENCE: Duration = Duration::from_secs(3);

/// What identifies a hub.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Identity {
    /// That of the namespace `kube-system`, which a restore of etcd keeps.
    uid: String,
    /// Empty for the owner of a log that has not recorded one.
    address: String,
    /// See [`Api::route`].
    route: String,
}

impl Identity {
    async fn of(hub: &Api) -> Result<Self, Error> {
        let unknown = |why| Error::Unreachable(format!("cannot tell whether the log belongs to this hub: {why}"));
        let uid = hub.cluster_id().await.map_err(unknown)?;
        Ok(Self { uid, address: hub.address().into(), route: hub.route().into() })
    }

    fn recorded_in(config: &Value) -> Option<Self> {
        let text = |key| config["metadata"][key].as_str().map(str::to_owned);
        Some(Self { uid: text(UID)?, address: text(ADDRESS)?, route: text(ROUTE).unwrap_or_default() })
    }

    fn metadata(&self) -> [(&str, &str); 3] {
        [(UID, &self.uid), (ADDRESS, &self.address), (ROUTE, &self.route)]
    }

    /// Whatever answers at the end of the same route is the same hub, even if it has been rebuilt.
    fn is_reached_by(&self, route: &str) -> bool {
        !route.is_empty() && self.route == route
    }

    fn is_same_hub(&self, other: &Self) -> bool {
        self.uid == other.uid || self.is_reached_by(&other.route)
    }
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let at = if self.address.is_empty() { String::new() } else { format!(" at {}", self.address) };
        write!(f, "the hub{at} (kube-system UID {})", self.uid)
    }
}

impl Log {
    /// Makes sure that the streams exist and belong to this hub, and returns the layout in force. Another hub's log is
    /// refused before anything in it is changed.
    pub async fn open(&self, hub: &Api, wanted: Layout) -> Result<Layout, Error> {
        let owner = self.owner().await?;
        let own = self.identify(hub, owner.as_ref()).await?;
        self.admit(owner.as_ref(), &own)?;
        let layout = self.ensure_streams_with(&own.metadata(), wanted).await?;
        while !self.is_recorded_for(&own).await? {
            match self.publish(Publication { after: Some(0), ttl: Some(TURN), ..Publication::new(CLAIM, "") }).await {
                Err(Error::Raced) => tokio::time::sleep(TURN / 30).await,
                Err(error) => return Err(error),
                Ok(_) if self.is_recorded_for(&own).await? => break,
                Ok(_) => self.record(&own).await?,
            }
        }
        Ok(layout)
    }

    /// Refuses the log if it is known to be another hub's. It changes nothing, and accepts a hub that is down.
    pub async fn check_owner(&self, hub: &Api) -> Result<(), Error> {
        let Some(owner) = self.owner().await?.filter(|owner| !owner.is_reached_by(hub.route())) else { return Ok(()) };
        match tokio::time::timeout(PATIENCE, Identity::of(hub)).await {
            Ok(Ok(own)) => self.admit(Some(&owner), &own),
            _ => {
                tracing::warn!("the log belongs to {owner}, and {} does not say whether it is that hub", hub.address());
                Ok(())
            }
        }
    }

    /// Empties another hub's log, but for its history, and gives it to this hub. One that is being served is refused.
    pub async fn take_over(&self, hub: &Api) -> Result<(), Error> {
        let own = Identity::of(hub).await?;
        let Some(owner) = self.owner().await?.filter(|owner| !owner.is_same_hub(&own)) else { return Ok(()) };
        let reports = report::gather(self, usize::MAX, PATIENCE).await?;
        if let Some(serving) = reports.iter().find(|report| report.problems.is_empty()) {
            return Err(Error::Foreign(format!(
                "the log at {} cannot go to {own} while the replica {} serves {owner} from it; stop that hub's services",
                self.address, serving.replica
            )));
        }
        self.purge(Stream::State).await?;
        self.record(&own).await
    }

    /// Asks the hub only if what this process or the log knows of it does not settle the matter.
    async fn identify(&self, hub: &Api, owner: Option<&Identity>) -> Result<Identity, Error> {
        let known = self.hub.lock().clone();
        if let Some(known) = known.clone().filter(|known| owner.is_some_and(|owner| owner.uid == known.uid)) {
            return Ok(known);
        }
        match Identity::of(hub).await {
            Ok(own) => Ok(self.hub.lock().insert(own).clone()),
            Err(error) => owner.filter(|owner| owner.is_reached_by(hub.route())).cloned().or(known).ok_or(error),
        }
    }

    fn admit(&self, owner: Option<&Identity>, own: &Identity) -> Result<(), Error> {
        let Some(owner) = owner.filter(|owner| !owner.is_same_hub(own)) else { return Ok(()) };
        Err(Error::Foreign(format!(
            "the log at {} belongs to {owner}, not to {own}. Give each hub a NATS server or account of its own. If \
             this hub replaces the other, run `fleetwake init --take-over-log`",
            self.address
        )))
    }

    async fn is_recorded_for(&self, own: &Identity) -> Result<bool, Error> {
        let recorded = Identity::recorded_in(&self.info(Stream::State).await?["config"]);
        self.admit(recorded.as_ref(), own)?;
        Ok(recorded.is_some_and(|recorded| recorded.uid == own.uid))
    }

    async fn record(&self, own: &Identity) -> Result<(), Error> {
        let mut config = self.info(Stream::State).await?["config"].take();
        let former = Identity::recorded_in(&config);
        for (key, value) in own.metadata() {
            config["metadata"][key] = json!(value);
        }
        self.demand(Stream::State, "STREAM.UPDATE", &config).await?;
        tracing::info!("the log now belongs to {own}");
        if former.is_some() {
            // Every replica then loses its leases, and has to show again that its hub is the log's.
            self.purge(Stream::Leases).await?;
        }
        Ok(())
    }

    async fn purge(&self, stream: Stream) -> Result<(), Error> {
        match self.demand(stream, "STREAM.PURGE", &json!({})).await {
            Ok(_) | Err(Error::Lost(_)) => Ok(()),
            Err(error) => Err(error),
        }
    }

    /// The recorded owner, or else the hub whose `kube-system` a watcher has logged.
    async fn owner(&self) -> Result<Option<Identity>, Error> {
        let Some(state) = self.find(Stream::State).await? else { return Ok(None) };
        if let Some(recorded) = Identity::recorded_in(&state["config"]) {
            return Ok(Some(recorded));
        }
        let key = Reference::new("v1", "Namespace", "", "kube-system");
        let address = Address { key: key.clone(), role: Role::Template, cluster: String::new() };
        let subject = Subject::keyed(&address, &key, layout_of(&state, Layout::default())?.partitions);
        let message = self.last_message(Stream::State, &subject.to_string()).await?;
        let event = message["data"].as_str().and_then(|data| Event::decode(&STANDARD.decode(data).ok()?).ok());
        Ok(event.map(|event| Identity { uid: event.header.uid.into(), address: String::new(), route: String::new() }))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hub_is_known_by_its_uid_or_by_a_route_that_can_lead_to_no_other() {
        let hub = |uid: &str, route: &str| Identity { uid: uid.into(), address: "a".into(), route: route.into() };
        for (case, owner, asker, is_same) in [
            ("restored at another address", hub("1", "here"), hub("1", "there"), true),
            ("rebuilt in place", hub("1", "here"), hub("2", "here"), true),
            ("another hub", hub("1", "here"), hub("2", "there"), false),
            ("two hubs, each seen from its own Pods", hub("1", ""), hub("2", ""), false),
        ] {
            assert_eq!(owner.is_same_hub(&asker), is_same, "{case}");
        }
    }
}
