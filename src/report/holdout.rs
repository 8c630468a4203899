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
    /// Of the others over the holdout.
    pub lift: f64,
    pub lift_interval: (f64, f64),
}

impl HoldoutReport {
    /// The two groups are compared as the variants of an A/B test are. Nothing stops on this figure,
    /// so it has no luck to take out, and gets flat priors.
    pub(super) fn of(analysis: &Analysis<'_>) -> Option<Self> {
        let Settings { ref goal, conversion_window, .. } = analysis.experiment.settings;
        let timeline = analysis.holdout.clone()?;
        let settings = Settings {
            mode: Mode::AbTest,
            goal: goal.clone(),
            conversion_window,
            ..Settings::default()
        };
        let group = |id| {
            Some(VariantDraft {
                prior: Some(Beta::FLAT),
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
        Some(Self { held_out, others, lift: rows[1].lift, lift_interval: rows[1].lift_interval })
    }
}
