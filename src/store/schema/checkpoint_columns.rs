//! Tallies as columns of numbers.

use super::format::unreadable;
use super::v2;
use crate::base::{Result, VariantNo};
use crate::counts::Tally;

pub(super) fn write_tallies(tallies: impl Iterator<Item = (VariantNo, Tally)>) -> v2::Tallies {
    let mut columns = v2::Tallies::default();
    for (variant, tally) in tallies {
        columns.variants.push(variant.0);
        columns.exposures.push(tally.exposures);
        columns.conversions.push(tally.conversions);
        columns.values.push(tally.value);
        columns.value_squares.push(tally.value_square);
    }
    if columns.values.iter().chain(&columns.value_squares).all(|&value| value == 0.0) {
        (columns.values, columns.value_squares) = Default::default();
    }
    columns
}

pub(super) fn require_equal(lengths: &[usize]) -> Result<()> {
    let are_equal = lengths.iter().all(|&length| length == lengths[0]);
    are_equal.then_some(()).ok_or_else(|| unreadable("its columns differ in length"))
}

pub(super) fn read_tallies(
    columns: v2::Tallies,
) -> Result<impl ExactSizeIterator<Item = (VariantNo, Tally)>> {
    let v2::Tallies { variants, exposures, conversions, values, value_squares } = columns;
    require_equal(&[variants.len(), exposures.len(), conversions.len()])?;
    Ok(variants.into_iter().enumerate().map(move |(i, variant)| {
        let [value, value_square] =
            [&values, &value_squares].map(|column| column.get(i).copied().unwrap_or(0.0));
        (
            VariantNo(variant),
            Tally { value, value_square, ..Tally::of(conversions[i], exposures[i]) },
        )
    }))
}
