//! How each cluster's manifest differs from the template.

use std::collections::BTreeMap;

use fleetwake_events::{Event, Role, Subject, envelope::Body, subject};
use fleetwake_json::Value;
use fleetwake_planner::manifest_diff;
use fleetwake_runtime::log::{Error, Log, Stream};
use fleetwake_schemas::{Reference, Work, keys::annotation, protocol::override_policies};

use crate::model::Overrides;

/// Compares the template with each Work, as the log has them.
pub(crate) async fn read(log: &Log, key: &Reference) -> Result<Vec<Overrides>, Error> {
    let (hash, mut template, mut works) = (key.hash(), None, BTreeMap::new());
    let own = subject::filter(Some(hash.partition(log.partitions().await?)), None, None, Some(hash));
    log.replay(Stream::State, vec![own], |delivery| {
        match (delivery.subject.parse(), Event::decode(&delivery.payload)) {
            (_, Ok(event)) if event.is_tombstone() => {}
            (Ok(Subject::Keyed { role: Role::Template, .. }), Ok(event)) => template = Some(event),
            (Ok(Subject::Keyed { role: Role::Work, cluster, .. }), Ok(event)) => drop(works.insert(cluster, event)),
            _ => {}
        }
    })
    .await?;
    let mut template = template.filter(|it| it.header.body == Body::Whole).and_then(|it| it.object::<Value>().ok());
    template.iter_mut().for_each(fleetwake_interpreter::prune);
    let compare = |(cluster, event): (String, Event)| {
        let work: Work = event.object().unwrap_or_default();
        let records = [annotation::APPLIED_CLUSTER_OVERRIDES, annotation::APPLIED_OVERRIDES];
        let policies = records.iter().flat_map(|key| override_policies(work.metadata.annotation(key))).collect();
        let sides = template.as_ref().zip(work.manifest()).filter(|_| event.header.body == Body::Whole);
        let diff = sides.map(|(template, manifest)| manifest_diff(template, manifest));
        Overrides { cluster, policies, withheld: diff.is_none(), diff: diff.unwrap_or_default() }
    };
    Ok(works.into_iter().map(compare).collect())
}
