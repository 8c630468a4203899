//! These tests report a cost of two seconds for each fit, so that a small tree is scheduled like a large one.

use std::sync::Arc;
use std::time::Duration;

use crate::base::{Segment, Span, Timestamp, Uid, VariantNo};
use crate::counts::{Count, ExperimentCounts, Period, Tally};
use crate::engine::state::aggregates::Aggregates;
use crate::experiment::{Draft, Experiment, VariantDraft};
use crate::model::{CurrentModels, FitInput};
use crate::report::{Analysis, Report, Verdict};

const START: Timestamp = Timestamp(1_000_000);

/// Forty groups of twenty pages, most of which prefer the first variant a little.
fn fitted() -> Aggregates {
    let draft = "[experiment]\nid = 'e'\n[[variants]]\nid = 'a'\n[[variants]]\nid = 'b'";
    let experiment = Experiment::new(Draft::from_toml(draft).unwrap(), Uid(0), START).unwrap();
    let mut aggregates =
        Aggregates::new(Arc::new(experiment), ExperimentCounts::default(), Default::default());
    for page in 0..800 {
        let (group, base) = (page % 40, 20 + page % 4 * 10 + page % 7 * 3);
        let counts = [(base + group % 5 * 4, 1_000), (base, 1_000)];
        let path = [&format!("g{group}"), &page.to_string(), "mobile"];
        add(&mut aggregates, &path[..if group < 30 { 2 } else { 3 }], Period::UNDATED, &counts);
    }
    assert_eq!(turn(&mut aggregates, START), Some("whole"));
    aggregates
}

fn add(aggregates: &mut Aggregates, path: &[&str], period: Timestamp, counts: &[(u64, u64)]) {
    let count = |(&(conversions, exposures), variant)| Count {
        period,
        time: START,
        variant: VariantNo(variant),
        segment: Segment::parse(path).unwrap(),
        tally: Tally::of(conversions, exposures),
        ..Count::default()
    };
    aggregates.add(counts.iter().zip(0..).map(count).collect::<Vec<_>>().iter(), START);
}

/// Twenty pages on which the second variant converts half as much again.
fn launch(aggregates: &mut Aggregates, parents: &[&str]) {
    for page in 0..20 {
        let page = format!("new {page}");
        add(aggregates, &[parents, &[&page]].concat(), Period::UNDATED, &[(8, 200), (12, 200)]);
    }
}

/// Does what is due at `now`, and says what that fitted.
fn turn(aggregates: &mut Aggregates, now: Timestamp) -> Option<&'static str> {
    let input = aggregates.segment_fits.job.start(now).then(|| aggregates.begin_fit(now))?;
    aggregates.segment_fits.job.finish(now);
    let model = input?.fit();
    let scope = if model.context.is_part { "part" } else { "whole" };
    aggregates.finish_fit(model, Duration::from_secs(2), now);
    Some(scope)
}

fn soon() -> Timestamp {
    START + Span::seconds(8)
}

fn analysis<'a>(
    aggregates: &'a Aggregates,
    models: Option<&CurrentModels>,
    path: &[&str],
) -> Analysis<'a> {
    let (scope, models) = (
        Segment::parse(path).unwrap().into(),
        crate::model::Models { segments: models.cloned(), attributes: None },
    );
    Analysis::of(&aggregates.experiment, &aggregates.counts, &models, &scope, soon()).unwrap()
}

/// The chance that the second variant is best, by the models in use and by a new fit of everything.
fn chances(aggregates: &Aggregates, path: &[&str]) -> [f64; 2] {
    let anew =
        FitInput::take(&aggregates.experiment, &aggregates.counts, soon()).unwrap().fit().into();
    [aggregates.segment_fits.models.as_ref(), Some(&anew)]
        .map(|models| analysis(aggregates, models, path).contest().win_probability[1])
}

#[test]
fn a_branch_that_has_changed_is_fitted_by_itself_within_seconds() {
    for parents in [&["sale"][..], &["g0"], &["g0", "sale"]] {
        let (mut aggregates, unseen) = (fitted(), [parents, &["unseen"]].concat());
        launch(&mut aggregates, parents);
        let [before, right] = chances(&aggregates, &unseen);
        assert!(right - before > 0.15, "{parents:?}: {before} and {right}");
        assert_eq!(turn(&mut aggregates, soon()), Some("part"));
        for path in [parents, &unseen, &[parents, &["new 3"]].concat(), &["g1"]] {
            let [after, right] = chances(&aggregates, path);
            assert!((after - right).abs() < 0.05, "{path:?}: {after} and {right}");
        }
        let part =
            aggregates.segment_fits.models.as_ref().unwrap().of(&Segment::parse(parents).unwrap());
        assert!(part.context.is_part);
    }
}

#[test]
fn one_branch_is_not_forgotten_when_another_changes() {
    let mut aggregates = fitted();
    for (group, now) in [("first", soon()), ("second", soon() + Span::seconds(4))] {
        launch(&mut aggregates, &[group]);
        assert_eq!(turn(&mut aggregates, now), Some("part"));
    }
    let [after, right] = chances(&aggregates, &["first", "unseen"]);
    assert!((after - right).abs() < 0.05, "{after} and {right}");
}

#[test]
fn a_new_child_starts_from_a_parent_that_had_none() {
    let mut aggregates = fitted();
    add(&mut aggregates, &["solo"], Period::UNDATED, &[(160, 4_000), (600, 4_000)]);
    assert_eq!(turn(&mut aggregates, soon()), Some("part"));
    let [after, right] = chances(&aggregates, &["solo", "unseen"]);
    assert!(after > 0.9 && (after - right).abs() < 0.05, "{after} and {right}");
}

#[test]
fn a_group_that_converts_well_is_not_taken_for_a_good_period() {
    let (mut aggregates, [early, late]) = (fitted(), [START, START + Span(1)]);
    for page in 0..200 {
        let (group, page) = (format!("g{}", page % 30), format!("dated {page}"));
        let path = [group.as_str(), &page];
        add(&mut aggregates, &path, early, &[(8, 200); 2]);
        add(&mut aggregates, &path, late, &[(1, 25); 2]);
    }
    assert_eq!(turn(&mut aggregates, START + Span::seconds(200)), Some("whole"));
    for page in (0..20).map(|page| page.to_string()) {
        add(&mut aggregates, &["hot", &page], early, &[(40, 200), (4, 20)]);
        add(&mut aggregates, &["hot", &page], late, &[(4, 20), (40, 200)]);
    }
    // These counts are dated before that fit, which must not make the next one due.
    aggregates.segment_fits.whole_due = None;
    assert_eq!(turn(&mut aggregates, START + Span::seconds(205)), Some("part"));
    let report =
        Report::of(&analysis(&aggregates, aggregates.segment_fits.models.as_ref(), &["hot"]));
    assert!(report.variants[1].lift.abs() < 0.04, "{:?}", report.variants);
}

#[test]
fn a_trickle_costs_a_fit_of_its_own_branch_and_then_one_of_everything_without_hurry() {
    let mut aggregates = fitted();
    add(&mut aggregates, &["g0", "0"], START, &[(1, 20), (0, 20)]);
    assert_eq!(aggregates.counts.segments.as_ref().unwrap().touched().len(), 22);
    assert_eq!(turn(&mut aggregates, soon()), Some("part"));
    assert_eq!(turn(&mut aggregates, START + Span::seconds(60)), None);
    assert_eq!(turn(&mut aggregates, START + Span::seconds(120)), Some("whole"));
    assert_eq!(turn(&mut aggregates, START + Span::hours(1)), None);
}

#[test]
fn a_costly_fit_pauses_in_proportion() {
    let mut aggregates = fitted();
    for group in 0..30 {
        add(&mut aggregates, &[&format!("g{group}"), &group.to_string()], START, &[(0, 1)]);
    }
    assert_eq!(turn(&mut aggregates, soon()), None);
    assert_eq!(turn(&mut aggregates, START + Span::seconds(18)), Some("whole"));
}

#[test]
fn the_first_evidence_on_a_newcomer_is_pooled_within_seconds() {
    let mut aggregates = fitted();
    let mut experiment = (*aggregates.experiment).clone();
    let newcomer: VariantDraft = Draft::from_toml("[experiment]\nid = 'e'\n[[variants]]\nid = 'c'")
        .unwrap()
        .variants
        .remove(0);
    experiment.add_variant(newcomer, START).unwrap();
    experiment.revision += 1;
    aggregates.define(Arc::new(experiment), START);
    assert_eq!(turn(&mut aggregates, soon()), Some("whole"));
    for group in 0..10 {
        let path = [format!("g{group}"), group.to_string()];
        add(&mut aggregates, &[&path[0], &path[1]], START, &[(1, 20), (1, 20), (1, 20)]);
    }
    assert_eq!(turn(&mut aggregates, soon() + Span::seconds(8)), Some("whole"));
}

#[test]
fn visitors_since_the_fit_decide_nothing_while_their_window_is_open() {
    let mut aggregates = fitted();
    add(&mut aggregates, &["g0", "0"], START, &[(1_000, 100_000), (9_000, 100_000)]);
    let analysis = analysis(&aggregates, aggregates.segment_fits.models.as_ref(), &["g0", "0"]);
    assert!(analysis.contest().win_probability[1] > 0.99);
    assert_ne!(Verdict::of(&analysis).winner().map(|id| id.as_str()), Some("b"));
}
