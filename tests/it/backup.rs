use std::process::Command;

use crate::harness::traffic::under_traffic;
use crate::harness::valkey::Valkey;
use crate::harness::*;

/// Stores one of every kind of record, and returns a choice that has not been rewarded.
fn fill(site: &Site) -> Value {
    let variants = json!([{ "id": "a", "payload": { "n": 1 }, "prior": { "alpha": 2, "beta": 98 } }, { "id": "b" }, { "id": "c" }]);
    let forever = "3000000000s";
    site.create("e", &[], json!({ "variants": variants, "conversionWindow": forever, "goal": { "kind": "GOAL_KIND_VALUE", "maxValue": 500 } }));
    site.create("done", &["a", "b"], json!({ "mode": "MODE_AB_TEST" }));
    site.ok("ConcludeExperiment", json!({ "experimentId": "done", "variantId": "b" }));
    import(site);
    site.crowd("u", 50, json!({ "segment": ["de", "mobile"], "candidates": ["a", "b"] }));
    site.reward(order("u1"));
    site.ok("LinkUnits", json!({ "unitId": "customer", "aliasId": "u1" }));
    site.on_e("RetireVariant", json!({ "variantId": "c" }));
    site.on_e("Choose", json!({ "unitId": "deferred", "deferExposure": true }));
    site.choose("")
}

fn import(site: &Site) {
    site.import(
        &[("a", 10, 100), ("c", 10, 200)],
        json!({ "time": "2026-01-01T00:00:00Z", "valueSum": 400, "valueSquareSum": 20_000 }),
    );
}

fn order(unit: &str) -> Value {
    json!({ "experimentId": "e", "unitId": unit, "rewardId": "1", "value": 70 })
}

/// Checks all that [`fill`] stored.
fn check(site: &Site, choice: &Value) {
    import(site);
    assert_eq!(site.reward(order("customer")), "DUPLICATE");
    assert!(
        site.crowd("u", 50, json!({})).iter().all(|choice| choice["reason"] == "REASON_STICKY")
    );
    assert_eq!(site.totals(), (21, 351));
    assert_eq!(site.choose("deferred")["reason"], "REASON_STICKY");
    assert_eq!(
        site.reward(json!({ "decisionId": choice["decisionId"], "rewardId": "2", "value": 5 })),
        "RECORDED"
    );
    assert_eq!(site.ok("Choose", json!({ "experimentId": "done" }))["variantId"], "b");
    assert_eq!(site.on_e("Choose", json!({ "forceVariantId": "a" }))["payload"], json!({ "n": 1 }));
    assert_eq!(
        site.on_e("ListSegments", json!({ "segment": ["de"] }))["segments"][0]["exposureCount"],
        "50"
    );
}

fn transfer(from: &Site, to: &Site) {
    let file = from.file("backup", "");
    from.cli(&format!("backup {file}")).ok();
    assert_eq!(to.cli(&format!("restore {file} --json")).json()["experimentCount"], "2");
    let state = |site: &Site| {
        (site.report(), site.ok("ListExperiments", json!({})), site.crowd("u", 50, json!({})))
    };
    assert_eq!(state(to), state(from));
}

#[test]
fn a_backup_restores_reports_assignments_and_decision_ids() {
    let (first, mut second) = (Site::new(), Site::new());
    let choice = fill(&first);
    transfer(&first, &second);
    second.restart();
    check(&second, &choice);
}

#[test]
#[ignore = "needs valkey-server"]
fn a_deployment_moves_to_valkey_and_back() {
    let (valkey, first, last) = (Valkey::start(""), Site::new(), Site::new());
    let nodes = [0, 1].map(|_| Site::with(&format!("--store {}", valkey.url())));
    let choice = fill(&first);
    transfer(&first, &nodes[0]);
    transfer(&nodes[1], &last);
    check(&last, &choice);
    check(&nodes[1], &choice);
}

/// Takes backups under traffic, restores each, and sends every visitor and reward again.
fn backups_under_traffic_are_exact(site: &Site) {
    site.create("e", &["a", "b"], json!({}));
    site.crowd("early", 10_000, json!({}));
    let files = ["first", "second"].map(|name| site.file(name, ""));
    let rewards = under_traffic(&[Client::clone(site)], |progress| {
        progress(300);
        std::thread::scope(|scope| {
            files
                .each_ref()
                .map(|file| scope.spawn(move || site.cli(&format!("backup {file}")).ok()))
                .len()
        });
        progress(100);
    });
    let (by_unit, by_decision): (Vec<_>, Vec<_>) =
        rewards.iter().cloned().partition(|reward| reward["unitId"].is_string());
    for file in files {
        let restored = Site::new();
        restored.cli(&format!("restore {file}")).ok();
        let (conversions, exposures) = restored.totals();
        assert!(
            (300..rewards.len() as u64).contains(&conversions)
                && exposures - 10_000 - conversions <= 8
        );
        let new = restored
            .batch("BatchChoose", by_unit.clone())
            .iter()
            .filter(|c| c["reason"] == "REASON_SAMPLED")
            .count();
        restored.batch("BatchReward", by_unit.iter().chain(&by_decision).cloned());
        assert_eq!(restored.totals(), (rewards.len() as u64, exposures + new as u64));
    }
}

#[test]
fn a_backup_of_the_embedded_store_is_exact() {
    backups_under_traffic_are_exact(&Site::new());
}

#[test]
#[ignore = "needs valkey-server"]
fn a_backup_of_valkey_is_exact() {
    let valkey = Valkey::start("");
    backups_under_traffic_are_exact(&Site::with(&format!("--store {}", valkey.url())));
}

#[test]
fn restoring_in_place_forgets_what_came_after_the_backup() {
    let mut site = Site::new();
    let (choice, file) = (fill(&site), site.file("backup", ""));
    site.cli(&format!("backup {file}")).ok();
    check(&site, &choice);
    site.cli(&format!("restore {file}")).fails(&["without experiments"]);
    for id in ["e", "done"] {
        site.cli(&format!("delete {id}")).ok();
    }
    site.cli(&format!("restore {file}")).ok();
    site.restart();
    check(&site, &choice);
}

#[test]
fn a_damaged_backup_is_refused_whole() {
    let (site, whole) =
        (Site::new(), std::fs::read(format!("{FIXTURES}/format-1/backup")).unwrap());
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 2], &whole[at + 1..]].concat();
    for (bytes, cause) in [
        (whole[..whole.len() - 1].to_vec(), "truncated"),
        (whole[..20].to_vec(), "truncated"),
        (flipped(whole.len() / 2), "damaged"),
        (flipped(15), "format 3"),
        (Vec::new(), "not a file that"),
    ] {
        site.cli(&format!("restore {}", site.file("bad", bytes))).fails(&[cause]);
    }
    assert_eq!(site.ok("ListExperiments", json!({}))["totalSize"], "0");
}

fn tar(arguments: &[&str], directory: &tempfile::TempDir) {
    assert!(Command::new("tar").current_dir(directory).args(arguments).status().unwrap().success());
}

/// These fixtures are from the first release, and are never rewritten. `upgrades.rs` has later ones.
#[test]
fn what_format_1_stored_still_opens() {
    let (folder, directory) = (format!("{FIXTURES}/format-1"), tempfile::tempdir().unwrap());
    let choice =
        serde_json::from_slice(&std::fs::read(format!("{folder}/choice.json")).unwrap()).unwrap();
    tar(&["xzf", &format!("{folder}/data.tar.gz")], &directory);
    let opened = Site::at(directory, "");
    check(&opened, &choice);
    assert_eq!(opened.totals_of("logged"), (0, 1));
    let site = Site::new();
    site.cli(&format!("restore {folder}/backup")).ok();
    check(&site, &choice);
}
