//! What keeping events costs, and how well and how fast logs are evaluated.

use std::io::Write;
use std::process::Command;

use banditd::evaluate::{Evaluation, Log, Policy};
use banditd::simulate::Scenario;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use rayon::prelude::*;
use serde_json::json;

use crate::figure::{check, python, seconds};
use crate::load::interleaved;
use crate::regret::{file, world};
use crate::server::{Banditd, binary, nameless, new_units};
use crate::valkey::Valkey;

pub fn cost() {
    let settings = || json!({ "eventRetention": "86400s" });
    let (off, on) = (Banditd::start(&[]), Banditd::with(settings()));
    let [plain, kept, plain_units, kept_units] = interleaved([
        ("Choose", &mut || off.settled(off.choose(nameless()))),
        ("Choose with events", &mut || on.settled(on.choose(nameless()))),
        ("A new unit", &mut || off.settled(off.choose(new_units()))),
        ("A new unit with events", &mut || on.settled(on.choose(new_units()))),
    ]);
    check("Choose with events over without", kept.rate / plain.rate, 0.7..);
    check("The same for a new unit", kept_units.rate / plain_units.rate, 0.7..);
}

/// For a new unit with an id of 32 characters, over what it takes without events.
pub fn size() {
    const UNITS: usize = 200_000;
    let sizes = [false, true].map(|keeps_events| {
        let valkey = Valkey::start("");
        let (embedded, shared) = (Banditd::start(&[]), Banditd::start(&["--store", &valkey.url()]));
        for server in [&embedded, &shared] {
            if keeps_events {
                server.update(json!({ "eventRetention": "86400s" }));
            }
            server.fill(new_units().take(UNITS), drop);
        }
        let path = embedded.directory.path().join("backup");
        embedded.command(&["backup", path.to_str().unwrap()]);
        if keeps_events {
            for name in ["events.parquet", "events.csv", "events.jsonl"] {
                let path = path.with_file_name(name);
                let time =
                    seconds(|| embedded.command(&["events", "e", "--out", path.to_str().unwrap()]));
                println!(
                    "{name}: {:.0} events a second, {} bytes each",
                    UNITS as f64 / time,
                    path.metadata().unwrap().len() / UNITS as u64
                );
            }
        }
        let info: String = valkey.ask("INFO memory").unwrap();
        let memory: f64 = info
            .lines()
            .find_map(|line| line.strip_prefix("used_memory:"))
            .unwrap()
            .parse()
            .unwrap();
        [path.metadata().unwrap().len() as f64, memory]
    });
    for (i, what) in
        ["in a backup, as the embedded store holds them", "in Valkey"].into_iter().enumerate()
    {
        println!("Bytes for each event {what}: {:.0}", (sizes[1][i] - sizes[0][i]) / UNITS as f64);
    }
}

pub fn coverage() {
    let rates = [0.04, 0.045, 0.05];
    for (name, text, rates) in [
        (
            "steady",
            file("steady")
                .replace("\"a\"", "'v0'")
                .replace("\"b\"", "'v1'")
                .replace("\"c\"", "'v2'"),
            &rates[..],
        ),
        ("equal variants", world(67_200.0, &[0.05; 3], ""), &[0.05; 3]),
        ("10,000 visitors", world(10_000.0, &rates, ""), &rates),
        ("high rates", world(20_000.0, &[0.5, 0.52, 0.55], ""), &[0.5, 0.52, 0.55]),
    ] {
        let fixed =
            rates.iter().enumerate().map(|(k, &rate)| (Policy::Always(format!("v{k}")), rate));
        let policies: Vec<_> =
            fixed.chain([(Policy::Even, rates.iter().sum::<f64>() / 3.0)]).collect();
        let scenario = Scenario::parse(&text).unwrap();
        let run = |seed| {
            let mut log = Log::default();
            scenario
                .log(seed)
                .unwrap()
                .iter()
                .for_each(|c| log.add(&[], c.variant_id.as_str(), c.propensity, c.reward));
            policies
                .iter()
                .map(|(policy, truth)| (log.evaluate(policy), *truth))
                .collect::<Vec<(Evaluation, f64)>>()
        };
        let all: Vec<_> = (0..500).into_par_iter().flat_map(run).collect();
        let answered = || all.iter().filter(|(found, _)| found.problem.is_none());
        println!("{name}: {} of {} answered", answered().count(), all.len());
        for (i, estimator) in
            ["self-normalised", "doubly robust", "adaptively weighted"].into_iter().enumerate()
        {
            let holds = |(found, truth): &&(Evaluation, f64)| {
                let estimate =
                    [found.self_normalised, found.doubly_robust, found.adaptively_weighted][i];
                (estimate.low..=estimate.high).contains(truth)
            };
            check(
                &format!("  {estimator}"),
                answered().filter(holds).count() as f64 / answered().count() as f64,
                0.92..=0.98,
            );
        }
    }
}

/// Ten million rows with ten items in three slots. Both sides evaluate each item and an even split.
pub fn against_obp() {
    let (log, mut rng) = (
        tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
        SmallRng::seed_from_u64(1),
    );
    let mut writer = std::io::BufWriter::new(&log);
    writeln!(writer, "item_id,position,click,propensity_score").unwrap();
    for _ in 0..10_000_000 {
        let (item, slot, click) =
            (rng.random_range(0..10), rng.random_range(1..=3), u8::from(rng.random_bool(0.04)));
        writeln!(writer, "{item},{slot},{click},{:.6}", rng.random_range(0.05..0.15)).unwrap();
    }
    drop(writer);
    let path = log.path().to_str().unwrap();
    let ours = seconds(|| {
        assert!(Command::new(binary()).args(["evaluate", path]).output().unwrap().status.success())
    });
    let theirs = seconds(|| drop(python("../../tests/python/open_bandit.py", &[path])));
    println!("banditd {ours:.2} s, obp with pandas {theirs:.1} s");
    check("Times faster", theirs / ours, 10.0..);
}
