use std::fs;

use fleetwake_json::{Value, json};
use fleetwake_planner::{Input, Options, Plan};

use crate::fixture::*;

fn plan_of(bytes: &[u8]) -> String {
    let mut input = Input::default();
    input.read("app.yaml", bytes).unwrap();
    json(&Plan::offline(input, Options::default()).unwrap())
}

#[test]
fn file_gives_the_same_plan_however_it_was_saved() {
    let clean = [CLUSTERS, WEB, &policy("apps/v1", "Deployment", "{}")].join("\n---\n");
    let objects: Vec<Value> = serde_saphyr::from_multiple(&clean).unwrap();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
    let reversed: Vec<_> = objects.iter().rev().map(Value::to_string).collect();
    let expected = plan_of(clean.as_bytes());
    assert_has(&expected, "karmada-es-two");
    for (form, bytes) in [
        ("CRLF and BOM", format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes()),
        ("UTF-16", format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("empty documents", format!("---\n# only a comment\n---\n{clean}\n...\n---\n").into_bytes()),
        ("a List", list.to_string().into_bytes()),
        ("a List with tabs", format!("{list:#}").replace("  ", "\t").into_bytes()),
        ("an array", Value::from(objects).to_string().into_bytes()),
        ("another order", reversed.join("\n---\n").into_bytes()),
        ("everything twice", format!("{clean}\n---\n{clean}").into_bytes()),
        ("a repeated key", clean.replace("replicas: 4", "replicas: 9\n  replicas: 4").into_bytes()),
        (
            "a repeated map",
            clean.replace("{name: web}", "{name: old, labels: {a: b}}\nmetadata: {name: web}").into_bytes(),
        ),
        ("a merge key", clean.replace("{name: web}", "{<<: &id {name: web}}").into_bytes()),
    ] {
        assert_eq!(plan_of(&bytes), expected, "{form}");
    }
}

#[test]
fn large_file_is_read_whole_and_its_errors_keep_their_place() {
    let padding = format!("# {}\n", "é".repeat(300_000));
    let large = |last: &str| [CLUSTERS, &padding, WEB, &padding, &padding, last].join("\n---\n");
    let rule = policy("apps/v1", "Deployment", "{}");
    assert_eq!(plan_of(large(&rule).as_bytes()), plan_of([CLUSTERS, WEB, &rule].join("\n---\n").as_bytes()));

    let error = |text: &str| Input::default().read("app.yaml", text.as_bytes()).unwrap_err().to_string();
    let broken = large("a: b: c");
    assert_eq!(error(&broken), error(&broken.replace('é', "")));
}

#[test]
fn items_of_a_typed_list_get_its_kind() {
    let list = "{apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: a}, data: {k: v}}]}";
    let plan = plan(&[CLUSTERS, list, &policy("v1", "ConfigMap", "{}")]);
    assert_eq!(field_by_cluster(&plan, "ConfigMap", "/data/k"), "one=v two=v");
}

#[test]
fn scalars_read_as_kubectl_reads_them() {
    let object = r#"
apiVersion: example.com/v1
kind: Thing
metadata: {name: a}
spec:
  values: [yes, Off, "yes", 0644, 0x1F, 1_000, 1e3, 1.50, 12:30, 2024-01-01, 1.2.3, "\ud83d\ude00", 9007199254740993]
  keys: {8080: a, true: b}
"#;
    let spec = &copies(&plan(&[CLUSTERS, object, &policy("example.com/v1", "Thing", "{}")]), "Thing")["one"]["spec"];
    let values = json!([
        true,
        false,
        "yes",
        420,
        31,
        1000,
        1000,
        1.5,
        "12:30",
        "2024-01-01",
        "1.2.3",
        "😀",
        9007199254740993_u64
    ]);
    assert_eq!(*spec, json!({"values": values, "keys": {"8080": "a", "true": "b"}}));
}

#[test]
fn output_of_kubectl_get_is_planned_from_where_it_stands() {
    let placement = "{replicaScheduling: {replicaSchedulingType: Divided}}";
    let stored = WEB.replace(
        "{name: web}",
        "{name: web, namespace: default, uid: u-1, resourceVersion: '77', generation: 3, creationTimestamp: null, \
         managedFields: [{manager: kubectl, fieldsV1: {'f:spec': {}}}]}\nstatus: {readyReplicas: 4}",
    );
    let plan = plan(&[CLUSTERS, &stored, &policy("apps/v1", "Deployment", placement)]);
    assert_eq!(field_by_cluster(&plan, "Deployment", "/spec/replicas"), "one=2 two=2");
    assert!(!json(&plan).contains("managedFields") && !json(&plan).contains("readyReplicas"));
}

#[cfg(unix)]
#[test]
fn folders_are_read_to_any_depth_and_through_loops() {
    let folder = tempfile::tempdir().unwrap();
    let root = folder.path();
    for inner in ["apps/web", ".git"] {
        fs::create_dir_all(root.join(inner)).unwrap();
    }
    fs::write(root.join("clusters.YML"), CLUSTERS).unwrap();
    fs::write(root.join("apps/web/web.yaml"), WEB).unwrap();
    fs::write(root.join("apps/policy.yaml"), policy("apps/v1", "Deployment", "{}")).unwrap();
    fs::write(root.join("README.md"), "not: [yaml").unwrap();
    fs::write(root.join(".git/x.json"), "not: [yaml").unwrap();
    std::os::unix::fs::symlink(root, root.join("apps/loop")).unwrap();
    let plan =
        Plan::offline(Input::from_paths(&[root.into(), root.join("apps")]).unwrap(), Options::default()).unwrap();
    assert_eq!(field_by_cluster(&plan, "Deployment", "/spec/replicas"), "one=4 two=4");
}

#[test]
fn path_without_objects_is_an_error() {
    let folder = tempfile::tempdir().unwrap();
    assert_has(&Input::from_paths(&[folder.path().into()]).unwrap_err().to_string(), "no objects in");
    assert_has(&Input::from_paths(&[folder.path().join("gone.yaml")]).unwrap_err().to_string(), "gone.yaml: ");
}

#[test]
fn input_past_a_limit_is_refused_with_the_limit() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{}, ", n - 1).repeat(9));
    let bomb = format!("a0: &a0 [x]\n{}", (1..12).map(level).collect::<String>());
    assert_has(&refusal(&bomb), "aliases expand");
    let long = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 20), "*a, ".repeat(2000));
    assert_has(&refusal(&long), "aliases expand");
    assert_has(&refusal(&"[".repeat(100_000)), "100 levels");
    assert_has(&refusal(&format!("{}x", "- ".repeat(101))), "100 levels");

    let huge = tempfile::NamedTempFile::new().unwrap();
    huge.as_file().set_len(1 << 30).unwrap();
    assert_has(&Input::from_paths(&[huge.path().into()]).unwrap_err().to_string(), "256 MiB");
}
