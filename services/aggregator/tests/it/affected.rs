//! Which changes of the fleet concern the aggregator.

use fleetwake_aggregator::SERVICE;
use fleetwake_events::Affected;
use fleetwake_schemas::Kind;

use crate::scene::Scene;

#[test]
fn a_cluster_enqueues_keys_only_when_it_is_lost_or_back() {
    let mut scene = Scene::new();
    for (ready, expected) in [
        ("True", None),
        ("True", None),
        ("False", Some(Affected::Cluster("m1".into()))),
        ("Unknown", None),
        ("True", Some(Affected::Waiting)),
    ] {
        let change = scene.set_ready("m1", ready);
        assert_eq!((SERVICE.affected)(&change, &scene.fleet), Vec::from_iter(expected), "{ready}");
    }
}

#[test]
fn a_customization_enqueues_its_kind_only_for_scripts_that_the_aggregator_runs() {
    let mut scene = Scene::new();
    scene.customize("retention", "a");
    let deployments = Affected::Kind { kind: Kind::new("apps/v1", "Deployment"), namespace: String::new() };
    for (field, expected) in [("healthInterpretation", None), ("statusAggregation", Some(deployments))] {
        let change = scene.customize(field, "b");
        assert_eq!((SERVICE.affected)(&change, &scene.fleet), Vec::from_iter(expected), "{field}");
    }
}
