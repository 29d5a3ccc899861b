//! Following all of a member's objects of one kind, each kept as no more than capacity needs of it.

use std::{collections::HashMap, pin::pin, sync::Arc, time::Duration};

use fleetwake_json::Value;
use fleetwake_runtime::{
    api::{Error, ListParams, Observed},
    retry::Backoff,
};
use fleetwake_schemas::{Kind, RefHash, json::Untyped};
use futures::StreamExt;
use tokio::sync::watch;
use tokio_util::task::AbortOnDropHandle;

use crate::source::Source;

/// How long the first status waits for the lists, so that a small cluster turns Ready with its capacity.
const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(3);

/// What is known of a kind.
pub(super) enum Listing<T> {
    Pending,
    /// The member's credentials may not list it.
    Forbidden,
    /// By UID.
    Listed(HashMap<RefHash, T>),
}

pub(super) struct Tally<T> {
    pub listing: watch::Receiver<Listing<T>>,
    _following: AbortOnDropHandle<()>,
}

impl<T: Send + Sync + 'static> Tally<T> {
    pub(super) fn start(source: &Arc<Source>, kind: &'static str, selector: ListParams, read: fn(&Value) -> T) -> Self {
        let (sender, listing) = watch::channel(Listing::Pending);
        let follower = Follower { source: Arc::clone(source), kind: Kind::known("v1", kind), selector, read, sender };
        let task = tokio::spawn(source.context.tasks.supervise(follower.follow()));
        Self { listing, _following: AbortOnDropHandle::new(task) }
    }

    /// Waits a moment for the first list.
    pub(super) async fn settle(&mut self) {
        let is_settled = self.listing.wait_for(|listing| !matches!(listing, Listing::Pending));
        let _ = tokio::time::timeout(FIRST_LIST_PATIENCE, is_settled).await;
    }
}

struct Follower<T> {
    source: Arc<Source>,
    kind: Kind,
    selector: ListParams,
    read: fn(&Value) -> T,
    sender: watch::Sender<Listing<T>>,
}

impl<T> Follower<T> {
    async fn follow(self) {
        let (mut backoff, mut last_error) = (Backoff::up_to(Duration::from_secs(10)), None);
        loop {
            let ended = tokio::select! {
                ended = self.list_and_watch() => ended.err(),
                () = self.source.recovered.notified() => None,
            };
            match &ended {
                None => backoff.reset(),
                Some(error @ Error::Refused { code: 403, .. }) if last_error != ended => {
                    let (error, kind) = (error.to_string(), &self.kind.kind);
                    tracing::warn!(
                        cluster = self.source.name(),
                        error,
                        "cannot measure the cluster's capacity by {kind}"
                    );
                }
                Some(Error::Busy { retry_after, .. }) => tokio::time::sleep(*retry_after).await,
                Some(_) => {}
            }
            last_error = ended;
            backoff.wait().await;
        }
    }

    async fn list_and_watch(&self) -> Result<(), Error> {
        let id = |object: &Value| RefHash::of_bytes(object.meta("uid").as_bytes());
        let api = self.source.api().await?;
        let unserved = || Error::Unreachable(format!("{} is not served", self.kind));
        let resource = api.resource(&self.kind).await?.ok_or_else(unserved)?;
        let (mut listed, mut lister) = (HashMap::new(), api.lister(&resource, &self.selector));
        let note_refusal = |error: &Error| {
            if matches!(error, Error::Refused { code: 403..=405, .. }) {
                self.sender.send_replace(Listing::Forbidden);
            }
        };
        while let Some(batch) = lister.next().await.inspect_err(note_refusal)? {
            listed.extend(batch.objects.iter().map(|object| (id(object), (self.read)(object))));
        }
        self.sender.send_replace(Listing::Listed(listed));
        let mut changes = pin!(api.watch(&resource, &self.selector, &lister.resource_version).await?);
        while let Some(observed) = changes.next().await.transpose()? {
            self.sender.send_modify(|listing| match (observed, listing) {
                (Observed::Changed(object), Listing::Listed(all)) => {
                    drop(all.insert(id(&object), (self.read)(&object)))
                }
                (Observed::Deleted(object), Listing::Listed(all)) => drop(all.remove(&id(&object))),
                _ => {}
            });
        }
        Ok(())
    }
}
