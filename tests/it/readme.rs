//! Runs the lines of the README's quick start, with the binary under test and a port of its own.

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
    shell(&lines.iter().filter(is_wanted).cloned().collect::<Vec<_>>().join("\n"))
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
