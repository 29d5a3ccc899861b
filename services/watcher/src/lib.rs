//! Publishes the changes of the hub and its members to the log.
