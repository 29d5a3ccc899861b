//! Finds the field in which a copy has drifted from its manifest.
//!
//! The API server takes a field from its manager when someone else changes or removes it, but not when a default or a
//! webhook alters what that manager sent. So a field has drifted only if it is no longer ours and its value differs.

use fleetwake_events::semantic::same;
use fleetwake_json::{Map, Text, Value};
use fleetwake_schemas::{Quantity, json::Untyped, kind::is_custom};

use crate::fields;

/// The fields whose values, or whose entries, are quantities. Elsewhere `1.0` and `1` are different texts.
const QUANTITIES: [&str; 15] = [
    "averageValue",
    "capacity",
    "default",
    "defaultRequest",
    "divisor",
    "hard",
    "limits",
    "max",
    "maxLimitRequestRatio",
    "min",
    "overhead",
    "podFixed",
    "requests",
    "sizeLimit",
    "target",
];

/// The path of a field that someone has changed since Fleetwake applied `desired`.
pub fn changed_field(desired: &Value, copy: &Value) -> Option<String> {
    compare(desired, copy, fields::ours(copy).as_deref())
}

/// The path of a field of `desired` that the copy does not hold, whoever wrote the copy.
pub fn missing_field(desired: &Value, copy: &Value) -> Option<String> {
    compare(desired, copy, None)
}

fn compare(desired: &Value, copy: &Value, ours: Option<&Value>) -> Option<String> {
    let is_custom = is_custom(copy);
    let place = Place { ours, others: fields::others(copy), is_tracked: ours.is_some(), is_custom, ..Place::default() };
    // Identity is not compared: no manager owns it, and the member drops the namespace of a cluster-scoped object.
    place.walk(desired, copy, &["apiVersion", "kind"]).map(|path| path.trim_start_matches('.').to_owned())
}

/// One place in the manifest, and what each manager owns there.
#[derive(Default)]
struct Place<'a> {
    ours: Option<&'a Value>,
    others: Vec<&'a Value>,
    /// Whether we applied this manifest, so that a field which is not ours was touched by someone.
    is_tracked: bool,
    /// Whether this lies within a value that someone has replaced whole, so that additions count too.
    is_replaced: bool,
    is_custom: bool,
    name: &'a str,
    parent_name: &'a str,
}

impl<'a> Place<'a> {
    /// The rest of the path to the first difference. The fields in `skipped` are not compared.
    fn walk(&self, want: &'a Value, live: &Value, skipped: &[&str]) -> Option<String> {
        if same(want, live) || (self.ours.is_some_and(is_leaf) && !self.is_hollow(want, live)) {
            return None;
        }
        match want {
            Value::Null => None,
            Value::Object(want) if want.is_empty() => {
                (self.is_tracked && self.ours.is_none() && live.is_null()).then(String::new)
            }
            Value::Object(want) => self.walk_map(want, live, skipped),
            Value::Array(want) if want.is_empty() => None,
            Value::Array(want) if self.managers().any(has_children) => self.walk_items(want, live.items()),
            Value::Array(want) => self.walk_atomic_list(want, live.items()),
            _ => (!self.is_equal(want, live)).then(String::new),
        }
    }

    fn walk_map(&self, want: &'a Map, live: &Value, skipped: &[&str]) -> Option<String> {
        let is_replaced =
            self.is_replaced || (self.is_tracked && self.ours.is_none() && self.others.iter().copied().any(is_leaf));
        let changed = want.iter().filter(|(name, _)| !skipped.contains(&name.as_str())).find_map(|(name, value)| {
            let key = format!("f:{name}");
            let place = Self {
                ours: self.ours.and_then(|node| node.get(&key)),
                others: self.others.iter().filter_map(|node| node.get(&key)).collect(),
                is_replaced,
                name,
                parent_name: self.name,
                ..*self
            };
            let skipped: &[&str] =
                if self.name.is_empty() && name == "metadata" { &["name", "namespace"] } else { &[] };
            place.walk(value, &live[name], skipped).map(|rest| format!(".{name}{rest}"))
        });
        changed.or_else(|| {
            let mut held = live.as_object().filter(|_| is_replaced)?.keys();
            held.find(|name| !want.contains_key(name)).map(|name| format!(".{name}"))
        })
    }

    /// A list whose items have owners of their own. Items that others added are theirs.
    fn walk_items(&self, want: &'a [Value], live: &[Value]) -> Option<String> {
        let ours = self.ours.map(Item::all).unwrap_or_default();
        let others: Vec<_> = self.others.iter().copied().flat_map(Item::all).collect();
        // An item that is recorded under another key does not match: port 53/UDP is not the manifest's port 53.
        let is_recorded = |held: &Value| ours.iter().chain(&others).any(|record| record.names(held));
        want.iter().enumerate().find_map(|(index, item)| {
            let owned = Item::naming(&ours, item, want);
            let against = |held: &Value| {
                let others = others.iter().filter(|other| other.names(held)).map(|other| other.node).collect();
                Self { ours: owned.map(|owned| owned.node), others, ..*self }.walk(item, held, &[])
            };
            let rest = match owned.or_else(|| Item::naming(&others, item, want)) {
                Some(known) => match live.iter().find(|held| known.names(held)) {
                    Some(held) => against(held)?,
                    // Fleetwake still owns the missing item, so admission removed it, and that is not drift.
                    None if owned.is_some() => return None,
                    None => String::new(),
                },
                None if live.iter().any(|held| !is_recorded(held) && against(held).is_none()) => return None,
                None => String::new(),
            };
            Some(format!("[{index}]{rest}"))
        })
    }

    fn walk_atomic_list(&self, want: &'a [Value], live: &[Value]) -> Option<String> {
        if want.len() != live.len() {
            return Some(String::new());
        }
        let place = Self { ours: None, others: Vec::new(), is_replaced: self.is_tracked, ..*self };
        let mut pairs = want.iter().zip(live).enumerate();
        pairs.find_map(|(index, (want, live))| place.walk(want, live, &[]).map(|rest| format!("[{index}]{rest}")))
    }

    /// A map without a schema looks like an atomic value of ours once we have lost all its entries.
    fn is_hollow(&self, want: &Value, live: &Value) -> bool {
        let is_emptied = |want: &Map| !want.is_empty() && want.keys().all(|name| live[name].is_null());
        self.others.iter().copied().any(has_children) || (self.is_custom && want.as_object().is_some_and(is_emptied))
    }

    fn is_equal(&self, want: &Value, live: &Value) -> bool {
        if live.is_null() {
            // The server omits most zeros. One that we applied stays ours all the same, unless someone removes it.
            return !self.is_tracked && (want == "" || *want == false || want.as_f64() == Some(0.0));
        }
        [self.name, self.parent_name].iter().any(|name| QUANTITIES.contains(name))
            && matches!((Quantity::from_json(want), Quantity::from_json(live)), (Ok(a), Ok(b)) if a == b)
    }

    fn managers(&self) -> impl Iterator<Item = &'a Value> {
        self.ours.into_iter().chain(self.others.iter().copied())
    }
}

/// A manager's record of one list item: `k:` and the item's key fields, or `v:` and its value.
pub struct Item<'a> {
    key: Value,
    pub node: &'a Value,
}

impl<'a> Item<'a> {
    /// The records in a list's set of fields.
    pub fn all(list: &'a Value) -> Vec<Self> {
        let item = |(name, node): (&Text, &'a Value)| {
            let key = name.strip_prefix("k:").or_else(|| name.strip_prefix("v:"))?;
            Some(Self { key: serde_json::from_str(key).ok()?, node })
        };
        list.as_object().into_iter().flatten().filter_map(item).collect()
    }

    /// The record of a manifest's item, which may leave a key field such as `protocol` to its default.
    pub fn naming<'b>(records: &'b [Self], item: &Value, siblings: &[Value]) -> Option<&'b Self> {
        let with_defaults = |record: &&Self| {
            let given = || record.key.as_object().into_iter().flatten().filter(|(name, _)| !item[*name].is_null());
            given().next().is_some()
                && given().all(|(name, value)| same(value, &item[name]))
                && !siblings.iter().any(|sibling| record.names(sibling))
        };
        records.iter().find(|record| record.names(item)).or_else(|| records.iter().find(with_defaults))
    }

    /// Whether this is the record of an item that the server holds.
    pub fn names(&self, item: &Value) -> bool {
        match &self.key {
            Value::Object(key) => key.iter().all(|(name, value)| same(value, &item[name])),
            value => same(value, item),
        }
    }
}

fn is_leaf(node: &Value) -> bool {
    !has_children(node)
}

/// Whether a set of fields names anything inside its place.
pub fn has_children(node: &Value) -> bool {
    node.as_object().is_some_and(|children| children.keys().any(|name| name != "."))
}
