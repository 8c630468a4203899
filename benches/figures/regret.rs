//! How well banditd learns: in the simulator, on past tests, and on a live server.

use banditd::simulate::{Policies, Scenario, Score};
use serde_json::{Value, json};

use crate::figure::check;
use crate::server::{Banditd, choice_in};

pub fn file(name: &str) -> String {
    std::fs::read_to_string(format!("{}/scenarios/{name}.toml", env!("CARGO_MANIFEST_DIR")))
        .unwrap()
}

pub fn play(text: &str, runs: usize) -> Policies<Score> {
    Scenario::parse(text).unwrap().simulate(runs, 1, || ()).unwrap().policies
}

pub fn show(name: &str, text: &str, runs: usize) -> Policies<Score> {
    let policies = play(text, runs);
    let cell = |(name, score): (&str, &Score)| {
        format!("{name} {:.1} ({:.0}% sure)", score.regret, score.confident_share * 100.0)
    };
    println!("{name}: {}", policies.named().map(cell).join(", "));
    policies
}

/// Fourteen days of `visitors` at these rates.
pub fn world(visitors: f64, rates: &[f64], top: &str) -> String {
    let variants: String = rates
        .iter()
        .enumerate()
        .map(|(k, rate)| format!("[[variants]]\nid = 'v{k}'\nrate = {rate}\n"))
        .collect();
    format!(
        "days = 14\nvisitors_per_hour = {}\nrefresh_minutes = 60\n{top}\n{variants}",
        visitors / 336.0
    )
}

const USUAL: [f64; 3] = [0.04, 0.045, 0.05];

fn reported(score: &Score) -> [(&str, f64); 2] {
    [("expected", score.reported_regret.unwrap()), ("debiased", score.debiased_regret.unwrap())]
}

/// How near the truth the reported regret is, as variants go from equal to far apart.
pub fn estimates() {
    let row = |name: &str, text: &str| {
        let score = play(text, 200).banditd;
        let (figures, held) = (reported(&score), score.regret_coverage.unwrap());
        println!("{name}: true {:.1}, {figures:.1?}, in the interval {held:.3}", score.regret);
    };
    for name in ["delay-best-joins", "sale-worse-joins", "slump-best-joins"] {
        row(name, &file(name));
        let mut apart: toml::Table = file(name).parse().unwrap();
        let rate = &mut apart["variants"][1]["rate"];
        *rate = (0.9 * rate.as_float().unwrap()).into();
        row("  with the second variant 10% below the first", &apart.to_string());
    }
    for gap in [0.0, 0.02, 0.05, 0.1, 0.2] {
        row(&format!("A gap of {gap}"), &world(67_200.0, &[0.05, 0.05 * (1.0 - gap)], ""));
    }
}

pub fn scenarios() {
    for (name, runs, most) in [
        ("steady", 2_000, 0.9),
        ("delay", 400, 0.75),
        ("delay-best-joins", 2_000, 0.25),
        ("sale-worse-joins", 2_000, 0.08),
        ("slump-best-joins", 2_000, 0.25),
        ("winner-flips", 400, 0.75),
        ("late-swap", 200, 0.7),
    ] {
        let Policies { banditd, textbook, .. } = show(name, &file(name), runs);
        check("  over the textbook", banditd.regret / textbook.regret, ..=most);
        if name.ends_with("joins") {
            for (what, figure) in reported(&banditd) {
                check(&format!("  {what} over true"), figure / banditd.regret, 0.65..=1.35);
            }
        }
        if !["winner-flips", "late-swap"].contains(&name) {
            check(
                "  intervals that hold the regret",
                banditd.regret_coverage.unwrap(),
                0.92..=0.98,
            );
            check("  intervals that hold the lift", banditd.lift_coverage.unwrap(), 0.92..=0.98);
        }
    }
    let Policies { banditd, even, .. } = show("revenue", &file("revenue"), 400);
    check("  over an even split", banditd.regret / even.regret, ..=0.25);
}

pub fn growth() {
    let regrets = [(1e5, 200), (1e6, 200), (1e7, 30)].map(|(visitors, runs)| {
        let Policies { banditd, textbook, .. } =
            show(&format!("{visitors} visitors"), &world(visitors, &USUAL, ""), runs);
        println!("  worst run {:.0}, against {:.0}", banditd.worst_regret, textbook.worst_regret);
        check("  over the textbook", banditd.regret / textbook.regret, ..=1.2);
        check(
            "  reported over true",
            banditd.reported_regret.unwrap() / banditd.regret,
            0.75..=1.25,
        );
        [banditd.regret, textbook.regret]
    });
    // Regret in proportion to the square root of the visitors would give 6.8.
    let powers = [0, 1].map(|i| (regrets[2][i] / regrets[0][i]).ln() / (7f64 / 5.0).ln());
    println!("The power of log N that regret grows by, for banditd and the textbook: {powers:.1?}");
}

pub fn worlds() {
    let ladder = |count: u32| {
        (0..count).map(|k| 0.05 - 0.015 * f64::from(k) / f64::from(count - 1)).collect::<Vec<_>>()
    };
    let sale = "[[changes]]\nday = 5\nbaseline = 1.6";
    for (name, visitors, rates) in [
        ("0.2%", 1e6, vec![0.0016, 0.0018, 0.002]),
        ("5%", 67_200.0, USUAL.into()),
        ("60%", 67_200.0, vec![0.56, 0.58, 0.6]),
        ("2 variants", 67_200.0, ladder(2)),
        ("20 variants", 200_000.0, ladder(20)),
    ] {
        show(&format!("{name}, steady"), &world(visitors, &rates, ""), 100);
        show(&format!("{name}, sale"), &world(visitors, &rates, sale), 100);
    }
    show("a million with a daily cycle", &world(1e6, &USUAL, "daily_cycle = 0.3"), 100);
    for top in ["daily_cycle = 0.5", "halving_days = 7"] {
        show(top, &world(67_200.0, &USUAL, top), 100);
        show(&format!("{top}, equal variants"), &world(67_200.0, &[0.05; 3], top), 100);
    }
}

pub fn tails() {
    let Policies { banditd, even, .. } = show("tail-shared", &file("tail-shared"), 5);
    check("  over an even split", banditd.regret / even.regret, ..=0.1);
    let Policies { banditd, even, .. } = show("tail-mixed", &file("tail-mixed"), 5);
    check("  over an even split", banditd.regret / even.regret, ..=0.3);
    check("  intervals that hold the truth", banditd.coverage.unwrap(), 0.92..=0.98);
    let Policies { banditd, textbook, .. } = show("tail-distinct", &file("tail-distinct"), 5);
    check("  over the textbook", banditd.regret / textbook.regret, ..=1.1);
    let Policies { banditd, even, .. } = show(
        "tail-mixed with a sale",
        &(file("tail-mixed") + "\n[[changes]]\nday = 20\nbaseline = 2.0"),
        5,
    );
    check("  over an even split", banditd.regret / even.regret, ..=0.4);
    let three = "[segments]\npages = 3\ngroups = 0\npage_base_sd = 0.5\npage_variant_sd = 0.4";
    let Policies { banditd, textbook, .. } =
        show("three large segments", &world(200_000.0, &[0.04; 3], three), 200);
    check("  over separate bandits", banditd.regret / textbook.regret, ..=1.2);
}

/// 100,000 visitors as fast as the server takes them, with every rate doubled after 40,000.
pub fn live_sale() {
    let server = Banditd::start(&[]);
    let run = |id: String, newcomers: &[&str]| {
        server.create(&id, &["a", "b", "c"]);
        for step in 0..200 {
            for newcomer in newcomers.iter().filter(|_| step == 80) {
                server.call(
                    "ExperimentService/AddVariant",
                    json!({ "experimentId": id, "variant": { "id": newcomer } }),
                );
            }
            let (level, mut rewards) = (if step < 80 { 1.0 } else { 2.0 }, Vec::new());
            server.fill(std::iter::repeat_n(choice_in(&id), 500), |choice| {
                let rate = level
                    * if newcomers.contains(&choice.variant_id.as_str()) { 0.04 } else { 0.05 };
                rewards.extend(
                    rand::random_bool(rate).then(|| json!({ "decisionId": choice.decision_id })),
                );
            });
            server.call("DecisionService/BatchReward", json!({ "requests": rewards }));
        }
        server.report(&id)
    };
    let is_sure = |report: &Value| {
        report["variants"]
            .as_array()
            .unwrap()
            .iter()
            .any(|v| v["winProbability"].as_f64() > Some(0.95))
    };
    let mut sure = 0;
    let time = crate::figure::seconds(|| {
        sure = (0..100).map(|n| run(format!("same-{n}"), &[])).filter(is_sure).count()
    });
    check(
        &format!("Share of 100 runs of {:.1} s that end sure", time / 100.0),
        sure as f64 / 100.0,
        ..=0.1,
    );
    for newcomers in [&["x"][..], &["x", "y"]] {
        let leads =
            |report: &Value| newcomers.contains(&report["verdict"]["leader"].as_str().unwrap());
        let led = (0..30)
            .map(|n| run(format!("joined-{}-{n}", newcomers.len()), newcomers))
            .filter(leads)
            .count();
        check(
            &format!("Runs of 30 that one of {} worse newcomers leads", newcomers.len()),
            led as f64,
            ..=0.0,
        );
    }
}

pub fn headlines() {
    let file = format!(
        "{}/upworthy.csv",
        std::env::var("BANDITD_TEST_DATA").expect("BANDITD_TEST_DATA names the folder")
    );
    let mut replay = std::process::Command::new(env!("CARGO_BIN_EXE_banditd"));
    let output = replay.args(["replay", &file, "--json"]).output().unwrap();
    let result: Value = serde_json::from_slice(&output.stdout).unwrap();
    let regrets = ["banditd", "textbook", "even", "testThenShip"]
        .map(|name| result["policies"][name]["regret"].as_f64().unwrap());
    check(&format!("Regrets {regrets:.0?}; over the textbook"), regrets[0] / regrets[1], ..=0.9);
}
