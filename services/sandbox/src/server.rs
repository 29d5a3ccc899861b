//! A process that can be stopped and started again with the same arguments.

use std::{sync::Arc, time::Duration};

use anyhow::{Result, anyhow, bail, ensure};
use parking_lot::Mutex;

use crate::{Launch, Outcome, Process, Workdir, eventually};

/// Generous, because a start that fails is noticed at once, and a busy two-core machine is slow.
pub(crate) const START_LIMIT: Duration = Duration::from_secs(180);
const LOG_LINES: usize = 15;

pub struct Server {
    name: String,
    launch: Launch,
    workdir: Workdir,
    process: Mutex<Arc<Process>>,
}

impl Server {
    pub fn spawn(workdir: &Workdir, name: &str, launch: Launch) -> Result<Self> {
        let process = Mutex::new(Arc::new(workdir.spawn(name, &launch)?));
        Ok(Self { name: name.to_owned(), launch, workdir: workdir.clone(), process })
    }

    pub fn process(&self) -> Arc<Process> {
        self.process.lock().clone()
    }

    pub fn kill(&self) {
        self.process().kill();
    }

    /// Starts it again, unless it runs.
    pub fn revive(&self) -> Result<()> {
        let mut process = self.process.lock();
        if process.exit_status().is_some() {
            *process = Arc::new(self.workdir.spawn(&self.name, &self.launch)?);
        }
        Ok(())
    }

    /// Waits for `probe` to succeed. Either way of failing shows the end of the log.
    pub(crate) async fn ready<O: Outcome, F: Future<Output = O>>(&self, probe: impl FnMut() -> F) -> Result<()> {
        let (process, what) = (self.process(), format!("{} is ready", self.name));
        let failure = tokio::select! {
            Ok(status) = process.wait(START_LIMIT) => format!("{} did not start ({status})", self.name),
            ready = eventually(&what, START_LIMIT, probe) => match ready {
                Ok(_) => return Ok(()),
                Err(timeout) => timeout.to_string(),
            },
        };
        bail!("{failure}; its log ends:\n{}", process.log_tail(LOG_LINES))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        // Kill it explicitly, because someone may still hold the process to measure it.
        self.kill();
    }
}

/// Sends one plain HTTP request to a server on loopback (a POST when there is a body), and returns its JSON answer.
pub(crate) async fn ask(url: String, body: Option<fleetwake_json::Value>) -> Result<fleetwake_json::Value> {
    crate::select_tls_provider();
    let exchange = async {
        let client =
            reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(Duration::from_secs(10)).build()?;
        let request = body.map_or_else(|| client.get(&url), |body| client.post(&url).body(body.to_string()));
        let response = request.send().await?;
        let (status, text) = (response.status(), response.text().await?);
        ensure!(status.is_success(), "{status}: {text}");
        Ok(serde_json::from_str(&text)?)
    };
    exchange.await.map_err(|error| anyhow!("cannot use {url}: {}", error.root_cause()))
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;
    use crate::port::retry_lost_port;

    async fn starts_of(script: &str) -> (usize, String) {
        let (workdir, starts) = (Workdir::new().unwrap(), AtomicUsize::new(0));
        let outcome = retry_lost_port(|| async {
            starts.fetch_add(1, Ordering::Relaxed);
            let server = Server::spawn(&workdir, "server", Launch::new("sh").args(["-c", script]))?;
            server.ready(|| async { false }).await
        });
        let message = outcome.await.unwrap_err().to_string();
        (starts.into_inner(), message)
    }

    #[tokio::test]
    async fn a_failed_start_shows_its_log_and_is_repeated_only_for_a_lost_port() {
        let (starts, message) = starts_of("echo unknown flag; exit 2").await;
        assert_eq!((starts, &*message), (1, "server did not start (exit status: 2); its log ends:\nunknown flag"));
        assert_eq!(starts_of("echo bind: address already in use; exit 1").await.0, 4);
    }
}
