use std::collections::HashSet;

use crate::harness::*;

fn variants(choices: &[Value]) -> Vec<String> {
    choices.iter().map(|choice| text(&choice["variantId"])).collect()
}

#[test]
fn every_call_without_a_unit_counts_and_returns_the_payload() {
    let payload = json!({ "n": 3, "half": 0.5, "list": [null, true, "é"] });
    let site = Site::running(json!({ "variants": [{ "id": "a", "payload": payload }] }));
    for _ in 0..3 {
        let choice = site.choose("");
        assert_eq!((&choice["payload"], &choice["reason"]), (&payload, &json!("REASON_SAMPLED")));
    }
    assert_eq!(site.totals(), (0, 3));
}

#[test]
fn fifty_first_choices_at_once_give_one_variant_and_one_exposure() {
    let site = Site::running(json!({}));
    let (client, start): (&Client, _) = (&site, std::sync::Barrier::new(50));
    let choose = || {
        start.wait();
        client.choose("u")
    };
    let choices: Vec<Value> = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..50).map(|_| scope.spawn(choose)).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    });
    assert_eq!(variants(&choices).into_iter().collect::<HashSet<_>>().len(), 1);
    assert_eq!(choices.iter().filter(|choice| choice["reason"] == "REASON_SAMPLED").count(), 1);
    assert_eq!(site.totals(), (0, 1));
}

#[test]
fn a_bandit_counts_a_unit_afresh_once_its_assignment_expires_and_a_test_never_does() {
    for (mode, reason, exposures) in
        [("MODE_BANDIT", "REASON_SAMPLED", 2), ("MODE_AB_TEST", "REASON_NOT_ENROLLED", 1)]
    {
        let site = Site::running(json!({ "mode": mode, "assignmentTtl": "864000s" }));
        site.choose("u");
        site.clock.advance(9 * DAY);
        assert_eq!(site.choose("u")["reason"], "REASON_STICKY");
        site.clock.advance(2 * DAY);
        assert_eq!(site.choose("u")["reason"], reason);
        assert_eq!(site.totals(), (0, exposures));
    }
}

#[test]
fn adding_a_variant_moves_nobody() {
    let site = Site::running(json!({}));
    let before = variants(&site.crowd("old", 1_000, json!({})));
    site.on_e("AddVariant", json!({ "variant": { "id": "c" } }));
    assert_eq!(variants(&site.crowd("old", 1_000, json!({}))), before);
    assert!(variants(&site.crowd("new", 200, json!({}))).contains(&"c".into()));
}

#[test]
fn a_newcomer_starts_from_its_siblings_rates() {
    let site = Site::running(json!({}));
    site.import(&[("a", 200, 10_000), ("b", 200, 10_000)], json!({}));
    site.on_e("AddVariant", json!({ "variant": { "id": "c" } }));
    assert!((0.2..=0.6).contains(&site.share("c", json!({}))));
}

#[test]
fn a_retired_variant_is_credited_but_served_no_more() {
    let site = Site::running(json!({}));
    let choice = site.on_e("Choose", json!({ "unitId": "u", "candidates": ["b"] }));
    site.on_e("RetireVariant", json!({ "variantId": "b" }));
    assert_eq!(site.convert(&choice), "RECORDED");
    assert_eq!(site.report()["variants"][1]["conversionCount"], "1");
    assert_eq!(site.choose("u")["variantId"], "a");
    assert_eq!(site.share("b", json!({})), 0.0);
    site.refused(
        "RetireVariant",
        json!({ "experimentId": "e", "variantId": "a" }),
        "failed_precondition",
        "last live",
    );
}

#[test]
fn only_candidates_are_served() {
    let site = Site::running(json!({ "variants": [{ "id": "a" }, { "id": "b" }, { "id": "c" }] }));
    let served: HashSet<_> =
        variants(&site.crowd("", 200, json!({ "candidates": ["c", "b"] }))).into_iter().collect();
    assert_eq!(served, ["b".into(), "c".into()].into());
    site.refused(
        "Choose",
        json!({ "experimentId": "e", "candidates": ["z"] }),
        "invalid_argument",
        "no variant \"z\"",
    );
}

#[test]
fn a_forced_variant_is_served_and_nothing_is_counted() {
    let site = Site::running(json!({}));
    let choice = site.on_e("Choose", json!({ "unitId": "tester", "forceVariantId": "b" }));
    assert_eq!((&choice["variantId"], &choice["reason"]), (&json!("b"), &json!("REASON_FORCED")));
    assert_eq!(site.convert(&choice), "NOT_EXPOSED");
    assert_eq!(site.reward(json!({ "experimentId": "e", "unitId": "tester" })), "NOT_EXPOSED");
    assert_eq!(site.totals(), (0, 0));
}

#[test]
fn raising_the_traffic_share_moves_nobody_who_is_enrolled() {
    let site = Site::running(json!({ "trafficShare": 0.5 }));
    let first = site.crowd("u", 1_000, json!({}));
    let (outside, inside): (Vec<_>, Vec<_>) =
        (0..1_000).partition(|&n| first[n]["reason"] == "REASON_NOT_ENROLLED");
    assert!(
        (400..600).contains(&inside.len()) && outside.iter().all(|&n| first[n]["variantId"] == "a")
    );
    site.crowd("u", 1_000, json!({}));
    assert_eq!(site.totals(), (0, inside.len() as u64));
    site.ok("UpdateExperiment", json!({ "experiment": { "id": "e", "trafficShare": 1 } }));
    let second = site.crowd("u", 1_000, json!({}));
    assert!(inside.iter().all(|&n| second[n]["decisionId"] == first[n]["decisionId"]));
    assert_eq!(site.totals(), (0, 1_000));
}

#[test]
fn traffic_follows_the_evidence_down_to_the_floor() {
    for (settings, expected) in [
        (json!({}), 0.0),
        (json!({ "minShare": 0.1 }), 0.1),
        (json!({ "mode": "MODE_AB_TEST" }), 0.5),
    ] {
        let site = Site::running(settings);
        site.import(&[("a", 20, 1_000), ("b", 200, 1_000)], json!({}));
        assert_near(&json!(site.share("a", json!({}))), expected, 0.03);
    }
}

#[test]
fn less_exploration_sends_more_to_the_leader() {
    let [thompson, less] = [1.0, 0.25].map(|exploration| {
        let site = Site::running(json!({ "exploration": exploration }));
        site.import(&[("a", 50, 1_000), ("b", 55, 1_000)], json!({}));
        site.share("b", json!({}))
    });
    assert!((0.65..0.73).contains(&thompson) && less > 0.85, "{thompson} and {less}");
}

#[test]
fn a_deferred_choice_is_sticky_and_counts_once_it_is_exposed() {
    let site = Site::running(json!({}));
    let deferred = json!({ "unitId": "u", "deferExposure": true });
    let choice = site.on_e("Choose", deferred.clone());
    assert_eq!(site.on_e("Choose", deferred)["decisionId"], choice["decisionId"]);
    assert_eq!(site.reward(json!({ "experimentId": "e", "unitId": "u" })), "NOT_EXPOSED");
    assert_eq!(site.totals(), (0, 0));
    for outcome in ["OUTCOME_RECORDED", "OUTCOME_DUPLICATE"] {
        assert_eq!(
            site.ok("Expose", json!({ "decisionId": choice["decisionId"] }))["outcome"],
            outcome
        );
    }
    site.choose("u");
    assert_eq!(site.totals(), (0, 1));
}

#[test]
fn a_batch_answers_each_item_in_its_place() {
    let site = Site::running(json!({}));
    let requests = json!([
        { "experimentId": "e", "segment": ["1", "2", "3", "4"] },
        { "experimentId": "e", "unitId": "u" },
        { "experimentId": "missing" },
        { "experimentId": "e", "unitId": "u" },
    ]);
    let results = &site.ok("BatchChoose", json!({ "requests": requests }))["results"];
    assert_eq!(
        (&results[0]["error"]["code"], &results[2]["error"]["code"]),
        (&json!(3), &json!(5))
    );
    assert_eq!(
        (&results[1]["choice"]["reason"], &results[3]["choice"]["reason"]),
        (&json!("REASON_SAMPLED"), &json!("REASON_STICKY"))
    );
    assert_eq!(site.totals(), (0, 1));
}
