//! `fleetwake unjoin`: deleting a Cluster, with its workloads or without.

mod departure;
mod inventory;

use std::{
    io::{self, IsTerminal},
    path::PathBuf,
    process::ExitCode,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use fleetwake_events::Target;
use fleetwake_planner::printable;
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{
    Cluster,
    json::Untyped,
    keys::{annotation, label},
};

use self::{departure::Departure, inventory::Inventory};
use super::{init::duration, join::cluster_name};
use crate::{
    connection::{HubArgs, load_kubeconfig},
    enrollment::{self, Enrollment},
};

const EXAMPLES: &str = "Examples:
  fleetwake unjoin ams --cluster-kubeconfig ams.kubeconfig   # remove its workloads, and the hub's access to it
  fleetwake unjoin ams --keep-workloads                      # leave them running, no longer managed
  fleetwake unjoin ams --force                               # it is gone for good: list what was left there";

/// Take a member out of the fleet. This deletes what Fleetwake put there, unless you keep it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The name of its Cluster
    #[arg(value_parser = cluster_name)]
    name: String,
    /// Leave the workloads running there, no longer managed
    #[arg(long, env = "FLEETWAKE_KEEP_WORKLOADS")]
    keep_workloads: bool,
    /// Finish even if the member or the services do not answer, and list what was left there
    #[arg(long, env = "FLEETWAKE_FORCE")]
    force: bool,
    /// Do not ask first. Without a terminal it never asks
    #[arg(long, short, env = "FLEETWAKE_YES")]
    yes: bool,
    /// How long to wait while nothing moves [default: 60s, or 10s with --force]
    #[arg(long, env = "FLEETWAKE_WAIT", value_name = "DURATION", value_parser = duration)]
    wait: Option<Duration>,
    /// An administrator's kubeconfig for the member, to delete the hub's ServiceAccount there too
    #[arg(long, env = "FLEETWAKE_CLUSTER_KUBECONFIG", value_name = "FILE")]
    cluster_kubeconfig: Option<PathBuf>,
    /// The context to use instead of that kubeconfig's current one
    #[arg(long, env = "FLEETWAKE_CLUSTER_CONTEXT", value_name = "NAME", requires = "cluster_kubeconfig")]
    cluster_context: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let (hub, name) = (args.hub.connect().await?, &args.name);
    let (own, others): (Vec<_>, Vec<_>) =
        enrollment::clusters(&hub).await?.into_iter().partition(|cluster| cluster.metadata.name == *name);
    // A Secret that was made by hand, or that another Cluster uses, is not this command's to delete.
    let secret = hub.get(&Target::of(&enrollment::hub_secret(name))).await?.filter(|secret| {
        secret.label(label::SYSTEM) == Some("true")
            && !others.iter().any(|other| enrollment::uses_secret(other, secret))
    });
    if own.is_empty() && secret.is_none() {
        let members: Vec<_> = others.iter().map(|cluster| cluster.metadata.name.as_str()).collect();
        bail!(
            "the hub has no Cluster {name}; it has {}",
            if members.is_empty() { "none".into() } else { members.join(", ") }
        );
    }
    let member = member(&args, own.first()).await?;
    if let Some(cluster) = own.first() {
        leave(&hub, cluster, &args).await?;
    }
    if let Some(secret) = &secret {
        enrollment::delete(&hub, secret).await?;
    }
    println!("{name} has left the fleet.");
    match member {
        Some(member) => {
            Enrollment::of(name).revoke(&member).await.context("the hub's account is still on the member")?
        }
        None if secret.is_some() => {
            println!("The hub's account is still on it. To delete that, run there:");
            println!("  {}", Enrollment::of(name).revoke_command());
        }
        None => {}
    }
    Ok(ExitCode::SUCCESS)
}

/// A client for `--cluster-kubeconfig`, once that is known to be the member that is leaving.
async fn member(args: &Args, cluster: Option<&Cluster>) -> Result<Option<Api>> {
    let Some(path) = &args.cluster_kubeconfig else { return Ok(None) };
    let config = load_kubeconfig(Some(path), args.cluster_context.clone()).await;
    let member = Api::new(config.with_context(|| format!("cannot use {}", path.display()))?)?;
    let id = match enrollment::cluster_id(&member).await {
        Err(error) if args.force => {
            eprintln!("warning: going on without the member: {error:#}");
            return Ok(None);
        }
        id => id.context("cannot identify the member (--force goes on without it)")?,
    };
    let is_same = |Cluster { spec, .. }: &Cluster| spec.id == id || spec.api_endpoint == member.address();
    ensure!(cluster.is_none_or(is_same), "{} is for another cluster than {}", path.display(), args.name);
    Ok(Some(member))
}

async fn leave(hub: &Api, cluster: &Cluster, args: &Args) -> Result<()> {
    let (name, inventory) = (&args.name, Inventory::read(hub, &args.name).await?);
    if cluster.is_lost() && !args.force && !inventory.is_empty() {
        bail!(
            "{name} is not ready, so nothing there can be removed or released; --force leaves it all there, and lists it"
        );
    }
    let mut keeps = args.keep_workloads || cluster.metadata.annotation(annotation::KEEP_WORKLOADS) == Some("true");
    let would_delete = !keeps && !cluster.is_lost() && !inventory.is_empty();
    if would_delete {
        println!("Leaving the fleet deletes these from {name}:\n{}", inventory.listing());
    }
    if !args.yes && !cluster.metadata.is_terminating() && io::stdin().is_terminal() {
        keeps |= ask(name, would_delete)?;
    }
    if keeps && !cluster.is_push() {
        bail!("{name} is in pull mode, and its agent keeps only what a policy marks with preserveResourcesOnDeletion");
    }
    let patience = args.wait.unwrap_or(Duration::from_secs(if args.force { 10 } else { 60 }));
    let left = Departure { hub, cluster, keeps, forces: args.force, patience }.complete(inventory.clone()).await?;
    if !left.is_empty() {
        println!("These were left on {name}, as far as the hub knows, and are no longer managed:\n{}", left.names());
    } else if keeps && !inventory.is_empty() {
        println!("These stay on {name}, no longer managed:\n{}", inventory.names());
    }
    Ok(())
}

/// Whether to keep the workloads. Any answer but a clear one cancels.
fn ask(name: &str, would_delete: bool) -> Result<bool> {
    match would_delete {
        true => eprint!("Type \"delete\" to delete them, or \"keep\" to leave them running: "),
        false => eprint!("Take {name} out of the fleet? Nothing on it is deleted. [y/N] "),
    }
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    match (would_delete, answer.trim().to_lowercase().as_str()) {
        (true, "delete") => Ok(false),
        (true, "keep") => Ok(true),
        (false, "y" | "yes") => Ok(false),
        (_, other) => bail!("cancelled by the answer \"{}\"; nothing was changed", printable(other)),
    }
}
