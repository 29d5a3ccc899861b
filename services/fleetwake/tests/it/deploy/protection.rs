//! Karmada's label that makes the hub refuse a delete.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::object;
use http::Method;

use crate::rig::*;

const LABEL: &str = "resourcetemplate.karmada.io/deletion-protected";

pub fn parts() -> [Value; 2] {
    ["ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"]
        .map(|kind| object("admissionregistration.k8s.io/v1", kind, "", "deletion-protection.fleetwake.io"))
}

#[tokio::test]
async fn hub_refuses_to_delete_a_protected_object_until_its_label_goes() {
    let rig = Rig::start().await;
    let (hub, settings) = (rig.hub(), rig.config_map("settings", "1"));
    let policy = rig.policy("settings", &[&settings], on(&MEMBERS));
    rig.apply(&[&settings, &policy]).await;
    let label = async |object: &Value, value: Value| {
        hub.patch(object, &json!({"metadata": {"labels": {LABEL: value}}})).await.unwrap();
    };
    let is_refused = async |path: String| match hub.raw(Method::DELETE, &format!("{path}?dryRun=All"), None).await {
        Err(error) => error.code() == Some(403) && error.to_string().contains(LABEL),
        Ok(_) => false,
    };
    for object in [&settings, &policy, &object("v1", "Namespace", "", &rig.ns)] {
        label(object, json!("Always")).await;
        expect("the refusal", true, async || is_refused(hub.path_of(object).await.unwrap()).await).await;
    }
    assert!(is_refused(hub.collection_path("v1", "ConfigMap", &rig.ns).await.unwrap()).await, "all at once");
    label(&settings, json!("Never")).await;
    label(&policy, Value::Null).await;
    assert!(hub.delete(&settings).await.unwrap() && hub.delete(&policy).await.unwrap());

    let again = String::from_utf8(rig.cli(&["init"]).await.stderr).unwrap();
    assert!(!again.contains("installed"), "a second init writes nothing: {again}");
    hub.patch(&parts()[1], &json!({"spec": {"validationActions": ["Warn"]}})).await.unwrap();
    rig.stdout(&["init"]).await;
    assert_eq!(hub.get(&parts()[1]).await.unwrap().unwrap()["spec"]["validationActions"], json!(["Deny"]));
}

#[tokio::test]
async fn init_without_the_right_to_protect_does_the_rest_and_says_what_is_missing() {
    let rig = Rig::start().await;
    let rbac = |kind| object("rbac.authorization.k8s.io/v1", kind, "", &rig.ns);
    let (mut role, mut binding) = (rbac("ClusterRole"), rbac("ClusterRoleBinding"));
    role["rules"] = json!([{"apiGroups": ["apiextensions.k8s.io"], "resources": ["*"], "verbs": ["*"]}]);
    binding["roleRef"] = json!({"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": rig.ns});
    binding["subjects"] = json!([{"kind": "ServiceAccount", "namespace": rig.ns, "name": "init"}]);
    rig.apply(&[&object("v1", "ServiceAccount", &rig.ns, "init"), &role, &binding]).await;
    let token = rig.hub().service_account_token(&rig.ns, "init").await.unwrap();
    let kubeconfig = rig.fleet.hub().endpoint.with_token(token).kubeconfig("hub");
    let kubeconfig = rig.nats.workdir.write("init.kubeconfig", kubeconfig).unwrap();

    let output = rig.cli(&["init", "--only=crds", "--kubeconfig", kubeconfig.to_str().unwrap()]).await;
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.success() && said.contains(LABEL) && said.contains("get, create and patch"), "{said}");
}
