//! Finds and starts NATS, etcd and Kubernetes API servers on loopback.
