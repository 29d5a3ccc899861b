//! The binary on real servers. The tests share one fleet and take turns; `rig` says how.

mod busy_hub;
mod concurrency;
mod deploy;
mod failover;
mod faults;
mod identity;
mod inspection;
mod karmada;
mod membership;
mod outages;
mod pipeline;
mod plan;
mod quiet;
mod replay;
mod rig;
mod scale_out;
mod security;
mod spread;
mod traces;
