//! `fleetwake get`: lists of the fleet, through the hub's api service.

mod rows;

use std::{collections::HashMap, process::ExitCode, time::Duration};

use anyhow::{Result, ensure};
use fleetwake_api::{
    client::{Client, Request},
    failure::Failure,
    model::{App, Change, FleetCluster, Leftover, List, Pod, PodEvent},
};
use fleetwake_json::{Value, json};
use futures::{StreamExt, TryStreamExt};
use serde::de::DeserializeOwned;

use crate::{
    connection::HubArgs,
    listing::{self, ListArgs, Listed, Printer, ScopeArgs},
    naming::ObjectArgs,
};

/// How often `-w` asks again for a list that has no watch. Leftovers cost each member a list of every kind.
const POLL_EVERY: Duration = Duration::from_secs(2);
const POLL_LEFTOVERS_EVERY: Duration = Duration::from_secs(15);

/// List apps, clusters, leftovers, or a workload's pods and events. Needs only the hub's kubeconfig
#[derive(clap::Args)]
#[command(after_help = "Examples:
  fleetwake get apps --failing -A
  fleetwake get apps --cluster member2 -o wide
  fleetwake get clusters
  fleetwake get pods deploy/web -n shop -w")]
// As with kubectl, a flag may come before the resource.
#[command(mut_args(|arg| arg.global(true)))]
pub struct Args {
    #[command(subcommand)]
    what: What,
    #[command(flatten)]
    scope: ScopeArgs,
    #[command(flatten)]
    list: ListArgs,
    #[command(flatten)]
    hub: HubArgs,
}

#[derive(clap::Subcommand)]
enum What {
    /// List the propagated templates, each with its clusters and the worst thing that is wrong with it
    #[command(alias = "app")]
    Apps {
        /// Only apps that fail, or that have a copy on a cluster that is not ready
        #[arg(long)]
        failing: bool,
        /// Only apps on this cluster, judged by their copy there
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
    },
    /// List the members, each with its free capacity and the state of its copies
    #[command(alias = "cluster")]
    Clusters,
    /// List the copies that no Work accounts for, and those that were kept for their data
    #[command(alias = "leftover")]
    Leftovers {
        /// Only those on this cluster
        #[arg(long, value_name = "NAME")]
        cluster: Option<String>,
    },
    /// List a workload's pods in all its clusters
    #[command(aliases = ["pod", "po"])]
    Pods(OfWorkload),
    /// List the events of a workload and its pods in all its clusters
    #[command(aliases = ["event", "ev"])]
    Events(OfWorkload),
}

#[derive(clap::Args)]
struct OfWorkload {
    #[command(flatten)]
    object: ObjectArgs,
    /// Only those on this cluster
    #[arg(long, value_name = "NAME")]
    cluster: Option<String>,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    match &args.what {
        What::Apps { failing, cluster } => {
            let noun = if *failing { "failing apps" } else { "apps" };
            let mut listing = Listing::of(&args.scope, &args, "fleetapps", noun).await?;
            let states = failing.then_some("Failing,Unreachable");
            listing.request =
                listing.request.with_some("cluster", cluster.as_ref()).with_some("state", states).with("limit", 5000);
            listing.watch_apps().await
        }
        What::Clusters => {
            let scope = ScopeArgs::everywhere(args.scope.selector.clone());
            Listing::of(&scope, &args, "fleetclusters", "clusters").await?.poll::<FleetCluster>(POLL_EVERY).await
        }
        What::Leftovers { cluster } => {
            let mut listing = Listing::of(&args.scope, &args, "leftovers", "leftovers").await?;
            listing.request = listing.request.with_some("cluster", cluster.as_ref());
            listing.poll::<Leftover>(POLL_LEFTOVERS_EVERY).await
        }
        What::Pods(workload) => workload.listing(&args, "pods").await?.poll::<Pod>(POLL_EVERY).await,
        What::Events(workload) => workload.listing(&args, "events").await?.poll::<PodEvent>(POLL_EVERY).await,
    }
}

impl OfWorkload {
    async fn listing(&self, Args { scope, list, hub, .. }: &Args, part: &str) -> Result<Listing> {
        ensure!(!scope.all_namespaces && scope.selector.is_none(), "-A and -l do not apply to one workload's {part}");
        let (hub, target) = self.object.locate(hub).await?;
        let request = Request::part(&target, part).with_some("cluster", self.cluster.as_ref());
        Ok(Listing::new(Client::new(hub), request, *list, false, format!("No {part} found.")))
    }
}

/// One list, and what has been printed of it.
struct Listing {
    api: Client,
    request: Request,
    printer: Printer,
    watches: bool,
    when_empty: String,
    /// `None` before the first list.
    printed: Option<HashMap<String, Value>>,
    warnings: Vec<String>,
}

impl Listing {
    fn new(api: Client, request: Request, args: ListArgs, has_namespaces: bool, when_empty: String) -> Self {
        let printer = Printer::new(args, has_namespaces);
        Self { api, request, printer, watches: args.watch, when_empty, printed: None, warnings: Vec::new() }
    }

    async fn of(scope: &ScopeArgs, args: &Args, resource: &str, noun: &str) -> Result<Self> {
        let (api, namespace) = scope.connect(&args.hub).await?;
        let request = Request::list(resource, &namespace).with_some("labelSelector", scope.selector.as_ref());
        let place = if namespace.is_empty() { String::new() } else { format!(" in the namespace {namespace}") };
        Ok(Self::new(api, request, args.list, scope.all_namespaces, format!("No {noun} found{place}.")))
    }

    /// Lists, and prints what has changed. Returns the list's version, or `None` if the command is to end.
    async fn refresh<T: Listed + DeserializeOwned>(&mut self) -> Result<Option<String>> {
        let list: List<T> = self.api.list(self.request.clone()).await?;
        if list.warnings != self.warnings {
            listing::warn(&list.warnings);
            self.warnings = list.warnings;
        }
        if self.printed.is_none() && list.items.is_empty() && self.warnings.is_empty() {
            self.printer.note_empty(&self.when_empty);
        }
        if !self.watches {
            self.printer.print(&Vec::from_iter(&list.items))?;
            return Ok(None);
        }
        let mut gone = self.printed.get_or_insert_default().clone();
        list.items.iter().for_each(|item| drop(gone.remove(&item.id())));
        // What a silent cluster holds is not known to be gone.
        let gone = gone
            .into_values()
            .filter(|_| self.warnings.is_empty())
            .filter_map(|it| fleetwake_json::from_value(it).ok());
        let changes = gone.map(|item| (item, true)).chain(list.items.into_iter().map(|item| (item, false))).collect();
        Ok(self.print_changes::<T>(changes)?.then_some(list.metadata.resource_version))
    }

    /// Takes items, each with whether it has left the list.
    fn print_changes<T: Listed>(&mut self, changes: Vec<(T, bool)>) -> Result<bool> {
        let (printed, mut changed) = (self.printed.get_or_insert_default(), Vec::new());
        for (item, is_gone) in changes {
            let mut now = json!(item);
            fleetwake_schemas::json::remove(&mut now, &["metadata", "resourceVersion"]);
            if is_gone {
                changed.extend(printed.remove(&item.id()).and_then(|_| item.gone()));
            } else if printed.insert(item.id(), now.clone()) != Some(now) {
                changed.push(item);
            }
        }
        self.printer.print(&Vec::from_iter(&changed))
    }

    async fn poll<T: Listed + DeserializeOwned>(mut self, every: Duration) -> Result<ExitCode> {
        loop {
            match self.refresh::<T>().await {
                // A list that lacks a cluster is printed, but a script must not take it for the whole.
                Ok(None) => return Ok(if self.warnings.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE }),
                Ok(Some(_)) => {}
                Err(error) => self.survive(error)?,
            }
            tokio::time::sleep(every).await;
        }
    }

    async fn watch_apps(mut self) -> Result<ExitCode> {
        loop {
            let watched = async {
                let Some(version) = self.refresh::<App>().await? else { return Ok(false) };
                let request = self.request.clone().with("watch", true).with("resourceVersion", version);
                let mut batches = self.api.stream(request).await?.try_ready_chunks(500).boxed();
                while let Some(batch) = batches.try_next().await.map_err(|error| error.1)? {
                    let change = |change: Change<App>| match change {
                        Change::Added(app) | Change::Modified(app) => Some((app, false)),
                        Change::Deleted(app) => Some((app, true)),
                        Change::Bookmark(_) => None,
                    };
                    if !self.print_changes(batch.into_iter().filter_map(change).collect())? {
                        return Ok(false);
                    }
                }
                Ok(true)
            };
            match watched.await {
                Ok(false) => return Ok(ExitCode::SUCCESS),
                Ok(true) => {}
                Err(error) => self.survive(error)?,
            }
            tokio::time::sleep(POLL_EVERY).await;
        }
    }

    /// A watch that has begun waits out an outage, and says so once.
    fn survive(&mut self, error: anyhow::Error) -> Result<()> {
        let passes = |failure: &Failure| failure.code.is_server_error() || failure.code == http::StatusCode::GONE;
        if self.printed.is_none() || !error.downcast_ref().is_some_and(passes) {
            return Err(error);
        }
        let warnings = vec![format!("{error}; retrying")];
        if std::mem::replace(&mut self.warnings, warnings) != self.warnings {
            listing::warn(&self.warnings);
        }
        Ok(())
    }
}
