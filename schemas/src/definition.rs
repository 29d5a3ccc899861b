//! What a CustomResourceDefinition says about its kind: where the replicas are, and which status the hub stores.

use fleetwake_json::{Map, Value, json};

use crate::json::Untyped;

const KEEPS_UNKNOWN: &str = "x-kubernetes-preserve-unknown-fields";

/// One custom kind.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Definition {
    pub group: String,
    pub kind: String,
    pub versions: Vec<Version>,
}

/// One API version of a custom kind.
#[derive(Clone, Debug, PartialEq)]
pub struct Version {
    pub name: String,
    pub scale: Option<Scale>,
    /// Whether it has the status subresource. Without it, every change of the status raises the generation.
    pub has_status: bool,
    /// Whether `kubectl get` has a column for its `Ready` condition, which shows that its controller sets one.
    pub prints_ready: bool,
    /// The structure of the status, or null if it may hold anything.
    status: Value,
}

/// The fields behind the scale subresource, each as its steps from the object's root.
#[derive(Clone, Debug, PartialEq)]
pub struct Scale {
    pub wanted: Vec<String>,
    pub running: Vec<String>,
}

impl Definition {
    /// Reads a CRD, or its [`outline`].
    pub fn of(crd: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let steps = |path: &Value| text(path).split('.').skip(1).map(str::to_owned).collect::<Vec<_>>();
        let version = |version: &Value| {
            let scale = &version["subresources"]["scale"];
            let (wanted, running) = (steps(&scale["specReplicasPath"]), steps(&scale["statusReplicasPath"]));
            Version {
                name: text(&version["name"]),
                scale: (wanted.len() > 1).then_some(Scale { wanted, running }),
                has_status: version["subresources"]["status"].is_object(),
                prints_ready: ready_column(version).is_some(),
                status: status_structure(version),
            }
        };
        let spec = &crd["spec"];
        let versions = spec["versions"].items().iter().map(version).collect();
        Self { group: text(&spec["group"]), kind: text(&spec["names"]["kind"]), versions }
    }
}

impl Version {
    /// Prunes and defaults a status as the hub would. A status that the hub stores otherwise would be written for ever.
    pub fn fit_status(&self, status: &mut Value) {
        fit(status, &self.status);
    }
}

/// The part of a CRD that [`Definition::of`] reads. Every service holds all of these, and a whole CRD can take 1 MiB.
pub fn outline(crd: &Value) -> Value {
    let version = |version: &Value| {
        let schema = json!({"openAPIV3Schema": {"properties": {"status": status_structure(version)}}});
        json!({
            "name": version["name"], "subresources": version["subresources"], "schema": schema,
            "additionalPrinterColumns": Vec::from_iter(ready_column(version)),
        })
    };
    let (spec, meta) = (&crd["spec"], |field| crd.meta(field));
    json!({
        "apiVersion": crd["apiVersion"], "kind": crd["kind"],
        "metadata": {"name": meta("name"), "uid": meta("uid"), "resourceVersion": meta("resourceVersion")},
        "spec": {
            "group": spec["group"], "names": {"kind": spec["names"]["kind"]},
            "versions": spec["versions"].items().iter().map(version).collect::<Value>(),
        },
    })
}

fn ready_column(version: &Value) -> Option<&Value> {
    let is_ready = |path: &str| {
        let path = path.replace([' ', '"', '\''], "");
        path.starts_with(".status.conditions[") && path.contains(".type==Ready)")
    };
    version["additionalPrinterColumns"].items().iter().find(|column| column["jsonPath"].as_str().is_some_and(is_ready))
}

fn status_structure(version: &Value) -> Value {
    structure(&version["schema"]["openAPIV3Schema"]["properties"]["status"])
}

/// A schema with only what pruning and defaulting go by.
fn structure(schema: &Value) -> Value {
    let Some(keywords) = schema.as_object() else { return schema.clone() };
    let kept = keywords.iter().filter_map(|(keyword, value)| {
        let value = match keyword.as_str() {
            "properties" => value.as_object()?.iter().map(|(name, it)| (name.clone(), structure(it))).collect(),
            "items" | "additionalProperties" => structure(value),
            "default" | "x-kubernetes-embedded-resource" | KEEPS_UNKNOWN => value.clone(),
            _ => return None,
        };
        Some((keyword.clone(), value))
    });
    Value::Object(kept.collect::<Map>())
}

fn fit(value: &mut Value, schema: &Value) {
    match value {
        _ if !schema.is_object() => {}
        Value::Array(items) => items.iter_mut().for_each(|item| fit(item, &schema["items"])),
        Value::Object(fields) => {
            let keeps_all = schema[KEEPS_UNKNOWN] == true || schema["x-kubernetes-embedded-resource"] == true;
            fields.retain(|name, field| {
                let own = schema["properties"].get(name).or(schema.get("additionalProperties"));
                own.inspect(|own| fit(field, own)).is_some() || keeps_all
            });
            for (name, own) in schema["properties"].as_object().into_iter().flatten() {
                if let Some(default) = own.get("default").filter(|_| !fields.contains_key(name)) {
                    fields.insert(name, default.clone());
                }
            }
        }
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outline_says_all_that_the_crd_does() {
        let status = json!({"description": "long", "properties": {
            "seen": {"type": "integer", "default": -1},
            "conditions": {"items": {"properties": {"type": {"type": "string"}}}},
            "free": {KEEPS_UNKNOWN: true},
        }});
        let scale = json!({"specReplicasPath": ".spec.pool.size", "statusReplicasPath": ".status.size"});
        let crd = json!({"spec": {"group": "a.test", "names": {"kind": "Pool"}, "versions": [{
            "name": "v1", "subresources": {"status": {}, "scale": scale},
            "additionalPrinterColumns": [{"jsonPath": ".status.conditions[?(@.type == 'Ready')].status"}],
            "schema": {"openAPIV3Schema": {"properties": {"spec": {"description": "long"}, "status": status}}},
        }]}});
        let definition = Definition::of(&outline(&crd));
        assert_eq!(definition, Definition::of(&crd));
        assert!(definition.versions[0].prints_ready);
        assert!(!outline(&crd).to_string().contains("long"));
        assert_eq!(definition.versions[0].scale.as_ref().unwrap().wanted, ["spec", "pool", "size"]);
        let mut status = json!({"new": 1, "conditions": [{"type": "Ready", "new": 2}], "free": {"new": 3}});
        definition.versions[0].fit_status(&mut status);
        assert_eq!(status, json!({"seen": -1, "conditions": [{"type": "Ready"}], "free": {"new": 3}}));
    }
}
