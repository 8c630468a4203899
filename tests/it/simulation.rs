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
        ("steady", 1.2),
        ("delay", 1.0),
        ("delay-best-joins", 0.3),
        ("sale-worse-joins", 0.08),
        ("slump-best-joins", 0.3),
        ("winner-flips", 0.85),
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
fn intervals_hold_the_truth_even_where_variants_are_equal() {
    let names = ["steady", "sale-no-difference", "sale-worse-joins", "slump-best-joins"];
    let scores = names.map(|name| play(name, 60, |text| text).banditd);
    let mean =
        |of: fn(&Score) -> Option<f64>| scores.iter().map(|score| of(score).unwrap() / 4.0).sum();
    for held in [mean(|score| score.regret_coverage), mean(|score| score.lift_coverage)] {
        assert!((0.92..=0.985).contains(&held), "{held}");
    }
}

#[test]
fn a_variant_gains_nothing_from_being_offered_only_on_good_pages() {
    for mode in ["bandit", "ab_test"] {
        let score =
            play("candidates", 100, |text| format!("{text}[experiment]\nmode = '{mode}'")).banditd;
        assert!(
            score.lift_coverage >= Some(0.9) && score.uneven_split_share <= Some(0.0),
            "{score:?}"
        );
    }
}

#[test]
fn a_sale_in_one_segment_crowns_no_false_winner() {
    let shorter = |text: String| text.replace("refresh_minutes = 60", "refresh_minutes = 240");
    assert!(play("sale-in-one-segment", 30, shorter).banditd.confident_share <= 0.1);
}

#[test]
fn converting_sooner_is_not_winning_but_clicks_are_learned_in_minutes() {
    for (days, most, of_textbook) in [("days = 1", 0.25, 0.5), ("days = 3", 0.1, 0.2)] {
        let Policies { banditd, textbook, .. } =
            play("converts-sooner", 30, |text| text.replace("days = 3", days));
        assert!(
            banditd.confident_share <= most && textbook.confident_share > of_textbook,
            "{banditd:?} {textbook:?}"
        );
    }
    let clicks = "days = 0.007\nvisitors_per_hour = 60000\nrefresh_minutes = 0.1\n\
                  variants = [{ id = 'a', rate = 0.05 }, { id = 'b', rate = 0.1 }]\n\
                  delay = { mean_hours = 0.003, max_hours = 1 }";
    let Policies { banditd, even, .. } = play("steady", 20, |_| clicks.into());
    assert!(banditd.regret < 0.15 * even.regret, "{banditd:?}");
}

#[test]
fn the_first_days_of_a_week_do_not_decide() {
    assert!(play("whole-weeks", 20, |text| text).banditd.stops.unwrap().challenger_share <= 0.05);
}

#[test]
fn a_challenger_ships_if_it_is_better_and_seldom_if_not() {
    for (rate, shipped) in [(0.0285, 0.0..=0.05), (0.03, 0.0..=0.3), (0.033, 0.9..=1.0)] {
        let edit = |text: String| {
            let daily = text
                .replace("refresh_minutes = 60", "refresh_minutes = 1440")
                .replace("days = 400", "days = 100");
            daily.replace("\"b\"\nrate = 0.03", &format!("'b'\nrate = {rate}"))
        };
        let stops = play("tie", 40, edit).banditd.stops.unwrap();
        assert!(shipped.contains(&stops.challenger_share), "{rate}: {stops:?}");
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
    let stops = play("stopping", 400, |text| text).banditd.stops.unwrap();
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

#[test]
fn a_guardrail_stops_harm_soon_and_leaves_the_harmless_alone() {
    let harmful = play("guardrail", 20, |text| text.replace("days = 30", "days = 2")).banditd;
    assert!(harmful.breach_share == Some(1.0) && harmful.median_visitors_to_breach <= Some(500));
    let harmless = play("harmless", 10, |text| text.replace("days = 30", "days = 5")).banditd;
    assert_eq!(harmless.breach_share, Some(0.0));
}

#[test]
fn an_attribute_that_matters_is_used_and_named_and_noise_is_not() {
    let coarser = |text: String| text.replace("refresh_minutes = 60", "refresh_minutes = 240");
    let one = play("attributes-one", 10, coarser).banditd;
    assert!(one.late_best_share > 0.9 && one.attribute_named_share >= Some(0.5), "{one:?}");
    assert!(play("attributes-none", 10, coarser).banditd.attribute_named_share <= Some(0.1));
}

#[test]
fn a_ranking_beats_the_textbook_and_allows_for_slots() {
    let Policies { banditd, textbook, .. } =
        play("front-page", 2, |text| text.replace("days = 5", "days = 1"));
    assert!(banditd.regret < 0.8 * textbook.regret, "{banditd:?} {textbook:?}");
    assert!(banditd.rate_ratios.iter().all(|ratio| (0.9..1.1).contains(ratio)), "{banditd:?}");
}
