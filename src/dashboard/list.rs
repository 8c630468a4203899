//! The list of experiments, with those that need attention first.

use std::cmp::Reverse;
use std::sync::Arc;

use axum::extract::{Query, State};
use maud::{Markup, html};
use serde::Deserialize;

use super::Dashboard;
use super::layout::{self, Failure, HtmlPage, badges, experiment_link, link, pager};
use super::session::Session;
use crate::base::{Result, Timestamp};
use crate::engine::ExperimentState;
use crate::experiment::{Experiment, LifecycleState, Mode};
use crate::figures::{chance, count};
use crate::report::{Summary, VerdictState};

const PAGE_SIZE: usize = 50;
const FILTERS: [(&str, &str); 9] = [
    ("", "All"),
    ("attention", "In need of attention"),
    ("running", "Running"),
    ("paused", "Paused"),
    ("scheduled", "Scheduled"),
    ("concluded", "Concluded"),
    ("ended", "Ended"),
    ("tests", "A/B tests"),
    ("bandits", "Bandits"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
    show: String,
    page: u16,
}

struct ListItem {
    experiment: Arc<Experiment>,
    summary: Arc<Summary>,
    /// Why it needs attention, if it does.
    concern: Option<&'static str>,
}

fn rows(states: &[Arc<ExperimentState>], search: &Search, now: Timestamp) -> Result<Vec<ListItem>> {
    let (sought, mut rows) = (search.q.trim().to_lowercase(), Vec::new());
    for state in states {
        let experiment = state.experiment();
        let is_shown = match search.show.as_str() {
            "" | "attention" => true,
            "tests" => experiment.settings.mode == Mode::AbTest,
            "bandits" => experiment.settings.mode == Mode::Bandit,
            state => experiment.state(now).name() == state,
        };
        if is_shown
            && [experiment.id.as_str(), &experiment.settings.description]
                .iter()
                .any(|text| text.to_lowercase().contains(&sought))
        {
            let summary = state.summary(now)?;
            let verdict = &summary.verdict;
            let concerns = [
                (verdict.uneven_split, "uneven split"),
                (verdict.state == VerdictState::Stop, "needs a decision"),
                (!verdict.breaches.is_empty(), "guardrail breached"),
            ];
            let concern = concerns
                .into_iter()
                .find(|concern| concern.0 && !experiment.state(now).is_finished())
                .map(|concern| concern.1);
            rows.extend((concern.is_some() || search.show != "attention").then_some(ListItem {
                experiment,
                summary,
                concern,
            }));
        }
    }
    rows.sort_by_key(|row| {
        let state = row.experiment.state(now);
        (
            row.concern.is_none(),
            state.is_finished(),
            state != LifecycleState::Running,
            Reverse(row.experiment.lifecycle.created),
        )
    });
    Ok(rows)
}

pub async fn page(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Query(search): Query<Search>,
) -> Result<HtmlPage, Failure> {
    let engine = &dashboard.engine;
    let ((catalog, _), now) = (engine.sync().await?, engine.now());
    let render = move || {
        let (mut states, mut unsupported) = catalog.supported();
        states.retain(|state| session.caller.reaches(state.experiment().id.as_str()));
        unsupported.retain(|_| session.caller.prefix.is_empty());
        let rows = rows(&states, &search, now)?;
        let content = html! {
            .title {
                h1 { "Experiments" }
                @if session.can_edit() { a.button.primary href="/new" { "New experiment" } }
            }
            form.row role="search" action="/" {
                input type="search" name="q" value=(search.q) aria-label="Search ids and descriptions" placeholder="Search";
                select name="show" aria-label="Show" { @for (value, label) in FILTERS { option value=(value) selected[search.show == value] { (label) } } }
                button { "Search" }
            }
            #experiments data-live {
                @for error in unsupported.iter().take(PAGE_SIZE) { p.problem { (error) } }
                (table(&rows, &search, now))
            }
        };
        Ok(layout::page("Experiments", Some(&session), &content))
    };
    Ok(engine.compute(render).await?)
}

fn table(rows: &[ListItem], search: &Search, now: Timestamp) -> Markup {
    let (number, waiting) =
        (usize::from(search.page), rows.iter().filter(|row| row.concern.is_some()).count());
    html! {
        @if rows.is_empty() && search.q.is_empty() && search.show.is_empty() {
            p.empty { "There are no experiments yet. An admin can make one here, or with " code { "banditd create headline a b" } "." }
        } @else if rows.is_empty() {
            p.empty { "No experiment fits that search." }
        } @else {
            p.hint { (count(rows.len() as u64)) " in all, " (count(waiting as u64)) " in need of attention." }
            ul.cards.experiments {
                @for ListItem { experiment, summary, concern } in rows.iter().skip(number * PAGE_SIZE).take(PAGE_SIZE) {
                    @let leader = summary.variants.iter().find(|variant| variant.id == summary.verdict.leader);
                    li data-key=(experiment.id) {
                        div {
                            a href=(experiment_link(experiment.id.as_str())) { (experiment.id) } " "
                            @if let Some(concern) = concern { span.badge.decide { (concern) } " " }
                            (badges(experiment, now))
                            @if !experiment.settings.description.is_empty() { p.hint.clipped { (experiment.settings.description) } }
                            p { (summary.verdict.summary) }
                        }
                        dl {
                            div { dt { "Exposures" } dd { (count(summary.exposures)) } }
                            div { dt { "Conversions" } dd { (count(summary.conversions)) } }
                            @if let Some(winner) = experiment.winner() { div { dt { "Winner" } dd { (winner.id) } } }
                            @else if let Some(probability) = leader.and_then(|leader| leader.win_probability).filter(|_| !experiment.has_finished(now)) {
                                div { dt { "Leader wins" } dd { (chance(probability)) } }
                            }
                        }
                    }
                }
            }
            (pager(number, rows.len() > (number + 1) * PAGE_SIZE, |page| link("/", [("q", search.q.as_str()), ("show", search.show.as_str()), ("page", page)])))
        }
    }
}
