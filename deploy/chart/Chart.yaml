apiVersion: v2
name: fleetwake
description: Runs one app on many Kubernetes clusters, through Karmada's API
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"
