//! What becomes of the buttons on an experiment's page.

use std::sync::Arc;

use axum::Form;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::experiment::{self, Refusal};
use super::layout::{Failure, experiment_link};
use super::location::Location;
use super::session::Session;
use super::{Dashboard, fields};
use crate::api::http_status;
use crate::base::Result;
use crate::engine::Engine;
use crate::engine::admin::{self, Change};
use crate::experiment::{LifecycleState, VariantDraft};

#[derive(Clone, Copy, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Pause,
    Resume,
    Conclude,
    Add,
    Retire,
    Restore,
    Reopen,
    Revert,
}

#[derive(Deserialize)]
pub struct Action {
    #[serde(default)]
    token: String,
    id: String,
    verb: Verb,
    #[serde(default)]
    variant: String,
    #[serde(default)]
    payload: String,
    #[serde(default)]
    revision: u64,
}

impl Action {
    async fn change(&self, engine: &Engine, session: &Session) -> Result<Change> {
        let variant = self.variant.clone();
        Ok(match self.verb {
            Verb::Pause => Change::Pause,
            Verb::Resume => Change::Resume,
            Verb::Conclude => Change::Conclude(variant),
            Verb::Add => Change::AddVariant(VariantDraft::typed(&variant, &self.payload)?),
            Verb::Retire => Change::RetireVariant(variant),
            Verb::Restore => Change::RestoreVariant(variant),
            Verb::Reopen => Change::Reopen,
            Verb::Revert => {
                let experiment = admin::get(engine, &session.caller, &self.id).await?.experiment();
                Change::replacing(
                    admin::revision(engine, &experiment, self.revision)
                        .await?
                        .experiment
                        .declared(),
                    false,
                )
            }
        })
    }

    /// Whether things are as it would have them, as after the first of two clicks.
    async fn is_done(&self, engine: &Engine, session: &Session) -> Result<bool> {
        let (experiment, now) =
            (admin::get(engine, &session.caller, &self.id).await?.experiment(), engine.now());
        let variant = experiment
            .find(self.variant.trim())
            .ok()
            .map(|position| &experiment.variants[position]);
        Ok(match self.verb {
            Verb::Pause => experiment.state(now) == LifecycleState::Paused,
            Verb::Resume => {
                !matches!(experiment.state(now), LifecycleState::Paused | LifecycleState::Ended)
            }
            Verb::Conclude => variant.is_some() && experiment.winner() == variant,
            Verb::Add => variant.is_some_and(|variant| {
                VariantDraft::typed(&self.variant, &self.payload)
                    .is_ok_and(|typed| typed == variant.draft())
            }),
            Verb::Retire => variant.is_some_and(|variant| !variant.is_live()),
            Verb::Restore => variant.is_some_and(|variant| variant.is_live()),
            Verb::Reopen => !experiment.has_finished(now),
            Verb::Revert => false,
        })
    }
}

pub async fn change(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Form(action): Form<Action>,
) -> Result<Response, Failure> {
    session.require_editor().and(session.require_token(&action.token))?;
    let engine = &dashboard.engine;
    let change = async {
        admin::change(
            engine,
            &session.caller,
            &action.id,
            String::new(),
            action.change(engine, &session).await?,
        )
        .await
    };
    match change.await {
        Err(error) if !action.is_done(engine, &session).await? => {
            let typed = (action.verb == Verb::Add).then_some([action.variant, action.payload]);
            let refusal = Refusal { message: fields::in_words(&error), typed };
            let page =
                experiment::render(engine, session, Location::of(action.id), Some(refusal)).await?;
            Ok((http_status(&error), page).into_response())
        }
        _ => Ok(Redirect::to(&experiment_link(&action.id)).into_response()),
    }
}
