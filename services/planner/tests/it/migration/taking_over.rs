use std::collections::BTreeSet;

use fleetwake_events::{Settings, Target};
use fleetwake_json::{Value, json};
use fleetwake_planner::{World, migration::Report};
use fleetwake_schemas::json::Untyped;

use super::{ALL, HANDED_BACK, MEMBERS, Recording, UNDER_KARMADA, findings, patch};
use crate::fixture::assert_has;

fn across(world: &World, template: &Target, pointer: &str) -> Value {
    json!(MEMBERS.map(|member| world.get(&template.clone().on(member))?.pointer(pointer).cloned()))
}

/// Whether it writes only statuses on the hub, and at most once Fleetwake's own keys on each Work of the Job.
fn is_quiet(report: &Report) -> bool {
    let mut marked = BTreeSet::new();
    report.writes.iter().all(|write| {
        let mut changes = write.diff.iter().filter(|line| line.starts_with(['+', '-']));
        let is_mark = write.target.kind.kind == "Work"
            && write.target.name.starts_with("import-")
            && changes.all(|line| line.starts_with("+    fleetwake.io/"));
        !write.reaches_member && (write.verb == "status" || (is_mark && marked.insert(&write.target)))
    })
}

#[test]
fn take_over_writes_nothing_but_statuses_and_marks_on_the_hub() {
    for recording in [UNDER_KARMADA, HANDED_BACK].map(Recording::of) {
        for services in [&ALL[..], &ALL[1..2], &ALL[2..]] {
            let report = recording.0.take_over(services, Settings::default(), recording.now()).unwrap();
            assert!(report.safe && is_quiet(&report), "{report}");
        }
    }
}

#[test]
fn inherited_placement_that_breaks_its_spread_is_reported_and_corrected_at_its_next_change() {
    let mut recording = Recording::of(UNDER_KARMADA);
    let notes = findings(&recording.take_over(), false);
    assert_eq!(notes, ["PullMode Cluster edge", "SpreadViolated Deployment shop/lopsided"]);
    let (mut world, lopsided) = (recording.taken_over(), recording.target("Deployment", "lopsided"));
    assert_eq!(across(&world, &lopsided, "/spec/replicas"), json!([3, null]));
    patch(&mut world, &lopsided, &json!({"spec": {"replicas": 4}}));
    assert_eq!(across(&world, &lopsided, "/spec/replicas"), json!([3, 1]));
}

#[test]
fn first_edit_removes_a_field_that_karmada_wrote() {
    let mut recording = Recording::of(UNDER_KARMADA);
    let (mut world, settings) = (recording.taken_over(), recording.target("ConfigMap", "settings"));
    let uids = across(&world, &settings, "/metadata/uid");
    patch(&mut world, &settings, &json!({"data": {"drop": null}}));
    let left = json!({"keep": "1", "tier": "gold"});
    assert_eq!(across(&world, &settings, "/data"), json!([left, left]));
    assert_eq!(across(&world, &settings, "/metadata/uid"), uids);
}

#[test]
fn deleting_an_inherited_template_leaves_nothing_of_it_or_its_dependencies_on_members() {
    let mut recording = Recording::of(UNDER_KARMADA);
    let mut world = recording.taken_over();
    let web = recording.target("Deployment", "web");
    patch(&mut world, &web, &json!({"metadata": {"deletionTimestamp": recording.now()}}));
    for copied in [web, recording.target("ConfigMap", "settings"), recording.target("Secret", "login")] {
        assert_eq!(across(&world, &copied, "/kind"), json!([null, null]), "{copied}");
    }
    assert_eq!(world.get(&recording.target("ResourceBinding", "web-deployment")), None);
    let is_webs = |work: &&Value| work.annotation("resourcebinding.karmada.io/name") == Some("web-deployment");
    let works: Vec<_> = recording.0.hub.iter().filter(is_webs).map(|work| world.get(&Target::of(work))).collect();
    assert_eq!(works, [None, None]);
}

#[test]
fn pull_mode_work_is_rendered_and_aggregated_but_left_to_the_agent() {
    let mut recording = Recording::of(UNDER_KARMADA);
    let (mut world, far) = (recording.taken_over(), recording.target("Deployment", "far"));
    patch(&mut world, &far, &json!({"spec": {"replicas": 3}}));
    assert!(world.journal().iter().all(|written| written.service != "executor"));
    let work = world.journal().iter().find(|written| written.service == "renderer").unwrap().write.target.clone();
    assert_eq!(world.get(&work).unwrap()["spec"]["workload"]["manifests"][0]["spec"]["replicas"], 3);
    let identifier = json!({"ordinal": 0, "group": "apps", "version": "v1", "kind": "Deployment", "resource": "", "namespace": "shop", "name": "far"});
    let status = json!({
        "conditions": [{"type": "Applied", "status": "True", "reason": "AppliedSuccessful", "message": "", "lastTransitionTime": recording.now()}],
        "manifestStatuses": [{"identifier": identifier, "health": "Healthy", "status": {"replicas": 3, "readyReplicas": 3}}],
    });
    patch(&mut world, &work, &json!({"status": status}));
    assert_eq!(world.get(&far).unwrap()["status"]["readyReplicas"], 3);
}

#[test]
fn write_that_would_reach_a_member_is_shown_and_makes_the_switch_unsafe() {
    let mut recording = Recording::of(UNDER_KARMADA);
    recording.on_hub("ConfigMap", "settings")["data"]["keep"] = "edited".into();
    recording.on_hub("Secret", "login")["data"]["password"] = "aHVudGVyMg==".into();
    recording.on_hub("Deployment", "far")["spec"]["paused"] = true.into();
    let report = recording.take_over();
    let shown = report.to_string();
    assert_has(&shown, "apply ConfigMap shop/settings on member1 (executor): ");
    assert_has(&shown, "+  keep: edited");
    assert_has(&shown, "(hidden, changed)");
    let everything = shown + &serde_json::to_string(&report).unwrap();
    assert!(!everything.contains("aHVudGVyMg") && !everything.contains("bm90LWEtcmVhbC1wYXNzd29yZA"), "{everything}");
    let for_agent = report.writes.iter().find(|write| write.target.namespace == "karmada-es-edge").unwrap();
    assert!(for_agent.reaches_member && !report.safe);
}

#[test]
fn what_fleetwake_cannot_serve_blocks_the_switch() {
    let add = |recording: &mut Recording, api_version: &str, kind: &str| {
        recording.0.hub.push(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}}));
    };
    let mut recording = Recording::of(UNDER_KARMADA);
    add(&mut recording, "remedy.karmada.io/v1alpha1", "Remedy");
    add(&mut recording, "config.karmada.io/v1alpha1", "ResourceInterpreterWebhookConfiguration");
    recording.on_hub("Cluster", "member1")["spec"]["taints"] = json!([{"key": "old", "effect": "NoExecute"}]);
    recording.0.members.insert("member2".into(), Err("no route".into()));
    let blockers = findings(&recording.take_over(), true);
    let unread = "MemberUnread Cluster member2";
    assert_eq!(blockers, ["AddOnInUse Remedy x", unread, "NoExecuteTaint Cluster member1"]);
    // Behind Karmada's detector the add-ons and failover stay Karmada's.
    let stage = recording.0.take_over(&ALL[2..], Settings::default(), recording.now()).unwrap();
    assert_eq!(findings(&stage, true), [unread]);

    // The executor gets round a list that repeats a key.
    let repeated = Recording::of(&UNDER_KARMADA.replace(r#""name":"DROP""#, r#""name":"KEEP""#));
    assert_eq!(findings(&repeated.take_over(), true), [""; 0]);
}

#[test]
fn kind_that_karmada_divided_with_a_bundled_script_is_taken_over_as_it_runs() {
    let report = with_bundled_rule("apps.kruise.io/v1alpha1", "CloneSet").take_over();
    assert_eq!(findings(&report, true), [""; 0]);
    assert!(report.writes.iter().all(|write| !write.reaches_member), "{report}");
}

#[test]
fn kind_that_only_fleetwake_can_divide_blocks_a_hand_back() {
    let blocks = |recording: Recording| {
        let report = recording.0.hand_back(&ALL, Settings::default(), recording.now()).unwrap();
        findings(&report, true).iter().any(|finding| finding.starts_with("BundledScript"))
    };
    assert!(blocks(with_bundled_rule("argoproj.io/v1alpha1", "Rollout")));
    assert!(!blocks(with_bundled_rule("apps.kruise.io/v1alpha1", "CloneSet")));
    assert!(!blocks(Recording::of(UNDER_KARMADA)));
}

/// The recording with its scripted kind turned into one that has `spec.replicas` and no script.
fn with_bundled_rule(api_version: &str, kind: &str) -> Recording {
    let lines = UNDER_KARMADA.replace("example.com/v1", api_version).replace(r#""Worker""#, &format!("{kind:?}"));
    let mut recording = Recording::of(&lines.replace("\"size\":", "\"replicas\":"));
    recording.0.hub.retain(|object| object.kind() != "ResourceInterpreterCustomization");
    recording
}

#[test]
fn pending_lazy_change_is_listed_and_stays_pending() {
    let mut recording = Recording::of(UNDER_KARMADA);
    let policy = &mut recording.on_hub("PropagationPolicy", "db")["spec"];
    policy["activationPreference"] = "Lazy".into();
    policy["placement"]["clusterAffinity"]["clusterNames"] = json!(["member1"]);
    let report = recording.take_over();
    assert!(report.safe && findings(&report, false).contains(&"LazyPending StatefulSet shop/db".to_owned()));
    assert_eq!(findings(&recording.hand_back(), true), ["LazyPending StatefulSet shop/db"]);
}

#[test]
fn scheduler_beside_karmadas_controllers_leaves_eviction_to_them() {
    let mut recording = Recording::of(UNDER_KARMADA);
    recording.on_hub("Cluster", "member2")["spec"]["taints"] = json!([{"key": "old", "effect": "NoExecute"}]);
    let mut scheduler = fleetwake_scheduler::SERVICE;
    let moves = |scheduler| {
        let report = recording.0.take_over(&[scheduler], Settings::default(), recording.now()).unwrap();
        report.writes.iter().any(|write| write.reaches_member)
    };
    assert!(moves(scheduler));
    scheduler.decide = fleetwake_scheduler::decide_without_failover;
    assert!(!moves(scheduler));
}
