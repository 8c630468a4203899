//! What an experiment has earned, measured against the visitors who were held out of it.

use super::{Analysis, VariantReport};
use crate::base::{Id, Uid};
use crate::counts::Tally;
use crate::experiment::{Draft, Experiment, Mode, Settings, VariantDraft};
use crate::stats::Beta;

#[derive(Clone, Debug, PartialEq)]
pub struct HoldoutReport {
    pub held_out: Tally,
    pub others: Tally,
    /// Of the others over the holdout, with its interval. `None` until both have visitors and one has converted.
    pub lift: Option<(f64, (f64, f64))>,
}

impl HoldoutReport {
    /// The two groups are compared as the variants of an A/B test are. Nothing stops on this figure,
    /// so it has no luck to take out. Each gets a prior of its own at their joint rate, worth one conversion.
    pub(super) fn of(analysis: &Analysis<'_>) -> Option<Self> {
        let Settings { ref goal, conversion_window, .. } = analysis.experiment.settings;
        let timeline = analysis.holdout.clone()?;
        let settings = Settings {
            mode: Mode::AbTest,
            goal: goal.clone(),
            conversion_window,
            ..Settings::default()
        };
        let all = timeline.total();
        let rate = (all.conversions as f64 + 0.5) / (all.exposures as f64 + 1.0);
        let rarer = rate.min(1.0 - rate);
        let group = |id| {
            Some(VariantDraft {
                prior: Beta::new(rate / rarer, (1.0 - rate) / rarer),
                ..VariantDraft::named(Id::parse("id", id).ok()?)
            })
        };
        let variants = vec![group("holdout")?, group("others")?];
        let groups = Experiment::new(
            Draft { id: analysis.experiment.id.clone(), settings, variants },
            Uid(0),
            analysis.now,
        )
        .ok()?;
        let rows = VariantReport::all(&Analysis::plain(&groups, timeline, analysis.now));
        let [held_out, others] =
            [0, 1].map(|k| Tally::of(rows[k].conversion_count, rows[k].exposure_count));
        let is_known = held_out.exposures.min(others.exposures).min(all.conversions) > 0;
        Some(Self {
            held_out,
            others,
            lift: is_known.then_some((rows[1].lift, rows[1].lift_interval)),
        })
    }
}
