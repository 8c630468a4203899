//! How often banditd names a wrong winner, and how soon a right one.

use crate::figure::check;
use crate::regret::{file, play, show, world};

pub fn false_winners() {
    let sure = |name: &str, text: &str, runs: usize, most: f64| {
        check("  share that ends sure", show(name, text, runs).banditd.confident_share, ..=most);
    };
    sure("sale-no-difference", &file("sale-no-difference"), 400, 0.1);
    sure("sale-in-one-segment", &file("sale-in-one-segment"), 200, 0.1);
    let goal = "[experiment]\ngoal = { kind = 'value', max_value = 5000 }";
    let same = world(67_200.0, &[0.04; 3], "").replace("rate =", "mean_value = 60\nrate =") + goal;
    sure("equal variants with order values", &same, 400, 0.1);
    for (days, most) in [("days = 1", 0.25), ("days = 3", 0.1), ("days = 7", 0.1)] {
        sure(
            &format!("converts-sooner, {days}"),
            &file("converts-sooner").replace("days = 3", days),
            200,
            most,
        );
    }
    for mode in ["bandit", "ab_test"] {
        let text = format!("{}[experiment]\nmode = '{mode}'", file("candidates"));
        let score = show(&format!("candidates, {mode}"), &text, 400).banditd;
        check("  intervals that hold the lift", score.lift_coverage.unwrap(), 0.9..);
        score.uneven_split_share.inspect(|&share| check("  uneven splits", share, ..=0.01));
    }
}

/// A/B tests with default settings.
pub fn shipping() {
    let stops = |name: &str, text: &str, runs: usize| {
        let stops = play(text, runs).banditd.stops.unwrap();
        println!("{name}: {stops:.3?}");
        stops
    };
    let with_rate =
        |rate: f64| file("tie").replace("\"b\"\nrate = 0.03", &format!("'b'\nrate = {rate}"));
    check("  shipped", stops("whole-weeks", &file("whole-weeks"), 200).challenger_share, ..=0.05);
    check("  shipped", stops("Equal", &file("tie"), 300).challenger_share, ..=0.25);
    check("  shipped", stops("5% worse", &with_rate(0.0285), 500).challenger_share, ..=0.02);
    let better = stops("10% better", &with_rate(0.033), 500);
    check("  shipped", better.challenger_share, 0.95..);
    check("  median visitors", better.median_visitors.unwrap() as f64, ..=45_000.0);
    let drawn = stops("A lift drawn with SD 10%", &format!("lift_sd = 0.1\n{}", file("tie")), 500);
    check(
        "  shown lift over true",
        drawn.shown_lift.unwrap() / drawn.true_lift.unwrap(),
        0.8..=1.2,
    );
}

/// Expected loss alone.
pub fn stopping() {
    for mode in ["ab_test", "bandit"] {
        for (rate, spread) in [0.003, 0.03, 0.2]
            .into_iter()
            .flat_map(|rate| [0.03, 0.1, 0.3].map(|spread| (rate, spread)))
        {
            // Six conversions arrive between two looks.
            let text = (file("stopping")
                .replace("ab_test", mode)
                .replace("rate = 0.03", &format!("rate = {rate}")))
            .replace("lift_sd = 0.1", &format!("lift_sd = {spread}"))
            .replace("visitors_per_hour = 200", &format!("visitors_per_hour = {}", 6.0 / rate));
            let stops = play(&text, 200).banditd.stops.unwrap();
            let median = stops.median_visitors.unwrap() as f64;
            let what = format!(
                "{mode}, rate {rate}, spread {spread}: {:.0}% stop, median {median}; loss over threshold",
                stops.share * 100.0
            );
            check(&what, stops.relative_loss / 0.005, ..=1.3);
            if (mode, rate, spread) == ("ab_test", 0.03, 0.1) {
                check("  median visitors", median, ..=22_000.0);
            }
        }
    }
}
