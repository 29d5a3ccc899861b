//! The one way out to an API server. It checks the lease, sends, and lays each answer over the views.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use fleetwake_events::{Action, Address, Event, Refusal, Role, Service, Target, View, Write, envelope, history::Sent};
use fleetwake_schemas::{Work, condition, json::Untyped, keys::label, kind};
use futures::{FutureExt, StreamExt, stream};
use jiff::Timestamp;
use serde_json::Value;

use super::{Holding, retraction, snapshot::Snapshot};
use crate::{
    Session,
    api::{Api, Error},
    metrics::WriteResult,
    view::Place,
};

/// Requests of one step that are in flight at once, which bounds the connections of a key with many clusters.
const FAN_OUT: usize = 8;

/// Why a pass cannot go on.
#[derive(Debug)]
pub(super) enum Trouble {
    LeaseLapsed,
    MemberDown,
    /// The server asks for a pause.
    Busy(Duration),
    Failed(String),
}

pub(super) struct Gate<'a> {
    pub session: &'a Session,
    pub service: &'a Service,
    pub holding: &'a Holding,
    pub snapshot: &'a Snapshot,
    pub is_input: bool,
}

/// What became of one step's requests.
#[derive(Default)]
pub(super) struct Passed {
    pub sent: Vec<Sent>,
    /// The targets and verbs of writes that were refused, or that the kind has no status subresource for.
    pub futile: Vec<(Target, &'static str)>,
    pub trouble: Option<Trouble>,
    /// How many answers showed the write's own change and no other.
    pub as_intended: usize,
}

impl Passed {
    pub(super) fn all_written(&self) -> bool {
        self.trouble.is_none() && !self.sent.is_empty() && self.sent.iter().all(|sent| sent.error.is_none())
    }
}

enum Answer {
    Read(Option<Value>),
    Written(Option<Value>),
    /// The object was not as the view had it. This is how it is.
    Stale(Option<Value>, String),
    Refused(Refusal),
    Impossible,
    /// Nothing was sent.
    LeaseLapsed,
}

impl Gate<'_> {
    pub(super) async fn pass(&self, reads: &[Target], writes: &[Write], view: &mut View) -> Passed {
        let reads = reads.iter().map(|target| (target, None));
        let requests = reads.chain(writes.iter().map(|write| (&write.target, Some(write))));
        let send = |(target, write)| self.request(target, write).map(move |answer| (target, write, answer));
        let requests: Vec<_> = requests.map(send).collect();
        let mut answers = stream::iter(requests).buffer_unordered(FAN_OUT);
        let mut passed = Passed::default();
        while let Some((target, write, answer)) = answers.next().await {
            let futile = write.map(|write| (target.clone(), write.action.verb()));
            let (result, error) = match answer {
                Ok((Answer::LeaseLapsed, _)) => {
                    passed.trouble = Some(Trouble::LeaseLapsed);
                    continue;
                }
                Ok((Answer::Read(object), _)) => {
                    view.live.insert(target.clone(), object);
                    continue;
                }
                Ok((Answer::Impossible, _)) => {
                    passed.futile.extend(futile);
                    continue;
                }
                Ok((Answer::Written(object), is_same_content)) => {
                    let is_as_intended = |(write, object): (&Write, _)| write.is_as_intended(object, is_same_content);
                    passed.as_intended += usize::from(write.zip(object.as_ref()).is_some_and(is_as_intended));
                    // A refused apply needs no retry once another kind of write has done its job.
                    if target.cluster.is_some() && write.is_some_and(|it| !matches!(it.action, Action::Delete(_))) {
                        view.refusals.remove(target);
                    }
                    view.live.entry(target.clone()).and_modify(|live| *live = object);
                    // A repair of drift is no answer to an edit.
                    let is_apply = write.is_some_and(|write| matches!(write.action, Action::Apply(_)));
                    if let Some(trace) = &self.snapshot.trace
                        && is_apply
                        && view.works.iter().any(is_unapplied)
                    {
                        self.session.metrics().applied(trace, Timestamp::now());
                    }
                    (WriteResult::Done, None)
                }
                Ok((Answer::Stale(object, message), _)) => {
                    view.live.insert(target.clone(), object);
                    (WriteResult::Conflict, Some(message))
                }
                Ok((Answer::Refused(refusal), _)) => {
                    passed.futile.extend(futile);
                    view.refusals.insert(target.clone(), refusal.clone());
                    (WriteResult::Refused, Some(refusal.message))
                }
                Err(trouble) => {
                    let message = if let Trouble::Failed(message) = &trouble { Some(message.clone()) } else { None };
                    passed.trouble = Some(trouble);
                    let Some(message) = message else { continue };
                    (WriteResult::Failed, Some(message))
                }
            };
            if let Some(Write { action, why, .. }) = write {
                self.session.metrics().wrote(self.service.name, action.verb(), result);
                tracing::debug!(object = target.to_string(), why, error, "{}", action.verb());
                passed.sent.push(Sent {
                    verb: action.verb().to_owned(),
                    target: target.clone(),
                    why: why.clone(),
                    error,
                });
            }
        }
        passed
    }

    /// The answer, and whether its content is what the step was decided from.
    async fn request(&self, target: &Target, write: Option<&Write>) -> Result<(Answer, bool), Trouble> {
        let api = match &target.cluster {
            Some(member) => self.session.breakers.api(self.session, member).await?,
            None => self.session.hub().clone(),
        };
        let input_asked_at =
            self.is_input.then(|| self.session.inputs.state.read().stamp(target.identity().hash())).flatten();
        let answer = match write {
            None => read(&api, target).await.map(Answer::Read),
            Some(write) => self.write(&api, write).await,
        };
        // A token that was rotated out may still be valid, and only have lost its rights.
        if let Ok(Answer::Refused(Refusal { code: 403, .. })) | Err(Error::Refused { code: 403, .. }) = &answer {
            target.cluster.iter().for_each(|member| self.session.members().doubt(member));
        }
        let answer =
            answer.map_err(|error| self.session.breakers.trouble(self.session, target.cluster.as_deref(), error))?;
        let mut is_same_content = false;
        if let Answer::Read(object) | Answer::Written(object) | Answer::Stale(object, _) = &answer
            && target.query.is_none()
        {
            if !self.is_input {
                is_same_content = self.overlay(target, object.as_ref());
            } else if target.identity() == self.snapshot.key {
                let event = object.as_ref().map(|object| Event::in_memory(object, None, Timestamp::now()));
                self.session.inputs.answer(self.session, &self.snapshot.key, event, input_asked_at.as_ref());
            }
        }
        Ok((answer, is_same_content))
    }

    async fn write(&self, api: &Api, write: &Write) -> Result<Answer, Error> {
        let Write { target, action, .. } = write;
        if matches!(action, Action::PatchStatus(_))
            && api.resource(&target.kind).await?.is_some_and(|served| !served.has_status)
        {
            return Ok(Answer::Impossible);
        }
        // The wait for a place counts as the hub's latency: it is the same queue, kept on this side.
        let (started, is_to_hub) = (Instant::now(), target.cluster.is_none());
        let _place =
            if is_to_hub && self.session.pacer.is_swamped() { self.session.throttle.admit().await } else { None };
        // Dated before the lease is checked, so that a freeze after the check shows.
        let dated = retraction::dated(write);
        let write = dated.as_ref().unwrap_or(write);
        if !self.holding.lease.is_valid() {
            return Ok(Answer::LeaseLapsed);
        }
        let answer = if write.made_for.is_empty() {
            api.send(write).await
        } else {
            let (hub, lease) = (self.session.hub().clone(), Arc::clone(&self.holding.lease));
            retraction::send(api.clone(), hub, lease, write.clone()).await
        };
        if is_to_hub {
            self.session.pacer.observe(started.elapsed());
        }
        let may_create = matches!(action, Action::Create(_) | Action::Apply(_));
        match answer {
            Ok(object) => {
                let is_gone = object.kind() == "Status" || is_released(&object, matches!(action, Action::Delete(_)));
                Ok(Answer::Written((!is_gone).then(|| trimmed(target, object))))
            }
            Err(Error::Missing(message)) if may_create => Ok(Answer::Refused(Refusal::new(404, message))),
            Err(Error::Conflict(message) | Error::Missing(message)) => {
                Ok(Answer::Stale(read(api, target).await?, message))
            }
            Err(Error::Refused { code, message, causes }) => {
                if code == 404 {
                    api.rediscover(&target.kind).await?;
                }
                Ok(Answer::Refused(Refusal { code, message, causes }))
            }
            Err(error) => Err(error),
        }
    }

    /// Shows an answer in the key's view at once, so that its echo through the log decides nothing new.
    ///
    /// Returns whether its content is what the step was decided from.
    fn overlay(&self, target: &Target, object: Option<&Value>) -> bool {
        let (key, identity, member) = (&self.snapshot.key, target.identity().hash(), target.cluster.as_deref());
        let is_followed = |object: &&Value| member.is_none() || object.label(label::MANAGED) == Some("true");
        let addressed = object.filter(is_followed).and_then(|object| Some((Address::of(member, object)?, object)));
        let is_target = |place: &Place| {
            place.object == identity && (place.role == Role::Member).then_some(place.cluster.as_str()) == member
        };
        let known = self.snapshot.stamps.iter().find(|(place, _)| is_target(place));
        let (place, event) = match (addressed.filter(|(address, _)| address.key == *key), known) {
            (Some((Address { role, cluster, .. }, object)), _) => {
                (Place { role, cluster, object: identity }, Some(Event::in_memory(object, Some(key), Timestamp::now())))
            }
            (None, Some((place, _))) => (place.clone(), None),
            (None, None) => return false,
        };
        let is_same = known.zip(event.as_ref()).is_some_and(|((_, old), new)| old.content == new.header.content);
        // The log will never confirm an overlay in a role that this process does not follow.
        if self.session.consumers.iter().any(|consumer| consumer.service.interest(place.role).is_some()) {
            self.holding.partition.answer(
                self.session,
                key,
                &place,
                event,
                known.map(|(_, stamp)| stamp),
                self.service.name,
            );
        }
        is_same
    }
}

async fn read(api: &Api, target: &Target) -> Result<Option<Value>, Error> {
    Ok(api.get(target).await?.map(|object| trimmed(target, object)))
}

fn is_unapplied(work: &Work) -> bool {
    let applied = condition::find(&work.status.conditions, condition::APPLIED);
    !applied.is_some_and(|it| {
        it.status == condition::Truth::True && it.observed_generation == Some(work.metadata.generation)
    })
}

fn trimmed(target: &Target, mut object: Value) -> Value {
    envelope::trim(&mut object, target.cluster.is_some());
    object
}

/// Whether the server has removed the object that it answers with.
fn is_released(object: &Value, was_deleted: bool) -> bool {
    if !object.is_terminating() {
        return was_deleted;
    }
    let metadata = &object["metadata"];
    let has_grace = metadata["deletionGracePeriodSeconds"].as_i64().is_some_and(|seconds| seconds > 0);
    metadata["finalizers"].items().is_empty() && !has_grace && !kind::NAMESPACE.describes(object)
}
