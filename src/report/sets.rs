//! Which variants the visitors of a period could have been shown.

use rustc_hash::FxHashSet;

use crate::base::VariantNo;
use crate::counts::{Period, Timeline};
use crate::experiment::{CandidateSet, Variant};

/// Only a digest of each set of candidates is kept, so its members are known by having been shown.
pub(super) struct Members(FxHashSet<(CandidateSet, VariantNo)>);

pub(super) fn members(timeline: &Timeline) -> Members {
    let periods = timeline.periods.iter().filter(|period| period.candidates != CandidateSet::ALL);
    Members(periods.flat_map(|p| p.tallies.iter().map(|entry| (p.candidates, entry.0))).collect())
}

impl Members {
    pub fn was_offered(&self, variant: &Variant, period: &Period) -> bool {
        let was_shown =
            period.tallies.binary_search_by_key(&variant.number, |entry| entry.0).is_ok();
        let is_member = period.candidates == CandidateSet::ALL
            || self.0.contains(&(period.candidates, variant.number));
        was_shown || (is_member && variant.was_live_at(period.last_exposure))
    }
}
