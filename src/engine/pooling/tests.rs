//! A tree so large that fitting all of it takes seconds, by the cost that its ledger is told.

use std::sync::Arc;
use std::time::Duration;

use crate::engine::ledger::Ledger;
use crate::experiment::{
    Analysis, Census, Count, Draft, Experiment, Fits, History, Period, Segment, Span, Tally,
    Timestamp, Uid, VariantDraft, VariantNo,
};

const START: Timestamp = Timestamp(1_000_000);

/// Forty groups of twenty pages, most of which prefer the first variant a little.
fn fitted() -> Ledger {
    let draft = "[experiment]\nid = 'e'\n[[variants]]\nid = 'a'\n[[variants]]\nid = 'b'";
    let experiment = Experiment::new(Draft::from_toml(draft).unwrap(), Uid(0), START).unwrap();
    let mut ledger = Ledger::new(Arc::new(experiment), History::default(), Default::default());
    for page in 0..800 {
        let (group, base) = (page % 40, 20 + page % 4 * 10 + page % 7 * 3);
        let counts = [(base + group % 5 * 4, 1_000), (base, 1_000)];
        let path = [&format!("g{group}"), &page.to_string(), "mobile"];
        add(&mut ledger, &path[..if group < 30 { 2 } else { 3 }], Period::UNDATED, &counts);
    }
    assert_eq!(turn(&mut ledger, START), Some("whole"));
    ledger
}

fn add(ledger: &mut Ledger, path: &[&str], period: Timestamp, counts: &[(u64, u64)]) {
    let count = |(&(conversions, exposures), variant)| Count {
        period,
        time: START,
        variant: VariantNo(variant),
        segment: Segment::parse(path).unwrap(),
        tally: Tally::of(conversions, exposures),
    };
    ledger.add(counts.iter().zip(0..).map(count).collect::<Vec<_>>().iter(), START);
}

/// Twenty pages on which the second variant converts half as much again.
fn launch(ledger: &mut Ledger, parents: &[&str]) {
    for page in 0..20 {
        let page = format!("new {page}");
        add(ledger, &[parents, &[&page]].concat(), Period::UNDATED, &[(8, 200), (12, 200)]);
    }
}

/// Does what is due at `now`, and says what that fitted.
fn turn(ledger: &mut Ledger, now: Timestamp) -> Option<&'static str> {
    let census = ledger.pooling.chore.start(now).then(|| ledger.census(now))?;
    ledger.pooling.chore.finish(now);
    let pooled = census?.fit();
    let scope = if pooled.is_part() { "part" } else { "whole" };
    ledger.adopt(pooled, Duration::from_secs(2), now);
    Some(scope)
}

fn soon() -> Timestamp {
    START + Span::seconds(8)
}

fn analysis<'a>(ledger: &'a Ledger, fits: Option<&Fits>, path: &[&str]) -> Analysis<'a> {
    let segment = Segment::parse(path).unwrap();
    Analysis::of(&ledger.experiment, &ledger.history, fits, &segment, soon()).unwrap()
}

/// The chance that the second variant is best, by the fits in force and by a new fit of everything.
fn chances(ledger: &Ledger, path: &[&str]) -> [f64; 2] {
    let anew = Census::take(&ledger.experiment, &ledger.history, soon()).unwrap().fit().into();
    [ledger.pooling.fits.as_ref(), Some(&anew)]
        .map(|fits| analysis(ledger, fits, path).contest().win_probability[1])
}

#[test]
fn a_branch_that_has_changed_is_fitted_by_itself_within_seconds() {
    for parents in [&["sale"][..], &["g0"], &["g0", "sale"]] {
        let (mut ledger, unseen) = (fitted(), [parents, &["unseen"]].concat());
        launch(&mut ledger, parents);
        let [before, right] = chances(&ledger, &unseen);
        assert!(right - before > 0.15, "{parents:?}: {before} and {right}");
        assert_eq!(turn(&mut ledger, soon()), Some("part"));
        for path in [parents, &unseen, &[parents, &["new 3"]].concat(), &["g1"]] {
            let [after, right] = chances(&ledger, path);
            assert!((after - right).abs() < 0.05, "{path:?}: {after} and {right}");
        }
        let part = ledger.pooling.fits.as_ref().unwrap().of(&Segment::parse(parents).unwrap());
        assert!(part.is_part());
    }
}

#[test]
fn one_branch_is_not_forgotten_when_another_changes() {
    let mut ledger = fitted();
    for (group, now) in [("first", soon()), ("second", soon() + Span::seconds(4))] {
        launch(&mut ledger, &[group]);
        assert_eq!(turn(&mut ledger, now), Some("part"));
    }
    let [after, right] = chances(&ledger, &["first", "unseen"]);
    assert!((after - right).abs() < 0.05, "{after} and {right}");
}

#[test]
fn a_new_child_starts_from_a_parent_that_had_none() {
    let mut ledger = fitted();
    add(&mut ledger, &["solo"], Period::UNDATED, &[(160, 4_000), (600, 4_000)]);
    assert_eq!(turn(&mut ledger, soon()), Some("part"));
    let [after, right] = chances(&ledger, &["solo", "unseen"]);
    assert!(after > 0.9 && (after - right).abs() < 0.05, "{after} and {right}");
}

#[test]
fn a_group_that_converts_well_is_not_taken_for_a_good_period() {
    let (mut ledger, [early, late]) = (fitted(), [START, START + Span(1)]);
    for page in 0..200 {
        let (group, page) = (format!("g{}", page % 30), format!("dated {page}"));
        let path = [group.as_str(), &page];
        add(&mut ledger, &path, early, &[(8, 200); 2]);
        add(&mut ledger, &path, late, &[(1, 25); 2]);
    }
    assert_eq!(turn(&mut ledger, START + Span::seconds(200)), Some("whole"));
    for page in (0..20).map(|page| page.to_string()) {
        add(&mut ledger, &["hot", &page], early, &[(40, 200), (4, 20)]);
        add(&mut ledger, &["hot", &page], late, &[(4, 20), (40, 200)]);
    }
    // These counts are dated before that fit, which must not make the next one due.
    ledger.pooling.whole_due = None;
    assert_eq!(turn(&mut ledger, START + Span::seconds(205)), Some("part"));
    let report = analysis(&ledger, ledger.pooling.fits.as_ref(), &["hot"]).report();
    assert!(report.variants[1].lift.abs() < 0.04, "{:?}", report.variants);
}

#[test]
fn a_trickle_costs_a_fit_of_its_own_branch_and_then_one_of_everything_at_leisure() {
    let mut ledger = fitted();
    add(&mut ledger, &["g0", "0"], START, &[(1, 20), (0, 20)]);
    assert_eq!(ledger.history.segments.as_ref().unwrap().touched().len(), 22);
    assert_eq!(turn(&mut ledger, soon()), Some("part"));
    assert_eq!(turn(&mut ledger, START + Span::seconds(60)), None);
    assert_eq!(turn(&mut ledger, START + Span::seconds(120)), Some("whole"));
    assert_eq!(turn(&mut ledger, START + Span::hours(1)), None);
}

#[test]
fn a_costly_fit_rests_in_proportion() {
    let mut ledger = fitted();
    for group in 0..30 {
        add(&mut ledger, &[&format!("g{group}"), &group.to_string()], START, &[(0, 1)]);
    }
    assert_eq!(turn(&mut ledger, soon()), None);
    assert_eq!(turn(&mut ledger, START + Span::seconds(18)), Some("whole"));
}

#[test]
fn the_first_evidence_on_a_newcomer_is_pooled_within_seconds() {
    let mut ledger = fitted();
    let mut experiment = (*ledger.experiment).clone();
    let newcomer: VariantDraft = Draft::from_toml("[experiment]\nid = 'e'\n[[variants]]\nid = 'c'")
        .unwrap()
        .variants
        .remove(0);
    experiment.add_variant(newcomer, START).unwrap();
    experiment.revision += 1;
    ledger.define(Arc::new(experiment), START);
    assert_eq!(turn(&mut ledger, soon()), Some("whole"));
    for group in 0..10 {
        let path = [format!("g{group}"), group.to_string()];
        add(&mut ledger, &[&path[0], &path[1]], START, &[(1, 20), (1, 20), (1, 20)]);
    }
    assert_eq!(turn(&mut ledger, soon() + Span::seconds(8)), Some("whole"));
}

#[test]
fn visitors_since_the_fit_decide_nothing_while_their_window_is_open() {
    let mut ledger = fitted();
    add(&mut ledger, &["g0", "0"], START, &[(1_000, 100_000), (9_000, 100_000)]);
    let analysis = analysis(&ledger, ledger.pooling.fits.as_ref(), &["g0", "0"]);
    assert!(analysis.contest().win_probability[1] > 0.99);
    assert_ne!(analysis.verdict().winner().map(|id| id.as_str()), Some("b"));
}
