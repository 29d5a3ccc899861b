//! Mutations that leave a document valid JSON. The parser would reject nearly all of libFuzzer's own mutations.

use fastrand::Rng;
use fleetwake_json::{Value, json};
use libfuzzer_sys::fuzzer_mutate;

/// Changes one value of the document in `bytes[..size]`, and returns the new size.
pub fn mutate(bytes: &mut [u8], size: usize, max_size: usize, seed: u32) -> usize {
    let Ok(mut document) = serde_json::from_slice::<Value>(&bytes[..size]) else {
        return fuzzer_mutate(bytes, size, max_size);
    };
    let (mut rng, mut pointers) = (Rng::with_seed(seed.into()), Vec::new());
    list(&document, String::new(), &mut pointers);
    let [changed, other] = [(); 2].map(|()| &pointers[rng.usize(..pointers.len())]);
    let donor = document.pointer(other).cloned().unwrap_or_default();
    let Some(value) = document.pointer_mut(changed) else { return size };
    match (rng.u8(..10), &mut *value) {
        (0..7, Value::String(text)) => *text = mutated(text).into(),
        // Overriders name places in the template by such paths.
        (7, Value::String(text)) => *text = other.trim_start_matches("/template").into(),
        (0..4, Value::Array(items)) if !items.is_empty() => items.push(items[rng.usize(..items.len())].clone()),
        (4..7, Value::Array(items)) if !items.is_empty() => _ = items.remove(rng.usize(..items.len())),
        (0..7, Value::Object(fields)) => {
            let name = fields.keys().nth(rng.usize(..=fields.len())).cloned().unwrap_or_default();
            let field = fields.remove(&name).unwrap_or(donor);
            fields.extend(rng.bool().then(|| (mutated(&name), field)));
        }
        (8, _) => *value = donor,
        _ => {
            let extremes =
                json!([null, true, 0, -1, i32::MAX, i32::MIN, i64::MAX, i64::MIN, u64::MAX, 1e308, "", [], {}]);
            *value = extremes[rng.usize(..extremes.as_array().map_or(1, Vec::len))].clone();
        }
    }
    let text = document.to_string();
    if text.len() > max_size {
        return size;
    }
    bytes[..text.len()].copy_from_slice(text.as_bytes());
    text.len()
}

fn mutated(text: &str) -> String {
    let (mut bytes, max_size) = (text.as_bytes().to_vec(), 2 * text.len() + 16);
    bytes.resize(max_size, 0);
    let size = fuzzer_mutate(&mut bytes, text.len(), max_size);
    String::from_utf8_lossy(&bytes[..size]).into_owned()
}

fn list(value: &Value, pointer: String, pointers: &mut Vec<String>) {
    for (index, item) in value.as_array().into_iter().flatten().enumerate() {
        list(item, format!("{pointer}/{index}"), pointers);
    }
    for (name, field) in value.as_object().into_iter().flatten() {
        list(field, format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1")), pointers);
    }
    pointers.push(pointer);
}
