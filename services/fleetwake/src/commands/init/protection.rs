//! The admission policy that does the work of Karmada's deletion protection webhook.

use fleetwake_events::{Action, Target, Write, semantic};
use fleetwake_json::{Value, json};
use fleetwake_runtime::api::{Api, Error};
use fleetwake_schemas::keys::label::DELETION_PROTECTED as LABEL;

const NAME: &str = "deletion-protection.fleetwake.io";

/// The policy and its binding. The server's defaults are spelled out, so that what it stores compares equal.
pub fn parts() -> [Value; 2] {
    let rule =
        json!({"operations": ["DELETE"], "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "scope": "*"});
    let policy = json!({
        "failurePolicy": "Fail",
        "matchConstraints": {
            "resourceRules": [rule], "objectSelector": {"matchLabels": {LABEL: "Always"}},
            "namespaceSelector": {}, "matchPolicy": "Equivalent",
        },
        // The message is the same as Karmada's, because scripts may look for it.
        "validations": [{
            "expression": "false", "reason": "Forbidden",
            "message": format!("This resource is protected, please make sure to remove the label: {LABEL}"),
        }],
    });
    let binding = json!({"policyName": NAME, "validationActions": ["Deny"]});
    [("ValidatingAdmissionPolicy", policy), ("ValidatingAdmissionPolicyBinding", binding)].map(|(kind, spec)| {
        let metadata = json!({"name": NAME, "labels": {"app.kubernetes.io/managed-by": "fleetwake"}});
        json!({"apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": metadata, "spec": spec})
    })
}

/// Installs what is missing or differs. If this hub or user cannot have it, returns a warning that says why.
pub async fn install(hub: &Api) -> Result<Option<String>, Error> {
    for part in parts() {
        let why = match install_part(hub, &part).await {
            Ok(()) => continue,
            Err(Error::Refused { code: 404, .. }) => format!(
                "the hub does not serve {}, which Kubernetes has from 1.30 on; upgrade it and repeat `fleetwake init`",
                Target::of(&part).kind
            ),
            Err(error @ Error::Refused { .. }) => format!(
                "{error}; repeat `fleetwake init` as a user who may get, create and patch the \
                 ValidatingAdmissionPolicy {NAME} and its binding"
            ),
            Err(error) => return Err(error),
        };
        return Ok(Some(format!(
            "deletion protection was not installed, so the label {LABEL} may protect nothing: {why}"
        )));
    }
    Ok(None)
}

async fn install_part(hub: &Api, part: &Value) -> Result<(), Error> {
    let target = Target::of(part);
    let action = match hub.get(&target).await? {
        None => Action::Apply(part.clone()),
        // Patch it, because an apply would keep what someone else has added, such as an exemption.
        Some(stored) => match semantic::merge_patch(&stored["spec"], &part["spec"]) {
            Some(spec) => Action::Patch(json!({"spec": spec})),
            None => return Ok(()),
        },
    };
    hub.send(&Write { action, ..Write::create(part, "") }).await?;
    tracing::info!("installed the {target}");
    Ok(())
}
