//! From events to lists.

use fleetwake_events::{
    Address, Event, Subject,
    capacity::Capacity,
    nodes::{Nodes, Offer, Traits},
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Condition, Meta, Reference, condition,
    json::to_json,
    keys::label,
    kind,
    placement::ClusterAffinity,
    rollout::{ClusterProgress, ClusterState, Phase, RolloutSpec, RolloutStatus, Stage, StagedRollout},
};
use jiff::Timestamp;

use crate::{
    access::Sight,
    apps::{Filter, Lens, Paging, WITHHELD},
    clusters,
    model::{App, State},
    row::GRACE_MILLIS,
    server,
    store::Store,
};

fn publish_at(store: &mut Store, object: &Value, millis: i64, exists: bool) {
    let (identity, address, at) =
        (Reference::of(object), Address::of(None, object), Timestamp::from_millisecond(millis).unwrap());
    let subject =
        address.as_ref().map_or(Subject::Input(identity.hash()), |address| Subject::keyed(address, &identity, 1));
    let event = Event::in_memory(object, address.as_ref().map(|address| &address.key), at);
    store.observe(store.sequence + 1, subject, &if exists { event } else { Event::tombstone(&event.header, at) });
}

fn store_of(objects: &[&Value]) -> Store {
    let mut store = Store::default();
    objects.iter().for_each(|object| publish_at(&mut store, object, 0, true));
    store
}

fn report(health: &str, ready: i64) -> Value {
    json!({"clusterName": "member1", "applied": true, "health": health, "status": {"readyReplicas": ready}})
}

/// The binding of a Deployment with three replicas on member1.
fn binding(namespace: &str, name: &str, report: Value) -> Value {
    json!({
        "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
        "metadata": {"namespace": namespace, "name": format!("{name}-deployment"), "annotations": {"propagationpolicy.karmada.io/name": "all"}},
        "spec": {
            "resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name},
            "replicas": 3, "placement": {}, "clusters": [{"name": "member1", "replicas": 3}],
        },
        "status": {"conditions": [{"type": "Scheduled", "status": "True"}], "aggregatedStatus": [report]},
    })
}

fn refused() -> Value {
    json!({"clusterName": "member1", "appliedMessage": "denied by a webhook"})
}

/// The binding of a Secret that `shop/web` needs, and that the member refuses.
fn secret() -> Value {
    json!({
        "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
        "metadata": {"namespace": "shop", "name": "login-secret"},
        "spec": {
            "resource": {"apiVersion": "v1", "kind": "Secret", "name": "login"},
            "requiredBy": [{"name": "web-deployment", "clusters": [{"name": "member1"}]}],
        },
        "status": {"aggregatedStatus": [refused()]},
    })
}

fn cluster(ready: &str) -> Value {
    json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "member1"},
        "spec": {"syncMode": "Push"}, "status": {"conditions": [{"type": "Ready", "status": ready}]},
    })
}

fn list(lens: &Lens) -> Vec<App> {
    lens.list(&Filter::default(), &Paging { limit: 100, after: None, is_worst_first: false }).unwrap().items
}

/// For a caller who may get one kind in `shop`.
fn lens<'a>(store: &'a Store, group: &str, kind: &str) -> Lens<'a> {
    let mut sight = Sight::default();
    sight.allow(group, kind, "shop");
    Lens { store, sight }
}

fn only(store: &Store) -> App {
    let [app] = list(&Lens::unrestricted(store)).try_into().unwrap();
    app
}

#[test]
fn an_apps_state_and_reason_are_the_worst_of_its_binding_and_copies() {
    let web = |report| binding("shop", "web", report);
    let with = |pointer: &str, fields: Value| {
        let mut binding = web(report("Healthy", 3));
        binding.pointer_mut(pointer).unwrap().as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
        binding
    };
    let unplaced = json!({"status": "False", "reason": "NoClusterFit", "message": "no cluster fits"});
    let draining = json!({"gracefulEvictionTasks": [{"fromCluster": "member2", "reason": "Moved", "producer": "x"}]});
    let removing = json!({"aggregatedStatus": [report("Healthy", 3), {"clusterName": "member2", "health": "Unknown"}]});
    for (binding, state, ready, words) in [
        (web(report("Healthy", 3)), State::Healthy, (3, 3), ""),
        (web(report("Healthy", 7)), State::Healthy, (7, 7), ""),
        (web(report("Unhealthy", 0)), State::Failing, (0, 3), "0 of 3 replicas are ready"),
        (web(report("Unhealthy", 2)), State::Progressing, (2, 3), "2 of 3 replicas are ready"),
        (web(json!({"clusterName": "member1"})), State::Progressing, (0, 3), "it has not reported yet"),
        (web(refused()), State::Failing, (0, 3), "denied by a webhook"),
        (with("/status/conditions/0", unplaced), State::Failing, (3, 3), "no cluster fits"),
        (with("/spec", draining), State::Draining, (3, 3), "it is leaving (Moved)"),
        (with("/status", removing), State::Draining, (3, 3), "it is being removed"),
        (
            with("/spec", json!({"suspension": {"dispatching": true}})),
            State::Suspended,
            (3, 3),
            "changes to it are suspended",
        ),
    ] {
        let store = store_of(&[&binding]);
        let app = only(&store);
        assert_eq!(
            (app.state, (app.ready, app.wanted), app.reason.unwrap_or_default().message.as_str()),
            (state, ready, words)
        );
        assert_eq!(Lens::unrestricted(&store).tally().failing, usize::from(state.is_failing()));
    }
}

#[test]
fn a_copy_that_still_serves_fails_once_it_stops_making_progress() {
    let (mut store, web) = (Store::default(), |ready| binding("shop", "web", report("Unhealthy", ready)));
    // Only the change of its count at 10 s is progress.
    for (millis, ready) in [(0, 1), (10_000, 2), (25_000, 2)] {
        publish_at(&mut store, &web(ready), millis, true);
    }
    store.expire(10_000 + GRACE_MILLIS - 1);
    assert_eq!(only(&store).state, State::Progressing);
    store.expire(10_000 + GRACE_MILLIS);
    publish_at(&mut store, &web(2), 60_000, true);
    assert_eq!((only(&store).state, store.is_due(i64::MAX)), (State::Failing, false));
}

#[test]
fn a_lost_cluster_changes_its_apps_without_an_event_of_theirs() {
    let mut store = store_of(&[&cluster("True"), &binding("shop", "web", report("Healthy", 3))]);
    let before = store.clone();
    publish_at(&mut store, &cluster("False"), 0, true);
    assert_eq!(
        (only(&store).state, only(&store).ready, before.apps.diff(&store.apps).count()),
        (State::Unreachable, 0, 1)
    );
}

#[test]
fn a_dependency_folds_under_its_workload_and_leaves_no_trace_for_who_may_not_get_it() {
    let (web, other) = (binding("shop", "web", report("Healthy", 3)), binding("bank", "vault", refused()));
    let mut store = store_of(&[&cluster("True"), &secret(), &web]);
    let app = only(&store);
    assert_eq!(
        (app.state, app.reason.unwrap().message.as_str()),
        (State::Failing, "secret/login: denied by a webhook")
    );

    let (whole, without) =
        (store_of(&[&cluster("True"), &secret(), &other, &web]), store_of(&[&cluster("True"), &web]));
    let (viewer, alone) = (lens(&whole, "apps", "Deployment"), Lens::unrestricted(&without));
    let unversioned =
        |lens: &Lens| list(lens).into_iter().map(|app| App { metadata: Default::default(), ..app }).collect::<Vec<_>>();
    assert_eq!((unversioned(&viewer), viewer.tally()), (unversioned(&alone), alone.tally()));
    assert_eq!(clusters::list(&viewer), clusters::list(&alone));
    assert_eq!(list(&lens(&whole, "", "Secret"))[0].template.name, "login");

    publish_at(&mut store, &secret(), 0, false);
    assert_eq!((only(&store).state, only(&store).dependencies.len()), (State::Healthy, 0));
}

/// The rollout `shop/shop`, in which member1 belongs to the second of three stages.
fn rollout(phase: Phase, message: &str, mut status: RolloutStatus) -> Value {
    let stage = |name: &str, cluster: &str| Stage {
        name: name.into(),
        clusters: Some(ClusterAffinity { cluster_names: vec![cluster.into()], ..ClusterAffinity::default() }),
        ..Stage::default()
    };
    let stages = vec![stage("canary", "other"), stage("eu", "member1"), stage("rest", "other")];
    let ready = Condition::new(condition::READY, phase == Phase::Complete, phase.reason(), message);
    (status.phase, status.conditions) = (Some(phase), vec![ready]);
    let meta = Meta { namespace: "shop".into(), name: "shop".into(), ..Meta::default() };
    let spec = RolloutSpec { stages, ..RolloutSpec::default() };
    to_json(&StagedRollout { status, ..StagedRollout::new(&kind::STAGED_ROLLOUT, meta, spec) })
}

fn staged(mut binding: Value) -> Value {
    binding["metadata"]["labels"] = json!({label::ROLLOUT: "shop"});
    binding
}

#[test]
fn a_rollout_gives_its_apps_their_state_reason_and_stages() {
    let at = |stage: &str, revision, stable_revision, clusters: &[ClusterProgress]| RolloutStatus {
        stage: stage.into(),
        revision,
        stable_revision,
        clusters: clusters.to_vec(),
        ..RolloutStatus::default()
    };
    let admitted = |stage: &str, state, workload_revision| ClusterProgress {
        name: "member1".into(),
        revision: 8,
        workload_revision,
        state: Some(state),
        stage: stage.into(),
        ..ClusterProgress::default()
    };
    let (healthy, unreported) = (report("Healthy", 3), json!({"clusterName": "member1"}));
    let mut dependency = staged(secret());
    dependency["status"]["aggregatedStatus"][0] = healthy.clone();
    for (phase, status, report, expected) in [
        (Phase::Complete, at("", 8, 8, &[]), &healthy, "Healthy - : Passed, Passed 8, Passed"),
        (
            Phase::AwaitingApproval,
            at("eu", 1, 0, &[]),
            &unreported,
            "Progressing AwaitingApproval eu: Passed, AwaitingApproval 0, Pending",
        ),
        (
            Phase::Progressing,
            at("eu", 8, 7, &[admitted("eu", ClusterState::Configuring, Some(7))]),
            &healthy,
            "Progressing Progressing eu: Passed, Progressing 7Configuring, Pending",
        ),
        (
            Phase::Halted,
            at("canary", 8, 7, &[admitted("canary", ClusterState::Updating, None)]),
            &healthy,
            "Failing Halted canary: Halted 8Updating, Pending, Pending",
        ),
        (Phase::RolledBack, at("eu", 8, 7, &[]), &refused(), "Failing CopyRefused eu: Passed, RolledBack 7, Pending"),
        (
            Phase::Paused,
            RolloutStatus { behind: vec!["member1".into()], ..at("rest", 8, 7, &[]) },
            &healthy,
            "Suspended Paused rest: Passed, Passed 7Behind, Paused",
        ),
    ] {
        let (web, rollout) = (staged(binding("shop", "web", report.clone())), rollout(phase, "words", status));
        let store = store_of(&[&cluster("True"), &web, &dependency, &rollout]);
        let App { state, reason, rollout, dependencies, .. } = only(&store);
        let (rollout, code) = (rollout.unwrap(), reason.map_or("-".into(), |reason| reason.code));
        let stages = rollout.stages.iter().map(|stage| {
            stage.clusters.iter().fold(stage.state.clone(), |text, it| format!("{text} {}{}", it.revision, it.state))
        });
        assert_eq!(format!("{state:?} {code} {}: {}", rollout.stage, stages.collect::<Vec<_>>().join(", ")), expected);
        assert_eq!(dependencies[0].state, State::Healthy);
        assert_eq!(Lens::unrestricted(&store).tally().failing, usize::from(state.is_failing()));
    }
}

#[test]
fn no_list_repeats_a_services_words_about_a_hidden_app() {
    let mut web = staged(binding("shop", "web", report("Healthy", 3)));
    let halted = rollout(Phase::Halted, "Secret login has failed on member1", RolloutStatus::default());
    let mut store = store_of(&[&web, &secret(), &halted]);
    let told = |lens: &Lens| json!(list(lens)).to_string();
    assert!(told(&Lens::unrestricted(&store)).contains("Secret login has failed"));
    assert!(store.concerns(&store.within("shop").last().unwrap().1.row).iter().any(|key| key.name == "login"));
    for message in ["no cluster fits", "it must stay apart from Secret login"] {
        web["status"]["conditions"][0] =
            json!({"type": "Scheduled", "status": "False", "reason": "NoClusterFit", "message": message});
        publish_at(&mut store, &web, 0, true);
        let told = told(&lens(&store, "apps", "Deployment"));
        assert!(!told.contains("login") && told.contains(message) != message.contains("login"), "{told}");
    }
}

#[test]
fn an_explanation_names_no_hidden_app_and_tells_nothing_of_another_namespace() {
    let apps = [("shop", "web"), ("shop", "gone"), ("bank", "vault")];
    let [web, gone, vault] = apps.map(|(namespace, name)| binding(namespace, name, refused()));
    let mut store = store_of(&[&web, &gone, &vault, &secret()]);
    publish_at(&mut store, &gone, 0, false);
    let told = |lens: &Lens, mut answer: Value| {
        server::withhold(&mut answer, lens, "shop");
        answer
    };
    let viewer = lens(&store, "", "Secret");
    for (text, is_withheld) in [
        ("the binding web-deployment needs it", true),
        ("spec.requiredBy[gone-deployment]", true),
        ("ResourceBinding shop/web-deployment: it was edited", true),
        ("waiting for the pods of Deployment web.", true),
        ("the binding of Deployment.apps shop/web", true),
        ("old-web-deployment, Deployment web2, Service web and Secret login", false),
        // A user can write this into an annotation, and must not learn from history whether it exists.
        ("Deployment bank/vault, vault-deployment", false),
    ] {
        assert_eq!(told(&viewer, json!([text])), json!([if is_withheld { WITHHELD } else { text }]));
        assert_eq!(told(&Lens::unrestricted(&store), json!([text])), json!([text]));
    }
    let miss =
        |namespace: &str| json!({"code": "NearMiss", "message": format!("PropagationPolicy {namespace}/p misses")});
    assert_eq!(told(&viewer, json!([miss("bank"), miss("shop")])), json!([miss("shop")]));
}

#[test]
fn a_binding_that_does_not_fit_into_the_log_is_not_shown_as_it_was() {
    let web = binding("shop", "web", report("Healthy", 3));
    let address = Address::of(None, &web).unwrap();
    for mut store in [Store::default(), store_of(&[&web])] {
        let event = Event::bodiless(&web, Some(&address.key), Timestamp::UNIX_EPOCH);
        store.observe(2, Subject::keyed(&address, &Reference::of(&web), 1), &event);
        let app = only(&store);
        assert_eq!((app.state, app.template.short(), app.ready), (State::Progressing, "deployment/web".into(), 0));
    }
}

#[test]
fn a_replay_out_of_order_does_not_make_every_app_the_newest() {
    let (web, mut store) = (binding("shop", "web", refused()), store_of(&[&cluster("True"); 9]));
    let address = Address::of(None, &web).unwrap();
    let event = Event::in_memory(&web, Some(&address.key), Timestamp::UNIX_EPOCH);
    store.observe(2, Subject::keyed(&address, &Reference::of(&web), 1), &event);
    assert_eq!((only(&store).metadata.resource_version.as_str(), store.sequence), ("2", 9));
}

#[test]
fn an_unschedulable_pod_takes_none_of_a_clusters_room() {
    let mut member = cluster("True");
    member["spec"]["apiEndpoint"] = "agent://member1".into();
    member["status"]["resourceSummary"] =
        json!({"allocatable": {"cpu": "8"}, "allocated": {"cpu": "2"}, "allocating": {"cpu": "100500m"}});
    let cpu = |amount: &str| fleetwake_json::from_value(json!({"cpu": amount})).unwrap();
    let nodes =
        Nodes::new(&[Offer { traits: &Traits::default(), free: cpu("3"), count: 2, held: Default::default() }], false);
    let record = Capacity { nodes, pending: cpu("500m"), unschedulable: cpu("100"), ..Capacity::default() };
    let mut store = store_of(&[&member]);
    store.observe(2, Subject::Capacity("member1".into()), &Event::record(&record, Timestamp::UNIX_EPOCH));
    let [shown] = clusters::list(&Lens::unrestricted(&store)).try_into().unwrap();
    assert_eq!((shown.capacity[0].available, shown.sync_mode.as_str()), (5.5, "Agent"));
}

#[test]
fn pages_of_any_size_hold_each_matching_app_once_and_in_order() {
    for seed in 0..20 {
        let (mut random, mut store, mut expected) = (fastrand::Rng::with_seed(seed), Store::default(), Vec::new());
        let (namespace, is_worst_first) = (["", "a", "ab"][random.usize(..3)], random.bool());
        for index in 0..40 {
            let (own, name, fails) = (["a", "ab", "b"][random.usize(..3)], format!("app-{index}"), random.bool());
            publish_at(&mut store, &binding(own, &name, if fails { refused() } else { report("Healthy", 3) }), 0, true);
            expected.extend(["", own].contains(&namespace).then(|| (is_worst_first && !fails, own.to_owned(), name)));
        }
        expected.sort();
        let (filter, mut found, mut after) =
            (Filter { namespace: namespace.into(), ..Filter::default() }, Vec::new(), None);
        while after.as_deref() != Some("") {
            let page = Lens::unrestricted(&store)
                .list(&filter, &Paging { limit: random.usize(1..9), after, is_worst_first })
                .unwrap();
            assert_eq!(page.tally.unwrap().total, expected.len());
            let place =
                |app: App| (is_worst_first && !app.state.is_failing(), app.metadata.namespace, app.template.name);
            found.extend(page.items.into_iter().map(place));
            after = Some(page.metadata.r#continue);
        }
        assert_eq!(found, expected, "seed {seed}");
    }
}
