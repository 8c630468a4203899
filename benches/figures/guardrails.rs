//! How well guardrails judge, and what metrics cost.

use banditd::proto;
use prost::Message;
use serde_json::{Value, json};

use crate::figure::check;
use crate::load::interleaved;
use crate::regret::{file, play};
use crate::server::{Banditd, nameless};

pub fn judgement() {
    for mode in ["ab_test", "bandit"] {
        let score = |name: &str, runs| play(&file(name).replace("ab_test", mode), runs).banditd;
        let median = score("guardrail", 200).median_visitors_to_breach.unwrap();
        check(
            &format!("{mode}: visitors until errors of 10% are stopped"),
            median as f64,
            ..=500.0,
        );
        check(
            &format!("{mode}: share of harmless variants stopped"),
            score("harmless", 300).breach_share.unwrap(),
            ..=0.02,
        );
    }
    for (rate, max_harm) in [(0.012, 0.1), (0.012, 0.5), (0.002, 0.5), (0.2, 0.05)] {
        let shipped = |harm: f64| {
            let text = file("guardrail")
                .replace("days = 30", "days = 90")
                .replace("max_harm = 0.1", &format!("max_harm = {max_harm}"));
            let text = text
                .replace("errors = 0.1 ", &format!("errors={} ", rate * (1.0 + harm)))
                .replace("errors = 0.012", &format!("errors={rate}"));
            play(&text, 300).banditd.stops.map_or(0.0, |stops| stops.challenger_share)
        };
        check(
            &format!("Rate {rate}, max_harm {max_harm}: share shipped with twice that"),
            shipped(2.0 * max_harm),
            ..=0.02,
        );
        println!("  and with no harm: {:.3}", shipped(0.0));
    }
}

pub fn cost() {
    let with = |events: &dyn Fn(usize) -> String| {
        let metric = |n: usize| json!({ "id": format!("m{n}"), "event": events(n), "guardrail": { "maxHarm": 0.5 } });
        Banditd::with(
            json!({ "goal": { "event": "buy" }, "metrics": (0..10).map(metric).collect::<Value>() }),
        )
    };
    let servers = [
        Banditd::with(json!({ "goal": { "event": "buy" } })),
        with(&|n| if n == 0 { "buy".into() } else { format!("event{n}") }),
        with(&|_| "buy".into()),
    ];
    let choose = |server: &Banditd| server.settled(server.choose(nameless()));
    let [plain, ten] = interleaved([
        ("Choose", &mut || choose(&servers[0])),
        ("Choose with ten metrics", &mut || choose(&servers[1])),
    ]);
    check("Choose with ten metrics over none", ten.rate / plain.rate, 0.95..);
    let reward = |server: &Banditd| {
        let mut requests = Vec::new();
        server.fill(nameless().take(250_000), |choice| {
            requests.push(
                proto::RewardRequest {
                    decision_id: choice.decision_id,
                    event: "buy".into(),
                    ..Default::default()
                }
                .encode_to_vec(),
            );
        });
        server.settled(server.send_rewards(requests))
    };
    let [plain, ten, all] = interleaved([
        ("Reward", &mut || reward(&servers[0])),
        ("Reward for the goal and one of ten metrics", &mut || reward(&servers[1])),
        ("Reward for the goal and all ten", &mut || reward(&servers[2])),
    ]);
    check("Reward with ten metrics over none", ten.rate / plain.rate, 0.9..);
    println!("If its event credits all ten: {:.3}", all.rate / plain.rate);
}
