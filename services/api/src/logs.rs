//! The logs of a workload's pods on one member. Each member has a reader of its own, so none waits for another.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
    time::Duration,
};

use fleetwake_events::Target;
use fleetwake_json::Value;
use fleetwake_runtime::{
    api::{Api, escape},
    members::Members,
};
use fleetwake_schemas::{Cluster, json::Untyped};
use futures::{
    StreamExt, TryStreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use tokio::{
    sync::{Semaphore, mpsc::Sender},
    task::JoinSet,
    time::{error::Elapsed, timeout},
};

use crate::{client, failure::Failure, model::LogLine, pods::Family};

/// The most containers that one request follows, over all clusters.
pub(crate) const MOST_FOLLOWED: usize = 100;
/// How often a follower looks for new pods and restarted containers.
pub(crate) const LOOK_EVERY: Duration = Duration::from_secs(2);
const READS_AT_ONCE: usize = 4;
/// How long a log that is not followed may stay silent.
const SILENCE: Duration = Duration::from_secs(15);
/// Longer lines are split, so that one without an end cannot fill the memory.
const LONGEST_LINE: usize = 64 << 10;

#[derive(Clone, Default)]
pub(crate) struct Options {
    pub container: Option<String>,
    pub follow: bool,
    pub previous: bool,
    pub since: Option<Timestamp>,
    pub tail: Option<u64>,
}

/// One request for logs.
pub(crate) struct Reader {
    pub members: Arc<Members>,
    pub workload: Target,
    pub options: Options,
    pub lines: Sender<LogLine>,
    pub followed: Arc<Semaphore>,
}

/// The container to read in one pod.
struct Container {
    source: LogLine,
    pod_uid: String,
    restarts: i64,
    is_running: bool,
    /// Why it has yet to start.
    waiting: Option<String>,
}

/// How far a container's log has been sent, so that it can be opened again without a gap or a repeat.
#[derive(Default)]
struct Cursor {
    tail: Option<u64>,
    /// The kubelet's time of the last line.
    last: Option<Timestamp>,
    /// The run, by its restarts, whose log the member has ended.
    ended: Option<i64>,
    /// Why it could not be opened the last time.
    refusal: Option<String>,
}

type Lines = BoxStream<'static, Result<String, Failure>>;

impl Reader {
    /// Sends what the pods have logged so far.
    pub async fn read(&self, cluster: &Cluster) {
        let source = LogLine { cluster: cluster.metadata.name.clone(), ..LogLine::default() };
        let family = match Family::read(&self.members, cluster, &self.workload).await {
            Ok(family) => family,
            Err(error) => return self.complain(source, format!("{error:#}")).await,
        };
        let sources: Vec<_> = family.pods.iter().map(|pod| self.container(cluster, pod).source).collect();
        let api = &family.api;
        let read = |source: LogLine| async move {
            let mut cursor = Cursor { tail: self.options.tail, ..Cursor::default() };
            let copied = async { self.copy(self.open(api, &source, &cursor).await?, &source, &mut cursor).await }.await;
            if let Err(failure) = copied {
                self.complain(source, failure.message).await;
            }
        };
        stream::iter(sources).for_each_concurrent(READS_AT_ONCE, read).await;
    }

    /// Follows the pods, also those that start later. It ends only when it is dropped.
    pub async fn follow(self: Arc<Self>, cluster: Arc<Cluster>) {
        // By the pod's UID. While a log is open, its task has the cursor.
        let mut cursors = HashMap::<String, Option<Cursor>>::new();
        let (mut tail, mut told, mut tasks) = (self.options.tail, HashSet::new(), JoinSet::new());
        loop {
            while let Some(Ok((pod_uid, cursor))) = tasks.try_join_next() {
                cursors.insert(pod_uid, Some(cursor));
            }
            let mut complaints = Vec::new();
            match Family::read(&self.members, &cluster, &self.workload).await {
                Ok(Family { api, pods, .. }) => {
                    cursors.retain(|uid, _| pods.iter().any(|pod| pod.meta("uid") == uid));
                    for pod in &pods {
                        let container = self.container(&cluster, pod);
                        // `tail` is about what was there before, so a log that starts later is read whole.
                        let first = Cursor { tail: tail.filter(|_| container.waiting.is_none()), ..Cursor::default() };
                        let slot = cursors.entry(container.pod_uid.clone()).or_insert(Some(first));
                        // A member also ends the log of a container that still runs, as when its kubelet restarts.
                        let is_due = |it: &&Cursor| container.is_running || it.ended != Some(container.restarts);
                        let Some(cursor) = slot.as_ref().filter(is_due) else { continue };
                        let mut complain = |why: String| complaints.push((container.source.clone(), why));
                        match (&container.waiting, Arc::clone(&self.followed).try_acquire_owned()) {
                            (Some(why), _) => complain(why.clone()),
                            (_, Err(_)) => complain(format!("not followed: the limit is {MOST_FOLLOWED} containers")),
                            (None, Ok(permit)) => {
                                cursor.refusal.iter().cloned().for_each(complain);
                                let (reader, api, cursor) = (Arc::clone(&self), api.clone(), slot.take());
                                tasks.spawn(async move {
                                    let cursor = reader.resume(&api, &container, cursor.unwrap_or_default()).await;
                                    drop(permit);
                                    (container.pod_uid, cursor)
                                });
                            }
                        }
                    }
                    tail = None;
                }
                Err(error) => {
                    let source = LogLine { cluster: cluster.metadata.name.clone(), ..LogLine::default() };
                    complaints.push((source, format!("{error:#}")));
                }
            }
            let earlier = std::mem::take(&mut told);
            for (source, why) in complaints {
                told.insert((source.pod.clone(), why.clone()));
                if !earlier.contains(&(source.pod.clone(), why.clone())) {
                    self.complain(source, why).await;
                }
            }
            tokio::time::sleep(LOOK_EVERY).await;
        }
    }

    /// Follows a log from the cursor until it ends or breaks off. A break loses nothing, so it is no complaint.
    async fn resume(&self, api: &Api, container: &Container, mut cursor: Cursor) -> Cursor {
        let Container { source, restarts, .. } = container;
        if cursor.ended.is_some_and(|run| run != *restarts) {
            cursor.tail = None;
        }
        let opened = self.open(api, source, &cursor).await;
        cursor.refusal = opened.as_ref().err().map(|failure| failure.message.clone());
        if let Ok(lines) = opened
            && self.copy(lines, source, &mut cursor).await.is_ok()
        {
            cursor.ended = Some(*restarts);
        }
        cursor
    }

    /// Chooses the container as kubectl does.
    fn container(&self, cluster: &Cluster, pod: &Value) -> Container {
        let named = self.options.container.as_deref().or(pod.annotation("kubectl.kubernetes.io/default-container"));
        let container = named.or(pod["spec"]["containers"][0]["name"].as_str()).unwrap_or_default().to_owned();
        let mut statuses =
            ["containerStatuses", "initContainerStatuses"].iter().flat_map(|list| pod["status"][list].items());
        let status = statuses.find(|it| it["name"] == *container).unwrap_or(&Value::Null);
        let has_run = status["lastState"]["terminated"].is_object();
        let waiting = match status["state"]["waiting"]["reason"].as_str().filter(|_| !has_run) {
            Some(reason) => Some(format!("container {container:?} is waiting to start: {reason}")),
            None => status.is_null().then(|| format!("the pod runs no container {container:?}")),
        };
        let (cluster, name) = (cluster.metadata.name.clone(), pod.meta("name").into());
        Container {
            source: LogLine { cluster, pod: name, container, ..LogLine::default() },
            pod_uid: pod.meta("uid").into(),
            restarts: status["restartCount"].as_i64().unwrap_or_default(),
            is_running: status["state"]["running"].is_object(),
            waiting,
        }
    }

    async fn open(&self, api: &Api, source: &LogLine, cursor: &Cursor) -> Result<Lines, Failure> {
        let Options { follow, previous, since, .. } = self.options;
        let [namespace, pod, container] =
            [&self.workload.namespace, &source.pod, &source.container].map(|it| escape(it));
        let mut path = format!("/api/v1/namespaces/{namespace}/pods/{pod}/log?container={container}");
        path += &format!("&follow={follow}&timestamps={follow}&previous={previous}");
        path.extend(cursor.last.or(since).map(|since| format!("&sinceTime={since:.0}")));
        path.extend(cursor.tail.filter(|_| cursor.last.is_none()).map(|tail| format!("&tailLines={tail}")));
        Ok(client::lines(timeout(SILENCE, client::open(api, &path)).await.map_err(silent)??, LONGEST_LINE))
    }

    async fn copy(&self, mut lines: Lines, source: &LogLine, cursor: &mut Cursor) -> Result<(), Failure> {
        let (follow, sent) = (self.options.follow, cursor.last);
        loop {
            let line = if follow {
                lines.try_next().await
            } else {
                timeout(SILENCE, lines.try_next()).await.map_err(silent)?
            };
            let Some(mut line) = line? else { return Ok(()) };
            // The later parts of a long line have no time.
            let stamp = line.split_once(' ').filter(|_| follow);
            if let Some((at, length)) = stamp.and_then(|(at, _)| Some((at.parse::<Timestamp>().ok()?, at.len()))) {
                // `sinceTime` has whole seconds, so a log that is opened again starts with lines that were sent.
                if Some(at) <= sent {
                    continue;
                }
                cursor.last = cursor.last.max(Some(at));
                line.drain(..=length);
            }
            if self.lines.send(LogLine { line, ..source.clone() }).await.is_err() {
                return Ok(());
            }
        }
    }

    async fn complain(&self, source: LogLine, error: String) {
        let _ = self.lines.send(LogLine { error: Some(error), ..source }).await;
    }
}

fn silent(_: Elapsed) -> Failure {
    Failure::unavailable(format!("no answer within {SILENCE:?}"))
}
