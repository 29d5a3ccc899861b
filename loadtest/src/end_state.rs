//! Whether the clusters hold exactly what was asked for. It reads them afresh, and trusts no earlier observation.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use fleetwake_json::Value;
use fleetwake_schemas::{Kind, json::Untyped, kind, names};

use crate::{
    site::Site,
    workload::{Seen, Workload},
};

const FAULTS_SHOWN: usize = 10;

/// What one namespace holds, on the hub and on each member.
#[derive(Clone)]
pub struct EndState {
    templates: Vec<Value>,
    bindings: Vec<Value>,
    members: Vec<Holdings>,
}

#[derive(Clone)]
struct Holdings {
    member: String,
    /// The manifests of its Works.
    manifests: Vec<Value>,
    copies: Vec<Value>,
}

impl EndState {
    /// Lists the namespace's templates, bindings, Works and copies.
    pub async fn read(site: &Site, namespace: &str) -> Result<Self> {
        let on_hub = async |kind: Kind, namespace: &str| site.hub.list(&kind.api_version, &kind.kind, namespace).await;
        let mut members = Vec::new();
        for member in &site.members {
            let works = on_hub(kind::WORK, &names::execution_namespace(&member.name)).await?;
            let manifests = works.iter().flat_map(|work| work["spec"]["workload"]["manifests"].items());
            members.push(Holdings {
                member: member.name.clone(),
                manifests: manifests.filter(|manifest| manifest.meta("namespace") == namespace).cloned().collect(),
                copies: member.api.list("apps/v1", "Deployment", namespace).await?,
            });
        }
        let templates = site.hub.list("apps/v1", "Deployment", namespace).await?;
        Ok(Self { templates, bindings: on_hub(kind::RESOURCE_BINDING, namespace).await?, members })
    }

    /// Fails unless this is what `wanted` should lead to, and nothing else.
    pub fn check(&self, wanted: &[Workload]) -> Result<()> {
        let whole = || wanted.iter().map(|workload| (workload, workload.replicas()));
        let mut faults =
            compare("the hub's Deployment", whole(), self.templates.iter().map(named), difference_or_unready);
        let bound = self.bindings.iter().map(|b| (b["spec"]["resource"]["name"].as_str().unwrap_or_default(), b));
        faults.extend(compare("the binding of", whole(), bound, |_, replicas, binding| {
            let placed: i64 = binding["spec"]["clusters"].items().iter().filter_map(|to| to["replicas"].as_i64()).sum();
            (placed != replicas).then(|| format!("places {placed} replicas instead of {replicas}"))
        }));
        for (index, Holdings { member, manifests, copies }) in self.members.iter().enumerate() {
            let shares = || wanted.iter().map(|workload| (workload, workload.shares[index])).filter(|(_, n)| *n > 0);
            faults.extend(compare(&format!("{member}'s Work for"), shares(), manifests.iter().map(named), difference));
            faults.extend(compare(
                &format!("{member}'s copy of"),
                shares(),
                copies.iter().map(named),
                difference_or_unready,
            ));
        }
        refuse(&faults)
    }
}

/// Fails if there are faults, and names the first few.
pub fn refuse(faults: &[String]) -> Result<()> {
    let shown = faults[..faults.len().min(FAULTS_SHOWN)].join("; ");
    ensure!(faults.is_empty(), "the end state is wrong ({} in all): {shown}", faults.len());
    Ok(())
}

fn named(object: &Value) -> (&str, &Value) {
    (object.meta("name"), object)
}

fn compare<'a>(
    what: &str,
    wanted: impl Iterator<Item = (&'a Workload, i64)>,
    found: impl Iterator<Item = (&'a str, &'a Value)>,
    fault_of: impl Fn(&Workload, i64, &Value) -> Option<String>,
) -> Vec<String> {
    let mut missing: BTreeMap<_, _> = wanted.map(|wanted| (wanted.0.name.as_str(), wanted)).collect();
    let mut faults = Vec::new();
    for (name, object) in found {
        let fault = match missing.remove(name) {
            Some((workload, replicas)) => fault_of(workload, replicas, object),
            None => Some("should not exist".to_owned()),
        };
        faults.extend(fault.map(|fault| format!("{what} {name} {fault}")));
    }
    faults.extend(missing.keys().map(|name| format!("{what} {name} is missing")));
    faults
}

fn difference(wanted: &Workload, replicas: i64, deployment: &Value) -> Option<String> {
    let seen = Seen::of(deployment);
    if seen.replicas != replicas {
        Some(format!("has {} replicas instead of {replicas}", seen.replicas))
    } else if seen.image != wanted.image {
        Some(format!("has the image {:?} instead of {:?}", seen.image, wanted.image))
    } else {
        (seen.revision != Some(wanted.revision)).then(|| "lacks the last update".to_owned())
    }
}

fn difference_or_unready(wanted: &Workload, replicas: i64, deployment: &Value) -> Option<String> {
    let unready = || (!Seen::of(deployment).is_ready).then(|| "has a status that does not add up".to_owned());
    difference(wanted, replicas, deployment).or_else(unready)
}

#[cfg(test)]
mod tests {
    use fleetwake_json::json;

    use super::*;

    #[test]
    fn each_kind_of_wrong_end_state_fails_by_name() {
        let web = Workload::sample(1, &[4, 0]);
        let holdings =
            |member: &str, held: Vec<Value>| Holdings { member: member.into(), manifests: held.clone(), copies: held };
        let right = EndState {
            templates: vec![web.stored(4)],
            bindings: vec![json!({"spec": {"resource": {"name": "web"}, "clusters": [{"name": "a", "replicas": 4}]}})],
            members: vec![holdings("a", vec![web.stored(4)]), holdings("b", Vec::new())],
        };
        let wanted = [web];
        right.check(&wanted).unwrap();

        type Damage = fn(&mut EndState);
        let cases: [(Damage, &str); 9] = [
            (|state| state.members[0].copies.clear(), "a's copy of web is missing"),
            (|state| state.members[0].copies[0]["spec"]["replicas"] = 3.into(), "has 3 replicas instead of 4"),
            (|state| state.members[0].copies[0] = Workload::sample(0, &[]).stored(4), "has the image \"app:0\""),
            (|state| state.members[1].copies = state.templates.clone(), "b's copy of web should not exist"),
            (|state| state.members[1].manifests = state.templates.clone(), "b's Work for web should not exist"),
            (|state| state.bindings.push(state.bindings[0].clone()), "the binding of web should not exist"),
            (|state| state.bindings[0]["spec"]["clusters"] = json!([]), "places 0 replicas"),
            (|state| state.templates[0]["status"]["readyReplicas"] = 6.into(), "does not add up"),
            (|state| state.templates[0]["metadata"]["generation"] = 2.into(), "does not add up"),
        ];
        for (damage, expected) in cases {
            let mut state = right.clone();
            damage(&mut state);
            let error = state.check(&wanted).unwrap_err().to_string();
            assert!(error.contains("(1 in all)") && error.contains(expected), "{error}");
        }
    }
}
