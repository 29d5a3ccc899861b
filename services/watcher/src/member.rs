//! Following a member: its managed objects, of the kinds that the hub's sync statuses name.

use std::{collections::BTreeMap, sync::Arc};

use fleetwake_events::sync_status::{HUB, Progress};
use fleetwake_runtime::log::Error;
use parking_lot::Mutex;
use tokio::sync::oneshot;

use crate::{
    demand::group_kind,
    published::{self, PublishedIndexes},
    reflector::Reflector,
    source::Source,
};

/// The members that wait to learn what the log holds of them.
///
/// NATS searches the whole stream for each reading. So one runs at a time, and serves all who are waiting at its start.
#[derive(Default)]
pub(crate) struct Readings {
    waiting: Mutex<Vec<(String, oneshot::Sender<PublishedIndexes>)>>,
    turn: tokio::sync::Mutex<()>,
}

pub(crate) async fn read_indexes(source: &Source, name: &str) -> Result<PublishedIndexes, Error> {
    let (Readings { waiting, turn }, (sender, mut own)) = (&source.shared.readings, oneshot::channel());
    waiting.lock().push((name.to_owned(), sender));
    let _turn = turn.lock().await;
    loop {
        if let Ok(indexes) = own.try_recv() {
            return Ok(indexes);
        }
        // They stay in the list until they are served, so that the next in turn goes on if this lease ends.
        waiting.lock().retain(|(_, sender)| !sender.is_closed());
        let names: Vec<_> = waiting.lock().iter().map(|(name, _)| name.clone()).collect();
        let mut members = published::read_members(source, &names).await?;
        for (name, sender) in waiting.lock().drain(..names.len()) {
            let _ = sender.send(members.remove(&name).unwrap_or_default());
        }
    }
}

pub(crate) async fn follow(source: &Arc<Source>, name: &str) -> Result<(), Error> {
    let mut changes = source.context.views.input_changes();
    let inherited = Reflector::announce(source, read_indexes(source, name).await?.into_values().collect()).await?;
    source.await_clusters().await;
    let mut reflectors: BTreeMap<_, _> = inherited.into_iter().map(|(id, reflector)| (id, reflector.start())).collect();
    let mut connection = None;
    loop {
        let (is_replayed, cluster) = (source.context.views.has_inputs(), source.context.views.cluster(name));
        let now_at =
            cluster.as_ref().map(|cluster| (cluster.spec.api_endpoint.clone(), cluster.spec.proxy_url.clone()));
        if connection.replace(now_at.clone()).is_some_and(|was_at| was_at != now_at) {
            source.recovered.notify_waiters();
        }
        let sync_statuses = source.context.views.sync_statuses();
        // During a replay the sync statuses can arrive before the Cluster, which would look like its departure.
        if is_replayed && sync_statuses.missing_core().is_none() {
            let is_push = cluster.is_some_and(|cluster| cluster.is_push());
            let followed = sync_statuses.of_source(HUB).filter(|status| is_push && status.propagated);
            let wanted: BTreeMap<_, _> = followed.map(|status| (group_kind(&status.of), status)).collect();
            let unwanted: Vec<_> = reflectors.extract_if(.., |id, _| !wanted.contains_key(id)).collect();
            for (_, reflector) in unwanted {
                reflector.retire().await;
            }
            for (id, status) in wanted.into_iter().filter(|(_, status)| status.progress == Progress::Listed) {
                let start = || Reflector::new(source, status.of.clone(), Default::default()).start();
                reflectors.entry(id).or_insert_with(start);
            }
        }
        drop(sync_statuses);
        if changes.changed().await.is_err() {
            return Ok(());
        }
    }
}
