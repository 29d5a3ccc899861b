//! The path from the API servers to the services, with everything that can go wrong on it.

use std::sync::Arc;

use fastrand::Rng;
use fleetwake_events::{Decision, Role};

use crate::{
    World,
    world::{
        Entry,
        consumer::{Consumer, Reads, Unit},
    },
};

/// A binding's link is an event of its own, which can overtake the binding or fall behind it.
#[derive(Clone)]
pub enum Message {
    Object(Arc<Entry>),
    Link(Arc<Entry>),
}

/// A unit that is being worked on. The world may move between its decision and its writes.
struct Turn {
    unit: Unit,
    reads: Reads,
    decided: Option<Decision>,
    steps: usize,
}

#[derive(Default)]
struct Replica {
    /// How much of the stream it has read.
    cursor: usize,
    queue: Vec<Unit>,
    turns: Vec<Turn>,
}

pub struct Faults {
    /// What has happened on the API servers and is not in the stream yet.
    unpublished: Vec<Message>,
    stream: Vec<Message>,
    has_dropped: bool,
    unreachable: Vec<&'static str>,
    replicas: Vec<Replica>,
}

impl Faults {
    pub fn new(world: &World) -> Self {
        let replicas = world.consumers.iter().map(|_| Replica::default()).collect();
        Self { unpublished: Vec::new(), stream: Vec::new(), has_dropped: false, unreachable: Vec::new(), replicas }
    }

    /// Lets one thing happen. Returns the name of a service that crashed.
    pub fn step(&mut self, rng: &mut Rng, world: &mut World) -> Option<&'static str> {
        self.unpublished.extend(std::mem::take(&mut world.store.log).iter().flat_map(messages));
        let service = rng.usize(..self.replicas.len());
        match rng.u16(..1000) {
            0..250 if !self.unpublished.is_empty() => {
                let message = self.unpublished.swap_remove(rng.usize(..self.unpublished.len()));
                match rng.u8(..20) {
                    0 => self.has_dropped = true,
                    1 => self.stream.extend([message.clone(), message]),
                    _ => self.stream.push(message),
                }
            }
            250..450 => self.read(service, rng.usize(1..8), world),
            450..455 => self.replicas[service].cursor = self.replicas[service].cursor.saturating_sub(rng.usize(..10)),
            455..457 => self.relist(world),
            457..477 => world.store.collect_garbage(),
            477..480 => {
                self.crash(service, rng, world);
                return Some(world.consumers[service].service.name);
            }
            _ => _ = self.work(service, rng, world),
        }
        None
    }

    /// Delivers every event, and lets one service take one step. Says whether any had something to do.
    pub fn step_soundly(&mut self, rng: &mut Rng, world: &mut World) -> bool {
        self.relist(world);
        self.stream.append(&mut self.unpublished);
        self.stream.extend(std::mem::take(&mut world.store.log).iter().flat_map(messages));
        let (count, first) = (self.replicas.len(), rng.usize(..self.replicas.len()));
        (0..count).for_each(|service| self.read(service, usize::MAX, world));
        (first..first + count).any(|service| self.work(service % count, rng, world))
    }

    /// Leaves only the latest event of each object in the stream. Every service must have read all of it.
    pub fn compact(&mut self, world: &World) {
        self.stream = world.store.latest().iter().flat_map(messages).collect();
        self.replicas.iter_mut().for_each(|replica| replica.cursor = self.stream.len());
    }

    /// The stream as it is now.
    pub fn back_up(&self) -> Vec<Message> {
        self.stream.clone()
    }

    /// Puts an older stream in place. Every service starts again from it, and the watchers list again some time.
    pub fn restore(&mut self, stream: Vec<Message>, rng: &mut Rng, world: &mut World) {
        (self.stream, self.unpublished, self.has_dropped) = (stream, Vec::new(), true);
        (0..self.replicas.len()).for_each(|service| self.crash(service, rng, world));
    }

    /// Fails the requests that are under way, so that their units start again.
    pub fn interrupt(&mut self) {
        for Replica { queue, turns, .. } in &mut self.replicas {
            queue.extend(turns.drain(..).map(|turn| turn.unit));
        }
    }

    /// While a member cannot be reached, its units wait.
    pub fn set_reachable(&mut self, cluster: &'static str, is_reachable: bool) {
        self.unreachable.retain(|name| *name != cluster);
        self.unreachable.extend((!is_reachable).then_some(cluster));
        self.interrupt();
    }

    fn relist(&mut self, world: &World) {
        if std::mem::take(&mut self.has_dropped) {
            self.unpublished.extend(world.store.latest().iter().flat_map(messages));
        }
    }

    fn read(&mut self, service: usize, count: usize, world: &mut World) {
        let (replica, consumer) = (&mut self.replicas[service], &mut world.consumers[service]);
        for message in self.stream[replica.cursor..].iter().take(count) {
            match message {
                Message::Object(entry) => consumer.observe(entry),
                Message::Link(entry) => consumer.observe_link(entry),
            }
            replica.cursor += 1;
        }
    }

    /// Starts a unit, decides one, or sends the writes of one. Says whether there was any.
    fn work(&mut self, service: usize, rng: &mut Rng, world: &mut World) -> bool {
        let replica = &mut self.replicas[service];
        for unit in world.consumers[service].take_batch() {
            if !replica.queue.contains(&unit) {
                replica.queue.push(unit);
            }
        }
        let is_cut_off = |unit: &Unit| matches!(unit, Unit::Key(_, Some(name)) if self.unreachable.contains(&&**name));
        let is_free = |unit: &Unit| !is_cut_off(unit) && replica.turns.iter().all(|turn| turn.unit != *unit);
        if let Some(next) = replica.queue.iter().position(is_free).filter(|_| replica.turns.len() < 3) {
            replica.turns.push(Turn { unit: replica.queue.remove(next), reads: Reads::new(), decided: None, steps: 0 });
        }
        if replica.turns.is_empty() {
            return false;
        }
        let index = rng.usize(..replica.turns.len());
        let turn = &mut replica.turns[index];
        turn.steps += 1;
        assert!(turn.steps < 200, "{:?} never settles: {:?}", turn.unit, turn.decided);
        match turn.decided.take() {
            None => turn.decided = Some(world.decide(service, &turn.unit, &turn.reads)),
            Some(decision) => {
                if !world.carry_out(service, &turn.unit, &mut turn.reads, world.prepare(decision)) {
                    replica.turns.swap_remove(index);
                }
            }
        }
        true
    }

    /// Kills a service with some of its writes sent. Its successor knows only the stream, which may lack those writes.
    fn crash(&mut self, service: usize, rng: &mut Rng, world: &mut World) {
        for mut turn in std::mem::take(&mut self.replicas[service]).turns {
            let mut decision = turn.decided.unwrap_or_default();
            decision.writes.retain(|_| rng.bool());
            world.carry_out(service, &turn.unit, &mut turn.reads, world.prepare(decision));
        }
        world.consumers[service] = Consumer::new(world.consumers[service].service);
        let sequences = self.stream.iter().map(|(Message::Object(entry) | Message::Link(entry))| entry.sequence);
        world.consumers[service].replayed = sequences.max().unwrap_or_default();
        self.read(service, usize::MAX, world);
    }
}

fn messages(entry: &Arc<Entry>) -> impl Iterator<Item = Message> + use<> {
    let link = (entry.role() == Some(Role::Binding)).then(|| Message::Link(Arc::clone(entry)));
    link.into_iter().chain([Message::Object(Arc::clone(entry))])
}
