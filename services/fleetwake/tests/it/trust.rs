//! Hubs, members and logs that are not what they were.
