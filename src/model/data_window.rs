//! Which counts a fit looks at, and with what weight.

use crate::base::{Span, Timestamp};
use crate::counts::Period;
use crate::experiment::Experiment;

/// A retired variant links live ones that ran beside it at different times. This many of the most
/// recently retired take part in a fit.
const RETIRED_IN_FIT: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataWindow {
    /// Everything up to now, faded by the `half_life`. Choices are drawn from this.
    Present(Timestamp),
    /// The same, from visitors whose window has closed. A verdict must hold for these too.
    Closed(Timestamp),
    /// Every variant and period at full weight, to judge the past by.
    Hindsight,
}

impl DataWindow {
    pub fn weight(self, period: &Period, experiment: &Experiment) -> f64 {
        let (settings, window) = (&experiment.settings, experiment.settings.conversion_window);
        // Age is counted up to the newest visitor that there can be.
        let fade = |newest: Timestamp| {
            period.freshness(
                settings.half_life,
                settings.end_time.map_or(newest, |end| end.min(newest)),
            )
        };
        match self {
            Self::Hindsight => 1.0,
            Self::Closed(now) if period.closes(window) > now => 0.0,
            Self::Closed(now) => fade(now + Span(-window.0)),
            Self::Present(now) => fade(now),
        }
    }

    /// The positions of the variants that take part: first the live ones, in order.
    pub fn variants(self, experiment: &Experiment) -> Vec<usize> {
        let retired = if self == Self::Hindsight { usize::MAX } else { RETIRED_IN_FIT };
        let variants = &experiment.variants;
        variants
            .live()
            .iter()
            .copied()
            .chain(variants.retired().into_iter().take(retired))
            .collect()
    }
}
