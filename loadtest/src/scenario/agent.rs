//! What it costs to reach members through agents: against direct connections, over a bad link, and when idle.

mod idle;

use std::time::Duration;

use anyhow::{Context, Result};
use fleetwake_sandbox::{AgentPod, Callout, Cluster, Fleet, Mode, Nats, Server, TcpProxy};
use futures::future::try_join_all;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use super::pipeline::{ms_each, to_delivered, to_ready};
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

/// Whether each round goes through agents. Both ways take turns on one fleet, so that neither gains from a machine
/// whose speed drifts, or from a hub that fills up.
const ROUNDS: [bool; 8] = [false, true, true, false, true, false, false, true];

pub async fn run(options: &Options, sheet: &mut Sheet) -> Result<()> {
    compare(options, sheet).await?;
    if options.idle_agents > 0 {
        idle::run(options, sheet).await?;
    }
    Ok(())
}

/// What one way to the members has taken.
#[derive(Default)]
struct Seconds {
    bursts: f64,
    updates: Vec<f64>,
}

impl Seconds {
    async fn add_round(&mut self, load: &Load<'_>) -> Result<()> {
        let share = |all: usize| all.div_ceil(ROUNDS.len() / 2);
        load.burst(1).await?;
        load.settle().await?;
        self.bursts +=
            percentile(&to_ready(&load.burst(share(load.options.workloads)).await?), 100).unwrap_or_default();
        load.settle().await?;
        let tickets = load.update_steadily(load.size(), share(load.options.updates), &CancellationToken::new()).await?;
        self.updates.extend(to_delivered(&load.ready(&tickets).await?));
        Ok(())
    }

    fn update_ms(&self) -> Option<f64> {
        ms_each(percentile(&self.updates, 50), 1)
    }
}

async fn compare(options: &Options, sheet: &mut Sheet) -> Result<()> {
    let fleet = Fleet::builder().members(options.members).start().await?;
    let fleetwake = install(&fleet, options).await?;
    join_directly(&fleetwake, &fleet.members).await?;
    let (site, nats) = (Site::local(fleet, fleetwake.run(options.processes())?).await?, &fleetwake.nats);
    site.await_members(options.patience()).await?;
    let (load, members) = (Load::open(&site, options).await?, &site.local.as_ref().context("no fleet")?.fleet.members);
    load.warm_up().await?;

    let start = |pods: &[AgentPod]| pods.iter().map(|pod| pod.start(options.fleetwake()?)).collect::<Result<Vec<_>>>();
    let (mut pods, mut agents, [mut direct, mut tunneled]) = (Vec::new(), Vec::new(), <[Seconds; 2]>::default());
    for through_agents in ROUNDS {
        if through_agents && agents.is_empty() {
            pods = try_join_all(members.iter().map(|member| join(&fleetwake, member))).await?;
            agents = start(&pods)?;
        } else if !through_agents && !agents.is_empty() {
            join_directly(&fleetwake, members).await?;
            agents.clear();
        }
        if through_agents { &mut tunneled } else { &mut direct }.add_round(&load).await?;
    }
    load.check().await?;
    for (how, seconds) in [("direct", &direct), ("through agents", &tunneled)] {
        sheet.add(&format!("{how}: bursts, all ready"), "s", Some(seconds.bursts));
        sheet.add(&format!("{how}: update delivered, p50"), "ms", seconds.update_ms());
    }
    sheet.add("burst, over direct", "times", Some(tunneled.bursts / direct.bursts));
    let more = tunneled.update_ms().zip(direct.update_ms()).map(|(own, direct)| own - direct);
    sheet.add("update, more than direct", "ms", more);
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

async fn join_directly(fleetwake: &Fleetwake, members: &[Cluster]) -> Result<()> {
    let join = async |member: &Cluster| {
        fleetwake.command(&["join", &member.name, &admin_of(member), "--api-endpoint", &member.endpoint.url]).await
    };
    try_join_all(members.iter().map(join)).await.map(drop)
}

async fn join(fleetwake: &Fleetwake, member: &Cluster) -> Result<AgentPod> {
    fleetwake.command(&["join", &member.name, "--agent", &admin_of(member)]).await?;
    AgentPod::of(&member.endpoint, &member.name, &fleetwake.nats.workdir).await
}
