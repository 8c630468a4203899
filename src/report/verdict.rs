//! The verdict: whether to stop, and on which variant.

use super::{Analysis, sample_ratio};
use crate::base::Id;
use crate::experiment::LifecycleState;
use crate::model::DataWindow;
use crate::stats::stopping::{self, Risk};

/// With fewer conversions than this, or fewer exposures without one, priors decide and not the data.
const FEWEST_EVENTS: f64 = 20.0;

/// Whether an experiment can stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum VerdictState {
    /// Too few visitors' conversion windows have closed to say.
    NotEnoughData,
    /// Choosing now would risk more than the threshold of caring.
    Continue,
    /// Choosing the leader now is expected to lose less than the threshold of caring.
    Stop,
}

/// What to do, judged from the visitors whose conversion window has closed.
#[derive(Clone, Debug, PartialEq)]
pub struct Verdict {
    /// Whether to stop.
    pub state: VerdictState,
    /// The variant to choose, if one had to be chosen now.
    pub leader: Id,
    /// The expected loss of that choice, over the leader's rate.
    pub relative_expected_loss: f64,
    /// Whether an A/B test's traffic is split more unevenly than chance explains.
    pub uneven_split: bool,
    /// One plain sentence.
    pub summary: String,
}

impl Verdict {
    /// The leader, if it is time to stop.
    pub fn winner(&self) -> Option<&Id> {
        (self.state == VerdictState::Stop).then_some(&self.leader)
    }

    pub(crate) fn of(analysis: &Analysis<'_>) -> Self {
        let (experiment, settings) = (analysis.experiment, &analysis.experiment.settings);
        let direction = settings.goal.direction();
        let Risk { leader, relative_loss } = stopping::risk(&analysis.closed, direction);
        let missing = missing_data(analysis);
        let leading = direction.best(
            analysis.present.scores[..analysis.closed.len()].iter().map(|score| score.mean()),
        );
        let position = experiment.variants.live()[if missing.is_some() { leading } else { leader }];
        let id = &experiment.variants[position].id;
        let uneven_split = sample_ratio::is_mismatched(experiment, &analysis.timeline);

        let threshold = settings.threshold_of_caring;
        let gain = analysis
            .personalised
            .map_or(0.0, |mean| direction.sign() * (mean / analysis.closed[leader].mean() - 1.0));
        let measure = if settings.goal.max_value.is_some() { "value" } else { "rate" };
        let risk = |side: &str| {
            let (loss, threshold) = (percent(relative_loss), percent(threshold));
            format!("risks {loss} of its {measure}, {side} the {threshold} threshold of caring")
        };
        let (state, advice) = if let Some(missing) = missing {
            (VerdictState::NotEnoughData, format!("Not enough data: {missing}."))
        } else if uneven_split {
            let advice = "Do not decide yet: traffic is split more unevenly than chance explains, \
                          so look for lost exposures or a lopsided import.";
            (VerdictState::Continue, advice.into())
        } else if gain > threshold && (relative_loss < threshold || gain > 2.0 * relative_loss) {
            let (gain, why) = (percent(gain), "Keep running: segments have different winners");
            (
                VerdictState::Continue,
                format!(
                    "{why}, and showing each its own does {gain} better than \"{id}\" everywhere."
                ),
            )
        } else if relative_loss < threshold {
            (VerdictState::Stop, format!("Stop and choose \"{id}\": that {}.", risk("below")))
        } else {
            (
                VerdictState::Continue,
                format!("Keep running: \"{id}\" leads, but choosing it now {}.", risk("above")),
            )
        };
        let summary = match (experiment.winner(), experiment.state(analysis.now)) {
            (Some(winner), _) => {
                format!("Nothing to do: it has concluded, and everyone gets \"{}\".", winner.id)
            }
            (None, LifecycleState::Ended) if state != VerdictState::Stop => {
                "Nothing to do: it ended without a winner, and everyone gets the control.".into()
            }
            _ => advice,
        };
        Self {
            state,
            leader: id.clone(),
            relative_expected_loss: relative_loss,
            uneven_split,
            summary,
        }
    }
}

/// What is missing for a verdict, if anything.
fn missing_data(analysis: &Analysis<'_>) -> Option<String> {
    let variants = &analysis.experiment.variants;
    let (mut conversions, mut unconverted) = (0.0, 0.0);
    let mut is_judged = vec![false; variants.len()];
    for period in &analysis.timeline.periods {
        let weight = DataWindow::Closed(analysis.now).weight(period, analysis.experiment);
        for (position, tally) in
            period.tallies.iter().filter_map(|(k, t)| Some((variants.position(*k)?, t)))
        {
            conversions += weight * tally.conversions as f64;
            unconverted += weight * tally.unconverted() as f64;
            is_judged[position] |= weight > 0.0;
        }
    }
    let window = analysis.experiment.settings.conversion_window;
    let pending = analysis.timeline.next_closing(window, analysis.now).is_some();
    let whose = if pending {
        format!(" whose {window} conversion window has closed")
    } else {
        String::new()
    };
    if variants.live().len() < 2 {
        Some("a verdict needs a second live variant".into())
    } else if conversions < FEWEST_EVENTS {
        Some(format!("a verdict needs {FEWEST_EVENTS} converted visitors{whose}"))
    } else if unconverted < FEWEST_EVENTS && analysis.experiment.settings.goal.max_value.is_none() {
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
