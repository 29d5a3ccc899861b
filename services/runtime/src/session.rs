//! Everything that a process builds on one unbroken connection to NATS. If NATS may have lost something, it all goes.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::{sync::mpsc::UnboundedReceiver, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    context::{Context, Source},
    lease::{self, Group, Lease, Replica},
    log::Error,
    report::{Report, ServiceReport},
    views::Output,
    vouch,
    workers::Workers,
};

pub(crate) struct Session {
    pub context: Arc<Context>,
    workers: Workers,
    /// The sources that this process follows.
    sources: Mutex<BTreeMap<String, Arc<Lease>>>,
}

impl Session {
    pub(crate) fn new(context: Context) -> Self {
        let context = Arc::new(context);
        Self { workers: Workers::new(Arc::clone(&context)), context, sources: Mutex::default() }
    }

    /// Holds leases as the replica `id` until `stop`, or until something fails.
    pub(crate) async fn run(
        self: &Arc<Self>,
        id: &str,
        outputs: UnboundedReceiver<Output>,
        stop: &CancellationToken,
    ) -> Result<(), Error> {
        let Context { log, tasks, history, views, services, source, .. } = &*self.context;
        let _ends_all_tasks = tasks.ended.clone().drop_guard();
        let (session, sender, watcher) = (Arc::clone(self), Arc::clone(&self.context), Arc::clone(&self.context));
        tasks.spawn(async move { session.workers.run(outputs).await });
        tasks.spawn(async move { sender.history.keep_sending(&sender.log).await }.map(Ok));
        if source.is_some() {
            tasks.spawn(async move { vouch::answer(&watcher.log, || watcher.witness.vouchers(&watcher.log)).await });
        }
        let services = (0..services.len()).map(|service| self.group_of_service(service));
        let groups = source.iter().map(|source| self.group_of_source(source)).chain(services).collect();
        let replica = Replica { log, id, groups };
        tokio::select! {
            ended = replica.run(views.input_changes(), stop) => {
                let _ = timeout(Duration::from_secs(1), history.send(log).then(|()| log.client().flush())).await;
                ended
            }
            ended = tasks.end() => ended,
        }
    }

    fn group_of_service(self: &Arc<Self>, service: usize) -> Group {
        let items: BTreeSet<_> = (0..self.context.partitions).map(|number| number.to_string()).collect();
        let session = Arc::clone(self);
        Group {
            name: self.context.services[service].0.name,
            items: Box::new(move || Some(vec![items.clone()])),
            serve: Box::new(move |item, lease| {
                let own = Arc::clone(&session);
                let serve = async move { own.workers.serve(service, item.parse().unwrap_or_default(), lease).await };
                session.context.tasks.supervise(serve).boxed()
            }),
        }
    }

    fn group_of_source(self: &Arc<Self>, source: &Arc<dyn Source>) -> Group {
        let (session, source) = (Arc::clone(self), Arc::clone(source));
        let (context, lister) = (Arc::clone(&self.context), Arc::clone(&source));
        Group {
            name: source.name(),
            items: Box::new(move || lister.items(&context)),
            serve: Box::new(move |item, lease| {
                session.sources.lock().insert(item.clone(), Arc::clone(&lease));
                session.context.tasks.supervise(source.follow(Arc::clone(&session.context), item, lease)).boxed()
            }),
        }
    }

    pub(crate) fn add_to(&self, report: &mut Report) {
        if let Some(source) = &self.context.source {
            let mut sources = self.sources.lock();
            sources.retain(|_, lease| !lease.has_ended());
            let owned = sources.keys().cloned().collect();
            report.services.push(ServiceReport { name: source.name().into(), owned, ..Default::default() });
        }
        self.workers.add_to(report);
        if !self.is_standing_by() {
            let views = &self.context.views;
            let is_replaying = report.services.iter().any(|service| service.replaying > 0) || !views.has_inputs();
            let missing = views.read(|engine| engine.missing());
            report.problems.extend(missing.or(is_replaying.then(|| "replaying the log".to_owned())));
        }
    }

    /// Whether this watcher waits only for another, which keeps a part of the hub from being vouched for. It then
    /// counts as ready, since a rolling update stops the other only after that. A dead one's lease has expired by then.
    fn is_standing_by(&self) -> bool {
        let Context { views, witness, source, .. } = &*self.context;
        source.is_some()
            && views.age() > lease::LIFE
            && !witness.follows_whole_hub()
            && views.read(|engine| engine.lacks_voucher_for_hub())
    }
}
