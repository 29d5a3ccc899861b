//! Other people's NATS servers, kubeconfigs and Kubernetes versions.
