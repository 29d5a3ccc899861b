//! Failing fast while a member is down, and waking its keys the moment that it is back.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use fleetwake_events::Wake;
use parking_lot::Mutex;

use super::gate::Trouble;
use crate::{
    Session,
    api::{Api, Error},
};

const PROBE_EVERY: Duration = Duration::from_millis(500);
const PROBE_DEADLINE: Duration = Duration::from_secs(3);

/// The members that are in trouble.
#[derive(Default)]
pub(crate) struct Breakers(Mutex<HashMap<String, State>>);

enum State {
    /// A request has failed, and a probe is finding out whether the member or the request was at fault.
    Suspect,
    Down(String),
    BusyUntil(Instant),
}

impl Breakers {
    /// The members that are down, and why.
    pub(crate) fn down(&self) -> Vec<(String, String)> {
        let all = self.0.lock();
        all.iter()
            .filter_map(
                |(name, state)| if let State::Down(why) = state { Some((name.clone(), why.clone())) } else { None },
            )
            .collect()
    }

    pub(super) async fn api(&self, session: &Session, member: &str) -> Result<Api, Trouble> {
        match self.0.lock().get(member) {
            Some(State::Down(_)) => return Err(Trouble::MemberDown),
            Some(State::BusyUntil(until)) if *until > Instant::now() => {
                return Err(Trouble::Busy(*until - Instant::now()));
            }
            _ => {}
        }
        let cluster =
            session.cluster(member).ok_or_else(|| Trouble::Failed(format!("there is no Cluster {member}")))?;
        session.member_api(&cluster, false).await.map_err(|error| self.trouble(session, Some(member), error))
    }

    /// Takes note of a failed request, and says what it means for the pass.
    pub(super) fn trouble(&self, session: &Session, member: Option<&str>, error: Error) -> Trouble {
        let mut all = self.0.lock();
        let calm = member.filter(|member| matches!(all.get(*member), None | Some(State::BusyUntil(_))));
        match (&error, calm) {
            (Error::Busy { retry_after, .. }, _) => {
                all.extend(calm.map(|member| (member.to_owned(), State::BusyUntil(Instant::now() + *retry_after))));
                return Trouble::Busy(*retry_after);
            }
            (Error::Unreachable(_) | Error::Unauthorized(_), Some(member)) => {
                all.insert(member.to_owned(), State::Suspect);
                let member = member.to_owned();
                session.spawn(|session| async move { session.breakers.probe(&session, &member).await });
            }
            _ => {}
        }
        Trouble::Failed(error.to_string())
    }

    async fn probe(&self, session: &Session, member: &str) {
        while let Some(cluster) = session.cluster(member) {
            let probed = async { session.member_api(&cluster, true).await?.probe(PROBE_DEADLINE).await };
            let error = match probed.await {
                Ok(()) | Err(Error::Busy { .. }) => break,
                Err(error) => error,
            };
            if matches!(self.0.lock().insert(member.to_owned(), State::Down(error.to_string())), Some(State::Suspect)) {
                tracing::warn!(cluster = member, "{error}; its Works wait until it answers");
            }
            tokio::time::sleep(PROBE_EVERY).await;
        }
        let ended = self.0.lock().remove(member);
        if matches!(ended, Some(State::Down(_))) {
            tracing::info!(cluster = member, "no longer waiting for the member");
            let wakes = [Wake::Cluster(member.to_owned())];
            session
                .consumers
                .iter()
                .for_each(|consumer| consumer.wake(session, &wakes, &format!("{member} answering again"), None));
        }
    }
}
