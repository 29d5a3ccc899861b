//! The binary on real servers. The tests share one fleet and take turns; `rig` says how.

mod concurrency;
mod identity;
mod karmada;
mod pipeline;
mod plan;
mod quiet;
mod rig;
mod spread;
