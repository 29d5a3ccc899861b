//! Telling from Karmada's leader Leases whether it runs.
//!
//! A holder is alive if its Lease is seen to change, and gone if the Lease stays the same for its whole duration on
//! this process's own monotonic clock. Other clocks only spare that wait for a Lease that was abandoned long ago.

use std::time::Duration;

use anyhow::{Result, ensure};
use fleetwake_json::Value;
use fleetwake_runtime::{
    Process,
    api::{Api, Error},
};
use fleetwake_schemas::kind::INTERPRETER_WEBHOOK;
use fleetwake_schemas::{Time, json::Untyped, names};
use jiff::Timestamp;
use serde::Deserialize;
use tokio::time::{Instant, sleep};

const POLL: Duration = Duration::from_secs(1);
/// The interval between polls when no Lease exists, as on most hubs.
const IDLE_POLL: Duration = Duration::from_secs(2);
/// A Lease that was last renewed this long ago is abandoned, since working clocks disagree by far less.
const LONG_AGO_SECONDS: i64 = 600;
const TOPIC: &str = "Karmada's Leases";

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Beside Karmada")]
pub struct FenceArgs {
    /// The namespace of Karmada's leader Leases
    #[arg(long, env = "FLEETWAKE_KARMADA_NAMESPACE", default_value = "karmada-system", value_name = "NAME", value_parser = name)]
    karmada_namespace: String,
    /// The Lease of Karmada's scheduler
    #[arg(long, env = "FLEETWAKE_KARMADA_SCHEDULER_LEASE", default_value = "karmada-scheduler", value_name = "NAME", value_parser = name)]
    karmada_scheduler_lease: String,
    /// The Lease of Karmada's controller-manager
    #[arg(long, env = "FLEETWAKE_KARMADA_MANAGER_LEASE", default_value = "karmada-controller-manager", value_name = "NAME", value_parser = name)]
    karmada_manager_lease: String,
}

fn name(text: &str) -> Result<String> {
    ensure!(names::is_object_name(text), "expected the name of a Kubernetes object");
    Ok(text.to_owned())
}

/// One of Karmada's two leaders.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Leader {
    Scheduler,
    Manager,
}

/// A leader that is renewing its Lease.
pub struct Alive {
    pub leader: Leader,
    /// The Lease and its holder, in words.
    pub evidence: String,
}

/// Follows the Leases of the leaders that must not run.
pub struct Fence {
    hub: Api,
    namespace: String,
    leases: Vec<(Leader, String, Sighting)>,
}

impl Fence {
    pub fn new(args: &FenceArgs, hub: Api, leaders: impl IntoIterator<Item = Leader>) -> Self {
        let leases = leaders.into_iter().map(|leader| {
            let name =
                if leader == Leader::Manager { &args.karmada_manager_lease } else { &args.karmada_scheduler_lease };
            (leader, name.clone(), Sighting::default())
        });
        Self { hub, namespace: args.karmada_namespace.clone(), leases: leases.collect() }
    }

    /// Lets the process start once every leader is known to be gone, and ends as soon as one is seen alive.
    pub async fn watch(mut self, process: &Process) -> Alive {
        let mut has_warned = false;
        loop {
            let mut doubt = None;
            for (leader, name, sighting) in &mut self.leases {
                let title = format!("Lease {}/{name}", self.namespace);
                let path = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases/{name}", self.namespace);
                let asked_at = Instant::now();
                let lease = match self.hub.read(&path).await {
                    Ok(lease) => lease,
                    Err(Error::Missing(_)) => Value::Null,
                    Err(error @ Error::Refused { code: 403, .. }) => {
                        let problem = format!("cannot tell whether Karmada runs without the right to get the {title}");
                        // Where Karmada's CRDs are missing it cannot run, and the right is only a precaution.
                        if !matches!(self.hub.resource(&INTERPRETER_WEBHOOK).await, Ok(None)) {
                            doubt = Some(format!("{problem}: {error}"));
                        } else if !std::mem::replace(&mut has_warned, true) {
                            tracing::warn!("{problem}; going on, as the hub lacks Karmada's CRDs");
                        }
                        continue;
                    }
                    Err(error) => {
                        doubt = Some(format!("cannot read the {title} from the hub: {error}"));
                        continue;
                    }
                };
                match sighting.observe(&lease, asked_at, Timestamp::now()) {
                    Verdict::Gone => {}
                    Verdict::Unsure => doubt = Some(format!("waiting to see whether Karmada still renews the {title}")),
                    Verdict::Alive => {
                        let evidence = format!("{} renews the {title}", lease["spec"]["holderIdentity"]);
                        return Alive { leader: *leader, evidence };
                    }
                }
            }
            match doubt {
                Some(doubt) => process.problems().raise(TOPIC, doubt),
                None => {
                    process.problems().clear(TOPIC);
                    process.release();
                }
            }
            let is_idle = self.leases.iter().all(|(.., sighting)| sighting.is_absent());
            sleep(if is_idle { IDLE_POLL } else { POLL }).await;
        }
    }
}

#[derive(Debug, PartialEq)]
enum Verdict {
    Alive,
    Gone,
    Unsure,
}

/// A Lease's spec as it was first seen, and when.
#[derive(Default)]
struct Sighting(Option<(Value, Instant)>);

impl Sighting {
    /// `lease` is null if there is none.
    fn observe(&mut self, lease: &Value, asked_at: Instant, now: Timestamp) -> Verdict {
        let spec = &lease["spec"];
        let is_held = spec["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty());
        if !is_held {
            self.0 = None;
        }
        let (first, since) = self.0.get_or_insert_with(|| (spec.clone(), Instant::now()));
        let duration = Duration::from_secs(spec["leaseDurationSeconds"].as_u64().unwrap_or(15));
        if first != spec {
            Verdict::Alive
        } else if !is_held || asked_at.duration_since(*since) >= duration || is_long_abandoned(lease, now) {
            Verdict::Gone
        } else {
            Verdict::Unsure
        }
    }

    fn is_absent(&self) -> bool {
        self.0.as_ref().is_some_and(|(spec, _)| spec.is_null())
    }
}

/// Whether both the holder's clock and the API server's put the last renewal long before now.
fn is_long_abandoned(lease: &Value, now: Timestamp) -> bool {
    let stamped = lease["metadata"]["managedFields"].items().iter().map(|entry| &entry["time"]);
    let mut times = stamped.chain([&lease["spec"]["renewTime"]]).map(Time::deserialize);
    times.all(|time| time.is_ok_and(|time| time.plus_seconds(LONG_AGO_SECONDS) < now))
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::{Verdict::*, *};

    fn lease(holder: &str, renewed: &str, stamped: &str) -> Value {
        let time = |clock: &str| format!("2030-01-01T{clock}.000000Z");
        json!({
            "metadata": {"managedFields": [{"time": time(stamped)}]},
            "spec": {"holderIdentity": holder, "leaseDurationSeconds": 15, "renewTime": time(renewed)},
        })
    }

    #[test]
    fn leader_counts_as_alive_by_renewals_and_never_by_its_clock() {
        let (fresh, old) = (lease("a", "12:00:00", "12:00:00"), lease("a", "09:00:00", "09:00:00"));
        let (slow, ahead) = (lease("a", "09:00:00", "12:00:00"), lease("a", "15:00:00", "12:00:00"));
        let (renewed, released) = (lease("a", "09:00:02", "12:00:02"), lease("", "12:00:01", "12:00:01"));
        for steps in [
            [(0, &fresh, Unsure), (14, &fresh, Unsure), (16, &fresh, Gone)],
            [(0, &ahead, Unsure), (14, &ahead, Unsure), (16, &ahead, Gone)],
            [(0, &slow, Unsure), (1, &slow, Unsure), (2, &renewed, Alive)],
            [(0, &old, Gone), (1, &old, Gone), (2, &renewed, Alive)],
            [(0, &Value::Null, Gone), (1, &Value::Null, Gone), (2, &fresh, Alive)],
            [(0, &fresh, Unsure), (1, &released, Gone), (2, &fresh, Alive)],
        ] {
            let (mut sighting, start) = (Sighting::default(), Instant::now());
            for (second, lease, verdict) in steps {
                let (asked_at, now) = (start + Duration::from_secs(second), "2030-01-01T12:00:01Z".parse().unwrap());
                assert_eq!(sighting.observe(lease, asked_at, now), verdict, "{lease} after {second} s");
            }
        }
    }
}
