//! Runs Fleetwake's decisions on objects in memory.
