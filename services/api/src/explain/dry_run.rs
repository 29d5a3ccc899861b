//! Running a service's own decision function: its reads are answered, and its writes are only listed.

use std::time::Duration;

use anyhow::{Context as _, Result, anyhow, bail};
use fleetwake_engine::DryRun;
use fleetwake_events::{Decision, Reason, Target, envelope};
use fleetwake_json::Value;
use fleetwake_runtime::{api::Api, members::Members};
use fleetwake_schemas::ReasonCode;
use futures::{StreamExt, future::try_join_all, stream};
use jiff::Timestamp;

use super::{
    evidence::Evidence,
    result::{Intent, ServiceResult},
};

/// Kept short, because a person is waiting and may well be asking because a member is down.
const MEMBER_DEADLINE: Duration = Duration::from_secs(4);
const CLUSTERS_AT_ONCE: usize = 32;
/// Far more rounds of reads than any decision needs.
const MOST_STEPS: usize = 32;

/// Answers the reads of dry runs from the hub and its members.
pub(super) struct Reader<'a> {
    pub hub: &'a Api,
    pub members: &'a Members,
    pub evidence: &'a Evidence,
}

impl Reader<'_> {
    /// Dry-runs one service, and returns its reasons and writes, and what it is waiting for.
    pub(super) async fn ask(&self, index: usize, service: &'static str) -> (ServiceResult, Vec<Reason>) {
        let runs = self.evidence.engine.dry_runs(index, &self.evidence.key);
        let decisions =
            stream::iter(runs).map(|run| async move { (run.cluster().map(str::to_owned), self.decide(run).await) });
        let mut result = ServiceResult { service: service.into(), reasons: Vec::new(), writes: Vec::new() };
        let mut waits = Vec::new();
        for (cluster, decided) in decisions.buffered(CLUSTERS_AT_ONCE).collect::<Vec<_>>().await {
            let decision = decided.unwrap_or_else(|error| {
                let message = format!("this command cannot tell what the {service} would do: {error:#}");
                let reason = Reason { code: ReasonCode::NotExplained, cluster: cluster.clone(), message };
                Decision { reasons: vec![reason], ..Decision::default() }
            });
            waits.extend(super::waits::of_decision(service, cluster.as_deref(), &decision));
            result.reasons.extend(decision.reasons);
            result.writes.extend(decision.writes.into_iter().map(Intent::from));
        }
        (result, waits)
    }

    async fn decide(&self, mut run: DryRun) -> Result<Decision> {
        for _ in 0..MOST_STEPS {
            // The parser's message is dropped, because it may quote a secret value.
            let decision = run.decide(Timestamp::now()).map_err(|_| anyhow!("an object does not fit its type"))?;
            if decision.reads.is_empty() {
                return Ok(decision);
            }
            let found = try_join_all(decision.reads.iter().map(|target| self.read(target))).await?;
            decision.reads.into_iter().zip(found).for_each(|(target, it)| run.answer(target, it, Timestamp::now()));
        }
        bail!("it keeps asking for more objects")
    }

    async fn read(&self, target: &Target) -> Result<Option<Value>> {
        let mut found = match &target.cluster {
            None => self.hub.get(target).await?,
            Some(name) => {
                let cluster = self.evidence.engine.fleet().clusters.get(name).context("its Cluster does not exist")?;
                let read = async { self.members.api(cluster).await?.get(target).await };
                let answer = tokio::time::timeout(MEMBER_DEADLINE, read).await;
                answer.map_err(|_| anyhow!("{name} gave no answer within {MEMBER_DEADLINE:?}"))??
            }
        };
        found.iter_mut().for_each(|object| envelope::trim(object, target.cluster.is_some()));
        Ok(found)
    }
}
