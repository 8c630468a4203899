//! Rates and latency, beside the peers'.

use std::cell::RefCell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use banditd::proto;
use prost::Message;
use serde_json::json;

use crate::figure::check;
use crate::load::interleaved;
use crate::peers::{Empty, Lua};
use crate::server::{Banditd, is_sampled, nameless, new_units, sampled};

pub fn throughput() {
    let (server, full, empty) = (Banditd::start(&[]), Banditd::start(&[]), Empty::start());
    let (mut everysec, always) = (Lua::start("everysec"), RefCell::new(Lua::start("always")));
    full.fill(new_units().take(5_000_000), drop);
    let batch =
        proto::BatchChooseRequest { requests: nameless().take(100).collect() }.encode_to_vec();
    // All share a core, so each waits until the one before has finished its compactions.
    let settled = |server: &Banditd, measured| {
        server.settle();
        measured
    };
    full.settle();
    let [empty, choose, lua, unit, batched, lua_always, lua_reward, reward] = interleaved([
        ("Empty tonic server", &mut || empty.choose(None)),
        ("Choose", &mut || server.choose(nameless())),
        ("Valkey choose, everysec", &mut || everysec.choose()),
        ("Choose for a new unit, 5 million stored", &mut || {
            settled(&full, full.choose(new_units()))
        }),
        ("BatchChoose of 100, for each choice", &mut || {
            server
                .load("DecisionService/BatchChoose")
                .run(std::iter::repeat(batch.clone()), |answer| sampled(answer).count())
        }),
        ("Valkey choose, always", &mut || always.borrow_mut().choose()),
        ("Valkey reward, always", &mut || always.borrow_mut().reward()),
        ("Reward", &mut || {
            let mut ids = Vec::new();
            server.fill(nameless().take(300_000), |choice| ids.push(choice.decision_id));
            settled(&server, server.reward(ids))
        }),
    ]);
    check("Choose over the empty server", choose.rate / empty.rate, 1.0..);
    check("Choose over Valkey", choose.rate / lua.rate, 1.3..);
    check("Choose for a new unit over Valkey", unit.rate / lua.rate, 1.0..);
    check("Reward over the empty server", reward.rate / empty.rate, 0.6..);
    check("Reward over Valkey's choices", reward.rate / lua_always.rate, 1.2..);
    check("Reward over Valkey's rewards", reward.rate / lua_reward.rate, 1.2..);
    check("BatchChoose over Valkey", batched.rate / lua.rate, 10.0..);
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
        ("Empty tonic server at half that rate", &mut || empty.choose(pace)),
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
