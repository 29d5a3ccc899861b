//! `fleetwake dev --agents`: each member runs an agent as a process, and the hub knows no member's address.

use std::sync::{Mutex, OnceLock, PoisonError};

use anyhow::Result;
use fleetwake_runtime::{agent::callout, api::Api, log::Access};
use fleetwake_sandbox::{AgentPod, Callout, Cluster, Nats, NatsBuilder, Server};
use fleetwake_tunnel::callout::Issuer;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    commands::join::{
        Description,
        agent::{AgentArgs, join},
    },
    kubeconfig,
};

/// The agents, and what lets them into NATS. Dropping it ends both.
pub struct Agents {
    callout: Callout,
    answering: OnceLock<AbortOnDropHandle<()>>,
    running: Mutex<Vec<Server>>,
}

impl Agents {
    pub fn new() -> Result<Self> {
        Ok(Self { callout: Callout::generate()?, answering: OnceLock::new(), running: Mutex::default() })
    }

    /// A NATS that asks before it lets an agent in.
    pub fn nats(&self) -> NatsBuilder {
        Nats::builder().config(&self.callout.config)
    }

    /// Does what `join --agent` would, and then what the member's kubelet would.
    pub async fn join(&self, hub: &Api, nats: &Nats, member: &Cluster, description: &Description) -> Result<()> {
        let (access, issuer) =
            (Access { url: nats.url(), ..Access::default() }, Issuer::new(&self.callout.seed, "$G", "$SYS")?);
        self.answering
            .get_or_init(|| AbortOnDropHandle::new(tokio::spawn(callout::answer(access, hub.clone(), issuer))));
        let api = Api::new(kubeconfig::load(Some(member.kubeconfig()), None).await?)?;
        let args = AgentArgs { agent_nats_url: Some(nats.url()), ..AgentArgs::default() };
        join(hub, &member.name, Some(&api), description, &args).await?;
        let pod = AgentPod::of(&member.endpoint, &member.name, &nats.workdir).await?;
        let agent = pod.start(std::env::current_exe()?)?;
        self.running.lock().unwrap_or_else(PoisonError::into_inner).push(agent);
        Ok(())
    }
}
