//! Adds up the status of Works on bindings and templates.
