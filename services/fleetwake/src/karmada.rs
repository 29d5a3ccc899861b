//! Running on a hub where Karmada may run too.

pub mod controllers;
pub mod fence;
