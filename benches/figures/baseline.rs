//! This build against another binary of banditd, which `BANDITD_BASELINE` names.

use banditd::proto;
use prost::Message;

use crate::figure::check;
use crate::load::{Measured, interleaved};
use crate::server::{Banditd, choice_in, nameless, new_units, sampled};

type Work = fn(&Banditd) -> Measured;

const WORKS: [(&str, Work); 5] = [
    ("Choose", |server| server.choose(nameless())),
    ("Choose for a new unit", |server| server.choose(new_units())),
    ("BatchChoose", |server| {
        let batch = proto::BatchChooseRequest { requests: nameless().take(100).collect() };
        let batches = std::iter::repeat(batch.encode_to_vec());
        server.load("DecisionService/BatchChoose").run(batches, |answer| sampled(answer).count())
    }),
    ("Reward", |server| {
        let mut ids = Vec::new();
        server.fill(nameless().take(300_000), |choice| ids.push(choice.decision_id));
        server.reward(ids)
    }),
    ("Choose across 1,000 segments", |server| {
        let segment = || vec![rand::random_range(0..1_000).to_string()];
        server.choose(std::iter::repeat_with(|| proto::ChooseRequest {
            segment: segment(),
            ..choice_in("e")
        }))
    }),
];

pub fn compare() {
    let Ok(baseline) = std::env::var("BANDITD_BASELINE") else {
        return println!("Skipped, since BANDITD_BASELINE names no binary to compare with.");
    };
    for (what, work) in WORKS {
        let (old, new) = (Banditd::of(baseline.clone(), &[]), Banditd::start(&[]));
        // They share a core, so each finishes its background work before the other starts.
        let run = |server: &Banditd| {
            let measured = work(server);
            server.settle();
            measured
        };
        let [old, new] =
            interleaved([("Baseline", &mut || run(&old)), ("This build", &mut || run(&new))]);
        check(&format!("{what} over the baseline"), new.rate / old.rate, 0.9..);
    }
}
