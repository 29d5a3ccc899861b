//! What a custom kind with Lua scripts costs, against a Deployment with the same spec.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Api, eventually, object};
use fleetwake_schemas::{json::Untyped, kind};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};

use super::pipeline::{ms_each, used_since};
use crate::{
    load::{Load, SENDERS},
    results::Sheet,
    workload::{self, SHARE, Seen, Workload},
};

const API_VERSION: &str = "loadtest.example.com/v1";
const KIND: &str = "Widget";

/// Each field of the customization, with a script such as users write.
const SCRIPTS: [(&str, &str); 6] = [
    (
        "replicaResource",
        r#"local kube = require("kube")
        function GetReplicas(it) return it.spec.replicas, kube.accuratePodRequirements(it.spec.template) end"#,
    ),
    ("replicaRevision", "function ReviseReplica(it, share) it.spec.replicas = share return it end"),
    ("retention", "function Retain(desired, observed) desired.spec.paused = observed.spec.paused return desired end"),
    ("statusReflection", "function ReflectStatus(it) return it.status or {} end"),
    (
        "healthInterpretation",
        "function InterpretHealth(it) return it.status ~= nil and it.status.readyReplicas == it.spec.replicas end",
    ),
    (
        "statusAggregation",
        r#"function AggregateStatus(it, items)
          it.status = {observedGeneration = it.metadata.generation}
          for _, count in ipairs({"replicas", "updatedReplicas", "readyReplicas", "availableReplicas"}) do
            it.status[count] = 0
            for _, item in ipairs(items or {}) do
              it.status[count] = it.status[count] + (item.status and item.status[count] or 0)
            end
          end
          return it
        end"#,
    ),
];

/// Creates as many Deployments and then Widgets as a burst has.
pub async fn run(load: &Load<'_>, sheet: &mut Sheet) -> Result<()> {
    let (count, members) = (load.options.workloads, &load.site.members);
    load.warm_up().await?;
    let before = load.reading().await?;
    load.burst(count).await?;
    let built_in = used_since(load, &before).await?.and_then(|used| ms_each(used.engine_cpu, count));
    sheet.add("engine CPU per Deployment", "ms", built_in);

    install(load).await?;
    let measuring = async {
        burst(load, 0..1).await?;
        let before = load.settle().await?;
        burst(load, 1..count + 1).await?;
        used_since(load, &before).await
    };
    let operators = try_join_all(members.iter().map(|member| operate(&member.api, &load.namespace)));
    let used = tokio::select! {
        used = measuring => used?,
        ended = operators => return ended.map(drop),
    };
    for member in members {
        let copies = member.api.list(API_VERSION, KIND, &load.namespace).await?;
        let right = copies.iter().map(Seen::of).filter(|copy| copy.replicas == SHARE && copy.is_ready).count();
        ensure!((right, copies.len()) == (count + 1, count + 1), "{} has {right} right Widgets", member.name);
    }
    let scripted = used.and_then(|used| ms_each(used.engine_cpu, count));
    sheet.add("engine CPU per scripted object", "ms", scripted);
    sheet.add("scripted over Deployment", "times", scripted.zip(built_in).map(|(own, other)| own / other));
    Ok(())
}

async fn install(load: &Load<'_>) -> Result<()> {
    let (hub, members) = (&load.site.hub, &load.site.members);
    let mut definition = object(&kind::CRD.api_version, &kind::CRD.kind, "", "widgets.loadtest.example.com");
    definition["spec"] = json!({
        "group": "loadtest.example.com", "scope": "Namespaced", "names": {"kind": KIND, "plural": "widgets"},
        "versions": [{
            "name": "v1", "served": true, "storage": true, "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        }],
    });
    for api in members.iter().map(|member| &member.api).chain([hub]) {
        api.create(&definition).await?;
        let is_served = async || api.list(API_VERSION, KIND, &load.namespace).await.map(drop);
        eventually("Widgets are served", load.options.patience(), is_served).await?;
    }
    let are_known = async || {
        let clusters = hub.list(&kind::CLUSTER.api_version, &kind::CLUSTER.kind, "").await?;
        anyhow::Ok(clusters.iter().all(|cluster| cluster["status"].to_string().contains(API_VERSION)))
    };
    eventually("every Cluster shows Widgets", load.options.patience(), are_known).await?;

    let target = json!({"apiVersion": API_VERSION, "kind": KIND});
    let mut customization = object(&kind::CUSTOMIZATION.api_version, &kind::CUSTOMIZATION.kind, "", "widgets");
    let scripts = SCRIPTS.iter().map(|(field, script)| ((*field).to_owned(), json!({"luaScript": script})));
    customization["spec"] = json!({"target": target, "customizations": Value::Object(scripts.collect())});
    let mut policy = workload::policy(&load.namespace, &members.iter().map(|it| it.name.as_str()).collect::<Vec<_>>());
    (policy["metadata"]["name"], policy["spec"]["resourceSelectors"]) = ("widgets".into(), json!([target]));
    hub.create(&customization).await?;
    hub.create(&policy).await?;
    Ok(())
}

/// Creates these Widgets, and waits until the hub reports all so far ready.
async fn burst(load: &Load<'_>, numbers: std::ops::Range<usize>) -> Result<()> {
    let (hub, total) = (&load.site.hub, numbers.end);
    let mut events = hub.watch(API_VERSION, KIND, &load.namespace).await?;
    let sending = stream::iter(numbers).map(Ok).try_for_each_concurrent(SENDERS, async |number| {
        let (name, shares) = (format!("widget-{number}"), vec![SHARE; load.site.members.len()]);
        let mut widget = Workload { name, revision: 0, image: "app:0".into(), shares }.deployment(&load.namespace);
        (widget["apiVersion"], widget["kind"]) = (API_VERSION.into(), KIND.into());
        hub.create(&widget).await?;
        anyhow::Ok(())
    });
    let waiting = async {
        let mut ready = BTreeSet::new();
        while ready.len() < total {
            let event = tokio::time::timeout(load.options.patience(), events.try_next()).await??;
            let widget = event.context("the hub's watch has ended")?.object;
            ready.extend(Seen::of(&widget).is_ready.then(|| widget.meta("name").to_owned()));
        }
        Ok(())
    };
    tokio::try_join!(sending, waiting).map(drop)
}

/// Stands in for a member's operator, which reports each Widget ready in one write. It ends only by failing.
async fn operate(member: &Api, namespace: &str) -> Result<()> {
    loop {
        let events = member.watch(API_VERSION, KIND, namespace).await?;
        let report = async |event: fleetwake_sandbox::WatchEvent| {
            let (widget, count) = (&event.object, &event.object["spec"]["replicas"]);
            let status = json!({
                "observedGeneration": widget.generation(),
                "replicas": count, "updatedReplicas": count, "readyReplicas": count, "availableReplicas": count,
            });
            if widget["status"] != status {
                member.patch_subresource(widget, "status", &json!({"status": status})).await?;
            }
            Ok(())
        };
        events.try_for_each_concurrent(SENDERS, report).await?;
    }
}
