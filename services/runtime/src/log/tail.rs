//! Replaying a part of a stream and then following it, through an ephemeral pull consumer without acks.
//!
//! The client library's ordered consumer resumes after its last sequence, so after data loss it looks healthy and
//! hears nothing. A tail starts again from the beginning whenever it may have missed something.

use std::time::Duration;

use async_nats::{HeaderMap, Message, StatusCode, Subscriber};
use bytes::Bytes;
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Error, Log, Stream};

const BATCH: u64 = 512;
const HEARTBEAT: Duration = Duration::from_secs(2);
/// Several heartbeats, so that a busy machine is not taken for a dead server.
const SILENCE: Duration = Duration::from_secs(8);
const PULL_LIFE: Duration = Duration::from_secs(30);
/// How long the server keeps the consumer of a process that has died.
const CONSUMER_LIFE: Duration = Duration::from_secs(20);

/// Where a tail begins.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    Beginning,
    /// With the last message of each subject.
    Latest,
}

/// What a tail yields.
pub enum Item {
    Message(Delivery),
    /// All that the stream held at the start has been yielded.
    CaughtUp,
    /// Something may have been missed: forget all messages so far, for they are about to be replayed.
    Restart,
}

/// One stored message.
pub struct Delivery {
    pub subject: async_nats::Subject,
    pub payload: Bytes,
    pub headers: Option<HeaderMap>,
    pub sequence: u64,
    /// By the server's clock.
    pub stored_at: Timestamp,
    /// How many more are waiting.
    pub pending: u64,
}

impl Delivery {
    /// A header's value.
    pub fn header(&self, name: &str) -> Option<&str> {
        Some(self.headers.as_ref()?.get(name)?.as_str())
    }
}

/// A reader of some subjects of one stream.
pub struct Tail {
    log: Log,
    stream: Stream,
    filters: Vec<String>,
    start: Start,
    /// When the stream was created, which tells it from a successor of the same name.
    created: Value,
    consumer: Consumer,
}

struct Consumer {
    client: async_nats::Client,
    /// `STREAM.CONSUMER`, as the API's subjects end.
    path: String,
    inbox: String,
    messages: Subscriber,
    pulls: u64,
    left_in_pull: u64,
    received: u64,
    backlog_at_start: u64,
    replay: Replay,
    heard_at: tokio::time::Instant,
}

#[derive(PartialEq)]
enum Replay {
    Running,
    JustEnded,
    Ended,
    Broken,
}

impl Log {
    /// Starts reading the subjects that match `filters`. More than about four filters make a replay slow.
    pub async fn tail(&self, stream: Stream, filters: Vec<String>, start: Start) -> Result<Tail, Error> {
        let created = self.info(stream).await?["created"].take();
        let consumer = Consumer::create(self, stream, &filters, start).await?;
        Ok(Tail { log: self.clone(), stream, filters, start, created, consumer })
    }

    /// Hands each message that is stored under `filters` to `visit`, in order.
    pub async fn replay(
        &self,
        stream: Stream,
        filters: Vec<String>,
        mut visit: impl FnMut(Delivery),
    ) -> Result<(), Error> {
        let mut tail = self.tail(stream, filters, Start::Beginning).await?;
        loop {
            match tail.next().await? {
                Item::Message(delivery) => visit(delivery),
                Item::CaughtUp => return Ok(()),
                Item::Restart => return Err(Error::Unreachable(format!("the replay of {} broke off", stream.name()))),
            }
        }
    }
}

impl Tail {
    /// The next item.
    pub async fn next(&mut self) -> Result<Item, Error> {
        if let Some(item) = self.consumer.next().await {
            return Ok(item);
        }
        if self.log.info(self.stream).await?["created"] != self.created {
            return Err(Error::Lost(self.stream.name()));
        }
        tracing::info!(filters = ?self.filters, "a consumer of {} may have missed events; replaying", self.stream.name());
        self.consumer = Consumer::create(&self.log, self.stream, &self.filters, self.start).await?;
        Ok(Item::Restart)
    }
}

impl Consumer {
    async fn create(log: &Log, stream: Stream, filters: &[String], start: Start) -> Result<Self, Error> {
        // Subscribing first gives the other servers of a cluster time to learn of the inbox.
        let inbox = log.client.new_inbox();
        let messages = log.client.subscribe(format!("{inbox}.*")).await.map_err(|error| log.unreachable(&error))?;
        let mut config = json!({
            "filter_subjects": filters, "deliver_policy": "all", "ack_policy": "none",
            "num_replicas": 1, "mem_storage": true, "inactive_threshold": CONSUMER_LIFE.as_nanos() as u64,
        });
        if let Start::Latest = start {
            config["deliver_policy"] = json!("last_per_subject");
        }
        let request = json!({"stream_name": stream.name(), "config": config});
        let info = log.call(stream, "CONSUMER.CREATE", &request).await?.map_err(|error| log.unreachable(&error))?;
        let backlog_at_start = info["num_pending"].as_u64().unwrap_or_default();
        Ok(Self {
            client: log.client.clone(),
            path: format!("{}.{}", stream.name(), info["name"].as_str().unwrap_or_default()),
            inbox,
            messages,
            pulls: 0,
            left_in_pull: 0,
            received: 0,
            backlog_at_start,
            replay: if backlog_at_start == 0 { Replay::JustEnded } else { Replay::Running },
            heard_at: tokio::time::Instant::now(),
        })
    }

    /// The next item, or `None` from the moment that something may have been missed.
    async fn next(&mut self) -> Option<Item> {
        while self.replay != Replay::Broken {
            if self.replay == Replay::JustEnded {
                self.replay = Replay::Ended;
                return Some(Item::CaughtUp);
            }
            match self.receive().await {
                Some(Some(delivery)) => return Some(Item::Message(delivery)),
                Some(None) => {}
                None => self.replay = Replay::Broken,
            }
        }
        None
    }

    async fn receive(&mut self) -> Option<Option<Delivery>> {
        if self.left_in_pull == 0 {
            self.pull().await?;
        }
        let message = tokio::time::timeout_at(self.heard_at + SILENCE, self.messages.next()).await.ok()??;
        self.heard_at = tokio::time::Instant::now();
        match message.status {
            None => self.accept(message).map(Some),
            Some(status) => self.heed(status, &message).then_some(None),
        }
    }

    async fn pull(&mut self) -> Option<()> {
        let request = json!({
            "batch": BATCH, "max_bytes": 2 * self.client.max_payload(),
            "expires": PULL_LIFE.as_nanos() as u64, "idle_heartbeat": HEARTBEAT.as_nanos() as u64,
        });
        let (subject, reply) =
            (format!("$JS.API.CONSUMER.MSG.NEXT.{}", self.path), format!("{}.{}", self.inbox, self.pulls + 1));
        self.client.publish_with_reply(subject, reply, request.to_string().into()).await.ok()?;
        (self.pulls, self.left_in_pull, self.heard_at) = (self.pulls + 1, BATCH, tokio::time::Instant::now());
        Some(())
    }

    fn accept(&mut self, message: Message) -> Option<Delivery> {
        // $JS.ACK.[<domain>.<account>.]<stream>.<consumer>.<deliveries>.<sequence>.<consumer sequence>.<time>.<pending>
        let tokens: Vec<_> = message.reply.as_ref()?.split('.').collect();
        let number = |index: usize| tokens.get(index + if tokens.len() == 9 { 5 } else { 7 })?.parse::<u64>().ok();
        let (sequence, count, nanos, pending) = (number(0)?, number(1)?, number(2)?, number(3)?);
        if count != self.received + 1 {
            return None;
        }
        (self.received, self.left_in_pull) = (count, self.left_in_pull.saturating_sub(1));
        // An overwrite moves an unread object to the end, so neither test is enough alone.
        if self.replay == Replay::Running && pending == 0 && count >= self.backlog_at_start {
            self.replay = Replay::JustEnded;
        }
        let stored_at = Timestamp::from_nanosecond(nanos.into()).ok()?;
        Some(Delivery {
            subject: message.subject,
            payload: message.payload,
            headers: message.headers,
            sequence,
            stored_at,
            pending,
        })
    }

    /// Whether the consumer is still sound after this word from the server.
    fn heed(&mut self, status: StatusCode, message: &Message) -> bool {
        if status == StatusCode::IDLE_HEARTBEAT {
            if self.replay == Replay::Running {
                self.replay = Replay::JustEnded;
            }
            let sent = message.headers.as_ref().and_then(|headers| headers.get(async_nats::header::NATS_LAST_CONSUMER));
            return sent.is_none_or(|sent| sent.as_str().parse() == Ok(self.received));
        }
        let description = message.description.as_deref().unwrap_or_default();
        let pull_ended = status == StatusCode::TIMEOUT
            || description.contains("MaxBytes")
            || description.contains("Batch Completed");
        if pull_ended && message.subject.rsplit('.').next() == Some(&self.pulls.to_string()) {
            self.left_in_pull = 0;
        }
        pull_ended
    }
}

impl Drop for Consumer {
    fn drop(&mut self) {
        let (client, subject) = (self.client.clone(), format!("$JS.API.CONSUMER.DELETE.{}", self.path));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { client.request(subject, Bytes::new()).await });
        }
    }
}
