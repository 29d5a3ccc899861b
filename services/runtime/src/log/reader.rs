//! One ephemeral pull consumer without acks, which knows when it may have missed something.

use std::{sync::Arc, time::Duration};

use async_nats::{Message, StatusCode, Subscriber, header};
use bytes::Bytes;
use futures::StreamExt;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::{Delivery, Error, Item, Log, Stream};

pub(super) const BATCH: u64 = 512;
const HEARTBEAT: Duration = Duration::from_secs(2);
/// For a reader that waits for nothing but the heartbeat.
const QUICK_HEARTBEAT: Duration = Duration::from_millis(2);
/// Several heartbeats, so that a busy machine is not taken for a dead server.
const SILENCE: Duration = Duration::from_secs(8);
const HEARTBEATS_IN_A_PULL: u32 = 15;
/// How long the server keeps the consumer of a process that has died.
const CONSUMER_LIFE: Duration = Duration::from_secs(20);

pub(super) struct Reader {
    client: async_nats::Client,
    /// `STREAM.CONSUMER`, as the API's subjects end.
    path: String,
    api_prefix: Arc<str>,
    /// How many messages a pull may ask for, which a server can limit.
    batch: u64,
    inbox: String,
    messages: Subscriber,
    pulls: u64,
    left_in_pull: u64,
    heartbeat: Duration,
    received: u64,
    pub backlog_at_start: u64,
    /// It has caught up only when it has come this far. Its server may be behind the stream's leader.
    pub horizon: u64,
    /// The sequence up to which all that matches has been yielded.
    position: u64,
    replay: Replay,
    heard_at: Instant,
}

#[derive(PartialEq)]
enum Replay {
    Running,
    /// Its server has no more.
    Drained,
    /// The same, but short of the horizon since then.
    Behind(Instant),
    Ended,
    Broken,
}

impl Reader {
    /// `config` says where to begin.
    pub(super) async fn create(
        log: &Log,
        stream: Stream,
        filters: &[String],
        mut config: Value,
    ) -> Result<Self, Error> {
        // Subscribing first gives the other servers of a cluster time to learn of the inbox.
        let inbox = log.client.new_inbox();
        let messages = log.client.subscribe(format!("{inbox}.*")).await.map_err(|error| log.unreachable(&error))?;
        config["filter_subjects"] = json!(filters);
        config["ack_policy"] = json!("none");
        config["num_replicas"] = json!(1);
        config["mem_storage"] = json!(true);
        config["inactive_threshold"] = json!(CONSUMER_LIFE.as_nanos() as u64);
        let request = json!({"stream_name": stream.name(), "config": config});
        let info = log.call(stream, "CONSUMER.CREATE", &request).await?.map_err(|error| log.unreachable(&error))?;
        let backlog_at_start = info["num_pending"].as_u64().unwrap_or_default();
        Ok(Self {
            client: log.client.clone(),
            path: format!("{}.{}", stream.name(), info["name"].as_str().unwrap_or_default()),
            api_prefix: Arc::clone(&log.api_prefix),
            batch: info["config"]["max_batch"].as_u64().filter(|most| *most > 0).unwrap_or(BATCH).min(BATCH),
            inbox,
            messages,
            pulls: 0,
            left_in_pull: 0,
            heartbeat: HEARTBEAT,
            received: 0,
            backlog_at_start,
            horizon: 0,
            position: 0,
            replay: if backlog_at_start == 0 { Replay::Drained } else { Replay::Running },
            heard_at: Instant::now(),
        })
    }

    /// The next item, or `None` from the moment that something may have been missed.
    pub(super) async fn next(&mut self) -> Option<Item> {
        loop {
            let heartbeat = match self.replay {
                Replay::Drained | Replay::Behind(_) if self.position >= self.horizon => {
                    self.replay = Replay::Ended;
                    return Some(Item::CaughtUp);
                }
                Replay::Drained => {
                    self.replay = Replay::Behind(Instant::now());
                    QUICK_HEARTBEAT
                }
                Replay::Behind(since) if since.elapsed() < SILENCE => QUICK_HEARTBEAT,
                Replay::Behind(_) | Replay::Broken => return None,
                Replay::Running | Replay::Ended => HEARTBEAT,
            };
            match self.receive(heartbeat).await {
                Some(Some(delivery)) => return Some(Item::Message(delivery)),
                Some(None) => {}
                None => self.replay = Replay::Broken,
            }
        }
    }

    async fn receive(&mut self, heartbeat: Duration) -> Option<Option<Delivery>> {
        if self.left_in_pull == 0 || heartbeat < self.heartbeat {
            self.pull(heartbeat).await?;
        }
        let message = tokio::time::timeout_at(self.heard_at + SILENCE, self.messages.next()).await.ok()??;
        self.heard_at = Instant::now();
        match message.status {
            None => self.accept(message).map(Some),
            Some(status) => self.heed(status, &message).then_some(None),
        }
    }

    async fn pull(&mut self, heartbeat: Duration) -> Option<()> {
        let request = json!({
            "batch": self.batch, "max_bytes": 2 * self.client.max_payload(),
            "expires": (heartbeat * HEARTBEATS_IN_A_PULL).as_nanos() as u64, "idle_heartbeat": heartbeat.as_nanos() as u64,
        });
        let (subject, reply) = (
            format!("{}.CONSUMER.MSG.NEXT.{}", self.api_prefix, self.path),
            format!("{}.{}", self.inbox, self.pulls + 1),
        );
        self.client.publish_with_reply(subject, reply, request.to_string().into()).await.ok()?;
        (self.pulls, self.left_in_pull, self.heartbeat) = (self.pulls + 1, self.batch, heartbeat);
        self.heard_at = Instant::now();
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
        (self.received, self.position, self.left_in_pull) = (count, sequence, self.left_in_pull.saturating_sub(1));
        // An overwrite moves an unread object to the end, so neither test is enough alone.
        let is_last = pending == 0 && count >= self.backlog_at_start;
        match self.replay {
            Replay::Running if is_last => self.replay = Replay::Drained,
            Replay::Behind(_) if pending > 0 => self.replay = Replay::Running,
            _ => {}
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
                self.replay = Replay::Drained;
            }
            // Only a heartbeat tells how far the server has searched past the last match.
            self.position = number_in(message, header::NATS_LAST_STREAM).unwrap_or(self.position);
            return number_in(message, header::NATS_LAST_CONSUMER).is_none_or(|sent| sent == self.received);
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

fn number_in(message: &Message, name: header::HeaderName) -> Option<u64> {
    message.headers.as_ref()?.get(name)?.as_str().parse().ok()
}

impl Drop for Reader {
    fn drop(&mut self) {
        let (client, subject) = (self.client.clone(), format!("{}.CONSUMER.DELETE.{}", self.api_prefix, self.path));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { client.request(subject, Bytes::new()).await });
        }
    }
}
