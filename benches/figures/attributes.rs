//! How well attributes are learned, beside Vowpal Wabbit, and what they cost.

use banditd::proto;
use serde_json::json;

use crate::figure::{check, python};
use crate::load::interleaved;
use crate::regret::{file, play};
use crate::server::{Banditd, choice_in, nameless};

const WORLDS: [&str; 6] = ["one", "pair", "several", "many-values", "levels", "none"];

pub fn learning() {
    let one = play(&file("attributes-one"), 100).banditd;
    check("Share of the last third who get their best variant", one.late_best_share, 0.95..);
    println!("The attribute is named in {:.2} of runs", one.attribute_named_share.unwrap());
    let text = file("attributes-none");
    let [noise, plain] =
        [&text, text.split("[[attributes]]").next().unwrap()].map(|text| play(text, 200).banditd);
    check("Regret with ten meaningless attributes over none", noise.regret / plain.regret, ..=1.25);
    check("Share of runs that name one", noise.attribute_named_share.unwrap(), ..=0.1);
}

pub fn against_vowpal_wabbit() {
    let ratios = WORLDS.map(|name| {
        let name = format!("attributes-{name}");
        let ours = play(&file(&name), 40).banditd.regret;
        let theirs = python(
            "vowpal.py",
            &[&format!("{}/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR"))],
        );
        let (regret, setting) = (theirs["regret"].as_f64().unwrap(), &theirs["setting"]);
        check(&format!("{name}: {ours:.0} over {regret:.0} with {setting}"), ours / regret, ..=1.2);
        ours / regret
    });
    check("Geometric mean", ratios.iter().product::<f64>().powf(1.0 / ratios.len() as f64), ..=0.7);
}

pub fn cost() {
    let names: Vec<String> = (0..8).map(|n| format!("attribute{n}")).collect();
    let (plain, personal) = (Banditd::start(&[]), Banditd::with(json!({ "attributes": names })));
    let values =
        |(name, count): (&String, u32)| (name.clone(), rand::random_range(..count).to_string());
    let person = || proto::ChooseRequest {
        attributes: names
            .iter()
            .zip([2, 2, 3, 3, 4, 5, 8, 20])
            .map(values)
            .map(Into::into)
            .collect(),
        ..choice_in("e")
    };
    // Made beforehand, so that the load generator is not what is measured.
    let people: Vec<_> = std::iter::repeat_with(person)
        .take(50_000)
        .map(|request| prost::Message::encode_to_vec(&request))
        .collect();
    let [plain, personal] = interleaved([
        ("Choose", &mut || plain.settled(plain.choose(nameless()))),
        ("Choose with eight attributes", &mut || {
            personal.settled(
                personal
                    .load("DecisionService/Choose")
                    .run(people.iter().cycle().cloned(), crate::server::is_sampled),
            )
        }),
    ]);
    check("With eight attributes over none", personal.rate / plain.rate, 0.7..);
}
