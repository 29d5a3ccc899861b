//! Budgets of rollouts and of disruptions, divided as replicas are.

use fleetwake_json::{Value, json};
use fleetwake_schemas::{json::Untyped, keys::annotation};

use crate::hub::*;

const THREE: [(&str, i32); 3] = [("a", 2), ("b", 2), ("c", 2)];

fn numbers(hub: &Hub, pointer: &str) -> Vec<i64> {
    hub.across(pointer).items().iter().map(|number| number.as_i64().unwrap_or(-1)).collect()
}

fn sorted(hub: &Hub, pointer: &str) -> Vec<i64> {
    let mut numbers = numbers(hub, pointer);
    numbers.sort_unstable();
    numbers
}

fn rolling(budget: Value) -> Value {
    let mut web = deployment();
    web["spec"]["strategy"] = json!({"rollingUpdate": budget});
    web
}

#[test]
fn rollout_budgets_are_divided_and_percentages_stay() {
    for (budget, unavailable, surge, is_raised) in [
        (json!({"maxUnavailable": 1, "maxSurge": "25%"}), [0, 0, 1], [-1; 3], false),
        (json!({"maxUnavailable": 3, "maxSurge": 6}), [1; 3], [2; 3], false),
        (json!({"maxUnavailable": 1, "maxSurge": 0}), [0, 0, 1], [0, 1, 1], true),
        (json!({"maxUnavailable": 1, "maxSurge": "0%"}), [0, 0, 1], [0, 1, 1], true),
        (json!({"maxUnavailable": 0, "maxSurge": 1}), [0; 3], [1; 3], true),
        (json!({"maxUnavailable": "25%", "maxSurge": 1}), [-1; 3], [1; 3], true),
        (json!({"maxUnavailable": "50%", "maxSurge": 1}), [-1; 3], [0, 0, 1], false),
        (json!({"maxUnavailable": "25%", "maxSurge": "25%"}), [-1; 3], [-1; 3], false),
    ] {
        let hub = Hub::rendering(&rolling(budget.clone()), &THREE);
        let found =
            ["maxUnavailable", "maxSurge"].map(|it| sorted(&hub, &format!("/spec/strategy/rollingUpdate/{it}")));
        assert_eq!(found, [unavailable, surge], "{budget}");
        assert_eq!(hub.condition("BudgetRaised").is_object(), is_raised, "{budget}");
    }
}

#[test]
fn no_division_multiplies_what_may_go_down_or_leaves_a_copy_stuck() {
    let mut rng = fastrand::Rng::with_seed(11);
    for _ in 0..200 {
        let (unavailable, shares) = (rng.i64(0..6), ["a", "b", "c"].map(|name| (name, rng.i32(1..9))));
        let surge = rng.i64(i64::from(unavailable == 0)..4);
        let hub = Hub::rendering(&rolling(json!({"maxUnavailable": unavailable, "maxSurge": surge})), &shares);
        let [down, up] =
            ["maxUnavailable", "maxSurge"].map(|it| numbers(&hub, &format!("/spec/strategy/rollingUpdate/{it}")));
        assert_eq!(down.iter().sum::<i64>(), unavailable);
        assert!(down.iter().zip(&up).all(|(down, up)| down + up > 0), "{down:?} {up:?}");
    }
}

#[test]
fn disruption_budget_is_divided_like_the_pods_that_it_guards() {
    for (field, total, pods, want, is_raised) in [
        ("minAvailable", 3, [2, 2, 2], [1, 1, 1], false),
        ("minAvailable", 9, [6, 3, 3], [5, 2, 2], false),
        ("minAvailable", 2, [1, 1, 1], [0, 0, 0], true),
        ("minAvailable", 6, [4, 2, 0], [4, 2, 0], false),
        ("maxUnavailable", 6, [6, 3, 3], [3, 2, 1], false),
        ("maxUnavailable", 3, [20, 1, 1], [1, 1, 1], false),
        ("maxUnavailable", 1, [2, 2, 2], [1, 1, 1], true),
        ("maxUnavailable", 0, [2, 2, 2], [0, 0, 0], false),
    ] {
        let metadata = json!({"namespace": "shop", "name": "web"});
        let budget = json!({"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": {field: total}});
        let mut hub = Hub::bound(&budget, &[("a", 0), ("b", 0), ("c", 0)]);
        let shares = json!({"a": pods[0], "b": pods[1], "c": pods[2]}).to_string();
        hub.edit(&binding(), json!({"metadata": {"annotations": {annotation::POD_SHARES: shares}}}));
        hub.settle(&budget);
        let mut want = want.to_vec();
        want.sort_unstable();
        assert_eq!(sorted(&hub, &format!("/spec/{field}")), want, "{field} {total} of {pods:?}");
        assert_eq!(hub.condition("BudgetRaised").is_object(), is_raised, "{field} {total} of {pods:?}");
    }
}

#[test]
fn override_that_forbids_a_surge_leaves_its_copy_able_to_roll() {
    let web = rolling(json!({"maxUnavailable": 1, "maxSurge": "25%"}));
    let mut hub = Hub::bound(&web, &[("a", 1), ("b", 5)]);
    let change = json!({"path": "/spec/strategy/rollingUpdate/maxSurge", "operator": "replace", "value": 0});
    hub.put(override_policy("shop", "tight", json!({"plaintext": [change]})));
    hub.settle(&web);
    assert_eq!(numbers(&hub, "/spec/strategy/rollingUpdate/maxUnavailable"), [1, 1]);
}
