# Runs on member1. It moves to a standby cluster when member1 is lost, or its copy stays unhealthy for two minutes.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: api
spec:
  replicas: 3
  selector:
    matchLabels: {app: api}
  template:
    metadata:
      labels: {app: api}
    spec:
      containers:
        - name: api
          image: nginx:1.29
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: api
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: api}
  propagateDeps: true
  placement:
    clusterAffinities:
      - affinityName: primary
        clusterNames: [member1]
      - affinityName: standby
        labelSelector:
          matchLabels: {env: standby}
  failover:
    cluster:
      purgeMode: Gracefully
    application:
      decisionConditions: {tolerationSeconds: 120}
---
# Only a NoExecute taint evicts. This sets one on a cluster that stops answering.
apiVersion: policy.karmada.io/v1alpha1
kind: ClusterTaintPolicy
metadata:
  name: evict-when-lost
spec:
  addOnConditions:
    - {conditionType: Ready, operator: NotIn, statusValues: ["True"]}
  removeOnConditions:
    - {conditionType: Ready, operator: In, statusValues: ["True"]}
  taints:
    - {key: example.com/lost, effect: NoExecute}
