use std::{fs, path::PathBuf};

use fleetwake_planner::{Input, Options, Plan};

use crate::fixture::{field_by_cluster, text};

const IMAGE: &str = "/spec/template/spec/containers/0/image";

#[test]
fn every_example_does_what_it_says() {
    let root = PathBuf::from(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples"));
    let reservations = [
        ("quick-start", "Deployment", "/spec/replicas", "member1=4 member2=2"),
        ("regions", "Deployment", "/spec/replicas", "member1=2 member2=2"),
        (
            "regions",
            "Deployment",
            IMAGE,
            "member1=mirror.gcr.io/library/nginx:1.29 member2=docker.io/library/nginx:1.29",
        ),
        ("regions", "ConfigMap", "/data/CURRENCY", "member1=EUR member2=USD"),
        ("regions", "Service", "/spec/ports/0/port", "member1=80 member2=80"),
        ("capacity", "Deployment", "/spec/replicas", "member1=7 member2=3"),
        ("failover", "Deployment", "/spec/replicas", "member1=3"),
        ("custom-resource", "WorkerPool", "/spec/workers", "member1=3 member2=3 member3=3"),
    ];
    for (folder, kind, pointer, expected) in reservations {
        let input = Input::from_paths(&[root.join("clusters.yaml"), root.join(folder)]).unwrap();
        let plan = Plan::offline(input, Options::default()).unwrap();
        assert!(plan.failures().is_empty() && !text(&plan).contains("Not claimed"), "{}", text(&plan));
        assert_eq!(field_by_cluster(&plan, kind, pointer), expected, "{folder}");
    }
    for folder in fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()) {
        assert!(reservations.iter().any(|(name, ..)| folder.ends_with(name)), "{} has no test", folder.display());
    }
}
