//! Concurrency is never silently 1.

use std::time::Duration;

use fleetwake_json::json;
use fleetwake_sandbox::{Fault, HttpProxy};

use crate::rig::*;

const INHERITED: usize = 3;
const OWN: usize = 5;

/// The consumers come from the binary's own help, so that a new one is tested without anyone adding it here.
async fn consumers(rig: &Rig) -> Vec<String> {
    let help = rig.stdout(&["run", "--help"]).await;
    let listed = help.split("[possible values:").nth(1).unwrap().split(']').next().unwrap();
    listed
        .split(',')
        .map(|name| name.trim().to_owned())
        .filter(|name| !["all", "watcher", "api"].contains(&name.as_str()))
        .collect()
}

#[tokio::test]
async fn every_service_runs_as_many_keys_at_once_as_it_is_told_and_never_one_twice() {
    let rig = Rig::start().await;
    let consumers = consumers(&rig).await;
    assert!(consumers.len() >= 5, "{consumers:?}");
    let first = rig.run_all().await;
    first.process.terminate(PATIENCE).await.unwrap();
    let watcher = rig.spawn(&["watcher"]);
    watcher.ready().await;

    let apps: Vec<_> = (0..12).map(|n| rig.deployment(&format!("web-{n}"), 1, "app:1")).collect();
    rig.apply(&[&rig.policy("all", &[&apps[0]], on(&["member1"]))]).await;
    rig.apply(&apps.iter().collect::<Vec<_>>()).await;

    // Each service starts with all keys waiting for it, behind a proxy that holds its writes.
    let mut running = Vec::new();
    for (index, service) in consumers.iter().enumerate() {
        let proxy = HttpProxy::start(&rig.fleet.hub().endpoint).unwrap();
        for method in [http::Method::PATCH, http::Method::POST, http::Method::PUT] {
            proxy.inject_for(method, "/", Fault::Stall);
        }
        let kubeconfig =
            rig.nats.workdir.write(&format!("{service}.kubeconfig"), proxy.endpoint.kubeconfig("hub")).unwrap();
        // Every other one has a setting of its own, and the rest have a neighbour's to ignore.
        let (flagged, expected) =
            if index % 2 == 0 { (&consumers[(index + 1) % consumers.len()], INHERITED) } else { (service, OWN) };
        let flags = [format!("--concurrency={INHERITED}"), format!("--{flagged}-concurrency={OWN}")];
        let engine = rig.spawn_with(&[service, &flags[0], &flags[1]], &[("KUBECONFIG", kubeconfig.to_str().unwrap())]);

        let in_flight = format!("fleetwake_in_flight{{service=\"{service}\"}}");
        let held_keys = || {
            let writes = proxy.requests().into_iter().filter(|request| request.method != http::Method::GET);
            // A create names no object in its path, and each key has at most one in flight here.
            let keys = writes
                .enumerate()
                .map(|(n, request)| apps.iter().rposition(|app| names(&request.path, app)).unwrap_or(100 + n));
            keys.collect::<std::collections::BTreeSet<_>>().len()
        };
        expect(&format!("{service}'s keys at the server"), expected, async || held_keys()).await;
        for app in &apps {
            rig.hub().patch(app, &json!({"metadata": {"labels": {"seen-by": service}}})).await.unwrap();
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
        assert_eq!((held_keys(), engine.metric(&in_flight).await), (expected, expected as f64), "{service}");
        let twice: Vec<_> = proxy
            .peak_in_flight_by_path()
            .into_iter()
            .filter(|(path, peak)| *peak > 1 && path.contains("/web-"))
            .collect();
        assert_eq!(twice, [], "{service} worked on a key twice at once");
        assert_eq!(engine.metric(&format!("fleetwake_concurrency{{service=\"{service}\"}}")).await, expected as f64);
        assert!(engine.process.log().contains(&format!("concurrency={expected}")), "{}", engine.process.log());

        proxy.clear_faults();
        let backlog = async || engine.metric(&in_flight).await + engine.metric("fleetwake_queue_depth").await;
        expect(&format!("{service}'s backlog"), 0.0, backlog).await;
        running.push((engine, proxy));
    }
    for app in &apps {
        rig.rolled_out(app, 1).await;
    }
}

/// Whether a request's path is that of this Deployment, its binding or its Work.
fn names(path: &str, app: &fleetwake_json::Value) -> bool {
    let name = app["metadata"]["name"].as_str().unwrap();
    path.split(['/', '?']).any(|segment| segment == name || segment.starts_with(&format!("{name}-")))
}
