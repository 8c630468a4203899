//! What one visitor has seen and done.

use std::sync::Arc;

use axum::Form;
use axum::extract::State;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{self, Failure, HtmlPage, experiment_link};
use super::session::Session;
use super::{Dashboard, fields};
use crate::attribution::FoundChoice;
use crate::engine::serve;
use crate::experiment::Experiment;
use crate::figures::amount;

/// It is posted, so that a visitor's id is in no address.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Lookup {
    token: String,
    unit: String,
}

fn render(session: &Session, unit: &str, found: &Markup) -> HtmlPage {
    let content = html! {
        .title { h1 { "Look a visitor up" } }
        form.fields method="post" action="/visitor" {
            (session.token_field())
            label { "Any of the visitor's ids" input name="unit" value=(unit) required autofocus; }
            .row { button.primary { "Look up" } }
        }
        (found)
    };
    layout::page("Look a visitor up", Some(session), &content)
}

fn describe(
    experiment: &Experiment,
    FoundChoice { assignment, state, is_current }: &FoundChoice,
) -> Markup {
    let (impression, variant) =
        (&assignment.impression, experiment.variants.position(assignment.variant));
    html! {
        a href=(experiment_link(experiment.id.as_str())) { (experiment.id) } ": "
        strong { (variant.map_or("a variant that is gone", |position| experiment.variants[position].id.as_str())) } " "
        @if !impression.group.counts_for_variant() { span.badge { "counts for the holdout" } " " }
        @if !is_current { span.badge { "replaced since" } }
        p {
            @match state.exposure { Some(exposure) => { "Shown " (layout::time(exposure.time)) }, None => "Not shown yet" }
            @if !impression.segment.is_root() { ", in " (impression.segment.parts().join(" / ")) } "."
            @for total in &state.totals {
                " Counted in " (experiment.metrics.get(total.metric).map_or("the goal", |metric| metric.id.as_str()))
                @if experiment.max_value(total.metric).is_some() { " with " (amount(total.value)) } "."
            }
            @for order in state.purchases.iter().filter(|order| order.is_refunded || order.refunded_value > 0.0) {
                " The order of " (layout::time(order.time)) " was refunded" @if !order.is_refunded { " by " (amount(order.refunded_value)) } "."
            }
        }
    }
}

pub async fn page(session: Session) -> HtmlPage {
    render(&session, "", &html! {})
}

pub async fn look_up(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Form(form): Form<Lookup>,
) -> Result<HtmlPage, Failure> {
    session.require_token(&form.token)?;
    let found = match serve::look_up(&dashboard.engine, &session.caller, &form.unit).await {
        Err(error) => html! { p.problem role="alert" { (fields::in_words(&error)) } },
        Ok(found) if found.is_empty() => {
            html! { p.empty role="status" { "No experiment knows this visitor." } }
        }
        Ok(found) => {
            html! { ul.cards { @for (experiment, choice) in &found { li { div { (describe(experiment, choice)) } } } } }
        }
    };
    Ok(render(&session, &form.unit, &found))
}
