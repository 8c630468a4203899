//! Named keys.

use crate::harness::valkey::{Valkey, eventually};
use crate::harness::*;

fn make(site: &Site, flags: &str) -> String {
    site.cli(&format!("keys create {flags}")).ok().trim().into()
}

#[test]
fn a_key_does_what_its_role_allows_within_its_prefix() {
    let site = Site::new();
    for id in ["checkout", "news-front", "other"] {
        site.create(id, &["a"], json!({ "goal": { "event": "buy" } }));
        site.ok("Choose", json!({ "experimentId": id, "unitId": "u" }));
    }
    let [cms, backend, boss] = ["editor", "server", "admin"].map(|role| {
        site.key(&make(&site, &format!("news.{role} --role {role} --experiment-prefix news-")))
    });
    let [inside, outside] = ["news-front", "checkout"].map(|id| json!({ "experimentId": id }));
    cms.ok("AddVariant", merged(inside.clone(), json!({ "variant": { "id": "story" } })));
    cms.create("news-sport", &["a"], json!({}));
    let listed = cms.ok("ListExperiments", json!({}));
    assert_eq!((&listed["totalSize"], items(&listed["experiments"]).len()), (&json!("2"), 2));
    for method in [
        "GetExperiment",
        "GetReport",
        "ListRevisions",
        "ListSegments",
        "ExportCounts",
        "PauseExperiment",
        "DeleteExperiment",
        "Choose",
    ] {
        boss.refused(method, outside.clone(), "permission_denied", "start with \"news-\"");
    }
    let stranger = json!({ "id": "checkout", "variants": [{ "id": "x" }] });
    cms.refused(
        "CreateExperiment",
        json!({ "experiment": stranger }),
        "permission_denied",
        "news-",
    );
    cms.refused(
        "ApplyExperiments",
        json!({ "experiments": [stranger] }),
        "permission_denied",
        "news-",
    );
    for (method, request) in
        [("DeleteExperiment", inside), ("ListKeys", json!({})), ("ForgetUnit", json!({}))]
    {
        cms.refused(method, request, "permission_denied", "editor");
    }
    for method in ["CreateKey", "ListKeys", "RevokeKey", "ForgetUnit", "LinkUnits"] {
        boss.refused(method, json!({}), "permission_denied", "news-");
    }
    assert_eq!(boss.get("/metrics").status, 403);
    backend.ok("Reward", json!({ "unitId": "u", "event": "buy" }));
    assert_eq!([site.totals_of("news-front"), site.totals_of("checkout")], [(1, 1), (0, 1)]);
    assert_eq!(items(&backend.post("/ofrep/v1/evaluate/flags", "{}").json()["flags"]).len(), 2);
}

#[test]
fn a_key_is_stored_hashed_signs_in_and_is_gone_when_revoked() {
    let mut site = Site::running(json!({}));
    site.create("news", &["a"], json!({}));
    let secret = make(&site, "ada --role editor --experiment-prefix n");
    site.cli("keys create ada --role viewer").fails(&["already"]);
    site.cli("keys create admin --role viewer").fails(&["built-in"]);
    site.restart();
    let journal = std::fs::read(site.directory.path().join("store/0.jnl")).unwrap();
    let holds = |text: &str| journal.windows(text.len()).any(|window| window == text.as_bytes());
    assert!(
        holds("ada") && !holds(&secret) && !site.cli("keys list --json").ok().contains(&secret)
    );

    let browser = site.key("").header("content-type", "application/x-www-form-urlencoded");
    let cookie = browser.post("/sign-in", format!("key={secret}")).headers["set-cookie"]
        .to_str()
        .unwrap()
        .to_owned();
    let browser = browser.header("cookie", cookie.split(';').next().unwrap());
    let list = browser.get("/").text();
    assert!(list.contains("?id=news") && !list.contains("?id=e"));
    assert_eq!(browser.get("/experiment?id=e").status, 403);
    site.cli("keys revoke ada").ok();
    site.cli("keys revoke ada").fails(&["no key named"]);
    assert_eq!(
        [
            browser.get("/").status,
            site.key(&secret).post(&Client::path("ListExperiments"), "{}").status
        ],
        [401, 401]
    );
}

#[test]
#[ignore = "needs valkey-server"]
fn every_node_hears_of_a_key_and_of_its_end() {
    let valkey = Valkey::start("");
    let [one, two] = [(); 2].map(|()| Site::with(&format!("--store {}", valkey.url())));
    let elsewhere = two.key(&make(&one, "ada --role viewer"));
    eventually("the key works", || elsewhere.call("ListExperiments", json!({})).ok());
    one.cli("keys revoke ada").ok();
    eventually("the key is refused", || elsewhere.call("ListExperiments", json!({})).err());
}
