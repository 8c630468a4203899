//! Several nodes on one standalone Valkey.

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use crate::harness::valkey::{Valkey, eventually};
use crate::harness::*;

fn nodes<const N: usize>(valkey: &Valkey) -> [Site; N] {
    std::array::from_fn(|_| Site::with(&format!("--store {}", valkey.url())))
}

#[test]
#[ignore = "needs valkey-server"]
fn any_node_serves_any_request() {
    let valkey = Valkey::start("");
    let [one, two, three] = nodes(&valkey);
    one.create("e", &["a", "b"], json!({ "goal": { "event": "buy" } }));
    let clients: [&Client; 3] = [&one, &two, &three];
    let choices = std::thread::scope(|scope| {
        let decide = |client: &Client| {
            client
                .crowd("u", 100, json!({}))
                .iter()
                .map(|c| c["decisionId"].clone())
                .collect::<Vec<_>>()
        };
        clients
            .map(|client| scope.spawn(move || decide(client)))
            .map(|thread| thread.join().unwrap())
    });
    assert!(choices[0] == choices[1] && choices[1] == choices[2]);
    let rewards = || choices[0].iter().map(|id| json!({ "decisionId": id }));
    std::thread::scope(|scope| {
        clients.map(|client| scope.spawn(|| client.batch("BatchReward", rewards()))).len()
    });
    assert_eq!(clients.map(Client::totals), [(100, 100); 3]);

    for n in 0..20 {
        let [cookie, customer, id] = ["cookie", "customer", "v"].map(|name| format!("{name}{n}"));
        one.on_e("AddVariant", json!({ "variant": { "id": id } }));
        one.on_e("Choose", json!({ "unitId": cookie, "candidates": [id] }));
        two.ok("LinkUnits", json!({ "unitId": customer, "aliasId": cookie }));
        assert_eq!(three.choose(&customer)["variantId"], id);
        assert_eq!(two.reward(json!({ "unitId": customer, "event": "buy" })), "RECORDED");
    }
    assert_eq!(clients.map(Client::totals), [(120, 120); 3]);
}

#[test]
#[ignore = "needs valkey-server"]
fn an_experiment_concludes_once_and_idle_nodes_hear_of_it() {
    let valkey = Valkey::start("");
    let all: [Site; 3] = nodes(&valkey);
    all[0].create("e", &["a", "b"], json!({ "mode": "MODE_AB_TEST" }));
    all[0].import(&[("a", 100, 2_000), ("b", 200, 2_000)], json!({}));
    all[..2].iter().for_each(|node| node.clock.advance(8 * DAY));
    eventually("the third node hears", || {
        (all[2].choose("")["reason"] == "REASON_CONCLUDED").then_some(())
    });
    for node in &all {
        assert!(text(&node.on_e("GetExperiment", json!({}))["etag"]).ends_with("-2"));
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn nodes_agree_on_generated_keys() {
    let (valkey, directories) = (Valkey::start(""), [0, 1].map(|_| tempfile::tempdir().unwrap()));
    let keys = directories.each_ref().map(|directory| {
        let _node = Process::spawn(&mut Process::command(
            "",
            directory.path(),
            &format!("--store {}", valkey.url()),
        ));
        banditd(&format!("keys --data-dir {}", directory.path().display())).ok()
    });
    assert_eq!(keys[0], keys[1]);
}

#[test]
#[ignore = "needs valkey-server"]
fn without_its_store_a_node_still_serves_and_then_recovers() {
    let mut valkey = Valkey::start("");
    let [node] = nodes(&valkey);
    node.create("e", &["a", "b"], json!({}));
    let choice = node.choose("u");
    valkey.signal(Signal::STOP);
    assert_eq!(node.choose("hung")["reason"], "REASON_DEGRADED");
    valkey.kill();
    node.refused("GetReport", json!({ "experimentId": "e" }), "unavailable", "store");
    for unit in ["", "u", "new"] {
        assert_eq!(
            (node.choose(unit)["reason"].clone(), node.choose(unit)["variantId"].clone()),
            (json!("REASON_DEGRADED"), json!("a"))
        );
    }
    node.refused("Reward", json!({ "decisionId": choice["decisionId"] }), "unavailable", "store");
    node.refused("PauseExperiment", json!({ "experimentId": "e" }), "unavailable", "store");
    assert!(
        node.get("/readyz").status == 200
            && node.get("/metrics").text().contains("banditd_store_up 0")
    );
    valkey.restart();
    node.await_store(true);
    assert_eq!((node.convert(&choice).as_str(), node.totals()), ("RECORDED", (1, 1)));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_node_starts_while_its_store_is_down_and_serves_once_it_is_back() {
    let mut valkey = Valkey::start("");
    let [mut node] = nodes(&valkey);
    node.create("e", &["a", "b"], json!({}));
    let reward = json!({ "decisionId": node.choose("u")["decisionId"] });
    valkey.kill();
    node.restart();
    assert_eq!(
        ["/healthz", "/sdk.js", "/readyz"].map(|path| node.get(path).status),
        [200, 200, 503]
    );
    node.refused("Reward", reward.clone(), "unavailable", "starting");
    valkey.restart();
    eventually("the node is ready", || (node.get("/readyz").status == 200).then_some(()));
    assert_eq!((node.reward(reward).as_str(), node.totals()), ("RECORDED", (1, 1)));
}

#[test]
#[ignore = "needs valkey-server"]
fn a_choice_in_doubt_is_counted_for_the_variant_that_was_shown_and_a_degraded_one_never() {
    let valkey = Valkey::start("");
    let [node] = nodes(&valkey);
    node.create("e", &["a", "b"], json!({ "mode": "MODE_AB_TEST" }));
    let mut choices = node.crowd("before", 200, json!({}));
    // Reads go on, and the scripts run only after their callers have given up.
    valkey.ask::<()>("CLIENT PAUSE 60000 WRITE").unwrap();
    choices.extend(["u", "", "v"].iter().flat_map(|prefix| node.crowd(prefix, 200, json!({}))));
    valkey.ask::<()>("CLIENT UNPAUSE").unwrap();
    node.await_store(true);
    let count = |field, value| {
        choices.iter().filter(|c| c[field] == value && c["reason"] == "REASON_SAMPLED").count()
    };
    assert!((201..800).contains(&count("reason", "REASON_SAMPLED")));
    for (index, variant) in ["a", "b"].into_iter().enumerate() {
        assert_eq!(
            number(&node.report()["variants"][index]["exposureCount"]) as usize,
            count("variantId", variant)
        );
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn the_limit_on_a_batchs_payloads_is_the_same_as_on_one_node() {
    let valkey = Valkey::start("");
    let [node] = nodes(&valkey);
    node.create("e", &[], json!({ "variants": [{ "id": "a", "payload": "x".repeat(65_534) }] }));
    let mut requests = vec![json!({ "experimentId": "e" }); 300];
    requests[0]["experimentId"] = json!("missing");
    node.ok("BatchChoose", json!({ "requests": requests }));
    assert_eq!(node.totals(), (0, 128));
}

/// The total regret of 300 experiments, whose visitors take turns among `nodes`.
fn regret(nodes: &[Site], prefix: &str) -> f64 {
    const RATES: [f64; 3] = [0.05, 0.1, 0.15];
    let ids: Vec<String> = (0..300).map(|n| format!("{prefix}{n}")).collect();
    ids.iter().for_each(|id| drop(nodes[0].create(id, &["0", "1", "2"], json!({}))));
    let (mut rng, mut regret) = (SmallRng::seed_from_u64(1), 0.0);
    for node in nodes.iter().cycle().take(60) {
        let requests = ids.iter().flat_map(|id| vec![json!({ "experimentId": id }); 30]);
        let mut rewards = Vec::new();
        for choice in node.batch("BatchChoose", requests) {
            let rate = RATES[number(&choice["variantId"]) as usize];
            regret += RATES[2] - rate;
            rewards.extend(
                rng.random_bool(rate).then(|| json!({ "decisionId": choice["decisionId"] })),
            );
        }
        node.batch("BatchReward", rewards);
    }
    regret
}

#[test]
#[ignore = "needs valkey-server"]
fn three_nodes_learn_as_well_as_one() {
    let valkey = Valkey::start("");
    let (three, one) = (regret(&nodes::<3>(&valkey), "three"), regret(&[Site::new()], "one"));
    println!("regret: {three:.0} on three nodes, {one:.0} on one");
    assert!(three <= 1.15 * one);
}
