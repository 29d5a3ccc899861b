//! The three streams, and how they are created.

use std::time::Duration;

use fleetwake_events::{envelope, history, subject};
use serde_json::{Value, json};

use super::{Error, Log, owner::Identity};

/// One of Fleetwake's streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stream {
    /// The latest event of each object.
    State,
    /// Every event and decision, bounded by age and bytes.
    History,
    /// The KV bucket `fleetwake-leases`.
    Leases,
}

impl Stream {
    /// Its name in JetStream.
    pub fn name(self) -> &'static str {
        match self {
            Self::State => "FLEETWAKE_STATE",
            Self::History => "FLEETWAKE_HISTORY",
            Self::Leases => "KV_fleetwake-leases",
        }
    }
}

/// The shape of the streams.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    /// Fixed for the life of the state stream, since it is part of every subject.
    pub partitions: u16,
    /// Copies of each stream. `None` means three on a NATS cluster, and one on a single server.
    pub replicas: Option<u8>,
    pub history_age: Duration,
    pub history_bytes: i64,
}

impl Default for Layout {
    fn default() -> Self {
        Self { partitions: 16, replicas: None, history_age: Duration::from_secs(7 * 24 * 3600), history_bytes: 1 << 30 }
    }
}

impl Log {
    /// Creates the streams that are missing, in the wanted layout, and returns the layout that is then in force.
    /// They belong to no hub until one [opens](Self::open) them.
    pub async fn ensure_streams(&self, wanted: Layout) -> Result<Layout, Error> {
        self.ensure_streams_of(None, wanted).await
    }

    pub(super) async fn ensure_streams_of(&self, hub: Option<&Identity>, wanted: Layout) -> Result<Layout, Error> {
        self.check_version()?;
        let state = self.ensure(Stream::State, wanted, hub).await?;
        let layout = layout_of(&state, wanted)?;
        self.ensure(Stream::Leases, layout, None).await?;
        let history = &self.ensure(Stream::History, layout, None).await?["config"];
        Ok(Layout {
            history_age: history["max_age"].as_u64().map_or(layout.history_age, Duration::from_nanos),
            history_bytes: history["max_bytes"].as_i64().unwrap_or(layout.history_bytes),
            ..layout
        })
    }

    /// Changes how much history is kept.
    pub async fn limit_history(&self, age: Duration, bytes: i64) -> Result<(), Error> {
        let mut config = self.info(Stream::History).await?["config"].take();
        config["max_age"] = json!(age.as_nanos() as u64);
        config["max_bytes"] = json!(bytes);
        config["duplicate_window"] = json!(0);
        self.call(Stream::History, "STREAM.UPDATE", &config)
            .await?
            .map(drop)
            .map_err(|error| Error::Refused(error.to_string()))
    }

    /// The number of partitions, without creating anything.
    pub async fn partitions(&self) -> Result<u16, Error> {
        Ok(layout_of(&self.info(Stream::State).await?, Layout::default())?.partitions)
    }

    pub(crate) async fn info(&self, stream: Stream) -> Result<Value, Error> {
        self.call(stream, "STREAM.INFO", &json!({})).await?.map_err(|error| self.unreachable(&error))
    }

    async fn ensure(&self, stream: Stream, layout: Layout, hub: Option<&Identity>) -> Result<Value, Error> {
        match self.info(stream).await {
            Err(Error::Lost(_)) => {}
            found => return found,
        }
        let replicas = layout.replicas.unwrap_or(if self.client.server_info().cluster.is_some() { 3 } else { 1 });
        let mut config = config(stream, layout, replicas);
        hub.inspect(|hub| hub.record_in(&mut config));
        match self.call(stream, "STREAM.CREATE", &config).await? {
            Ok(created) => {
                tracing::info!(replicas, "created the stream {}", stream.name());
                Ok(created)
            }
            // Another process may have created it first.
            Err(error) => {
                self.info(stream).await.map_err(|_| Error::Refused(format!("cannot create {}: {error}", stream.name())))
            }
        }
    }
}

pub(super) fn layout_of(state: &Value, wanted: Layout) -> Result<Layout, Error> {
    let recorded = |key: &str| state["config"]["metadata"][key].as_str().and_then(|text| text.parse::<u16>().ok());
    match (recorded("fleetwake.format"), recorded("fleetwake.partitions")) {
        (Some(format), Some(partitions @ 1..)) if u32::from(format) <= envelope::VERSION => {
            let replicas = state["config"]["num_replicas"].as_u64().and_then(|count| count.try_into().ok());
            Ok(Layout { partitions, replicas, ..wanted })
        }
        _ => Err(Error::Unusable(format!(
            "the stream {} was made by a newer Fleetwake, or by hand",
            Stream::State.name()
        ))),
    }
}

fn config(stream: Stream, layout: Layout, replicas: u8) -> Value {
    let mut config = match stream {
        // When full it refuses new subjects. Discarding old ones would drop the only event of a quiet object.
        Stream::State => json!({
            "subjects": [subject::EVERYTHING], "storage": "file", "max_msgs_per_subject": 1, "discard": "new", "allow_msg_ttl": true,
            "metadata": {"fleetwake.format": envelope::VERSION.to_string(), "fleetwake.partitions": layout.partitions.to_string()},
        }),
        Stream::History => json!({
            "subjects": [history::EVERYTHING], "storage": "file", "discard": "old",
            "max_age": layout.history_age.as_nanos() as u64, "max_bytes": layout.history_bytes,
        }),
        // A lease is worth nothing after the servers have restarted.
        Stream::Leases => json!({
            "subjects": [crate::lease::EVERYTHING], "storage": "memory", "max_msgs_per_subject": 1, "discard": "new",
            "allow_msg_ttl": true, "allow_direct": true, "allow_rollup_hdrs": true, "deny_delete": true,
        }),
    };
    config["name"] = json!(stream.name());
    config["num_replicas"] = json!(replicas);
    config
}
