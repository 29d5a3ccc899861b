//! What the services know of one key. Nothing here reads the objects of other keys from the log.

use std::sync::Arc;

use anyhow::{Context, Result};
use fleetwake_engine::{Config, Engine, Feed, Location, Message, Now, Observed};
use fleetwake_events::{
    Address, Event, Role, Service, Settings, Subject, Target,
    address::INPUT_KINDS,
    binding_summary::BindingSummary,
    envelope::{self, Body},
    subject,
    sync_status::SyncStatuses,
};
use fleetwake_json::Value;
use fleetwake_runtime::{
    api::Api,
    log::{Log, Stream},
};
use fleetwake_schemas::{Binding, Condition, Reference, json::Untyped, kind, names, wildcard};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;

pub(super) struct Evidence {
    pub key: Reference,
    /// It runs every service, in the order of the pipeline.
    pub engine: Engine,
    /// The object that the user has named, as the hub has it now.
    pub subject: Option<Value>,
    /// Whether the log lacks the template's latest edit.
    pub is_log_behind: bool,
    /// The inputs that matter to this key, and whose bodies the log leaves out.
    withheld: Vec<Target>,
}

impl Evidence {
    fn new(target: &Target, services: &[Service], settings: Settings, sync_statuses: SyncStatuses) -> Self {
        let engine = Engine::offline(Config::unpaced(services, settings), sync_statuses);
        Self { key: target.identity(), engine, subject: None, is_log_behind: false, withheld: Vec::new() }
    }

    /// Reads the key's subjects and the fleet-wide ones from the log.
    pub(super) async fn from_log(log: &Log, target: &Target, services: &[Service], settings: Settings) -> Result<Self> {
        let mut evidence = Self::new(target, services, settings, SyncStatuses::default());
        let hash = evidence.key.hash();
        let own = subject::filter(Some(hash.partition(log.partitions().await?)), None, None, Some(hash));
        for filter in [subject::FLEET_WIDE.to_owned(), own] {
            log.replay(Stream::State, vec![filter], |delivery| {
                if let (Ok(subject), Ok(event)) = (delivery.subject.parse(), Event::decode(&delivery.payload)) {
                    evidence.observe(subject, event);
                }
            })
            .await?;
        }
        evidence.engine.expire(Feed::Fleet, now());
        match evidence.engine.missing() {
            Some(gap) => anyhow::bail!(gap),
            None => Ok(evidence),
        }
    }

    fn observe(&mut self, subject: Subject, event: Event) {
        let header = &event.header;
        // Nearly every workload of the fleet has a summary, and only those of the key's namespace bear on it.
        let is_elsewhere = header.key.as_ref().is_some_and(|key| key.namespace != self.key.namespace);
        if matches!(subject, Subject::BindingSummary(_)) && is_elsewhere {
            return;
        }
        if matches!(subject, Subject::Input(_)) && matches!(header.body, Body::Oversize | Body::Redacted) {
            let policy = event.object::<Value>().unwrap_or_default();
            let selectors = policy["spec"]["resourceSelectors"].items();
            let may_apply = ["", &self.key.namespace].contains(&header.namespace.as_str())
                && (selectors.is_empty()
                    || selectors.iter().any(|selector| [&self.key.kind, wildcard::ANY].contains(&selector.kind())));
            if header.body == Body::Oversize || may_apply {
                self.withheld.push(Target::hub(header.object_kind(), &header.namespace, &header.name));
            }
        }
        match (&subject, event.is_tombstone()) {
            (Subject::SyncStatus { .. }, false) => {
                event.object().iter().for_each(|it| self.engine.load_sync_status(it, now()))
            }
            _ => drop(self.engine.observe(Feed::Fleet, Message { sequence: 0, subject, event, trace: None }, now())),
        }
    }

    /// Reads the key's objects from the hub instead of the log. The executor's dry run reads the copies itself.
    pub(super) async fn from_hub(hub: &Api, target: &Target, services: &[Service], settings: Settings) -> Result<Self> {
        let mut evidence = Self::new(target, services, settings, SyncStatuses::complete());
        let inputs = try_join_all(INPUT_KINDS.iter().map(|kind| hub.list(kind, ""))).await?;
        inputs.into_iter().flatten().for_each(|input| evidence.admit(input));
        let mut candidates = Vec::new();
        if target.namespace.is_empty() {
            let named = names::binding_names(&evidence.key).into_iter();
            candidates.extend(named.map(|name| Target::hub(kind::CLUSTER_RESOURCE_BINDING, "", &name)));
        } else if hub.resource(&kind::RESOURCE_BINDING).await?.is_some() {
            // Dependencies and affinity groups never leave a namespace.
            let (api, namespace) = (&kind::RESOURCE_BINDING.api_version, &target.namespace);
            let list: Value = hub.read(&format!("/apis/{api}/namespaces/{namespace}/resourcebindings")).await?;
            for object in list["items"].items() {
                if let Ok(binding) = Binding::deserialize(object) {
                    evidence.engine.observe_summary(&binding.reference(), BindingSummary::of(&binding), None, now());
                }
                evidence.admit(object.clone());
            }
        }
        for namespace in evidence.engine.fleet().clusters.keys().map(|cluster| names::execution_namespace(cluster)) {
            let named = names::work_names(&evidence.key).into_iter();
            candidates.extend(named.map(|name| Target::hub(kind::WORK, &namespace, &name)));
        }
        for batch in candidates.chunks(32) {
            let found = try_join_all(batch.iter().map(|target| hub.get(target))).await?;
            found.into_iter().flatten().for_each(|object| evidence.admit(object));
        }
        Ok(evidence)
    }

    /// Adds the named object as the hub has it, since no watcher follows a kind that no policy selects.
    pub(super) async fn complete(&mut self, hub: &Api, target: &Target) -> Result<()> {
        for input in std::mem::take(&mut self.withheld) {
            let object = hub.get(&input).await.with_context(|| format!("cannot read {input}"))?;
            object.into_iter().for_each(|object| self.admit(object));
        }
        let template = |evidence: &Self| evidence.in_role(Role::Template).next().map(|(_, event)| event.header.clone());
        let logged = template(self);
        // Selectors name an API version, so read the version that the services use, and not the one that was typed.
        let kind = match &logged {
            Some(header) => header.object_kind(),
            None => hub.preferred(&target.kind).await?.map_or_else(|| target.kind.clone(), |served| served.kind),
        };
        self.subject = hub.get(&Target { kind, ..target.clone() }).await?;
        if let Some(object) = self.subject.clone() {
            self.admit(object);
        } else if let Some(gone) = &logged {
            let address = Address { key: self.key.clone(), role: Role::Template, cluster: String::new() };
            let (location, event) = (Location::new(address, &self.key), Event::tombstone(gone, Timestamp::now()));
            self.engine.load(Observed { location: Some(Arc::new(location)), event: Arc::new(event) }, now());
        }
        self.is_log_behind = match (logged, template(self)) {
            (Some(old), Some(new)) => old.resource_version != new.resource_version && old.content != new.content,
            (old, _) => old.is_some(),
        };
        Ok(())
    }

    fn admit(&mut self, mut object: Value) {
        envelope::trim(&mut object, false);
        self.engine.load(Observed::of(None, &object, Timestamp::now()), now());
    }

    /// Whether neither the object nor anything made from it exists.
    pub(super) fn is_empty(&self) -> bool {
        self.subject.is_none() && self.engine.objects(&self.key).next().is_none()
    }

    /// The key's objects in one role, each with its cluster.
    pub(super) fn in_role(&self, wanted: Role) -> impl Iterator<Item = (&str, &Event)> {
        let found = self.engine.objects(&self.key).filter(move |(place, _)| place.role == wanted);
        found.map(|(place, event)| (place.cluster.as_str(), event.as_ref()))
    }

    /// The conditions of the binding, or of the object itself if it is a policy or a Cluster.
    pub(super) fn conditions(&self) -> Vec<Condition> {
        let holder = match self.in_role(Role::Binding).next() {
            Some((_, binding)) => binding.object().ok(),
            None => {
                self.subject.clone().filter(|object| Address::of(None, object).is_none_or(|at| at.role == Role::Work))
            }
        };
        holder.and_then(|object| Vec::deserialize(&object["status"]["conditions"]).ok()).unwrap_or_default()
    }
}

fn now() -> Now {
    Timestamp::now().into()
}
