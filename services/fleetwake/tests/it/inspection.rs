//! `explain`, `history`, `status` and `completions`.

use std::process::Stdio;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Port, Signal, object};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::rig::*;

impl Rig {
    /// What a command prints about an object of this test's namespace, with runs of spaces made one.
    async fn page(&self, command: &str) -> String {
        let output = self.cli(&command.split(' ').chain(["-n", &self.ns]).collect::<Vec<_>>()).await;
        squeezed(&String::from_utf8([output.stdout, output.stderr].concat()).unwrap().replace(&self.ns, "NS"))
    }

    /// Waits until a command prints all of these, and returns the page.
    async fn shows(&self, command: &str, wanted: &[&str]) -> String {
        let lacking = async || {
            let page = self.page(command).await;
            wanted.iter().find(|part| !page.contains(**part)).map(|part| format!("{part} in {page}"))
        };
        expect(command, None, lacking).await;
        self.page(command).await
    }

    async fn json(&self, args: &[&str]) -> Value {
        self.stdout(&[args, &["-o", "json"]].concat()).await.parse().unwrap()
    }
}

fn squeezed(page: &str) -> String {
    assert!(!page.contains('\u{1b}'), "no escape reaches a pipe: {page:?}");
    page.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

fn in_order(page: &str, parts: &[&str]) {
    parts.iter().fold(page, |rest, part| rest.split_once(part).unwrap_or_else(|| panic!("{part} in {page}")).1);
}

#[tokio::test(flavor = "multi_thread")]
async fn explain_and_history_tell_an_objects_story_from_first_claim_to_deletion() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let web = rig.deployment("web", 6, "web:1");
    rig.apply(&[&web]).await;
    rig.shows("explain deploy/web", &["NoPolicy no propagation policy selects it"]).await;

    let mut winner = rig.policy("split", &[&web], weighted(&[("member1", 2), ("member3", 1)]));
    winner["spec"]["priority"] = json!(5);
    let tag = json!({"imageOverrider": [{"component": "Registry", "operator": "add", "value": "mirror.example"}]});
    let rule = json!({"targetCluster": {"clusterNames": ["member3"]}, "overriders": tag});
    let mirror = rig.object(POLICY_API, "OverridePolicy", "mirror", json!({"spec": {"overrideRules": [rule]}}));
    rig.apply(&[&mirror, &winner, &rig.policy("fallback", &[&web], on(&MEMBERS))]).await;
    rig.rolled_out(&web, 6).await;
    let story = [
        "Claimed PropagationPolicy NS/split selects it by kind with priority 5",
        "PolicyLost PropagationPolicy NS/fallback",
        "member1 4 (weight 2) + member3 2 (weight 1)",
        "member2 AffinityMismatch",
        "with OverridePolicy mirror",
        "member1 InSync",
        "member3 CopyHealthy applied and healthy (2 of 2 pods ready)",
        "Waiting for\nnothing",
    ];
    in_order(&rig.shows("explain deploy/web", &story).await, &story);
    for spelling in ["deployment web", "deployments.apps/web", "Deployment.v1.apps/web", "rb/web-deployment"] {
        assert!(rig.page(&format!("explain {spelling}")).await.starts_with("Deployment NS/web\n"), "{spelling}");
    }
    let closed = Port::claim().unwrap();
    let without_nats = format!("explain deploy/web --nats-url nats://{}", closed.address);
    rig.shows(&without_nats, &[&story[..7], &["LogUnavailable"]].concat()).await;
    rig.shows("explain pp/split", &["no service finds a fault in it"]).await;
    rig.shows("explain deploymnet/web", &["did you mean Deployment?"]).await;
    assert!(!rig.cli(&["explain", "deploy/absent"]).await.status.success());

    let before_edit = jiff::Timestamp::now().to_string();
    let mut edited = rig.deployment("web", 9, "web:2");
    edited["metadata"]["annotations"] = json!({"note": "\u{1b}[2J"});
    rig.apply(&[&edited]).await;
    rig.rolled_out(&web, 9).await;
    let then = rig.json(&["explain", "deploy/web", "-n", &rig.ns, "--at", &before_edit]).await;
    assert_eq!((&then["recorded"], &then["reproduced"]), (&json!(["place on member1 4, member3 2"]), &json!(true)));
    rig.shows("explain deploy/web --at 0s", &["9 replicas by static weight: member1 6"]).await;
    rig.shows("explain deploy/web --at 1h", &["history holds no placement"]).await;

    rig.hub().delete(&web).await.unwrap();
    rig.leaves_nothing(&web).await;
    let page = rig.shows(&format!("history deploy/web --since {before_edit}"), &["copy on member3 deleted"]).await;
    let course = [
        "trace ",
        "Deployment NS/web changed",
        r"+ metadata.annotations.note: \u{1b}[2J",
        "~ spec.replicas: 6 -> 9",
        "~ spec.template.spec.containers[app].image: web:1 -> web:2",
        "detector decided, triggered by the template",
        "Placed it goes to member1 6, member3 3",
        "~ spec.clusters[member1].replicas: 4 -> 6",
        "Deployment NS/web deleted",
    ];
    in_order(&page, &course);
    assert!(!page.contains("created") && !page.contains("resourceVersion"), "{page}");
    rig.shows("history pp/split", &["PropagationPolicy NS/split created"]).await;
    rig.shows("history cluster member2", &["status.conditions.Ready: True"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn history_follows_outlives_a_crd_and_shows_no_secret() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "proxies.inspection.example.com");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    crd["spec"] = json!({
        "group": "inspection.example.com", "scope": "Namespaced", "names": {"kind": "Proxy", "plural": "proxies"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    rig.apply(&[&crd]).await;
    let proxy = rig.object("inspection.example.com/v1", "Proxy", "edge", json!({"spec": {"port": 80}}));
    expect("the new kind", true, async || rig.hub().apply(&proxy).await.is_ok()).await;
    let secret = |data: &str| rig.object("v1", "Secret", "key", json!({"data": {"password": data}}));
    let (first, second) = (secret("aHVudGVyMg=="), secret("aHVudGVyMw=="));
    rig.apply(&[&first, &rig.policy("both", &[&proxy, &first], on(&["member1"]))]).await;
    rig.placed(&first, &["member1"]).await;
    rig.shows("explain proxy/edge", &["member1 KindNotServed", "Scheduled=False NoClusterFit"]).await;
    rig.hub().delete(&crd).await.unwrap();

    let mut follow = tokio::process::Command::new(BINARY);
    follow.args(["history", "secret/key", "-n", &rig.ns, "--follow", "-o", "json"]).stdout(Stdio::piped());
    follow.env("KUBECONFIG", rig.fleet.hub().kubeconfig()).env("NATS_URL", rig.nats.urls().join(","));
    let mut follow = follow.kill_on_drop(true).spawn().unwrap();
    let mut lines = BufReader::new(follow.stdout.take().unwrap()).lines();
    let mut next = async || {
        let line = tokio::time::timeout(PATIENCE, lines.next_line()).await.unwrap().unwrap().unwrap();
        line.parse::<Value>().unwrap()
    };
    assert_eq!(next().await["verb"], "created");
    rig.apply(&[&second]).await;
    while !matches!(next().await, entry if entry["role"] == "member" && entry["withheld"] == true) {}
    drop(lines);

    let mut told = rig.shows("explain secret/key", &["member1 InSync"]).await;
    for command in ["explain secret/key -o json", "history secret/key --all", "history secret/key --all -o json"] {
        told += &rig.page(command).await;
    }
    assert!(!told.contains("aHVudGVy") && !told.contains("hunter"), "{told}");
    rig.hub().delete(&second).await.unwrap();
    let ended = tokio::time::timeout(PATIENCE, follow.wait()).await.unwrap().unwrap();
    assert!(ended.success(), "a closed pipe ends it quietly");

    expect("the CRD", None, async || rig.hub().get(&crd).await.unwrap()).await;
    rig.shows("history proxies/edge", &["Proxy NS/edge created", "Proxy NS/edge deleted"]).await;
    rig.shows("history px/edge", &["history knows Proxy.inspection.example.com/edge"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn status_and_explain_name_a_missing_service_a_failing_key_and_a_dead_owner() {
    let rig = Rig::start().await;
    assert!(rig.stdout(&["status"]).await.contains("the watcher has no replica"));
    let _most = rig.spawn(&["watcher", "detector", "renderer", "executor", "aggregator", "--concurrency", "7"]);
    rig.members_ready().await;
    let web = rig.deployment("web", 2, "web:1");
    let negative = json!({"plaintext": [{"path": "/spec/minReadySeconds", "operator": "add", "value": -1}]});
    let rules = json!({"spec": {"overrideRules": [{"overriders": negative}]}});
    let broken = rig.object(POLICY_API, "OverridePolicy", "broken", rules);
    rig.apply(&[&broken, &rig.policy("web", &[&web], on(&["member2"])), &web]).await;
    let waits = ["NoReplica the scheduler has no replica", "WritePending the scheduler has yet to patch"];
    rig.shows("explain deploy/web", &waits).await;
    assert_eq!(rig.works().await, [Value::Null; 0], "explain writes nothing");
    let page = squeezed(&rig.stdout(&["status"]).await);
    in_order(&page, &["/7 ", " 0-15\nscheduler no replica", "member3 True", "the scheduler has no replica"]);

    let scheduler = rig.spawn(&["scheduler"]);
    rig.shows("explain deploy/web", &["member2 Failing the executor retries", "minReadySeconds"]).await;
    let names_it = async || rig.stdout(&["status"]).await.contains("/web on member2, in the executor");
    expect("the failing key", true, names_it).await;
    let attempts = async |flags: &str| rig.page(&format!("history deploy/web{flags}")).await.matches("! apply").count();
    expect("repeated failures", true, async || attempts(" --all").await > 1).await;
    assert_eq!(attempts("").await, 1, "a failure is told once");
    rig.hub().delete(&broken).await.unwrap();
    expect("health", json!(true), async || rig.json(&["status"]).await["healthy"].take()).await;

    let second = rig.spawn(&["scheduler"]);
    let scheduling = async || rig.json(&["status"]).await["services"][2].take();
    let shares = async || {
        let replicas = scheduling().await["replicas"].take();
        replicas.as_array().unwrap().iter().map(|replica| replica["owned"].as_array().unwrap().len()).collect()
    };
    expect("the partitions of each scheduler", vec![8, 8], shares).await;
    let frozen_at = std::time::Instant::now();
    scheduler.process.signal(Signal::STOP).unwrap();
    let page = rig.stdout(&["status"]).await;
    let rows: Vec<_> = page.lines().filter(|line| line.starts_with("scheduler ")).collect();
    assert_eq!(rows.len(), 1, "only the scheduler that answers is listed: {page}");
    // On a slow machine the lease may have run out already, and the other scheduler then owns everything.
    let has_taken_over = rows[0].ends_with(" 0-15");
    assert!(!has_taken_over || frozen_at.elapsed().as_secs() >= 4, "the lease was taken early: {page}");
    assert_eq!(page.contains("partitions of the scheduler have no live owner"), !has_taken_over, "{page}");
    second.counts_past("fleetwake_leases", 15.0).await;
}

#[test]
fn completions_cover_the_commands_and_survive_a_closed_pipe() {
    for shell in ["bash", "zsh", "fish"] {
        let output = std::process::Command::new(BINARY).args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(script.contains("explain") && script.contains("follow"), "{shell}");
    }
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let output = std::process::Command::new(BINARY).args(["completions", "bash"]).stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}
