use fleetwake_json::json;

use super::*;

/// Each row is a verdict, its word, and a part of its message or remedy.
fn table<const N: usize>(rows: [(Verdict, &str, &str); N]) {
    for (verdict, word, part) in rows {
        let (found, _, message, remedy) = verdict.parts();
        let said = format!("{message} {}", remedy.unwrap_or_default());
        assert!(found == word && said.contains(part), "wanted {word} with {part:?}, got {verdict:?}");
        assert!(remedy.is_none_or(|remedy| remedy.ends_with('.')), "{verdict:?}");
    }
}

fn words(all: &[&str]) -> Vec<String> {
    all.iter().map(ToString::to_string).collect()
}

#[test]
fn versions_are_read_as_providers_write_them() {
    table([
        (version("v1.31.0", 31), "ok", "v1.31.0"),
        (version("v1.100.2+k3s1", 31), "ok", ""),
        (version("v1.30.14-eks-1", 31), "FAILED", "1.31 or later"),
        (version("v1.9", 29), "FAILED", "1.29 or later"),
        (version("", 29), "warning", "1.29 or later"),
    ]);
}

#[test]
fn clock_fails_only_when_it_is_surely_far_from_the_hubs() {
    let read = |ahead: i64, trip: i64| {
        let at = |second| Timestamp::from_second(1000 + second).unwrap();
        Some(Clock::read(at(0), at(trip / 2 + ahead), at(trip)))
    };
    table([
        (clock(read(0, 0), read(1, 0)), "ok", ""),
        (clock(read(600, 0), read(600, 0)), "ok", ""),
        (clock(read(12, 18), read(0, 0)), "ok", ""),
        (clock(read(12, 0), read(0, 0)), "warning", "12 s ahead of the hub's"),
        (clock(read(0, 0), read(90, 0)), "FAILED", "90 s behind the hub's"),
        (clock(None, read(0, 0)), "skipped", ""),
        (own_clock(read(600, 0)), "warning", "600 s ahead of this machine's"),
    ]);
}

#[test]
fn hub_must_run_no_pod_and_must_clean_up() {
    let seen = |deletes_namespaces, collects_garbage, expires_jobs| Controllers {
        deletes_namespaces,
        collects_garbage,
        expires_jobs,
        ..Controllers::default()
    };
    table([
        (hub_pods(&[], false), "ok", ""),
        (hub_pods(&[], true), "FAILED", "it has nodes"),
        (hub_pods(&words(&["job"]), false), "FAILED", "the controllers job"),
        (untried(&anyhow::anyhow!("forbidden")), "FAILED", "forbidden"),
        (controllers(&seen(true, true, true), Some(true)), "ok", ""),
        (controllers(&seen(true, true, false), Some(true)), "warning", "Jobs never expire"),
        (controllers(&seen(true, true, true), Some(false)), "warning", "view are empty"),
        (controllers(&seen(false, true, true), None), "FAILED", "namespace ("),
        (controllers(&seen(true, false, true), None), "FAILED", "garbagecollector ("),
    ]);
}

#[test]
fn hubs_admission_apis_rights_and_crds() {
    let with = |plugins: &[&str]| {
        let series = "apiserver_admission_controller_admission_duration_seconds_count";
        admission(&plugins.iter().map(|it| format!("{series}{{name=\"{it}\",type=\"admit\"}} 1\n")).collect::<String>())
    };
    let api = |status| {
        [json!({"metadata": {"name": "v1.x"}, "status": {"conditions": [{"type": "Available", "status": status}]}})]
    };
    let found =
        |is_begun, stale, is_protected| installation(&Installation { is_begun, stale: words(stale), is_protected });
    table([
        (with(&["NamespaceLifecycle", "ValidatingAdmissionPolicy"]), "ok", ""),
        (with(&["ResourceQuota", "Priority"]), "warning", "Add Priority,ResourceQuota to"),
        (with(&["Priority", "ServiceAccount"]), "FAILED", "Add ServiceAccount to"),
        (with(&[]), "skipped", ""),
        (api_services(&api("True"), true), "ok", ""),
        (api_services(&api("False"), true), "FAILED", "v1.x"),
        (api_services(&api("False"), false), "warning", "v1.x"),
        (hub_rights(&[]), "ok", ""),
        (hub_rights(&words(&["create namespaces"])), "FAILED", "may not create namespaces"),
        (found(false, &["works"], false), "skipped", "not installed yet"),
        (found(true, &["works"], true), "FAILED", "works"),
        (found(true, &[], false), "warning", "deletion protection"),
        (found(true, &[], true), "ok", ""),
        (known(Err(api::Error::refused(403, "no")), |()| Verdict::ok("")), "skipped", "no"),
        (known(Err(api::Error::Unreachable("down".into())), |()| Verdict::ok("")), "FAILED", "down"),
    ]);
}

#[test]
fn jetstream_limits_are_held_against_what_is_still_needed() {
    let judge = |account: Value, streams| limits(&account, &Demand { streams, partitions: 16, members: 3 });
    let storage =
        |most: i64, reserved: i64| json!({"limits": {"max_storage": most << 20}, "reserved_storage": reserved << 20});
    table([
        (judge(json!({"limits": {"max_storage": -1, "max_streams": -1, "max_consumers": -1}}), 3), "ok", ""),
        (judge(json!({"limits": {"max_streams": 4}, "streams": 2}), 3), "FAILED", "max_streams to 5"),
        (judge(json!({"limits": {"max_streams": 3}, "streams": 3}), 0), "ok", ""),
        (judge(json!({"limits": {"max_consumers": 19}}), 0), "FAILED", "max_consumers to 194"),
        (judge(json!({"limits": {"max_consumers": 100}}), 0), "warning", "max_consumers to 194"),
        (judge(json!({"limits": {"max_consumers": 100, "max_storage": 0}}), 3), "FAILED", "0 MiB"),
        (judge(storage(4096, 4096), 0), "ok", ""),
        (judge(storage(4096, 4095), 3), "FAILED", "1 MiB of storage left"),
        (judge(storage(1024, 0), 3), "warning", "by 1024 MiB"),
        (judge(json!({"limits": {"max_storage": 0}, "tiers": {"R1": storage(4096, 0)}}), 3), "ok", ""),
    ]);
}

#[test]
fn nats_streams_and_security() {
    let filled = |discard| json!({"config": {"discard": discard, "max_bytes": 100}, "state": {"bytes": 95}});
    let beside = |info: Option<Value>| streams(&[("first", Some(json!({}))), ("second", info)]);
    table([
        (streams(&[("first", None), ("second", None)]), "skipped", "none yet"),
        (beside(None), "FAILED", "missing: second"),
        (beside(Some(filled("old"))), "ok", ""),
        (beside(Some(filled("new"))), "warning", "full: second"),
        (beside(Some(json!({"cluster": {"replicas": [{"offline": true}]}}))), "warning", "offline: second"),
        (nats_security(true, true, "0.0.0.0"), "ok", ""),
        (nats_security(false, false, "::1"), "ok", "loopback"),
        (nats_security(false, true, "0.0.0.0"), "warning", "TLS"),
        (nats_security(true, false, "10.0.0.1"), "warning", "no credentials"),
        (unusable_nats(&log::Error::Foreign("theirs".into()), false).1, "FAILED", "of its own"),
        (unusable_nats(&log::Error::Unreachable("down".into()), true).1, "FAILED", "Start NATS"),
        (unusable_nats(&log::Error::Unreachable("silent".into()), false).1, "FAILED", "Enable JetStream"),
    ]);
}

#[test]
fn every_service_must_run_and_be_ready() {
    let with = |replicas: &[(&str, bool)]| {
        let replica = |(version, ready): &(&str, bool)| {
            json!({
                "id": "a", "version": version, "ready": ready, "concurrency": 0, "owned": [], "lag": 0, "queued": 0,
                "inFlight": 0, "failing": 0, "failures": [],
            })
        };
        let service =
            json!({"name": "watcher", "replicas": Vec::from_iter(replicas.iter().map(replica)), "unowned": []});
        let status = Status {
            healthy: false,
            engine_healthy: false,
            partitions: 1,
            services: vec![fleetwake_json::from_value(service).unwrap()],
            clusters: Vec::new(),
            apps: Default::default(),
            problems: words(&["a is not ready: cannot list Widgets"]),
        };
        services(Some(&status), "2")
    };
    table([
        (services(None, "2"), "skipped", ""),
        (with(&[]), "FAILED", "no replica: watcher"),
        (with(&[("2", true), ("2", false)]), "FAILED", "cannot list Widgets"),
        (with(&[("1", true), ("2", true)]), "warning", "1, 2"),
        (with(&[("2", true)]), "ok", ""),
    ]);
}

#[test]
fn services_word_on_a_member_outweighs_this_commands() {
    use fleetwake_schemas::{Condition, condition::READY};
    let cluster = |ready: Option<(bool, &str)>| {
        let mut cluster = Cluster::default();
        cluster.status.conditions.extend(ready.map(|(holds, why)| Condition::new(READY, holds, why.into(), "words")));
        cluster
    };
    let [new, ready, lost, wrong] =
        [None, Some((true, "ClusterReady")), Some((false, "ClusterNotReachable")), Some((false, "WrongMember"))]
            .map(cluster);
    let (down, refused) = (api::Error::Unreachable("no route".into()), api::Error::Unauthorized("it".into()));
    table([
        (member_reach(&ready, false, Some(Ok(()))), "ok", ""),
        (member_reach(&ready, false, None), "ok", "karmada-agent"),
        (member_reach(&ready, false, Some(Err(&down))), "skipped", "where the services run"),
        (member_reach(&ready, true, Some(Err(&down))), "skipped", "NATS_URL"),
        (member_reach(&ready, false, Some(Err(&refused))), "FAILED", "fleetwake join"),
        (member_reach(&lost, false, Some(Ok(()))), "FAILED", "--agent"),
        (member_reach(&lost, true, Some(Err(&down))), "FAILED", "agent's manifest"),
        (member_reach(&wrong, false, Some(Err(&down))), "FAILED", "--replace"),
        (member_reach(&new, false, Some(Ok(()))), "ok", ""),
        (member_reach(&new, false, Some(Err(&down))), "FAILED", "no route"),
        (member_reach(&new, false, None), "FAILED", "karmada-agent"),
        (candidate_reach(Ok(true)), "FAILED", "it is the hub"),
        (candidate_rights(false), "FAILED", "by hand"),
        (member_rights(&[], &words(&["list nodes"])), "warning", "list nodes"),
        (member_rights(&words(&["patch secrets in a"]), &[]), "FAILED", "patch secrets in a"),
        (member_nodes(false), "warning", "no node"),
        (member_admission(Err(api::Error::refused(403, "policy"))), "skipped", "policy"),
        (member_admission(Err(api::Error::refused(500, "failed calling webhook"))), "FAILED", "Repair"),
    ]);
}
