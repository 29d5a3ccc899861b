//! `fleetwake check`, before and after install. It has a fleet of its own, since it needs a hub without the CRDs.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Cluster, Fleet, Launch, Nats, Tool, object};
use fleetwake_schemas::json::Untyped;

use crate::rig::{BINARY, expect, turn};

/// The exit status of a check, and its report.
#[derive(Debug)]
struct Checked(Option<i32>, Value);

impl Checked {
    async fn by(command: Launch, flags: &[&str]) -> Self {
        let output = command.args(["check", "-o", "json"]).args(flags).output().await.unwrap();
        Self(output.status.code(), serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{output:?}")))
    }

    /// Whether this check of this subject has that result, and those words in its message or remedy.
    fn finds(&self, (subject, check, result, words): (&str, &str, &str, &str)) -> bool {
        let sections = self.1["sections"].items().iter().filter(|it| it["subject"].to_string().contains(subject));
        let mut findings = sections.flat_map(|section| section["findings"].items());
        findings.any(|it| it["check"] == check && it["result"] == result && it.to_string().contains(words))
    }

    fn has(&self, status: i32, findings: &[(&str, &str, &str, &str)]) {
        assert_eq!(self.0, Some(status), "{:#}", self.1);
        findings.iter().for_each(|finding| assert!(self.finds(*finding), "{finding:?} in {:#}", self.1));
    }
}

#[tokio::test]
async fn check_passes_a_sound_fleet_and_fails_a_hub_that_would_run_pods() {
    let _turn = turn().await;
    let (fleet, nats) = tokio::try_join!(Fleet::builder().members(1).start(), Nats::builder().start()).unwrap();
    let (hub, member) = (fleet.hub(), &fleet.members[0]);
    let on = |hub: &Cluster| Launch::new(BINARY).env("KUBECONFIG", hub.kubeconfig()).env("NATS_URL", nats.url());
    let admin = format!("--cluster-kubeconfig={}", member.kubeconfig().display());

    // The member stands in for an ordinary cluster, but one that could not delete the check's namespace by itself.
    let controllers = Launch::new(Tool::KubeControllerManager.locate().await.unwrap())
        .flag("kubeconfig", member.kubeconfig())
        .arg("--controllers=deployment,replicaset,statefulset,daemonset,job,ttl-after-finished")
        .args(["--leader-elect=false", "--secure-port=0"]);
    let controllers = fleet.workdir.spawn("workload-controllers", &controllers).unwrap();
    let flags = [admin.as_str()];
    let (sound, ordinary) = tokio::join!(Checked::by(on(hub), &flags), async {
        expect("the controllers run", true, async || controllers.log().contains("Caches are synced")).await;
        Checked::by(on(member), &["--only=hub", "--wait=5s"]).await
    });
    drop(controllers);
    sound.has(
        0,
        &[
            ("Hub", "pods", "ok", ""),
            ("Hub", "clock", "ok", ""),
            ("Hub", "installation", "skipped", "not installed yet"),
            ("NATS", "limits", "ok", ""),
            ("Cluster at", "admission", "ok", ""),
        ],
    );
    ordinary.has(
        3,
        &[
            ("Hub", "pods", "failed", "deployment, replicaset, statefulset, daemonset, job"),
            ("Hub", "controllers", "failed", "garbagecollector ("),
            ("Hub", "admission", "warning", "ValidatingAdmissionWebhook"),
        ],
    );
    assert!(!ordinary.finds(("Hub", "controllers", "failed", "Jobs never expire")), "{ordinary:?}");
    assert!(member.api().list("v1", "Pod", "").await.unwrap().is_empty());
    for cluster in [hub, member] {
        let namespaces = cluster.api().list("v1", "Namespace", "").await.unwrap();
        assert!(!namespaces.iter().any(|it| it.meta("name").contains("check")), "{namespaces:?}");
    }

    assert!(on(hub).arg("init").output().await.unwrap().status.success());
    let _services = fleet.workdir.spawn("all", &on(hub).args(["run", "all"])).unwrap();
    assert!(on(hub).args(["join", "member1", &admin]).output().await.unwrap().status.success());
    let installed = async || Checked::by(on(hub), &["--only=nats,services,members"]).await;
    let findings = [("Services", "replicas", "ok", ""), ("member1", "reachability", "ok", "Ready")];
    let have_started = async || {
        let checked = installed().await;
        findings.iter().all(|it| checked.finds(*it)).then_some(()).ok_or(checked.1)
    };
    expect("the services and the member", Ok(()), have_started).await;
    installed()
        .await
        .has(0, &[("NATS", "streams", "ok", ""), ("NATS", "clock", "ok", ""), ("member1", "rights", "ok", "")]);

    // The member's owner lets the hub only read, and the hub has a namespace to put there.
    hub.api().ensure_namespace("shop").await.unwrap();
    let shop = object("v1", "Namespace", "", "shop");
    expect("the namespace", true, async || member.api().get(&shop).await.unwrap().is_some()).await;
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "", "karmada-controller-manager:karmada-member1");
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}]);
    member.api().patch(&role, &json!({"rules": rules})).await.unwrap();
    let text = on(hub).args(["check", "--only=members"]).output().await.unwrap();
    let (status, text) = (text.status.code(), String::from_utf8(text.stdout).unwrap());
    assert!(status == Some(3) && text.contains("may not create namespaces") && text.contains("Remedy: Add"), "{text}");
}
