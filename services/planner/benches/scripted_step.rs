//! Times one step of the detector for a kind with a Lua script, while other bindings change, at several fleet sizes.
//!
//! `cargo bench -p fleetwake-planner --bench scripted_step -- [BINDINGS...]`

use std::{error::Error, time::Instant};

use fleetwake_engine::{Config, Effect, Engine, Load, Now, Observed};
use fleetwake_events::{
    Settings, binding_summary::BindingSummary, reservation::Reservation, sync_status::SyncStatuses,
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding,
    keys::{
        annotation::{DEPENDENCIES, POLICY_NAME, POLICY_NAMESPACE},
        label::POLICY_ID,
    },
};
use jiff::Timestamp;

/// As in the `fleetwake` binary.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const STEPS: usize = 5_000;

fn main() -> Result<(), Box<dyn Error>> {
    let sizes: Vec<usize> = std::env::args().filter_map(|arg| arg.parse().ok()).collect();
    let now = Now::from(Timestamp::now());
    for bindings in if sizes.is_empty() { vec![1_000, 100_000] } else { sizes } {
        let config = Config::unpaced(&[fleetwake_detector::SERVICE], Settings::default());
        let mut engine = Engine::offline(config, SyncStatuses::complete());
        inputs().iter().for_each(|input| engine.load(Observed::of(None, input, now.wall), now));
        (0..bindings).try_for_each(|index| bind(&mut engine, index, "first", now))?;
        engine.poll(Load::default(), now);
        let started = Instant::now();
        for step in 0..STEPS {
            engine.load(Observed::of(None, &pool(step), now.wall), now);
            let mut reconcile = engine.poll(Load::default(), now).pop().ok_or("the edit enqueued nothing")?;
            let Effect::Decide(fleet) = engine.next(&mut reconcile, now) else {
                return Err("nothing to decide".into());
            };
            // Another binding changes while the decision holds its snapshot of the fleet.
            bind(&mut engine, step * 7919 % bindings, &format!("step-{step}"), now)?;
            let decision = reconcile.decide(&fleet, now.wall).ok_or("the template cannot be read")?;
            if !decision.writes.iter().any(|write| write.action.body()["spec"]["replicas"] == 3) {
                return Err(format!("the script did not run: {decision:?}").into());
            }
        }
        println!("{bindings} bindings: {:.0?} a step", started.elapsed() / STEPS as u32);
    }
    Ok(())
}

/// Gives a binding a dependency and a reservation.
fn bind(engine: &mut Engine, index: usize, settings: &str, now: Now) -> Result<(), Box<dyn Error>> {
    let needs = json!([{"apiVersion": "v1", "kind": "ConfigMap", "name": format!("{settings}-{index}")}]);
    let binding: Binding = fleetwake_json::from_value(json!({
        "apiVersion": "work.karmada.io/v1alpha2", "kind": "ResourceBinding",
        "metadata": {"namespace": "other", "name": format!("web-{index}"), "annotations": {DEPENDENCIES: needs.to_string()}},
        "spec": {"resource": {"apiVersion": "apps/v1", "kind": "Deployment", "name": format!("web-{index}")}, "propagateDeps": true},
    }))?;
    engine.observe_summary(
        &binding.reference(),
        Some(BindingSummary::of(&binding).ok_or("the binding has no summary")?),
        None,
        now,
    );
    engine.observe_reservation(Reservation {
        key: binding.reference(),
        expires: Timestamp::MAX,
        ..Reservation::default()
    });
    Ok(())
}

/// A template that the policy has claimed already, so that the next step reads its replicas.
fn pool(index: usize) -> Value {
    let metadata = json!({
        "namespace": "shop", "name": format!("pool-{index}"), "uid": index.to_string(), "resourceVersion": "1",
        "labels": {POLICY_ID: "p"}, "annotations": {POLICY_NAMESPACE: "shop", POLICY_NAME: "pools"},
    });
    json!({"apiVersion": "example.com/v1", "kind": "Pool", "metadata": metadata, "spec": {"size": 3}})
}

fn inputs() -> [Value; 2] {
    let pools = json!({"apiVersion": "example.com/v1", "kind": "Pool"});
    let script = json!({"luaScript": "function GetReplicas(pool) return pool.spec.size, nil end"});
    [
        json!({
            "apiVersion": "config.karmada.io/v1alpha1", "kind": "ResourceInterpreterCustomization", "metadata": {"name": "pools"},
            "spec": {"target": pools, "customizations": {"replicaResource": script}},
        }),
        json!({
            "apiVersion": "policy.karmada.io/v1alpha1", "kind": "PropagationPolicy",
            "metadata": {"namespace": "shop", "name": "pools", "labels": {POLICY_ID: "p"}},
            "spec": {"resourceSelectors": [pools], "placement": {}},
        }),
    ]
}
