//! Deleting a Cluster, and seeing the deletion through.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fleetwake_events::{Action, Precondition, Target, Write};
use fleetwake_json::{Value, json};
use fleetwake_runtime::api::Api;
use fleetwake_schemas::{
    Cluster, Work,
    json::{Untyped, to_json},
    keys::annotation,
    kind, names,
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::inventory::Inventory;
use crate::enrollment::{delete, send_unless_gone};

const POLL: Duration = Duration::from_millis(500);

/// A Cluster that is to go, and how.
pub struct Departure<'a> {
    pub hub: &'a Api,
    pub cluster: &'a Cluster,
    pub deletes: bool,
    pub forces: bool,
    /// How long the number of Works may stay the same.
    pub patience: Duration,
}

impl Departure<'_> {
    /// Returns, once the Cluster is gone, the part of its inventory that the executor did not deal with.
    pub async fn complete(&self, inventory: Inventory) -> Result<Inventory> {
        let cluster = to_json(self.cluster);
        // Set the annotations first, so that the executor never sees the deletion without them.
        let [deletes, keeps] = [self.deletes, !self.deletes].map(|is_set| is_set.then_some("true"));
        let annotations = json!({annotation::DELETE_WORKLOADS: deletes, annotation::KEEP_WORKLOADS: keeps});
        self.patch_metadata(&cluster, json!({"annotations": annotations})).await?;
        if let Err(error) = delete(self.hub, &cluster).await {
            let key = annotation::DELETE_WORKLOADS;
            let advice = || format!("{error:#}; check the Cluster's annotation {key}, which could not be put back");
            self.restore_annotations().await.with_context(advice)?;
            return Err(error);
        }
        let left = self.watch(inventory).await?;
        self.clear_namespace().await?;
        if self.stored().await?.is_some() {
            self.patch_metadata(&cluster, json!({"finalizers": null})).await?;
        }
        Ok(left)
    }

    /// Puts the annotations back after a deletion failed, so that a later deletion does not act on them.
    async fn restore_annotations(&self) -> Result<()> {
        // The deletion may have been carried out, and only its answer lost.
        let Some(stored) = self.stored().await?.filter(|stored| !stored.metadata.is_terminating()) else {
            return Ok(());
        };
        let before = [annotation::DELETE_WORKLOADS, annotation::KEEP_WORKLOADS]
            .map(|key| (key.to_owned(), json!(self.cluster.metadata.annotation(key))));
        self.patch_metadata(&to_json(&stored), json!({"annotations": Value::Object(before.into_iter().collect())}))
            .await
    }

    /// Waits until the services have removed the Cluster. With `--force`, returns once it is lost or nothing moves.
    async fn watch(&self, mut left: Inventory) -> Result<Inventory> {
        let name = &self.cluster.metadata.name;
        let (mut was_lost, mut moved_at, mut count) = (self.cluster.is_lost(), Instant::now(), left.works.len());
        loop {
            // Read the Works before the Cluster: the executor abandons a lost cluster's Works, so their absence does
            // not show that the copies are gone.
            let (now, stored) = (Inventory::read(self.hub, name).await?, self.stored().await?);
            was_lost |= stored.as_ref().is_some_and(Cluster::is_lost);
            if now.works.len() < count {
                moved_at = Instant::now();
            }
            count = now.works.len();
            if !was_lost {
                left = now;
            }
            let is_stalled = moved_at.elapsed() >= self.patience;
            if stored.is_none() || (self.forces && (was_lost || is_stalled)) {
                return Ok(left);
            } else if is_stalled {
                bail!(
                    "{name} is still leaving, and its Works have stood at {count} for {:?}. It goes on by itself when the \
                     member and the services answer (see `fleetwake status`). Repeat this command to wait again, or \
                     add --force to leave the rest there",
                    self.patience
                );
            }
            sleep(POLL).await;
        }
    }

    /// Deletes the execution namespace and any Works that the services have left in it.
    async fn clear_namespace(&self) -> Result<()> {
        let name = &self.cluster.metadata.name;
        let namespace = self.hub.get(&Target::hub(kind::NAMESPACE, "", &names::execution_namespace(name))).await?;
        let Some(namespace) = namespace else { return Ok(()) };
        if !self.cluster.is_push() {
            let works = Inventory::read(self.hub, name).await?.works;
            for work in works.iter().filter_map(|work| Work::deserialize(work).ok()) {
                if let Some(write) = fleetwake_renderer::preserve_from_agent(&work, self.deletes) {
                    send_unless_gone(self.hub, &write).await?;
                }
            }
        }
        if !namespace.is_terminating() {
            delete(self.hub, &namespace).await?;
        }
        for work in Inventory::read(self.hub, name).await?.works {
            // Deleted first, since the executor would put its finalizer back on a live Work.
            delete(self.hub, &work).await?;
            self.patch_metadata(&work, json!({"finalizers": null})).await?;
        }
        Ok(())
    }

    /// The Cluster, unless it is gone.
    async fn stored(&self) -> Result<Option<Cluster>> {
        let metadata = &self.cluster.metadata;
        let stored = self.hub.get(&Target::hub(kind::CLUSTER, "", &metadata.name)).await?;
        if stored.as_ref().is_some_and(|stored| stored.meta("uid") != metadata.uid) {
            bail!("{} has left, and a new Cluster of that name has joined since; it was not touched", metadata.name);
        }
        Ok(stored.as_ref().map(Cluster::deserialize).transpose()?)
    }

    async fn patch_metadata(&self, object: &Value, mut metadata: Value) -> Result<()> {
        metadata["uid"] = json!(object.meta("uid"));
        let action = Action::Patch(json!({"metadata": metadata}));
        send_unless_gone(self.hub, &Write { action, ..Write::delete(object, Precondition::Uid, "") }).await
    }
}
