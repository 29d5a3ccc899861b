//! All that needs no server. `services/fleetwake/tests/it/api.rs` has the rest.

mod apps;
mod console;

use std::time::Duration;

use fleetwake_json::{Value, json};
use fleetwake_schemas::{Cluster, Reference, names};
use futures::{TryStreamExt, stream};

use crate::{client, failure::Failure, leftovers, model, pods, registration::Address, remedies, selector, server};

#[test]
fn label_selectors_mean_what_they_do_in_kubectl() {
    let label = |key: &str| [("app", "web"), ("tier", "a")].into_iter().find(|it| it.0 == key).map(|it| it.1);
    for (text, matches) in [
        ("", Some(true)),
        ("app=web, tier==a", Some(true)),
        ("app!=web", Some(false)),
        ("other!=x,!other,app", Some(true)),
        ("tier in (a, b),app notin (db)", Some(true)),
        ("tier notin (a,b)", Some(false)),
        ("app=web,", None),
        ("app=we b", None),
        ("tier within (a)", None),
        ("tier in (a", None),
    ] {
        assert_eq!(selector::parse(text).ok().map(|selector| selector.matches(label)), matches, "{text}");
    }
}

#[test]
fn an_apps_name_leads_back_to_its_template_and_to_no_other_path() {
    for (api_version, kind, name) in
        [("apps/v1", "Deployment", "web.v2"), ("v1", "ConfigMap", "a"), ("a.b.io/v1", "Role", "system:x")]
    {
        let key = Reference::new(api_version, kind, "shop", name);
        assert_eq!(model::parse_app_name("shop", &model::app_name(&key)), Some(key));
    }
    for name in ["web", ":web", "Deployment:", "Secret:../x", "*:web", "Secret.*:web"] {
        assert_eq!(model::parse_app_name("shop", name), None, "{name}");
    }
}

#[test]
fn an_address_is_a_host_or_a_service_with_a_port() {
    assert_eq!("10.0.0.1:8443".parse::<Address>().unwrap(), Address::Host { host: "10.0.0.1".into(), port: 8443 });
    assert_eq!(
        "a/b:1".parse::<Address>().unwrap(),
        Address::Service { namespace: "a".into(), name: "b".into(), port: 1 }
    );
    for text in ["host", "host:0", ":80", "https://host:80", "a/b/c:80"] {
        assert!(text.parse::<Address>().is_err(), "{text}");
    }
}

#[test]
fn a_leftover_is_a_copy_without_a_work_or_with_a_kept_one() {
    let copy = |name: &str, mut metadata: Value| {
        (metadata["name"], metadata["annotations"]) =
            (name.into(), json!({"work.karmada.io/name": format!("{name}-work")}));
        json!({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata})
    };
    let owners = json!([{"apiVersion": "v1", "kind": "X", "name": "x", "controller": true}]);
    let mut copies = ["used", "kept", "awaited", "lost"].map(|name| copy(name, json!({}))).to_vec();
    copies.extend([
        copy("derived", json!({"ownerReferences": owners})),
        copy("going", json!({"deletionTimestamp": "2026-01-01T00:00:00Z"})),
    ]);
    // The second mark is from before a forced unjoin.
    for (name, cluster_uid) in [("marked", "uid"), ("stale", "old-uid")] {
        let mut marked = copy(name, json!({}));
        marked["metadata"]["annotations"]["fleetwake.io/awaits-work"] = cluster_uid.into();
        copies.push(marked);
    }
    let mut cluster = Cluster::default();
    cluster.metadata.uid = "uid".into();
    let work = |name: &str, annotations: Value| json!({"metadata": {"name": name, "annotations": annotations}});
    let works = [
        work("used-work", json!({})),
        work("kept-work", json!({"fleetwake.io/kept": "true"})),
        work("stand-in-1", json!({"fleetwake.io/stand-in-for": "awaited-work"})),
    ];
    let found = leftovers::unaccounted(&cluster, &copies, &works);
    let found: Vec<_> = found.iter().map(|it| (it.object.name.as_str(), it.reason.code.as_str())).collect();
    assert_eq!(found, [("kept", "DataKept"), ("lost", "NoWork"), ("stale", "NoWork")]);
}

#[test]
fn a_claim_is_left_over_only_if_a_propagated_stateful_set_made_it_and_has_left() {
    let set = json!({
        "apiVersion": "apps/v1", "kind": "StatefulSet",
        "metadata": {"namespace": "shop", "name": "my-db", "annotations": {"propagationpolicy.karmada.io/name": "db"}},
        "spec": {"selector": {"matchLabels": {"app": "db"}}, "volumeClaimTemplates": [{"metadata": {"name": "wal-log"}}]},
    });
    let mut unclaimed = set.clone();
    unclaimed["metadata"]["annotations"] = json!({});
    let work = [json!({"metadata": {"name": names::work_names(&Reference::of(&set))[0]}})];
    for (set, name, app, works, has_left) in [
        (&set, "wal-log-my-db-12", "db", &[][..], true),
        (&set, "wal-log-my-db-12", "db", &work[..], false),
        (&set, "wal-log-my-db-12", "other", &[][..], false),
        (&set, "wal-log-my-db-backup", "db", &[][..], false),
        (&set, "data-my-db-0", "db", &[][..], false),
        (&unclaimed, "wal-log-my-db-12", "db", &[][..], false),
    ] {
        let claim = json!({"metadata": {"name": name, "labels": {"app": app}}});
        assert_eq!(leftovers::claims::has_left(set, &claim, works), has_left, "{name} {app}");
    }
}

#[test]
fn a_pods_status_is_its_first_trouble() {
    let waiting = |reason: &str| json!([{"state": {"waiting": {"reason": reason}}}]);
    for (status, expected) in [
        (json!({"phase": "Running"}), "Running"),
        (json!({"phase": "Pending", "containerStatuses": waiting("ImagePullBackOff")}), "ImagePullBackOff"),
        (
            json!({"initContainerStatuses": waiting("CrashLoopBackOff"), "containerStatuses": waiting("PodInitializing")}),
            "CrashLoopBackOff",
        ),
        (
            json!({"containerStatuses": [{"state": {"terminated": {"exitCode": 137, "reason": "OOMKilled"}}}]}),
            "OOMKilled",
        ),
        (json!({"phase": "Succeeded", "containerStatuses": [{"state": {"terminated": {"exitCode": 0}}}]}), "Completed"),
        (json!({"phase": "Pending", "conditions": [{"type": "PodScheduled", "status": "False"}]}), "FailedScheduling"),
        (json!({"phase": "Failed", "reason": "Evicted"}), "Evicted"),
    ] {
        assert_eq!(pods::describe("member1", &json!({"status": status})).status, expected);
    }
}

#[test]
fn remedies_are_plain_text() {
    assert_eq!(remedies::of(&"Kept".into()).unwrap(), "To remove it, delete the template, or see apps with data.");
}

#[tokio::test(start_paused = true)]
async fn a_quiet_stream_stays_open_and_a_dead_one_fails() {
    let quiet = server::respond(server::Slots::default().take("user").unwrap(), |lines| async move {
        tokio::time::sleep(Duration::from_secs(3600)).await;
        lines.send("at last").await.map_err(|_| Failure::unavailable("unread"))
    });
    let chunks = quiet.into_body().into_data_stream().map_err(|_| Failure::unavailable("broken"));
    let chunks: Vec<_> = client::until_silent(chunks).try_collect().await.unwrap();
    assert_eq!(String::from_utf8(chunks.concat()).unwrap().trim(), "\"at last\"");

    let dead = client::until_silent(stream::pending::<Result<(), Failure>>()).try_collect::<Vec<_>>().await;
    assert_eq!(dead, Err(Failure::unavailable("the hub has gone silent")));
}

#[test]
fn one_user_at_the_limit_of_streams_holds_up_no_other() {
    let slots = server::Slots::default();
    let mut held: Vec<_> = std::iter::from_fn(|| slots.take("greedy").ok()).take(1000).collect();
    assert_eq!((held.len(), slots.take("other").is_ok()), (32, true));
    held.pop();
    assert!(slots.take("greedy").is_ok());
    held.clear();
    assert_eq!(slots.in_use(), 0);
}

#[test]
fn every_reference_of_the_openapi_document_resolves() {
    let document = server::document();
    let text = document.to_string();
    let references: Vec<_> = text.split("\"$ref\":\"#").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert!(references.len() > 20);
    assert_eq!(references.into_iter().find(|pointer| document.pointer(pointer).is_none()), None);
}
