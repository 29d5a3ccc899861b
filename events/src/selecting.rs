//! Policies, indexed by the templates that they can select.

use std::{collections::BTreeSet, sync::Arc};

use fleetwake_json::Value;
use fleetwake_schemas::{json::Untyped, selector::ResourceSelector, wildcard::ANY};
use imbl::{OrdMap, OrdSet};

/// A policy's namespace, then the kind and name in a selector. An empty kind or name stands for any.
/// A selector that needs a label has that in place of a name: see [`label_key`].
type IndexKey = (String, String, String);

/// Policies of one type in both scopes. A cluster-wide one has the empty namespace.
#[derive(Clone, Debug)]
pub struct Selecting<T> {
    by_name: OrdMap<(String, String), (Arc<T>, Vec<IndexKey>)>,
    /// Each index key, with the name of a policy that has it.
    by_index_key: OrdSet<(IndexKey, String)>,
}

impl<T> Default for Selecting<T> {
    fn default() -> Self {
        Self { by_name: OrdMap::new(), by_index_key: OrdSet::new() }
    }
}

impl<T> Selecting<T> {
    pub fn get(&self, namespace: &str, name: &str) -> Option<&Arc<T>> {
        self.by_name.get(&(namespace.to_owned(), name.to_owned())).map(|(policy, _)| policy)
    }

    /// All policies, by namespace and name.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<T>> {
        self.by_name.values().map(|(policy, _)| policy)
    }

    /// The policies of one namespace, by name.
    pub fn within<'a>(&'a self, namespace: &'a str) -> impl Iterator<Item = &'a Arc<T>> {
        let rest = self.by_name.range((namespace.to_owned(), String::new())..);
        rest.take_while(move |((own, _), _)| own == namespace).map(|(_, (policy, _))| policy)
    }

    /// The policies of `namespace` that may match the object, by name. The index skips those that cannot.
    pub fn candidates(&self, namespace: &str, object: &Value) -> Vec<&Arc<T>> {
        let labels = object["metadata"]["labels"].as_object().into_iter().flatten();
        let by_label = labels.filter_map(|(key, value)| Some(label_key(key, value.as_str()?)));
        let by_label = by_label.flat_map(|label| [(object.kind(), label.clone()), (ANY, label)]);
        let by_name = [(object.kind(), object.meta("name")), (object.kind(), ""), (ANY, ""), ("", "")];
        let index_keys = by_name.into_iter().map(|(kind, name)| (kind, name.to_owned())).chain(by_label);
        let index_keys = index_keys.map(|(kind, name)| (namespace.to_owned(), kind.to_owned(), name));
        let holders = |index_key: IndexKey| {
            self.by_index_key.range((index_key.clone(), String::new())..).take_while(move |it| it.0 == index_key)
        };
        let names: BTreeSet<_> = index_keys.flat_map(holders).map(|(_, name)| name).collect();
        names.into_iter().filter_map(|name| self.get(namespace, name)).collect()
    }

    /// Whether a policy of `namespace` has a selector for this kind, or a wildcard.
    pub fn selects_kind(&self, namespace: &str, kind: &str) -> bool {
        [kind, ANY].into_iter().any(|kind| {
            let from = ((namespace.to_owned(), kind.to_owned(), String::new()), String::new());
            let first = self.by_index_key.range(from..).next();
            first.is_some_and(|((own, selected, _), _)| own == namespace && selected == kind)
        })
    }

    pub(crate) fn set(
        &mut self,
        namespace: &str,
        name: &str,
        new: Option<Arc<T>>,
        selectors: fn(&T) -> &[ResourceSelector],
    ) -> Option<Arc<T>> {
        let id = (namespace.to_owned(), name.to_owned());
        let old = self.by_name.remove(&id);
        for index_key in old.iter().flat_map(|(_, index_keys)| index_keys) {
            self.by_index_key.remove(&(index_key.clone(), name.to_owned()));
        }
        if let Some(policy) = new {
            let mut index_keys: Vec<IndexKey> =
                selectors(&policy).iter().map(|s| (namespace.to_owned(), s.kind.clone(), narrowest(s))).collect();
            if index_keys.is_empty() {
                index_keys.push((namespace.to_owned(), String::new(), String::new()));
            }
            for index_key in &index_keys {
                self.by_index_key.insert((index_key.clone(), name.to_owned()));
            }
            self.by_name.insert(id, (policy, index_keys));
        }
        old.map(|(policy, _)| policy)
    }
}

/// The name that a selector asks for, or else one of the labels.
fn narrowest(selector: &ResourceSelector) -> String {
    let label = selector.label_selector.iter().flat_map(|labels| &labels.match_labels).next();
    match label {
        Some((key, value)) if selector.name.is_empty() => label_key(key, value),
        _ => selector.name.clone(),
    }
}

/// Encodes a label so that it cannot collide with an object's name.
fn label_key(key: &str, value: &str) -> String {
    format!("/{key}={value}")
}
