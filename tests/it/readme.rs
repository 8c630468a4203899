//! Runs the lines of the README's quick start, with the binary under test and a port of its own.

use std::path::Path;
use std::process::Command;

use crate::harness::*;

/// The output of the quick start's lines that call `program`, after those that call `banditd`.
fn run(program: &str) -> String {
    let readme = include_str!("../../README.md");
    let start = readme.split("\n## ").find(|section| section.starts_with("Quick start")).unwrap();
    let blocks = start
        .split("```sh\n")
        .skip(1)
        .map(|rest| rest.split("```").next().unwrap().replace("\\\n", ""));
    let lines: Vec<String> =
        blocks.flat_map(|block| block.lines().map(String::from).collect::<Vec<_>>()).collect();
    assert!(lines.iter().any(|line| line.ends_with("banditd serve")));
    let is_wanted = |line: &&String| {
        ["banditd ", "AUTH=", "BO=", program].iter().any(|start| line.starts_with(start))
            && !line.ends_with("serve")
    };

    let directory = tempfile::tempdir().unwrap();
    let server = Process::spawn(&mut Process::command("", directory.path(), ""));
    let script = lines.iter().filter(is_wanted).cloned().collect::<Vec<_>>().join("\n");
    let folder = Path::new(env!("CARGO_BIN_EXE_banditd")).parent().unwrap().display();
    let mut shell = Command::new("sh");
    shell.args(["-ec", &script.replace("localhost:7400", &server.url.replace("http://", ""))]);
    shell.env("PATH", format!("{folder}:{}", std::env::var("PATH").unwrap()));
    let output = shell
        .env("BANDITD_DATA_DIR", directory.path())
        .env("BANDITD_SERVER", &server.url)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[test]
fn the_command_line_gets_from_a_choice_to_a_report() {
    let output = run("banditd ");
    assert!(
        ["sampled", "recorded", "Not enough data"].iter().all(|said| output.contains(said)),
        "{output}"
    );
}

#[test]
#[ignore = "needs curl and grpcurl"]
fn so_do_curl_and_grpcurl() {
    for output in ["curl ", "grpcurl "].map(run) {
        assert!(
            ["REASON_SAMPLED", "OUTCOME_RECORDED", "winProbability"]
                .iter()
                .all(|said| output.contains(said)),
            "{output}"
        );
    }
}
