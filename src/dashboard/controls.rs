//! The buttons and small forms that act on an experiment.

use maud::{Markup, html};

use super::layout::{experiment_link, link};
use super::session::Session;
use crate::base::Timestamp;
use crate::experiment::{Experiment, LifecycleState, Variant};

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
            form.row method="post" action=(experiment_link(self.experiment.id.as_str())) {
                (self.session.token_field()) input type="hidden" name="id" value=(self.experiment.id); (fields)
            }
        }
    }

    pub fn life_cycle(self) -> Markup {
        self.form(&html! {
            a.button href=(link("/edit", [("id", self.experiment.id.as_str())])) { "Edit" }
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

    pub fn go_back(self, revision: u64) -> Markup {
        self.form(&html! {
            input type="hidden" name="revision" value=(revision);
            button name="verb" value="revert" 
                data-confirm={ "Put back the settings and variants of revision " (revision) "?" } { "Go back to revision " (revision) }
        })
    }

    /// `typed` is the id and the payload of a try that was refused.
    pub fn add_variant(self, typed: Option<[&str; 2]>) -> Markup {
        let [id, payload] = typed.unwrap_or_default();
        let fields = html! {
            label { "Id" input name="variant" value=(id) required maxlength="128"; }
            label { "Payload, as JSON or text" input name="payload" value=(payload); }
            button.primary name="verb" value="add" { "Add" }
        };
        html! { details open[typed.is_some()] { summary { "Add a variant" } (self.form(&fields)) } }
    }
}
