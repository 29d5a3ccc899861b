//! The bundled rules, each from its project's API. `docs/reference/custom-kinds.md` says the same in words.

use fleetwake_json::Value;
use fleetwake_schemas::json::Untyped;

use super::{
    health::{self, has_rolled_out, is_in, is_not_unready, is_ready},
    jvm, path,
    rule::{Need, Part, Pods, Rule},
};
use crate::native::number;

/// What most rules have in common: no pods, and a controller that sets `Ready`.
const PLAIN: Rule = Rule {
    group: "",
    kinds: &[],
    pods: Pods::None,
    group_size: "",
    dates_status: true,
    is_healthy: is_ready,
    runs_to_completion: |_| false,
    owns_claims: |_| false,
    needs: &[],
};
const RUN: Rule = Rule { runs_to_completion: |_| true, ..PLAIN };
/// KubeRay does not write a status in which only the observed generation has changed.
const RAY: Rule = Rule {
    group: "ray.io",
    dates_status: false,
    needs: &[secrets(
        "spec.authOptions.secretName spec.*.authOptions.secretName \
         spec.gcsFaultToleranceOptions.*.valueFrom.secretKeyRef spec.*.gcsFaultToleranceOptions.*.valueFrom.secretKeyRef",
    )],
    ..PLAIN
};
const POD: &str = "spec.template.spec";

const fn need(api_version: &'static str, kinds: &'static [&'static str], at: &'static str) -> Need {
    Need { api_version, kinds, at }
}

const fn secrets(at: &'static str) -> Need {
    need("v1", &["Secret"], at)
}

const fn config_maps(at: &'static str) -> Need {
    need("v1", &["ConfigMap"], at)
}

const fn accounts(at: &'static str) -> Need {
    need("v1", &["ServiceAccount"], at)
}

const fn sources(at: &'static str) -> Need {
    let kinds = &["GitRepository", "HelmRepository", "OCIRepository", "Bucket", "HelmChart"];
    need("source.toolkit.fluxcd.io/v1", kinds, at)
}

const fn part(at: &'static str, name: &'static str, factors: &'static str) -> Part {
    Part { at, name, factors, bounded: |_, count| count, pod: "template.spec" }
}

const fn ray_workers(at: &'static str) -> Part {
    let bounded = |group: &Value, count: i32| {
        let pods = |field: &str| Some(group[field].as_i64()?.saturating_mul(group["numOfHosts"].as_i64().unwrap_or(1)));
        let count = pods("maxReplicas").unwrap_or(i64::MAX).min(count.into()).max(pods("minReplicas").unwrap_or(0));
        if group["suspend"] == true { 0 } else { count.clamp(0, i32::MAX.into()) as i32 }
    };
    Part { bounded, ..part(at, "groupName", "replicas numOfHosts") }
}

/// Whether any of the specs at these paths has claims that go with its StatefulSet.
fn drops_claims(object: &Value, specs: &str) -> bool {
    path::all(object, specs).iter().any(|spec| {
        spec["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
            && !spec["volumeClaimTemplates"].items().is_empty()
    })
}

/// A CloneSet owns its claims, and deletes them also when it is scaled down.
fn kruise_owns_claims(object: &Value) -> bool {
    match object.kind() {
        "CloneSet" => !object["spec"]["volumeClaimTemplates"].items().is_empty(),
        "UnitedDeployment" => {
            path::first(object, "spec.template.cloneSetTemplate.spec.volumeClaimTemplates.*").is_some()
                || drops_claims(object, "spec.template.*.spec")
        }
        _ => false,
    }
}

const ACCOUNT: Need = accounts("spec.serviceAccountName");
const TRIGGERS: Need = need("keda.sh/v1alpha1", &["TriggerAuthentication"], "spec.triggers.*.authenticationRef");

pub(super) static RULES: &[Rule] = &[
    Rule {
        group: "argoproj.io",
        kinds: &["Rollout"],
        pods: Pods::Replicas(POD),
        is_healthy: health::rollout,
        needs: &[
            need("apps/v1", &["Deployment"], "spec.workloadRef"),
            need(
                "v1",
                &["Service"],
                "spec.strategy.canary.canaryService spec.strategy.canary.stableService spec.strategy.canary.pingPong.*Service \
                 spec.strategy.blueGreen.activeService spec.strategy.blueGreen.previewService",
            ),
            need(
                "argoproj.io/v1alpha1",
                &["AnalysisTemplate"],
                "spec.strategy.canary.analysis.templates.* spec.strategy.canary.steps.*.analysis.templates.* \
                 spec.strategy.canary.steps.*.experiment.analyses.* spec.strategy.blueGreen.*.templates.*",
            ),
        ],
        ..PLAIN
    },
    Rule {
        group: "argoproj.io",
        kinds: &["Workflow"],
        // Each has some of a pod's fields: for volumes, the account, pull secrets or containers.
        pods: Pods::Uncounted(
            "spec spec.executor spec.templates.* spec.templates.*.executor spec.templates.*.containerSet",
        ),
        is_healthy: |it| is_in(it, "status.phase", &["Running", "Succeeded"]),
        needs: &[
            need(
                "argoproj.io/v1alpha1",
                &["WorkflowTemplate"],
                "spec.workflowTemplateRef spec.hooks.*.templateRef spec.templates.*.steps.*.*.templateRef \
                 spec.templates.*.dag.tasks.*.templateRef",
            ),
            secrets(
                "spec.templates.*.*.env.*.valueFrom.secretKeyRef spec.templates.*.*.envFrom.*.secretRef \
                 spec.templates.*.sidecars.*.env.*.valueFrom.secretKeyRef spec.templates.*.sidecars.*.envFrom.*.secretRef \
                 spec.arguments.artifacts.*.*.*Secret spec.templates.*.*.artifacts.*.*.*Secret",
            ),
            config_maps(
                "spec.templates.*.*.env.*.valueFrom.configMapKeyRef spec.templates.*.*.envFrom.*.configMapRef \
                 spec.templates.*.sidecars.*.env.*.valueFrom.configMapKeyRef \
                 spec.templates.*.sidecars.*.envFrom.*.configMapRef spec.artifactRepositoryRef.configMap \
                 spec.arguments.parameters.*.valueFrom.configMapKeyRef \
                 spec.templates.*.inputs.parameters.*.valueFrom.configMapKeyRef \
                 spec.synchronization.semaphores.*.configMapKeyRef \
                 spec.templates.*.synchronization.semaphores.*.configMapKeyRef",
            ),
        ],
        ..RUN
    },
    Rule {
        group: "helm.toolkit.fluxcd.io",
        kinds: &["HelmRelease"],
        needs: &[
            sources("spec.chart.spec.sourceRef spec.chartRef"),
            need("v1", &["ConfigMap", "Secret"], "spec.valuesFrom.*"),
            secrets("spec.kubeConfig.secretRef spec.chart.spec.verify.secretRef"),
            config_maps("spec.kubeConfig.configMapRef"),
            ACCOUNT,
        ],
        ..PLAIN
    },
    Rule {
        group: "kustomize.toolkit.fluxcd.io",
        kinds: &["Kustomization"],
        needs: &[
            sources("spec.sourceRef"),
            need("v1", &["ConfigMap", "Secret"], "spec.postBuild.substituteFrom.*"),
            secrets("spec.kubeConfig.secretRef spec.decryption.secretRef"),
            config_maps("spec.kubeConfig.configMapRef"),
            accounts("spec.serviceAccountName spec.decryption.serviceAccountName"),
        ],
        ..PLAIN
    },
    Rule {
        group: "source.toolkit.fluxcd.io",
        kinds: &["GitRepository", "HelmRepository", "OCIRepository", "Bucket", "HelmChart"],
        // A HelmRepository of this type is only an address, and gets no status.
        is_healthy: |it| if it["spec"]["type"] == "oci" { is_not_unready(it) } else { is_ready(it) },
        needs: &[
            sources("spec.sourceRef spec.include.*.repository"),
            secrets("spec.secretRef spec.*SecretRef spec.*.secretRef spec.*.*SecretRef"),
            ACCOUNT,
        ],
        ..PLAIN
    },
    Rule {
        group: "cert-manager.io",
        kinds: &["Certificate"],
        // Each member issues its own `secretName`.
        needs: &[
            need("cert-manager.io/v1", &["Issuer"], "spec.issuerRef"),
            secrets("spec.keystores.*.passwordSecretRef"),
        ],
        ..PLAIN
    },
    Rule {
        group: "cert-manager.io",
        kinds: &["Issuer", "ClusterIssuer"],
        // Each member registers its own ACME account, under `privateKeySecretRef`.
        needs: &[
            secrets(
                "spec.ca.secretName spec.acme.externalAccountBinding.keySecretRef spec.acme.solvers.*.dns01.*.*SecretRef \
                 spec.vault.*SecretRef spec.vault.auth.tokenSecretRef spec.vault.auth.*.secretRef \
                 spec.vault.auth.clientCertificate.secretName spec.venafi.*.*SecretRef spec.venafi.*.credentialsRef",
            ),
            accounts(
                "spec.vault.auth.*.serviceAccountRef spec.acme.solvers.*.dns01.*.auth.kubernetes.serviceAccountRef",
            ),
        ],
        ..PLAIN
    },
    Rule {
        group: "keda.sh",
        kinds: &["ScaledObject", "ScaledJob"],
        pods: Pods::Uncounted("spec.jobTargetRef.template.spec"),
        needs: &[TRIGGERS],
        ..PLAIN
    },
    Rule {
        group: "keda.sh",
        kinds: &["TriggerAuthentication", "ClusterTriggerAuthentication"],
        is_healthy: is_not_unready,
        needs: &[
            secrets(
                "spec.secretTargetRef.* spec.*.credentials.*.valueFrom.secretKeyRef \
                 spec.oauth2.clientSecret.valueFrom.secretKeyRef",
            ),
            config_maps("spec.configMapTargetRef.*"),
            accounts("spec.boundServiceAccountToken.*.serviceAccountName"),
        ],
        ..PLAIN
    },
    Rule { group: "serving.knative.dev", kinds: &["Service"], pods: Pods::Uncounted(POD), ..PLAIN },
    Rule {
        group: "apps.kruise.io",
        kinds: &["CloneSet", "StatefulSet", "UnitedDeployment"],
        pods: Pods::Replicas("spec.template.spec spec.template.*.spec.template.spec"),
        is_healthy: |it| has_rolled_out(it, "spec.replicas", "updatedReplicas", "availableReplicas readyReplicas"),
        owns_claims: kruise_owns_claims,
        ..PLAIN
    },
    Rule {
        group: "apps.kruise.io",
        kinds: &["DaemonSet"],
        pods: Pods::Uncounted(POD),
        is_healthy: |it| {
            has_rolled_out(it, "status.desiredNumberScheduled", "updatedNumberScheduled", "numberAvailable")
        },
        ..PLAIN
    },
    Rule {
        group: "apps.kruise.io",
        kinds: &["SidecarSet"],
        is_healthy: |it| has_rolled_out(it, "status.matchedPods", "updatedPods", "readyPods"),
        ..PLAIN
    },
    Rule {
        group: "apps.kruise.io",
        kinds: &["BroadcastJob"],
        pods: Pods::Uncounted(POD),
        is_healthy: |it| is_in(it, "status.phase", &["running", "paused", "completed"]),
        runs_to_completion: |it| it["spec"]["completionPolicy"]["type"] != "Never",
        ..PLAIN
    },
    Rule {
        group: "apps.kruise.io",
        kinds: &["AdvancedCronJob"],
        pods: Pods::Uncounted("spec.template.*.spec.template.spec"),
        is_healthy: is_not_unready,
        ..PLAIN
    },
    Rule {
        group: "kyverno.io",
        kinds: &["Policy", "ClusterPolicy"],
        // Older releases have only the field.
        is_healthy: |it| is_ready(it) || (is_not_unready(it) && it["status"]["ready"] == true),
        needs: &[config_maps("spec.rules.*.context.*.configMap")],
        ..PLAIN
    },
    Rule {
        group: "flink.apache.org",
        kinds: &["FlinkDeployment"],
        pods: Pods::Derived(jvm::flink),
        is_healthy: health::flink,
        ..PLAIN
    },
    Rule { group: "flink.apache.org", kinds: &["FlinkSessionJob"], is_healthy: health::flink, ..PLAIN },
    Rule {
        group: "sparkoperator.k8s.io",
        kinds: &["SparkApplication"],
        pods: Pods::Derived(jvm::spark),
        is_healthy: |it| {
            is_in(it, "status.applicationState.state", &["RUNNING", "SUCCEEDING", "COMPLETED", "SUSPENDED"])
        },
        runs_to_completion: |it| it["spec"]["restartPolicy"]["type"] != "Always",
        needs: &[
            secrets("spec.imagePullSecrets.* spec.*.secrets.* spec.*.envSecretKeyRefs.*"),
            config_maps("spec.sparkConfigMap spec.hadoopConfigMap spec.*.configMaps.*"),
        ],
        ..PLAIN
    },
    Rule {
        kinds: &["RayCluster"],
        pods: Pods::Components(&[part("spec.headGroupSpec", "", ""), ray_workers("spec.workerGroupSpecs.*")]),
        is_healthy: health::ray_cluster,
        ..RAY
    },
    Rule {
        kinds: &["RayJob"],
        pods: Pods::Components(&[
            part("spec.rayClusterSpec.headGroupSpec", "", ""),
            ray_workers("spec.rayClusterSpec.workerGroupSpecs.*"),
        ]),
        is_healthy: |it| {
            is_in(it, "status.jobDeploymentStatus", &["Running", "Complete", "Suspended"])
                && it["status"]["jobStatus"] != "FAILED"
        },
        runs_to_completion: |_| true,
        ..RAY
    },
    Rule {
        kinds: &["RayService"],
        pods: Pods::Components(&[
            part("spec.rayClusterConfig.headGroupSpec", "", ""),
            ray_workers("spec.rayClusterConfig.workerGroupSpecs.*"),
        ]),
        is_healthy: |it| is_ready(it) || (is_not_unready(it) && it["status"]["serviceStatus"] == "Running"),
        ..RAY
    },
    Rule {
        group: "kubeflow.org",
        kinds: &["PyTorchJob", "TFJob", "MPIJob", "XGBoostJob", "PaddleJob", "JAXJob"],
        pods: Pods::Components(&[
            part("spec.pytorchReplicaSpecs.*", "", "replicas"),
            part("spec.tfReplicaSpecs.*", "", "replicas"),
            part("spec.mpiReplicaSpecs.*", "", "replicas"),
            part("spec.xgbReplicaSpecs.*", "", "replicas"),
            part("spec.paddleReplicaSpecs.*", "", "replicas"),
            part("spec.jaxReplicaSpecs.*", "", "replicas"),
        ]),
        is_healthy: health::training,
        ..RUN
    },
    // Its pods are described in a runtime, which is another object.
    Rule { group: "trainer.kubeflow.org", kinds: &["TrainJob"], is_healthy: health::training, ..RUN },
    Rule {
        group: "kubeflow.org",
        kinds: &["Notebook"],
        pods: Pods::Components(&[Part { pod: "spec", ..part("spec.template", "", "") }]),
        is_healthy: |it| {
            number(&it["status"]["readyReplicas"]) > 0
                || it["metadata"]["annotations"]["kubeflow-resource-stopped"].is_string()
        },
        ..PLAIN
    },
    Rule {
        group: "batch.volcano.sh",
        kinds: &["Job"],
        pods: Pods::Components(&[part("spec.tasks.*", "name", "replicas")]),
        is_healthy: |it| is_in(it, "status.state.phase", &["Running", "Completing", "Completed"]),
        ..RUN
    },
    Rule {
        group: "jobset.x-k8s.io",
        kinds: &["JobSet"],
        pods: Pods::Components(&[Part {
            pod: "template.spec.template.spec",
            ..part("spec.replicatedJobs.*", "name", "replicas template.spec.parallelism")
        }]),
        is_healthy: health::job_set,
        ..RUN
    },
    Rule {
        group: "leaderworkerset.x-k8s.io",
        kinds: &["LeaderWorkerSet"],
        pods: Pods::Replicas(
            "spec.leaderWorkerTemplate.workerTemplate.spec spec.leaderWorkerTemplate.leaderTemplate.spec",
        ),
        group_size: "spec.leaderWorkerTemplate.size",
        is_healthy: health::leader_worker_set,
        owns_claims: |it| drops_claims(it, "spec.leaderWorkerTemplate"),
        ..PLAIN
    },
];
