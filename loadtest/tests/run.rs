//! The tool as users run it. It needs the `fleetwake` binary, which `cargo test --workspace` builds beside it.

use std::process::Command;

use fleetwake_json::Value;
use fleetwake_sandbox::Workdir;

/// Whether the run passed, and its `results.json`.
fn run(args: &[&str]) -> (bool, Value) {
    let out = Workdir::new().unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_fleetwake-loadtest"));
    let output = command.args(args).arg("--out").arg(out.path()).output().unwrap();
    let json = std::fs::read(out.path().join("results.json"));
    let json = json.unwrap_or_else(|_| panic!("no results: {}", String::from_utf8_lossy(&output.stderr)));
    (output.status.success(), serde_json::from_slice(&json).unwrap())
}

#[test]
fn a_small_simulated_run_passes_its_check_and_is_labelled_as_simulated() {
    let (passed, results) = run(&["simulated", "--bindings=100", "--clusters=5"]);
    assert!(passed, "{}", results["failure"]);
    let scenario = &results["scenarios"][0];
    assert_eq!(scenario["scenario"], "simulated (no real API server)");
    let figures = scenario["figures"].as_array().unwrap();
    let decisions = figures.iter().find(|figure| figure["name"] == "decisions per binding").unwrap();
    assert!(decisions["value"].as_f64().unwrap() >= 2.0, "one places a binding, and one reports that: {decisions}");
}

#[test]
fn a_small_wide_run_propagates_everything_and_writes_nothing_at_rest_or_for_an_unused_label() {
    let (passed, results) = run(&["wide", "--bindings=100", "--wide-clusters=30", "--rest=2"]);
    assert!(passed, "{}", results["failure"]);
    let figures = results["scenarios"][0]["figures"].as_array().unwrap();
    let value = |name: &str| figures.iter().find(|it| it["name"] == name).unwrap()["value"].as_f64().unwrap();
    assert_eq!([value("at rest: writes"), value("whole: new label: writes")], [0.0, 0.0]);
}

#[test]
fn an_engine_that_does_nothing_fails_and_gets_no_figures() {
    let (passed, results) = run(&["simulated", "--bindings=100", "--fleetwake=/usr/bin/true"]);
    assert!(!passed);
    assert!(results["failure"].as_str().unwrap().contains("a process has ended"), "{results}");
    assert_eq!(results["scenarios"], Value::Array(Vec::new()));
}

#[test]
fn a_small_api_run_lists_every_failing_app_and_sees_each_change() {
    let (passed, results) = run(&["api", "--bindings=300", "--clusters=5"]);
    assert!(passed, "{}", results["failure"]);
    let figures = results["scenarios"][0]["figures"].as_array().unwrap();
    assert!(figures.iter().any(|it| it["name"] == "a change reaches get apps -w, slowest" && it["value"].is_number()));
}
