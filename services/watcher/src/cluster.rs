//! Keeping a Cluster's status: health, version, APIs and capacity.

mod apis;
mod capacity;
mod health;

use std::{sync::Arc, time::Duration};

use fleetwake_events::{Guard, Target, Write};
use fleetwake_runtime::api::Error;
use fleetwake_schemas::{Cluster, Condition, Kind, cluster::ClusterStatus, condition, keys};
use jiff::Timestamp;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::{capacity::Capacity, health::Health};
use crate::source::Source;

const PROBE_EVERY: Duration = Duration::from_secs(2);
/// A new Cluster's first status loses the race with its finalizer and taint, and the log shows those in a moment.
const CONFLICT_PAUSE: Duration = Duration::from_millis(200);
const PROBE_DEADLINE: Duration = Duration::from_secs(5);
/// How often APIs and capacity are refreshed. The status is written only if they changed.
const SURVEY_EVERY: Duration = Duration::from_secs(6);
/// How long a pull-mode cluster's agent may leave its Lease unrenewed.
const AGENT_SILENCE_SECONDS: i64 = 40;

pub(crate) async fn keep_status(source: &Arc<Source>, name: &str, failure_threshold: Duration) {
    let mut keeper = Keeper { source, health: Health::new(failure_threshold), capacity: None, surveyed_at: None };
    loop {
        let mut pause = PROBE_EVERY;
        if let Some(cluster) = source.session.cluster(name) {
            let mut status = cluster.status.clone();
            if cluster.is_push() {
                keeper.observe(&cluster, &mut status).await;
            } else {
                keeper.check_agent(&cluster, &mut status).await;
            }
            if let Err(Error::Conflict(_)) = keeper.write(&cluster, status).await {
                pause = CONFLICT_PAUSE;
            }
        }
        sleep(pause).await;
    }
}

struct Keeper<'a> {
    source: &'a Arc<Source>,
    health: Health,
    capacity: Option<Capacity>,
    surveyed_at: Option<Instant>,
}

impl Keeper<'_> {
    async fn observe(&mut self, cluster: &Cluster, status: &mut ClusterStatus) {
        let members = self.source.session.members();
        let was_failing = self.health.is_failing();
        let api = if was_failing { members.fresh_api(cluster).await } else { members.api(cluster).await };
        let mut probed = match &api {
            Ok(api) => api.probe(PROBE_DEADLINE).await,
            Err(error) => Err(error.clone()),
        };
        if let (Ok(api), Ok(())) = (&api, &probed) {
            if was_failing {
                self.source.recovered.notify_waiters();
            }
            if self.surveyed_at.is_none_or(|last| last.elapsed() >= SURVEY_EVERY) || !cluster.is_ready() {
                probed = self.survey(api, status).await;
            }
        }
        let current = condition::find(&status.conditions, condition::READY);
        if let Some(ready) = self.health.judge(probed, current, Instant::now().into_std()) {
            tracing::info!(
                cluster = cluster.metadata.name,
                reason = ready.reason,
                "Ready is now {:?}: {}",
                ready.status,
                ready.message
            );
            condition::set(&mut status.conditions, ready, Timestamp::now());
        }
        note_ignored_fields(cluster, status);
    }

    async fn survey(&mut self, api: &fleetwake_runtime::api::Api, status: &mut ClusterStatus) -> Result<(), Error> {
        let capacity = self.capacity.get_or_insert_with(|| Capacity::follow(self.source));
        let version: Value = api.read("/version").await?;
        version["gitVersion"].as_str().unwrap_or_default().clone_into(&mut status.kubernetes_version);
        apis::refresh(api, status).await?;
        capacity.refresh(status).await;
        self.surveyed_at = Some(Instant::now());
        Ok(())
    }

    /// The agent of a pull-mode cluster writes the status itself. The hub only notices its silence.
    async fn check_agent(&mut self, cluster: &Cluster, status: &mut ClusterStatus) {
        self.capacity = None;
        let target = Target::hub(
            Kind::known("coordination.k8s.io/v1", "Lease"),
            keys::CLUSTER_NAMESPACE,
            &cluster.metadata.name,
        );
        let Ok(lease) = self.source.session.hub().get(&target).await else { return };
        let renewed = lease.and_then(|lease| lease["spec"]["renewTime"].as_str()?.parse::<Timestamp>().ok());
        let heard = renewed.or(cluster.metadata.creation_timestamp.map(|created| created.0));
        let is_silent =
            heard.is_some_and(|heard| Timestamp::now().as_second() - heard.as_second() > AGENT_SILENCE_SECONDS);
        if is_silent && !cluster.is_lost() {
            let unknown = Condition::new(
                condition::READY,
                false,
                "ClusterStatusUnknown",
                "the cluster's agent has stopped renewing its Lease",
            );
            condition::set(
                &mut status.conditions,
                Condition { status: condition::Truth::Unknown, ..unknown },
                Timestamp::now(),
            );
        }
    }

    async fn write(&mut self, cluster: &Cluster, status: ClusterStatus) -> Result<(), Error> {
        if status == cluster.status {
            return Ok(());
        }
        let guard = if status.conditions == cluster.status.conditions { Guard::Uid } else { Guard::Version };
        let Some(write) = Write::update_status(cluster, &Cluster { status, ..cluster.clone() }, guard, "") else {
            return Ok(());
        };
        self.source.own().await;
        self.source.session.hub().send(&write).await.map(drop).inspect_err(|error| {
            self.surveyed_at = None;
            if !matches!(error, Error::Conflict(_) | Error::Missing(_)) {
                tracing::warn!(
                    cluster = cluster.metadata.name,
                    error = error.to_string(),
                    "cannot write the Cluster's status"
                );
            }
        })
    }
}

fn note_ignored_fields(cluster: &Cluster, status: &mut ClusterStatus) {
    let spec = &cluster.spec;
    let fields = [
        (!spec.resource_models.is_empty(), "spec.resourceModels (capacity is estimated from status.resourceSummary)"),
        (!spec.proxy_header.is_empty(), "spec.proxyHeader"),
        (spec.impersonator_secret_ref.is_some(), "spec.impersonatorSecretRef (there is no cluster proxy)"),
    ];
    condition::note_ignored(&mut status.conditions, &fields, Timestamp::now());
}
