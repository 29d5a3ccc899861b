//! The difference between two versions of an object, safe to show.

use fleetwake_json::Value;
use fleetwake_schemas::{
    json::{self, Untyped},
    keys,
};
use similar::TextDiff;

use super::overlay::LAST_APPLIED;
use crate::text::printable;

/// The lines of a unified diff of two manifests; none if they differ only in the control plane's bookkeeping.
///
/// A Secret's values are masked, and the lines are printable.
pub fn manifest_diff(before: &Value, after: &Value) -> Vec<String> {
    let (mut before, mut after) = (users_part(before), users_part(after));
    if before.is_secret() || after.is_secret() {
        for path in ["/data", "/stringData", "/metadata/annotations"] {
            mask(before.pointer_mut(path), after.pointer_mut(path));
        }
    }
    line_diff(&before, &after)
}

/// The printable lines of a unified diff of two values. Nothing is masked.
pub fn line_diff(before: &Value, after: &Value) -> Vec<String> {
    let [before, after] = [before, after].map(|object| serde_saphyr::to_string(object).unwrap_or_default());
    let mut config = TextDiff::configure();
    // After this timeout the diff is still correct, but may be longer than necessary.
    config.timeout(std::time::Duration::from_secs(2));
    config.diff_lines(&before, &after).unified_diff().to_string().lines().map(printable).collect()
}

fn users_part(manifest: &Value) -> Value {
    let mut manifest = manifest.clone();
    for section in ["labels", "annotations"] {
        if let Some(Value::Object(mut entries)) = json::remove(&mut manifest, &["metadata", section]) {
            entries.retain(|key, _| !keys::is_bookkeeping(key) && key != LAST_APPLIED);
            if !entries.is_empty() {
                json::set(&mut manifest, &["metadata", section], entries);
            }
        }
    }
    manifest
}

fn mask(before: Option<&mut Value>, mut after: Option<&mut Value>) {
    if let Some(after) = &mut after {
        for (key, value) in after.as_object_mut().into_iter().flat_map(|it| it.iter_mut()) {
            let is_changed = before.as_ref().and_then(|before| before.get(key)).is_some_and(|old| old != value);
            *value = if is_changed { "(hidden, changed)" } else { "(hidden)" }.into();
        }
    }
    if let Some(Value::Object(before)) = before {
        before.values_mut().for_each(|value| *value = "(hidden)".into());
    }
}
