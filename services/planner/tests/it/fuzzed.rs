//! The fuzz targets on their seeds and on what they have found, without libFuzzer.

#[path = "../../../../fuzz/src/targets.rs"]
mod targets;

use std::{fs, path::Path};

use fleetwake_json::Value;

#[test]
fn seeds_reach_a_result_and_findings_stay_mended() {
    type Target = fn(&Value) -> bool;
    let all: [(&str, Target); 4] = [
        ("jsonpath", targets::jsonpath),
        ("lua", targets::lua),
        ("overriders", targets::overriders),
        ("selectors", targets::selectors),
    ];
    for (name, target) in all {
        let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/cases").join(name);
        for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
            let is_refused = path.file_name().unwrap().to_string_lossy().starts_with("refused-");
            let case = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
            assert_eq!(target(&case), !is_refused, "{}", path.display());
        }
    }
}
