//! The form of a bundled rule, and what follows from one. Its strings are [paths](super::path).

use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    binding::{Component, Dependency},
    json::Untyped,
    kind::group_of,
    pod_rules::PodRules,
};

use super::path;
use crate::{
    Error,
    limits::MAX_COMPONENTS,
    native::{dependencies::of_pod, number, replicas, text},
};

/// All that is known of some kinds of one group.
pub(crate) struct Rule {
    pub group: &'static str,
    pub kinds: &'static [&'static str],
    pub pods: Pods,
    /// Where a replica is a group, the path of its size. One of its pods has the last pod spec, and the rest the first.
    pub group_size: &'static str,
    /// Whether its controller keeps `observedGeneration` up to date.
    pub dates_status: bool,
    /// Whether a copy works, given that its status is about its current spec.
    pub is_healthy: fn(&Value) -> bool,
    pub runs_to_completion: fn(&Value) -> bool,
    /// Whether the claims of its pods are deleted with it.
    pub owns_claims: fn(&Value) -> bool,
    pub needs: &'static [Need],
}

/// The pods that a kind runs.
pub(crate) enum Pods {
    None,
    /// These pod specs, in numbers that only the member decides.
    Uncounted(&'static str),
    /// `spec.replicas` of the first of these pod specs. They can be divided.
    Replicas(&'static str),
    /// Sets of pods that work only together.
    Components(&'static [Part]),
    /// The same for a kind that describes its pods in its own terms.
    Derived(fn(&Value) -> Result<Vec<PodSet>, Error>),
}

/// Where a kind lists components.
pub(crate) struct Part {
    pub at: &'static str,
    /// The field that names each. Without it, the name is the key in the map.
    pub name: &'static str,
    /// The fields whose product is the number of pods. A missing one counts as 1.
    pub factors: &'static str,
    /// The number that the operator runs, given that product.
    pub bounded: fn(&Value, i32) -> i32,
    pub pod: &'static str,
}

/// One component, with the spec of its pods.
pub(crate) struct PodSet {
    pub name: String,
    pub count: i32,
    pub pod: Value,
    pub labels: Value,
}

/// Objects that a kind refers to, beyond those that its pods do.
pub(crate) struct Need {
    pub api_version: &'static str,
    /// The kinds that a reference may name. The first is meant if it names none.
    pub kinds: &'static [&'static str],
    /// Names, or references with a `name`.
    pub at: &'static str,
}

impl Rule {
    pub(crate) fn components(&self, object: &Value) -> Result<Vec<Component>, Error> {
        let sets = self.pod_sets(object)?;
        if sets.len() > MAX_COMPONENTS {
            return Err(Error::malformed("its components", format!("may be at most {MAX_COMPONENTS}")));
        }
        let component = |PodSet { name, count, pod, .. }| {
            let replica_requirements = replicas::requirements(&pod)?;
            Ok(Component { name, replicas: count, replica_requirements, ..Component::default() })
        };
        sets.into_iter().map(component).collect()
    }

    pub(crate) fn pod_rules(&self, object: &Value) -> Vec<PodRules> {
        let rules = |template: &Value| replicas::rules(template, object.meta("namespace"));
        let Pods::Replicas(paths) = self.pods else {
            let of_set = |PodSet { name, pod, labels, .. }| PodRules {
                component: name,
                ..rules(&json!({"metadata": {"labels": labels}, "spec": pod}))
            };
            return self.pod_sets(object).unwrap_or_default().into_iter().map(of_set).collect();
        };
        let templates = path::templates(object, paths);
        let Some((worker, leader)) = templates.first().zip(templates.last()) else { return Vec::new() };
        if self.group_size.is_empty() {
            return vec![rules(worker)];
        }
        let size = path::first(object, self.group_size).map_or(1, number).clamp(1, i32::MAX.into()) as i32;
        let needs = |template: &Value| replicas::requirements(&template["spec"]).ok().flatten().unwrap_or_default();
        if (needs(leader), rules(leader)) == (needs(worker), rules(worker)) {
            return vec![PodRules { count: Some(size), ..rules(worker) }];
        }
        let leader = PodRules { count: Some(1), requirements: Some(needs(leader)), ..rules(leader) };
        vec![leader, PodRules { count: Some(size - 1), ..rules(worker) }]
    }

    pub(crate) fn dependencies(&self, object: &Value) -> Vec<Dependency> {
        let (namespace, sets) = (object.meta("namespace"), self.pod_sets(object).unwrap_or_default());
        let pods = match self.pods {
            Pods::Uncounted(paths) | Pods::Replicas(paths) => path::all(object, paths),
            _ => sets.iter().map(|set| &set.pod).collect(),
        };
        let mut found: Vec<_> = pods.into_iter().flat_map(|pod| of_pod(pod, namespace)).collect();
        for need in self.needs {
            found.extend(path::all(object, need.at).into_iter().filter_map(|it| need.named_by(it, namespace)));
        }
        // Each member's controller makes these claims itself.
        let own = path::all(object, "spec.volumeClaimTemplates.*.metadata.name");
        found.retain(|it| it.kind != "PersistentVolumeClaim" || !own.iter().any(|name| **name == it.name));
        // A name with a placeholder is filled in on the member.
        found.retain(|it| !it.name.contains("{{"));
        found
    }

    fn pod_sets(&self, object: &Value) -> Result<Vec<PodSet>, Error> {
        let parts = match self.pods {
            Pods::Components(parts) => parts,
            Pods::Derived(derive) => return derive(object),
            _ => &[],
        };
        let mut sets = Vec::new();
        for part in parts {
            for (key, entry) in path::entries(object, part.at) {
                let mut count = 1_i32;
                for factor in path::all(entry, part.factors) {
                    count = count.saturating_mul(replicas::whole(factor, &format!("the count in {}", part.at), 1)?);
                }
                let name = entry[part.name].as_str().unwrap_or(key.trim_end_matches("GroupSpec")).to_lowercase();
                // The names on a binding must not be empty, and must differ.
                let is_usable = !name.is_empty() && sets.iter().all(|set: &PodSet| set.name != name);
                let name = if is_usable { name } else { format!("part{}", sets.len()) };
                let template = path::templates(entry, part.pod).pop().unwrap_or(&Value::Null);
                let (pod, labels) = (template["spec"].clone(), template["metadata"]["labels"].clone());
                sets.push(PodSet { name, count: (part.bounded)(entry, count), pod, labels });
                if sets.len() > MAX_COMPONENTS {
                    return Ok(sets);
                }
            }
        }
        Ok(sets)
    }
}

impl Need {
    /// `None` for a reference to another namespace, which a binding cannot reach, or to a kind that is not listed.
    fn named_by(&self, reference: &Value, namespace: &str) -> Option<Dependency> {
        let name = reference.as_str().or(reference["templateName"].as_str()).or(reference["name"].as_str())?;
        let kind = reference["kind"].as_str().unwrap_or(self.kinds.first()?);
        let is_near = ["", namespace].contains(&text(&reference["namespace"])) && reference["clusterScope"] != true;
        let is_listed =
            self.kinds.contains(&kind) && ["", group_of(self.api_version)].contains(&text(&reference["group"]));
        // Every namespace has its own default account.
        let is_real = !name.is_empty() && (kind, name) != ("ServiceAccount", "default");
        (is_near && is_listed && is_real).then(|| Dependency {
            api_version: self.api_version.into(),
            kind: kind.into(),
            namespace: namespace.into(),
            name: name.into(),
            ..Dependency::default()
        })
    }
}
