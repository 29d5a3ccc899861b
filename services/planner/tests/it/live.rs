use fleetwake_events::{Settings, Target};
use fleetwake_planner::{Options, Plan, World};
use fleetwake_schemas::json::{Untyped, set};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fixture::*;

const APP: &str = "
apiVersion: apps/v1
kind: Deployment
metadata: {name: web, labels: {tier: front}}
spec:
  replicas: 4
  template:
    spec:
      hostNetwork: false
      containers:
      - {name: app, image: 'app:1', ports: [{containerPort: 80}], resources: {requests: {cpu: 0.5}}}
";

fn on(clusters: &str) -> String {
    policy("apps/v1", "Deployment", &format!("{{clusterAffinity: {{clusterNames: [{clusters}]}}}}"))
}

/// A hub on which these files were applied with kubectl, with a server's defaults, after Fleetwake has run.
fn hub(documents: &[&str]) -> Vec<Value> {
    let services = [fleetwake_detector::SERVICE, fleetwake_scheduler::SERVICE, fleetwake_renderer::SERVICE];
    let (mut world, mut targets) = (World::new(&services, Settings::default(), Timestamp::UNIX_EPOCH), Vec::new());
    world.start_journal();
    for mut object in serde_saphyr::from_multiple::<Value>(&[&[CLUSTERS], documents].concat().join("\n---\n")).unwrap()
    {
        let applied = object.to_string();
        set(&mut object, &["metadata", "annotations", "kubectl.kubernetes.io/last-applied-configuration"], applied);
        if object.kind() == "Cluster" {
            let api = |version, kind| json!({"groupVersion": version, "resources": [{"name": "x", "kind": kind}]});
            let apis = [api("apps/v1", "Deployment"), api("v1", "Secret")];
            object["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}], "apiEnablements": apis});
        } else {
            object["metadata"]["namespace"] = "default".into();
        }
        if object.kind() == "Deployment" {
            object["spec"]["revisionHistoryLimit"] = 10.into();
            let pod = &mut object["spec"]["template"]["spec"];
            pod.as_object_mut().unwrap().remove("hostNetwork");
            pod["containers"][0]["imagePullPolicy"] = "IfNotPresent".into();
            pod["containers"][0]["ports"][0]["protocol"] = "TCP".into();
            pod["containers"][0]["resources"]["requests"]["cpu"] = "500m".into();
        } else if object.is_secret() {
            object.as_object_mut().unwrap().remove("stringData");
            object["data"] = json!({"password": "aHVudGVyMg=="});
        }
        targets.push(Target::of(&object));
        world.load(None, object);
    }
    world.settle().unwrap();
    targets.extend(world.journal().iter().map(|written| written.write.target.clone()));
    targets.sort();
    targets.dedup();
    targets.iter().filter_map(|target| world.get(target)).collect()
}

fn live(running: &[&str], files: &[&str]) -> Plan {
    Plan::live(input(files), hub(running), Options::default(), Timestamp::from_second(60).unwrap()).unwrap()
}

#[test]
fn files_that_are_already_applied_change_nothing() {
    let plan = live(&[APP, &on("one")], &[CLUSTERS, APP, &on("one")]);
    assert_eq!(text(&plan), "No changes.\n");
    assert!(!plan.has_changes());
    let files = [SECRET, &policy("v1", "Secret", "{}")];
    assert!(!live(&files, &files).has_changes());
}

#[test]
fn edit_shows_as_a_diff_of_only_what_was_edited() {
    let edited = APP.replace("app:1", "app:2").replace(", labels: {tier: front}", "");
    let plan = live(&[APP, &on("one, two")], &[&edited]);
    let text = text(&plan);
    let changed: Vec<_> = text.lines().filter(|line| line.starts_with("    +") || line.starts_with("    -")).collect();
    let changed: Vec<_> =
        changed.iter().map(|line| line.split_whitespace().collect::<String>().replace('"', "")).collect();
    assert_eq!(changed, ["-labels:", "-tier:front", "--image:app:1", "+-image:app:2"], "{text}");
    assert_has(&text, "change on one, two");
    assert!(plan.has_changes() && !text.contains("claimed"));
}

#[test]
fn new_policy_shows_what_it_claims() {
    let text = text(&live(&[APP], &[&on("two")]));
    assert_has(&text, "create PropagationPolicy default/place");
    assert_has(&text, "claimed by PropagationPolicy default/place\n  placed on two=4\n  create on two\n");
}

#[test]
fn changed_placement_shows_what_moves_and_what_is_deleted() {
    let text = text(&live(&[APP, &on("one")], &[&on("two")]));
    assert_has(&text, "Deployment default/web:\n  moved from one=4 to two=4\n  create on two\n  delete on one\n");
    assert_has(&text, "1 to create, 0 to change, 1 to delete");
}

#[test]
fn suspended_policy_shows_that_members_stay_as_they_are() {
    let suspended = format!("{}  suspension: {{dispatching: true}}", on("one"));
    let text = text(&live(&[APP, &suspended], &[&APP.replace("app:1", "app:2")]));
    assert_has(&text, "hold back on one");
    assert_has(&text, "0 to create, 0 to change, 0 to delete");
}

#[test]
fn changed_secret_is_masked_in_every_output() {
    let plan = live(&[SECRET, &policy("v1", "Secret", "{}")], &[&SECRET.replace("hunter2", "swordfish")]);
    assert_has(&text(&plan), "(hidden, changed)");
    let all = text(&plan) + &json(&plan);
    assert!(["hunter2", "aHVudGVyMg", "swordfish", "c3dvcmRmaXNo"].iter().all(|secret| !all.contains(secret)), "{all}");
}
