use std::{collections::BTreeSet, fs};

use fleetwake_json::Value;
use fleetwake_schemas::crd;

#[test]
fn api_page_names_every_spec_field() {
    let page = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/api.md")).unwrap();
    let in_code = page.split('`').skip(1).step_by(2);
    let named: BTreeSet<_> = in_code.flat_map(|code| code.split(|c: char| !c.is_alphanumeric())).collect();
    let mut fields = BTreeSet::new();
    for definition in crd::all() {
        collect(&definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"], &mut fields);
    }
    fields.retain(|field| !named.contains(field.as_str()));
    assert!(fields.is_empty(), "docs/api.md does not mention {fields:?}");
}

fn collect(schema: &Value, fields: &mut BTreeSet<String>) {
    for (name, inner) in schema["properties"].as_object().into_iter().flatten() {
        fields.insert(name.to_string());
        collect(inner.get("items").unwrap_or(inner), fields);
    }
}
