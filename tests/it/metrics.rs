//! Metrics beside the goal, guardrails, refunds, and events that nothing names.

use crate::harness::valkey::eventually;
use crate::harness::*;

on_both_stores!(
    one_event_credits_every_metric_that_names_it_once,
    a_metric_counts_only_visitors_exposed_while_it_is_live,
    a_guardrail_stops_a_variant_for_everyone_and_can_be_undone,
    a_refund_lowers_its_order_past_the_cap_a_redraw_and_a_restart,
    a_misspelt_event_is_refused_by_the_command_and_listed_in_the_report,
);

fn errors(max_harm: f64) -> Value {
    json!({ "id": "errors", "event": "error", "minimize": true, "guardrail": { "maxHarm": max_harm } })
}

fn credits(answer: &Value) -> Vec<String> {
    let credit = |credit: &Value| {
        format!("{} {}", text(&credit["metricId"]), &text(&credit["outcome"])[8..])
    };
    items(&answer["credits"]).iter().map(credit).collect()
}

fn sum(table: &Value, field: &str) -> f64 {
    items(&table["variants"]).iter().map(|variant| number(&variant[field])).sum()
}

/// Conversions and exposures in each metric.
fn metric_totals(site: &Site) -> Vec<(f64, f64)> {
    items(&site.report()["metrics"])
        .iter()
        .map(|metric| (sum(metric, "conversionCount"), sum(metric, "exposureCount")))
        .collect()
}

fn one_event_credits_every_metric_that_names_it_once(mut site: Site) {
    let revenue =
        json!({ "id": "revenue", "event": "buy", "kind": "GOAL_KIND_VALUE", "maxValue": 50 });
    site.create("e", &["a", "b"], json!({ "goal": { "event": "buy" }, "metrics": [revenue, errors(0.1), { "id": "search" }] }));
    site.crowd("u", 200, json!({ "segment": ["de"] }));
    let send = |site: &Site, request: Value| {
        credits(&site.ok("Reward", merged(json!({ "unitId": "u1" }), request)))
    };
    let order = json!({ "event": "buy", "value": 80, "rewardId": "o1" });
    assert_eq!(send(&site, order.clone()), [" RECORDED", "revenue CAPPED"]);
    assert_eq!(send(&site, json!({ "event": "error", "rewardId": "o1" })), ["errors RECORDED"]);
    assert_eq!(
        send(&site, json!({ "event": "buy", "unitId": "u2" })),
        [" RECORDED", "revenue OTHER_EVENT"]
    );
    site.restart();
    assert_eq!(send(&site, order), [" DUPLICATE", "revenue DUPLICATE"]);
    assert_eq!(send(&site, json!({ "event": "error" })), ["errors DUPLICATE"]);
    assert_eq!(
        (site.totals(), metric_totals(&site)),
        ((2, 200), vec![(1.0, 200.0), (1.0, 200.0), (0.0, 200.0)])
    );

    let (scrape, shown) = (site.get("/metrics").text(), site.cli("report e").ok());
    for series in [
        "metric_rate",
        "metric_lift_low",
        "metric_beat_control_probability",
        "guardrail_breach_probability",
    ] {
        assert!(
            scrape.contains(&format!(
                "banditd_{series}{{experiment=\"e\",metric=\"errors\",variant=\"b\"}}"
            )),
            "{scrape}"
        );
    }
    assert!(
        shown.contains("Metric errors: lower is better") && shown.contains("Beats control"),
        "{shown}"
    );

    let (before, file) = (site.report(), site.file("counts.csv", site.cli("export e").ok()));
    let definition = site.file("e.toml", site.cli("get e").ok());
    site.on_e("DeleteExperiment", json!({}));
    site.cli(&format!("apply {definition}")).ok();
    site.cli(&format!("import e {file}")).ok();
    assert_eq!(
        (site.totals(), metric_totals(&site)[..2].to_vec()),
        ((2, 200), vec![(1.0, 200.0); 2])
    );
    assert_near(
        &site.report()["metrics"][0]["variants"][1]["lift"],
        number(&before["metrics"][0]["variants"][1]["lift"]),
        1e-6,
    );
}

fn a_metric_counts_only_visitors_exposed_while_it_is_live(site: Site) {
    let set = |metrics: Value| {
        site.call(
            "UpdateExperiment",
            json!({ "experiment": { "id": "e", "metrics": metrics }, "updateMask": "metrics" }),
        )
    };
    let fail =
        |unit: &str| credits(&site.on_e("Reward", json!({ "unitId": unit, "event": "error" })));
    site.create("e", &["a", "b"], json!({}));
    site.crowd("early", 30, json!({}));
    set(json!([errors(0.1)])).unwrap();
    site.crowd("late", 10, json!({}));
    assert_eq!([fail("early0"), fail("late0")], [["errors NOT_EXPOSED"], ["errors RECORDED"]]);
    set(json!([])).unwrap();
    site.crowd("between", 20, json!({}));
    // The goal has no event of its own, and still takes none of a metric's.
    assert_eq!(fail("between0"), [" OTHER_EVENT"]);
    assert!(
        set(json!([{ "id": "errors", "event": "crash" }]))
            .unwrap_err()
            .message
            .contains("give it a new id")
    );
    set(json!([errors(0.2)])).unwrap();
    assert_eq!((site.totals(), metric_totals(&site)), ((0, 60), vec![(1.0, 10.0)]));
    let many: Vec<Value> = (0..21).map(|n| json!({ "id": n.to_string() })).collect();
    assert!(set(json!(many)).unwrap_err().message.contains("the limit is 20"));
    assert!(
        set(json!([errors(0.0)])).unwrap_err().message.contains("metrics[0].guardrail.max_harm")
    );
}

/// Returns a visitor who was shown `b`.
fn fail_in_b(site: &Site, prefix: &str) -> String {
    let choices = site.crowd(prefix, 1_200, json!({}));
    let of =
        |variant: &'static str| choices.iter().filter(move |choice| choice["variantId"] == variant);
    let failed = of("a").step_by(80).chain(of("b").step_by(5));
    site.batch(
        "BatchReward",
        failed.map(|choice| json!({ "decisionId": choice["decisionId"], "event": "error" })),
    );
    format!("{prefix}{}", choices.iter().position(|choice| choice["variantId"] == "b").unwrap())
}

fn a_guardrail_stops_a_variant_for_everyone_and_can_be_undone(site: Site) {
    for mode in ["MODE_AB_TEST", "MODE_BANDIT"] {
        site.create("e", &["a", "b"], json!({ "mode": mode, "metrics": [errors(0.1)] }));
        let (file, visitor) = (site.file("e.toml", site.cli("get e").ok()), fail_in_b(&site, "u"));
        eventually("b is stopped with nobody looking", || {
            (site.choose(&visitor)["variantId"] == "a").then_some(())
        });
        let verdict = site.report()["verdict"].clone();
        assert_eq!(verdict["breaches"], json!([{ "metricId": "errors", "variantId": "b" }]));
        assert!(text(&verdict["summary"]).contains("stopped \"b\", which harms \"errors\""));
        let last = site.on_e("ListRevisions", json!({}))["revisions"][0].clone();
        assert_eq!([&last["actor"], &last["action"]], ["banditd", "stop_variant"]);
        site.cli(&format!("apply {file}")).fails(&["guardrail", "restore-variant"]);

        site.on_e("RestoreVariant", json!({ "variantId": "b" }));
        assert_eq!(site.report()["verdict"]["breaches"], json!([]));
        assert!(site.share("b", json!({})) > 0.2);
        fail_in_b(&site, "again");
        assert_eq!(site.report()["variants"][1]["retired"], true);
        site.on_e("DeleteExperiment", json!({}));
    }
}

#[test]
fn a_test_waits_while_a_breach_is_plausible_and_says_so() {
    let site = Site::running(
        json!({ "mode": "MODE_AB_TEST", "minDuration": "0s", "metrics": [errors(0.2)] }),
    );
    site.import(&[("a", 1_000, 20_000), ("b", 1_300, 20_000)], json!({}));
    site.import(&[("a", 20, 2_000), ("b", 22, 2_000)], json!({ "metricId": "errors" }));
    let summary = text(&site.report()["verdict"]["summary"]);
    assert!(
        summary.contains("the chance that it harms \"errors\" by more than 20% is still"),
        "{summary}"
    );
    site.import(&[("a", 500, 50_000), ("b", 500, 50_000)], json!({ "metricId": "errors" }));
    assert_eq!(site.on_e("GetExperiment", json!({}))["winner"], "b");
}

fn a_refund_lowers_its_order_past_the_cap_a_redraw_and_a_restart(mut site: Site) {
    let goal = json!({ "event": "buy", "kind": "GOAL_KIND_VALUE", "maxValue": 100 });
    site.create("e", &["a", "b"], json!({ "goal": goal, "holdout": { "share": 1e-9 }, "browserAccess": "BROWSER_ACCESS_CHOOSE_AND_REWARD" }));
    let choice = site.on_e("Choose", json!({ "unitId": "ada", "segment": ["de"] }));
    for (id, value) in [("o1", 150), ("o2", 30)] {
        site.reward(json!({ "decisionId": choice["decisionId"], "rewardId": id, "value": value }));
    }
    site.clock.advance(DAY * 89);
    assert_eq!(site.choose("ada")["reason"], "REASON_SAMPLED");
    site.restart();
    let refund = |flags: &str| site.cli(&format!("refund --unit ada --event buy {flags}"));
    let figures = || {
        let (report, rows) = (site.report(), site.on_e("ExportCounts", json!({})));
        let value: f64 = items(&rows["rows"]).iter().map(|row| number(&row["valueSum"])).sum();
        (
            value,
            sum(&report, "cappedValue"),
            site.totals().0,
            number(&report["holdout"]["otherConversionCount"]),
        )
    };
    for outcome in ["recorded", "duplicate"] {
        assert!(refund("--reward-id o1 --refund-id r1 --value 50").ok().contains(outcome));
        assert_eq!(figures(), (100.0, 30.0, 1, 1.0));
    }
    refund("--reward-id o1 --refund-id r2 --value 101").fails(&["more than the 100 that is left"]);
    refund("--reward-id o1").ok();
    assert_eq!(figures(), (30.0, 0.0, 1, 1.0));
    let last = json!({ "decisionId": choice["decisionId"], "rewardId": "o2" });
    site.key("browser").refused("Refund", last.clone(), "permission_denied", "server");
    site.ok("Refund", last);
    assert_eq!(figures(), (0.0, 0.0, 0, 0.0));

    site.on_e("Reward", json!({ "unitId": "ada", "rewardId": "o3", "value": 5 }));
    site.clock.advance(DAY * 91);
    assert_eq!(site.totals().0, 1);
    site.on_e("Refund", json!({ "unitId": "ada", "rewardId": "o3" }));
    assert_eq!(site.totals().0, 1);
}

fn a_misspelt_event_is_refused_by_the_command_and_listed_in_the_report(site: Site) {
    site.create("e", &["a"], json!({ "goal": { "event": "purchase" }, "metrics": [errors(0.1)] }));
    site.create("other", &["a"], json!({ "goal": { "event": "signup" } }));
    site.choose("ada");
    for experiment in ["", "e"] {
        site.cli(&format!("reward {experiment} --unit ada --event purchse"))
            .fails(&["the nearest is \"purchase\""]);
    }
    site.cli("reward --unit ada --event signup").ok();
    let unmatched = site.report()["unmatchedEvents"].clone();
    assert_eq!(
        (items(&unmatched).len(), text(&unmatched[0]["event"]), text(&unmatched[0]["nearest"])),
        (1, "purchse".into(), "purchase".into())
    );
    site.batch(
        "BatchReward",
        (0..30).map(|n| json!({ "unitId": "ada", "event": format!("junk{n}") })),
    );
    assert_eq!((items(&site.report()["unmatchedEvents"]).len(), site.totals()), (20, (0, 1)));
}
