//! Members join and leave, and `dev` makes a fleet from nothing.

use base64::{Engine as _, engine::general_purpose::STANDARD};
use fleetwake_json::json;
use fleetwake_sandbox::{Fault, HttpProxy, Launch, Port, Signal, Workdir, has_condition, object};

use crate::rig::*;

const ACCOUNTS: &str = "karmada-cluster";

impl Rig {
    fn kubeconfig_flag(&self, member: &str) -> String {
        format!("--cluster-kubeconfig={}", self.fleet.member(member).unwrap().kubeconfig().display())
    }

    async fn join(&self, member: &str, flags: &[&str]) -> String {
        self.stdout(&[&["join", member, &self.kubeconfig_flag(member)], flags].concat()).await
    }

    async fn refuses(&self, args: &[&str], words: &str) {
        let output = self.cli(args).await;
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(!output.status.success() && message.contains(words), "{args:?}: {message}");
    }
}

#[tokio::test]
async fn members_join_once_and_leave_with_their_workloads_without_them_or_by_force() {
    let rig = Rig::start().await;
    for name in MEMBERS {
        rig.remove_by_force(&cluster(name)).await;
    }
    let described = ["--region=eu", "--zone=a,b", "--label=env=prod"];
    let (said, ..) = tokio::join!(rig.join("member1", &described), rig.join("member2", &[]), rig.join("member3", &[]));
    let credentials = |name| object("v1", "Secret", ACCOUNTS, name);
    let token = rig.hub().get(&credentials("member1")).await.unwrap().unwrap()["data"]["token"].take();
    let token = String::from_utf8(STANDARD.decode(token.as_str().unwrap()).unwrap()).unwrap();
    assert!(said.contains("its token expires at 2") && !said.contains(&token), "{said}");

    let first = rig.kubeconfig_flag("member1");
    let hub = format!("--cluster-kubeconfig={}", rig.fleet.hub().kubeconfig().display());
    rig.refuses(&["join", "Member_1", &first], "lower-case letters").await;
    rig.refuses(&["join", "twin", &first], "already joined as member1").await;
    rig.refuses(&["join", "itself", &hub], "is the hub itself").await;
    rig.refuses(&["unjoin", "member9"], "it has member1, member2, member3").await;
    rig.refuses(&["unjoin", "member2", &first], "another cluster than member2").await;

    // What a token controller would do. The repeat takes that token, and forgets nothing that the first join said.
    let account = object("v1", "ServiceAccount", ACCOUNTS, "karmada-member1");
    let issued =
        STANDARD.encode(rig.member("member1").service_account_token(ACCOUNTS, "karmada-member1").await.unwrap());
    rig.member("member1").patch(&credentials("karmada-member1"), &json!({"data": {"token": issued}})).await.unwrap();
    let before = rig.hub().get(&cluster("member1")).await.unwrap().unwrap();
    assert!(!rig.join("member1", &[]).await.contains("expires"));
    rig.reports(&credentials("member1"), "/data/token", json!(issued)).await;
    assert_eq!(rig.hub().get(&cluster("member1")).await.unwrap().unwrap(), before);
    let kept = json!([before["spec"]["region"], before["spec"]["zones"], before["metadata"]["labels"]]);
    assert_eq!(kept, json!(["eu", ["a", "b"], {"env": "prod"}]));

    let engine = rig.spawn(&["all", "--cluster-failure-threshold=1s"]);
    rig.members_ready().await;
    let note = rig.config_map("note", "hello");
    rig.apply(&[&rig.policy("note", &[&note], on(&MEMBERS)), &note]).await;
    let uids = rig.placed(&note, &MEMBERS).await;

    let (nowhere, line) = (Port::claim().unwrap(), format!("  ConfigMap {}/note\n", rig.ns));
    let moved = format!("--api-endpoint=https://{}", nowhere.address);
    let deleting = ["unjoin", "member1", &first, "--delete-workloads", "--yes"];
    rig.refuses(&deleting[..4], "needs --yes; nothing was changed").await;
    assert!(rig.hub().get(&cluster("member1")).await.unwrap().unwrap()["metadata"]["deletionTimestamp"].is_null());
    let (plain, moved) = (["unjoin", "member2", "--yes"], [&*moved]);
    let (deleted, kept, _) = tokio::join!(rig.stdout(&deleting), rig.stdout(&plain), rig.join("member3", &moved));
    assert!(deleted.contains("deletes these from member1") && deleted.contains(&line), "{deleted}");
    assert!(kept.contains("These stay on member2") && kept.contains(&line), "{kept}");
    assert_eq!(rig.member("member1").get(&account).await.unwrap(), None);

    let is_ready = async || has_condition(&rig.hub().get(&cluster("member3")).await.unwrap().unwrap(), "Ready");
    expect("member3 is Ready", false, is_ready).await;
    rig.refuses(&["unjoin", "member3"], "--force").await;
    // Force needs no service.
    drop(engine);
    let left = rig.stdout(&["unjoin", "member3", "--force"]).await;
    assert!(left.contains("These were left on member3") && left.contains(&line), "{left}");

    assert_eq!(rig.across(&note, UID).await, json!({"member2": uids["member2"], "member3": uids["member3"]}));
    assert_eq!(
        rig.across(&note, "/metadata/labels/karmada.io~1managed").await,
        json!({"member2": null, "member3": "true"})
    );
    assert_eq!(rig.works().await.len(), 0);
    for name in MEMBERS {
        assert_eq!(rig.hub().get(&cluster(name)).await.unwrap(), None);
        assert_eq!(rig.hub().get(&credentials(name)).await.unwrap(), None);
    }
}

#[tokio::test]
async fn unjoin_that_cannot_delete_the_cluster_leaves_no_request_for_deletion_on_it() {
    let rig = Rig::start().await;
    let hub = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
    hub.inject_for(http::Method::DELETE, "/clusters/", Fault::Status(403));
    let path = rig.nats.workdir.write("kubeconfig", hub.endpoint.kubeconfig("hub")).unwrap();
    let annotations =
        async || rig.hub().get(&cluster("member1")).await.unwrap().unwrap()["metadata"]["annotations"].take();
    let before = annotations().await;
    let unjoin = ["unjoin", "member1", "--delete-workloads", "--yes", "--kubeconfig", path.to_str().unwrap()];
    rig.refuses(&unjoin, "cannot delete").await;
    assert_eq!(annotations().await, before);
}

#[tokio::test]
async fn works_of_a_leaving_pull_cluster_tell_its_agent_to_keep_the_copies() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let mut edge = cluster("edge");
    edge["spec"] = json!({"syncMode": "Pull"});
    rig.apply(&[&edge]).await;
    let ready = json!({"type": "Ready", "status": "True", "reason": "ClusterReady", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    let apis = rig.hub().get(&cluster("member1")).await.unwrap().unwrap()["status"]["apiEnablements"].take();
    let status = json!({"status": {"conditions": [ready], "apiEnablements": apis}});
    rig.hub().patch_subresource(&edge, "status", &status).await.unwrap();
    let note = rig.config_map("note", "hello");
    rig.apply(&[&rig.policy("note", &[&note], on(&["edge", "member1"])), &note]).await;
    let works = async || rig.hub().list(WORK_API, "Work", "karmada-es-edge").await.unwrap();
    expect("the Works of the Namespace and the ConfigMap", 2, async || works().await.len()).await;
    // As the agent would, this test holds each Work until it has seen how it ends.
    for work in works().await {
        rig.hub().patch(&work, &json!({"metadata": {"finalizers": ["example.com/agent"]}})).await.unwrap();
    }

    rig.hub().delete(&edge).await.unwrap();
    let is_deleted = |work: &fleetwake_json::Value| !work["metadata"]["deletionTimestamp"].is_null();
    expect("deleted Works", true, async || works().await.iter().all(is_deleted)).await;
    let ended = works().await;
    assert_eq!(ended.iter().filter(|work| work["spec"]["preserveResourcesOnDeletion"] == true).count(), 2);
    for work in &ended {
        rig.remove_by_force(work).await;
    }
    expect("the Cluster", None, async || rig.hub().get(&edge).await.unwrap()).await;
}

/// Runs `dev --once` with a temporary directory of its own, and returns its exit code and output once that is empty
/// again.
async fn dev_once(interrupts: bool) -> (Option<i32>, String) {
    let (_turn, logs, scratch) = (turn().await, Workdir::new().unwrap(), Workdir::new().unwrap());
    let process =
        logs.spawn("dev", &Launch::new(BINARY).args(["dev", "--once"]).env("TMPDIR", scratch.path())).unwrap();
    let directories = || scratch.path().read_dir().unwrap().flatten();
    if interrupts {
        expect("the hub is starting", true, async || directories().any(|dir| dir.path().join("hub.log").exists()))
            .await;
        process.signal(Signal::INT).unwrap();
    }
    let status = process.wait(PATIENCE * 3).await.unwrap();
    assert_eq!(directories().count(), 0, "{}", process.log());
    (status.code(), process.log())
}

#[tokio::test]
async fn dev_once_shows_the_samples_placement_and_leaves_nothing() {
    let (code, said) = dev_once(false).await;
    assert_eq!(code, Some(0), "{said}");
    let words = said.split_whitespace().collect::<Vec<_>>().join(" ");
    assert!(words.contains("member1 3 3 member2 2 2 member3 1 1") && words.contains("stand-in"), "{said}");
}

#[tokio::test]
async fn ctrl_c_while_dev_once_starts_cleans_up_and_is_no_success() {
    let (code, said) = dev_once(true).await;
    assert!(code == Some(1) && said.contains("interrupted before the sample was ready"), "{code:?}: {said}");
}
