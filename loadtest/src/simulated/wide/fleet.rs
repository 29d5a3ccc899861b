//! The simulated hub and members of the wide fleet: what a user has put there, and what should come of it.

use std::{
    collections::{BTreeSet, HashMap},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use anyhow::{Result, anyhow};
use base64::{Engine, engine::general_purpose::STANDARD};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{Authority, Workdir, has_condition, object};
use fleetwake_schemas::{Kind, json::Untyped, keys::CLUSTER_NAMESPACE, kind};
use tokio::task::JoinSet;

use crate::{
    simulated::{
        objects::{self, COPIES, cluster_name},
        server::{CONFIG_MAP, DEPLOYMENT, Server},
        store::{Change, Name, name_of, parse},
    },
    workload::{SHARE, Seen, Workload},
};

/// Each of them goes to every cluster too.
const NAMESPACES: usize = 10;

pub struct Fleet {
    pub hub: Arc<Server>,
    pub members: Vec<Arc<Server>>,
    pub bindings: usize,
    ready_clusters: Arc<AtomicUsize>,
    ready_apps: Arc<AtomicUsize>,
    _servers: JoinSet<()>,
}

impl Fleet {
    /// A hub with the Clusters, the Deployments and one ConfigMap, but no policy yet.
    pub async fn start(clusters: usize, bindings: usize, workdir: &Workdir) -> Result<Self> {
        let (mut servers, mut members) = (JoinSet::new(), Vec::new());
        let hub = Server::hub(&mut servers).await?;
        // No certificate is ever checked against it, but without one each client would load the machine's.
        let authority = STANDARD.encode(Authority::new(workdir)?.pem);
        for name in (0..clusters).map(cluster_name) {
            let member = Server::member(&name, &mut servers).await?;
            let (mut node, room) =
                (object("v1", "Node", "", "node"), json!({"cpu": "10000", "memory": "40000Gi", "pods": "1M"}));
            node["status"] = json!({"allocatable": room, "conditions": [{"type": "Ready", "status": "True"}]});
            member.create(node)?;
            let mut secret = object("v1", "Secret", CLUSTER_NAMESPACE, &name);
            secret["data"] = json!({"token": STANDARD.encode("simulated"), "caBundle": authority});
            let mut cluster = object(&kind::CLUSTER.api_version, "Cluster", "", &name);
            cluster["spec"] = json!({
                "id": member.identity, "syncMode": "Push", "apiEndpoint": member.url,
                "secretRef": {"namespace": CLUSTER_NAMESPACE, "name": name},
            });
            [secret, cluster].into_iter().try_for_each(|object| hub.create(object))?;
            members.push(member);
        }
        let namespace = |index: usize| format!("team-{}", index % NAMESPACES);
        (0..NAMESPACES).try_for_each(|index| hub.create(object("v1", "Namespace", "", &namespace(index))))?;
        for index in 0..bindings {
            let app = Workload {
                name: format!("app-{index}"),
                revision: 0,
                image: "app:0".into(),
                shares: vec![SHARE; COPIES],
            };
            hub.create(app.deployment(&namespace(index)))?;
        }
        hub.create(config_map(0))?;
        let ready_clusters = count(&hub, &kind::CLUSTER, |cluster| has_condition(cluster, "Ready"));
        let ready_apps = count(&hub, &DEPLOYMENT, |app| app["status"].is_object() && Seen::of(app).is_ready);
        Ok(Self { hub, members, bindings, ready_clusters, ready_apps, _servers: servers })
    }

    /// Sends each Deployment to the three clusters with the most capacity left, and the ConfigMap to all.
    pub fn create_policies(&self) -> Result<()> {
        for (of, placement) in [(DEPLOYMENT, objects::placement()), (CONFIG_MAP, json!({}))] {
            let kind = kind::CLUSTER_PROPAGATION_POLICY;
            let mut policy = object(&kind.api_version, &kind.kind, "", &of.kind.to_lowercase());
            policy["spec"] = json!({"resourceSelectors": [of], "placement": placement});
            self.hub.create(policy)?;
        }
        Ok(())
    }

    pub fn edit_config_map(&self, revision: usize) -> Result<()> {
        let wanted = config_map(revision);
        self.patch(&CONFIG_MAP, name_of(&wanted), json!({"data": wanted["data"]}))
    }

    /// Gives a Cluster a label that no policy names.
    pub fn label_a_cluster(&self) -> Result<()> {
        self.patch(&kind::CLUSTER, (String::new(), cluster_name(0)), json!({"metadata": {"labels": {"tier": "gold"}}}))
    }

    pub fn ready_clusters(&self) -> usize {
        self.ready_clusters.load(Relaxed)
    }

    pub fn ready_apps(&self) -> usize {
        self.ready_apps.load(Relaxed)
    }

    /// How many members have this revision of the ConfigMap.
    pub fn holders_of(&self, revision: usize) -> usize {
        let wanted = config_map(revision);
        let copies = self.members.iter().filter_map(|member| member.of(&CONFIG_MAP).get(&name_of(&wanted)));
        copies.filter(|copy| parse(copy)["data"] == wanted["data"]).count()
    }

    /// Everything that is wrong, while the first `lost` members are down. Their copies stay, and count as not ready.
    pub fn faults(&self, lost: usize) -> Vec<String> {
        let servers = self.members.iter().chain([&self.hub]);
        let (mut faults, mut copies): (Vec<_>, _) = (servers.flat_map(|it| it.faults()).collect(), HashMap::new());
        for (index, member) in self.members.iter().enumerate() {
            for copy in member.of(&DEPLOYMENT).all() {
                let all: &mut BTreeSet<_> = copies.entry(copy.meta("name").to_owned()).or_default();
                all.insert((cluster_name(index), Seen::of(&copy).replicas, index >= lost));
            }
        }
        let (clusters, mut bindings) = (objects::cluster_names(self.members.len()), 0);
        for binding in
            self.hub.of(&kind::RESOURCE_BINDING).all().filter(|it| it["spec"]["resource"].kind() == "Deployment")
        {
            let name = binding["spec"]["resource"]["name"].as_str().unwrap_or_default();
            let found = copies.remove(name).unwrap_or_default();
            let is_found = |to: &Value| {
                found.iter().any(|(cluster, replicas, _)| to["name"] == **cluster && to["replicas"] == *replicas)
            };
            if found.len() != COPIES || !binding["spec"]["clusters"].items().iter().all(is_found) {
                faults.push(format!("{name} has the copies {found:?}"));
            }
            let template = self.hub.of(&DEPLOYMENT).get(&(binding.meta("namespace").to_owned(), name.to_owned()));
            let shown = parse(&template.unwrap_or_default())["status"]["readyReplicas"].as_i64().unwrap_or_default();
            let ready: i64 = found.iter().filter(|(.., is_up)| *is_up).map(|(_, replicas, _)| replicas).sum();
            faults.extend((shown != ready).then(|| format!("{name} shows {shown} ready replicas instead of {ready}")));
            faults.extend(objects::fault(&binding, &clusters));
            bindings += 1;
        }
        faults.extend((bindings != self.bindings).then(|| format!("there are {bindings} bindings of Deployments")));
        faults
    }

    fn patch(&self, kind: &Kind, name: Name, patch: Value) -> Result<()> {
        let patched = self.hub.of(kind).write(Some(name), Change::Patch(patch));
        patched.map(drop).map_err(|code| anyhow!("the simulated hub answered {code}"))
    }
}

fn config_map(revision: usize) -> Value {
    let mut settings = object("v1", "ConfigMap", "team-0", "settings");
    settings["data"] = json!({"revision": revision.to_string()});
    settings
}

/// Keeps count of the objects that pass a test, which none does yet.
fn count(server: &Server, kind: &Kind, passes: fn(&Value) -> bool) -> Arc<AtomicUsize> {
    let count = Arc::<AtomicUsize>::default();
    let counter = Arc::clone(&count);
    server.of(kind).witness(move |old, new| match (passes(old), passes(new)) {
        (false, true) => _ = counter.fetch_add(1, Relaxed),
        (true, false) => _ = counter.fetch_sub(1, Relaxed),
        _ => {}
    });
    count
}
