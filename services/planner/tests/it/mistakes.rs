use crate::fixture::*;

#[test]
fn mistake_is_named_with_its_field_and_a_suggestion() {
    let good = policy("apps/v1", "Deployment", "{clusterAffinity: {clusterNames: [one]}}");
    let with = |from: &str, to: &str| good.replace(from, to);
    let placed = |placement: &str| policy("apps/v1", "Deployment", placement);
    for (text, expected) in [
        (
            with("clusterNames", "clusterName"),
            r#"spec.placement.clusterAffinity.clusterName: unknown field; did you mean "clusterNames"?"#,
        ),
        (with("resourceSelectors", "resource_selectors"), r#"did you mean "resourceSelectors"?"#),
        (placed("{clusterNames: [one]}"), r#"did you mean "clusterAffinity.clusterNames"?"#),
        (placed("{where: here}"), "the fields here are clusterAffinities"),
        (with("spec:", "spce:"), r#"spce: unknown field; did you mean "spec"?"#),
        (with("metadata", "metdata"), r#"metdata: unknown field; did you mean "metadata"?"#),
        (with("name: place", "name: place, lables: {}"), r#"metadata.lables: unknown field; did you mean "labels"?"#),
        (with("PropagationPolicy", "PropogationPolicy"), r#"kind: unknown kind; did you mean "PropagationPolicy"?"#),
        (with("v1alpha1", "v1"), r#"did you mean "policy.karmada.io/v1alpha1"?"#),
        (with("[one]", "one"), "clusterNames: must be a list, not a string"),
        (with(", kind: Deployment", ""), "spec.resourceSelectors[0].kind: is required"),
        (placed("{replicaScheduling: {replicaSchedulingType: divided}}"), r#"did you mean "Divided"?"#),
        (placed("{spreadConstraints: [{minGroups: 3, maxGroups: 2}]}"), "spec.placement.spreadConstraints[0]"),
        (format!("{good}  priority: 99999999999"), "spec.priority: does not fit"),
        (WEB.replace("replicas", "replica"), r#"spec.replica: unknown field; did you mean "replicas"?"#),
        (WEB.replace("4", "'4'"), "spec.replicas: must be a whole number"),
        (WEB.replace("image", "imgae"), "spec.template.spec.containers[0].imgae: unknown field"),
        (WEB.replace("Deployment", "Deploymnet"), r#"did you mean "Deployment"?"#),
        (WEB.replace("name: web", "name: web, labels: {v: 1.0}"), "metadata.labels.v: must be a string"),
        (WEB.replace("name: web", "generateName: web-"), "metadata.name: is required"),
        (format!("{WEB}---{}", WEB.replace('4', "5")), "is defined differently in app.yaml:2, document 1"),
        (WEB.replace('4', "-4"), "spec.replicas: must be at least 0"),
        (WEB.replace("name: web", "name: web, namespace: My_Team"), "metadata.namespace: must be"),
        (CLUSTERS.replace("kind: Cluster", "kind: ' Cluster '"), "kind: may hold only"),
        (
            CLUSTERS.replace("spec:", "status: {resourceSummary: {allocatable: {memory: 4GB}}}, spec:"),
            "status.resourceSummary.allocatable.memory: must be a quantity",
        ),
        ("kind: {{ .Values.kind }}".to_owned(), "render it first"),
        ("{\"kind\": \"A\"}\n{\"kind\": \"B\"}".to_owned(), "put `---` between objects"),
        ("just words".to_owned(), "must be a map"),
        ("{apiVersion: kustomize.config.k8s.io/v1beta1, kind: Kustomization}".to_owned(), "kubectl kustomize"),
    ] {
        assert_has(&refusal(&text), expected);
    }
}

#[test]
fn every_mistake_is_reported_at_once_with_its_file_line_and_document() {
    let text = [WEB.replace("replicas", "replica"), policy("v1", "Pod", "7")].join("---\n");
    let expected = r#"app.yaml:2, document 1 (Deployment web): spec.replica: unknown field; did you mean "replicas"?
app.yaml:9, document 2 (PropagationPolicy place): spec.placement: must be a map, not a number"#;
    assert_eq!(refusal(&text), expected);
}

#[test]
fn custom_object_is_checked_against_its_crd() {
    let example = include_str!("../../../../examples/custom-resource/workers.yaml");
    assert_has(&refusal(&example.replace("workers: 9", "worker: 9")), r#"did you mean "workers"?"#);
}

#[test]
fn field_that_may_be_newer_than_fleetwake_is_only_noted() {
    let notes: String = plan(&[CLUSTERS, &WEB.replace("replicas: 4", "novelty: 4")]).notes().collect();
    assert_has(&notes, "spec.novelty: unknown here");
}

#[test]
fn file_in_another_encoding_is_refused_with_the_cause() {
    let error = fleetwake_planner::Input::default().read("app.yaml", &b"name: caf\xe9\n"[..]).unwrap_err();
    assert_has(&error.to_string(), "neither UTF-8 nor UTF-16");
}

#[test]
fn error_never_quotes_a_secret() {
    for broken in [
        "data: {password: hunter2!}",
        "stringData: {password: [hunter2]}",
        "stringData: {password: 12e4567}",
        "stringData: {password: 'hunter2",
    ] {
        let message = refusal(&format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: login}}\n{broken}"));
        assert!(!message.contains("hunter2") && !message.contains("12e4567"), "{message}");
    }
}
