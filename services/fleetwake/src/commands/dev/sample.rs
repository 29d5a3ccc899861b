//! The sample app, and waiting for it.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use fleetwake_json::Value;
use fleetwake_runtime::Process;
use fleetwake_sandbox::{Fleet, eventually, has_condition, object};
use fleetwake_schemas::{condition, json::Untyped, kind};

const MANIFESTS: &str = include_str!("sample.yaml");

/// Applies the sample once every member is ready, and returns its placement once the hub reports it ready.
pub async fn deploy(fleet: &Fleet, services: &Process, limit: Duration) -> Result<String> {
    let hub = fleet.hub().api();
    let deployed = async {
        eventually("the members are ready", limit, || members_are_ready(fleet)).await?;
        for manifest in serde_saphyr::from_multiple::<Value>(MANIFESTS)? {
            hub.apply(&manifest).await?;
        }
        eventually("the sample is ready on the hub", limit, || is_ready(fleet)).await?;
        placement(fleet).await
    };
    deployed.await.map_err(|error: anyhow::Error| match services.report().problems {
        problems if problems.is_empty() => error,
        problems => error.context(format!("the services are not ready ({})", problems.join("; "))),
    })
}

fn deployment() -> Value {
    object("apps/v1", "Deployment", "default", "web")
}

async fn members_are_ready(fleet: &Fleet) -> Result<()> {
    let clusters = fleet.hub().api().list(&kind::CLUSTER.api_version, &kind::CLUSTER.kind, "").await?;
    match clusters.iter().find(|cluster| !has_condition(cluster, condition::READY)) {
        Some(cluster) => bail!("{} is not{}", cluster.meta("name"), complaints(cluster)),
        None => Ok(()),
    }
}

async fn is_ready(fleet: &Fleet) -> Result<()> {
    let hub = fleet.hub().api();
    let template = hub.get(&deployment()).await?.context("it was deleted")?;
    let (wanted, status) = (&template["spec"]["replicas"], &template["status"]);
    if status["readyReplicas"] == *wanted && status["observedGeneration"] == template.generation() {
        return Ok(());
    }
    let bindings = hub.list(&kind::RESOURCE_BINDING.api_version, &kind::RESOURCE_BINDING.kind, "default").await?;
    let binding = bindings.first().context("it has no binding")?;
    bail!("{} of {wanted} replicas are{}", status["readyReplicas"].as_i64().unwrap_or(0), complaints(binding))
}

/// The messages of the conditions that do not hold.
fn complaints(object: &Value) -> String {
    let failing = object["status"]["conditions"].items().iter().filter(|condition| condition["status"] != "True");
    failing.filter_map(|condition| Some(format!("; {}", condition["message"].as_str()?))).collect()
}

/// What each member runs, read from the members themselves.
async fn placement(fleet: &Fleet) -> Result<String> {
    let mut table = String::from("  CLUSTER  REPLICAS  READY\n");
    for member in &fleet.members {
        let copy = member.api().get(&deployment()).await?.unwrap_or_default();
        let [wanted, ready] =
            [&copy["spec"]["replicas"], &copy["status"]["readyReplicas"]].map(|count| count.as_i64().unwrap_or(0));
        table += &format!("  {:7}  {wanted:<8}  {ready}\n", member.name);
    }
    Ok(table)
}
