# The shop runs in two regions. Its ConfigMap needs no selector: it follows the Deployment.
apiVersion: policy.karmada.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: shop
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment, name: shop}
    - {apiVersion: v1, kind: Service, name: shop}
  propagateDeps: true
  placement:
    clusterAffinity:
      labelSelector:
        matchLabels: {env: prod}
    spreadConstraints:
      - {spreadByField: region, minGroups: 2, maxGroups: 2}
      - {spreadByField: cluster, minGroups: 2, maxGroups: 2}
    replicaScheduling:
      replicaSchedulingType: Divided
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: eu-currency
spec:
  resourceSelectors:
    - {apiVersion: v1, kind: ConfigMap, name: shop}
  overrideRules:
    - targetCluster:
        fieldSelector:
          matchExpressions:
            - {key: region, operator: In, values: [eu]}
      overriders:
        plaintext:
          - {path: /data/CURRENCY, operator: replace, value: EUR}
---
apiVersion: policy.karmada.io/v1alpha1
kind: OverridePolicy
metadata:
  name: eu-mirror
spec:
  resourceSelectors:
    - {apiVersion: apps/v1, kind: Deployment}
  overrideRules:
    - targetCluster:
        fieldSelector:
          matchExpressions:
            - {key: region, operator: In, values: [eu]}
      overriders:
        imageOverrider:
          - {component: Registry, operator: replace, value: mirror.gcr.io}
