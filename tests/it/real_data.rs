//! Public data sets, which are not in this repository. `docs/architecture.md` says which.

use crate::harness::*;

fn path(name: &str) -> String {
    format!(
        "{}/{name}.csv",
        std::env::var("BANDITD_TEST_DATA").expect("BANDITD_TEST_DATA names the folder")
    )
}

/// Each row's pooled rate, and the numbers in the row.
fn pooled(name: &str, flags: &str) -> Vec<(f64, Vec<f64>)> {
    let result = banditd(&format!("bids {} {flags} --json", path(name))).json();
    let text = std::fs::read_to_string(path(name)).unwrap();
    let numbers = |line: &str| line.split(',').filter_map(|cell| cell.parse().ok()).collect();
    assert_eq!(items(&result["keywords"]).len(), text.lines().count() - 1);
    items(&result["keywords"])
        .iter()
        .zip(text.lines().skip(1))
        .map(|(row, line)| (number(&row["rate"]), numbers(line)))
        .collect()
}

#[test]
#[ignore = "needs the data in BANDITD_TEST_DATA"]
fn the_last_rat_study_is_drawn_towards_the_others() {
    assert_near(
        &json!(pooled("rat-tumours", "--trials rats --successes tumours")[70].0),
        0.211,
        0.01,
    );
}

#[test]
#[ignore = "needs the data in BANDITD_TEST_DATA"]
fn pooled_batting_averages_predict_later_ones() {
    let early = pooled("efron-morris", "--trials at_bats --successes hits");
    let error = |guess: fn(&(f64, Vec<f64>)) -> f64| {
        early.iter().map(|row| (guess(row) - row.1[2]).powi(2)).sum::<f64>()
    };
    let ratio = error(|row| row.0) / error(|row| row.1[1] / row.1[0]);

    let season = pooled("batting", "--trials at_bats --successes hits --levels position");
    let squares: f64 =
        season.iter().map(|(rate, row)| row[2] * (rate - row[3] / row[2]).powi(2)).sum();
    let rmse = (squares / season.iter().map(|(_, row)| row[2]).sum::<f64>()).sqrt();
    println!("Efron and Morris: {ratio:.3} of the raw error; 2019: RMSE {rmse:.4}");
    assert!(ratio <= 0.4 && rmse <= 0.036);
}

#[test]
#[ignore = "needs the data in BANDITD_TEST_DATA"]
fn real_headline_tests_lose_half_as_much_through_a_live_server() {
    let site = Site::new();
    let policies =
        &site.cli(&format!("replay {} --limit 200 --json", path("upworthy"))).json()["policies"];
    assert!(number(&policies["banditd"]["regret"]) <= 0.55 * number(&policies["even"]["regret"]));
    let listed = site.cli("list --json").json();
    assert_eq!(listed["totalSize"], "200");
    for experiment in items(&listed["experiments"]) {
        assert!(site.cli(&format!("report {}", text(&experiment["id"]))).ok().contains("Regret"));
    }
}
