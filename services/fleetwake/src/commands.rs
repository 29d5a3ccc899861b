//! One module for each command.

pub mod dev;
pub mod init;
pub mod join;
pub mod migrate;
pub mod plan;
pub mod run;
pub mod unjoin;
