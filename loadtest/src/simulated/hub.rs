//! The bindings on a simulated hub, and how far a scheduler has come with them.

use std::{collections::HashMap, sync::Arc, time::Instant};

use anyhow::{Context, Result, anyhow};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{json::Untyped, kind::RESOURCE_BINDING};
use parking_lot::Mutex;
use tokio::sync::mpsc::UnboundedSender;

use super::{
    objects,
    server::Server,
    store::{Change, name_of, parse},
};

/// The bindings, by number.
pub struct Hub {
    server: Arc<Server>,
    moments: Arc<Mutex<Moments>>,
}

#[derive(Default)]
struct Moments {
    /// When a binding's clusters were last written.
    placed: HashMap<usize, Instant>,
    /// Since when it is reported as scheduled in its present generation.
    settled: HashMap<usize, Instant>,
}

impl Hub {
    /// Gives the server this many unplaced bindings, and sends each change of one to `changes`.
    pub fn new(server: Arc<Server>, count: usize, changes: UnboundedSender<(usize, Value)>) -> Self {
        let (bindings, moments) = (server.of(&RESOURCE_BINDING), Arc::<Mutex<Moments>>::default());
        (0..count).for_each(|index| bindings.seed(&objects::binding(index)));
        let noted = Arc::clone(&moments);
        bindings.witness(move |old, new| {
            let (Some(index), mut moments) = (objects::index_of(new.meta("name")), noted.lock()) else { return };
            if old["spec"]["clusters"] != new["spec"]["clusters"] {
                moments.placed.insert(index, Instant::now());
            }
            if objects::is_settled(new) {
                moments.settled.entry(index).or_insert_with(Instant::now);
            } else {
                moments.settled.remove(&index);
            }
            let _ = changes.send((index, new.clone()));
        });
        Self { server, moments }
    }

    /// How many bindings are reported as scheduled in their present generation.
    pub fn settled(&self) -> usize {
        self.moments.lock().settled.len()
    }

    /// When a binding was placed and when that was reported, if it is scheduled in its present generation.
    pub fn placed_and_settled_at(&self, index: usize) -> Option<(Instant, Instant)> {
        let moments = self.moments.lock();
        moments.placed.get(&index).copied().zip(moments.settled.get(&index).copied())
    }

    /// Asks for three more replicas, as the detector does when a Deployment is scaled.
    pub fn scale_up(&self, index: usize) -> Result<()> {
        let (bindings, name) = (self.server.of(&RESOURCE_BINDING), name_of(&objects::binding(index)));
        let replicas = parse(&bindings.get(&name).context("the binding is gone")?)["spec"]["replicas"].as_i64();
        let patched = bindings.write(Some(name), Change::Patch(json!({"spec": {"replicas": replicas.map(|n| n + 3)}})));
        patched.map(drop).map_err(|code| anyhow!("the simulated hub answered {code}"))
    }

    /// Everything that is wrong, once all bindings should be placed.
    pub fn faults(&self, clusters: usize) -> Vec<String> {
        let (clusters, bindings) = (objects::cluster_names(clusters), self.server.of(&RESOURCE_BINDING).all());
        self.server.faults().into_iter().chain(bindings.filter_map(|it| objects::fault(&it, &clusters))).collect()
    }
}
