//! Karmada's API as Rust types, and the CRDs generated from them.
