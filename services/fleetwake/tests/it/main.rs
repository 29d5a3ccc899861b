//! The binary on real servers. The tests share one fleet and take turns; `rig` says how.

mod apps;
mod busy_hub;
mod concurrency;
mod copies;
mod deploy;
mod docs;
mod environments;
mod events;
mod failover;
mod faults;
mod identity;
mod inspection;
mod karmada;
mod membership;
mod moves;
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
mod trust;
