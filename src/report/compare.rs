//! A verdict from plain counts, with no server.

use super::{Analysis, VariantReport, Verdict};
use crate::base::{Id, Result, Timestamp, Uid};
use crate::counts::{Count, Period, Tally, Timeline};
use crate::experiment::{Draft, Experiment, Settings, VariantDraft};
use crate::stats::Beta;

/// The counts of one variant.
#[derive(Clone, Copy, Debug)]
pub struct Counts<'a> {
    /// The variant's name.
    pub id: &'a str,
    /// How many of the exposures converted.
    pub conversions: u64,
    /// How often it was shown.
    pub exposures: u64,
}

/// The result of [`compare`].
#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    /// In the order given. The first is the control.
    pub variants: Vec<VariantReport>,
    /// Whether to stop, and on which of them.
    pub verdict: Verdict,
}

/// Compares variants that ran side by side, and whose visitors have all had time to convert.
///
/// `prior` is every variant's. `None` gives the server's default, which expects small lifts.
/// `threshold` is the threshold of caring: the share of the leader's rate that nobody minds losing.
///
/// ```
/// use banditd::{Counts, VerdictState, compare, stats::Beta};
///
/// let a = Counts { id: "A", conversions: 112, exposures: 581 };
/// let b = Counts { id: "B", conversions: 75, exposures: 583 };
/// let comparison = compare(&[a, b], Beta::FLAT, 0.005)?;
///
/// assert!((comparison.variants[0].win_probability - 0.998556).abs() < 1e-6);
/// assert_eq!(comparison.verdict.state, VerdictState::Stop);
/// assert_eq!(comparison.verdict.leader.as_str(), "A");
/// # Ok::<(), banditd::Error>(())
/// ```
///
/// # Errors
///
/// Names a malformed or repeated id, more conversions than exposures, or a threshold outside (0, 1].
pub fn compare(
    counts: &[Counts<'_>],
    prior: impl Into<Option<Beta>>,
    threshold: f64,
) -> Result<Comparison> {
    compare_with(
        counts,
        prior.into(),
        Settings { threshold_of_caring: threshold, ..Settings::default() },
    )
}

pub fn compare_with(
    counts: &[Counts<'_>],
    prior: Option<Beta>,
    settings: Settings,
) -> Result<Comparison> {
    let now = Timestamp::default();
    let variant = |counts: &Counts<'_>| {
        Ok(VariantDraft { prior, ..VariantDraft::named(Id::parse("variant", counts.id)?) })
    };
    let draft = Draft {
        id: Id::parse("id", "comparison")?,
        settings,
        variants: counts.iter().map(variant).collect::<Result<_>>()?,
    };
    let experiment = Experiment::new(draft, Uid(0), now)?;
    let mut timeline = Timeline::default();
    for (counts, variant) in counts.iter().zip(experiment.variants.iter()) {
        let tally = Tally::of(counts.conversions, counts.exposures);
        tally.validate(None).map_err(|error| error.within(counts.id))?;
        if tally.exposures > 0 {
            timeline.add(&Count {
                period: Period::UNDATED,
                variant: variant.number,
                tally,
                ..Count::default()
            });
        }
    }
    let analysis = Analysis::plain(&experiment, timeline, now);
    Ok(Comparison { variants: VariantReport::all(&analysis), verdict: Verdict::of(&analysis) })
}
