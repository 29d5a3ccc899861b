//! `fleetwake prune`: deleting leftovers from the members.
//!
//! The API only reads. The deletions go straight to each member, with the credentials that its Cluster names, so they
//! need the user's own right to that Secret.

use std::{
    collections::BTreeMap,
    io::{self, IsTerminal},
    process::ExitCode,
};

use anyhow::{Context, Result, bail, ensure};
use fleetwake_api::{
    client::Request,
    leftovers,
    model::{Leftover, List},
};
use fleetwake_events::{Precondition, Target, Write};
use fleetwake_interpreter::lifecycle::{copy_holds_data, runs_to_completion};
use fleetwake_json::Value;
use fleetwake_planner::{counted, printable};
use fleetwake_runtime::{api::Api, members::Members};
use fleetwake_schemas::{Binding, Cluster, ReasonCode, Reference, binding::Scope, json::Untyped, kind, names};

use crate::{
    connection::{HubArgs, NatsArgs},
    listing::{self, ListArgs, Printer, ScopeArgs},
    naming::ObjectArgs,
};

/// Delete leftovers from the members: copies that no Work accounts for, and kept data. Lists them and asks first
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetwake prune -n shop                                  # only lists
  fleetwake prune deploy/web pvc/data -n shop --cluster member2
  fleetwake prune --all -A --cluster member2 --yes")]
pub struct Args {
    /// The leftovers to delete, as `fleetwake get leftovers` names them
    #[arg(value_name = "KIND/NAME", conflicts_with = "all")]
    names: Vec<String>,
    /// Every leftover that the other flags select, except those that hold data or that the hub may yet adopt
    #[arg(long)]
    all: bool,
    /// Only those on this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
    /// Do not ask. A script needs this
    #[arg(short, long)]
    yes: bool,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    hub: HubArgs,
    #[command(flatten)]
    nats: NatsArgs,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let ((api, namespace), hub) = (args.scope.connect(&args.hub).await?, args.hub.connect().await?);
    // NATS is dialled only for a member behind an agent.
    let members = Members::new(hub.clone()).with_nats(args.nats.access()?);
    ensure!(
        args.names.is_empty() || !namespace.is_empty() || args.cluster.is_some(),
        "to name leftovers with -A, also give --cluster"
    );
    let request = Request::list("leftovers", &namespace).with_some("labelSelector", args.scope.selector.as_ref());
    let found: List<Leftover> = api.list(request.with_some("cluster", args.cluster.as_ref())).await?;
    listing::warn(&found.warnings);
    // A cluster that has not answered may hold more of what was asked for.
    let mut code = if found.warnings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    let mut chosen = Vec::from_iter(found.items.iter().filter(|_| args.names.is_empty()));
    for name in &args.names {
        chosen.extend(named(name, &found.items, &hub).await?);
    }
    chosen.sort_by_key(|it| it.target());
    chosen.dedup();
    let mut printer = Printer::new(ListArgs::default(), args.scope.all_namespaces);
    if chosen.is_empty() {
        printer.note_empty("No leftovers found.");
        return Ok(code);
    }
    printer.print(&chosen)?;
    ensure!(args.all || !args.names.is_empty(), "name the leftovers to delete, or give --all; nothing was deleted");
    if !args.yes {
        confirm(chosen.len())?;
    }
    let mut by_cluster = BTreeMap::<_, Vec<_>>::new();
    chosen.into_iter().for_each(|it| by_cluster.entry(&it.cluster).or_default().push(it));
    for (cluster, chosen) in by_cluster {
        let refusals = prune(&hub, &members, cluster, &namespace, &chosen, !args.all).await;
        for refusal in refusals.unwrap_or_else(|error| vec![format!("{cluster}: {error:#}")]) {
            eprintln!("error: {}", printable(&refusal));
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

/// The leftovers of this name. The hub resolves a short name such as `pvc`, but may no longer know the kind.
async fn named<'a>(name: &str, all: &'a [Leftover], hub: &Api) -> Result<Vec<&'a Leftover>> {
    let spelling = ObjectArgs::of(name).spelling("default")?;
    let on_hub = spelling.discover(hub).await.ok().map(|target| target.kind);
    let is_named = |it: &&Leftover| {
        let kind = it.target().kind;
        let is_of_kind = on_hub
            .as_ref()
            .map_or_else(|| spelling.names(&kind), |named| (named.group(), &named.kind) == (kind.group(), &kind.kind));
        it.object.name == spelling.name && is_of_kind
    };
    let found: Vec<_> = all.iter().filter(is_named).collect();
    ensure!(!found.is_empty(), "{name:?} is not among the leftovers; nothing was deleted");
    let is_one_object = found.iter().all(|it| it.metadata.namespace == found[0].metadata.namespace);
    ensure!(is_one_object, "{name:?} is left over in several namespaces; choose one with -n");
    Ok(found)
}

fn confirm(count: usize) -> Result<()> {
    ensure!(io::stdin().is_terminal(), "without a terminal, deleting needs --yes; nothing was deleted");
    eprint!("Type \"delete\" to delete {} from the members, with any data: ", counted(count, "object"));
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    ensure!(answer.trim() == "delete", "cancelled; nothing was deleted");
    Ok(())
}

/// Deletes those of one cluster that are still left over. Returns why each of the others stays.
async fn prune(
    hub: &Api,
    members: &Members,
    cluster: &str,
    namespace: &str,
    chosen: &[&Leftover],
    are_named: bool,
) -> Result<Vec<String>> {
    let stored = hub.get(&Target::hub(kind::CLUSTER, "", cluster)).await?.context("it has left the fleet")?;
    let stored: Cluster = fleetwake_json::from_value(stored)?;
    let member = members.api(&stored).await?;
    // The question may have been open for long, and an app may have come back meanwhile.
    let (current, mut refusals) = (leftovers::find(hub, &member, &stored, namespace).await?, Vec::new());
    for leftover in chosen {
        let (target, name) = (leftover.target(), format!("{} on {cluster}", leftover.object.short()));
        let delete = async {
            let copy = member.get(&target).await?.filter(|copy| copy.meta("uid") == leftover.uid);
            let copy = copy
                .filter(|_| current.iter().any(|it| it.uid == leftover.uid))
                .context("it is no longer left over")?;
            if kind::NAMESPACE.describes(&copy) || kind::CRD.describes(&copy) {
                bail!("deleting it would delete objects that were not named; do that on the member");
            }
            ensure!(
                are_named || !has_data(&leftover.reason.code, &copy),
                "it holds data, so it is deleted only by name"
            );
            // Right after a restore, a copy that is in use has no Work either.
            let binding = binding_of(hub, &target.identity()).await?;
            let is_wanted = binding.as_ref().is_some_and(|binding| binding.spec.wants(cluster));
            ensure!(!is_wanted, "its binding wants it there, so it is about to get a Work");
            if !are_named && binding.is_none_or(|binding| binding.spec.targets().is_empty()) {
                let template = hub.get(&Target { cluster: None, ..target.clone() }).await?;
                ensure!(
                    template.is_none(),
                    "the hub has its template and may yet adopt it, so it is deleted only by name"
                );
            }
            anyhow::Ok(member.send(&Write::delete(&copy, Precondition::Uid, "prune")).await?)
        };
        match delete.await {
            Ok(_) => println!("{} deleted", printable(&name)),
            Err(error) => refusals.push(format!("{name} stays: {error:#}")),
        }
    }
    Ok(refusals)
}

async fn binding_of(hub: &Api, key: &Reference) -> Result<Option<Binding>> {
    for name in names::binding_names(key) {
        let stored = hub.get(&Target::hub(Scope::of(&key.namespace).kind, &key.namespace, &name)).await?;
        let binding = stored.map(fleetwake_json::from_value::<Binding>).transpose()?;
        if binding.as_ref().is_some_and(|binding| binding.reference() == *key) {
            return Ok(binding);
        }
    }
    Ok(None)
}

/// Whether a copy that is left over for this reason holds data. One that was kept for its claims does not show that itself.
fn has_data(reason: &str, copy: &Value) -> bool {
    (reason == ReasonCode::DataKept.as_str() && !runs_to_completion(copy)) || copy_holds_data(copy, &copy["status"])
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn kept_copy_counts_as_data_unless_it_is_a_finished_run() {
        for (reason, api_version, kind, wanted) in [
            ("DataKept", "example.test/v1", "Database", true),
            ("NoWork", "example.test/v1", "Database", false),
            ("NoWork", "v1", "PersistentVolumeClaim", true),
            ("DataKept", "batch/v1", "Job", false),
        ] {
            assert_eq!(has_data(reason, &json!({"apiVersion": api_version, "kind": kind})), wanted, "{reason} {kind}");
        }
    }
}
