//! A template's life, from the hub to the members and back.

use serde_json::json;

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

    rig.hub().delete(&web).await.unwrap();
    rig.leaves_nothing(&web).await;
}
