//! The answers. Each starts with the caller's rights, so that no error can tell what exists.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use axum::{
    Router,
    extract::State,
    response::{IntoResponse, Response},
};
use fleetwake_events::Target;
use fleetwake_json::json;
use fleetwake_planner::key_title;
use fleetwake_schemas::{Cluster, Kind, Reference};
use futures::{FutureExt, TryStreamExt, future::join_all};
use http::{HeaderMap, Method, StatusCode, Uri, header};
use serde::Serialize;
use tokio::{sync::Semaphore, task::JoinSet, time::sleep};
use tokio_util::task::AbortOnDropHandle;

use super::{
    context::Context,
    openapi,
    params::Params,
    streams::{self, Slot},
    watch::Watch,
    withholding::{self, OPERATORS_ONLY},
};
use crate::{
    access::{Caller, Right, any_version},
    apps::Lens,
    census::Census,
    clusters,
    explain::{self, Explainer},
    failure::Failure,
    history::Reading,
    leftovers, logs,
    model::{GROUP, HEARTBEAT, Leftover, List, ROOT, parse_app_name},
    overrides, pods,
    status::Status,
    store::{Store, Stored, id_of},
};

/// A page of leftovers is that of a few members, because each costs a list of every kind.
const MEMBERS_IN_A_PAGE: usize = 8;
const LEFTOVERS_DEADLINE: Duration = Duration::from_secs(30);

type Answer = Result<Response, Failure>;

pub(super) fn router(context: Arc<Context>) -> Router {
    Router::new().fallback(handle).with_state(context)
}

async fn handle(State(context): State<Arc<Context>>, method: Method, uri: Uri, headers: HeaderMap) -> Answer {
    let caller = Arc::new(Caller::of(&headers)?);
    if method != Method::GET {
        return Err(Failure::new(StatusCode::METHOD_NOT_ALLOWED, "this API is read-only"));
    }
    match uri.path().strip_prefix("/openapi/v3") {
        None if uri.path().trim_end_matches('/') == ROOT => respond(&openapi::discovery()),
        None => Call { context, caller, params: Params::of(&uri)? }.answer().boxed().await,
        Some("") => respond(&openapi::index()),
        Some(ROOT) => respond(&openapi::document()),
        Some(_) => Err(Failure::not_found("the API has no such path")),
    }
}

fn respond(answer: &impl Serialize) -> Answer {
    Ok(([(header::CONTENT_TYPE, "application/json")], serde_json::to_vec(answer).unwrap_or_default()).into_response())
}

/// One request.
struct Call {
    context: Arc<Context>,
    caller: Arc<Caller>,
    params: Params,
}

impl Call {
    async fn answer(self) -> Answer {
        let Params { is_watch, namespace, resource, name, subresource, .. } = &self.params;
        self.demand(self.right()).await?;
        match (resource.as_str(), name.as_str(), subresource.as_str(), *is_watch) {
            ("fleetapps", "", "", false) => {
                let (filter, paging, store) =
                    (self.params.filter()?, self.params.paging()?, self.context.store().await?);
                respond(&self.context.lens(&self.caller, &store, namespace).await?.list(&filter, &paging)?)
            }
            ("fleetapps", "", "", true) => self.watch(None),
            ("fleetapps", ..) => self.about_app().await,
            ("fleetclusters", _, "", false) if namespace.is_empty() => self.clusters().await,
            ("fleetstatuses", "fleet", "", false) if namespace.is_empty() => self.status().await,
            ("leftovers", "", "", false) => self.leftovers().await,
            _ => Err(Failure::not_found("the API has no such path")),
        }
    }

    /// The right to this very request. The hub has checked it, but cannot do so again while a stream lasts.
    fn right(&self) -> Right {
        let Params { is_watch, namespace, resource, name, subresource, .. } = &self.params;
        let verb = if *is_watch {
            "watch"
        } else if name.is_empty() {
            "list"
        } else {
            "get"
        };
        Right { name: name.clone(), subresource: subresource.clone(), ..Right::new(verb, GROUP, resource, namespace) }
    }

    async fn demand(&self, right: Right) -> Result<(), Failure> {
        self.context.access.demand(&self.caller, right).await
    }

    fn slot(&self) -> Result<Slot, Failure> {
        self.context.slots.take(&self.caller.user)
    }

    /// Runs a stream until it ends, or until the caller loses the right to it or one of these.
    fn guarded<F>(&self, mut rights: Vec<Right>, stream: F) -> impl Future<Output = Result<(), Failure>> + use<F>
    where
        F: Future<Output = Result<(), Failure>>,
    {
        rights.push(self.right());
        let (context, caller) = (Arc::clone(&self.context), Arc::clone(&self.caller));
        let revoked = async move {
            loop {
                sleep(HEARTBEAT).await;
                for right in &rights {
                    context.access.demand(&caller, right.clone()).await?;
                }
            }
        };
        async move {
            tokio::select! {
                ended = stream => ended,
                revoked = revoked => Result::<Infallible, Failure>::map(revoked, |never| match never {}),
            }
        }
    }

    fn watch(&self, only: Option<&Reference>) -> Answer {
        let (filter, has_bookmarks) = (self.params.filter()?, self.params.flag("allowWatchBookmarks")?);
        let since = self.params.number("resourceVersion")?.filter(|version| *version > 0);
        let lasts = self.params.number::<u32>("timeoutSeconds")?.filter(|seconds| *seconds > 0).unwrap_or(u32::MAX);
        let (context, caller, only) = (Arc::clone(&self.context), Arc::clone(&self.caller), only.map(id_of));
        Ok(streams::respond(self.slot()?, |changes| {
            let watch = Watch { context, caller, filter, only, has_bookmarks, changes }.run(since).boxed();
            let watch = tokio::time::timeout(Duration::from_secs(lasts.into()), watch);
            self.guarded(Vec::new(), watch.map(|ended| ended.unwrap_or(Ok(()))))
        }))
    }

    async fn about_app(&self) -> Answer {
        let Params { is_watch, namespace, name, subresource, .. } = &self.params;
        let misnamed = || Failure::bad_request("an app's name is Kind.group:name, as in Deployment.apps:web");
        let key = parse_app_name(namespace, name).ok_or_else(misnamed)?;
        let to_get = self.context.access.right_to_get(&key).await;
        self.demand(to_get.clone()).await?;
        match (subresource.as_str(), *is_watch) {
            ("", true) => self.watch(Some(&key)),
            ("", false) => {
                let store = self.context.store().await?;
                let stored = propagated(&store, &key)?;
                let concerned = store.concerns(&stored.row);
                let sight = self.context.access.sight(&self.caller, Vec::from_iter(&concerned)).await?;
                respond(&Lens { store: &store, sight }.app(stored, &Default::default()))
            }
            ("explanation", false) => self.explain(key).await,
            ("history", _) => self.history(key, to_get).await,
            ("overrides", false) => {
                let (_slot, live) = (self.slot()?, self.context.live().await?);
                respond(&List::new("OverridesList", overrides::read(&live.log, &key).await?))
            }
            ("pods" | "events", false) => {
                self.demand(Right::new("list", "", subresource, namespace)).await?;
                let (_slot, members) = (self.slot()?, &self.context.members);
                let (workload, clusters) = placed(&self.context.store().await?, &key, self.params.text("cluster"))?;
                match subresource.as_str() {
                    "pods" => respond(&pods::list(members, clusters, &workload).await),
                    _ => respond(&pods::events(members, clusters, &workload).await),
                }
            }
            ("log", false) => self.logs(key, to_get).await,
            _ => Err(Failure::not_found("the API has no such path")),
        }
    }

    async fn explain(&self, key: Reference) -> Answer {
        let (_slot, context) = (self.slot()?, &*self.context);
        let live = context.live().await?;
        let answer = if let Some(moment) = self.params.moment("at")? {
            json!(explain::decide_again(&live.log, key, moment).await?)
        } else {
            let served = context.hub.preferred(&any_version(&key.group, &key.kind)).await?;
            let kind = served.ok_or_else(|| Failure::not_found("the hub does not serve that kind"))?.kind;
            let reads_pods =
                context.access.allows(&self.caller, Right::new("list", "", "pods", &key.namespace)).await?;
            let Context { hub, members, services, settings, .. } = context;
            let explainer = Explainer { hub, members, services, settings: settings.clone(), reads_pods };
            let target = Target::hub(kind, &key.namespace, &key.name);
            json!(explainer.explain(Ok(live.log), &target).boxed().await?)
        };
        respond(&context.discreet(&self.caller, &live.store, &self.params.namespace, answer).await?)
    }

    async fn history(&self, key: Reference, to_get: Right) -> Answer {
        let (slot, live) = (self.slot()?, self.context.live().await?);
        let (context, caller, namespace) = (Arc::clone(&self.context), Arc::clone(&self.caller), key.namespace.clone());
        let reading = Reading {
            key,
            since: self.params.moment("since")?.map(|it| it.first),
            shows_all: self.params.flag("all")?,
        };
        if !self.params.is_watch {
            let history = json!(reading.read(&live.log).await?);
            return respond(&context.discreet(&caller, &live.store, &namespace, history).await?);
        }
        let mut batches = reading.follow(&live.log).await?;
        Ok(streams::respond(slot, |lines| {
            self.guarded(vec![to_get], async move {
                while let Some(entries) = batches.try_next().await? {
                    // The entries may name an app that is newer than the stream.
                    let told =
                        context.discreet(&caller, &context.next_store().await?, &namespace, json!(entries)).await?;
                    let _ = lines.send(told).await;
                }
                Ok(())
            })
        }))
    }

    async fn logs(&self, key: Reference, to_get: Right) -> Answer {
        let (params, to_read) = (&self.params, Right::new("get", "", "pods/log", &key.namespace));
        self.demand(to_read.clone()).await?;
        let previous = params.flag("previous")?;
        let options = logs::Options {
            container: params.text("container").map(Into::into),
            follow: params.flag("follow")? && !previous,
            previous,
            since: params.moment("since")?.map(|moment| moment.first),
            tail: params.number("tailLines")?,
        };
        let (context, only) = (Arc::clone(&self.context), params.text("cluster").map(String::from));
        let (workload, mut clusters) = placed(&context.store().await?, &key, only.as_deref())?;
        Ok(streams::respond(self.slot()?, |lines| {
            let (members, followed) = (Arc::clone(&context.members), Arc::new(Semaphore::new(logs::MOST_FOLLOWED)));
            let reader = Arc::new(logs::Reader { members, workload, options, lines, followed });
            self.guarded(vec![to_get, to_read], async move {
                if !reader.options.follow {
                    let mut readers = JoinSet::new();
                    for (cluster, reader) in clusters.into_iter().zip(std::iter::repeat(reader)) {
                        readers.spawn(async move { reader.read(&cluster).boxed().await });
                    }
                    readers.join_all().await;
                    return Ok(());
                }
                // The readers follow the app as it moves.
                let mut readers = HashMap::new();
                loop {
                    readers.retain(|name, _| clusters.iter().any(|cluster| cluster.metadata.name == *name));
                    for cluster in &clusters {
                        let follow = || tokio::spawn(Arc::clone(&reader).follow(Arc::clone(cluster)).boxed());
                        readers
                            .entry(cluster.metadata.name.clone())
                            .or_insert_with(|| AbortOnDropHandle::new(follow()));
                    }
                    sleep(logs::LOOK_EVERY).await;
                    if let Ok(live) = context.now() {
                        clusters = placed(&live.store, &key, only.as_deref())?.1;
                    }
                }
            })
        }))
    }

    async fn clusters(&self) -> Answer {
        let (store, labels) = (self.context.store().await?, self.params.filter()?.labels);
        let mut all = clusters::list(&self.context.lens(&self.caller, &store, "").await?);
        all.retain(|cluster| labels.matches(|key| cluster.metadata.labels.get(key).map(String::as_str)));
        match self.params.name.as_str() {
            "" => respond(&List::new("FleetClusterList", all)),
            name => respond(all.iter().find(|it| it.metadata.name == name).ok_or_else(|| no_cluster(name))?),
        }
    }

    async fn status(&self) -> Answer {
        let (_slot, context, live) = (self.slot()?, &self.context, self.context.live().await?);
        let mut census = Census::take(&live.log, context.services).await?;
        let lens = context.lens(&self.caller, &live.store, "").await?;
        if !lens.sight.is_unrestricted {
            for report in &mut census.reports {
                report.problems.truncate(1);
                report.problems.fill(OPERATORS_ONLY.into());
                for service in &mut report.services {
                    let keys: Vec<_> = service.failures.iter().map(withholding::key_of).collect();
                    let sight = context.access.sight(&self.caller, Vec::from_iter(&keys)).await?;
                    service.failures.retain(|failure| sight.sees(&withholding::key_of(failure)));
                    service.failing = service.failures.len();
                }
            }
        }
        let clusters = live.store.clusters.values().map(|cluster| Cluster::clone(cluster)).collect();
        let mut status = Status::of(&census, context.services, clusters, lens.tally());
        for replica in status.services.iter_mut().flat_map(|service| &mut service.replicas) {
            replica.keys.take_if(|_| !lens.sight.is_unrestricted);
        }
        respond(&status)
    }

    async fn leftovers(&self) -> Answer {
        let (_slot, context, store) = (self.slot()?, &self.context, self.context.store().await?);
        let (filter, after) = (self.params.filter()?, self.params.text("continue").unwrap_or_default());
        if let Some(name) = filter.cluster.as_ref().filter(|name| !store.clusters.contains_key(*name)) {
            return Err(no_cluster(name));
        }
        let is_wanted = |name: &str| name > after && filter.cluster.as_ref().is_none_or(|only| only == name);
        let mut clusters: Vec<_> = store.clusters.values().filter(|it| is_wanted(&it.metadata.name)).cloned().collect();
        let mut list = List::<Leftover>::new("LeftoverList", Vec::new());
        if clusters.len() > MEMBERS_IN_A_PAGE {
            clusters.truncate(MEMBERS_IN_A_PAGE);
            list.metadata.r#continue.extend(clusters.last().map(|last| last.metadata.name.as_str()));
        }
        let mut searches = Vec::new();
        for cluster in &clusters {
            let search = async {
                clusters::ensure_reachable(cluster)?;
                anyhow::ensure!(!cluster.is_lost(), "it is not ready");
                leftovers::find(&context.hub, &context.members.api(cluster).await?, cluster, &filter.namespace).await
            };
            searches.push(tokio::time::timeout(LEFTOVERS_DEADLINE, search.boxed()));
        }
        for (cluster, found) in clusters.iter().zip(join_all(searches).await) {
            match found.map_err(anyhow::Error::from).flatten() {
                Ok(found) => list.items.extend(found),
                Err(error) => list.warnings.push(format!("{}: {error:#}", cluster.metadata.name)),
            }
        }
        let keys: Vec<_> = list.items.iter().map(|it| it.target().identity()).collect();
        let sight = context.access.sight(&self.caller, Vec::from_iter(&keys)).await?;
        list.items.retain(|it| {
            sight.sees(&it.target().identity())
                && filter.labels.matches(|key| it.metadata.labels.get(key).map(String::as_str))
        });
        respond(&list)
    }
}

fn no_cluster(name: &str) -> Failure {
    Failure::not_found(format!("the fleet has no cluster {name:?}"))
}

fn propagated<'a>(store: &'a Store, key: &Reference) -> Result<&'a Stored, Failure> {
    let absent = || format!("{:?} is not propagated; `fleetwake explain` says why", key_title(key));
    store.apps.get(&id_of(key)).ok_or_else(|| Failure::not_found(absent()))
}

/// A propagated workload, and the clusters that hold a copy of it.
fn placed(store: &Store, key: &Reference, only: Option<&str>) -> Result<(Target, Vec<Arc<Cluster>>), Failure> {
    let row = &propagated(store, key)?.row;
    let copies = row.copies.iter().filter(|copy| only.is_none_or(|only| only == copy.cluster));
    let clusters: Vec<_> = copies.filter_map(|copy| store.clusters.get(&copy.cluster).cloned()).collect();
    if let Some(only) = only.filter(|_| clusters.is_empty()) {
        return Err(Failure::not_found(format!("{:?} has no copy on {only:?}", key_title(key))));
    }
    Ok((Target::hub(Kind::new(&row.api_version, &key.kind), &key.namespace, &key.name), clusters))
}
