use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

const FIELDS: [(&str, &str); 5] = [
    ("cluster", "/metadata/name"),
    ("region", "/spec/region"),
    ("zone", "/spec/zones/0"),
    ("provider", "/spec/provider"),
    ("rack", "/metadata/labels/rack"),
];

struct Case {
    hub: Hub,
    clusters: Vec<Value>,
    /// Where a cluster's group is found, and the bounds.
    rules: Vec<(&'static str, usize, usize)>,
    is_divided: bool,
    is_limited_by_capacity: bool,
}

impl Case {
    fn random(random: &mut Rng) -> Self {
        let names = &["a", "b", "c", "d", "e", "f"][..random.usize(1..=6)];
        let weights: Vec<_> = names.iter().map(|name| (*name, random.i64(1..10))).collect();
        let strategy = random.usize(0..4);
        let mut placement = [json!({}), weighted(&weights), dynamic(), aggregated()][strategy].clone();
        let (mut rules, mut constraints) = (Vec::new(), Vec::new());
        for (field, pointer) in FIELDS {
            let fewest = random.usize(1..=3);
            let most = fewest + random.usize(0..3);
            if random.u8(0..4) == 0 {
                let by = if field == "rack" { "spreadByLabel" } else { "spreadByField" };
                constraints.push(json!({by: field, "minGroups": fewest, "maxGroups": most}));
                rules.push((pointer, fewest, most));
            }
        }
        placement["spreadConstraints"] = constraints.into();
        let mut hub = Hub::new(&[], 0, placement);
        let mut clusters = Vec::new();
        for name in names {
            let [region, zone, provider, rack] = [(); 4].map(|()| random.u8(0..4).to_string());
            let place = json!({"metadata": {"labels": {"rack": rack}}, "spec": {"region": region, "zones": [zone], "provider": provider}});
            clusters.push(merged(cluster(name, random.i64(0..25)), place));
            hub.put(clusters.last().unwrap());
        }
        Self { hub, clusters, rules, is_divided: strategy > 0, is_limited_by_capacity: strategy > 1 }
    }

    fn shares(&self) -> BTreeMap<String, i64> {
        self.hub.typed().spec.clusters.into_iter().map(|target| (target.name, target.replicas.into())).collect()
    }

    fn room(cluster: &Value) -> i64 {
        cluster["status"]["resourceSummary"]["allocatable"]["cpu"].as_i64().unwrap()
    }

    /// Whether giving each of these clusters something can place `replicas` within the rules.
    fn allows(&self, chosen: &[&Value], replicas: i64) -> bool {
        let most_clusters = if self.is_divided { replicas as usize } else { usize::MAX };
        let is_spread = self.rules.iter().all(|(pointer, fewest, most)| {
            let groups: BTreeSet<_> = chosen.iter().map(|cluster| cluster.pointer(pointer).unwrap().as_str()).collect();
            (most_clusters.min(*fewest)..=*most).contains(&groups.len())
        });
        let rooms = || chosen.iter().map(|cluster| Self::room(cluster));
        let has_room =
            !self.is_limited_by_capacity || (rooms().all(|room| room > 0) && rooms().sum::<i64>() >= replicas);
        is_spread && has_room && (1..=most_clusters).contains(&chosen.len())
    }

    /// Tries every set of clusters that includes `kept`.
    fn is_possible(&self, replicas: i64, kept: &BTreeMap<String, i64>) -> bool {
        (1..1_usize << self.clusters.len()).any(|set| {
            let chosen: Vec<_> =
                (0..self.clusters.len()).filter(|at| set >> at & 1 == 1).map(|at| &self.clusters[at]).collect();
            let held: Vec<_> = chosen.iter().map(|c| kept.get(c["metadata"]["name"].as_str().unwrap())).collect();
            let least: i64 = held.iter().map(|held| held.copied().unwrap_or(1)).sum();
            held.iter().flatten().count() == kept.len()
                && (!self.is_divided || least <= replicas)
                && self.allows(&chosen, replicas)
        })
    }
}

/// Each step of [`Hub`] also checks that deciding twice, explaining and replaying change nothing.
#[test]
fn replicas_add_up_constraints_hold_and_growth_shrinks_no_cluster() {
    let mut placed = 0;
    for seed in 0..200 {
        let random = &mut Rng::with_seed(seed);
        let mut case = Case::random(random);
        for _ in 0..3 {
            let (before, replicas) = (case.shares(), random.i64(1..30));
            case.hub.scale(replicas);
            let shares = case.shares();
            if case.hub.condition("Scheduled").reason != "Success" {
                assert_eq!(shares, before, "seed {seed}: a failure moves nothing");
                let has_groups_to_spare = case.rules.iter().all(|(_, fewest, _)| *fewest as i64 <= replicas);
                assert!(!has_groups_to_spare || !case.is_possible(replicas, &BTreeMap::new()), "seed {seed}: it fits");
                continue;
            }
            placed += 1;
            let share =
                |cluster: &Value| shares.get(cluster["metadata"]["name"].as_str().unwrap()).copied().unwrap_or(0);
            let chosen: Vec<_> = case.clusters.iter().filter(|cluster| share(cluster) > 0).collect();
            assert!(case.allows(&chosen, replicas), "seed {seed}: {shares:?}");
            assert!(
                !case.is_limited_by_capacity || chosen.iter().all(|cluster| share(cluster) <= Case::room(cluster)),
                "seed {seed}"
            );
            let total = if case.is_divided { replicas } else { replicas * shares.len() as i64 };
            assert_eq!(shares.values().sum::<i64>(), total, "seed {seed}");
            if replicas >= before.values().sum() && case.is_possible(replicas, &before) {
                let kept = |(name, held): (&String, &i64)| shares.get(name).is_some_and(|share| share >= held);
                assert!(before.iter().all(kept), "seed {seed}: {before:?} became {shares:?}");
            }
        }
    }
    assert!(placed > 200, "only {placed} cases were placed");
}
