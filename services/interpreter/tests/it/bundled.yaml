# Each case has a kind and a spec, what is read from them (pods, rules, needs, holdsData), and statuses at generation 7.
# A kind that runs to completion also has the statuses `succeeded` and `failed`.
- kind: argoproj.io/v1alpha1 Rollout
  spec:
    replicas: 5
    template: &pod
      spec: {containers: [{name: app, resources: {requests: {cpu: "2"}}, envFrom: [{configMapRef: {name: env}}]}]}
    strategy:
      canary:
        stableService: stable
        steps: [{setWeight: 20}, {analysis: {templates: [{templateName: rate}, {templateName: all, clusterScope: true}]}}, {experiment: {analyses: [{name: first, templateName: trial}]}}]
        pingPong: {pingService: ping, pongService: pong}
  pods: [replicas 5 cpu=2]
  needs: [AnalysisTemplate rate, AnalysisTemplate trial, ConfigMap env, Service ping, Service pong, Service stable]
  healthy: {observedGeneration: "7", phase: Healthy, availableReplicas: 5, conditions: [{type: Completed, status: "True"}]}
  unhealthy: {observedGeneration: "6", phase: Healthy}
- kind: argoproj.io/v1alpha1 Workflow
  spec:
    entrypoint: main
    serviceAccountName: runner
    templates:
      - {name: main, steps: [[{name: one, templateRef: {name: shared, template: say}}]]}
      - {name: say, container: {env: [{name: KEY, valueFrom: {secretKeyRef: {name: key, key: k}}}]}}
      - name: load
        inputs: {artifacts: [{name: in, s3: {bucket: b, accessKeySecret: {name: s3, key: id}}}]}
        sidecars: [{name: db, envFrom: [{configMapRef: {name: db}}]}]
        containerSet: {containers: [{name: a, envFrom: [{secretRef: {name: set}}]}]}
    executor: {serviceAccountName: executor}
    volumes: [{name: v, secret: {secretName: files}}, {name: w, persistentVolumeClaim: {claimName: "{{workflow.name}}"}}]
    synchronization: {semaphores: [{configMapKeyRef: {name: locks, key: workflow}}]}
  needs: [WorkflowTemplate shared, ConfigMap db, ConfigMap locks, Secret files, Secret key, Secret s3, Secret set, ServiceAccount executor, ServiceAccount runner]
  healthy: {phase: Running, progress: 0/1}
  unhealthy: {phase: Pending}
  succeeded: {phase: Succeeded}
  failed: {phase: Error, finishedAt: "2025-01-01T00:00:00Z"}
- kind: helm.toolkit.fluxcd.io/v2 HelmRelease
  spec:
    chart: {spec: {chart: podinfo, sourceRef: {kind: HelmRepository, name: podinfo}}}
    valuesFrom: [{kind: ConfigMap, name: values}, {kind: Secret, name: values}]
  needs: [HelmRepository podinfo, ConfigMap values, Secret values]
  healthy: &ready {observedGeneration: 7, conditions: [{type: Ready, status: "True"}]}
  unhealthy: {observedGeneration: -1}
- kind: kustomize.toolkit.fluxcd.io/v1 Kustomization
  spec:
    sourceRef: {kind: GitRepository, name: fleet, namespace: flux-system}
    decryption: {provider: sops, secretRef: {name: age}}
  needs: [Secret age]
  healthy: *ready
  unhealthy: {observedGeneration: 7, conditions: [{type: Ready, status: "True"}, {type: Reconciling, status: "True"}]}
- kind: source.toolkit.fluxcd.io/v1 GitRepository
  spec: {url: "https://example.com/podinfo", secretRef: {name: login}, include: [{repository: {name: base}}]}
  needs: [GitRepository base, Secret login]
  healthy: *ready
  unhealthy: &unready {observedGeneration: 7, conditions: [{type: Ready, status: "False"}]}
- {kind: source.toolkit.fluxcd.io/v1 HelmRepository, spec: {type: oci}, healthy: {}, unhealthy: *unready}
- {kind: source.toolkit.fluxcd.io/v1beta2 OCIRepository, spec: {certSecretRef: {name: tls}}, needs: [Secret tls], healthy: *ready, unhealthy: {}}
- {kind: source.toolkit.fluxcd.io/v1beta2 Bucket, spec: {secretRef: {name: s3}}, needs: [Secret s3], healthy: *ready, unhealthy: {}}
- {kind: source.toolkit.fluxcd.io/v1 HelmChart, spec: {sourceRef: {kind: Bucket, name: b}}, needs: [Bucket b], healthy: *ready, unhealthy: {}}
- kind: cert-manager.io/v1 Certificate
  spec: {secretName: tls, issuerRef: {name: ca, group: cert-manager.io}}
  needs: [Issuer ca]
  healthy: {conditions: [{type: Ready, status: "True", observedGeneration: 7}], revision: 1}
  unhealthy: {conditions: [{type: Ready, status: "True", observedGeneration: 6}]}
- {kind: cert-manager.io/v1 Certificate, spec: {issuerRef: {name: ca, kind: ClusterIssuer}}, healthy: *ready, unhealthy: {}}
- {kind: cert-manager.io/v1 Issuer, spec: {ca: {secretName: root}}, needs: [Secret root], healthy: *ready, unhealthy: {}}
- kind: cert-manager.io/v1 Issuer
  spec:
    acme:
      privateKeySecretRef: {name: account}
      solvers: [{dns01: {cloudflare: {email: a@example.com, apiTokenSecretRef: {name: token}}}}, {dns01: {acmeDNS: {accountSecretRef: {name: dns}}}}]
  needs: [Secret dns, Secret token]
  healthy: *ready
  unhealthy: *unready
- kind: cert-manager.io/v1 Issuer
  spec: {vault: {caBundleSecretRef: {name: ca}, auth: {kubernetes: {role: app, serviceAccountRef: {name: vault}}}}}
  needs: [Secret ca, ServiceAccount vault]
  healthy: *ready
  unhealthy: {}
- kind: keda.sh/v1alpha1 ScaledObject
  spec: {scaleTargetRef: {name: web}, triggers: [{type: rabbitmq, authenticationRef: {name: queue}}]}
  needs: [TriggerAuthentication queue]
  healthy: {conditions: [{type: Ready, status: "True"}, {type: Active, status: "False"}]}
  unhealthy: *unready
- {kind: keda.sh/v1alpha1 ScaledJob, spec: {jobTargetRef: {template: *pod}}, needs: [ConfigMap env], healthy: *ready, unhealthy: {}}
- kind: keda.sh/v1alpha1 TriggerAuthentication
  spec: {secretTargetRef: [{parameter: host, name: queue, key: host}]}
  needs: [Secret queue]
  healthy: {}
  unhealthy: *unready
- {kind: serving.knative.dev/v1 Service, spec: {template: *pod}, needs: [ConfigMap env], healthy: *ready, unhealthy: {}}
- kind: apps.kruise.io/v1alpha1 CloneSet
  spec: {replicas: 5, template: *pod, volumeClaimTemplates: [{metadata: {name: data}}]}
  holdsData: true
  pods: [replicas 5 cpu=2]
  needs: [ConfigMap env]
  healthy: &rolled {observedGeneration: 7, replicas: 5, updatedReplicas: 5, readyReplicas: 5, availableReplicas: 5}
  unhealthy: &rolling {observedGeneration: 7, replicas: 5, updatedReplicas: 2, readyReplicas: 5, availableReplicas: 5}
- kind: apps.kruise.io/v1beta1 StatefulSet
  spec: {replicas: 5, template: *pod, updateStrategy: {rollingUpdate: {partition: 3}}}
  pods: [replicas 5 cpu=2]
  needs: [ConfigMap env]
  healthy: *rolling
  unhealthy: {observedGeneration: 7, availableReplicas: 4}
- kind: apps.kruise.io/v1alpha1 UnitedDeployment
  spec: {replicas: 5, template: {statefulSetTemplate: {spec: {template: *pod}}}}
  pods: [replicas 5 cpu=2]
  needs: [ConfigMap env]
  healthy: {observedGeneration: 7, replicas: 5, updatedReplicas: 5, readyReplicas: 5}
  unhealthy: *rolling
- kind: apps.kruise.io/v1alpha1 DaemonSet
  spec: {template: *pod}
  needs: [ConfigMap env]
  healthy: {desiredNumberScheduled: 3, updatedNumberScheduled: 3, numberAvailable: 3}
  unhealthy: {desiredNumberScheduled: 3, updatedNumberScheduled: 3}
- kind: apps.kruise.io/v1alpha1 SidecarSet
  spec: {containers: [{name: sidecar}]}
  healthy: {matchedPods: 0, updatedPods: 0, readyPods: 0}
  unhealthy: {matchedPods: 2, updatedPods: 1, readyPods: 2}
- kind: apps.kruise.io/v1alpha1 BroadcastJob
  spec: {template: *pod, completionPolicy: {type: Always}}
  needs: [ConfigMap env]
  healthy: {phase: running, active: 3, desired: 3}
  unhealthy: {}
  succeeded: {phase: completed}
  failed: {phase: failed}
- kind: apps.kruise.io/v1alpha1 AdvancedCronJob
  spec: {schedule: "0 * * * *", template: {broadcastJobTemplate: {spec: {template: *pod}}}}
  needs: [ConfigMap env]
  healthy: {type: BroadcastJob}
  unhealthy: *unready
- kind: kyverno.io/v1 Policy
  spec: {rules: [{name: a, context: [{name: list, configMap: {name: allowed, namespace: shop}}]}]}
  needs: [ConfigMap allowed]
  healthy: {ready: true}
  unhealthy: {ready: false}
- {kind: kyverno.io/v1 ClusterPolicy, spec: {rules: []}, healthy: *ready, unhealthy: {}}
- kind: flink.apache.org/v1beta1 FlinkDeployment
  spec:
    flinkConfiguration: {taskmanager.numberOfTaskSlots: "2"}
    serviceAccount: flink
    jobManager: {resource: {memory: 2048m, cpu: 1}}
    taskManager: {resource: {memory: 1g, cpu: 0.5}}
    job: {parallelism: 5}
  pods: [jobmanager 1 cpu=1 memory=2Gi, taskmanager 3 cpu=500m memory=1Gi]
  needs: [ServiceAccount flink]
  healthy: {jobManagerDeploymentStatus: READY, jobStatus: {state: RUNNING}}
  unhealthy: {jobManagerDeploymentStatus: READY, jobStatus: {state: RESTARTING}}
- kind: sparkoperator.k8s.io/v1beta2 SparkApplication
  spec:
    type: Scala
    imagePullSecrets: [registry]
    driver: {cores: 1, memory: 512m, serviceAccount: spark}
    executor: {instances: 2, coreRequest: 500m, memory: 10g, gpu: {name: nvidia.com/gpu, quantity: 1}}
  pods: [driver 1 cpu=1 memory=896Mi, executor 2 cpu=500m memory=11Gi nvidia.com/gpu=1]
  needs: [Secret registry, ServiceAccount spark]
  healthy: {applicationState: {state: RUNNING}}
  unhealthy: {applicationState: {state: SUBMISSION_FAILED}}
  succeeded: {applicationState: {state: COMPLETED}}
  failed: {applicationState: {state: FAILED}}
- kind: ray.io/v1 RayCluster
  spec: &ray
    headGroupSpec: {template: *pod}
    workerGroupSpecs: [{groupName: small, replicas: 3, numOfHosts: 2, template: *pod}]
  pods: &ray-pods [head 1 cpu=2, small 6 cpu=2]
  needs: [ConfigMap env]
  healthy: {state: ready}
  unhealthy: {state: ready, conditions: [{type: HeadPodReady, status: "False"}]}
- kind: ray.io/v1 RayCluster
  spec:
    headGroupSpec: {template: {spec: {hostNetwork: true, containers: [{ports: [{containerPort: 6379}]}]}}}
    workerGroupSpecs: [{groupName: least, replicas: 0, minReplicas: 2}, {groupName: most, replicas: 9, maxReplicas: 4}, {groupName: idle, replicas: 1, suspend: true}]
    gcsFaultToleranceOptions: {redisPassword: {valueFrom: {secretKeyRef: {name: redis, key: password}}}}
  pods: [head 1, least 2, most 4, idle 0]
  rules: [{component: head, exclusions: [{id: 6379/TCP}]}]
  needs: [Secret redis]
  healthy: {observedGeneration: 7, state: ready}
  healthyToo: {observedGeneration: 6, state: ready}
  unhealthy: {}
- kind: ray.io/v1 RayJob
  spec: {rayClusterSpec: *ray}
  pods: *ray-pods
  needs: [ConfigMap env]
  healthy: {jobDeploymentStatus: Running, jobStatus: RUNNING}
  unhealthy: {jobDeploymentStatus: Retrying, jobStatus: FAILED}
  succeeded: {jobDeploymentStatus: Complete, jobStatus: SUCCEEDED}
  failed: {jobDeploymentStatus: Failed, jobStatus: FAILED}
- {kind: ray.io/v1 RayService, spec: {rayClusterConfig: *ray}, pods: *ray-pods, needs: [ConfigMap env], healthy: *ready, unhealthy: {}}
- kind: kubeflow.org/v1 PyTorchJob
  spec: {pytorchReplicaSpecs: {Master: {replicas: 1, template: *pod}, Worker: {replicas: 4, template: *pod}}}
  pods: [master 1 cpu=2, worker 4 cpu=2]
  needs: [ConfigMap env]
  healthy: &training {conditions: [{type: Created, status: "True"}, {type: Running, status: "True"}]}
  unhealthy: {conditions: [{type: Created, status: "True"}]}
  succeeded: &trained {conditions: [{type: Running, status: "False"}, {type: Succeeded, status: "True"}]}
  failed: &failed {conditions: [{type: Failed, status: "True"}]}
- kind: kubeflow.org/v1 TFJob
  spec: {tfReplicaSpecs: {Worker: {replicas: 2}}}
  pods: [worker 2]
  healthy: *training
  unhealthy: {}
  succeeded: *trained
  failed: *failed
- kind: kubeflow.org/v2beta1 MPIJob
  spec: {mpiReplicaSpecs: {Launcher: {}, Worker: {replicas: 2}}}
  pods: [launcher 1, worker 2]
  healthy: *training
  unhealthy: {}
  succeeded: *trained
  failed: *failed
- kind: trainer.kubeflow.org/v1alpha1 TrainJob
  spec: {runtimeRef: {name: torch-distributed}}
  healthy: {jobsStatus: [{name: node, ready: 1}]}
  unhealthy: {}
  succeeded: {conditions: [{type: Complete, status: "True"}]}
  failed: *failed
- kind: kubeflow.org/v1 Notebook
  spec: {template: *pod}
  pods: [template 1 cpu=2]
  needs: [ConfigMap env]
  healthy: {readyReplicas: 1}
  unhealthy: {readyReplicas: 0}
- kind: batch.volcano.sh/v1alpha1 Job
  spec: {minAvailable: 3, tasks: [{name: ps, replicas: 1, template: *pod}, {replicas: 2, template: *pod}]}
  pods: [ps 1 cpu=2, part1 2 cpu=2]
  needs: [ConfigMap env]
  healthy: {state: {phase: Running}, running: 3, minAvailable: 3}
  unhealthy: {state: {phase: Pending}}
  succeeded: {state: {phase: Completed}}
  failed: {state: {phase: Terminated}}
- kind: jobset.x-k8s.io/v1alpha2 JobSet
  spec: {replicatedJobs: [{name: workers, replicas: 2, template: {spec: {parallelism: 4, template: *pod}}}]}
  pods: [workers 8 cpu=2]
  needs: [ConfigMap env]
  healthy: {replicatedJobsStatus: [{name: workers, ready: 2}]}
  unhealthy: {replicatedJobsStatus: [{name: workers, ready: 1}]}
  succeeded: {terminalState: Completed, conditions: [{type: Completed, status: "True"}]}
  failed: {terminalState: Failed, conditions: [{type: Failed, status: "True"}]}
- kind: leaderworkerset.x-k8s.io/v1 LeaderWorkerSet
  spec: {replicas: 3, leaderWorkerTemplate: {size: 4, workerTemplate: *pod}}
  pods: [replicas 3 cpu=2]
  needs: [ConfigMap env]
  rules: [{count: 4}]
  healthy: &grouped {readyReplicas: 3, conditions: [{type: Available, status: "True"}]}
  unhealthy: {conditions: [{type: Progressing, status: "True"}]}
- kind: leaderworkerset.x-k8s.io/v1 LeaderWorkerSet
  spec:
    replicas: 3
    leaderWorkerTemplate:
      size: 4
      leaderTemplate: {spec: {containers: [{resources: {limits: {nvidia.com/gpu: "8"}}}]}}
      workerTemplate: *pod
      volumeClaimTemplates: [{metadata: {name: model}}]
      persistentVolumeClaimRetentionPolicy: {whenDeleted: Delete}
  pods: [replicas 3 cpu=2]
  needs: [ConfigMap env]
  rules: [{count: 1, requirements: {resourceRequest: {nvidia.com/gpu: "8"}}}, {count: 3}]
  holdsData: true
  healthy: *grouped
  unhealthy: {readyReplicas: 2, conditions: [{type: Available, status: "True"}]}
