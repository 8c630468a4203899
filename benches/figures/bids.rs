//! `banditd bids` on large accounts, and beside NUTS.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::process::Command;
use std::time::Duration;

use banditd::bids::{Account, Columns};
use tempfile::NamedTempFile;

use crate::accounts;
use crate::figure::{check, median, python, seconds};
use crate::process::mebibytes;
use crate::server::binary;

/// The command's JSON for a simulated report, its seconds, and its most MiB.
fn bids(binary: &str, keywords: usize) -> (NamedTempFile, f64, f64) {
    let (account, _) = accounts::simulated(keywords, 0.03, 1);
    let [report, output] = [0, 1].map(|_| NamedTempFile::new().unwrap());
    let mut rows = BufWriter::new(&report);
    writeln!(rows, "Campaign,Ad group,Keyword,Clicks,Conversions").unwrap();
    for k in &account.keywords {
        writeln!(
            rows,
            "{},{},{},{}",
            account.groups[k.group].join(","),
            k.text,
            k.clicks,
            k.conversions
        )
        .unwrap();
    }
    rows.flush().unwrap();
    let mut command = Command::new(binary);
    command
        .arg("bids")
        .arg(report.path())
        .args(["--target-cpa", "10", "--json"])
        .stdout(File::create(&output).unwrap())
        .stderr(std::process::Stdio::null());
    let mut memory = 0.0;
    let time = seconds(|| {
        let mut child = command.spawn().unwrap();
        while let Some(peak) = mebibytes(child.id(), "VmHWM") {
            memory = peak;
            std::thread::sleep(Duration::from_millis(2));
        }
        assert!(child.wait().unwrap().success());
    });
    println!("{keywords} keywords: {time:.2} s, {memory:.0} MiB");
    (output, time, memory)
}

pub fn scaling() {
    let runs = [5_000, 50_000, 100_000, 1_000_000].map(|keywords| bids(&binary(), keywords));
    for pair in runs.chunks(2) {
        check("Time for ten times the keywords", pair[1].1 / pair[0].1, ..=12.0);
        check("Memory for ten times the keywords", pair[1].2 / pair[0].2, ..=12.0);
    }
    check("MiB for a million", runs[3].2, ..=1024.0);
}

/// Reading takes one thread, so its time is CPU time.
fn reading(start: &str) -> f64 {
    let (report, path) = NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap().into_parts();
    let mut rows = BufWriter::new(report);
    writeln!(rows, "{start}Tag;Keyword-Status;Keyword;Keyword-Option;Kampagne;Anzeigengruppe;Max. CPC;Impr.;Klicks;Conversions;Kosten").unwrap();
    for n in 0..1_000_000 {
        let (keyword, clicks) = (n % 100_000, n % 23);
        let (campaign, group) = (keyword / 250, keyword / 12);
        writeln!(rows, "2026-03-{:02};Aktiviert;größere zelte {keyword};Genau passend;Kampagne {campaign};Gruppe {group};0,45;1.200;{clicks};0,25;9,10", 1 + n / 100_000).unwrap();
    }
    drop(rows);
    let read = || {
        drop(
            Account::read(&banditd::bids::read_table(&path, None).unwrap(), &Columns::default())
                .unwrap(),
        )
    };
    let size = path.metadata().unwrap().len() as f64 / 1e8;
    median((0..3).map(|_| seconds(read))) / size
}

pub fn speed() {
    check("Seconds for each 100 MB of a million German rows", reading("\u{feff}"), ..=2.0);
    check(
        "The same without a byte order mark, so that the encoding is guessed",
        reading(""),
        ..=2.0,
    );
    if let Ok(baseline) = std::env::var("BANDITD_BASELINE") {
        check(
            "Time for 100,000 keywords over the baseline",
            median((0..5).map(|_| bids(&binary(), 100_000).1 / bids(&baseline, 100_000).1)),
            ..=0.5,
        );
    }
}

pub fn against_nuts() {
    let (output, time, _) = bids(&binary(), 5_000);
    let ours: serde_json::Value = serde_json::from_slice(&std::fs::read(&output).unwrap()).unwrap();
    let theirs = python("nuts.py", &[output.path().to_str().unwrap()]);
    let error = |i: usize| {
        (ours["keywords"][i]["rate"].as_f64().unwrap() / theirs["rates"][i].as_f64().unwrap() - 1.0)
            .abs()
    };
    check(
        &format!("Faster than {:.0} s of NUTS", theirs["seconds"].as_f64().unwrap()),
        theirs["seconds"].as_f64().unwrap() / time,
        100.0..,
    );
    check(
        "Share of means within 5%",
        (0..5_000).filter(|&i| error(i) <= 0.05).count() as f64 / 5e3,
        0.99..,
    );
    println!("The largest difference is {:.1}%", 100.0 * (0..5_000).map(error).fold(0.0, f64::max));
}
