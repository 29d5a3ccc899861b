//! The API's description of itself: discovery, and the OpenAPI document that the hub passes on.

use fleetwake_json::{Map, Value, json};
use schemars::{JsonSchema, SchemaGenerator, generate::SchemaSettings};

use super::streams::MOST_PER_USER;
use crate::{
    explain::Explanation,
    history::History,
    model::{API_VERSION, App, FleetCluster, GROUP, Leftover, List, LogLine, Overrides, Pod, PodEvent, ROOT, VERSION},
    status::Status,
};

/// Each parameter with its type and meaning.
const PARAMETERS: [(&str, &str, &str); 18] = [
    ("all", "boolean", "Also show bookkeeping, every change of status, and each repeat of a failed write."),
    ("allowWatchBookmarks", "boolean", "Send a bookmark about every 5 s, which also shows that the watch lives."),
    ("at", "string", "Decide again the placement that was in force at this time, and answer with that."),
    ("cluster", "string", "Only what is in this cluster."),
    ("container", "string", "The container, instead of each pod's default one."),
    ("continue", "string", "The previous page's `metadata.continue`."),
    ("follow", "boolean", "Keep sending new lines, also of pods that start later."),
    ("labelSelector", "string", "Only objects with these labels."),
    ("limit", "integer", "The most items in a page: 500 by default, and 5,000 at most."),
    ("order", "string", "`name` by default, or `state` for the worst first."),
    ("previous", "boolean", "The log of each container's previous run."),
    ("resourceVersion", "string", "Watch from this version of a list. Without it, every app is sent first."),
    ("search", "string", "A part of `namespace/kind/name`, or of the policy's name."),
    ("since", "string", "A time in RFC 3339, or a span such as `10m`."),
    ("state", "string", "Only apps in these states, separated by commas."),
    ("tailLines", "integer", "Only the last lines of each container."),
    ("timeoutSeconds", "integer", "End the watch after this long."),
    ("watch", "boolean", "Send changes as Kubernetes watch events, one on each line."),
];

struct Operation {
    /// The path below the root or a namespace.
    path: &'static str,
    /// The kind in discovery.
    kind: &'static str,
    summary: &'static str,
    parameters: &'static str,
    schema: fn(&mut SchemaGenerator) -> schemars::Schema,
}

const fn get<T: JsonSchema>(
    path: &'static str,
    kind: &'static str,
    summary: &'static str,
    parameters: &'static str,
) -> Operation {
    Operation { path, kind, summary, parameters, schema: SchemaGenerator::subschema_for::<T> }
}

const LISTING: &str =
    "allowWatchBookmarks cluster continue labelSelector limit order resourceVersion search state timeoutSeconds watch";

const OPERATIONS: [Operation; 12] = [
    get::<List<App>>("fleetapps", "FleetApp", "List or watch the propagated templates.", LISTING),
    get::<App>("fleetapps/{name}", "FleetApp", "One app. Put `/watch` after the version to watch it.", ""),
    get::<List<PodEvent>>("fleetapps/{name}/events", "EventList", "The Events of its copies and pods.", "cluster"),
    get::<Explanation>("fleetapps/{name}/explanation", "Explanation", "Why any object is where it is.", "at"),
    get::<History>(
        "fleetapps/{name}/history",
        "History",
        "Any object's past. Put `/watch` after the version to follow it.",
        "all since",
    ),
    get::<LogLine>(
        "fleetapps/{name}/log",
        "LogLine",
        "Its pods' logs, one object on each line.",
        "cluster container follow previous since tailLines",
    ),
    get::<List<Overrides>>("fleetapps/{name}/overrides", "OverridesList", "How each cluster's manifest differs.", ""),
    get::<List<Pod>>("fleetapps/{name}/pods", "PodList", "Its pods in all clusters.", "cluster"),
    get::<List<FleetCluster>>("fleetclusters", "FleetCluster", "The members.", "labelSelector"),
    get::<FleetCluster>("fleetclusters/{name}", "FleetCluster", "One member.", ""),
    get::<Status>("fleetstatuses/{name}", "FleetStatus", "The services and what fails. The only name is `fleet`.", ""),
    get::<List<Leftover>>(
        "leftovers",
        "Leftover",
        "Copies without a Work, and kept data.",
        "cluster continue labelSelector",
    ),
];

impl Operation {
    fn is_namespaced(&self) -> bool {
        self.path.starts_with("fleetapps") || self.path == "leftovers"
    }

    fn describe(&self, path: &str, generator: &mut SchemaGenerator) -> Value {
        let in_path = ["namespace", "name"].into_iter().filter(|name| path.contains(&format!("{{{name}}}")));
        let in_path =
            in_path.map(|name| json!({"name": name, "in": "path", "required": true, "schema": {"type": "string"}}));
        let in_query = PARAMETERS.iter().filter(|(name, ..)| self.parameters.split(' ').any(|own| own == *name));
        let in_query = in_query.map(
            |(name, kind, words)| json!({"name": name, "in": "query", "description": words, "schema": {"type": kind}}),
        );
        json!({"get": {
            "description": self.summary,
            "parameters": in_path.chain(in_query).collect::<Value>(),
            "x-kubernetes-group-version-kind": {"group": GROUP, "version": VERSION, "kind": self.kind},
            "responses": {
                "200": {"description": "OK", "content": {"application/json": {"schema": (self.schema)(generator)}}},
                "403": {"description": "The caller lacks a right on the hub."},
                "429": {"description": format!("The caller has {MOST_PER_USER} streams open.")},
                "503": {"description": "The service cannot read the log or the hub."},
            },
        }})
    }
}

/// No resource has the verb `delete`, so the garbage collector and the namespace controller never list them.
pub(super) fn discovery() -> Value {
    let resource = |name: &str, kind: &str, namespaced: bool, verbs: &[&str]| {
        let singular = if name.contains('/') { String::new() } else { kind.to_lowercase() };
        json!({"name": name, "singularName": singular, "kind": kind, "namespaced": namespaced, "verbs": verbs})
    };
    let mut resources = vec![
        resource("fleetapps", "FleetApp", true, &["get", "list", "watch"]),
        resource("fleetclusters", "FleetCluster", false, &["get", "list"]),
        resource("fleetstatuses", "FleetStatus", false, &["get"]),
        resource("leftovers", "Leftover", true, &["list"]),
    ];
    let parts = OPERATIONS.iter().filter(|operation| operation.path.contains("{name}/"));
    resources.extend(parts.map(|part| resource(&part.path.replace("{name}/", ""), part.kind, true, &["get"])));
    json!({"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": API_VERSION, "resources": resources})
}

pub(super) fn index() -> Value {
    let url = format!("/openapi/v3{ROOT}?hash={}", blake3::hash(document().to_string().as_bytes()));
    json!({"paths": {&ROOT[1..]: {"serverRelativeURL": url}}})
}

pub(crate) fn document() -> Value {
    let (mut generator, mut paths) = (SchemaSettings::openapi3().into_generator(), Map::new());
    for operation in &OPERATIONS {
        for scope in [Some(""), operation.is_namespaced().then_some("namespaces/{namespace}/")].into_iter().flatten() {
            let path = format!("{ROOT}/{scope}{}", operation.path);
            paths.insert(path.clone(), operation.describe(&path, &mut generator));
        }
    }
    let mut schemas = generator.take_definitions(true);
    for (name, kind) in
        [("App", "FleetApp"), ("FleetCluster", "FleetCluster"), ("Leftover", "Leftover"), ("Status", "FleetStatus")]
    {
        schemas[name]["x-kubernetes-group-version-kind"] =
            serde_json::json!([{"group": GROUP, "version": VERSION, "kind": kind}]);
    }
    json!({"openapi": "3.0.0", "info": {"title": "Fleetwake", "version": VERSION}, "paths": paths, "components": {"schemas": schemas}})
}
