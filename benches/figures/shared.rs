//! A node on a shared store, and what an idle server uses.

use banditd::proto::Reason::Sampled;

use crate::figure::check;
use crate::load::{CHOOSE, REWARD, STREAMED_CHOOSE, STREAMED_REWARD, interleaved};
use crate::peers::Lua;
use crate::server::{Banditd, new_units};
use crate::valkey::Valkey;

fn info(valkey: &Valkey, field: &str) -> f64 {
    valkey.ask::<redis::InfoDict>("INFO").unwrap().get(field).unwrap()
}

/// The node's Valkey shares the load generator's core. That of the Lua scripts has a core to itself.
pub fn rates() {
    let lua = std::cell::RefCell::new(Lua::start("always"));
    let valkey = Valkey::start("--auto-aof-rewrite-percentage 0");
    let node = Banditd::start(&["--store", &valkey.url()]);
    let (mut ids, empty) = (Vec::new(), info(&valkey, "used_memory"));
    node.fill(new_units().take(100_000), |choice| ids.push(choice.decision_id));
    let (units, assigned) = (ids.len() as f64, info(&valkey, "used_memory"));
    let conversions = node.reward(ids).correct as f64;
    println!(
        "{:.0} bytes for each unit, {:.0} for each conversion, with their log entries",
        (assigned - empty) / units,
        (info(&valkey, "used_memory") - assigned) / conversions
    );
    let [lua_choice, choice, _, lua_reward, reward, _] = interleaved([
        ("Lua, a new visitor", &mut || lua.borrow_mut().choose()),
        ("Stream, a new visitor", &mut || node.choose_over(STREAMED_CHOOSE, new_units(), Sampled)),
        ("Choose, a new visitor", &mut || node.choose_over(CHOOSE, new_units(), Sampled)),
        ("Lua, a reward", &mut || lua.borrow_mut().reward()),
        ("Stream, a reward", &mut || node.reward_over(STREAMED_REWARD, 150_000)),
        ("Reward", &mut || node.reward_over(REWARD, 100_000)),
    ]);
    check("New visitors over Lua's", choice.rate / lua_choice.rate, 0.6..);
    check("Rewards over Lua's", reward.rate / lua_reward.rate, 0.6..);
}

pub fn idle() {
    let valkey = Valkey::start("");
    let (server, node) = (Banditd::start(&[]), Banditd::start(&["--store", &valkey.url()]));
    node.idle_cpu(6);
    let before = info(&valkey, "total_commands_processed");
    node.idle_cpu(10);
    check(
        "Commands a second from an idle node",
        (info(&valkey, "total_commands_processed") - before) / 10.0,
        ..=25.0,
    );
    check("MiB of an idle server", server.memory("VmRSS"), ..40.0);
}
