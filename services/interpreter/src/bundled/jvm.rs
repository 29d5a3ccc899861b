//! The pods of Flink and Spark, whose operators work out their requests from settings in the JVM's units.

use fleetwake_json::{Value, json};
use fleetwake_schemas::json::{self, Untyped};

use super::{path, rule::PodSet};
use crate::{Error, native::replicas::whole};

const MIB: f64 = (1 << 20) as f64;
/// The least memory that Spark adds to a pod's heap.
const LEAST_OVERHEAD: f64 = 384.0 * MIB;

pub(super) fn flink(object: &Value) -> Result<Vec<PodSet>, Error> {
    let spec = &object["spec"];
    let setting = |key: &str| spec["flinkConfiguration"].get(key).or(path::first(&spec["flinkConfiguration"], key));
    let slots = setting("taskmanager.numberOfTaskSlots").and_then(decimal).unwrap_or(1.0).max(1.0);
    let parallelism = spec["job"]["parallelism"].as_f64().filter(|it| *it > 0.0);
    let parallelism = parallelism.or(setting("parallelism.default").and_then(decimal)).unwrap_or(1.0);
    // A session cluster starts task managers only as jobs arrive.
    let needed = if spec["job"].is_null() { 0 } else { (parallelism / slots).ceil() as i32 };
    let set = |field: &str, default: i32| {
        let (own, name) = (&spec[field], field.to_lowercase());
        let mut pod = json!({"serviceAccountName": spec["serviceAccount"]});
        overlay(&mut pod, &spec["podTemplate"]["spec"]);
        overlay(&mut pod, &own["podTemplate"]["spec"]);
        let memory = own["resource"].get("memory").or(setting(&format!("{name}.memory.process.size")));
        let cpu = own["resource"]["cpu"].as_f64().unwrap_or(1.0);
        request(&mut pod, "flink-main-container", cpu.to_string(), memory.and_then(|it| bytes(it, 1.0)));
        let mut labels = spec["podTemplate"]["metadata"]["labels"].clone();
        overlay(&mut labels, &own["podTemplate"]["metadata"]["labels"]);
        Ok(PodSet { name, count: whole(&own["replicas"], &format!("spec.{field}.replicas"), default)?, pod, labels })
    };
    [set("jobManager", 1), set("taskManager", needed)].into_iter().collect()
}

pub(super) fn spark(object: &Value) -> Result<Vec<PodSet>, Error> {
    let spec = &object["spec"];
    let usual = if spec["type"] == "Python" || spec["type"] == "R" { 0.4 } else { 0.1 };
    let factor = decimal(&spec["memoryOverheadFactor"]).unwrap_or(usual);
    let set = |name: &str, count: i32| {
        let own = &spec[name];
        let setting = |field: &str| own.get(field).unwrap_or(&spec["sparkConf"][format!("spark.{name}.{field}")]);
        let main = format!("spark-kubernetes-{name}");
        let mut pod = json!({"nodeSelector": spec["nodeSelector"], "volumes": spec["volumes"]});
        overlay(&mut pod, &own["template"]["spec"]);
        let mut container = json!({"name": main, "env": own["env"], "envFrom": own["envFrom"]});
        if let Some(gpu) = own["gpu"]["name"].as_str() {
            json::set(&mut container, &["resources", "requests", gpu], own["gpu"]["quantity"].to_string());
        }
        let containers: Value = own["sidecars"].items().iter().cloned().chain([container]).collect();
        overlay(
            &mut pod,
            &json!({
                "nodeSelector": own["nodeSelector"], "tolerations": own["tolerations"], "affinity": own["affinity"],
                "serviceAccountName": own["serviceAccount"], "initContainers": own["initContainers"],
                "containers": containers,
            }),
        );
        let heap = bytes(setting("memory"), MIB).unwrap_or(1024.0 * MIB);
        let overhead = bytes(setting("memoryOverhead"), MIB).unwrap_or((heap * factor).max(LEAST_OVERHEAD));
        let cores = || decimal(setting("cores")).unwrap_or(1.0).to_string();
        let cpu = own["coreRequest"].as_str().map_or_else(cores, str::to_owned);
        request(&mut pod, &main, cpu, Some(heap + overhead));
        PodSet { name: name.to_owned(), count, pod, labels: own["labels"].clone() }
    };
    let dynamic = Some(&spec["dynamicAllocation"]).filter(|it| it["enabled"] == true);
    let at_start = dynamic.into_iter().flat_map(|it| path::all(it, "initialExecutors minExecutors"));
    let asked = [&spec["executor"]["instances"], &spec["sparkConf"]["spark.executor.instances"]];
    let executors = asked.into_iter().chain(at_start).filter_map(decimal).reduce(f64::max).unwrap_or(1.0);
    Ok(vec![set("driver", 1), set("executor", (executors as i32).max(0))])
}

/// Lays one pod spec over another. Maps are merged and lists are joined.
fn overlay(base: &mut Value, top: &Value) {
    match (base, top) {
        (_, Value::Null) => {}
        (Value::Object(fields), Value::Object(more)) => {
            more.iter().for_each(|(name, value)| overlay(fields.get_or_insert(name), value));
        }
        (Value::Array(items), Value::Array(more)) => items.extend(more.iter().cloned()),
        (base, top) => *base = top.clone(),
    }
}

/// Gives the main container these requests, in place of any for CPU and memory that a template has.
fn request(pod: &mut Value, main: &str, cpu: String, memory: Option<f64>) {
    let mut containers = pod["containers"].items().to_vec();
    for container in containers.iter_mut().filter(|container| container["name"] == main) {
        for (list, resource) in ["requests", "limits"].into_iter().flat_map(|it| [(it, "cpu"), (it, "memory")]) {
            json::remove(container, &["resources", list, resource]);
        }
    }
    let memory = format!("{}Mi", (memory.unwrap_or(0.0) / MIB).floor());
    containers.push(json!({"resources": {"requests": {"cpu": cpu, "memory": memory}}}));
    json::set(pod, &["containers"], containers);
}

fn decimal(value: &Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.trim().parse().ok()).filter(|it: &f64| it.is_finite())
}

/// A size such as `512m` or `2 gb`, where each unit is a power of 1024. A bare number counts in `unit`.
fn bytes(value: &Value, unit: f64) -> Option<f64> {
    let Some(text) = value.as_str() else { return Some(value.as_f64()? * unit) };
    let (digits, suffix) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = match suffix.to_lowercase().chars().next() {
        None => unit,
        Some(letter) => 1024_f64.powi("bkmgtp".find(letter)? as i32),
    };
    Some(digits.trim().parse::<f64>().ok()? * unit)
}
