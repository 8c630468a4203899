//! One experiment's counts, and when each thing that is derived from them is due again.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::attribute_schedule::AttributeSchedule;
use super::debounced_job::DebouncedJob;
use super::fit_schedule::FitSchedule;
use crate::base::{MetricNo, Span, Timestamp};
use crate::counts::{Count, ExperimentCounts, Tally};
use crate::experiment::{Experiment, Review};
use crate::model::{self, AttributeInput, AttributeModel, Beliefs, FitInput, Models, SegmentModel};
use crate::report::{self, Summary};
use crate::store::Offsets;

/// How often the log is read: half of the 100 ms that beliefs may be behind the last reward.
pub const FOLLOW_EVERY: Duration = Duration::from_millis(50);

/// A few exposures without a conversion say so little that they can wait this long for a refit.
const LONGEST_REFIT_DELAY: Span = Span::seconds(30);

/// `wait`, less the time that passes between two reads of the log anyway.
fn extra_delay(wait: Duration) -> Span {
    wait.saturating_sub(FOLLOW_EVERY).into()
}

#[derive(Debug)]
pub struct Aggregates {
    pub experiment: Arc<Experiment>,
    pub counts: ExperimentCounts,
    /// `counts` hold what the log has up to here.
    pub offsets: Offsets,
    /// Grows with every change.
    pub version: u64,
    /// The version that the last checkpoint holds.
    pub saved_version: u64,
    pub total: Tally,
    total_at_refit: Tally,
    /// Renews the beliefs that choices are drawn from.
    pub refit: DebouncedJob,
    refit_cost: Duration,
    pub segment_fits: FitSchedule,
    pub attribute_fits: AttributeSchedule,
    /// Concludes or ends the experiment if it is time to.
    pub review: DebouncedJob,
    /// When the follower will next look at these jobs.
    pub timer: Option<Timestamp>,
    /// The last summary, and until when it is valid.
    pub summary: Option<(Arc<Summary>, Timestamp)>,
}

impl Aggregates {
    pub fn new(
        experiment: Arc<Experiment>,
        mut counts: ExperimentCounts,
        offsets: Offsets,
    ) -> Self {
        counts.declare(experiment.attributes.numbers());
        Self {
            total: counts.timeline.total(),
            experiment,
            counts,
            offsets,
            version: 0,
            saved_version: 0,
            total_at_refit: Tally::default(),
            refit: DebouncedJob::default(),
            refit_cost: Duration::ZERO,
            segment_fits: FitSchedule::default(),
            attribute_fits: AttributeSchedule::default(),
            review: DebouncedJob::default(),
            timer: None,
            summary: None,
        }
    }

    pub fn define(&mut self, experiment: Arc<Experiment>, now: Timestamp) {
        self.counts.forget_all_but(&experiment);
        if experiment.settings.attributes != self.experiment.settings.attributes {
            self.counts.declare(experiment.attributes.numbers());
            self.attribute_fits.model = None;
        }
        self.total = self.counts.timeline.total();
        self.experiment = experiment;
        self.changed(now);
        if self.counts.segments.is_some() {
            self.segment_fits.redefined(now);
        }
        self.request_review(now);
    }

    pub fn add<'a>(&mut self, counts: impl Iterator<Item = &'a Count>, now: Timestamp) {
        // A reward can still come for a variant that has been forgotten.
        let is_known = |count: &&Count| self.experiment.variants.position(count.variant).is_some();
        let counts: Vec<&Count> = counts.filter(is_known).collect();
        self.counts.add_all(&counts);
        for count in counts.iter().filter(|count| count.metric == MetricNo::GOAL) {
            self.total += count.tally;
            self.total.withdraw(count.withdrawn);
        }
        self.changed(now);
        let (total, before) = (self.total, self.total_at_refit);
        let is_rewarded = (total.conversions, total.value) != (before.conversions, before.value);
        let many = (total.exposures / 50).clamp(20, 1_000);
        self.refit.request(match (is_rewarded, total.exposures >= before.exposures + many) {
            (true, _) => now,
            (false, true) => now + extra_delay(self.refit_cost * 100),
            (false, false) => now + LONGEST_REFIT_DELAY,
        });
        if self.counts.segments.is_some() {
            self.segment_fits.counted(now);
        }
        self.request_review(now);
    }

    /// Whether copying or listing the counts can take more than a few milliseconds.
    pub fn is_large(&self) -> bool {
        let segments = self.counts.segments.as_ref().map_or(0, |segments| segments.nodes.len());
        let cells = self
            .counts
            .profiles
            .iter()
            .flat_map(|profiles| profiles.periods.values())
            .map(|cells| cells.len());
        segments > 10_000 || cells.sum::<usize>() > 100_000
    }

    fn changed(&mut self, now: Timestamp) {
        self.attribute_fits.changed(&self.counts, now);
        self.version += 1;
        self.summary = None;
    }

    fn request_review(&mut self, now: Timestamp) {
        let next = self.experiment.next_review(None, self.last_closing(), now);
        self.review.request(self.due_review(now).map(|_| now).or(next));
    }

    fn last_closing(&self) -> Option<Timestamp> {
        let settings = &self.experiment.settings;
        settings
            .end_time
            .and_then(|_| self.counts.timeline.last_closing(settings.conversion_window))
    }

    pub fn due_review(&self, now: Timestamp) -> Option<Review> {
        self.experiment.review(self.last_closing(), now)
    }

    /// When to review again if no count changes.
    pub fn next_review(&self, now: Timestamp) -> Option<Timestamp> {
        self.experiment.next_review(self.next_judgement(now), self.last_closing(), now)
    }

    /// When the verdict next has more to go by: a window closes, or the `min_duration` is judged.
    fn next_judgement(&self, now: Timestamp) -> Option<Timestamp> {
        let (experiment, timeline) = (&self.experiment, &self.counts.timeline);
        let judged = report::min_duration_judged(experiment, timeline).filter(|&time| time > now);
        timeline
            .next_closing(experiment.settings.conversion_window, now)
            .into_iter()
            .chain(judged)
            .min()
    }

    /// When visitors who may still convert will have aged enough to call for a refit.
    fn next_ageing(&self, now: Timestamp) -> Option<Timestamp> {
        let window = self.experiment.settings.conversion_window;
        model::next_ageing(&self.counts.timeline, window, now)
    }

    /// When a `half_life` will have faded the counts enough to call for a refit.
    fn next_fading(&self, now: Timestamp) -> Option<Timestamp> {
        let half_life = self.experiment.settings.half_life?;
        let periods = &self.counts.timeline.periods;
        let is_left = periods.iter().any(|period| period.freshness(Some(half_life), now) > 0.0);
        is_left.then(|| now + Span((half_life.0 / 20).max(50)))
    }

    /// When a result that is computed now will be out of date, even if no count changes.
    pub fn valid_until(&self, now: Timestamp) -> Option<Timestamp> {
        let end = self.experiment.settings.end_time.filter(|&end| end > now);
        [self.next_judgement(now), self.next_fading(now), self.next_ageing(now), end]
            .into_iter()
            .flatten()
            .min()
    }

    pub fn models(&self) -> Models {
        Models {
            segments: self.segment_fits.models.clone(),
            attributes: self.attribute_fits.model.clone(),
        }
    }

    pub fn begin_attribute_fit(&mut self, now: Timestamp) -> Option<AttributeInput> {
        self.attribute_fits.begin(&self.experiment, &self.counts, now)
    }

    pub fn finish_attribute_fit(&mut self, model: AttributeModel, cost: Duration) {
        self.attribute_fits.finish(model, &mut self.counts, cost);
        self.summary = None;
    }

    /// Does the refit.
    pub fn beliefs(&mut self, now: Timestamp) -> Beliefs {
        let began = Instant::now();
        if let Some(segments) = &mut self.counts.segments {
            let changed = segments.take_changed();
            self.segment_fits.refresh(&self.experiment, &self.counts, &changed);
        }
        let beliefs =
            Beliefs::new(self.experiment.clone(), &self.counts.timeline, self.models(), now);
        self.total_at_refit = self.total;
        self.refit.request(self.next_fading(now));
        self.refit.request(self.next_ageing(now));
        self.refit_cost = began.elapsed();
        self.refit.finish(now + extra_delay(self.refit_cost * 10));
        beliefs
    }

    /// The segments to fit now, if any. The result goes to [`Self::finish_fit`].
    pub fn begin_fit(&mut self, now: Timestamp) -> Option<FitInput> {
        let until = self.valid_until(now);
        self.segment_fits.begin(&self.experiment, &mut self.counts, until, now)
    }

    pub fn finish_fit(&mut self, model: SegmentModel, cost: Duration, now: Timestamp) {
        self.segment_fits.finish(model, &self.experiment, &self.counts, cost, now);
        self.summary = None;
        self.request_review(now);
    }

    /// Makes every job that is waiting due now.
    pub fn restart_schedule(&mut self, now: Timestamp) {
        self.refit.restart(now);
        self.review.restart(now);
        self.segment_fits.restart(now);
        self.attribute_fits.job.restart(now);
        (self.timer, self.summary) = (None, None);
    }

    pub fn next_due(&self) -> Option<Timestamp> {
        let jobs = [&self.refit, &self.segment_fits.job, &self.attribute_fits.job, &self.review];
        jobs.into_iter().filter_map(DebouncedJob::due).min()
    }
}
