//! The executor's decisions, played against objects in memory.

mod applying;
mod cascading;
mod deleting;
mod doubting;
mod drifting;
mod finishing;
mod inheriting;
mod keeping;
mod varying;
mod world;
mod yielding;
