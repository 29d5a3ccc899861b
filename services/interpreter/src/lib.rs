//! What each Kubernetes kind means to Fleetwake: its replicas, status, health and dependencies.
//!
//! For each operation a ResourceInterpreterCustomization's script wins, then an interpreter webhook, then the
//! built-in or bundled rule, and then what the kind's CRD and status say.

mod aggregation;
mod bundled;
mod conventions;
mod custom;
mod error;
pub mod lifecycle;
mod limits;
mod lua;
mod native;
mod operation;
mod webhook;

use fleetwake_events::{Decision, Fleet, View, semantic::template_digest};
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding,
    binding::{Component, Dependency, Health, ReplicaRequirements},
    customization::Customization,
    json::{Untyped, to_json},
    pod_rules::PodRules,
    selector::names_version,
};
use jiff::Timestamp;

pub use aggregation::{Contribution, Counting, Rollup};
use bundled::Pods;
pub use conventions::states_readiness;
use custom::Custom;
pub use error::Error;
pub use lifecycle::{has_failed, has_spec_failed};
use lua::Hook;
pub use lua::check_scripts;
use native::Native;
pub use native::{
    api_service::restore_api_service,
    prune::{drop_assigned_metadata, prune},
};
pub use operation::Operation;
use webhook::Remote;

/// How many replicas a template asks for, and what each one needs.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Replicas {
    pub count: i32,
    pub requirements: Option<ReplicaRequirements>,
}

/// Who answers one question about one object.
enum Source<'a> {
    Script(Hook<'a>),
    Webhook(Remote<'a>),
    Custom(Custom<'a>),
    Native,
}

/// Answers questions about objects of any kind, with the fleet's customizations.
#[derive(Clone, Copy)]
pub struct Interpreter<'a> {
    fleet: &'a Fleet,
}

impl<'a> Interpreter<'a> {
    /// Costs nothing to make.
    pub fn new(fleet: &'a Fleet) -> Self {
        Self { fleet }
    }

    /// The object's replicas; `None` if its kind has none.
    pub fn replicas(&self, object: &Value) -> Result<Option<Replicas>, Error> {
        let mut replicas = match self.source(object, Operation::Replicas) {
            Source::Script(hook) => Some(hook.replicas(object)?),
            Source::Webhook(remote) => Some(remote.replicas()?),
            Source::Custom(_) if self.is_taught(object, Operation::Components) => None,
            Source::Custom(kind) => kind.replicas(object)?,
            Source::Native => native::replicas::of(object)?,
        };
        if let Some(needs) = replicas.as_mut().and_then(|replicas| replicas.requirements.as_mut()) {
            limits::check_requirements(needs)?;
            if needs.namespace.is_empty() {
                object.meta("namespace").clone_into(&mut needs.namespace);
            }
        }
        Ok(replicas)
    }

    /// The pod templates of a workload that cannot be divided.
    pub fn components(&self, object: &Value) -> Result<Vec<Component>, Error> {
        let components = match self.source(object, Operation::Components) {
            Source::Script(hook) => hook.components(object)?,
            Source::Webhook(remote) => remote.components()?,
            Source::Custom(kind) => kind.components(object)?,
            Source::Native => Vec::new(),
        };
        components.iter().filter_map(|it| it.replica_requirements.as_ref()).try_for_each(limits::check_requirements)?;
        Ok(components)
    }

    /// What else decides where its pods fit. A script or webhook does not say where the pod templates are.
    pub fn pod_rules(&self, object: &Value) -> Vec<PodRules> {
        let (namespace, rule) = (object.meta("namespace"), bundled::rule(object));
        let mut all = match rule {
            _ if [Operation::Replicas, Operation::Components].iter().any(|it| self.is_taught(object, *it)) => {
                Vec::new()
            }
            Some(rule) => rule.pod_rules(object),
            None if Native::of(object) == Some(Native::Pod) => vec![native::replicas::rules(object, namespace)],
            None => vec![native::replicas::rules(&object["spec"]["template"], namespace)],
        };
        all.retain(|rules| rules.count.is_some() || !rules.limits.is_empty() || !rules.exclusions.is_empty());
        all
    }

    /// The object with one cluster's share of replicas; unchanged if its kind has no way to say so.
    pub fn revise_replicas(&self, object: Value, share: i32) -> Result<Value, Error> {
        match self.source(&object, Operation::Revision) {
            Source::Script(hook) => hook.edit(&object, &share.into()),
            Source::Webhook(remote) => remote.edit(json!({"replicas": share})),
            // A user's count need not be that of the field which the scale subresource names.
            Source::Custom(kind) if kind.rule.is_none() && !self.infers_size(&object) => Ok(object),
            Source::Custom(_) if self.is_taught(&object, Operation::Components) => Ok(object),
            Source::Custom(kind) => Ok(kind.revise(object.clone(), share)),
            Source::Native => Ok(native::replicas::revise(object, share)),
        }
    }

    /// The manifest to apply over `observed`, so that it leaves the member's own fields alone.
    pub fn retain(&self, desired: Value, observed: &Value) -> Result<Value, Error> {
        match self.source(&desired, Operation::Retention) {
            Source::Script(hook) => hook.edit(&desired, observed),
            Source::Webhook(remote) => remote.edit(json!({"observedObject": observed})),
            Source::Custom(_) | Source::Native => Ok(native::retention::retain(desired, observed)),
        }
    }

    /// The part of a copy's status that its Work reports.
    pub fn reflect_status(&self, observed: &Value) -> Result<Option<Value>, Error> {
        match self.source(observed, Operation::Reflection) {
            Source::Script(hook) => hook.reflect(observed).map(Some),
            Source::Webhook(remote) => remote.reflect(),
            Source::Custom(kind) if !self.is_taught(observed, Operation::Aggregation) => Ok(kind.reflect(observed)),
            Source::Custom(_) | Source::Native => Ok(native::reflection::reflect(observed)),
        }
    }

    /// Whether a copy works. One that says nothing of that is healthy.
    pub fn health(&self, observed: &Value) -> Result<Health, Error> {
        let healthy = match self.source(observed, Operation::Health) {
            Source::Script(hook) => hook.is_healthy(observed)?,
            Source::Webhook(remote) => remote.is_healthy()?,
            Source::Custom(kind) => kind.is_healthy(observed),
            Source::Native => Native::of(observed).and_then(native::health::rule).is_none_or(|rule| rule(observed)),
        };
        Ok(if healthy { Health::Healthy } else { Health::Unhealthy })
    }

    /// The template's new whole `status`; `None` to leave it as it is.
    pub fn aggregate(&self, rollup: Rollup) -> Result<Option<Value>, Error> {
        let source = self.source(rollup.template, Operation::Aggregation);
        if let Source::Custom(kind) = source {
            return Ok(aggregation::custom::status(&rollup, kind));
        }
        let rollup = rollup.discounted();
        let items = || {
            let reports: Vec<_> = rollup.copies.iter().map(|copy| &copy.report).collect();
            if reports.is_empty() { Value::Null } else { to_json(&reports) }
        };
        let status = match source {
            Source::Script(hook) => Some(hook.aggregate(rollup.template, &items())?),
            Source::Webhook(remote) => remote.aggregate(&items())?,
            Source::Custom(_) | Source::Native => return Ok(aggregation::built_in(&rollup)),
        };
        Ok(status.map(|status| rollup.held_back(status)))
    }

    /// What the object refers to, sorted and without repeats. All dependency scripts of its kind run.
    pub fn dependencies(&self, object: &Value) -> Result<Vec<Dependency>, Error> {
        let hooks: Vec<_> = self.hooks(object.api_version(), object.kind(), Operation::Dependencies).collect();
        if hooks.len() > limits::MAX_DEPENDENCY_SCRIPTS {
            let problem = format!("a kind may have at most {}", limits::MAX_DEPENDENCY_SCRIPTS);
            return Err(Error::malformed("dependencyInterpretation scripts", problem));
        }
        let scripted = hooks.iter().map(|hook| hook.dependencies(object)).collect::<Result<Vec<_>, _>>()?;
        let found = match self.source(object, Operation::Dependencies) {
            Source::Script(_) => scripted.concat(),
            Source::Webhook(remote) => remote.dependencies()?,
            Source::Custom(kind) => kind.dependencies(object),
            Source::Native => native::dependencies::of(object),
        };
        let found = native::dependencies::in_order(found);
        limits::check_dependencies(&found)?;
        Ok(found)
    }

    /// Whether a user's script or webhook does this operation for the object. Karmada would use it too.
    pub fn is_taught(&self, object: &Value, operation: Operation) -> bool {
        matches!(self.source(object, operation), Source::Script(_) | Source::Webhook(_))
    }

    /// Whether the object's replicas or components come from a bundled rule or a scale subresource.
    pub fn infers_size(&self, object: &Value) -> bool {
        Custom::of(object, self.fleet).is_some_and(|kind| kind.rule.is_some() || kind.has_replicas(object))
            && !self.is_taught(object, Operation::Replicas)
            && !self.is_taught(object, Operation::Components)
    }

    /// Whether the binding keeps a count from before these rules applied, which it does until the template is edited.
    pub fn is_spared(&self, binding: &Binding, template: &Value) -> bool {
        self.infers_size(template)
            && self.replicas(template).is_ok_and(|it| it.map_or(0, |it| it.count) != binding.spec.replicas)
            && binding.template_digest().is_some_and(|seen| seen == template_digest(template).to_string())
    }

    /// Whether the object is of a custom kind, other than one that is known to run no pods.
    pub fn may_be_custom_workload(&self, object: &Value) -> bool {
        Custom::of(object, self.fleet).is_some_and(|kind| kind.rule.is_none_or(|rule| !matches!(rule.pods, Pods::None)))
    }

    /// The API version that the operation's script was written for, if that is not the object's.
    pub fn script_version(&self, object: &Value, operation: Operation) -> Option<&'a str> {
        self.hook(object, operation).map(|hook| hook.api_version).filter(|version| *version != object.api_version())
    }

    /// The logged template in the version that the operation's script was written for. `None` until that is read.
    ///
    /// Only the hub can convert. If it no longer serves that version, the script gets the template as it is.
    pub fn template_for<'v>(
        &self,
        operation: Operation,
        template: &'v Value,
        view: &'v View,
        now: Timestamp,
        decision: &mut Decision,
    ) -> Option<&'v Value> {
        let Some(version) = self.script_version(template, operation) else { return Some(template) };
        Some(decision.read_version(view, template, version, now)?.unwrap_or(template))
    }

    fn source<'o>(&self, object: &'o Value, operation: Operation) -> Source<'o>
    where
        'a: 'o,
    {
        let script = self.hook(object, operation).map(Source::Script);
        let taught = script.or_else(|| Remote::of(self.fleet, object, operation).map(Source::Webhook));
        taught.or_else(|| Custom::of(object, self.fleet).map(Source::Custom)).unwrap_or(Source::Native)
    }

    fn customizations(&self, api_version: &str, kind: &str) -> impl Iterator<Item = &'a Customization> {
        let all = self.fleet.customizations.values().map(AsRef::as_ref);
        all.filter(move |it: &&Customization| {
            it.spec.target.kind == kind && names_version(&it.spec.target.api_version, api_version)
        })
    }

    /// The scripts for this version of the kind or, if it has none for the operation, those for its other versions.
    fn hooks(&self, api_version: &str, kind: &str, operation: Operation) -> impl Iterator<Item = Hook<'a>> {
        let is_exact = move |it: &Customization| it.spec.target.api_version == api_version;
        let has_exact =
            self.customizations(api_version, kind).any(|it| is_exact(it) && Hook::of(it, operation).is_some());
        let fitting = self.customizations(api_version, kind).filter(move |it| !has_exact || is_exact(it));
        fitting.filter_map(move |customization| Hook::of(customization, operation))
    }

    fn hook(&self, object: &Value, operation: Operation) -> Option<Hook<'a>> {
        self.hooks(object.api_version(), object.kind(), operation).next()
    }
}
