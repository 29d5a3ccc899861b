//! `plan --live` against what then really happens.

use fleetwake_json::{Value, json};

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
    rig.placed(&web, &["member1", "member2"]).await;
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

#[tokio::test]
async fn live_plan_shows_what_a_server_side_apply_removes_and_what_stays_for_its_data() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let claim = |class: &str| {
        let spec = json!({"storageClassName": class, "accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        rig.object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}))
    };
    let (plain, data) = (rig.deployment("web", 2, "app:1"), claim("fast"));
    let mut web = plain.clone();
    web["spec"]["template"]["spec"]["volumes"] =
        json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let policy = |member: &str| {
        let mut policy = rig.policy("web", &[&web], on(&[member]));
        policy["spec"]["propagateDeps"] = true.into();
        policy
    };
    rig.apply(&[&policy("member1"), &data, &web]).await;
    rig.rolled_out(&web, 2).await;
    let first = rig.placed(&data, &["member1"]).await;

    let mut invalid = web.clone();
    invalid["spec"]["minReadySeconds"] = (-1).into();
    for (file, exit_code, parts) in [
        (&plain, 3, &["-      volumes:", "keep the data on member1"][..]),
        (&claim("slow"), 3, &["re-create PersistentVolumeClaim", "delete with its data and create again on member1"]),
        (&invalid, 4, &["the hub refuses it", "minReadySeconds"]),
        (&policy("member2"), 3, &["2 to create, 0 to change, 1 to delete, 1 to keep"]),
    ] {
        let (code, text) = plan(&rig, &[file]).await;
        assert!(code == Some(exit_code) && parts.iter().all(|part| text.contains(part)), "{code:?}: {text}");
    }

    rig.apply(&[&policy("member2")]).await;
    rig.placed(&web, &["member2"]).await;
    let explained = async || rig.stdout(&["explain", "pvc/data", "-n", &rig.ns]).await.contains("member1  DataKept");
    expect("the kept claim in explain", true, explained).await;
    assert_eq!(rig.placed(&data, &["member1", "member2"]).await["member1"], first["member1"]);
}
