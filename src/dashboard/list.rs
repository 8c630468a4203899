//! The list of experiments, with those that need a decision first.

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
use crate::experiment::{Experiment, LifecycleState};
use crate::figures::{chance, count};
use crate::report::{Summary, VerdictState};

const PAGE_SIZE: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    q: String,
    page: u16,
}

struct ListItem {
    experiment: Arc<Experiment>,
    summary: Arc<Summary>,
    needs_decision: bool,
}

fn rows(states: &[Arc<ExperimentState>], sought: &str, now: Timestamp) -> Result<Vec<ListItem>> {
    let (sought, mut rows) = (sought.trim().to_lowercase(), Vec::new());
    for state in states {
        let experiment = state.experiment();
        if [experiment.id.as_str(), &experiment.settings.description]
            .iter()
            .any(|text| text.to_lowercase().contains(&sought))
        {
            let summary = state.summary(now)?;
            let is_decided =
                summary.verdict.state == VerdictState::Stop || summary.verdict.uneven_split;
            rows.push(ListItem {
                needs_decision: is_decided && !experiment.state(now).is_finished(),
                experiment,
                summary,
            });
        }
    }
    rows.sort_by_key(|row| {
        let state = row.experiment.state(now);
        (
            !row.needs_decision,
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
        let rows = rows(&states, &search.q, now)?;
        let content = html! {
            .title {
                h1 { "Experiments" }
                @if session.can_edit() { a.button.primary href="/new" { "New experiment" } }
            }
            form.row role="search" action="/" {
                input type="search" name="q" value=(search.q) aria-label="Search ids and descriptions" placeholder="Search";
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
        (usize::from(search.page), rows.iter().filter(|row| row.needs_decision).count());
    html! {
        @if rows.is_empty() && search.q.is_empty() {
            p.empty { "There are no experiments yet. An admin can make one here, or with " code { "banditd create headline a b" } "." }
        } @else if rows.is_empty() {
            p.empty { "No id or description holds that text." }
        } @else {
            p.hint { (count(rows.len() as u64)) " in all, " (count(waiting as u64)) " in need of a decision." }
            ul.experiments {
                @for ListItem { experiment, summary, needs_decision } in rows.iter().skip(number * PAGE_SIZE).take(PAGE_SIZE) {
                    @let leader = summary.variants.iter().find(|variant| variant.id == summary.verdict.leader);
                    li {
                        div {
                            a href=(experiment_link(experiment.id.as_str())) { (experiment.id) } " "
                            @if *needs_decision { span.badge.decide { "needs a decision" } " " }
                            (badges(experiment, now))
                            @if !experiment.settings.description.is_empty() { p.hint.clipped { (experiment.settings.description) } }
                            p { (summary.verdict.summary) }
                        }
                        dl {
                            div { dt { "Exposures" } dd { (count(summary.exposures)) } }
                            div { dt { "Conversions" } dd { (count(summary.conversions)) } }
                            div { dt { "Leader wins" } dd { (leader.and_then(|leader| leader.win_probability).map(chance).unwrap_or_default()) } }
                        }
                    }
                }
            }
            (pager(number, rows.len() > (number + 1) * PAGE_SIZE, |page| link("/", [("q", search.q.as_str()), ("page", page)])))
        }
    }
}
