//! The fence against Karmada's leaders, and `migrate check`. The test itself renews the Leases.

use std::time::Duration;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::object;

use crate::rig::{Rig, expect, on};

/// Renews a Lease for as long as it is polled, with a clock that is years slow.
async fn lead(rig: &Rig, name: &str) -> ! {
    let mut lease = object("coordination.k8s.io/v1", "Lease", &rig.ns, name);
    for tick in 0_u32.. {
        let renewed = format!("2020-01-01T00:00:00.{tick:06}Z");
        lease["spec"] = json!({"holderIdentity": "karmada-0", "leaseDurationSeconds": 3, "renewTime": renewed});
        rig.apply(&[&lease]).await;
        tokio::time::sleep(Duration::from_millis(300)).await;
    }
    unreachable!("no test lasts that long")
}

#[tokio::test(flavor = "multi_thread")]
async fn fleetwake_never_runs_against_karmada_and_can_be_checked_beforehand() {
    let rig = Rig::start().await;
    let namespace = format!("--karmada-namespace={}", rig.ns);
    let refusal = async |services: &[&str]| {
        let output = rig.cli(&[&["run", &namespace], services].concat()).await;
        assert_eq!(output.status.code(), Some(1));
        String::from_utf8(output.stderr).unwrap()
    };
    let beside_manager = async {
        tokio::time::sleep(Duration::from_millis(500)).await;
        let said = refusal(&["all"]).await;
        assert!(said.contains("\"karmada-0\" renews the Lease") && said.contains("-execution,-workStatus"), "{said}");
        let said = refusal(&["executor", "--karmada-controllers=*,-execution"]).await;
        assert!(said.contains("the executor needs -workStatus"), "{said}");
        let stage = rig.spawn(&["watcher", "executor", &namespace, "--karmada-controllers=*,-execution,-workStatus"]);
        let scheduler = rig.spawn(&["scheduler", &namespace]);
        stage.ready().await;
        scheduler.ready().await;
    };
    tokio::select! { () = beside_manager => {}, never = lead(&rig, "karmada-controller-manager") => never }

    // The Lease stays behind, as it does when its holder is killed.
    let engine = rig.spawn(&["all", &namespace]);
    engine.ready().await;
    rig.members_ready().await;
    let settings = rig.config_map("settings", "old");
    rig.apply(&[&rig.policy("all", &[&settings], on(&["member1"])), &settings]).await;
    rig.placed(&settings, &["member1"]).await;
    let has_stopped = async || engine.process.log().contains("refusing to run the scheduler while Karmada's runs");
    tokio::select! { () = expect("the refusal", true, has_stopped) => {}, never = lead(&rig, "karmada-scheduler") => never }

    let check = async || {
        let output = rig.cli(&["migrate", "check", "-o", "json"]).await;
        (output.status.code(), serde_json::from_slice::<Value>(&output.stdout).unwrap())
    };
    let (code, report) = check().await;
    assert_eq!(code, Some(0), "{report:#}");
    rig.apply(&[&rig.config_map("settings", "new")]).await;
    let (code, report) = check().await;
    let apply = report["writes"].as_array().unwrap().iter().find(|write| write["verb"] == "apply").unwrap();
    assert_eq!((code, &apply["target"]["cluster"]), (Some(3), &json!("member1")));
    assert!(apply["diff"].as_array().unwrap().contains(&json!("+  key: new")), "{apply:#}");
    assert_eq!(rig.across(&settings, "/data/key").await, json!({"member1": "old"}));
}
