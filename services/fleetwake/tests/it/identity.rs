//! Any legal name works, and a restore with new UIDs harms nothing.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{eventually, object};
use fleetwake_schemas::{Reference, keys, names};

use crate::rig::*;

async fn install_gateway_kind(rig: &Rig, group: &str) {
    let mut crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "", &format!("gateways.{group}"));
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    crd["spec"] = json!({
        "group": group, "scope": "Namespaced", "names": {"kind": "Gateway", "plural": "gateways"},
        "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
    });
    for api in [rig.hub(), rig.member("member1")] {
        api.apply(&crd).await.unwrap();
        let served = async || api.list(&format!("{group}/v1"), "Gateway", "").await.map(drop);
        eventually(group, PATIENCE, served).await.unwrap();
    }
}

/// Two namespaces in which a ConfigMap of this name gets the same Work name from Karmada's 32-bit hash.
fn namespaces_that_hash_alike(prefix: &str, name: &str) -> [String; 2] {
    let mut seen = std::collections::HashMap::new();
    loop {
        let namespace = format!("{prefix}-{:x}", fastrand::u64(..));
        let work = names::work_names(&Reference::new("v1", "ConfigMap", &namespace, name)).remove(0);
        if let Some(other) = seen.insert(work, namespace.clone()) {
            return [other, namespace];
        }
    }
}

#[tokio::test]
async fn longest_names_same_names_in_two_groups_and_colliding_hashes_are_each_their_own() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    let mut templates = vec![
        rig.config_map(&format!("{}a", "n".repeat(252)), "a"),
        rig.config_map(&format!("{}b", "n".repeat(252)), "b"),
        rig.object("rbac.authorization.k8s.io/v1", "Role", "Odd::Name with ünï?*>#", json!({})),
    ];
    // These kinds are installed while the services run.
    for group in ["mesh.example.com", "ingress.example.com"] {
        install_gateway_kind(&rig, group).await;
        templates.push(rig.object(&format!("{group}/v1"), "Gateway", "edge", json!({"data": {"key": group}})));
    }
    rig.apply(&[&rig.policy("all", &templates.iter().collect::<Vec<_>>(), on(&["member1"]))]).await;
    for tenant in namespaces_that_hash_alike(&rig.ns, "settings") {
        rig.hub().ensure_namespace(&tenant).await.unwrap();
        let mut settings = rig.config_map("settings", &tenant);
        let mut policy = rig.policy("all", &[&settings], on(&["member1"]));
        (settings["metadata"]["namespace"], policy["metadata"]["namespace"]) = (json!(tenant), json!(tenant));
        rig.apply(&[&policy]).await;
        templates.push(settings);
    }
    rig.apply(&templates.iter().collect::<Vec<_>>()).await;

    for template in &templates {
        rig.reaches(template, "/data/key", json!({"member1": template["data"]["key"]})).await;
        let (copy, reference) = (rig.member("member1").get(template).await.unwrap().unwrap(), Reference::of(template));
        assert_eq!(copy["metadata"]["labels"][keys::label::REFERENCE], reference.hash().to_string());
        assert!(copy["metadata"]["annotations"][keys::annotation::OWNER].as_str().unwrap().contains(&reference.name));
    }
    while let Some(template) = templates.pop() {
        rig.hub().delete(&template).await.unwrap();
        rig.placed(&template, &[]).await;
        for other in &templates {
            assert_eq!(rig.across(other, "/data/key").await, json!({"member1": other["data"]["key"]}));
        }
    }
    expect("bindings and Works", (0, 0), async || (rig.bindings().await.len(), rig.works().await.len())).await;
}

/// What a backup tool writes back: no UID, no status, and owner references only if asked.
fn as_restored(stored: &Value, with_owners: bool) -> Value {
    let mut metadata = stored["metadata"].clone();
    let kept =
        ["name", "namespace", "labels", "annotations", "finalizers", if with_owners { "ownerReferences" } else { "" }];
    metadata.as_object_mut().unwrap().retain(|field, _| kept.contains(&field));
    json!({"apiVersion": stored["apiVersion"], "kind": stored["kind"], "metadata": metadata, "spec": stored["spec"]})
}

#[tokio::test]
async fn restore_with_new_uids_keeps_every_copy_and_orphans_no_work() {
    let rig = Rig::start().await;
    let mut engine = rig.run_all().await;
    let web = rig.deployment("web", 4, "app:1");
    let mut placement = on(&["member1"]);
    placement["replicaScheduling"] = json!({"weightPreference": {"dynamicWeight": "AvailableReplicas"}});
    rig.apply(&[&rig.policy("web", &[&web], placement.clone()), &web]).await;
    rig.rolled_out(&web, 4).await;
    // Scheduling afresh would now give each member two, so the placement itself has to survive.
    placement["clusterAffinity"] = on(&MEMBERS[..2])["clusterAffinity"].take();
    let policy = rig.policy("web", &[&web], placement);
    rig.apply(&[&policy]).await;
    rig.settle().await;
    let uids = rig.placed(&web, &["member1"]).await;

    for (round, (with_derived, with_owners)) in [(false, false), (true, false), (true, true)].into_iter().enumerate() {
        engine.process.terminate(PATIENCE).await.unwrap();
        let authored = [rig.hub().get(&policy).await.unwrap().unwrap(), rig.hub().get(&web).await.unwrap().unwrap()];
        let derived = [rig.bindings().await, rig.works().await].concat();
        for lost in derived.iter().chain(&authored) {
            rig.remove_by_force(lost).await;
        }
        for stored in authored.iter().chain(derived.iter().filter(|_| with_derived)) {
            rig.hub().create(&as_restored(stored, with_owners)).await.unwrap();
        }
        if with_owners {
            let is_collected = async || !rig.bindings().await[0]["metadata"]["deletionTimestamp"].is_null();
            expect("the garbage collector to delete the binding of the old UID", true, is_collected).await;
        }
        engine = rig.run_all().await;
        let image = format!("app:{}", round + 2);
        rig.apply(&[&rig.deployment("web", 4, &image)]).await;
        rig.reaches(&web, IMAGE, json!({"member1": image})).await;
        rig.rolled_out(&web, 4).await;
        assert_eq!(rig.across(&web, UID).await, uids, "derived: {with_derived}, owners: {with_owners}");
        assert_eq!((rig.bindings().await.len(), rig.works().await.len()), (1, 1));
    }
    rig.hub().delete(&web).await.unwrap();
    rig.leaves_nothing(&web).await;
}
