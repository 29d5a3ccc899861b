//! The scenarios that load an engine as a whole, and so suit any engine.

use std::time::{Duration, Instant};

use anyhow::Result;
use fleetwake_sandbox::StandIn;
use futures::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use crate::{engine::Engine, load::Load, observer::Journey, reading::Reading, results::Sheet, statistics::percentile};

/// How long another namespace waits between its new Deployments during a burst.
const NEWCOMER_PAUSE: Duration = Duration::from_secs(1);

/// Creates all Deployments at once.
pub async fn burst(load: &Load<'_>, mut sheet: Sheet) -> Result<Sheet> {
    let (count, before) = (load.options.workloads, load.reading().await?);
    let journeys = load.burst(count).await?;
    sheet.add("all delivered", "s", percentile(&to_delivered(&journeys), 100));
    sheet.add("all ready", "s", percentile(&to_ready(&journeys), 100));
    add_costs(&mut sheet, "Deployment", count, used_since(load, &before).await?);
    sheet.add("engine peak memory", "MiB", peak_mib(load));
    Ok(sheet)
}

/// Updates at a fixed rate: first with nothing else going on, then during a second burst.
pub async fn steady(load: &Load<'_>, mut sheet: Sheet) -> Result<Sheet> {
    let (options, among, stop) = (load.options, load.size(), CancellationToken::new());
    let before = load.reading().await?;
    let journeys = load.ready(&load.update_steadily(among, options.updates, &stop).await?).await?;
    add_latencies(&mut sheet, "at rest", &journeys);
    add_costs(&mut sheet, "update", journeys.len(), used_since(load, &before).await?);
    if options.second_burst > 0 {
        let at_rest = percentile(&to_delivered(&journeys), 50);
        // On your own clusters the tool keeps to its one namespace.
        let neighbour = OptionFuture::from(load.site.local.as_ref().map(|_| Load::open(load.site, options)));
        let neighbour = neighbour.await.transpose()?;
        OptionFuture::from(neighbour.as_ref().map(Load::warm_up)).await.transpose()?;
        let burst = async { load.burst(options.second_burst).await.map(|_| stop.cancel()) };
        let newcomers = async {
            let mut journeys = Vec::new();
            while let Some(neighbour) = &neighbour
                && stop.run_until_cancelled(tokio::time::sleep(NEWCOMER_PAUSE)).await.is_some()
            {
                journeys.extend(neighbour.burst(1).await?);
            }
            anyhow::Ok(journeys)
        };
        let (tickets, (), newcomers) =
            tokio::try_join!(load.update_steadily(among, usize::MAX, &stop), burst, newcomers)?;
        let journeys = load.ready(&tickets).await?;
        add_latencies(&mut sheet, "during a burst", &journeys);
        for percent in [50, 99] {
            let ratio = percentile(&to_delivered(&journeys), percent).zip(at_rest).map(|(busy, calm)| busy / calm);
            sheet.add(&format!("during a burst: delivered, p{percent} over p50 at rest"), "times", ratio);
        }
        let newcomer = ms_each(percentile(&to_delivered(&newcomers), 50), 1);
        sheet.add("during a burst: another namespace's new Deployment delivered, p50", "ms", newcomer);
        load.settle().await?;
    }
    Ok(sheet)
}

/// The same updates twice: on members that turn ready in one write, and then on members that report each step.
pub async fn gradual(load: &Load<'_>, stand_in: &StandIn, mut sheet: Sheet) -> Result<Sheet> {
    let (options, mut writes) = (load.options, Vec::new());
    let (count, pause) = (options.updates.min(load.size()), Duration::from_millis(options.report_every_ms.into()));
    for (how, reports) in [("one report", 1), ("many reports", options.reports)] {
        stand_in.report_in_steps(reports, pause);
        let before = load.reading().await?;
        let journeys = load.ready(&load.update_steadily(count, count, &CancellationToken::new()).await?).await?;
        let mut used = used_since(load, &before).await?;
        used.iter_mut().for_each(|used| used.writes.retain(|kind, _| kind.starts_with("hub ")));
        add_writes(&mut sheet, &format!("{how}: hub writes per rollout"), count, used.as_ref());
        writes.push(used.map(|used| used.writes.values().sum::<u64>() as f64));
        let lag = |it: &Journey| Some(it.ready?.saturating_duration_since(it.copies_ready?).as_secs_f64());
        let lags: Vec<_> = journeys.iter().filter_map(lag).collect();
        for percent in [50, 100] {
            let name = format!("{how}: from the last copy's ready to the hub's, p{percent}");
            sheet.add(&name, "ms", ms_each(percentile(&lags, percent), 1));
        }
    }
    stand_in.report_in_steps(1, pause);
    sheet.add("hub writes, many reports over one", "times", writes[1].zip(writes[0]).map(|(many, one)| many / one));
    Ok(sheet)
}

/// Kills the engine twice: once with changes to deliver, and once with none, to count the writes of a restart alone.
pub async fn restart(load: &Load<'_>, engine: &Engine, mut sheet: Sheet) -> Result<Sheet> {
    let killed = Instant::now();
    engine.restart()?;
    let first = load.delivered(&[load.update(load.size() - 1, killed).await?]).await?;
    let outage = killed.elapsed();
    sheet.add("first change delivered", "s", percentile(&to_delivered(&first), 100));
    let tickets = load.update_steadily(load.size(), load.options.updates, &CancellationToken::new()).await?;
    add_latencies(&mut sheet, "during the sweep", &load.ready(&tickets).await?);

    let before = load.settle().await?;
    engine.restart()?;
    // An engine that is still starting writes nothing either, so first wait longer than the last restart took.
    tokio::time::sleep(outage + Duration::from_secs(2)).await;
    let used = used_since(load, &before).await?;
    add_writes(&mut sheet, "writes with nothing changed", 1, used.as_ref());
    Ok(sheet)
}

/// Edits the policy so that every Deployment leaves all members but the first.
pub async fn move_everything(load: &Load<'_>, mut sheet: Sheet) -> Result<Sheet> {
    let before = load.reading().await?;
    let moved = to_delivered(&load.delivered(&load.move_to_first_member().await?).await?);
    sheet.add("Deployments moved", "", Some(moved.len() as f64));
    sheet.add("all moved", "s", percentile(&moved, 100));
    add_costs(&mut sheet, "Deployment", moved.len(), used_since(load, &before).await?);
    Ok(sheet)
}

/// Grows one site to a size, and then to ten times that.
pub async fn growth(load: &Load<'_>, sheet: &mut Sheet) -> Result<()> {
    load.warm_up().await?;
    let (small, before) = (load.options.growth_from, load.reading().await?);
    let mut costs = Vec::new();
    for (more, size) in [(small, small), (9 * small, 10 * small)] {
        load.burst(more).await?;
        let cpu = used_since(load, &before).await?.and_then(|used| ms_each(used.engine_cpu, size));
        sheet.add(&format!("engine CPU each, at {size}"), "ms", cpu);
        sheet.add(&format!("engine peak memory, at {size}"), "MiB", peak_mib(load));
        costs.push([cpu, peak_mib(load)]);
    }
    for (index, name) in ["CPU each, large over small", "memory, large over small"].into_iter().enumerate() {
        sheet.add(name, "times", costs[1][index].zip(costs[0][index]).map(|(large, small)| large / small));
    }
    load.check().await
}

/// The seconds that each change took to reach every member.
pub fn to_delivered(journeys: &[Journey]) -> Vec<f64> {
    journeys.iter().filter_map(|journey| Some((journey.delivered? - journey.due).as_secs_f64())).collect()
}

/// The seconds until the hub reported each change ready.
pub fn to_ready(journeys: &[Journey]) -> Vec<f64> {
    journeys.iter().filter_map(|journey| Some((journey.ready? - journey.due).as_secs_f64())).collect()
}

/// Waits until the engine has stopped writing, and returns what has been used since a reading.
pub async fn used_since(load: &Load<'_>, before: &Option<Reading>) -> Result<Option<Reading>> {
    Ok(load.settle().await?.zip(before.as_ref()).map(|(now, before)| now.since(before)))
}

fn peak_mib(load: &Load) -> Option<f64> {
    load.site.local.as_ref()?.engine.peak_mib()
}

pub fn ms_each(seconds: Option<f64>, count: usize) -> Option<f64> {
    Some(seconds? * 1000.0 / count as f64)
}

fn add_latencies(sheet: &mut Sheet, when: &str, journeys: &[Journey]) {
    sheet.add(&format!("{when}: updates timed"), "", Some(journeys.len() as f64));
    for (stage, seconds) in [("delivered", to_delivered(journeys)), ("ready", to_ready(journeys))] {
        for percent in [50, 99] {
            sheet.add(&format!("{when}: {stage}, p{percent}"), "ms", ms_each(percentile(&seconds, percent), 1));
        }
    }
}

fn add_costs(sheet: &mut Sheet, each: &str, count: usize, used: Option<Reading>) {
    let used = used.as_ref();
    add_writes(sheet, &format!("writes per {each}"), count, used);
    sheet.add(&format!("engine CPU per {each}"), "ms", ms_each(used.and_then(|used| used.engine_cpu), count));
    sheet.add(&format!("API server CPU per {each}"), "ms", ms_each(used.and_then(|used| used.server_cpu), count));
}

fn add_writes(sheet: &mut Sheet, name: &str, count: usize, used: Option<&Reading>) {
    let kinds = used.iter().flat_map(|used| &used.writes);
    let parts = kinds.map(|(kind, writes)| (kind.clone(), *writes as f64 / count as f64)).collect();
    sheet.add(name, "requests", used.map(|used| used.writes.values().sum::<u64>() as f64 / count as f64)).parts = parts;
}
