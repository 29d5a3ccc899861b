//! Turns templates and policies into bindings.
