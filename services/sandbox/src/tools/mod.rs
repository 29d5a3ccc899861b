//! Finding the programs that a sandbox runs, and fetching those that are missing.

mod packages;
mod releases;
#[cfg(test)]
mod tests;
mod toolbox;

use std::{
    collections::BTreeMap,
    fmt, io,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use parking_lot::Mutex;
use tokio::sync::oneshot;

use self::toolbox::Toolbox;

/// What this process has found, so that it searches, and says so, only once.
static LOCATED: Mutex<BTreeMap<Tool, PathBuf>> = Mutex::new(BTreeMap::new());

/// Why a program could not be provided.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "each message documents its variant")]
pub enum ToolError {
    #[error("cannot find or fetch {tool}; install it and put it on PATH. Tried:\n  {}", tried.join("\n  "))]
    Unavailable { tool: Tool, tried: Vec<String> },
    #[error("cannot use the cache {}: {cause}; set FLEETWAKE_CACHE to a directory that you can write", path.display())]
    Cache { path: PathBuf, cause: io::Error },
    #[error("there is nowhere to keep fetched programs: set FLEETWAKE_CACHE or HOME")]
    NoCache,
    #[error("the search for programs broke off: {0}")]
    Interrupted(io::Error),
}

/// A program that the sandbox can provide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tool {
    /// `nats-server`, 2.12.6 or later.
    NatsServer,
    /// `etcd`, 3.5 or later.
    Etcd,
    /// `kube-apiserver`.
    KubeApiserver,
    /// The `kube-apiserver` of an older release.
    OlderApiserver(Kubernetes),
    /// `kube-controller-manager`.
    KubeControllerManager,
    /// `kubectl`.
    Kubectl,
    /// `helm`.
    Helm,
    /// `promtool`.
    Promtool,
}

/// The older releases of Kubernetes that are tested.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[allow(missing_docs, reason = "each variant is its version")]
pub enum Kubernetes {
    V1_25,
    V1_29,
    V1_31,
}

impl Kubernetes {
    /// A patch release that both conda-forge and the makers publish.
    pub fn version(self) -> &'static str {
        match self {
            Self::V1_25 => "1.25.3",
            Self::V1_29 => "1.29.4",
            Self::V1_31 => "1.31.4",
        }
    }
}

impl Tool {
    /// What a [`Fleet`](crate::Fleet) and a [`Nats`](crate::Nats) run.
    pub const SERVERS: [Self; 4] = [Self::NatsServer, Self::Etcd, Self::KubeApiserver, Self::KubeControllerManager];

    /// The program's file name on `PATH` and in the cache.
    pub fn name(self) -> &'static str {
        match self {
            Self::NatsServer => "nats-server",
            Self::Etcd => "etcd",
            Self::KubeApiserver => "kube-apiserver",
            Self::OlderApiserver(Kubernetes::V1_25) => "kube-apiserver-1.25",
            Self::OlderApiserver(Kubernetes::V1_29) => "kube-apiserver-1.29",
            Self::OlderApiserver(Kubernetes::V1_31) => "kube-apiserver-1.31",
            Self::KubeControllerManager => "kube-controller-manager",
            Self::Kubectl => "kubectl",
            Self::Helm => "helm",
            Self::Promtool => "promtool",
        }
    }

    /// The program's path: from `PATH`, else from the cache, else fetched into the cache with apt, from conda-forge, or
    /// from its makers' releases. Fetching is reported on stderr, needs no root and installs nothing on the system.
    pub async fn locate(self) -> Result<PathBuf, ToolError> {
        let path = Self::locate_all(&[self]).await?.remove(&self);
        path.ok_or(ToolError::Unavailable { tool: self, tried: Vec::new() })
    }

    /// Locates several programs, which is quicker than one by one when they must be fetched.
    pub async fn locate_all(tools: &[Self]) -> Result<BTreeMap<Self, PathBuf>, ToolError> {
        let (tools, (sender, outcome)) = (tools.to_vec(), oneshot::channel());
        let search = move || {
            let mut located = LOCATED.lock();
            let missing: Vec<_> = tools.iter().copied().filter(|tool| !located.contains_key(tool)).collect();
            located.extend(Toolbox::from_env().provide(&missing)?);
            Ok(tools.iter().filter_map(|tool| Some((*tool, located.get(tool)?.clone()))).collect())
        };
        // Use a plain thread, because after Ctrl-C the runtime would wait for its own blocking threads to finish.
        std::thread::Builder::new().spawn(move || drop(sender.send(search()))).map_err(ToolError::Interrupted)?;
        outcome.await.map_err(|error| ToolError::Interrupted(io::Error::other(error)))?
    }

    /// Its file name in packages and releases.
    fn published_name(self) -> &'static str {
        if let Self::OlderApiserver(_) = self { Self::KubeApiserver.name() } else { self.name() }
    }

    fn minimum(self) -> Option<Version> {
        match self {
            Self::NatsServer => Some(Version([2, 12, 6])),
            Self::Etcd => Some(Version([3, 5, 0])),
            _ => None,
        }
    }

    /// Runs the program to see that it works here and is new enough.
    fn check(self, program: &Path) -> io::Result<()> {
        let arguments: &[&str] = match self {
            Self::Kubectl => &["version", "--client"],
            Self::Helm => &["version"],
            _ => &["--version"],
        };
        let output = run(Command::new(program).args(arguments))?;
        let Some(minimum) = self.minimum() else { return Ok(()) };
        match Version::first_in(&output) {
            Some(version) if version >= minimum => Ok(()),
            Some(version) => Err(io::Error::other(format!("it is {self} {version}, and {minimum} or later is needed"))),
            None => Err(io::Error::other("it does not tell its version")),
        }
    }
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Version([u32; 3]);

impl Version {
    fn first_in(text: &str) -> Option<Self> {
        text.split(|c: char| !c.is_ascii_digit() && c != '.').find_map(|word| {
            let mut parts = word.split('.').map(|part| part.parse().ok());
            Some(Self([parts.next()??, parts.next()??, parts.next()??]))
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.0;
        write!(f, "{major}.{minor}.{patch}")
    }
}

/// Somewhere to fetch programs from.
trait Source {
    fn name(&self) -> &str;
    fn offers(&self, tool: Tool) -> bool;
    /// Fetches a program, and returns where it lies. `scratch` is this source's own, and the same on each call.
    fn fetch(&self, tool: Tool, scratch: &Path) -> io::Result<PathBuf>;
}

/// Runs a command to its end and returns its output. A failure quotes the last lines of its stderr.
fn run(command: &mut Command) -> io::Result<String> {
    let program = command.get_program().display().to_string();
    let output =
        command.stdin(Stdio::null()).output().map_err(|error| io::Error::other(format!("{program}: {error}")))?;
    if output.status.success() {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let errors = String::from_utf8_lossy(&output.stderr);
    let lines: Vec<_> = errors.lines().map(str::trim).filter(|line| !line.is_empty()).collect();
    let last_words = lines[lines.len().saturating_sub(3)..].join(" ");
    Err(io::Error::other(format!("{program} failed ({}): {last_words}", output.status)))
}
