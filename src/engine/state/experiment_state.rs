//! An experiment in memory. Choices read its beliefs without a lock, and never wait for its counts.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use arc_swap::ArcSwap;
use parking_lot::{Mutex, MutexGuard};

use super::aggregates::Aggregates;
use super::node_local::NodeLocal;
use crate::attribution::AssignmentContext;
use crate::base::{Result, Segment, Shard, Timestamp, Uid};
use crate::counts::{self, Count, ExportCursor, ImportRow, PeriodClock, Tally, Timeline};
use crate::experiment::{Experiment, Review};
use crate::model::{AttributeInput, Beliefs, FitInput, Models};
use crate::report::{self, Analysis, Scope, SegmentOrder, SegmentSummary, Summary, Verdict};
use crate::store::Offsets;
use crate::store::schema::Checkpoint;

/// A report waits for a fit of the segments if it takes less than this.
const QUICK_FIT: Duration = Duration::from_millis(100);

/// One experiment's counts from the log, each with the shard and offset of its entry.
#[derive(Debug)]
pub(super) struct Arrival {
    pub counts: Vec<(Shard, u64, Count)>,
    /// How far the log had been read with them, and when.
    pub offsets: Offsets,
    pub time: Timestamp,
}

/// Methods that analyse or fit take time, so call them through `Engine::compute`.
#[derive(Debug)]
pub struct ExperimentState {
    pub uid: Uid,
    beliefs: ArcSwap<Beliefs>,
    pub local: NodeLocal,
    aggregates: Mutex<Aggregates>,
    /// Whether those are so large that they may be locked for long.
    is_large: AtomicBool,
    /// What the log brought while they were locked. Whoever locks them next adds it.
    arrivals: Mutex<Vec<Arrival>>,
    /// Held while its segments or its attributes are being fitted.
    fitting: Mutex<()>,
    /// Held while open variants are joining.
    pub(in crate::engine) offering: tokio::sync::Mutex<()>,
}

impl ExperimentState {
    pub(super) fn new(
        experiment: Experiment,
        checkpoint: Checkpoint,
        local: NodeLocal,
        now: Timestamp,
    ) -> Self {
        let (uid, experiment) = (experiment.uid, Arc::new(experiment));
        let mut aggregates =
            Aggregates::new(experiment.clone(), checkpoint.counts, checkpoint.offsets);
        aggregates.define(experiment.clone(), now);
        aggregates.saved_version = aggregates.version;
        // One that has counts is fitted by `warm_up`, once the log has been added to them.
        let beliefs = ArcSwap::from_pointee(Beliefs::new(
            experiment,
            &Timeline::default(),
            Models::default(),
            now,
        ));
        Self {
            uid,
            beliefs,
            local,
            is_large: AtomicBool::new(aggregates.is_large()),
            arrivals: Mutex::default(),
            aggregates: Mutex::new(aggregates),
            fitting: Mutex::default(),
            offering: Default::default(),
        }
    }

    pub(in crate::engine) fn aggregates(&self) -> MutexGuard<'_, Aggregates> {
        self.with_arrivals(self.aggregates.lock())
    }

    /// `None` if they are large and in use. The follower must not wait for those, since all other
    /// experiments would wait with it.
    pub(in crate::engine) fn aggregates_if_free(&self) -> Option<MutexGuard<'_, Aggregates>> {
        match self.is_large.load(Relaxed) {
            true => self.aggregates.try_lock().map(|aggregates| self.with_arrivals(aggregates)),
            false => Some(self.aggregates()),
        }
    }

    fn with_arrivals<'a>(
        &self,
        mut aggregates: MutexGuard<'a, Aggregates>,
    ) -> MutexGuard<'a, Aggregates> {
        let arrivals = std::mem::take(&mut *self.arrivals.lock());
        for Arrival { counts, offsets, time } in arrivals {
            // Its checkpoint may be ahead of the low watermark, and so hold some of them already.
            let mut held = std::mem::take(&mut aggregates.offsets);
            let new = counts
                .iter()
                .filter(|&&(shard, offset, _)| offset > held.of(shard))
                .map(|entry| &entry.2);
            aggregates.add(new.clone(), time);
            new.filter(|count| count.tally.conversions > 0)
                .for_each(|count| self.local.periods.lock().observe(count));
            held.catch_up(&offsets);
            aggregates.offsets = held;
            self.is_large.store(aggregates.is_large(), Relaxed);
        }
        aggregates
    }

    pub(super) fn add(&self, arrival: Arrival) {
        self.arrivals.lock().push(arrival);
        drop(self.aggregates_if_free());
    }

    pub fn beliefs(&self) -> Arc<Beliefs> {
        self.beliefs.load_full()
    }

    pub fn experiment(&self) -> Arc<Experiment> {
        self.beliefs.load().experiment.clone()
    }

    /// What the rules of attribution need, given a copy of this experiment's definition.
    pub fn context<'a>(
        &'a self,
        experiment: &'a Experiment,
        now: Timestamp,
    ) -> AssignmentContext<'a> {
        AssignmentContext { experiment, periods: &self.local.periods, now }
    }

    /// Refits, and has choices drawn from the result.
    pub(in crate::engine) fn publish(&self, aggregates: &mut Aggregates, now: Timestamp) {
        self.beliefs.store(Arc::new(aggregates.beliefs(now)));
    }

    pub(super) fn define(&self, experiment: Experiment, now: Timestamp) {
        self.local.forget_all_but(&experiment.variants);
        let aggregates = &mut self.aggregates();
        aggregates.define(Arc::new(experiment), now);
        self.publish(aggregates, now);
    }

    pub fn total(&self) -> Tally {
        self.aggregates().total
    }

    pub fn due_review(&self, now: Timestamp) -> Option<Review> {
        // The counts can only put a review off, so there is seldom a need to wait for their lock.
        self.experiment().review(None, now).and_then(|_| self.aggregates().due_review(now))
    }

    /// Makes it ready to serve once its counts are loaded, so that a restart changes no figure.
    pub(super) fn warm_up(&self, now: Timestamp) {
        self.fit_attributes(now);
        self.fit_segments(true, now);
        let aggregates = &mut self.aggregates();
        let clock = PeriodClock::resumed(&aggregates.experiment, &aggregates.counts.timeline, now);
        *self.local.periods.lock() = clock;
        self.publish(aggregates, now);
    }

    pub fn has_unsaved_counts(&self) -> bool {
        let aggregates = self.aggregates();
        aggregates.version != aggregates.saved_version
    }

    /// Its encoded checkpoint, and the version of the counts that it holds.
    pub fn checkpoint(&self) -> (Vec<u8>, u64) {
        let aggregates = self.aggregates();
        (Checkpoint::encode_borrowed(&aggregates.offsets, &aggregates.counts), aggregates.version)
    }

    /// Fits the attributes if anything has changed. Counting goes on meanwhile.
    pub fn fit_attributes(&self, now: Timestamp) {
        let (_fitting, began) = (self.fitting.lock(), Instant::now());
        let input = self.aggregates().begin_attribute_fit(now);
        if let Some(model) = input.map(AttributeInput::fit) {
            let aggregates = &mut self.aggregates();
            aggregates.finish_attribute_fit(model, began.elapsed());
            self.publish(aggregates, now);
        }
    }

    /// Fits the segments that are due, or with `hurry` all that are out of date. Counting goes on meanwhile.
    pub fn fit_segments(&self, hurry: bool, now: Timestamp) {
        let (_fitting, began) = (self.fitting.lock(), Instant::now());
        let input = {
            let mut aggregates = self.aggregates();
            if hurry {
                aggregates.segment_fits.hurry(now);
            }
            aggregates.begin_fit(now)
        };
        if let Some(model) = input.map(FitInput::fit) {
            let aggregates = &mut self.aggregates();
            aggregates.finish_fit(model, began.elapsed(), now);
            self.publish(aggregates, now);
        }
        if began.elapsed() > QUICK_FIT {
            // A large fit needs more memory than its result does, and the allocator would keep it.
            mimalloc::collect(true);
        }
    }

    /// Locks the aggregates, after bringing the fits up to date that are quick.
    fn lock_fitted(&self, now: Timestamp) -> MutexGuard<'_, Aggregates> {
        let mut aggregates = self.aggregates();
        if aggregates.counts.profiles.is_some()
            && (aggregates.attribute_fits.cost < QUICK_FIT
                || aggregates.attribute_fits.model.is_none())
        {
            MutexGuard::unlocked(&mut aggregates, || self.fit_attributes(now));
        }
        if aggregates.counts.segments.is_some() && aggregates.segment_fits.cost < QUICK_FIT {
            MutexGuard::unlocked(&mut aggregates, || self.fit_segments(true, now));
        }
        aggregates
    }

    pub fn analyse<T>(
        &self,
        scope: &Scope,
        now: Timestamp,
        read: impl FnOnce(&Analysis<'_>) -> T,
    ) -> Result<T> {
        let aggregates = self.lock_fitted(now);
        let (experiment, models) = (aggregates.experiment.clone(), aggregates.models());
        let analysis = Analysis::of(&experiment, &aggregates.counts, &models, scope, now)?;
        drop(aggregates);
        Ok(read(&analysis))
    }

    /// It is computed again only if something has changed since the last call.
    pub fn summary(&self, now: Timestamp) -> Result<Arc<Summary>> {
        let (version, until) = {
            let aggregates = self.aggregates();
            if let Some((summary, _)) =
                aggregates.summary.as_ref().filter(|(_, until)| now < *until)
            {
                return Ok(summary.clone());
            }
            (aggregates.version, aggregates.valid_until(now).unwrap_or(Timestamp(i64::MAX)))
        };
        let summary = Arc::new(self.analyse(&Scope::default(), now, Summary::of)?);
        let mut aggregates = self.aggregates();
        if aggregates.version == version {
            aggregates.summary = Some((summary.clone(), until));
        }
        Ok(summary)
    }

    /// The verdict as it stood at `end`, whenever it is asked for.
    pub fn final_verdict(&self, end: Timestamp) -> Result<Verdict> {
        let input = {
            let aggregates = self.aggregates();
            FitInput::take(&aggregates.experiment, &aggregates.counts, end)
        };
        let (models, aggregates) = (input.map(|input| input.fit().into()), self.aggregates());
        let (Aggregates { experiment, counts, .. }, models) =
            (&*aggregates, Models { segments: models, ..aggregates.models() });
        Ok(Verdict::of(&Analysis::of(experiment, counts, &models, &Scope::default(), end)?))
    }

    /// The segments below `top` that have the given `ranks` in `order`.
    pub fn segments(
        &self,
        top: &Segment,
        order: SegmentOrder,
        ranks: Range<usize>,
        now: Timestamp,
    ) -> Result<Vec<SegmentSummary>> {
        let Aggregates { experiment, counts, segment_fits, .. } = &*self.lock_fitted(now);
        experiment.require_supported()?;
        let fitted = counts.segments.as_ref().zip(segment_fits.models.as_ref());
        Ok(fitted.map_or_else(Vec::new, |(segments, models)| {
            report::list_segments(experiment, segments, models, top, order, ranks)
        }))
    }

    /// Up to `most` rows that would import as its counts, and where the next page starts.
    pub fn export(
        &self,
        from: Option<ExportCursor>,
        most: usize,
    ) -> Result<(Vec<ImportRow>, Option<ExportCursor>)> {
        let Aggregates { experiment, counts, .. } = &*self.aggregates();
        experiment.require_supported()?;
        counts::export(counts, experiment, from, most)
    }
}
