//! `fleetwake rollout status`: the stages and their clusters, once or live.

use std::{collections::BTreeSet, process::ExitCode, time::Duration};

use anyhow::{Result, bail};
use console::Term;
use fleetwake_events::{Fleet, Query, Target, rollout_part::TemplatePart};
use fleetwake_json::Value;
use fleetwake_runtime::api;
use fleetwake_schemas::{
    Binding, Cluster, Kind, Reference, condition,
    json::Untyped,
    kind,
    rollout::{ClusterState, Phase, RolloutStatus, Stage, StagedRollout, UNSTAGED, named_by},
};
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use super::{Handle, Named};
use crate::{
    commands::init::duration,
    terminal::{Format, FormatArgs, Page, Tone, emit},
};

const REFRESH: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Args {
    /// Follow the rollout, and exit with 0 once it is complete or with 1 once it has stalled
    #[arg(short, long)]
    wait: bool,
    /// Give up waiting after this long [default: never]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "wait")]
    timeout: Option<Duration>,
    #[command(flatten)]
    output: FormatArgs,
    #[command(flatten)]
    named: Named,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Report {
    name: String,
    release: String,
    /// Whether the status is about the hub's objects as they are now; `None` if the user may not read them all.
    is_current: Option<bool>,
    stages: Vec<StageReport>,
    status: RolloutStatus,
}

#[derive(Serialize)]
struct StageReport {
    name: String,
    state: &'static str,
    gates: Vec<String>,
    clusters: Vec<String>,
}

pub async fn run(Args { wait, timeout, output, named }: Args) -> Result<ExitCode> {
    let (handle, started, terminal) = (named.open().await?, Instant::now(), Term::stdout());
    let (mut report, mut shown) = (Report::gather(&handle).await?, String::new());
    loop {
        let has_ended = report.status.is_stalled() || report.status.phase == Some(Phase::Complete);
        let is_last = !wait || (has_ended && report.is_current != Some(false) && report.status.request.is_none());
        if terminal.is_term() {
            terminal.clear_last_lines(shown.lines().count())?;
        }
        if is_last {
            output.print(&report, Report::describe)?;
            return Ok(if wait && report.status.is_stalled() { ExitCode::FAILURE } else { ExitCode::SUCCESS });
        }
        if output.format == Format::Text {
            let mut page = Page::for_stdout();
            // A terminal gets the whole view again and again, and a pipe one line for each change.
            if terminal.is_term() {
                report.describe(&mut page)
            } else {
                report.summarize(&mut page)
            }
            if terminal.is_term() || page.text != shown {
                emit(&page.text)?;
            }
            shown = page.text;
        }
        if timeout.is_some_and(|timeout| started.elapsed() >= timeout) {
            bail!("{} has not ended in time", handle.target);
        }
        sleep(REFRESH).await;
        match Report::gather(&handle).await {
            // A rollout can take hours, and the hub may restart meanwhile.
            Err(error)
                if matches!(error.downcast_ref(), Some(api::Error::Unreachable(_) | api::Error::Busy { .. })) => {}
            gathered => report = gathered?,
        }
    }
}

/// The objects of a kind; `None` if the user may not list them.
async fn list(handle: &Handle, kind: Kind, namespace: &str) -> Result<Option<Vec<Value>>> {
    let listed = handle.hub.get(&Target::hub(kind, namespace, "").asking(Query::List)).await?;
    Ok(listed.map(|items| items.items().to_vec()))
}

/// Whether the hub has the versions that the renderer last compared. That needs no access to the revisions.
async fn is_current(handle: &Handle, rollout: &StagedRollout) -> Result<Option<bool>> {
    let (meta, status) = (&rollout.metadata, &rollout.status);
    if status.observed_generation != meta.generation {
        return Ok(Some(false));
    }
    // Only a status that says that the rollout has ended can mislead.
    if status.phase != Some(Phase::Complete) && status.failure.is_none() {
        return Ok(Some(true));
    }
    let (mut templates, mut policies) = (Vec::new(), Fleet::default());
    for kind in status.objects.iter().map(|it| Kind::new(&it.api_version, &it.kind)).collect::<BTreeSet<_>>() {
        let Some(objects) = list(handle, kind, &meta.namespace).await? else { return Ok(None) };
        let labelled = objects.iter().filter(|it| named_by(it) == Some(&meta.name) && !it.is_terminating());
        templates.extend(labelled.map(TemplatePart::of));
    }
    for (kind, namespace) in [(kind::OVERRIDE_POLICY, meta.namespace.as_str()), (kind::CLUSTER_OVERRIDE_POLICY, "")] {
        let Some(objects) = list(handle, kind, namespace).await? else { return Ok(None) };
        objects.iter().for_each(|policy| drop(policies.set(&Reference::of(policy), Some(policy))));
    }
    Ok(Some(fleetwake_renderer::fingerprint(&templates, &policies) == status.compared))
}

/// The clusters that the app is placed on, as far as the user may see, each with the index of its stage.
async fn clusters(handle: &Handle, rollout: &StagedRollout) -> Result<Vec<(usize, String)>> {
    let bindings = list(handle, kind::RESOURCE_BINDING, &rollout.metadata.namespace).await?.unwrap_or_default();
    let own = bindings.iter().filter(|it| named_by(it) == Some(&rollout.metadata.name));
    let mut names: BTreeSet<_> = rollout.status.clusters.iter().map(|it| it.name.clone()).collect();
    for binding in own.filter_map(|it| Binding::deserialize(it).ok()) {
        names.extend(binding.spec.targets().into_iter().map(|target| target.name.clone()));
    }
    let known = list(handle, kind::CLUSTER, "").await?.unwrap_or_default();
    let staged = |name: String| {
        let admitted = rollout.status.cluster(&name).and_then(|it| rollout.spec.position(&it.stage));
        let cluster = known.iter().find(|it| it.meta("name") == name).and_then(|it| Cluster::deserialize(it).ok());
        Some((admitted.or_else(|| Some(rollout.spec.stage_of(&cluster?)))?, name))
    };
    Ok(names.into_iter().filter_map(staged).collect())
}

impl Report {
    async fn gather(handle: &Handle) -> Result<Self> {
        let rollout = handle.read().await?;
        let (is_current, clusters) = tokio::try_join!(is_current(handle, &rollout), clusters(handle, &rollout))?;
        let (spec, status) = (&rollout.spec, &rollout.status);
        let has_passed_all = status.revision > 0 && status.revision == status.stable_revision;
        let current = if has_passed_all { Some(usize::MAX) } else { spec.position(&status.stage) };
        let stage = |(index, stage): (usize, &Stage)| StageReport {
            name: stage.name.clone(),
            state: match current {
                Some(current) if index < current => "passed",
                Some(current) if index == current && status.failure.is_some() => "failed",
                Some(current) if index == current => "current",
                _ => "waiting",
            },
            gates: gates(stage, status),
            clusters: clusters.iter().filter(|it| it.0 == index).map(|it| it.1.clone()).collect(),
        };
        let stages = spec.stages.iter().enumerate().map(stage).collect();
        Ok(Self {
            name: handle.target.to_string(),
            release: spec.release.clone(),
            is_current,
            stages,
            status: rollout.status,
        })
    }

    fn summarize(&self, page: &mut Page) {
        let row = match self.status.phase.filter(|_| self.is_current != Some(false)) {
            None => vec![Tone::Doubtful.of("Pending"), Tone::Plain.of("the renderer has yet to see the latest change")],
            Some(phase) => {
                let going = if phase == Phase::Complete { Tone::Good } else { Tone::Doubtful };
                let tone = if self.status.is_stalled() { Tone::Bad } else { going };
                vec![tone.of(phase.reason()), Tone::Plain.of(self.status.message())]
            }
        };
        page.rows(0, [row]);
    }

    fn describe(&self, page: &mut Page) {
        let status = &self.status;
        page.heading(if self.release.is_empty() {
            self.name.clone()
        } else {
            format!("{}, release {}", self.name, self.release)
        });
        self.summarize(page);
        let mut rows = Vec::new();
        for stage in &self.stages {
            let tone = match stage.state {
                "passed" => Tone::Good,
                "failed" => Tone::Bad,
                "current" => Tone::Doubtful,
                _ => Tone::Faint,
            };
            let (name, gates) = (Tone::Strong.of(&stage.name), Tone::Faint.of(stage.gates.join(", ")));
            rows.push(vec![name, Tone::Plain.of(""), tone.of(stage.state), gates]);
            for name in &stage.clusters {
                let state = match status.cluster(name).and_then(|it| it.state) {
                    None if status.behind.contains(name) => Tone::Bad.of("behind"),
                    None if status.stable_revision == 0 => Tone::Faint.of("held"),
                    None => Tone::Faint.of("stable"),
                    Some(ClusterState::Healthy) => Tone::Good.of("healthy"),
                    Some(ClusterState::Unreachable) => Tone::Bad.of("unreachable"),
                    Some(state) => Tone::Doubtful.of(format!("{state:?}").to_lowercase()),
                };
                let revision =
                    Some(status.assigned(name, true)).filter(|it| *it > 0).map_or("-".into(), |it| it.to_string());
                rows.push(vec![
                    Tone::Plain.of(format!("  {name}")),
                    Tone::Plain.of(revision),
                    state,
                    Tone::Plain.of(""),
                ]);
            }
        }
        page.table(&["STAGE", "REVISION", "STATE", "GATES"], rows);
        let unstaged = condition::find(&status.conditions, UNSTAGED).map(|it| it.message.as_str());
        let uncompared =
            "you may not list all of its objects and overrides, so a change of the last moment may not show";
        for warning in unstaged.into_iter().chain(self.is_current.is_none().then_some(uncompared)) {
            page.gap();
            page.rows(0, [vec![Tone::Doubtful.of("Warning"), Tone::Plain.of(warning)]]);
        }
    }
}

fn gates(stage: &Stage, status: &RolloutStatus) -> Vec<String> {
    let approval =
        if status.approved.contains(&stage.name) { Some("approved") } else { stage.approval.then_some("approval") };
    approval.map(str::to_owned).into_iter().chain(stage.other_gates()).collect()
}
