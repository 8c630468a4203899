use banditd::stats::{Beta, Contest, Direction};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::harness::*;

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
fn one_period_gives_the_textbook_report() {
    let site = Site::running(json!({}));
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
    let site = Site::running(json!({}));
    site.import(&[("a", 0, 1), ("b", 0, 4)], json!({}));
    let report = site.report();
    assert_near(&report["variants"][0]["winProbability"], 5.0 / 7.0, 1e-6);
    assert_eq!(report["verdict"]["state"], "VERDICT_STATE_NOT_ENOUGH_DATA");
    assert_eq!(report["regret"].get("laiRobbinsRate"), None);
}

#[test]
fn variants_are_compared_within_days() {
    let site = Site::running(json!({}));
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
    site.import(&[("a", 50, 1_000), ("b", 100, 1_000)], json!({}));
    let report = site.report();
    assert_eq!(report["verdict"]["leader"], "a");
    assert_near(&report["variants"][1]["expectedLoss"], 0.05, 0.001);
    assert_near(&report["regret"]["expected"], 50.0, 1.0);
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
    assert!(site.share("b", json!({})) > 0.9);
}

#[test]
fn a_value_goal_ranks_by_value_for_each_visitor() {
    let site = Site::running(json!({ "goal": { "kind": "GOAL_KIND_VALUE", "maxValue": 1_000 } }));
    site.import(&[("a", 600, 10_000)], json!({ "valueSum": 24_000, "valueSquareSum": 1_500_000 }));
    site.import(&[("b", 400, 10_000)], json!({ "valueSum": 40_000, "valueSquareSum": 6_000_000 }));
    let report = site.report();
    assert_near(&report["variants"][1]["valuePerExposure"], 4.0, 0.05);
    assert_near(&report["regret"]["expected"], 16_000.0, 300.0);
    assert_eq!(
        (&report["verdict"]["leader"], &report["verdict"]["state"]),
        (&json!("b"), &json!("VERDICT_STATE_STOP"))
    );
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
