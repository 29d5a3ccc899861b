//! The one key that follows an object from template to member copies.

use std::{fmt, str::FromStr};

use fleetwake_json::Value;
use serde::{Deserialize, Serialize};

use crate::{json::Untyped, kind::group_of};

/// An object's group, kind, namespace and name. Never a UID or version, so it survives a restore and an upgrade.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Reference {
    pub group: String,
    pub kind: String,
    /// Empty for a cluster-scoped object.
    pub namespace: String,
    pub name: String,
}

impl Reference {
    pub fn new(api_version: &str, kind: &str, namespace: &str, name: &str) -> Self {
        let group = group_of(api_version).to_owned();
        Self { group, kind: kind.to_owned(), namespace: namespace.to_owned(), name: name.to_owned() }
    }

    pub fn of(object: &Value) -> Self {
        Self::new(object.api_version(), object.kind(), object.meta("namespace"), object.meta("name"))
    }

    pub fn is_namespace(&self) -> bool {
        self.group.is_empty() && self.kind == "Namespace"
    }

    /// The 128-bit hash that keys subjects and labels.
    pub fn hash(&self) -> RefHash {
        RefHash::of_parts(&[&self.group, &self.kind, &self.namespace, &self.name])
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let dot = if self.group.is_empty() { "" } else { "." };
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{}{dot}{} {}{slash}{}", self.kind, self.group, self.namespace, self.name)
    }
}

/// The first 128 bits of a BLAKE3 hash, written as 32 hex digits.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct RefHash(pub u128);

impl RefHash {
    /// Hashes strings, each behind its length, so that no two lists share an encoding.
    pub fn of_parts(parts: &[&str]) -> Self {
        let mut hasher = blake3::Hasher::new();
        for part in parts {
            hasher.update(&(part.len() as u64).to_be_bytes()).update(part.as_bytes());
        }
        Self::truncate(hasher.finalize())
    }

    pub fn of_bytes(bytes: &[u8]) -> Self {
        Self::truncate(blake3::hash(bytes))
    }

    fn truncate(hash: blake3::Hash) -> Self {
        Self(hash.as_bytes()[..16].iter().fold(0, |sum, byte| sum << 8 | u128::from(*byte)))
    }

    /// Which of `count` partitions holds this key.
    pub fn partition(self, count: u16) -> u16 {
        (self.0 % u128::from(count.max(1))) as u16
    }

    /// The hash in the shape of Karmada's permanent IDs.
    pub fn as_uuid(self) -> String {
        let hex = self.to_string();
        format!("{}-{}-8{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..])
    }
}

impl fmt::Display for RefHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Several times faster than `{:032x}`, and hashes are in every subject and label.
        let digits: [u8; 32] = std::array::from_fn(|at| b"0123456789abcdef"[(self.0 >> (124 - 4 * at)) as usize & 15]);
        f.write_str(str::from_utf8(&digits).unwrap_or_default())
    }
}

impl fmt::Debug for RefHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl FromStr for RefHash {
    type Err = std::num::ParseIntError;

    fn from_str(hex: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(hex, 16).map(Self)
    }
}

impl TryFrom<String> for RefHash {
    type Error = std::num::ParseIntError;

    fn try_from(hex: String) -> Result<Self, Self::Error> {
        hex.parse()
    }
}

impl From<RefHash> for String {
    fn from(hash: RefHash) -> Self {
        hash.to_string()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_is_no_part_of_a_reference_but_every_other_part_is() {
        let hash = |api, kind, namespace, name| Reference::new(api, kind, namespace, name).hash();
        assert_eq!(hash("apps/v1", "A", "n", "x"), hash("apps/v2", "A", "n", "x"));
        assert_ne!(hash("apps/v1", "A", "n", "x"), hash("other/v1", "A", "n", "x"));
        assert_ne!(hash("v1", "A", "a-b", "c"), hash("v1", "A", "a", "b-c"));
        assert_ne!(hash("v1", "A", "ab", "c"), hash("v1", "A", "a", "bc"));
        assert_ne!(hash("v1", "A", "", "x"), hash("v1", "A", "", "X"));
    }
}
