//! Sizing the streams. Every stream has a limit, for which NATS reserves space.
//!
//! At its own limit a stream still takes tombstones, and so can empty again. At the server's limit it takes nothing.
//! NATS does not say how much it has left, so a size is found by asking for half as much after each refusal.

use std::time::Duration;

use async_nats::jetstream::{self, ErrorCode};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_json::{Value, json};
use tokio::time::Instant;

use super::{Error, Log, Stream};

/// What the state stream starts with.
pub(super) const STATE_BYTES: i64 = 1 << 30;
const LEAST_BYTES: i64 = 64 << 10;
/// NATS chooses a stream's block size by its first limit. Below this one a block has 32 KB instead of 4 MiB, and a reader
/// that moves on to the next block searches all subjects.
const FIRST_BYTES: i64 = 128 << 10;
/// The limit that Fleetwake last gave a stream. Any other is an operator's, and stays.
const RESERVED: &str = "fleetwake.reserved";
/// A full stream refuses many messages at once, so one attempt to enlarge it counts for all within this time.
const GROWTH_PAUSE: Duration = Duration::from_secs(2);

/// When the state stream was last found full, and whether it grew then.
pub(super) type Growth = tokio::sync::Mutex<Option<(Instant, bool)>>;

fn halves(most: i64) -> impl Iterator<Item = i64> {
    std::iter::successors(Some(most), |bytes| Some(bytes / 2).filter(|half| *half >= LEAST_BYTES))
}

pub(super) fn is_out_of_space(error: &jetstream::Error) -> bool {
    let code = error.error_code();
    [ErrorCode::STORAGE_RESOURCES_EXCEEDED, ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED].contains(&code)
        // A cluster has one code for all that keeps it from placing a stream.
        || (code == ErrorCode::CLUSTER_NO_PEERS && error.to_string().contains("insufficient storage"))
}

/// A stream's limit, which is negative for none, and what it holds.
fn limit_and_use(info: &Value) -> (i64, i64) {
    (info["config"]["max_bytes"].as_i64().unwrap_or(-1), info["state"]["bytes"].as_i64().unwrap_or_default())
}

fn has_our_limit(info: &Value) -> bool {
    info["config"]["metadata"][RESERVED].as_str().and_then(|text| text.parse().ok()) == Some(limit_and_use(info).0)
}

impl Log {
    /// Creates a stream with as much of `bytes` as NATS has space for.
    ///
    /// A NATS cluster places a new stream by figures that may not show the last one yet. Once it has reserved too much,
    /// it refuses every update, even to a lower limit. So the space is asked for in an update, which is checked
    /// exactly.
    pub(super) async fn create_within(
        &self,
        stream: Stream,
        config: Value,
        bytes: i64,
    ) -> Result<Result<Value, jetstream::Error>, Error> {
        // The leases come first, and nothing would enlarge them later if the update were lost.
        if stream == Stream::Leases {
            return self.fit(stream, "STREAM.CREATE", config, halves(bytes)).await;
        }
        let created = self.fit(stream, "STREAM.CREATE", config, halves(FIRST_BYTES.min(bytes))).await?;
        let Ok(small) = &created else { return Ok(created) };
        Ok(self.fit(stream, "STREAM.UPDATE", small["config"].clone(), halves(bytes)).await?.or(created))
    }

    /// Creates or updates a stream with the first of these limits that NATS has space for.
    ///
    /// An update replaces all settings, so `config` is the server's own JSON. The library's `stream::Config` would drop
    /// those that it does not know, such as a newer server's.
    async fn fit(
        &self,
        stream: Stream,
        action: &str,
        mut config: Value,
        limits: impl IntoIterator<Item = i64>,
    ) -> Result<Result<Value, jetstream::Error>, Error> {
        let mut limits = limits.into_iter().peekable();
        loop {
            let limit = limits.next().unwrap_or(LEAST_BYTES);
            config["max_bytes"] = json!(limit);
            config["metadata"][RESERVED] = json!(limit.to_string());
            match self.call(stream, action, &config).await? {
                Err(error) if is_out_of_space(&error) && limits.peek().is_some() => {}
                answer => return Ok(answer),
            }
        }
    }

    /// Changes how much history is kept. It gets fewer bytes if NATS has no space for so many.
    pub async fn limit_history(&self, age: Duration, bytes: i64) -> Result<(), Error> {
        let mut info = self.info(Stream::History).await?;
        let least = limit_and_use(&info).0.clamp(LEAST_BYTES.min(bytes), bytes);
        let mut config = info["config"].take();
        config["max_age"] = json!(age.as_nanos() as u64);
        config["duplicate_window"] = json!(0);
        let limits = halves(bytes).take_while(|limit| *limit > least).chain([least]);
        let updated = self.fit(Stream::History, "STREAM.UPDATE", config, limits).await?;
        let (limit, _) = limit_and_use(&updated.map_err(|error| Error::Refused(error.to_string()))?);
        if limit < bytes {
            tracing::warn!("NATS has space for only {} KiB of history", limit >> 10);
        }
        Ok(())
    }

    /// Gives a limit to a state stream that has none.
    pub(super) async fn bound_state(&self) -> Result<(), Error> {
        let info = self.info(Stream::State).await?;
        let (limit, used) = limit_and_use(&info);
        if limit <= 0
            && let Err(error) = self.enlarge(info, used, STATE_BYTES).await?
        {
            tracing::warn!("{} has no limit, so it can fill NATS for good: {error}", Stream::State.name());
        }
        Ok(())
    }

    /// Doubles the limit of a full state stream, or comes as close as NATS allows. Returns whether it has grown.
    pub(super) async fn grow_state(&self) -> bool {
        let mut last = self.growth.lock().await;
        if let Some((_, has_grown)) = last.filter(|(at, _)| at.elapsed() < GROWTH_PAUSE) {
            return has_grown;
        }
        let has_grown = match self.info(Stream::State).await {
            Ok(info) if has_our_limit(&info) => {
                let (limit, _) = limit_and_use(&info);
                // A small stream must be able to take the largest event in one step.
                let more = limit.max(2 * self.client.max_payload() as i64);
                matches!(self.enlarge(info, limit, more).await, Ok(Ok(())))
            }
            _ => false,
        };
        last.insert((Instant::now(), has_grown)).1
    }

    /// Raises the state stream's limit, at the cost of history if nothing else is left.
    async fn enlarge(&self, state: Value, from: i64, by: i64) -> Result<Result<(), jetstream::Error>, Error> {
        // Shrinking another stream does not help when the account limits the size of each stream.
        let is_crowded = |error: &jetstream::Error| {
            is_out_of_space(error) && error.error_code() != ErrorCode::STREAM_MAX_STREAM_BYTES_EXCEEDED
        };
        loop {
            let limits = halves(by).map(move |more| from + more);
            match self.fit(Stream::State, "STREAM.UPDATE", state["config"].clone(), limits).await? {
                Err(error) if is_crowded(&error) && self.halve(Stream::History).await? => {}
                updated => {
                    return Ok(updated.map(|info| {
                        tracing::info!("{} may now hold {} KiB", Stream::State.name(), limit_and_use(&info).0 >> 10);
                    }));
                }
            }
        }
    }

    /// Deletes a subject's message if it is still the one at `sequence`, and leaves space for `bytes`. Says if it did.
    ///
    /// A single server counts the message that an overwrite replaces as free space. A replicated stream does not.
    pub(super) async fn vacate(&self, subject: &str, sequence: u64, bytes: usize) -> Result<bool, Error> {
        let last = self.last_message(Stream::State, subject).await?;
        let held = STANDARD.decode(last["data"].as_str().unwrap_or_default()).unwrap_or_default();
        if last["seq"] != sequence || held.len() < bytes {
            return Ok(false);
        }
        Ok(self.call(Stream::State, "STREAM.MSG.DELETE", &json!({"seq": sequence, "no_erase": true})).await?.is_ok())
    }

    /// Halves a stream's limit to free space for another. Only history may lose messages by that.
    pub(super) async fn halve(&self, stream: Stream) -> Result<bool, Error> {
        let Some(mut info) = self.find(stream).await? else { return Ok(false) };
        let (limit, used) = limit_and_use(&info);
        let can_spare = stream == Stream::History || (has_our_limit(&info) && used < limit / 4);
        if !can_spare || limit / 2 < LEAST_BYTES {
            return Ok(false);
        }
        let halved = self.fit(stream, "STREAM.UPDATE", info["config"].take(), [limit / 2]).await?;
        Ok(halved
            .inspect(|_| tracing::warn!("NATS is short of space, so {} now has {} KiB", stream.name(), limit >> 11))
            .is_ok())
    }
}
