//! The flags with which `run` lets agents into NATS.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use fleetwake_runtime::{agent::callout, api::Api};
use fleetwake_tunnel::callout::Issuer;
use tokio_util::task::AbortOnDropHandle;

use crate::connection::NatsArgs;

#[derive(clap::Args)]
#[command(next_help_heading = "Agents")]
pub struct CalloutArgs {
    /// A file with the seed of the issuer of NATS's auth callout. This process then lets the agents of members in
    #[arg(long, env = "FLEETWAKE_AGENT_ISSUER_KEY", value_name = "FILE")]
    agent_issuer_key: Option<PathBuf>,
    /// The NATS account that the services are in, which agents are put in too
    #[arg(long, env = "FLEETWAKE_AGENT_ACCOUNT", default_value = "$G", value_name = "NAME")]
    agent_account: String,
    /// NATS's system account, through which the connections of revoked agents are ended
    #[arg(long, env = "FLEETWAKE_AGENT_SYSTEM_ACCOUNT", default_value = "$SYS", value_name = "NAME")]
    agent_system_account: String,
}

impl CalloutArgs {
    /// Answers the callout until the result is dropped, if there is a key.
    pub fn start(&self, hub: &Api, nats: &NatsArgs) -> Result<Option<AbortOnDropHandle<()>>> {
        let Some(path) = &self.agent_issuer_key else { return Ok(None) };
        let read =
            || anyhow::Ok(Issuer::new(&fs::read_to_string(path)?, &self.agent_account, &self.agent_system_account)?);
        let issuer = read().with_context(|| format!("cannot use {}", path.display()))?;
        Ok(Some(AbortOnDropHandle::new(tokio::spawn(callout::answer(nats.access()?, hub.clone(), issuer)))))
    }
}
