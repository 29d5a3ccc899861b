//! The inputs that any key's decision may read.

use std::sync::Arc;

use fleetwake_json::Value;
use fleetwake_schemas::{
    Cluster, OverridePolicy, PropagationPolicy, RefHash, Reference,
    customization::Customization,
    definition::Definition,
    rebalancer::Rebalancer,
    rollout::{self, StagedRollout},
    taint::TaintPolicy,
    webhook::WebhookConfiguration,
};
use imbl::OrdMap;
use serde::de::DeserializeOwned;

use crate::{
    Selecting,
    binding_summary::{BindingSummaries, BindingSummary},
    capacity::{Capacities, Capacity},
    reservation::Reservations,
    rollout_part::{Part, Parts},
    webhook::Responses,
};

/// Policies, Clusters and the other fleet-wide inputs.
///
/// All its maps are persistent, so a copy costs the same at any size, and a running decision can keep one.
#[derive(Clone, Debug, Default)]
pub struct Fleet {
    pub clusters: OrdMap<String, Arc<Cluster>>,
    /// With their defaults filled in.
    pub policies: Selecting<PropagationPolicy>,
    pub overrides: Selecting<OverridePolicy>,
    pub customizations: OrdMap<String, Arc<Customization>>,
    /// The hub's custom kinds, by the name of their CRD.
    pub definitions: OrdMap<String, Arc<Definition>>,
    pub webhooks: OrdMap<String, Arc<WebhookConfiguration>>,
    /// What those webhooks have answered during the reconcile that this copy is for.
    pub responses: Option<Arc<Responses>>,
    pub taint_policies: OrdMap<String, Arc<TaintPolicy>>,
    pub rebalancers: OrdMap<String, Arc<Rebalancer>>,
    /// The value of each PriorityClass.
    pub priority_classes: OrdMap<String, i32>,
    /// Inputs whose newest version does not fit its type, and why. Their last readable version stays in force.
    pub unreadable: OrdMap<Reference, String>,
    pub summaries: BindingSummaries,
    pub reservations: Reservations,
    /// By namespace and name.
    pub rollouts: OrdMap<(String, String), Arc<StagedRollout>>,
    pub parts: Parts,
    pub capacities: Capacities,
}

/// An input before and after a change. `None` means absent.
#[derive(Clone, Debug)]
pub struct Edit<T> {
    pub old: Option<Arc<T>>,
    pub new: Option<Arc<T>>,
}

impl<T> Edit<T> {
    /// The versions that exist.
    pub fn sides(&self) -> impl Iterator<Item = &T> {
        self.old.iter().chain(&self.new).map(AsRef::as_ref)
    }

    /// Whether the input came, went, or differs in this part.
    pub fn changes<'a, P: PartialEq>(&'a self, part: impl Fn(&'a T) -> P) -> bool {
        self.old.as_deref().map(&part) != self.new.as_deref().map(&part)
    }
}

/// A change of the [`Fleet`], from which each service works out which keys are affected.
#[derive(Clone, Debug)]
pub enum Change {
    Cluster(Edit<Cluster>),
    Policy(Edit<PropagationPolicy>),
    Override(Edit<OverridePolicy>),
    Customization(Edit<Customization>),
    Definition(Edit<Definition>),
    Webhooks(Edit<WebhookConfiguration>),
    TaintPolicy(Edit<TaintPolicy>),
    Rebalancer(Edit<Rebalancer>),
    PriorityClass,
    BindingSummary(Edit<BindingSummary>),
    Rollout(Edit<StagedRollout>),
    Part(Edit<Part>),
    Capacity(Edit<Capacity>),
    /// Reserved capacity has become free.
    ReservationExpired,
}

impl Fleet {
    /// Whether a cluster is deleted or being deleted.
    pub fn is_gone(&self, cluster: &str) -> bool {
        self.clusters.get(cluster).is_none_or(|cluster| cluster.metadata.is_terminating())
    }

    /// Records an input, or with `None` its deletion. Objects of other kinds are ignored.
    pub fn set(&mut self, input: &Reference, object: Option<&Value>) -> Option<Change> {
        self.unreadable.remove(input);
        self.store(input, object).unwrap_or_else(|error| {
            self.unreadable.insert(input.clone(), error.to_string());
            None
        })
    }

    /// Records the binding summary of a key, or with `None` that it has none.
    pub fn set_summary(&mut self, key: &Reference, summary: Option<BindingSummary>) -> Option<Change> {
        let new = summary.map(Arc::new);
        let old = self.summaries.set(key, new.clone());
        (old != new).then_some(Change::BindingSummary(Edit { old, new }))
    }

    /// Records what a rollout needs to know of an object, or with `None` that it is part of none.
    pub fn set_part(&mut self, object: RefHash, part: Option<Part>) -> Option<Change> {
        let new = part.map(Arc::new);
        let old = self.parts.set(object, new.clone());
        (old != new).then_some(Change::Part(Edit { old, new }))
    }

    pub fn rollout(&self, namespace: &str, name: &str) -> Option<&StagedRollout> {
        self.rollouts.get(&(namespace.to_owned(), name.to_owned())).map(AsRef::as_ref)
    }

    /// The name of the rollout that moves a key: the one that its template names, or else one whose revisions hold it.
    pub fn rollout_name<'a>(&'a self, key: &Reference, template: Option<&'a Value>) -> Option<&'a str> {
        template.and_then(rollout::named_by).or_else(|| {
            let rest =
                (!self.rollouts.is_empty()).then(|| self.rollouts.range((key.namespace.clone(), String::new())..))?;
            let mut nearby = rest.take_while(|((namespace, _), _)| *namespace == key.namespace);
            nearby.find(|(_, rollout)| rollout.object(key).is_some()).map(|((_, name), _)| name.as_str())
        })
    }

    /// Records a member's capacity, or with `None` that only the totals in its Cluster are known.
    pub fn set_capacity(&mut self, cluster: &str, capacity: Option<Capacity>) -> Option<Change> {
        let new = capacity.map(Arc::new);
        let old = self.capacities.measure(cluster, new.clone());
        self.capacities.declare(cluster, self.clusters.get(cluster).map(AsRef::as_ref));
        (old != new).then_some(Change::Capacity(Edit { old, new }))
    }

    fn store(&mut self, input: &Reference, object: Option<&Value>) -> Result<Option<Change>, serde_json::Error> {
        let (namespace, name) = (input.namespace.as_str(), input.name.as_str());
        Ok(Some(match (input.group.as_str(), input.kind.as_str()) {
            ("cluster.karmada.io", "Cluster") => {
                let edit = replace(&mut self.clusters, name, object)?;
                self.capacities.declare(name, edit.new.as_deref());
                Change::Cluster(edit)
            }
            ("policy.karmada.io", "PropagationPolicy" | "ClusterPropagationPolicy") => {
                let new = parse::<PropagationPolicy>(object)?;
                let new = new.map(|policy| Arc::new(PropagationPolicy { spec: policy.spec.with_defaults(), ..policy }));
                let old = self.policies.set(namespace, name, new.clone(), |policy| &policy.spec.resource_selectors);
                Change::Policy(Edit { old, new })
            }
            ("policy.karmada.io", "OverridePolicy" | "ClusterOverridePolicy") => {
                let new = parse::<OverridePolicy>(object)?.map(Arc::new);
                let old = self.overrides.set(namespace, name, new.clone(), |policy| &policy.spec.resource_selectors);
                Change::Override(Edit { old, new })
            }
            ("policy.karmada.io", "ClusterTaintPolicy") => {
                Change::TaintPolicy(replace(&mut self.taint_policies, name, object)?)
            }
            ("config.karmada.io", "ResourceInterpreterCustomization") => {
                Change::Customization(replace(&mut self.customizations, name, object)?)
            }
            ("config.karmada.io", "ResourceInterpreterWebhookConfiguration") => {
                Change::Webhooks(replace(&mut self.webhooks, name, object)?)
            }
            ("apiextensions.k8s.io", "CustomResourceDefinition") => {
                Change::Definition(put(&mut self.definitions, name, object.map(Definition::of)))
            }
            ("apps.karmada.io", "WorkloadRebalancer") => {
                Change::Rebalancer(replace(&mut self.rebalancers, name, object)?)
            }
            ("fleetwake.io", "StagedRollout") => {
                Change::Rollout(replace(&mut self.rollouts, &(namespace.to_owned(), name.to_owned()), object)?)
            }
            ("scheduling.k8s.io", "PriorityClass") => {
                match parse::<i32>(object.map(|class| &class["value"]).filter(|value| !value.is_null()))? {
                    None if object.is_none() => self.priority_classes.remove(name),
                    value => self.priority_classes.insert(name.to_owned(), value.unwrap_or_default()),
                };
                Change::PriorityClass
            }
            _ => return Ok(None),
        }))
    }
}

fn parse<T: DeserializeOwned>(object: Option<&Value>) -> Result<Option<T>, serde_json::Error> {
    object.map(T::deserialize).transpose()
}

fn replace<K: ToOwned<Owned: Ord + Clone> + Ord + ?Sized, T: DeserializeOwned>(
    all: &mut OrdMap<K::Owned, Arc<T>>,
    name: &K,
    object: Option<&Value>,
) -> Result<Edit<T>, serde_json::Error> {
    Ok(put(all, name, parse(object)?))
}

fn put<K: ToOwned<Owned: Ord + Clone> + ?Sized, T>(
    all: &mut OrdMap<K::Owned, Arc<T>>,
    name: &K,
    new: Option<T>,
) -> Edit<T> {
    let new = new.map(Arc::new);
    let old = match &new {
        Some(new) => all.insert(name.to_owned(), Arc::clone(new)),
        None => all.remove(&name.to_owned()),
    };
    Edit { old, new }
}
