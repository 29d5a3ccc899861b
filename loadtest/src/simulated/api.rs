//! The api service on the simulated fleet. The bindings exist only in the log, but the hub in front of it is real.
//!
//! ```text
//! fleetwake get, console ──▶ kube-apiserver ──▶ fleetwake run api ◀── NATS ◀── feed
//! ```

use std::{
    cell::Cell,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use fleetwake_json::{Value, json};
use fleetwake_runtime::log::{Access, Log};
use fleetwake_sandbox::{Fleet, Port, eventually, object};
use fleetwake_schemas::json::Untyped;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
};

use super::{
    feed::{CHUNK, Feed},
    objects,
};
use crate::{
    engine::{Fleetwake, check_running, peak_mib},
    options::Options,
    progress,
    results::Sheet,
    statistics::percentile,
};

/// One app in this many fails.
const FAILING: usize = 100;
const ROUNDS: usize = 10;
/// Opens the fleet page in Chromium, and prints the seconds until its grid has rows.
const PAGE_TIMER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../services/api/console/test/time-fleet-page.js");

/// Fills the log, starts one replica, and times what a user with the role `view` does.
pub async fn run(options: &Options, sheet: &mut Sheet) -> Result<()> {
    let (fleet, port) = (Fleet::builder().start().await?, Port::claim()?);
    let fleetwake = Fleetwake::install_with(
        &fleet,
        fleetwake_sandbox::Nats::builder(),
        options,
        &[&format!("--api-address={}", port.address)],
    )
    .await?;
    let log = Log::connect(&Access { url: fleetwake.nats.url(), ..Access::default() }).await?;
    let feed = Feed { partitions: log.partitions().await?, log };
    fill(&feed, options).await?;
    let viewer = viewer(&fleet).await?;

    let (started, replica) = (Instant::now(), fleetwake.spawn("api", &[])?);
    let is_read = async || check_running(&replica).map(|()| replica.log().contains("bindings from the log"));
    eventually("the replica has read the log", options.patience(), is_read).await?;
    sheet.add("a replica reads the log", "s", Some(started.elapsed().as_secs_f64()));
    let list = async || {
        let (started, output) =
            (Instant::now(), command(options, &viewer, "get apps --failing -A --no-headers")?.output().await?);
        let (rows, expected) =
            (String::from_utf8_lossy(&output.stdout).lines().count(), options.bindings.div_ceil(FAILING));
        ensure!(
            rows == expected,
            "{rows} of {expected} failing apps are listed: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(Some(started.elapsed().as_secs_f64()))
    };
    eventually("the hub reaches the replica", options.patience(), list).await?;
    let mut lists = Vec::new();
    for _ in 0..ROUNDS {
        lists.extend(list().await?);
    }
    let changes = time_changes(&feed, options, &viewer).await?;
    // A browser that fails must not cost the other figures.
    let pages = time_page(options, &viewer).await;
    for (name, seconds) in [
        ("get apps --failing -A", lists),
        ("a change reaches get apps -w", changes),
        ("the fleet page is usable", pages.as_ref().cloned().unwrap_or_default()),
    ] {
        sheet.add(&format!("{name}, median"), "s", percentile(&seconds, 50));
        sheet.add(&format!("{name}, slowest"), "s", percentile(&seconds, 100));
    }
    sheet.add("peak memory of the replica", "MiB", peak_mib(&replica));
    pages.map(drop)
}

async fn fill(feed: &Feed, options: &Options) -> Result<()> {
    let (Options { bindings, clusters, .. }, stored) = (options, &Cell::new(0));
    let apps = (0..*bindings)
        .flat_map(|index| [objects::template(index), objects::running(index, *clusters, index % FAILING == 0)]);
    let filling = stream::iter((0..*clusters).map(objects::cluster).chain(apps)).map(Ok);
    let filling = filling.try_for_each_concurrent(CHUNK, |it| async move {
        feed.publish(&it).await.map(|()| stored.set(stored.get() + 1))
    });
    tokio::try_join!(
        filling,
        progress::until("in the log", clusters + 2 * bindings, options.patience(), || Ok(stored.get()))
    )?;
    feed.mark_listed().await
}

/// The kubeconfig of an account with `view` everywhere. Unlike an administrator, it has each kind checked.
async fn viewer(fleet: &Fleet) -> Result<std::path::PathBuf> {
    let (hub, rbac) = (fleet.hub().api(), "rbac.authorization.k8s.io");
    let mut binding = object(&format!("{rbac}/v1"), "ClusterRoleBinding", "", "viewer");
    binding["roleRef"] = json!({"apiGroup": rbac, "kind": "ClusterRole", "name": "view"});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "namespace": "default", "name": "viewer"}]);
    hub.apply(&binding).await?;
    hub.apply(&object("v1", "ServiceAccount", "default", "viewer")).await?;
    let endpoint = fleet.hub().endpoint.with_token(hub.service_account_token("default", "viewer").await?);
    fleet.workdir.write("viewer.kubeconfig", endpoint.kubeconfig("hub"))
}

fn command(options: &Options, kubeconfig: &Path, line: &str) -> Result<Command> {
    let mut command = Command::new(options.fleetwake()?);
    command
        .args(line.split(' '))
        .env("FLEETWAKE_KUBECONFIG", kubeconfig)
        .env("FLEETWAKE_CONTEXT", "hub")
        .kill_on_drop(true);
    Ok(command)
}

/// Starts a command, and returns it with a function that waits for its next line with some text.
fn start(mut command: Command, patience: Duration) -> Result<(Child, impl AsyncFnMut(&str) -> Result<String>)> {
    let mut child = command.stdout(std::process::Stdio::piped()).spawn()?;
    let mut lines = BufReader::new(child.stdout.take().context("it has no output")?).lines();
    Ok((child, async move |text: &str| {
        loop {
            let line = tokio::time::timeout(patience, lines.next_line()).await??.context("the command has ended")?;
            if line.contains(text) {
                return Ok(line);
            }
        }
    }))
}

async fn time_changes(feed: &Feed, options: &Options, viewer: &Path) -> Result<Vec<f64>> {
    let (_watch, mut until) = start(command(options, viewer, "get apps --failing -A -w")?, options.patience())?;
    until("NAMESPACE").await?;
    let mut seconds = Vec::new();
    for index in 1..=ROUNDS {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let (binding, started): (Value, _) = (objects::running(index, options.clusters, true), Instant::now());
        feed.publish(&binding).await?;
        until(&format!("/{} ", binding.meta("name").trim_end_matches("-deployment"))).await?;
        seconds.push(started.elapsed().as_secs_f64());
    }
    Ok(seconds)
}

/// No times unless `--browser` asks for them.
async fn time_page(options: &Options, viewer: &Path) -> Result<Vec<f64>> {
    if !options.browser {
        return Ok(Vec::new());
    }
    let (_console, mut until) = start(command(options, viewer, "console --no-open")?, options.patience())?;
    let output = Command::new("node").arg(PAGE_TIMER).env("CONSOLE_URL", until("http://").await?).output().await;
    let output = output.context("cannot run node")?;
    ensure!(output.status.success(), "the browser failed: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout)?.lines().map(|line| Ok(line.parse()?)).collect()
}
