//! Runs Fleetwake's services against NATS and Kubernetes.
