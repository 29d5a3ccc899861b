//! Moves and outages, and what release tools read meanwhile.
