//! Times `plan -o json`, from YAML text to the last byte of output, as the number of workloads grows.
//!
//! `cargo bench -p fleetwake-planner -- [WORKLOADS...]`. `--print N` prints the input instead.

use std::{error::Error, fmt::Write, fs, io, time::Instant};

use fleetwake_planner::{Input, Options, Plan};

/// As in the `fleetwake` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const CLUSTERS: usize = 100;
const NAMESPACES: usize = 50;

/// Each gives a workload of six replicas between one and six of the 100 clusters.
const PLACEMENTS: [&str; 4] = [
    "{replicaScheduling: {replicaSchedulingType: Divided, weightPreference: {dynamicWeight: AvailableReplicas}}}",
    "{replicaScheduling: {replicaSchedulingType: Divided, replicaDivisionPreference: Aggregated}}",
    "{replicaScheduling: {replicaSchedulingType: Divided}, spreadConstraints: [{spreadByField: cluster, minGroups: 2, maxGroups: 3}]}",
    "{clusterAffinity: {labelSelector: {matchLabels: {cell: cell-CELL}}}}",
];

fn main() -> Result<(), Box<dyn Error>> {
    let mut sizes: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    if sizes.is_empty() {
        sizes = vec![1_250, 2_500, 5_000, 10_000];
    }
    if std::env::args().any(|arg| arg == "--print") {
        print!("{}", fleet(sizes[0])?);
        return Ok(());
    }
    for workloads in sizes {
        let text = fleet(workloads)?;
        let (start, mut input) = (Instant::now(), Input::default());
        input.read("fleet.yaml", text.as_bytes())?;
        let read = start.elapsed();
        let plan = Plan::offline(input, Options::default())?;
        let planned = start.elapsed();
        plan.write_json(&mut io::BufWriter::new(io::sink()))?;
        let total = start.elapsed();

        let mut table = Vec::new();
        plan.write_text(&mut table, false)?;
        if !plan.failures().is_empty() {
            return Err("some workloads were not placed".into());
        }
        println!(
            "{workloads} workloads: {total:.2?} (read {read:.2?}, plan {:.2?}, print {:.2?}), {:.0?} each, peak {}; {}",
            planned - read,
            total - planned,
            total / u32::try_from(workloads.max(1))?,
            peak_memory().unwrap_or_else(|| "unknown".to_owned()),
            String::from_utf8(table)?.lines().last().unwrap_or_default(),
        );
    }
    Ok(())
}

/// Every workload has a policy of its own. One in five takes along a ConfigMap that its namespace shares.
fn fleet(workloads: usize) -> Result<String, std::fmt::Error> {
    let mut text = String::new();
    for n in 0..CLUSTERS {
        let (cell, region, cpus) = (n % 25, n % 5, 2000 + 10 * n);
        writeln!(
            text,
            "---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata: {{name: member-{n}, labels: {{cell: cell-{cell}}}}}
spec: {{syncMode: Push, region: region-{region}}}
status: {{resourceSummary: {{allocatable: {{cpu: {cpus}, memory: 8Ti, pods: 20000}}}}}}"
        )?;
    }
    for n in 0..NAMESPACES {
        writeln!(
            text,
            "---
apiVersion: v1
kind: ConfigMap
metadata: {{name: settings, namespace: team-{n}}}
data: {{mode: live}}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata: {{name: mirror, namespace: team-{n}}}
spec:
  resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment}}]
  overrideRules:
  - targetCluster: {{fieldSelector: {{matchExpressions: [{{key: region, operator: In, values: [region-1]}}]}}}}
    overriders: {{imageOverrider: [{{component: Registry, operator: replace, value: mirror.example.com}}]}}"
        )?;
    }
    for n in 0..workloads {
        let (team, with_dependencies) = (n % NAMESPACES, (n / NAMESPACES).is_multiple_of(5));
        let placement = PLACEMENTS[n % PLACEMENTS.len()].replace("CELL", &(n % 25).to_string());
        writeln!(
            text,
            "---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata: {{name: app-{n}, namespace: team-{team}}}
spec:
  resourceSelectors: [{{apiVersion: apps/v1, kind: Deployment, name: app-{n}}}]
  propagateDeps: {with_dependencies}
  placement: {placement}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{name: app-{n}, namespace: team-{team}, labels: {{app: app-{n}}}}}
spec:
  replicas: 6
  selector: {{matchLabels: {{app: app-{n}}}}}
  template:
    metadata: {{labels: {{app: app-{n}}}}}
    spec:
      containers:
      - name: app
        image: registry.example.com/app:1.{n}
        ports: [{{containerPort: 8080}}]
        envFrom: [{{configMapRef: {{name: settings}}}}]
        resources: {{requests: {{cpu: 250m, memory: 256Mi}}}}"
        )?;
    }
    Ok(text)
}

fn peak_memory() -> Option<String> {
    let status = fs::read_to_string("/proc/self/status").ok()?;
    let kib: u64 =
        status.lines().find_map(|line| line.strip_prefix("VmHWM:"))?.split_whitespace().next()?.parse().ok()?;
    Some(format!("{} MiB", kib / 1024))
}
