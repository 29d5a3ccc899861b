//! JSON that is too deep or too long to be parsed in one piece.
//!
//! An API server stores up to 10,000 levels, and the parser reads 127. What lies deeper is read as null, so that the
//! object still exists for every service. Nothing that deep is sent, so no object is ever written with a part cut off.

use fleetwake_json::Value;

use super::Error;

const DEEPEST_READ: usize = 127;
/// Leaves spare levels for `managedFields`, and is below the depth of a cut manifest from a Work or an override.
const DEEPEST_SENT: usize = 120;

/// Refuses a request that could not be read back.
pub(super) fn check(body: &Value) -> Result<(), Error> {
    if is_deeper(body, DEEPEST_SENT) {
        return Err(Error::refused(422, format!("it is nested deeper than {DEEPEST_SENT} levels")));
    }
    Ok(())
}

fn is_deeper(value: &Value, levels: usize) -> bool {
    match value {
        Value::Array(items) => levels == 0 || items.iter().any(|item| is_deeper(item, levels - 1)),
        Value::Object(fields) => levels == 0 || fields.values().any(|field| is_deeper(field, levels - 1)),
        _ => false,
    }
}

/// The text with null in place of whatever is too deep for the parser.
pub(super) fn cut(mut text: &[u8]) -> Vec<u8> {
    let (mut scanner, mut kept) = (Scanner::default(), Vec::with_capacity(text.len()));
    while let Some(Bracket { before, byte, level, opens }) = scanner.next(&mut text) {
        if level <= DEEPEST_READ {
            kept.extend(before);
            kept.push(byte);
        } else if level == DEEPEST_READ + 1 && opens {
            kept.extend(before);
            kept.extend(b"null");
        }
    }
    kept.extend(text);
    kept
}

/// Takes the items out of a list as its bytes arrive.
#[derive(Default)]
pub(super) struct Splitter {
    scanner: Scanner,
    /// The list so far, without its items.
    pub rest: Vec<u8>,
    item: Vec<u8>,
    is_in_items: bool,
}

impl Splitter {
    /// Returns the items that end in this chunk.
    pub(super) fn feed(&mut self, mut chunk: &[u8]) -> Vec<Vec<u8>> {
        let mut items = Vec::new();
        while let Some(Bracket { before, byte, level, opens }) = self.scanner.next(&mut chunk) {
            self.keep(before);
            if self.is_in_items && level > 2 {
                self.item.push(byte);
                items.extend((level == 3 && !opens).then(|| std::mem::take(&mut self.item)));
            } else {
                self.rest.push(byte);
                // A list has no other array among its fields.
                self.is_in_items = level == 2 && byte == b'[';
            }
        }
        self.keep(chunk);
        items
    }

    fn keep(&mut self, text: &[u8]) {
        if !self.item.is_empty() {
            self.item.extend_from_slice(text);
        } else if !self.is_in_items {
            self.rest.extend_from_slice(text);
        }
    }
}

/// Finds the brackets outside strings, across chunks.
#[derive(Default)]
struct Scanner {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

struct Bracket<'a> {
    before: &'a [u8],
    byte: u8,
    /// 1 for the outermost pair.
    level: usize,
    opens: bool,
}

impl Scanner {
    /// Moves `text` past its next bracket. If it has none it is left as it is, and counts as read.
    fn next<'a>(&mut self, text: &mut &'a [u8]) -> Option<Bracket<'a>> {
        let (all, mut at) = (*text, 0);
        while at < all.len() {
            match all[at] {
                _ if self.is_escaped => self.is_escaped = false,
                b'\\' => self.is_escaped = true,
                b'"' => self.is_in_string = !self.is_in_string,
                byte @ (b'{' | b'[' | b'}' | b']') if !self.is_in_string => {
                    let opens = matches!(byte, b'{' | b'[');
                    let level = self.depth + usize::from(opens);
                    self.depth = if opens { level } else { level.saturating_sub(1) };
                    *text = &all[at + 1..];
                    return Some(Bracket { before: &all[..at], byte, level, opens });
                }
                _ => {}
            }
            at += 1;
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    fn nested(levels: usize) -> String {
        format!(r#"{}"}}\"[" {}"#, r#"{"a":"#.repeat(levels), r#","z":1}"#.repeat(levels))
    }

    fn random_value(random: &mut fastrand::Rng, levels: usize) -> Value {
        let text = |random: &mut fastrand::Rng| -> String {
            (0..random.usize(..6)).filter_map(|_| random.choice(['{', '}', '[', ']', '"', '\\', ',', 'é'])).collect()
        };
        match random.usize(..if levels == 0 { 2 } else { 4 }) {
            0 => json!(text(random)),
            1 => json!(random.i32(..)),
            2 => (0..random.usize(..4)).map(|_| random_value(random, levels - 1)).collect(),
            _ => (0..random.usize(..4)).map(|_| (text(random), random_value(random, levels - 1))).collect(),
        }
    }

    #[test]
    fn any_depth_can_be_read_and_nothing_that_was_cut_can_be_sent() {
        assert_eq!(cut(nested(DEEPEST_READ).as_bytes()), nested(DEEPEST_READ).as_bytes());
        for levels in [DEEPEST_READ + 1, 10_000] {
            assert!(serde_json::from_str::<Value>(&nested(levels)).is_err());
            let read: Value = serde_json::from_slice(&cut(nested(levels).as_bytes())).unwrap();
            assert_eq!(read.pointer(&"/a".repeat(DEEPEST_READ - 1)), Some(&json!({"a": null, "z": 1})));
            assert!(check(read.pointer("/a/a/a/a").unwrap()).is_err(), "as a Work's manifest");
        }
        assert!(check(&serde_json::from_str(&nested(DEEPEST_SENT)).unwrap()).is_ok());
    }

    #[test]
    fn items_come_out_whole_wherever_the_chunks_end() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..500 {
            let items: Vec<_> = (0..random.usize(..4)).map(|_| json!({"a": random_value(&mut random, 3)})).collect();
            let metadata = json!({"continue": "[\"", "novel": {"a": [{}]}});
            let list = json!({"apiVersion": "v1", "items": items, "metadata": metadata});
            let text = if random.bool() { format!("{list}") } else { format!("{list:#}") };
            let mut splitter = Splitter::default();
            let found = text.as_bytes().chunks(random.usize(1..40)).flat_map(|chunk| splitter.feed(chunk));
            let found: Vec<Value> = found.map(|item| serde_json::from_slice(&item).unwrap()).collect();
            assert_eq!(found, items);
            let rest: Value = serde_json::from_slice(&splitter.rest).unwrap();
            assert_eq!(rest, json!({"apiVersion": "v1", "items": [], "metadata": metadata}));
        }
    }
}
