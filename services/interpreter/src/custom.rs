//! The rules for a kind that Kubernetes does not define: those bundled for it, or else what its CRD and status say.

use fleetwake_events::Fleet;
use fleetwake_json::Value;
use fleetwake_schemas::{
    binding::{Component, Dependency},
    definition::Version,
    json::{self, Untyped},
    kind::{group_of, is_built_in},
};

use crate::{
    Error, Replicas,
    bundled::{self, Pods, Rule},
    conventions::{self, UNOBSERVED},
    native::{Native, number, replicas},
};

/// What is known of one custom kind.
#[derive(Clone, Copy)]
pub(crate) struct Custom<'a> {
    pub(crate) rule: Option<&'static Rule>,
    /// `None` if the hub has no CRD for the object's version.
    pub(crate) version: Option<&'a Version>,
}

impl<'a> Custom<'a> {
    pub(crate) fn of(object: &Value, fleet: &'a Fleet) -> Option<Self> {
        let group = group_of(object.api_version());
        if is_built_in(group) || Native::of(object).is_some() {
            return None;
        }
        let name = object.api_version().rsplit('/').next().unwrap_or_default();
        let definition = fleet.definitions.values().find(|it| it.kind == object.kind() && it.group == group);
        let version = definition.and_then(|it| it.versions.iter().find(|version| version.name == name));
        Some(Self { rule: bundled::rule(object), version })
    }

    /// Where the object has its count. A bundled rule wins, since some scale subresources cover only one component.
    fn count_path(&self, object: &Value) -> Option<Vec<&'a str>> {
        match self.rule {
            Some(rule) => matches!(rule.pods, Pods::Replicas(_)).then(|| vec!["spec", "replicas"]),
            None => {
                let path: Vec<_> = self.version?.scale.as_ref()?.wanted.iter().map(String::as_str).collect();
                // Only the kind's controller knows what a missing count stands for.
                (!json::at(object, &path).is_null()).then_some(path)
            }
        }
    }

    /// Where the status has the number of replicas that run, below `status`.
    pub(crate) fn running_path(&self) -> Option<Vec<&'a str>> {
        let steps = self.version?.scale.as_ref()?.running.get(1..).filter(|steps| !steps.is_empty())?;
        Some(steps.iter().map(String::as_str).collect())
    }

    pub(crate) fn has_replicas(&self, object: &Value) -> bool {
        self.count_path(object).is_some()
    }

    pub(crate) fn replicas(&self, object: &Value) -> Result<Option<Replicas>, Error> {
        let Some(path) = self.count_path(object) else { return Ok(None) };
        let count = replicas::whole(json::at(object, &path), &path.join("."), 1)?;
        let requirements = match self.rule.map(|rule| &rule.pods) {
            Some(Pods::Replicas(pod)) => bundled::first(object, pod).map_or(Ok(None), replicas::requirements)?,
            // Most workloads keep their pod where a Deployment does, but nothing says that this is one.
            _ => replicas::requirements(&object["spec"]["template"]["spec"]).unwrap_or_default(),
        };
        Ok(Some(Replicas { count, requirements }))
    }

    pub(crate) fn revise(&self, mut object: Value, share: i32) -> Value {
        // A count that is left to its default stays so, since the member's controller may work it out.
        if let Some(path) = self.count_path(&object).filter(|path| share != 1 || !json::at(&object, path).is_null()) {
            json::set(&mut object, &path, share);
        }
        object
    }

    pub(crate) fn components(&self, object: &Value) -> Result<Vec<Component>, Error> {
        self.rule.map_or(Ok(Vec::new()), |rule| rule.components(object))
    }

    pub(crate) fn dependencies(&self, object: &Value) -> Vec<Dependency> {
        self.rule.map(|rule| rule.dependencies(object)).unwrap_or_default()
    }

    /// The whole status. The hub cannot tell from it whether the copy's spec is observed, so that is added.
    pub(crate) fn reflect(&self, observed: &Value) -> Option<Value> {
        let mut status = observed.get("status").filter(|status| status.is_object())?.clone();
        if self.is_behind(observed) {
            json::set(&mut status, &[UNOBSERVED], observed.generation());
        }
        Some(status)
    }

    pub(crate) fn is_healthy(&self, observed: &Value) -> bool {
        let status = &observed["status"];
        let verdict = conventions::verdict(status);
        // `Available` often holds with fewer replicas, and a condition without a generation may predate a scale-up.
        let has_all_replicas = || {
            let Some((wanted, running)) = self.count_path(observed).zip(self.running_path()) else { return true };
            let running = json::at(status, &running).as_i64().or(verdict.is_none().then_some(0));
            let counts = ["readyReplicas", "availableReplicas"].iter().filter_map(|field| status[field].as_i64());
            counts.chain(running).all(|count| count >= number(json::at(observed, &wanted)))
        };
        !self.is_behind(observed)
            && match self.rule {
                Some(rule) => (rule.is_healthy)(observed),
                // A new copy has no conditions yet, and a move must not take that for success.
                None => verdict.unwrap_or(!self.version.is_some_and(|it| it.prints_ready)) && has_all_replicas(),
            }
    }

    /// Whether the status can be written apart from the spec.
    pub(crate) fn has_status(&self) -> bool {
        self.version.is_none_or(|version| version.has_status)
    }

    fn is_behind(&self, observed: &Value) -> bool {
        self.has_status() && self.rule.is_none_or(|rule| rule.dates_status) && conventions::is_behind(observed)
    }
}
