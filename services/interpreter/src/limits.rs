//! Limits on what is read from an object, by a script or a built-in rule. Each keeps a binding or Work storable.

use fleetwake_schemas::{
    binding::{Dependency, ReplicaRequirements},
    json::{self, to_json},
    limits::MAX_ENTRIES,
};

use crate::Error;

pub(crate) const MAX_SCRIPT_BYTES: usize = 256 << 10;
/// Every dependency script of a kind runs for each object, each up to the time limit.
pub(crate) const MAX_DEPENDENCY_SCRIPTS: usize = 16;
pub(crate) const MAX_COMPONENTS: usize = 64;
/// A binding holds one reflected status for each cluster.
pub(crate) const MAX_REFLECTED_BYTES: usize = 256 << 10;
pub(crate) const MAX_STATUS_BYTES: usize = 1 << 20;
/// A reservation repeats a replica's resource requests for each cluster.
const MAX_RESOURCES: usize = 64;
const MAX_RESOURCE_NAME_BYTES: usize = 317;
const MAX_REQUIREMENTS_BYTES: usize = 256 << 10;
/// Dependencies are stored in an annotation, and all annotations of an object together may take 256 KiB.
const MAX_DEPENDENCIES_BYTES: usize = 192 << 10;

pub(crate) fn check_requirements(needs: &ReplicaRequirements) -> Result<(), Error> {
    let requests = &needs.resource_request;
    if requests.len() > MAX_RESOURCES || requests.keys().any(|name| name.len() > MAX_RESOURCE_NAME_BYTES) {
        let problem = format!("may name at most {MAX_RESOURCES} resources, of {MAX_RESOURCE_NAME_BYTES} bytes each");
        return Err(Error::malformed("a replica's requests", problem));
    }
    // Most replicas have only resource requests, so they need not be serialized to be measured.
    let has_more = needs.node_claim.is_some() || !needs.priority_class_name.is_empty() || !needs.unknown.is_empty();
    if needs.namespace.len() + if has_more { json::size(&to_json(needs)) } else { 0 } > MAX_REQUIREMENTS_BYTES {
        let problem = format!("may take at most {} KiB", MAX_REQUIREMENTS_BYTES >> 10);
        return Err(Error::malformed("a replica's requirements", problem));
    }
    Ok(())
}

pub(crate) fn check_dependencies(found: &[Dependency]) -> Result<(), Error> {
    if found.len() > MAX_ENTRIES || json::size(&to_json(&found)) > MAX_DEPENDENCIES_BYTES {
        let problem = format!("may be at most {MAX_ENTRIES}, in {} KiB", MAX_DEPENDENCIES_BYTES >> 10);
        return Err(Error::malformed("its dependencies", problem));
    }
    Ok(())
}
