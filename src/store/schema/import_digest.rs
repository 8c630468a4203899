//! The digest that tells whether an import is a repeat of an earlier one.

use super::format::unreadable;
use crate::base::Result;
use crate::counts::{ImportRow, Tally};
use crate::experiment::CandidateSet;

/// Digests are stored for as long as their experiment, so this encoding must never change. A field
/// that is added to rows may enter the digest only where it is set.
pub fn import_digest(rows: &[ImportRow]) -> Result<[u8; 32]> {
    let fields = rows.iter().map(|ImportRow { variant_id, segment, time, tally, .. }| {
        let Tally { exposures, conversions, value, value_square } = *tally;
        let time = time.map(|time| time.0);
        (variant_id, segment.as_bytes(), time, exposures, conversions, value, value_square)
    });
    let mut bytes =
        postcard::to_extend(&fields.collect::<Vec<_>>(), vec![1u8]).map_err(unreadable)?;
    if rows.iter().any(|row| row.candidates != CandidateSet::ALL) {
        bytes.extend(rows.iter().flat_map(|row| row.candidates.0.to_le_bytes()));
    }
    if rows.iter().any(|row| !row.metric_id.is_empty()) {
        bytes.extend(rows.iter().flat_map(|row| row.metric_id.bytes().chain([0xFF])));
    }
    if rows.iter().any(|row| row.slot > 0) {
        bytes.extend(rows.iter().map(|row| row.slot));
    }
    Ok(blake3::hash(&bytes).into())
}
