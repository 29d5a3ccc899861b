//! What it costs to reach members through agents: against direct connections, over a bad link, and when idle.

mod idle;

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use fleetwake_sandbox::{AgentPod, Callout, Cluster, Fleet, Mode, Nats, Server, TcpProxy};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::pipeline::{ms_each, to_delivered, to_ready, used_since};
use crate::{
    engine::{Fleetwake, peak_mib},
    load::Load,
    options::Options,
    results::Sheet,
    site::Site,
    statistics::percentile,
};

const DELAY: Duration = Duration::from_millis(200);
const CUT_EVERY: Duration = Duration::from_secs(20);
const CUT_FOR: Duration = Duration::from_secs(2);
/// The burst over the bad link is repeated until it has been cut this often.
const FEWEST_CUTS: usize = 2;

pub async fn run(options: &Options, sheet: &mut Sheet) -> Result<()> {
    let direct = directly(options, sheet).await?;
    with_agents(options, direct, sheet).await?;
    if options.idle_agents > 0 {
        idle::run(options, sheet).await?;
    }
    Ok(())
}

/// The seconds that a burst takes, and the milliseconds that an update does.
type Times = (Option<f64>, Option<f64>);

async fn measure(load: &Load<'_>, how: &str, sheet: &mut Sheet) -> Result<Times> {
    load.warm_up().await?;
    let (count, before) = (load.options.workloads, load.settle().await?);
    let burst = percentile(&to_ready(&load.burst(count).await?), 100);
    let used = used_since(load, &before).await?;
    let tickets = load.update_steadily(load.size(), load.options.updates, &CancellationToken::new()).await?;
    let update = percentile(&to_delivered(&load.ready(&tickets).await?), 50).map(|seconds| seconds * 1000.0);
    load.check().await?;
    sheet.add(&format!("{how}: burst, all ready"), "s", burst);
    let (engine_cpu, server_cpu) = used.map(|used| (used.engine_cpu, used.server_cpu)).unwrap_or_default();
    sheet.add(&format!("{how}: engine CPU per Deployment"), "ms", ms_each(engine_cpu, count));
    sheet.add(&format!("{how}: API server CPU per Deployment"), "ms", ms_each(server_cpu, count));
    sheet.add(&format!("{how}: update delivered, p50"), "ms", update);
    Ok((burst, update))
}

/// The members join with a ServiceAccount, as their agents will, so that only the way to them differs.
async fn directly(options: &Options, sheet: &mut Sheet) -> Result<Times> {
    let fleet = Fleet::builder().members(options.members).start().await?;
    let fleetwake = install(&fleet, options).await?;
    for member in &fleet.members {
        fleetwake.command(&["join", &member.name, &admin_of(member), "--api-endpoint", &member.endpoint.url]).await?;
    }
    let site = Site::local(fleet, fleetwake.run(options.processes())?).await?;
    site.await_members(options.patience()).await?;
    measure(&Load::open(&site, options).await?, "direct", sheet).await
}

async fn with_agents(options: &Options, direct: Times, sheet: &mut Sheet) -> Result<()> {
    let fleet = Fleet::builder().members(options.members).start().await?;
    let fleetwake = install(&fleet, options).await?;
    let (mut pods, nats) = (Vec::new(), Arc::clone(&fleetwake.nats));
    for member in &fleet.members {
        pods.push(join(&fleetwake, member).await?);
    }
    let start = |pods: &[AgentPod]| pods.iter().map(|pod| pod.start(options.fleetwake()?)).collect::<Result<Vec<_>>>();
    let (agents, site) = (start(&pods)?, Site::local(fleet, fleetwake.run(options.processes())?).await?);
    site.await_members(options.patience()).await?;
    let load = Load::open(&site, options).await?;
    let (burst, update) = measure(&load, "through agents", sheet).await?;
    sheet.add("burst, over direct", "times", burst.zip(direct.0).map(|(own, direct)| own / direct));
    sheet.add("update, more than direct", "ms", update.zip(direct.1).map(|(own, direct)| own - direct));
    let largest = |agents: &[Server]| agents.iter().filter_map(|it| peak_mib(&it.process())).max_by(f64::total_cmp);
    sheet.add("peak memory of an agent", "MiB", largest(&agents));

    let link = TcpProxy::start(nats.nodes[0].address())?;
    link.set_delay(DELAY);
    pods.iter_mut().for_each(|pod| drop(pod.env.insert("NATS_URL".into(), format!("nats://{}", link.address()))));
    drop(agents);
    let agents = start(&pods)?;
    over_bad_link(&load, &link, sheet).await?;
    sheet.add("bad link: peak memory of an agent", "MiB", largest(&agents));
    Ok(())
}

/// Updates every Deployment, again and again, while the link is cut on a schedule.
async fn over_bad_link(load: &Load<'_>, link: &TcpProxy, sheet: &mut Sheet) -> Result<()> {
    let (cuts, mut rounds) = (std::cell::Cell::new(0), Vec::new());
    let cutting = async {
        loop {
            sleep(CUT_EVERY - CUT_FOR).await;
            link.set_mode(Mode::Refuse).await?;
            sleep(CUT_FOR).await;
            link.set_mode(Mode::Pass).await?;
            cuts.set(cuts.get() + 1);
        }
    };
    let updating = async {
        while cuts.get() < FEWEST_CUTS {
            rounds.extend(percentile(&to_ready(&load.ready(&load.update_all().await?).await?), 100));
        }
        load.check().await
    };
    tokio::select! {
        failed = cutting => return failed,
        updated = updating => updated?,
    }
    sheet.add("bad link: cuts", "", Some(cuts.get() as f64));
    sheet.add("bad link: every Deployment updated, slowest round", "s", percentile(&rounds, 100));
    Ok(())
}

/// A hub whose services let agents into NATS.
async fn install(fleet: &Fleet, options: &Options) -> Result<Fleetwake> {
    let callout = Callout::generate()?;
    let mut fleetwake = Fleetwake::install_with(fleet, Nats::builder().config(callout.config), options, &[]).await?;
    fleetwake.launch =
        fleetwake.launch.env("FLEETWAKE_AGENT_ISSUER_KEY", fleet.workdir.write("issuer.nk", callout.seed)?);
    Ok(fleetwake)
}

fn admin_of(member: &Cluster) -> String {
    format!("--cluster-kubeconfig={}", member.kubeconfig().display())
}

async fn join(fleetwake: &Fleetwake, member: &Cluster) -> Result<AgentPod> {
    fleetwake.command(&["join", &member.name, "--agent", &admin_of(member)]).await?;
    AgentPod::of(&member.endpoint, &member.name, &fleetwake.nats.workdir).await
}
