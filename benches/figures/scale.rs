//! Many experiments, many units, many variants, and too many requests.

use std::path::Path;

use banditd::proto;
use prost::Message;
use serde_json::json;

use crate::figure::{check, median};
use crate::load::{Load, Measured, interleaved};
use crate::server::{Banditd, VARIANTS, choice_in, is_sampled, nameless, new_units};

pub fn experiments() {
    let with = |count: usize| {
        let (server, variants) = (
            Banditd::start(&[]),
            VARIANTS.map(|id| proto::Variant { id: id.into(), ..Default::default() }),
        );
        let create = |n| {
            let experiment = proto::Experiment {
                id: format!("experiment-{n}"),
                variants: variants.to_vec(),
                ..Default::default()
            };
            proto::CreateExperimentRequest { experiment: Some(experiment), validate_only: false }
                .encode_to_vec()
        };
        let created = server
            .load("ExperimentService/CreateExperiment")
            .filling(64)
            .run((0..count).map(create), |_| 1);
        assert_eq!(created.correct, count);
        server
    };
    let among = |count: usize| {
        std::iter::repeat_with(move || {
            choice_in(&format!("experiment-{}", rand::random_range(..count)))
        })
    };
    let (one, thousand, most) = (with(1), with(1_000), with(99_999));

    let [hot, cool, amid, crowded] = interleaved([
        ("Choose in one experiment", &mut || one.choose(among(1))),
        ("Choose across 1,000", &mut || thousand.choose(among(1_000))),
        ("Choose in one of 100,000", &mut || most.choose(among(1))),
        ("Choose across 100,000", &mut || most.choose(among(99_999))),
    ]);
    check("One hot experiment over 1,000 cool ones", hot.rate / cool.rate, 1.0..);
    check("One of 100,000 experiments over one alone", amid.rate / hot.rate, 0.8..);
    check("All 100,000 evenly over one alone", crowded.rate / hot.rate, 0.8..);
    check("MB of their scrape", most.scrape() as f64 / 1e6, ..10.0);
    // The last exposures are fitted within half a minute.
    most.idle_cpu(35);
    println!(
        "Idle, they use {:.2}% of a core, and one experiment {:.2}%",
        most.idle_cpu(10) * 100.0,
        one.idle_cpu(10) * 100.0
    );
    println!("They take {:.0} MiB, and {:.1} s to restart", most.memory("VmRSS"), most.restart().1);
}

fn bytes_in(path: &Path) -> u64 {
    let children = std::fs::read_dir(path).into_iter().flatten().flatten();
    children.map(|child| bytes_in(&child.path())).sum::<u64>()
        + path.metadata().map_or(0, |file| file.len())
}

pub fn units() {
    let (mut server, mut restarts) = (Banditd::start(&[]), Vec::new());
    for (millions, more) in [(1, 1_000_000), (10, 8_600_000)] {
        // A restart replays the journal, whose length comes and goes, so it is timed at five points around the mark.
        let (mut times, mut peak) = (Vec::new(), 0.0f64);
        for step in [more - 400_000, 200_000, 200_000, 200_000, 200_000] {
            server.fill(new_units().take(step), drop);
            server.settle();
            peak = peak.max(server.memory("VmHWM"));
            let time;
            (server, time) = server.restart();
            times.push(time);
        }
        check(&format!("Most MiB up to {millions} million units"), peak, ..512.0);
        let size = bytes_in(&server.directory.path().join("store/keyspaces"))
            / (millions * 1_000_000 + 400_000);
        println!("{size} bytes of tables for each unit; restarts took {times:.2?} s");
        restarts.push(median(times));
    }
    check("Restart at 10 million over 1 million", restarts[1] / restarts[0], ..=2.0);
}

pub fn overload() {
    let server = Banditd::start(&[]);
    let usual =
        || Measured::median("With 128 in flight", &[0; 3].map(|_| server.choose(new_units())));
    let before = usual();
    let flood = Load {
        connections: 64,
        in_flight: 1_000,
        time: std::time::Duration::from_secs(10),
        ..server.load("DecisionService/Choose")
    };
    let flood = Measured::median(
        "With 64,000 in flight",
        &[flood.run(new_units().map(|request| request.encode_to_vec()), is_sampled)],
    );
    check("Served in overload over the usual rate", flood.rate / before.rate, 0.7..);
    check("Most MiB", server.memory("VmHWM"), ..512.0);
    server.settle();
    check("Rate afterwards over before", usual().rate / before.rate, 0.8..);
}

pub fn newsroom() {
    let run = |stories: usize| {
        let (server, name) = (Banditd::start(&[]), |n: usize| {
            VARIANTS.get(n).map_or(format!("story-{n}"), |&id| id.into())
        });
        for n in VARIANTS.len()..stories {
            server.call(
                "ExperimentService/AddVariant",
                json!({ "experimentId": "e", "variant": { "id": name(n) } }),
            );
            if let Some(oldest) = n.checked_sub(30) {
                server.call(
                    "ExperimentService/RetireVariant",
                    json!({ "experimentId": "e", "variantId": name(oldest) }),
                );
            }
            let choices = server.call(
                "DecisionService/BatchChoose",
                json!({ "requests": vec![json!({ "experimentId": "e" }); 100] }),
            );
            let rewards = [0, 1, 2]
                .map(|i| json!({ "decisionId": choices["results"][i]["choice"]["decisionId"] }));
            server.call("DecisionService/BatchReward", json!({ "requests": rewards }));
        }
        server
    };
    let (young, old) = (run(100), run(10_000));
    let [early, late] = interleaved([
        ("Choose among 30 after 100 variants", &mut || young.choose(nameless())),
        ("Choose among 30 after 10,000 variants", &mut || old.choose(nameless())),
    ]);
    check("CPU for each choice, late over early", late.cpu / early.cpu, ..=1.2);
}
