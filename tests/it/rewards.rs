use crate::harness::*;

fn shop() -> Site {
    Site::running(json!({ "goal": { "kind": "GOAL_KIND_VALUE", "maxValue": 500 } }))
}

fn order(unit: &str, id: &str, value: Value) -> Value {
    json!({ "experimentId": "e", "unitId": unit, "rewardId": id, "value": value })
}

fn value_sum(site: &Site) -> f64 {
    items(&site.on_e("ExportCounts", json!({}))["rows"])
        .iter()
        .map(|row| number(&row["valueSum"]))
        .sum()
}

#[test]
fn a_repeated_reward_counts_once_even_after_a_restart() {
    let mut site = Site::running(json!({}));
    let choice = site.choose("");
    assert_eq!([site.convert(&choice), site.convert(&choice)], ["RECORDED", "DUPLICATE"]);
    site.restart();
    assert_eq!(site.convert(&choice), "DUPLICATE");
    assert_eq!(site.totals(), (1, 1));
}

#[test]
fn a_decision_id_and_its_unit_are_one_visitor() {
    let site = Site::running(json!({}));
    assert_eq!(site.reward(json!({ "experimentId": "e", "unitId": "u" })), "NOT_EXPOSED");
    assert_eq!(site.convert(&site.choose("u")), "RECORDED");
    assert_eq!(
        site.reward(json!({ "experimentId": "e", "unitId": "u", "rewardId": "other" })),
        "DUPLICATE"
    );
    assert_eq!(site.totals(), (1, 1));
}

#[test]
fn a_forged_decision_id_is_refused() {
    let (site, other) = (Site::running(json!({})), Site::running(json!({})));
    let own = text(&site.choose("")["decisionId"]);
    for id in
        [text(&other.choose("")["decisionId"]), own[1..].into(), format!("{own}A"), "!".into()]
    {
        site.refused(
            "Reward",
            json!({ "decisionId": id }),
            "invalid_argument",
            "not issued by this server",
        );
    }
    assert_eq!(site.totals(), (0, 1));
}

#[test]
fn an_event_time_lets_a_webhook_count_for_three_days_past_the_window() {
    let site = Site::running(json!({ "conversionWindow": "3600s" }));
    let choices = site.crowd("", 2, json!({}));
    let at = |n: usize, seconds| {
        site.reward(
            json!({ "decisionId": choices[n]["decisionId"], "eventTime": site.time(seconds) }),
        )
    };
    site.clock.advance(2 * HOUR);
    assert_eq!(
        [site.convert(&choices[0]), at(0, 4_000), at(0, -600), at(0, 600)],
        ["LATE", "LATE", "NOT_EXPOSED", "RECORDED"]
    );
    site.clock.advance(3 * DAY);
    assert_eq!(at(1, 600), "LATE");
    assert_eq!(site.totals(), (1, 2));
}

#[test]
fn an_event_credits_each_experiment_that_names_it() {
    let site = Site::new();
    for (id, event) in
        [("one", "checkout"), ("two", "checkout"), ("unnamed", ""), ("other", "signup")]
    {
        site.create(id, &["a", "b"], json!({ "goal": { "event": event } }));
        site.ok("Choose", json!({ "experimentId": id, "unitId": "u" }));
    }
    for outcome in ["OUTCOME_RECORDED", "OUTCOME_DUPLICATE"] {
        let response = site.ok("Reward", json!({ "unitId": "u", "event": "checkout" }));
        let credits: Vec<_> = items(&response["credits"])
            .iter()
            .map(|c| (text(&c["experimentId"]), text(&c["outcome"])))
            .collect();
        assert_eq!(credits, [("one".into(), outcome.into()), ("two".into(), outcome.into())]);
    }
    assert_eq!(
        site.reward(json!({ "experimentId": "other", "unitId": "u", "event": "checkout" })),
        "OTHER_EVENT"
    );
    assert_eq!(["one", "two", "unnamed", "other"].map(|id| site.totals_of(id).0), [1, 1, 0, 0]);
    site.refused("Reward", json!({ "unitId": "u" }), "invalid_argument", "event");
}

#[test]
fn a_reward_that_overtakes_its_exposure_counts_both_once() {
    let site = Site::running(json!({}));
    let choice = site.on_e("Choose", json!({ "deferExposure": true }));
    assert_eq!(site.convert(&choice), "RECORDED");
    assert_eq!(
        site.ok("Expose", json!({ "decisionId": choice["decisionId"] }))["outcome"],
        "OUTCOME_DUPLICATE"
    );
    assert_eq!(site.totals(), (1, 1));
}

#[test]
fn a_visitor_keeps_the_variant_through_a_login() {
    let site = Site::running(json!({}));
    for n in 0..20 {
        let (cookie, customer) = (format!("cookie {n}"), format!("customer {n}"));
        let before = site.choose(&cookie);
        site.ok("LinkUnits", json!({ "unitId": customer, "aliasId": cookie }));
        assert_eq!(site.choose(&customer)["decisionId"], before["decisionId"]);
        assert_eq!(site.reward(json!({ "experimentId": "e", "unitId": customer })), "RECORDED");
        assert_eq!(site.convert(&before), "DUPLICATE");
    }
    assert_eq!(site.totals(), (20, 20));
}

#[test]
fn of_two_linked_exposures_the_earlier_gets_the_rewards() {
    let site = Site::running(json!({}));
    for n in 0..20 {
        let [phone, laptop, tablet] =
            ["phone", "laptop", "tablet"].map(|device| format!("{device} {n}"));
        site.on_e("Choose", json!({ "unitId": phone, "candidates": ["a"] }));
        site.clock.advance(HOUR);
        let later = site.on_e("Choose", json!({ "unitId": laptop, "candidates": ["b"] }));
        for (unit, alias) in [(&tablet, &laptop), (&laptop, &phone), (&phone, &tablet)] {
            site.ok("LinkUnits", json!({ "unitId": unit, "aliasId": alias }));
        }
        assert_eq!(site.choose(&tablet)["variantId"], "a");
        assert_eq!(
            site.ok("Reward", json!({ "decisionId": later["decisionId"] }))["credits"][0]["variantId"],
            "a"
        );
    }
    assert_eq!(
        (site.report()["variants"][0]["conversionCount"].clone(), site.totals()),
        (json!("20"), (20, 40))
    );
}

#[test]
fn forgetting_a_unit_erases_its_assignments_and_links_and_leaves_the_totals() {
    let site = Site::running(json!({}));
    let choice = site.choose("cookie");
    site.convert(&choice);
    site.ok("LinkUnits", json!({ "unitId": "customer", "aliasId": "cookie" }));
    assert_eq!(site.ok("ForgetUnit", json!({ "unitId": "customer" }))["assignmentCount"], "1");
    assert_eq!((site.convert(&choice).as_str(), site.totals()), ("DUPLICATE", (1, 1)));
    for unit in ["cookie", "customer"] {
        assert_eq!(site.choose(unit)["reason"], "REASON_SAMPLED");
    }
}

#[test]
fn orders_add_up_for_a_visitor_and_each_counts_once() {
    let site = shop();
    site.choose("u");
    let outcomes = [("1", 100), ("1", 100), ("2", 50)]
        .map(|(id, value)| site.reward(order("u", id, json!(value))));
    assert_eq!(outcomes, ["RECORDED", "DUPLICATE", "RECORDED"]);
    assert_eq!((site.totals(), value_sum(&site)), ((1, 1), 150.0));
}

#[test]
fn an_order_that_is_retried_after_its_unit_was_drawn_afresh_counts_once() {
    let site = shop();
    let first = text(&site.choose("u")["variantId"]);
    site.reward(order("u", "1", json!(100)));
    site.on_e("RetireVariant", json!({ "variantId": first }));
    site.choose("u");
    assert_eq!(
        [site.reward(order("u", "1", json!(100))), site.reward(order("u", "2", json!(5)))],
        ["DUPLICATE", "RECORDED"]
    );
    assert_eq!(value_sum(&site), 105.0);
}

#[test]
fn bad_values_are_refused_and_one_huge_order_decides_nothing() {
    let site = shop();
    site.import(
        &[("a", 50, 1_000), ("b", 50, 1_000)],
        json!({ "valueSum": 2_500, "valueSquareSum": 200_000 }),
    );
    site.choose("u");
    for value in [json!("NaN"), json!(-5), json!("Infinity")] {
        site.refused("Reward", order("u", "1", value), "invalid_argument", "value");
    }
    site.refused("Reward", order("u", "", json!(5)), "invalid_argument", "reward_id");
    site.refused("Reward", order("u", "1", json!(null)), "invalid_argument", "value: is required");
    assert_eq!(site.reward(order("u", "1", json!(1e12))), "CAPPED");
    site.clock.advance(4 * DAY);
    let report = site.report();
    assert_eq!(
        (value_sum(&site), &report["verdict"]["state"]),
        (5_500.0, &json!("VERDICT_STATE_CONTINUE"))
    );
    assert_near(&report["variants"][0]["winProbability"], 0.5, 0.3);
}

#[test]
fn a_choice_that_is_fetched_but_not_shown_takes_no_reward_from_the_one_that_was() {
    let site = Site::running(json!({}));
    site.on_e("Choose", json!({ "unitId": "u", "candidates": ["b"] }));
    site.on_e("RetireVariant", json!({ "variantId": "b" }));
    site.on_e("Choose", json!({ "unitId": "u", "deferExposure": true }));
    let order = json!({ "unitId": "u", "rewardId": "1" });
    assert_eq!(site.on_e("Reward", order.clone())["credits"][0]["variantId"], "b");
    site.choose("u");
    site.on_e("Reward", order);
    assert_eq!(site.totals(), (1, 2));
}

#[test]
fn an_ab_test_counts_a_unit_once_whichever_of_its_deferred_choices_is_shown() {
    let site = Site::running(json!({ "mode": "MODE_AB_TEST" }));
    let defer = |unit, variant| {
        site.on_e(
            "Choose",
            json!({ "unitId": unit, "candidates": [variant], "deferExposure": true }),
        )
    };
    let expose = |choice: &Value| site.ok("Expose", json!({ "decisionId": choice["decisionId"] }));
    let [replaced, kept] = [defer("u", "b"), defer("u", "a")];
    for choice in [&kept, &replaced] {
        expose(choice);
        site.convert(choice);
    }
    assert_eq!(site.totals(), (1, 1));

    let older = defer("customer", "a");
    site.clock.advance(HOUR);
    let newer = defer("cookie", "b");
    site.ok("LinkUnits", json!({ "unitId": "customer", "aliasId": "cookie" }));
    assert_eq!(site.convert(&older), "NOT_EXPOSED");
    expose(&newer);
    assert_eq!(
        site.on_e("Reward", json!({ "unitId": "customer" }))["credits"][0]["variantId"],
        "b"
    );
    assert_eq!(site.totals(), (2, 2));
}
