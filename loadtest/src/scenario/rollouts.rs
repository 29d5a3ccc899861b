//! What staging costs: the same edits with and without a rollout, and the time from an approval to the next write.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{eventually, object};
use fleetwake_schemas::{json::Untyped, keys::label, kind};
use futures::{StreamExt, TryStreamExt, stream};

use crate::{
    options::{EngineKind, Options},
    results::Sheet,
    site::Site,
    statistics::percentile,
    workload::{SHARE, Seen, Workload, policy},
};

const GATES_TIMED: usize = 10;
const REQUESTS_AT_ONCE: usize = 8;
/// Longer than the services hold a status write back on a hub at rest.
const STILLNESS: Duration = Duration::from_secs(4);

/// One namespace of apps, each a Deployment with a ConfigMap.
struct Apps<'a> {
    site: &'a Site,
    options: &'a Options,
    namespace: &'a str,
    count: usize,
    /// `None` without rollouts. Otherwise whether the second stage needs approval.
    approval: Option<bool>,
}

pub async fn run(options: &Options, sheet: &mut Sheet) -> Result<()> {
    ensure!(options.members >= 3, "rollouts needs three members, one for each stage");
    let site = Site::start(EngineKind::Fleetwake, options).await?;
    let (apps, mut writes) =
        (|namespace, count, approval| Apps { site: &site, options, namespace, count, approval }, Vec::new());
    for (namespace, approval) in [("unstaged", None), ("staged", Some(false))] {
        let apps = apps(namespace, options.rollouts, approval);
        apps.install().await?;
        // From the third revision on, each deletes an older one.
        apps.release(1).await?;
        apps.finish(1).await?;
        let (before, started) = (site.hub.writes().await?, Instant::now());
        apps.release(2).await?;
        sheet.add(&format!("{namespace}: all ready"), "s", Some((apps.finish(2).await? - started).as_secs_f64()));
        let used = site.hub.writes().await?.since(&before);
        let each = |count: u64| count as f64 / apps.count as f64;
        let total = each(used.iter().map(|(_, count)| count).sum());
        let parts = used.iter().map(|(kind, count)| (format!("hub {kind}"), each(count))).collect();
        sheet.add(&format!("{namespace}: hub writes per app"), "requests", Some(total)).parts = parts;
        writes.push(total);
    }
    sheet.add("hub writes, staged over unstaged", "times", Some(writes[1] / writes[0]));

    let (gated, mut delays) = (apps("gated", 1, Some(true)), Vec::new());
    gated.install().await?;
    for revision in 1..=GATES_TIMED {
        gated.release(revision).await?;
        delays.push(gated.approve(revision).await?.as_secs_f64() * 1000.0);
        gated.finish(revision).await?;
    }
    for percent in [50, 100] {
        sheet.add(&format!("approval to the next member's write, p{percent}"), "ms", percentile(&delays, percent));
    }
    Ok(())
}

impl Apps<'_> {
    fn rollout(&self, index: usize, approval: bool) -> Value {
        let stage = |name, at: usize| json!({"name": name, "clusters": {"clusterNames": [self.site.members[at].name]}});
        let mut rollout =
            object(&kind::STAGED_ROLLOUT.api_version, "StagedRollout", self.namespace, &format!("app-{index}"));
        rollout["spec"] =
            json!({"settleSeconds": 2, "stages": [stage("first", 0), stage("second", 1), {"name": "rest"}]});
        rollout["spec"]["stages"][1]["approval"] = approval.into();
        rollout
    }

    async fn apply(&self, objects: impl Iterator<Item = Value>) -> Result<()> {
        let applies = stream::iter(objects).map(async |object| self.site.hub.apply(&object).await.map(drop));
        Ok(applies.buffer_unordered(REQUESTS_AT_ONCE).try_collect().await?)
    }

    async fn install(&self) -> Result<()> {
        self.site.hub.ensure_namespace(self.namespace).await?;
        let mut policy =
            policy(self.namespace, &self.site.members.iter().map(|it| it.name.as_str()).collect::<Vec<_>>());
        policy["spec"]["propagateDeps"] = true.into();
        let rollouts = (0..self.count).filter(|_| self.approval.is_some()).map(|index| self.rollout(index, false));
        self.apply(rollouts.chain([policy])).await?;
        self.release(0).await?;
        self.finish(0).await?;
        self.apply((0..self.count).filter(|_| self.approval == Some(true)).map(|index| self.rollout(index, true))).await
    }

    async fn release(&self, revision: usize) -> Result<()> {
        let app = |index| {
            let (name, shares) = (format!("app-{index}"), vec![SHARE; self.site.members.len()]);
            let mut settings = object("v1", "ConfigMap", self.namespace, &name);
            settings["data"] = json!({"revision": revision.to_string()});
            let mut web = Workload { name: name.clone(), revision, image: format!("app:{revision}"), shares }
                .deployment(self.namespace);
            web["spec"]["template"]["spec"]["volumes"] = json!([{"name": "settings", "configMap": {"name": name}}]);
            for object in [&mut settings, &mut web].into_iter().filter(|_| self.approval.is_some()) {
                object["metadata"]["labels"][label::ROLLOUT] = name.as_str().into();
            }
            [settings, web]
        };
        self.apply((0..self.count).flat_map(app)).await
    }

    /// Waits until the hub and every member have all apps ready at this revision, and returns when that was.
    async fn finish(&self, revision: usize) -> Result<Instant> {
        let patience = self.options.patience();
        for api in [&self.site.hub].into_iter().chain(self.site.members.iter().map(|member| &member.api)) {
            let is_done = |seen: &Seen| seen.is_ready && seen.revision == Some(revision);
            let all_done = async || {
                tokio::time::sleep(Duration::from_millis(self.count as u64)).await;
                let listed = api.list("apps/v1", "Deployment", self.namespace).await;
                listed.map(|all| all.iter().map(Seen::of).filter(is_done).count() == self.count)
            };
            eventually(&format!("every app of {} is ready", self.namespace), patience, all_done).await?;
        }
        let finished = Instant::now();
        let is_still = async || {
            let before = self.site.hub.writes().await?;
            tokio::time::sleep(STILLNESS).await;
            self.site.hub.writes().await.map(|now| now == before)
        };
        if self.approval != Some(true) {
            eventually("the engine stops writing", patience, is_still).await?;
        }
        Ok(finished)
    }

    /// Approves the second stage, and returns how long its member took to get the first object.
    async fn approve(&self, revision: usize) -> Result<Duration> {
        let (hub, rollout, patience) = (&self.site.hub, self.rollout(0, true), self.options.patience());
        let waits =
            async || hub.get(&rollout).await.map(|it| it.is_some_and(|it| it["status"]["phase"] == "AwaitingApproval"));
        eventually("the rollout waits for approval", patience, waits).await?;
        let number = hub.get(&rollout).await?.context("the rollout is gone")?["status"]["revision"].take();
        let mut events = self.site.members[1].api.watch("v1", "ConfigMap", self.namespace).await?;
        let approved = Instant::now();
        hub.patch_subresource(
            &rollout,
            "status",
            &json!({"status": {"request": {"action": "Approve", "revision": number}}}),
        )
        .await?;
        let wanted = revision.to_string();
        while let Some(event) = tokio::time::timeout(patience, events.try_next()).await?? {
            if event.object.meta("name") == "app-0" && event.object["data"]["revision"] == wanted {
                return Ok(approved.elapsed());
            }
        }
        anyhow::bail!("the member's watch ended before the approved revision came")
    }
}
