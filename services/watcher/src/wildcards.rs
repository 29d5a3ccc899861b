//! Finding the kinds that wildcard selectors need followed.
//!
//! To follow every kind would put the whole hub in the log, and open a watch for each kind on every member. So each kind
//! is only searched for the label that a wildcard requires, and is followed from the first object that has it.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    slice,
    sync::Arc,
    time::Duration,
};

use fleetwake_json::Value;
use fleetwake_runtime::{
    api::{Error, ListParams, Observed},
    retry::Backoff,
};
use fleetwake_schemas::{Kind, names, wildcard};
use futures::StreamExt;
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    discovery::{DISCOVER_EVERY, UPGRADE_NOTICED_WITHIN},
    source::Source,
};

/// Keeps one search running for each of the hub's kinds and each label that a wildcard requires.
pub(crate) async fn search(hub: Arc<Source>) {
    let mut searches = BTreeMap::new();
    loop {
        let keys = required_labels(&hub);
        if keys.is_empty() {
            searches.clear();
        } else if let Ok(kinds) = kinds(&hub).await {
            searches.retain(|(kind, key), _| kinds.contains(kind) && keys.contains(key));
            for (kind, key) in kinds.iter().flat_map(|kind| keys.iter().map(move |key| (kind, key))) {
                searches.entry((kind.clone(), key.clone())).or_insert_with(|| {
                    let search = demand_once_found(Arc::clone(&hub), kind.clone(), key.clone());
                    AbortOnDropHandle::new(tokio::spawn(hub.context.tasks.supervise(search)))
                });
            }
        }
        sleep(DISCOVER_EVERY).await;
    }
}

fn required_labels(hub: &Source) -> BTreeSet<String> {
    let fleet = hub.context.views.fleet();
    let selectors = fleet.policies.iter().flat_map(|policy| &policy.spec.resource_selectors);
    let keys = selectors.filter_map(|selector| selector.wildcard_key());
    // The key goes into a query, where anything but a key would be read as more of the selector.
    keys.filter(|key| names::is_label_key(key)).map(str::to_owned).collect()
}

async fn kinds(hub: &Source) -> Result<BTreeSet<Kind>, Error> {
    let (api, discovery) = (&hub.context.hub, &hub.discovery);
    let groups = [discovery.core(api, UPGRADE_NOTICED_WITHIN).await?, discovery.named(api, DISCOVER_EVERY).await?];
    let served = groups.iter().flat_map(|groups| groups.watchable_kinds());
    Ok(served.filter(|kind| wildcard::takes_kind(kind) && !hub.context.settings.skips_kind(kind)).collect())
}

/// Needs a kind for as long as it lives.
struct Need(Arc<Source>, Kind);

impl Drop for Need {
    fn drop(&mut self) {
        self.0.demand.replace(slice::from_ref(&self.1), &[]);
    }
}

async fn demand_once_found(hub: Arc<Source>, kind: Kind, key: String) {
    let (mut backoff, mut is_reported) = (Backoff::up_to(Duration::from_secs(60)), false);
    loop {
        match find(&hub, &kind, &key).await {
            Ok(true) => break,
            Ok(false) => backoff.reset(),
            Err(error @ Error::Refused { code: 403, .. }) if !std::mem::replace(&mut is_reported, true) => {
                tracing::warn!(error = error.to_string(), "wildcard selectors cannot take {kind}");
            }
            Err(_) => {}
        }
        backoff.wait().await;
    }
    hub.demand.replace(&[], slice::from_ref(&kind));
    let _need = Need(hub, kind);
    std::future::pending().await
}

/// Whether an object that a wildcard could take has the label, now or before the watch ends.
async fn find(hub: &Source, kind: &Kind, key: &str) -> Result<bool, Error> {
    let (api, selector) = (&hub.context.hub, ListParams::default().labels(key));
    let is_wanted = |object: &Value| wildcard::exemption(object).is_none() && !hub.context.settings.skips(object);
    let unserved = || Error::Unreachable(format!("{kind} is not served"));
    let resource = api.preferred(kind).await?.ok_or_else(unserved)?;
    let mut lister = api.lister(&resource, &selector);
    while let Some(batch) = lister.next().await? {
        if batch.objects.iter().any(is_wanted) {
            return Ok(true);
        }
    }
    let mut changes = pin!(api.watch(&resource, &selector, &lister.resource_version).await?);
    while let Some(observed) = changes.next().await.transpose()? {
        if matches!(&observed, Observed::Changed(object) if is_wanted(object)) {
            return Ok(true);
        }
    }
    Ok(false)
}
