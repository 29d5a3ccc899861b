//! Asking the members, with the credentials and by the way that the services use. Nothing is stored there.

use std::collections::BTreeSet;

use fleetwake_events::{Action, Target};
use fleetwake_json::json;
use fleetwake_runtime::{
    api::{Api, Error},
    members::{Members, has_agent},
};
use fleetwake_schemas::{Cluster, json::Untyped, keys::FIELD_MANAGER, kind, names};
use futures::{StreamExt, stream};

use super::{
    hub::Hub,
    judge::{self, Clock, OLDEST_MEMBER},
    report::{Section, Verdict},
    server::{self, Greeting, Right},
};

const AT_ONCE: usize = 16;

pub async fn check_all(hub: &Hub, members: &Members) -> Vec<Section> {
    let none = |verdict| vec![Section::new("Members").with("fleet", verdict)];
    match &hub.clusters {
        Err(error) => none(Verdict::failed(format!("{error:#}"), "Repeat this as a user who may list Clusters.")),
        Ok(Some(clusters)) if !clusters.is_empty() => {
            stream::iter(clusters).map(|cluster| check_member(hub, members, cluster)).buffered(AT_ONCE).collect().await
        }
        Ok(_) => none(Verdict::skipped(
            "no cluster has joined yet",
            "Check one with --cluster-kubeconfig, and add it with `fleetwake join`.",
        )),
    }
}

async fn check_member(hub: &Hub, members: &Members, cluster: &Cluster) -> Section {
    let mut section = Section::new(format!("Member {}", cluster.metadata.name));
    let greeted = async {
        let api = members.api(cluster).await?;
        Ok::<_, Error>((server::greet(&api).await?, api))
    };
    let greeted = if cluster.is_push() { Some(greeted.await) } else { None };
    let own_view = greeted.as_ref().map(|greeted| greeted.as_ref().map(drop));
    section.add("reachability", judge::member_reach(cluster, has_agent(cluster), own_view));
    match greeted {
        Some(Ok((greeting, api))) => {
            let lacking = lacking(&hub.api, &api, &cluster.metadata.name).await;
            section.add("rights", judge::known(lacking, |(needed, useful)| judge::member_rights(&needed, &useful)));
            check_server(&api, &greeting, hub.greeting.clock, &mut section).await;
        }
        _ if cluster.status.kubernetes_version.is_empty() => {}
        _ => section.add("version", judge::version(&cluster.status.kubernetes_version, OLDEST_MEMBER)),
    }
    section
}

/// Checks a cluster that has yet to join, with its administrator's kubeconfig.
pub async fn check_candidate(api: &Api, hub: Option<&Hub>) -> Section {
    let mut section = Section::new(format!("Cluster at {}", api.address()));
    let greeted = server::greet(api).await;
    let is_hub = |greeting: &Greeting| hub.is_some_and(|hub| hub.greeting.identity == greeting.identity);
    section.add("reachability", judge::candidate_reach(greeted.as_ref().map(is_hub)));
    if let Ok(greeting) = greeted {
        let lacking = server::lacking(api, Right::everything()).await;
        section.add("rights", judge::known(lacking, |it| judge::candidate_rights(it.is_empty())));
        check_server(api, &greeting, hub.and_then(|hub| hub.greeting.clock), &mut section).await;
    }
    section
}

async fn check_server(api: &Api, greeting: &Greeting, hub_clock: Option<Clock>, section: &mut Section) {
    let (has_nodes, admitted, services) =
        tokio::join!(server::has_nodes(api), rehearse(api), server::api_services(api));
    section.add("version", judge::version(&greeting.version, OLDEST_MEMBER));
    section.add(
        "clock",
        hub_clock.map_or_else(|| judge::own_clock(greeting.clock), |_| judge::clock(greeting.clock, hub_clock)),
    );
    section.add("nodes", judge::known(has_nodes, judge::member_nodes));
    section.add("admission", judge::member_admission(admitted));
    section.add("APIServices", judge::known(services, |it| judge::api_services(&it, false)));
}

/// A dry run, which meets the member's webhooks as a copy would.
async fn rehearse(api: &Api) -> Result<(), Error> {
    let (labels, container) = (json!({"app": "none"}), json!({"name": "none", "image": "fleetwake.invalid/none:0"}));
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let deployment = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": "default", "name": "fleetwake-check"},
        "spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template},
    });
    api.rehearse(&Target::of(&deployment), &Action::Create(deployment.clone()), FIELD_MANAGER).await.map(drop)
}

/// The rights that the hub's account lacks for the member's Works, and those that it lacks to measure capacity.
async fn lacking(hub: &Api, member: &Api, name: &str) -> Result<(Vec<String>, Vec<String>), Error> {
    if server::lacking(member, Right::everything()).await?.is_empty() {
        return Ok(Default::default());
    }
    let path = format!("/apis/{}/namespaces/{}/works", kind::WORK.api_version, names::execution_namespace(name));
    let (works, mut needed) = (server::items(hub, &path).await?, BTreeSet::new());
    let manifests = works.iter().flat_map(|work| work["spec"]["workload"]["manifests"].items()).map(Target::of);
    for (kind, namespace) in manifests.map(|it| (it.kind, it.namespace)).collect::<BTreeSet<_>>() {
        let Some(served) = member.resource(&kind).await? else { continue };
        let resource = format!("{}.{}", served.plural, kind.group());
        let resource = resource.trim_end_matches('.');
        needed.extend(Right::each(&["list", "watch"], resource, ""));
        needed.extend(Right::each(&["get", "create", "patch", "delete"], resource, &namespace));
    }
    let useful = ["nodes", "pods", "resourcequotas"].map(|resource| Right::each(&["list", "watch"], resource, ""));
    tokio::try_join!(server::lacking(member, needed), server::lacking(member, useful.concat()))
}
