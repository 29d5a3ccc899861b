//! What one binding says about its app, in the few bytes that are kept of it.

use fleetwake_interpreter::has_failed;
use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, ReasonCode, Reference, Time,
    binding::{ClusterReport, Health, TargetCluster},
    condition::{self, Truth},
    json::Untyped,
    keys::{RETAINED_REPLICAS, annotation, label},
    kind,
    protocol::Scheduled,
};

use crate::{
    access::any_version,
    model::{ObjectName, State},
};

/// How long a copy that still serves may be unhealthy without progress, as it is in every update, before it fails.
pub(crate) const GRACE_MILLIS: i64 = 20_000;
/// The conditions of a binding that keep its copies from following the template while they are false.
const BLOCKING: [&str; 4] = [condition::SCHEDULED, condition::RENDERED, "Refreshed", "Aggregated"];

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Row {
    pub key: Reference,
    pub api_version: String,
    pub binding: String,
    pub created: Option<Time>,
    pub policy: Option<ObjectName>,
    pub rollout: Option<String>,
    /// The bindings of the workloads that need it.
    pub needed_by: Vec<String>,
    /// What is wrong with the binding itself.
    pub problem: Option<Problem>,
    pub copies: Vec<CopyRow>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CopyRow {
    pub cluster: String,
    pub ready: i64,
    pub wanted: i64,
    pub problem: Option<Box<Problem>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Problem {
    pub state: State,
    pub code: ReasonCode,
    pub message: String,
    /// When it turns into a failure, in milliseconds since 1970.
    pub fails_at: Option<i64>,
}

impl Problem {
    pub fn new(state: State, code: ReasonCode, message: impl Into<String>) -> Self {
        Self { state, code, message: message.into(), fails_at: None }
    }
}

impl Row {
    /// Reads a binding that was logged `at` this time. `earlier` is the row that it replaces.
    pub fn of(binding: &Binding, at: i64, earlier: Option<&Self>) -> Self {
        let (meta, spec) = (&binding.metadata, &binding.spec);
        let policies = [
            (annotation::POLICY_NAME, kind::PROPAGATION_POLICY),
            (annotation::CLUSTER_POLICY_NAME, kind::CLUSTER_PROPAGATION_POLICY),
        ];
        let policy = policies.into_iter().find_map(|(key, kind)| {
            let name = meta.annotation(key)?.into();
            Some(ObjectName { api_version: kind.api_version.into(), kind: kind.kind.into(), name })
        });
        let mut copies: Vec<_> = spec.targets().into_iter().map(|target| copy(binding, target, at)).collect();
        // A cluster that was left has a task while its copy is replaced, and a report until the copy's pods have gone.
        let replaced = spec.graceful_eviction_tasks.iter();
        let replaced = replaced.map(|task| (&task.from_cluster, format!("it is leaving ({})", task.reason.as_str())));
        let reported = binding.status.aggregated_status.iter();
        for (cluster, message) in replaced.chain(reported.map(|it| (&it.cluster_name, "it is being removed".into()))) {
            if copies.iter().all(|copy| copy.cluster != *cluster) {
                let problem = Some(Problem::new(State::Draining, ReasonCode::CopyDraining, message).into());
                copies.push(CopyRow { wanted: 0, problem, ..copy(binding, &TargetCluster::new(cluster, 0), at) });
            }
        }
        copies.sort_by(|a, b| a.cluster.cmp(&b.cluster));
        for copy in &mut copies {
            // The grace starts again only when this copy's own counts move, and not with every change of the binding.
            let before = earlier.and_then(|row| row.copies.iter().find(|it| it.cluster == copy.cluster));
            if let (Some(now), Some(before)) = (&mut copy.problem, before.and_then(|it| it.problem.as_ref()))
                && now.message == before.message
                && now.fails_at.is_some()
            {
                (now.state, now.fails_at) = (before.state, before.fails_at);
            }
        }
        Self {
            key: binding.reference(),
            api_version: spec.resource.api_version.clone(),
            binding: meta.name.clone(),
            created: meta.creation_timestamp,
            policy,
            rollout: meta.label(label::ROLLOUT).filter(|_| !meta.namespace.is_empty()).map(Into::into),
            needed_by: spec.required_by.iter().map(|dependent| dependent.name.clone()).collect(),
            problem: problem_of_binding(binding),
            copies,
        }
    }

    /// Stands for a binding whose body the log lacks, so that an earlier state is not shown as the current one.
    pub fn unread(key: &Reference, binding: &str, earlier: Option<&Self>) -> Self {
        let message = "its state is unknown, because its binding does not fit into the log";
        let problem = Some(Problem::new(State::Progressing, ReasonCode::LogBehind, message));
        let api_version = any_version(&key.group, &key.kind).api_version.to_string();
        let blank = || Self { key: key.clone(), api_version, binding: binding.into(), ..Self::default() };
        Self { problem, copies: Vec::new(), ..earlier.cloned().unwrap_or_else(blank) }
    }

    /// When the next of its copies turns into a failure.
    pub fn fails_at(&self) -> Option<i64> {
        self.copies.iter().filter_map(|copy| copy.problem.as_ref()?.fails_at).min()
    }

    /// Fails the copies whose grace has ended.
    pub fn expire(&mut self, now: i64) {
        for problem in self.copies.iter_mut().filter_map(|copy| copy.problem.as_mut()) {
            if problem.fails_at.take_if(|at| *at <= now).is_some() {
                problem.state = State::Failing;
            }
        }
    }

    pub fn template(&self) -> ObjectName {
        ObjectName { api_version: self.api_version.clone(), kind: self.key.kind.clone(), name: self.key.name.clone() }
    }
}

fn problem_of_binding(binding: &Binding) -> Option<Problem> {
    if binding.metadata.is_terminating() {
        return Some(Problem::new(State::Draining, ReasonCode::Deleting, "it is being removed from its clusters"));
    }
    let blocking = BLOCKING.iter().filter_map(|name| condition::find(&binding.status.conditions, name));
    let problems = blocking.filter(|it| it.status == Truth::False).map(|it| {
        let state = if it.reason.is_waiting() { State::Progressing } else { State::Failing };
        Problem::new(state, it.reason.clone(), &it.message)
    });
    problems.min_by_key(|problem| problem.state).or_else(|| match binding.scheduled() {
        _ if binding.spec.placement.is_none() => None,
        _ if binding.spec.suspension.scheduling => {
            Some(Problem::new(State::Suspended, ReasonCode::SchedulingSuspended, "its scheduling is suspended"))
        }
        Scheduled::Pending => {
            Some(Problem::new(State::Progressing, ReasonCode::AwaitingScheduler, "it waits for the scheduler"))
        }
        _ => None,
    })
}

fn copy(binding: &Binding, target: &TargetCluster, at: i64) -> CopyRow {
    let unreported = ClusterReport::default();
    let report =
        binding.status.aggregated_status.iter().find(|it| it.cluster_name == target.name).unwrap_or(&unreported);
    let (status, kind) = (report.status.as_ref().unwrap_or(&Value::Null), binding.spec.resource.kind.as_str());
    let is_healthy = report.applied && report.health.is_none_or(|health| health == Health::Healthy);
    let count = |field: &str| status[field].as_i64();
    let has_replicas = binding.spec.is_workload() && ["Deployment", "StatefulSet", "ReplicaSet"].contains(&kind);
    let counts = match (count("desiredNumberScheduled"), count("readyReplicas")) {
        (Some(wanted), _) => Some((count("numberReady").unwrap_or(0), wanted)),
        // An override or an autoscaler may have changed the share, and a healthy copy has all that it wants.
        (_, Some(ready)) if is_healthy => Some((ready, ready)),
        (_, ready) if has_replicas || ready.is_some() => {
            Some((ready.unwrap_or(0), count(RETAINED_REPLICAS).unwrap_or(target.replicas.into())))
        }
        _ => None,
    };
    let (ready, wanted) = counts.unwrap_or((is_healthy.into(), 1));
    let shortfall = match counts {
        Some(_) if ready < wanted => format!("{ready} of {wanted} replicas are ready"),
        Some(_) => {
            let updated = count("updatedReplicas").or(count("updatedNumberScheduled")).unwrap_or(0);
            format!("its update is unfinished: {updated} of {wanted} replicas are new")
        }
        None => status["phase"].as_str().map_or("it fails its health check".into(), |phase| format!("it is {phase}")),
    };
    let problem = if binding.spec.suspends(&target.name) && report.health != Some(Health::Unhealthy) {
        Some(Problem::new(State::Suspended, ReasonCode::CopySuspended, "changes to it are suspended"))
    } else if !report.applied && !report.applied_message.is_empty() {
        Some(Problem::new(State::Failing, ReasonCode::CopyRefused, &report.applied_message))
    } else if has_failed(status) {
        let is_ending = |it: &&Value| it["type"] == "Failed" || it["type"] == "Progressing";
        let words = status["conditions"].items().iter().filter(is_ending).find_map(|it| it["message"].as_str());
        let message = match (counts, words) {
            (Some(_), Some(words)) => format!("{shortfall}; {words}"),
            (_, words) => words.unwrap_or("it has failed").to_owned(),
        };
        Some(Problem::new(State::Failing, ReasonCode::CopyUnhealthy, message))
    } else if report.health == Some(Health::Unhealthy) {
        let is_unobserved = count("generation") > count("observedGeneration");
        let fails_at = (ready > 0 || is_unobserved).then_some(at + GRACE_MILLIS);
        let state = if fails_at.is_some() { State::Progressing } else { State::Failing };
        Some(Problem { fails_at, ..Problem::new(state, ReasonCode::CopyUnhealthy, shortfall) })
    } else {
        (!is_healthy).then(|| Problem::new(State::Progressing, ReasonCode::CopyPending, "it has not reported yet"))
    };
    CopyRow { cluster: target.name.clone(), ready, wanted, problem: problem.map(Box::new) }
}
