//! Keeping a Cluster's status: health, version, APIs and capacity.

mod apis;
mod capacity;
mod health;
mod quotas;
mod stuck;
mod summary;
mod tally;

use std::{sync::Arc, time::Duration};

use fleetwake_events::{Precondition, Target, Write};
use fleetwake_json::Value;
use fleetwake_runtime::{
    api::Error,
    flush,
    members::{Member, Unusable, identity},
};
use fleetwake_schemas::{Cluster, Condition, Kind, ReasonCode, cluster::ClusterStatus, condition, keys};
use jiff::Timestamp;
use tokio::time::{Instant, sleep, sleep_until};

pub(crate) use self::capacity::Record;
pub use self::summary::capacity_event;
use self::{capacity::Meter, health::Health};
use crate::{discovery::UPGRADE_NOTICED_WITHIN, source::Source};

const PROBE_EVERY: Duration = Duration::from_secs(2);
/// In a wide fleet, healthy members are probed and surveyed less often: there is one probe of any member in this time.
const PROBE_SPACING: Duration = Duration::from_millis(10);
/// The scheduler counts on capacity being refreshed this often.
const LONGEST_PERIOD: Duration = Duration::from_secs(10);
/// A new Cluster's first status loses the race with its finalizer and taint, and the log shows those in a moment.
const CONFLICT_PAUSE: Duration = Duration::from_millis(200);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);
/// At every third probe, APIs and capacity are refreshed. The status is written only if they changed.
const PROBES_PER_SURVEY: u32 = 3;
/// How long a pull-mode cluster's agent may leave its Lease unrenewed.
const AGENT_SILENCE_SECONDS: i64 = 40;
const LEASE: Kind = Kind::known("coordination.k8s.io/v1", "Lease");

pub(crate) async fn keep_status(source: &Arc<Source>, name: &str, failure_threshold: Duration) {
    let (health, now) = (Health::new(failure_threshold), Instant::now());
    let mut keeper = Keeper {
        source,
        health,
        meter: None,
        record: Record::of(source),
        survey_at: now,
        version: None,
        quiet_until: now,
    };
    source.await_clusters().await;
    loop {
        let mut pause = PROBE_EVERY;
        if let Some(cluster) = source.context.views.cluster(name) {
            let mut status = cluster.status.clone();
            if cluster.is_push() {
                keeper.observe(&cluster, &mut status, &mut pause).await;
            } else {
                keeper.check_agent(&cluster, &mut status).await;
            }
            if let Err(Error::Conflict(_)) = keeper.write(&cluster, status).await {
                // Until the log shows the other change, another attempt would meet the same conflict.
                let (views, since) = (&source.context.views, Instant::now());
                while since.elapsed() < pause && views.cluster(name).is_some_and(|it| Arc::ptr_eq(&it, &cluster)) {
                    sleep(CONFLICT_PAUSE).await;
                }
                continue;
            }
        }
        // Probes that start together share the cost of waking up.
        sleep_until(flush::after(Instant::now() + pause)).await;
    }
}

struct Keeper<'a> {
    source: &'a Arc<Source>,
    health: Health,
    meter: Option<Meter>,
    record: Record<'a>,
    /// When the next survey of a Ready cluster is due.
    survey_at: Instant,
    /// Until when a busy member is not surveyed.
    quiet_until: Instant,
    /// The member's Kubernetes version, and when it was read.
    version: Option<(String, Instant)>,
}

impl Keeper<'_> {
    /// The time between two probes of a healthy member.
    fn period(&self) -> Duration {
        (PROBE_SPACING * self.source.context.views.fleet().clusters.len() as u32).clamp(PROBE_EVERY, LONGEST_PERIOD)
    }

    async fn observe(&mut self, cluster: &Cluster, status: &mut ClusterStatus, pause: &mut Duration) {
        let probed = self.probe(cluster, status).await;
        match &probed {
            Err(Unusable::Api(Error::Busy { retry_after, .. })) => *pause = PROBE_EVERY.max(*retry_after),
            // The version and APIs are read again after a failure, since the member may come back upgraded.
            Err(_) => (self.version, self.survey_at) = (None, Instant::now()),
            Ok(()) if cluster.is_ready() => *pause = self.period(),
            Ok(()) => {}
        }
        let current = condition::find(&status.conditions, condition::READY);
        if let Some(ready) = self.health.judge(probed, current, Instant::now()) {
            condition::set(&mut status.conditions, ready, Timestamp::now());
        }
        note_ignored_fields(cluster, status);
    }

    async fn probe(&mut self, cluster: &Cluster, status: &mut ClusterStatus) -> Result<(), Unusable> {
        let (context, was_failing) = (&self.source.context, self.health.is_failing());
        let member = context.members.admit(cluster, &context.views.fleet(), was_failing).await?;
        if let Some(fault) = member.lacks {
            return Err(Unusable::Fault(fault));
        }
        condition::set(&mut status.conditions, identity::record(member.identity()), Timestamp::now());
        member.api.probe(PROBE_DEADLINE).await?;
        if was_failing {
            self.source.recovered.notify_waiters();
        }
        let (now, has_survey) = (Instant::now(), !status.api_enablements.is_empty());
        if has_survey && (now < self.quiet_until || (now < self.survey_at && cluster.is_ready())) {
            // Capacity comes from watches, so it does not have to wait for the rarer surveys of a wide fleet.
            if self.period() * PROBES_PER_SURVEY > LONGEST_PERIOD
                && let Some(meter) = &mut self.meter
            {
                meter.refresh(cluster, status, &mut self.record).await;
            }
            return Ok(());
        }
        match self.survey(&member, cluster, status).await {
            // API Priority and Fairness exempts `/readyz` and nothing else, so this is how a healthy, busy server answers.
            Err(Error::Busy { retry_after, .. }) if has_survey => {
                self.quiet_until = Instant::now() + retry_after;
                Ok(())
            }
            // A busy server queues requests before it answers 429, and a request can wait twice, because its
            // connection's identity check is queued first.
            Err(Error::Unreachable(problem)) if has_survey && now.elapsed() > PROBE_DEADLINE => {
                member.api.probe(PROBE_DEADLINE).await?;
                tracing::debug!(cluster = self.source.name(), problem, "the member is ready, but too busy to survey");
                self.quiet_until = Instant::now() + self.period() * PROBES_PER_SURVEY;
                Ok(())
            }
            surveyed => Ok(surveyed?),
        }
    }

    async fn survey(&mut self, member: &Member, cluster: &Cluster, status: &mut ClusterStatus) -> Result<(), Error> {
        let (api, discovery) = (&member.api, &self.source.discovery);
        member.verify().await?;
        let mut age = UPGRADE_NOTICED_WITHIN;
        if self.version.as_ref().is_none_or(|(_, read_at)| read_at.elapsed() > age) {
            let version: Value = api.read("/version").await?;
            self.version = Some((version["gitVersion"].as_str().unwrap_or_default().to_owned(), Instant::now()));
            age = Duration::ZERO;
        }
        let (core, named) = (discovery.core(api, age).await?, discovery.named(api, Duration::ZERO).await?);
        if core.versions.is_empty() {
            return Err(Error::Unreachable(format!("{} serves no Kubernetes API", api.address())));
        }
        status.kubernetes_version = self.version.as_ref().map(|(version, _)| version.clone()).unwrap_or_default();
        apis::refresh([&core, &named], status);
        self.meter.get_or_insert_with(|| Meter::follow(self.source)).refresh(cluster, status, &mut self.record).await;
        self.survey_at = Instant::now() + self.period() * PROBES_PER_SURVEY;
        Ok(())
    }

    /// The agent of a pull-mode cluster writes the status itself. The hub only notices its silence.
    async fn check_agent(&mut self, cluster: &Cluster, status: &mut ClusterStatus) {
        self.meter = None;
        self.record.keep(None).await;
        let target = Target::hub(LEASE, keys::CLUSTER_NAMESPACE, &cluster.metadata.name);
        let Ok(lease) = self.source.context.hub.get(&target).await else { return };
        let renewed = lease.and_then(|lease| lease["spec"]["renewTime"].as_str()?.parse::<Timestamp>().ok());
        let heard = renewed.or(cluster.metadata.creation_timestamp.map(|created| created.0));
        let is_silent =
            heard.is_some_and(|heard| Timestamp::now().as_second() - heard.as_second() > AGENT_SILENCE_SECONDS);
        if is_silent && !cluster.is_lost() {
            let message = "the cluster's agent has stopped renewing its Lease";
            let mut unknown = Condition::new(condition::READY, false, ReasonCode::ClusterStatusUnknown, message);
            unknown.status = condition::Truth::Unknown;
            condition::set(&mut status.conditions, unknown, Timestamp::now());
        }
    }

    async fn write(&mut self, cluster: &Cluster, status: ClusterStatus) -> Result<(), Error> {
        if status == cluster.status {
            return Ok(());
        }
        let precondition =
            if status.conditions == cluster.status.conditions { Precondition::Uid } else { Precondition::Version };
        let verdict = |ready: &Condition| (ready.status, ready.reason.clone(), ready.message.clone());
        let ready = condition::find(&status.conditions, condition::READY).map(verdict);
        let Some(write) = Write::update_status(cluster, &Cluster { status, ..cluster.clone() }, precondition, "")
        else {
            return Ok(());
        };
        self.source.own().await;
        self.source.context.hub.send(&write).await.inspect_err(|error| {
            self.survey_at = Instant::now();
            if !matches!(error, Error::Conflict(_) | Error::Missing(_)) {
                let error = error.to_string();
                tracing::warn!(cluster = cluster.metadata.name, error, "cannot write the Cluster's status");
            }
        })?;
        if let Some((truth, reason, message)) =
            ready.filter(|new| cluster.readiness().map(verdict).as_ref() != Some(new))
        {
            tracing::info!(
                cluster = cluster.metadata.name,
                reason = reason.as_str(),
                "Ready is now {truth:?}: {message}"
            );
        }
        Ok(())
    }
}

fn note_ignored_fields(cluster: &Cluster, status: &mut ClusterStatus) {
    let spec = &cluster.spec;
    let malformed = cluster.node_groups().err().map(|why| format!("{} ({why:.200})", keys::annotation::NODE_GROUPS));
    let fields = [
        (malformed.is_some(), malformed.as_deref().unwrap_or_default()),
        (!spec.resource_models.is_empty(), "spec.resourceModels (nodes are counted one by one, not by grade)"),
        (!spec.proxy_header.is_empty(), "spec.proxyHeader"),
        (spec.impersonator_secret_ref.is_some(), "spec.impersonatorSecretRef (there is no cluster proxy)"),
    ];
    condition::note_ignored(&mut status.conditions, &fields, Timestamp::now());
}
