//! Replaying a part of a stream and then following it.
//!
//! The client library's ordered consumer resumes after its last sequence, so after data loss it looks healthy and
//! receives nothing. A [`StreamConsumer`] starts again from the beginning whenever it may have missed something.

use async_nats::{HeaderMap, jetstream::consumer::DeliverPolicy};
use bytes::Bytes;
use fleetwake_engine::Trace;
use fleetwake_events::history::TRACE_HEADER;
use jiff::Timestamp;
use serde_json::Value;

use super::{
    Error, Log, Stream,
    reader::{BATCH, Reader},
};
use crate::telemetry::BEGAN_HEADER;

/// Where a stream consumer begins.
#[derive(Clone, Copy, Debug)]
pub enum Start {
    Beginning,
    /// With the last message of each subject.
    Latest,
}

/// What a stream consumer yields.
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

    /// The trace that it carries.
    pub fn trace(&self) -> Option<Trace> {
        Some(Trace { parent: self.header(TRACE_HEADER)?.to_owned(), began: self.header(BEGAN_HEADER)?.parse().ok()? })
    }
}

/// A reader of some subjects of one stream.
pub struct StreamConsumer {
    log: Log,
    stream: Stream,
    filters: Vec<String>,
    start: DeliverPolicy,
    /// When the stream was created, which tells it from a successor of the same name.
    created: Value,
    reader: Reader,
    backlog: Option<Backlog>,
}

/// A long replay, read one filter at a time. With several, NATS searches a whole block for each message that it sends.
#[derive(Clone, Copy)]
struct Backlog {
    filter: usize,
    /// The stream's last sequence at the start. What follows it is read with all filters, and so in order.
    end: u64,
    /// How many messages of the backlog remain, over all filters.
    left: u64,
}

/// The point in one stream up to which a reader has had all messages.
#[derive(Clone)]
pub struct Position {
    created: Value,
    sequence: u64,
}

impl Log {
    /// Hands each message that is stored by now to `visit`, one filter after another. `None` if that broke off.
    ///
    /// What is overwritten meanwhile is left out, so the reader has to [go on](Self::consume_after) from the result.
    pub async fn read_stored(
        &self,
        stream: Stream,
        filters: &[String],
        mut visit: impl FnMut(Delivery),
    ) -> Result<Option<Position>, Error> {
        let mut info = self.info(stream).await?;
        let sequence = last_sequence(&info);
        for filter in filters.chunks(1) {
            let mut reader = Reader::create(self, stream, filter, DeliverPolicy::All).await?;
            reader.cursor.horizon = sequence;
            loop {
                match reader.next().await {
                    Some(Item::Message(delivery)) if delivery.sequence <= sequence => visit(delivery),
                    Some(_) => break,
                    None => return Ok(None),
                }
            }
        }
        Ok(Some(Position { created: info["created"].take(), sequence }))
    }

    /// Like [`consume`](Self::consume), for a reader that has had all up to a position.
    pub async fn consume_after(
        &self,
        stream: Stream,
        filters: Vec<String>,
        Position { created, sequence }: Position,
    ) -> Result<StreamConsumer, Error> {
        let from = DeliverPolicy::ByStartSequence { start_sequence: sequence + 1 };
        let (log, reader) = (self.clone(), Reader::create(self, stream, &filters, from).await?);
        let mut consumer =
            StreamConsumer { log, stream, filters, start: DeliverPolicy::All, created, reader, backlog: None };
        consumer.reader.cursor.horizon = consumer.end_of_same_stream().await?.max(sequence);
        Ok(consumer)
    }

    /// Starts reading the subjects that match `filters`.
    ///
    /// Of the messages that are stored already, a filter's may come ahead of older ones of the filters that follow it.
    pub async fn consume(&self, stream: Stream, filters: Vec<String>, start: Start) -> Result<StreamConsumer, Error> {
        let mut info = self.info(stream).await?;
        let start = if matches!(start, Start::Latest) { DeliverPolicy::LastPerSubject } else { DeliverPolicy::All };
        let reader = Reader::create(self, stream, &filters, start).await?;
        let created = info["created"].take();
        let mut consumer = StreamConsumer { log: self.clone(), stream, filters, start, created, reader, backlog: None };
        consumer.split_if_long(last_sequence(&info)).await?;
        Ok(consumer)
    }

    /// Hands each message that is stored under `filters` to `visit`, each filter's in order.
    pub async fn replay(
        &self,
        stream: Stream,
        filters: Vec<String>,
        mut visit: impl FnMut(Delivery),
    ) -> Result<(), Error> {
        let mut consumer = self.consume(stream, filters, Start::Beginning).await?;
        loop {
            match consumer.next().await? {
                Item::Message(delivery) => visit(delivery),
                Item::CaughtUp => return Ok(()),
                Item::Restart => return Err(Error::Unreachable(format!("the replay of {} broke off", stream.name()))),
            }
        }
    }
}

impl StreamConsumer {
    /// The next item.
    pub async fn next(&mut self) -> Result<Item, Error> {
        while let Some(item) = self.reader.next().await {
            match (item, &mut self.backlog) {
                (item, None) => return Ok(item),
                (Item::Message(delivery), Some(backlog)) if delivery.sequence <= backlog.end => {
                    backlog.left = backlog.left.saturating_sub(1);
                    return Ok(Item::Message(Delivery { pending: backlog.left.max(delivery.pending), ..delivery }));
                }
                (_, &mut Some(backlog)) => self.turn_to(Backlog { filter: backlog.filter + 1, ..backlog }).await?,
            }
        }
        let end = self.end_of_same_stream().await?;
        tracing::info!(filters = ?self.filters, "a consumer of {} may have missed events; replaying", self.stream.name());
        (self.reader, self.backlog) = (self.reader_of(&self.filters, self.start).await?, None);
        self.split_if_long(end).await?;
        Ok(Item::Restart)
    }

    async fn split_if_long(&mut self, end: u64) -> Result<(), Error> {
        let left = self.reader.cursor.backlog_at_start;
        if self.filters.len() > 1 && left > BATCH {
            self.turn_to(Backlog { filter: 0, end, left }).await?;
        }
        Ok(())
    }

    /// Turns to one filter's backlog, and after the last to all that has come since.
    async fn turn_to(&mut self, backlog: Backlog) -> Result<(), Error> {
        let filter = self.filters.get(backlog.filter..=backlog.filter);
        let (mut reader, horizon) = match filter {
            Some(filter) => (self.reader_of(filter, self.start).await?, backlog.end),
            None => {
                let from = DeliverPolicy::ByStartSequence { start_sequence: backlog.end + 1 };
                // An object that was overwritten before its filter's turn is missing until this reader has come so far.
                (self.reader_of(&self.filters, from).await?, self.end_of_same_stream().await?)
            }
        };
        reader.cursor.horizon = horizon;
        (self.reader, self.backlog) = (reader, filter.map(|_| backlog));
        Ok(())
    }

    async fn reader_of(&self, filters: &[String], from: DeliverPolicy) -> Result<Reader, Error> {
        Reader::create(&self.log, self.stream, filters, from).await
    }

    async fn end_of_same_stream(&self) -> Result<u64, Error> {
        let info = self.log.info(self.stream).await?;
        if info["created"] == self.created { Ok(last_sequence(&info)) } else { Err(Error::Lost(self.stream.name())) }
    }
}

fn last_sequence(info: &Value) -> u64 {
    info["state"]["last_seq"].as_u64().unwrap_or_default()
}
