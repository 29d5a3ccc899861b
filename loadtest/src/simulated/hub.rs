//! As much of an API server as a scheduler needs: discovery, and reading and patching bindings.

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::Instant,
};

use anyhow::{Result, anyhow};
use axum::{Router, body::Bytes, extract::State, serve::ListenerExt};
use http::{Method, StatusCode, Uri};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::{net::TcpListener, sync::mpsc::Sender};

use super::objects;

/// The bindings, by number.
pub struct Hub {
    bindings: Vec<Mutex<Stored>>,
    version: AtomicU64,
    settled: AtomicUsize,
    changes: Sender<(usize, Value)>,
    /// Requests that only a real hub could have served. Any of them fails the run.
    unexpected: Mutex<BTreeSet<String>>,
}

#[derive(Default)]
struct Stored {
    /// The binding as text, which takes a tenth of the memory of a parsed value. Empty until the first write.
    json: Bytes,
    /// When its clusters were last written.
    placed_at: Option<Instant>,
    settled_at: Option<Instant>,
}

impl Stored {
    fn binding(&self, index: usize) -> Value {
        serde_json::from_slice(&self.json).unwrap_or_else(|_| objects::binding(index))
    }
}

impl Hub {
    /// A hub with this many unplaced bindings, which sends each change to `changes`.
    pub fn new(count: usize, changes: Sender<(usize, Value)>) -> Self {
        let bindings = (0..count).map(|_| Mutex::default()).collect();
        Self {
            bindings,
            version: AtomicU64::new(2),
            settled: AtomicUsize::new(0),
            changes,
            unexpected: Mutex::default(),
        }
    }

    /// How many bindings are reported as scheduled in their present generation.
    pub fn settled(&self) -> usize {
        self.settled.load(Relaxed)
    }

    /// When a binding was placed and when that was reported, if it is scheduled in its present generation.
    pub fn placed_and_settled_at(&self, index: usize) -> Option<(Instant, Instant)> {
        let stored = self.bindings[index].lock();
        stored.placed_at.zip(stored.settled_at)
    }

    /// Asks for three more replicas, as the detector does when a Deployment is scaled.
    pub async fn scale_up(&self, index: usize) -> Result<()> {
        let replicas = self.bindings[index].lock().binding(index)["spec"]["replicas"].as_i64().unwrap_or_default();
        let patched = self.patch(index, json!({"spec": {"replicas": replicas + 3}}), false).await;
        patched.map(drop).map_err(|code| anyhow!("the simulated hub answered {code}"))
    }

    /// Everything that is wrong, once all bindings should be placed.
    pub fn faults(&self, clusters: usize) -> Vec<String> {
        let clusters = objects::cluster_names(clusters);
        let bindings = self.bindings.iter().enumerate().map(|(index, stored)| stored.lock().binding(index));
        let unexpected =
            self.unexpected.lock().clone().into_iter().map(|request| format!("{request} is not simulated"));
        unexpected.chain(bindings.filter_map(|binding| objects::fault(&binding, &clusters))).collect()
    }

    async fn patch(&self, index: usize, mut patch: Value, is_status: bool) -> Result<Bytes, StatusCode> {
        // Reserve space in the channel before locking, so that changes are queued in the order in which they were made.
        let permit = self.changes.reserve().await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
        let mut stored = self.bindings[index].lock();
        let mut binding = stored.binding(index);
        let differs =
            |field: &str| patch["metadata"].get(field).is_some_and(|given| *given != binding["metadata"][field]);
        if differs("resourceVersion") || differs("uid") {
            return Err(StatusCode::CONFLICT);
        }
        patch.as_object_mut().ok_or(StatusCode::BAD_REQUEST)?.retain(|field, _| (field == "status") == is_status);
        json_patch::merge(&mut binding, &patch);
        let generation = binding["metadata"]["generation"].as_i64().unwrap_or_default();
        binding["metadata"]["generation"] = (generation + i64::from(patch.get("spec").is_some())).into();
        binding["metadata"]["resourceVersion"] = self.version.fetch_add(1, Relaxed).to_string().into();

        if patch["spec"].get("clusters").is_some() {
            stored.placed_at = Some(Instant::now());
        }
        match (objects::is_settled(&binding), stored.settled_at) {
            (true, None) => (stored.settled_at, _) = (Some(Instant::now()), self.settled.fetch_add(1, Relaxed)),
            (false, Some(_)) => (stored.settled_at, _) = (None, self.settled.fetch_sub(1, Relaxed)),
            _ => {}
        }
        stored.json = serde_json::to_vec(&binding).unwrap_or_default().into_boxed_slice().into();
        permit.send((index, binding));
        Ok(stored.json.clone())
    }

    async fn answer(&self, method: &Method, path: &str, body: &[u8]) -> Result<Bytes, StatusCode> {
        let number =
            |name| objects::index_of(name).filter(|index| *index < self.bindings.len()).ok_or(StatusCode::NOT_FOUND);
        let segments: Vec<_> = path.split('/').skip(1).collect();
        let answer = match (method.as_str(), &segments[..]) {
            ("GET", ["api"]) => json!({"kind": "APIVersions", "versions": ["v1"]}),
            ("GET", ["api", "v1", "namespaces", "kube-system"]) => json!({"metadata": {"uid": "simulated"}}),
            ("GET", ["apis", "work.karmada.io", "v1alpha2"]) => {
                let resources = ["resourcebindings", "resourcebindings/status"].map(|name| {
                    json!({"name": name, "singularName": "", "kind": "ResourceBinding", "namespaced": true, "verbs": ["get", "patch"]})
                });
                json!({"kind": "APIResourceList", "groupVersion": "work.karmada.io/v1alpha2", "resources": resources})
            }
            // Karmada does not run here.
            ("GET", [.., "leases", _]) => return Err(StatusCode::NOT_FOUND),
            ("GET", [.., "resourcebindings", name]) => {
                number(name).map(|index| self.bindings[index].lock().binding(index))?
            }
            ("PATCH", [.., "resourcebindings", name] | [.., "resourcebindings", name, "status"]) => {
                let patch = serde_json::from_slice(body).map_err(|_| StatusCode::BAD_REQUEST)?;
                return self.patch(number(name)?, as_merge_patch(patch), path.ends_with("/status")).await;
            }
            _ => {
                self.unexpected.lock().insert(format!("{method} {path}"));
                return Err(StatusCode::NOT_IMPLEMENTED);
            }
        };
        Ok(answer.to_string().into())
    }
}

/// Answers requests until dropped.
pub async fn serve(listener: TcpListener, hub: Arc<Hub>) -> std::io::Result<()> {
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    axum::serve(listener, Router::new().fallback(handle).with_state(hub)).await
}

async fn handle(State(hub): State<Arc<Hub>>, method: Method, uri: Uri, body: Bytes) -> (StatusCode, Bytes) {
    match hub.answer(&method, uri.path(), &body).await {
        Ok(answer) => (StatusCode::OK, answer),
        Err(code) => {
            let reason = code.canonical_reason().unwrap_or_default().replace(' ', "");
            let name = uri.path().trim_end_matches("/status").rsplit('/').next();
            let status = json!({
                "kind": "Status", "status": "Failure", "code": code.as_u16(), "reason": reason, "message": reason,
                "details": {"name": name},
            });
            (code, status.to_string().into())
        }
    }
}

/// A status may come as a JSON patch that tests the UID and adds whole fields.
fn as_merge_patch(patch: Value) -> Value {
    let Value::Array(operations) = patch else { return patch };
    let mut merge = json!({});
    for operation in operations {
        let path: Vec<_> = operation["path"].as_str().unwrap_or_default().split('/').skip(1).collect();
        fleetwake_schemas::json::set(&mut merge, &path, operation["value"].clone());
    }
    merge
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn the_simulated_hub_refuses_a_stale_patch_and_keeps_spec_and_status_apart() {
        let (changes, mut changed) = tokio::sync::mpsc::channel(8);
        let hub = Hub::new(1, changes);
        let patch = json!({"metadata": {"resourceVersion": "1"}, "spec": {"replicas": 9}, "status": {"x": 1}});
        hub.patch(0, patch.clone(), false).await.unwrap();
        let (_, binding) = changed.try_recv().unwrap();
        assert_eq!(
            json!([binding["spec"]["replicas"], binding["metadata"]["generation"], binding["status"]]),
            json!([9, 2, null])
        );
        assert_eq!(hub.patch(0, patch, true).await, Err(StatusCode::CONFLICT));
        assert!(changed.is_empty());
    }
}
