//! The executor's decisions, played against objects in memory.

mod applying;
mod deleting;
mod drifting;
mod inheriting;
mod world;
