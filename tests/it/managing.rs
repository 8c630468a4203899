use crate::harness::*;

#[test]
fn a_new_experiment_shows_its_defaults() {
    let experiment = Site::new().create("e", &["a"], json!({}));
    let defaults = json!({
        "mode": "MODE_BANDIT", "conversionWindow": "259200s", "assignmentTtl": "2592000s", "thresholdOfCaring": 0.005,
        "minDuration": "604800s", "trafficShare": 1, "minShare": 0, "exploration": 1, "stickyPerSegment": false,
        "browserAccess": "BROWSER_ACCESS_NONE", "state": "STATE_RUNNING", "winner": "",
    });
    assert_eq!(merged(experiment.clone(), defaults), experiment);
}

#[test]
fn a_recreated_id_inherits_nothing() {
    let site = Site::running(json!({}));
    let (before, choice) = (site.on_e("GetExperiment", json!({})), site.choose("u"));
    site.refused("CreateExperiment", json!({ "experiment": before }), "already_exists", "\"e\"");
    site.on_e("DeleteExperiment", json!({}));
    site.refused("Choose", json!({ "experimentId": "e" }), "not_found", "no experiment \"e\"");
    assert_ne!(site.create("e", &["a", "b"], json!({}))["uid"], before["uid"]);
    site.refused("Reward", json!({ "decisionId": choice["decisionId"] }), "not_found", "deleted");
    assert_eq!(
        (site.choose("u")["reason"].clone(), site.totals()),
        (json!("REASON_SAMPLED"), (0, 1))
    );
}

#[test]
fn an_update_changes_what_its_mask_names() {
    let site = Site::running(
        json!({ "description": "old", "halfLife": "60s", "goal": { "event": "buy" } }),
    );
    let update = |fields, mask: Value| json!({ "experiment": merged(json!({ "id": "e" }), fields), "updateMask": mask });
    let masked = site.ok(
        "UpdateExperiment",
        update(json!({ "description": "no", "minShare": 0.1 }), json!("minShare,halfLife")),
    );
    assert_eq!(
        (&masked["description"], &masked["minShare"], masked.get("halfLife")),
        (&json!("old"), &json!(0.1), None)
    );
    let implied =
        site.ok("UpdateExperiment", update(json!({ "goal": { "minimize": true } }), json!(null)));
    assert_eq!(
        (&implied["goal"]["event"], &implied["goal"]["minimize"]),
        (&json!("buy"), &json!(true))
    );
    site.refused(
        "UpdateExperiment",
        update(json!({}), json!("halfLife")),
        "failed_precondition",
        "change nothing",
    );
    site.refused(
        "UpdateExperiment",
        update(json!({}), json!("colour")),
        "invalid_argument",
        "colour",
    );
    site.choose("u");
    site.refused(
        "UpdateExperiment",
        update(json!({}), json!("goal.event")),
        "failed_precondition",
        "another goal",
    );
}

#[test]
fn an_import_is_whole_or_nothing_and_counts_once() {
    let site = Site::running(json!({}));
    let row = |id, conversions, exposures| json!({ "variantId": id, "conversionCount": conversions, "exposureCount": exposures });
    let import = |second: Value| json!({ "experimentId": "e", "importId": "one", "rows": [row("a", 1, 5), second] });
    for bad in [row("b", 10, 8), row("b", -1, 8), row("z", 1, 8)] {
        site.refused("ImportCounts", import(bad), "invalid_argument", "rows[1]");
    }
    assert_eq!(site.totals(), (0, 0));
    for duplicate in [false, true] {
        assert_eq!(site.ok("ImportCounts", import(row("b", 2, 8)))["duplicate"], duplicate);
    }
    site.refused("ImportCounts", import(row("b", 3, 8)), "already_exists", "other rows");
    assert_eq!(site.totals(), (3, 13));
}

#[test]
fn years_of_periods_and_variants_take_bounded_room() {
    let site = Site::running(json!({}));
    let row = |hour: i64| json!({ "variantId": if hour % 2 == 0 { "a" } else { "b" }, "time": site.time(-3_600 * (hour / 2))[..13].to_owned() + ":00:00Z", "exposureCount": 100, "conversionCount": 5 });
    site.on_e(
        "ImportCounts",
        json!({ "importId": "years", "rows": (0..30_000).map(row).collect::<Vec<_>>() }),
    );
    assert!(items(&site.on_e("ExportCounts", json!({}))["rows"]).len() <= 2 * 256);
    assert_eq!(site.totals(), (150_000, 3_000_000));
}

#[test]
fn a_thousand_experiments_are_listed_and_scraped_while_choices_go_on() {
    let site = Site::running(json!({}));
    let client: &Client = &site;
    std::thread::scope(|scope| {
        for part in 0..10 {
            scope.spawn(move || {
                (0..100).for_each(|n| {
                    drop(client.create(&format!("x{part}{n:02}"), &["a", "b"], json!({})))
                })
            });
        }
    });
    let read = || {
        let (mut ids, mut token) = (Vec::new(), json!(""));
        while ids.is_empty() || token != "" {
            let page = client.ok("ListExperiments", json!({ "pageToken": token }));
            assert!(items(&page["experiments"]).len() <= 100);
            ids.extend(
                items(&page["experiments"]).iter().map(|experiment| text(&experiment["id"])),
            );
            token = page["nextPageToken"].clone();
        }
        assert!(ids.len() == 1_001 && ids.is_sorted());
        assert_eq!(client.get("/metrics").text().matches("\nbanditd_regret{").count(), 1_001);
    };
    std::thread::scope(|scope| {
        let reader = scope.spawn(read);
        let served = std::iter::repeat_with(|| client.choose(""))
            .take_while(|_| !reader.is_finished())
            .count();
        assert!(served > 10, "only {served} choices got through");
    });
    site.refused("ListExperiments", json!({ "pageToken": "?" }), "invalid_argument", "page_token");
}
