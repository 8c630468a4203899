//! Who changed what, and the way back.

use std::sync::Arc;

use axum::extract::{Query, State};
use futures_util::{StreamExt, TryStreamExt};
use maud::{Markup, html};

use super::controls::Controls;
use super::layout::{self, Failure, HtmlPage, experiment_link, link, pager};
use super::location::Location;
use super::session::Session;
use super::{Dashboard, fields};
use crate::base::Result;
use crate::engine::{Engine, admin};
use crate::experiment::{Difference, Experiment, Revision, differences};

const PAGE_SIZE: usize = 25;

/// `most` revisions after the newest `skipped`, and one more, to tell what the last one changed.
pub async fn read(
    engine: &Engine,
    experiment: &Experiment,
    skipped: usize,
    most: usize,
) -> Result<Vec<Revision>> {
    admin::revisions(engine, experiment, experiment.revision.saturating_sub(skipped as u64))
        .take(most + 1)
        .try_collect()
        .await
}

fn what(Revision { action, experiment, .. }: &Revision) -> String {
    match (action.as_str(), experiment.winner()) {
        ("conclude", Some(winner)) => format!("Concluded on {}", winner.id),
        ("create", _) => "Created".into(),
        ("pause", _) => "Paused".into(),
        ("resume", _) => "Resumed".into(),
        ("reopen", _) => "Reopened".into(),
        ("end", _) => "Ended without a winner".into(),
        ("add_variant", _) => "Added a variant".into(),
        ("retire_variant", _) => "Retired a variant".into(),
        ("restore_variant", _) => "Restored a variant".into(),
        (crate::report::STOP_VARIANT, _) => "A guardrail stopped a variant".into(),
        _ => "Changed".into(),
    }
}

fn list(
    experiment: &Experiment,
    revisions: &[Revision],
    most: usize,
    controls: Option<Controls<'_>>,
) -> Markup {
    let (current, drafts) = (
        experiment.declared(),
        revisions.iter().map(|revision| revision.experiment.declared()).collect::<Vec<_>>(),
    );
    html! {
        ol.cards {
            @for (i, revision) in revisions.iter().take(most).enumerate() {
                li {
                    div {
                        strong { (revision.experiment.revision) ". " (what(revision)) }
                        span.hint { " " (layout::time(revision.time)) @if !revision.actor.is_empty() { ", by " (revision.actor) } }
                        @for Difference { field, from, to } in drafts.get(i + 1).map(|before| differences(Some(before), &drafts[i])).unwrap_or_default() {
                            p {
                                (fields::label_of(&field)) ": "
                                @if let Some(from) = &from { del { (format!("{from:.300}")) } " " }
                                @if let Some(to) = &to { ins { (format!("{to:.300}")) } }
                            }
                        }
                    }
                    @if let Some(controls) = controls.filter(|_| drafts[i] != current) { (controls.go_back(revision.experiment.revision)) }
                }
            }
        }
    }
}

pub fn latest(
    experiment: &Experiment,
    revisions: &[Revision],
    most: usize,
    controls: Option<Controls<'_>>,
) -> Markup {
    html! {
        .title { h2 { "History" } @if revisions.len() > most { a href=(link("/history", [("id", experiment.id.as_str())])) { "Show all" } } }
        (list(experiment, revisions, most, controls))
    }
}

pub async fn page(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<HtmlPage, Failure> {
    let (engine, Location { id, page, .. }) = (&dashboard.engine, Location::from_query(query)?);
    let experiment = admin::get(engine, &session.caller, &id).await?.experiment();
    let revisions = read(engine, &experiment, page * PAGE_SIZE, PAGE_SIZE).await?;
    let controls = session.can_edit().then_some(Controls {
        session: &session,
        experiment: &experiment,
        now: engine.now(),
    });
    let content = html! {
        .title { h1 { "History of " a href=(experiment_link(&id)) { (id) } } }
        (list(&experiment, &revisions, PAGE_SIZE, controls))
        (pager(page, revisions.len() > PAGE_SIZE, |page| link("/history", [("id", id.as_str()), ("page", page)])))
    };
    Ok(layout::page("History", Some(&session), &content))
}
