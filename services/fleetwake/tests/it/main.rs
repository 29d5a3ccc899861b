//! The binary on real servers. The tests share one fleet and take turns; `rig` says how.

mod pipeline;
mod rig;
