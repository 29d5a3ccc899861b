//! The chart's hub stores an APIService as a local one, so as not to wait for a server that runs on the members.

use fleetwake_json::{Value, json};
use fleetwake_schemas::json::{self, Untyped};

/// The annotations that `deploy/chart/files/hub/apiservice-templates.yaml` writes start with this.
const PREFIX: &str = "apiservice.fleetwake.io/";

/// Gives an APIService back the way to its server, as its author wrote it.
pub fn restore_api_service(object: &mut Value) {
    if object.kind() != "APIService" || !object.api_version().starts_with("apiregistration.k8s.io/") {
        return;
    }
    let mut take = |field: &str| {
        let value = json::remove(object, &["metadata", "annotations", &format!("{PREFIX}{field}")]);
        value.as_ref().and_then(Value::as_str).filter(|text| !text.is_empty()).map(str::to_owned)
    };
    let [name, namespace, port, ca_bundle, insecure] =
        ["service", "namespace", "port", "ca-bundle", "insecure-skip-tls-verify"].map(&mut take);
    // A service beside the annotations was written later, on a hub that leaves it alone.
    if name.is_none() || object["spec"]["service"].is_object() {
        return;
    }
    let port = port.and_then(|port| port.parse::<u16>().ok()).unwrap_or(443);
    json::set(object, &["spec", "service"], json!({"name": name, "namespace": namespace, "port": port}));
    if let Some(ca_bundle) = ca_bundle {
        json::set(object, &["spec", "caBundle"], ca_bundle);
    }
    if insecure.is_some_and(|text| text == "true") {
        json::set(object, &["spec", "insecureSkipTLSVerify"], true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn api_service_gets_back_what_the_hub_moved() {
        let restored = |notes: &[(&str, &str)], spec: Value| {
            let mut object = json!({"apiVersion": "apiregistration.k8s.io/v1", "kind": "APIService", "spec": spec});
            json::annotate(&mut object, "mine", "stays");
            notes.iter().for_each(|(field, text)| json::annotate(&mut object, &format!("{PREFIX}{field}"), *text));
            restore_api_service(&mut object);
            assert_eq!(object["metadata"]["annotations"], json!({"mine": "stays"}));
            object["spec"].take()
        };
        let moved = |ca_bundle, insecure| {
            let way = [("service", "m"), ("namespace", "n"), ("port", "8443")];
            [&way[..], &[("ca-bundle", ca_bundle), ("insecure-skip-tls-verify", insecure)]].concat()
        };
        let service = json!({"name": "m", "namespace": "n", "port": 8443});
        assert_eq!(restored(&moved("YQ==", "false"), json!({})), json!({"service": service, "caBundle": "YQ=="}));
        assert_eq!(restored(&moved("", "true"), json!({})), json!({"service": service, "insecureSkipTLSVerify": true}));
        assert_eq!(restored(&[], json!({"group": "local"})), json!({"group": "local"}));
        let written = json!({"service": {"name": "later"}});
        assert_eq!(restored(&moved("", "true"), written.clone()), written);
    }
}
