//! Ranking a page, and variants that come and go.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::harness::valkey::eventually;
use crate::harness::*;

on_both_stores!(
    a_click_credits_its_story_in_its_slot_and_a_reload_counts_once,
    items_below_the_fold_count_when_they_are_seen,
    stories_join_by_being_offered_and_leave_by_not_being,
);

const STORIES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];

fn rank(client: &Client, request: Value) -> Vec<Value> {
    items(&client.on_e("Rank", merged(json!({ "count": 3 }), request))["items"]).to_vec()
}

fn ids(page: &[Value]) -> Vec<String> {
    page.iter().map(|item| text(&item["variantId"])).collect()
}

fn by_slot(site: &Site, field: &str) -> Vec<f64> {
    items(&site.report()["slots"]).iter().map(|slot| number(&slot[field])).collect()
}

fn a_click_credits_its_story_in_its_slot_and_a_reload_counts_once(mut site: Site) {
    site.create("e", &STORIES, json!({}));
    let page = rank(&site, json!({ "unitId": "ada" }));
    assert_eq!(BTreeSet::from_iter(ids(&page)).len(), 3);
    assert_eq!(site.convert(&page[1]), "RECORDED");
    site.restart();
    let again = rank(&site, json!({ "unitId": "ada" }));
    assert_eq!((ids(&again), site.convert(&again[1])), (ids(&page), "DUPLICATE".into()));
    assert_eq!(
        [by_slot(&site, "exposureCount"), by_slot(&site, "conversionCount")],
        [[1.0; 3], [0.0, 1.0, 0.0]]
    );
    let clicked = items(&site.report()["variants"])
        .iter()
        .find(|row| number(&row["conversionCount"]) == 1.0)
        .cloned();
    assert_eq!(clicked.unwrap()["id"], page[1]["variantId"]);

    site.clock.advance(Duration::from_secs(301));
    assert_eq!(rank(&site, json!({ "unitId": "ada" }))[0]["reason"], "REASON_SAMPLED");
    assert_eq!((rank(&site, json!({ "count": 50 })).len(), site.totals()), (6, (1, 12)));
    assert!(site.cli("rank e --count 2 --candidates a,b").ok().contains("sampled"));
    for count in [0, 51] {
        site.refused(
            "Rank",
            json!({ "experimentId": "e", "count": count }),
            "invalid_argument",
            "count",
        );
    }
}

fn items_below_the_fold_count_when_they_are_seen(site: Site) {
    site.create("e", &STORIES, json!({}));
    for unit in ["ada", ""] {
        let page = rank(&site, json!({ "unitId": unit, "visibleCount": 1 }));
        (0..2)
            .for_each(|_| drop(site.ok("Expose", json!({ "decisionId": page[2]["decisionId"] }))));
    }
    let slots: Vec<Value> =
        items(&site.report()["slots"]).iter().map(|slot| slot["slot"].clone()).collect();
    assert_eq!((slots, site.totals()), (vec![json!(1), json!(3)], (0, 4)));
}

fn stories_join_by_being_offered_and_leave_by_not_being(site: Site) {
    let settings =
        json!({ "openVariants": { "idleTtl": "3600s" }, "browserAccess": "BROWSER_ACCESS_CHOOSE" });
    site.create("e", &["a"], settings);
    let live = || {
        let rows = items(&site.report()["variants"]).to_vec();
        rows.iter()
            .filter(|row| row["retired"] == false)
            .map(|row| text(&row["id"]))
            .collect::<String>()
    };
    let offer = |key: &str, stories: &[&str]| {
        BTreeSet::from_iter(ids(&rank(&site.key(key), json!({ "candidates": stories }))))
    };
    assert_eq!(offer("server", &["b", "c"]).len(), 2);
    assert_eq!(offer("browser", &["b", "forged"]), ["b".to_owned()].into());
    assert_eq!(live(), "abc");
    for _ in 0..2 {
        site.clock.advance(HOUR * 2 / 3);
        offer("server", &["c", "d"]);
    }
    eventually("b has left", || (live() == "acd").then_some(()));
    offer("server", &["b"]);
    assert_eq!((live().len(), site.totals().1), (4, 8));
    assert_eq!(items(&site.on_e("ListRevisions", json!({}))["revisions"]).len(), 1);
}

#[test]
fn a_story_is_judged_alike_in_any_slot() {
    let site = Site::running(json!({}));
    site.import(&[("a", 900, 9_000), ("b", 120, 1_000)], json!({ "slot": 1 }));
    site.import(&[("a", 50, 1_000), ("b", 540, 9_000)], json!({ "slot": 2 }));
    assert!((by_slot(&site, "positionBias")[1] - 0.5).abs() < 0.01);
    assert_near(&site.report()["variants"][1]["lift"], 0.2, 0.04);
    assert!(site.cli("report e").ok().contains("Position bias"));
}

#[test]
fn a_reload_with_fewer_candidates_counts_no_story_again() {
    let site = Site::new();
    site.create("e", &["a", "b", "c"], json!({}));
    let rank = |candidates: Value| {
        site.on_e("Rank", json!({ "unitId": "u", "count": 3, "candidates": candidates }))["items"]
            .clone()
    };
    let first = rank(json!([]));
    let again = rank(json!([first[1]["variantId"], first[2]["variantId"]]));
    assert_eq!((&again[0]["decisionId"], site.totals()), (&first[2]["decisionId"], (0, 3)));
}

#[test]
fn a_story_that_has_moved_down_is_not_taken_to_have_clicks_still_to_come() {
    let site = Site::running(json!({}));
    site.import(&[("a", 1_000, 10_000)], json!({ "slot": 1, "time": "2020-01-01T00:00:00Z" }));
    let just_now = site.time(-60);
    site.import(
        &[("a", 1_000, 10_000), ("b", 1_000, 10_000)],
        json!({ "slot": 1, "time": just_now }),
    );
    site.import(
        &[("a", 5_000, 100_000), ("b", 500, 10_000)],
        json!({ "slot": 2, "time": just_now }),
    );
    for row in items(&site.report()["variants"]) {
        assert!((number(&row["rate"]) - 0.1).abs() < 0.002, "{row}");
    }
}

#[test]
fn a_good_story_of_long_ago_does_not_raise_the_rates_of_today() {
    let site = Site::new();
    site.create("e", &STORIES, json!({}));
    site.import(&[("a", 3_000, 10_000)], json!({ "time": "2020-01-01T00:00:00Z" }));
    site.import(
        &[("b", 50_000, 500_000), ("c", 50_000, 500_000)],
        json!({ "time": site.time(-60) }),
    );
    let today = number(&site.report()["variants"][1]["rate"]);
    assert!((today - 0.1).abs() < 0.01, "{today}");
}
