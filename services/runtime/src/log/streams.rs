//! The three streams, and how they are created.

use std::time::Duration;

use async_nats::jetstream::{
    self, ErrorCode,
    response::Response,
    stream::{Config, DiscardPolicy},
};
use fleetwake_events::{envelope, history, subject};
use fleetwake_json::{Value, json};

use super::{Error, Log, space};

/// The subjects of the lease bucket.
pub(crate) const LEASES: &str = "$KV.fleetwake-leases.>";
const FORMAT: &str = "fleetwake.format";
const PARTITIONS: &str = "fleetwake.partitions";

type Metadata<'a> = &'a [(&'a str, &'a str)];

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
    /// Copies of each stream. `None` means three, or one where the server or the account allows no more.
    pub replicas: Option<u8>,
    pub history_age: Duration,
    /// History gets less where NATS has no space for so much.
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
        self.ensure_streams_with(&[], wanted).await
    }

    /// The same, with more metadata for a new state stream.
    pub(super) async fn ensure_streams_with(&self, extra: Metadata<'_>, wanted: Layout) -> Result<Layout, Error> {
        self.check_version()?;
        let found = self.find(Stream::State).await?;
        let layout = found.as_ref().map_or(Ok(wanted), |state| layout_of(state, wanted))?;
        if found.is_some() {
            self.bound_state().await?;
        }
        // The order matters: where space is short, each stream takes what those before it have left.
        self.ensure(Stream::Leases, layout, &[]).await?;
        let layout = layout_of(&self.ensure(Stream::State, layout, extra).await?, wanted)?;
        let history = &self.ensure(Stream::History, layout, &[]).await?["config"];
        Ok(Layout {
            history_age: history["max_age"].as_u64().map_or(layout.history_age, Duration::from_nanos),
            history_bytes: history["max_bytes"].as_i64().unwrap_or(layout.history_bytes),
            ..layout
        })
    }

    /// The number of partitions, without creating anything.
    pub async fn partitions(&self) -> Result<u16, Error> {
        Ok(layout_of(&self.info(Stream::State).await?, Layout::default())?.partitions)
    }

    pub(crate) async fn info(&self, stream: Stream) -> Result<Value, Error> {
        self.call(stream, "STREAM.INFO", &json!({})).await?.map_err(|error| self.unreachable(&error))
    }

    /// What JetStream says of the account: its limits, and how much of them is used.
    pub async fn account(&self) -> Result<Value, Error> {
        match self.jetstream.request("INFO", &json!({})).await.map_err(|error| self.unreachable(&error))? {
            Response::Ok(account) => Ok(account),
            Response::Err { error } => Err(Error::Refused(error.to_string())),
        }
    }

    /// What JetStream says of a stream, unless that is missing.
    pub async fn find(&self, stream: Stream) -> Result<Option<Value>, Error> {
        match self.info(stream).await {
            Err(Error::Lost(_)) => Ok(None),
            found => found.map(Some),
        }
    }

    async fn ensure(&self, stream: Stream, layout: Layout, extra: Metadata<'_>) -> Result<Value, Error> {
        if let Some(found) = self.find(stream).await? {
            return Ok(found);
        }
        let mut created = self.create(stream, layout, extra).await?;
        if created.as_ref().is_err_and(space::is_out_of_space)
            && self.find(stream).await?.is_none()
            && (self.halve(Stream::History).await? || self.halve(Stream::State).await?)
        {
            created = self.create(stream, layout, extra).await?;
        }
        match created {
            Ok(created) => {
                let number = |field: &str| created["config"][field].as_i64().unwrap_or_default();
                let (replicas, kib) = (number("num_replicas"), number("max_bytes") >> 10);
                tracing::info!(replicas, kib, "created the stream {}", stream.name());
                Ok(created)
            }
            // Another process may have created it first.
            Err(error) => {
                self.info(stream).await.map_err(|_| Error::Refused(format!("cannot create {}: {error}", stream.name())))
            }
        }
    }

    async fn create(
        &self,
        stream: Stream,
        layout: Layout,
        extra: Metadata<'_>,
    ) -> Result<Result<Value, jetstream::Error>, Error> {
        let create = |replicas| {
            let mut config = json!(config(stream, layout, replicas));
            extra.iter().for_each(|(key, value)| config["metadata"][*key] = json!(value));
            self.create_within(stream, config, wanted_bytes(stream, layout))
        };
        // The server that a client talks to may be a leaf node, so only JetStream can tell whether it is clustered.
        let allows_one = [ErrorCode::STREAM_REPLICAS_NOT_SUPPORTED, ErrorCode::NO_LIMITS];
        match create(layout.replicas.unwrap_or(3)).await? {
            Err(error) if layout.replicas.is_none() && allows_one.contains(&error.error_code()) => create(1).await,
            answer => Ok(answer),
        }
    }
}

fn wanted_bytes(stream: Stream, layout: Layout) -> i64 {
    match stream {
        Stream::State => space::STATE_BYTES,
        Stream::History => layout.history_bytes,
        // A key takes under 200 bytes: one for each service and partition, and thousands for members and replicas.
        Stream::Leases => (1024 + i64::from(layout.partitions)) << 10,
    }
}

pub(super) fn layout_of(state: &Value, wanted: Layout) -> Result<Layout, Error> {
    let recorded = |key: &str| state["config"]["metadata"][key].as_str().and_then(|text| text.parse::<u16>().ok());
    let name = Stream::State.name();
    match (recorded(FORMAT), recorded(PARTITIONS)) {
        (Some(format), Some(partitions @ 1..)) if u32::from(format) <= envelope::VERSION => {
            let replicas = state["config"]["num_replicas"].as_u64().and_then(|count| count.try_into().ok());
            Ok(Layout { partitions, replicas, ..wanted })
        }
        _ => Err(Error::Unusable(format!("the stream {name} was made by a newer Fleetwake, or by hand"))),
    }
}

/// All three are stored in files, the default. Memory would do for the leases, but many servers have no memory store.
fn config(stream: Stream, layout: Layout, replicas: u8) -> Config {
    let named = Config { name: stream.name().into(), num_replicas: replicas.into(), ..Config::default() };
    // When full it refuses new subjects. Discarding old ones would drop the only event of a quiet object.
    let latest =
        Config { max_messages_per_subject: 1, discard: DiscardPolicy::New, allow_message_ttl: true, ..named.clone() };
    match stream {
        Stream::State => {
            let metadata = [(FORMAT, envelope::VERSION), (PARTITIONS, layout.partitions.into())];
            let metadata = metadata.map(|(key, number)| (key.to_owned(), number.to_string())).into();
            Config { subjects: vec![subject::EVERYTHING.into()], metadata, ..latest }
        }
        Stream::History => Config { subjects: vec![history::EVERYTHING.into()], max_age: layout.history_age, ..named },
        Stream::Leases => {
            let subjects = vec![LEASES.into()];
            Config { subjects, allow_direct: true, allow_rollup: true, deny_delete: true, ..latest }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn streams_are_created_with_the_settings_of_the_log_format_and_no_others() {
        let state = json!({
            "subjects": ["fw.>"], "max_msgs_per_subject": 1, "discard": "new", "allow_msg_ttl": true,
            "metadata": {"fleetwake.format": envelope::VERSION.to_string(), "fleetwake.partitions": "16"},
        });
        let history = json!({"subjects": ["fwh.>"], "discard": "old", "max_age": 604_800_000_000_000_u64});
        let leases = json!({
            "subjects": ["$KV.fleetwake-leases.>"], "max_msgs_per_subject": 1, "discard": "new",
            "allow_msg_ttl": true, "allow_direct": true, "allow_rollup_hdrs": true, "deny_delete": true,
        });
        for (stream, mut wanted) in [(Stream::State, state), (Stream::History, history), (Stream::Leases, leases)] {
            (wanted["name"], wanted["num_replicas"]) = (json!(stream.name()), json!(3));
            (wanted["storage"], wanted["retention"]) = (json!("file"), json!("limits"));
            let mut sent = json!(config(stream, Layout::default(), 3));
            // NATS takes a zero or a null for a setting that was left out.
            sent.as_object_mut().unwrap().retain(|_, value| !value.is_null() && *value != 0);
            assert_eq!(sent, wanted);
        }
    }
}
