//! Reading an experiment's counts a page at a time, as rows that can be imported again.

use serde::{Deserialize, Serialize};

use super::{Count, ExperimentCounts, ImportRow, Period};
use crate::base::{Error, MetricNo, Result};
use crate::experiment::Experiment;

/// A page of counts stays well below the 4 MiB that gRPC clients accept.
const PAGE_BYTES: usize = 2 << 20;

/// Where the next page starts.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ExportCursor {
    metric: u8,
    segment: usize,
    /// The start of the row's period, its candidates, its variant's number, and its slot.
    row: (i64, u32, u32, u8),
}

fn row_of(count: &Count) -> (i64, u32, u32, u8) {
    (count.period.0, count.candidates.0, count.variant.0, count.slot)
}

/// Up to `most` rows, and where the next page starts if there is one. The goal's rows come first,
/// and then those of each live metric.
pub fn export(
    counts: &ExperimentCounts,
    experiment: &Experiment,
    from: Option<ExportCursor>,
    most: usize,
) -> Result<(Vec<ImportRow>, Option<ExportCursor>)> {
    let (mut rows, mut bytes, mut sought) = (Vec::new(), 0, from.map(|from| from.row));
    let (first_metric, first_segment) = from.map_or((0, 0), |from| (from.metric, from.segment));
    let metrics = std::iter::once(MetricNo::GOAL).chain(experiment.metrics.live_set().iter());
    let parts = metrics.filter(|metric| metric.0 >= first_metric).flat_map(|metric| {
        let first = if metric.0 == first_metric { first_segment } else { 0 };
        counts
            .of(metric)
            .into_iter()
            .flat_map(move |own| own.by_segment(first))
            .map(move |part| (metric, part))
    });
    for (metric, (segment, counts)) in parts {
        let metric_id = experiment.metrics.get(metric).map_or("", |metric| metric.id.as_str());
        let find = |sought| counts.iter().position(|count| row_of(count) == sought);
        let start = sought.take().map_or(Some(0), find).ok_or_else(|| {
            Error::Stale("old periods were merged during the export; start it again".into())
        })?;
        for count in &counts[start..] {
            if rows.len() >= most || bytes >= PAGE_BYTES {
                return Ok((
                    rows,
                    Some(ExportCursor { metric: metric.0, segment, row: row_of(count) }),
                ));
            }
            let Some(position) = experiment.variants.position(count.variant) else { continue };
            let variant_id = experiment.variants[position].id.to_string();
            bytes += variant_id.len() + metric_id.len() + count.segment.as_bytes().len() + 64;
            let time = Some(count.period).filter(|&time| time != Period::UNDATED);
            rows.push(ImportRow {
                variant_id,
                metric_id: metric_id.into(),
                segment: count.segment.clone(),
                time,
                candidates: count.candidates,
                slot: count.slot,
                tally: count.tally,
            });
        }
    }
    Ok((rows, None))
}
