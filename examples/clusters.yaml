# Three members, for `fleetwake plan`. On a real hub `fleetwake join` creates them, and Fleetwake fills in the status.
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: member1
  labels: {env: prod}
spec: {syncMode: Push, region: eu}
status:
  resourceSummary:
    allocatable: {cpu: 64, memory: 256Gi, pods: 440, nvidia.com/gpu: 8}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: member2
  labels: {env: prod}
spec: {syncMode: Push, region: us}
status:
  resourceSummary:
    allocatable: {cpu: 32, memory: 128Gi, pods: 220, nvidia.com/gpu: 4}
---
apiVersion: cluster.karmada.io/v1alpha1
kind: Cluster
metadata:
  name: member3
  labels: {env: standby}
spec: {syncMode: Push, region: us}
status:
  resourceSummary:
    allocatable: {cpu: 32, memory: 128Gi, pods: 220}
