//! Measures every figure in the docs, on Linux with two cores or more.
//!
//! `cargo bench --bench figures -- speed maths` runs those parts, and no name runs them all.
//! `docs/performance.md` says what each part needs.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a benchmark fails by panicking"
)]

#[path = "../../tests/it/harness/accounts.rs"]
mod accounts;
mod bids;
mod load;
mod maths;
mod peers;
mod regret;
mod scale;
mod segments;
mod server;
mod speed;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/harness/valkey.rs"]
mod valkey;
mod wire;

use std::ops::{Bound, RangeBounds};

const PARTS: [(&str, fn()); 18] = [
    ("speed", speed::throughput),
    ("latency", speed::latency),
    ("maths", maths::against_numpy),
    ("experiments", scale::experiments),
    ("units", scale::units),
    ("overload", scale::overload),
    ("newsroom", scale::newsroom),
    ("shared", scale::shared),
    ("segments", segments::measure),
    ("scenarios", regret::scenarios),
    ("estimates", regret::estimates),
    ("worlds", regret::worlds),
    ("tails", regret::tails),
    ("stopping", regret::stopping),
    ("sale", regret::live_sale),
    ("headlines", regret::headlines),
    ("bids", bids::scaling),
    ("nuts", bids::against_nuts),
];

fn main() {
    let names: Vec<String> =
        std::env::args().skip(1).filter(|name| !name.starts_with("--")).collect();
    if let [role, port] = &names[..]
        && role == peers::EMPTY_SERVER
    {
        return peers::serve_empty(port.parse().unwrap());
    }
    for name in &names {
        assert!(
            PARTS.iter().any(|part| part.0 == name),
            "the parts are {:?}",
            PARTS.map(|part| part.0)
        );
    }
    for (name, part) in
        PARTS.iter().filter(|part| names.is_empty() || names.contains(&part.0.into()))
    {
        println!("\n## {name}");
        // On a thread of its own, so that the cores it confines itself to are its own affair.
        std::thread::spawn(*part).join().unwrap();
    }
}

/// Prints a figure beside its target.
fn check(what: &str, figure: f64, target: impl RangeBounds<f64>) {
    let wanted = match (target.start_bound(), target.end_bound()) {
        (Bound::Included(least), Bound::Included(most)) => format!("{least} to {most}"),
        (Bound::Included(least), _) => format!("at least {least}"),
        (_, Bound::Included(most) | Bound::Excluded(most)) => format!("at most {most}"),
        _ => "none".into(),
    };
    println!(
        "{what}: {figure:.3} (target: {wanted}){}",
        if target.contains(&figure) { "" } else { " MISSED" }
    );
}

fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

fn seconds(work: impl FnOnce()) -> f64 {
    let began = std::time::Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// What a script in this folder prints, run by `PYTHON` or `python3`.
fn python(script: &str, arguments: &[&str]) -> serde_json::Value {
    let mut command =
        std::process::Command::new(std::env::var("PYTHON").unwrap_or("python3".into()));
    let output = command
        .arg(format!("{}/benches/figures/{script}", env!("CARGO_MANIFEST_DIR")))
        .args(arguments)
        .output()
        .unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}
