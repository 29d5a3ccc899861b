//! Which scenario runs where. Each ends with a check of the end state, and only then are its figures kept.

mod agent;
mod pipeline;
mod rollouts;
mod scale_out;
mod scripted;

use std::path::Path;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;

use crate::{
    load::Load,
    options::{EngineKind, Options, Scenario, name_of},
    results::{Results, Sheet},
    simulated,
    site::Site,
};

/// The scenarios that share one site, in the order in which they run.
const SHARED: [Scenario; 5] = [Scenario::Burst, Scenario::Steady, Scenario::Gradual, Scenario::Restart, Scenario::Move];
/// What the results call the engine of the user's own clusters.
const GIVEN: &str = "given";

/// Runs what was asked for, until the first failure or `stop`.
pub async fn run_all(options: &Options, results: &mut Results, stop: &CancellationToken) -> Result<()> {
    match &options.hub {
        Some(hub) => on_given_clusters(hub, options, results, stop).await?,
        None => unless(stop, on_local_fleets(options, results)).await?,
    }
    if options.wants(Scenario::Simulated) {
        let mut sheet = Sheet::begin(&name_of(EngineKind::Fleetwake), "simulated (no real API server)");
        unless(stop, simulated::run(options, &mut sheet)).await?;
        results.scenarios.push(sheet);
    }
    if options.wants(Scenario::Wide) {
        let mut sheet = Sheet::begin(&name_of(EngineKind::Fleetwake), "wide (simulated API servers)");
        unless(stop, simulated::wide::run(options, &mut sheet)).await?;
        results.scenarios.push(sheet);
    }
    if options.wants(Scenario::Api) {
        let mut sheet = Sheet::begin(&name_of(EngineKind::Fleetwake), "api (simulated bindings)");
        unless(stop, simulated::api::run(options, &mut sheet)).await?;
        results.scenarios.push(sheet);
    }
    Ok(())
}

async fn unless<T>(stop: &CancellationToken, work: impl Future<Output = Result<T>>) -> Result<T> {
    stop.run_until_cancelled(work).await.context("interrupted")?
}

async fn on_given_clusters(
    hub: &Path,
    options: &Options,
    results: &mut Results,
    stop: &CancellationToken,
) -> Result<()> {
    results.notes.push(
        "CPU, memory and write requests are not taken: on your own clusters they are not the load's alone".into(),
    );
    for scenario in [
        Scenario::Gradual,
        Scenario::Restart,
        Scenario::Growth,
        Scenario::Scripted,
        Scenario::ScaleOut,
        Scenario::Rollouts,
        Scenario::Agent,
    ] {
        if options.wants(scenario) {
            results
                .notes
                .push(format!("{} is left out: it needs an engine that this tool has started", name_of(scenario)));
        }
    }
    if ![Scenario::Burst, Scenario::Steady, Scenario::Move].into_iter().any(|scenario| options.wants(scenario)) {
        return Ok(());
    }
    let site = unless(stop, Site::given(hub, options)).await?;
    let load = Load::open(&site, options).await?;
    eprintln!("Working in the namespace {}", load.namespace);
    let outcome = unless(stop, shared(GIVEN, &load, results)).await;
    match (outcome, load.close().await) {
        (Err(failure), Err(left)) => Err(failure.context(format!("{left:#}"))),
        (outcome, closed) => outcome.and(closed),
    }
}

async fn on_local_fleets(options: &Options, results: &mut Results) -> Result<()> {
    for kind in options.engines() {
        let engine = name_of(kind);
        if SHARED.into_iter().any(|scenario| options.wants(scenario)) {
            eprintln!("{engine}: starting the fleet");
            let site = Site::start(kind, options).await?;
            shared(&engine, &Load::open(&site, options).await?, results).await?;
        }
        if options.wants(Scenario::Growth) {
            let mut sheet = Sheet::begin(&engine, "growth");
            let site = Site::start(kind, options).await?;
            pipeline::growth(&Load::open(&site, options).await?, &mut sheet).await?;
            results.scenarios.push(sheet);
        }
        if options.wants(Scenario::Scripted) {
            let mut sheet = Sheet::begin(&engine, "scripted");
            let site = Site::start(kind, options).await?;
            scripted::run(&Load::open(&site, options).await?, &mut sheet).await?;
            results.scenarios.push(sheet);
        }
        if options.wants(Scenario::Rollouts) && kind == EngineKind::Fleetwake {
            let mut sheet = Sheet::begin(&engine, "rollouts");
            rollouts::run(options, &mut sheet).await?;
            results.scenarios.push(sheet);
        }
        if options.wants(Scenario::ScaleOut) && kind == EngineKind::Fleetwake {
            let mut sheet = Sheet::begin(&engine, "scale-out");
            scale_out::run(options, &mut sheet).await?;
            results.scenarios.push(sheet);
        } else if options.wants(Scenario::ScaleOut) {
            results.notes.push(format!("scale-out is left out for {engine}: it varies Fleetwake's executors"));
        }
        if options.wants(Scenario::Agent) && kind == EngineKind::Fleetwake {
            let mut sheet = Sheet::begin(&engine, "agent");
            agent::run(options, &mut sheet).await?;
            results.scenarios.push(sheet);
        } else if options.wants(Scenario::Agent) {
            results.notes.push(format!("agent is left out for {engine}: it measures Fleetwake's agent"));
        }
    }
    Ok(())
}

async fn shared(engine: &str, load: &Load<'_>, results: &mut Results) -> Result<()> {
    load.warm_up().await?;
    // The burst makes the Deployments that the others need.
    for scenario in SHARED.into_iter().filter(|scenario| *scenario == Scenario::Burst || load.options.wants(*scenario))
    {
        let begin = || Sheet::begin(engine, &name_of(scenario));
        let sheet = match (scenario, &load.site.local) {
            (Scenario::Burst, _) => pipeline::burst(load, begin()).await?,
            (Scenario::Steady, _) => pipeline::steady(load, begin()).await?,
            (Scenario::Gradual, Some(local)) => pipeline::gradual(load, &local.stand_in, begin()).await?,
            (Scenario::Restart, Some(local)) => pipeline::restart(load, &local.engine, begin()).await?,
            (Scenario::Move, _) => pipeline::move_everything(load, begin()).await?,
            _ => continue,
        };
        load.check().await?;
        results.scenarios.push(sheet);
    }
    Ok(())
}
