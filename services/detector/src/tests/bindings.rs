use fleetwake_events::{MemberCopy, Pace, Target};
use fleetwake_schemas::{Kind, json::Untyped, keys::label::BINDING_ID};

use super::*;

fn deleted() -> Value {
    json!({"metadata": {"deletionTimestamp": "2027-01-01T00:00:00Z"}})
}

#[test]
fn new_template_costs_one_claim_and_one_binding() {
    let mut hub = Hub::running([plain("a")]);
    let verbs: Vec<_> = hub.add(web()).iter().map(|write| write.action.verb()).collect();
    assert_eq!(verbs, ["patch", "create"]);
    let binding = hub.get(&web_binding());
    assert_eq!(binding["spec"]["replicas"], 2);
    assert_eq!(binding["metadata"]["ownerReferences"][0]["uid"], hub.get(&web()).meta("uid"));
    assert_eq!(binding["metadata"]["finalizers"], json!(["karmada.io/binding-controller"]));
    let id = |object| hub.get(object).label("propagationpolicy.karmada.io/permanent-id").unwrap();
    assert_eq!(id(binding), id(&plain("a")));
}

#[test]
fn status_costs_no_write_and_a_new_image_one_that_may_wait() {
    let mut hub = Hub::running([plain("a"), web()]);
    assert_eq!(hub.change(&web(), json!({"status": {"replicas": 2}})), []);
    for (edit, pace) in [(new_image(), Pace::Soon), (json!({"spec": {"replicas": 3}}), Pace::Now)] {
        assert_eq!(hub.change(&web(), edit).iter().map(|write| write.pace).collect::<Vec<_>>(), [pace]);
        let recorded = hub.get(&web_binding())["spec"]["resource"]["resourceVersion"].clone();
        assert_eq!(recorded == hub.get(&web()).meta("resourceVersion"), pace == Pace::Now, "it goes with the spec");
    }
}

#[test]
fn inherited_binding_that_matches_is_not_written() {
    let mut hub = Hub::running([plain("a"), web()]);
    hub.inherit();
    assert_eq!(hub.settle(), []);
}

#[test]
fn same_kind_and_name_in_two_groups_get_a_binding_each() {
    let gateway = |group: &str| with(web(), json!({"apiVersion": format!("{group}.test/v1"), "kind": "Gateway"}));
    let selects = |group: &str| selecting(json!({"apiVersion": format!("{group}.test/v1"), "kind": "Gateway"}));
    let hub = Hub::running([policy("a", selects("a")), policy("b", selects("b")), gateway("a"), gateway("b")]);
    let mut bound: Vec<_> = hub.bindings().iter().map(|binding| binding["spec"]["resource"].api_version()).collect();
    bound.sort();
    assert_eq!(bound, ["a.test/v1", "b.test/v1"]);
}

#[test]
fn own_binding_that_is_not_yet_in_the_log_is_not_made_twice() {
    let mut hub = Hub::running([plain("a"), web()]);
    hub.unlogged.insert(Target::of(&web_binding()));
    assert_eq!(hub.settle(), []);
}

#[test]
fn second_binding_from_a_race_is_removed() {
    let mut hub = Hub::running([plain("a"), web()]);
    hub.add(with(hub.get(&web_binding()).clone(), binding_named("web-f00")));
    assert_eq!(hub.bindings(), [hub.get(&web_binding())]);
}

#[test]
fn restored_binding_is_adopted_in_place() {
    for lost in [json!({}), json!({"metadata": {"ownerReferences": null}})] {
        let mut hub = Hub::running([plain("a"), web()]);
        hub.change(&web_binding(), json!({"spec": {"clusters": [{"name": "a", "replicas": 2}]}}));
        let (template, binding) = (hub.remove(&web()), hub.remove(&web_binding()));
        hub.create(template);
        assert_eq!(hub.add(with(binding.clone(), lost)).len(), 1);
        let (adopted, uid) = (hub.get(&web_binding()), hub.get(&web()).meta("uid"));
        assert_eq!(adopted["metadata"]["ownerReferences"].items().iter().map(|o| &o["uid"]).collect::<Vec<_>>(), [uid]);
        assert_eq!(adopted["spec"]["resource"]["uid"], uid);
        assert_eq!(adopted["spec"]["clusters"], binding["spec"]["clusters"]);
    }
}

#[test]
fn new_binding_starts_from_what_runs_and_keeps_its_id() {
    let mut hub = Hub::running([plain("a")]);
    hub.create(work("one", web(), json!({"annotations": {"fleetwake.io/share": "7"}, "labels": {BINDING_ID: "kept"}})));
    hub.create(work("two", web(), json!({})));
    hub.create(with(work("leaving", web(), json!({})), deleted()));
    let copy =
        |cluster: &str| MemberCopy { cluster: cluster.into(), object: with(web(), json!({"spec": {"replicas": 4}})) };
    hub.copies = vec![copy("leaving"), copy("one"), copy("zero-works")];
    hub.add(web());
    let shares =
        json!([{"name": "one", "replicas": 7}, {"name": "two", "replicas": 2}, {"name": "zero-works", "replicas": 4}]);
    assert_eq!(hub.get(&web_binding())["spec"]["clusters"], shares);
    assert_eq!(hub.get(&web_binding()).label(BINDING_ID), Some("kept"));

    assert_eq!(hub.get(&web_binding()).annotation("fleetwake.io/rules"), None);
    hub.edit(&plain("a"), json!({"spec": on("elsewhere")}));
    hub.settle();
    assert!(hub.get(&web_binding()).annotation("fleetwake.io/rules").is_some(), "the scheduler must see the edit");
}

#[test]
fn binding_waits_for_a_members_copies_to_be_listed_unless_the_member_is_lost() {
    let member = json!({
        "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster", "metadata": {"name": "a"},
        "spec": {"syncMode": "Push", "secretRef": {"namespace": "n", "name": "a"}},
    });
    for is_lost in [false, true] {
        let mut hub = Hub::running([member.clone(), plain("a"), web()]);
        assert_eq!(hub.destination(), None);
        if is_lost {
            hub.edit(&member, json!({"status": {"conditions": [{"type": "Ready", "status": "False"}]}}));
        } else {
            hub.list("a", Kind::of(&web()));
        }
        hub.settle();
        assert_eq!(hub.destination(), Some("a"));
    }
}

#[test]
fn deleted_binding_is_released_and_made_anew_only_once_it_is_gone() {
    let mut hub = Hub::running([plain("a"), web()]);
    let held = json!({"metadata": {"finalizers": ["karmada.io/binding-dependencies-distributor", "other"]}});
    assert_eq!(hub.change(&web_binding(), with(deleted(), held)).len(), 1);
    assert_eq!(hub.remove(&web_binding())["metadata"]["finalizers"], json!(["other"]));
    hub.settle();
    assert_eq!(hub.destination(), Some("a"));
}

#[test]
fn binding_goes_with_its_template_only_if_that_is_really_gone_and_owned_it() {
    for (binding, is_really_gone, stays) in [
        (json!({}), true, false),
        (json!({}), false, true),
        (json!({"metadata": {"ownerReferences": null}}), true, true),
        (json!({"metadata": {"labels": {"binding.karmada.io/managed-by": "MultiClusterService"}}}), true, true),
        (json!({"spec": {"resource": {"namespace": null}}}), true, true),
    ] {
        let mut hub = Hub::running([plain("a"), web()]);
        if is_really_gone {
            hub.remove(&web());
        } else {
            hub.unlogged.insert(Target::of(&web()));
        }
        hub.change(&web_binding(), binding.clone());
        assert_eq!(hub.find(&web_binding()).is_some(), stays, "{binding}");
    }
}

#[test]
fn orphaning_delete_is_not_undone() {
    let mut hub = Hub::running([plain("a"), web()]);
    hub.edit(&web(), deleted());
    assert_eq!(hub.change(&web_binding(), json!({"metadata": {"ownerReferences": null}})), []);
}

#[test]
fn missing_priority_class_raises_one_event_and_is_cured_by_the_class() {
    let class = json!({"priorityClassSource": "KubePriorityClass", "priorityClassName": "gold"});
    let mut hub = Hub::running([policy("a", json!({"schedulePriority": class})), web()]);
    assert_eq!(hub.destination(), None);
    assert_eq!(
        hub.kube_events.iter().map(|kube_event| &kube_event.reason).collect::<Vec<_>>(),
        ["MissingPriorityClass"]
    );
    hub.add(json!({"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "gold"}, "value": 7}));
    assert_eq!(hub.get(&web_binding())["spec"]["schedulePriority"]["priority"], 7);
}

#[test]
fn failing_script_keeps_the_last_good_binding() {
    let mut hub = Hub::running([plain("a"), web()]);
    hub.add(customization(&web(), "function GetReplicas(object) error('no luck') end"));
    let binding = hub.get(&web_binding());
    assert_eq!(binding["spec"]["replicas"], 2);
    assert!(binding["status"]["conditions"][0]["message"].as_str().unwrap().contains("no luck"));
}

#[test]
fn whole_copies_from_before_an_upgrade_or_a_take_over_are_divided_only_at_the_next_edit() {
    let kind = json!({"apiVersion": "apps.kruise.io/v1alpha1", "kind": "CloneSet"});
    let (template, binding) = (with(web(), kind.clone()), binding_named("web-cloneset"));
    let divided = json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}}});
    for metadata in [json!({}), json!({"annotations": {"fleetwake.io/template-digest": null}})] {
        let mut hub = Hub::running([policy("a", with(selecting(kind.clone()), divided.clone())), template.clone()]);
        let state = |hub: &Hub| {
            let binding = hub.get(&binding);
            json!([binding["spec"]["replicas"], binding["status"]["conditions"][0]["reason"]])
        };
        assert_eq!(state(&hub), json!([2, null]));
        let spec = json!({"replicas": null, "replicaRequirements": null, "clusters": [{"name": "a"}]});
        hub.change(&binding, json!({"metadata": metadata, "spec": spec}));
        assert_eq!(state(&hub), json!([null, "DivisionPending"]));
        hub.change(&template, json!({"metadata": {"annotations": {"divide": "now"}}}));
        assert_eq!(state(&hub), json!([2, null]));
    }
}

#[test]
fn workflow_keeps_the_count_by_which_karmada_placed_it() {
    let kind = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "Workflow"});
    let mut hub = Hub::running([policy("a", selecting(kind.clone())), with(web(), kind)]);
    let (binding, spec) =
        (binding_named("web-workflow"), json!({"replicas": 1, "clusters": [{"name": "a", "replicas": 1}]}));
    hub.change(&binding, json!({"metadata": {"annotations": {"fleetwake.io/template-digest": null}}, "spec": spec}));
    assert_eq!(hub.get(&binding)["spec"]["replicas"], 1);
}

#[test]
fn host_ports_and_limits_reach_the_binding_only_where_capacity_places_it() {
    let resources = json!({"requests": {"cpu": "1"}, "limits": {"cpu": "2", "memory": "1Gi"}});
    let app = json!({"name": "app", "ports": [{"hostPort": 80}], "resources": resources});
    let template = with(web(), json!({"spec": {"template": {"spec": {"containers": [app]}}}}));
    let rules = r#"[{"exclusions":[{"id":"80/TCP"}],"limits":{"cpu":"2"}}]"#;
    for (preference, expected) in [("Aggregated", Some(rules)), ("Weighted", None)] {
        let placement = json!({"placement": {"replicaScheduling": {"replicaDivisionPreference": preference}}});
        let hub = Hub::running([policy("a", placement), template.clone()]);
        assert_eq!(hub.get(&web_binding())["metadata"]["annotations"]["fleetwake.io/pod-rules"].as_str(), expected);
    }
}

#[test]
fn kind_whose_replicas_cannot_be_read_says_so_until_its_crd_tells() {
    let kind = json!({"apiVersion": "a.test/v1", "kind": "Pool"});
    let divided = json!({"placement": {"replicaScheduling": {"replicaSchedulingType": "Divided"}}});
    let mut hub = Hub::running([policy("a", with(selecting(kind.clone()), divided)), with(web(), kind)]);
    let binding = binding_named("web-pool");
    hub.change(&binding, json!({"spec": {"clusters": [{"name": "a"}]}}));
    assert_eq!(hub.get(&binding)["status"]["conditions"][0]["reason"], "ReplicasUnknown");
    let version = json!({"name": "v1", "subresources": {"scale": {"specReplicasPath": ".spec.replicas"}}});
    hub.add(json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "pools.a.test"},
        "spec": {"group": "a.test", "names": {"kind": "Pool"}, "versions": [version]},
    }));
    assert_eq!(hub.get(&binding)["spec"]["replicas"], 2);
    assert!(hub.get(&binding)["status"]["conditions"][0].is_null());
}

#[test]
fn binding_remembers_an_orphaning_delete_and_forgets_it_after_an_ordinary_one() {
    let mut hub = Hub::running([plain("one"), web()]);
    let first = hub.remove(&web());
    hub.edit(&web_binding(), json!({"metadata": {"ownerReferences": null}}));
    hub.add(web());
    let orphaned =
        |hub: &Hub| hub.get(&web_binding())["metadata"]["annotations"]["fleetwake.io/orphaned-template"].clone();
    assert_eq!(orphaned(&hub), first["metadata"]["uid"]);
    hub.remove(&web());
    hub.add(web());
    assert_eq!(orphaned(&hub), Value::Null);
}

#[test]
fn binding_has_the_version_that_its_policy_names_and_an_owner_in_the_served_one() {
    let pool = with(web(), json!({"apiVersion": "a.test/v1", "kind": "Pool"}));
    let hub = Hub::running([policy("one", selecting(json!({"apiVersion": "a.test/v1beta1", "kind": "Pool"}))), pool]);
    let binding = hub.get(&binding_named("web-pool"));
    assert_eq!(binding["spec"]["resource"]["apiVersion"], "a.test/v1beta1");
    assert_eq!(binding["metadata"]["ownerReferences"][0]["apiVersion"], "a.test/v1");
}
