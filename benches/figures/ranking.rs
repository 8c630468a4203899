//! How well a front page is ranked, and what that costs.

use std::ops::Range;

use banditd::proto;
use banditd::simulate::Policies;
use prost::Message;
use serde_json::json;

use crate::figure::check;
use crate::load::{Measured, interleaved};
use crate::regret::{file, show};
use crate::server::{Banditd, nameless};

pub fn learning() {
    let Policies { banditd, textbook, .. } = show("front-page", &file("front-page"), 40);
    check("  over the textbook", banditd.regret / textbook.regret, ..=0.5);
    for (ratio, slot) in banditd.rate_ratios.into_iter().zip(1..) {
        check(&format!("  reported over true rates in slot {slot}"), ratio, 0.95..=1.05);
    }
    show("with a third of the traffic", &file("front-page").replace("= 3000", "= 1000"), 40);
}

fn top_five(stories: Range<usize>) -> Vec<u8> {
    let candidates = stories.map(|n| format!("story-{n}")).collect();
    proto::RankRequest { experiment_id: "e".into(), count: 5, candidates, ..Default::default() }
        .encode_to_vec()
}

fn is_full(answer: &[u8]) -> usize {
    (proto::RankResponse::decode(answer).unwrap().items.len() == 5).into()
}

/// A server that has seen this many stories come and go, and a load of the last 30.
fn newsroom(stories: usize) -> (Banditd, impl Fn(&Banditd) -> Measured) {
    let server = Banditd::with(json!({ "openVariants": {} }));
    let offers = (0..stories).step_by(30).map(|first| top_five(first..first + 30));
    let load =
        crate::load::Load { connections: 1, ..server.load("DecisionService/Rank").filling(1) };
    assert_eq!(load.run(offers, is_full).failed, 0);
    server.settle();
    let request = top_five(stories - 30..stories);
    (server, move |server: &Banditd| {
        server.settled(
            server.load("DecisionService/Rank").run(std::iter::repeat(request.clone()), is_full),
        )
    })
}

pub fn cost() {
    let (plain, (new, rank_new)) = (Banditd::start(&[]), newsroom(30));
    let ((young, rank_young), (old, rank_old)) = (newsroom(10_020), newsroom(100_020));
    check(
        "Memory after 100,000 stories over 10,000",
        old.memory("VmRSS") / young.memory("VmRSS"),
        ..=1.2,
    );
    let [choose, rank, early, late] = interleaved([
        ("Choose", &mut || plain.settled(plain.choose(nameless()))),
        ("Rank 5 of 30", &mut || rank_new(&new)),
        ("The same after 10,000 stories", &mut || rank_young(&young)),
        ("The same after 100,000 stories", &mut || rank_old(&old)),
    ]);
    check("Rank over Choose", rank.rate / choose.rate, 0.5..);
    check("CPU for each call after 100,000 over 10,000", late.cpu / early.cpu, ..=1.2);
    println!("  and over a new experiment: {:.3}", late.cpu / rank.cpu);
}
