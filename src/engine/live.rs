//! An experiment in memory. Choices read its beliefs without a lock, and never wait for its ledger.

use std::sync::Arc;
use std::time::{Duration, Instant};

use arc_swap::{ArcSwap, Guard};
use parking_lot::Mutex;
use smallvec::SmallVec;

use super::ledger::Ledger;
use super::pooling::Pooling;
use crate::experiment::{
    Analysis, Beliefs, Experiment, Exposure, History, PeriodClock, Result, Segment, Summary, Tally,
    Timestamp, Uid, VariantNo,
};
use crate::store::Position;

/// A report waits for a fit of the segments if it takes less than this.
const QUICK_FIT: Duration = Duration::from_millis(100);

#[derive(Debug)]
pub struct Live {
    pub uid: Uid,
    beliefs: ArcSwap<Beliefs>,
    pub(super) desk: Mutex<Desk>,
    pub(super) ledger: Mutex<Ledger>,
    /// Held while its segments are being fitted.
    pooling: Mutex<()>,
}

/// What belongs to this node alone.
#[derive(Clone, Debug, Default)]
pub(super) struct Desk {
    pub periods: PeriodClock,
    /// Exposures and conversions, ordered by variant. Inline, since every choice writes to it.
    served: SmallVec<[(VariantNo, [u64; 2]); 4]>,
}

impl Live {
    pub(super) fn new(
        experiment: Experiment,
        (position, history): (Position, History),
        desk: Desk,
        now: Timestamp,
    ) -> Self {
        let (uid, experiment) = (experiment.uid, Arc::new(experiment));
        let mut ledger = Ledger::new(experiment.clone(), history, position);
        ledger.define(experiment, now);
        ledger.saved_version = ledger.version;
        let beliefs = ArcSwap::from_pointee(ledger.beliefs(now));
        let (desk, ledger) = (Mutex::new(desk), Mutex::new(ledger));
        Self { uid, beliefs, desk, ledger, pooling: Mutex::default() }
    }

    pub(super) fn beliefs(&self) -> Guard<Arc<Beliefs>> {
        self.beliefs.load()
    }

    pub fn experiment(&self) -> Arc<Experiment> {
        self.beliefs.load().experiment.clone()
    }

    pub(super) fn publish(&self, ledger: &mut Ledger, now: Timestamp) {
        self.beliefs.store(Arc::new(ledger.beliefs(now)));
    }

    pub(super) fn expose(&self, experiment: &Experiment, now: Timestamp) -> Exposure {
        self.desk.lock().periods.expose(experiment, now)
    }

    pub(super) fn note_served(&self, variant: VariantNo, tally: Tally) {
        let served = &mut self.desk.lock().served;
        let place =
            served.binary_search_by_key(&variant, |entry| entry.0).unwrap_or_else(|place| {
                served.insert(place, (variant, [0; 2]));
                place
            });
        served[place].1[0] += tally.exposures;
        served[place].1[1] += tally.conversions;
    }

    /// What this node has counted for `variant` since it started.
    pub fn served(&self, variant: VariantNo) -> Tally {
        let served = &self.desk.lock().served;
        let place = served.binary_search_by_key(&variant, |entry| entry.0);
        let [exposures, conversions] = place.map_or([0; 2], |place| served[place].1);
        Tally::of(conversions, exposures)
    }

    pub(super) fn define(&self, experiment: Experiment, now: Timestamp) {
        self.desk.lock().served.retain(|entry| experiment.variants.position(entry.0).is_some());
        let ledger = &mut self.ledger.lock();
        ledger.define(Arc::new(experiment), now);
        self.publish(ledger, now);
    }

    pub fn total(&self) -> Tally {
        self.ledger.lock().total
    }

    /// Fits what is due of the tree of segments. Counting goes on meanwhile.
    pub(super) fn pool(&self, now: Timestamp) {
        self.pool_after(|_| (), now);
    }

    fn pool_after(&self, prepare: impl FnOnce(&mut Pooling), now: Timestamp) {
        let (_turn, began) = (self.pooling.lock(), Instant::now());
        let census = {
            let mut ledger = self.ledger.lock();
            prepare(&mut ledger.pooling);
            ledger.census(now)
        };
        if let Some(pooled) = census.map(|census| census.fit()) {
            let ledger = &mut self.ledger.lock();
            ledger.adopt(pooled, began.elapsed(), now);
            self.publish(ledger, now);
        }
        if began.elapsed() > QUICK_FIT {
            // A large fit works in more memory than its result takes, which the allocator would keep.
            mimalloc::collect(true);
        }
    }

    /// The ledger, with a fit of its segments that is current if that is quick to get.
    pub(super) fn pooled_ledger(&self, now: Timestamp) -> parking_lot::MutexGuard<'_, Ledger> {
        let mut ledger = self.ledger.lock();
        if ledger.history.segments.is_some() && ledger.pooling.cost < QUICK_FIT {
            parking_lot::MutexGuard::unlocked(&mut ledger, || {
                self.pool_after(|pooling| pooling.hurry(now), now)
            });
        }
        ledger
    }

    /// Takes time; see [`super::Engine::compute`].
    pub fn analyse<T>(
        &self,
        segment: &Segment,
        now: Timestamp,
        read: impl FnOnce(&Experiment, &Analysis<'_>) -> T,
    ) -> Result<T> {
        let ledger = self.pooled_ledger(now);
        let experiment = ledger.experiment.clone();
        let fits = ledger.pooling.fits.as_ref();
        let analysis = Analysis::of(&experiment, &ledger.history, fits, segment, now)?;
        drop(ledger);
        Ok(read(&experiment, &analysis))
    }

    /// Takes time, unless nothing has changed since the last call.
    pub fn summary(&self, now: Timestamp) -> Result<Arc<Summary>> {
        let (version, until) = {
            let ledger = self.ledger.lock();
            if let Some((summary, _)) = ledger.summary.as_ref().filter(|(_, until)| now < *until) {
                return Ok(summary.clone());
            }
            (ledger.version, ledger.holds_until(now).unwrap_or(Timestamp(i64::MAX)))
        };
        let summary = Arc::new(self.analyse(&Segment::default(), now, |_, found| found.summary())?);
        let mut ledger = self.ledger.lock();
        if ledger.version == version {
            ledger.summary = Some((summary.clone(), until));
        }
        Ok(summary)
    }
}
