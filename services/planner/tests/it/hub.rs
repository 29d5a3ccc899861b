//! A running hub for live plans.

use std::collections::BTreeSet;

use fleetwake_events::{Service, Settings, Target};
use fleetwake_json::{Value, json};
use fleetwake_planner::{Hub, Options, Plan, Preview, World};
use fleetwake_schemas::{
    Kind,
    binding::Health,
    json::{Untyped, set},
    work::ManifestStatus,
};
use jiff::Timestamp;

use crate::fixture::*;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
const SERVICES: [Service; 4] = [
    fleetwake_detector::SERVICE,
    fleetwake_scheduler::SERVICE,
    fleetwake_renderer::SERVICE,
    fleetwake_aggregator::SERVICE,
];

/// A hub on which these files were applied with kubectl, with a server's defaults, after Fleetwake has run.
pub fn hub(documents: &[&str]) -> Hub {
    let mut world = World::new(&SERVICES[..3], Settings::default(), Timestamp::UNIX_EPOCH);
    world.start_journal();
    let objects = serde_saphyr::from_multiple::<Value>(&[&[CLUSTERS], documents].concat().join("\n---\n")).unwrap();
    let kinds: BTreeSet<_> = objects.iter().map(Kind::of).collect();
    let api = |kind: &Kind| json!({"groupVersion": kind.api_version, "resources": [{"name": "x", "kind": kind.kind}]});
    let mut targets = BTreeSet::new();
    for mut object in objects {
        let applied = object.to_string();
        set(&mut object, &["metadata", "annotations", LAST_APPLIED], applied);
        if object.kind() == "Cluster" {
            let apis: Vec<_> = kinds.iter().map(api).collect();
            object["status"] = json!({"conditions": [{"type": "Ready", "status": "True"}], "apiEnablements": apis});
        } else {
            object["metadata"]["namespace"] = "default".into();
        }
        if object.kind() == "Deployment" {
            object["spec"]["revisionHistoryLimit"] = 10.into();
            let pod = &mut object["spec"]["template"]["spec"];
            pod.as_object_mut().unwrap().remove("hostNetwork");
            let container = &mut pod["containers"][0];
            container["imagePullPolicy"] = "IfNotPresent".into();
            if container["ports"].is_array() {
                container["ports"][0]["protocol"] = "TCP".into();
                container["resources"]["requests"]["cpu"] = "500m".into();
            }
        } else if object.is_secret() {
            object.as_object_mut().unwrap().remove("stringData");
            object["data"] = json!({"password": "aHVudGVyMg=="});
        }
        targets.insert(Target::of(&object));
        world.load(None, object);
    }
    world.settle().unwrap();
    targets.extend(world.journal().iter().map(|written| written.write.target.clone()));
    Hub { objects: targets.iter().filter_map(|target| world.get(target)).collect(), ..Hub::default() }
}

/// The hub's object of one kind.
pub fn stored<'a>(hub: &'a mut Hub, kind: &str) -> &'a mut Value {
    hub.objects.iter_mut().find(|object| object.kind() == kind).unwrap()
}

/// The hub after these files were applied to a healthy fleet, whose members have reported nothing since.
pub fn stuck(running: &[&str], files: &[&str]) -> Hub {
    let mut world = World::new(&SERVICES, Settings::default(), Timestamp::UNIX_EPOCH);
    world.start_journal();
    let mut targets = BTreeSet::new();
    for mut object in hub(running).objects {
        if object.kind() == "Work" {
            let status = Some(json!({"replicas": 2, "updatedReplicas": 2, "readyReplicas": 2}));
            let report = ManifestStatus { health: Some(Health::Healthy), status, ..ManifestStatus::default() };
            let applied = json!({"type": "Applied", "status": "True", "observedGeneration": object.generation()});
            object["status"] = json!({"conditions": [applied], "manifestStatuses": [report]});
        }
        targets.insert(Target::of(&object));
        world.load(None, object);
    }
    world.settle().unwrap();
    for mut file in files.iter().flat_map(|file| serde_saphyr::from_multiple::<Value>(file).unwrap()) {
        let applied = file.to_string();
        set(&mut file, &["metadata", "annotations", LAST_APPLIED], applied);
        file["metadata"]["namespace"] = "default".into();
        targets.insert(Target::of(&file));
        world.edit(&Target::of(&file), |stored| {
            let mut object = stored.cloned().unwrap_or_default();
            object.merge(&file);
            object
        });
    }
    world.settle().unwrap();
    targets.extend(world.journal().iter().map(|written| written.write.target.clone()));
    Hub { objects: targets.iter().filter_map(|target| world.get(target)).collect(), ..Hub::default() }
}

pub fn preview(hub: Hub, files: &[&str]) -> Preview {
    Preview::new(input(files), hub, Options::default()).unwrap()
}

pub fn planned(preview: Preview) -> Plan {
    preview.plan(Timestamp::from_second(60).unwrap()).unwrap()
}

pub fn live(running: &[&str], files: &[&str]) -> Plan {
    planned(preview(hub(running), files))
}
