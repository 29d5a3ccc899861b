//! Keeps a binding's `aggregatedStatus` small enough to be stored, however many copies report however much.

use fleetwake_json::Value;
use fleetwake_schemas::{binding::ClusterReport, json::to_json};

/// etcd takes 1.5 MiB for the whole binding, and NATS 1 MiB unless it is told otherwise.
pub(crate) const MAX_BYTES: usize = 512 << 10;

/// Cuts the entries that take more than an even part, if together they are too large. Says whether any was cut.
pub(crate) fn abridge(reports: &mut [ClusterReport]) -> bool {
    let sizes: Vec<_> = reports.iter().map(|report| stored_size(&to_json(report))).collect();
    if sizes.iter().sum::<usize>() <= MAX_BYTES {
        return false;
    }
    let part = MAX_BYTES / reports.len();
    for (report, _) in reports.iter_mut().zip(sizes).filter(|(_, size)| *size > part) {
        // A character can take six bytes as JSON, and the scheduler tells a refusal by its having a message.
        let message = &mut report.applied_message;
        message.truncate(message.floor_char_boundary((part / 12).max(4)));
        let Some(Value::Object(fields)) = report.status.take() else { continue };
        report.status = Some(Value::Object(Default::default()));
        let mut spare_bytes = part.saturating_sub(stored_size(&to_json(&*report)));
        // The scheduler goes by the counts, so they come first.
        let size = |name: &str, value: &Value| stored_size(&name.into()) + stored_size(value) + 2;
        let mut fields: Vec<_> = fields.into_iter().map(|(name, value)| (size(&name, &value), name, value)).collect();
        fields.sort_by_key(|(size, _, value)| (!value.is_number(), *size));
        fields.retain(|(size, ..)| spare_bytes.checked_sub(*size).inspect(|left| spare_bytes = *left).is_some());
        report.status = Some(Value::Object(fields.into_iter().map(|(_, name, value)| (name, value)).collect()));
    }
    true
}

/// The API server stores JSON, in which it escapes the characters that HTML gives a meaning.
fn stored_size(value: &Value) -> usize {
    let text = value.to_string();
    text.len() + 5 * text.bytes().filter(|byte| b"<>&".contains(byte)).count()
}
