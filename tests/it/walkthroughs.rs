//! Runs the walkthroughs in `docs/`: every `sh` block in order, in one shell. A `text` block after
//! one shows its output, with `...` for what is left out.

use crate::harness::*;

const END_OF_BLOCK: &str = "end-of-block";

fn squeezed(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn follow(page: &str) {
    let blocks: Vec<&str> = page.split("```").skip(1).step_by(2).collect();
    let (mut script, mut shown) = (String::new(), Vec::new());
    for (i, block) in blocks.iter().enumerate() {
        if let Some(commands) = block.strip_prefix("sh\n") {
            script += &format!("{}\necho {END_OF_BLOCK}\n", commands.replace("banditd serve", ""));
            shown.push(blocks.get(i + 1).and_then(|next| next.strip_prefix("text\n")));
        }
    }
    assert!(shown.iter().flatten().count() >= 4);
    for (output, shown) in shell(&script).split(END_OF_BLOCK).map(squeezed).zip(shown) {
        let mut rest = output.as_str();
        for piece in
            shown.unwrap_or_default().lines().flat_map(|line| line.split("...")).map(squeezed)
        {
            rest = rest
                .split_once(&piece)
                .unwrap_or_else(|| panic!("{piece:?} is not in {output:?}"))
                .1;
        }
    }
}

#[test]
fn a_first_ab_test_goes_as_the_manual_says() {
    follow(include_str!("../../docs/first-ab-test.md"));
}

#[test]
fn working_as_a_team_goes_as_the_manual_says() {
    follow(include_str!("../../docs/teams.md"));
}

#[test]
fn splitting_traffic_goes_as_the_manual_says() {
    follow(include_str!("../../docs/allocation.md"));
}

#[test]
fn a_first_bandit_goes_as_the_manual_says() {
    follow(include_str!("../../docs/first-bandit.md"));
}

#[test]
fn metrics_guardrails_and_refunds_go_as_the_manual_says() {
    follow(include_str!("../../docs/metrics.md"));
}

#[test]
fn events_go_as_the_manual_says() {
    follow(include_str!("../../docs/events.md"));
}

#[test]
fn ranking_goes_as_the_manual_says() {
    follow(include_str!("../../docs/ranking.md"));
}

#[test]
fn attributes_go_as_the_manual_says() {
    follow(include_str!("../../docs/attributes.md"));
}
