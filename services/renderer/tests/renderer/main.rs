//! The renderer's decisions, carried out against a hub in memory.

mod deleting;
mod fleet;
mod hub;
mod overriding;
mod rendering;
