//! The sandbox on real processes and servers.

mod fleet;
mod nats;
mod process;
mod tcp_proxy;

use std::time::Duration;

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(90);

fn is_alive(pid: u32) -> bool {
    let ps = std::process::Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]).output().unwrap();
    // An orphan stays a zombie where nothing reaps it, as in some containers.
    ps.status.success() && !ps.stdout.trim_ascii_start().starts_with(b"Z")
}
