//! `plan --live` against what then really happens.

use serde_json::{Value, json};

use crate::rig::*;

/// The exit code and output of a live plan of these objects.
async fn plan(rig: &Rig, objects: &[&Value]) -> (Option<i32>, String) {
    let file = rig.fleet.hub().kubeconfig().with_file_name(format!("{}.json", rig.ns));
    std::fs::write(&file, json!(objects).to_string()).unwrap();
    let output = rig.cli(&["plan", "--live", "--exit-code", "-f", file.to_str().unwrap()]).await;
    (output.status.code(), String::from_utf8([output.stdout, output.stderr].concat()).unwrap())
}

#[tokio::test]
async fn live_plan_foretells_a_change_without_writing() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let web = rig.deployment("web", 2, "app:1");
    let policy = rig.policy("web", &[&web], on(&["member1", "member2"]));
    rig.apply(&[&policy, &web]).await;
    rig.rolled_out(&web, 4).await;
    let before = rig.settle().await;
    assert_eq!(plan(&rig, &[&policy, &web]).await, (Some(0), "No changes.\n".to_owned()));

    let (web, policy) = (rig.deployment("web", 2, "app:2"), rig.policy("web", &[&web], on(&["member1", "member3"])));
    let (code, text) = plan(&rig, &[&policy, &web]).await;
    assert_eq!(code, Some(3), "{text}");
    for part in ["change on member1", "app:2", "create on member3", "delete on member2"] {
        assert!(text.contains(part), "{text}");
    }
    assert_eq!(plan(&rig, &[&rig.policy("web", &[&web], on(&["nowhere"]))]).await.0, Some(4));
    assert_eq!(rig.writes_since(&before).await, json!({}));

    rig.apply(&[&policy, &web]).await;
    rig.reaches(&web, IMAGE, each(&["member1", "member3"], "app:2")).await;
}
