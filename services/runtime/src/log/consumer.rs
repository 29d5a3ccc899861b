//! Replaying a part of a stream and then following it.
//!
//! The client library's ordered consumer resumes after its last sequence, so after data loss it looks healthy and
//! receives nothing. A [`StreamConsumer`] starts again from the beginning whenever it may have missed something.

use async_nats::{HeaderMap, jetstream::consumer::DeliverPolicy};
use bytes::Bytes;
use fleetwake_engine::Trace;
use fleetwake_events::history::TRACE_HEADER;
use fleetwake_json::Value;
use jiff::Timestamp;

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
    /// The stream's end when this replay began. What follows it is read with all filters, and so in order.
    end: Position,
    reader: Reader,
    backlog: Option<Backlog>,
}

/// A long replay, read one filter at a time. With several, NATS searches a whole block for each message that it sends.
#[derive(Clone, Copy)]
struct Backlog {
    filter: usize,
    /// How many messages of the backlog remain, over all filters.
    left: u64,
}

/// The point in one stream up to which a reader has had all messages.
#[derive(Clone)]
pub struct Position {
    /// When the stream was created, which tells it from a successor of the same name.
    created: Value,
    pub(crate) sequence: u64,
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
        let end = self.end_of(stream).await?;
        for filter in filters.chunks(1) {
            let mut reader = Reader::create(self, stream, filter, DeliverPolicy::All, end.sequence).await?;
            loop {
                match reader.next().await {
                    Some(Item::Message(delivery)) if delivery.sequence <= end.sequence => visit(delivery),
                    Some(_) => break,
                    None => return Ok(None),
                }
            }
        }
        Ok(Some(end))
    }

    /// Like [`consume`](Self::consume), for a reader that has had all up to a position.
    pub async fn consume_after(
        &self,
        stream: Stream,
        filters: Vec<String>,
        end: Position,
    ) -> Result<StreamConsumer, Error> {
        let reader = self.reader_after(stream, &filters, &end).await?;
        Ok(StreamConsumer { log: self.clone(), stream, filters, start: DeliverPolicy::All, end, reader, backlog: None })
    }

    /// Starts reading the subjects that match `filters`.
    ///
    /// Of the messages that are stored already, a filter's may come ahead of older ones of the filters that follow it.
    pub async fn consume(&self, stream: Stream, filters: Vec<String>, start: Start) -> Result<StreamConsumer, Error> {
        let end = self.end_of(stream).await?;
        let start = if matches!(start, Start::Latest) { DeliverPolicy::LastPerSubject } else { DeliverPolicy::All };
        let reader = Reader::create(self, stream, &filters, start, 0).await?;
        let mut consumer = StreamConsumer { log: self.clone(), stream, filters, start, end, reader, backlog: None };
        consumer.split_if_long().await?;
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

    /// Reads on from a position. It has caught up only at the stream's present end, because an object that was
    /// overwritten before its filter's turn is missing until then.
    async fn reader_after(&self, stream: Stream, filters: &[String], position: &Position) -> Result<Reader, Error> {
        let from = DeliverPolicy::ByStartSequence { start_sequence: position.sequence + 1 };
        let mut reader = Reader::create(self, stream, filters, from, position.sequence).await?;
        reader.cursor.horizon = self.end_of_same(stream, position).await?.sequence.max(position.sequence);
        Ok(reader)
    }

    pub(crate) async fn end_of(&self, stream: Stream) -> Result<Position, Error> {
        let mut info = self.info(stream).await?;
        Ok(Position {
            sequence: info["state"]["last_seq"].as_u64().unwrap_or_default(),
            created: info["created"].take(),
        })
    }

    async fn end_of_same(&self, stream: Stream, earlier: &Position) -> Result<Position, Error> {
        Some(self.end_of(stream).await?).filter(|end| end.created == earlier.created).ok_or(Error::Lost(stream.name()))
    }
}

impl StreamConsumer {
    /// The next item.
    pub async fn next(&mut self) -> Result<Item, Error> {
        while let Some(item) = self.reader.next().await {
            match (item, &mut self.backlog) {
                (item, None) => return Ok(item),
                (Item::Message(delivery), Some(backlog)) if delivery.sequence <= self.end.sequence => {
                    backlog.left = backlog.left.saturating_sub(1);
                    return Ok(Item::Message(Delivery { pending: backlog.left.max(delivery.pending), ..delivery }));
                }
                (_, &mut Some(backlog)) => self.turn_to(Backlog { filter: backlog.filter + 1, ..backlog }).await?,
            }
        }
        let Self { log, stream, filters, start, .. } = &*self;
        let end = log.end_of_same(*stream, &self.end).await?;
        tracing::info!(?filters, "a consumer of {} may have missed events; replaying", stream.name());
        (self.reader, self.end, self.backlog) = (Reader::create(log, *stream, filters, *start, 0).await?, end, None);
        self.split_if_long().await?;
        Ok(Item::Restart)
    }

    async fn split_if_long(&mut self) -> Result<(), Error> {
        let left = self.reader.cursor.backlog_at_start;
        if self.filters.len() > 1 && left > BATCH {
            self.turn_to(Backlog { filter: 0, left }).await?;
        }
        Ok(())
    }

    /// Turns to one filter's backlog, and after the last to all that has come since.
    async fn turn_to(&mut self, backlog: Backlog) -> Result<(), Error> {
        let Self { log, stream, filters, start, end, .. } = &*self;
        let filter = filters.get(backlog.filter..=backlog.filter);
        let reader = match filter {
            Some(filter) => Reader::create(log, *stream, filter, *start, end.sequence).await?,
            None => log.reader_after(*stream, filters, end).await?,
        };
        (self.reader, self.backlog) = (reader, filter.map(|_| backlog));
        Ok(())
    }
}
