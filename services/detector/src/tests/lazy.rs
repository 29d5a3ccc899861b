use super::*;

fn lazy(name: &str) -> Value {
    policy(name, json!({"activationPreference": "Lazy"}))
}

#[test]
fn lazy_edit_waits_for_the_user_to_change_the_template() {
    let mut hub = Hub::running([lazy("a"), web()]);
    assert_eq!(hub.change(&lazy("a"), json!({"spec": on("b")})), []);
    hub.change(&web(), json!({"status": {"replicas": 2}, "metadata": {"labels": {"x.karmada.io/y": "z"}}}));
    assert_eq!(hub.destination(), Some("a"));
    assert!(hub.explain(&web()).contains("LazyPending"));
    hub.change(&web(), new_image());
    assert_eq!(hub.destination(), Some("b"));
}

#[test]
fn lazy_policy_only_claims_a_template_that_was_there_before_it() {
    let mut hub = Hub::running([web(), lazy("a")]);
    assert_eq!((hub.claim_on(&web()).as_deref(), hub.destination()), (Some("a"), None));
    hub.change(&web(), new_image());
    assert_eq!(hub.destination(), Some("a"));
    hub.edit(&lazy("a"), json!({"spec": on("b")}));
    hub.change(&web(), web());
    assert_eq!(hub.destination(), Some("b"), "going back to the first version is a change too");
}

#[test]
fn policy_that_stops_being_lazy_acts_at_once() {
    let mut hub = Hub::running([web(), lazy("a")]);
    hub.change(&lazy("a"), json!({"spec": {"activationPreference": null}}));
    assert_eq!(hub.destination(), Some("a"));
}

#[test]
fn lazy_preemption_moves_the_claim_but_not_the_object() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"namespace": "shop", "name": "web"}});
    for template in [web(), secret] {
        let selects = selecting(json!({"apiVersion": template["apiVersion"], "kind": template["kind"], "name": "web"}));
        let mut hub = Hub::running([policy("a", selects.clone()), template.clone()]);
        hub.add(with(lazy("b"), json!({"spec": with(selects, json!({"priority": 1, "preemption": "Always"}))})));
        assert_eq!(hub.claim_on(&template).as_deref(), Some("b"));
        assert_eq!(hub.bindings()[0]["spec"]["placement"], on("a")["placement"]);
        hub.change(&template, json!({"metadata": {"labels": {"go": "now"}}}));
        assert_eq!(hub.bindings()[0]["spec"]["placement"], on("b")["placement"]);
    }
}

#[test]
fn change_left_pending_by_karmada_stays_pending_until_the_template_changes() {
    let mut hub = Hub::running([lazy("a"), web()]);
    hub.inherit();
    assert_eq!(hub.settle(), []);
    let spec = hub.get(&web_binding())["spec"].clone();
    hub.change(&lazy("a"), json!({"spec": on("b")}));
    assert_eq!(hub.get(&web_binding())["spec"], spec);
    hub.change(&web(), new_image());
    assert_eq!(hub.destination(), Some("b"));
}

#[test]
fn scaling_reaches_an_inherited_binding_under_a_lazy_policy() {
    let mut hub = Hub::running([lazy("a"), web()]);
    hub.inherit();
    hub.change(&web(), json!({"spec": {"replicas": 5}}));
    assert_eq!(hub.get(&web_binding())["spec"]["replicas"], 5);
}

#[test]
fn lazy_policy_that_takes_up_an_unclaimed_binding_releases_no_earlier_edit() {
    let mut hub = Hub::running([plain("a"), web()]);
    hub.remove(&plain("a"));
    hub.settle();
    hub.change(&web(), new_image());
    let digest = |hub: &Hub| hub.get(&web_binding())["metadata"]["annotations"]["fleetwake.io/template-digest"].clone();
    let before = digest(&hub);
    hub.add(lazy("b"));
    assert_eq!((hub.destination(), digest(&hub)), (Some("a"), before));
    hub.change(&web(), json!({"spec": {"replicas": 3}}));
    assert_eq!(hub.destination(), Some("b"));
}

#[test]
fn lazy_policy_gives_and_withdraws_leave_to_delete_data_at_once() {
    let key = "fleetwake.io/delete-data-on-move";
    let mut hub = Hub::running([policy("one", json!({"activationPreference": "Lazy"})), web()]);
    for value in [json!("true"), Value::Null] {
        hub.change(&plain("one"), json!({"metadata": {"annotations": {key: value}}}));
        assert_eq!(hub.get(&web_binding())["metadata"]["annotations"][key], value);
    }
}
