//! A hub and its members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use futures::future::try_join_all;
use serde_json::{Value, json};

use crate::{
    Authority, Cluster, Endpoint, Error, Identity, Kubernetes, Launch, Process, Result, Tool, Workdir,
    cluster::Certificates, etcd::Etcd, object, port::retry_lost_port, server::Server,
};

const HUB: &str = "hub";
/// Where Karmada keeps members' credentials.
const CREDENTIALS_NAMESPACE: &str = "karmada-cluster";

/// The shape of a [`Fleet`]. The default is a hub with garbage collection, and no members.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FleetBuilder {
    members: Vec<String>,
    member_controllers: bool,
    restorable_hub: bool,
    api_server_flags: Vec<String>,
    releases: BTreeMap<String, Kubernetes>,
}

impl FleetBuilder {
    /// Members called `member1`, `member2` and so on.
    pub fn members(self, count: usize) -> Self {
        self.named_members((1..=count).map(|number| format!("member{number}")))
    }

    /// Members with these names.
    pub fn named_members(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.members = names.into_iter().map(Into::into).collect();
        self
    }

    /// Runs the namespace and garbage collection controllers for each member too. Without them, a namespace that is
    /// deleted on a member stays `Terminating`.
    pub fn member_controllers(mut self) -> Self {
        self.member_controllers = true;
        self
    }

    /// Gives the hub an etcd of its own, which [`Fleet::snapshot_hub`] needs.
    pub fn restorable_hub(mut self) -> Self {
        self.restorable_hub = true;
        self
    }

    /// Adds a flag to every API server. It wins over the sandbox's own flag of that name.
    pub fn api_server_flag(mut self, flag: impl Into<String>) -> Self {
        self.api_server_flags.push(flag.into());
        self
    }

    /// Gives a member, or `hub`, the API server of an older release.
    pub fn release(mut self, cluster: &str, release: Kubernetes) -> Self {
        self.releases.insert(cluster.to_owned(), release);
        self
    }

    fn api_server_of(&self, cluster: &str) -> Tool {
        self.releases.get(cluster).copied().map_or(Tool::KubeApiserver, Tool::OlderApiserver)
    }

    /// Finds or fetches the programs, starts them, and waits until every API server is ready.
    pub async fn start(self) -> Result<Fleet> {
        let mut taken = BTreeSet::from([HUB, "etcd", "etcd-hub"]);
        let is_plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if let Some(name) = self.members.iter().find(|name| !is_plain(name) || !taken.insert(name)) {
            return Err(Error::Usage(format!("the member name {name:?} is taken, or is not letters, digits and '-'")));
        }
        Tool::locate_all(&[Tool::Etcd, Tool::KubeApiserver, Tool::KubeControllerManager]).await?;
        retry_lost_port(|| self.start_once()).await
    }

    async fn start_once(&self) -> Result<Fleet> {
        let workdir = Workdir::new()?;
        let certificates = Certificates::new(&workdir)?;
        let etcd = Arc::new(Etcd::spawn(&workdir, "etcd").await?);
        let hub_etcd =
            if self.restorable_hub { Arc::new(Etcd::spawn(&workdir, "etcd-hub").await?) } else { etcd.clone() };
        tokio::try_join!(etcd.ready(), hub_etcd.ready())?;

        let spawn = |name, etcd| {
            Cluster::spawn(&workdir, name, self.api_server_of(name), etcd, &certificates, &self.api_server_flags)
        };
        let hub = spawn(HUB, hub_etcd).await?;
        let mut members = Vec::new();
        for name in &self.members {
            members.push(spawn(name, etcd.clone()).await?);
        }
        tokio::try_join!(hub.ready(), try_join_all(members.iter().map(Cluster::ready)))?;

        let hub_controllers = spawn_controllers(&workdir, &hub).await?;
        let mut member_controllers = Vec::new();
        if self.member_controllers {
            for member in &members {
                member_controllers.push(spawn_controllers(&workdir, member).await?);
            }
        }
        Ok(Fleet {
            hub_controllers,
            _member_controllers: member_controllers,
            hub,
            members,
            etcd,
            certificates,
            workdir,
        })
    }
}

async fn spawn_controllers(workdir: &Workdir, cluster: &Cluster) -> Result<Server> {
    let launch = Launch::new(Tool::KubeControllerManager.locate().await?)
        .flag("kubeconfig", cluster.kubeconfig())
        .args(["--controllers=namespace,garbagecollector", "--leader-elect=false", "--secure-port=0"])
        .args(["--kube-api-qps=1000", "--kube-api-burst=2000", "--profiling=false"]);
    Server::spawn(workdir, &format!("{}.controllers", cluster.name()), launch)
}

/// Real API servers on loopback, without kubelets. Dropping it ends them and removes their files.
pub struct Fleet {
    hub_controllers: Server,
    _member_controllers: Vec<Server>,
    hub: Cluster,
    members: Vec<Cluster>,
    etcd: Arc<Etcd>,
    certificates: Certificates,
    workdir: Workdir,
}

/// A copy of everything that the hub stored at one moment.
pub struct HubSnapshot(Workdir);

impl Fleet {
    /// Describes a fleet to start.
    pub fn builder() -> FleetBuilder {
        FleetBuilder::default()
    }

    /// The hub.
    pub fn hub(&self) -> &Cluster {
        &self.hub
    }

    /// The members, in the order given.
    pub fn members(&self) -> &[Cluster] {
        &self.members
    }

    /// The member with this name.
    pub fn member(&self, name: &str) -> Result<&Cluster> {
        let found = self.members.iter().find(|member| member.name() == name);
        found.ok_or_else(|| Error::Usage(format!("the fleet has no member {name:?}")))
    }

    /// The directory with the logs, kubeconfigs and certificates.
    pub fn workdir(&self) -> &Workdir {
        &self.workdir
    }

    /// Starts a further program, with its log beside the fleet's.
    pub fn spawn(&self, name: &str, launch: &Launch) -> Result<Process> {
        self.workdir.spawn(name, launch)
    }

    /// The authority that every API server trusts, for clients and for the front proxy.
    pub fn authority(&self) -> &Authority {
        &self.certificates.authority
    }

    /// The certificate that the API servers serve with.
    pub fn serving_identity(&self) -> &Identity {
        &self.certificates.serving
    }

    /// The client certificate, called `front-proxy`, that the API servers show to aggregated ones.
    pub fn front_proxy_identity(&self) -> &Identity {
        &self.certificates.front_proxy
    }

    /// The process of the shared etcd.
    pub fn etcd_process(&self) -> Arc<Process> {
        self.etcd.server.process()
    }

    /// The process of the hub's kube-controller-manager.
    pub fn hub_controllers_process(&self) -> Arc<Process> {
        self.hub_controllers.process()
    }

    /// Stops the hub's garbage collection and namespace controllers.
    pub fn stop_hub_controllers(&self) {
        self.hub_controllers.kill();
    }

    /// Starts the hub's controllers afresh. Do so after installing CRDs: left alone, the garbage collector takes up to
    /// 30 seconds to notice new kinds.
    pub fn restart_hub_controllers(&self) -> Result<()> {
        self.stop_hub_controllers();
        self.hub_controllers.revive()
    }

    /// Registers a member as Karmada stores one, with a Secret and a push-mode Cluster, and returns the Cluster.
    /// The Cluster CRD must be installed. Nothing waits for `Ready`.
    pub async fn register(&self, name: &str, endpoint: &Endpoint) -> Result<Value> {
        let hub = self.hub.api();
        hub.ensure_namespace(CREDENTIALS_NAMESPACE).await?;
        let mut secret = object("v1", "Secret", CREDENTIALS_NAMESPACE, name);
        secret["data"] = endpoint.secret_data();
        hub.apply(&secret).await?;
        let mut cluster = object("cluster.karmada.io/v1alpha1", "Cluster", "", name);
        cluster["spec"] =
            json!({"id": name, "syncMode": "Push", "apiEndpoint": endpoint.url, "secretRef": secret["metadata"]});
        Ok(hub.apply(&cluster).await?)
    }

    /// Registers every member at its own address.
    pub async fn register_members(&self) -> Result<()> {
        for member in &self.members {
            self.register(member.name(), member.endpoint()).await?;
        }
        Ok(())
    }

    /// Copies the hub's etcd data. The hub is down meanwhile, and ready again on return.
    pub async fn snapshot_hub(&self) -> Result<HubSnapshot> {
        let copy = Workdir::new()?;
        self.with_hub_down(self.hub.etcd.save(copy.path())).await?;
        Ok(HubSnapshot(copy))
    }

    /// Takes the hub back to a snapshot, resource versions and UIDs included. The members stay as they are.
    pub async fn restore_hub(&self, snapshot: &HubSnapshot) -> Result<()> {
        self.with_hub_down(self.hub.etcd.restore(snapshot.0.path())).await
    }

    async fn with_hub_down(&self, work: impl Future<Output = Result<()>>) -> Result<()> {
        if Arc::ptr_eq(&self.hub.etcd, &self.etcd) {
            return Err(Error::Usage("snapshots need a fleet that was built with restorable_hub()".to_owned()));
        }
        self.stop_hub_controllers();
        self.hub.stop();
        work.await?;
        self.hub.start().await?;
        self.hub_controllers.revive()
    }
}
