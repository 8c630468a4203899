//! Imports go one way. `docs/architecture.md` draws this.

use std::path::Path;

use crate::harness::modules::Modules;

/// Each module at the top of `src/`, and each folder below, with all of its siblings that it may name.
const LAYERS: &[(&str, &str)] = &[
    ("base", ""),
    ("stats", ""),
    ("stats::pooling", "contest same_period"),
    ("figures", ""),
    ("chart", ""),
    ("table", "base figures"),
    ("experiment", "base stats"),
    ("counts", "base experiment"),
    ("attribution", "base experiment counts"),
    ("model", "base stats experiment counts"),
    ("report", "base stats experiment counts model"),
    ("store", "base experiment counts attribution"),
    ("store::schema", "log"),
    ("store::embedded", "backend job queue transaction schema log priority"),
    ("store::redis", "backend job queue transaction schema log"),
    ("engine", "base experiment counts attribution model report store"),
    ("engine::state", "clock"),
    ("engine::serve", "context state admin"),
    ("engine::admin", "context state"),
    ("engine::tasks", "clock context state admin"),
    ("api", "base experiment counts attribution report engine"),
    ("api::admission", "keys message packing"),
    ("api::wire", "json proto"),
    ("dashboard", "base stats chart figures experiment attribution report engine api"),
    ("server", "base store engine api dashboard"),
    ("simulate", "base stats experiment counts attribution model report engine"),
    ("evaluate", "base table"),
    ("bids", "base stats table chart figures experiment"),
    ("bids::multilevel", ""),
    (
        "cli",
        "base stats table chart figures experiment counts report store engine api server simulate evaluate bids",
    ),
    ("cli::events", "output remote"),
    ("cli::counts", "output remote report"),
    ("cli::demo", "output serve"),
];

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

fn library() -> Modules {
    Modules::read(&root().join("src/lib.rs"))
}

#[test]
fn each_folder_names_only_those_below_it() {
    for (from, to) in library().dependencies() {
        let is_folder = root().join("src").join(from.join("/")).join("mod.rs").exists();
        if from.len() == to.len() && (is_folder || from.len() == 1) {
            let (from, to) = (from.join("::"), &to[to.len() - 1]);
            let layer = LAYERS.iter().find(|layer| layer.0 == from);
            let allowed = layer.unwrap_or_else(|| panic!("{from} has no layer")).1;
            assert!(allowed.split(' ').any(|name| name == to), "{from} names {to}");
        }
    }
}

#[test]
fn no_imports_go_in_a_circle() {
    for start in ["src/lib.rs", "benches/figures/main.rs", "tests/it/main.rs"] {
        assert_eq!(Modules::read(&root().join(start)).circles(), [""; 0], "in {start}");
    }
}

#[test]
fn a_circle_is_found_through_re_exports_macros_and_subfolders() {
    let circles = |y: &str| {
        let folder = tempfile::tempdir().unwrap();
        std::fs::create_dir_all(folder.path().join("a/b")).unwrap();
        for (file, text) in [
            ("lib.rs", "mod a;"),
            ("a/mod.rs", "mod b; mod x; pub use b::Y; pub use x::X; pub struct Own(x::X);"),
            ("a/x.rs", "use super::Y; pub struct X;"),
            ("a/b/mod.rs", "mod y; pub use y::Y;"),
            ("a/b/y.rs", y),
        ] {
            std::fs::write(folder.path().join(file), text).unwrap();
        }
        Modules::read(&folder.path().join("lib.rs")).circles()
    };
    assert_eq!(circles("pub struct Y;"), [""; 0]);
    for y in ["use crate::a::{X};", "use crate::a; fn f() { m!(a::X) }"] {
        assert!(circles(y).contains(&"a::b -> a::x".into()), "{y}");
    }
    assert_eq!(
        circles("fn f(_: super::super::Own) {}"),
        ["a -> a::x", "a::b -> a", "a::x -> a::b"]
    );
}

#[test]
fn the_methods_of_a_type_are_in_its_own_module() {
    for (name, module) in library().0 {
        assert_eq!(module.implemented.difference(&module.types).next(), None, "in {name:?}");
    }
}

#[test]
fn the_maths_and_the_domain_know_no_runtime_wire_clock_or_ambient_randomness() {
    let modules = library().0;
    for pure in ["base", "stats", "experiment", "counts", "attribution", "model", "report"] {
        let own = modules.iter().filter(|(name, _)| name.first().is_some_and(|top| top == pure));
        let text: String = own.map(|(_, module)| module.text.as_str()).collect();
        assert!(text.len() > 5_000);
        for banned in ["tokio", "prost", "::now()", "rand::rng()", "rand::random"] {
            assert!(!text.contains(banned), "{pure} uses {banned}");
        }
    }
}
