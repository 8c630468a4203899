//! The other features, through the interfaces that users call.

use std::fmt::Write;

use serde_json::json;

use crate::figure::{check, median, output_of, python, seconds};
use crate::server::{Banditd, VARIANTS, new_units};
use crate::wire::KEY;

/// The seconds that each feature takes. A server of `size` 1 has 100 experiments, and one of those has
/// 50,000 visitors with their events, in 1,000 segments.
fn times(size: usize) -> Vec<(&'static str, f64)> {
    let server = Banditd::with(json!({ "eventRetention": "86400s" }));
    (1..100 * size).for_each(|n| server.create(&format!("experiment-{n}"), &VARIANTS));
    let visits =
        new_units().zip(0..50_000 * size).map(|(request, n)| banditd::proto::ChooseRequest {
            segment: vec![format!("group-{}", n % 25), format!("page-{}", n % (1_000 * size))],
            ..request
        });
    let mut ids = Vec::new();
    server.fill(visits, |choice| ids.extend(rand::random_bool(0.05).then_some(choice.decision_id)));
    server.reward(ids);
    server.call("DecisionService/Choose", json!({ "experimentId": "e", "unitId": "known" }));
    server.settle();

    let path = |name: &str| server.directory.path().join(name).display().to_string();
    let mut counts = "variant,segment,exposures,conversions\n".to_owned();
    (0..10_000 * size).for_each(|n| {
        writeln!(counts, "{},page-{},{},{}", VARIANTS[n % 4], n / 4, 100 + n % 13, n % 7).unwrap()
    });
    std::fs::write(path("counts.csv"), counts).unwrap();
    let (agent, url) = (
        ureq::Agent::from(ureq::Agent::config_builder().proxy(None).max_redirects(0).build()),
        format!("http://127.0.0.1:{}", server.port),
    );
    let signed_in = agent.post(format!("{url}/sign-in")).send_form([("key", KEY)]).unwrap();
    let cookie = signed_in.headers()["set-cookie"].to_str().unwrap().split(';').next().unwrap();
    let page = |path: &str| {
        drop(
            agent
                .get(format!("{url}{path}"))
                .header("cookie", cookie)
                .call()
                .unwrap()
                .body_mut()
                .read_to_vec()
                .unwrap(),
        )
    };

    let often = |work: &dyn Fn()| median((0..5).map(|_| seconds(work)));
    let command = |arguments: &[&str]| seconds(|| server.command(arguments));
    vec![
        ("Starting a command", often(&|| server.command(&["compare", "A=50/1000", "B=60/1000"]))),
        ("banditd list", often(&|| server.command(&["list"]))),
        ("banditd report", often(&|| server.command(&["report", "e"]))),
        ("banditd lookup", often(&|| server.command(&["lookup", "known"]))),
        ("The dashboard's list", often(&|| page("/"))),
        ("An experiment's page", often(&|| page("/experiment?id=e"))),
        ("A scrape", often(&|| _ = server.scrape())),
        ("banditd events", command(&["events", "e", "--out", &path("events.parquet")])),
        ("banditd evaluate", command(&["evaluate", &path("events.parquet")])),
        ("banditd export", command(&["export", "e"])),
        ("banditd import", command(&["import", "experiment-1", &path("counts.csv")])),
        ("banditd backup", command(&["backup", &path("backup")])),
        ("banditd restore", {
            let empty = Banditd::empty();
            seconds(|| empty.command(&["restore", &path("backup")]))
        }),
    ]
}

pub fn scaling() {
    for ((what, small), (_, large)) in times(1).into_iter().zip(times(10)) {
        check(
            &format!(
                "{what}, {:.0} ms and {:.0} ms at ten times the size",
                small * 1e3,
                large * 1e3
            ),
            large / small,
            ..=15.0,
        );
    }
}

/// Each client makes a choice for a new visitor and counts its exposure.
pub fn clients() {
    let server = Banditd::start(&[]);
    let arguments = [&format!("http://127.0.0.1:{}", server.port), KEY];
    for (client, rates) in [
        ("Node", output_of("node", "client.js", &arguments)),
        ("Python", python("client.py", &arguments)),
    ] {
        let [alone, together] = [0, 1].map(|i| rates[i].as_f64().unwrap());
        check(
            &format!(
                "{client}: {together:.0} a second with 200 at once, over {alone:.0} one at a time"
            ),
            together / alone,
            5.0..,
        );
    }
}
