//! Finding the files in a folder.

use std::{
    collections::BTreeSet,
    fs, io,
    path::{Path, PathBuf},
};

use super::Invalid;

/// The files that these paths name. A folder gives its YAML and JSON files, at any depth and in order of name.
///
/// A file or folder counts once, however many paths and links lead to it.
pub fn find(paths: &[PathBuf]) -> Result<Vec<PathBuf>, Invalid> {
    let (mut files, mut visited) = (Vec::new(), BTreeSet::new());
    let mut pending: Vec<_> = paths.iter().rev().cloned().collect();
    while let Some(path) = pending.pop() {
        // A pipe, as in `-f <(helm template .)`, has no canonical path.
        if !visited.insert(fs::canonicalize(&path).unwrap_or_else(|_| path.clone())) {
            continue;
        }
        if path.is_dir() && path != Path::new("-") {
            let inside = children(&path).map_err(|error| Invalid::one(format!("{}: {error}", path.display())))?;
            pending.extend(inside.into_iter().rev());
        } else {
            files.push(path);
        }
    }
    Ok(files)
}

fn children(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut children = BTreeSet::new();
    for entry in fs::read_dir(folder)? {
        let entry = entry?;
        let path = entry.path();
        let extension = path.extension().unwrap_or_default();
        let is_manifest = ["yaml", "yml", "json"].iter().any(|known| extension.eq_ignore_ascii_case(known));
        if !entry.file_name().as_encoded_bytes().starts_with(b".") && (is_manifest || path.is_dir()) {
            children.insert(path);
        }
    }
    Ok(children)
}
