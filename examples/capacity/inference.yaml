# Ten GPU replicas, packed into as few clusters as have room.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: inference
spec:
  replicas: 10
  selector:
    matchLabels: {app: inference}
  template:
    metadata:
      labels: {app: inference}
    spec:
      containers:
        - name: inference
          image: registry.example.com/inference:2.1
          resources:
            requests: {cpu: 2, nvidia.com/gpu: 1}
            limits: {nvidia.com/gpu: 1}
---
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: inference
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: inference}
  placement:
    replicaScheduling:
      replicaSchedulingType: Divided
      replicaDivisionPreference: Aggregated
