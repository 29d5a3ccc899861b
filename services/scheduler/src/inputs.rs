//! The record from which a placement can be decided again, long after the fleet has changed.

use std::{borrow::Cow, ptr};

use fleetwake_events::reservation::Reservation;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, Cluster, Time,
    cluster::{GradeCount, ResourceModel},
    condition::Truth,
    placement::{ClusterAffinity, Placement},
    taint::{NO_EXECUTE, NO_SCHEDULE, Taint},
};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    candidate::Survey, company::Holders, filter, outage, peers::Peer, reports, request::Request, spread,
    stuck::Overdue, taints,
};

/// Version 1 held each cluster's resources, where version 2 holds how many more replicas fit.
pub const VERSION: u64 = 2;

#[derive(Serialize, Deserialize)]
pub struct Inputs<'a> {
    pub now: Timestamp,
    pub binding: Cow<'a, Binding>,
    pub peers: Cow<'a, [Peer]>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub holders: Option<Cow<'a, Holders>>,
    #[serde(default, skip_serializing_if = "Overdue::is_empty")]
    pub overdue: Overdue,
    #[serde(rename = "own_promise")]
    pub own_reservation: Option<Cow<'a, Reservation>>,
    pub clusters: Vec<Member<'a>>,
}

type Whereabouts<'a> = (Cow<'a, str>, Cow<'a, str>, Cow<'a, [String]>);

/// What the decision read of one cluster. There is one for each, so names are short and the usual case is left out.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Member<'a> {
    #[serde(rename = "n")]
    pub name: Cow<'a, str>,
    /// The labels that the placement mentions.
    #[serde(rename = "l", skip_serializing_if = "Vec::is_empty")]
    pub labels: Vec<(Cow<'a, str>, Cow<'a, str>)>,
    /// Provider, region and zones, if the placement looks at them.
    #[serde(rename = "w", skip_serializing_if = "Option::is_none")]
    pub whereabouts: Option<Whereabouts<'a>>,
    #[serde(rename = "t", skip_serializing_if = "<[_]>::is_empty")]
    pub taints: Cow<'a, [Taint]>,
    #[serde(rename = "x", skip_serializing_if = "Option::is_none")]
    pub trouble: Option<Trouble>,
    /// When it became ready, if that was while the binding waited.
    #[serde(rename = "r", skip_serializing_if = "Option::is_none")]
    pub returned: Option<Time>,
    /// How many more replicas fit.
    #[serde(rename = "f", skip_serializing_if = "Option::is_none")]
    pub free: Option<i64>,
    /// Version 1: for each resource that a replica needs, in order of name and in billionths, what is unused.
    #[serde(rename = "u", skip_serializing)]
    pub unused: Vec<i128>,
    /// Version 1: the same for what other bindings have reserved.
    #[serde(rename = "p", skip_serializing)]
    pub reserved: Vec<i128>,
    /// Version 1: the grades of nodes, and how many each has.
    #[serde(rename = "m", skip_serializing)]
    pub model: Option<(Vec<ResourceModel>, Vec<GradeCount>)>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Trouble {
    pub ready: Option<Truth>,
    pub serves: bool,
    pub deleted: bool,
}

pub const SOUND: Trouble = Trouble { ready: Some(Truth::True), serves: true, deleted: false };

/// The inputs as JSON text: a tree of values for each cluster would cost more than the decision.
pub fn record<'a>(request: &Request<'a>, survey: &Survey) -> Value {
    let (keys, is_geographic) = mentioned(request.placement);
    let mut candidates = survey.candidates.iter().peekable();
    let member = |cluster: &'a Cluster| {
        let candidate = candidates.next_if(|candidate| ptr::eq(candidate.cluster, cluster));
        let serves = candidate.is_some() || filter::serves(request, cluster);
        let surplus = reports::surplus(request.binding, &cluster.metadata.name);
        let measured = candidate
            .filter(|_| survey.is_measured && request.start.is_none())
            .map(|candidate| (candidate.free - surplus).max(0));
        let free = request.gauge.has_pods().then(|| measured.unwrap_or_else(|| request.gauge.free(cluster)));
        let (taints, returned) = (taints_in_effect(request, cluster), outage::return_during_wait(request, cluster));
        Member { free, taints, returned, ..Member::of(cluster, serves, &keys, is_geographic) }
    };
    let inputs = Inputs {
        now: request.ctx.now,
        binding: Cow::Borrowed(request.binding),
        peers: request.peers.into(),
        holders: request.company.known().map(Cow::Borrowed),
        overdue: request.overdue.clone(),
        own_reservation: request.gauge.own().map(Cow::Borrowed),
        clusters: request.ctx.fleet.clusters.values().map(AsRef::as_ref).map(member).collect(),
    };
    let mut record = json!({"v": VERSION});
    record["json"] = serde_json::to_string(&inputs).unwrap_or_default().into();
    record
}

/// A replay has no taint policies, so a taint from an outage is recorded with the effect and time that apply now.
fn taints_in_effect<'a>(request: &Request, cluster: &'a Cluster) -> Cow<'a, [Taint]> {
    let all = &cluster.spec.taints;
    let is_idle = |taint: &Taint| taint.effect == NO_EXECUTE && taints::is_left_over(taint, cluster, request.ctx.fleet);
    let start = |taint: &Taint| taints::tolerated_from(taint, cluster, request.ctx.fleet);
    if !all.iter().any(|taint| is_idle(taint) || start(taint) != taint.time_added) {
        return all.into();
    }
    let is_tolerated = |taint: &Taint| request.placement.cluster_tolerations.iter().any(|it| it.tolerates(taint));
    let effect = |taint: &Taint| if is_idle(taint) { NO_SCHEDULE.to_owned() } else { taint.effect.clone() };
    let counted = all.iter().filter(|taint| !is_idle(taint) || !is_tolerated(taint));
    counted.map(|taint| Taint { effect: effect(taint), time_added: start(taint), ..taint.clone() }).collect()
}

/// The label keys that a placement mentions, and whether it looks at providers, regions or zones.
fn mentioned(placement: &Placement) -> (Vec<&str>, bool) {
    let terms = placement.cluster_affinities.iter();
    let terms = terms.flat_map(|t| t.overflow_affinities.iter().map(|more| &more.clusters).chain([&t.clusters]));
    let weights = placement.replica_scheduling.iter().flat_map(|rule| &rule.weight_preference);
    let weights = weights.flat_map(|by| &by.static_weight_list).map(|entry| &entry.target_cluster);
    let affinities: Vec<&ClusterAffinity> = placement.cluster_affinity.iter().chain(terms).chain(weights).collect();
    let selectors = affinities.iter().flat_map(|affinity| &affinity.label_selector);
    let keys = selectors.flat_map(|s| s.match_labels.keys().chain(s.match_expressions.iter().map(|test| &test.key)));
    let rules = &placement.spread_constraints;
    let mut keys: Vec<_> = keys.chain(rules.iter().map(|rule| &rule.spread_by_label)).map(String::as_str).collect();
    keys.sort_unstable();
    keys.dedup();
    let by_field = affinities.iter().any(|affinity| affinity.field_selector.is_some());
    (keys, by_field || !rules.iter().all(spread::is_by_cluster))
}

impl<'a> Member<'a> {
    fn of(cluster: &'a Cluster, serves: bool, keys: &[&'a str], is_geographic: bool) -> Self {
        let Cluster { metadata, spec, .. } = cluster;
        let ready = cluster.readiness().map(|ready| ready.status);
        let trouble = Trouble { ready, serves, deleted: metadata.is_terminating() };
        Self {
            name: metadata.name.as_str().into(),
            labels: keys.iter().filter_map(|key| Some(((*key).into(), metadata.label(key)?.into()))).collect(),
            whereabouts: is_geographic
                .then(|| (spec.provider.as_str().into(), spec.region.as_str().into(), spec.all_zones().into())),
            trouble: (trouble != SOUND).then_some(trouble),
            ..Self::default()
        }
    }
}
