//! What happened to an object, when, and why.

mod changes;
mod timeline;

use std::time::Duration;

use anyhow::Result;
use fleetwake_events::history;
use fleetwake_planner::key_title;
use fleetwake_runtime::log::{self, Item, Log, Start, Stream, StreamConsumer};
use fleetwake_schemas::Reference;
use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use self::timeline::Timeline;
pub use self::{
    changes::FieldChange,
    timeline::{Entry, What},
};
use crate::failure::Failure;

/// How long a follower holds an entry back, so that a decision which is recorded late still precedes its effects.
const SETTLING: Duration = Duration::from_millis(300);

/// An object's changes and the decisions about it, oldest first.
#[derive(Serialize, Deserialize, JsonSchema)]
pub struct History {
    #[schemars(with = "fleetwake_json::Value")]
    pub object: Reference,
    pub entries: Vec<Entry>,
}

/// Which part of history to read.
pub struct Reading {
    pub key: Reference,
    /// Earlier events are read too: the first change after this is a difference from one of them.
    pub since: Option<Timestamp>,
    pub shows_all: bool,
}

impl Reading {
    /// All entries so far.
    pub async fn read(self, log: &Log) -> Result<History> {
        let mut timeline = Timeline::new(self.since, self.shows_all);
        log.replay(Stream::History, vec![history::filter(self.key.hash())], |delivery| timeline.add(&delivery)).await?;
        if timeline.is_blank() {
            let title = key_title(&self.key);
            let absent =
                format!("history holds nothing of {title:?}: no watcher has seen it, or its entries have expired");
            return Err(Failure::not_found(absent).into());
        }
        Ok(History { object: self.key, entries: timeline.take() })
    }

    /// All entries so far as one batch, and then the new ones. It waits out an outage of NATS.
    pub async fn follow(&self, log: &Log) -> Result<BoxStream<'static, Result<Vec<Entry>>>> {
        let consumer = log.consume(Stream::History, vec![history::filter(self.key.hash())], Start::Beginning).await?;
        let next = |mut consumer: StreamConsumer| async move { Some((consumer.next().await, consumer)) };
        let (items, timeline) = (stream::unfold(consumer, next).boxed(), Timeline::new(self.since, self.shows_all));
        let follower = Follower { items, timeline, is_live: false };
        Ok(stream::unfold(follower, |mut it| async move { Some((it.batch().await, it)) }).boxed())
    }
}

struct Follower {
    items: BoxStream<'static, Result<Item, log::Error>>,
    timeline: Timeline,
    is_live: bool,
}

impl Follower {
    async fn batch(&mut self) -> Result<Vec<Entry>> {
        let (mut due, mut is_cut_off) = (None, false);
        loop {
            let item = match due {
                Some(due) => tokio::time::timeout_at(due, self.items.next()).await.ok().flatten(),
                None => self.items.next().await,
            };
            match item {
                Some(Ok(Item::Message(delivery))) => {
                    self.timeline.add(&delivery);
                    due = due.or(self.is_live.then(|| Instant::now() + SETTLING));
                }
                Some(Ok(Item::CaughtUp)) => (due, self.is_live) = (Some(Instant::now()), true),
                Some(Ok(Item::Restart)) => {}
                Some(Err(error @ log::Error::Unreachable(_))) => {
                    if !std::mem::replace(&mut is_cut_off, true) {
                        tracing::warn!("{error}; retrying");
                    }
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                Some(Err(error)) => return Err(error.into()),
                None => return Ok(self.timeline.take()),
            }
        }
    }
}
