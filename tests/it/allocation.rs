//! Weights, holdouts, layers, and how long a test takes.

use banditd::simulate::Scenario;

use crate::harness::*;

on_both_stores!(
    weights_change_during_a_sale_without_bias_or_alarm,
    a_holdout_keeps_the_control_and_is_measured_after_the_conclusion_too,
    a_visitor_counts_and_converts_once_on_either_side_of_a_holdout,
    no_visitor_is_in_two_experiments_of_a_layer_even_after_a_link,
);

fn weighted(a: u32, b: u32) -> Value {
    json!({ "id": "e", "mode": "MODE_AB_TEST", "variants": [{ "id": "a", "weight": a }, { "id": "b", "weight": b }] })
}

/// Converts every `nth` of the choices that `belongs` picks.
fn convert_every(site: &Site, nth: usize, choices: &[Value], belongs: impl Fn(&Value) -> bool) {
    let own = choices.iter().filter(|choice| belongs(choice)).step_by(nth);
    site.batch("BatchReward", own.map(|choice| json!({ "decisionId": choice["decisionId"] })));
}

fn weights_change_during_a_sale_without_bias_or_alarm(site: Site) {
    site.create("e", &[], weighted(90, 10));
    assert_near(&json!(site.share("a", json!({}))), 0.9, 0.03);
    let (usual, deferred) = (
        site.crowd("usual", 6_000, json!({})),
        site.crowd("late", 2_000, json!({ "deferExposure": true })),
    );
    site.ok("UpdateExperiment", json!({ "experiment": weighted(1, 1) }));
    let sale = site.crowd("sale", 6_000, json!({}));
    site.crowd("late", 2_000, json!({}));
    for variant in ["a", "b"] {
        for (nth, choices) in [(20, &usual), (20, &deferred), (4, &sale)] {
            convert_every(&site, nth, choices, |choice| choice["variantId"] == variant);
        }
    }
    let report = site.report();
    assert_near(&report["variants"][1]["lift"], 0.0, 0.02);
    assert_eq!(report["verdict"]["unevenSplit"], false);
}

#[test]
fn a_split_raises_an_alarm_only_if_it_was_not_intended() {
    let is_uneven = |site: &Site| site.report()["verdict"]["unevenSplit"] == true;
    for (counts, is_wrong) in
        [([9_000, 1_000], false), ([5_000, 5_000], true), ([9_000, 800], true)]
    {
        let site = Site::running(weighted(90, 10));
        site.import(&[("a", 0, counts[0]), ("b", 0, counts[1])], json!({}));
        assert_eq!(is_uneven(&site), is_wrong);
    }
    let site = Site::running(weighted(1, 1));
    site.import(&[("a", 0, 9_000), ("b", 0, 1_000)], json!({}));
    assert!(is_uneven(&site));
    site.ok("UpdateExperiment", json!({ "experiment": weighted(9, 1) }));
    assert!(!is_uneven(&site));
    // The page of b fails to report its exposures.
    for (n, choice) in site.crowd("u", 3_000, json!({ "deferExposure": true })).iter().enumerate() {
        if choice["variantId"] == "a" {
            site.choose(&format!("u{n}"));
        }
    }
    assert!(is_uneven(&site));
}

#[test]
fn a_bad_allocation_is_refused_by_name() {
    let site = Site::new();
    for (fields, cause) in [
        (weighted(0, 1), "variants[0].weight"),
        (merged(weighted(2, 1), json!({ "mode": "MODE_BANDIT" })), "only to an A/B test"),
        (json!({ "control": "z" }), "control"),
        (json!({ "holdout": { "share": 1 } }), "holdout.share"),
        (json!({ "layer": { "name": "page", "start": 0.5, "end": 0.5 } }), "layer"),
        (json!({ "layer": { "end": 1 } }), "layer.name"),
    ] {
        site.refused(
            "CreateExperiment",
            json!({ "experiment": merged(weighted(1, 1), fields) }),
            "invalid_argument",
            cause,
        );
    }
    site.create("e", &["a", "b"], json!({ "control": "b" }));
    site.cli("retire-variant e b").fails(&["is its control"]);
    site.cli("pause e").ok();
    assert_eq!(site.choose("")["variantId"], "b");
}

fn a_holdout_keeps_the_control_and_is_measured_after_the_conclusion_too(mut site: Site) {
    let holdout = json!({ "holdout": { "share": 0.2, "name": "spring" } });
    site.create("e", &["a", "b"], holdout.clone());
    site.create("next", &["a", "b"], holdout);
    let is_held = |choice: &Value| choice["reason"] == "REASON_HOLDOUT";
    let held = |choices: &[Value]| choices.iter().map(is_held).collect::<Vec<_>>();
    let before = site.crowd("u", 2_000, json!({}));
    let enrolled = before.iter().filter(|choice| !is_held(choice)).count() as u64;
    assert!((1_500..1_700).contains(&enrolled) && site.totals() == (0, enrolled));
    site.cli("conclude e b").ok();
    let after = site.crowd("v", 2_000, json!({}));
    let again = site.crowd("u", 2_000, json!({}));
    assert!(
        after
            .iter()
            .chain(&again)
            .all(|choice| choice["variantId"] == if is_held(choice) { "a" } else { "b" })
    );
    assert_eq!(held(&again), held(&before));
    (0..100).for_each(|n| {
        drop(site.ok(
            "LinkUnits",
            json!({ "unitId": format!("account{n}"), "aliasId": format!("u{n}") }),
        ))
    });
    assert_eq!(held(&site.crowd("u", 2_000, json!({ "experimentId": "next" }))), held(&before));

    convert_every(&site, 10, &after, is_held);
    convert_every(&site, 5, &after, |choice| !is_held(choice));
    site.restart();
    let holdout = site.report()["holdout"].clone();
    let figure = |name: &str| number(&holdout[name]);
    assert_eq!(
        (figure("exposureCount") + figure("otherExposureCount"), site.totals()),
        (4_000.0, (0, enrolled))
    );
    assert!(
        figure("liftLow") > 0.2 && figure("liftHigh") > 1.0 && (0.7..1.3).contains(&figure("lift")),
        "{holdout}"
    );
}

fn a_visitor_counts_and_converts_once_on_either_side_of_a_holdout(site: Site) {
    for mode in ["MODE_BANDIT", "MODE_AB_TEST"] {
        site.create("e", &["a", "b", "c"], json!({ "mode": mode, "holdout": { "share": 0.5 } }));
        site.crowd("early", 200, json!({}));
        assert_eq!(site.report()["holdout"].get("lift"), None);
        // Each change is followed by a visit from everyone, and by an order from a few more of them.
        let changes = [
            "retire-variant e b",
            "conclude e c",
            "reopen e",
            "restore-variant e b",
            "retire-variant e c",
            "conclude e b",
        ];
        for (step, change) in (1..).zip(changes) {
            site.cli(change).ok();
            let crowds: &[&str] = if step == 1 { &["early"] } else { &["early", "late"] };
            for crowd in crowds {
                convert_every(&site, 1, &site.crowd(crowd, 200, json!({}))[..20 * step], |_| true);
                site.reward(json!({ "experimentId": "e", "unitId": format!("{crowd}0") }));
            }
            let holdout = &site.report()["holdout"];
            let both = |own: &str, others: &str| {
                (number(&holdout[own]) + number(&holdout[others])) as usize
            };
            let counted = (
                both("conversionCount", "otherConversionCount"),
                both("exposureCount", "otherExposureCount"),
            );
            assert_eq!(
                counted,
                (20 * step * crowds.len(), 200 * crowds.len()),
                "{mode}, after {change}"
            );
        }
        site.on_e("DeleteExperiment", json!({}));
    }
}

#[test]
fn a_long_history_of_weights_and_absences_raises_no_alarm() {
    let site = Site::new();
    site.create("e", &[], weighted(99, 1));
    site.crowd("weighted", 1_000, json!({}));
    site.clock.advance(2 * HOUR);
    for weight in (1..70).rev() {
        site.clock.advance(HOUR);
        site.ok("UpdateExperiment", json!({ "experiment": weighted(weight, 1) }));
    }
    assert_eq!(site.report()["verdict"]["unevenSplit"], false);

    let site = Site::new();
    site.create("e", &["a", "b", "c"], json!({ "mode": "MODE_AB_TEST" }));
    for round in 0..20 {
        site.on_e("RetireVariant", json!({ "variantId": "c" }));
        site.clock.advance(HOUR);
        // Imported, so that the split is exact.
        let time = site.time(3_600 * (2 * round + 1));
        site.import(&[("a", 10, 500), ("b", 10, 500)], json!({ "time": time }));
        site.clock.advance(HOUR);
        site.on_e("RestoreVariant", json!({ "variantId": "c" }));
    }
    assert_eq!(site.report()["verdict"]["unevenSplit"], false);
}

#[test]
fn a_holdouts_interval_covers_what_was_earned() {
    let world = include_str!("../../scenarios/holdout.toml");
    for mode in ["", "mode = 'ab_test'\nmin_duration = '2d'"] {
        let results =
            Scenario::parse(&format!("{world}{mode}")).unwrap().simulate(100, 1, || ()).unwrap();
        let coverage = results.policies.banditd.holdout_coverage.unwrap();
        assert!((0.9..1.0).contains(&coverage), "{mode}: {coverage}");
    }
}

fn no_visitor_is_in_two_experiments_of_a_layer_even_after_a_link(site: Site) {
    let slice =
        |start: f64, end: f64| json!({ "layer": { "name": "page", "start": start, "end": end } });
    site.create("e", &["a", "b"], slice(0.0, 0.5));
    let overlapping = merged(json!({ "id": "f", "variants": [{ "id": "a" }] }), slice(0.4, 1.0));
    site.refused(
        "CreateExperiment",
        json!({ "experiment": overlapping }),
        "failed_precondition",
        "overlaps that of \"e\"",
    );
    site.create("f", &["a", "b"], slice(0.5, 1.0));
    site.refused("Choose", json!({ "experimentId": "e" }), "invalid_argument", "in a layer");
    let is_in_exactly_one = |prefix| {
        let [e, f] = ["e", "f"].map(|id| site.crowd(prefix, 200, json!({ "experimentId": id })));
        e.iter().zip(f).all(|(e, f)| {
            (e["reason"] == "REASON_NOT_ENROLLED") != (f["reason"] == "REASON_NOT_ENROLLED")
        })
    };
    assert!(
        is_in_exactly_one("phone")
            && is_in_exactly_one("laptop")
            && (150..250).contains(&site.totals().1)
    );
    for (n, other) in (0..200).flat_map(|n| [(n, "laptop"), (n, "account")]) {
        site.ok(
            "LinkUnits",
            json!({ "unitId": format!("{other}{n}"), "aliasId": format!("phone{n}") }),
        );
    }
    assert!(is_in_exactly_one("account"));
    assert_eq!(site.totals().1 + site.totals_of("f").1, 400);

    site.cli("conclude e a").ok();
    site.create("g", &["a"], slice(0.0, 0.2));
    site.cli("reopen e").fails(&["overlaps that of \"g\""]);
}

#[test]
fn a_plan_agrees_with_the_simulator() {
    let plan =
        |flags: &str| banditd(&format!("plan --rate 3% --visitors-per-day 2000 --json {flags}"));
    let even = plan("--lift 10%").json();
    // The simulator ships 98.6%, after a median of 41,664 visitors and their three days' window.
    assert_near(&even["medianDays"], 24.0, 4.0);
    assert_near(&even["shipsChallenger"], 0.986, 0.02);
    assert!(
        number(&plan("--weights 90,10").json()["medianDays"]) > 2.0 * number(&even["medianDays"])
    );
    assert!(number(&plan("--lift -10% --variants 3").json()["shipsChallenger"]) < 0.01);
    plan("--weights 1,2 --variants 3").fails(&["2 numbers for 3 variants"]);
}

#[test]
fn a_running_test_says_how_long_it_has_left() {
    let days_left = |visitors: u64| {
        let site = Site::running(json!({ "mode": "MODE_AB_TEST" }));
        for day in 1..=4 {
            site.import(
                &[("a", visitors * 30 / 1_000, visitors), ("b", visitors * 32 / 1_000, visitors)],
                json!({ "time": site.time(-day * 86_400) }),
            );
        }
        number(&site.report()["verdict"]["daysLeft"])
    };
    let (slow, fast) = (days_left(500), days_left(100_000));
    assert!((20.0..200.0).contains(&slow) && (6.0..=7.0).contains(&fast), "{slow} {fast}");
}
