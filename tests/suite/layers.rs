//! The modules of the analysis use only those below them.

use regex::Regex;

/// Lowest first.
const LAYERS: [&str; 8] =
    ["catalogue", "trace", "order", "detect", "rules", "shortcuts", "findings", "driver"];

#[test]
fn imports_run_one_way() {
    let path = Regex::new(r"\bcrate::(\w+|\{)").unwrap();
    for (height, layer) in LAYERS.iter().enumerate().take(LAYERS.len() - 1).skip(1) {
        for file in crate::files_of(&crate::project("analysis/src").join(layer)) {
            let source = std::fs::read_to_string(&file).unwrap();
            let code = source.lines().filter(|line| !line.trim_start().starts_with("//"));
            for used in code.flat_map(|line| path.captures_iter(line)) {
                assert!(LAYERS[..=height].contains(&&used[1]), "{} uses {}", file.display(), &used[0]);
            }
        }
    }
}
