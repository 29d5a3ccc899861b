//! The processes under test.

pub mod karmada;

use std::{path::Path, sync::Arc, time::Duration};

use anyhow::{Result, bail, ensure};
use fleetwake_sandbox::{Fleet, Launch, Nats, NatsBuilder, Process, Server, Workdir};

use crate::options::{EngineKind, Options, Scenario};

const LOG_LINES: usize = 15;
const MIB: f64 = 1024.0 * 1024.0;

/// A running control plane.
pub struct Engine {
    /// The processes that a restart kills.
    controllers: Vec<Server>,
    /// The processes that a restart leaves running. They count towards CPU and memory.
    servers: Vec<Arc<Process>>,
    /// Whatever else has to live as long as the engine.
    _kept: Box<dyn Send + Sync>,
}

impl Engine {
    fn start(
        workdir: &Workdir,
        controllers: Vec<(&'static str, Launch)>,
        servers: Vec<Arc<Process>>,
        kept: impl Send + Sync + 'static,
    ) -> Result<Self> {
        let controllers = controllers.into_iter().map(|(name, launch)| Server::spawn(workdir, name, launch));
        Ok(Self { controllers: controllers.collect::<Result<_>>()?, servers, _kept: Box::new(kept) })
    }

    /// Sends SIGKILL to the controllers, and starts them again.
    pub fn restart(&self) -> Result<()> {
        self.controllers.iter().for_each(Server::kill);
        self.controllers.iter().try_for_each(Server::revive)
    }

    /// The CPU time of its present processes.
    pub fn cpu_seconds(&self) -> Option<f64> {
        self.processes().iter().map(|process| process.cpu_seconds()).sum()
    }

    /// The sum of its present processes' peaks of resident memory.
    pub fn peak_mib(&self) -> Option<f64> {
        self.processes().iter().map(|process| peak_mib(process)).sum()
    }

    /// Fails if a process has ended.
    pub fn check(&self) -> Result<()> {
        self.processes().iter().try_for_each(|process| check_running(process))
    }

    fn processes(&self) -> Vec<Arc<Process>> {
        self.controllers.iter().map(Server::process).chain(self.servers.iter().cloned()).collect()
    }
}

/// Fails unless the programs that this run needs are there.
pub fn check(options: &Options) -> Result<()> {
    let engines = options.engines();
    if engines.iter().any(|engine| *engine != EngineKind::Fleetwake) {
        karmada::check(options)?;
    }
    if (options.hub.is_none() && engines.contains(&EngineKind::Fleetwake))
        || [Scenario::Simulated, Scenario::Wide].into_iter().any(|it| options.wants(it))
    {
        options.fleetwake()?;
    }
    Ok(())
}

/// The most resident memory that a process has had.
pub fn peak_mib(process: &Process) -> Option<f64> {
    process.peak_rss_bytes().map(|bytes| bytes as f64 / MIB)
}

/// Fails, with the end of its log, if the process has ended.
pub fn check_running(process: &Process) -> Result<()> {
    let Some(status) = process.exit_status() else { return Ok(()) };
    bail!("a process has ended ({status}); {} ends:\n{}", process.log_path.display(), process.log_tail(LOG_LINES))
}

/// The `fleetwake` binary, with a NATS of its own and a hub.
pub struct Fleetwake {
    pub nats: Arc<Nats>,
    /// What every command and service starts from.
    pub launch: Launch,
}

impl Fleetwake {
    /// Starts NATS. The hub is the context `hub` of the kubeconfig.
    pub async fn new(kubeconfig: &Path, options: &Options) -> Result<Self> {
        Self::with_nats(kubeconfig, Nats::builder(), options).await
    }

    async fn with_nats(kubeconfig: &Path, nats: NatsBuilder, options: &Options) -> Result<Self> {
        let nats = nats.start().await?;
        // These win over KUBECONFIG, and replace whatever the user's shell points at.
        let launch = Launch::new(options.fleetwake()?).env("FLEETWAKE_KUBECONFIG", kubeconfig);
        let launch = launch.env("FLEETWAKE_CONTEXT", "hub").env("NATS_URL", nats.url());
        Ok(Self { nats: Arc::new(nats), launch })
    }

    /// Starts NATS, and runs `fleetwake init` on the fleet's hub.
    pub async fn install(fleet: &Fleet, options: &Options) -> Result<Self> {
        Self::install_with(fleet, Nats::builder(), options, &[]).await
    }

    /// The same with a NATS of this kind, and these flags for `init`.
    pub async fn install_with(fleet: &Fleet, nats: NatsBuilder, options: &Options, flags: &[&str]) -> Result<Self> {
        let fleetwake = Self::with_nats(fleet.hub().kubeconfig(), nats, options).await?;
        fleetwake.command(&[&["init"], flags].concat()).await?;
        Ok(fleetwake)
    }

    /// Runs a command to its end, and returns its standard output.
    pub async fn command(&self, args: &[&str]) -> Result<String> {
        let output = tokio::time::timeout(Duration::from_secs(120), self.launch.clone().args(args).output()).await??;
        let errors = String::from_utf8_lossy(&output.stderr);
        ensure!(output.status.success(), "fleetwake {} failed:\n{errors}", args[0]);
        Ok(String::from_utf8(output.stdout)?)
    }

    /// Runs a process for each of these services, as the engine.
    pub fn run(&self, services: &[&'static str]) -> Result<Engine> {
        let launches = services.iter().map(|service| (*service, self.launch.clone().args(["run", service])));
        let servers = self.nats.nodes.iter().map(|node| node.server.process()).collect();
        Engine::start(&self.nats.workdir, launches.collect(), servers, Arc::clone(&self.nats))
    }

    /// Starts one more replica of a service.
    pub fn spawn(&self, service: &str, flags: &[String]) -> Result<Process> {
        self.nats.workdir.spawn(service, &self.launch.clone().args(["run", service]).args(flags))
    }
}
