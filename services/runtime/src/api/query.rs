//! Answering a decision's questions that no plain read of one object answers.

use std::collections::BTreeMap;

use fleetwake_events::{Cause, Query, Target, redaction};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Kind,
    json::{self, Untyped},
    keys::FIELD_MANAGER,
};
use futures::{StreamExt, TryStreamExt, stream};
use http::{Method, header};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};

use super::{
    Api, DEADLINE, Error, JSON, ListParams, Resource, VIEW_GROUP, discovery::definition_path, follow::PAGE_SIZE,
};

/// An aggregated API may know only plain JSON.
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1";
/// Requests of one query that are in flight at once.
const FAN_OUT: usize = 8;

impl Api {
    /// `None` if the server refuses the question, or a part of it.
    pub(super) async fn answer(&self, target: &Target, query: &Query) -> Result<Option<Value>, Error> {
        let answer = async {
            let served = || self.served(&target.kind);
            match query {
                Query::List => self.items(&served().await?, &target.namespace, None).await.map(Value::from),
                Query::Matching(labels) => {
                    self.items(&served().await?, &target.namespace, Some(labels)).await.map(Value::from)
                }
                Query::Outlines => self.outlines(target).await.map(Value::from),
                Query::WouldPatch(patch) => {
                    let path = served().await?.object_path(&target.namespace, &target.name)?;
                    self.would_take(Method::PATCH, &path, "application/merge-patch+json", patch).await
                }
                Query::Authorship => {
                    let path = served().await?.object_path(&target.namespace, &target.name)?;
                    self.read(&path).await.map(|object| Value::Array(vec![object]))
                }
                Query::Uninstalling => self.is_uninstalling(&target.kind).await.map(Value::from),
                Query::Prometheus(_) => Ok(fleetwake_json::json!({"error": "only the renderer asks Prometheus"})),
                Query::Webhook(call) => Ok(super::webhook::Caller::default().call(call).await),
                Query::Contents => self.contents(&target.namespace).await,
                Query::WouldCreate(object) => {
                    let path = served().await?.collection_path(&target.namespace);
                    match self.would_take(Method::POST, &path, JSON, object).await {
                        // The server checks the quota and then the name last of all, and the existing object can fail
                        // both.
                        Err(Error::Conflict(_)) => Ok(true.into()),
                        Err(Error::Refused { causes, .. })
                            if causes.iter().any(|cause| cause.reason == Cause::QUOTA_EXCEEDED) =>
                        {
                            Ok(true.into())
                        }
                        answer => answer,
                    }
                }
            }
        };
        match answer.await {
            Err(error @ Error::Refused { code, .. }) if *query == Query::Outlines && code != 403 => Err(error),
            Err(Error::Refused { .. } | Error::Missing(_) | Error::Conflict(_)) => Ok(None),
            answer => answer.map(Some),
        }
    }

    async fn is_uninstalling(&self, kind: &Kind) -> Result<bool, Error> {
        let Some(resource) = self.resource(kind).await? else { return Ok(true) };
        match self.read_as::<Value>(&definition_path(&resource.plural, kind), METADATA).await {
            // On Karmada's control plane, an aggregated API serves Clusters.
            Err(Error::Missing(_)) => Ok(self.rediscover(kind).await?.is_none()),
            definition => Ok(definition?.is_terminating()),
        }
    }

    async fn outlines(&self, Target { kind, namespace, .. }: &Target) -> Result<Vec<Value>, Error> {
        let listed = async {
            // Discovery is read afresh, since a version that was served a while ago would now fail for ever.
            let served = match self.rediscover(kind).await? {
                None => self.preferred(kind).await?,
                served => served,
            };
            let Some(resource) = served else { return Ok(Vec::new()) };
            self.items(&resource, namespace, Some("")).await
        };
        listed.await.map_err(of_an_extension)
    }

    async fn would_take(&self, method: Method, path: &str, media: &str, body: &str) -> Result<Value, Error> {
        let path = format!("{path}?dryRun=All&fieldManager={FIELD_MANAGER}&fieldValidation=Strict");
        self.exchange(method, &path, (header::CONTENT_TYPE, media), body.into(), DEADLINE).await.map(|_| true.into())
    }

    /// The objects in a namespace. With a label selector, only the outlines of those that match it.
    async fn items(&self, resource: &Resource, namespace: &str, labels: Option<&str>) -> Result<Vec<Value>, Error> {
        let (mut all, collection) = (Vec::new(), kube::core::Request::new(resource.collection_path(namespace)));
        let mut params = ListParams::default().labels(labels.unwrap_or_default()).limit(PAGE_SIZE);
        loop {
            let path = collection.list(&params)?.uri().to_string();
            let mut page: Value = self.read_as(&path, if labels.is_some() { METADATA_LIST } else { JSON }).await?;
            for item in page.get_mut("items").and_then(Value::as_array_mut).into_iter().flatten() {
                json::set(item, &["apiVersion"], &*resource.kind.api_version);
                json::set(item, &["kind"], &*resource.kind.kind);
                all.push(if labels.is_some() { redaction::outline(item) } else { item.take() });
            }
            match page.meta("continue") {
                "" => return Ok(all),
                next => params = params.continue_token(next),
            }
        }
    }

    async fn contents(&self, namespace: &str) -> Result<Value, Error> {
        let groups: APIGroupList = self.read("/apis").await?;
        let versions =
            groups.groups.into_iter().filter(|group| group.name != VIEW_GROUP).flat_map(|group| group.versions);
        let mut roots = vec!["/api/v1".to_owned()];
        roots.extend(versions.map(|version| format!("/apis/{}", version.group_version)));
        let listed = async {
            let discovered = stream::iter(roots).map(|root| async move { self.read::<APIResourceList>(&root).await });
            let kinds = stored_in_namespaces(discovered.buffered(FAN_OUT).try_collect().await?);
            let lists = stream::iter(kinds).map(|kind| async move { self.items(&kind, namespace, Some("")).await });
            lists.buffered(FAN_OUT).try_concat().await
        };
        listed.await.map(Value::from).map_err(of_an_extension)
    }
}

/// Takes silence for that of an aggregated API or a conversion webhook, so that the server does not count as down.
fn of_an_extension(error: Error) -> Error {
    match error {
        Error::Unreachable(message) => Error::refused(503, message),
        other => other,
    }
}

/// The kinds that deleting a namespace would empty, each in the first version that serves it.
fn stored_in_namespaces(lists: Vec<APIResourceList>) -> Vec<Resource> {
    let mut found = BTreeMap::new();
    for list in lists {
        for served in &list.resources {
            let can = |verb: &str| served.verbs.iter().any(|known| known == verb);
            let kind = Kind::new(&list.group_version, &served.kind);
            let is_event = served.kind == "Event" && matches!(kind.group(), "" | "events.k8s.io");
            if served.namespaced && can("list") && can("delete") && !is_event {
                let resource = || Resource::of(&list.group_version, served, &list);
                found.entry((kind.group().to_owned(), served.name.clone())).or_insert_with(resource);
            }
        }
    }
    found.into_values().collect()
}
