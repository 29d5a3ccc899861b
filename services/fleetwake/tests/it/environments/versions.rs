//! Each supported hub with each supported member.

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Capacity, Cluster, Fleet, Kubernetes, Launch, Nats, StandIn, has_condition, object};
use http::Method;

use crate::rig::*;

/// `None` is the release that all other tests run.
const HUBS: [Option<Kubernetes>; 2] = [Some(Kubernetes::V1_31), None];
const OF_MEMBERS: [Option<Kubernetes>; 3] = [Some(Kubernetes::V1_29), Some(Kubernetes::V1_31), None];
const NS: &str = "shop";

fn templates(image: &str) -> [Value; 5] {
    let pod = json!({"containers": [{"name": "app", "image": image, "resources": {"requests": {"cpu": "100m"}}}]});
    let once = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": "migrate:1"}]});
    let labels = json!({"app": "web"});
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    [
        ("apps/v1", "Deployment", json!({"replicas": 2, "selector": {"matchLabels": labels}, "template": template})),
        ("batch/v1", "Job", json!({"template": {"spec": once}})),
        ("v1", "Service", json!({"type": "LoadBalancer", "selector": labels, "ports": [{"port": 80}]})),
        ("v1", "Pod", pod),
        (
            "v1",
            "PersistentVolumeClaim",
            json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}),
        ),
    ]
    .map(|(api_version, kind, spec)| {
        let mut template = object(api_version, kind, NS, "web");
        template["spec"] = spec;
        template
    })
}

async fn minor(cluster: &Cluster) -> String {
    let version = cluster.api().call(Method::GET, "/version", None).await.unwrap();
    format!("1.{}", version["minor"].as_str().unwrap().trim_end_matches('+'))
}

/// What a member's controllers would write, which before 1.31 lacks `SuccessCriteriaMet` and before 1.30 `ipMode`.
async fn finish(member: &Cluster, number: usize, [_, job, service, ..]: &[Value; 5]) {
    let now = format!("{:.0}", jiff::Timestamp::now());
    let types: &[_] =
        if minor(member).await.as_str() < "1.31" { &["Complete"] } else { &["SuccessCriteriaMet", "Complete"] };
    let conditions: Vec<_> = types.iter().map(|name| json!({"type": name, "status": "True"})).collect();
    let complete = json!({"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions});
    let exposed = json!({"loadBalancer": {"ingress": [{"ip": format!("192.0.2.{}", number + 1)}]}});
    for (copy, status) in [(job, complete), (service, exposed)] {
        member.api().patch_subresource(copy, "status", &json!({"status": status})).await.unwrap();
    }
}

async fn run_an_app(fleet: &Fleet) {
    let (hub, nats) = (fleet.hub().api(), Nats::builder().start().await.unwrap());
    let _stand_in = StandIn::start(&fleet.members, &Capacity::default()).await.unwrap();
    let start = |args: [&str; 2]| {
        let launch =
            Launch::new(BINARY).args(args).env("KUBECONFIG", fleet.hub().kubeconfig()).env("NATS_URL", nats.url());
        fleet.workdir.spawn(args[0], &launch).unwrap()
    };
    let init = start(["init", "--log=warn"]);
    assert!(init.wait(PATIENCE).await.unwrap().success() && !init.log().contains("WARN"), "{}", init.log());
    fleet.restart_hub_controllers().unwrap();
    fleet.register_members().await.unwrap();
    let engine = start(["run", "all"]);

    let app = templates("app:1");
    let mut policy = object(POLICY_API, "PropagationPolicy", NS, "web");
    let selectors = app.each_ref().map(|it| json!({"apiVersion": it["apiVersion"], "kind": it["kind"]}));
    policy["spec"] = json!({"resourceSelectors": selectors, "placement": on(&MEMBERS)});
    hub.ensure_namespace(NS).await.unwrap();
    for object in [&policy].into_iter().chain(&app) {
        hub.apply(object).await.unwrap();
    }
    let everywhere = async |template: &Value, pointer: &str, want: Option<&str>| {
        for member in &fleet.members {
            let field = async || match member.api().get(template).await.unwrap() {
                copy if copy.as_ref().and_then(|copy| copy.pointer(pointer)?.as_str()) == want => Ok(()),
                _ => Err(engine.log_tail(5)),
            };
            expect(&format!("{pointer} of the {} on {}", template["kind"], minor(member).await), Ok(()), field).await;
        }
    };
    for template in &app {
        everywhere(template, "/metadata/name", Some("web")).await;
    }
    for (number, member) in fleet.members.iter().enumerate() {
        finish(member, number, &app).await;
    }
    let [deployment, job, service, pod, _] = &app;
    let stored = async |template| hub.get(template).await.unwrap().unwrap();
    expect("the Job's completion", true, async || has_condition(&stored(job).await, "Complete")).await;
    expect("ready replicas", json!(2), async || stored(deployment).await["status"]["readyReplicas"].take()).await;
    let modes = async || stored(service).await["status"]["loadBalancer"]["ingress"].to_string().matches("VIP").count();
    expect("the Service's addresses", 3, modes).await;

    for template in templates("app:2") {
        hub.apply(&template).await.unwrap();
    }
    everywhere(deployment, IMAGE, Some("app:2")).await;
    everywhere(pod, "/spec/containers/0/image", Some("app:2")).await;
    let is_quiet = async || {
        let writes = async || {
            let clusters = fleet.members.iter().chain([fleet.hub()]);
            futures::future::try_join_all(clusters.map(|cluster| cluster.api().writes())).await.unwrap()
        };
        let before = writes().await;
        tokio::time::sleep(STILLNESS).await;
        writes().await == before
    };
    expect("an end to the writes", true, is_quiet).await;
    for template in &app {
        let options = json!({"propagationPolicy": "Background"});
        let path = hub.path_of(template).await.unwrap();
        hub.raw(Method::DELETE, &path, Some(("application/json", &options))).await.unwrap();
    }
    for template in &app {
        everywhere(template, "/metadata/name", None).await;
    }
}

#[tokio::test]
async fn app_runs_from_each_hub_on_each_member_that_the_docs_list() {
    let _turn = turn().await;
    let (mut hubs, mut members) = (Vec::new(), Vec::new());
    for hub in HUBS {
        let releases = MEMBERS.into_iter().zip(OF_MEMBERS).chain([("hub", hub)]);
        let older = releases.filter_map(|(name, release)| Some((name, release?)));
        let fleet = older.fold(Fleet::builder().members(3), |fleet, (name, release)| fleet.release(name, release));
        let fleet = fleet.start().await.unwrap();
        run_an_app(&fleet).await;
        hubs.push(minor(fleet.hub()).await);
        members = futures::future::join_all(fleet.members.iter().map(minor)).await;
    }
    let page = include_str!("../../../../../docs/reference/installation.md");
    for (role, tested) in [("Hub", hubs), ("Member", members)] {
        let row = format!("| {role} | {} | {} |", tested[0], tested.join(", "));
        assert!(page.contains(&row), "docs/reference/installation.md lacks the row {row}");
    }
}
