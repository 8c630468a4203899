//! What one node keeps about an experiment for itself. None of it is stored.

use parking_lot::Mutex;
use smallvec::SmallVec;

use crate::base::VariantNo;
use crate::counts::{PeriodClock, Tally};
use crate::experiment::Variants;

/// Exposures and conversions, ordered by variant. Inline, since every choice writes to it.
type Served = SmallVec<[(VariantNo, [u64; 2]); 4]>;

#[derive(Debug, Default)]
pub struct NodeLocal {
    pub periods: Mutex<PeriodClock>,
    served: Mutex<Served>,
}

impl Clone for NodeLocal {
    fn clone(&self) -> Self {
        let periods = self.periods.lock().clone().into();
        Self { periods, served: self.served.lock().clone().into() }
    }
}

impl NodeLocal {
    pub fn note_served(&self, variant: VariantNo, tally: Tally) {
        let served = &mut self.served.lock();
        let index =
            served.binary_search_by_key(&variant, |entry| entry.0).unwrap_or_else(|index| {
                served.insert(index, (variant, [0; 2]));
                index
            });
        served[index].1[0] += tally.exposures;
        served[index].1[1] += tally.conversions;
    }

    /// What this node has counted for `variant` since it started.
    pub fn served(&self, variant: VariantNo) -> Tally {
        let served = &self.served.lock();
        let index = served.binary_search_by_key(&variant, |entry| entry.0);
        let [exposures, conversions] = index.map_or([0; 2], |index| served[index].1);
        Tally::of(conversions, exposures)
    }

    pub(super) fn forget_all_but(&self, variants: &Variants) {
        self.served.lock().retain(|entry| variants.position(entry.0).is_some());
    }
}
