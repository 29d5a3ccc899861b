//! Following one shard of the hub: the core kinds always, and other kinds while something needs them.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fleetwake_events::{
    Event, Subject, subject,
    sync_status::{HUB, HubShard, Progress, SyncStatus, core_kinds},
};
use fleetwake_runtime::log::{Error, Publication};
use fleetwake_schemas::{kind, names};
use jiff::Timestamp;
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    checkpoint,
    cluster::Record,
    demand::{GroupKind, group_kind},
    published::{self, PublishedIndexes},
    reflector::{Handle, Reflector},
    source::Source,
    wildcards,
};

/// How long a kind is followed after the last need for it, so that replacing a policy lists nothing again.
const LINGER: Duration = Duration::from_secs(300);
const TIDY_EVERY: Duration = Duration::from_secs(30);

/// Holds bindings and Works back until a watcher vouches for the inputs. One that does not vouch publishes the whole
/// hub, and two publishers of a kind overwrite each other's events with older ones.
pub(crate) async fn await_turn(source: &Source) {
    let context = &source.context;
    while matches!(source.shard, Some(HubShard::Bindings | HubShard::Works))
        && !context.witness.follows(HubShard::Authored)
        && !context.views.sync_statuses().is_settled(HUB, &kind::CLUSTER)
    {
        sleep(Duration::from_millis(20)).await;
    }
}

pub(crate) async fn follow(source: &Arc<Source>, shard: HubShard) -> Result<(), Error> {
    let context = &source.context;
    source.watermarks.inherit(context, shard).await?;
    let statuses = published::read(source, vec![subject::sync_statuses_of(HUB)]).await?;
    let (mut own, others): (PublishedIndexes, _) =
        statuses.into_iter().partition(|(_, (kind, _))| HubShard::of(kind) == shard);
    for kind in core_kinds().filter(|kind| HubShard::of(kind) == shard) {
        own.entry(group_kind(&kind)).or_insert_with(|| (kind.clone(), Default::default())).0 = kind.clone();
    }
    // All kinds are marked pending before any is listed, so that no stale kind counts as complete beside a fresh one.
    if own.values().any(|(kind, _)| source.watermarks.get(kind).is_none()) {
        doubt_unfollowed(source, others).await?;
    }
    let announced = Reflector::announce(source, own.into_values().collect()).await?;
    tokio::select! {
        never = source.watermarks.keep(context, shard, &source.lease) => never,
        ended = source.shared.traces.listen(context) => ended,
        ended = reflect(source, shard, announced) => ended,
    }
}

/// Marks the kinds of the shards that nobody follows as pending. A watcher that has taken one on meanwhile wins.
async fn doubt_unfollowed(source: &Source, others: PublishedIndexes) -> Result<(), Error> {
    let log = &source.context.log;
    for shard in HubShard::ALL.into_iter().filter(|shard| Some(*shard) != source.shard) {
        if checkpoint::is_followed(log, shard).await? {
            continue;
        }
        for (kind, index) in others.values().filter(|(kind, _)| HubShard::of(kind) == shard) {
            let Some(listed) = index.inherited.clone().filter(|status| status.progress == Progress::Listed) else {
                continue;
            };
            let event = Event::record(&SyncStatus { progress: Progress::Pending, ..listed }, Timestamp::now());
            let pending = Publication::new(Subject::sync_status(HUB, kind), event.payload());
            source.own().await;
            match log.publish(Publication { after: Some(index.status_sequence), may_vacate: true, ..pending }).await {
                Ok(_) | Err(Error::Raced | Error::Refused(_)) => {}
                Err(error) => return Err(error),
            }
        }
    }
    Ok(())
}

async fn reflect(
    source: &Arc<Source>,
    shard: HubShard,
    mut announced: Vec<(GroupKind, Reflector)>,
) -> Result<(), Error> {
    let unkeyed: &[&str] = match shard {
        HubShard::Authored => &[subject::INPUTS, subject::PARTS],
        HubShard::Bindings => &[subject::BINDING_SUMMARIES, subject::PARTS],
        HubShard::Works => &[subject::PARTS],
    };
    let filters =
        unkeyed.iter().map(ToString::to_string).chain([subject::filter(None, Some(shard.role()), None, None)]);
    let mut indexes = published::read(source, filters.collect()).await?;
    for (id, reflector) in &mut announced {
        reflector.adopt(indexes.remove(id).unwrap_or_default().1);
    }
    let unannounced = indexes.into_values().filter(|(kind, _)| HubShard::of(kind) == shard).collect();
    announced.extend(Reflector::announce(source, unannounced).await?);
    let reflectors = announced.into_iter().map(|(id, reflector)| (id, (reflector.start(), Instant::now()))).collect();
    match shard {
        HubShard::Authored => follow_demand(source, reflectors).await,
        HubShard::Bindings | HubShard::Works => std::future::pending().await,
    }
}

/// Starts and retires the reflectors of templates. Each comes with the time at which it was last needed.
async fn follow_demand(
    source: &Arc<Source>,
    mut reflectors: BTreeMap<GroupKind, (Handle, Instant)>,
) -> Result<(), Error> {
    let search = source.context.tasks.supervise(wildcards::search(Arc::clone(source)));
    let _searching = AbortOnDropHandle::new(tokio::spawn(search));
    let (mut tidied, mut changes) = (Instant::now(), source.context.views.input_changes());
    loop {
        let statuses = source.context.views.sync_statuses();
        let named = statuses.of_source(HUB).flat_map(|status| status.needs.iter().cloned());
        let needed = source.demand.kinds().into_values().chain(named).chain(core_kinds());
        for kind in needed.filter(|kind| HubShard::of(kind) == HubShard::Authored) {
            let id = group_kind(&kind);
            match reflectors.get_mut(&id) {
                Some((_, needed_at)) => *needed_at = Instant::now(),
                None => {
                    tracing::info!(kind = kind.to_string(), "following a kind");
                    reflectors.insert(id, (Reflector::new(source, kind, Default::default()).start(), Instant::now()));
                }
            }
        }
        let is_complete =
            source.context.views.has_inputs() && source.context.views.sync_statuses().missing_core().is_none();
        if is_complete && tidied.elapsed() >= TIDY_EVERY {
            let unneeded: Vec<_> =
                reflectors.extract_if(.., |_, (_, needed_at)| needed_at.elapsed() > LINGER).collect();
            for (_, (reflector, _)) in unneeded {
                reflector.retire().await;
            }
            forget_departed_members(source).await?;
            tidied = Instant::now();
        }
        tokio::select! {
            () = source.demand.grew.notified() => {}
            Ok(()) = changes.changed() => {}
            () = sleep(TIDY_EVERY) => {}
        }
    }
}

/// Takes the events of members that have left out of the log, since no watcher leases them any more.
async fn forget_departed_members(hub: &Arc<Source>) -> Result<(), Error> {
    let mut departed: Vec<_> = {
        let (fleet, sync_statuses) = (hub.context.views.fleet(), hub.context.views.sync_statuses());
        let sources = sync_statuses.iter().map(|sync_status| &sync_status.source);
        sources.filter(|source| names::is_dns_label(source) && !fleet.clusters.contains_key(*source)).cloned().collect()
    };
    departed.dedup();
    for name in departed {
        let member = Arc::new(hub.on_behalf_of(&name));
        Record::of(&member).keep(None).await;
        for (kind, index) in crate::member::read_indexes(&member, &name).await?.into_values() {
            Reflector::new(&member, kind, index).withdraw().await?;
        }
    }
    Ok(())
}
