//! The page of one experiment, or of some of its visitors.

use std::sync::Arc;

use axum::extract::{Query, State};
use maud::{Markup, html};

use super::controls::Controls;
use super::layout::{self, Failure, HtmlPage, badges};
use super::location::Location;
use super::session::Session;
use super::{Dashboard, charts, history, results, segments};
use crate::base::{Error, Result, Timestamp};
use crate::engine::{Engine, admin};
use crate::experiment::{Experiment, LifecycleState, Mode};
use crate::figures::time_left;
use crate::report::{Report, Scope, Snapshot, VerdictState};

const SNAPSHOTS: usize = 60;
const LATEST_REVISIONS: usize = 5;

/// Why a button did nothing, and what had been typed for a new variant.
pub struct Refusal {
    pub message: String,
    pub typed: Option<[String; 2]>,
}

pub async fn page(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<HtmlPage, Failure> {
    Ok(render(&dashboard.engine, session, Location::from_query(query)?, None).await?)
}

pub async fn render(
    engine: &Engine,
    session: Session,
    location: Location,
    refusal: Option<Refusal>,
) -> Result<HtmlPage> {
    let (state, now) = (admin::get(engine, &session.caller, &location.id).await?, engine.now());
    let scope = Scope {
        segment: location.segment.clone(),
        attributes: state.experiment().attributes.filter_by(&location.attributes)?,
    };
    let revisions = history::read(engine, &state.experiment(), 0, LATEST_REVISIONS).await?;
    let render = move || {
        let below = segments::table(&state, &location, now)?;
        state.analyse(&scope, now, |analysis| {
            if !location.is_whole() && analysis.timeline.total().exposures == 0 {
                return Err(Error::NotFound(format!("experiment \"{}\" has had no such visitors", location.id)));
            }
            let (experiment, report) = (analysis.experiment, Report::of(analysis));
            // Each snapshot is a fit of its own, so a wide experiment gets fewer.
            let snapshots = Snapshot::series(analysis, (SNAPSHOTS * 50 / experiment.variants.len()).clamp(6, SNAPSHOTS));
            // They act on the whole experiment, which the page of a part would not suggest.
            let controls = (session.can_edit() && location.is_whole()).then_some(Controls { session: &session, experiment, now });
            let typed = refusal.as_ref().and_then(|refusal| refusal.typed.as_ref()).map(|typed| typed.each_ref().map(String::as_str));
            let content = html! {
                #heading data-live { (heading(experiment, &location, controls, now)) }
                @if let Some(refusal) = &refusal { p.problem role="alert" { (refusal.message) } }
                #results data-live {
                    (verdict(experiment, &report, location.is_whole(), now))
                    (results::goal(experiment, &report, controls))
                }
                @if let Some(controls) = controls.filter(|_| !experiment.has_finished(now)) { (controls.add_variant(typed)) }
                #beside data-live { (results::beside_the_goal(experiment, &report, &location)) }
                #charts data-live { (charts::all(experiment, &report, &snapshots, analysis.is_segmented())) }
                #segments data-live { (below) }
                @if location.is_whole() { #history data-live { (history::latest(experiment, &revisions, LATEST_REVISIONS, controls)) } }
                details { summary { "As a file" } pre { (experiment.declared().to_toml().unwrap_or_default()) } }
            };
            Ok(layout::page(experiment.id.as_str(), Some(&session), &content))
        })?
    };
    engine.compute(render).await
}

fn heading(
    experiment: &Experiment,
    location: &Location,
    controls: Option<Controls<'_>>,
    now: Timestamp,
) -> Markup {
    html! {
        .title {
            div { h1 { (experiment.id) } " " (badges(experiment, now)) }
            @if let Some(controls) = controls { (controls.life_cycle()) }
        }
        @if !experiment.settings.description.is_empty() { p.description { (experiment.settings.description) } }
        (location.breadcrumbs())
    }
}

/// What to do, why, and how much longer.
fn verdict(experiment: &Experiment, report: &Report, is_whole: bool, now: Timestamp) -> Markup {
    let (settings, verdict, state) = (&experiment.settings, &report.verdict, experiment.state(now));
    let is_due = is_whole
        && !experiment.has_finished(now)
        && (verdict.state == VerdictState::Stop
            || verdict.uneven_split
            || !verdict.breaches.is_empty());
    let is_open = is_whole
        && state == LifecycleState::Running
        && verdict.state != VerdictState::Stop
        && experiment.variants.live().len() > 1;
    let (what, why) =
        verdict.summary.split_at(verdict.summary.find(": ").map_or(0, |colon| colon + 1));
    html! {
        .verdict.stop[is_due] {
            p { strong { (what) } (why) }
            @if let (LifecycleState::Scheduled, Some(start)) = (state, settings.start_time) { p.hint { "It starts at " (layout::time(start)) "." } }
            @if is_open {
                p.hint {
                    @match report.days_left {
                        Some(days) => (time_left(days)),
                        None if settings.mode == Mode::Bandit => "A bandit needs no end: it moves traffic to the best as it learns.",
                        None => "How much longer cannot be told yet.",
                    }
                    @if let Some(end) = settings.end_time { " It takes visitors until " (layout::time(end)) "." }
                    @if settings.mode == Mode::AbTest && !settings.manual_conclusion { " It concludes by itself." }
                }
            }
        }
    }
}
