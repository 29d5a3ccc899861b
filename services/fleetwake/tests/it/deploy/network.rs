//! What a test on loopback cannot show by running it: the names in certificates, and the NetworkPolicies.

use std::collections::BTreeSet;

use fleetwake_json::Value;
use fleetwake_schemas::json::Untyped;

use super::render;

const COMPONENT: &str = "app.kubernetes.io/component";

#[tokio::test]
async fn every_name_that_is_dialled_leads_to_a_pod_and_is_in_a_certificate() {
    let chart = render("home", "api.enabled=false").await.unwrap();
    let config = chart.iter().find_map(|it| it["data"]["operator.yaml"].as_str()).unwrap();
    let config: Value = serde_saphyr::from_str(config).unwrap();
    let certified: Vec<_> = config["certificates"].items().iter().flat_map(|it| it["hosts"].items()).collect();
    let text = Value::from(chart.clone()).to_string().replace("$(POD_NAME)", "fleetwake-etcd-0");
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && !".-:".contains(c));
    let dialled: BTreeSet<_> = words.filter_map(|word| word.split_once(".home.svc:")).collect();
    assert_eq!(dialled.len(), 13, "{dialled:?}");
    for (host, port) in dialled {
        assert!(certified.iter().any(|name| **name == format!("{host}.home.svc")), "{host}");
        let name = host.rsplit('.').next().unwrap();
        let service = chart.iter().find(|it| it.kind() == "Service" && it.meta("name") == name).expect(host);
        assert!(service["spec"]["ports"].items().iter().any(|it| it["port"] == port.parse::<u16>().unwrap()), "{host}");
    }
}

/// The components that a selector of the chart's takes.
fn selected(peer: &Value) -> Vec<&str> {
    let components = peer["podSelector"]["matchExpressions"][0]["values"].as_array();
    components.map_or(vec!["others"], |all| all.iter().filter_map(Value::as_str).collect())
}

#[tokio::test]
async fn every_port_is_open_only_to_those_who_need_it() {
    let chart = render("home", "nats.agents.webSocket.enabled=true,nats.agents.hosts={a}").await.unwrap();
    let mut ways = Vec::new();
    for pod in chart.iter().map(|it| &it["spec"]["template"]).filter(|pod| pod.is_object()) {
        let component = pod.label(COMPONENT).unwrap();
        let policies =
            chart.iter().filter(|it| it.kind() == "NetworkPolicy" && selected(&it["spec"]).contains(&component));
        let policies: Vec<_> = policies.collect();
        assert!(!policies.is_empty(), "{component} is open to all");
        for rule in policies.iter().flat_map(|policy| policy["spec"]["ingress"].items()) {
            let port = &rule["ports"][0]["port"];
            assert!(pod["spec"]["containers"][0]["ports"].items().iter().any(|it| it["name"] == *port), "{rule}");
            let from: Vec<_> = rule["from"].items().iter().flat_map(selected).collect();
            let from = if from.is_empty() { "all".to_owned() } else { from.join(" ") };
            ways.push(format!("{component}:{} from {from}", port.as_str().unwrap()));
        }
    }
    ways.retain(|way| !way.ends_with(":http from others"));
    ways.sort();
    let wanted = [
        "api:https from hub",
        "etcd:client from hub operator etcd",
        "etcd:peer from etcd",
        "hub:https from all",
        "nats:client from watcher detector scheduler renderer executor aggregator api",
        "nats:route from nats",
        "nats:websocket from all",
    ];
    assert_eq!(ways, wanted);
}
