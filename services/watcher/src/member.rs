//! Following a member: its managed objects, of the kinds that the hub's markers name.

use std::{collections::BTreeMap, sync::Arc};

use fleetwake_events::{
    Role,
    listing::{HUB, Progress},
    subject,
};
use fleetwake_runtime::log::Error;
use fleetwake_schemas::Kind;

use crate::{
    demand::{GroupKind, group_kind},
    ledger::{self, Ledgers},
    mirror::{Handle, Mirror},
    source::Source,
};

pub(crate) async fn read_ledgers(source: &Source, name: &str) -> Result<Ledgers, Error> {
    ledger::read(source, vec![subject::listings_of(name), subject::filter(None, Some(Role::Member), Some(name), None)])
        .await
}

pub(crate) async fn follow(source: &Arc<Source>, name: &str) -> Result<(), Error> {
    let mut changes = source.context.views.input_changes();
    let mut mirrors: BTreeMap<GroupKind, Handle> = BTreeMap::new();
    let mut connection = None;
    let mut inherited = Vec::new();
    for (id, (kind, ledger)) in read_ledgers(source, name).await? {
        let mut mirror = Mirror::new(source, kind, ledger);
        mirror.announce().await?;
        inherited.push((id, mirror));
    }
    source.await_clusters().await;
    mirrors.extend(inherited.into_iter().map(|(id, mirror)| (id, mirror.start())));
    loop {
        let (is_replayed, cluster) = (source.context.views.has_inputs(), source.context.views.cluster(name));
        let now_at =
            cluster.as_ref().map(|cluster| (cluster.spec.api_endpoint.clone(), cluster.spec.proxy_url.clone()));
        if connection.replace(now_at.clone()).is_some_and(|was_at| was_at != now_at) {
            source.recovered.notify_waiters();
        }
        // `None` for a kind that the hub has yet to list.
        let wanted: Option<BTreeMap<GroupKind, Option<Kind>>> = {
            let listings = source.context.views.listings();
            let followed = listings.iter().filter(|listing| listing.source == HUB && listing.propagated);
            let followed = followed.filter(|_| cluster.as_ref().is_some_and(|cluster| cluster.is_push()));
            let kinds = followed.map(|listing| {
                (group_kind(&listing.of), (listing.progress == Progress::Listed).then(|| listing.of.clone()))
            });
            listings.missing_core().is_none().then(|| kinds.collect())
        };
        // During a replay the markers can arrive before the Cluster, which would look like its departure.
        if let Some(wanted) = wanted.filter(|_| is_replayed) {
            let unwanted: Vec<_> = mirrors.extract_if(.., |id, _| !wanted.contains_key(id)).collect();
            for (_, mirror) in unwanted {
                mirror.retire().await;
            }
            for (id, kind) in wanted.into_iter().filter_map(|(id, kind)| Some((id, kind?))) {
                mirrors.entry(id).or_insert_with(|| Mirror::new(source, kind, Default::default()).start());
            }
        }
        if changes.changed().await.is_err() {
            return Ok(());
        }
    }
}
