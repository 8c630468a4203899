//! Measuring figures, and printing them.

use std::ops::{Bound, RangeBounds};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub static HAS_MISSED: AtomicBool = AtomicBool::new(false);

/// Prints a figure beside its target, and notes if it misses it.
pub fn check(what: &str, figure: f64, target: impl RangeBounds<f64>) {
    HAS_MISSED.fetch_or(!target.contains(&figure), Relaxed);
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

pub fn median(figures: impl IntoIterator<Item = f64>) -> f64 {
    let mut figures: Vec<f64> = figures.into_iter().collect();
    figures.sort_by(f64::total_cmp);
    figures[figures.len() / 2]
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = std::time::Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// What a script in this folder prints, run by `PYTHON` or `python3`.
pub fn python(script: &str, arguments: &[&str]) -> serde_json::Value {
    output_of(&std::env::var("PYTHON").unwrap_or("python3".into()), script, arguments)
}

pub fn output_of(interpreter: &str, script: &str, arguments: &[&str]) -> serde_json::Value {
    let script = format!("{}/benches/figures/{script}", env!("CARGO_MANIFEST_DIR"));
    let output =
        std::process::Command::new(interpreter).arg(script).args(arguments).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}
