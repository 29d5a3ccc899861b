use crate::{fixture::*, hub::*};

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
