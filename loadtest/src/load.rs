//! Deployments in a namespace of their own: sending changes, and waiting for their effects.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use fleetwake_json::{Value, json};
use fleetwake_sandbox::{eventually, object};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use parking_lot::Mutex;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::{
    end_state::EndState,
    observer::{Journey, Observer, Ticket},
    options::Options,
    progress,
    reading::{Reading, Writes},
    site::Site,
    workload::{self, SHARE, Workload},
};

/// The clients that send a burst.
pub const SENDERS: usize = 8;
/// How long no write must be served for an engine to count as finished.
const STILLNESS: Duration = Duration::from_secs(3);
/// How often a wrong end state is read again, since status may trail behind.
const CHECK_RETRIES: usize = 5;

/// The load on one site.
pub struct Load<'a> {
    pub site: &'a Site,
    pub options: &'a Options,
    pub namespace: String,
    images: Vec<String>,
    observer: Observer,
    workloads: Mutex<Vec<Workload>>,
    own_writes: Mutex<Writes>,
}

impl<'a> Load<'a> {
    /// Creates the namespace, which no other run can share.
    pub async fn open(site: &'a Site, options: &'a Options) -> Result<Self> {
        let namespace = format!("loadtest-{:08x}", fastrand::u32(..));
        site.hub.create(&object("v1", "Namespace", "", &namespace)).await?;
        let observer = Observer::start(site, &namespace);
        let (workloads, own_writes) = Default::default();
        Ok(Self { site, options, namespace, images: options.images(), observer, workloads, own_writes })
    }

    /// Creates the policy, and sends one Deployment through, so that no figure includes an engine's first steps.
    pub async fn warm_up(&self) -> Result<()> {
        let members: Vec<_> = self.site.members.iter().map(|member| member.name.as_str()).collect();
        self.site.hub.create(&workload::policy(&self.namespace, &members)).await?;
        self.burst(1).await?;
        self.settle().await.map(drop)
    }

    /// Deletes the namespace, and waits until it and the copies are gone.
    pub async fn close(&self) -> Result<()> {
        let (hub, namespace) = (&self.site.hub, object("v1", "Namespace", "", &self.namespace));
        eprintln!("Deleting the namespace {}", self.namespace);
        let deletion = async {
            hub.delete(&namespace).await?;
            let is_gone = async || hub.get(&namespace).await.map(|found| found.is_none());
            eventually("it is gone from the hub", self.options.patience(), is_gone).await?;
            for member in &self.site.members {
                let is_empty = async || {
                    member.api.list("apps/v1", "Deployment", &self.namespace).await.map(|left| left.is_empty())
                };
                eventually(&format!("its copies are gone from {}", member.name), self.options.patience(), is_empty)
                    .await?;
            }
            anyhow::Ok(())
        };
        deletion.await.with_context(|| format!("the namespace {} is not cleaned up", self.namespace))
    }

    /// How many Deployments there are.
    pub fn size(&self) -> usize {
        self.workloads.lock().len()
    }

    /// Creates Deployments as fast as the hub takes them, and waits until all are ready.
    pub async fn burst(&self, count: usize) -> Result<Vec<Journey>> {
        let (first, shares) = (self.size(), vec![SHARE; self.site.members.len()]);
        let image = &self.images[0];
        let new = |index| Workload {
            name: format!("app-{index}"),
            revision: 0,
            image: image.clone(),
            shares: shares.clone(),
        };
        let new: Vec<_> = (first..first + count).map(new).collect();
        self.workloads.lock().extend_from_slice(&new);
        let start = Instant::now();
        let tickets: Vec<_> = new.iter().map(|workload| self.observer.expect(workload, start)).collect();
        let sending = stream::iter(&new).map(Ok).try_for_each_concurrent(SENDERS, |workload| async move {
            self.site.hub.create(&workload.deployment(&self.namespace)).await?;
            self.count_own("hub POST deployments 201");
            anyhow::Ok(())
        });
        Ok(tokio::try_join!(sending, self.ready(&tickets))?.1)
    }

    /// Gives one Deployment its next image.
    pub async fn update(&self, index: usize, due: Instant) -> Result<Ticket> {
        let workload = {
            let workload = &mut self.workloads.lock()[index];
            workload.revision += 1;
            workload.image.clone_from(&self.images[workload.revision % self.images.len()]);
            workload.clone()
        };
        let (ticket, deployment) = (self.observer.expect(&workload, due), workload.deployment(&self.namespace));
        self.patch(&deployment, "template", "deployments").await?;
        Ok(ticket)
    }

    /// Updates every Deployment, as fast as the hub takes it.
    pub async fn update_all(&self) -> Result<Vec<Ticket>> {
        let start = Instant::now();
        stream::iter(0..self.size())
            .map(|index| self.update(index, start))
            .buffer_unordered(SENDERS)
            .try_collect()
            .await
    }

    /// Updates the first `among` Deployments in turn at the fixed rate, `most` times or until `stop`.
    ///
    /// No update waits for an earlier one's effect, and each is timed from when it was due, so a stall shows in full.
    pub async fn update_steadily(&self, among: usize, most: usize, stop: &CancellationToken) -> Result<Vec<Ticket>> {
        let start = Instant::now();
        // Each Deployment has a loop of its own, which keeps its updates in order.
        let update_one = async |index: usize| {
            let mut tickets = Vec::new();
            for number in (index..most).step_by(among) {
                let due = start + Duration::from_secs_f64(number as f64 / self.options.rate);
                if stop.run_until_cancelled(sleep_until(due.into())).await.is_none() {
                    break;
                }
                tickets.push(self.update(index, due).await?);
            }
            anyhow::Ok(tickets)
        };
        Ok(try_join_all((0..among.min(most)).map(update_one)).await?.concat())
    }

    /// Edits the policy so that the first member gets all replicas, and the others none.
    pub async fn move_to_first_member(&self) -> Result<Vec<Ticket>> {
        let (start, mut tickets) = (Instant::now(), Vec::new());
        for workload in self.workloads.lock().iter_mut() {
            let replicas = workload.replicas();
            workload.shares.fill(0);
            workload.shares[0] = replicas;
            tickets.push(self.observer.expect(workload, start));
        }
        let policy = workload::policy(&self.namespace, &[&self.site.members[0].name]);
        self.patch(&policy, "placement", "propagationpolicies").await?;
        Ok(tickets)
    }

    /// Waits until every member has these changes.
    pub async fn delivered(&self, tickets: &[Ticket]) -> Result<Vec<Journey>> {
        self.await_steps("delivered", tickets, 1).await
    }

    /// Waits until every member has these changes and the hub reports them ready.
    pub async fn ready(&self, tickets: &[Ticket]) -> Result<Vec<Journey>> {
        self.await_steps("delivered, then ready", tickets, 2).await
    }

    /// The writes and CPU time so far. They are not measured on the user's own clusters.
    pub async fn reading(&self) -> Result<Option<Reading>> {
        let Some(local) = &self.site.local else { return Ok(None) };
        let own = self.own_writes.lock().clone();
        Reading::take(local, &own).await.map(Some)
    }

    /// Waits until the engine has stopped writing, and returns the totals then.
    pub async fn settle(&self) -> Result<Option<Reading>> {
        let (started, mut last) = (Instant::now(), self.reading().await?);
        loop {
            sleep(STILLNESS).await;
            self.site.check_engine()?;
            let now = self.reading().await?;
            if now.as_ref().map(|now| &now.writes) == last.as_ref().map(|last| &last.writes) {
                return Ok(now);
            }
            ensure!(started.elapsed() < self.options.patience(), "the engine does not stop writing");
            last = now;
        }
    }

    /// Fails unless the clusters hold exactly what was asked for.
    pub async fn check(&self) -> Result<()> {
        let wanted = self.workloads.lock().clone();
        for _ in 0..CHECK_RETRIES {
            if EndState::read(self.site, &self.namespace).await?.check(&wanted).is_ok() {
                return Ok(());
            }
            sleep(STILLNESS).await;
        }
        EndState::read(self.site, &self.namespace).await?.check(&wanted)
    }

    async fn await_steps(&self, what: &str, tickets: &[Ticket], steps: usize) -> Result<Vec<Journey>> {
        let taken = |journey: &Journey| [journey.delivered, journey.ready].iter().take(steps).flatten().count();
        let done = || self.site.check_engine().map(|()| self.observer.journeys(tickets).iter().map(taken).sum());
        if let Err(stuck) = progress::until(what, tickets.len() * steps, self.options.patience(), done).await {
            let wanted = self.workloads.lock().clone();
            let faults = EndState::read(self.site, &self.namespace).await.and_then(|state| state.check(&wanted));
            return Err(match faults {
                Err(faults) => faults.context(stuck),
                Ok(()) => stuck,
            });
        }
        Ok(self.observer.journeys(tickets))
    }

    async fn patch(&self, object: &Value, field: &str, plural: &str) -> Result<()> {
        self.site.hub.patch(object, &json!({"spec": {field: object["spec"][field]}})).await?;
        self.count_own(&format!("hub PATCH {plural} 200"));
        Ok(())
    }

    fn count_own(&self, kind: &str) {
        *self.own_writes.lock().entry(kind.to_owned()).or_default() += 1;
    }
}
