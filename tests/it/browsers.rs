use crate::harness::*;

const CRAWLER: &str = "Mozilla/5.0 (compatible; Googlebot/2.1; +http://www.google.com/bot.html)";
const PERSON: &str = "Mozilla/5.0 (Linux; Android 10; CUBOT_X30) AppleWebKit/537.36 Chrome/120.0 Mobile Safari/537.36";

fn open(flags: &str) -> Site {
    let site = Site::with(flags);
    site.create(
        "e",
        &["a", "b"],
        json!({ "browserAccess": "BROWSER_ACCESS_CHOOSE_AND_REWARD", "goal": { "event": "buy" } }),
    );
    site
}

#[test]
fn the_browser_key_does_what_each_experiment_allows() {
    let site = open("");
    let browser = site.key("browser");
    site.create("closed", &["a"], json!({}));
    site.create(
        "look",
        &["a"],
        json!({ "browserAccess": "BROWSER_ACCESS_CHOOSE", "goal": { "event": "buy" } }),
    );
    browser.refused(
        "Choose",
        json!({ "experimentId": "closed" }),
        "permission_denied",
        "set its browser_access",
    );
    let choice = browser.ok("Choose", json!({ "experimentId": "look", "unitId": "u" }));
    browser.refused(
        "Reward",
        json!({ "decisionId": choice["decisionId"] }),
        "permission_denied",
        "CHOOSE_AND_REWARD",
    );
    browser.choose("u");
    browser.refused(
        "Reward",
        json!({ "unitId": "u", "event": "buy", "eventTime": site.time(0) }),
        "permission_denied",
        "event_time",
    );
    browser.ok("Reward", json!({ "unitId": "u", "event": "buy" }));
    assert_eq!([site.totals(), site.totals_of("look")], [(1, 1), (0, 1)]);
}

#[test]
fn a_beacon_may_carry_the_browser_key_in_its_url_and_no_other() {
    let site = open("");
    let beacon = |key| {
        site.key("")
            .header("content-type", "text/plain")
            .post(&format!("{}?key={key}", Client::path("Choose")), r#"{"experimentId":"e"}"#)
    };
    assert_eq!(["browser", "server", "admin"].map(|key| beacon(key).status), [200, 401, 401]);
}

#[test]
fn crawlers_are_served_and_never_counted() {
    for is_browser in [true, false] {
        let site = open("");
        let visit = |agent: &str, unit: String| match is_browser {
            true => site.key("browser").header("user-agent", agent).choose(&unit),
            false => site.on_e("Choose", json!({ "unitId": unit, "userAgent": agent })),
        };
        for choice in (0..100).map(|n| visit(CRAWLER, n.to_string())) {
            assert_eq!(
                (&choice["reason"], &choice["variantId"]),
                (&json!("REASON_BOT"), &json!("a"))
            );
        }
        site.convert(&visit(PERSON, "person".into()));
        assert_eq!(site.totals(), (1, 1));
        assert_eq!(visit("okhttp/4.12.0", "app".into())["reason"], "REASON_SAMPLED");
    }
}

#[test]
fn cors_is_for_decisions_alone_and_can_be_narrowed() {
    let allowed = |site: &Site, origin, method| {
        let page =
            site.key("").header("origin", origin).header("access-control-request-method", "POST");
        let headers = page.send("OPTIONS", &Client::path(method), b"").unwrap().headers;
        assert!(!headers.contains_key("access-control-allow-credentials"));
        headers.get("access-control-allow-origin").map(|value| value.to_str().unwrap().to_owned())
    };
    let (any, narrow) = (open(""), open("--allow-origin https://Shop.example/"));
    assert_eq!(allowed(&any, "https://x.example", "Choose").as_deref(), Some("*"));
    assert_eq!(allowed(&any, "https://x.example", "GetReport"), None);
    assert_eq!(
        allowed(&narrow, "https://shop.example", "Reward").as_deref(),
        Some("https://shop.example")
    );
    assert_eq!(allowed(&narrow, "https://x.example", "Reward"), None);
    let stranger = narrow.key("browser").header("origin", "https://x.example");
    stranger.refused(
        "Choose",
        json!({ "experimentId": "e" }),
        "permission_denied",
        "--allow-origin",
    );
}

#[test]
fn each_address_has_an_allowance_that_batches_spend_by_item() {
    let batch = json!({ "requests": vec![json!({ "experimentId": "e" }); 900] });
    let site = open("--browser-rate 1 --client-ip-header x-forwarded-for");
    let from = |key, addresses| site.key(key).header("x-forwarded-for", addresses);
    from("browser", "203.0.113.1").ok("BatchChoose", batch.clone());
    from("browser", "198.51.100.9, 203.0.113.1").refused(
        "BatchChoose",
        batch.clone(),
        "resource_exhausted",
        "1 items a second",
    );
    from("server", "203.0.113.1").ok("BatchChoose", batch.clone());
    from("browser", "2001:db8::1").ok("BatchChoose", batch.clone());
    from("browser", "2001:db8::2").refused(
        "BatchChoose",
        batch.clone(),
        "resource_exhausted",
        "address",
    );
}

#[test]
fn behind_a_proxy_that_was_not_named_each_visitor_and_the_proxy_have_an_allowance() {
    let batch = json!({ "requests": vec![json!({ "experimentId": "e" }); 1_000] });
    let site = open("--browser-rate 20");
    let from = |addresses: &str| site.key("browser").header("x-forwarded-for", addresses);
    from("203.0.113.1").ok("BatchChoose", batch.clone());
    from("198.51.100.9, 203.0.113.1, 10.0.0.7").refused(
        "BatchChoose",
        batch.clone(),
        "resource_exhausted",
        "this address",
    );
    from("203.0.113.2").ok("BatchChoose", batch.clone());

    let site = open("--browser-rate 1");
    site.key("browser").ok("BatchChoose", batch.clone());
    for forged in ["", "203.0.113.3"] {
        let browser = site.key("browser").header("x-forwarded-for", forged);
        browser.refused("BatchChoose", batch.clone(), "resource_exhausted", "this proxy");
    }
}

#[test]
fn a_reward_counts_its_pending_exposures_first_and_can_skip_an_experiment() {
    let site = open("");
    site.create("forced", &["a"], json!({ "goal": { "event": "buy" } }));
    site.ok("Choose", json!({ "experimentId": "forced", "unitId": "u" }));
    let deferred = site.on_e("Choose", json!({ "unitId": "u", "deferExposure": true }));
    let pending = json!(["forged", deferred["decisionId"]]);
    site.ok("Reward", json!({ "unitId": "u", "event": "buy", "pendingExposures": pending, "skipExperimentIds": ["forced"] }));
    assert_eq!([site.totals(), site.totals_of("forced")], [(1, 1), (0, 1)]);
}

#[test]
fn a_flag_keeps_the_type_of_its_number() {
    let site = Site::new();
    for (id, payloads) in
        [("whole", json!([10, 20])), ("float", json!([10.0, 20.0])), ("mixed", json!([10, 12.5]))]
    {
        let variants =
            json!([{ "id": "a", "payload": payloads[0] }, { "id": "b", "payload": payloads[1] }]);
        site.create(id, &[], json!({ "variants": variants }));
    }
    site.cli("create typed a=10.0").ok();
    let value = |flag| {
        let context = r#"{"context":{"candidates":["a"]}}"#;
        site.post(&format!("/ofrep/v1/evaluate/flags/{flag}"), context).json()["value"].to_string()
    };
    assert_eq!(["whole", "float", "mixed", "typed"].map(value), ["10", "10.0", "10.0", "10.0"]);
    let file = site.file(
        "whole.toml",
        "experiment = { id = 'whole' }\nvariants = [{ id = 'a', payload = 10.0 }]",
    );
    site.cli(&format!("apply {file}")).ok();
    assert_eq!(value("whole"), "10.0");
    assert!(
        site.get("/metrics").text().contains("_count{method=\"EvaluateFlag\",code=\"ok\"} 5\n")
    );
}

#[test]
fn a_flag_is_an_experiment() {
    let site = Site::running(json!({ "variants": [{ "id": "a", "payload": true }] }));
    let evaluate = |flag, body: &str| {
        site.key("")
            .header("x-api-key", "server")
            .post(&format!("/ofrep/v1/evaluate/flags/{flag}"), body)
    };
    let flag = evaluate("e", r#"{"context":{"targetingKey":"u","segment":"de","plan":7}}"#).json();
    assert_eq!(
        merged(
            flag.clone(),
            json!({ "key": "e", "value": true, "variant": "a", "reason": "SPLIT" })
        ),
        flag
    );
    assert_eq!(site.convert(&flag["metadata"]), "RECORDED");
    for (flag, body, status, code) in [
        ("missing", "{}", 404, "FLAG_NOT_FOUND"),
        ("e", "{", 400, "PARSE_ERROR"),
        ("e", r#"{"context":{"segment":5}}"#, 400, "INVALID_CONTEXT"),
    ] {
        let reply = evaluate(flag, body);
        assert_eq!(
            (reply.status, &reply.json()["errorCode"], &reply.json()["key"]),
            (status, &json!(code), &json!(flag))
        );
    }
}

#[test]
fn bulk_evaluation_counts_nothing_and_shows_browsers_only_what_is_theirs() {
    let site = open("");
    site.create("secret", &["a"], json!({}));
    let bulk = |client: Client, unit| {
        client.post(
            "/ofrep/v1/evaluate/flags",
            json!({ "context": { "targetingKey": unit } }).to_string(),
        )
    };
    let first = bulk(site.key("browser"), "u");
    assert_eq!(
        (
            items(&first.json()["flags"]).len(),
            items(&bulk(site.key("server"), "u").json()["flags"]).len()
        ),
        (1, 2)
    );
    let again =
        site.key("browser").header("if-none-match", first.headers["etag"].to_str().unwrap());
    assert_eq!([bulk(again.clone(), "u").status, bulk(again, "other").status], [304, 200]);
    let weak = format!("\"stale\", W/{}", first.headers["etag"].to_str().unwrap());
    assert_eq!(bulk(site.key("browser").header("if-none-match", &weak), "u").status, 304);
    assert_eq!([site.totals(), site.totals_of("secret")], [(0, 0); 2]);
}

#[test]
fn a_sign_in_link_works_once_and_a_form_needs_its_session() {
    let site = open("");
    let (stranger, link) = (site.key(""), site.server.as_ref().unwrap().sign_in_path());
    let cookie = stranger.get(&link).headers["set-cookie"].to_str().unwrap().to_owned();
    assert!(
        cookie.contains("HttpOnly")
            && !cookie.contains("admin")
            && stranger.get(&link).status == 401
    );
    let admin = stranger
        .header("cookie", cookie.split(';').next().unwrap())
        .header("content-type", "application/x-www-form-urlencoded");
    assert!(
        admin.get("/").headers["content-security-policy"]
            .to_str()
            .unwrap()
            .contains("default-src 'none'")
    );
    assert_eq!(admin.post("/experiment", "id=e&verb=pause&token=guess").status, 403);
    assert_eq!(admin.post(&Client::path("ListExperiments"), "{}").status, 401);
    site.clock.advance(8 * DAY);
    assert_eq!(admin.get("/").status, 401);
}

#[test]
fn a_copy_of_a_cookie_is_of_no_use_after_a_sign_out_even_across_a_restart() {
    let mut site = open("");
    let browser = |site: &Site, cookie: &str| {
        site.key("")
            .header("content-type", "application/x-www-form-urlencoded")
            .header("cookie", cookie)
    };
    let [leaving, staying] = [(); 2].map(|()| {
        let reply = browser(&site, "").post("/sign-in", "key=admin");
        reply.headers["set-cookie"].to_str().unwrap().split(';').next().unwrap().to_owned()
    });
    let page = browser(&site, &leaving).get("/").text();
    let token = &page.split_once("name=\"token\" value=\"").unwrap().1[..64];
    assert_eq!(browser(&site, &leaving).post("/sign-out", format!("token={token}")).status, 303);
    site.restart();
    assert_eq!(
        [leaving, staying].map(|cookie| browser(&site, &cookie).get("/").status),
        [401, 200]
    );
}
