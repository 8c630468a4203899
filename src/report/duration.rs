//! Whether a verdict rests on enough time, so that no day of the week decides alone.

use rustc_hash::FxHashMap;

use crate::base::{Span, Timestamp};
use crate::counts::{Period, Timeline};
use crate::experiment::{Experiment, Status};

/// When the visitors of the whole `min_duration` will have had their conversion window. That time
/// runs from when every live variant has been shown, and pauses do not count.
///
/// `None` if there is nothing to wait for, as when most counts were imported without a date.
pub fn min_duration_judged(experiment: &Experiment, timeline: &Timeline) -> Option<Timestamp> {
    let (settings, variants) = (&experiment.settings, &experiment.variants);
    let (undated, dated) =
        timeline.periods.split_at(timeline.periods.partition_point(|p| p.start <= Period::UNDATED));
    let exposures =
        |periods: &[Period]| periods.iter().map(|p| p.total().exposures as f64).sum::<f64>();
    if settings.min_duration == Span(0) || exposures(undated) >= exposures(dated) {
        return None;
    }
    let mut first_shown = FxHashMap::default();
    for period in dated.iter().rev() {
        first_shown.extend(period.tallies.iter().map(|entry| (entry.0, period.start)));
    }
    let began =
        *variants.live().iter().filter_map(|&k| first_shown.get(&variants[k].number)).max()?;
    Some(
        began
            + experiment.lifecycle.paused_for
            + settings.min_duration
            + settings.conversion_window,
    )
}

/// Whether the verdict must wait. It need not once the experiment has ended and every window has closed.
pub(super) fn is_too_short(experiment: &Experiment, timeline: &Timeline, now: Timestamp) -> bool {
    let (settings, window) = (&experiment.settings, experiment.settings.conversion_window);
    if settings.end_time.is_some_and(|end| end <= now)
        && timeline.next_closing(window, now).is_none()
    {
        return false;
    }
    let paused =
        if let Status::Paused { since } = experiment.lifecycle.status { Some(since) } else { None };
    let judged = [paused, settings.end_time]
        .into_iter()
        .flatten()
        .map(|stop| stop + window)
        .fold(now, Timestamp::min);
    min_duration_judged(experiment, timeline).is_some_and(|time| judged < time)
}
