//! Reading an experiment's segments and counts, a page at a time.

use serde::{Deserialize, Serialize};

use super::Live;
use crate::experiment::{
    Analysis, Census, Error, ImportRow, Period, Result, Segment, SegmentOrder, SegmentSummary,
    Timestamp, VariantNo, Verdict,
};

/// A page of counts stays well below the 4 MiB that gRPC clients accept.
const PAGE_BYTES: usize = 2 << 20;

/// The next row of an export: its segment, and its period and variant.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct CountCursor(usize, Timestamp, VariantNo);

impl Live {
    /// The verdict as it stood at `end`, whenever it is asked for.
    pub(super) fn final_verdict(&self, end: Timestamp) -> Result<Verdict> {
        let census = {
            let ledger = self.ledger.lock();
            Census::take(&ledger.experiment, &ledger.history, end)
        };
        let (fits, ledger) = (census.map(|census| census.fit().into()), self.ledger.lock());
        let whole = Segment::default();
        Ok(Analysis::of(&ledger.experiment, &ledger.history, fits.as_ref(), &whole, end)?.verdict())
    }

    /// The segments below `top` that have the given `ranks` in `order`.
    pub fn segments(
        &self,
        top: &Segment,
        order: SegmentOrder,
        ranks: std::ops::Range<usize>,
        now: Timestamp,
    ) -> Vec<SegmentSummary> {
        let ledger = self.pooled_ledger(now);
        let (Some(segments), Some(fits)) = (&ledger.history.segments, &ledger.pooling.fits) else {
            return Vec::new();
        };
        let experiment = &ledger.experiment;
        let ranked =
            segments.find(top).map(|top| fits.rank(experiment, segments, top, order, ranks.end));
        let page = ranked.into_iter().flatten().skip(ranks.start);
        page.map(|node| fits.summarise(experiment, segments, node)).collect()
    }

    /// Up to `most` rows that would import as its counts, and where the next page starts.
    pub fn export(
        &self,
        from: Option<CountCursor>,
        most: usize,
    ) -> Result<(Vec<ImportRow>, Option<CountCursor>)> {
        let ledger = self.ledger.lock();
        let (variants, mut rows, mut bytes) = (&ledger.experiment.variants, Vec::new(), 0);
        let mut sought = from.map(|CountCursor(_, period, variant)| (period, variant));
        for (segment, counts) in ledger.history.counts(from.map_or(0, |from| from.0)) {
            let place =
                |sought| counts.iter().position(|count| (count.period, count.variant) == sought);
            let start = sought.take().map_or(Some(0), place).ok_or_else(|| {
                Error::Stale("old periods were merged during the export; start it again".into())
            })?;
            for count in &counts[start..] {
                if rows.len() >= most || bytes >= PAGE_BYTES {
                    return Ok((rows, Some(CountCursor(segment, count.period, count.variant))));
                }
                let Some(position) = variants.position(count.variant) else { continue };
                let variant_id = variants[position].id.to_string();
                bytes += variant_id.len() + count.segment.as_bytes().len() + 64;
                let time = Some(count.period).filter(|&time| time != Period::UNDATED);
                rows.push(ImportRow {
                    variant_id,
                    segment: count.segment.clone(),
                    time,
                    tally: count.tally,
                });
            }
        }
        Ok((rows, None))
    }
}
