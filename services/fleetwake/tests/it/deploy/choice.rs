//! Which hub a release gets, and that no upgrade swaps it for an empty one.

use fleetwake_json::json;
use fleetwake_sandbox::{Nats, object};

use super::{helm, node::Node, render};
use crate::rig::*;

#[tokio::test]
async fn upgrade_keeps_the_hub_and_the_etcd_that_the_release_has() {
    let rig = Rig::before_init(Nats::builder()).await;
    let host = rig.fleet.member("member3").unwrap();
    let external_etcd = "hub.externalEtcd.urls={https://etcd.example},hub.externalEtcd.secret=etcd";
    // The values of the first revision, and what becomes of an upgrade without any.
    for (number, (values, outcome)) in [
        ("hub.mode=cluster,rbac.create=false", Ok("cluster")),
        ("hub.kubeconfigSecret=hub", Err("hub.kubeconfigSecret")),
        (external_etcd, Err("hub.externalEtcd")),
    ]
    .into_iter()
    .enumerate()
    {
        let home = format!("{}-{number}", rig.ns);
        let install = format!("install fleetwake chart --no-hooks --create-namespace --set={values}");
        helm(host, &home, &install).await.unwrap();
        if values != external_etcd {
            // The first released chart did not note its hub.
            let watcher = object("apps/v1", "Deployment", &home, "fleetwake-watcher");
            host.api()
                .patch(&watcher, &json!({"metadata": {"annotations": {"fleetwake.io/hub": null}}}))
                .await
                .unwrap();
        }
        match (helm(host, &home, "upgrade fleetwake chart --reset-values --dry-run=server").await, outcome) {
            (Ok(said), Ok(hub)) => {
                assert!(said.contains(&format!("fleetwake.io/hub: {hub}")) && !said.contains("kube-apiserver"));
            }
            (Err(said), Err(words)) => assert!(said.contains(words), "{said}"),
            (said, _) => panic!("{values}: {:?}", said.err()),
        }
    }
}

#[tokio::test]
async fn cluster_that_is_a_hub_gets_no_empty_one_from_a_tool_that_only_renders() {
    let rig = Rig::start().await;
    let refusal = helm(rig.fleet.hub(), &rig.ns, "install fleetwake chart --dry-run=server").await.unwrap_err();
    assert!(refusal.contains("hub.mode=cluster"), "{refusal}");

    let chart = render(&rig.ns, "api.enabled=false").await.unwrap();
    rig.apply(&chart.iter().filter(|it| it["metadata"]["name"] == "fleetwake-operator").collect::<Vec<_>>()).await;
    let node = Node::new(rig.fleet.hub(), &rig.ns, &chart);
    let operator = node.start(&["operator"]).await.remove(0);
    expect("the refusal", true, async || operator.process.log().contains("hub.mode=cluster")).await;
    assert!(operator.get("/readyz").await.is_err());
    assert!(rig.hub().list("v1", "Secret", &rig.ns).await.unwrap().is_empty());
}
