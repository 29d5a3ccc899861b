//! `fleetwake rollout`: watching and steering a staged rollout.

mod status;

use std::{process::ExitCode, time::Duration};

use anyhow::{Context, Result, bail};
use fleetwake_events::{Precondition, Target, Write};
use fleetwake_runtime::api::{self, Api};
use fleetwake_schemas::{
    kind,
    rollout::{Request, RequestAction, StagedRollout},
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use crate::{
    connection::HubArgs,
    terminal::{Page, Tone, emit},
};

const EXAMPLES: &str = "Examples:
  fleetwake rollout status shop -n shop --wait
  fleetwake rollout approve shop -n shop --stage production
  fleetwake rollout abort shop -n shop";
/// How long to wait for the renderer to take a request.
const PATIENCE: Duration = Duration::from_secs(10);
const POLL: Duration = Duration::from_millis(250);

/// Show or steer a staged rollout
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(clap::Subcommand)]
enum Verb {
    /// Show the stages, the clusters and the gate that the rollout waits at
    Status(status::Args),
    /// Let a stage of the newest revision start
    Approve {
        /// The stage, which may be a later one [default: the current one]
        #[arg(long, value_name = "NAME")]
        stage: Option<String>,
        /// Refuse unless this is the newest revision
        #[arg(long, value_name = "N")]
        revision: Option<i64>,
        #[command(flatten)]
        named: Named,
    },
    /// Stop new revisions, admissions and automatic failures
    Pause(Named),
    /// Lift a pause, or else try a failed revision again
    Resume(Named),
    /// Roll an unfinished revision back
    Abort(Named),
    /// Roll a complete revision back to the one before it
    Undo(Named),
}

#[derive(clap::Args)]
struct Named {
    /// The StagedRollout
    name: String,
    /// Its namespace [default: the context's]
    #[arg(short, long)]
    namespace: Option<String>,
    #[command(flatten)]
    hub: HubArgs,
}

/// One rollout on the hub.
struct Handle {
    hub: Api,
    target: Target,
}

pub async fn run(args: Args) -> Result<ExitCode> {
    let outcome = match args.verb {
        Verb::Status(args) => return status::run(args).await,
        Verb::Approve { stage, revision, named } => {
            named.open().await?.request(RequestAction::Approve, stage, revision).await?
        }
        Verb::Pause(named) => named.open().await?.set_paused(true).await?,
        Verb::Resume(named) => {
            let rollout = named.open().await?;
            match rollout.read().await?.spec.paused {
                true => rollout.set_paused(false).await?,
                false => rollout.request(RequestAction::Retry, None, None).await?,
            }
        }
        Verb::Abort(named) => named.open().await?.request(RequestAction::Abort, None, None).await?,
        Verb::Undo(named) => named.open().await?.request(RequestAction::Undo, None, None).await?,
    };
    let mut page = Page::for_stdout();
    page.rows(0, [vec![Tone::Plain.of(outcome)]]);
    emit(&page.text)?;
    Ok(ExitCode::SUCCESS)
}

impl Named {
    async fn open(self) -> Result<Handle> {
        let config = self.hub.config().await?;
        let namespace = self.namespace.unwrap_or_else(|| config.default_namespace.clone());
        Ok(Handle { hub: Api::new(config)?, target: Target::hub(kind::STAGED_ROLLOUT, &namespace, &self.name) })
    }
}

impl Handle {
    async fn read(&self) -> Result<StagedRollout> {
        let Some(stored) = self.hub.get(&self.target).await? else {
            let is_served = self.hub.resource(&kind::STAGED_ROLLOUT).await?.is_some();
            bail!(
                "the hub has no {}{}",
                self.target,
                if is_served { "" } else { "; `fleetwake init` installs that kind" }
            );
        };
        StagedRollout::deserialize(&stored).with_context(|| format!("cannot read {}", self.target))
    }

    async fn set_paused(&self, paused: bool) -> Result<String> {
        let (old, verb) = (self.read().await?, if paused { "paused" } else { "resumed" });
        let mut new = old.clone();
        new.spec.paused = paused;
        if let Some(write) = Write::update(&old, &new, Precondition::Uid, verb) {
            self.hub.send(&write).await?;
        }
        Ok(format!("{} is {verb}.", self.target))
    }

    /// Puts a request in the status, and waits until the renderer has taken it.
    async fn request(&self, action: RequestAction, stage: Option<String>, revision: Option<i64>) -> Result<String> {
        let (mut old, deadline) = (self.read().await?, Instant::now() + PATIENCE);
        // The revision and the stage are fixed now, so that a retry cannot approve what the user has not seen.
        let stage = stage.or_else(|| (action == RequestAction::Approve).then(|| old.status.stage.clone()));
        let (revision, stage) = (revision.unwrap_or(old.status.revision), stage.unwrap_or_default());
        let request = Request { action, revision, stage, ..Request::default() };
        loop {
            if let Some(why) = request.refusal(&old.spec, &old.status) {
                bail!("cannot {} {}: {why}", format!("{action:?}").to_lowercase(), self.target);
            }
            let mut new = old.clone();
            new.status.request.get_or_insert_with(|| request.clone());
            if let Some(write) = Write::update_status(&old, &new, Precondition::Version, "a request") {
                match self.hub.send(&write).await {
                    Err(api::Error::Conflict(_)) => {}
                    sent => break sent.map(drop)?,
                }
            }
            if Instant::now() > deadline {
                bail!("{} has an earlier request that no renderer has taken", self.target);
            }
            sleep(POLL).await;
            old = self.read().await?;
        }
        while Instant::now() < deadline {
            let now = self.read().await?.status;
            if now.revision != revision {
                bail!("revision {} has replaced revision {revision} meanwhile", now.revision);
            } else if now.request.is_none() {
                return Ok(format!("{}: {}", self.target, now.message()));
            }
            sleep(POLL).await;
        }
        Ok(format!("{} has the request, and a renderer has yet to take it.", self.target))
    }
}
