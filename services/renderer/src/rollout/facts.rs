//! What a rollout knows of its templates, bindings and Works.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{
    Address, Decision, Fleet, Target, View,
    rollout_part::{BindingPart, Detail, Part, TemplatePart, WorkPart},
};
use fleetwake_interpreter::has_spec_failed;
use fleetwake_json::Value;
use fleetwake_schemas::{Reference, kind, names, rollout::StagedRollout};

#[derive(Clone, Default, PartialEq)]
pub struct Facts {
    pub templates: BTreeMap<Reference, TemplatePart>,
    pub bindings: BTreeMap<Reference, BindingPart>,
    /// By cluster, then key.
    pub works: BTreeMap<String, BTreeMap<Reference, WorkPart>>,
}

impl Facts {
    pub fn logged(rollout: &StagedRollout, fleet: &Fleet) -> Self {
        let mut facts = Self::default();
        fleet.parts.of(&rollout.metadata.namespace, &rollout.metadata.name).for_each(|part| facts.add(part.clone()));
        facts
    }

    pub fn work(&self, key: &Reference, cluster: &str) -> Option<&WorkPart> {
        self.works.get(cluster)?.get(key)
    }

    /// Replaces all bindings, and the Works of these clusters, with the hub's. `None` until they are read.
    pub fn confirm(
        &mut self,
        decision: &mut Decision,
        view: &View,
        rollout: &StagedRollout,
        clusters: &BTreeSet<String>,
    ) -> Option<()> {
        let keys: BTreeSet<_> = rollout.keys().collect();
        self.bindings.retain(|key, _| !keys.contains(key));
        for (_, works) in self.works.iter_mut().filter(|(cluster, _)| clusters.contains(*cluster)) {
            works.retain(|key, _| !keys.contains(key));
        }
        self.works.retain(|_, works| !works.is_empty());
        let mut found = Vec::new();
        for key in &keys {
            found.push(read_binding(decision, view, key));
            found.extend(clusters.iter().map(|cluster| read_work(decision, view, key, cluster)));
        }
        let objects = found.into_iter().collect::<Option<Vec<_>>>()?.into_iter().flatten();
        let parts = objects.filter_map(|object| Part::of(object, has_spec_failed));
        parts.filter(|part| part.rollout == rollout.metadata.name).for_each(|part| self.add(part));
        Some(())
    }

    fn add(&mut self, Part { key, detail, .. }: Part) {
        match detail {
            Detail::Template(template) => drop(self.templates.insert(key, template)),
            Detail::Binding(binding) => drop(self.bindings.insert(key, binding)),
            Detail::Work(work) => drop(self.works.entry(work.cluster.clone()).or_default().insert(key, work)),
        }
    }
}

/// A key's binding, if it has one; `None` until that is read.
pub fn read_binding<'a>(decision: &mut Decision, view: &'a View, key: &Reference) -> Option<Option<&'a Value>> {
    let names = names::binding_names(key).into_iter();
    read_own(decision, view, key, names.map(|name| Target::hub(kind::RESOURCE_BINDING, &key.namespace, &name)))
}

/// A key's Work in a cluster, if it has one; `None` until that is read.
pub fn read_work<'a>(
    decision: &mut Decision,
    view: &'a View,
    key: &Reference,
    cluster: &str,
) -> Option<Option<&'a Value>> {
    let (names, namespace) = (names::work_names(key).into_iter(), names::execution_namespace(cluster));
    read_own(decision, view, key, names.map(|name| Target::hub(kind::WORK, &namespace, &name)))
}

fn read_own<'a>(
    decision: &mut Decision,
    view: &'a View,
    key: &Reference,
    places: impl Iterator<Item = Target>,
) -> Option<Option<&'a Value>> {
    for place in places {
        let found = decision.read(view, place).known()?;
        if found.is_some_and(|object| Address::of(None, object).is_some_and(|it| it.key == *key)) {
            return Some(found);
        }
    }
    Some(None)
}
