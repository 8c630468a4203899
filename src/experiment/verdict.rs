//! The verdict: whether to stop, and on which variant.

use super::{Analysis, Id, Lens, Mode, State, VariantNo};
use crate::stats::chi_square_tail;
use crate::stats::stopping::{self, Risk};

/// With fewer conversions than this, or fewer exposures without one, priors decide and not the data.
const FEWEST_EVENTS: f64 = 20.0;

/// A split less likely than this is taken for a fault.
const UNEVEN_SPLIT: f64 = 0.001;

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
}

impl Analysis<'_> {
    pub fn verdict(&self) -> Verdict {
        let (experiment, settings) = (self.experiment, &self.experiment.settings);
        let direction = settings.goal.direction();
        let Risk { leader, relative_loss } = stopping::risk(&self.closed, direction);
        let lack = self.lack();
        let leading = direction
            .best(self.present.scores[..self.closed.len()].iter().map(|score| score.mean()));
        let position = experiment.variants.live()[if lack.is_some() { leading } else { leader }];
        let id = &experiment.variants[position].id;
        let uneven_split = settings.mode == Mode::AbTest && self.split_probability() < UNEVEN_SPLIT;

        let threshold = settings.threshold_of_caring;
        let gain = self
            .personalised
            .map_or(0.0, |mean| direction.sign() * (mean / self.closed[leader].mean() - 1.0));
        let measure = if settings.goal.max_value.is_some() { "value" } else { "rate" };
        let risk = |side: &str| {
            let (loss, threshold) = (percent(relative_loss), percent(threshold));
            format!("risks {loss} of its {measure}, {side} the {threshold} threshold of caring")
        };
        let (state, advice) = if let Some(lack) = lack {
            (VerdictState::NotEnoughData, format!("Not enough data: {lack}."))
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
        let summary = match (experiment.winner(), experiment.state(self.now)) {
            (Some(winner), _) => {
                format!("Nothing to do: it has concluded, and everyone gets \"{}\".", winner.id)
            }
            (None, State::Ended) if state != VerdictState::Stop => {
                "Nothing to do: it ended without a winner, and everyone gets the control.".into()
            }
            _ => advice,
        };
        Verdict {
            state,
            leader: id.clone(),
            relative_expected_loss: relative_loss,
            uneven_split,
            summary,
        }
    }

    /// What is missing for a verdict, if anything.
    fn lack(&self) -> Option<String> {
        let variants = &self.experiment.variants;
        let (mut conversions, mut silent) = (0.0, 0.0);
        let mut is_judged = vec![false; variants.len()];
        for period in &self.timeline.periods {
            let weight = Lens::Closed(self.now).weight(period, self.experiment);
            for (position, tally) in
                period.tallies.iter().filter_map(|(k, t)| Some((variants.position(*k)?, t)))
            {
                conversions += weight * tally.conversions as f64;
                silent += weight * tally.silent() as f64;
                is_judged[position] |= weight > 0.0;
            }
        }
        let window = self.experiment.settings.conversion_window;
        let pending = self.timeline.next_closing(window, self.now).is_some();
        let whose = if pending {
            format!(" whose {window} conversion window has closed")
        } else {
            String::new()
        };
        if variants.live().len() < 2 {
            Some("a verdict needs a second live variant".into())
        } else if conversions < FEWEST_EVENTS {
            Some(format!("a verdict needs {FEWEST_EVENTS} converted visitors{whose}"))
        } else if silent < FEWEST_EVENTS && self.experiment.settings.goal.max_value.is_none() {
            Some(format!("a verdict needs {FEWEST_EVENTS} unconverted visitors{whose}"))
        } else {
            let unjudged = variants.live().iter().find(|&&position| !is_judged[position]);
            unjudged.map(|&position| {
                format!("\"{}\" has had no visitors{whose}", variants[position].id)
            })
        }
    }

    /// The probability of a split this uneven or worse, by a chi-square test. In each period the
    /// variants that were on offer are due equal shares.
    fn split_probability(&self) -> f64 {
        let variants = &self.experiment.variants;
        let live: Vec<_> = variants.live().iter().map(|&position| &variants[position]).collect();
        let (mut seen, mut due) = (vec![0.0; live.len()], vec![0.0; live.len()]);
        for period in &self.timeline.periods {
            let shown = |number: VariantNo| {
                let found = period.tallies.binary_search_by_key(&number, |entry| entry.0);
                found.map_or(0.0, |index| period.tallies[index].1.exposures as f64)
            };
            let on_offer: Vec<usize> = (0..live.len())
                .filter(|&k| {
                    live[k].was_live_at(period.last_exposure) || shown(live[k].number) > 0.0
                })
                .collect();
            let total: f64 = on_offer.iter().map(|&k| shown(live[k].number)).sum();
            for &k in &on_offer {
                seen[k] += shown(live[k].number);
                due[k] += total / on_offer.len() as f64;
            }
        }
        let terms: Vec<f64> = (seen.iter().zip(due).filter(|(_, due)| *due > 0.0))
            .map(|(seen, due)| (seen - due).powi(2) / due)
            .collect();
        chi_square_tail(terms.iter().sum(), terms.len() as f64 - 1.0)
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
