//! Which API version of the template a cluster gets. The hub converts between versions, so others are read from it.

use fleetwake_events::{Context, Decision, Live, View};
use fleetwake_schemas::{Binding, Cluster, Time, json::Untyped, kind::group_of};
use serde_json::Value;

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

    /// The template in the first of these versions that both the cluster and the hub serve: those in which its
    /// overrides are written, the policy's, the log's, and the cluster's own. `None` until that is read.
    pub fn for_cluster(&self, decision: &mut Decision, cluster: &Cluster, written_for: &[&str]) -> Option<&'a Value> {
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
                return Some(template);
            }
        }
        Some(self.template)
    }

    /// The template in one version, unless the hub no longer serves that. `None` until it is read.
    pub fn read(&self, decision: &mut Decision, version: &str) -> Option<Option<&'a Value>> {
        if version == self.template.api_version() {
            return Some(Some(self.template));
        }
        match decision.read(self.view, self.view.template_target(version)) {
            Live::Unread => None,
            Live::Present(live) if live.api_version() != version => Some(None),
            Live::Present(live) if self.is_as_logged(live) => Some(Some(live)),
            // The binding has been checked only against the template that the log has.
            Live::Present(_) | Live::Absent => {
                decision.wake_by(Time(self.ctx.now).plus_seconds(1));
                decision.waiting = true;
                None
            }
        }
    }

    fn is_as_logged(&self, live: &Value) -> bool {
        let version = |object: &Value| object.meta("resourceVersion").parse::<u64>().unwrap_or_default();
        live.meta("uid") == self.template.meta("uid")
            && live.generation() == self.template.generation()
            && version(live) >= version(self.template)
    }
}

/// Whether two versions of an object have the same fields, so that a path into one holds for the other.
pub fn are_equivalent(a: &Value, b: &Value) -> bool {
    let content = |object: &Value| {
        let mut fields = object.as_object().cloned().unwrap_or_default();
        fields.retain(|field, _| !["apiVersion", "metadata", "status"].contains(&field.as_str()));
        Value::Object(fields)
    };
    // A newer version often adds fields with defaults, which moves none of the others.
    let (a, b) = (content(a), content(b));
    is_within(&a, &b) || is_within(&b, &a)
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
