//! Rates and latency, beside the peers'.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use banditd::proto::{
    self,
    Reason::{Sampled, Sticky},
};
use prost::Message;
use serde_json::json;

use crate::figure::check;
use crate::load::{
    CHOOSE, Measured, Protocol, REWARD, STREAMED_CHOOSE, STREAMED_REWARD, interleaved,
};
use crate::peers::{Empty, Lua};
use crate::server::{Banditd, is_sampled, nameless, new_units};

/// Both sides hold two million visitors at the start.
pub fn against_valkey() {
    let (server, mut everysec, mut always) =
        (Banditd::start(&[]), Lua::start("everysec"), Lua::start("always"));
    server.fill(new_units().take(2_000_000), drop);
    server.settle();
    everysec.fill(2_000_000);
    let [lua, streamed, unary, lua_reward, streamed_reward, unary_reward] = interleaved([
        ("Valkey, a new visitor", &mut || everysec.choose()),
        ("Stream, a new visitor", &mut || {
            server.choose_over(STREAMED_CHOOSE, new_units(), Sampled)
        }),
        ("Choose, a new visitor", &mut || server.choose_over(CHOOSE, new_units(), Sampled)),
        ("Valkey, a synced reward", &mut || always.reward()),
        ("Stream, a synced reward", &mut || server.reward_over(STREAMED_REWARD, 400_000)),
        ("Reward", &mut || server.reward_over(REWARD, 200_000)),
    ]);
    check("A new visitor over Stream, over Valkey", streamed.rate / lua.rate, 2.5..);
    check("A reward over Stream, over Valkey", streamed_reward.rate / lua_reward.rate, 2.0..);
    check("Choose for a new visitor, over Valkey", unary.rate / lua.rate, 1.4..);
    check("Reward, over Valkey", unary_reward.rate / lua_reward.rate, 1.0..);
}

pub fn against_empty_servers() {
    const JSON: Protocol = Protocol::Http("/banditd.v1.DecisionService/Choose");
    const OFREP: Protocol = Protocol::Http("/ofrep/v1/evaluate/flags/e");
    let (server, empty) = (Banditd::start(&[]), Empty::start());
    let known: Vec<_> = new_units().take(100_000).collect();
    server.fill(known.iter().cloned(), drop);
    server.settle();
    let returning = || known.iter().cycle().cloned();
    let in_json = |request: proto::ChooseRequest| {
        format!(r#"{{"experimentId":"e","unitId":"{}"}}"#, request.unit_id).into_bytes()
    };
    let in_ofrep = |request: proto::ChooseRequest| {
        format!(r#"{{"context":{{"targetingKey":"{}"}}}}"#, request.unit_id).into_bytes()
    };
    let saying = |words: &'static str| {
        move |answer: &[u8]| usize::from(str::from_utf8(answer).unwrap().contains(words))
    };
    let [tonic, grpc, hyper, json, json_new, ofrep] = interleaved([
        ("Empty tonic server", &mut || {
            empty.over(CHOOSE).run(returning().map(|request| request.encode_to_vec()), |_| 1)
        }),
        ("Choose, a returning visitor", &mut || server.choose_over(CHOOSE, returning(), Sticky)),
        ("Empty hyper server", &mut || empty.over(JSON).run(returning().map(in_json), |_| 1)),
        ("JSON, a returning visitor", &mut || {
            server.over(JSON).run(returning().map(in_json), saying("STICKY"))
        }),
        ("JSON, a new visitor", &mut || {
            server.settled(server.over(JSON).run(new_units().map(in_json), saying("SAMPLED")))
        }),
        ("OFREP, a returning visitor", &mut || {
            server.over(OFREP).run(returning().map(in_ofrep), saying("SPLIT"))
        }),
    ]);
    // The load generator can hold an empty server back, and the CPU time then tells more.
    let ratio =
        |ours: Measured, empty: Measured| (ours.rate / empty.rate).min(empty.cpu / ours.cpu);
    check("Choose for a returning visitor, over tonic", ratio(grpc, tonic), 0.85..);
    check("JSON for a returning visitor, over hyper", ratio(json, hyper), 0.7..);
    check("JSON for a new visitor, over hyper", ratio(json_new, hyper), 0.7..);
    check("OFREP for a returning visitor, over hyper", ratio(ofrep, hyper), 0.7..);
}

/// Ten times a second a reward, which causes a refit, and a report; once a second a scrape.
fn bustle(server: &Banditd, is_over: &AtomicBool) {
    for turn in (0..).take_while(|_| !is_over.load(Relaxed)) {
        let choice = server.call("DecisionService/Choose", json!({ "experimentId": "e" }));
        server.call("DecisionService/Reward", json!({ "decisionId": choice["decisionId"] }));
        server.report("e");
        if turn % 10 == 0 {
            server.scrape();
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

pub fn latency() {
    let (server, empty) = (Banditd::start(&[]), Empty::start());
    let [most] = interleaved([("Choose, flat out", &mut || server.choose(nameless()))]);
    let pace = Some(most.rate / 2.0);
    let [empty, busy] = interleaved([
        ("Empty tonic server at half that rate", &mut || {
            empty
                .over(CHOOSE)
                .paced(pace)
                .run(nameless().map(|request| request.encode_to_vec()), |_| 1)
        }),
        ("Choose at half that rate, amid reports, scrapes and refits", &mut || {
            let is_over = AtomicBool::new(false);
            std::thread::scope(|scope| {
                scope.spawn(|| bustle(&server, &is_over));
                let requests = nameless().map(|request| request.encode_to_vec());
                let measured =
                    server.load("DecisionService/Choose").paced(pace).run(requests, is_sampled);
                is_over.store(true, Relaxed);
                measured
            })
        }),
    ]);
    check("p99 over the empty server's", busy.p99 / empty.p99, ..=3.0);
}
