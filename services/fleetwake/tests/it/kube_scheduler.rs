//! The count of replicas that fit, against a real kube-scheduler on Nodes without kubelets.
//!
//! `FLEETWAKE_SCHEDULER_MIXES=200` runs that many seeded mixes in place of the usual few.

use fastrand::Rng;
use fleetwake_events::Fleet as Inputs;
use fleetwake_interpreter::Interpreter;
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Api, Fleet, Launch, Tool, object};
use fleetwake_schemas::{Binding, Cluster, json::Untyped, keys::annotation::POD_RULES};
use futures::{StreamExt, stream};

use crate::rig::{expect, turn};

const MIXES_AT_ONCE: usize = 8;

fn pick<'a>(rng: &mut Rng, options: &[&'a str]) -> &'a str {
    options[rng.usize(..options.len())]
}

/// The node with its taints, and its status.
fn node(rng: &mut Rng, mix: &str, index: usize) -> (Value, Value) {
    let name = format!("{mix}-{index}");
    let mut node = object("v1", "Node", "", &name);
    let (zone, cores) = (pick(rng, &["a", "b", "c"]), pick(rng, &["4", "16", "64"]));
    node["metadata"]["labels"] = json!({"mix": mix, "kubernetes.io/hostname": name, "zone": zone, "cores": cores});
    if rng.bool() {
        node["metadata"]["labels"]["disk"] = json!("ssd");
    }
    let effect = pick(rng, &["NoSchedule", "NoExecute", "PreferNoSchedule"]);
    let taints =
        (rng.u8(..3) == 0).then(|| json!([{"key": "team", "value": pick(rng, &["x", "y"]), "effect": effect}]));
    node["spec"] = json!({"taints": taints, "unschedulable": rng.u8(..10) == 0});
    let mut allocatable = json!({
        "cpu": format!("{}m", rng.u32(500..8000)), "memory": format!("{}Ki", rng.u32(1 << 19..1 << 24)),
        "ephemeral-storage": format!("{}G", rng.u32(5..50)), "pods": rng.u32(3..9),
    });
    if rng.bool() {
        allocatable["example.com/gpu"] = json!(rng.u32(1..5));
    }
    (
        node,
        json!({"capacity": allocatable, "allocatable": allocatable, "conditions": [{"type": "Ready", "status": "True"}]}),
    )
}

fn container(rng: &mut Rng, name: &str) -> Value {
    let mut resources = json!({"requests": {}});
    for (resource, most, suffix) in [("cpu", 1200, "m"), ("memory", 1500, "M"), ("ephemeral-storage", 6, "Gi")] {
        if rng.u8(..3) > 0 {
            // A limit without a request is the request.
            resources[pick(rng, &["requests", "requests", "limits"])][resource] =
                json!(format!("{}{suffix}", rng.u32(1..most)));
        }
    }
    if rng.u8(..8) == 0 {
        resources["limits"]["example.com/gpu"] = json!(1);
    }
    json!({"name": name, "image": "app", "resources": resources})
}

fn pod(rng: &mut Rng, mix: &str) -> Value {
    let mut pod = object("v1", "Pod", mix, "");
    pod["spec"] = json!({"containers": [container(rng, "app")], "terminationGracePeriodSeconds": 0});
    if rng.u8(..3) == 0 {
        let mut first = container(rng, "first");
        first["restartPolicy"] = json!(rng.bool().then_some("Always"));
        pod["spec"]["initContainers"] = json!([first, container(rng, "second")]);
    }
    // The same rules go to the replicas and to other pods, which then keep them off their nodes.
    let apart = |key: &str| {
        let term = json!({"labelSelector": {"matchLabels": {"apart": key.len().to_string()}}, "topologyKey": key});
        (
            term["labelSelector"]["matchLabels"].clone(),
            json!({"requiredDuringSchedulingIgnoredDuringExecution": [term]}),
        )
    };
    match rng.u8(..8) {
        0 => pod["spec"]["containers"][0]["ports"] = json!([{"containerPort": 8080, "hostPort": 80}]),
        1 => (pod["metadata"]["labels"], pod["spec"]["affinity"]["podAntiAffinity"]) = apart("kubernetes.io/hostname"),
        2 => (pod["metadata"]["labels"], pod["spec"]["affinity"]["podAntiAffinity"]) = apart("zone"),
        _ => {}
    }
    pod
}

fn constrain(rng: &mut Rng, mix: &str, spec: &mut Value) {
    spec["nodeSelector"] = json!({"mix": mix});
    if rng.u8(..4) == 0 {
        spec["nodeSelector"]["disk"] = json!("ssd");
    }
    let tolerations = [
        json!([]),
        json!([{"key": "team", "operator": "Exists"}]),
        json!([{"key": "team", "value": "x"}]),
        json!([{"key": "team", "operator": "Exists", "effect": "NoSchedule"}]),
    ];
    spec["tolerations"] = tolerations[rng.usize(..4)].clone();
    let term = |rng: &mut Rng| {
        let name = format!("{mix}-{}", rng.u8(..3));
        let (field, key, operators, values) = match rng.u8(..5) {
            0 => ("matchFields", "metadata.name", ["In", "NotIn"], json!([name])),
            1 => ("matchExpressions", "kubernetes.io/hostname", ["In", "NotIn"], json!([name])),
            2 => ("matchExpressions", "zone", ["In", "NotIn"], json!(["a", "b"])),
            3 => ("matchExpressions", "cores", ["Gt", "Lt"], json!(["16"])),
            _ => ("matchExpressions", "disk", ["Exists", "DoesNotExist"], json!([])),
        };
        json!({field: [{"key": key, "operator": pick(rng, &operators), "values": values}]})
    };
    if rng.bool() {
        let terms: Vec<_> = (0..rng.u8(1..3)).map(|_| term(rng)).collect();
        let required = json!({"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}});
        spec["affinity"]["nodeAffinity"] = required;
    }
}

/// What the watcher's record of these nodes and pods lets the scheduler promise.
fn promised(nodes: &[Value], pods: &[Value], replica: &Value) -> usize {
    let (mut inputs, mut binding) = (Inputs::default(), Binding::default());
    binding.spec.replicas = 1;
    binding.spec.replica_requirements = Interpreter::new(&inputs).replicas(replica).unwrap().unwrap().requirements;
    binding.metadata.annotate(POD_RULES, Some(json!(Interpreter::new(&inputs).pod_rules(replica)).to_string()));
    inputs.set_capacity("", Some(fleetwake_watcher::capacity_event("", nodes, pods, &[]).unwrap().object().unwrap()));
    fleetwake_scheduler::available_replicas(&binding, &Cluster::default(), &inputs) as usize
}

/// Creates one replica more than was promised, and returns the promise once exactly that one is unschedulable.
async fn check(api: &Api, seed: u64) -> usize {
    let (mut rng, mix) = (Rng::with_seed(seed), format!("mix-{seed}"));
    api.ensure_namespace(&mix).await.unwrap();
    let (mut nodes, mut pods) = (Vec::new(), Vec::new());
    for index in 0..rng.usize(2..7) {
        let (node, status) = node(&mut rng, &mix, index);
        api.create(&node).await.unwrap();
        for number in 0..rng.u8(..3) {
            let mut pod = pod(&mut rng, &mix);
            pod["metadata"]["name"] = json!(format!("other-{index}-{number}"));
            pod["spec"]["nodeName"] = json!(node.meta("name"));
            pods.push(api.create(&pod).await.unwrap());
        }
        // Admission taints a new node as not ready, and the controller that would undo that does not run.
        api.patch(&node, &json!({"spec": node["spec"]})).await.unwrap();
        nodes.push(api.patch_subresource(&node, "status", &json!({"status": status})).await.unwrap());
    }
    let mut replica = pod(&mut rng, &mix);
    constrain(&mut rng, &mix, &mut replica["spec"]);
    let promised = promised(&nodes, &pods, &replica);
    for number in 0..=promised {
        replica["metadata"]["name"] = json!(format!("replica-{number}"));
        api.create(&replica).await.unwrap();
    }
    let replicas = async || {
        let pods = api.list("v1", "Pod", &mix).await.unwrap().into_iter();
        pods.filter(|pod| pod.meta("name").starts_with("replica")).partition(|pod| pod["spec"]["nodeName"].is_string())
    };
    let outcome = async || {
        let (bound, waiting): (Vec<Value>, Vec<Value>) = replicas().await;
        (bound.len(), waiting.iter().filter(|pod| pod["status"]["conditions"][0]["reason"] == "Unschedulable").count())
    };
    expect(&format!("the bound and the unschedulable replicas of {mix}"), (promised, 1), outcome).await;
    api.delete(&replicas().await.1[0]).await.unwrap();
    promised
}

#[tokio::test]
async fn kube_scheduler_binds_exactly_the_replicas_that_were_promised() {
    let _turn = turn().await;
    let mixes = std::env::var("FLEETWAKE_SCHEDULER_MIXES").map_or(12, |count| count.parse().unwrap());
    let program = Tool::KubeScheduler.locate().await.unwrap();
    let fleet = Fleet::builder().ordinary_hub().start().await.unwrap();
    let launch = Launch::new(program).flag("kubeconfig", fleet.hub().kubeconfig());
    let launch = launch.args(["--leader-elect=false", "--secure-port=0", "--kube-api-qps=500", "--kube-api-burst=500"]);
    let _scheduler = fleet.workdir.spawn("kube-scheduler", &launch).unwrap();
    let checks = stream::iter(0..mixes).map(|seed| check(fleet.hub().api(), seed));
    let promises: Vec<_> = checks.buffer_unordered(MIXES_AT_ONCE).collect().await;
    let (replicas, empty) = (promises.iter().sum::<usize>(), promises.iter().filter(|count| **count == 0).count());
    println!("{mixes} mixes: all {replicas} promised replicas were bound, and no more; {empty} had capacity for none");
    assert!(replicas > 0);
}
