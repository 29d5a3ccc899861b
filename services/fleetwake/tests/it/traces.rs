//! Traces, logs and metrics.

pub mod collector;

use std::collections::BTreeSet;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Authority, Port, Signal};

use self::collector::Collector;
use crate::rig::*;

/// The trace of the latest change to a field that a user made.
async fn trace_of_edit(rig: &Rig, object: &str) -> String {
    let find = async || {
        let output = rig.cli(&["history", object, "-n", &rig.ns, "-o", "json"]).await;
        let history: Value = serde_json::from_slice(&output.stdout).ok()?;
        let is_edit = |entry: &&Value| {
            ["template", "input"].contains(&entry["role"].as_str().unwrap_or_default())
                && entry["changes"][0]["path"].as_str().is_some_and(|path| path.starts_with("spec."))
        };
        Some(history["entries"].as_array()?.iter().rfind(is_edit)?["traceId"].as_str()?.to_owned())
    };
    expect("the edit in history", true, async || find().await.is_some()).await;
    find().await.unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn one_edit_is_one_trace_through_six_processes_over_each_transport() {
    let rig = Rig::start().await;
    let authority = Authority::new(&rig.nats.workdir).unwrap();
    let collector = Collector::start(&authority.issue("collector", &[]).unwrap()).await;
    let transports = [
        ("grpc", &collector.plain, "UNUSED"),
        ("http/protobuf", &collector.plain, "UNUSED"),
        ("grpc", &collector.secure, "SSL_CERT_FILE"),
        ("http/protobuf", &collector.secure, "SSL_CERT_FILE"),
        ("grpc", &collector.secure, "OTEL_EXPORTER_OTLP_CERTIFICATE"),
        ("http/protobuf", &collector.secure, "OTEL_EXPORTER_OTLP_CERTIFICATE"),
    ];
    let start = |(service, (protocol, endpoint, trust)): (&str, (&str, &String, &str))| {
        let protocol = protocol.to_uppercase();
        let variables = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol.as_str()),
            // One that is not supported is passed over.
            ("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", "http/json"),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
            ("OTEL_BSP_SCHEDULE_DELAY", "100"),
            ("NO_PROXY", "127.0.0.1"),
            (trust, authority.path.to_str().unwrap()),
        ];
        rig.spawn_with(&[service, "--log", "debug", "--log-format", "json"], &variables)
    };
    let engines: Vec<_> = SERVICES.into_iter().zip(transports).map(start).collect();
    rig.members_ready().await;
    let web = rig.deployment("web", 2, "web:1");
    rig.apply(&[&rig.policy("web", &[&web], weighted(&[("member1", 1), ("member2", 1)])), &web]).await;
    rig.rolled_out(&web, 2).await;

    rig.apply(&[&rig.deployment("web", 4, "web:2")]).await;
    rig.rolled_out(&web, 4).await;
    let trace = trace_of_edit(&rig, "deploy/web").await;
    let missing = |trace: &str, wanted: &[(&str, &str)]| {
        let spans = collector.trace(trace);
        let has = |(service, name): &(&str, &str)| {
            spans.iter().any(|span| span.service == format!("fleetwake-{service}") && span.name == *name)
        };
        wanted.iter().filter(|wanted| !has(wanted)).map(|wanted| format!("{wanted:?}")).collect::<Vec<_>>()
    };
    let mut wanted = vec![
        ("detector", "patch ResourceBinding"),
        ("scheduler", "patch ResourceBinding"),
        ("renderer", "patch Work"),
        ("executor", "apply Deployment"),
        ("executor", "status Work"),
        ("aggregator", "status ResourceBinding"),
        ("aggregator", "status Deployment"),
    ];
    wanted.extend(SERVICES.map(|service| (service, service)));
    wanted.extend(SERVICES[1..].iter().map(|service| (*service, "queue wait")));
    expect("the spans that are missing", Vec::new(), async || missing(&trace, &wanted)).await;
    let orphans = async || {
        let spans = collector.trace(&trace);
        spans
            .iter()
            .filter(|span| spans.iter().all(|parent| parent.id != span.parent))
            .map(|it| it.name.clone())
            .collect()
    };
    expect("the spans without a parent", vec!["watcher".to_owned()], orphans).await;
    let heard: BTreeSet<_> = collector.trace(&trace).into_iter().map(|span| (span.service, span.protocol)).collect();
    let sent =
        SERVICES.iter().zip(transports).map(|(service, (protocol, ..))| (format!("fleetwake-{service}"), protocol));
    assert_eq!(heard, sent.collect());

    for (service, engine) in SERVICES.iter().zip(&engines).skip(1) {
        let log = engine.process.log();
        let mut lines = log.lines().filter_map(|line| serde_json::from_str::<Value>(line).ok());
        assert!(lines.any(|line| line["message"] == "decided" && line["trace_id"] == trace), "{service}: {log}");
    }
    let template = rig.hub().get(&web).await.unwrap();
    let objects = json!([template, rig.bindings().await, rig.works().await, rig.across(&web, "").await]).to_string();
    assert!(!objects.contains(&trace) && !objects.contains("traceparent"), "{objects}");

    rig.apply(&[&rig.policy("web", &[&web], weighted(&[("member1", 1), ("member3", 1)]))]).await;
    let trace = trace_of_edit(&rig, "pp/web").await;
    let wanted =
        [("scheduler", "patch ResourceBinding"), ("renderer", "create Work"), ("executor", "apply Deployment")];
    expect("the spans that a policy's edit lacks", Vec::new(), async || missing(&trace, &wanted)).await;

    let mirror = |registry: &str| {
        let image = json!({"imageOverrider": [{"component": "Registry", "operator": "add", "value": registry}]});
        rig.object(POLICY_API, "OverridePolicy", "mirror", json!({"spec": {"overrideRules": [{"overriders": image}]}}))
    };
    for registry in ["a.example", "b.example"] {
        rig.apply(&[&mirror(registry)]).await;
        rig.reaches(&web, IMAGE, each(&["member1", "member3"], format!("{registry}/web:2"))).await;
    }
    let trace = trace_of_edit(&rig, "op/mirror").await;
    let wanted = [("renderer", "patch Work"), ("executor", "apply Deployment")];
    expect("the spans that an override's edit lacks", Vec::new(), async || missing(&trace, &wanted)).await;

    let stages = json!([{"name": "canary", "clusters": {"clusterNames": ["member1"]}}, {"name": "rest"}]);
    let spec = json!({"spec": {"settleSeconds": 0, "stages": stages}});
    let shop = rig.object("fleetwake.io/v1alpha1", "StagedRollout", "shop", spec);
    rig.apply(&[&shop]).await;
    rig.settle().await;
    let measured = engines[4].metric("fleetwake_edit_to_applied_seconds_count").await;
    for (revision, image) in [(1, "web:3"), (2, "web:4")] {
        let mut staged = rig.deployment("web", 4, image);
        staged["metadata"]["labels"] = json!({"fleetwake.io/rollout": "shop"});
        rig.apply(&[&staged]).await;
        rig.reports(&shop, "/status/stableRevision", json!(revision)).await;
        rig.settle().await;
    }
    let trace = trace_of_edit(&rig, "deploy/web").await;
    let wanted = [
        ("renderer", "create RolloutRevision"),
        ("renderer", "status StagedRollout"),
        ("renderer", "patch Work"),
        ("executor", "apply Deployment"),
    ];
    expect("the spans that a staged edit lacks", Vec::new(), async || missing(&trace, &wanted)).await;
    let now = engines[4].metric("fleetwake_edit_to_applied_seconds_count").await;
    assert!(measured > 0.0 && now == measured, "waiting for a stage is no slow edit: {measured}, then {now}");
}

#[tokio::test(flavor = "multi_thread")]
async fn dead_collector_stops_nothing_and_metrics_count_the_work() {
    let rig = Rig::start().await;
    // One collector refuses connections. The other takes them and never answers.
    let (closed, mute) = (Port::claim().unwrap(), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let start = |services: &[&str], protocol: &str, address: std::net::SocketAddr| {
        let endpoint = format!("http://{address}");
        let variables = [
            ("OTEL_EXPORTER_OTLP_PROTOCOL", protocol),
            ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint.as_str()),
            ("OTEL_BSP_SCHEDULE_DELAY", "100"),
            ("NO_PROXY", "127.0.0.1"),
        ];
        rig.spawn_with(services, &variables)
    };
    let front = start(&SERVICES[..3], "grpc", closed.address);
    let back = start(&SERVICES[3..], "http/protobuf", mute.local_addr().unwrap());
    rig.members_ready().await;
    let web = rig.deployment("web", 2, "web:1");
    rig.apply(&[&rig.policy("web", &[&web], on(&["member1"])), &web]).await;
    rig.rolled_out(&web, 2).await;
    let warnings = async || front.process.log().matches("spans are being dropped").count();
    expect("warnings about the collector", 1, warnings).await;
    assert!(!back.process.log().contains(&rig.ns), "work that goes well is not logged at info");

    let (_, scrape) = back.get("/metrics").await;
    for name in ["lag_events", "queue_depth", "in_flight", "retries_total", "failing_keys"] {
        assert!(scrape.contains(&format!("\nfleetwake_{name}{{service=\"executor\"}} ")), "{name}: {scrape}");
    }
    for series in [
        "concurrency{service=\"executor\"}",
        "decision_seconds_count{service=\"renderer\"}",
        "writes_total{service=\"executor\",verb=\"apply\",result=\"done\"}",
        "writes_skipped_total",
        "edit_to_applied_seconds_count",
        "cluster_ready{cluster=\"member1\"}",
    ] {
        assert!(back.metric(&format!("fleetwake_{series}")).await > 0.0, "{series}: {scrape}");
    }
    assert!(!scrape.contains(&rig.ns), "no label names an object: {scrape}");

    let applied = back.metric("fleetwake_edit_to_applied_seconds_count").await;
    rig.member("member1").patch(&web, &json!({"spec": {"replicas": 9}})).await.unwrap();
    rig.reaches(&web, REPLICAS, json!({"member1": 2})).await;
    rig.rolled_out(&web, 2).await;
    assert_eq!(back.metric("fleetwake_edit_to_applied_seconds_count").await, applied, "a repair is no edit");

    for engine in [front, back] {
        engine.process.signal(Signal::TERM).unwrap();
        expect("the exit", Some(true), async || engine.process.exit_status().map(|status| status.success())).await;
    }
}

#[tokio::test]
async fn unusable_setting_is_warned_of_and_stops_no_command() {
    for (name, value) in [("PROTOCOL", "http/json"), ("CERTIFICATE", "/absent/ca.crt")] {
        let mut command = tokio::process::Command::new(BINARY);
        command.args(["completions", "bash"]).env("OTEL_EXPORTER_OTLP_ENDPOINT", "http://127.0.0.1:1");
        let output = command.env(format!("OTEL_EXPORTER_OTLP_{name}"), value).output().await.unwrap();
        let said = String::from_utf8(output.stderr).unwrap();
        assert!(output.status.success() && said.contains("WARN") && said.contains(value), "{said}");
    }
}
