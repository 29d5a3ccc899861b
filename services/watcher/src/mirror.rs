//! Keeping one kind of one source mirrored in the log: list, publish the difference, watch.

use std::{
    collections::{BTreeMap, BTreeSet},
    pin::{Pin, pin},
    sync::Arc,
    time::Duration,
};

use fleetwake_events::{
    Event, Subject,
    address::INPUT_KINDS,
    listing::{Listing, Progress, core_kinds},
    subject,
};
use fleetwake_runtime::{
    api::{self, Api, Observed, Resource, Selector},
    log::{self, Stream},
    retry::Backoff,
};
use fleetwake_schemas::{Kind, RefHash, Reference, keys::label, kind};
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::Value;
use tokio::{
    sync::futures::Notified,
    time::{Instant, interval_at, sleep, timeout_at},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use crate::{
    continuity::{AUDIT_EVERY, Continuity},
    demand::group_kind,
    ledger::{self, Ledger},
    source::Source,
};

/// How soon a kind that gets installed is noticed.
const DISCOVER_EVERY: Duration = Duration::from_secs(2);
/// How long a first list may take before the hub's is reported, and a member must have shown that it is alive.
const FIRST_LIST_PATIENCE: Duration = Duration::from_secs(3);
/// Publishes in flight at once.
const CHUNK: usize = 128;

/// A running mirror. Dropping it stops the mirror and leaves the log as it is.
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

enum Failure {
    Api(api::Error),
    Log(log::Error),
}

impl From<api::Error> for Failure {
    fn from(error: api::Error) -> Self {
        Self::Api(error)
    }
}

impl From<log::Error> for Failure {
    fn from(error: log::Error) -> Self {
        Self::Log(error)
    }
}

/// Where a watch takes up after a list.
struct Listed {
    api: Api,
    resource: Resource,
    selector: Selector,
    version: String,
}

pub(crate) struct Mirror {
    source: Arc<Source>,
    kind: Kind,
    ledger: Ledger,
    marker: Option<Listing>,
    /// Whether members may hold copies of the kind.
    propagated: bool,
}

impl Mirror {
    pub(crate) fn new(source: &Arc<Source>, kind: Kind, ledger: Ledger) -> Self {
        let propagated = core_kinds().all(|core| group_kind(&core) != group_kind(&kind))
            || kind == kind::NAMESPACE
            || kind == kind::PRIORITY_CLASS;
        Self { source: Arc::clone(source), kind, ledger, marker: None, propagated }
    }

    /// Says in the log that the kind is about to be listed, so that nobody acts on what an earlier watcher left.
    pub(crate) async fn announce(&mut self) -> Result<(), log::Error> {
        self.mark(Progress::Pending).await
    }

    pub(crate) fn start(mut self) -> Handle {
        let retire = CancellationToken::new();
        let retired = retire.clone();
        let task = tokio::spawn(async move {
            let ended = match retired.run_until_cancelled(self.follow()).await {
                Some(error) => Err(error),
                None => self.withdraw().await,
            };
            if let Err(error) = ended {
                self.source.session.fail(error);
            }
        });
        Handle { retire, task: AbortOnDropHandle::new(task) }
    }

    /// Takes the kind's marker and then its events out of the log.
    pub(crate) async fn withdraw(&mut self) -> Result<(), log::Error> {
        let (subject, now) = (Subject::listing(self.source.name(), &self.kind), Timestamp::now());
        let tombstone = Event::tombstone(&Event::record(&(), now).header, now);
        self.source.publish(&subject, &tombstone, self.ledger.marker_sequence, None).await?;
        self.source.session.problems().clear(&self.source.topic(&self.kind.to_string()));
        self.remove(self.ledger.identities().collect()).await
    }

    /// Runs until NATS fails. The API server's failures are waited out.
    async fn follow(&mut self) -> log::Error {
        let (source, mut backoff) = (Arc::clone(&self.source), Backoff::up_to(Duration::from_secs(3)));
        loop {
            // From before the list, which may go to an address that changes meanwhile.
            let (started, recovered) = (Instant::now(), source.recovered.notified());
            let (is_listed, ended) = match self.list_audibly().await {
                Ok(Some(listed)) => (true, self.watch(listed, recovered).await),
                unwatched => (false, unwatched.map(drop)),
            };
            // A hub that cannot be listed may come back restored. Its kinds are then listed at different moments, and a
            // template from before must not be acted on beside Works from after. Anywhere else the log is merely stale.
            let is_outage = matches!(&ended, Err(Failure::Api(error)) if !matches!(error, api::Error::Busy { .. }));
            let voids_marker = is_outage && !is_listed && source.member.is_none();
            let problem = match ended {
                Ok(()) => continue,
                Err(Failure::Api(api::Error::Refused { code: 410, .. }))
                    if started.elapsed() > Duration::from_secs(1) =>
                {
                    continue;
                }
                Err(Failure::Api(error)) => error.to_string(),
                // A full stream still takes overwrites and tombstones, and those are what can make room.
                Err(Failure::Log(error @ log::Error::Refused(_))) => error.to_string(),
                Err(Failure::Log(error)) => return error,
            };
            self.report(&problem);
            if voids_marker || self.progress() != &Progress::Listed {
                match self.mark(Progress::Failed(problem)).await {
                    Ok(()) | Err(log::Error::Refused(_)) => {}
                    Err(error) => return error,
                }
            }
            if started.elapsed() > Duration::from_secs(30) {
                backoff.reset();
            }
            tokio::select! {
                () = backoff.wait() => {}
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
                self.source.session.problems().raise(&self.source.topic(&self.kind.to_string()), message);
            }
        }
    }

    fn is_of_inputs(&self) -> bool {
        self.source.member.is_none() && INPUT_KINDS.contains(&self.kind)
    }

    fn progress(&self) -> &Progress {
        self.marker.as_ref().map_or(&Progress::Pending, |marker| &marker.progress)
    }

    /// Lists, and says so on `/readyz` if the hub keeps a kind's keys waiting.
    async fn list_audibly(&mut self) -> Result<Option<Listed>, Failure> {
        let (source, kind) = (Arc::clone(&self.source), self.kind.clone());
        let is_awaited = source.member.is_none() && self.progress() == &Progress::Pending;
        let mut list = pin!(self.list());
        tokio::select! {
            listed = &mut list => return listed,
            () = sleep(FIRST_LIST_PATIENCE), if is_awaited => {}
        }
        let message = format!("the watcher is still listing {} on the hub", kind.kind);
        source.session.problems().raise(&source.topic(&kind.to_string()), message);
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
        let is_template = source.member.is_none() && self.propagated;
        let served = if is_template { api.preferred(&self.kind).await? } else { api.rediscover(&self.kind).await? };
        let Some(resource) = served.filter(|resource| resource.can_watch) else {
            return self.await_installation(&api).await.map(|()| None);
        };
        let selector =
            Selector::labels(&source.member.as_ref().map(|_| format!("{}=true", label::MANAGED)).unwrap_or_default());

        let (mut unseen, mut next, mut refusal) =
            (self.ledger.identities().collect::<BTreeSet<_>>(), String::new(), Ok(()));
        let version = loop {
            let page = api.page(&resource, &selector, &next).await?;
            let objects: BTreeMap<_, _> =
                page.objects.into_iter().map(|object| (Reference::of(&object).hash(), Some(object))).collect();
            for seen in objects.keys() {
                unseen.remove(seen);
            }
            match self.ledger.reconcile(&source, objects).await {
                refused @ Err(log::Error::Refused(_)) => refusal = refused,
                published => published?,
            }
            if page.next.is_empty() {
                break page.resource_version;
            }
            next = page.next;
        };
        self.remove(unseen.into_iter().collect()).await?;
        refusal?;
        self.listed(resource.kind.clone()).await?;
        Ok(Some(Listed { api, resource, selector, version }))
    }

    async fn await_installation(&mut self, api: &Api) -> Result<(), Failure> {
        if [kind::CLUSTER, kind::RESOURCE_BINDING, kind::WORK, kind::PROPAGATION_POLICY].contains(&self.kind)
            && self.source.member.is_none()
        {
            return Err(api::Error::Unreachable(format!(
                "{} does not serve it; `fleetwake init` installs it",
                api.address()
            ))
            .into());
        }
        self.remove(self.ledger.identities().collect()).await?;
        self.listed(self.kind.clone()).await?;
        sleep(DISCOVER_EVERY).await;
        Ok(())
    }

    async fn listed(&mut self, version: Kind) -> Result<(), log::Error> {
        self.source.session.problems().clear(&self.source.topic(&self.kind.to_string()));
        self.kind = version;
        self.mark(Progress::Listed).await
    }

    /// Follows the changes after a list, until the next list is due.
    async fn watch(&mut self, mut listed: Listed, recovered: Notified<'_>) -> Result<(), Failure> {
        let (mut continuity, mut recovered) = (Continuity::new(Instant::now()), pin!(recovered));
        while self.watch_once(&mut listed, &mut continuity, recovered.as_mut()).await? {
            tracing::debug!("resuming the watch of {}", self.kind);
        }
        sleep(Duration::from_millis(200)).await;
        Ok(self.adopt_strays().await?)
    }

    /// Returns whether the watch was only cut off, and can go on from where it was.
    async fn watch_once(
        &mut self,
        listed: &mut Listed,
        continuity: &mut Continuity,
        mut recovered: Pin<&mut Notified<'_>>,
    ) -> Result<bool, Failure> {
        let (source, Listed { api, resource, selector, version }) = (Arc::clone(&self.source), listed);
        let mut chunks = pin!(api.watch(resource, selector, version).await?.ready_chunks(CHUNK));
        if !continuity.connected(Instant::now()) {
            return Ok(false);
        }
        let mut audits = interval_at(Instant::now() + AUDIT_EVERY, AUDIT_EVERY);
        loop {
            let mut chunk = tokio::select! {
                chunk = chunks.next() => match chunk {
                    Some(chunk) => chunk,
                    // A stray input would stay in force until the next list, so theirs is never put off.
                    None if self.is_of_inputs() => return Ok(continuity.may_resume(Instant::now(), 0)),
                    None => return Ok(continuity.may_resume(Instant::now(), self.ledger.len())),
                },
                _ = audits.tick() => {
                    continuity.woke(Instant::now());
                    self.audit().await?;
                    continue;
                }
                () = &mut recovered => return Ok(false),
            };
            if let Some(deadline) = source.session.gather_until() {
                while chunk.len() < CHUNK
                    && let Ok(Some(more)) = timeout_at(deadline, chunks.next()).await
                {
                    chunk.extend(more);
                }
            }
            // It may be the bookmark that a server sends just before a watch's time is up.
            if let Some(last) = chunk.iter().flatten().next_back() {
                last.version().clone_into(version);
                continuity.heard(Instant::now());
            }
            self.publish(chunk).await?;
        }
    }

    /// A frozen predecessor's last publish can bring back an object that this mirror never saw. Live reads make that
    /// harmless for a template or a Work, but a policy would stay in force, so the next list has to know of it.
    async fn adopt_strays(&mut self) -> Result<(), log::Error> {
        if self.is_of_inputs() {
            let mut logged = ledger::read(&self.source, vec![subject::INPUTS.to_owned()]).await?;
            self.ledger.adopt(logged.remove(&group_kind(&self.kind)).unwrap_or_default().1);
        }
        Ok(())
    }

    /// Publishes the last state of each object in a burst.
    async fn publish(&mut self, chunk: Vec<Result<Observed, api::Error>>) -> Result<(), Failure> {
        let (mut objects, mut ended) = (BTreeMap::<RefHash, Option<Value>>::new(), Ok(()));
        for observed in chunk {
            let Ok(observed) = observed.map_err(|error| ended = Err(error)) else { break };
            match observed {
                Observed::Changed(object) => objects.insert(Reference::of(&object).hash(), Some(object)),
                Observed::Deleted(object) => objects.insert(Reference::of(&object).hash(), None),
                Observed::Bookmark(_) => None,
            };
        }
        self.ledger.reconcile(&self.source, objects).await?;
        Ok(ended?)
    }

    /// Checks that the log still has the marker. A purge tells nobody.
    async fn audit(&self) -> Result<(), log::Error> {
        if self.kind != kind::NAMESPACE {
            return Ok(());
        }
        let subject = Subject::listing(self.source.name(), &self.kind).to_string();
        match self.source.session.log.last_sequence(Stream::State, &subject).await {
            Ok(sequence) if sequence != self.ledger.marker_sequence => Err(log::Error::Lost(Stream::State.name())),
            Err(error @ log::Error::Lost(_)) => Err(error),
            _ => Ok(()),
        }
    }

    async fn remove(&mut self, gone: Vec<RefHash>) -> Result<(), log::Error> {
        for chunk in gone.chunks(CHUNK) {
            self.ledger.reconcile(&self.source, chunk.iter().map(|object| (*object, None)).collect()).await?;
        }
        Ok(())
    }

    async fn mark(&mut self, progress: Progress) -> Result<(), log::Error> {
        let listing = Listing {
            source: self.source.name().to_owned(),
            of: self.kind.clone(),
            progress,
            propagated: self.propagated,
        };
        if self.marker.as_ref() != Some(&listing) {
            let (subject, event) =
                (Subject::listing(&listing.source, &listing.of), Event::record(&listing, Timestamp::now()));
            self.ledger.marker_sequence =
                self.source.publish(&subject, &event, self.ledger.marker_sequence, None).await?;
            self.marker = Some(listing);
        }
        Ok(())
    }
}
