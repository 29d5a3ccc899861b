//! Paths such as `spec.tasks.*.template`, in which `*` stands for every item of a list or value of a map.
//! A step such as `*SecretRef` stands for the values whose keys end like that.

use fleetwake_json::Value;

/// What the path leads to, each with the key that it has in its map. The empty path leads to the root.
pub(super) fn entries<'a>(root: &'a Value, path: &str) -> Vec<(&'a str, &'a Value)> {
    let mut found = vec![("", root)];
    for step in path.split_terminator('.') {
        let below = |(_, node): (&str, &'a Value)| match node {
            Value::Array(items) if step == "*" => items.iter().map(|item| ("", item)).collect(),
            Value::Object(fields) if step.starts_with('*') => {
                fields.iter().filter(|(key, _)| key.ends_with(&step[1..])).map(|(key, it)| (key.as_str(), it)).collect()
            }
            Value::Object(fields) => Vec::from_iter(fields.get_key_value(step).map(|(key, it)| (key.as_str(), it))),
            _ => Vec::new(),
        };
        found = found.into_iter().flat_map(below).filter(|(_, value)| !value.is_null()).collect();
    }
    found
}

/// What any of several paths leads to. They are parted by spaces.
pub(super) fn all<'a>(root: &'a Value, paths: &str) -> Vec<&'a Value> {
    paths.split_whitespace().flat_map(|path| entries(root, path)).map(|(_, value)| value).collect()
}

pub(crate) fn first<'a>(root: &'a Value, paths: &str) -> Option<&'a Value> {
    all(root, paths).first().copied()
}

/// The pod templates whose specs these paths lead to.
pub(super) fn templates<'a>(root: &'a Value, paths: &str) -> Vec<&'a Value> {
    let parents = paths.split_whitespace().flat_map(|path| entries(root, path.trim_end_matches("spec")));
    parents.map(|(_, template)| template).filter(|template| template["spec"].is_object()).collect()
}
