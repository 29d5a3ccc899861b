//! The connection to NATS, and publishing to its streams.

mod consumer;
mod outbox;
mod owner;
mod reader;
pub mod report;
mod space;
mod streams;

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use async_nats::{
    ConnectOptions, HeaderMap, ServerAddr, Subscriber,
    jetstream::{
        self, ErrorCode,
        context::{RequestError, RequestErrorKind},
        publish::PublishAck,
        response::Response,
    },
};
use base64::{Engine, engine::general_purpose::STANDARD};
use bytes::Bytes;
use fleetwake_events::subject;
use fleetwake_json::{Value, json};
use fleetwake_schemas::names;
use futures::StreamExt;
use parking_lot::Mutex;
use percent_encoding::percent_decode_str;
use tokio::sync::watch;

pub use self::{
    consumer::{Delivery, Item, Position, Start, StreamConsumer},
    streams::{Layout, Stream},
};
pub(crate) use self::{outbox::Outbox, streams::LEASES};
use crate::causes::with_causes;

/// The oldest server with per-message TTLs and without the known authorization flaws.
const OLDEST_SERVER: (i64, i64, i64) = (2, 12, 6);
const LOCAL_API: &str = "$JS.API";
const REQUEST_DEADLINE: Duration = Duration::from_secs(5);
/// The bytes of the payload limit that are left for headers.
const HEADER_ALLOWANCE: usize = 1024;
/// A replicated stream has the second code for a race with a message that is still in flight.
const RACED: [ErrorCode; 2] = [ErrorCode::STREAM_WRONG_LAST_SEQUENCE, ErrorCode::STREAM_WRONG_LAST_SEQUENCE_CONSTANT];

/// How to reach NATS.
#[derive(Clone, Default)]
pub struct Access {
    /// One or more URLs, separated by commas.
    pub url: String,
    /// The JetStream domain, if it is not that of the server at `url`.
    pub domain: Option<String>,
    pub credentials_file: Option<PathBuf>,
    pub nkey_seed: Option<String>,
    pub token: Option<String>,
    pub user_and_password: Option<(String, String)>,
    pub ca_file: Option<PathBuf>,
    pub certificate_and_key_files: Option<(PathBuf, PathBuf)>,
}

impl fmt::Display for Access {
    /// The addresses, without the credentials that a URL may hold.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Ok(servers) = self.servers() else { return f.write_str("an invalid URL") };
        let hosts: Vec<_> = servers.iter().map(|server| format!("{}:{}", server.host(), server.port())).collect();
        f.write_str(&hosts.join(","))
    }
}

impl Access {
    /// The same servers, with a password in place of this user's credentials.
    pub(crate) fn as_user(&self, user: &str, password: &str) -> Self {
        let user_and_password = Some((user.to_owned(), password.to_owned()));
        Self { user_and_password, credentials_file: None, nkey_seed: None, token: None, ..self.clone() }
    }

    /// Connects once, with the options that `tune` adds. From then on the client reconnects by itself.
    pub(crate) async fn connect(
        &self,
        tune: impl FnOnce(ConnectOptions) -> ConnectOptions,
    ) -> Result<async_nats::Client, Error> {
        crate::crypto::install();
        let servers = self.servers()?;
        let options = self.options(&servers[0]).await?.name("fleetwake").ping_interval(Duration::from_secs(5));
        let unreachable = |error| Error::Unreachable(format!("cannot reach NATS at {self}: {}", with_causes(&error)));
        tune(options).connect(servers).await.map_err(unreachable)
    }

    fn servers(&self) -> Result<Vec<ServerAddr>, Error> {
        let invalid = |_| Error::Unusable("the NATS URL is not of the form nats://HOST:PORT[,...]".into());
        self.url.split(',').map(|url| url.trim().parse().map_err(invalid)).collect()
    }

    async fn options(&self, first: &ServerAddr) -> Result<ConnectOptions, Error> {
        let mut options = ConnectOptions::new();
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let in_url = (first.username().map(decoded), first.password().map(decoded));
        options = match (&self.user_and_password, &self.token, in_url) {
            (Some((user, password)), ..) => options.user_and_password(user.clone(), password.clone()),
            (_, Some(token), ..) => options.token(token.clone()),
            (.., (Some(user), Some(password))) => options.user_and_password(user, password),
            (.., (Some(token), None)) => options.token(token),
            _ => options,
        };
        // With an inbox under its own name, a user can be kept from reading the replies to others.
        if let Some((user, _)) = self.user_and_password.as_ref().filter(|(user, _)| names::is_dns_label(user)) {
            options = options.custom_inbox_prefix(format!("_INBOX.{user}"));
        }
        if let Some(path) = &self.credentials_file {
            let unreadable =
                |error| Error::Unusable(format!("cannot use the NATS credentials in {}: {error}", path.display()));
            options = options.credentials_file(path).await.map_err(unreadable)?;
        }
        if let Some(seed) = &self.nkey_seed {
            options = options.nkey(seed.trim().to_owned());
        }
        if let Some(path) = &self.ca_file {
            options = options.add_root_certificates(path.clone()).require_tls(true);
        }
        if let Some((certificate, key)) = &self.certificate_and_key_files {
            options = options.add_client_certificate(certificate.clone(), key.clone()).require_tls(true);
        }
        Ok(options)
    }
}

/// The pause before a service tries NATS again.
pub(crate) fn reconnect_delay(tries: usize) -> Duration {
    Duration::from_millis(50 * tries.min(20) as u64)
}

/// A failed request to NATS.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// Trying again cannot help.
    #[error("{0}")]
    Unusable(String),
    /// The log is another hub's. Trying again cannot help either.
    #[error("{0}")]
    Foreign(String),
    #[error("{0}")]
    Unreachable(String),
    /// The stream is gone, or is not the one that was there before.
    #[error("the stream {0} is missing or was replaced; `fleetwake init` creates it")]
    Lost(&'static str),
    /// The subject's last message is not the expected one.
    #[error("another publisher came first")]
    Raced,
    /// For example, the stream is full.
    #[error("NATS refused: {0}")]
    Refused(String),
}

impl Error {
    pub(crate) fn panicked() -> Self {
        Self::Unusable("a task panicked, so its work would stay undone; the log says where".into())
    }
}

/// One connection to NATS, which reconnects by itself.
#[derive(Clone)]
pub struct Log {
    client: async_nats::Client,
    jetstream: jetstream::Context,
    /// What the subjects of the JetStream API start with.
    api_prefix: Arc<str>,
    address: Arc<str>,
    interruptions: watch::Receiver<()>,
    /// The hub that this connection was last opened for.
    hub: Arc<Mutex<Option<owner::Identity>>>,
    growth: Arc<space::Growth>,
}

/// A message for a stream.
#[derive(Default)]
pub struct Publication {
    pub subject: String,
    pub payload: Bytes,
    pub headers: HeaderMap,
    /// Stores it only if this is the sequence of the subject's last message; 0 for none.
    pub after: Option<u64>,
    /// Removes it after this long.
    pub ttl: Option<Duration>,
    /// Whether the message at `after` may be deleted first, if the state stream is full. The subject stays empty if
    /// another publisher takes the freed space.
    pub may_vacate: bool,
}

impl Publication {
    /// A message without conditions.
    pub fn new(subject: impl ToString, payload: impl Into<Bytes>) -> Self {
        Self { subject: subject.to_string(), payload: payload.into(), ..Self::default() }
    }
}

impl Log {
    /// Connects once. A server that is too old is refused by name.
    pub async fn connect(access: &Access) -> Result<Self, Error> {
        let (interrupt, interruptions) = watch::channel(());
        let tune = |options: ConnectOptions| {
            let options = options.request_timeout(Some(REQUEST_DEADLINE)).event_callback(move |event| {
                if matches!(event, async_nats::Event::Disconnected | async_nats::Event::SlowConsumer(_)) {
                    interrupt.send_replace(());
                }
                std::future::ready(())
            });
            options.reconnect_delay_callback(reconnect_delay)
        };
        let client = access.connect(tune).await?;
        let api_prefix = access.domain.as_ref().map_or(LOCAL_API.to_owned(), |domain| format!("$JS.{domain}.API"));
        let log = Self {
            jetstream: jetstream::with_prefix(client.clone(), &api_prefix),
            api_prefix: api_prefix.into(),
            client,
            address: access.to_string().into(),
            interruptions,
            hub: Arc::default(),
            growth: Arc::default(),
        };
        log.check_version()?;
        Ok(log)
    }

    fn check_version(&self) -> Result<(), Error> {
        let ((major, minor, patch), version) = (OLDEST_SERVER, self.client.server_info().version);
        if self.client.is_server_compatible(major, minor, patch) {
            return Ok(());
        }
        let needed = format!("Fleetwake needs {major}.{minor}.{patch} or later");
        Err(Error::Unusable(format!("{} runs nats-server {version}; {needed}", self.address)))
    }

    /// The plain NATS client.
    pub fn client(&self) -> &async_nats::Client {
        &self.client
    }

    /// Subscribes to a subject that no stream stores.
    pub async fn subscribe(&self, subject: String) -> Result<Subscriber, Error> {
        self.client.subscribe(subject).await.map_err(|error| Error::Unreachable(error.to_string()))
    }

    /// Replies to each of these requests, and never returns.
    pub(crate) async fn answer<Never>(&self, requests: &mut Subscriber, answer: impl Fn() -> Vec<u8>) -> Never {
        while let Some(request) = requests.next().await {
            if let Some(reply) = request.reply {
                let _ = self.client.publish(reply, answer().into()).await;
            }
        }
        std::future::pending().await
    }

    /// The largest event that fits in a message.
    pub fn max_event_bytes(&self) -> usize {
        self.client.max_payload().saturating_sub(HEADER_ALLOWANCE)
    }

    /// Ends at the next break of the connection, after which anything may have been lost.
    pub(crate) fn interrupted(&self) -> impl Future<Output = ()> + use<> {
        let mut interruptions = self.interruptions.clone();
        interruptions.mark_unchanged();
        async move { drop(interruptions.changed().await) }
    }

    /// Stores a message and returns its sequence.
    pub async fn publish(&self, publication: Publication) -> Result<u64, Error> {
        let Publication { subject, payload, mut headers, after, ttl, may_vacate } = publication;
        if let Some(ttl) = ttl {
            headers.insert(async_nats::header::NATS_MESSAGE_TTL, ttl.as_secs().max(1).to_string());
        }
        // A link between domains does not carry a bucket's own subjects.
        let subject = match subject.starts_with("$KV.") && &*self.api_prefix != LOCAL_API {
            true => async_nats::Subject::from(format!("{}.{subject}", self.api_prefix)),
            false => subject.into(),
        };
        let send = |after: Option<u64>| {
            let mut headers = headers.clone();
            if let Some(sequence) = after {
                headers.insert(async_nats::header::NATS_EXPECTED_LAST_SUBJECT_SEQUENCE, sequence.to_string());
            }
            let reply = self.client.request_with_headers(subject.clone(), headers, payload.clone());
            async move {
                let reply = reply.await.map_err(|error| self.unreachable(&error))?;
                serde_json::from_slice::<Response<PublishAck>>(&reply.payload).map_err(|error| self.unreachable(&error))
            }
        };
        let is_state = subject.starts_with(subject::EVERYTHING.trim_end_matches('>'));
        let is_full = |answer: &Response<PublishAck>| {
            is_state
                && matches!(answer, Response::Err { error } if error.error_code() == ErrorCode::STREAM_STORE_FAILED)
        };
        let mut answer = send(after).await?;
        if is_full(&answer) && self.grow_state().await {
            answer = send(after).await?;
        }
        if let Some(sequence) = after.filter(|_| may_vacate && is_full(&answer))
            && self.vacate(&subject, sequence, payload.len()).await?
        {
            answer = send(Some(0)).await?;
        }
        match answer {
            Response::Ok(stored) => Ok(stored.sequence),
            Response::Err { error } if RACED.contains(&error.error_code()) => Err(Error::Raced),
            Response::Err { error } => Err(Error::Refused(error.to_string())),
        }
    }

    /// The sequence of a subject's last message, from the stream's leader; 0 for none.
    pub async fn last_sequence(&self, stream: Stream, subject: &str) -> Result<u64, Error> {
        Ok(self.last_message(stream, subject).await?["seq"].as_u64().unwrap_or_default())
    }

    /// The payload of a subject's last message in the state stream, and its age by the server's clock.
    pub async fn last_with_age(&self, subject: &str) -> Result<Option<(Vec<u8>, Duration)>, Error> {
        let (message, info) = (self.last_message(Stream::State, subject).await?, self.info(Stream::State).await?);
        let [stored, now] = [&message["time"], &info["ts"]].map(|time| time.as_str()?.parse::<jiff::Timestamp>().ok());
        let age = stored.zip(now).and_then(|(stored, now)| Duration::try_from(now.duration_since(stored)).ok());
        Ok(message["data"].as_str().and_then(|data| STANDARD.decode(data).ok()).zip(age))
    }

    /// A subject's last message, or null.
    async fn last_message(&self, stream: Stream, subject: &str) -> Result<Value, Error> {
        match self.call(stream, "STREAM.MSG.GET", &json!({"last_by_subj": subject})).await? {
            Ok(mut found) => Ok(found["message"].take()),
            Err(error) if error.error_code() == ErrorCode::NO_MESSAGE_FOUND => Ok(Value::Null),
            Err(error) => Err(Error::Refused(error.to_string())),
        }
    }

    /// Like [`call`](Self::call), where any refusal is an error.
    async fn demand(&self, stream: Stream, action: &str, request: &Value) -> Result<Value, Error> {
        self.call(stream, action, request).await?.map_err(|error| Error::Refused(error.to_string()))
    }

    /// Calls the JetStream API about a stream.
    async fn call(
        &self,
        stream: Stream,
        action: &str,
        request: &Value,
    ) -> Result<Result<Value, jetstream::Error>, Error> {
        if self.client.connection_state() != async_nats::connection::State::Connected {
            return Err(Error::Unreachable(format!("cannot reach NATS at {}: the connection is down", self.address)));
        }
        let answer = self.jetstream.request(format!("{action}.{}", stream.name()), request).await;
        let unanswered = |error: RequestError| match error.kind() {
            RequestErrorKind::NoResponders => Error::Unreachable(format!(
                "JetStream at {} does not answer on {}; is it enabled, and is --nats-domain the domain that it is in?",
                self.address, self.api_prefix
            )),
            _ => self.unreachable(&error),
        };
        match answer.map_err(unanswered)? {
            Response::Err { error } if error.error_code() == ErrorCode::STREAM_NOT_FOUND => {
                Err(Error::Lost(stream.name()))
            }
            Response::Err { error } => Ok(Err(error)),
            Response::Ok(answer) => Ok(Ok(answer)),
        }
    }

    fn unreachable(&self, cause: &dyn std::error::Error) -> Error {
        Error::Unreachable(format!("JetStream at {} does not answer: {}", self.address, with_causes(cause)))
    }
}
