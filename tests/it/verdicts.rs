//! When the verdict says stop, and on what. `simulation` has the cases that depend on chance.

use crate::harness::*;

const DAYS: i64 = 86_400;

fn ab_test(settings: Value) -> Site {
    Site::running(merged(json!({ "mode": "MODE_AB_TEST" }), settings))
}

/// The variant to stop on, if any, and the sentence.
fn verdict(site: &Site) -> (Option<String>, String) {
    let verdict = &site.report()["verdict"];
    let winner = (verdict["state"] == "VERDICT_STATE_STOP").then(|| text(&verdict["leader"]));
    (winner, text(&verdict["summary"]))
}

fn state(site: &Site) -> [String; 2] {
    let experiment = site.on_e("GetExperiment", json!({}));
    [&experiment["state"], &experiment["winner"]].map(text)
}

/// 4,000 visitors, of whom 2% convert on a and 10% on b. Their orders are returned, not sent.
fn orders(site: &Site) -> Vec<Value> {
    let choices = site.crowd("", 4_000, json!({}));
    let of = |id: &'static str, step| {
        choices.iter().filter(move |choice| choice["variantId"] == id).step_by(step)
    };
    of("a", 50)
        .chain(of("b", 10))
        .map(|choice| json!({ "decisionId": choice["decisionId"] }))
        .collect()
}

#[test]
fn its_loss_is_that_of_the_table_and_of_the_metrics() {
    for counts in [[("a", 30, 1_000), ("b", 48, 1_000)], [("a", 20, 1_000), ("b", 45, 1_000)]] {
        let site = Site::running(json!({}));
        site.import(&counts, json!({}));
        let compared =
            banditd(&format!("compare a={}/1000 b={}/1000 --json", counts[0].1, counts[1].1))
                .json();
        let report = site.report();
        let b = &report["variants"][1];
        assert_near(
            &report["verdict"]["relativeExpectedLoss"],
            number(&b["expectedLoss"]) / number(&b["rate"]),
            1e-12,
        );
        assert_eq!(
            (&compared["variants"], &compared["verdict"]),
            (&report["variants"], &report["verdict"])
        );
        let series = format!(
            "banditd_win_probability{{experiment=\"e\",variant=\"b\"}} {}",
            b["winProbability"]
        );
        assert!(site.get("/metrics").text().contains(&series));
    }
}

#[test]
fn it_never_stops_against_the_table_nor_on_open_windows_alone() {
    let site = ab_test(json!({ "minDuration": "0s" }));
    site.import(&[("a", 800, 20_000), ("b", 1_100, 20_000)], json!({ "time": site.time(-3_600) }));
    site.import(&[("a", 260, 5_000), ("b", 200, 5_000)], json!({ "time": site.time(-5 * DAYS) }));
    assert!(number(&site.report()["variants"][1]["winProbability"]) > 0.999);
    assert_eq!((verdict(&site).0, state(&site)), (None, ["STATE_RUNNING".into(), String::new()]));
    site.clock.advance(3 * DAY);
    assert_eq!(state(&site), ["STATE_CONCLUDED", "b"]);
}

#[test]
fn min_duration_counts_the_time_that_was_judged_in_either_mode() {
    for mode in ["MODE_AB_TEST", "MODE_BANDIT"] {
        let site = Site::running(json!({ "mode": mode }));
        site.batch("BatchReward", orders(&site));
        site.clock.advance(9 * DAY);
        let (winner, sentence) = verdict(&site);
        assert!(winner.is_none() && sentence.contains("min_duration"), "{sentence}");
        site.clock.advance(DAY + HOUR);
        assert_eq!(verdict(&site).0.as_deref(), Some("b"));
    }
}

#[test]
fn a_tie_keeps_the_control_unless_expected_loss_is_left_to_decide() {
    for (settings, winner) in [(json!({}), "a"), (json!({ "minWinProbability": 0 }), "b")] {
        let site = ab_test(settings);
        site.import(&[("a", 60_000, 2_000_000), ("b", 60_100, 2_000_000)], json!({}));
        let (chosen, sentence) = verdict(&site);
        assert!(
            chosen.as_deref() == Some(winner) && sentence.contains("no real difference"),
            "{sentence}"
        );
    }
    let experiment = json!({ "id": "f", "variants": [{ "id": "a" }], "minWinProbability": 1 });
    Site::new().refused(
        "CreateExperiment",
        json!({ "experiment": experiment }),
        "invalid_argument",
        "min_win_probability",
    );
}

#[test]
fn a_paused_test_ends_without_a_winner() {
    for manual in [false, true] {
        let site = Site::new();
        let settings = json!({ "mode": "MODE_AB_TEST", "manualConclusion": manual, "endTime": site.time(DAYS) });
        site.create("e", &["a", "b"], settings);
        site.import(&[("a", 100, 2_000), ("b", 200, 2_000)], json!({}));
        site.on_e("PauseExperiment", json!({}));
        site.clock.advance(30 * DAY);
        assert_eq!(state(&site), ["STATE_ENDED", ""]);
    }
}

#[test]
fn the_last_window_is_judged_when_it_closes() {
    let mut site = Site::new();
    site.create("e", &["a", "b"], json!({ "mode": "MODE_AB_TEST", "endTime": site.time(DAYS) }));
    let orders = orders(&site);
    site.clock.advance(2 * DAY);
    assert_eq!(site.choose("")["reason"], "REASON_NOT_RUNNING");
    site.batch("BatchReward", orders);
    site.restart();
    assert!(verdict(&site).1.starts_with("Wait") && state(&site) == ["STATE_ENDED", ""]);
    site.clock.advance(DAY + HOUR);
    valkey::eventually("the test concludes", || {
        (site.choose("")["variantId"] == "b").then_some(())
    });
}

#[test]
fn a_short_half_life_does_not_prevent_it() {
    let site = Site::running(json!({ "halfLife": "21600s" }));
    for day in 0..12 {
        site.import(
            &[("a", 100, 2_000), ("b", 200, 2_000)],
            json!({ "time": site.time(-day * DAYS - 3_600) }),
        );
    }
    assert_eq!(verdict(&site).0.as_deref(), Some("b"));
}

#[test]
fn caps_are_reported_and_do_not_decide() {
    for (large_orders, value, winner) in [(20, 3_000, None), (1, 60_000, Some("a"))] {
        let goal = json!({ "kind": "GOAL_KIND_VALUE", "maxValue": 100 });
        let mut site = ab_test(json!({ "goal": goal, "manualConclusion": true }));
        let choices = site.crowd("", 6_000, json!({}));
        let orders = |id: &'static str, step| {
            choices.iter().filter(move |c| c["variantId"] == id).step_by(step)
        };
        let order = |choice: &Value, value| json!({ "decisionId": choice["decisionId"], "rewardId": "1", "value": value });
        let of_b = orders("b", 10)
            .enumerate()
            .map(|(i, choice)| order(choice, if i < large_orders { value } else { 50 }));
        site.batch("BatchReward", orders("a", 5).map(|choice| order(choice, 50)).chain(of_b));
        site.clock.advance(11 * DAY);
        site.restart();
        let (b, (chosen, sentence)) = (&site.report()["variants"][1], verdict(&site));
        assert_near(&b["cappedCount"], large_orders as f64, 0.0);
        assert_near(&b["cappedValue"], large_orders as f64 * f64::from(value - 100), 0.0);
        assert!(
            chosen.as_deref() == winner && sentence.contains("max_value") == winner.is_none(),
            "{sentence}"
        );
        assert!(site.cli("report e").ok().contains("Capped"));
    }
}
