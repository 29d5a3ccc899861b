//! Following a member: its managed objects, of the kinds that the hub's sync statuses name.

use std::{collections::BTreeMap, sync::Arc};

use fleetwake_events::{
    Role, subject,
    sync_status::{HUB, Progress},
};
use fleetwake_runtime::log::Error;
use fleetwake_schemas::Kind;

use crate::{
    demand::{GroupKind, group_kind},
    published::{self, PublishedIndexes},
    reflector::{Handle, Reflector},
    source::Source,
};

pub(crate) async fn read_indexes(source: &Source, name: &str) -> Result<PublishedIndexes, Error> {
    published::read(
        source,
        vec![subject::sync_statuses_of(name), subject::filter(None, Some(Role::Member), Some(name), None)],
    )
    .await
}

pub(crate) async fn follow(source: &Arc<Source>, name: &str) -> Result<(), Error> {
    let mut changes = source.context.views.input_changes();
    let mut reflectors: BTreeMap<GroupKind, Handle> = BTreeMap::new();
    let mut connection = None;
    let mut inherited = Vec::new();
    for (id, (kind, index)) in read_indexes(source, name).await? {
        let mut reflector = Reflector::new(source, kind, index);
        reflector.announce().await?;
        inherited.push((id, reflector));
    }
    source.await_clusters().await;
    reflectors.extend(inherited.into_iter().map(|(id, reflector)| (id, reflector.start())));
    loop {
        let (is_replayed, cluster) = (source.context.views.has_inputs(), source.context.views.cluster(name));
        let now_at =
            cluster.as_ref().map(|cluster| (cluster.spec.api_endpoint.clone(), cluster.spec.proxy_url.clone()));
        if connection.replace(now_at.clone()).is_some_and(|was_at| was_at != now_at) {
            source.recovered.notify_waiters();
        }
        // `None` for a kind that the hub has yet to list.
        let wanted: Option<BTreeMap<GroupKind, Option<Kind>>> = {
            let sync_statuses = source.context.views.sync_statuses();
            let followed =
                sync_statuses.iter().filter(|sync_status| sync_status.source == HUB && sync_status.propagated);
            let followed = followed.filter(|_| cluster.as_ref().is_some_and(|cluster| cluster.is_push()));
            let kinds = followed.map(|sync_status| {
                (
                    group_kind(&sync_status.of),
                    (sync_status.progress == Progress::Listed).then(|| sync_status.of.clone()),
                )
            });
            sync_statuses.missing_core().is_none().then(|| kinds.collect())
        };
        // During a replay the sync statuses can arrive before the Cluster, which would look like its departure.
        if let Some(wanted) = wanted.filter(|_| is_replayed) {
            let unwanted: Vec<_> = reflectors.extract_if(.., |id, _| !wanted.contains_key(id)).collect();
            for (_, reflector) in unwanted {
                reflector.retire().await;
            }
            for (id, kind) in wanted.into_iter().filter_map(|(id, kind)| Some((id, kind?))) {
                reflectors.entry(id).or_insert_with(|| Reflector::new(source, kind, Default::default()).start());
            }
        }
        if changes.changed().await.is_err() {
            return Ok(());
        }
    }
}
