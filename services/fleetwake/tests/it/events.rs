//! Kubernetes Events, and keys that fail alone.
