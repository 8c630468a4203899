//! Personalising on attributes.

use crate::harness::*;

on_both_stores!(each_kind_of_visitor_gets_its_own_variant_and_the_report_says_so);

/// `a` converts new visitors three times as well as `b`, and `b` returning ones.
fn teach(site: &Site, extra: &Value) {
    let request = |n: usize| {
        let attributes = json!({ "visitor": (["new", "returning"][n % 2]), "device": (n % 3 + 1).to_string(), "undeclared": "x" });
        merged(json!({ "experimentId": "e", "attributes": attributes }), extra.clone())
    };
    let choices = site.batch("BatchChoose", (0..8_000).map(request));
    let converts = |(n, choice): &(usize, &Value)| {
        n / 2 % if choice["variantId"] == ["a", "b"][n % 2] { 4 } else { 13 } == 0
    };
    site.batch(
        "BatchReward",
        choices
            .iter()
            .enumerate()
            .filter(converts)
            .map(|(_, choice)| json!({ "decisionId": choice["decisionId"] })),
    );
}

fn each_kind_of_visitor_gets_its_own_variant_and_the_report_says_so(mut site: Site) {
    site.create(
        "e",
        &["a", "b"],
        json!({ "attributes": ["device", "visitor"], "minShare": 0.5, "eventRetention": "86400s" }),
    );
    teach(&site, &json!({ "segment": ["de"] }));
    site.ok("UpdateExperiment", json!({ "experiment": { "id": "e", "attributes": ["visitor", "device"] }, "updateMask": "attributes,minShare" }));
    site.restart();

    let summary = text(&site.report()["attributes"]["summary"]);
    assert!(
        summary.starts_with("\"visitor\" matters")
            && summary.contains("\"b\" does best for \"returning\""),
        "{summary}"
    );
    for (visitor, best, column) in [("new", "a", 0), ("returning", "b", 1)] {
        let attributes = json!({ "attributes": { "visitor": visitor } });
        assert!(site.share(best, merged(json!({ "segment": ["de"] }), attributes.clone())) > 0.95);
        let slice = site.on_e("GetReport", attributes);
        assert!(number(&slice["variants"][column]["winProbability"]) > 0.99);
        assert_eq!(
            items(&slice["variants"]).iter().map(|row| number(&row["exposureCount"])).sum::<f64>(),
            4_000.0
        );
    }
    assert!(
        site.cli("report e --attribute visitor=new --attribute device=1").ok().contains("visitor")
    );
    assert!(site.cli("choose e --attribute visitor=new --candidates b").ok().contains('b'));
    assert_eq!(site.on_e("ListEvents", json!({}))["events"][0]["attributes"]["visitor"], "new");

    let context =
        json!({ "context": { "targetingKey": "eve", "visitor": "returning", "device": 2 } });
    site.post("/ofrep/v1/evaluate/flags/e", context.to_string());
    assert_eq!(site.totals().1, 8_002);
    let slice = site.on_e("GetReport", json!({ "attributes": { "visitor": "returning" } }));
    assert_eq!(
        items(&slice["variants"]).iter().map(|row| number(&row["exposureCount"])).sum::<f64>(),
        4_001.0
    );
}

#[test]
fn names_and_values_are_bounded_and_too_many_values_count_as_missing() {
    let site = Site::running(json!({ "attributes": ["town"] }));
    let visit = |town: String| json!({ "experimentId": "e", "attributes": { "town": town } });
    site.batch("BatchChoose", (0..300).map(|n| visit(n.to_string())));
    let missing = site.on_e("GetReport", json!({ "attributes": { "town": "" } }));
    assert_eq!(
        items(&missing["variants"]).iter().map(|row| number(&row["exposureCount"])).sum::<f64>(),
        50.0
    );
    site.refused("Choose", visit("x".repeat(65)), "invalid_argument", "town");
    site.refused(
        "GetReport",
        json!({ "experimentId": "e", "attributes": { "twon": "1" } }),
        "invalid_argument",
        "twon",
    );
    let names: Vec<String> = (0..17).map(|n| n.to_string()).collect();
    site.refused(
        "UpdateExperiment",
        json!({ "experiment": { "id": "e", "attributes": names } }),
        "invalid_argument",
        "16",
    );
}

#[test]
fn a_visitor_keeps_her_attributes_while_others_are_declared_and_dropped() {
    let mut site =
        Site::running(json!({ "attributes": ["plan", "town"], "eventRetention": "86400s" }));
    let declare = |names: Value| json!({ "experiment": { "id": "e", "attributes": names }, "updateMask": "attributes" });
    let attributes = json!({ "plan": "free", "town": "Köln" });
    let choice = site.on_e("Choose", json!({ "attributes": attributes }));
    site.ok("UpdateExperiment", declare(json!(["age", "town"])));
    site.restart();
    site.ok("Reward", json!({ "decisionId": choice["decisionId"] }));

    let events = site.on_e("ListEvents", json!({}));
    assert_eq!([0, 1].map(|i| &events["events"][i]["attributes"]), [&attributes; 2]);
    let slice = site.on_e("GetReport", json!({ "attributes": { "town": "Köln", "age": "" } }));
    let conversions = items(&slice["variants"]).iter().map(|row| number(&row["conversionCount"]));
    assert_eq!(conversions.sum::<f64>(), 1.0);

    let ten_new = |round: usize| declare((0..10).map(|n| format!("{round}-{n}")).collect());
    (0..24).for_each(|round| drop(site.ok("UpdateExperiment", ten_new(round))));
    site.refused("UpdateExperiment", ten_new(24), "invalid_argument", "250 names");
}
