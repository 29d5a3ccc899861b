//! A template's life, from the hub to the members and back.

use fleetwake_json::json;

use crate::rig::*;

#[tokio::test]
async fn deployment_is_divided_reported_edited_repaired_and_removed() {
    let rig = Rig::start().await;
    let _engines = rig.run_split().await;
    let web = rig.deployment("web", 3, "app:1");
    rig.apply(&[&rig.policy("web", &[&web], weighted(&[("member1", 2), ("member2", 1)])), &web]).await;
    rig.reaches(&web, REPLICAS, json!({"member1": 2, "member2": 1})).await;
    rig.rolled_out(&web, 3).await;
    let uids = rig.across(&web, UID).await;

    rig.stand_in.hold("member2", &rig.ns).unwrap();
    rig.apply(&[&rig.deployment("web", 6, "app:2")]).await;
    rig.reaches(&web, IMAGE, each(&MEMBERS[..2], "app:2")).await;
    rig.settle().await;
    let stored = rig.hub().get(&web).await.unwrap().unwrap();
    assert_ne!(
        stored["status"]["observedGeneration"], stored["metadata"]["generation"],
        "member2 has not seen the edit"
    );
    rig.stand_in.release("member2", &rig.ns).unwrap();
    rig.rolled_out(&web, 6).await;

    rig.member("member1").patch(&web, &json!({"spec": {"replicas": 9}})).await.unwrap();
    rig.reaches(&web, REPLICAS, json!({"member1": 4, "member2": 2})).await;
    assert_eq!(rig.across(&web, UID).await, uids);

    let invalid = json!({"plaintext": [{"operator": "add", "path": "/spec/minReadySeconds", "value": -1}]});
    let rules = json!({"spec": {"overrideRules": [{"overriders": invalid}]}});
    rig.apply(&[&rig.object(POLICY_API, "OverridePolicy", "invalid", rules)]).await;
    let is_refused = async || rig.bindings().await[0]["status"].to_string().contains("minReadySeconds");
    expect("the members' refusal", true, is_refused).await;
    rig.settle().await;
    rig.reports(&web, "/status/readyReplicas", json!(6)).await;

    rig.hub().delete(&web).await.unwrap();
    rig.leaves_nothing(&web).await;
}

#[tokio::test]
async fn invalid_policy_names_its_field_and_the_last_good_placement_stays() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let web = rig.deployment("web", 2, "app:1");
    rig.apply(&[&rig.policy("web", &[&web], on(&["member1"])), &web]).await;
    let uids = rig.placed(&web, &["member1"]).await;

    for (placement, field) in [
        (weighted(&[("member2", 0)]), "staticWeightList[0].weight"),
        (json!({"spreadConstraints": [{"minGroups": 3, "maxGroups": 2}]}), "spreadConstraints[0]"),
    ] {
        let refusal = rig.hub().apply(&rig.policy("web", &[&web], placement)).await.unwrap_err().to_string();
        assert!(refusal.contains(field), "{refusal}");
    }
    let by_colour = json!({"clusterAffinity": {"fieldSelector": {"matchExpressions": [{"key": "colour", "operator": "In", "values": ["red"]}]}}});
    let policy = rig.policy("web", &[&web], by_colour);
    rig.apply(&[&policy]).await;
    rig.reports(&policy, "/status/conditions/0/status", json!("False")).await;
    let stored = rig.hub().get(&policy).await.unwrap().unwrap();
    assert!(stored["status"]["conditions"][0]["message"].as_str().unwrap().contains("fieldSelector"), "{stored}");
    rig.settle().await;
    assert_eq!(rig.across(&web, UID).await, uids);

    rig.apply(&[&rig.policy("web", &[&web], on(&["member2"]))]).await;
    rig.placed(&web, &["member2"]).await;
}

#[tokio::test]
async fn members_refusal_shows_on_the_binding_and_a_recreated_template_replaces_an_immutable_copy() {
    let rig = Rig::start().await;
    let engine = rig.run_all().await;
    let mut frozen = rig.config_map("frozen", "1");
    rig.apply(&[&rig.policy("all", &[&frozen], on(&["member1"])), &frozen]).await;
    let uids = rig.placed(&frozen, &["member1"]).await;
    rig.member("member1").patch(&frozen, &json!({"immutable": true})).await.unwrap();
    frozen = rig.config_map("frozen", "2");
    rig.apply(&[&frozen]).await;
    let says_why = async || {
        rig.bindings().await[0]["status"]["aggregatedStatus"][0]["appliedMessage"]
            .to_string()
            .contains("field is immutable")
    };
    expect("the member's words on the binding", true, says_why).await;
    assert_eq!(rig.across(&frozen, UID).await, uids);

    engine.process.terminate(PATIENCE).await.unwrap();
    rig.hub().delete(&frozen).await.unwrap();
    rig.apply(&[&rig.config_map("frozen", "3")]).await;
    let _engine = rig.run_all().await;
    rig.reaches(&frozen, "/data/key", json!({"member1": "3"})).await;
}
