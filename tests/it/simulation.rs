//! Small, seeded versions of the scenarios. `benches/` holds them to their targets at full size.

use banditd::simulate::{Policies, Scenario, Score};

use crate::harness::*;

fn path(name: &str) -> String {
    format!("{}/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"))
}

fn play(name: &str, runs: usize, edit: impl Fn(String) -> String) -> Policies<Score> {
    let scenario = Scenario::parse(&edit(std::fs::read_to_string(path(name)).unwrap())).unwrap();
    scenario.simulate(runs, 1, || ()).unwrap().policies
}

#[test]
fn it_beats_the_textbook_where_the_world_moves_and_keeps_up_where_it_does_not() {
    // The targets, with room for the noise of so few runs.
    for (name, most) in [
        ("steady", 1.4),
        ("delay", 1.0),
        ("delay-best-joins", 0.3),
        ("sale-worse-joins", 0.08),
        ("slump-best-joins", 0.3),
        ("winner-flips", 0.65),
    ] {
        let Policies { banditd, textbook, .. } = play(name, 30, |text| text);
        assert!(
            banditd.regret <= most * textbook.regret,
            "{name}: {} against {}",
            banditd.regret,
            textbook.regret
        );
    }
}

#[test]
fn a_sale_crowns_no_false_winner() {
    let Policies { banditd, textbook, .. } = play("sale-no-difference", 40, |text| text);
    assert!(banditd.confident_share <= 0.1 && textbook.confident_share > 0.9);
}

#[test]
fn the_reported_interval_holds_the_regret_even_where_variants_are_equal() {
    for name in ["steady", "sale-no-difference", "sale-worse-joins", "slump-best-joins"] {
        let held = play(name, 40, |text| text).banditd.regret_coverage.unwrap();
        assert!(held >= 0.75, "{name}: {held}");
    }
}

#[test]
fn a_value_goal_finds_the_variant_that_earns_most() {
    let Policies { banditd, even, .. } = play("revenue", 20, |text| text);
    assert!(banditd.regret <= 0.25 * even.regret);
}

#[test]
fn small_pages_learn_from_each_other() {
    let smaller = |text: String| {
        let divided = |line: &str| match line.split_once(" = ") {
            Some((key @ ("pages" | "groups" | "visitors_per_hour"), size)) => {
                format!("{key} = {}\n", size.parse::<u32>().unwrap() / 10)
            }
            _ => format!("{line}\n"),
        };
        text.lines().map(divided).collect()
    };
    let Policies { banditd, textbook, .. } = play("tail-mixed", 2, smaller);
    assert!(
        banditd.regret < 0.7 * textbook.regret && (0.9..=0.99).contains(&banditd.coverage.unwrap()),
        "{banditd:?}"
    );
}

#[test]
fn a_verdict_that_is_watched_all_the_time_loses_about_its_threshold() {
    let stops = play("stopping", 150, |text| text).banditd.stops.unwrap();
    assert!(stops.share > 0.9 && stops.relative_loss <= 1.3 * 0.005, "{stops:?}");
}

#[test]
fn the_command_repeats_by_seed_draws_a_plot_and_names_a_bad_line() {
    let (directory, steady) = (tempfile::tempdir().unwrap(), path("steady"));
    let [plot, bad] =
        ["plot.svg", "bad.toml"].map(|name| directory.path().join(name).display().to_string());
    let run = |seed: u8| {
        banditd(&format!("simulate {steady} --runs 2 --seed {seed} --plot {plot} --json")).json()
    };
    assert!(run(1) == run(1) && run(1) != run(2));
    assert!(std::fs::read_to_string(&plot).unwrap().contains("testThenShip"));
    for (from, to, line) in [("days", "dyas", "line 2"), ("0.045", "4.5", "line 12")] {
        std::fs::write(&bad, std::fs::read_to_string(&steady).unwrap().replace(from, to)).unwrap();
        banditd(&format!("simulate {bad}")).fails(&[line]);
    }
}
