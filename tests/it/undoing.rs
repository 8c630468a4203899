//! Changing one's mind, the history of that, and experiments in files.

use crate::harness::*;

on_both_stores!(
    a_conclusion_can_be_changed_paused_and_reopened,
    a_variant_returns_with_its_payload_visitors_and_evidence,
    every_change_is_a_revision_and_any_can_be_applied_again,
    files_are_applied_all_or_not_at_all,
);

fn ab_test(site: &Site) {
    let variants = json!([{ "id": "a", "payload": "Buy" }, { "id": "b", "payload": "Buy nwo" }, { "id": "c", "payload": [null] }]);
    site.create("e", &[], json!({ "mode": "MODE_AB_TEST", "variants": variants }));
}

fn shown(site: &Site) -> String {
    let choice = site.choose("anyone");
    format!("{} {}", text(&choice["variantId"]), text(&choice["reason"]))
}

fn a_conclusion_can_be_changed_paused_and_reopened(mut site: Site) {
    ab_test(&site);
    let variants = |site: &Site| {
        site.crowd("u", 60, json!({})).iter().map(|c| c["variantId"].clone()).collect::<Vec<_>>()
    };
    let before = variants(&site);
    site.cli("reopen e").fails(&["only a finished one"]);
    site.import(&[("a", 100, 2_000), ("b", 200, 2_000), ("c", 100, 2_000)], json!({}));
    site.clock.advance(8 * DAY);
    assert_eq!(site.on_e("GetExperiment", json!({}))["winner"], "b");
    site.cli("conclude e b").fails(&["already"]);
    site.cli("pause e").ok();
    assert_eq!(shown(&site), "a REASON_NOT_RUNNING");
    site.cli("resume e").ok();
    assert_eq!(shown(&site), "b REASON_CONCLUDED");
    site.cli("conclude e c").ok();
    assert_eq!(shown(&site), "c REASON_CONCLUDED");
    let metrics = site.get("/metrics").text();
    assert!(
        metrics.contains("banditd_winner{experiment=\"e\",variant=\"c\"} 1")
            && metrics.contains("state=\"concluded\"} 1")
    );

    site.clock.advance(29 * DAY);
    site.restart();
    site.cli("reopen e").ok();
    assert_eq!((variants(&site), site.totals()), (before, (400, 6_060)));
    site.clock.advance(9 * DAY);
    assert!(text(&site.report()["verdict"]["summary"]).contains("reopened"));
    site.clock.advance(2 * DAY);
    assert_eq!(site.on_e("GetExperiment", json!({}))["winner"], "b");

    site.create("timed", &["a"], json!({ "endTime": site.time(3_600) }));
    let reopened = site.ok("ReopenExperiment", json!({ "experimentId": "timed" }));
    assert_eq!((&reopened["state"], &reopened["endTime"]), (&json!("STATE_RUNNING"), &Value::Null));
}

fn a_variant_returns_with_its_payload_visitors_and_evidence(site: Site) {
    ab_test(&site);
    let choices = site.crowd("u", 300, json!({}));
    let of_b =
        format!("u{}", choices.iter().position(|choice| choice["variantId"] == "b").unwrap());
    site.cli("retire-variant e a").fails(&["is its control"]);
    site.cli("restore-variant e b").fails(&["not retired"]);
    site.cli("retire-variant e b").ok();
    site.cli("retire-variant e b").fails(&["already"]);
    site.clock.advance(HOUR);
    site.crowd("meanwhile", 3_000, json!({}));
    site.clock.advance(HOUR);
    site.cli("restore-variant e b").ok();
    assert_eq!(site.choose(&of_b)["payload"], "Buy nwo");
    site.crowd("later", 300, json!({}));
    assert_eq!(
        (&site.report()["verdict"]["unevenSplit"], site.totals()),
        (&json!(false), (0, 3_600))
    );

    let file = site.file("e.toml", site.cli("get e").ok().replace("nwo", "now"));
    site.cli(&format!("apply {file}")).fails(&["--keep-evidence"]);
    site.cli(&format!("apply {file} --keep-evidence")).ok();
    assert_eq!((&site.choose(&of_b)["payload"], site.totals()), (&json!("Buy now"), (0, 3_600)));
    for (idle, cause) in [
        (json!({ "id": "e", "mode": "MODE_AB_TEST" }), "change nothing"),
        (json!({ "id": "e", "winner": "b" }), "concluding"),
    ] {
        assert!(
            site.call("UpdateExperiment", json!({ "experiment": idle }))
                .unwrap_err()
                .message
                .contains(cause)
        );
    }
}

fn every_change_is_a_revision_and_any_can_be_applied_again(site: Site) {
    ab_test(&site);
    site.crowd("u", 60, json!({}));
    let first = site.cli("get e").ok();
    let ada = site.key(site.cli("keys create ada --role editor").ok().trim());
    let variants =
        json!([{ "id": "a", "payload": "Buy" }, { "id": "b", "payload": "Order", "weight": 3 }]);
    ada.ok("UpdateExperiment", json!({ "experiment": { "id": "e", "variants": variants, "control": "b" }, "keepEvidence": true }));
    site.ok("UpdateExperiment", json!({ "experiment": { "id": "e", "mode": "MODE_BANDIT", "variants": [{ "id": "b", "payload": "Order" }] } }));
    site.cli(&format!("apply {}", site.file("old.toml", site.cli("get e --revision 1").ok()))).ok();
    assert_eq!(site.cli("get e").ok(), first);
    site.import(&[("a", 100, 2_000), ("b", 200, 2_000), ("c", 100, 2_000)], json!({}));
    site.clock.advance(8 * DAY);

    let (mut seen, mut token) = (Vec::new(), json!(""));
    while seen.is_empty() || token != "" {
        let page = site.on_e("ListRevisions", json!({ "pageSize": 2, "pageToken": token }));
        seen.extend(
            items(&page["revisions"])
                .iter()
                .map(|r| ["number", "actor", "action"].map(|field| text(&r[field])).join(" ")),
        );
        token = page["nextPageToken"].clone();
    }
    assert_eq!(
        seen,
        [
            "5 banditd conclude",
            "4 admin update",
            "3 admin update",
            "2 ada update",
            "1 admin create"
        ]
    );
    assert!(site.cli("history e").ok().contains("\"Buy nwo\" -> \"Order\""));
    site.cli("get e --revision 6").fails(&["no revision 6"]);

    let (file, restored) = (site.file("backup", ""), Site::new());
    site.cli(&format!("backup {file}")).ok();
    restored.cli(&format!("restore {file}")).ok();
    assert_eq!(restored.cli("history e").ok(), site.cli("history e").ok());
}

fn files_are_applied_all_or_not_at_all(site: Site) {
    let folder = tempfile::tempdir().unwrap();
    let write = |id: &str, settings: &str| {
        let text = format!(
            "[experiment]\nid = '{id}'\n{settings}\n[[variants]]\nid = 'a'\n[[variants]]\nid = 'b'"
        );
        std::fs::write(folder.path().join(format!("{id}.toml")), text).unwrap();
    };
    let slice = |start, end| format!("layer = {{ name = 'page', start = {start}, end = {end} }}");
    let apply = |key, flags| {
        banditd(&format!(
            "apply {} --server {} --key {key} {flags}",
            folder.path().display(),
            site.url
        ))
    };
    write("one", &format!("mode = 'ab_test'\n{}", slice(0.0, 0.5)));
    write("two", &slice(0.4, 1.0));
    apply("admin", "").fails(&["overlaps"]);
    assert_eq!(site.ok("ListExperiments", json!({}))["totalSize"], "0");
    write("two", &slice(0.5, 1.0));
    apply("viewer", "").fails(&["only validate"]);
    let drift = apply("viewer", "--dry-run --exit-code");
    assert!(!drift.success && drift.stdout.contains("two would be created"), "{drift:?}");
    apply("admin", "").ok();
    apply("viewer", "--dry-run --exit-code").ok();

    write("one", &slice(0.7, 1.0));
    write("two", &slice(0.0, 0.7));
    apply("admin", "").ok();
    assert_eq!(site.ok("GetExperiment", json!({ "experimentId": "one" }))["mode"], "MODE_AB_TEST");
}

#[test]
fn a_file_is_refused_where_it_would_do_more_or_less_than_it_says() {
    let site = Site::new();
    let apply = |settings: &str, variants: &str| {
        let text = format!(
            "variants = [{variants}]\n[experiment]\nid = 'e'\nmode = 'ab_test'\n{settings}"
        );
        site.cli(&format!("apply {}", site.file("e.toml", text)))
    };
    let with = |payload: &str| {
        format!("{{ id = 'a', payload = {payload} }}, {{ id = 'b', payload = 'B' }}")
    };
    apply("", &with("9007199254740993")).fails(&["put it in quotes"]);
    apply("", &with("'never shown'")).ok();
    apply("", &with("{ until = 2030-01-01 }")).ok();
    let choice = site.on_e("Choose", json!({ "candidates": ["a"] }));
    assert_eq!(choice["payload"], json!({ "until": "2030-01-01" }));
    apply("", &with("'never shown'")).fails(&["--keep-evidence"]);
    apply("", "{ id = 'b', payload = 'B' }").fails(&["is its control"]);

    let a = "{ id = 'a', payload = { until = 2030-01-01 } }";
    apply("", a).ok();
    apply("", &format!("{a}, {{ id = 'b', payload = 'Z', retired = true }}"))
        .fails(&["is retired"]);
    site.cli("conclude e a").ok();
    site.cli("reopen e").ok();
    apply("end_time = 2020-01-01T00:00:00Z", a).fails(&["was reopened"]);
    site.cli("keys create x --role editor --experiment-prefix=").fails(&["--experiment-prefix"]);
    banditd("plan --rate 3% --visitors-per-day 9 --lift 10").fails(&["10% or 1000%"]);
}
