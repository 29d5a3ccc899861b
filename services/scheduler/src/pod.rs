//! Which nodes one pod fits on, and how many times, by kube-scheduler's filters.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use fleetwake_events::nodes::{Column, Count, LANES, NAME_KEY, Nodes, Pool, Token, token, units_needed};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Quantity, RefHash, Resources,
    binding::ReplicaRequirements,
    json::Untyped,
    pod_rules::Exclusion,
    selector::Requirement,
    taint::{Taint, Toleration},
};
use serde::Deserialize;

/// The available capacity for an object that requests no resources.
pub const UNLIMITED: i64 = i32::MAX as i64;
/// The resource of which every replica takes one.
pub const PODS: &str = "pods";

/// What a pod takes, `pods` included.
pub fn requests(requirements: Option<&ReplicaRequirements>) -> Resources {
    let requests = requirements.iter().flat_map(|needs| &needs.resource_request);
    let mut needs: Resources =
        requests.filter(|(_, amount)| amount.is_positive()).map(|(name, amount)| (name.clone(), *amount)).collect();
    needs.insert(PODS.to_owned(), Quantity::units(1));
    needs
}

/// What a pod asks of a node.
pub struct Pod {
    /// In kube-scheduler's units. None is zero.
    pub needs: Vec<(String, i64)>,
    selector: Vec<Test>,
    /// The terms of its required affinity, of which one must hold.
    terms: Option<Vec<Vec<Test>>>,
    tolerations: Vec<Toleration>,
    pub exclusions: Vec<Exclusion>,
    digest: RefHash,
}

/// The first filter that a node fails, in their order, or else how the pod fits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Selector,
    Affinity,
    Taints,
    /// Another pod has one of its exclusions there.
    Excluded,
    /// It has too little of this entry of `needs`.
    Lacks(usize),
    /// Its resources would fit this many times.
    Fits(i64),
}

/// Some nodes that are alike.
pub struct Row<'a> {
    pub size: i64,
    pub free: &'a [i64],
    pub verdict: Verdict,
}

struct Test {
    key: String,
    operator: String,
    values: Vec<Token>,
    /// The number that `Gt` and `Lt` compare with.
    bound: Option<i64>,
}

impl Test {
    fn new(key: &str, operator: &str, values: &[String]) -> Self {
        let bound = if let [value] = values { value.parse().ok() } else { None };
        let values = values.iter().map(|value| token(value)).collect();
        Self { key: key.to_owned(), operator: operator.to_owned(), values, bound }
    }

    fn holds(&self, value: Option<Token>) -> bool {
        let is_listed = value.is_some_and(|value| self.values.contains(&value));
        let numbers = value.filter(|value| *value >= 0).zip(self.bound);
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed && !self.values.is_empty(),
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            "Gt" => numbers.is_some_and(|(value, bound)| value > bound),
            "Lt" => numbers.is_some_and(|(value, bound)| value < bound),
            _ => false,
        }
    }
}

/// The tests of one term. As in Kubernetes, a term that is empty or malformed matches no node.
fn tests_of(term: &Value) -> Option<Vec<Test>> {
    let mut tests = Vec::new();
    for (field, is_name) in [("matchExpressions", false), ("matchFields", true)] {
        for test in term[field].items() {
            let test = Requirement::deserialize(test).ok().filter(|test| !is_name || test.key == "metadata.name")?;
            tests.push(Test::new(if is_name { NAME_KEY } else { &test.key }, &test.operator, &test.values));
        }
    }
    Some(tests).filter(|tests| !tests.is_empty())
}

impl Pod {
    pub fn new(requirements: Option<&ReplicaRequirements>, exclusions: &[Exclusion]) -> Self {
        let claim = requirements.and_then(|needs| needs.node_claim.as_ref());
        let in_units = |(name, amount): (String, Quantity)| {
            let units = units_needed(&name, amount);
            (name, units)
        };
        let needs: Vec<_> = requests(requirements).into_iter().map(in_units).collect();
        let labels = claim.iter().flat_map(|claim| &claim.node_selector);
        let affinity = claim.and_then(|claim| claim.hard_node_affinity.as_ref());
        Self {
            selector: labels.map(|(key, value)| Test::new(key, "In", std::slice::from_ref(value))).collect(),
            terms: affinity.map(|it| it["nodeSelectorTerms"].items().iter().filter_map(tests_of).collect()),
            tolerations: claim.map(|claim| claim.tolerations.clone()).unwrap_or_default(),
            exclusions: exclusions.to_vec(),
            digest: RefHash::of_bytes(&serde_json::to_vec(&(&needs, claim, exclusions)).unwrap_or_default()),
            needs,
        }
    }

    /// How many times it fits on these nodes.
    pub fn count(&self, nodes: &Nodes) -> Arc<Count> {
        nodes.counted(self.digest, || {
            let mut open = nodes.table().sizes.clone();
            self.filter(nodes, |rows, _| open[rows].fill(0.0));
            let most = if self.exclusions.is_empty() { UNLIMITED } else { self.domains(nodes) };
            Count { by_limit: self.fill(nodes, open), most }
        })
    }

    /// Each need, with the place of its resource among a row's amounts.
    pub fn places(&self, nodes: &Nodes) -> Vec<(Option<usize>, i64)> {
        self.needs.iter().map(|(resource, need)| (nodes.place_of(resource), *need)).collect()
    }

    /// Each row with its verdict, in the order of [`Nodes::rows`].
    pub fn judge<'n>(&self, nodes: &'n Nodes) -> Vec<Row<'n>> {
        let needs = self.places(nodes);
        let by_resources = |(pool, row): (&'n Pool, usize)| {
            let free = nodes.free(pool, row);
            Row { size: pool.sizes[row], free, verdict: fit(&needs, free) }
        };
        let mut all: Vec<_> = nodes.rows().map(by_resources).collect();
        self.filter(nodes, |rows, failed| all[rows].iter_mut().for_each(|row| row.verdict = failed.min(row.verdict)));
        all
    }

    /// Names the rows that fail a filter other than that of resources. A row may fail several.
    fn filter(&self, nodes: &Nodes, mut refuse: impl FnMut(Range<usize>, Verdict)) {
        let columns = |tests: &[Test]| tests.iter().map(|test| nodes.column(&test.key)).collect::<Vec<_>>();
        let of_selector = columns(&self.selector);
        let terms: Option<Vec<_>> = self.terms.as_ref().map(|terms| terms.iter().map(|it| (it, columns(it))).collect());
        let mut used = terms.iter().flatten().flat_map(|(_, columns)| columns).chain(&of_selector);
        let tells_rows_apart = used.any(|column| matches!(column, Column::Own(_)));
        let is_tolerated = |taint: &Taint| self.tolerations.iter().any(|toleration| toleration.tolerates(taint));
        let mut first = 0;
        for pool in &nodes.pools {
            let is_tainted = !pool.taints.iter().all(is_tolerated);
            // Otherwise the first row answers for its whole pool.
            let span = if tells_rows_apart { 1 } else { pool.sizes.len().max(1) };
            for row in (0..pool.sizes.len()).step_by(span) {
                let pass = |tests: &[Test], columns: &[Column]| {
                    let mut values = tests.iter().zip(columns).map(|(test, at)| (test, nodes.label(pool, row, *at)));
                    values.all(|(test, value)| value.is_some_and(|value| test.holds(value)))
                };
                let failed = if !pass(&self.selector, &of_selector) {
                    Verdict::Selector
                } else if terms.as_ref().is_some_and(|terms| !terms.iter().any(|(tests, at)| pass(tests, at))) {
                    Verdict::Affinity
                } else if is_tainted {
                    Verdict::Taints
                } else {
                    continue;
                };
                refuse(first + row..first + row + span, failed);
            }
            first += pool.sizes.len();
        }
        for exclusion in &self.exclusions {
            let (holders, domains) = (nodes.holding(&exclusion.id), domain_of_each(nodes, exclusion));
            let held = domains.iter().zip(&holders).filter(|(_, has)| **has);
            let taken: BTreeSet<_> = held.filter_map(|(domain, _)| *domain).collect();
            for (row, (domain, has)) in domains.iter().zip(holders).enumerate() {
                if has || domain.is_some_and(|domain| taken.contains(&domain)) {
                    refuse(row..row + 1, Verdict::Excluded);
                }
            }
        }
    }

    /// How many nodes it fits on, or how many domains where an exclusion leaves fewer.
    fn domains(&self, nodes: &Nodes) -> i64 {
        let rows = self.judge(nodes);
        let fitting = || rows.iter().enumerate().filter(|(_, row)| matches!(row.verdict, Verdict::Fits(_)));
        let wider = self.exclusions.iter().filter(|it| !it.topology_key.is_empty()).map(|exclusion| {
            let domains = domain_of_each(nodes, exclusion);
            BTreeSet::from_iter(fitting().map(|(row, _)| domains[row])).len() as i64
        });
        wider.fold(fitting().map(|(_, row)| row.size).sum(), i64::min)
    }

    /// [`Count::by_limit`], where `open` has the nodes of each row that pass the filters.
    ///
    /// It is [`fit`] for all rows at once. A placement of a pod that is new to the cache spends most of its time here,
    /// so the loops have no branch and no division, and the compiler can vectorize them.
    fn fill(&self, nodes: &Nodes, mut open: Vec<f64>) -> Vec<i64> {
        /// A sum with this has no bits for a fraction, so to add it is to round.
        const ROUNDER: f64 = (3_u64 << 51) as f64;
        let column = |(resource, need): &(String, i64)| {
            Some((&nodes.table().free[nodes.place_of(resource)?], 1.0 / *need as f64))
        };
        let Some(columns) = self.needs.iter().map(column).collect::<Option<Vec<_>>>() else {
            return vec![0; self.needs.len()];
        };
        // Half a unit more keeps the quotient off every whole number, and half less then rounds it down.
        let times = |free: f64, per_unit: f64| (free + 0.5) * per_unit - 0.5 + ROUNDER;
        let mut least = vec![f64::MAX; open.len()];
        for (free, per_unit) in &columns {
            for (least, free) in least.iter_mut().zip(*free) {
                let times = times(*free, *per_unit);
                *least = if times < *least { times } else { *least };
            }
        }
        let limited_by = |(free, per_unit): (&Vec<f64>, f64)| {
            let mut sums = [0.0; LANES];
            let rows = least.as_chunks::<LANES>().0.iter().zip(free.as_chunks::<LANES>().0);
            for ((least, free), open) in rows.zip(open.as_chunks_mut::<LANES>().0) {
                for lane in 0..LANES {
                    let nodes = if times(free[lane], per_unit) == least[lane] { open[lane] } else { 0.0 };
                    sums[lane] += nodes * (least[lane] - ROUNDER);
                    open[lane] -= nodes;
                }
            }
            (sums.iter().sum::<f64>() as i64).min(UNLIMITED)
        };
        columns.into_iter().map(limited_by).collect()
    }
}

/// Row by row, the value of the exclusion's topology key.
fn domain_of_each(nodes: &Nodes, exclusion: &Exclusion) -> Vec<Option<Token>> {
    let column = nodes.column(&exclusion.topology_key);
    nodes.rows().map(|(pool, row)| nodes.label(pool, row, column).flatten()).collect()
}

/// How a pod with these [places](Pod::places) fits in what is free on one node.
pub fn fit(needs: &[(Option<usize>, i64)], free: &[i64]) -> Verdict {
    let mut times = UNLIMITED;
    for (index, (place, need)) in needs.iter().enumerate() {
        let free = place.and_then(|place| free.get(place)).copied().unwrap_or(0);
        if free < *need {
            return Verdict::Lacks(index);
        }
        times = times.min(free / need);
    }
    Verdict::Fits(times)
}
