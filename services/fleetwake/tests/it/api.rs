//! The api service behind a real hub. The browser's part is in `services/api/console/test`.

mod operator;
mod team;

use std::{
    path::PathBuf,
    process::{Output, Stdio},
};

use fleetwake_json::Value;
use tokio::{
    io::{AsyncBufReadExt, BufReader, Lines},
    process::{Child, ChildStdout, Command},
    time::timeout,
};

use crate::rig::{BINARY, PATIENCE};

const ROOT: &str = "/apis/view.fleetwake.io/v1alpha1";

/// Someone who holds a kubeconfig, and no NATS address.
struct User(PathBuf);

/// A command that keeps printing.
struct Running(Child, Lines<BufReader<ChildStdout>>);

impl User {
    fn command(&self, line: &str) -> Command {
        let mut command = Command::new(BINARY);
        command
            .args(line.split(' '))
            .env("KUBECONFIG", &self.0)
            .env_remove("NATS_URL")
            .stdin(Stdio::null())
            .kill_on_drop(true);
        command
    }

    /// Whether the command succeeds, and all that it prints.
    async fn tries(&self, line: &str) -> (bool, String) {
        let Output { status, stdout, stderr } =
            timeout(PATIENCE, self.command(line).output()).await.expect(line).unwrap();
        (status.success(), String::from_utf8([stdout, stderr].concat()).unwrap())
    }

    /// Repeats a command until it succeeds with all these words.
    async fn sees(&self, line: &str, words: &[&str]) -> String {
        let attempt = async || match self.tries(line).await {
            (true, text) if words.iter().all(|word| text.contains(word)) => Ok(Some(text)),
            (_, text) => Err(text),
        };
        let text =
            fleetwake_sandbox::eventually(&format!("`{line}` prints {words:?}"), PATIENCE, attempt).await.unwrap();
        println!("$ {line}\n{text}");
        text
    }

    async fn is_refused(&self, line: &str, words: &str) -> String {
        let (succeeds, text) = self.tries(line).await;
        assert!(!succeeds && text.contains(words), "{line}: {text}");
        text
    }

    async fn json(&self, line: &str) -> Value {
        self.sees(&format!("{line} -o json"), &[]).await.parse().unwrap()
    }

    fn starts(&self, line: &str) -> Running {
        let mut child = self.command(line).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Running(child, lines)
    }
}

impl Running {
    /// What it prints up to the first line with all these words.
    async fn until(&mut self, words: &[&str]) -> String {
        let mut text = String::new();
        let read = async {
            while let Some(line) = self.1.next_line().await.unwrap() {
                text += &format!("{line}\n");
                if words.iter().all(|word| line.contains(word)) {
                    return true;
                }
            }
            false
        };
        assert!(timeout(PATIENCE, read).await == Ok(true), "no line has {words:?}:\n{text}");
        text
    }
}
