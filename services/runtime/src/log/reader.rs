//! One ephemeral pull consumer without acks, which knows when it may have missed something.

use std::{ops::ControlFlow, time::Duration};

use async_nats::{
    Message, StatusCode, Subscriber, header,
    jetstream::{
        self,
        consumer::{AckPolicy, Config, DeliverPolicy, pull::BatchConfig},
    },
};
use bytes::Bytes;
use fleetwake_json::json;
use futures::StreamExt;
use jiff::Timestamp;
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
    log: Log,
    /// `STREAM.CONSUMER`, as the API's subjects end.
    path: String,
    /// How many messages a pull may ask for, which a server can limit.
    batch: u64,
    inbox: String,
    messages: Subscriber,
    pulls: u64,
    left_in_pull: u64,
    heartbeat: Duration,
    pub cursor: Cursor,
}

/// How far a consumer has come, and whether it can still be trusted.
pub(super) struct Cursor {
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
    /// The consumer's server has no more messages.
    Drained,
    /// The server has no more messages, but the position has been short of the horizon since this moment.
    Behind(Instant),
    Ended,
    Broken,
}

impl Reader {
    pub(super) async fn create(
        log: &Log,
        stream: Stream,
        filters: &[String],
        from: DeliverPolicy,
        horizon: u64,
    ) -> Result<Self, Error> {
        // Subscribing first gives the other servers of a cluster time to learn of the inbox.
        let inbox = log.client.new_inbox();
        let messages = log.client.subscribe(format!("{inbox}.*")).await.map_err(|error| log.unreachable(&error))?;
        let config = Config {
            deliver_policy: from,
            filter_subjects: filters.to_vec(),
            ack_policy: AckPolicy::None,
            num_replicas: 1,
            memory_storage: true,
            inactive_threshold: CONSUMER_LIFE,
            ..Config::default()
        };
        let request = json!({"stream_name": stream.name(), "config": config});
        let info = log.call(stream, "CONSUMER.CREATE", &request).await?.map_err(|error| log.unreachable(&error))?;
        Ok(Self {
            log: log.clone(),
            path: format!("{}.{}", stream.name(), info["name"].as_str().unwrap_or_default()),
            batch: info["config"]["max_batch"].as_u64().filter(|most| *most > 0).unwrap_or(BATCH).min(BATCH),
            inbox,
            messages,
            pulls: 0,
            left_in_pull: 0,
            heartbeat: HEARTBEAT,
            cursor: Cursor { horizon, ..Cursor::new(info["num_pending"].as_u64().unwrap_or_default()) },
        })
    }

    /// The next item, or `None` from the moment that something may have been missed.
    pub(super) async fn next(&mut self) -> Option<Item> {
        loop {
            let heartbeat = match self.cursor.step() {
                ControlFlow::Continue(heartbeat) => heartbeat,
                ControlFlow::Break(item) => return item,
            };
            match self.receive(heartbeat).await {
                Some(Some(delivery)) => return Some(Item::Message(delivery)),
                Some(None) => {}
                None => self.cursor.replay = Replay::Broken,
            }
        }
    }

    async fn receive(&mut self, heartbeat: Duration) -> Option<Option<Delivery>> {
        if self.left_in_pull == 0 || heartbeat < self.heartbeat {
            self.pull(heartbeat).await?;
        }
        let message = self.cursor.listen(self.messages.next()).await??;
        match message.status {
            None => self.accept(message).map(Some),
            Some(status) => self.heed(status, &message).then_some(None),
        }
    }

    async fn pull(&mut self, heartbeat: Duration) -> Option<()> {
        let request = json!(BatchConfig {
            batch: self.batch as usize,
            max_bytes: 2 * self.log.client.max_payload(),
            expires: Some(heartbeat * HEARTBEATS_IN_A_PULL),
            idle_heartbeat: heartbeat,
            ..BatchConfig::default()
        });
        let subject = format!("{}.CONSUMER.MSG.NEXT.{}", self.log.api_prefix, self.path);
        let reply = format!("{}.{}", self.inbox, self.pulls + 1);
        self.log.client.publish_with_reply(subject, reply, request.to_string().into()).await.ok()?;
        (self.pulls, self.left_in_pull, self.heartbeat) = (self.pulls + 1, self.batch, heartbeat);
        self.cursor.heard_at = Instant::now();
        Some(())
    }

    fn accept(&mut self, message: Message) -> Option<Delivery> {
        let message = jetstream::Message { message, context: self.log.jetstream.clone() };
        let jetstream::message::Info { consumer_sequence, stream_sequence: sequence, pending, published, .. } =
            message.info().ok()?;
        let stored_at = Timestamp::from_nanosecond(published.unix_timestamp_nanos()).ok()?;
        self.left_in_pull = self.left_in_pull.saturating_sub(1);
        let Message { subject, payload, headers, .. } = message.message;
        let delivery = Delivery { subject, payload, headers, sequence, stored_at, pending };
        self.cursor.delivered(consumer_sequence, sequence, pending).then_some(delivery)
    }

    /// Handles a status message from the server, and returns whether the consumer can still be trusted.
    fn heed(&mut self, status: StatusCode, message: &Message) -> bool {
        if status == StatusCode::IDLE_HEARTBEAT {
            let number = |name| message.headers.as_ref()?.get(name)?.as_str().parse().ok();
            return self.cursor.idle(number(header::NATS_LAST_CONSUMER), number(header::NATS_LAST_STREAM));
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

impl Cursor {
    fn new(backlog_at_start: u64) -> Self {
        let replay = if backlog_at_start == 0 { Replay::Drained } else { Replay::Running };
        Self { received: 0, backlog_at_start, horizon: 0, position: 0, replay, heard_at: Instant::now() }
    }

    /// Either what the reader yields now, or the heartbeat with which it goes on listening.
    fn step(&mut self) -> ControlFlow<Option<Item>, Duration> {
        match self.replay {
            Replay::Drained | Replay::Behind(_) if self.position >= self.horizon => {
                self.replay = Replay::Ended;
                ControlFlow::Break(Some(Item::CaughtUp))
            }
            Replay::Drained => {
                self.replay = Replay::Behind(Instant::now());
                ControlFlow::Continue(QUICK_HEARTBEAT)
            }
            Replay::Behind(since) if since.elapsed() < SILENCE => ControlFlow::Continue(QUICK_HEARTBEAT),
            Replay::Behind(_) | Replay::Broken => ControlFlow::Break(None),
            Replay::Running | Replay::Ended => ControlFlow::Continue(HEARTBEAT),
        }
    }

    /// Waits for the server's next message, unless it has been silent for too long.
    async fn listen<T>(&mut self, message: impl Future<Output = T>) -> Option<T> {
        tokio::time::timeout_at(self.heard_at + SILENCE, message).await.ok().inspect(|_| self.heard_at = Instant::now())
    }

    /// Takes in the consumer's `count`th message. Returns whether none is missing before it.
    fn delivered(&mut self, count: u64, sequence: u64, pending: u64) -> bool {
        if count != self.received + 1 {
            return false;
        }
        (self.received, self.position) = (count, sequence);
        // An overwrite moves an unread object to the end, so neither test is enough alone.
        let is_last = pending == 0 && count >= self.backlog_at_start;
        match self.replay {
            Replay::Running if is_last => self.replay = Replay::Drained,
            Replay::Behind(_) if pending > 0 => self.replay = Replay::Running,
            _ => {}
        }
        true
    }

    /// Takes in a heartbeat. Returns whether all that the server has `sent` has arrived.
    fn idle(&mut self, sent: Option<u64>, searched_to: Option<u64>) -> bool {
        if self.replay == Replay::Running {
            self.replay = Replay::Drained;
        }
        // Only a heartbeat tells how far the server has searched past the last match.
        self.position = searched_to.unwrap_or(self.position);
        sent.is_none_or(|sent| sent == self.received)
    }
}

impl Drop for Reader {
    fn drop(&mut self) {
        let (log, path) = (&self.log, &self.path);
        let (client, subject) = (log.client.clone(), format!("{}.CONSUMER.DELETE.{path}", log.api_prefix));
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { client.request(subject, Bytes::new()).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{sleep, timeout};

    use super::*;

    fn state(cursor: &mut Cursor) -> &'static str {
        match cursor.step() {
            ControlFlow::Continue(HEARTBEAT) => "reading",
            ControlFlow::Continue(_) => "behind",
            ControlFlow::Break(Some(_)) => "caught up",
            ControlFlow::Break(None) => "broken",
        }
    }

    #[test]
    fn gap_in_the_consumers_sequence_is_a_loss_and_one_in_the_streams_is_not() {
        for (count, is_sound) in [(2, true), (3, false), (1, false)] {
            let mut cursor = Cursor::new(0);
            assert!(cursor.delivered(1, 10, 0));
            assert_eq!(cursor.delivered(count, 50, 0), is_sound, "message {count}");
        }
    }

    #[test]
    fn heartbeat_shows_that_the_last_message_was_lost_or_that_the_consumer_started_again() {
        for (sent, is_sound) in [(Some(1), true), (None, true), (Some(2), false), (Some(0), false)] {
            let mut cursor = Cursor::new(0);
            assert!(cursor.delivered(1, 10, 0));
            assert_eq!(cursor.idle(sent, Some(20)), is_sound, "{sent:?}");
        }
    }

    #[test]
    fn replay_ends_once_when_the_whole_backlog_has_come_and_nothing_is_pending() {
        let mut cursor = Cursor::new(2);
        for (count, pending, wanted) in [(1, 0, "reading"), (2, 1, "reading"), (3, 0, "caught up"), (4, 0, "reading")] {
            assert!(cursor.delivered(count, count, pending));
            assert_eq!(state(&mut cursor), wanted, "message {count}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn server_that_is_behind_the_leader_is_waited_for_but_not_for_ever() {
        for (seconds, searched_to, wanted) in [(7, 8, "behind"), (7, 9, "caught up"), (8, 8, "broken")] {
            let mut cursor = Cursor { horizon: 9, ..Cursor::new(0) };
            assert_eq!(state(&mut cursor), "behind");
            sleep(Duration::from_secs(seconds)).await;
            assert!(cursor.idle(Some(0), Some(searched_to)));
            assert_eq!(state(&mut cursor), wanted);
        }
    }

    #[tokio::test(start_paused = true)]
    async fn late_heartbeats_are_borne_and_silence_counts_from_the_last_even_if_the_wait_is_interrupted() {
        let mut cursor = Cursor::new(0);
        for _ in 0..5 {
            assert!(cursor.listen(sleep(HEARTBEAT * 3)).await.is_some());
        }
        let last = Instant::now();
        assert!(timeout(HEARTBEAT, cursor.listen(sleep(SILENCE * 9))).await.is_err());
        assert_eq!((cursor.listen(sleep(SILENCE * 9)).await, last.elapsed()), (None, SILENCE));
    }
}
