//! Deleting a copy that this replica created after its lease had gone to another.
//!
//! No precondition ties a copy to its Work. A replica that froze with the request in hand may create a copy whose Work
//! has come and gone since. Nobody else can tell that copy from one that a restored hub has forgotten.
//!
//! Nor does one tie a Work to its binding. A Work therefore says when it was sent, and the executor checks a late one
//! against the hub.

use std::{sync::Arc, time::Duration};

use fleetwake_events::{Action, Precondition, Write};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Time,
    json::{self, Untyped},
    keys::annotation,
    kind,
};
use jiff::Timestamp;
use tokio::sync::oneshot;
use tracing::Instrument;

use crate::{
    api::{Api, Error},
    lease::Lease,
    retry::Backoff,
};

/// How long a request that got no answer is given to land.
const LANDING: Duration = Duration::from_secs(5);
const MOST_TRIES: usize = 20;

/// The write with the present time on it, if it creates a Work.
pub(super) fn dated(write: &Write) -> Option<Write> {
    let mut dated =
        (write.target.kind == kind::WORK && matches!(write.action, Action::Create(_))).then(|| write.clone())?;
    if let Action::Create(work) = &mut dated.action {
        json::set(work, &["metadata", "annotations", annotation::SENT_AT], Time::from(Timestamp::now()).0.to_string());
    }
    Some(dated)
}

/// Sends the write in a task of its own, since the session ends when a replica finds that it has lost its leases.
pub(super) async fn send(api: Api, hub: Api, lease: Arc<Lease>, write: Write) -> Result<Value, Error> {
    let (reply, answer) = oneshot::channel();
    let task = async move {
        let answer = api.send(&write).await;
        let created = answer.as_ref().ok().map(|copy| copy.meta("uid").to_owned());
        let may_have_landed = matches!(answer, Ok(_) | Err(Error::Unreachable(_)));
        let is_late = !lease.is_valid();
        let _ = reply.send(answer);
        if !is_late || !may_have_landed {
            return;
        } else if created.is_none() {
            tokio::time::sleep(LANDING).await;
        }
        let mut backoff = Backoff::up_to(Duration::from_secs(15));
        for _ in 0..MOST_TRIES {
            match retract(&api, &hub, &write, created.as_deref()).await {
                Ok(()) | Err(Error::Missing(_) | Error::Conflict(_)) => return,
                Err(_) => backoff.wait().await,
            }
        }
        tracing::warn!("cannot tell whether {} was created after its Work had gone", write.target);
    };
    tokio::spawn(task.in_current_span());
    answer.await.unwrap_or_else(|_| Err(Error::Unreachable("the process is stopping".into())))
}

/// `created` is the copy's UID, if the write was answered.
async fn retract(api: &Api, hub: &Api, write: &Write, created: Option<&str>) -> Result<(), Error> {
    // The first owner is read again, since the last may have handed the copy back to it meanwhile.
    for owner in write.made_for.iter().chain(write.made_for.first()) {
        match hub.get(owner).await? {
            // The executor may have found no copy to delete for this Work before ours landed. So this fails, and
            // is retried, until the Work is gone and the copy can be deleted here.
            Some(owner) if owner.is_terminating() => return Err(Error::Unreachable("it is being deleted".into())),
            Some(_) => return Ok(()),
            None => {}
        }
    }
    let stamp = write.action.body().annotation(annotation::APPLIED);
    let is_ours = |copy: &Value| {
        copy.annotation(annotation::APPLIED) == stamp && created.is_none_or(|uid| uid == copy.meta("uid"))
    };
    if let Some(copy) = api.get(&write.target).await?.filter(is_ours) {
        let delete = Write::delete(&copy, Precondition::Uid, "it was created late");
        api.send(&Write { target: write.target.clone(), ..delete }).await?;
        tracing::warn!("deleted {}, which this replica created after the need for it had gone", write.target);
    }
    Ok(())
}
