use banditd::stats::{Beta, Contest, Direction};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

fn with_flat_priors() -> Site {
    let variants = ["a", "b"].map(|id| json!({ "id": id, "prior": { "alpha": 1, "beta": 1 } }));
    Site::running(json!({ "variants": variants }))
}

#[test]
fn win_probability_and_expected_loss_match_the_reference_values() {
    let lines = std::fs::read_to_string(format!("{FIXTURES}/win-probability.jsonl")).unwrap();
    assert!(lines.lines().count() >= 10);
    for row in lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        let belief = |counts: &Value| Beta::FLAT.update(number(&counts[0]), number(&counts[1]));
        let contest = Contest::of(
            &items(&row["counts"]).iter().map(belief).collect::<Vec<_>>(),
            Direction::Maximize,
        );
        for k in 0..contest.win_probability.len() {
            assert_near(&row["win_probability"][k], contest.win_probability[k], 1e-6);
            assert_near(&row["expected_loss"][k], contest.expected_loss[k], 1e-7);
        }
    }
}

#[test]
fn one_period_and_flat_priors_give_the_textbook_report() {
    let site = with_flat_priors();
    site.import(&[("a", 112, 581), ("b", 75, 583)], json!({}));
    let report = site.report();
    let ([a, b], regret) = ([0, 1].map(|k| &report["variants"][k]), &report["regret"]);
    for (value, expected) in [
        (&a["alpha"], 113.0),
        (&a["beta"], 470.0),
        (&a["winProbability"], 0.998_556),
        (&a["lift"], 0.0),
    ] {
        assert_near(value, expected, 1e-6);
    }
    assert_near(&a["rateLow"], 0.1628, 1e-4);
    assert_near(&b["lift"], (76.0 / 585.0) / (113.0 / 583.0) - 1.0, 1e-9);
    let expected = 581.0 * number(&a["expectedLoss"]) + 583.0 * number(&b["expectedLoss"]);
    assert_near(&regret["expected"], expected, 1e-6);
    assert_near(&regret["perLogExposure"], expected / 1164f64.ln(), 1e-6);
    assert_eq!(
        items(&regret["curve"]).last(),
        Some(&json!({ "exposureCount": "1164", "regret": regret["expected"] }))
    );
    assert!(
        number(&regret["low"]) < expected
            && expected < number(&regret["high"])
            && number(&regret["laiRobbinsRate"]) > 0.0
    );
    assert_eq!(report["verdict"]["state"], "VERDICT_STATE_STOP");
}

#[test]
fn next_to_no_data_gives_no_verdict() {
    let site = with_flat_priors();
    site.import(&[("a", 0, 1), ("b", 0, 4)], json!({}));
    let report = site.report();
    assert_near(&report["variants"][0]["winProbability"], 5.0 / 7.0, 1e-6);
    assert_eq!(report["verdict"]["state"], "VERDICT_STATE_NOT_ENOUGH_DATA");
    assert_eq!(report["regret"].get("laiRobbinsRate"), None);
}

#[test]
fn variants_are_compared_within_days() {
    let site = with_flat_priors();
    site.import(&[("a", 100, 1_000), ("b", 120, 1_000)], json!({ "time": "2026-01-01T00:00:00Z" }));
    site.import(&[("a", 2, 100), ("b", 46, 1_900)], json!({ "time": "2026-01-02T00:00:00Z" }));
    let report = site.report();
    assert!(
        number(&report["variants"][1]["winProbability"]) > 0.85
            && report["verdict"]["leader"] == "b"
    );
}

#[test]
fn a_variant_that_converts_sooner_gets_no_verdict_for_it() {
    let site = Site::running(json!({ "mode": "MODE_AB_TEST" }));
    for choice in site
        .crowd("", 2_000, json!({}))
        .iter()
        .filter(|choice| choice["variantId"] == "a")
        .step_by(10)
    {
        site.convert(choice);
    }
    site.clock.advance(2 * HOUR);
    let report = site.report();
    assert_eq!(report["variants"][1]["pendingCount"], report["variants"][1]["exposureCount"]);
    assert_eq!(report["verdict"]["state"], "VERDICT_STATE_NOT_ENOUGH_DATA");
}

#[test]
fn visitors_who_may_still_convert_do_not_drag_the_rate_down() {
    let site = Site::running(json!({}));
    site.import(
        &[("a", 500, 5_000), ("b", 500, 5_000)],
        json!({ "time": site.time(-10 * 86_400) }),
    );
    site.crowd("", 10_000, json!({}));
    assert_near(&site.report()["variants"][0]["rate"], 0.1, 0.005);
}

#[test]
fn minimising_turns_loss_and_regret_around() {
    let site = Site::running(json!({ "goal": { "minimize": true } }));
    site.import(&[("a", 500, 10_000), ("b", 1_000, 10_000)], json!({}));
    let report = site.report();
    assert_eq!(report["verdict"]["leader"], "a");
    assert_near(&report["variants"][1]["expectedLoss"], 0.05, 0.001);
    assert_near(&report["regret"]["expected"], 500.0, 10.0);
    assert!(site.share("a", json!({})) > 0.99);
}

#[test]
fn evidence_fades_and_the_prior_does_not() {
    let variants = json!([{ "id": "a", "prior": { "alpha": 2, "beta": 98 } }, { "id": "b" }]);
    let site = Site::running(json!({ "variants": variants, "halfLife": "3600s" }));
    site.import(&[("a", 400, 1_000), ("b", 10, 1_000)], json!({}));
    assert_eq!(site.share("b", json!({})), 0.0);
    site.clock.advance(HOUR);
    assert_near(&site.report()["variants"][0]["alpha"], 202.0, 1.0);
    site.clock.advance(999 * HOUR);
    let faded = &site.report()["variants"][0];
    assert_eq!(
        (&faded["alpha"], &faded["beta"], &faded["exposureCount"]),
        (&json!(2), &json!(98), &json!("1000"))
    );
    assert!(site.share("b", json!({})) > 0.3);
}

#[test]
fn a_value_goal_ranks_by_value_for_each_visitor() {
    let site = Site::running(json!({ "goal": { "kind": "GOAL_KIND_VALUE", "maxValue": 1_000 } }));
    site.import(&[("a", 6_000, 100_000)], json!({ "valueSum": 240_000, "valueSquareSum": 15e6 }));
    site.import(&[("b", 4_000, 100_000)], json!({ "valueSum": 400_000, "valueSquareSum": 60e6 }));
    let report = site.report();
    assert_near(&report["variants"][1]["valuePerExposure"], 4.0, 0.05);
    assert_near(&report["regret"]["expected"], 160_000.0, 3_000.0);
    assert_eq!(
        (&report["verdict"]["leader"], &report["verdict"]["state"]),
        (&json!("b"), &json!("VERDICT_STATE_STOP"))
    );
}

#[test]
fn a_variant_that_has_hardly_been_shown_starts_near_the_others() {
    let site = Site::running(json!({}));
    site.import(&[("a", 650, 50_000), ("b", 0, 3)], json!({}));
    let report = site.report();
    assert_near(&report["variants"][1]["rate"], 0.013, 0.002);
    assert_near(&report["variants"][1]["winProbability"], 0.45, 0.1);
    assert!(number(&report["regret"]["expected"]) < 150.0, "{report}");
}

#[test]
fn an_experiment_or_a_segment_without_data_says_so_and_shows_no_chances() {
    let site = Site::running(json!({}));
    let check = |segment: &[&str], flags: &str| {
        let report = site.on_e("GetReport", json!({ "segment": segment }));
        assert!(
            items(&report["variants"]).iter().all(|row| row["winProbability"] == 0),
            "{report}"
        );
        let shown = site.cli(&format!("report e {flags}")).ok();
        assert!(shown.contains("no visitors yet") && !shown.contains('%'), "{shown}");
    };
    check(&[], "");
    assert!(!site.get("/metrics").text().contains("banditd_win_probability{"));
    site.import(&[("a", 50, 1_000), ("b", 90, 1_000)], json!({ "segment": ["de"] }));
    assert!(site.get("/metrics").text().contains("banditd_win_probability{"));
    check(&["fr"], "--segment fr");
}

/// Each figure of each variant, as numbers.
fn figures(site: &Site) -> Vec<f64> {
    let fields = ["alpha", "beta", "rate", "rateLow", "rateHigh", "winProbability"];
    items(&site.report()["variants"])
        .iter()
        .flat_map(|row| fields.map(|field| number(&row[field])))
        .collect()
}

#[track_caller]
fn assert_alike(before: &[f64], after: &[f64], tolerance: f64) {
    let is_near = |(before, after): (&f64, &f64)| (after - before).abs() <= tolerance * before;
    assert!(before.iter().zip(after).all(is_near), "{before:?} became {after:?}");
}

#[test]
fn the_first_visitor_with_a_segment_changes_no_figure() {
    for (a, b, exposures, first) in
        [(100, 135, 2_000, 0), (1_960, 1_980, 2_000, 1), (50_000, 50_400, 1_000_000, 1)]
    {
        let counts = [("a", a, exposures), ("b", b, exposures)];
        let site = Site::running(json!({}));
        site.import(&counts, json!({}));
        site.import(&[("a", first, 1)], json!({}));
        let (plain, other) = (figures(&site), Site::running(json!({})));
        other.import(&counts, json!({}));

        other.import(&[("a", first, 1)], json!({ "segment": ["de"] }));
        assert_alike(&plain, &figures(&other), 0.01);
    }
}

#[test]
fn a_restart_changes_no_figure_and_no_choice() {
    let run = |restarts: bool| {
        let mut site = Site::running(json!({ "mode": "MODE_AB_TEST" }));
        for (shown, count) in [("a", 60), ("b", 20), ("a", 15), ("b", 70)] {
            // Exposing only some choices gives a lopsided split that is the same in both runs.
            let choices = site.crowd("", 400, json!({ "deferExposure": true }));
            let own = choices.iter().filter(|choice| choice["variantId"] == shown).take(count);
            for (i, choice) in own.enumerate() {
                site.ok(
                    if i % 6 == 0 { "Reward" } else { "Expose" },
                    json!({ "decisionId": choice["decisionId"] }),
                );
            }
            if restarts && count == 20 {
                site.restart();
            }
        }
        figures(&site)
    };
    assert_alike(&run(false), &run(true), 1e-9);

    let mut site = Site::running(json!({}));
    site.import(&[("a", 300, 3_000), ("b", 90, 3_000)], json!({ "segment": ["de"] }));
    site.import(&[("a", 300, 10_000), ("b", 1_000, 10_000)], json!({ "segment": ["fr"] }));
    let before = figures(&site);
    site.restart();
    let choices = site.crowd("", 100, json!({ "segment": ["de"], "deferExposure": true }));
    assert!(choices.iter().all(|choice| choice["variantId"] == "a"));
    assert_alike(&before, &figures(&site), 1e-9);
}

#[test]
fn variants_are_compared_only_among_visitors_with_the_same_candidates() {
    let mut site = Site::running(json!({ "mode": "MODE_AB_TEST" }));
    // On the pages that offer both, one in ten converts on a and one in twenty on b.
    let (both, only_a) = (
        site.crowd("both", 4_000, json!({})),
        site.crowd("a", 12_000, json!({ "candidates": ["a"] })),
    );
    let every = |choices: &[Value], id: &str, step| {
        let own = choices.iter().filter(|choice| choice["variantId"] == id).step_by(step);
        site.batch("BatchReward", own.map(|choice| json!({ "decisionId": choice["decisionId"] })));
    };
    every(&both, "a", 10);
    every(&both, "b", 20);
    every(&only_a, "a", 100);

    let (copy, file) =
        (Site::running(json!({ "mode": "MODE_AB_TEST" })), site.file("counts.csv", ""));
    site.cli(&format!("export e --out {file}")).ok();
    copy.cli(&format!("import e {file}")).ok();
    site.restart();
    for report in [site.report(), copy.report()] {
        assert_near(&report["variants"][1]["lift"], -0.48, 0.04);
        assert_eq!(report["verdict"]["unevenSplit"], false);
    }
}

/// The benchmarks measure how often equal variants end with a winner.
#[test]
fn worse_variants_that_join_as_a_sale_starts_do_not_take_the_lead() {
    for newcomers in [&["c"][..], &["c", "d"]] {
        let (site, mut rng) = (Site::running(json!({})), SmallRng::seed_from_u64(1));
        for thousand in 0..100 {
            for id in newcomers.iter().filter(|_| thousand == 40) {
                site.on_e("AddVariant", json!({ "variant": { "id": id } }));
            }
            let level = if thousand < 40 { 1.0 } else { 2.0 };
            let rate = |choice: &Value| {
                level * if ["a", "b"].contains(&&*text(&choice["variantId"])) { 0.05 } else { 0.04 }
            };
            let converted = site
                .crowd("", 1_000, json!({}))
                .into_iter()
                .filter(|choice| rng.random_bool(rate(choice)));
            site.batch(
                "BatchReward",
                converted.map(|choice| json!({ "decisionId": choice["decisionId"] })),
            );
        }
        let report = site.report();
        assert!(["a", "b"].contains(&&*text(&report["verdict"]["leader"])), "{report}");
    }
}
