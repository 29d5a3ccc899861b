//! How a live plan merges a file with the stored object, by the tool that applied it and in each API version.

use std::io::Write;

use base64::{Engine, engine::general_purpose::STANDARD};
use flate2::{Compression, write::GzEncoder};
use fleetwake_events::Action;
use fleetwake_json::{Value, json};
use fleetwake_planner::{Answer, Hub};
use fleetwake_schemas::{Kind, json};

use crate::{fixture::*, hub::*};

const BOTH: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {kept: a, dropped: b}}";
const FEWER: &str = "{apiVersion: v1, kind: ConfigMap, metadata: {name: app}, data: {kept: a}}";

/// A hub whose ConfigMap kubectl has not applied.
fn hub_with(metadata: Value) -> Hub {
    let mut hub = hub(&[BOTH, &policy("v1", "ConfigMap", "{}")]);
    let object = stored(&mut hub, "ConfigMap");
    json::remove(object, &["metadata", "annotations", LAST_APPLIED]);
    object["metadata"].merge(&metadata);
    hub
}

#[test]
fn server_side_apply_is_put_to_the_hub_under_the_manager_that_owns_most() {
    let manager = |name: &str, fields: Value| json!({"manager": name, "operation": "Apply", "fieldsV1": fields});
    let managers = [manager("injector", json!({})), manager("flux", json!({"f:data": {"f:dropped": {}}}))];
    let stamp = json!({"kustomize.toolkit.fluxcd.io/name": "apps"});
    let hub = || hub_with(json!({"managedFields": managers, "labels": stamp}));
    let mut merged = stored(&mut hub(), "ConfigMap").clone();
    json::remove(&mut merged, &["data", "dropped"]);
    for (answer, shown, failures) in [
        (Answer::Accepted(merged), "-  dropped: b", 0),
        (Answer::Unknown("forbidden".into()), "do not show as removed, because the dry run failed (forbidden)", 0),
        (Answer::Refused("denied".into()), "ConfigMap default/app: the hub refuses it: denied", 1),
    ] {
        let mut preview = preview(hub(), &[FEWER]);
        let Some((Action::Apply(sent), "flux")) = preview.updates[0].request() else { panic!("{:?}", preview.updates) };
        assert_eq!(sent["metadata"]["labels"], stamp);
        preview.updates[0].answer = Some(answer);
        let plan = planned(preview);
        assert_has(&(text(&plan) + &plan.notes().collect::<String>()), shown);
        assert_eq!(plan.failures().len(), failures);
    }
}

#[test]
fn helm_removes_what_its_previous_manifest_had() {
    let lacking = "{apiVersion: v1, kind: Service, metadata: {name: old}}\n---\n# Nothing\n---\n\
                   {apiVersion: v1, kind: Secret, metadata: {name: key, annotations: {helm.sh/resource-policy: keep}}}";
    let owner =
        json!({"annotations": {"meta.helm.sh/release-name": "app", "meta.helm.sh/release-namespace": "default"}});
    let unread = planned(preview(hub_with(owner.clone()), &[FEWER]));
    assert_has(&unread.notes().collect::<String>(), "the Secret of the Helm release cannot be read");

    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed
        .write_all(json!({"manifest": format!("---\n# Source: a\n{BOTH}\n---\n{lacking}")}).to_string().as_bytes())
        .unwrap();
    let secret = json!({"data": {"release": STANDARD.encode(STANDARD.encode(packed.finish().unwrap()))}});
    let mut preview = preview(hub_with(owner), &[FEWER]);
    preview.recall(&preview.releases().pop_first().unwrap(), &json!({"items": [secret]}));
    let plan = planned(preview);
    assert_has(&plan.notes().collect::<String>(), "default/app, the upgrade also deletes Service old on the hub.");
    let text = text(&plan);
    assert_has(&text, "-  dropped: b");
    assert!(!text.contains("-    meta.helm.sh"), "{text}");
}

#[test]
fn hub_tells_the_scope_of_a_custom_kind() {
    for (is_namespaced, shown) in [(true, "create Thing default/a"), (false, "create Thing a")] {
        let hub = Hub { kinds: [(Kind::new("example.com/v1", "Thing"), is_namespaced)].into(), ..hub(&[]) };
        let plan = planned(preview(hub, &["{apiVersion: example.com/v1, kind: Thing, metadata: {name: a}}"]));
        assert_has(&text(&plan), shown);
        assert_eq!(plan.notes().count(), 0);
    }
}

#[test]
fn version_that_a_policy_names_is_the_hubs_conversion() {
    let new = "{apiVersion: example.com/v2, kind: Thing, metadata: {name: a}, spec: {workers: 3, tag: x}}";
    let hub = || {
        let mut hub = hub(&[new, "{apiVersion: example.com/v1, kind: Other, metadata: {name: b}}"]);
        let mut old = stored(&mut hub, "Thing").clone();
        old.merge(&json!({"apiVersion": "example.com/v1", "spec": {"workers": null, "size": 3}}));
        hub.objects.push(old);
        let served = json!([{"groupVersion": "example.com/v1", "resources": [{"name": "things", "kind": "Thing"}]}]);
        stored(&mut hub, "Cluster")["status"]["apiEnablements"] = served;
        hub
    };
    let older = policy("example.com/v1", "Thing", "{clusterAffinity: {clusterNames: [one]}}");
    let plan = planned(preview(hub(), &[&older, &new.replace("tag: x", "tag: z")]));
    assert_eq!(copies(&plan, "Thing")["one"]["spec"], json!({"size": 3, "tag": "z"}));
    assert!(!plan.notes().any(|note| note.contains("spell differently")));
    let plan = planned(preview(hub(), &[&older, &new.replace("workers: 3", "workers: 4")]));
    assert_has(&plan.notes().collect::<String>(), "spell differently");
}
