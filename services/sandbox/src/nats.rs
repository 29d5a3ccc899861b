//! NATS with JetStream: one node, or a cluster of three.

use std::{
    fs,
    net::SocketAddr,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use fleetwake_json::Value;
use futures::future::try_join_all;

use crate::{
    Launch, Port, Tool, Workdir, eventually,
    port::retry_lost_port,
    server::{START_LIMIT, Server, ask},
};

/// The shape of a [`Nats`]. The default is one node that asks for no credentials.
#[derive(Clone, Default)]
#[must_use]
pub struct NatsBuilder {
    clustered: bool,
    config: String,
}

impl NatsBuilder {
    /// Three nodes in one JetStream cluster.
    pub fn clustered(mut self) -> Self {
        self.clustered = true;
        self
    }

    /// Adds text to each node's configuration file, such as `max_payload: 64KB`, `jetstream { max_file_store: 8MB }`,
    /// `authorization { … }`, or `tls { … }` with files from an [`Authority`](crate::Authority).
    pub fn config(mut self, text: impl AsRef<str>) -> Self {
        self.config.extend([text.as_ref(), "\n"]);
        self
    }

    /// Finds or fetches nats-server, starts it, and waits until JetStream is ready.
    pub async fn start(self) -> Result<Nats> {
        let program = Tool::NatsServer.locate().await?;
        retry_lost_port(|| self.start_once(&program)).await
    }

    async fn start_once(&self, program: &Path) -> Result<Nats> {
        let workdir = Workdir::new()?;
        let count = if self.clustered { 3 } else { 1 };
        let route_ports = (0..count).map(|_| Port::claim()).collect::<Result<Vec<_>>>()?;
        let routes: Vec<_> = route_ports.iter().map(|port| format!("\"nats://{}\"", port.address)).collect();
        let mut nodes = Vec::new();
        for (index, route) in route_ports.into_iter().enumerate() {
            let mut config = self.config.clone();
            if self.clustered {
                let (listen, routes) = (route.address, routes.join(", "));
                config += &format!("cluster {{ name: sandbox, listen: \"{listen}\", routes: [{routes}] }}\n");
            }
            nodes.push(NatsNode::spawn(&workdir, &format!("nats{}", index + 1), program, &config, route)?);
        }
        let nats = Nats { nodes, workdir };
        nats.start().await?;
        Ok(nats)
    }
}

/// A running NATS. Dropping it ends the nodes and removes their stores.
pub struct Nats {
    /// The nodes, to kill, start or measure one by one. Never empty.
    pub nodes: Vec<NatsNode>,
    /// The directory with the logs, the configuration and every node's store.
    pub workdir: Workdir,
}

impl Nats {
    pub fn builder() -> NatsBuilder {
        NatsBuilder::default()
    }

    /// The URL of the first node. Clients learn of the others from it.
    pub fn url(&self) -> String {
        self.nodes[0].url()
    }

    pub fn urls(&self) -> Vec<String> {
        self.nodes.iter().map(NatsNode::url).collect()
    }

    /// Shuts every node down in order. Stores and ports stay.
    pub async fn stop(&self) -> Result<()> {
        try_join_all(self.nodes.iter().map(NatsNode::stop)).await.map(drop)
    }

    /// Starts every node that is not running, and waits until JetStream is ready on all.
    pub async fn start(&self) -> Result<()> {
        try_join_all(self.nodes.iter().map(NatsNode::start)).await?;
        if self.nodes.len() > 1 {
            eventually("the NATS nodes have a leader that knows them all", START_LIMIT, || self.is_formed()).await?;
        }
        try_join_all(self.nodes.iter().map(|node| node.healthy(""))).await.map(drop)
    }

    pub async fn restart(&self) -> Result<()> {
        self.stop().await?;
        self.start().await
    }

    /// Kills every node, deletes all that JetStream stored, and starts them again on the same ports.
    pub async fn wipe(&self) -> Result<()> {
        self.nodes.iter().for_each(|node| node.server.kill());
        for node in self.nodes.iter().filter(|node| node.store.exists()) {
            fs::remove_dir_all(&node.store).with_context(|| format!("cannot remove {}", node.store.display()))?;
        }
        self.start().await
    }

    /// Whether a stream with a replica on every node can be placed. Only the leader lists its peers.
    async fn is_formed(&self) -> Result<bool> {
        let reports = try_join_all(self.nodes.iter().map(|node| node.monitor("/jsz"))).await?;
        let mut peer_lists = reports.iter().filter_map(|report| report["meta_cluster"]["replicas"].as_array());
        let is_up = |peer: &&Value| peer["current"] == true && peer["offline"] != true;
        Ok(peer_lists.any(|peers| peers.iter().filter(is_up).count() + 1 == self.nodes.len()))
    }
}

/// One nats-server.
pub struct NatsNode {
    pub server: Server,
    /// Where JetStream keeps its files.
    pub store: PathBuf,
    client: Port,
    monitor: Port,
    _route: Port,
}

impl NatsNode {
    fn spawn(workdir: &Workdir, name: &str, program: &Path, config: &str, route: Port) -> Result<Self> {
        let (client, monitor) = (Port::claim()?, Port::claim()?);
        let store = workdir.path().join(name);
        let launch = Launch::new(program)
            .flag("config", workdir.write(&format!("{name}.conf"), format!("server_name: {name}\n{config}"))?)
            .args(["--addr=127.0.0.1", "--jetstream"])
            .flag("port", client.number().to_string())
            .flag("http_port", monitor.number().to_string())
            .flag("store_dir", &store);
        Ok(Self { server: Server::spawn(workdir, name, launch)?, store, client, monitor, _route: route })
    }

    pub fn url(&self) -> String {
        format!("nats://{}", self.address())
    }

    /// Where it listens for clients.
    pub fn address(&self) -> SocketAddr {
        self.client.address
    }

    /// Reads a monitoring endpoint, such as `/varz` or `/jsz?streams=true`.
    pub async fn monitor(&self, path: &str) -> Result<Value> {
        ask(format!("http://{}{path}", self.monitor.address), None).await
    }

    /// Shuts it down in order.
    pub async fn stop(&self) -> Result<()> {
        self.server.process().terminate(START_LIMIT).await.map(drop)
    }

    /// Starts it if it is not running, and waits until it takes clients. It may not have caught up with its peers yet.
    pub async fn start(&self) -> Result<()> {
        self.server.revive()?;
        self.healthy("?js-enabled-only=true").await
    }

    async fn healthy(&self, query: &str) -> Result<()> {
        let path = format!("/healthz{query}");
        self.server.ready(|| async { self.monitor(&path).await.map(drop) }).await
    }
}
