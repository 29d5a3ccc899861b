//! Apps as one caller sees them: their states, and the pages of a list.

mod rollout;

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use fleetwake_schemas::{ReasonCode, selector::LabelSelector};

use crate::{
    access::Sight,
    failure::Failure,
    model::{API_VERSION, App, AppCopy, Dependency, Finding, List, Metadata, State, Tally, app_name},
    remedies,
    row::{CopyRow, Problem, Row},
    store::{Store, Stored, id_of},
};

/// What stands for words that name an app which the caller may not get.
pub(crate) const WITHHELD: &str = "(withheld: it names an object that you may not get)";

/// Which apps a list or a watch is about.
#[derive(Default)]
pub(crate) struct Filter {
    pub namespace: String,
    pub cluster: Option<String>,
    pub labels: LabelSelector,
    /// In lower case: a part of `namespace/kind/name`, or of the policy's name.
    pub search: String,
    /// No states stand for all.
    pub states: Vec<State>,
}

/// Which page of a list is wanted.
pub(crate) struct Paging {
    pub limit: usize,
    /// The previous page's `continue`.
    pub after: Option<String>,
    pub is_worst_first: bool,
}

/// The store, without what a caller may not get.
pub struct Lens<'a> {
    pub(crate) store: &'a Store,
    pub(crate) sight: Sight,
}

impl<'a> Lens<'a> {
    /// For whoever reads the log directly.
    pub fn unrestricted(store: &'a Store) -> Self {
        Self { store, sight: Sight::unrestricted() }
    }

    /// The apps of the whole fleet.
    pub fn tally(&self) -> Tally {
        let (mut tally, everything) = (Tally::default(), Filter::default());
        self.store
            .within("")
            .filter_map(|(_, it)| self.select(&it.row, &everything))
            .for_each(|state| tally.add(state));
        tally
    }

    /// One page. Its position is the last app of the page before, so it works on any replica and never expires.
    pub(crate) fn list(&self, filter: &Filter, paging: &Paging) -> Result<List<App>, Failure> {
        let decode = |token: &String| serde_json::from_slice(&URL_SAFE_NO_PAD.decode(token).ok()?).ok();
        let after = paging
            .after
            .as_ref()
            .map(|token| decode(token).ok_or(Failure::bad_request("the continue token is not valid")));
        let after: Option<(Option<State>, [String; 4], u64)> = after.transpose()?;
        let (mut tally, mut found) = (Tally::default(), Vec::new());
        for (id, stored) in self.store.within(&filter.namespace) {
            let Some(state) = self.select(&stored.row, filter) else { continue };
            tally.add(state);
            let position = (paging.is_worst_first.then_some(state), &**id);
            if filter.has(state) && after.as_ref().is_none_or(|(rank, id, _)| position > (*rank, id)) {
                found.push((position, stored));
            }
        }
        found.sort_by_key(|((rank, _), _)| *rank);
        let items = found.iter().take(paging.limit).map(|(_, stored)| self.app(stored, filter)).collect();
        let mut list = List { tally: Some(tally), ..List::new("FleetAppList", items) };
        // Every page gives the version of the first, so that a watch from there covers what changed between them.
        let version = after.as_ref().map_or(self.store.sequence, |(.., version)| *version);
        list.metadata.resource_version = version.to_string();
        if found.len() > paging.limit {
            let (rank, id) = found[paging.limit - 1].0;
            list.metadata.r#continue = URL_SAFE_NO_PAD.encode(fleetwake_json::json!([rank, id, version]).to_string());
        }
        Ok(list)
    }

    /// The app, if a list with this filter has it.
    pub(crate) fn listed(&self, stored: &Stored, filter: &Filter) -> Option<App> {
        self.select(&stored.row, filter).filter(|state| filter.has(*state)).map(|_| self.app(stored, filter))
    }

    /// Whether a service's words name an app of this namespace that the caller may not get.
    pub(crate) fn must_withhold(&self, namespace: &str, text: &str) -> bool {
        !self.sight.is_unrestricted && self.store.named_in(namespace, text).iter().any(|key| !self.sight.sees(key))
    }

    /// A service's words about an app, as far as the caller may hear them.
    fn tell<'t>(&self, row: &Row, text: &'t str) -> &'t str {
        if self.must_withhold(&row.key.namespace, text) { WITHHELD } else { text }
    }

    /// The state of an app that passes all of the filter but its states.
    fn select(&self, row: &Row, filter: &Filter) -> Option<State> {
        let is_folded = || row.policy.is_none() && self.store.parents(row).any(|parent| self.sight.sees(&parent.key));
        let has_labels = || {
            let labels = self.store.labels.get(&id_of(&row.key));
            filter.labels.matches(|key| labels?.get(key).map(String::as_str))
        };
        let is_found = || {
            let (key, policy) = (&row.key, row.policy.as_ref().map_or("", |policy| &policy.name));
            format!("{}/{}/{} {policy}", key.namespace, key.kind, key.name).to_lowercase().contains(&filter.search)
        };
        let is_selected = self.sight.sees(&row.key)
            && filter.cluster.as_ref().is_none_or(|name| row.copies.iter().any(|copy| copy.cluster == *name))
            && (filter.labels.match_expressions.is_empty() || has_labels())
            && (filter.search.is_empty() || is_found())
            && !is_folded();
        is_selected.then(|| {
            let states = self.needs(row).chain([row]).map(|row| self.own_state(row, filter));
            states.min().unwrap_or_default()
        })
    }

    fn needs(&self, row: &Row) -> impl Iterator<Item = &Row> {
        self.store.dependencies(row).filter(|dependency| self.sight.sees(&dependency.key))
    }

    /// With a cluster in the filter, the copies elsewhere do not count.
    fn own_state(&self, row: &Row, filter: &Filter) -> State {
        let copies = filter.copies(row).map(|copy| copy_state(self.store, copy));
        let others = row.problem.iter().map(|it| it.state).chain(self.store.rollout(row).map(rollout::state));
        copies.chain(others).min().unwrap_or_default()
    }

    fn own_reason(&self, row: &Row, filter: &Filter, with_rollout: bool) -> Option<(State, Finding)> {
        let told =
            |it: &Problem| (it.state, Finding { message: self.tell(row, &it.message).into(), ..finding(it, None) });
        let copies = filter.copies(row).map(|copy| self.copy(row, copy)).filter_map(|it| Some((it.state, it.reason?)));
        let rollout = rollout::problem(self, row).filter(|_| with_rollout).map(|it| (it.state, finding(&it, None)));
        // Of equal states the first wins. A copy that fails is why a rollout stops, but one that waits, waits for it.
        let (stopped, going): (Vec<_>, Vec<_>) = rollout.into_iter().partition(|(state, _)| state.is_failing());
        row.problem.iter().map(told).chain(going).chain(copies).chain(stopped).min_by_key(|(state, _)| *state)
    }

    pub(crate) fn app(&self, Stored { row, sequence, .. }: &Stored, filter: &Filter) -> App {
        let (mut dependencies, mut worst) = (Vec::new(), self.own_reason(row, filter, true));
        for needed in self.needs(row) {
            // What their common rollout does is the app's own reason, and no fault of the dependency.
            let own = self.own_reason(needed, filter, needed.rollout != row.rollout);
            let (state, reason) = own.map_or((State::Healthy, None), |(state, it)| (state, Some(it)));
            // A dependency that fails is the likelier cause of a workload that fails too.
            let is_cause =
                |(worst, _): &(State, Finding)| state < *worst || (state == State::Failing && row.problem.is_none());
            if let Some(reason) = reason.clone().filter(|_| worst.as_ref().is_none_or(is_cause)) {
                worst = Some((
                    state,
                    Finding { message: format!("{}: {}", needed.template().short(), reason.message), ..reason },
                ));
            }
            dependencies.push(Dependency { app: app_name(&needed.key), template: needed.template(), state, reason });
        }
        let staying =
            || filter.copies(row).map(|copy| self.copy(row, copy)).filter(|copy| copy.state != State::Draining);
        App {
            api_version: API_VERSION.into(),
            kind: "FleetApp".into(),
            metadata: Metadata {
                name: app_name(&row.key),
                namespace: row.key.namespace.clone(),
                resource_version: sequence.to_string(),
                creation_timestamp: row.created,
                labels: self.store.labels.get(&id_of(&row.key)).map(|labels| (**labels).clone()).unwrap_or_default(),
            },
            template: row.template(),
            policy: row.policy.clone(),
            state: worst.as_ref().map_or(State::Healthy, |(state, _)| *state),
            reason: worst.map(|(_, reason)| reason),
            ready: staying().map(|copy| copy.ready).sum(),
            wanted: staying().map(|copy| copy.wanted).sum(),
            copies: row.copies.iter().map(|copy| self.copy(row, copy)).collect(),
            dependencies,
            rollout: rollout::describe(self, row),
        }
    }

    fn copy(&self, row: &Row, copy: &CopyRow) -> AppCopy {
        let (state, cluster) = (copy_state(self.store, copy), Some(copy.cluster.as_str()));
        let lost = || Problem::new(state, ReasonCode::CopyUnreachable, "the cluster is not ready");
        let held = || Problem::new(state, ReasonCode::AwaitingStage, "it waits for its stage");
        let is_held = copy.problem.as_ref().is_some_and(|problem| problem.code == ReasonCode::CopyPending)
            && self.store.rollout(row).is_some_and(|it| rollout::revision(it, row, &copy.cluster) == 0);
        let (ready, reason) = match state {
            State::Unreachable => (0, Some(finding(&lost(), cluster))),
            _ if is_held => (0, Some(finding(&held(), cluster))),
            _ => (copy.ready, copy.problem.as_ref().map(|problem| finding(problem, cluster))),
        };
        AppCopy { cluster: copy.cluster.clone(), state, ready, wanted: copy.wanted, reason }
    }
}

impl Filter {
    fn has(&self, state: State) -> bool {
        self.states.is_empty() || self.states.contains(&state)
    }

    fn copies<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = &'a CopyRow> {
        row.copies.iter().filter(|copy| self.cluster.as_ref().is_none_or(|name| *name == copy.cluster))
    }
}

pub(crate) fn copy_state(store: &Store, copy: &CopyRow) -> State {
    match copy.problem.as_ref().map_or(State::Healthy, |problem| problem.state) {
        State::Draining => State::Draining,
        _ if store.lost.contains(&copy.cluster) => State::Unreachable,
        state => state,
    }
}

pub(crate) fn finding(Problem { code, message, .. }: &Problem, cluster: Option<&str>) -> Finding {
    Finding {
        code: code.as_str().into(),
        cluster: cluster.map(Into::into),
        message: message.clone(),
        remedy: remedies::of(code),
    }
}
