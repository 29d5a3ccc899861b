//! Whole apps through moves, holds and deletions: their data, dependencies and budgets.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{has_condition, object};

use crate::rig::*;

fn with_dependencies(mut policy: Value) -> Value {
    policy["spec"]["propagateDeps"] = true.into();
    policy
}

fn mounting(rig: &Rig, volume: Value) -> Value {
    let mut web = rig.deployment("web", 2, "app:1");
    web["spec"]["template"]["spec"]["volumes"] = json!([volume]);
    web
}

#[tokio::test]
async fn claim_outlives_a_move_is_explained_and_goes_when_asked_or_with_its_template() {
    let rig = Rig::start().await;
    let _engines = rig.run_split().await;
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let claim = rig.object("v1", "PersistentVolumeClaim", "data", json!({"spec": spec}));
    let web = mounting(&rig, json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}}));
    let policy = |member| with_dependencies(rig.policy("web", &[&web], on(&[member])));
    rig.apply(&[&policy("member1"), &claim, &web]).await;
    let first = rig.placed(&claim, &["member1"]).await;

    rig.apply(&[&policy("member2")]).await;
    rig.placed(&web, &["member2"]).await;
    let explain = async || rig.stdout(&["explain", "pvc/data", "-n", &rig.ns]).await.contains("DataKept");
    expect("what explain says of the claim", true, explain).await;
    rig.apply(&[&policy("member1")]).await;
    rig.placed(&web, &["member1"]).await;
    assert_eq!(rig.placed(&claim, &["member1", "member2"]).await["member1"], first["member1"]);

    let mut asking = policy("member1");
    asking["metadata"]["annotations"] = json!({"fleetwake.io/delete-data-on-move": "true"});
    rig.apply(&[&asking]).await;
    assert_eq!(rig.placed(&claim, &["member1"]).await, first);

    rig.hub().delete(&web).await.unwrap();
    rig.hub().delete(&claim).await.unwrap();
    rig.leaves_nothing(&claim).await;
}

/// Installs a custom kind without a schema on the hub and the first two members.
async fn define(rig: &Rig, group: &str, version: &str, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let mut definition =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("{plural}.{group}"));
    definition["spec"] = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}],
    });
    for server in [rig.hub(), rig.member("member1"), rig.member("member2")] {
        server.apply(&definition).await.unwrap();
        let path = format!("/apis/{group}/{version}");
        expect("the kind is served", true, async || server.call(http::Method::GET, &path, None).await.is_ok()).await;
    }
    definition
}

async fn undefine(rig: &Rig, definition: &Value) {
    for server in [rig.hub(), rig.member("member1"), rig.member("member2")] {
        server.delete(definition).await.unwrap();
    }
}

async fn holders(rig: &Rig, object: &Value) -> Vec<&'static str> {
    let mut holders = Vec::new();
    for member in ["member1", "member2"] {
        holders.extend(rig.member(member).get(object).await.unwrap().map(|_| member));
    }
    holders
}

#[tokio::test]
async fn operators_database_stays_where_it_owns_a_claim_and_is_used_again_until_it_may_go() {
    let rig = Rig::start().await;
    let definition = define(&rig, "apps.example.com", "v1", "Database").await;
    let _engines = rig.run_split().await;
    let settings = rig.config_map("settings", "1");
    let lua = "function GetDependencies(it) return {{apiVersion = 'v1', kind = 'ConfigMap', name = it.spec.settings, namespace = it.metadata.namespace}} end";
    let mut scripts = object("config.karmada.io/v1alpha1", "ResourceInterpreterCustomization", "", "databases");
    scripts["spec"] = json!({
        "target": {"apiVersion": "apps.example.com/v1", "kind": "Database"},
        "customizations": {"dependencyInterpretation": {"luaScript": lua}},
    });
    rig.apply(&[&scripts, &settings]).await;
    let [cache, db] = ["cache", "db"]
        .map(|name| rig.object("apps.example.com/v1", "Database", name, json!({"spec": {"settings": "settings"}})));
    let policy = |member| {
        let mut policy = with_dependencies(rig.policy("databases", &[&cache, &db], on(&[member])));
        policy["metadata"]["annotations"] = json!({"fleetwake.io/delete-data-on-move": "false"});
        policy
    };
    let owned_by = |mut object: Value, owner: &Value| {
        let (name, uid) = (&owner["metadata"]["name"], &owner["metadata"]["uid"]);
        object["metadata"]["ownerReferences"] =
            json!([{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name, "uid": uid}]);
        object
    };
    // As an operator would, with an object of its own between the database and the claim.
    let operate = async |member: &str| {
        let server = rig.member(member);
        expect("the database arrives", true, async || server.get(&db).await.unwrap().is_some()).await;
        let copy = server.get(&db).await.unwrap().unwrap();
        let shard = server.apply(&owned_by(rig.config_map("shard", "1"), &copy)).await.unwrap();
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
        let claim = rig.object("v1", "PersistentVolumeClaim", "db-1", json!({"spec": spec}));
        server.apply(&owned_by(claim, &shard)).await.unwrap();
        copy["metadata"]["uid"].clone()
    };
    let moves_to = async |member: &'static str, left: &str| {
        rig.apply(&[&policy(member)]).await;
        expect("the one without data", vec![member], async || holders(&rig, &cache).await).await;
        let says_so = |binding: &Value| {
            has_condition(binding, "DataKept") && binding.to_string().contains(&format!("stays on {left}"))
        };
        expect("the kept database", true, async || rig.bindings().await.iter().any(says_so)).await;
        rig.settle().await;
        assert_eq!(holders(&rig, &db).await, ["member1", "member2"]);
        assert_eq!(holders(&rig, &settings).await, ["member1", "member2"]);
    };
    // An unrelated claim whose owner is of a kind that is long gone must keep nothing.
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let mut gone = object("gone.example.com/v1", "Gone", "", "gone");
    gone["metadata"]["uid"] = "gone".into();
    let stray = owned_by(rig.object("v1", "PersistentVolumeClaim", "stray", json!({"spec": spec})), &gone);
    rig.apply(&[&policy("member1"), &cache, &db]).await;
    let first = operate("member1").await;
    rig.member("member1").apply(&stray).await.unwrap();
    moves_to("member2", "member1").await;
    operate("member2").await;
    moves_to("member1", "member2").await;
    assert_eq!(operate("member1").await, first);

    let mut asking = policy("member1");
    asking["metadata"]["annotations"] = json!({"fleetwake.io/delete-data-on-move": "true"});
    rig.apply(&[&asking]).await;
    expect("the database whose data may go", vec!["member1"], async || holders(&rig, &db).await).await;
    asking["spec"] = policy("member2")["spec"].take();
    rig.apply(&[&asking]).await;
    expect("a later move", vec!["member2"], async || holders(&rig, &db).await).await;
    operate("member2").await;
    moves_to("member1", "member2").await;
    for template in [&cache, &db, &settings] {
        rig.hub().delete(template).await.unwrap();
    }
    rig.leaves_nothing(&db).await;
    undefine(&rig, &definition).await;
}

#[tokio::test]
async fn flux_release_stays_behind_only_if_it_has_installed_a_claim() {
    let rig = Rig::start().await;
    let definition = define(&rig, "helm.toolkit.fluxcd.io", "v2", "HelmRelease").await;
    let _engines = rig.run_split().await;
    let [web, db] =
        ["web", "db"].map(|name| rig.object("helm.toolkit.fluxcd.io/v2", "HelmRelease", name, json!({"spec": {}})));
    let policy = |member| rig.policy("releases", &[&web, &db], on(&[member]));
    let install = async |member: &str| {
        for (release, id) in [(&web, "shop_web_apps_Deployment"), (&db, "shop_data__PersistentVolumeClaim")] {
            expect("the release arrives", true, async || rig.member(member).get(release).await.unwrap().is_some())
                .await;
            let ready = json!([{"type": "Ready", "status": "True"}]);
            let status = json!({"status": {"observedGeneration": 1, "conditions": ready, "inventory": {"entries": [{"id": id}]}}});
            rig.member(member).patch_subresource(release, "status", &status).await.unwrap();
            rig.reports(release, "/status/inventory/entries/0/id", json!(id)).await;
        }
    };
    rig.apply(&[&policy("member1"), &web, &db]).await;
    install("member1").await;
    rig.apply(&[&policy("member2")]).await;
    install("member2").await;
    expect("the release without data", vec!["member2"], async || holders(&rig, &web).await).await;
    expect("the kept release", true, async || rig.bindings().await.iter().any(|it| has_condition(it, "DataKept")))
        .await;
    rig.settle().await;
    assert_eq!(holders(&rig, &db).await, ["member1", "member2"]);

    let mut asking = policy("member2");
    asking["metadata"]["annotations"] = json!({"fleetwake.io/delete-data-on-move": "true"});
    rig.apply(&[&asking]).await;
    expect("the release whose data may go", vec!["member2"], async || holders(&rig, &db).await).await;
    undefine(&rig, &definition).await;
}

#[tokio::test]
async fn held_copy_keeps_its_configuration_as_it_was_until_it_has_rolled_out() {
    let rig = Rig::start().await;
    let _engines = rig.run_split().await;
    let web = |name| mounting(&rig, json!({"name": "config", "configMap": {"name": name}}));
    let (old, new) = (rig.config_map("settings-1", "1"), rig.config_map("settings-2", "1"));
    let policy = with_dependencies(rig.policy("web", &[&web("")], on(&["member1", "member2"])));
    rig.apply(&[&policy, &old, &web("settings-1")]).await;
    let first = rig.placed(&old, &["member1", "member2"]).await;

    let mut holding = policy.clone();
    holding["spec"]["suspension"] = json!({"dispatchingOnClusters": {"clusterNames": ["member2"]}});
    rig.apply(&[&holding]).await;
    let suspended = async || rig.works().await.iter().filter(|work| work["spec"]["suspendDispatching"] == true).count();
    expect("suspended Works", 2, suspended).await;
    rig.apply(&[&rig.config_map("settings-1", "2"), &new, &web("settings-2")]).await;
    assert_eq!(rig.placed(&old, &["member2"]).await["member2"], first["member2"]);
    assert_eq!(rig.across(&old, "/data/key").await, json!({"member2": "1"}));

    // Helm and Flux prune what the newest template no longer names.
    rig.hub().delete(&old).await.unwrap();
    let is_deleted = |binding: &Value| binding["metadata"]["deletionTimestamp"].is_string();
    expect("its binding's deletion", true, async || rig.bindings().await.iter().any(is_deleted)).await;
    rig.settle().await;
    assert_eq!(rig.across(&old, UID).await["member2"], first["member2"]);

    rig.apply(&[&policy]).await;
    rig.placed(&new, &["member1", "member2"]).await;
    rig.placed(&old, &[]).await;
    expect("bindings", 2, async || rig.bindings().await.len()).await;
}

#[tokio::test]
async fn members_accept_divided_budgets_which_follow_the_replicas() {
    let rig = Rig::start().await;
    let _engines = rig.run_split().await;
    let web = |replicas| {
        let mut web = rig.deployment("web", replicas, "app:1");
        web["spec"]["strategy"] = json!({"rollingUpdate": {"maxUnavailable": 1, "maxSurge": 0}});
        web
    };
    let spec = json!({"minAvailable": 6, "selector": {"matchLabels": {"app": "web"}}});
    let budget = rig.object("policy/v1", "PodDisruptionBudget", "web", json!({"spec": spec}));
    let policy = |weights| rig.policy("web", &[&web(0), &budget], weighted(weights));
    rig.apply(&[&policy(&[("member1", 2), ("member2", 1)]), &web(9), &budget]).await;
    rig.reaches(&web(9), "/spec/strategy/rollingUpdate/maxUnavailable", json!({"member1": 1, "member2": 0})).await;
    rig.reaches(&budget, "/spec/minAvailable", json!({"member1": 4, "member2": 2})).await;
    rig.apply(&[&policy(&[("member1", 1), ("member2", 2)])]).await;
    rig.reaches(&budget, "/spec/minAvailable", json!({"member1": 2, "member2": 4})).await;
}

#[tokio::test]
async fn policy_that_can_never_match_says_why_until_it_can() {
    let rig = Rig::start().await;
    let _engines = rig.run_split().await;
    let settings = rig.config_map("settings", "1");
    let mut misspelt = settings.clone();
    misspelt["kind"] = "configmap".into();
    let policy = |kinds: &[&Value]| rig.policy("all", kinds, on(&["member1"]));
    let accepted = async || {
        let stored = rig.hub().get(&policy(&[])).await.unwrap().unwrap();
        let condition = &stored["status"]["conditions"][0];
        let names_the_kind = condition["message"].as_str().is_some_and(|text| text.contains("v1 ConfigMap"));
        (condition["status"].clone(), names_the_kind)
    };
    rig.apply(&[&policy(&[&misspelt]), &settings]).await;
    expect("the verdict", (json!("False"), true), accepted).await;
    rig.apply(&[&policy(&[&misspelt, &settings])]).await;
    expect("the verdict", (json!("True"), true), accepted).await;
    rig.placed(&settings, &["member1"]).await;
    rig.apply(&[&policy(&[&settings])]).await;
    expect("the verdict", (Value::Null, false), accepted).await;
}
