//! Measures every figure in the docs, on Linux with two cores or more.
//!
//! `cargo bench --bench figures -- speed maths` runs those parts, and no name runs them all.
//! `docs/performance.md` says what each part needs.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a benchmark fails by panicking"
)]

#[path = "../../tests/it/harness/accounts.rs"]
mod accounts;
mod attributes;
mod baseline;
mod bids;
mod events;
mod features;
mod figure;
mod guardrails;
mod load;
mod maths;
mod peers;
mod process;
mod ranking;
mod regret;
mod scale;
mod segments;
mod server;
mod shared;
mod speed;
mod stalls;
mod strangers;
#[allow(dead_code, reason = "the tests use the rest")]
#[path = "../../tests/it/harness/valkey.rs"]
mod valkey;
mod verdicts;
mod wire;

const PARTS: &[(&str, fn())] = &[
    ("speed", speed::against_valkey),
    ("interfaces", speed::against_empty_servers),
    ("slow-disk", stalls::slow_disk),
    ("freshness", stalls::freshness),
    ("idle", shared::idle),
    ("features", features::scaling),
    ("clients", features::clients),
    ("baseline", baseline::compare),
    ("latency", speed::latency),
    ("maths", maths::against_numpy),
    ("experiments", scale::experiments),
    ("units", scale::units),
    ("overload", scale::overload),
    ("strangers", strangers::measure),
    ("newsroom", scale::newsroom),
    ("shared", shared::rates),
    ("segments", segments::measure),
    ("scenarios", regret::scenarios),
    ("estimates", regret::estimates),
    ("worlds", regret::worlds),
    ("tails", regret::tails),
    ("growth", regret::growth),
    ("winners", verdicts::false_winners),
    ("shipping", verdicts::shipping),
    ("stopping", verdicts::stopping),
    ("guardrails", guardrails::judgement),
    ("metrics", guardrails::cost),
    ("events", events::cost),
    ("event-size", events::size),
    ("coverage", events::coverage),
    ("obp", events::against_obp),
    ("ranking", ranking::learning),
    ("rank-cost", ranking::cost),
    ("attributes", attributes::learning),
    ("attribute-cost", attributes::cost),
    ("vowpal", attributes::against_vowpal_wabbit),
    ("sale", regret::live_sale),
    ("headlines", regret::headlines),
    ("bids", bids::scaling),
    ("bid-speed", bids::speed),
    ("nuts", bids::against_nuts),
];

/// These take five minutes together.
const QUICK: [&str; 5] = ["speed", "interfaces", "overload", "slow-disk", "idle"];

// The empty servers run in this program, and must have banditd's allocator.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    let mut names: Vec<String> =
        std::env::args().skip(1).filter(|name| !name.starts_with("--")).collect();
    if let [role, port] = &names[..]
        && role == peers::EMPTY_SERVER
    {
        return peers::serve_empty(port.parse().unwrap());
    }
    if names == ["quick"] {
        names = QUICK.map(String::from).into();
    }
    for name in &names {
        assert!(
            PARTS.iter().any(|part| part.0 == name),
            "the parts are {:?}",
            PARTS.iter().map(|part| part.0).collect::<Vec<_>>()
        );
    }
    for (name, part) in
        PARTS.iter().filter(|part| names.is_empty() || names.contains(&part.0.into()))
    {
        println!("\n## {name}");
        // Each part pins its thread to a core, so each gets a new thread.
        std::thread::spawn(*part).join().unwrap();
    }
    if figure::HAS_MISSED.load(std::sync::atomic::Ordering::Relaxed) {
        eprintln!("\nA target was missed.");
        std::process::exit(1);
    }
}
