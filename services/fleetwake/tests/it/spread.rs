//! Spread constraints bind divided results.

use fleetwake_json::json;
use fleetwake_sandbox::Capacity;

use crate::rig::*;

#[tokio::test]
async fn tiny_cluster_beside_a_huge_one_gets_a_replica_under_every_strategy() {
    let rig = Rig::start().await;
    rig.stand_in.resize("member2", &Capacity::new("1", "4Gi", 110)).await.unwrap();
    let _engine = rig.run_all().await;
    rig.reports(&cluster("member2"), "/status/resourceSummary/allocatable/cpu", json!("1")).await;
    for (name, scheduling) in [
        ("static", weighted(&[("member1", 9), ("member2", 1)])["replicaScheduling"].take()),
        ("dynamic", json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}})),
        ("aggregated", json!({"replicaDivisionPreference": "Aggregated"})),
    ] {
        let (app, mut placement) = (rig.deployment(name, 3, "app:1"), on(&MEMBERS[..2]));
        placement["replicaScheduling"] = scheduling;
        placement["spreadConstraints"] = json!([{"spreadByField": "cluster", "minGroups": 2}]);
        let mut policy = rig.policy(name, &[&app], placement);
        policy["spec"]["resourceSelectors"][0]["name"] = json!(name);
        rig.apply(&[&policy, &app]).await;
        rig.reaches(&app, REPLICAS, json!({"member1": 2, "member2": 1})).await;
    }
}
