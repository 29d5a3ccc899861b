//! Running a service's own decision function: its reads are answered, and its writes are only listed.

use std::{collections::BTreeSet, time::Duration};

use anyhow::{Context as _, Result, anyhow, bail};
use fleetwake_events::{
    Context, Decision, Interest, MemberCopy, Reason, Role, Service, Settings, Target, View,
    envelope::{self, Body},
    redaction,
    service::Decide,
};
use fleetwake_runtime::{api::Api, members::Members};
use futures::{StreamExt, future::try_join_all, stream};
use jiff::Timestamp;
use serde_json::Value;

use super::{Evidence, Intent, Testimony};

/// A person is waiting, and a member that is down is a likely reason for the question.
const MEMBER_DEADLINE: Duration = Duration::from_secs(4);
const CLUSTERS_AT_ONCE: usize = 32;
/// Far more rounds of reads than any decision needs.
const MOST_STEPS: usize = 32;

pub(super) struct Hearing<'a> {
    hub: &'a Api,
    members: Members,
    evidence: &'a Evidence,
    settings: Settings,
}

impl<'a> Hearing<'a> {
    pub(super) fn new(hub: &'a Api, evidence: &'a Evidence, settings: Settings) -> Self {
        Self { hub, members: Members::new(hub.clone()), evidence, settings }
    }

    /// What a service says, and what it has yet to do.
    pub(super) async fn ask(&self, service: &Service, is_configuration: bool) -> (Testimony, Vec<Reason>) {
        let tender = service.tender(&self.evidence.key);
        let mut lanes = BTreeSet::from_iter(tender.map(|_| None));
        for (role, _) in service.reads.iter().filter(|_| !is_configuration) {
            lanes.extend(self.evidence.in_role(*role).map(|(cluster, _)| service.per_cluster.then_some(cluster)));
        }
        let decide = tender.unwrap_or(service.decide);
        let decisions = stream::iter(lanes).map(async |lane| (lane, self.decide(service, decide, lane).await));
        let mut testimony = Testimony { service: service.name, reasons: Vec::new(), writes: Vec::new() };
        let mut waits = Vec::new();
        for (lane, decided) in decisions.buffered(CLUSTERS_AT_ONCE).collect::<Vec<_>>().await {
            let decision = decided.unwrap_or_else(|error| {
                let message = format!("this command cannot tell what the {} would do: {error:#}", service.name);
                let reason = Reason { code: "NotExplained".to_owned(), cluster: lane.map(str::to_owned), message };
                Decision { reasons: vec![reason], ..Decision::default() }
            });
            waits.extend(super::waits::of_decision(service.name, lane, &decision));
            testimony.reasons.extend(decision.reasons);
            testimony.writes.extend(decision.writes.into_iter().map(Intent::from));
        }
        (testimony, waits)
    }

    async fn decide(&self, service: &Service, decide: Decide, lane: Option<&str>) -> Result<Decision> {
        let mut view = self.view(service, lane).await?;
        let Evidence { fleet, listings, .. } = self.evidence;
        for _ in 0..MOST_STEPS {
            let context = Context { fleet, listings, settings: &self.settings, now: Timestamp::now(), explain: true };
            let decision = decide(&view, &context);
            let unread: Vec<_> = decision.reads.iter().filter(|target| !view.live.contains_key(target)).collect();
            if unread.is_empty() {
                return Ok(decision);
            }
            let found = try_join_all(unread.iter().map(|target| self.read(target))).await?;
            view.live.extend(unread.into_iter().cloned().zip(found));
        }
        bail!("it keeps asking for more objects")
    }

    /// The view that the runtime would give the service.
    async fn view(&self, service: &Service, lane: Option<&str>) -> Result<View> {
        let mut view = View { key: self.evidence.key.clone(), cluster: lane.map(str::to_owned), ..View::default() };
        let is_bound = self.evidence.in_role(Role::Binding).next().is_some();
        for (role, _) in service.reads.iter().filter(|(_, interest)| *interest != Interest::WhileUnbound || !is_bound) {
            let in_lane = |(cluster, _): &(&str, _)| cluster.is_empty() || lane.is_none_or(|lane| lane == *cluster);
            for (cluster, event) in self.evidence.in_role(*role).filter(in_lane) {
                let header = &event.header;
                let is_withheld = match header.body {
                    Body::Oversize => *role != Role::Member || service.per_cluster,
                    body => body == Body::Redacted && service.reads_secrets,
                };
                let object = if is_withheld {
                    let target = Target::hub(header.object_kind(), &header.namespace, &header.name);
                    self.read(&if *role == Role::Member { target.on(cluster) } else { target }).await?
                } else {
                    Some(event.object()?)
                };
                let Some(mut object) = object else { continue };
                if !service.reads_secrets {
                    object = redaction::without_secrets(&object).unwrap_or(object);
                }
                // The parser's message may quote a value.
                let mistyped = |_| anyhow!("{} does not fit its type", header.identity());
                match role {
                    Role::Template => view.template = Some(object),
                    Role::Binding => view.bindings.push(serde_json::from_value(object).map_err(mistyped)?),
                    Role::Work => view.works.push(serde_json::from_value(object).map_err(mistyped)?),
                    Role::Member => view.copies.push(MemberCopy { cluster: cluster.to_owned(), object }),
                }
            }
        }
        Ok(view)
    }

    async fn read(&self, target: &Target) -> Result<Option<Value>> {
        let mut found = match &target.cluster {
            None => self.hub.get(target).await?,
            Some(name) => {
                let cluster = self.evidence.fleet.clusters.get(name).context("its Cluster does not exist")?;
                let read = async { self.members.api(cluster).await?.get(target).await };
                let answer = tokio::time::timeout(MEMBER_DEADLINE, read).await;
                answer.map_err(|_| anyhow!("{name} gave no answer within {MEMBER_DEADLINE:?}"))??
            }
        };
        found.iter_mut().for_each(|object| envelope::trim(object, target.cluster.is_some()));
        Ok(found)
    }
}
