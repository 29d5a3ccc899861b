//! Compressing an event's object. Most of it is field names that every object of its kind has.
//!
//! The same bytes sit in NATS's caches, on its disk twice, and in each view, so this is most of the engine's memory.

use std::sync::LazyLock;

use fleetwake_json::Value;

/// A smaller object stays readable as it is.
pub(crate) const LEAST_BYTES: usize = 512;
/// The largest message that NATS can be set to carry.
const MOST_BYTES: usize = 64 << 20;

/// The outlines of common objects, in MessagePack. Stored events refer into it, so it never changes.
static DICTIONARY: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let outlines: Value = serde_json::from_str(include_str!("vocabulary.json")).unwrap_or_default();
    rmp_serde::to_vec_named(&outlines).unwrap_or_default()
});

/// The size as four little-endian bytes, then an LZ4 block.
pub(crate) fn pack(plain: &[u8]) -> Vec<u8> {
    lz4_flex::block::compress_prepend_size_with_dict(plain, &DICTIONARY)
}

/// `None` if it is damaged.
pub(crate) fn unpack(packed: &[u8]) -> Option<Vec<u8>> {
    let (size, block) = lz4_flex::block::uncompressed_size(packed).ok().filter(|(size, _)| *size <= MOST_BYTES)?;
    lz4_flex::block::decompress_with_dict(block, size, &DICTIONARY).ok()
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::RefHash;

    use super::*;

    #[test]
    fn dictionary_never_changes() {
        assert_eq!(RefHash::of_bytes(&DICTIONARY).to_string(), "63d06e15d3347ba42631a73845c84c82");
    }

    #[test]
    fn size_past_the_limit_is_refused_before_anything_is_allocated() {
        let packed = pack(b"text");
        assert_eq!(unpack(&packed).unwrap(), b"text");
        assert_eq!(unpack(&[&u32::MAX.to_le_bytes(), &packed[4..]].concat()), None);
    }
}
