//! Kubernetes Events, and keys that fail alone.

use std::{collections::BTreeSet, num::NonZeroUsize, sync::Arc};

use fleetwake_events::{Context, Decision, Interest, Precondition, Role, Service, Settings, View, Write};
use fleetwake_json::{Value, json};
use fleetwake_runtime::{
    Config, Consume, Process, Source,
    api::Api,
    lease::Lease,
    log::{Access, Layout},
};
use fleetwake_schemas::json::{self, Untyped};
use futures::future::BoxFuture;
use kube::config::{KubeConfigOptions, Kubeconfig};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::rig::*;

/// The Normal Events that `kubectl describe` would show for an object, each as "reason: message".
async fn described(rig: &Rig, object: &Value) -> BTreeSet<String> {
    let Some(stored) = rig.hub().get(object).await.unwrap() else { return BTreeSet::new() };
    let namespace = Some(stored.meta("namespace")).filter(|name| !name.is_empty()).unwrap_or("default");
    let mut events = rig.hub().list("v1", "Event", namespace).await.unwrap();
    events.retain(|event| event["involvedObject"]["uid"] == stored.meta("uid") && event["type"] == "Normal");
    events.iter().map(|event| ["reason", "message"].map(|field| event[field].as_str().unwrap()).join(": ")).collect()
}

async fn expect_events(rig: &Rig, object: &Value, parts: &[&str]) {
    let missing = async || {
        let events = described(rig, object).await;
        parts.iter().copied().filter(|part| !events.iter().any(|event| event.contains(part))).collect::<Vec<_>>()
    };
    expect(&format!("the missing Events of {}", object["metadata"]["name"]), Vec::new(), missing).await;
}

#[tokio::test]
async fn success_is_reported_with_karmadas_reasons_only_when_asked_for() {
    let rig = Rig::start().await;
    let engine = rig.run_all().await;
    let quiet = rig.config_map("quiet", "1");
    rig.apply(&[&rig.policy("quiet", &[&quiet], on(&["member1"])), &quiet]).await;
    rig.placed(&quiet, &["member1"]).await;
    rig.settle().await;
    drop(engine);
    let engine = rig.spawn(&["all", "--success-events"]);
    engine.ready().await;

    let (settings, mut web) = (rig.object("v1", "Secret", "settings", json!({})), rig.deployment("web", 2, "app:1"));
    web["spec"]["template"]["spec"]["volumes"] = json!([{"name": "a", "secret": {"secretName": "settings"}}]);
    let mut policy = rig.policy("web", &[&web], on(&["member1", "member2"]));
    policy["spec"]["propagateDeps"] = true.into();
    let rule = json!({"overriders": {"labelsOverrider": [{"operator": "add", "value": {"a": "b"}}]}});
    let spec = json!({"resourceSelectors": policy["spec"]["resourceSelectors"], "overrideRules": [rule]});
    rig.apply(&[&rig.object(POLICY_API, "OverridePolicy", "tag", json!({"spec": spec})), &policy, &settings, &web])
        .await;
    let on_template = [
        &format!("ApplyPolicySucceed: The policy({}/web)", rig.ns),
        "GetReplicasSucceed",
        "GetDependenciesSucceed: It depends on [Secret settings]",
        "ScheduleBindingSucceed: It was scheduled. Result: {member1:2, member2:2}",
        "SyncWorkSucceed",
        &format!("ApplyOverridePolicySucceed: The override policy({}/tag) applies to cluster(member2)", rig.ns),
        "SyncSucceed",
        "AggregateStatusSucceed",
    ];
    expect_events(&rig, &web, &on_template).await;
    let binding = rig.object(BINDING_API, "ResourceBinding", "web-deployment", json!({}));
    let on_binding = ["ScheduleBinding", "SyncWork", "SyncScheduleResultToDependencies", "AggregateStatus"];
    expect_events(&rig, &binding, &on_binding).await;
    let is_webs = |work: &Value| work["spec"]["workload"]["manifests"][0].kind() == "Deployment";
    let work = rig.works().await.into_iter().find(is_webs).unwrap();
    let dispatching = "WorkDispatching: Work is being dispatched to member clusters.";
    expect_events(&rig, &work, &["SyncSucceed", "ReflectStatusSucceed", "InterpretHealthSucceed", dispatching]).await;

    let mut rival = rig.policy("rival", &[&web], on(&["member1", "member2"]));
    rival["spec"]["resourceSelectors"][0]["name"] = "web".into();
    (rival["spec"]["priority"], rival["spec"]["preemption"]) = (9.into(), "Always".into());
    rig.apply(&[&rival]).await;
    expect_events(&rig, &web, &["PreemptPolicySucceed"]).await;
    let ready = json!([{"conditionType": "Ready", "operator": "In", "statusValues": ["True"]}]);
    let mut drain = fleetwake_sandbox::object(POLICY_API, "ClusterTaintPolicy", "", "drain");
    drain["spec"] = json!({
        "targetClusters": {"clusterNames": ["member2"]}, "addOnConditions": ready,
        "taints": [{"key": "drain", "effect": "NoExecute"}],
    });
    rig.apply(&[&drain]).await;
    expect_events(&rig, &cluster("member2"), &["TaintClusterSucceed: Its taints are now [drain:NoExecute]"]).await;
    expect_events(&rig, &web, &["EvictWorkloadFromClusterSucceed: It was evicted from cluster member2"]).await;

    // Neither the first engine nor the start of the second had anything to say of it.
    assert_eq!(described(&rig, &quiet).await, BTreeSet::new());
}

/// Marks each ConfigMap as seen, and panics at one that asks for it.
fn mark(view: &View, _: &Context) -> Decision {
    let mut decision = Decision::default();
    if let Some(before) = view.template.as_ref().filter(|it| it["data"]["key"].is_string()) {
        assert_ne!(before["data"]["key"], "panic");
        let mut after = before.clone();
        json::set(&mut after, &["data", "seen"], before["data"]["key"].clone());
        decision.write(Write::update(before, &after, Precondition::Version, "mark it"));
    }
    decision
}

#[tokio::test(flavor = "multi_thread")]
async fn panic_fails_one_key_until_its_object_is_mended() {
    let rig = Rig::start().await;
    let (bad, good) = (rig.config_map("bad", "panic"), rig.config_map("good", "1"));
    rig.apply(&[&rig.policy("all", &[&bad], on(&MEMBERS)), &bad]).await;
    let _watcher = rig.spawn(&["watcher"]);
    let service = Service {
        name: "probe",
        reads: &[(Role::Template, Interest::Content)],
        reads_secrets: false,
        reads_summaries: false,
        reads_capacity: false,
        per_cluster: false,
        decide: mark,
        input_reconcilers: &[],
        affected: |_, _| panic!("no change of the fleet is understood"),
    };
    let kubeconfig = Kubeconfig::read_from(rig.fleet.hub().kubeconfig()).unwrap();
    let hub = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    let process = Process::new(Config {
        hub: Api::new(hub).unwrap(),
        nats: Access { url: rig.nats.urls().join(","), ..Access::default() },
        layout: Layout::default(),
        settings: Settings::default(),
        // With one worker, a key that kept it would stop all others.
        consumers: vec![Consume { service, concurrency: NonZeroUsize::MIN }],
        source: None,
        evictions_per_second: 1.0,
    });
    let _running = AbortOnDropHandle::new(tokio::spawn(process.clone().run(None, CancellationToken::new())));
    let failing = async || {
        let failures = process.report().services.into_iter().flat_map(|service| service.failures);
        failures.filter(|it| it.key.contains(&rig.ns)).map(|it| format!("{}: {}", it.key, it.error)).collect::<Vec<_>>()
    };
    expect("the failing keys", vec![format!("ConfigMap {}/bad: the decision panicked", rig.ns)], failing).await;

    rig.apply(&[&rig.policy("another", &[&good], on(&MEMBERS)), &good]).await;
    rig.reports(&good, "/data/seen", json!("1")).await;
    assert_eq!(process.report().problems, [""; 0]);
    rig.apply(&[&rig.config_map("bad", "2")]).await;
    rig.reports(&bad, "/data/seen", json!("2")).await;
    expect("the failing keys", Vec::new(), failing).await;
}

#[tokio::test]
async fn panic_outside_a_decision_ends_the_process() {
    struct Faulty;
    impl Source for Faulty {
        fn name(&self) -> &'static str {
            "faulty"
        }
        fn items(&self, _: &fleetwake_runtime::Context) -> Option<Vec<BTreeSet<String>>> {
            Some(vec![["one".to_owned()].into()])
        }
        fn follow(&self, _: Arc<fleetwake_runtime::Context>, _: String, _: Arc<Lease>) -> BoxFuture<'static, ()> {
            Box::pin(async { panic!("a fault in a task") })
        }
    }
    let rig = Rig::start().await;
    let kubeconfig = Kubeconfig::read_from(rig.fleet.hub().kubeconfig()).unwrap();
    let hub = kube::Config::from_custom_kubeconfig(kubeconfig, &KubeConfigOptions::default()).await.unwrap();
    let process = Process::new(Config {
        hub: Api::new(hub).unwrap(),
        nats: Access { url: rig.nats.url(), ..Access::default() },
        layout: Layout::default(),
        settings: Settings::default(),
        consumers: Vec::new(),
        source: Some(Arc::new(Faulty)),
        evictions_per_second: 1.0,
    });
    let ended = tokio::time::timeout(PATIENCE, process.run(None, CancellationToken::new())).await.unwrap();
    assert!(ended.unwrap_err().to_string().contains("a task panicked"));
}
