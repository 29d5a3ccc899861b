//! The renderer's decisions, carried out against a hub in memory.

mod deleting;
mod dividing;
mod fleet;
mod hub;
mod leaving;
mod overriding;
mod rendering;
mod versions;
