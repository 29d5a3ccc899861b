//! `docs/reference/cli.md` is the binary's own help, with the options that commands share listed once.

use std::{collections::BTreeMap, fs, process::Command};

use super::in_repository;
use crate::rig::BINARY;

const INTRODUCTION: &str = "# Command line

<!-- Generated from --help. To rewrite it: UPDATE_GENERATED=1 cargo test --workspace --test it docs::cli -->

A flag wins over its environment variable. Results go to stdout, and logs to stderr.
";
const SHARED: [&str; 4] = ["Hub", "NATS", "Fleet settings", "Logging"];

/// A command's help, split before each line that is not indented.
fn sections(command: &[&str]) -> Vec<String> {
    // The help shows the values of variables, and is wrapped to the terminal.
    let output = Command::new(BINARY).args(&command[1..]).arg("--help").env_clear().env("COLUMNS", "120").output();
    let output = output.unwrap();
    assert!(output.status.success(), "{command:?}: {output:?}");
    let mut sections = vec![String::new()];
    for line in String::from_utf8(output.stdout).unwrap().lines() {
        if line.starts_with(char::is_alphabetic) {
            sections.push(String::new());
        }
        *sections.last_mut().unwrap() += &format!("{}\n", line.trim_end());
    }
    sections
}

/// The page's part for a command and its subcommands. Their shared options go to `shared` instead.
fn describe(command: &[&str], shared: &mut BTreeMap<&'static str, String>) -> String {
    let (mut own, mut links, mut below) = (String::new(), Vec::new(), String::new());
    for section in sections(command) {
        let (heading, body) = section.split_once(":\n").unwrap_or_default();
        if heading == "Commands" {
            let names = body.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
            for name in names.filter(|name| !["", "help"].contains(name)) {
                below += &describe(&[command, &[name]].concat(), shared);
            }
        }
        let group = SHARED.into_iter().find(|group| *group == heading);
        let is_same = |group: &&'static str| {
            let listed = shared.entry(*group).or_insert_with(|| body.to_owned());
            // Clap puts each description on a line of its own for some commands only.
            if listed.split_whitespace().ne(body.split_whitespace()) {
                return false;
            }
            if body.lines().count() < listed.lines().count() {
                *listed = body.to_owned();
            }
            true
        };
        match group.filter(is_same) {
            Some(group) => links.push(format!("[{group}](#{})", group.to_lowercase().replace(' ', "-"))),
            None => own += &section,
        }
    }
    let links = if links.is_empty() { String::new() } else { format!("\nShared options: {}.\n", links.join(", ")) };
    format!("\n## {}\n\n```text\n{}\n```\n{links}{below}", command.join(" "), own.trim_end())
}

#[test]
fn command_line_page_is_current() {
    let mut shared = BTreeMap::new();
    let mut page = format!("{INTRODUCTION}{}\n## Shared options\n", describe(&["fleetwake"], &mut shared));
    for group in SHARED {
        page += &format!("\n### {group}\n\n```text\n{}\n```\n", shared[group].trim_end());
    }
    let path = in_repository("docs/reference/cli.md");
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        fs::write(&path, &page).unwrap();
    }
    let is_current = fs::read_to_string(&path).is_ok_and(|stored| stored == page);
    assert!(is_current, "docs/reference/cli.md is stale. Run this test with UPDATE_GENERATED=1");
}
