# A custom kind whose replicas are in `spec.workers`. Two Lua functions let Fleetwake divide them.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: workerpools.example.com
spec:
  group: example.com
  scope: Namespaced
  names: {kind: WorkerPool, plural: workerpools}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema:
          type: object
          properties:
            spec:
              type: object
              required: [workers]
              properties:
                workers: {type: integer}
                queue: {type: string}
---
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterPropagationPolicy
metadata:
  name: workerpool-crd
spec:
  resourceSelectors:
    - {apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, name: workerpools.example.com}
  placement: {}
---
apiVersion: config.karmada.io/v1alpha1
kind: ResourceInterpreterCustomization
metadata:
  name: workerpool
spec:
  target: {apiVersion: example.com/v1, kind: WorkerPool}
  customizations:
    replicaResource:
      luaScript: |
        function GetReplicas(pool)
          return pool.spec.workers, nil
        end
    replicaRevision:
      luaScript: |
        function ReviseReplica(pool, replicas)
          pool.spec.workers = replicas
          return pool
        end
---
apiVersion: example.com/v1
kind: WorkerPool
metadata:
  name: mail
spec:
  workers: 9
  queue: outgoing
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: mail
spec:
  resourceSelectors:
    - {apiVersion: example.com/v1, kind: WorkerPool}
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
