//! What the services know of one key. Nothing here reads the objects of other keys from the log.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use fleetwake_events::{
    Address, Event, Fleet, Role, Subject, Target,
    address::INPUT_KINDS,
    envelope::{self, Body},
    link::Link,
    listing::Listings,
    subject,
};
use fleetwake_runtime::{
    api::Api,
    log::{Log, Stream},
};
use fleetwake_schemas::{Binding, Condition, Reference, json::Untyped, kind, names};
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::naming::is_configuration;

#[derive(Default)]
pub(super) struct Evidence {
    pub key: Reference,
    pub fleet: Fleet,
    pub listings: Listings,
    /// By role, cluster and name.
    pub objects: BTreeMap<(Role, String, String), Event>,
    /// The object that the user has named, as the hub has it now.
    pub subject: Option<Value>,
    /// Whether the log lacks the template's latest edit.
    pub is_log_behind: bool,
    /// The inputs that matter to this key, and whose bodies the log leaves out.
    withheld: Vec<Target>,
}

impl Evidence {
    /// The key's subjects and the fleet-wide ones.
    pub(super) async fn from_log(log: &Log, target: &Target) -> Result<Self> {
        let mut evidence = Self { key: target.identity(), ..Self::default() };
        let hash = evidence.key.hash();
        let own = subject::filter(Some(hash.partition(log.partitions().await?)), None, None, Some(hash));
        for filter in [subject::FLEET_WIDE.to_owned(), own] {
            log.replay(Stream::State, vec![filter], |delivery| {
                if let (Ok(subject), Ok(event)) = (delivery.subject.parse(), Event::decode(&delivery.payload)) {
                    evidence.fold(subject, event);
                }
            })
            .await?;
        }
        evidence.fleet.promises.expire(Timestamp::now());
        match evidence.listings.missing_core() {
            Some(gap) => anyhow::bail!(gap),
            None => Ok(evidence),
        }
    }

    fn fold(&mut self, subject: Subject, event: Event) {
        let header = &event.header;
        match subject {
            Subject::Input(_) => {
                let object = event.object::<Value>().ok();
                let selectors = object.as_ref().map_or(&[][..], |policy| policy["spec"]["resourceSelectors"].items());
                let may_apply = ["", &self.key.namespace].contains(&header.namespace.as_str())
                    && (selectors.is_empty() || selectors.iter().any(|selector| selector.kind() == self.key.kind));
                if header.body == Body::Oversize || (header.body == Body::Redacted && may_apply) {
                    self.withheld.push(Target::hub(header.object_kind(), &header.namespace, &header.name));
                }
                self.fleet.set(&header.identity(), object.as_ref());
            }
            Subject::Link(_) => drop(header.key.as_ref().map(|key| self.fleet.set_link(key, event.object().ok()))),
            Subject::Promise(_) => drop(event.object().map(|promise| self.fleet.promises.offer(promise))),
            Subject::Listing { .. } => self.listings.set(subject, event.object().ok()),
            Subject::Keyed { role, cluster, .. } => {
                let place = (role, cluster, header.name.clone());
                if event.is_tombstone() {
                    self.objects.remove(&place);
                } else {
                    self.objects.insert(place, event);
                }
            }
        }
    }

    /// The same without the log. Copies are left to the executor's own reads.
    pub(super) async fn from_hub(hub: &Api, target: &Target) -> Result<Self> {
        let mut evidence = Self { key: target.identity(), listings: Listings::complete(), ..Self::default() };
        for input in try_join_all(INPUT_KINDS.iter().map(|kind| hub.list(kind, ""))).await?.iter().flatten() {
            evidence.fleet.set(&Reference::of(input), Some(input));
        }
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
                    evidence.fleet.set_link(&binding.reference(), Link::of(&binding));
                }
                evidence.admit(object.clone());
            }
        }
        for namespace in evidence.fleet.clusters.keys().map(|cluster| names::execution_namespace(cluster)) {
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
            self.fleet.set(&input.identity(), object.as_ref());
        }
        let place = (Role::Template, String::new(), target.name.clone());
        let logged = self.objects.remove(&place).map(|event| event.header);
        // Selectors name a version, so the services' version counts, and not the one that was typed.
        let kind = match &logged {
            Some(header) => header.object_kind(),
            None => hub.preferred(&target.kind).await?.map_or_else(|| target.kind.clone(), |served| served.kind),
        };
        self.subject = hub.get(&Target { kind, ..target.clone() }).await?;
        if let Some(object) = self.subject.clone() {
            if is_configuration(&target.kind) {
                self.fleet.set(&self.key, Some(&object));
            }
            self.admit(object);
        }
        self.is_log_behind = match (logged, self.objects.get(&place).map(|event| &event.header)) {
            (Some(old), Some(new)) => old.resource_version != new.resource_version && old.content != new.content,
            (old, _) => old.is_some(),
        };
        Ok(())
    }

    fn admit(&mut self, mut object: Value) {
        if let Some(Address { key, role, cluster }) = Address::of(None, &object).filter(|at| at.key == self.key) {
            envelope::trim(&mut object, false);
            let event = Event::in_memory(&object, Some(&key), Timestamp::now());
            self.objects.insert((role, cluster, event.header.name.clone()), event);
        }
    }

    /// Whether neither the object nor anything made from it exists.
    pub(super) fn is_empty(&self) -> bool {
        self.subject.is_none() && self.objects.is_empty()
    }

    /// The key's objects in one role, each with its cluster.
    pub(super) fn in_role(&self, wanted: Role) -> impl Iterator<Item = (&str, &Event)> {
        let found = self.objects.iter().filter(move |((role, ..), _)| *role == wanted);
        found.map(|((_, cluster, _), event)| (cluster.as_str(), event))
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
