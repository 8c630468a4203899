use crate::harness::*;

/// Dresses prefer `b` and shoes `a`, on twenty pages each.
fn shop() -> Site {
    let site = Site::running(json!({}));
    for page in 0..20 {
        let (page, visitors) = (format!("page {page}"), 1_000 + 100 * page);
        site.import(
            &[("a", visitors / 25, visitors), ("b", visitors / 12, visitors)],
            json!({ "segment": ["dresses", page] }),
        );
        site.import(
            &[("a", visitors / 10, visitors), ("b", visitors / 25, visitors)],
            json!({ "segment": ["shoes", page] }),
        );
    }
    site
}

#[test]
fn a_new_page_starts_from_its_group() {
    let site = shop();
    assert!(site.share("b", json!({ "segment": ["dresses", "new"] })) > 0.9);
    assert!(site.share("a", json!({ "segment": ["shoes", "new"] })) > 0.9);
    let report = site.on_e("GetReport", json!({ "segment": ["dresses", "new"] }));
    assert_eq!(
        (&report["verdict"]["leader"], &report["variants"][0]["exposureCount"]),
        (&json!("b"), &json!("0"))
    );
}

#[test]
fn the_verdict_calls_for_no_single_winner_where_segments_differ() {
    let mut site = shop();
    site.restart();
    let verdict =
        |segment: Value| site.on_e("GetReport", json!({ "segment": segment }))["verdict"].clone();
    assert_eq!(verdict(json!([]))["state"], "VERDICT_STATE_CONTINUE");
    assert!(text(&verdict(json!([]))["summary"]).contains("different winners"));
    assert_eq!(verdict(json!(["dresses"]))["state"], "VERDICT_STATE_STOP");
}

#[test]
fn being_shown_on_better_pages_gains_a_variant_nothing() {
    let site = Site::running(json!({}));
    site.import(&[("a", 1_800, 9_000), ("b", 240, 1_000)], json!({ "segment": ["good"] }));
    site.import(&[("a", 20, 1_000), ("b", 216, 9_000)], json!({ "segment": ["poor"] }));
    assert!(number(&site.report()["variants"][1]["winProbability"]) > 0.9);
}

#[test]
fn segments_are_listed_in_pages_by_traffic_or_by_difference() {
    let site = shop();
    let first = site.on_e("ListSegments", json!({ "segment": ["shoes"], "pageSize": 15 }));
    let second = site.on_e(
        "ListSegments",
        json!({ "segment": ["shoes"], "pageSize": 15, "pageToken": first["nextPageToken"] }),
    );
    assert_eq!(first["segments"][0]["segment"], json!(["shoes", "page 19"]));
    assert_eq!((items(&second["segments"]).len(), &second["nextPageToken"]), (5, &json!("")));
    let odd =
        &site.on_e("ListSegments", json!({ "order": "SEGMENT_ORDER_DIFFERENCE" }))["segments"][0];
    assert!(
        odd["segment"] == json!(["dresses"]) && number(&odd["differsProbability"]) > 0.95,
        "{odd}"
    );
    assert!(site.cli("report e --segment shoes").ok().contains("The choice here is \"a\""));
    assert!(site.cli("segments e --different --limit 1").ok().contains("dresses"));
}

#[test]
fn a_unit_stays_in_its_first_segment_unless_each_has_its_own_choice() {
    for (sticky_per_segment, second) in [(false, "0"), (true, "1")] {
        let site = Site::running(
            json!({ "variants": [{ "id": "a" }], "stickyPerSegment": sticky_per_segment }),
        );
        let (visit, order) = (
            |page| site.on_e("Choose", json!({ "unitId": "u", "segment": [page] })),
            json!({ "unitId": "u", "rewardId": "1" }),
        );
        for page in ["one", "two", "one"] {
            visit(page);
        }
        site.on_e("Reward", order.clone());
        site.clock.advance(HOUR);
        visit("three");
        site.on_e("Reward", order);
        let conversions = |page| {
            site.on_e("GetReport", json!({ "segment": [page] }))["variants"][0]["conversionCount"]
                .clone()
        };
        assert_eq!(["one", "two", "three"].map(conversions), ["1", second, "0"]);
    }
}

#[test]
fn a_newcomer_and_a_value_goal_work_within_segments() {
    let site = Site::running(json!({ "goal": { "kind": "GOAL_KIND_VALUE", "maxValue": 1_000 } }));
    for (segment, rich, poor) in [("de", "a", "b"), ("fr", "b", "a")] {
        site.import(
            &[(rich, 400, 10_000)],
            json!({ "segment": [segment], "valueSum": 40_000, "valueSquareSum": 6e6 }),
        );
        site.import(
            &[(poor, 500, 10_000)],
            json!({ "segment": [segment], "valueSum": 20_000, "valueSquareSum": 1.2e6 }),
        );
    }
    assert!(
        site.share("a", json!({ "segment": ["de"] })) > 0.95
            && site.share("b", json!({ "segment": ["fr"] })) > 0.95
    );
    site.on_e("AddVariant", json!({ "variant": { "id": "c" } }));
    let share = site.share("c", json!({ "segment": ["de"] }));
    assert!((0.05..0.6).contains(&share), "{share}");
}

#[test]
fn pages_with_their_own_candidates_keep_their_own_rates() {
    let site = Site::running(json!({}));
    for page in 0..10 {
        let row = |kind: &str, set: u32| json!({ "segment": [format!("{kind} {page}")], "candidateSet": set });
        site.import(&[("a", 200, 2_000), ("b", 160, 2_000)], row("product", 0));
        site.import(&[("a", 200, 10_000)], row("article", 2));
    }
    for (page, rate) in [("product 0", 0.1), ("article 0", 0.02)] {
        let report = site.on_e("GetReport", json!({ "segment": [page] }));
        assert_near(&report["variants"][0]["rate"], rate, rate / 20.0);
        assert_near(&report["variants"][1]["lift"], -0.2, 0.04);
    }
    // Only the product pages could have done better.
    assert_near(&site.report()["regret"]["expected"], 400.0, 60.0);
}
