//! What an editor can do: the forms, and what becomes of them.

use std::sync::Arc;

use axum::Form;
use axum::extract::State;
use axum::response::{IntoResponse, Redirect, Response};
use maud::{Markup, html};
use serde::Deserialize;

use super::Dashboard;
use super::layout::{self, Failure, HtmlPage, experiment_link};
use super::session::Session;
use crate::api::http_status;
use crate::base::{Error, Id, Result, Timestamp};
use crate::engine::admin::{self, Change};
use crate::experiment::{
    BrowserAccess, Draft, Experiment, Goal, GoalKind, LifecycleState, Mode, Settings, Variant,
    VariantDraft,
};

/// The buttons of one experiment.
#[derive(Clone, Copy)]
pub struct Controls<'a> {
    pub session: &'a Session,
    pub experiment: &'a Experiment,
    pub now: Timestamp,
}

impl Controls<'_> {
    fn form(self, fields: &Markup) -> Markup {
        html! {
            form.row method="post" action="/experiment" {
                (self.session.token_field()) input type="hidden" name="id" value=(self.experiment.id); (fields)
            }
        }
    }

    pub fn life_cycle(self) -> Markup {
        self.form(&html! {
            @match self.experiment.state(self.now) {
                LifecycleState::Ended => {}
                LifecycleState::Paused => button.primary name="verb" value="resume" { "Resume" },
                _ => button name="verb" value="pause" { "Pause" },
            }
            @if self.experiment.has_finished(self.now) { button name="verb" value="reopen" { "Reopen" } }
        })
    }

    pub fn for_variant(self, variant: &Variant) -> Markup {
        let (id, is_winner) = (&variant.id, self.experiment.winner() == Some(variant));
        self.form(&html! {
            input type="hidden" name="variant" value=(id);
            @if !variant.is_live() {
                button name="verb" value="restore" aria-label={ "Restore " (id) } { "Restore" }
            } @else if !is_winner {
                button name="verb" value="conclude" aria-label={ "Conclude on " (id) }
                    data-confirm={ "Serve " (id) " to everyone from now on?" } { "Conclude" }
                @if self.experiment.winner().is_none() && self.experiment.variants.live().len() > 1 {
                    button name="verb" value="retire" aria-label={ "Retire " (id) }
                        data-confirm={ "Stop serving " (id) "?" } { "Retire" }
                }
            }
        })
    }
}

pub fn add_variant_form(controls: Controls<'_>) -> Markup {
    let fields = html! {
        label { "Id" input name="variant" required maxlength="128"; }
        label { "Payload, as JSON or text" input name="payload"; }
        button.primary name="verb" value="add" { "Add" }
    };
    html! { details { summary { "Add a variant" } (controls.form(&fields)) } }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Verb {
    Pause,
    Resume,
    Conclude,
    Add,
    Retire,
    Restore,
    Reopen,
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
}

pub async fn change(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Form(action): Form<Action>,
) -> Result<Redirect, Failure> {
    session.require_editor().and(session.require_token(&action.token))?;
    let change = match action.verb {
        Verb::Pause => Change::Pause,
        Verb::Resume => Change::Resume,
        Verb::Conclude => Change::Conclude(action.variant),
        Verb::Add => Change::AddVariant(VariantDraft::typed(&action.variant, &action.payload)?),
        Verb::Retire => Change::RetireVariant(action.variant),
        Verb::Restore => Change::RestoreVariant(action.variant),
        Verb::Reopen => Change::Reopen,
    };
    admin::change(&dashboard.engine, &session.caller, &action.id, String::new(), change).await?;
    Ok(Redirect::to(&experiment_link(&action.id)))
}

/// As it was typed, so that a refusal can show it again.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct NewExperimentForm {
    token: String,
    id: String,
    description: String,
    variants: String,
    mode: Mode,
    event: String,
    max_value: String,
    window: String,
    browser_access: BrowserAccess,
}

impl NewExperimentForm {
    fn draft(&self) -> Result<Draft> {
        let given = |text: &str| Some(text.trim().to_owned()).filter(|text| !text.is_empty());
        let max_value = given(&self.max_value).map(|text| text.parse()).transpose();
        let max_value =
            max_value.map_err(|_| Error::invalid("goal.max_value", "is not a number"))?;
        let window = given(&self.window).map(|text| text.parse()).transpose();
        let usual = Settings::default();
        let settings = Settings {
            description: self.description.clone(),
            mode: self.mode,
            goal: Goal {
                event: self.event.trim().into(),
                kind: max_value.map_or(GoalKind::Conversion, |_| GoalKind::Value),
                minimize: false,
                max_value,
            },
            conversion_window: window
                .map_err(|why: String| Error::invalid("conversion_window", why))?
                .unwrap_or(usual.conversion_window),
            browser_access: self.browser_access,
            ..usual
        };
        let variants = self
            .variants
            .lines()
            .filter_map(given)
            .map(|line| line.parse())
            .collect::<Result<_>>()?;
        Ok(Draft { id: Id::parse("id", self.id.trim())?, settings, variants })
    }

    fn page(&self, session: &Session, problem: Option<&Error>) -> HtmlPage {
        let access = [
            (BrowserAccess::None, "none", "Nothing: only my server calls"),
            (BrowserAccess::Choose, "choose", "Ask for a variant"),
            (
                BrowserAccess::ChooseAndReward,
                "choose_and_reward",
                "Ask for a variant, and report conversions",
            ),
        ];
        let content = html! {
            section.narrow {
                h1 { "New experiment" }
                @if let Some(problem) = problem { p.problem role="alert" { (problem) } }
                form.stack method="post" action="/new" {
                    (session.token_field())
                    label { "Id" input name="id" value=(self.id) required maxlength="128" autofocus; }
                    label { "Description" input name="description" value=(self.description); }
                    label {
                        "Variants" span.hint { "One on each line, as id or id=payload. The first is the control." }
                        textarea name="variants" rows="4" required { (self.variants) }
                    }
                    label { "Kind" select name="mode" {
                        option value="bandit" { "Bandit: traffic moves to the best" }
                        option value="ab_test" selected[self.mode == Mode::AbTest] { "A/B test: an even split that concludes" }
                    } }
                    label { "Goal event" span.hint { "Optional, such as checkout." } input name="event" value=(self.event); }
                    label {
                        "Largest order value" span.hint { "Optional. With it, the goal is revenue for each visitor." }
                        input name="max_value" value=(self.max_value) type="number" step="any";
                    }
                    label { "Conversion window" input name="window" value=(self.window) placeholder="72h"; }
                    label { "What browsers may do" select name="browser_access" {
                        @for (level, value, text) in access { option value=(value) selected[self.browser_access == level] { (text) } }
                    } }
                    button.primary { "Create" }
                }
            }
        };
        layout::page("New experiment", Some(session), &content)
    }
}

pub async fn new(session: Session) -> Result<HtmlPage, Failure> {
    session.require_editor()?;
    Ok(NewExperimentForm::default().page(&session, None))
}

pub async fn create(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Form(form): Form<NewExperimentForm>,
) -> Result<Response, Failure> {
    session.require_editor().and(session.require_token(&form.token))?;
    Ok(
        match async {
            admin::create(&dashboard.engine, &session.caller, form.draft()?, false).await
        }
        .await
        {
            Ok(experiment) => {
                Redirect::to(&experiment_link(experiment.id.as_str())).into_response()
            }
            Err(error) => (http_status(&error), form.page(&session, Some(&error))).into_response(),
        },
    )
}
