//! Follows the parts of `docs/guides/first-fleet.md` that need no container.

use std::{env, fs, os::unix::fs::symlink};

use fleetwake_json::json;
use fleetwake_sandbox::{Tool, Workdir, object};
use tokio::{process::Command, time::timeout};

use super::{in_repository, tutorial::steps};
use crate::rig::{PATIENCE, Rig};

const BOTH: [&str; 2] = ["member1", "member2"];

/// An app in the shape of the guide's, with the labels that Flux adds. Its autoscaler sets the replicas.
const SYNCED: &str = "
{apiVersion: apps/v1, kind: Deployment, metadata: METADATA, spec: {
  selector: {matchLabels: {app: podinfo}},
  template: {metadata: {labels: {app: podinfo}}, spec: {containers: [{name: app, image: 'app:1'}]}}}}
---
{apiVersion: v1, kind: Service, metadata: METADATA, spec: {selector: {app: podinfo}, ports: [{port: 9898}]}}
---
{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: METADATA, spec: {
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: podinfo}, minReplicas: 2, maxReplicas: 4}}
";

/// The blocks of commands under a heading.
fn commands(heading: &str) -> Vec<String> {
    let page = fs::read_to_string(in_repository("docs/guides/first-fleet.md")).unwrap();
    let section = page.split("\n## ").find(|section| section.starts_with(heading)).unwrap();
    steps(section).into_iter().map(|(commands, _)| commands.to_owned()).collect()
}

async fn run(rig: &Rig, script: &str) {
    let home = Workdir::new().unwrap();
    for (tool, program) in Tool::locate_all(&[Tool::Helm, Tool::Kubectl]).await.unwrap() {
        symlink(program, home.path().join(tool.name())).unwrap();
    }
    for member in &rig.fleet.members {
        symlink(member.kubeconfig(), home.path().join(format!("{}.kubeconfig", member.name))).unwrap();
    }
    let mut shell = Command::new("sh");
    shell.args(["-ec", script]).current_dir(home.path()).env("KUBECONFIG", rig.fleet.hub().kubeconfig());
    shell.env("PATH", format!("{}:{}", home.path().display(), env::var("PATH").unwrap()));
    shell.env("HOME", home.path()).env("TMPDIR", home.path()).kill_on_drop(true);
    let output = timeout(PATIENCE, shell.output()).await.unwrap().unwrap();
    assert!(output.status.success(), "{script}\n{output:?}");
}

#[tokio::test]
async fn helm_release_and_what_flux_would_apply_run_on_two_members() {
    let rig = Rig::start().await;
    let _engine = rig.run_all().await;
    run(&rig, &commands("Release a Helm chart").concat()).await;
    for (api_version, kind) in [("apps/v1", "Deployment"), ("v1", "Service"), ("v1", "ServiceAccount")] {
        rig.placed(&object(api_version, kind, "shop", "shop"), &BOTH).await;
    }

    // Flux's controllers need containers, so kubectl sends their requests: apply, wait, look for drift, and prune.
    run(&rig, &commands("Sync a Flux Kustomization")[0]).await;
    let labels =
        json!({"kustomize.toolkit.fluxcd.io/name": "podinfo", "kustomize.toolkit.fluxcd.io/namespace": "fleetwake"});
    let objects =
        SYNCED.replace("METADATA", &json!({"name": "podinfo", "namespace": "podinfo", "labels": labels}).to_string());
    let as_flux = |verb| {
        format!("kubectl {verb} --server-side --field-manager kustomize-controller -f - <<'YAML'\n---{objects}YAML")
    };
    run(&rig, &as_flux("apply")).await;
    let synced = [("apps/v1", "Deployment"), ("v1", "Service"), ("autoscaling/v2", "HorizontalPodAutoscaler")];
    let [deployment, service, autoscaler] =
        synced.map(|(api_version, kind)| object(api_version, kind, "podinfo", "podinfo"));
    let copies = rig.placed(&deployment, &BOTH).await;
    rig.placed(&autoscaler, &BOTH).await;
    rig.placed(&service, &BOTH).await;
    run(&rig, "kubectl rollout status -n podinfo deployment/podinfo").await;
    run(&rig, &as_flux("diff")).await;
    rig.hub().delete(&service).await.unwrap();
    rig.placed(&service, &[]).await;
    assert_eq!(rig.placed(&deployment, &BOTH).await, copies);
}
