use fleetwake_json::json;

use super::*;

/// Run with `UPDATE_GENERATED=1` after changing a reason.
#[test]
fn troubleshooting_page_lists_every_reason() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/troubleshooting.md");
    let mut page = std::fs::read_to_string(path).unwrap();
    for rows in ReasonCode::ALL.chunk_by(|a, b| a.0 == b.0) {
        let status = format!("<!-- generated reasons: {} -->\n", rows[0].0);
        let start = page.find(&status).unwrap_or_else(|| panic!("{path} needs the line {status}")) + status.len();
        let end = start + page[start..].find("<!-- end of generated reasons -->").unwrap();
        let mut table = "\n| Reason | Severity | Meaning | Remedy |\n|---|---|---|---|\n".to_owned();
        for (_, code, meaning) in rows {
            let wait = if code.is_waiting() { ", waiting" } else { "" };
            let (severity, remedy) = (code.severity(), code.remedy().unwrap_or_default());
            table += &format!("| `{code}` | {severity:?}{wait} | {meaning} | {remedy} |\n");
        }
        page.replace_range(start..end, &(table + "\n"));
    }
    if std::env::var_os("UPDATE_GENERATED").is_some() {
        std::fs::write(path, &page).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page, "{path} is stale: test with UPDATE_GENERATED=1");
}

#[test]
fn reasons_are_stored_as_plain_strings_and_unknown_ones_survive() {
    for (stored, code) in [
        ("NoClusterFit", ReasonCode::NoClusterFit),
        ("SchedulerError", ReasonCode::Other("SchedulerError".into())),
        ("", ReasonCode::default()),
    ] {
        assert_eq!(ReasonCode::deserialize(&json!(stored)).unwrap(), code);
        assert_eq!(json!(code), json!(stored));
    }
    let unknown = ReasonCode::from("SchedulerError");
    assert_eq!((unknown.severity(), unknown.is_waiting(), unknown.remedy()), (Severity::Warning, false, None));
}

#[test]
fn reasons_sort_by_spelling() {
    assert!(ReasonCode::AddOnInUse < ReasonCode::Unreadable);
}
