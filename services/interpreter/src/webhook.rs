//! What an interpreter webhook is asked, and checking what it answers.

use base64::{Engine, prelude::BASE64_STANDARD};
use fleetwake_events::{
    Fleet,
    webhook::{Call, is_successful},
};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Kind, Reference,
    binding::{Component, Dependency},
    json::{self, Untyped},
    limits::MAX_MANIFEST_BYTES,
    webhook::{Webhook, WebhookConfiguration},
};
use serde::{Deserialize, de::DeserializeOwned};

use crate::{
    Error, Operation, Replicas,
    limits::{MAX_COMPONENTS, MAX_REFLECTED_BYTES, MAX_STATUS_BYTES},
    native::{dependencies::is_whole, text},
};

const DEFAULT_TIMEOUT_SECONDS: i32 = 10;

/// The webhook that serves one operation on one object.
pub(crate) struct Remote<'a> {
    fleet: &'a Fleet,
    configuration: &'a WebhookConfiguration,
    webhook: &'a Webhook,
    operation: &'static str,
    object: &'a Value,
}

impl<'a> Remote<'a> {
    /// The first that matches, by the name of its configuration and then its own.
    pub(crate) fn of(fleet: &'a Fleet, object: &'a Value, operation: Operation) -> Option<Self> {
        let operation = operation.in_webhooks();
        fleet.webhooks.values().find_map(|configuration| {
            let kind = Kind::of(object);
            let serving = configuration.webhooks.iter().filter(|webhook| webhook.serves(operation, &kind));
            let webhook = serving.min_by_key(|webhook| &webhook.name)?;
            Some(Self { fleet, configuration, webhook, operation, object })
        })
    }

    pub(crate) fn replicas(&self) -> Result<Replicas, Error> {
        let response = self.ask(json!({}))?;
        let count = self.field::<Option<i32>>(response, "replicas")?.filter(|count| *count >= 0);
        let count = count.ok_or_else(|| self.expected("replicas, 0 or more"))?;
        Ok(Replicas { count, requirements: self.field(response, "replicaRequirements")? })
    }

    pub(crate) fn components(&self) -> Result<Vec<Component>, Error> {
        let found: Vec<Component> = self.field(self.ask(json!({}))?, "components")?;
        let is_valid = found.len() <= MAX_COMPONENTS && found.iter().all(|component| component.replicas >= 0);
        let problem = || self.expected(&format!("at most {MAX_COMPONENTS} components, with 0 or more replicas"));
        is_valid.then_some(found).ok_or_else(problem)
    }

    /// The object with the webhook's patch. `arguments` are the operation's own fields of the request.
    pub(crate) fn edit(&self, arguments: Value) -> Result<Value, Error> {
        let response = self.ask(arguments)?;
        let encoded = text(&response["patch"]);
        if encoded.is_empty() {
            return Ok(self.object.clone());
        }
        let bytes = BASE64_STANDARD.decode(encoded).ok().filter(|_| response["patchType"] == "JSONPatch");
        let patch = bytes.and_then(|bytes| serde_json::from_slice::<Option<json_patch::Patch>>(&bytes).ok());
        let patch = patch.ok_or_else(|| self.expected("a JSON patch in base64, and the patchType JSONPatch"))?;
        let too_large = || self.expected(&format!("a patch that leaves at most {} KiB", MAX_MANIFEST_BYTES >> 10));
        let mut edited = serde_json::json!(self.object);
        for step in patch.unwrap_or_default().0 {
            // Each copy can double the object, so the size cannot wait until the end.
            let is_copy = matches!(step, json_patch::PatchOperation::Copy(_));
            json_patch::patch(&mut edited, &[step]).map_err(|_| self.expected("a patch that fits the object"))?;
            if is_copy && json::size(&json::to_json(&edited)) > MAX_MANIFEST_BYTES {
                return Err(too_large());
            }
        }
        let edited = json::to_json(&edited);
        if json::size(&edited) > MAX_MANIFEST_BYTES {
            return Err(too_large());
        }
        let is_same = Reference::of(&edited) == Reference::of(self.object);
        is_same.then_some(edited).ok_or_else(|| self.expected("a patch that keeps the kind, namespace and name"))
    }

    pub(crate) fn reflect(&self) -> Result<Option<Value>, Error> {
        self.status(self.ask(json!({}))?["rawStatus"].clone(), MAX_REFLECTED_BYTES)
    }

    pub(crate) fn is_healthy(&self) -> Result<bool, Error> {
        self.ask(json!({}))?["healthy"].as_bool().ok_or_else(|| self.expected("healthy, as true or false"))
    }

    pub(crate) fn aggregate(&self, items: &Value) -> Result<Option<Value>, Error> {
        self.status(self.edit(json!({"aggregatedStatus": items}))?["status"].clone(), MAX_STATUS_BYTES)
    }

    pub(crate) fn dependencies(&self) -> Result<Vec<Dependency>, Error> {
        let found: Vec<Dependency> = self.field(self.ask(json!({}))?, "dependencies")?;
        let problem = || self.expected("dependencies with apiVersion, kind, and a name or labelSelector");
        found.iter().all(is_whole).then_some(found).ok_or_else(problem)
    }

    fn ask(&self, mut request: Value) -> Result<&'a Value, Error> {
        let (object, webhook, kind) = (self.object, self.webhook, Kind::of(self.object));
        if !webhook.interpreter_context_versions.iter().any(|version| version == "v1alpha1") {
            return Err(self.error("its interpreterContextVersions must hold v1alpha1"));
        }
        request["kind"] = json!({"group": kind.group(), "version": kind.version(), "kind": kind.kind});
        request["name"] = object.meta("name").into();
        request["namespace"] = object.meta("namespace").into();
        request["operation"] = self.operation.into();
        request["object"] = object.clone();
        let call = Call {
            webhook: self.name(),
            revision: self.configuration.metadata.resource_version.clone(),
            url: webhook.url(),
            ca_bundle: webhook.client_config.ca_bundle.clone(),
            timeout_seconds: webhook.timeout_seconds.unwrap_or(DEFAULT_TIMEOUT_SECONDS).clamp(1, 30) as u64,
            request: request.to_string(),
        };
        match self.fleet.responses.as_ref().and_then(|responses| responses.to(call)) {
            None => Err(self.error("it has not answered yet")),
            Some(response) if is_successful(response) => Ok(response),
            Some(_) if object.is_secret() => Err(self.error("it failed; its message is withheld for a Secret")),
            Some(response) => Err(self.error(response["status"]["message"].as_str().unwrap_or("it failed"))),
        }
    }

    fn status(&self, status: Value, bytes: usize) -> Result<Option<Value>, Error> {
        match status {
            Value::Null => Ok(None),
            status if status.is_object() && json::size(&status) <= bytes => Ok(Some(status)),
            _ => Err(self.expected(&format!("a status that is an object of at most {} KiB", bytes >> 10))),
        }
    }

    fn field<T: DeserializeOwned + Default>(&self, response: &Value, name: &str) -> Result<T, Error> {
        let value = Some(&response[name]).filter(|value| json::size(value) <= MAX_REFLECTED_BYTES);
        let read = value.and_then(|value| Option::<T>::deserialize(value).ok());
        read.map(Option::unwrap_or_default).ok_or_else(|| self.expected(&format!("valid {name}")))
    }

    fn name(&self) -> String {
        format!("{}/{}", self.configuration.metadata.name, self.webhook.name)
    }

    fn expected(&self, what: &str) -> Error {
        self.error(&format!("it must answer with {what}"))
    }

    fn error(&self, problem: &str) -> Error {
        let problem = problem[..problem.floor_char_boundary(1024)].to_owned();
        Error::Webhook { webhook: self.name(), operation: self.operation, problem }
    }
}
