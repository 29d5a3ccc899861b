//! Capacity node by node, a release under one selector, and drains.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::object;

use crate::rig::*;

fn by_capacity() -> Value {
    json!({"replicaScheduling": {"weightPreference": {"dynamicWeight": "AvailableReplicas"}}})
}

#[tokio::test]
async fn replicas_follow_declared_nodes_and_quotas_and_leave_where_they_are_stuck() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let mut web = rig.deployment("web", 4, "app:1");
    web["spec"]["template"]["spec"]["nodeSelector"] = json!({"pool": "gpu"});
    rig.stand_in.hold("member2", &rig.ns).unwrap();
    rig.apply(&[&rig.policy("web", &[&web], by_capacity()), &web]).await;
    let quota = rig.object("v1", "ResourceQuota", "team", json!({"spec": {"hard": {"requests.cpu": "100m"}}}));
    rig.member("member3").create(&quota).await.unwrap();
    let explain = async || rig.stdout(&["explain", "deployment/web", "-n", &rig.ns]).await;
    expect("the quota", true, async || explain().await.contains("the ResourceQuota team admits 1")).await;
    assert!(explain().await.contains("of 1 node, the nodeSelector leaves 0"));
    let file = rig.nats.workdir.write("web.json", web.to_string()).unwrap();
    let plan = rig.stdout(&["plan", "--live", "--explain", "-f", file.to_str().unwrap()]).await;
    assert!(plan.contains("of 1 node, the nodeSelector leaves 0"), "{plan}");

    let groups = json!([{"maxNodes": 2, "allocatable": {"cpu": "1"}, "labels": {"pool": "gpu"}}]);
    let patch = json!({"metadata": {"annotations": {"fleetwake.io/node-groups": groups.to_string()}}});
    rig.hub().patch(&cluster("member2"), &patch).await.unwrap();
    rig.reaches(&web, REPLICAS, json!({"member2": 4})).await;
    rig.hub().patch(&cluster("member3"), &patch).await.unwrap();

    let member = rig.member("member2");
    for name in ["web-abc-1", "web-abc-2"] {
        let mut pod = rig.object("v1", "Pod", name, json!({"spec": web["spec"]["template"]["spec"]}));
        let owner =
            json!({"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-abc", "uid": "u", "controller": true});
        pod["metadata"]["ownerReferences"] = json!([owner]);
        pod["metadata"]["labels"] = json!({"pod-template-hash": "abc"});
        member.create(&pod).await.unwrap();
        let since = "2020-01-01T00:00:00Z";
        let refused =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "lastTransitionTime": since});
        member.patch_subresource(&pod, "status", &json!({"status": {"conditions": [refused]}})).await.unwrap();
    }
    rig.reaches(&web, REPLICAS, json!({"member2": 3, "member3": 1})).await;
    for pod in member.list("v1", "Pod", &rig.ns).await.unwrap() {
        member.delete(&pod).await.unwrap();
    }
}

#[tokio::test]
async fn components_of_a_bundled_kind_wait_for_nodes_that_hold_them_all() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", "rayclusters.ray.io");
    crd["spec"] = json!({
        "group": "ray.io", "scope": "Namespaced", "names": {"kind": "RayCluster", "plural": "rayclusters"},
        "versions": [{"name": "v1", "served": true, "storage": true, "subresources": {"status": {}}, "schema": schema}],
    });
    for api in MEMBERS.map(|name| rig.member(name)).into_iter().chain([rig.hub()]) {
        api.create(&crd).await.unwrap();
    }
    let app = json!({"name": "ray", "ports": [{"containerPort": 80, "hostPort": 80}], "resources": {"limits": {"example.com/gpu": 1}}});
    let workers =
        json!([{"groupName": "gpu", "replicas": 0, "minReplicas": 2, "template": {"spec": {"containers": [app]}}}]);
    let head = json!({"template": {"spec": {"containers": [{"name": "ray"}]}}});
    let ray = rig.object(
        "ray.io/v1",
        "RayCluster",
        "train",
        json!({"spec": {"headGroupSpec": head, "workerGroupSpecs": workers}}),
    );
    expect("the hub to serve the kind", true, async || rig.hub().create(&ray).await.is_ok()).await;
    // Both have enough GPUs, but the workers' host port keeps them apart.
    for (member, nodes) in [("member2", 1), ("member3", 2)] {
        let groups = json!([{"maxNodes": nodes, "allocatable": {"example.com/gpu": 8}, "labels": {"pool": "gpu"}}]);
        let patch = json!({"metadata": {"annotations": {"fleetwake.io/node-groups": groups.to_string()}}});
        rig.hub().patch(&cluster(member), &patch).await.unwrap();
    }
    rig.apply(&[&rig.policy("train", &[&ray], on(&MEMBERS))]).await;
    rig.placed(&ray, &["member3"]).await;
    let said = rig.stdout(&["explain", "raycluster/train", "-n", &rig.ns]).await;
    assert!(said.contains("lacks the capacity for all components together") && said.contains("for 2 × gpu"), "{said}");
    rig.hub().delete(&ray).await.unwrap();
    rig.placed(&ray, &[]).await;
    for api in MEMBERS.map(|name| rig.member(name)).into_iter().chain([rig.hub()]) {
        api.delete(&crd).await.unwrap();
    }
}

#[tokio::test]
async fn release_under_one_selector_is_drained_and_comes_back() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let claim = json!({"spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let mut release = [
        rig.deployment("web", 6, "app:1"),
        rig.object("v1", "PersistentVolumeClaim", "data", claim),
        object("rbac.authorization.k8s.io/v1", "ClusterRole", "", &rig.ns),
        rig.object("v1", "Secret", "sh.helm.release.v1.shop.v1", json!({"type": "helm.sh/release.v1"})),
    ];
    release.iter_mut().for_each(|object| object["metadata"]["labels"] = json!({"release": rig.ns}));
    let [web, claim, role, record] = &release;
    let mut policy = object(POLICY_API, "ClusterPropagationPolicy", "", "shop");
    let everything = json!({"apiVersion": "*", "kind": "*", "labelSelector": {"matchLabels": {"release": rig.ns}}});
    policy["spec"] = json!({"resourceSelectors": [everything], "placement": by_capacity()});
    let pinned = rig.config_map("pinned", "1");
    rig.apply(&[&policy, &rig.policy("pinned", &[&pinned], on(&["member3"])), &pinned, record, web, claim, role]).await;
    rig.reaches(web, REPLICAS, each(&MEMBERS, 2)).await;
    rig.placed(role, &MEMBERS).await;
    rig.placed(&pinned, &["member3"]).await;
    let volumes = rig.placed(claim, &MEMBERS).await;
    rig.rolled_out(web, 6).await;

    let preview = rig.stdout(&["drain", "member3", "--dry-run"]).await;
    let sections: Vec<_> = preview.split("\n\n").collect();
    assert!(sections[0].contains("member1 2, member2 2, member3 2 → member1 3, member2 3"), "{preview}");
    assert!(sections[1].contains("nowhere to go") && sections[1].contains("pinned"), "{preview}");
    assert!(sections[2].contains("Volumes") && sections[2].contains("/data"), "{preview}");
    assert!(!rig.cli(&["drain", "member3"]).await.status.success());
    assert!(rig.hub().get(&cluster("member3")).await.unwrap().unwrap()["spec"]["taints"].is_null());

    rig.stdout(&["cordon", "member3"]).await;
    assert_eq!(rig.cli(&["drain", "member3", "--yes"]).await.status.code(), Some(3));
    assert_eq!(rig.across(web, REPLICAS).await, json!({"member1": 3, "member2": 3}));
    let back = rig.cli(&["migrate", "check", "--back"]).await;
    assert_eq!(String::from_utf8_lossy(&back.stdout).matches("FleetwakeOnly").count(), 2, "{back:?}");
    rig.stdout(&["undrain", "member3"]).await;
    rig.reaches(web, REPLICAS, each(&MEMBERS, 2)).await;
    assert_eq!((rig.across(claim, UID).await, rig.across(record, UID).await), (volumes, json!({})));
    rig.hub().delete(role).await.unwrap();
    rig.placed(role, &[]).await;
}

#[tokio::test]
async fn member_that_may_not_list_quotas_or_nodes_goes_on_without_them() {
    let rig = Rig::start().await;
    let rbac = "rbac.authorization.k8s.io/v1";
    for (name, readable) in [("member1", json!(["namespaces", "nodes", "pods"])), ("member2", json!(["namespaces"]))] {
        let member = rig.fleet.member(name).unwrap();
        member.api().create(&object("v1", "ServiceAccount", "default", &rig.ns)).await.unwrap();
        let token = member.api().service_account_token("default", &rig.ns).await.unwrap();
        let (mut role, mut grant) =
            (object(rbac, "ClusterRole", "", &rig.ns), object(rbac, "ClusterRoleBinding", "", &rig.ns));
        role["rules"] = json!([
            {"apiGroups": [""], "resources": readable, "verbs": ["*"]},
            {"apiGroups": ["apps"], "resources": ["*"], "verbs": ["*"]},
        ]);
        grant["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": rig.ns});
        grant["subjects"] = json!([{"kind": "ServiceAccount", "namespace": "default", "name": rig.ns}]);
        for object in [role, grant] {
            member.api().create(&object).await.unwrap();
        }
        rig.fleet.register(name, &member.endpoint.with_token(token)).await.unwrap();
    }
    let engine = rig.spawn(&["all"]);
    engine.ready().await;
    rig.placed(&object("v1", "Namespace", "", &rig.ns), &MEMBERS).await;
    let mut placement = on(&MEMBERS[..2]);
    let (everywhere, divided) = (rig.deployment("everywhere", 2, "app:1"), rig.deployment("divided", 2, "app:1"));
    for (app, shares) in [(&everywhere, each(&MEMBERS[..2], 2)), (&divided, json!({"member1": 2}))] {
        let name = app["metadata"]["name"].as_str().unwrap();
        let mut policy = rig.policy(name, &[app], placement.clone());
        policy["spec"]["resourceSelectors"][0]["name"] = json!(name);
        rig.apply(&[&policy, app]).await;
        rig.reaches(app, REPLICAS, shares).await;
        placement["replicaScheduling"] = by_capacity()["replicaScheduling"].take();
    }
    let explain = async || rig.stdout(&["explain", "deployment/divided", "-n", &rig.ns]).await;
    expect("the members whose nodes are known", 1, async || explain().await.matches("of 1 node").count()).await;
}
