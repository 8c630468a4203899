//! The slots of a ranking.

use std::collections::BTreeMap;

use crate::counts::{Tally, Timeline};
use crate::model::PositionBias;

#[derive(Clone, Debug, PartialEq)]
pub struct SlotReport {
    pub slot: u8,
    pub tally: Tally,
    /// The factor on a variant's rate in this slot. It is 1 for the first.
    pub position_bias: f64,
}

impl SlotReport {
    pub(super) fn all(timeline: &Timeline) -> Vec<Self> {
        let (bias, mut tallies) = (PositionBias::of(timeline), BTreeMap::<u8, Tally>::new());
        for &((_, slot), tally) in timeline.periods.iter().flat_map(|period| &period.slots) {
            *tallies.entry(slot).or_default() += tally;
        }
        tallies
            .into_iter()
            .map(|(slot, tally)| Self { slot, tally, position_bias: bias.of_slot(slot) })
            .collect()
    }
}
