//! The manual against the product. Only the tutorial's test needs servers.

mod cli;
mod links;
mod tutorial;

use std::path::{Path, PathBuf};

fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(path)
}
