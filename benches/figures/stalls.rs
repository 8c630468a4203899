//! What must not hold choices up: a slow disk, and another experiment's large fit.

use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use prost::Message;
use serde_json::json;

use crate::figure::{check, median, seconds};
use crate::load::{CHOOSE, interleaved};
use crate::segments;
use crate::server::{Banditd, is_sampled, new_units};

/// Runs `work` while another thread does `other` again and again.
fn beside<T>(other: impl Fn() + Sync, work: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_over.load(Relaxed) {
                other()
            }
        });
        let result = work();
        is_over.store(true, Relaxed);
        result
    })
}

fn convert(server: &Banditd, experiment: &str) {
    let choice = server.call("DecisionService/Choose", json!({ "experimentId": experiment }));
    server.call("DecisionService/Reward", json!({ "decisionId": choice["decisionId"] }));
}

/// 10,000 new visitors a second, while one reward follows another.
pub fn slow_disk() {
    let directory = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let (source, library) = (
        concat!(env!("CARGO_MANIFEST_DIR"), "/benches/figures/slow_disk.c"),
        directory.path().join("slow_disk.so"),
    );
    assert!(
        Command::new("cc")
            .args(["-shared", "-fPIC", source, "-o"])
            .arg(&library)
            .status()
            .unwrap()
            .success()
    );
    let (fast, slow) = (Banditd::start(&[]), Banditd::preloading(&library));
    assert!(seconds(|| convert(&slow, "e")) > 0.02, "the disk has not become slow");
    let run = |server: &Banditd| {
        let reward = || {
            convert(server, "e");
            std::thread::sleep(Duration::from_millis(5));
        };
        let requests = new_units().map(|request| request.encode_to_vec());
        beside(reward, || server.over(CHOOSE).paced(Some(10_000.0)).run(requests, is_sampled))
    };
    let [fast, slow] = interleaved([
        ("A fast disk", &mut || run(&fast)),
        ("20 ms for each sync", &mut || run(&slow)),
    ]);
    check("p99 of choices with the slow disk over the fast", slow.p99 / fast.p99, ..=1.5);
}

/// The time from a reward's answer until choices have another propensity, in a small experiment.
/// Meanwhile one of a million segments takes visitors, is fitted, and has its segments listed.
pub fn freshness() {
    let server = Banditd::start(&[]);
    server.create("small", &["a", "b"]);
    segments::import(&server, 1_000_000);
    let row = |id| json!({ "variantId": id, "exposureCount": 100_000, "conversionCount": 5_000 });
    server.call(
        "ExperimentService/ImportCounts",
        json!({ "experimentId": "small", "importId": "i", "rows": [row("a"), row("b")] }),
    );
    let share = || {
        let choice = server.call(
            "DecisionService/Choose",
            json!({ "experimentId": "small", "deferExposure": true }),
        );
        (choice["propensity"].as_f64().unwrap() - 0.5).abs()
    };
    let age = || {
        let before = share();
        convert(&server, "small");
        seconds(|| {
            while (share() - before).abs() < 1e-9 {
                std::thread::sleep(Duration::from_millis(2))
            }
        })
    };
    let keep_busy = || {
        let visits = std::iter::repeat_with(|| {
            segments::visit(rand::random_range(..999_500usize)).encode_to_vec()
        });
        server.over(CHOOSE).paced(Some(5_000.0)).run(visits, is_sampled);
        server.call("ExperimentService/ListSegments", json!({ "experimentId": "e" }));
    };
    let began = Instant::now();
    let ages: Vec<f64> = beside(keep_busy, || {
        std::iter::repeat_with(age).take_while(|_| began.elapsed().as_secs() < 60).collect()
    });
    let late = ages.iter().filter(|&&age| age > 0.1).count();
    println!(
        "{} rewards, {late} of them late; the median is {:.0} ms",
        ages.len(),
        1e3 * median(ages.clone())
    );
    check(
        "The greatest age of beliefs, in ms",
        1e3 * ages.into_iter().fold(0.0, f64::max),
        ..=100.0,
    );
}
