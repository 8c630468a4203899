//! Imports go one way. `docs/architecture.md` draws this.

use std::path::Path;

/// Each module, and all that it may name.
const LAYERS: &[(&str, &str)] = &[
    ("stats", ""),
    ("figures", ""),
    ("chart", ""),
    ("experiment", "stats"),
    ("table", "experiment figures"),
    ("store", "experiment"),
    ("simulate", "experiment stats"),
    ("bids", "experiment stats table chart figures"),
    ("engine", "store experiment"),
    ("api", "engine experiment"),
    ("dashboard", "api engine experiment stats chart figures"),
    ("server", "api dashboard engine store"),
    ("cli", "server api proto engine simulate bids experiment stats table chart figures"),
];

fn source(path: &Path) -> String {
    match std::fs::read_dir(path) {
        Ok(entries) => entries.map(|entry| source(&entry.unwrap().path())).collect(),
        Err(_) => std::fs::read_to_string(path.with_extension("rs")).unwrap_or_default(),
    }
}

#[test]
fn each_module_names_only_those_below_it() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    for entry in std::fs::read_dir(&root).unwrap().map(|entry| entry.unwrap().path()) {
        let (module, text) = (entry.file_stem().unwrap().to_str().unwrap(), source(&entry));
        if ["lib", "main", "testing"].contains(&module) {
            continue;
        }
        let (_, allowed) =
            LAYERS.iter().find(|layer| layer.0 == module).expect("every module has a layer");
        for rest in text.split("crate::").skip(1) {
            let named = rest.split(|c: char| !c.is_alphanumeric()).next().unwrap();
            let is_allowed = [module, "testing"]
                .into_iter()
                .chain(allowed.split_whitespace())
                .any(|name| name == named);
            assert!(is_allowed, "{module} names crate::{named}");
        }
    }
}

#[test]
fn the_maths_and_the_domain_know_no_runtime_wire_clock_or_ambient_randomness() {
    for module in ["stats", "experiment"] {
        let text = source(&Path::new(env!("CARGO_MANIFEST_DIR")).join("src").join(module));
        assert!(text.len() > 10_000);
        for banned in ["tokio", "prost", "::now()", "rand::rng()", "rand::random"] {
            assert!(!text.contains(banned), "{module} uses {banned}");
        }
    }
}
