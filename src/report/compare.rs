//! A verdict from plain counts, with no server.

use super::{Analysis, VariantReport, Verdict};
use crate::base::{Id, Result, Span, Timestamp, Uid};
use crate::counts::{ExperimentCounts, ImportRow, Tally};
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
    let ids: Vec<String> = counts.iter().map(|counts| counts.id.into()).collect();
    let rows: Vec<_> = counts
        .iter()
        .map(|counts| ImportRow::of(counts.id, Tally::of(counts.conversions, counts.exposures)))
        .collect();
    compare_rows(
        &ids,
        &rows,
        prior.into(),
        Settings { threshold_of_caring: threshold, ..Settings::default() },
    )
}

/// The same for the variants `ids`. Where rows have times, variants are compared within each.
pub fn compare_rows(
    ids: &[String],
    rows: &[ImportRow],
    prior: Option<Beta>,
    settings: Settings,
) -> Result<Comparison> {
    let settings = Settings { min_duration: Span(0), ..settings };
    let now = rows.iter().filter_map(|row| row.time).max().unwrap_or_default()
        + settings.conversion_window;
    let variant =
        |id: &String| Ok(VariantDraft { prior, ..VariantDraft::named(Id::parse("variant", id)?) });
    let draft = Draft {
        id: Id::parse("id", "comparison")?,
        settings,
        variants: ids.iter().map(variant).collect::<Result<_>>()?,
    };
    let (experiment, mut counts) =
        (Experiment::new(draft, Uid(0), Timestamp::default())?, ExperimentCounts::default());
    for row in rows {
        let count = row.count(&experiment, now).map_err(|error| error.within(&row.variant_id))?;
        if count.tally.exposures > 0 {
            counts.add(&count);
        }
    }
    let analysis = Analysis::plain(&experiment, counts.timeline, now);
    Ok(Comparison { variants: VariantReport::all(&analysis), verdict: Verdict::of(&analysis) })
}
