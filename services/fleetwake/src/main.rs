//! Runs one app on many Kubernetes clusters, through Karmada's API.

mod census;
mod cli;
mod commands;
mod connection;
mod enrollment;
mod karmada;
mod moment;
mod naming;
mod reasons;
mod settings;
mod shutdown;
mod snapshot;
mod terminal;

use std::process::ExitCode;

use clap::Parser;

/// Decisions allocate and free many small JSON nodes, which this allocator does markedly faster than the system's.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[tokio::main]
async fn main() -> ExitCode {
    cli::Cli::parse().run().await.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
