//! Which of the controllers in Karmada's controller-manager run, and what that leaves to Fleetwake.

use std::str::FromStr;

use fleetwake_events::Service;
use fleetwake_schemas::kind;

/// The controllers whose work each service does. Karmada's detector is no controller, and cannot be turned off.
const COUNTERPARTS: [(&str, &[&str]); 3] = [
    (fleetwake_renderer::SERVICE.name, &["binding", "namespace"]),
    (fleetwake_executor::SERVICE.name, &["execution", "workStatus"]),
    (fleetwake_aggregator::SERVICE.name, &["bindingStatus"]),
];

/// The value of the controller-manager's `--controllers` flag.
#[derive(Clone, Debug, PartialEq)]
pub struct Controllers(Vec<String>);

impl FromStr for Controllers {
    type Err = &'static str;

    fn from_str(list: &str) -> Result<Self, Self::Err> {
        let is_name = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphabetic());
        let entries: Vec<_> = list.split(',').map(str::to_owned).collect();
        let is_valid = entries.iter().all(|entry| entry == "*" || is_name(entry.strip_prefix('-').unwrap_or(entry)));
        if is_valid { Ok(Self(entries)) } else { Err("expected *, NAME or -NAME, separated by commas") }
    }
}

impl Controllers {
    /// Karmada's default.
    pub fn all() -> Self {
        Self(vec!["*".to_owned()])
    }

    /// The first mention of a controller decides, as in Karmada.
    pub fn is_on(&self, controller: &str) -> bool {
        let mention = self.0.iter().find(|entry| entry.trim_start_matches('-') == controller);
        mention.map_or_else(|| self.0.iter().any(|entry| entry == "*"), |entry| !entry.starts_with('-'))
    }

    /// Why a service cannot run beside these controllers, if so.
    pub fn objection(&self, service: &str) -> Option<String> {
        if service == fleetwake_detector::SERVICE.name {
            return Some("the detector cannot run beside it, as Karmada's own has no switch".to_owned());
        }
        let (_, counterparts) = COUNTERPARTS.iter().find(|(name, _)| *name == service)?;
        let running = counterparts.iter().filter(|controller| self.is_on(controller));
        let switches: Vec<_> = running.map(|controller| format!("-{controller}")).collect();
        (!switches.is_empty()).then(|| format!("the {service} needs {}", switches.join(",")))
    }

    /// The service without the input reconcilers and the failover whose work these controllers already do.
    pub fn trim(&self, mut service: Service) -> Service {
        let is_theirs = |input_kind: &kind::Kind| {
            (*input_kind == kind::CLUSTER && self.is_on("cluster"))
                || (*input_kind == kind::REBALANCER && self.is_on("workloadRebalancer"))
        };
        // Leaking the list is harmless, because a service lives as long as its process.
        service.input_reconcilers = Vec::leak(
            service.input_reconcilers.iter().filter(|(input_kind, _)| !is_theirs(input_kind)).cloned().collect(),
        );
        if service.name == fleetwake_scheduler::SERVICE.name && self.is_on("gracefulEviction") {
            service.decide = fleetwake_scheduler::decide_without_failover;
        }
        service
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn service_runs_beside_karmada_only_with_its_counterparts_off() {
        for (list, service, may_run) in [
            ("*", "scheduler", true),
            ("*", "watcher", true),
            ("*", "executor", false),
            ("*,-execution", "executor", false),
            ("*,-execution,-workStatus", "executor", true),
            ("execution,*,-execution,-workStatus", "executor", false),
            ("*,-bindingStatus", "renderer", false),
            ("cluster,clusterStatus", "renderer", true),
            ("cluster", "detector", false),
        ] {
            let objection = list.parse::<Controllers>().unwrap().objection(service);
            assert_eq!(objection.is_none(), may_run, "{service} beside {list}: {objection:?}");
        }
        assert!(["", "*, -binding", "--binding"].iter().all(|list| list.parse::<Controllers>().is_err()));
    }

    #[test]
    fn side_jobs_stay_with_the_karmada_controllers_that_run() {
        let reconciled_kinds = |list: &str, service| {
            let trimmed = list.parse::<Controllers>().unwrap().trim(service);
            trimmed.input_reconcilers.iter().map(|(kind, _)| kind.clone()).collect::<Vec<_>>()
        };
        assert_eq!(reconciled_kinds("*", fleetwake_scheduler::SERVICE), []);
        assert_eq!(reconciled_kinds("*,-workloadRebalancer", fleetwake_scheduler::SERVICE), [kind::REBALANCER]);
        assert!(!reconciled_kinds("*", fleetwake_renderer::SERVICE).contains(&kind::CLUSTER));
        assert!(reconciled_kinds("*,-cluster", fleetwake_renderer::SERVICE).contains(&kind::CLUSTER));
    }
}
