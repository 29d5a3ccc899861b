//! Dividing the absolute numbers of a rollout strategy or a PodDisruptionBudget. Copied whole, they would multiply.

use std::collections::BTreeMap;

use fleetwake_json::Value;
use fleetwake_schemas::{
    Binding, Condition, ReasonCode, Reference,
    json::{self, at},
};

use crate::shares::{self, Shares, count};

/// On a binding, present only while true: its copies together allow more than the template's budget.
pub const BUDGET_RAISED: &str = "BudgetRaised";

const UNAVAILABLE: &[&str] = &["spec", "strategy", "rollingUpdate", "maxUnavailable"];
const SURGE: &[&str] = &["spec", "strategy", "rollingUpdate", "maxSurge"];
const STATEFUL_UNAVAILABLE: &[&str] = &["spec", "updateStrategy", "rollingUpdate", "maxUnavailable"];
const MAX_DISRUPTED: &[&str] = &["spec", "maxUnavailable"];
const MIN_AVAILABLE: &[&str] = &["spec", "minAvailable"];

/// The fields of one template that differ by cluster.
#[derive(Default)]
pub struct Budgets {
    fields: Vec<(&'static [&'static str], BTreeMap<String, i64>)>,
    /// The fields that had to be loosened, because a copy could otherwise never roll or be drained.
    raised: Vec<&'static str>,
}

impl Budgets {
    pub fn of(key: &Reference, binding: &Binding, template: &Value) -> Self {
        let (spec, mut budgets) = (&binding.spec, Self::default());
        if let Some(guarded) = binding.pod_shares() {
            let mut pods: Shares = spec.targets().into_iter().map(|target| (target.name.as_str(), 0)).collect();
            pods.extend(guarded.iter().map(|(cluster, pods)| (cluster.as_str(), i64::from(*pods))));
            budgets.divide_disruptions(key, template, &pods);
        } else if spec.replicas > 0 && spec.clusters.len() > 1 && spec.is_divided() {
            let pods = spec.clusters.iter().map(|target| (target.name.as_str(), target.replicas.into())).collect();
            budgets.divide_rollout(key, template, &pods);
        }
        budgets
    }

    /// Gives an object one cluster's numbers.
    pub fn apply(&self, object: &mut Value, cluster: &str) {
        for (path, shares) in &self.fields {
            shares.get(cluster).into_iter().for_each(|share| json::set(object, path, *share));
        }
    }

    /// Lets one pod go down where an override has taken away the surge of a copy that got no other budget.
    pub fn keep_rolling(&self, manifest: &mut Value) {
        let is_zero = |path| *at(manifest, path) == 0 || *at(manifest, path) == "0%";
        if !self.fields.is_empty() && is_zero(UNAVAILABLE) && is_zero(SURGE) {
            json::set(manifest, UNAVAILABLE, 1);
        }
    }

    /// The condition that says which budget could not be kept, if any.
    pub fn condition(&self) -> Option<Condition> {
        (!self.raised.is_empty()).then(|| {
            let fields = self.raised.join(" and ");
            let message = format!("{fields} cannot spare a pod for every cluster, so each is allowed one all the same");
            Condition::new(BUDGET_RAISED, true, ReasonCode::MoreClustersThanBudget, message)
        })
    }

    fn divide_rollout(&mut self, key: &Reference, template: &Value, pods: &Shares) {
        let divided = |path| count(at(template, path)).map(|total| shares::divide(key, total, pods));
        // A StatefulSet cannot surge, and its API refuses 0.
        if let Some(unavailable) = divided(STATEFUL_UNAVAILABLE) {
            self.set_at_least_one(STATEFUL_UNAVAILABLE, unavailable, pods);
        }
        let (unavailable, surge) = (divided(UNAVAILABLE), divided(SURGE));
        let may_go_down = |cluster: &str| match &unavailable {
            Some(shares) => shares[cluster] > 0,
            // Kubernetes rounds this percentage down, and that of the surge up.
            None => percent(at(template, UNAVAILABLE)).saturating_mul(pods[cluster]) >= 100,
        };
        let has_no_surge = unavailable.is_some() && surge.is_none() && percent(at(template, SURGE)) == 0;
        if let Some(mut surge) = surge.or_else(|| has_no_surge.then(|| pods.keys().map(|name| (*name, 0)).collect())) {
            // An extra pod is the lesser harm: with both budgets at 0, Kubernetes would take one down in every cluster.
            let is_divided = unavailable.is_some() || surge.values().any(|share| *share > 0);
            let stuck = surge.iter_mut().filter(|(cluster, share)| is_divided && **share == 0 && !may_go_down(cluster));
            let stuck: Vec<_> = stuck.collect();
            self.raised.extend(stuck.iter().any(|(cluster, _)| pods[**cluster] > 0).then_some("maxSurge"));
            stuck.into_iter().for_each(|(_, share)| *share = 1);
            self.set(SURGE, surge);
        }
        unavailable.into_iter().for_each(|shares| self.set(UNAVAILABLE, shares));
    }

    /// A budget that allows a disruption goes on allowing one in each cluster, or no node there could be drained.
    fn divide_disruptions(&mut self, key: &Reference, template: &Value, pods: &Shares) {
        if let Some(total) = count(at(template, MAX_DISRUPTED)).filter(|total| *total > 0) {
            self.set_at_least_one(MAX_DISRUPTED, shares::divide(key, total, pods), pods);
        }
        if let Some(total) = count(at(template, MIN_AVAILABLE)) {
            let all: i64 = pods.values().sum();
            let minimums = if total >= all {
                shares::divide(key, total, pods)
            } else {
                let spares = self.at_least_one("minAvailable", shares::divide(key, all - total, pods), pods);
                spares.into_iter().map(|(cluster, spare)| (cluster, (pods[cluster] - spare).max(0))).collect()
            };
            self.set(MIN_AVAILABLE, minimums);
        }
    }

    fn set_at_least_one(&mut self, path: &'static [&'static str], shares: Shares, pods: &Shares) {
        let shares = self.at_least_one("maxUnavailable", shares, pods);
        self.set(path, shares);
    }

    /// Gives each cluster one, at the cost of those that have most while any has more than one.
    fn at_least_one<'a>(&mut self, field: &'static str, mut shares: Shares<'a>, pods: &Shares) -> Shares<'a> {
        let lacking = shares.iter().filter(|(cluster, share)| **share == 0 && pods[**cluster] > 0).count();
        shares.values_mut().for_each(|share| *share = (*share).max(1));
        for _ in 0..lacking {
            match shares.values_mut().filter(|share| **share > 1).max() {
                Some(largest) => *largest -= 1,
                None => {
                    self.raised.push(field);
                    break;
                }
            }
        }
        shares
    }

    fn set(&mut self, path: &'static [&'static str], shares: Shares) {
        self.fields.push((path, shares.into_iter().map(|(cluster, share)| (cluster.to_owned(), share)).collect()));
    }
}

/// A percentage of a rollout strategy, which is 25 where it is left out.
fn percent(value: &Value) -> i64 {
    value.as_str().and_then(|text| text.trim_end_matches('%').parse().ok()).unwrap_or(25)
}
