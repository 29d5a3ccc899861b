use fleetwake_events::Pace;
use fleetwake_json::{Value, json};

use crate::hub::*;

fn overridden(edit: Value, overriders: Value) -> Hub {
    let mut hub = Hub::new();
    hub.edit(&deployment(), edit);
    hub.put(override_policy("shop", "tune", overriders));
    hub.settle(&deployment());
    hub
}

fn plaintext(operator: &str, path: &str, value: Value) -> Value {
    json!({"plaintext": [{"operator": operator, "path": path, "value": value}]})
}

#[test]
fn image_override_changes_the_named_part() {
    for (before, component, operator, value, after) in [
        ("busybox", "Registry", "replace", "eu.example", "eu.example/busybox"),
        ("library/redis:7", "Registry", "remove", "", "library/redis:7"),
        ("localhost:5000/a/b:1", "Registry", "remove", "", "a/b:1"),
        ("hub.example/app:1@SHA", "Registry", "add", ".cn", "hub.example.cn/app:1@SHA"),
        ("hub.example/app:1@SHA", "Repository", "replace", "x/y", "hub.example/x/y:1@SHA"),
        ("app:1", "Tag", "add", "-arm", "app:1-arm"),
        ("app", "Tag", "add", "-arm", "app"),
        ("app:1", "Tag", "replace", "SHA", "app@SHA"),
        ("app@SHA", "Tag", "replace", "2", "app:2"),
        ("app:1@SHA", "Tag", "replace", "2", "app:2"),
        ("app:1@SHA", "Tag", "replace", "1", "app:1@SHA"),
        ("app:1@SHA", "Tag", "remove", "", "app@SHA"),
        ("app@SHA", "Tag", "remove", "", "app"),
    ] {
        let [before, value, after] =
            [before, value, after].map(|s| s.replace("SHA", &format!("sha256:{}", "ab".repeat(32))));
        let change = json!({"imageOverrider": [{"component": component, "operator": operator, "value": value}]});
        assert_eq!(overridden(image(&before), change).across(IMAGE), json!([after, before]), "{component} {operator}");
    }
}

#[test]
fn overriders_do_what_karmadas_do() {
    let (args, labels) = ("/spec/template/spec/containers/0/args", "/metadata/labels/tier");
    let words =
        |field: &str, operator| json!({field: [{"containerName": "app", "operator": operator, "value": ["-v"]}]});
    let entry = |operator| json!({"labelsOverrider": [{"operator": operator, "value": {"tier": "gold"}}]});
    let mut both = plaintext("replace", labels, json!("last"));
    both.merge(&entry("add"));
    for (overriders, pointer, expected) in [
        (words("argsOverrider", "add"), args, json!(["-v", "-q", "-v"])),
        (words("argsOverrider", "remove"), args, json!(["-q"])),
        (words("commandOverrider", "remove"), "/spec/template/spec/containers/0/command", json!([])),
        (entry("add"), labels, json!("gold")),
        (entry("replace"), labels, json!(null)),
        (both, labels, json!("last")),
        (plaintext("add", &format!("{args}/-"), json!("x")), args, json!(["-v", "-q", "x"])),
        (plaintext("add", &format!("{args}/-2"), json!("x")), args, json!(["-v", "x", "-q"])),
        (plaintext("remove", "/spec/template/spec/containers/-1/args/-1", json!(null)), args, json!(["-v"])),
        (plaintext("replace", REPLICAS, json!(9)), REPLICAS, json!(9)),
    ] {
        assert_eq!(overridden(json!({}), overriders.clone()).across(pointer)[0], expected, "{overriders}");
    }
}

#[test]
fn embedded_document_is_patched_and_a_new_layout_is_no_change() {
    for (syntax, text, after, respelt) in [
        ("json", r#"{"port": 1, "mode": 420}"#, r#"{"mode":420,"port":2}"#, r#"{"port":2, "mode":420}"#),
        ("yaml", "# note\r\nport: 1\r\nmode: 0644\r\n", "mode: 420\nport: 2\n", "{port: 2, mode: 420}"),
    ] {
        let operations = json!([{"subPath": "/port", "operator": "replace", "value": 2}]);
        let change = json!({"fieldOverrider": [{"fieldPath": "/spec/config", syntax: operations}]});
        let mut hub = overridden(json!({"spec": {"config": text}}), change);
        let mut manifest = hub.manifest("a");
        assert_eq!(manifest["spec"]["config"], after);
        manifest["spec"]["config"] = respelt.into();
        hub.edit(&hub.work("a"), json!({"spec": {"workload": {"manifests": [manifest]}}}));
        assert_eq!(hub.settle(&deployment()).writes, []);
    }
}

#[test]
fn cluster_wide_policies_go_first_then_looser_selectors_then_names() {
    let mut hub = Hub::new();
    for (namespace, name, selected) in [("shop", "a", "web"), ("shop", "c", ""), ("shop", "b", ""), ("", "z", "web")] {
        let mut policy = override_policy(
            namespace,
            name,
            json!({"imageOverrider": [{"component": "Tag", "operator": "add", "value": name}]}),
        );
        policy["spec"]["resourceSelectors"] =
            json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": selected}]);
        hub.put(policy);
    }
    hub.settle(&deployment());
    assert_eq!(hub.across(IMAGE), json!(["app:1zbca", "app:1"]));
}

#[test]
fn bad_override_keeps_the_last_good_work_spares_other_clusters_and_says_so_once() {
    let embedded =
        json!([{"fieldPath": "/spec/replicas", "json": [{"subPath": "/a", "operator": "add", "value": "hunter2"}]}]);
    for (overriders, reason) in [
        (plaintext("replace", "/spec/nowhere", json!("hunter2")), "OverrideFailed"),
        (plaintext("replace", "/metadata/name", json!("hunter2")), "OverrideFailed"),
        (plaintext("replace", "", json!("hunter2")), "OverrideFailed"),
        (json!({"fieldOverrider": embedded}), "OverrideFailed"),
        (json!({"labelsOverrider": [{"operator": "add", "value": {"a": "hunter2!"}}]}), "OverrideInvalid"),
    ] {
        let (mut hub, bad) = (Hub::running(), override_policy("shop", "bad", overriders));
        hub.put(bad.clone());
        hub.edit(&deployment(), image("app:2"));
        assert_eq!(hub.settle(&deployment()).kube_events.len(), 1);
        assert_eq!(hub.across(IMAGE), json!(["app:1", "app:2"]));
        assert_eq!(hub.rendered()["reason"], reason);
        let said = hub.rendered().to_string();
        assert!(said.contains("a: OverridePolicy bad") && !said.contains("hunter2"), "{said}");
        let again = hub.settle(&deployment());
        assert!(again.writes.is_empty() && again.kube_events.is_empty());

        hub.delete(&bad);
        hub.settle(&deployment());
        assert_eq!((hub.across(IMAGE), hub.rendered()), (json!(["app:2", "app:2"]), &Value::Null));
    }
}

#[test]
fn unreadable_or_invalid_policy_is_not_accepted() {
    for (overriders, reason) in [
        (plaintext("frobnicate", "/a", json!(1)), "OverrideUnreadable"),
        (json!({"labelsOverrider": [{"operator": "add", "value": {"a": "!"}}]}), "OverrideInvalid"),
    ] {
        let (mut hub, bad) = (Hub::running(), override_policy("", "bad", overriders));
        hub.put(bad.clone());
        hub.settle(&bad);
        assert_eq!(hub.get(&bad)["status"]["conditions"][0]["status"], "False");
        assert!(hub.settle(&deployment()).waiting);
        assert_eq!(hub.rendered()["reason"], reason);
    }
}

#[test]
fn refused_work_is_reported_without_flapping() {
    for (code, pace) in [(404, Pace::Soon), (422, Pace::Now)] {
        let mut hub = Hub::new();
        hub.closed.insert("karmada-es-a".into(), code);
        assert_eq!(hub.settle(&deployment()).writes.last().unwrap().pace, pace);
        assert_eq!((hub.clusters(), &hub.rendered()["reason"]), (vec!["b"], &json!("WorkRefused")));
        assert!(hub.settle(&deployment()).writes.iter().all(|write| write.target.namespace == "karmada-es-a"));
    }
}

#[test]
fn override_selects_by_a_label_that_an_earlier_one_set() {
    let labelling = json!({"labelsOverrider": [{"operator": "add", "value": {"tier": "edge"}}]});
    let resizing = json!({"plaintext": [{"path": REPLICAS, "operator": "replace", "value": 7}]});
    for (first_scope, second_scope) in [("", "shop"), ("", ""), ("shop", "shop")] {
        let mut hub = Hub::new();
        let mut second = override_policy(second_scope, "a-second", resizing.clone());
        let labels = json!({"matchLabels": {"tier": "edge"}});
        second["spec"]["resourceSelectors"] =
            json!([{"apiVersion": "apps/v1", "kind": "Deployment", "labelSelector": labels}]);
        hub.put(second);
        let mut first = override_policy(first_scope, "z-first", labelling.clone());
        first["spec"]["resourceSelectors"] = json!([{"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"}]);
        hub.put(first);
        hub.settle(&deployment());
        assert_eq!(hub.across(REPLICAS), json!([7, 1]), "{first_scope:?}, then {second_scope:?}");
    }
}

#[test]
fn override_past_a_limit_fails_for_its_own_clusters_and_names_the_limit() {
    let nested = (0..60).fold(json!({}), |inner, _| json!({"a": inner}));
    let deeper =
        |field: &str| [0, 1].map(|i| json!({field: "/a".repeat(61 * i + 1), "operator": "add", "value": nested}));
    let document = "/metadata/annotations/document";
    let tiny = json!({"subPath": "/a", "operator": "add", "value": 1});
    for (overriders, words) in [
        (json!({"fieldOverrider": [{"fieldPath": document, "yaml": deeper("subPath")}]}), "100 levels"),
        (json!({"plaintext": deeper("path")}), "100 levels"),
        (json!({"fieldOverrider": [{"fieldPath": document, "json": vec![&tiny; 2001]}]}), "2000 changes"),
        (json!({"fieldOverrider": vec![json!({"fieldPath": document, "json": [tiny]}); 50]}), "8 MiB"),
    ] {
        let mut web = deployment();
        web["metadata"]["annotations"] = json!({"document": json!({"text": "x".repeat(100_000)}).to_string()});
        let mut hub = Hub::bound(&web, &[("a", 2), ("b", 1)]);
        hub.put(override_policy("shop", "heavy", overriders));
        hub.settle(&web);
        assert_eq!(hub.clusters(), ["b"]);
        assert!(hub.rendered()["message"].as_str().unwrap().contains(words), "{}", hub.rendered());
    }
}

#[test]
fn template_that_could_not_be_read_back_from_a_work_is_refused() {
    let mut web = deployment();
    web["spec"]["extra"] = (0..110).fold(json!({}), |inner, _| json!({"a": inner}));
    assert_eq!(Hub::rendering(&web, &[("a", 3)]).rendered()["reason"], "ManifestTooLarge");
}

#[test]
fn embedded_yaml_may_repeat_a_key() {
    let mut web = deployment();
    web["metadata"]["annotations"] = json!({"document": "a: 1\na: 2\n"});
    let mut hub = Hub::bound(&web, &[("a", 3)]);
    let change = json!({"fieldPath": "/metadata/annotations/document", "yaml": [{"subPath": "/b", "operator": "add", "value": 3}]});
    hub.put(override_policy("shop", "add", json!({"fieldOverrider": [change]})));
    hub.settle(&web);
    assert_eq!(hub.manifest("a")["metadata"]["annotations"]["document"], "a: 2\nb: 3\n");
}

#[test]
fn variables_are_filled_in_where_the_policy_asks_and_a_missing_one_keeps_the_last_work() {
    let tier = "/metadata/labels/tier";
    let labels = |value: &str| json!({"labelsOverrider": [{"operator": "add", "value": {"tier": value}}]});
    let mut hub = overridden(json!({}), plaintext("add", "/spec/note", json!({"at": ["${cluster.name}"]})));
    let name = hub.clusters()[0].to_owned();
    assert_eq!(hub.manifest(&name)["spec"]["note"], json!({"at": ["${cluster.name}"]}));
    let policy = override_policy("shop", "tune", json!({}));
    hub.edit(&policy, json!({"metadata": {"annotations": {"fleetwake.io/variables": "true"}}}));
    hub.settle(&deployment());
    assert_eq!(hub.manifest(&name)["spec"]["note"], json!({"at": [name]}));

    let mut labelled = override_policy("shop", "label", labels("${cluster.annotations.tier}"));
    labelled["metadata"]["annotations"] = json!({"fleetwake.io/variables": "true"});
    hub.put(labelled);
    for (value, shown, problem) in [
        (json!("gold"), "gold", None),
        (json!(null), "gold", Some("no value for ${cluster.annotations.tier}")),
        (json!("not a label"), "gold", Some("the label tier")),
        (json!("iron"), "iron", None),
    ] {
        hub.edit(&cluster(&name), json!({"metadata": {"annotations": {"tier": value}}}));
        hub.settle(&deployment());
        assert_eq!(hub.manifest(&name).pointer(tier), Some(&json!(shown)));
        let message = hub.rendered()["message"].as_str().unwrap_or_default();
        let own = message
            .split("; ")
            .find(|part| part.contains(&format!("{name}:")) || part.starts_with(&format!("{name},")));
        assert_eq!(own.map(|own| own.contains(problem.unwrap())), problem.map(|_| true), "{message}");
    }
}
