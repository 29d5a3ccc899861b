//! A hub and its members.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use fleetwake_json::{Value, json};
use futures::future::try_join_all;

use crate::{
    Authority, Cluster, Endpoint, Kubernetes, Launch, Process, Server, Tool, Workdir, etcd::Etcd, hub::HubConfig,
    object, port::retry_lost_port,
};

const HUB: &str = "hub";
/// Where Karmada keeps members' credentials.
const CREDENTIALS_NAMESPACE: &str = "karmada-cluster";

/// The shape of a [`Fleet`]. The default is a hub that is configured as the chart's, and no members.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct FleetBuilder {
    members: Vec<String>,
    restorable_hub: bool,
    ordinary_hub: bool,
    member_controllers: bool,
    releases: BTreeMap<String, Kubernetes>,
}

impl FleetBuilder {
    /// Members called `member1`, `member2` and so on.
    pub fn members(self, count: usize) -> Self {
        self.named_members((1..=count).map(|number| format!("member{number}")))
    }

    pub fn named_members(mut self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.members = names.into_iter().map(Into::into).collect();
        self
    }

    /// Gives the hub an etcd of its own, which [`Fleet::snapshot_hub`] needs.
    pub fn restorable_hub(mut self) -> Self {
        self.restorable_hub = true;
        self
    }

    /// Leaves the hub's admission as a member's is, so that webhooks, APIServices and priority classes act on it.
    pub fn ordinary_hub(mut self) -> Self {
        self.ordinary_hub = true;
        self
    }

    /// Gives the members the hub's controllers. Without them, a namespace that is deleted on one stays `Terminating`.
    pub fn member_controllers(mut self) -> Self {
        self.member_controllers = true;
        self
    }

    /// Gives a member, or `hub`, the API server of an older release.
    pub fn release(mut self, cluster: &str, release: Kubernetes) -> Self {
        self.releases.insert(cluster.to_owned(), release);
        self
    }

    /// Finds or fetches the programs, starts them, and waits until every API server is ready.
    pub async fn start(self) -> Result<Fleet> {
        let mut taken = BTreeSet::from([HUB, "etcd", "etcd-hub"]);
        let is_plain = |name: &str| !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        if let Some(name) = self.members.iter().find(|name| !is_plain(name) || !taken.insert(name)) {
            bail!("the member name {name:?} is taken, or is not letters, digits and '-'");
        }
        Tool::locate_all(&[Tool::Etcd, Tool::KubeApiserver, Tool::KubeControllerManager]).await?;
        retry_lost_port(|| self.start_once()).await
    }

    async fn start_once(&self) -> Result<Fleet> {
        let workdir = Workdir::new()?;
        let authority = Authority::new(&workdir)?;
        let etcd = Arc::new(Etcd::spawn(&workdir, "etcd").await?);
        let hub_etcd =
            if self.restorable_hub { Arc::new(Etcd::spawn(&workdir, "etcd-hub").await?) } else { etcd.clone() };
        tokio::try_join!(etcd.ready(), hub_etcd.ready())?;

        let program = |name: &str| self.releases.get(name).copied().map_or(Tool::KubeApiserver, Tool::OlderApiserver);
        let hub_program = program(HUB).locate().await?;
        let config = HubConfig::of(&hub_program)?;
        let flags = if self.ordinary_hub { &config.ordinary_api_server } else { &config.api_server };
        let hub = Cluster::spawn(&workdir, HUB, Launch::new(hub_program).args(flags), hub_etcd, &authority)?;
        let mut members = Vec::new();
        for name in &self.members {
            let launch = Launch::new(program(name).locate().await?).args(&config.ordinary_api_server);
            members.push(Cluster::spawn(&workdir, name, launch, etcd.clone(), &authority)?);
        }
        tokio::try_join!(hub.ready(), try_join_all(members.iter().map(Cluster::ready)))?;
        if !self.ordinary_hub {
            config.install(hub.api()).await?;
        }

        let launch = Launch::new(Tool::KubeControllerManager.locate().await?).args(&config.controller_manager);
        let controllers = |cluster: &Cluster| {
            let launch = launch.clone().flag("kubeconfig", cluster.kubeconfig()).arg("--leader-elect=false");
            Server::spawn(&workdir, &format!("{}.controllers", cluster.name), launch)
        };
        let hub_controllers = controllers(&hub)?;
        let member_controllers =
            members.iter().filter(|_| self.member_controllers).map(controllers).collect::<Result<_>>()?;
        Ok(Fleet { hub_controllers, member_controllers, hub, members, etcd, authority, workdir })
    }
}

/// Real API servers on loopback, without kubelets. Dropping it ends them and removes their files.
pub struct Fleet {
    hub_controllers: Server,
    member_controllers: Vec<Server>,
    hub: Cluster,
    /// In the order given.
    pub members: Vec<Cluster>,
    etcd: Arc<Etcd>,
    /// The authority that every API server trusts, for clients and for the front proxy.
    pub authority: Authority,
    /// The directory with the logs, kubeconfigs and certificates.
    pub workdir: Workdir,
}

/// A copy of everything that the hub stored at one moment.
pub struct HubSnapshot(Workdir);

impl Fleet {
    pub fn builder() -> FleetBuilder {
        FleetBuilder::default()
    }

    pub fn hub(&self) -> &Cluster {
        &self.hub
    }

    pub fn member(&self, name: &str) -> Result<&Cluster> {
        let found = self.members.iter().find(|member| member.name == name);
        found.with_context(|| format!("the fleet has no member {name:?}"))
    }

    /// The latest processes of the API servers, the shared etcd and the controller managers.
    pub fn processes(&self) -> Vec<Arc<Process>> {
        let api_servers = self.members.iter().chain([&self.hub]).map(|cluster| &cluster.server);
        api_servers
            .chain([&self.etcd.server, &self.hub_controllers])
            .chain(&self.member_controllers)
            .map(Server::process)
            .collect()
    }

    /// Starts the hub's controllers afresh. Do so after installing CRDs: left alone, the garbage collector takes up to
    /// 30 seconds to notice new kinds.
    pub fn restart_hub_controllers(&self) -> Result<()> {
        self.hub_controllers.kill();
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
            self.register(&member.name, &member.endpoint).await?;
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
        ensure!(
            !Arc::ptr_eq(&self.hub.etcd, &self.etcd),
            "snapshots need a fleet that was built with restorable_hub()"
        );
        self.hub_controllers.kill();
        self.hub.server.kill();
        work.await?;
        self.hub.start().await?;
        self.hub_controllers.revive()
    }
}
