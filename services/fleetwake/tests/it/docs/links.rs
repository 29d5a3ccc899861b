//! Every relative link of the manual leads to a file, and to a heading in it if it names one.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::in_repository;

fn pages(path: PathBuf) -> Vec<PathBuf> {
    match path.read_dir() {
        Ok(entries) => entries.flat_map(|entry| pages(entry.unwrap().path())).collect(),
        Err(_) => Vec::from_iter(path.extension().is_some_and(|it| it == "md").then_some(path)),
    }
}

/// A page without its code blocks.
fn prose(page: &Path) -> String {
    fs::read_to_string(page).unwrap().split("```").step_by(2).collect()
}

/// The anchor that GitHub gives a heading.
fn anchor(heading: &str) -> String {
    let text = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
    text.chars().filter(|c| c.is_alphanumeric() || "-_".contains(*c)).collect()
}

fn resolves(page: &Path, link: &str) -> bool {
    let (file, wanted) = link.split_once('#').unwrap_or((link, ""));
    let target = if file.is_empty() { page.to_owned() } else { page.parent().unwrap().join(file) };
    let has_heading = || prose(&target).lines().any(|line| line.starts_with('#') && anchor(line) == wanted);
    target.exists() && (wanted.is_empty() || has_heading())
}

#[test]
fn every_relative_link_and_anchor_resolves() {
    let (mut checked, mut broken) = (0, Vec::new());
    for page in ["README.md", "CHANGELOG.md", "docs", "examples"].map(in_repository).into_iter().flat_map(pages) {
        let text = prose(&page);
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            checked += 1;
            if !resolves(&page, link) {
                broken.push(format!("{}: {link}", page.strip_prefix(in_repository("")).unwrap().display()));
            }
        }
    }
    assert!(checked > 0 && broken.is_empty(), "of {checked} links, these lead nowhere: {broken:#?}");
}

#[test]
fn missing_file_and_missing_heading_are_noticed() {
    let readme = in_repository("README.md");
    for (link, expected) in [("#limits", true), ("docs", true), ("#nowhere", false), ("docs/nowhere.md", false)] {
        assert_eq!(resolves(&readme, link), expected, "{link}");
    }
}
