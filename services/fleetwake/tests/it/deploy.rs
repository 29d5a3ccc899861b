//! The chart, alerts and dashboard in `deploy/`, as far as they can be run without containers.

mod choice;
mod network;
mod node;
mod own_hub;
mod protection;

use std::{collections::BTreeSet, fs, process::Command};

use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Api, Authority, Cluster, Nats, Tool, Workdir, object};
use fleetwake_schemas::{crd, json::Untyped};
use http::Method;

use self::node::Node;
use crate::rig::*;

const DEPLOY: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy");
const ALERTS: &str = "chart/files/alerts.yaml";
const DASHBOARD: &str = "chart/files/dashboard.json";

/// Values that between them switch every part of the chart on.
const VARIANTS: [&str; 6] = [
    "hub.highAvailability=true,hub.hosts={hub.example,::1},hub.service.type=NodePort,hub.service.nodePort=30443,\
     nats.agents.webSocket.enabled=true,nats.agents.leafNodes.enabled=true,nats.agents.leafNodes.nodePort=30422,nats.agents.tlsSecret=public",
    "hub.mode=own,hub.externalEtcd.urls={https://etcd.example:2379},hub.externalEtcd.secret=etcd,hub.allKinds=false,networkPolicy.enabled=false,\
     nats.enabled=false,externalNats.url=a",
    "hub.mode=cluster,defaults.autoscaling.enabled=true,monitoring.serviceMonitor=true,monitoring.alerts=true,monitoring.dashboard=true,\
     settings.successEvents=true,settings.duplicatedStatus=sum",
    "hub.kubeconfigSecret=hub,hub.keyPerService=true,api.serviceType=LoadBalancer,api.address=api.example:8443,nats.existingSecret=own,log.takeOver=true,\
     services.executor.priorityClassName=system-cluster-critical",
    "nats.enabled=false,externalNats.url=tls://a,externalNats.auth=creds,externalNats.authSecret=a,\
     externalNats.caSecret=b,externalNats.clientCertSecret=c,hub.kubeconfigSecret=hub",
    "nats.enabled=false,externalNats.url=a,externalNats.domain=core,\
     externalNats.auth=password,externalNats.authSecret=a,rbac.create=false,api.enabled=false",
];

/// Runs a program in `deploy/`, and returns its output or else all that it said.
async fn run(tool: Tool, args: &[&str]) -> Result<String, String> {
    let output = Command::new(tool.locate().await.unwrap()).args(args).current_dir(DEPLOY).output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    if output.status.success() { Ok(stdout) } else { Err(stdout + &stderr) }
}

async fn render(namespace: &str, values: &str) -> Result<Vec<Value>, String> {
    let yaml = run(Tool::Helm, &["template", "fleetwake", "chart", "--namespace", namespace, "--set", values]).await?;
    Ok(serde_saphyr::from_multiple(&yaml).unwrap())
}

/// Runs a Helm command against a cluster.
async fn helm(cluster: &Cluster, namespace: &str, command: &str) -> Result<String, String> {
    let target = ["--kubeconfig", cluster.kubeconfig().to_str().unwrap(), "--namespace", namespace];
    run(Tool::Helm, &command.split(' ').chain(target).collect::<Vec<_>>()).await
}

fn read(file: &str) -> String {
    fs::read_to_string(format!("{DEPLOY}/{file}")).unwrap()
}

#[tokio::test]
async fn chart_passes_lint_is_for_this_version_and_refuses_values_that_would_be_ignored() {
    for values in VARIANTS {
        run(Tool::Helm, &["lint", "--strict", "chart", "--set", values]).await.unwrap();
        let chart = render("fleetwake", values).await.unwrap();
        assert!(chart.iter().all(|it| it.kind() != "Secret"), "{values}");
        assert!(render("fleetwake", values).await.unwrap() == chart, "{values} renders differently each time");
    }
    let version = env!("CARGO_PKG_VERSION");
    assert!(read("chart/Chart.yaml").contains(&format!("appVersion: {version}")));
    assert!(read("compose.yaml").contains(&format!("image: fleetwake:{version}")));
    for (values, words) in [
        ("services.executer.replicas=3", "executer"),
        ("services.executor.concurrency=0", "concurrency"),
        ("services.executor.replicas=17", "log.partitions"),
        ("settings.duplicatedStatus=all", "duplicatedStatus"),
        ("externalNats.domain=core", "nats.enabled=false"),
        ("hub.mode=own,hub.kubeconfigSecret=hub", "hub.mode"),
        ("hub.mode=cluster,hub.hosts={a}", "hub.hosts"),
        ("hub.version=v1.33.9", "v1.34.0"),
        ("hub.hosts={hub.example:6443}", "hosts"),
        ("hub.hosts={a},hub.service.type=NodePort", "hub.service.nodePort"),
        ("hub.externalEtcd.urls={https://a}", "hub.externalEtcd.secret"),
        ("nats.agents.webSocket.enabled=true", "hosts"),
        ("nats.enabled=false", "externalNats.url"),
        ("externalNats.url=nats://mine", "nats.enabled=false"),
    ] {
        let refusal = render("fleetwake", values).await.unwrap_err();
        assert!(refusal.contains(words), "{values}: {refusal}");
    }
}

#[tokio::test]
async fn alerts_fire_when_they_should_and_dashboard_queries_parse() {
    run(Tool::Promtool, &["check", "rules", ALERTS]).await.unwrap();
    run(Tool::Promtool, &["test", "rules", "alerts-test.yaml"]).await.unwrap();

    let dashboard: Value = serde_json::from_str(&read(DASHBOARD).replace("$__rate_interval", "1m")).unwrap();
    let queries = dashboard["panels"].items().iter().flat_map(|panel| panel["targets"].items());
    let rules: Vec<_> =
        queries.enumerate().map(|(n, query)| json!({"record": format!("q{n}"), "expr": query["expr"]})).collect();
    let scratch = Workdir::new().unwrap();
    let file = scratch.write("rules.json", json!({"groups": [{"name": "all", "rules": rules}]}).to_string()).unwrap();
    let said = run(Tool::Promtool, &["check", "rules", file.to_str().unwrap()]).await.unwrap();
    assert!(!rules.is_empty() && said.contains(&format!("{} rules found", rules.len())), "{said}");
}

/// Has the server check an object as it would for real, and also its Pods against the namespace's security level.
async fn dry_run(host: &Api, manifest: &Value) {
    let template = &manifest["spec"]["template"];
    let mut pod = object("v1", "Pod", manifest.meta("namespace"), "tried");
    pod["spec"] = template["spec"].clone();
    let claims = manifest["spec"]["volumeClaimTemplates"].items().iter();
    for name in claims.map(|claim| claim.meta("name")) {
        pod["spec"]["volumes"].as_array_mut().unwrap().push(json!({"name": name, "emptyDir": {}}));
    }
    for tried in [Some(manifest), template.is_object().then_some(&pod)].into_iter().flatten() {
        let path = host.path_of(tried).await.unwrap() + "?dryRun=All&fieldValidation=Strict&fieldManager=helm";
        host.raw(Method::PATCH, &path, Some(("application/apply-patch+yaml", tried))).await.unwrap();
    }
}

#[tokio::test]
async fn api_server_accepts_every_variant_of_the_chart_at_the_restricted_security_level() {
    let rig = Rig::before_init(Nats::builder()).await;
    let restricted = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "restricted"}}});
    // A hub leaves Pod security to its members.
    let host = rig.member("member3");
    for namespace in [&rig.ns, "karmada-cluster"] {
        host.ensure_namespace(namespace).await.unwrap();
    }
    host.patch(&object("v1", "Namespace", "", &rig.ns), &restricted).await.unwrap();
    let mut kinds = BTreeSet::new();
    for values in VARIANTS {
        for manifest in render(&rig.ns, values).await.unwrap() {
            kinds.insert(manifest.kind().to_owned());
            // The cluster lacks the Prometheus Operator's CRDs.
            if manifest.api_version() != "monitoring.coreos.com/v1" {
                dry_run(host, &manifest).await;
            }
        }
    }
    assert!(
        ["HorizontalPodAutoscaler", "Job", "StatefulSet", "PrometheusRule"].iter().all(|kind| kinds.contains(*kind))
    );
}

#[tokio::test]
async fn release_rolls_back_and_leaves_the_namespace_of_the_credentials_whoever_made_it() {
    let rig = Rig::before_init(Nats::builder()).await;
    let helm = async |command: &str| helm(rig.fleet.hub(), &rig.ns, command).await.unwrap();
    for maker in ["chart", "user"] {
        let (name, credentials) = (format!("{}-{maker}", rig.ns), format!("{}-of-{maker}", rig.ns));
        if maker == "user" {
            rig.hub().ensure_namespace(&credentials).await.unwrap();
        }
        for verb in ["install", "upgrade"] {
            helm(&format!(
                "{verb} {name} chart --no-hooks --set hub.mode=cluster,rbac.credentialsNamespace={credentials}"
            ))
            .await;
        }
        let revision = async |number| helm(&format!("get manifest {name} --revision {number}")).await;
        assert!(revision(1).await == revision(2).await, "the revisions differ");
        helm(&format!("rollback {name} 1 --no-hooks")).await;
        helm(&format!("uninstall {name} --no-hooks")).await;
        let left = rig.hub().get(&object("v1", "Namespace", "", &credentials)).await.unwrap().unwrap();
        assert_eq!(left["status"]["phase"], "Active");
    }
}

#[tokio::test]
async fn pipeline_runs_on_the_charts_own_nats_and_service_accounts_where_the_cluster_is_the_hub() {
    let rig = Rig::before_init(Nats::builder()).await;
    let (hub, home) = (rig.hub(), format!("{}-home", rig.ns));
    let chart = render(&home, "hub.mode=cluster,nats.tlsSecret=tls,log.partitions=4,services.renderer.concurrency=7")
        .await
        .unwrap();
    let authority = Authority::new(&rig.nats.workdir).unwrap();
    let identity = authority.issue("nats", &[]).unwrap();
    let [cert, key] = [&identity.cert, &identity.key].map(|path| fs::read_to_string(path).unwrap());
    let mut tls = object("v1", "Secret", &home, "tls");
    tls["stringData"] = json!({"tls.crt": cert, "tls.key": key, "ca.crt": authority.pem});
    hub.ensure_namespace(&home).await.unwrap();
    rig.apply(&chart.iter().chain([&tls]).collect::<Vec<_>>()).await;

    // If earlier tests have installed the CRDs, the hook is to upgrade them.
    for definition in crd::installed() {
        let _ =
            hub.patch(&definition, &json!({"metadata": {"annotations": {"fleetwake.io/installed": "older"}}})).await;
    }
    for part in protection::parts() {
        hub.delete(&part).await.unwrap();
    }
    // A node with other settings for its routes would keep a rolling update from ever ending.
    let (set, mut stranger) =
        (object("apps/v1", "StatefulSet", &home, "fleetwake-nats"), object("v1", "Pod", &home, "fleetwake-nats-0"));
    stranger["spec"] = json!({"containers": [{"name": "nats", "image": "nats"}]});
    let mut current = stranger.clone();
    current["metadata"] = hub.get(&set).await.unwrap().unwrap()["spec"]["template"]["metadata"].take();
    (current["metadata"]["namespace"], current["metadata"]["name"]) = (json!(home), json!("fleetwake-nats-2"));
    rig.apply(&[&stranger, &current]).await;
    hub.patch_subresource(&set, "status", &json!({"status": {"observedGeneration": 1}})).await.unwrap();

    let node = Node::new(rig.fleet.hub(), &home, &chart);
    let _operator = node.serve(&["operator"]).await;
    assert!(hub.get(&stranger).await.unwrap().is_none() && hub.get(&current).await.unwrap().is_some());
    let (nats, hook) = (node.serve(&["nats"]).await, node.start(&["init"]).await);
    hook[0].succeeds().await;
    for part in protection::parts() {
        assert!(hub.get(&part).await.unwrap().is_some(), "{}", hook[0].process.log());
    }
    rig.fleet.restart_hub_controllers().unwrap();
    rig.fleet.register_members().await.unwrap();
    let services = node.serve(&[&SERVICES[..], &["api"]].concat()).await;
    rig.members_ready().await;

    // No endpoints lead to these processes, so the hub is given the api's own address in place of its Service.
    let registration = object("apiregistration.k8s.io/v1", "APIService", "", "v1alpha1.view.fleetwake.io");
    rig.reports(&registration, "/metadata/ownerReferences/0/name", json!("fleetwake-api")).await;
    let api = services.iter().find(|pod| pod.name == "fleetwake-api").unwrap();
    rig.stdout(&["init", "--only=crds", &format!("--api-address=127.0.0.1:{}", api.ports["https"])]).await;
    rig.reports(&registration, "/status/conditions/0/status", json!("True")).await;

    exercise_every_service(&rig).await;
    assert_eq!(rig.across(&object("v1", "Namespace", "", &home), UID).await, json!({}), "Fleetwake stays at home");
    for log in nats.iter().map(|pod| pod.process.log()) {
        assert_eq!(log.lines().find(|line| line.contains("Violation")), None, "a user of NATS lacks a right");
    }
    let mut scrape = String::new();
    for pod in &services {
        let log = pod.process.log();
        // A refusal by RBAC names the account.
        assert!(!log.contains("system:serviceaccount:") && !log.contains("without the right"), "{}: {log}", pod.name);
        assert!(pod.name == api.name || log.contains("The log has 4 partitions."), "{}: {log}", pod.name);
        scrape += &pod.get("/metrics").await.unwrap();
    }
    assert!(scrape.contains("fleetwake_concurrency{service=\"renderer\"} 7\n"), "{scrape}");
    let served: BTreeSet<_> = scrape.lines().filter_map(|line| line.split(['{', ' ']).next()).collect();
    let named = read(ALERTS) + &read(DASHBOARD);
    let named =
        named.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|word| word.starts_with("fleetwake_"));
    assert_eq!(named.filter(|metric| !served.contains(metric)).collect::<Vec<_>>(), Vec::<&str>::new());

    for service in SERVICES {
        let token = hub.service_account_token(&home, &format!("fleetwake-{service}")).await.unwrap();
        let api = rig.fleet.hub().endpoint.with_token(token).api().unwrap();
        assert_eq!(
            api.list(WORK_API, "Work", "").await.is_ok(),
            ["watcher", "renderer"].contains(&service),
            "{service} lists"
        );
        assert_eq!(api.get(&tls).await.is_ok(), service != "scheduler", "{service} gets a Secret");
        // RBAC answers before the hub looks for the object.
        assert!(api.get(&object(WORK_API, "Work", &home, "absent")).await.is_ok(), "{service} gets a Work");
        let binding = object("work.karmada.io/v1alpha2", "ResourceBinding", &home, "absent");
        let code = if ["watcher", "executor"].contains(&service) { 403 } else { 404 };
        assert_eq!(
            api.patch(&binding, &json!({})).await.unwrap_err().code(),
            Some(code),
            "{service} patches a binding"
        );
        assert_eq!(api.delete(&tls).await.unwrap_err().code(), Some(403), "{service} deletes a template");
    }
    drop(services);
    for left in [registration, object("v1", "Secret", "karmada-system", "fleetwake-api")] {
        hub.delete(&left).await.unwrap();
    }
    hub.delete(&object("v1", "Namespace", "", &home)).await.unwrap();
}

/// A rollout with a Secret and an override, a rebalance and a deletion.
async fn exercise_every_service(rig: &Rig) {
    let login = rig.object("v1", "Secret", "login", json!({"stringData": {"password": "p"}}));
    let mut web = rig.deployment("web", 3, "app:1");
    web["spec"]["template"]["spec"]["imagePullSecrets"] = json!([{"name": "login"}]);
    let mut policy = rig.policy("web", &[&web], weighted(&[("member1", 2), ("member2", 1)]));
    policy["spec"]["propagateDeps"] = json!(true);
    let overriders = json!({"imageOverrider": [{"component": "Tag", "operator": "replace", "value": "2"}]});
    let rules = json!({"spec": {"overrideRules": [{"targetCluster": {"clusterNames": ["member2"]}, "overriders": overriders}]}});
    rig.apply(&[&rig.object(POLICY_API, "OverridePolicy", "tag", rules), &policy, &login, &web]).await;
    rig.reaches(&web, IMAGE, json!({"member1": "app:1", "member2": "app:2"})).await;
    rig.reaches(&login, "/data/password", each(&MEMBERS[..2], "cA==")).await;
    rig.rolled_out(&web, 3).await;
    for command in [
        "get apps",
        "get leftovers",
        "get pods deploy/web",
        "explain deploy/web --nats-url=",
        "explain secret/login --nats-url=",
    ] {
        let said = rig.stdout(&command.split(' ').chain(["-n", &rig.ns]).collect::<Vec<_>>()).await;
        assert!(!said.contains("NotExplained") && !said.contains("LogUnavailable"), "{said}");
    }

    let mut rebalancer = object("apps.karmada.io/v1alpha1", "WorkloadRebalancer", "", &rig.ns);
    let workload = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": rig.ns, "name": "web"});
    rebalancer["spec"] = json!({"workloads": [workload], "ttlSecondsAfterFinished": 0});
    rig.apply(&[&rebalancer]).await;
    expect("the rebalancer", None, async || rig.hub().get(&rebalancer).await.unwrap()).await;

    for object in [&policy, &web, &login] {
        rig.hub().delete(object).await.unwrap();
    }
    rig.leaves_nothing(&web).await;
}
