//! Keeping one kind of one source current in the log: list, publish the difference, watch.

mod sink;

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::pin,
    sync::Arc,
    time::Duration,
};

use fleetwake_events::{
    Event, Subject, Target,
    address::INPUT_KINDS,
    subject,
    sync_status::{HUB, HubShard, Progress, SyncStatus, core_kinds},
};
use fleetwake_runtime::{
    api::{self, Api, ListParams, Resource},
    log,
    retry::Backoff,
};
use fleetwake_schemas::{Kind, RefHash, Reference, keys::label, kind, matchability::Served};
use futures::future::OptionFuture;
use jiff::Timestamp;
use tokio::{
    sync::futures::Notified,
    time::{Instant, sleep},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    checkpoint::Watermark,
    demand::{GroupKind, group_kind},
    discovery::DISCOVER_EVERY,
    published::{self, PublishedIndex},
    source::Source,
    watch::{CHUNK, Failure, Listed},
};

/// How long the hub's first list may take before it is reported, and a member's probe before its first list.
const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(3);
/// Keeps a sync status small, whatever a conversion webhook has to say.
const LONGEST_PROBLEM: usize = 1024;

/// Far more kinds than any hub serves, and few enough to fit in a message.
const MOST_NEEDS: usize = 2048;

/// A running reflector. Dropping it stops the reflector and leaves the log as it is.
pub(crate) struct Handle {
    retire: CancellationToken,
    task: AbortOnDropHandle<()>,
}

impl Handle {
    /// Takes the kind out of the log, because nothing needs it any more.
    pub(crate) async fn retire(self) {
        self.retire.cancel();
        let _ = self.task.await;
    }
}

pub(crate) struct Reflector {
    source: Arc<Source>,
    kind: Kind,
    index: PublishedIndex,
    status: Option<SyncStatus>,
    /// Whether this is one of Fleetwake's own kinds on the hub, which are read in one version only.
    is_own: bool,
    /// Whether members may hold copies of the kind. They hold none of one that the hub lacks, unless a Work carries it.
    propagated: bool,
    served: Served,
    /// The kinds that the objects in the log need followed, until this reflector has listed them itself.
    inherited_needs: Vec<Kind>,
    listed_at: Timestamp,
}

impl Reflector {
    pub(crate) fn new(source: &Arc<Source>, kind: Kind, index: PublishedIndex) -> Self {
        let is_own = source.member.is_none()
            && core_kinds().any(|core| group_kind(&core) == group_kind(&kind))
            && ![kind::NAMESPACE, kind::PRIORITY_CLASS, kind::CRD].contains(&kind);
        let inherited = index.inherited.as_ref();
        let propagated = source.member.is_some() || inherited.is_some_and(|status| status.propagated);
        let served = inherited.map_or(Served::Unknown, |status| status.served);
        let (inherited_needs, listed_at) =
            (inherited.map(|status| status.needs.clone()).unwrap_or_default(), Timestamp::now());
        Self {
            source: Arc::clone(source),
            kind,
            index,
            status: None,
            is_own,
            propagated,
            served,
            inherited_needs,
            listed_at,
        }
    }

    /// Says in the log that these kinds are about to be listed, so that nobody acts on what an earlier watcher left.
    /// A kind with a watermark is only a moment behind, and holds nothing up.
    pub(crate) async fn announce(
        source: &Arc<Source>,
        kinds: Vec<(Kind, PublishedIndex)>,
    ) -> Result<Vec<(GroupKind, Self)>, log::Error> {
        let mut announced = Vec::new();
        for (kind, index) in kinds {
            let mut reflector = Self::new(source, kind, index);
            reflector.doubt_unless_continued().await?;
            announced.push((group_kind(&reflector.kind), reflector));
        }
        Ok(announced)
    }

    async fn doubt_unless_continued(&mut self) -> Result<Option<Watermark>, log::Error> {
        let was_listed = self.index.inherited.as_ref().is_some_and(|status| status.progress == Progress::Listed);
        if let Some(watermark) = self.source.watermarks.get(&self.kind).filter(|_| was_listed && self.status.is_none())
        {
            return Ok(Some(watermark));
        }
        match self.mark(Progress::Pending).await {
            // A full log must not stop the list, whose tombstones free space. No new reader trusts the old status.
            Ok(()) | Err(log::Error::Refused(_)) => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Takes in what the log holds of the kind.
    pub(crate) fn adopt(&mut self, logged: PublishedIndex) {
        self.index.adopt(logged);
    }

    pub(crate) fn start(mut self) -> Handle {
        let retire = CancellationToken::new();
        let (retired, context) = (retire.clone(), Arc::clone(&self.source.context));
        let task = tokio::spawn(context.tasks.supervise(async move {
            let ended = match retired.run_until_cancelled(self.follow()).await {
                Some(error) => Err(error),
                None => self.withdraw().await,
            };
            if let Err(error) = ended {
                self.source.context.tasks.fail(error);
            }
        }));
        Handle { retire, task: AbortOnDropHandle::new(task) }
    }

    /// Takes the kind's sync status and then its events out of the log.
    pub(crate) async fn withdraw(&mut self) -> Result<(), log::Error> {
        let (subject, now) = (Subject::sync_status(self.source.name(), &self.kind), Timestamp::now());
        let tombstone = Event::tombstone(&Event::record(&(), now).header, now);
        self.source.publish(&subject, &tombstone, self.index.status_sequence, None).await?;
        self.source.context.problems.clear(&self.source.topic(&self.kind));
        self.remove(self.index.identities().collect()).await
    }

    /// Runs until NATS fails. The API server's failures are waited out.
    async fn follow(&mut self) -> log::Error {
        let (source, mut backoff) = (Arc::clone(&self.source), Backoff::up_to(Duration::from_secs(3)));
        loop {
            // Since the take-over, the hub may have fallen silent, or the watch from the checkpoint may have failed.
            let is_inherited = self.status.is_none() && self.index.inherited.is_some();
            let watermark = match OptionFuture::from(is_inherited.then(|| self.doubt_unless_continued())).await {
                Some(Err(error)) => return error,
                Some(Ok(watermark)) => watermark,
                None => None,
            };
            // Subscribed before the list, because the member's address may change while the list runs.
            let (started, recovered) = (Instant::now(), source.recovered.notified());
            let listed = match self.resume(watermark).await {
                Some(resumed) => Ok(Some(resumed)),
                None => self.list_and_report_delay().await,
            };
            let (is_listed, ended) = match listed {
                Ok(Some(listed)) => (true, self.watch(listed, recovered).await),
                Ok(None) => (true, self.await_installation().await),
                Err(failure) => (false, Err(failure)),
            };
            source.watermarks.set(&self.kind, None);
            let failure = match ended {
                Ok(()) => continue,
                // A full stream is retried too, since it still takes the tombstones that free space.
                Err(failure @ (Failure::Api(_) | Failure::Log(log::Error::Refused(_)))) => failure,
                Err(Failure::Log(error)) => return error,
            };
            let Some(pause) = failure.pause(started.elapsed(), &mut backoff) else { continue };
            // A hub that cannot be listed may come back restored. Its kinds are then listed at different moments, and a
            // template from before must not be acted on beside Works from after. Anywhere else the log is merely stale.
            let is_outage = matches!(&failure, Failure::Api(error) if !matches!(error, api::Error::Busy { .. }));
            let voids_status = is_outage && !is_listed && source.member.is_none();
            let mut problem = failure.to_string();
            problem.truncate(problem.floor_char_boundary(LONGEST_PROBLEM));
            self.report(&problem);
            if voids_status || self.progress() != &Progress::Listed {
                match self.mark(Progress::Failed(problem)).await {
                    Ok(()) | Err(log::Error::Refused(_)) => {}
                    Err(error) => return error,
                }
            }
            tokio::select! {
                () = sleep(pause) => {}
                () = source.recovered.notified() => {}
            }
        }
    }

    /// A member's trouble shows on its Cluster, and must not make a replica unready that serves others.
    fn report(&self, problem: &str) {
        match &self.source.member {
            Some(cluster) => tracing::debug!(cluster, problem, "cannot follow {}", self.kind),
            None => {
                let message = format!("cannot follow {:?} on the hub: {problem}", self.kind.to_string());
                self.source.context.problems.raise(&self.source.topic(&self.kind), message);
            }
        }
    }

    fn is_of_inputs(&self) -> bool {
        self.source.member.is_none() && INPUT_KINDS.contains(&self.kind)
    }

    fn progress(&self) -> &Progress {
        self.status.as_ref().map_or(&Progress::Pending, |status| &status.progress)
    }

    /// Where to watch from without a list. Inputs are few and tell which kinds are needed, so they are always listed.
    async fn resume(&mut self, watermark: Option<Watermark>) -> Option<Listed> {
        let Watermark { of, resource_version, listed_at } = watermark.filter(|_| !self.is_of_inputs())?;
        let (api, version) = (self.source.context.hub.clone(), resource_version?);
        let resource = api.resource(&of).await.ok()??;
        (self.kind, self.listed_at) = (of, listed_at);
        self.index.expect_repeats(true);
        let age = Timestamp::now().duration_since(listed_at).try_into().unwrap_or_default();
        Some(Listed { api, resource, selector: ListParams::default(), version, age })
    }

    /// Lists, and reports on `/readyz` if the hub's first list is slow, since the kind's keys wait for it.
    async fn list_and_report_delay(&mut self) -> Result<Option<Listed>, Failure> {
        let (source, kind) = (Arc::clone(&self.source), self.kind.clone());
        let is_awaited = source.member.is_none() && self.progress() == &Progress::Pending;
        let mut list = pin!(self.list());
        tokio::select! {
            listed = &mut list => return listed,
            () = sleep(FIRST_LIST_PATIENCE), if is_awaited => {}
        }
        let message = format!("the watcher is still listing {} on the hub", kind.kind);
        source.context.problems.raise(&source.topic(&kind), message);
        list.await
    }

    /// Brings the log in line with the API server. `None` when the kind is not served.
    async fn list(&mut self) -> Result<Option<Listed>, Failure> {
        let source = Arc::clone(&self.source);
        let api = source.api().await?;
        // New bindings wait for this list, and a member that hangs would keep them for a request's whole deadline.
        if source.member.is_some()
            && self.progress() == &Progress::Pending
            && let Err(silence @ api::Error::Unreachable(_)) = api.probe(FIRST_LIST_PATIENCE).await
        {
            return Err(silence.into());
        }
        let Some(resource) = self.locate(&api).await?.filter(|resource| resource.can_watch) else {
            return self.mark_absent(&api).await.map(|()| None);
        };
        let (tried, plural) = (resource.kind.clone(), resource.plural.clone());
        let failure = match self.list_in(api.clone(), resource).await {
            Err(Failure::Api(error)) if self.may_do_without(&tried, &error) => error,
            listed => return listed.map(Some),
        };
        // Without a conversion webhook the failure is a passing one, and the services' writes to templates in an older
        // version would prune the fields that only this one has.
        if self.index.is_empty() && source.member.is_none() {
            let definition = Target::hub(kind::CRD, "", &format!("{plural}.{}", tried.group()));
            if api.get(&definition).await?.is_none_or(|it| it["spec"]["conversion"]["strategy"] != "Webhook") {
                return Err(failure.into());
            }
        }
        for other in api.versions(&tried).await.unwrap_or_default() {
            // Going back from the version in the log could take fields from the copies.
            if other.kind != tried && other.can_watch && (other.kind == self.kind || self.index.is_empty()) {
                match self.list_in(api.clone(), other).await {
                    Err(Failure::Api(_)) => {}
                    listed => {
                        let (cluster, kind) = (&source.member, &self.kind);
                        tracing::warn!(cluster, "following {kind} because {tried} fails: {failure}");
                        return listed.map(Some);
                    }
                }
            }
        }
        Err(failure.into())
    }

    /// Whether another version may work where this one has failed. A CRD's stored version needs no conversion webhook,
    /// and one that is down shows as an error, as silence, or as a 429 from a cache that cannot fill.
    fn may_do_without(&self, tried: &Kind, error: &api::Error) -> bool {
        let is_of_server = matches!(
            error,
            api::Error::Refused { code: 500, .. } | api::Error::Unreachable(_) | api::Error::Busy { .. }
        );
        let has_choice = *tried != self.kind || self.index.is_empty();
        is_of_server && has_choice && !self.is_own && tried.group().contains('.')
    }

    async fn list_in(&mut self, api: Api, resource: Resource) -> Result<Listed, Failure> {
        let source = Arc::clone(&self.source);
        let label_selector = source.member.as_ref().map(|_| format!("{}=true", label::MANAGED));
        let selector = ListParams { label_selector, ..ListParams::default() };

        let (mut unseen, mut refusal) = (self.index.identities().collect::<BTreeSet<_>>(), Ok(()));
        let mut lister = api.lister(&resource, &selector);
        self.index.shortage = None;
        self.index.expect_repeats(false);
        while let Some(batch) = lister.next().await? {
            let objects: BTreeMap<_, _> =
                batch.objects.into_iter().map(|object| (Reference::of(&object).hash(), Some(object))).collect();
            for seen in objects.keys().copied().chain(batch.unreadable.iter().map(Reference::hash)) {
                unseen.remove(&seen);
            }
            match self.index.reconcile(&source, objects).await {
                refused @ Err(log::Error::Refused(_)) => refusal = refused,
                published => published?,
            }
        }
        let version = lister.resource_version;
        self.remove(unseen.into_iter().collect()).await?;
        refusal?;
        self.kind = resource.kind.clone();
        self.served = if resource.namespaced { Served::Namespaced } else { Served::ClusterScoped };
        (self.propagated, self.inherited_needs, self.listed_at) = (!self.is_own, Vec::new(), Timestamp::now());
        self.listed().await?;
        Ok(Listed { api, resource, selector, version, age: Duration::ZERO })
    }

    /// The version to follow. If the log has objects of the kind, `None` is returned only once the server confirms it.
    async fn locate(&self, api: &Api) -> Result<Option<Resource>, api::Error> {
        let may_be_absent =
            !self.is_own && self.index.is_empty() && matches!(self.served, Served::Unknown | Served::No);
        if may_be_absent && self.source.discovery.lacks(api, &self.kind, Duration::ZERO).await? {
            return Ok(None);
        }
        // Most Works carry the hub's version, and the executor has to read a copy that the log has in another.
        let wished = match self.source.member {
            Some(_) => self.source.context.views.sync_statuses().get(HUB, &self.kind).map(|status| status.of.clone()),
            None => self.is_own.then(|| self.kind.clone()),
        };
        if let Some(wished) = wished
            && let Some(resource) = api.rediscover(&wished).await?
        {
            return Ok(Some(resource));
        }
        Ok(api.preferred(&self.kind).await?.filter(|resource| !self.is_own || resource.kind == self.kind))
    }

    async fn mark_absent(&mut self, api: &Api) -> Result<(), Failure> {
        if self.is_own
            && [kind::CLUSTER, kind::RESOURCE_BINDING, kind::WORK, kind::PROPAGATION_POLICY].contains(&self.kind)
        {
            let advice = format!("{} does not serve it; `fleetwake init` installs it", api.address());
            return Err(api::Error::Unreachable(advice).into());
        }
        self.remove(self.index.identities().collect()).await?;
        (self.served, self.index.shortage) = (Served::No, None);
        Ok(self.listed().await?)
    }

    /// Waits without a request of its own, so that any number of absent kinds cost what one does.
    async fn await_installation(&mut self) -> Result<(), Failure> {
        let (source, mut pause) = (Arc::clone(&self.source), DISCOVER_EVERY);
        loop {
            let works = source.context.views.sync_statuses().get(HUB, &kind::WORK).cloned();
            let is_carried = works.is_some_and(|it| it.needs.iter().any(|it| group_kind(it) == group_kind(&self.kind)));
            if !self.is_own && !self.propagated && is_carried {
                self.propagated = true;
                self.listed().await?;
            }
            self.set_watermark(None);
            sleep(pause).await;
            if self.is_doubted() {
                return Ok(());
            }
            let lacks = async { source.discovery.lacks(&source.api().await?, &self.kind, DISCOVER_EVERY).await };
            pause = match lacks.await {
                Ok(false) => return Ok(()),
                Err(api::Error::Busy { retry_after, .. }) => retry_after.max(DISCOVER_EVERY),
                Ok(true) | Err(_) => DISCOVER_EVERY,
            };
        }
    }

    async fn listed(&mut self) -> Result<(), log::Error> {
        self.mark(Progress::Listed).await?;
        if !self.report_shortage() {
            self.source.context.problems.clear(&self.source.topic(&self.kind));
        }
        Ok(())
    }

    fn set_watermark(&self, version: Option<&str>) {
        let (of, resource_version) = (self.kind.clone(), version.map(str::to_owned));
        let watermark = Watermark { of, resource_version, listed_at: self.listed_at };
        let is_whole = self.source.shard.is_some() && self.index.shortage.is_none();
        self.source.watermarks.set(&self.kind, is_whole.then_some(watermark));
    }

    /// Whether the watcher of another shard has taken this one for dead, and marked its kind as pending.
    fn is_doubted(&mut self) -> bool {
        let views = &self.source.context.views;
        let is_doubted =
            self.source.shard.is_some() && views.has_inputs() && !views.sync_statuses().is_settled(HUB, &self.kind);
        // Without this the next list would find the status as it left it, and not publish it.
        self.status.take_if(|_| is_doubted).is_some()
    }

    /// Says so if objects went without their bodies, which readers then have to fetch one by one.
    fn report_shortage(&self) -> bool {
        self.index.shortage.as_ref().inspect(|refusal| self.report(&format!("the log is full: {refusal}"))).is_some()
    }

    /// Follows the changes after a list, until the next list is due.
    async fn watch(&mut self, listed: Listed, recovered: Notified<'_>) -> Result<(), Failure> {
        listed.watch(self, recovered).await?;
        sleep(Duration::from_millis(200)).await;
        // A frozen predecessor's last publish can bring back an object that this reflector never saw. Live reads make
        // that harmless for a template or a Work, but a policy would stay in force, so the next list has to know of it.
        if self.is_of_inputs() {
            let mut logged = published::read(&self.source, vec![subject::INPUTS.to_owned()]).await?;
            self.index.adopt(logged.remove(&group_kind(&self.kind)).unwrap_or_default().1);
        }
        Ok(())
    }

    async fn remove(&mut self, gone: Vec<RefHash>) -> Result<(), log::Error> {
        for chunk in gone.chunks(CHUNK) {
            self.index.reconcile(&self.source, chunk.iter().map(|object| (*object, None)).collect()).await?;
        }
        Ok(())
    }

    /// The kinds that the watcher of the templates has to follow for this shard's sake.
    fn needs(&self) -> Vec<Kind> {
        if matches!(self.source.shard, None | Some(HubShard::Authored)) {
            return Vec::new();
        }
        let needs: BTreeSet<_> = self.source.demand.kinds().into_values().chain(self.inherited_needs.clone()).collect();
        needs.into_iter().take(MOST_NEEDS).collect()
    }

    async fn mark(&mut self, progress: Progress) -> Result<(), log::Error> {
        let sync_status = SyncStatus {
            source: self.source.name().to_owned(),
            of: self.kind.clone(),
            progress,
            propagated: self.propagated,
            served: self.served,
            needs: self.needs(),
        };
        if self.status.as_ref() != Some(&sync_status) {
            let subject = Subject::sync_status(&sync_status.source, &sync_status.of);
            let event = Event::record(&sync_status, Timestamp::now());
            self.index.status_sequence =
                self.source.publish(&subject, &event, self.index.status_sequence, None).await?;
            self.status = Some(sync_status);
        }
        Ok(())
    }
}
