//! Creating and editing an experiment.

use std::sync::Arc;

use axum::Form;
use axum::extract::{Query, State};
use axum::response::{IntoResponse, Redirect, Response};
use maud::html;

use super::form::Typed;
use super::layout::{self, Failure, HtmlPage, experiment_link, link};
use super::session::Session;
use super::{Dashboard, fields};
use crate::api::http_status;
use crate::base::{Error, Result};
use crate::engine::Engine;
use crate::engine::admin::{self, Change};
use crate::experiment::{Settings, differences};

/// A form with an etag edits, and one without creates.
fn page(typed: &Typed, session: &Session, problem: Option<&Error>) -> HtmlPage {
    let (id, is_new) = (typed.get("id"), typed.get("etag").is_empty());
    let title = if is_new { "New experiment".into() } else { format!("Edit {id}") };
    let at_fault =
        if let Some(Error::Invalid { field, .. }) = problem { field.as_str() } else { "" };
    let content = html! {
        .title { h1 { (title) } }
        @if let Some(problem) = problem { p.problem role="alert" { (fields::in_words(problem)) } }
        form method="post" action=(if is_new { "/new".into() } else { link("/edit", [("id", id)]) }) {
            (session.token_field())
            input type="hidden" name="etag" value=(typed.get("etag"));
            @if is_new { .fields { label { "Experiment id" input name="id" value=(id) required maxlength="128" autofocus[at_fault.is_empty()]; } } }
            @else { input type="hidden" name="id" value=(id); }
            (typed.inputs(at_fault))
            @if !is_new {
                .fields { label.flag {
                    span { "Keep the evidence" } input type="checkbox" name="keep_evidence" checked[!typed.get("keep_evidence").is_empty()];
                    span.hint { "Allows you to correct the payload of a variant that has been shown." }
                } }
            }
            .row {
                button.primary { (if is_new { "Create" } else { "Save" }) }
                button name="more" value="rows" formnovalidate { "More rows" }
                a href=(if is_new { "/".into() } else { experiment_link(id) }) { "Cancel" }
            }
        }
    };
    layout::page(&title, Some(session), &content)
}

pub async fn new(session: Session) -> Result<HtmlPage, Failure> {
    session.require_editor()?;
    Ok(page(&Typed::of("", &Settings::default(), &[]), &session, None))
}

pub async fn edit(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Query(query): Query<Typed>,
) -> Result<HtmlPage, Failure> {
    session.require_editor()?;
    let experiment =
        admin::get(&dashboard.engine, &session.caller, query.get("id")).await?.experiment();
    let mut typed =
        Typed::of(experiment.id.as_str(), &experiment.settings, &experiment.declared().variants);
    typed.set("etag", experiment.etag());
    Ok(page(&typed, &session, None))
}

async fn store(engine: &Engine, session: &Session, typed: &Typed) -> Result<()> {
    let (mut draft, caller) = (typed.draft()?, &session.caller);
    let stored = match typed.get("etag") {
        "" => admin::create(engine, caller, draft.clone(), false).await,
        etag => {
            admin::change(
                engine,
                caller,
                typed.get("id"),
                etag.into(),
                Change::replacing(draft.clone(), !typed.get("keep_evidence").is_empty()),
            )
            .await
        }
    };
    draft.settings.attributes.sort();
    // The second of two clicks finds it done.
    let is_done = || {
        engine
            .catalog()
            .find(typed.get("id"))
            .is_ok_and(|state| differences(Some(&state.experiment().declared()), &draft).is_empty())
    };
    match stored {
        Err(Error::AlreadyExists(_) | Error::Stale(_)) if is_done() => Ok(()),
        stored => stored.map(drop),
    }
}

pub async fn save(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Form(typed): Form<Typed>,
) -> Result<Response, Failure> {
    session.require_editor().and(session.require_token(typed.get("token")))?;
    let typed = typed.tidied();
    if !typed.get("more").is_empty() {
        return Ok(page(&typed, &session, None).into_response());
    }
    Ok(match store(&dashboard.engine, &session, &typed).await {
        Ok(()) => Redirect::to(&experiment_link(typed.get("id"))).into_response(),
        Err(error) => (http_status(&error), page(&typed, &session, Some(&error))).into_response(),
    })
}
