//! Kinds that seem to be gone, that never were, or that change their versions.

use std::time::Duration;

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Api, Fault, HttpProxy, Port, object};

use crate::rig::*;

impl Rig {
    /// Installs or changes this test's kind `Pool`. The first version is stored, and the others are served if `true`.
    async fn install_pools(&self, server: &Api, versions: &[(&str, bool)]) {
        let group = format!("{}.example.com", self.ns);
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let version = |(name, served): &(&str, bool)| json!({"name": name, "served": served, "storage": *name == versions[0].0, "schema": schema});
        let mut definition =
            object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("pools.{group}"));
        definition["spec"] = json!({
            "group": group, "scope": "Namespaced", "names": {"kind": "Pool", "plural": "pools"},
            "versions": versions.iter().map(version).collect::<Vec<_>>(),
        });
        server.apply(&definition).await.unwrap();
        for (name, served) in versions {
            let path = format!("/apis/{group}/{name}");
            expect(&path, *served, async || server.call(http::Method::GET, &path, None).await.is_ok()).await;
        }
    }

    pub(super) async fn install_pools_everywhere(&self) {
        for server in [self.hub(), self.member("member1")] {
            self.install_pools(server, &[("v1beta1", true)]).await;
        }
    }

    pub(super) fn pool(&self, version: &str, name: &str, spec: Value) -> Value {
        self.object(&format!("{}.example.com/{version}", self.ns), "Pool", name, json!({"spec": spec}))
    }
}

#[tokio::test]
async fn discovery_that_answers_404_for_a_kind_removes_nothing_until_its_crd_is_gone() {
    let rig = Rig::start().await;
    rig.install_pools_everywhere().await;
    let (hub, member) = (HttpProxy::start(&rig.fleet.hub().endpoint).unwrap(), rig.intercept("member1").await);
    let engine = rig.spawn_via(&hub.endpoint, &["all"]);
    rig.members_ready().await;
    let (pool, map) = (rig.pool("v1beta1", "pool", json!({})), rig.config_map("map", "1"));
    let rules = json!([{"overriders": {"labelsOverrider": [{"operator": "add", "value": {"tier": "gold"}}]}}]);
    let gilding = rig.object(POLICY_API, "OverridePolicy", "gold", json!({"spec": {"overrideRules": rules}}));
    rig.apply(&[&gilding, &rig.policy("all", &[&pool, &map], on(&["member1"])), &pool, &map]).await;
    for template in [&pool, &map] {
        rig.reaches(template, "/metadata/labels/tier", json!({"member1": "gold"})).await;
    }
    let (before, pools) = (rig.settle().await, format!("/apis/{}.example.com", rig.ns));

    for (server, path) in [(&hub, "/apis/policy.karmada.io"), (&hub, &pools), (&member, &pools)] {
        server.inject(path, Fault::Status(404));
        // A watch that has just had a bookmark resumes, but not twice.
        server.end_watches();
        tokio::time::sleep(Duration::from_secs(1)).await;
        server.end_watches();
        assert_eq!(rig.writes_since(&before).await, json!({}), "{path}");
        server.clear_faults();
        engine.ready().await;
    }
    assert_eq!(rig.writes_since(&before).await, json!({}));

    rig.install_pools(rig.hub(), &[("v1beta1", false)]).await;
    expect("bindings once the kind is not served", 1, async || rig.bindings().await.len()).await;
}

#[tokio::test]
async fn absent_kinds_cost_what_one_does_and_each_is_noticed_when_it_comes() {
    let rig = Rig::start().await;
    let (hub, member) = (HttpProxy::start(&rig.fleet.hub().endpoint).unwrap(), rig.intercept("member1").await);
    let _engine = rig.spawn_via(&hub.endpoint, &["all"]);
    rig.members_ready().await;
    let pool = rig.pool("v1beta1", "pool", json!({}));
    let absent: Vec<_> = (0..200).map(|number| object(&format!("g{number}.example.com/v1"), "Thing", "", "")).collect();
    rig.apply(&[&rig.policy("all", &absent.iter().chain([&pool]).collect::<Vec<_>>(), on(&["member1"]))]).await;
    // The member's probes are the clock.
    let count = |server: &HttpProxy, text| server.requests().iter().filter(|it| it.path.contains(text)).count();
    rig.settle().await;
    [&hub, &member].into_iter().for_each(HttpProxy::reset_records);
    expect("some probes", true, async || count(&member, "/readyz") >= 3).await;
    let requests = [count(&hub, ""), count(&member, "")];
    assert!(requests.iter().all(|count| *count < 50), "{requests:?}");
    println!("requests to the hub and a member during three probes: {requests:?}");

    rig.install_pools(rig.hub(), &[("v1beta1", true)]).await;
    rig.apply(&[&pool]).await;
    expect("bindings", 1, async || rig.bindings().await.len()).await;
    rig.install_pools(rig.member("member1"), &[("v1beta1", true)]).await;
    expect("the copy", true, async || rig.member("member1").get(&pool).await.unwrap().is_some()).await;
    expect("a watch of the copies", true, async || {
        member.requests().iter().any(|it| it.path.ends_with("/pools") && it.query.contains("watch"))
    })
    .await;
}

#[tokio::test]
async fn copies_are_followed_while_hub_and_member_gain_and_lose_versions() {
    let rig = Rig::start().await;
    rig.install_pools_everywhere().await;
    let member = rig.intercept("member1").await;
    let _engine = rig.run_all().await;
    let pool = |version, size: i64| rig.pool(version, "pool", json!({"size": size}));
    rig.apply(&[&rig.policy("all", &[&pool("v1beta1", 0)], on(&["member1"])), &pool("v1beta1", 1)]).await;
    let copy = async |version| rig.member("member1").get(&pool(version, 0)).await.ok().flatten().unwrap_or_default();
    expect("the copy", json!(1), async || copy("v1beta1").await["spec"]["size"].clone()).await;
    let uid = copy("v1beta1").await["metadata"]["uid"].take();
    let is_watched_in = async |version: &str| {
        let path = format!("/{version}/pools");
        let is_seen = || member.requests().iter().any(|it| it.path.ends_with(&path) && it.query.contains("watch"));
        expect(&format!("a watch of {path}"), true, async || is_seen()).await;
    };

    // The hub prefers a version that the member lacks.
    rig.install_pools(rig.hub(), &[("v1beta1", true), ("v1", true)]).await;
    rig.apply(&[&pool("v1", 2)]).await;
    expect("the edit", json!(2), async || copy("v1beta1").await["spec"]["size"].clone()).await;
    member.reset_records();
    member.end_watches();
    is_watched_in("v1beta1").await;

    rig.install_pools(rig.member("member1"), &[("v1", true), ("v1beta1", false)]).await;
    is_watched_in("v1").await;
    rig.install_pools(rig.hub(), &[("v1", true), ("v1beta1", false)]).await;
    rig.apply(&[&pool("v1", 3)]).await;
    expect("the edit", json!(3), async || copy("v1").await["spec"]["size"].clone()).await;
    assert_eq!(copy("v1").await["metadata"]["uid"], uid);
}

#[tokio::test]
async fn kind_is_followed_although_its_new_version_needs_a_conversion_webhook_that_is_down() {
    let rig = Rig::start().await;
    rig.install_pools_everywhere().await;
    let mut engine = rig.run_all().await;
    let pool = |size: i64| rig.pool("v1beta1", "pool", json!({"size": size}));
    rig.apply(&[&rig.policy("all", &[&pool(0)], on(&["member1"])), &pool(1)]).await;
    let size = async || rig.member("member1").get(&pool(0)).await.unwrap().unwrap_or_default()["spec"]["size"].take();
    expect("the copy", json!(1), size).await;

    engine.stop().await;
    let nowhere = Port::claim().unwrap();
    let definition =
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("pools.{}.example.com", rig.ns));
    let webhook =
        json!({"conversionReviewVersions": ["v1"], "clientConfig": {"url": format!("https://{}", nowhere.address)}});
    let convert = async |conversion: Value| {
        rig.hub().patch(&definition, &json!({"spec": {"conversion": conversion}})).await.unwrap()
    };
    convert(json!({"strategy": "Webhook", "webhook": webhook})).await;
    rig.install_pools(rig.hub(), &[("v1beta1", true), ("v1", true)]).await;
    assert!(rig.hub().get(&rig.pool("v1", "pool", json!({}))).await.is_err());
    // First the log has the kind in the version that works, and then it has nothing.
    for edit in [2, 3] {
        engine = rig.spawn(&["all"]);
        rig.hub().patch(&pool(0), &json!({"spec": {"size": edit}})).await.unwrap();
        expect("the edit", json!(edit), size).await;
        engine.ready().await;
        engine.stop().await;
        rig.nats.wipe().await.unwrap();
    }
    convert(json!({"strategy": "None", "webhook": null})).await;
}

#[tokio::test]
async fn scripts_get_their_own_version_and_a_member_needs_one_that_the_hub_serves() {
    let rig = Rig::start().await;
    rig.install_pools(rig.hub(), &[("v1beta1", true), ("v1", true)]).await;
    rig.install_pools(rig.member("member1"), &[("v1beta1", true)]).await;
    rig.install_pools(rig.member("member2"), &[("v2", true)]).await;
    let pool = rig.pool("v1", "pool", json!({}));
    let mut scripts = object("config.karmada.io/v1alpha1", "ResourceInterpreterCustomization", "", &rig.ns);
    scripts["spec"] = json!({
        "target": {"apiVersion": rig.pool("v1beta1", "pool", json!({}))["apiVersion"], "kind": "Pool"},
        "customizations": {
            "replicaResource": {"luaScript": "function GetReplicas(it) return it.apiVersion:find('beta') and 5 or 1, nil end"},
        },
    });
    let _engine = rig.run_all().await;
    for name in ["member1", "member2"] {
        let served =
            async || rig.hub().get(&cluster(name)).await.unwrap().unwrap()["status"].to_string().contains(&*rig.ns);
        expect("the member's kinds", true, served).await;
    }
    rig.apply(&[&scripts, &rig.policy("all", &[&pool], on(&["member1", "member2"])), &pool]).await;
    let placed = async || rig.bindings().await.first().map(|binding| binding["spec"]["clusters"].clone());
    expect("the placement", Some(json!([{"name": "member1", "replicas": 5}])), placed).await;
    let copy = rig.pool("v1beta1", "pool", json!({}));
    expect("the copy", true, async || rig.member("member1").get(&copy).await.unwrap().is_some()).await;
}
