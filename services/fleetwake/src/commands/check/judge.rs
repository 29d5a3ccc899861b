//! From what the servers say to a verdict and its remedy. Nothing here does I/O.

#[cfg(test)]
mod tests;

use std::{collections::BTreeSet, net::IpAddr};

use fleetwake_api::status::Status;
use fleetwake_json::Value;
use fleetwake_planner::{counted, some_of};
use fleetwake_runtime::{api, log};
use fleetwake_schemas::{Cluster, ReasonCode, json::Untyped};
use jiff::Timestamp;

use super::report::Verdict;
use crate::commands::run::CONSUMERS;

/// The minor version of the oldest Kubernetes that can be a member.
pub const OLDEST_MEMBER: u32 = 29;
/// Seconds by which clocks may differ before history is out of order, and before Kubernetes takes a token for invalid.
const NOTABLE_SKEW: f64 = 5.0;
const HARMFUL_SKEW: f64 = 60.0;
const SET_CLOCKS: &str = "Keep the clocks of both machines with NTP.";
const NEEDED_CONTROLLERS: &str = "namespace,garbagecollector,clusterrole-aggregation,ttl-after-finished";
/// Admission plugins that wait for a controller which no hub runs: one refuses Pods, and one keeps claims for good.
const BLOCKING_PLUGINS: [&str; 2] = ["ServiceAccount", "StorageObjectInUseProtection"];
/// Admission plugins through which one template, or a default of the hub, refuses or changes another.
const MEDDLING_PLUGINS: [&str; 11] = [
    "DefaultIngressClass",
    "DefaultStorageClass",
    "DefaultTolerationSeconds",
    "LimitRanger",
    "MutatingAdmissionWebhook",
    "PersistentVolumeClaimResize",
    "PodSecurity",
    "Priority",
    "ResourceQuota",
    "RuntimeClass",
    "ValidatingAdmissionWebhook",
];
/// What the streams ask for by default, and the least that is of any use.
const AMPLE_STORAGE: i64 = 2 << 30;
const LEAST_STORAGE: i64 = 2 << 20;

/// Judges an answer, if there is one. A check that may not be made is skipped, and one that breaks has failed.
pub fn known<T>(answer: Result<T, api::Error>, judge: impl FnOnce(T) -> Verdict) -> Verdict {
    match answer {
        Ok(answer) => judge(answer),
        Err(error @ api::Error::Refused { code: 403 | 404, .. }) => {
            Verdict::skipped(error, "To have this checked, allow that request.")
        }
        Err(error) => Verdict::failed(error, "Look at the API server's log and load, and repeat the check."),
    }
}

pub fn version(version: &str, oldest: u32) -> Verdict {
    let minor = version.strip_prefix("v1.").and_then(|rest| rest.split(|c: char| !c.is_ascii_digit()).next());
    let needed = format!("Fleetwake needs 1.{oldest} or later here");
    match minor.and_then(|minor| minor.parse::<u32>().ok()) {
        Some(minor) if minor >= oldest => Verdict::ok(format!("Kubernetes {version}")),
        Some(_) => Verdict::failed(format!("Kubernetes {version} is too old"), format!("Upgrade it; {needed}.")),
        None => Verdict::warning(format!("it calls its version {version:?}"), format!("See for yourself; {needed}.")),
    }
}

/// A server's clock against this machine's, in seconds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Clock {
    ahead: f64,
    /// How far off the reading may be.
    doubt: f64,
}

impl Clock {
    /// From a time that was `told` between two readings of this machine's clock. HTTP tells only whole seconds.
    pub fn read(asked: Timestamp, told: Timestamp, answered: Timestamp) -> Self {
        let half_trip = answered.duration_since(asked).as_secs_f64() / 2.0;
        Self { ahead: told.duration_since(asked).as_secs_f64() - half_trip, doubt: half_trip + 1.0 }
    }
}

/// A clock against the hub's, so that a wrong clock on this machine fails nothing.
pub fn clock(own: Option<Clock>, hub: Option<Clock>) -> Verdict {
    skew(own.zip(hub), "the hub's", HARMFUL_SKEW)
}

/// A clock against this machine's, where no service may ever run.
pub fn own_clock(own: Option<Clock>) -> Verdict {
    skew(own.zip(Some(Clock { ahead: 0.0, doubt: 0.0 })), "this machine's", f64::INFINITY)
}

fn skew(clocks: Option<(Clock, Clock)>, whose: &str, harmful: f64) -> Verdict {
    let Some((own, other)) = clocks else {
        return Verdict::skipped("an answer did not tell the time", "Let the proxy in between pass the Date header.");
    };
    let ahead = own.ahead - other.ahead;
    let message = format!("it is {:.0} s {} {whose}", ahead.abs(), if ahead > 0.0 { "ahead of" } else { "behind" });
    match ahead.abs() - own.doubt - other.doubt {
        certain if certain > harmful => Verdict::failed(message, SET_CLOCKS),
        certain if certain > NOTABLE_SKEW => Verdict::warning(message, SET_CLOCKS),
        _ => Verdict::ok(format!("it agrees with {whose}")),
    }
}

pub fn unreachable_hub(error: &api::Error) -> Verdict {
    let remedy = match error {
        api::Error::Unauthorized(_) => "Get a new kubeconfig for the hub; this one has expired or is another's.",
        api::Error::Refused { code: 403, .. } => "Use a kubeconfig that may get /readyz and the namespace kube-system.",
        _ => "Start the hub, or correct the kubeconfig's address. The chart's hub may need `kubectl port-forward`.",
    };
    Verdict::failed(error, remedy)
}

pub fn hub_rights(lacking: &[String]) -> Verdict {
    if lacking.is_empty() {
        return Verdict::ok("this kubeconfig may install Fleetwake, run it and join members");
    }
    let message = format!("this kubeconfig may not {}", some_of(lacking));
    Verdict::failed(message, "Use the kubeconfig of the hub's administrator, or grant those rights.")
}

/// Which of the hub's controllers have acted.
#[derive(Default)]
pub struct Controllers {
    /// By their names for `--controllers`, such as `deployment`.
    pub workloads: Vec<String>,
    pub collects_garbage: bool,
    pub deletes_namespaces: bool,
    pub expires_jobs: bool,
}

/// Not knowing is a failure, because this is the check that must not pass by mistake.
pub fn untried(error: &anyhow::Error) -> Verdict {
    Verdict::failed(
        format!("cannot tell whether it would run the templates' pods: {error:#}"),
        "Repeat this as the hub's administrator, or leave the hub out with --only.",
    )
}

pub fn hub_pods(workloads: &[String], has_nodes: bool) -> Verdict {
    let why = match (workloads, has_nodes) {
        ([], false) => return Verdict::ok("it has no workload controller and no node, so templates run no pod here"),
        ([], true) => "it has nodes".to_owned(),
        _ => format!("it has the controllers {}", workloads.join(", ")),
    };
    Verdict::failed(
        format!("it would run the templates' pods itself, because {why}"),
        format!(
            "Use the hub that the chart installs, or an API server without nodes whose kube-controller-manager has \
             --controllers={NEEDED_CONTROLLERS}."
        ),
    )
}

/// `aggregates_roles` is `None` if the role `view` cannot be read.
pub fn controllers(seen: &Controllers, aggregates_roles: Option<bool>) -> Verdict {
    let all = [
        (seen.deletes_namespaces, "namespace (no namespace finishes deleting)"),
        (seen.collects_garbage, "garbagecollector (a deleted template keeps its binding)"),
        (aggregates_roles != Some(false), "clusterrole-aggregation (the roles admin, edit and view are empty)"),
        (seen.expires_jobs, "ttl-after-finished (Jobs never expire)"),
    ];
    let missing: Vec<_> = all.iter().filter(|(runs, _)| !runs).map(|(_, words)| *words).collect();
    let message = format!("these did not act: {}", missing.join(", "));
    let remedy =
        format!("Run kube-controller-manager with --controllers={NEEDED_CONTROLLERS}. If it is slow, raise --wait.");
    match (missing.is_empty(), seen.deletes_namespaces && seen.collects_garbage) {
        (true, _) => Verdict::ok("it runs those that a hub needs"),
        (false, true) => Verdict::warning(message, remedy),
        (false, false) => Verdict::failed(message, remedy),
    }
}

/// Judges the admission plugins that the API server's metrics name.
pub fn admission(metrics: &str) -> Verdict {
    let series = "apiserver_admission_controller_admission_duration_seconds_count{name=\"";
    let on: BTreeSet<_> = metrics.lines().filter_map(|line| line.strip_prefix(series)?.split('"').next()).collect();
    let among = |plugins: &[&'static str]| plugins.iter().copied().filter(|it| on.contains(it)).collect::<Vec<_>>();
    let (blocking, meddling) = (among(&BLOCKING_PLUGINS), among(&MEDDLING_PLUGINS));
    let remedy =
        |plugins: &[&str]| format!("Add {} to kube-apiserver's --disable-admission-plugins.", plugins.join(","));
    if on.is_empty() {
        Verdict::skipped("its metrics name no admission plugin", "Let kube-apiserver serve its admission metrics.")
    } else if !blocking.is_empty() {
        let message =
            format!("Pods are refused, or claims never finish deleting, because of {}", blocking.join(" and "));
        Verdict::failed(message, remedy(&blocking))
    } else if !meddling.is_empty() {
        let message = "templates such as webhook configurations, quotas and classes would act on the hub itself";
        Verdict::warning(message, remedy(&meddling) + " Keep those that the hub needs, such as Karmada's webhooks.")
    } else {
        Verdict::ok("no template is refused or changed on account of another")
    }
}

/// On a member this is a warning, since it is the member's own affair.
pub fn api_services(all: &[Value], is_hub: bool) -> Verdict {
    let is_down = |it: &&Value| {
        it["status"]["conditions"].items().iter().any(|it| it["type"] == "Available" && it["status"] != "True")
    };
    let down: Vec<_> = all.iter().filter(is_down).map(|it| it.meta("name")).collect();
    let message = format!("no namespace finishes deleting while these are unavailable: {}", some_of(&down));
    let remedy = "Repair or delete them; `kubectl describe apiservice NAME` says what is wrong.";
    match (down.is_empty(), is_hub) {
        (true, _) => Verdict::ok("all are available"),
        (false, true) => Verdict::failed(message, remedy),
        (false, false) => Verdict::warning(message, remedy),
    }
}

/// What `init` has left on the hub.
pub struct Installation {
    pub is_begun: bool,
    /// The CRDs that are missing, or are those of another release.
    pub stale: Vec<String>,
    pub is_protected: bool,
}

pub fn installation(found: &Installation) -> Verdict {
    let remedy = "Run `fleetwake init` of the release that the services run, or install or upgrade the chart.";
    if !found.is_begun {
        Verdict::skipped("Fleetwake is not installed yet", "Install the chart, or run `fleetwake init`.")
    } else if !found.stale.is_empty() {
        Verdict::failed(format!("these CRDs are missing, or not this release's: {}", some_of(&found.stale)), remedy)
    } else if !found.is_protected {
        Verdict::warning("deletion protection is not installed", remedy)
    } else {
        Verdict::ok("it has the CRDs and deletion protection")
    }
}

/// The check that has failed, and why.
pub fn unusable_nats(error: &log::Error, was_connecting: bool) -> (&'static str, Verdict) {
    let (check, remedy) = match (error, was_connecting) {
        (log::Error::Foreign(_), _) => ("owner", "Give each hub a NATS account of its own."),
        (log::Error::Unusable(_), true) => ("reachability", "Correct that setting, or upgrade nats-server."),
        (_, true) => ("reachability", "Start NATS, or correct NATS_URL, NATS_CA and the credentials."),
        (log::Error::Unusable(_), false) => ("streams", "Use the release of Fleetwake that made the streams."),
        (_, false) => (
            "JetStream",
            "Enable JetStream for this account, with most of its nodes running, and let this user publish to $JS.API.>.",
        ),
    };
    (check, Verdict::failed(error, remedy))
}

/// `host` is the address that the server listens on.
pub fn nats_security(has_tls: bool, asks_credentials: bool, host: &str) -> Verdict {
    let is_local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
    match (has_tls, asks_credentials) {
        (true, true) => Verdict::ok("it demands TLS and credentials"),
        _ if is_local => Verdict::ok("it listens on loopback only"),
        (false, true) => Verdict::warning("it does not demand TLS", "Give NATS a certificate, and use a tls:// URL."),
        (_, false) => Verdict::warning(
            "it asks for no credentials, and whoever can publish there can change what members run",
            "Give NATS users and a certificate.",
        ),
    }
}

/// What Fleetwake will ask of JetStream.
pub struct Demand {
    /// Those that have yet to be created.
    pub streams: i64,
    pub partitions: i64,
    pub members: i64,
}

/// Judges the answer to `$JS.API.INFO`.
pub fn limits(account: &Value, demand: &Demand) -> Verdict {
    // An account may have limits for each number of replicas, and `init` tries three first.
    let tier = ["R3", "R1"].iter().find_map(|name| account["tiers"].get(name)).unwrap_or(account);
    let limit = |name: &str| tier["limits"][name].as_i64().filter(|limit| *limit >= 0);
    let used = |name: &str| tier[name].as_i64().unwrap_or_default();
    let raise = |name: &str, to: i64| format!("Raise the account's {name} to {to} or more.");

    let streams = used("streams") + demand.streams;
    if let Some(most) = limit("max_streams").filter(|most| *most > 0 && *most < streams) {
        return Verdict::failed(
            format!("the account may have only {}", counted(most as usize, "stream")),
            raise("max_streams", streams),
        );
    }
    // Two replicas of each service and of the api, and twice as many for restarts.
    let services = CONSUMERS.len() as i64;
    let ample = 2 * (services * demand.partitions + 2 * (services + 2) + demand.members);
    let consumers = limit("max_consumers").filter(|most| *most > 0 && *most < ample).map(|most| {
        let message = format!("the account may have only {} on a stream", counted(most as usize, "consumer"));
        let verdict = if most <= demand.partitions + demand.members { Verdict::failed } else { Verdict::warning };
        verdict(message, raise("max_consumers", ample))
    });
    let storage = limit("max_storage").and_then(|most| {
        let free = most - used("reserved_storage").max(used("storage"));
        let (room, which) = if demand.streams > 0 { (free, " left") } else { (most, "") };
        let verdict = if room < LEAST_STORAGE { Verdict::failed } else { Verdict::warning };
        let message = format!("the account has only {} MiB of storage{which}", room.max(0) >> 20);
        let remedy = format!("Raise the account's max_file by {} MiB.", (AMPLE_STORAGE - room + (1 << 20) - 1) >> 20);
        (room < AMPLE_STORAGE).then(|| verdict(message, remedy))
    });
    let worst = storage.into_iter().chain(consumers).max_by_key(Verdict::is_failure);
    worst.unwrap_or_else(|| Verdict::ok("the account's limits on streams, consumers and storage suffice"))
}

/// Judges each stream by what JetStream says of it, if it exists.
pub fn streams(streams: &[(&str, Option<Value>)]) -> Verdict {
    let named = |test: &dyn Fn(Option<&Value>) -> bool| {
        streams.iter().filter(|(_, info)| test(info.as_ref())).map(|(name, _)| *name).collect::<Vec<_>>()
    };
    let missing = named(&|info| info.is_none());
    let degraded =
        named(&|info| info.is_some_and(|it| it["cluster"]["replicas"].items().iter().any(|it| it["offline"] == true)));
    // History is meant to be full, and drops its oldest entries.
    let full = named(&|info| {
        info.filter(|it| it["config"]["discard"] == "new").is_some_and(|it| {
            let [bytes, most] =
                [&it["state"]["bytes"], &it["config"]["max_bytes"]].map(|it| it.as_f64().unwrap_or_default());
            most > 0.0 && bytes > 0.9 * most
        })
    });
    if missing.len() == streams.len() {
        Verdict::skipped("there are none yet", "Install the chart, or run `fleetwake init`.")
    } else if !missing.is_empty() {
        Verdict::failed(format!("missing: {}", some_of(&missing)), "Run `fleetwake init`.")
    } else if !degraded.is_empty() {
        Verdict::warning(format!("a replica is offline: {}", some_of(&degraded)), "Start the NATS node that is down.")
    } else if !full.is_empty() {
        Verdict::warning(
            format!("nearly full: {}", some_of(&full)),
            "Make sure that NATS has storage for it to double.",
        )
    } else {
        Verdict::ok("all exist, with every replica")
    }
}

pub fn unasked_services(error: &anyhow::Error) -> Verdict {
    Verdict::failed(
        format!("they cannot be asked: {error:#}"),
        "Start them. If they run without the api service, set NATS_URL, or leave them out with --only.",
    )
}

/// `None` stands for services that have never run. A service that lacks a right says so by not being ready.
pub fn services(status: Option<&Status>, own_version: &str) -> Verdict {
    let Some(status) = status else {
        return Verdict::skipped("they have not been started yet", "Install the chart, or run `fleetwake run all`.");
    };
    let absent: Vec<_> = status.services.iter().filter(|it| it.replicas.is_empty()).map(|it| &it.name).collect();
    let replicas = || status.services.iter().flat_map(|service| &service.replicas);
    let versions: BTreeSet<_> = replicas().map(|replica| replica.version.as_str()).collect();
    if !absent.is_empty() {
        let message =
            format!("these have no replica: {}", absent.iter().map(|it| it.as_str()).collect::<Vec<_>>().join(", "));
        Verdict::failed(message, "Start them with `fleetwake run NAME`, or read their Pods' logs.")
    } else if let Some(replica) = replicas().find(|replica| !replica.ready) {
        let said = status.problems.iter().find(|problem| problem.starts_with(&replica.id)).cloned();
        let remedy = "Mend what it names, such as a right on the hub. `fleetwake status` lists every problem.";
        Verdict::failed(said.unwrap_or_else(|| format!("{} is not ready", replica.id)), remedy)
    } else if versions.iter().any(|version| *version != own_version) {
        let message = format!("they run {}, and this is {own_version}", some_of(&Vec::from_iter(versions)));
        Verdict::warning(message, "Finish the upgrade, and use the same release here.")
    } else {
        Verdict::ok(format!("each runs {own_version} and is ready"))
    }
}

/// Weighs what the services say of a member against this command's own try, which a pull-mode cluster does not get.
pub fn member_reach(cluster: &Cluster, has_agent: bool, own: Option<Result<(), &api::Error>>) -> Verdict {
    let through_agent = "Apply the agent's manifest, and read its log and the watcher's.";
    let direct = "Restore the member, or the way to spec.apiEndpoint. Without a way in, use `fleetwake join --agent`.";
    let restore = if has_agent { through_agent } else { direct };
    match (cluster.readiness(), own) {
        (Some(ready), _) if !cluster.is_ready() => {
            let remedy = match ready.reason {
                ReasonCode::ClusterNotReachable => restore,
                ReasonCode::StatusCollectionFailed if has_agent => "Restore the agent's ServiceAccount and its role.",
                _ => ready.reason.remedy().unwrap_or(restore),
            };
            Verdict::failed(format!("{}: {}", ready.reason.as_str(), ready.message), remedy)
        }
        (_, Some(Err(error @ api::Error::Unauthorized(_)))) => Verdict::failed(error, "Repeat `fleetwake join`."),
        (Some(_), Some(Ok(()))) => Verdict::ok("it is Ready, and answers this command too"),
        (Some(_), None) => Verdict::ok("its karmada-agent reports it Ready"),
        (Some(_), Some(Err(error))) => Verdict::skipped(
            format!("it is Ready, but nothing more can be checked from here: {error}"),
            if has_agent { "Set NATS_URL." } else { "Repeat this where the services run." },
        ),
        (None, Some(Ok(()))) => Verdict::ok("it answers; no watcher has probed it yet"),
        (None, Some(Err(error))) => Verdict::failed(error, restore),
        (None, None) => Verdict::failed("it has never reported", "Start its karmada-agent."),
    }
}

/// Judges a cluster that answers by whether it is the hub.
pub fn candidate_reach(is_hub: Result<bool, &api::Error>) -> Verdict {
    match is_hub {
        Ok(false) => Verdict::ok("it is ready, and accepts this kubeconfig"),
        Ok(true) => {
            Verdict::failed("it is the hub, which cannot be its own member", "Give another cluster's kubeconfig.")
        }
        Err(error) => Verdict::failed(error, "Start it, or correct the kubeconfig's address and credentials."),
    }
}

pub fn candidate_rights(is_administrator: bool) -> Verdict {
    if is_administrator {
        return Verdict::ok("this kubeconfig may create the hub's account");
    }
    let message = "this kubeconfig lacks rights, so `join` cannot grant them all to the hub";
    Verdict::failed(message, "Use an administrator's kubeconfig, or register the cluster by hand.")
}

pub fn member_rights(needed: &[String], useful: &[String]) -> Verdict {
    let remedy = "Add those rights to the ClusterRole of the hub's account, or of the agent, on the member.";
    match (needed, useful) {
        ([], []) => Verdict::ok("the hub may manage what is placed there"),
        ([], _) => {
            Verdict::warning(format!("capacity is not measured in full: the hub may not {}", some_of(useful)), remedy)
        }
        _ => Verdict::failed(format!("the hub may not {}", some_of(needed)), remedy),
    }
}

pub fn member_nodes(has_nodes: bool) -> Verdict {
    if has_nodes {
        return Verdict::ok("it has nodes");
    }
    Verdict::warning("it has no node, so no pod runs there", "Add nodes, or declare those that it adds on demand.")
}

/// Judges the dry run of a Deployment. A policy that refuses it is the owner's choice, and a webhook that is down is not.
pub fn member_admission(dry_run: Result<(), api::Error>) -> Verdict {
    match dry_run {
        Ok(()) => Verdict::ok("it admits a Deployment in a dry run"),
        Err(error @ api::Error::Refused { code: ..500, .. }) => Verdict::skipped(
            format!("it refuses a sample Deployment: {error}"),
            "None, if your own apps meet that rule.",
        ),
        Err(error) => Verdict::failed(error, "Repair or delete the member's admission webhook that does not answer."),
    }
}
