//! Fleetwake's log format, and what a service sees and decides.
