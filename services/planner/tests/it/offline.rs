use fleetwake_json::Value;
use fleetwake_planner::{Options, Plan};

use crate::fixture::*;

#[test]
fn table_says_what_goes_where_and_what_nobody_claims() {
    let divided = policy("apps/v1", "Deployment", "{replicaScheduling: {replicaSchedulingType: Divided}}");
    let expected = "\
OBJECT                  POLICY  CLUSTERS     WHY
Deployment default/web  place   one=2 two=2  divided evenly

1 object in 2 Works on 2 clusters.

Not claimed by any policy:
  Secret default/login: no propagation policy selects it
";
    let plan = plan(&[CLUSTERS, WEB, SECRET, &divided]);
    assert_eq!(text(&plan), expected);
    assert!(plan.failures().is_empty() && !plan.has_changes());
}

#[test]
fn table_names_the_overrides_that_apply() {
    let tag = "{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {name: canary}, \
               spec: {overrideRules: [{overriders: {imageOverrider: [{component: Tag, operator: replace, value: '2'}]}}]}}";
    assert_has(&text(&plan(&[CLUSTERS, WEB, tag, &policy("apps/v1", "Deployment", "{}")])), "overridden by canary");
}

#[test]
fn workload_that_fits_nowhere_is_a_failure_with_its_reason() {
    let plan = plan(&[CLUSTERS, WEB, &policy("apps/v1", "Deployment", "{clusterAffinity: {clusterNames: [three]}}")]);
    assert!(!plan.failures().is_empty());
    assert_has(&text(&plan), "Failures:\n  Deployment default/web: NoClusterFit");
}

#[test]
fn job_breaks_ties_for_replicas_and_completions_the_same_way() {
    let third =
        "{apiVersion: cluster.karmada.io/v1alpha1, kind: Cluster, metadata: {name: zed}, spec: {syncMode: Push}}";
    let divided = policy("batch/v1", "Job", "{replicaScheduling: {replicaSchedulingType: Divided}}");
    for (name, parallelism, completions) in
        [("a", "one=2 two=1 zed=1", "one=3 two=2 zed=1"), ("d", "one=1 two=1 zed=2", "one=1 two=2 zed=3")]
    {
        let spec = "{parallelism: 4, completions: 6, template: {spec: {containers: [{name: app, image: app}]}}}";
        let job = format!("{{apiVersion: batch/v1, kind: Job, metadata: {{name: {name}}}, spec: {spec}}}");
        let plan = plan(&[CLUSTERS, third, &job, &divided]);
        assert_eq!(field_by_cluster(&plan, "Job", "/spec/parallelism"), parallelism);
        assert_eq!(field_by_cluster(&plan, "Job", "/spec/completions"), completions);
    }
}

#[test]
fn handwritten_files_get_the_servers_defaults() {
    let documents = [CLUSTERS, &WEB.replace("replicas: 4", ""), &policy("apps/v1", "Deployment", "{}")];
    let plan = Plan::offline(input(&documents), Options { namespace: "shop".into(), ..Options::default() }).unwrap();
    assert_eq!(field_by_cluster(&plan, "Deployment", "/spec/replicas"), "one=1 two=1");
    assert_eq!(field_by_cluster(&plan, "Deployment", "/metadata/namespace"), "one=shop two=shop");
}

#[test]
fn assumptions_and_likely_mistakes_are_said() {
    let packed = policy("apps/v1", "Deployment", "{replicaScheduling: {replicaDivisionPreference: Aggregated}}");
    for (documents, note) in [
        (&[CLUSTERS, WEB][..], "taken to be ready and to serve every kind: one, two."),
        (&[WEB], "The files have no Cluster"),
        (&[CLUSTERS, WEB, &packed], "status.resourceSummary.allocatable"),
        (&[CLUSTERS, &packed], "These policies claim nothing: PropagationPolicy default/place."),
        (&["{apiVersion: example.com/v1, kind: Thing, metadata: {name: a}}"], "Thing is taken to be namespaced"),
        (
            &["{apiVersion: autoscaling.karmada.io/v1alpha1, kind: FederatedHPA, metadata: {name: a}}"],
            "does not act on",
        ),
    ] {
        assert_has(&plan(documents).notes().collect::<String>(), note);
    }
}

#[test]
fn custom_kind_without_its_crd_gets_the_namespace_unless_a_server_stored_it_without() {
    let everywhere = policy("example.com/v1", "Thing", "{}").replace("PropagationPolicy", "ClusterPropagationPolicy");
    for (metadata, namespace) in [("{name: a}", Some("default")), ("{name: a, resourceVersion: '7'}", None)] {
        let thing = format!("{{apiVersion: example.com/v1, kind: Thing, metadata: {metadata}}}");
        let copy = &copies(&plan(&[CLUSTERS, &thing, &everywhere]), "Thing")["one"];
        assert_eq!(copy["metadata"]["namespace"].as_str(), namespace);
    }
}

#[test]
fn selector_that_can_never_match_gets_a_note_with_the_nearest_kind() {
    for (api_version, kind, cause) in [
        ("v1", "configmap", Some("the nearest kind is v1 ConfigMap")),
        ("v1", "Deployment", Some("the nearest kind is apps/v1 Deployment")),
        ("apps/v1", "Deployments", Some("the nearest kind is apps/v1 Deployment")),
        ("apps/v1beta1", "Deployment", Some("is not served as")),
        ("v1", "'*'", Some("without wildcards")),
        ("rbac.authorization.k8s.io/v1", "ClusterRole", Some("only a cluster-wide policy")),
        ("v1", "LimitRange", None),
        ("policy/v1", "PodDisruptionBudget", None),
        ("serving.knative.dev/v1", "Service", None),
    ] {
        let notes: String = plan(&[CLUSTERS, &policy(api_version, kind, "{}")]).notes().collect();
        assert_eq!(notes.contains("can never match"), cause.is_some(), "{kind}: {notes}");
        assert_has(&notes, cause.unwrap_or_default());
    }
}

#[test]
fn selector_of_another_version_takes_the_object_to_be_the_same() {
    let thing = "{apiVersion: example.com/v2, kind: Thing, metadata: {name: a}, spec: {size: 3}}";
    let plan = plan(&[CLUSTERS, thing, &policy("example.com/v1", "Thing", "{}")]);
    assert_eq!(field_by_cluster(&plan, "Thing", "/apiVersion"), "one=example.com/v1 two=example.com/v1");
    assert_eq!(field_by_cluster(&plan, "Thing", "/spec/size"), "one=3 two=3");
}

#[test]
fn misspelt_cluster_name_gets_a_note() {
    let listed = policy("apps/v1", "Deployment", "{clusterAffinity: {clusterNames: [one, tow]}}");
    let weights = "{replicaScheduling: {weightPreference: {staticWeightList: \
                   [{targetCluster: {clusterNames: [tow]}, weight: 1}]}}}";
    let weighted = policy("apps/v1", "Deployment", weights);
    let tuned = "{apiVersion: policy.karmada.io/v1alpha1, kind: OverridePolicy, metadata: {name: place}, \
                 spec: {overrideRules: [{targetCluster: {exclude: [tow]}, overriders: {}}]}}";
    for document in [listed.as_str(), weighted.as_str(), tuned] {
        let notes: String = plan(&[CLUSTERS, WEB, document]).notes().collect();
        assert_has(&notes, "Policies name Clusters that the files lack: tow in ");
        assert_has(&notes, "Policy default/place (did you mean \"two\"?).");
    }
    let notes: String = plan(&[CLUSTERS, WEB, &listed.replace("tow", "two")]).notes().collect();
    assert!(!notes.contains("Policies name Clusters"), "{notes}");
}

#[test]
fn yaml_and_json_are_the_same_list() {
    let tricky = "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}, \
                  data: {'on': 'yes', a: '0644', b: '1e3', c: '', d: \"x\\n y\\n\\n\", e: '1_000'}}";
    for documents in [&[CLUSTERS, tricky, &policy("v1", "ConfigMap", "{}")][..], &[CLUSTERS]] {
        let (plan, mut yaml) = (plan(documents), Vec::new());
        plan.write_yaml(&mut yaml).unwrap();
        let options = serde_saphyr::options! { legacy_octal_numbers: true };
        let read: Value = serde_saphyr::from_slice_with_options(&yaml, options).unwrap();
        assert_eq!(read, serde_json::from_str::<Value>(&json(&plan)).unwrap());
    }
}

#[test]
fn secret_is_whole_in_the_list_and_absent_from_the_text() {
    let (plan, mut explained) = (plan(&[CLUSTERS, SECRET, &policy("v1", "Secret", "{}")]), Vec::new());
    assert_eq!(field_by_cluster(&plan, "Secret", "/data/password"), "one=aHVudGVyMg== two=aHVudGVyMg==");
    plan.write_text(&mut explained, true).unwrap();
    let explained = String::from_utf8(explained).unwrap();
    assert_has(&explained, "scheduler: ");
    assert!(!explained.contains("hunter2") && !explained.contains("aHVudGVyMg"));
}

#[test]
fn names_cannot_drive_the_terminal() {
    let role = r#"{apiVersion: rbac.authorization.k8s.io/v1, kind: Role, metadata: {name: "a\e[2J\nb\u202e"}}"#;
    let placed = plan(&[CLUSTERS, role, &policy("rbac.authorization.k8s.io/v1", "Role", "{}")]);
    for text in [text(&placed), text(&plan(&[role])), refusal(&role.replace("}}", "}, rules: 1}"))] {
        assert_has(&text, r"a\u{1b}[2J\nb\u{202e}");
    }
}

#[test]
fn workload_that_fits_nowhere_gets_a_note_on_which_constraint_left_how_many_nodes() {
    let declaring = |name: &str, groups: &str| {
        CLUSTERS
            .split("---")
            .next()
            .unwrap()
            .replace("name: one", &format!("name: {name}, annotations: {{fleetwake.io/node-groups: '{groups}'}}"))
    };
    let one = declaring(
        "one",
        r#"[{"maxNodes": 3, "allocatable": {"pods": 1}, "labels": {"disk": "ssd"}}, {"maxNodes": 9, "allocatable": {}}]"#,
    );
    let web = WEB.replace("{spec: {", "{spec: {nodeSelector: {disk: ssd}, ");
    let packed = policy("apps/v1", "Deployment", "{replicaScheduling: {replicaDivisionPreference: Aggregated}}");
    let notes: String = plan(&[&one, &declaring("two", r#"[{"nodes": 3}]"#), &web, &packed]).notes().collect();
    assert_has(&notes, "of 12 declared nodes, the nodeSelector leaves 3, with capacity for 3");
    assert_has(&notes, "The node groups of the Cluster two are ignored: unknown field `nodes`");
}
