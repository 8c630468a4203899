//! The verdict: whether to stop, and on which variant.

use super::{Analysis, Breach, caps, duration, guardrails, sample_ratio};
use crate::base::{Id, Result, Timestamp};
use crate::counts::Tally;
use crate::experiment::{Experiment, LifecycleState, Mode, Review, Settings, Status};
use crate::stats::stopping::StoppingRule;
use crate::stats::{Beta, Contest};

/// With fewer conversions than this, or fewer exposures without one, priors decide and not the data.
pub(super) const FEWEST_EVENTS: u64 = 20;
/// A choice that is less likely than this to be the better one is called a tie.
const CLEAR_WIN: f64 = 0.95;

/// What the history calls a guardrail's action.
pub const STOP_VARIANT: &str = "stop_variant";

/// Whether an experiment can stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerdictState {
    /// Too few visitors' conversion windows have closed to say.
    NotEnoughData,
    /// No variant will do yet; the summary says why.
    Continue,
    /// Choosing the leader now is expected to lose less than the threshold of caring.
    Stop,
}

/// What to do, judged from the same posterior as the table of variants.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// Whether to stop.
    pub state: VerdictState,
    /// The variant to stop on. Before that, the one with the best estimate.
    pub leader: Id,
    /// The expected loss of that choice, over the leader's rate.
    pub relative_expected_loss: f64,
    /// Whether an A/B test's traffic is split more unevenly than chance explains.
    pub uneven_split: bool,
    /// The variants that guardrails have stopped, or are about to.
    pub breaches: Vec<Breach>,
    /// One or two plain sentences.
    pub summary: String,
}

impl Verdict {
    /// The leader, if it is time to stop.
    pub fn winner(&self) -> Option<&Id> {
        (self.state == VerdictState::Stop).then_some(&self.leader)
    }

    /// Stops the variants that breach a guardrail, or else finishes the experiment if `review` allows.
    /// Returns what the history is to call that, if anything has changed.
    pub(crate) fn act_on(
        &self,
        experiment: &mut Experiment,
        review: Review,
    ) -> Result<Option<&'static str>> {
        let (status, live) = (experiment.lifecycle.status, experiment.variants.live().len());
        for Breach { metric_id, variant_id } in self.breaches.iter().filter(|_| !review.last) {
            if experiment.variants.live()[1..].contains(&experiment.find(variant_id.as_str())?) {
                experiment.stop_variant(variant_id, metric_id, review.as_of)?;
            }
        }
        if experiment.variants.live().len() < live {
            return Ok(Some(STOP_VARIANT));
        }
        experiment.act_on(review, self.winner());
        Ok((experiment.lifecycle.status != status)
            .then(|| if experiment.winner().is_some() { "conclude" } else { "end" }))
    }

    pub(crate) fn of(analysis: &Analysis<'_>) -> Self {
        let experiment = analysis.experiment;
        let table = rule(&experiment.settings, analysis.live_scores(), analysis.contest());
        let uneven_split = sample_ratio::is_mismatched(experiment, &analysis.timeline);
        let (state, leader, advice) = match missing_data(analysis) {
            Some(missing) => (
                VerdictState::NotEnoughData,
                table.leader(),
                format!("Not enough data: {missing}."),
            ),
            None => match decide(analysis, &table, uneven_split) {
                Ok(choice) => {
                    (VerdictState::Stop, choice, reason_to_stop(analysis, &table, choice))
                }
                Err(reason) => (VerdictState::Continue, table.leader(), reason),
            },
        };
        let last_closing = analysis.timeline.last_closing(experiment.settings.conversion_window);
        let is_awaited = |&time: &Timestamp| {
            time > analysis.now && experiment.lifecycle.status == Status::Active
        };
        let summary = match (experiment.winner(), experiment.state(analysis.now)) {
            (Some(winner), _) => {
                let who = if experiment.settings.holdout.is_some() { "everyone but the holdout" } else { "everyone" };
format!("Nothing to do: it has concluded, and {who} gets \"{}\".", winner.id)
            }
            (None, LifecycleState::Paused) if experiment.has_finished(analysis.now) => {
                "Its winner is paused, and everyone gets the control. Resume, conclude or reopen it.".into()
            }
            (None, LifecycleState::Ended) if state != VerdictState::Stop => match last_closing
                .filter(is_awaited)
            {
                Some(time) => format!(
                    "Wait: enrolment has ended, and the last conversion window closes at {time}."
                ),
                None => "Nothing to do: it ended without a winner, and everyone gets the control."
                    .into(),
            },
            (None, LifecycleState::Paused) => format!("It is paused, and everyone gets the control. {}", as_finding(&advice)),
(None, LifecycleState::Scheduled) => "It has not started, and everyone gets the control.".into(),
_ if analysis.is_part => as_finding(&advice),
_ => advice, };
        let breaches = Breach::all(analysis);
        let summary = match breaches.last().filter(|_| !experiment.has_finished(analysis.now)) {
            Some(Breach { metric_id, variant_id }) => {
                let harm = format!(
                    "A guardrail has stopped \"{variant_id}\", which harms \"{metric_id}\""
                );
                if experiment.variants.live().len() > 1 {
                    format!("{harm}. {summary}")
                } else {
                    format!("{harm}, and everyone gets the control.")
                }
            }
            None => summary,
        };
        let relative_expected_loss = f64::from(analysis.has_data()) * table.relative_loss(leader);
        Self {
            state,
            leader: id(analysis, leader).clone(),
            relative_expected_loss,
            uneven_split,
            breaches,
            summary,
        }
    }
}

/// The same without its call to act, where there is nothing to stop or to keep running.
fn as_finding(advice: &str) -> String {
    advice.replacen("Keep running:", "Not settled:", 1).replacen(
        "Stop and choose",
        "The choice here is",
        1,
    )
}

fn id<'a>(analysis: &Analysis<'a>, index: usize) -> &'a Id {
    let variants = &analysis.experiment.variants;
    &variants[variants.live()[index]].id
}

pub(super) fn rule<'a>(
    settings: &Settings,
    beliefs: &'a [Beta],
    contest: &'a Contest,
) -> StoppingRule<'a> {
    let Settings { threshold_of_caring: threshold, min_win_probability, ref goal, .. } = *settings;
    StoppingRule { beliefs, contest, direction: goal.direction(), threshold, min_win_probability }
}

/// The live variant to stop on, or the sentence that says why not.
fn decide(
    analysis: &Analysis<'_>,
    table: &StoppingRule<'_>,
    uneven_split: bool,
) -> Result<usize, String> {
    let (settings, leader) = (&analysis.experiment.settings, table.leader());
    let (name, loss, gain) =
        (id(analysis, leader), table.relative_loss(leader), analysis.gain_from_personalising);
    if uneven_split {
        return Err("Do not decide yet: traffic is split more unevenly than chance explains, \
                    so look for lost exposures or a lopsided import."
            .into());
    } else if settings.mode == Mode::Bandit && analysis.timeline.is_ranked() {
        return Err(format!(
            "Keep running: a ranking has no one winner, and \"{name}\" leads for now."
        ));
    } else if gain > table.threshold && (loss < table.threshold || gain > 2.0 * loss) {
        let by_attributes =
            analysis.attributes.as_ref().is_some_and(|found| !found.groups.is_empty());
        let (gain, who) = (percent(gain), if by_attributes { "visitors" } else { "segments" });
        let why = format!("Keep running: {who} have different winners");
        return Err(format!(
            "{why}, and showing each its own does {gain} better than \"{name}\" everywhere."
        ));
    }
    let leads_but = |why: String| format!("Keep running: \"{name}\" leads, but {why}.");
    let choice = table.choice().ok_or_else(|| {
        leads_but(if loss < table.threshold {
            let (chance, needed) =
                (table.chance_to_beat_control(leader), table.min_win_probability * 100.0);
            let chance = (chance * 1_000.0).floor() / 10.0;
            format!(
                "its chance of beating the control is {chance}%, below the {}% that it needs",
                needed as f32
            )
        } else {
            format!("choosing it now {}", risk(analysis, loss, "above"))
        })
    })?;
    let is_enrolling = !analysis.experiment.has_finished(analysis.now);
    if let Some(rival) = caps::uncapped_rival(analysis, choice) {
        let capped: i64 = analysis.timeline.excess.iter().map(|entry| entry.1.visitors).sum();
        return Err(format!(
            "Do not decide from this table: max_value capped the orders of {capped} visitors, and without the cap \"{}\" clearly does better.",
            id(analysis, rival)
        ));
    } else if let Some(until) = analysis
        .experiment
        .lifecycle
        .reopened_until
        .filter(|&until| analysis.now < until && is_enrolling)
    {
        return Err(leads_but(format!(
            "it has been reopened, and gathers new evidence until {until}"
        )));
    } else if duration::is_too_short(analysis.experiment, &analysis.timeline, analysis.now) {
        return Err(leads_but(format!(
            "the min_duration of {} has not yet been judged",
            settings.min_duration
        )));
    }
    if let Some((counts, chance)) = guardrails::doubt(analysis, choice) {
        let (metric, harm) = (
            &counts.metric.id,
            counts.metric.guardrail.map_or(0.0, |guardrail| guardrail.max_harm),
        );
        let (harm, chance, needed) =
            (percent(harm), percent(chance), percent(guardrails::PLAUSIBLE));
        return Err(leads_but(format!(
            "the chance that it harms \"{metric}\" by more than {harm} is still {chance}, and must fall below {needed}"
        )));
    }
    let closed = analysis.closed_scores();
    let is_confirmed =
        rule(settings, closed, &Contest::of(closed, table.direction)).accepts(choice);
    is_confirmed.then_some(choice).ok_or_else(|| {
        let window = settings.conversion_window;
        leads_but(format!(
            "the visitors whose {window} conversion window has closed do not yet confirm a choice"
        ))
    })
}

fn reason_to_stop(analysis: &Analysis<'_>, table: &StoppingRule<'_>, choice: usize) -> String {
    let chance = match choice {
        0 => table.contest.win_probability[0],
        _ => table.chance_to_beat_control(choice),
    };
    let tie = if chance < CLEAR_WIN { "the data show no real difference, and " } else { "" };
    let risk = risk(analysis, table.relative_loss(choice), "below");
    format!("Stop and choose \"{}\": {tie}that {risk}.", id(analysis, choice))
}

fn risk(analysis: &Analysis<'_>, relative_loss: f64, side: &str) -> String {
    let settings = &analysis.experiment.settings;
    let measure = if settings.goal.max_value.is_some() { "value" } else { "rate" };
    let (loss, threshold) = (percent(relative_loss), percent(settings.threshold_of_caring));
    format!("risks {loss} of its {measure}, {side} the {threshold} threshold of caring")
}

/// What is missing for a verdict, if anything.
fn missing_data(analysis: &Analysis<'_>) -> Option<String> {
    let (variants, settings) = (&analysis.experiment.variants, &analysis.experiment.settings);
    let window = settings.conversion_window;
    let (mut closed, mut is_judged) = (Tally::default(), vec![false; variants.len()]);
    for period in analysis.timeline.periods.iter().filter(|p| p.closes(window) <= analysis.now) {
        for (position, tally) in
            period.tallies.iter().filter_map(|(k, t)| Some((variants.position(*k)?, t)))
        {
            closed += *tally;
            is_judged[position] = true;
        }
    }
    let pending = analysis.timeline.next_closing(window, analysis.now).is_some();
    let whose = if pending {
        format!(" whose {window} conversion window has closed")
    } else {
        String::new()
    };
    if analysis.timeline.total().exposures == 0 {
        Some("there have been no visitors yet".into())
    } else if variants.live().len() < 2 {
        Some("a verdict needs a second live variant".into())
    } else if closed.conversions < FEWEST_EVENTS {
        Some(format!("a verdict needs {FEWEST_EVENTS} converted visitors{whose}"))
    } else if closed.unconverted() < FEWEST_EVENTS && settings.goal.max_value.is_none() {
        Some(format!("a verdict needs {FEWEST_EVENTS} unconverted visitors{whose}"))
    } else {
        let unjudged = variants.live().iter().find(|&&position| !is_judged[position]);
        unjudged
            .map(|&position| format!("\"{}\" has had no visitors{whose}", variants[position].id))
    }
}

/// A share as a percentage with two significant digits.
fn percent(share: f64) -> String {
    if share < 1e-5 {
        return "under 0.001%".into();
    }
    let decimals = (-1.0 - share.log10().floor()).max(0.0) as usize;
    let digits = format!("{:.decimals$}", share * 100.0);
    format!(
        "{}%",
        if decimals > 0 { digits.trim_end_matches('0').trim_end_matches('.') } else { &digits }
    )
}
