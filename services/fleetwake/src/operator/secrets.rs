//! Secrets that are made once, and again only when they are due.

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_events::{Action, Target, Write, semantic};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{json::Untyped, kind};
use jiff::Timestamp;

use super::Operator;

/// The digest of what a Secret was made from.
const ISSUED_FOR: &str = "fleetwake.io/issued-for";
/// When a third of its life is left.
const RENEW_AFTER: &str = "fleetwake.io/renew-after";

pub(super) type Data = BTreeMap<String, String>;

#[derive(Default)]
pub(super) struct Wanted<'a> {
    pub name: &'a str,
    pub keys: Vec<&'a str>,
    /// All that its data depends on. None of it is secret.
    pub inputs: Value,
    /// `None` if it does not expire.
    pub life: Option<Duration>,
}

impl Wanted<'_> {
    fn is_met_by(&self, secret: &Value, now: Timestamp) -> bool {
        let renewal = secret.annotation(RENEW_AFTER).and_then(|text| text.parse::<Timestamp>().ok());
        self.keys.iter().all(|key| secret["data"][*key].is_string())
            && secret.annotation(ISSUED_FOR) == Some(&*self.digest())
            && (self.life.is_none() || renewal.is_some_and(|renewal| now < renewal))
    }

    fn digest(&self) -> String {
        semantic::digest(&self.inputs).to_string()
    }

    /// The part of the Secret that says what it holds.
    fn content(&self, data: &Data, now: Timestamp) -> Value {
        let mut annotations = json!({ISSUED_FOR: self.digest()});
        if let Some(life) = self.life {
            annotations[RENEW_AFTER] = format!("{:.0}", now + life * 2 / 3).into();
        }
        let data: BTreeMap<_, _> = data.iter().map(|(key, text)| (key, STANDARD.encode(text))).collect();
        json!({"metadata": {"annotations": annotations}, "data": data})
    }
}

fn data_of(secret: &Value) -> Data {
    let decoded = |value: &Value| String::from_utf8(STANDARD.decode(value.as_str()?).ok()?).ok();
    let entries = secret["data"].as_object().into_iter().flatten();
    entries.filter_map(|(key, value)| Some((key.to_string(), decoded(value)?))).collect()
}

impl Operator {
    async fn stored(&self, name: &str) -> Result<Option<Value>> {
        let stored = self.cluster.get(&Target::hub(kind::SECRET, &self.config.namespace, name)).await;
        stored.with_context(|| format!("cannot read the Secret {name}"))
    }

    pub(super) async fn find(&self, name: &str) -> Result<Option<Data>> {
        Ok(self.stored(name).await?.as_ref().map(data_of))
    }

    pub(super) async fn read(&self, name: &str) -> Result<Data> {
        self.find(name).await?.with_context(|| format!("the Secret {name} does not exist"))
    }

    /// Returns a Secret's data. If that is missing or due, `make` first gets the old data and returns the new.
    pub(super) async fn keep(
        &self,
        wanted: Wanted<'_>,
        make: impl AsyncFnOnce(Data, Timestamp) -> Result<Data>,
    ) -> Result<Data> {
        let (name, stored, now) = (wanted.name, self.stored(wanted.name).await?, Timestamp::now());
        let old = stored.as_ref().map(data_of).unwrap_or_default();
        if stored.as_ref().is_some_and(|stored| wanted.is_met_by(stored, now)) {
            return Ok(old);
        }
        let data = make(old, now).await.with_context(|| format!("cannot make the Secret {name}"))?;
        let mut secret = wanted.content(&data, now);
        (secret["apiVersion"], secret["kind"]) = ("v1".into(), "Secret".into());
        let metadata = &mut secret["metadata"];
        (metadata["namespace"], metadata["name"]) = (json!(self.config.namespace), json!(name));
        metadata["labels"] = json!(self.config.labels);
        let mut write = Write::create(&secret, "");
        // Either write fails if another operator has come first, so no key that is in use is ever replaced by a race.
        if let Some(stored) = &stored {
            secret["metadata"]["resourceVersion"] = stored.meta("resourceVersion").into();
            write.action = Action::Patch(secret);
        }
        self.cluster.send(&write).await.with_context(|| format!("cannot write the Secret {name}"))?;
        tracing::info!("{} the Secret {name}", if stored.is_some() { "renewed" } else { "created" });
        Ok(data)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const DAY: Duration = Duration::from_secs(24 * 3600);

    #[test]
    fn secret_is_due_when_a_third_of_its_life_is_left_or_it_is_not_what_is_wanted() {
        let wanted = |keys, host, life| Wanted { name: "a", keys, inputs: json!([host]), life };
        let (usual, made) = (wanted(vec!["key"], "a", Some(DAY * 90)), Timestamp::UNIX_EPOCH);
        let secret = usual.content(&Data::from([("key".into(), "text".into())]), made);
        assert_eq!(data_of(&secret)["key"], "text");
        assert!(usual.is_met_by(&secret, made + DAY * 59));
        assert!(!usual.is_met_by(&secret, made + DAY * 60));
        assert!(!wanted(vec!["key"], "b", usual.life).is_met_by(&secret, made));
        assert!(!wanted(vec!["key", "other"], "a", usual.life).is_met_by(&secret, made));
        assert!(wanted(vec!["key"], "a", None).is_met_by(&secret, made + DAY * 9000));
    }
}
