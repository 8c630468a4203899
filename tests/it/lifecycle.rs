use crate::harness::*;

const CLEAR: [(&str, u64, u64); 2] = [("a", 100, 2_000), ("b", 200, 2_000)];

fn status(site: &Site) -> [String; 4] {
    let (experiment, choice) = (
        site.on_e("GetExperiment", json!({})),
        site.on_e("Choose", json!({ "deferExposure": true })),
    );
    let variant =
        if choice["reason"] == "REASON_SAMPLED" { &json!("") } else { &choice["variantId"] };
    [&experiment["state"], &experiment["winner"], &choice["reason"], variant].map(text)
}

const RUNNING: [&str; 4] = ["STATE_RUNNING", "", "REASON_SAMPLED", ""];
const WON: [&str; 4] = ["STATE_CONCLUDED", "b", "REASON_CONCLUDED", "b"];

#[test]
fn a_pause_survives_a_restart_and_rewards_still_count() {
    let mut site = Site::running(json!({}));
    let choice = site.choose("u");
    site.on_e("PauseExperiment", json!({}));
    site.restart();
    assert_eq!(status(&site), ["STATE_PAUSED", "", "REASON_NOT_RUNNING", "a"]);
    assert_eq!(site.convert(&choice), "RECORDED");
    site.on_e("ResumeExperiment", json!({}));
    assert_eq!(site.choose("u")["decisionId"], choice["decisionId"]);
}

#[test]
fn a_conclusion_reaches_every_open_connection_at_once() {
    let site = Site::running(json!({}));
    let clients: Vec<Client> = (0..10).map(|_| Client::new(&site.url)).collect();
    for client in &clients {
        client.on_e("Choose", json!({ "unitId": "u", "candidates": ["a"] }));
    }
    site.on_e("ConcludeExperiment", json!({ "variantId": "b" }));
    assert!(clients.iter().all(|client| client.choose("u")["variantId"] == "b"));
}

#[test]
fn impossible_transitions_and_stale_etags_are_refused() {
    let (site, e) =
        (Site::running(json!({})), |extra| merged(json!({ "experimentId": "e" }), extra));
    let etag = site.on_e("GetExperiment", json!({}))["etag"].clone();
    site.refused("ResumeExperiment", e(json!({})), "failed_precondition", "is running");
    site.refused("ConcludeExperiment", e(json!({})), "failed_precondition", "name the winner");
    site.on_e("ConcludeExperiment", json!({ "variantId": "b", "etag": etag }));
    site.refused("ResumeExperiment", e(json!({})), "failed_precondition", "is concluded");
    site.refused("RetireVariant", e(json!({ "variantId": "b" })), "failed_precondition", "winner");
    site.refused("DeleteExperiment", e(json!({ "etag": etag })), "aborted", "etag");
    site.refused(
        "UpdateExperiment",
        json!({ "experiment": { "id": "e", "description": "x", "etag": etag } }),
        "aborted",
        "etag",
    );
}

#[test]
fn a_test_concludes_by_itself_after_its_least_duration() {
    let site = Site::running(json!({ "mode": "MODE_AB_TEST" }));
    site.import(&CLEAR, json!({}));
    site.clock.advance(6 * DAY);
    assert_eq!(status(&site), RUNNING);
    site.clock.advance(2 * DAY);
    // Nobody asks for the experiment here, so it is the server's own timer that concludes it.
    valkey::eventually("the test concludes", || {
        (site.choose("")["reason"] == "REASON_CONCLUDED").then_some(())
    });
    assert_eq!(status(&site), WON);
}

#[test]
fn a_bandit_a_manual_test_and_an_uneven_split_do_not_conclude() {
    let uneven = [("a", 100, 2_000), ("b", 300, 3_000)];
    for (settings, counts) in [
        (json!({}), CLEAR),
        (json!({ "mode": "MODE_AB_TEST", "manualConclusion": true }), CLEAR),
        (json!({ "mode": "MODE_AB_TEST" }), uneven),
    ] {
        let site = Site::running(settings);
        site.import(&counts, json!({}));
        site.clock.advance(30 * DAY);
        assert_eq!(status(&site), RUNNING);
        assert_eq!(site.report()["verdict"]["unevenSplit"], counts == uneven);
    }
}

#[test]
fn a_schedule_takes_effect_even_if_the_server_was_down() {
    for (counts, end) in [(&CLEAR[..], WON), (&[], ["STATE_ENDED", "", "REASON_NOT_RUNNING", "a"])]
    {
        let mut site = Site::new();
        site.create(
            "e",
            &["a", "b"],
            json!({ "startTime": site.time(3_000), "endTime": site.time(86_400) }),
        );
        assert_eq!(status(&site), ["STATE_SCHEDULED", "", "REASON_NOT_RUNNING", "a"]);
        site.clock.advance(HOUR);
        assert_eq!(status(&site), RUNNING);
        site.import(counts, json!({}));
        site.server = None;
        site.clock.advance(2 * DAY);
        site.restart();
        assert_eq!(site.choose("")["reason"], end[2]);
        assert_eq!(status(&site), end);
    }
}
