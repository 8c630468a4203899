//! Looking a visitor up, propensities, events, and evaluating policies on a log.

use std::collections::{BTreeMap, BTreeSet};

use banditd::evaluate::{Log, Policy};
use banditd::simulate::Scenario;

use crate::harness::traffic::under_traffic;
use crate::harness::valkey::Valkey;
use crate::harness::*;

on_both_stores!(
    a_lookup_shows_a_visitor_through_a_link_and_after_the_conclusion,
    events_carry_the_unit_until_it_is_forgotten_or_they_expire,
    nightly_exports_have_no_gap_or_repeat_and_survive_a_backup,
);

fn kept() -> Value {
    json!({ "eventRetention": "864000s", "goal": { "event": "buy" } })
}

fn events(client: &Client) -> Vec<Value> {
    let (mut all, mut token) = (Vec::new(), json!(""));
    loop {
        let page = client.on_e("ListEvents", json!({ "pageSize": 500, "pageToken": token }));
        all.extend_from_slice(items(&page["events"]));
        token = page["nextPageToken"].clone();
        if token == "" {
            return all;
        }
    }
}

fn a_lookup_shows_a_visitor_through_a_link_and_after_the_conclusion(site: Site) {
    site.create(
        "e",
        &["a", "b"],
        json!({ "goal": { "kind": "GOAL_KIND_VALUE", "maxValue": 100 } }),
    );
    let look_up = |unit: &str| {
        site.key("server").ok("GetAssignments", json!({ "unitId": unit }))["assignments"].clone()
    };
    assert!(site.cli("lookup cookie").ok().contains("is not known"));
    let choice = site.choose("cookie");
    assert_eq!((&choice["reason"], site.totals()), (&json!("REASON_SAMPLED"), (0, 1)));
    site.ok("LinkUnits", json!({ "unitId": "account", "aliasId": "cookie" }));
    site.on_e("Reward", json!({ "unitId": "account", "value": 40, "rewardId": "o1" }));
    site.on_e("ConcludeExperiment", json!({ "variantId": "b" }));
    let found = &look_up("account")[0];
    assert_eq!(
        [&found["variantId"], &found["rewards"][0]["value"]],
        [&choice["variantId"], &json!(40)]
    );
    assert_eq!(look_up("cookie"), look_up("account"));
    assert!(site.cli("lookup account").ok().contains("converted 40"));
    site.key("browser").refused(
        "GetAssignments",
        json!({ "unitId": "cookie" }),
        "permission_denied",
        "key",
    );
    let other = site.ok(
        "CreateKey",
        json!({ "key": { "name": "k", "role": "ROLE_VIEWER", "experimentPrefix": "x" } }),
    );
    assert_eq!(
        site.key(&text(&other["secret"])).ok("GetAssignments", json!({ "unitId": "cookie" }))["assignments"],
        json!([])
    );
}

fn events_carry_the_unit_until_it_is_forgotten_or_they_expire(site: Site) {
    site.create("e", &["a", "b"], kept());
    let choice = site.on_e("Choose", json!({ "unitId": "ada", "deferExposure": true }));
    let by_id = json!({ "decisionId": choice["decisionId"] });
    site.choose("bo");
    for _ in 0..2 {
        site.ok("Expose", by_id.clone());
        site.ok("Reward", merged(by_id.clone(), json!({ "rewardId": "o1" })));
        site.ok("Refund", merged(by_id.clone(), json!({ "rewardId": "o1" })));
        assert_eq!(site.choose("ada")["propensity"], Value::Null);
    }
    let told = || {
        let each = |event: &Value| {
            format!(
                "{} {} {}",
                text(&event["unitId"]),
                &text(&event["type"])[11..],
                event["conversionCount"]
            )
        };
        events(&site)
            .iter()
            .map(each)
            .collect::<BTreeSet<_>>()
            .into_iter()
            .collect::<Vec<_>>()
            .join(", ")
    };
    assert_eq!(
        (told(), events(&site).len()),
        ("ada EXPOSURE 0, ada REFUND -1, ada REWARD 1, bo EXPOSURE 0".into(), 4)
    );
    assert!(events(&site).iter().all(|event| event["propensity"] == choice["propensity"]));

    site.ok("LinkUnits", json!({ "unitId": "account", "aliasId": "ada" }));
    site.ok("ForgetUnit", json!({ "unitId": "account" }));
    site.ok("Reward", merged(by_id, json!({ "rewardId": "o2" })));
    assert_eq!(told(), " REWARD 1, bo EXPOSURE 0");
    site.clock.advance(DAY * 11);
    assert_eq!(told(), "");
}

fn nightly_exports_have_no_gap_or_repeat_and_survive_a_backup(site: Site) {
    site.create("e", &["a", "b"], kept());
    let [out, token, backup] = ["events.jsonl", "token", "backup"]
        .map(|name| site.directory.path().join(name).display().to_string());
    let mut lines = Vec::new();
    let mut export = || {
        site.cli(&format!("events e --out {out} --resume {token}")).ok();
        lines.extend(std::fs::read_to_string(&out).unwrap().lines().map(String::from));
        site.cli(&format!("events e --out {out} --resume {token}")).fails(&["move it"]);
        std::fs::remove_file(&out).unwrap();
    };
    let rewards = under_traffic(&[Client::clone(&site)], |served| {
        (0..4).for_each(|_| {
            served(20);
            export()
        })
    });
    export();
    assert_eq!([lines.len(), lines.iter().collect::<BTreeSet<_>>().len()], [2 * rewards.len(); 2]);

    site.ok("ForgetUnit", json!({ "unitId": "0.0" }));
    site.cli(&format!("backup {backup}")).ok();
    let restored = Site::new();
    restored.cli(&format!("restore {backup}")).ok();
    let sorted =
        |client: &Client| events(client).iter().map(Value::to_string).collect::<BTreeSet<_>>();
    assert_eq!((events(&restored).len(), sorted(&restored)), (lines.len() - 2, sorted(&site)));
    restored.cli(&format!("events e --out {out} --resume {token}")).fails(&["before a restore"]);
}

fn kills_lose_and_double_no_event(flags: &str) {
    let (directory, port) = (tempfile::tempdir().unwrap(), crate::harness::valkey::free_port());
    let start = || Process::serve(directory.path(), &format!("--listen 127.0.0.1:{port} {flags}"));
    let mut server = Some(start());
    let client = Client::clone(server.as_ref().unwrap());
    client.create("e", &["a", "b"], kept());
    let rewards = under_traffic(std::slice::from_ref(&client), |served| {
        for _ in 0..3 {
            served(50);
            drop(server.take());
            server = Some(start());
        }
    });
    let all = events(&client);
    let distinct: BTreeSet<_> =
        all.iter().map(|event| (text(&event["unitId"]), text(&event["type"]))).collect();
    assert_eq!([all.len(), distinct.len()], [2 * rewards.len(); 2]);
}

#[test]
fn a_kill_loses_and_doubles_no_event() {
    kills_lose_and_double_no_event("");
}

#[test]
#[ignore = "needs valkey-server"]
fn nor_does_it_on_valkey() {
    let valkey = Valkey::start("");
    kills_lose_and_double_no_event(&format!("--store {}", valkey.url()));
}

#[test]
fn frequencies_agree_with_the_propensities_under_moving_beliefs() {
    let base = "days = 5\nvisitors_per_hour = 2100\n[[variants]]\nid = 'a'\nrate = 0.04\n[[variants]]\nid = 'b'\nrate = 0.043\n[[variants]]\nid = 'c'\nrate = 0.046\n";
    let audience =
        |id: &str, own: &str| format!("[[audiences]]\nid = '{id}'\nshare = 0.5\n{own}\n");
    for (world, offered) in [
        (format!("{base}[experiment]\nmin_share = 0.02\nexploration = 0.8"), [1.0, 1.0, 1.0]),
        (format!("{base}weight = 7\n[experiment]\nmode = 'ab_test'"), [1.0, 1.0, 1.0]),
        (
            format!(
                "{base}{}{}[experiment]\nmin_share = 0.02",
                audience("x", "segment = ['x']"),
                audience("y", "segment = ['y']")
            ),
            [1.0, 1.0, 1.0],
        ),
        (
            format!(
                "{base}{}{}[experiment]\nmin_share = 0.02",
                audience("x", "candidates = ['a', 'c']"),
                audience("y", "")
            ),
            [1.0, 0.5, 1.0],
        ),
    ] {
        let log = Scenario::parse(&world).unwrap().log(1).unwrap();
        assert!(log.len() >= 250_000);
        // The weights 1 over the propensity add up to the draws that a variant was offered in.
        for part in log.chunks(log.len() / 5) {
            let mut sums = BTreeMap::<_, (f64, f64)>::new();
            for choice in part {
                let sum = sums.entry(&choice.variant_id).or_default();
                *sum = (sum.0 + 1.0 / choice.propensity, sum.1 + choice.propensity.powi(-2));
            }
            for ((weights, squares), share) in sums.into_values().zip(offered) {
                let draws = share * part.len() as f64;
                assert!(
                    (weights - draws).abs() < 4.0 * (squares - share * draws).sqrt(),
                    "{weights} for {draws} in {world}"
                );
            }
        }
    }
}

#[test]
fn intervals_hold_the_truth_on_a_bandits_own_log() {
    let text =
        std::fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/steady.toml"))
            .unwrap();
    let (scenario, mut held) =
        (Scenario::parse(&text.replace("days = 14", "days = 4")).unwrap(), Vec::new());
    for seed in 0..100 {
        let mut log = Log::default();
        scenario
            .log(seed)
            .unwrap()
            .iter()
            .for_each(|c| log.add(&[], c.variant_id.as_str(), c.propensity, c.reward));
        for (policy, truth) in [
            (Policy::Always("a".into()), 0.04),
            (Policy::Always("c".into()), 0.05),
            (Policy::Even, 0.045),
        ] {
            let found = log.evaluate(&policy);
            let estimates = [found.self_normalised, found.doubly_robust, found.adaptively_weighted];
            held.extend(
                estimates
                    .iter()
                    .filter(|_| found.problem.is_none())
                    .map(|e| (e.low..=e.high).contains(&truth)),
            );
        }
    }
    let share = held.iter().filter(|&&holds| holds).count() as f64 / held.len() as f64;
    assert!(held.len() > 600 && (0.91..=0.985).contains(&share), "{share} of {}", held.len());
}

#[test]
fn evaluate_reads_every_format_alike_and_says_when_it_cannot_answer() {
    let site = Site::running(merged(kept(), json!({ "mode": "MODE_AB_TEST" })));
    for (segment, winner) in [("de", "a"), ("fr", "b")] {
        let choices = site.crowd(segment, 600, json!({ "segment": [segment] }));
        site.batch(
            "BatchReward",
            choices
                .iter()
                .filter(|c| c["variantId"] == winner)
                .map(|c| json!({ "decisionId": c["decisionId"] })),
        );
    }
    let (best, unknown) = (
        site.file("best.csv", "Segment 1;Variant;Share\nDE;a;100 %\n;b;1\n"),
        site.file("z.csv", "variant,share\nz,1\n"),
    );
    let results = ["csv", "jsonl", "parquet"].map(|format| {
        let file = site.file(&format!("events.{format}"), "");
        site.cli(&format!("events e --out {file}")).ok();
        banditd(&format!("evaluate {file} --policy {best} --policy {unknown} --json")).json()["policies"].clone()
    });
    assert!(results[0] == results[1] && results[0] == results[2]);
    for (policy, value) in [0.5, 0.5, 0.5, 1.0].into_iter().enumerate() {
        assert_near(&results[0][policy]["doublyRobust"]["value"], value, 1e-9);
    }
    assert!(text(&results[0][4]["problem"]).contains("never made"));
    let bad = site.file("bad.csv", "variant,propensity,reward\na,0.5,1\nb,0,0\n");
    banditd(&format!("evaluate {bad}")).fails(&["line 3", "above 0"]);
}

fn python(script: &str, arguments: &[&str]) -> Value {
    let script = format!("{}/tests/python/{script}", env!("CARGO_MANIFEST_DIR"));
    let output =
        std::process::Command::new("python3").arg(script).args(arguments).output().unwrap();
    serde_json::from_slice(&output.stdout)
        .unwrap_or_else(|_| panic!("{}", String::from_utf8_lossy(&output.stderr)))
}

#[test]
#[ignore = "needs Python with duckdb"]
fn the_manuals_query_gets_the_reports_counts_from_the_parquet() {
    let site = Site::running(merged(
        kept(),
        json!({ "holdout": { "share": 0.1 }, "metrics": [{ "id": "buyers", "event": "buy" }] }),
    ));
    site.crowd("u", 900, json!({}));
    let order = |n: usize| json!({ "unitId": format!("u{}", n % 200), "event": "buy", "rewardId": n.to_string() });
    site.batch("BatchReward", (0..250).map(order));
    (30..70).for_each(|n| drop(site.ok("Refund", order(n))));
    let file = site.file("events.parquet", "");
    site.cli(&format!("events e --out {file}")).ok();
    let query = include_str!("../../docs/events.md")
        .split("```sql\n")
        .nth(1)
        .unwrap()
        .split("```")
        .next()
        .unwrap();
    let row = |v: &Value| {
        json!([v["id"], number(&v["exposureCount"]) as u64, number(&v["conversionCount"]) as u64])
    };
    assert_eq!(
        python("query.py", &[&query.replace("events.parquet", &file)]),
        items(&site.report()["variants"]).iter().map(row).collect::<Value>()
    );
}

#[test]
#[ignore = "needs Python with obp"]
fn estimates_agree_with_those_of_the_open_bandit_pipeline() {
    let theirs = python("open_bandit.py", &[]);
    let ours = banditd(&format!("evaluate {} --json", text(&theirs["file"]))).json();
    assert_eq!(items(&ours["policies"]).len(), 81);
    for found in items(&ours["policies"]) {
        for estimator in ["selfNormalised", "doublyRobust"] {
            assert_near(
                &found[estimator]["value"],
                number(&theirs["policies"][text(&found["policy"])][estimator]),
                1e-9,
            );
        }
    }
}
