//! Giving out named keys, and revoking them.

use std::sync::Arc;

use axum::Form;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{self, Failure, HtmlPage};
use super::session::Session;
use super::{Dashboard, fields};
use crate::api::{http_status, keys};
use crate::base::{Caller, Error, Result, Role};
use crate::engine::{Engine, admin};

const ROLES: [(Role, &str); 5] = [
    (Role::Viewer, "Viewer: reads"),
    (Role::Editor, "Editor: changes experiments"),
    (Role::Admin, "Admin: does everything"),
    (Role::Server, "Server: chooses and rewards"),
    (Role::Browser, "Browser: public"),
];

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct KeyForm {
    token: String,
    name: String,
    role: Option<Role>,
    prefix: String,
    revoke: String,
}

async fn render(
    engine: &Engine,
    session: &Session,
    typed: &KeyForm,
    outcome: Markup,
) -> Result<HtmlPage> {
    let all = admin::list_keys(engine).await?;
    let content = html! {
        .title { h1 { "Keys" } }
        (outcome)
        form.fields method="post" action="/keys" {
            (session.token_field())
            label { "Name" input name="name" value=(typed.name) required maxlength="128"; }
            label { "Role" select name="role" { @for (role, label) in ROLES { option value=(role.name()) selected[typed.role == Some(role)] { (label) } } } }
            label { "Only ids that start with" input name="prefix" value=(typed.prefix) maxlength="128"; }
            .row { button.primary { "Make a key" } }
        }
        @if all.is_empty() { p.empty { "There are no named keys. The built-in ones are not listed; " code { "banditd keys" } " prints them." } }
        @else {
            ul.cards { @for key in &all { li {
                div {
                    strong { (key.caller.name.as_str()) } " " span.badge { (key.caller.role.name()) }
                    p.hint { "Made " (layout::time(key.created)) @if !key.caller.prefix.is_empty() { ", for ids that start with " (key.caller.prefix.as_str()) } "." }
                }
                form.row method="post" action="/keys" {
                    (session.token_field())
                    button name="revoke" value=(key.caller.name.as_str()) aria-label={ "Revoke " (key.caller.name.as_str()) } data-confirm="Whoever uses this key will be refused from now on. Revoke it?" { "Revoke" }
                }
            } } }
        }
    };
    Ok(layout::page("Keys", Some(session), &content))
}

pub async fn page(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
) -> Result<HtmlPage, Failure> {
    session.require_admin()?;
    Ok(render(&dashboard.engine, &session, &KeyForm::default(), html! {}).await?)
}

pub async fn change(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Form(form): Form<KeyForm>,
) -> Result<Response, Failure> {
    session.require_admin().and(session.require_token(&form.token))?;
    let (engine, maker) = (&dashboard.engine, &session.caller.name);
    if !form.revoke.is_empty() {
        match admin::revoke_key(engine, form.revoke.clone()).await {
            Ok(()) => tracing::info!("{maker} has revoked the key \"{}\"", form.revoke),
            Err(Error::NotFound(_)) => {}
            Err(error) => return Err(error.into()),
        }
        return Ok(Redirect::to("/keys").into_response());
    }
    let holder = Caller {
        name: form.name.trim().into(),
        role: form.role.unwrap_or(Role::Viewer),
        prefix: form.prefix.trim().into(),
    };
    let secret = keys::generate(holder.role);
    let (status, typed, outcome) = match admin::create_key(engine, holder, &secret).await {
        Ok(key) => {
            tracing::info!("{maker} has made the key \"{}\"", key.caller.name);
            (
                StatusCode::OK,
                KeyForm::default(),
                html! { .verdict role="status" { p { "Copy the key now. It is not shown again." } p { code #secret { (secret) } } } },
            )
        }
        Err(error) => (
            http_status(&error),
            form,
            html! { p.problem role="alert" { (fields::in_words(&error)) } },
        ),
    };
    Ok((status, render(engine, &session, &typed, outcome).await?).into_response())
}
