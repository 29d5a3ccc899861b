//! The names of derived objects: Karmada's wherever they work, else one with the reference hash.

use crate::{RefHash, Reference, keys};

const MAX_NAME: usize = 253;
const EXECUTION_PREFIX: &str = "karmada-es-";

/// The hub namespace that holds a cluster's Works.
pub fn execution_namespace(cluster: &str) -> String {
    format!("{EXECUTION_PREFIX}{cluster}")
}

/// The cluster whose Works this namespace holds.
pub fn cluster_of_namespace(namespace: &str) -> Option<&str> {
    namespace.strip_prefix(EXECUTION_PREFIX).filter(|cluster| is_dns_label(cluster))
}

/// Names for a reference's binding, best first. Use the next one when another reference has taken a name.
pub fn binding_names(reference: &Reference) -> Vec<String> {
    candidates(format!("{}-{}", plain(&reference.name), reference.kind.to_lowercase()), reference)
}

/// Names for a reference's Work in any cluster, best first.
pub fn work_names(reference: &Reference) -> Vec<String> {
    let name = plain(&reference.name);
    let scope = if reference.namespace.is_empty() { String::new() } else { format!("{}-", reference.namespace) };
    let hash = short_hash(&format!("{scope}{name}-{}", reference.kind).to_lowercase());
    candidates(format!("{name}-{hash}"), reference)
}

/// The name of the placeholder for the deleted Work with this UID.
pub fn placeholder_name(uid: &str) -> String {
    format!("stand-in-{}", RefHash::of_parts(&[uid]))
}

/// The name of the placeholder for a copy that stays for its data. Those who know only the key can find it.
pub fn kept_placeholder_name(key: &Reference) -> String {
    placeholder_name(&key.hash().to_string())
}

/// Each way to read `TEMPLATE-SET-ORDINAL` as a claim template's name and a StatefulSet's.
pub fn claim_readings(claim: &str) -> Vec<(&str, &str)> {
    let numbered = claim.rsplit_once('-').filter(|(_, ordinal)| ordinal.parse::<u32>().is_ok());
    let stem = numbered.map_or("", |(stem, _)| stem);
    stem.match_indices('-').map(|(at, _)| (&stem[..at], &stem[at + 1..])).collect()
}

/// The label by which a dependency's binding names one binding that needs it.
pub fn depended_by_label(namespace: &str, binding: &str) -> String {
    format!("{}{}", keys::label::DEPENDED_BY_PREFIX, short_hash(&format!("{namespace}/{binding}")))
}

/// Whether this is an RFC 1123 label, as namespaces and clusters need.
pub fn is_dns_label(name: &str) -> bool {
    name.len() <= 63 && is_segment(name)
}

/// Whether this is valid as the key of a label or annotation.
pub fn is_label_key(key: &str) -> bool {
    let (prefix, name) = key.split_once('/').map_or((None, key), |(prefix, name)| (Some(prefix), name));
    prefix.is_none_or(is_object_name) && !name.is_empty() && is_label_value(name)
}

pub fn is_label_value(value: &str) -> bool {
    let edge = |c: char| c.is_ascii_alphanumeric();
    let inner = value.chars().all(|c| edge(c) || "-_.".contains(c));
    value.is_empty() || (value.len() <= 63 && inner && value.starts_with(edge) && value.ends_with(edge))
}

fn candidates(karmadas: String, reference: &Reference) -> Vec<String> {
    let hash = reference.hash().to_string();
    let readable: String = reference
        .name
        .chars()
        .map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' })
        .take(MAX_NAME - hash.len() - 1)
        .collect();
    let hashed = format!("{}-{hash}", readable.trim_end_matches('-')).trim_start_matches('-').to_owned();
    if is_object_name(&karmadas) { vec![karmadas, hashed] } else { vec![hashed] }
}

fn plain(name: &str) -> String {
    name.to_lowercase().replace(':', ".")
}

/// Whether this is an RFC 1123 subdomain, as the names of most kinds must be.
pub fn is_object_name(name: &str) -> bool {
    name.len() <= MAX_NAME && name.split('.').all(is_segment)
}

fn is_segment(text: &str) -> bool {
    let legal = text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit() || b == b'-');
    legal && !text.is_empty() && !text.starts_with('-') && !text.ends_with('-')
}

/// Karmada's name suffix: 32-bit FNV-1a in decimal, with the digits respelt.
fn short_hash(text: &str) -> String {
    let hash = text.bytes().fold(0x811c_9dc5_u32, |hash, byte| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193));
    hash.to_string().bytes().map(|digit| char::from(b"456789bcdf"[usize::from(digit - b'0')])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ordinary_objects_get_karmadas_names() {
        for (kind, namespace, name, binding, work) in [
            ("Deployment", "default", "nginx", "nginx-deployment", "nginx-687f7fb96f"),
            ("Namespace", "", "prod", "prod-namespace", "prod-f968896c4"),
            (
                "ClusterRole",
                "",
                "system:controller:tom",
                "system.controller.tom-clusterrole",
                "system.controller.tom-656877dbcf",
            ),
        ] {
            let reference = Reference::new("v1", kind, namespace, name);
            assert_eq!(binding_names(&reference)[0], binding);
            assert_eq!(work_names(&reference)[0], work);
        }
    }

    #[test]
    fn every_legal_name_gets_valid_names_and_a_last_resort_of_its_own() {
        let long = |tail: &str| format!("{}{tail}", "n".repeat(253 - tail.len()));
        let names =
            [long("a"), long("b"), long(".a"), "system::tom".into(), "Ünï cödé".into(), "::".into(), "A_b".into()];
        let mut last_resorts = std::collections::BTreeSet::new();
        for name in &names {
            for api_version in ["mesh.test/v1", "ingress.test/v1"] {
                let reference = Reference::new(api_version, "Gateway", "ns", name);
                let all = [binding_names(&reference), work_names(&reference)].concat();
                assert!(all.iter().all(|name| is_object_name(name)), "{all:?}");
                assert!(last_resorts.insert(all.last().cloned()));
            }
        }
    }
}
