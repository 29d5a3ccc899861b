//! An app team on `fleetwake dev`, with a token for one namespace.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Api, Launch, Workdir, eventually, object};
use fleetwake_schemas::json::Untyped;
use http::Method;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::{ROOT, User};
use crate::rig::{BINARY, PATIENCE, turn};

/// The namespaces `shop` and `bank`, each with a failing app, and the accounts that the browser's test uses too.
const FLEET: &str = include_str!("../../../../api/console/test/fleet.yaml");
/// The names that only the namespace `bank` has.
const OF_THE_BANK: [&str; 2] = ["vault", "bank"];

async fn api_of(kubeconfig: &str) -> Api {
    let kubeconfig = Kubeconfig::read_from(kubeconfig).unwrap();
    let mut config = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    // The client would otherwise keep repeating a request that gets 429.
    config.default_retry = false;
    Api::new(config)
}

#[tokio::test]
async fn a_token_for_one_namespace_finds_its_failing_app_and_learns_nothing_of_another() {
    let (_turn, home) = (turn().await, Workdir::new().unwrap());
    let dev = home
        .spawn(
            "dev",
            &Launch::new(BINARY).args(["dev", "--fail-image", "shop/checkout:2.0"]).env("TMPDIR", home.path()),
        )
        .unwrap();
    eventually("dev has started", PATIENCE * 3, async || {
        dev.log().contains("Press Ctrl-C") || dev.exit_status().is_some()
    })
    .await
    .unwrap();
    let log = dev.log();
    let printed = |name: &str| log.lines().rev().find_map(|line| line.trim().strip_prefix(name)).expect(&log).trim();
    assert!(printed("console ").starts_with("http://127.0.0.1:"));
    let (hub, member, admin) =
        (api_of(printed("hub ")).await, api_of(printed("member1 ")).await, User(printed("hub ").into()));
    for manifest in serde_saphyr::from_multiple::<Value>(FLEET).unwrap() {
        hub.apply(&manifest).await.unwrap();
    }
    let account = async |name: &str| {
        let mut kubeconfig: Value = std::fs::read_to_string(&admin.0).unwrap().parse().unwrap();
        kubeconfig["users"][0]["user"]["token"] = hub.service_account_token("shop", name).await.unwrap().into();
        kubeconfig["contexts"][0]["context"]["namespace"] = "shop".into();
        User(home.write(name, kubeconfig.to_string()).unwrap())
    };
    let (team, narrow) = (account("team").await, account("narrow").await);

    let failing = team.sees("get apps --failing", &["deployment/checkout", "member2: ", "└─configmap/settings"]).await;
    assert!(!failing.contains("catalog") && !failing.contains("secret/"), "{failing}");
    admin.sees("get apps --failing -A -o wide", &["deployment/vault", "└─secret/payments"]).await;
    team.sees("explain deploy/checkout", &["ImagePullBackOff", "shop/checkout:2.0"]).await;
    team.sees("explain deploy/checkout --at 0s", &["the same, from the recorded inputs"]).await;
    admin.sees("get -n shop -o wide pods deploy/checkout", &["shop/checkout:2.0"]).await;
    team.is_refused("get pods deploy/checkout -A", "do not apply").await;
    team.sees("get pods deploy/checkout", &["member1", "Running", "member2", "ImagePullBackOff"]).await;
    team.sees("get events deploy/checkout --cluster member2", &["Failed to pull image"]).await;
    team.sees("history deploy/checkout", &["scheduler decided"]).await;
    team.sees(
        "logs deploy/checkout --cluster member1 --since 1h",
        &["[member1/checkout-", "started from shop/checkout:1.9"],
    )
    .await;
    let partial = team.is_refused("logs deploy/checkout --tail 1", "waiting to start").await;
    assert_eq!(partial.lines().filter(|line| line.starts_with("[member1/")).count(), 2, "{partial}");
    let listed = team.json("get apps -l tier=web").await;
    assert_eq!(
        (listed.kind(), listed["items"].items().len(), listed["items"][0].meta("name")),
        ("List", 1, "Deployment.apps:catalog")
    );

    // A pod that only looks like the workload's is none of its pods.
    let mut stranger = object("v1", "Pod", "shop", "stranger");
    (stranger["metadata"]["labels"], stranger["spec"]) =
        (json!({"app": "checkout"}), json!({"containers": [{"name": "a", "image": "a"}]}));
    member.create(&stranger).await.unwrap();
    assert!(!team.sees("get pods deploy/checkout", &[]).await.contains("stranger"));
    team.is_refused("logs pod/stranger", "is not propagated").await;

    admin.sees("explain cm/unused -n shop", &["NearMiss", "bank/everywhere"]).await;
    assert!(!team.sees("explain cm/unused -o json", &["NoPolicy"]).await.contains("bank"));

    // A refusal reads the same whether the object exists or not.
    for command in ["explain", "history", "logs", "get pods", "get events"] {
        for user in [&team, &narrow] {
            let present = user.is_refused(&format!("{command} deploy/vault -n bank"), "forbidden").await;
            let absent = user.is_refused(&format!("{command} deploy/ghost -n bank"), "forbidden").await;
            assert_eq!(present.replace("vault", "ghost"), absent);
        }
    }
    for line in [
        "get apps -A",
        "get apps -n bank",
        "get leftovers -A",
        "get clusters",
        "status",
        "explain secret/payments",
        "history secret/payments",
    ] {
        assert!(!team.is_refused(line, "forbidden").await.contains("vault"));
    }

    // This account may ask about the whole fleet, but may get only one Deployment and no pods.
    let mut told = narrow.sees("get apps -A", &["deployment/catalog"]).await;
    for line in [
        "get clusters -o yaml",
        "get leftovers -A",
        "status -o json",
        "explain deploy/catalog",
        "history deploy/catalog --all",
    ] {
        told += &narrow.sees(line, &[]).await;
    }
    assert_eq!(OF_THE_BANK.iter().chain(&["deployment/checkout"]).find(|word| told.contains(**word)), None, "{told}");
    assert_eq!(narrow.json("get clusters").await["items"][0]["copies"]["total"], 1);
    let (own, whole) = (narrow.json("status").await, admin.json("status").await);
    assert_eq!(
        [&own["apps"]["total"], &own["apps"]["failing"], &whole["apps"]["failing"], &whole["healthy"]],
        [&json!(1), &json!(0), &json!(2), &json!(false)]
    );
    assert_eq!(whole["engineHealthy"], true);
    for (command, right) in [("logs", "pods/log"), ("get pods", "\"pods\""), ("get events", "\"events\"")] {
        narrow.is_refused(&format!("{command} deploy/catalog"), right).await;
    }

    let (mut watch, mut narrow_watch) = (team.starts("get apps --failing -w"), narrow.starts("get apps -A -w"));
    let (mut logs, mut history) =
        (team.starts("logs deploy/checkout -f --tail 0"), team.starts("history deploy/checkout -f"));
    watch.until(&["checkout", "Failing"]).await;
    narrow_watch.until(&["catalog"]).await;
    logs.until(&["[member1/checkout-", "GET /healthz"]).await;
    history.until(&["scheduler decided"]).await;
    hub.delete(&object("apps/v1", "Deployment", "bank", "vault")).await.unwrap();
    hub.delete(&object("policy.karmada.io/v1alpha1", "OverridePolicy", "shop", "next-release")).await.unwrap();
    watch.until(&["checkout", "no longer matches"]).await;
    logs.until(&["[member2/checkout-", "started from shop/checkout:1.9"]).await;
    history.until(&["shop/checkout:2.0 -> shop/checkout:1.9"]).await;
    hub.patch(&object("apps/v1", "Deployment", "shop", "catalog"), &json!({"spec": {"replicas": 9}})).await.unwrap();
    let told = narrow_watch.until(&["catalog", "9/9"]).await;
    assert!(told.lines().all(|line| line.contains("catalog")), "{told}");

    let (as_team, path) = (api_of(team.0.to_str().unwrap()).await, format!("{ROOT}/namespaces/shop/fleetapps"));
    let first = as_team.call(Method::GET, &format!("{path}?limit=1"), None).await.unwrap();
    let second =
        as_team.call(Method::GET, &format!("{path}?limit=1&continue={}", first.meta("continue")), None).await.unwrap();
    assert_eq!([&first, &second].map(|page| page["items"][0]["template"]["name"].clone()), ["catalog", "checkout"]);
    let (mut open, kind) = (Vec::new(), ("view.fleetwake.io/v1alpha1", "FleetApp"));
    let refusal = loop {
        match as_team.watch(kind.0, kind.1, "shop").await {
            Ok(stream) if open.len() < 100 => open.push(stream),
            other => break other.err().and_then(|error| error.code()),
        }
    };
    assert_eq!((refusal, open.len()), (Some(429), 32 - 3));
    admin.sees("get pods deploy/web", &["Running"]).await;
    let document = async || {
        hub.call(Method::GET, &format!("/openapi/v3{ROOT}"), None)
            .await
            .map(|it| it["paths"][&format!("{ROOT}/fleetapps")].is_object())
    };
    eventually("the hub serves the OpenAPI document", PATIENCE, document).await.unwrap();

    hub.delete(&object("rbac.authorization.k8s.io/v1", "RoleBinding", "shop", "team")).await.unwrap();
    assert!(
        !tokio::time::timeout(PATIENCE, watch.0.wait()).await.expect("a watch ends with its rights").unwrap().success()
    );
    assert!(dev.terminate(PATIENCE).await.unwrap().success(), "{}", dev.log());
}
