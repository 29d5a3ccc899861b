//! A fleet takes seconds to start, so all of these checks share one and run in turn.

use std::time::Instant;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{
    Api, Capacity, Cluster, Fault, Fleet, HttpProxy, StandIn, TcpProxy, eventually, has_condition, object,
};
use futures::{StreamExt, future::try_join_all};
use http::Method;

use crate::{PATIENCE, is_alive};

#[tokio::test]
async fn a_fleet_serves_fails_and_recovers_on_demand_and_leaves_nothing() {
    let began = Instant::now();
    let fleet = Fleet::builder().members(1).restorable_hub().start().await.unwrap();
    println!("started in {:?}", began.elapsed());
    let member = fleet.member("member1").unwrap();
    let stand_in = StandIn::start(&fleet.members, &Capacity::default()).await.unwrap();

    a_service_account_has_only_the_rights_it_is_given(fleet.hub()).await;
    a_member_is_registered_as_a_secret_and_a_cluster(&fleet).await;
    workloads_turn_ready_in_one_write_unless_held(member.api(), &stand_in).await;
    the_proxies_pass_requests_and_watches_until_told_otherwise(member).await;
    the_hub_collects_garbage(fleet.hub().api()).await;
    a_client_outlives_the_runtime_that_first_used_it(member.endpoint.api().unwrap()).await;
    tokio::join!(
        the_hub_goes_back_to_a_snapshot(&fleet),
        a_member_returns_without_its_history_and_the_stand_in_carries_on(member),
    );

    let pids: Vec<_> = fleet.processes().iter().map(|process| process.pid()).collect();
    let directory = fleet.workdir.path().to_owned();
    drop(fleet);
    assert!(!pids.into_iter().any(is_alive) && !directory.exists());
}

#[tokio::test]
async fn a_member_name_that_cannot_work_is_refused() {
    for names in [["a", "a"], ["a", "hub"], ["a", "../b"], ["a", ""]] {
        let error = Fleet::builder().named_members(names).start().await.err().unwrap().to_string();
        assert!(error.contains(&format!("{:?}", names[1])), "{error}");
    }
}

fn config_map(name: &str) -> Value {
    object("v1", "ConfigMap", "default", name)
}

fn workload(kind: &str, namespace: &str, name: &str) -> Value {
    let mut workload = object("apps/v1", kind, namespace, name);
    let pod = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
    workload["spec"] = json!({"selector": {"matchLabels": {"app": name}}, "template": pod});
    workload
}

async fn reported(api: &Api, workload: &Value) -> Value {
    let is_current = |found: &Value| found["status"]["observedGeneration"] == found["metadata"]["generation"];
    let probe = || async { api.get(workload).await.map(|found| found.filter(is_current)) };
    eventually("the workload is reported on", PATIENCE, probe).await.unwrap()
}

async fn a_service_account_has_only_the_rights_it_is_given(hub: &Cluster) {
    hub.api().create(&object("v1", "ServiceAccount", "default", "reader")).await.unwrap();
    let token = hub.api().service_account_token("default", "reader").await.unwrap();
    let reader = hub.endpoint.with_token(token).api().unwrap();
    assert_eq!(reader.list("v1", "Secret", "").await.unwrap_err().code(), Some(403));

    let mut binding = object("rbac.authorization.k8s.io/v1", "ClusterRoleBinding", "", "the reader?");
    binding["roleRef"] =
        json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "cluster-admin"});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "namespace": "default", "name": "reader"}]);
    hub.api().apply(&binding).await.unwrap();
    eventually("access", PATIENCE, || async { reader.list("v1", "Secret", "").await.map(drop) }).await.unwrap();
}

async fn a_member_is_registered_as_a_secret_and_a_cluster(fleet: &Fleet) {
    let hub = fleet.hub().api();
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "clusters.cluster.karmada.io");
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    crd["spec"] = json!({
        "group": "cluster.karmada.io", "scope": "Cluster", "names": {"kind": "Cluster", "plural": "clusters"},
        "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
    });
    hub.create(&crd).await.unwrap();
    eventually("registration", PATIENCE, || fleet.register_members()).await.unwrap();
    let clusters = hub.list("cluster.karmada.io/v1alpha1", "Cluster", "").await.unwrap();
    assert_eq!(clusters[0]["spec"]["apiEndpoint"], fleet.members[0].endpoint.url);
    assert_eq!(clusters[0]["spec"]["secretRef"], json!({"namespace": "karmada-cluster", "name": "member1"}));
    let secret = hub.get(&object("v1", "Secret", "karmada-cluster", "member1")).await.unwrap().unwrap();
    assert!(secret["data"]["token"].is_string() && secret["data"]["caBundle"].is_string());
}

async fn workloads_turn_ready_in_one_write_unless_held(api: &Api, stand_in: &StandIn) {
    stand_in.resize("member1", &Capacity::new("2", "1Gi", 10)).await.unwrap();
    let node = &api.list("v1", "Node", "").await.unwrap()[0];
    assert!(has_condition(node, "Ready") && node["spec"]["taints"].is_null());
    assert_eq!(node["status"]["allocatable"]["cpu"], "2");

    api.ensure_namespace("slow").await.unwrap();
    stand_in.hold("member1", "slow").unwrap();
    let before = api.writes().await.unwrap();
    let held = api.create(&workload("Deployment", "slow", "web")).await.unwrap();
    for (kind, count) in
        [("Deployment", "readyReplicas"), ("StatefulSet", "readyReplicas"), ("DaemonSet", "numberReady")]
    {
        let created = api.create(&workload(kind, "default", "web")).await.unwrap();
        assert_eq!(reported(api, &created).await["status"][count], 1);
    }
    assert_eq!(api.get(&held).await.unwrap().unwrap()["status"], json!({}));
    stand_in.release("member1", "slow").unwrap();
    let ready = reported(api, &held).await;
    assert!(has_condition(&ready, "Available") && has_condition(&ready, "Progressing"));
    api.patch_subresource(&held, "scale", &json!({"spec": {"replicas": 4}})).await.unwrap();
    assert_eq!(reported(api, &held).await["status"]["availableReplicas"], 4);

    let writes = api.writes().await.unwrap().since(&before);
    let total = |of| writes.filter(|kind| kind.resource == of).iter().map(|(_, count)| count).sum::<u64>();
    let counts = ["deployments/status", "statefulsets/status", "daemonsets/status"].map(total);
    assert_eq!(counts, [3, 1, 1], "{writes:?}");
}

async fn the_proxies_pass_requests_and_watches_until_told_otherwise(member: &Cluster) {
    let tcp = TcpProxy::start(member.address()).unwrap();
    member.endpoint.via(tcp.url()).api().unwrap().create(&config_map("first")).await.unwrap();

    let proxy = HttpProxy::start(&member.endpoint).unwrap();
    let (api, before) = (proxy.endpoint.api().unwrap(), member.api().requests().await.unwrap());
    let mut watch = api.watch("v1", "ConfigMap", "default").await.unwrap();
    assert!(!watch.next().await.unwrap().unwrap().is_deleted);
    let requests = member.api().requests().await.unwrap().since(&before);
    assert!(requests.iter().any(|(kind, _)| kind.verb == "WATCH" && kind.resource == "configmaps"), "{requests:?}");
    api.patch(&config_map("first"), &json!({"data": {"a": "b"}})).await.unwrap();
    assert_eq!(watch.next().await.unwrap().unwrap().object["data"]["a"], "b");
    proxy.end_watches();
    assert!(watch.next().await.is_none());
    let stranger = proxy.endpoint.with_token("wrong").api().unwrap();
    assert_eq!(stranger.get(&config_map("first")).await.unwrap_err().code(), Some(401));

    proxy.inject_for(Method::DELETE, "/configmaps", Fault::Status(429));
    assert_eq!(api.delete(&config_map("first")).await.unwrap_err().code(), Some(429));
    assert!(api.get(&config_map("first")).await.unwrap().is_some());

    proxy.reset_records();
    proxy.inject("/configmaps", Fault::Stall);
    let wanted = ["first", "first", "other"].map(config_map);
    let (found, ()) = tokio::join!(try_join_all(wanted.iter().map(|map| api.get(map))), async {
        eventually("three stalled requests", PATIENCE, || async { proxy.requests().len() == 3 }).await.unwrap();
        proxy.clear_faults();
    });
    assert_eq!(found.unwrap().iter().flatten().count(), 2);
    assert_eq!(proxy.requests().len(), 3);
    assert_eq!(proxy.peak_in_flight_by_path()["/api/v1/namespaces/default/configmaps/first"], 2);

    let mut watch = api.watch("v1", "Secret", "default").await.unwrap();
    drop(proxy);
    assert!(tokio::time::timeout(PATIENCE, watch.next()).await.unwrap().is_none_or(|event| event.is_err()));
}

async fn the_hub_collects_garbage(hub: &Api) {
    let (owner, mut owned) = (hub.create(&config_map("owner")).await.unwrap(), config_map("owned"));
    owned["metadata"]["ownerReferences"] =
        json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": "owner", "uid": owner["metadata"]["uid"]}]);
    hub.create(&owned).await.unwrap();
    hub.delete(&owner).await.unwrap();
    eventually("collection", PATIENCE, || async { hub.get(&owned).await.map(|found| found.is_none()) }).await.unwrap();

    hub.ensure_namespace("doomed").await.unwrap();
    let inside = hub.create(&object("v1", "ConfigMap", "doomed", "inside")).await.unwrap();
    assert!(hub.delete(&object("v1", "Namespace", "", "doomed")).await.unwrap());
    let is_gone = || async { hub.get(&inside).await.map(|found| found.is_none()) };
    eventually("the namespace empties", PATIENCE, is_gone).await.unwrap();
}

async fn a_client_outlives_the_runtime_that_first_used_it(api: Api) {
    let first_use = || tokio::runtime::Runtime::new().unwrap().block_on(api.create(&config_map("shared"))).unwrap();
    let created = std::thread::scope(|scope| scope.spawn(first_use).join().unwrap());
    assert_eq!(api.get(&created).await.unwrap(), Some(created));
}

async fn the_hub_goes_back_to_a_snapshot(fleet: &Fleet) {
    let hub = fleet.hub().api();
    let older = hub.create(&config_map("older")).await.unwrap();
    let snapshot = fleet.snapshot_hub().await.unwrap();
    hub.delete(&older).await.unwrap();
    let newer = hub.create(&config_map("newer")).await.unwrap();
    fleet.restore_hub(&snapshot).await.unwrap();
    assert_eq!((hub.get(&older).await.unwrap(), hub.get(&newer).await.unwrap()), (Some(older), None));
}

async fn a_member_returns_without_its_history_and_the_stand_in_carries_on(member: &Cluster) {
    let api = member.api();
    let old = api.create(&config_map("old")).await.unwrap();
    api.patch(&old, &json!({"data": {"a": "b"}})).await.unwrap();
    member.server.kill();
    assert_eq!(api.get(&old).await.unwrap_err().code(), None);
    let unanswered = member.endpoint.api().unwrap().get(&old).await.unwrap_err().to_string();
    assert!(unanswered.contains("Connection refused"), "{unanswered}");
    member.compact_history().await.unwrap();
    member.start().await.unwrap();

    let version = old["metadata"]["resourceVersion"].as_str().unwrap();
    let past = format!("/api/v1/configmaps?resourceVersion={version}&resourceVersionMatch=Exact");
    assert_eq!(api.raw(Method::GET, &past, None).await.unwrap_err().code(), Some(410));
    let later = api.create(&workload("Deployment", "default", "later")).await.unwrap();
    assert!(has_condition(&reported(api, &later).await, "Available"));
}
