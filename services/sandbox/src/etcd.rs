//! One etcd server.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use fleetwake_json::json;

use crate::{
    Launch, Port, Tool, Workdir,
    server::{START_LIMIT, Server, ask},
    tools,
};

pub(crate) struct Etcd {
    pub(crate) server: Server,
    pub(crate) url: String,
    data: PathBuf,
    _ports: [Port; 2],
}

impl Etcd {
    pub(crate) async fn spawn(workdir: &Workdir, name: &str) -> Result<Self> {
        let ports = [Port::claim()?, Port::claim()?];
        let [url, peer_url] = ports.each_ref().map(|port| format!("http://{}", port.address));
        let data = workdir.path().join(name);
        let launch = Launch::new(Tool::Etcd.locate().await?)
            .flag("data-dir", &data)
            .flag("listen-client-urls", &url)
            .flag("advertise-client-urls", &url)
            .flag("listen-peer-urls", &peer_url)
            .flag("initial-advertise-peer-urls", &peer_url)
            .flag("initial-cluster", format!("default={peer_url}"))
            .args(["--unsafe-no-fsync", "--log-level=error", "--quota-backend-bytes=8589934592"]);
        Ok(Self { server: Server::spawn(workdir, name, launch)?, url, data, _ports: ports })
    }

    pub(crate) async fn ready(&self) -> Result<()> {
        self.server.ready(|| async { ask(format!("{}/health", self.url), None).await.map(drop) }).await
    }

    /// Discards every revision but the newest.
    pub(crate) async fn compact(&self) -> Result<()> {
        // A write outside every cluster's prefix gives a revision that cannot have been compacted already.
        let put = ask(format!("{}/v3/kv/put", self.url), Some(json!({"key": "AA=="}))).await?;
        let request = json!({"revision": put["header"]["revision"], "physical": true});
        ask(format!("{}/v3/kv/compaction", self.url), Some(request)).await.map(drop)
    }

    pub(crate) async fn save(&self, to: &Path) -> Result<()> {
        self.while_stopped(|| copy_tree(&self.data, to)).await
    }

    pub(crate) async fn restore(&self, from: &Path) -> Result<()> {
        let replace = || {
            fs::remove_dir_all(&self.data)?;
            copy_tree(from, &self.data)
        };
        self.while_stopped(replace).await
    }

    async fn while_stopped(&self, copy: impl FnOnce() -> Result<()>) -> Result<()> {
        self.server.process().terminate(START_LIMIT).await?;
        copy().context("cannot copy etcd's data")?;
        self.server.revive()?;
        self.ready().await
    }
}

/// Copies what one directory holds into another, which need not exist.
fn copy_tree(from: &Path, to: &Path) -> Result<()> {
    tools::run(Command::new("cp").arg("-R").arg(from.join(".")).arg(to)).map(drop)
}
