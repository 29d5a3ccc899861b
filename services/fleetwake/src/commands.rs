//! One module for each command.

pub mod init;
pub mod run;
