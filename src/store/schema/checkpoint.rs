//! The record that holds all the counts of one experiment.

use prost::Message;

use super::checkpoint_columns::{read_tallies, require_equal, write_tallies};
use super::format::unreadable;
use super::{Record, profiles, record, unknown_fields, v2};
use crate::base::{Result, Segment, Timestamp, VariantNo};
use crate::counts::{DelayBucket, Excess, ExperimentCounts, Period, SegmentNode, Tally, Timeline};
use crate::experiment::CandidateSet;
use crate::store::Offsets;

const SEGMENTS_PER_BLOCK: usize = 4_096;

#[derive(Debug, Default)]
pub struct Checkpoint {
    /// `counts` hold what the log has up to here.
    pub offsets: Offsets,
    pub counts: ExperimentCounts,
    /// Whether the record holds more than `counts` do.
    pub has_unknown_fields: bool,
}

impl Checkpoint {
    /// Encodes counts that are in use, without a copy of them.
    pub fn encode_borrowed(offsets: &Offsets, counts: &ExperimentCounts) -> Vec<u8> {
        record::encode(&write(offsets, counts))
    }

    /// A stored checkpoint with other offsets, for use with another log.
    pub fn with_offsets(stored: &[u8], offsets: &Offsets) -> Result<Vec<u8>> {
        let (message, has_unknown) = record::decode::<v2::Checkpoint>(stored)?;
        let message = v2::Checkpoint { offsets: Some(offsets.to_message()), ..message };
        if has_unknown {
            record::encode_over(&message, stored)
        } else {
            Ok(record::encode(&message))
        }
    }
}

impl Record for Checkpoint {
    type Message = v2::Checkpoint;

    fn to_message(&self) -> v2::Checkpoint {
        write(&self.offsets, &self.counts)
    }

    fn from_message(stored: v2::Checkpoint) -> Result<Self> {
        let periods = stored.periods.into_iter().map(read_period).collect::<Result<_>>()?;
        let (mut nodes, mut has_unknown_fields) = (Vec::new(), false);
        for block in stored.segment_blocks {
            let (block, has_unknown) = unknown_fields::decode(&block)?;
            read_block(block, &mut nodes)?;
            has_unknown_fields |= has_unknown;
        }
        let counts = ExperimentCounts {
            timeline: Timeline {
                periods,
                periods_made: stored.periods_made,
                excess: stored.excess.into_iter().map(read_excess).collect(),
            },
            segments: (!nodes.is_empty()).then(|| Box::new(nodes.into())),
            holdout: stored
                .holdout
                .map(|holdout| Self::from_message(*holdout))
                .transpose()?
                .map(|holdout| holdout.counts.into()),
            profiles: stored.profiles.map(profiles::read).transpose()?.map(Box::new),
            metrics: stored
                .metrics
                .into_iter()
                .map(|metric| Ok(Self::from_message(metric)?.counts))
                .collect::<Result<_>>()?,
        };
        let offsets = Offsets::from_message(stored.offsets.unwrap_or_default())?;
        Ok(Self { offsets, counts, has_unknown_fields })
    }

    fn note_unknown_fields(&mut self, _encoded: &[u8]) -> Result<()> {
        self.has_unknown_fields = true;
        Ok(())
    }
}

fn write(offsets: &Offsets, counts: &ExperimentCounts) -> v2::Checkpoint {
    let nodes = counts.segments.as_ref().map_or(&[][..], |segments| &segments.nodes);
    v2::Checkpoint {
        offsets: Some(offsets.to_message()),
        periods: counts.timeline.periods.iter().map(write_period).collect(),
        periods_made: counts.timeline.periods_made,
        segment_blocks: nodes.chunks(SEGMENTS_PER_BLOCK).map(write_block).collect(),
        excess: counts.timeline.excess.iter().map(write_excess).collect(),
        holdout: counts.holdout.as_ref().map(|holdout| write(&Offsets::default(), holdout).into()),
        profiles: counts.profiles.as_deref().map(profiles::write),
        metrics: counts.metrics.iter().map(|metric| write(&Offsets::default(), metric)).collect(),
    }
}

pub(super) fn write_excess(&(variant, excess): &(VariantNo, Excess)) -> v2::Excess {
    let Excess { visitors, value, value_square } = excess;
    v2::Excess { variant: variant.0, visitors, value, value_square }
}

pub(super) fn read_excess(stored: v2::Excess) -> (VariantNo, Excess) {
    let v2::Excess { variant, visitors, value, value_square } = stored;
    (VariantNo(variant), Excess { visitors, value, value_square })
}

pub(super) fn read_delay(stored: u32) -> Result<DelayBucket> {
    let bucket = u8::try_from(stored).ok().map(DelayBucket).filter(|&b| b <= DelayBucket::LAST);
    bucket.ok_or_else(|| unreadable("it has an impossible delay"))
}

fn write_period(period: &Period) -> v2::Period {
    v2::Period {
        number: period.number,
        start: period.start.0,
        through: period.through.0,
        last_exposure: period.last_exposure.0,
        tallies: Some(write_tallies(period.tallies.iter().copied())),
        candidates: period.candidates.0,
        ranked: (!period.slots.is_empty()).then(|| {
            write_tallies(period.slots.iter().map(|&((variant, _), tally)| (variant, tally)))
        }),
        slots: period.slots.iter().map(|((_, slot), _)| *slot).collect(),
        delay_variants: period.delays.iter().map(|((variant, _), _)| variant.0).collect(),
        delay_buckets: period.delays.iter().map(|((_, bucket), _)| bucket.0).collect(),
        delay_conversions: period.delays.iter().map(|entry| entry.1).collect(),
    }
}

fn read_period(stored: v2::Period) -> Result<Period> {
    let v2::Period { delay_variants, delay_buckets, delay_conversions, .. } = stored;
    require_equal(&[delay_variants.len(), delay_buckets.len(), delay_conversions.len()])?;
    let delay = |i: usize| {
        Ok((
            (VariantNo(delay_variants[i]), read_delay(delay_buckets[i].into())?),
            delay_conversions[i],
        ))
    };
    Ok(Period {
        number: stored.number,
        start: Timestamp(stored.start),
        through: Timestamp(stored.through),
        last_exposure: Timestamp(stored.last_exposure),
        candidates: CandidateSet(stored.candidates),
        tallies: read_tallies(stored.tallies.unwrap_or_default())?.collect(),
        offsets: Vec::new(),
        slots: read_tallies(stored.ranked.unwrap_or_default())?
            .zip(stored.slots)
            .map(|((variant, tally), slot)| ((variant, slot), tally))
            .collect(),
        delays: (0..delay_variants.len()).map(delay).collect::<Result<_>>()?,
    })
}

fn write_block(nodes: &[SegmentNode]) -> Vec<u8> {
    let cells = || nodes.iter().flat_map(SegmentNode::tallies);
    let block = v2::SegmentBlock {
        paths: nodes.iter().flat_map(|node| node.path.as_bytes()).copied().collect(),
        path_lengths: nodes.iter().map(|node| node.path.as_bytes().len() as u32).collect(),
        parents: nodes.iter().map(|node| node.parent).collect(),
        exposures: nodes.iter().map(|node| node.exposures).collect(),
        conversions: nodes.iter().map(|node| node.conversions).collect(),
        cell_counts: nodes.iter().map(|node| node.tallies().len() as u32).collect(),
        cell_periods: cells().map(|(_, period, _)| period).collect(),
        cells: Some(write_tallies(cells().map(|(variant, _, tally)| (variant, tally)))),
    };
    block.encode_to_vec()
}

fn read_block(block: v2::SegmentBlock, nodes: &mut Vec<SegmentNode>) -> Result<()> {
    let v2::SegmentBlock {
        paths,
        path_lengths,
        parents,
        exposures,
        conversions,
        cell_counts,
        cell_periods,
        cells,
    } = block;
    let sum = |column: &[u32]| column.iter().map(|&length| length as usize).sum();
    let tallies = read_tallies(cells.unwrap_or_default())?;
    require_equal(&[
        parents.len(),
        path_lengths.len(),
        exposures.len(),
        conversions.len(),
        cell_counts.len(),
    ])?;
    require_equal(&[paths.len(), sum(&path_lengths)])?;
    require_equal(&[tallies.len(), cell_periods.len(), sum(&cell_counts)])?;

    let mut cells =
        tallies.zip(cell_periods).map(|((variant, tally), period)| (variant, period, tally));
    let mut paths = &paths[..];
    for (i, parent) in parents.into_iter().enumerate() {
        if parent as usize >= nodes.len().max(1) {
            return Err(unreadable("a segment comes before its parent"));
        }
        let path =
            Segment::from_bytes(paths.split_off(..path_lengths[i] as usize).unwrap_or_default());
        let own = cells.by_ref().take(cell_counts[i] as usize);
        nodes.push(SegmentNode::restored(
            path,
            parent,
            Tally::of(conversions[i], exposures[i]),
            own,
        ));
    }
    Ok(())
}
