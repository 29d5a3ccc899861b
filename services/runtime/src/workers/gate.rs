//! The one way out to an API server. It waits for the limit, checks the lease, sends, and interprets the answer.

use std::sync::Arc;

use fleetwake_engine::{Answer, Found, Interruption};
use fleetwake_events::{Action, Query, Refusal, Target, Write, envelope};
use fleetwake_json::Value;
use fleetwake_schemas::{json::Untyped, kind};
use futures::future::OptionFuture;
use jiff::Timestamp;

use super::{breaker::Breakers, retraction, webhooks::Webhooks};
use crate::{
    api::{Api, Error},
    context::Context,
    lease::Lease,
};

pub(super) struct Gate {
    pub context: Arc<Context>,
    pub breakers: Arc<Breakers>,
    pub webhooks: Arc<Webhooks>,
    /// The lease of the key's partition; `None` if it has passed on already.
    pub lease: Option<Arc<Lease>>,
    /// Whether the reconcile is no part of a burst.
    pub is_sparse: bool,
}

impl Gate {
    /// Reads `target`, or sends a `write` of it.
    pub(super) async fn request(&self, target: &Target, write: Option<&Write>) -> Answer {
        if let Some(Query::Webhook(call)) = &target.query {
            return self.webhooks.ask(target.identity(), call).await;
        }
        if let Some(Query::Prometheus(expression)) = &target.query {
            let answer = crate::prometheus::query(self.context.settings.prometheus_url.as_deref(), expression).await;
            return Answer::Read(Found::new(target, Some(answer), Timestamp::now()));
        }
        let member = target.cluster.as_deref();
        let member_api = match OptionFuture::from(member.map(|member| self.breakers.api(member))).await.transpose() {
            Ok(api) => api,
            Err(why) => return Answer::Interrupted(why),
        };
        let api = member_api.as_ref().unwrap_or(&self.context.hub);
        let answer = match write {
            None => read(api, target).await.map(Answer::Read),
            Some(write) => self.write(api, write).await,
        };
        // A token that was rotated out may still be valid, and only have lost its rights.
        if let Ok(Answer::Refused(Refusal { code: 403, .. })) | Err(Error::Refused { code: 403, .. }) = &answer {
            member.inspect(|member| self.context.members.doubt(member));
        }
        answer.unwrap_or_else(|error| Answer::Interrupted(self.breakers.failed(member, error)))
    }

    async fn write(&self, api: &Api, write: &Write) -> Result<Answer, Error> {
        let (Write { target, action, .. }, views) = (write, &self.context.views);
        if matches!(action, Action::PatchStatus(_))
            && api.resource(&target.kind).await?.is_some_and(|it| !it.has_status)
        {
            return Ok(Answer::Unsupported);
        }
        let member = target.cluster.as_deref();
        let member_limit = member.map(|member| self.breakers.limit(member));
        let lag = || views.read(|engine| engine.lag(member, views.now()));
        let answer = member_limit
            .as_deref()
            .unwrap_or(&views.hub_limit)
            .send(((action.verb(), target.kind.clone()), self.is_sparse), self.send(api, write), lag)
            .await;
        match answer {
            Ok(None) => Ok(Answer::Interrupted(Interruption::LeaseLapsed)),
            Ok(Some(object)) => {
                let is_gone = object.kind() == "Status" || is_released(&object, matches!(action, Action::Delete(_)));
                Ok(Answer::written(write, (!is_gone).then(|| trimmed(target, object)), Timestamp::now()))
            }
            Err(Error::Missing(message)) if matches!(action, Action::Create(_) | Action::Apply(_)) => {
                Ok(Answer::Refused(Refusal::new(404, message)))
            }
            Err(Error::Conflict(message) | Error::Missing(message)) => {
                Ok(Answer::Conflict(read(api, target).await?, message))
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

    /// Returns `None`, and sends nothing, if the lease has lapsed.
    async fn send(&self, api: &Api, write: &Write) -> Result<Option<Value>, Error> {
        // The write is dated before the lease is checked, so that the date reveals a freeze after the check.
        let dated = retraction::dated(write);
        let write = dated.as_ref().unwrap_or(write);
        let Some(lease) = self.lease.as_ref().filter(|lease| lease.is_valid()) else { return Ok(None) };
        if write.made_for.is_empty() {
            return api.send(write).await.map(Some);
        }
        retraction::send(api.clone(), self.context.hub.clone(), Arc::clone(lease), write.clone()).await.map(Some)
    }
}

async fn read(api: &Api, target: &Target) -> Result<Found, Error> {
    Ok(Found::new(target, api.get(target).await?.map(|object| trimmed(target, object)), Timestamp::now()))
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
