//! Which API version of the template a cluster gets. The hub converts between versions, so others are read from it.

use fleetwake_events::{Context, Decision, View};
use fleetwake_interpreter::{Interpreter, Operation};
use fleetwake_json::Value;
use fleetwake_schemas::{Binding, Cluster, Condition, ReasonCode, json::Untyped, kind::group_of};

use crate::{failure::Failure, overrides::Overrides};

/// On a binding, present only while true: a cluster gets a version that lacks some of the template's fields.
pub const FIELDS_DROPPED: &str = "FieldsDropped";

/// The template in each version that is asked for.
pub struct Versions<'a> {
    view: &'a View,
    ctx: &'a Context<'a>,
    template: &'a Value,
    /// The version that the policy names.
    named: &'a str,
}

impl<'a> Versions<'a> {
    pub fn new(view: &'a View, ctx: &'a Context<'a>, binding: &'a Binding, template: &'a Value) -> Self {
        // Kubernetes' own kinds lose nothing in their newest version. A CRD's versions may have different fields.
        let is_custom = group_of(template.api_version()).contains('.');
        let named = if is_custom { &binding.spec.resource.api_version } else { template.api_version() };
        Self { view, ctx, template, named }
    }

    /// The template in the version that a cluster gets, if scripts and overrides hold for it. `None` until it is read.
    pub fn for_copy(
        &self,
        decision: &mut Decision,
        cluster: &Cluster,
        overrides: &Overrides,
    ) -> Option<Result<&'a Value, Failure>> {
        let written_for = overrides.written_for(self.template, cluster);
        let mut chosen = self.for_cluster(decision, cluster, &written_for)?;
        // These scripts get the copy, which nothing can convert once it is rendered.
        let interpreter = Interpreter::new(self.ctx.fleet);
        let scripted_for = |copy: &Value| -> Vec<&str> {
            let on_copies = [Operation::Revision, Operation::Retention, Operation::Reflection, Operation::Health];
            on_copies.into_iter().filter_map(|operation| interpreter.script_version(copy, operation)).collect()
        };
        if !scripted_for(chosen).is_empty() {
            chosen = self.for_cluster(decision, cluster, &[written_for.clone(), scripted_for(chosen)].concat())?;
        }
        let gets = chosen.api_version();
        for version in scripted_for(chosen) {
            if self.read(decision, version)?.is_some_and(|other| !are_equivalent(other, chosen)) {
                let message = format!("a customization is for {version}, but the copy is {gets}, whose fields differ");
                return Some(Err(Failure::new(ReasonCode::ScriptVersionMismatch, message)));
            }
        }
        for version in written_for.into_iter().filter(|version| *version != gets) {
            if self.read(decision, version)?.is_some_and(|other| !are_equivalent(other, chosen)) {
                let message =
                    format!("an override has paths for {version}, but the copy is {gets}, whose fields differ");
                return Some(Err(Failure::new(ReasonCode::OverrideVersionMismatch, message)));
            }
        }
        Some(Ok(chosen))
    }

    /// The template in the first of these versions that both the cluster and the hub serve: those in which its
    /// overrides and scripts are written, the policy's, the log's, and the cluster's own. `None` until that is read.
    fn for_cluster(&self, decision: &mut Decision, cluster: &Cluster, written_for: &[&str]) -> Option<&'a Value> {
        let (key, logged) = (&self.view.key, self.template.api_version());
        let is_of_group = |version: &&str| group_of(version) == key.group;
        let its_own = cluster.status.api_enablements.iter().map(|api| api.group_version.as_str()).filter(is_of_group);
        let wished = || written_for.iter().copied().chain([self.named, logged]);
        if wished().all(|version| version == logged) && (key.group.is_empty() || cluster.serves(logged, &key.kind)) {
            return Some(self.template);
        }
        // A cluster that serves none gets the first all the same, and its refusal says what it lacks.
        let served = wished().chain(its_own).filter(|version| cluster.serves(version, &key.kind));
        for version in served.chain(wished()) {
            if let Some(template) = self.read(decision, version)? {
                // A field that only the newer version has must reach a cluster that knows it.
                let loses_fields = has_fewer_fields(template, self.template) && cluster.serves(logged, &key.kind);
                return Some(if loses_fields { self.template } else { template });
            }
        }
        Some(self.template)
    }

    /// The template in one version, unless the hub no longer serves that. `None` until it is read.
    fn read(&self, decision: &mut Decision, version: &str) -> Option<Option<&'a Value>> {
        decision.read_version(self.view, self.template, version, self.ctx.now)
    }
}

/// Whether a path into one version of an object holds for the other. Fields that only one has move none of the rest.
fn are_equivalent(a: &Value, b: &Value) -> bool {
    let (a, b) = (content(a), content(b));
    is_within(&a, &b) || is_within(&b, &a)
}

/// Whether a version of an object is the other with some fields left out.
pub fn has_fewer_fields(version: &Value, other: &Value) -> bool {
    if version.api_version() == other.api_version() {
        return false;
    }
    let (version, other) = (content(version), content(other));
    is_within(&version, &other) && !is_within(&other, &version)
}

/// The condition that names the clusters whose version lacks fields of the template, if there are any.
pub fn condition(clusters: &[&str], template: &Value) -> Option<Condition> {
    (!clusters.is_empty()).then(|| {
        let (clusters, logged) = (clusters.join(", "), template.api_version());
        let message =
            format!("{logged} is not served on {clusters}, and the version there lacks some of the template's fields");
        Condition::new(FIELDS_DROPPED, true, ReasonCode::OlderVersion, message)
    })
}

fn content(object: &Value) -> Value {
    let mut fields = object.as_object().cloned().unwrap_or_default();
    fields.retain(|field, _| !["apiVersion", "metadata", "status"].contains(&field));
    Value::Object(fields)
}

fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(fields), Value::Object(_)) => fields.iter().all(|(name, field)| is_within(field, &whole[name])),
        (Value::Array(items), Value::Array(all)) => {
            items.len() == all.len() && items.iter().zip(all).all(|(item, other)| is_within(item, other))
        }
        _ => fleetwake_events::semantic::same(part, whole),
    }
}
