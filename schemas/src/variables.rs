//! Variables such as `${cluster.name}` in the values of an override policy.

use crate::{Cluster, OverridePolicy, keys::annotation};

/// What every variable starts with. Any other `${...}` is left to the shell or program that it was written for.
pub const OPENING: &str = "${cluster.";
/// It repeats the Cluster's whole spec, which the authors of override policies may have no right to read.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

/// Why a text cannot be filled in. It names the variable, and never a value.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Unfilled {
    #[error("this cluster has no value for ${{cluster.{0}}}")]
    Missing(String),
    #[error("${{cluster.{0}}} is no variable; there are name, region, provider, zone, labels.KEY and annotations.KEY")]
    Unknown(String),
    #[error("a variable lacks its closing brace")]
    Unclosed,
    #[error("the variables insert more text than a manifest can hold")]
    TooLong,
}

impl OverridePolicy {
    /// Whether it has asked for variables.
    pub fn has_variables(&self) -> bool {
        self.metadata.is_set(annotation::VARIABLES)
    }
}

/// Replaces each variable by its value, which is not searched again. `$${cluster.` gives `${cluster.`.
///
/// `allowance` is how many bytes may still be inserted.
pub fn fill(text: &str, cluster: &Cluster, allowance: &mut usize) -> Result<String, Unfilled> {
    let (mut filled, mut rest) = (String::new(), text);
    while let Some((before, after)) = rest.split_once(OPENING) {
        if let Some(before) = before.strip_suffix('$') {
            filled.extend([before, OPENING]);
            rest = after;
            continue;
        }
        let (name, after) = after.split_once('}').ok_or(Unfilled::Unclosed)?;
        let value = value_of(name, cluster)?;
        *allowance = allowance.checked_sub(value.len()).ok_or(Unfilled::TooLong)?;
        filled.extend([before, value]);
        rest = after;
    }
    Ok(filled + rest)
}

fn value_of<'a>(name: &str, cluster: &'a Cluster) -> Result<&'a str, Unfilled> {
    let (meta, spec) = (&cluster.metadata, &cluster.spec);
    let field = |value: &'a String| Some(value.as_str()).filter(|value| !value.is_empty());
    // No key is longer, and the name goes into a condition.
    let shown = || name.chars().take(330).collect();
    let value = match (name, name.split_once('.')) {
        ("name", _) => field(&meta.name),
        ("region", _) => field(&spec.region),
        ("provider", _) => field(&spec.provider),
        ("zone", _) => spec.all_zones().first().and_then(field),
        (_, Some(("labels", key))) => meta.label(key),
        (_, Some(("annotations", key))) => meta.annotation(key).filter(|_| key != LAST_APPLIED),
        _ => return Err(Unfilled::Unknown(shown())),
    };
    value.ok_or_else(|| Unfilled::Missing(shown()))
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn each_variable_is_replaced_once_and_a_missing_one_is_named() {
        let annotations = json!({"note": "${cluster.name}", LAST_APPLIED: "{}"});
        let cluster: Cluster = fleetwake_json::from_value(json!({
            "apiVersion": "cluster.karmada.io/v1alpha1", "kind": "Cluster",
            "metadata": {"name": "ams", "labels": {"example.com/tier": "gold", "empty": ""}, "annotations": annotations},
            "spec": {"syncMode": "Push", "region": "eu", "zones": ["eu-1", "eu-2"]},
        }))
        .unwrap();
        for (text, expected) in [
            ("${cluster.name}.${cluster.region}/${cluster.zone}", Ok("ams.eu/eu-1")),
            ("${cluster.labels.example.com/tier}${cluster.labels.empty}", Ok("gold")),
            ("${cluster.annotations.note}", Ok("${cluster.name}")),
            ("$${cluster.name} ${HOME} $$ ${cluster.name}", Ok("${cluster.name} ${HOME} $$ ams")),
            ("${cluster.provider}", Err(Unfilled::Missing("provider".into()))),
            ("${cluster.labels.team}", Err(Unfilled::Missing("labels.team".into()))),
            ("${cluster.nmae}", Err(Unfilled::Unknown("nmae".into()))),
            ("${cluster.name", Err(Unfilled::Unclosed)),
            (&"${cluster.name}".repeat(40), Err(Unfilled::TooLong)),
        ] {
            assert_eq!(fill(text, &cluster, &mut 100), expected.map(str::to_owned), "{text}");
        }
        assert!(fill(&format!("${{cluster.annotations.{LAST_APPLIED}}}"), &cluster, &mut 100).is_err());
    }
}
