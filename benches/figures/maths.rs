//! Win probability and expected loss, beside NumPy's draws.

use std::hint::black_box;

use banditd::stats::{Beta, Contest, Direction};

use crate::figure::{check, median, python, seconds};

pub fn against_numpy() {
    for (variants, target) in [(2, 1_000.0), (10, 300.0), (100, 100.0)] {
        // Close rates on unequal traffic, so that no variant can be ruled out early.
        let belief = |k: u32| {
            let exposures = f64::from(2_000 + 1_000 * (k % 7));
            Beta::FLAT.update((exposures * (0.05 + 0.001 * f64::from(k % 5))).round(), exposures)
        };
        let beliefs: Vec<Beta> = (0..variants).map(belief).collect();
        let parameters = format!(
            "{:?}",
            beliefs.iter().map(|belief| [belief.alpha(), belief.beta()]).collect::<Vec<_>>()
        );
        let round = |_| {
            let ours = seconds(|| {
                (0..500).for_each(|_| {
                    drop(black_box(Contest::of(black_box(&beliefs), Direction::Maximize)))
                })
            });
            (ours / 500.0, python("monte_carlo.py", &[&parameters]).as_f64().unwrap())
        };
        let rounds: Vec<(f64, f64)> = (0..5).map(round).collect();
        let (ours, theirs) = (
            median(rounds.iter().map(|round| round.0)),
            median(rounds.iter().map(|round| round.1)),
        );
        check(
            &format!("{variants} variants, {:.1} µs against {:.1} ms", ours * 1e6, theirs * 1e3),
            theirs / ours,
            target..,
        );
    }
}
