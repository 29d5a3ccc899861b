//! A hub's keys in etcd, through etcd's JSON gateway.

use anyhow::{Context, Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_json::{Value, json};
use fleetwake_runtime::api::Api;
use fleetwake_schemas::json::Untyped;

use super::{config::Store, pki, secrets::Data};

/// A page must fit in memory even if every object in it is as large as etcd allows.
const PAGE: usize = 100;

pub struct Etcd {
    api: Api,
    prefix: String,
}

/// A key without the hub's prefix, and what it holds.
pub(super) struct Entry {
    pub key: String,
    /// In base64.
    pub value: String,
    /// Whether etcd will delete it by itself, as it does Events.
    pub expires: bool,
}

/// The keys from one up to, but not including, another.
pub(super) type Range<'a> = (&'a str, &'a str);
/// `0` is the character after `/`.
pub(super) const EVERYTHING: Range<'static> = ("/", "0");

impl Etcd {
    /// Takes the first member that can serve a read.
    pub(super) async fn connect(store: &Store, certificate: &Data) -> Result<Self> {
        let mut failure = anyhow!("it has no address");
        for url in &store.urls {
            let etcd = Self { api: pki::client(url, certificate).await?, prefix: store.prefix.clone() };
            match etcd.revision().await {
                Ok(_) => return Ok(etcd),
                Err(error) => failure = error,
            }
        }
        Err(failure.context("no member of etcd answers"))
    }

    fn key(&self, key: &str) -> String {
        STANDARD.encode(format!("{}{key}", self.prefix))
    }

    fn range(&self, (from, to): Range) -> Value {
        json!({"key": self.key(from), "range_end": self.key(to)})
    }

    pub(super) async fn revision(&self) -> Result<i64> {
        let answer = self.api.post("/v3/kv/range", &json!({"key": self.key("/")})).await?;
        answer["header"]["revision"].as_str().and_then(|text| text.parse().ok()).context("etcd names no revision")
    }

    /// The first entries of a range as they were at `revision`. An empty page is the last.
    pub(super) async fn page(&self, range: Range<'_>, revision: i64) -> Result<Vec<Entry>> {
        let mut request = self.range(range);
        (request["revision"], request["limit"]) = (revision.into(), PAGE.into());
        let entry = |stored: &Value| {
            let key = String::from_utf8(STANDARD.decode(stored["key"].as_str()?).ok()?).ok()?;
            Some(Entry {
                key: key.strip_prefix(&self.prefix)?.to_owned(),
                value: stored["value"].as_str().unwrap_or_default().to_owned(),
                expires: stored["lease"].as_str().is_some_and(|lease| lease != "0"),
            })
        };
        let answer = self.api.post("/v3/kv/range", &request).await?;
        answer["kvs"].items().iter().map(|stored| entry(stored).context("etcd has a key that is not text")).collect()
    }

    /// Whether a key of the range was written after `revision`.
    pub(super) async fn has_changed(&self, range: Range<'_>, revision: i64) -> Result<bool> {
        let mut request = self.range(range);
        (request["min_mod_revision"], request["keys_only"]) = ((revision + 1).into(), true.into());
        Ok(!self.api.post("/v3/kv/range", &request).await?["kvs"].items().is_empty())
    }

    /// Deletes the ranges and stores the keys with their values in base64, all or nothing.
    pub(super) async fn write(&self, deletions: &[Range<'_>], puts: &[(String, String)]) -> Result<()> {
        let deletions = deletions.iter().map(|range| json!({"request_delete_range": self.range(*range)}));
        let puts = puts.iter().map(|(key, value)| json!({"request_put": {"key": self.key(key), "value": value}}));
        self.api.post("/v3/kv/txn", &json!({"success": deletions.chain(puts).collect::<Value>()})).await?;
        Ok(())
    }
}
