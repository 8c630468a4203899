//! What every page shares.

use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, Render, html};

use super::session::Session;
use crate::api::http_status;
use crate::base::{Error, Timestamp};
use crate::experiment::{Experiment, Mode};

pub type HtmlPage = Html<String>;

pub fn page(title: &str, session: Option<&Session>, content: &Markup) -> HtmlPage {
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · banditd" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/dashboard.css";
                script type="module" src="/assets/dashboard.js" {}
            }
            body {
                header {
                    a.brand href="/" { img src="/assets/icon.svg" alt="" width="22" height="22"; "banditd" }
                    @if let Some(session) = session {
                        nav aria-label="Main" {
                            a href="/" { "Experiments" }
                            a href="/visitor" { "Visitors" }
                            @if session.require_admin().is_ok() { a href="/keys" { "Keys" } }
                        }
                    }
                    div { span #age.hint {} " " span #stale role="status" {} }
                    @if let Some(session) = session {
                        form method="post" action="/sign-out" {
                            (session.token_field())
                            span.hint { (session.caller.name.as_str()) } " "
                            button { "Sign out" }
                        }
                    }
                }
                main { (content) }
            }
        }
    };
    Html(page.into_string())
}

/// A path with a query.
pub fn link<'a>(path: &str, pairs: impl IntoIterator<Item = (&'a str, &'a str)>) -> String {
    format!(
        "{path}?{}",
        form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
    )
}

pub fn experiment_link(id: &str) -> String {
    link("/experiment", [("id", id)])
}

/// Links to the neighbours of page `number`, which counts from 0.
pub fn pager(number: usize, has_more: bool, address: impl Fn(&str) -> String) -> Markup {
    html! {
        @if number > 0 || has_more {
            nav.pager aria-label="Pages" {
                @if number > 0 { a href=(address(&(number - 1).to_string())) rel="prev" { "Previous" } }
                span.hint { "Page " (number + 1) }
                @if has_more { a href=(address(&(number + 1).to_string())) rel="next" { "Next" } }
            }
        }
    }
}

/// To the minute.
pub fn time(time: Timestamp) -> String {
    format!("{:.16} UTC", time.to_string().replace('T', " "))
}

/// `first` heads the rows' names. A column that is `None` is left out.
pub fn table(name: &str, first: &str, columns: &[Option<&str>], rows: &Markup) -> Markup {
    html! {
        .wide tabindex="0" role="region" aria-label=(name) {
            table {
                thead { tr { th { (first) } @for column in columns.iter().flatten() { th { (column) } } } }
                tbody { (rows) }
            }
        }
    }
}

/// It carries its column's name, which a narrow screen shows in place of the header.
pub fn cell(column: Option<&str>, content: Option<impl Render>) -> Markup {
    html! { @if let Some(column) = column { td data-label=(column) { @if let Some(content) = content { (content) } } } }
}

pub fn badges(experiment: &Experiment, now: Timestamp) -> Markup {
    let state = experiment.state(now).name();
    html! {
        span.badge.(state) { (state) } " "
        span.badge { (if experiment.settings.mode == Mode::AbTest { "A/B test" } else { "bandit" }) }
        @if experiment.settings.goal.minimize { " " span.badge { "lower is better" } }
    }
}

/// A refusal, as a page.
pub struct Failure(Error);

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let content = html! {
            section.narrow {
                h1 { "That did not work" }
                p.problem role="alert" { (super::fields::in_words(&self.0)) }
                a href="/" { "All experiments" }
            }
        };
        (http_status(&self.0), page("That did not work", None, &content)).into_response()
    }
}
