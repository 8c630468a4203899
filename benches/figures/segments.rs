//! One experiment with 100,000 segments, and with as many as the limit allows.

use std::time::Duration;

use banditd::proto;
use prost::Message;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use crate::figure::{check, median, seconds};
use crate::load::interleaved;
use crate::server::{Banditd, VARIANTS, choice_in, nameless};

fn path(page: usize) -> Vec<String> {
    vec![format!("group-{}", page % 500), format!("page-{page}")]
}

pub fn visit(page: usize) -> proto::ChooseRequest {
    proto::ChooseRequest { segment: path(page), ..choice_in("e") }
}

pub fn import(server: &Banditd, segments: usize) {
    let (mut rng, pages) = (SmallRng::seed_from_u64(1), (0..segments - 500).collect::<Vec<_>>());
    let import = |pages: &[usize]| {
        let mut row = |page: usize, k: usize| {
            let rate = 0.02 + 0.004 * ((page % 7) + (page % 500 + k) % 4) as f64;
            let conversion_count = rng.sample(rand_distr::Binomial::new(50, rate).unwrap()) as i64;
            proto::CountRow {
                variant_id: VARIANTS[k].into(),
                segment: path(page),
                exposure_count: 50,
                conversion_count,
                ..Default::default()
            }
        };
        let rows = (0..4 * pages.len()).map(|i| row(pages[i / 4], i % 4)).collect();
        proto::ImportCountsRequest {
            experiment_id: "e".into(),
            import_id: pages[0].to_string(),
            rows,
            ..Default::default()
        }
        .encode_to_vec()
    };
    assert_eq!(
        server
            .load("ExperimentService/ImportCounts")
            .filling(1)
            .run(pages.chunks(400).map(import), |_| 1)
            .failed,
        0
    );
}

/// A server whose `segments`, with their 500 groups, have all seen four variants, and its MiB for
/// them, its seconds to restart, which includes fitting them all, and its seconds for a report.
fn filled(segments: usize) -> (Banditd, [f64; 3]) {
    let server = Banditd::start(&[]);
    let empty = server.memory("VmRSS");
    import(&server, segments);
    server.idle_cpu(10);
    server.settle();
    let peak = server.memory("VmHWM") - empty;
    let (mut server, mut restarts, mut reports) = (server, Vec::new(), Vec::new());
    for _ in 0..3 {
        let time;
        (server, time) = server.restart();
        restarts.push(time);
        reports.push(seconds(|| drop(server.report("e"))));
    }
    let (restart, report) = (median(restarts), median(reports));
    server.idle_cpu(10);
    let memory = server.memory("VmRSS") - empty;
    println!(
        "{segments} segments: {memory:.0} MiB ({peak:.0} at most while importing), {restart:.2} s to restart, {report:.2} s to report"
    );
    (server, [memory, restart, report])
}

pub fn measure() {
    let ((server, small), plain) = (filled(100_000), Banditd::start(&[]));
    check("KiB for each segment", small[0] * 1024.0 / 1e5, ..=1.0);
    let visits = || std::iter::repeat_with(|| visit(rand::random_range(..99_500usize)));
    let [without, with] = interleaved([
        ("Choose without segments", &mut || plain.choose(nameless())),
        ("Choose across 100,000 segments", &mut || {
            let measured = server.choose(visits());
            server.settle();
            measured
        }),
    ]);
    check("With segments over without", with.rate / without.rate, 0.8..);
    // Long enough to take in the fits, checkpoints and merging of periods that the choices cause.
    let time = Duration::from_secs(20);
    let [without, with] = interleaved([
        ("For 20 s without segments", &mut || plain.choose_for(time, nameless())),
        ("For 20 s across 100,000 segments", &mut || {
            let measured = server.choose_for(time, visits());
            server.settle();
            measured
        }),
    ]);
    check("With segments over without, for 20 s", with.rate / without.rate, 0.8..);
    println!(
        "A scrape is {} bytes with segments, and {} without; they differ by the methods called",
        server.scrape(),
        plain.scrape()
    );
    drop((server, plain));

    let (server, large) = filled(1_000_000);
    for (i, what) in ["Memory", "Restart", "Report"].iter().enumerate() {
        check(&format!("{what} at a million over 100,000"), large[i] / small[i], ..=12.0);
    }
    let children = || {
        server
            .call("ExperimentService/ListSegments", json!({ "experimentId": "e", "pageSize": 500 }))
            ["segments"]
            .as_array()
            .unwrap()
            .iter()
            .map(|group| group["childCount"].as_str().unwrap().parse::<f64>().unwrap())
            .sum::<f64>()
    };
    let (before, mut served) = (children(), 0.0);
    server.fill((2_000_000..2_500_000).map(visit), |_| served += 1.0);
    check("Share of 500,000 visitors to made-up segments who were served", served / 5e5, 1.0..);
    check("Segments that they added", children() - before, ..=0.0);
}
