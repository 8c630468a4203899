//! Everything that has been counted for one experiment, in bounded room.

use super::compaction::{Moves, compact};
use super::{Count, SegmentTree, Timeline};
use crate::base::{Segment, VariantNo};
use crate::experiment::Experiment;

const MOST_PERIODS: usize = 256;

/// The tree may hold `SPARE_CELLS`, plus `CELLS_PER_PAIR` for each pair of segment and variant.
const SPARE_CELLS: usize = 500_000;
const CELLS_PER_PAIR: usize = 5;

/// How many segments are prefetched at once: about what a core's nearest caches hold.
const PREFETCHED: usize = 128;

#[derive(Debug, Default)]
pub struct ExperimentCounts {
    /// The sum over all segments.
    pub timeline: Timeline,
    /// `None` until a count names a segment.
    pub segments: Option<Box<SegmentTree>>,
}

impl ExperimentCounts {
    pub fn add(&mut self, count: &Count) {
        if self.segments.is_none() && !count.segment.is_root() {
            self.segments = Some(Box::new(SegmentTree::rooted_in(&self.timeline)));
        }
        let period = self.timeline.add(count);
        if let Some(segments) = &mut self.segments {
            segments.add(&count.segment, count.variant, period, count.tally);
        }
        if self.timeline.periods.len() > MOST_PERIODS || self.fullness() > 1.0 {
            self.compact();
        }
    }

    pub fn add_all(&mut self, counts: &[&Count]) {
        for counts in counts.chunks(PREFETCHED) {
            if let Some(segments) = &self.segments {
                segments.prefetch(counts.iter().map(|count| &count.segment));
            }
            counts.iter().for_each(|count| self.add(count));
        }
    }

    /// The share of its allowed cells that the tree of segments uses.
    fn fullness(&self) -> f64 {
        let fullness =
            |s: &SegmentTree| s.cells as f64 / (SPARE_CELLS + CELLS_PER_PAIR * s.pairs) as f64;
        self.segments.as_deref().map_or(0.0, fullness)
    }

    /// Merges away a quarter of the periods, and repeats that until the segments have room to spare.
    fn compact(&mut self) {
        let (fullness, mut moves) = (self.fullness(), Moves::default());
        let sample = self.segments.as_deref().map(SegmentTree::sample).unwrap_or_default();
        let draws = sample.iter().map(|&(_, draws)| draws).sum::<usize>().max(1) as f64;
        let left = |moves: &Moves| {
            sample.iter().map(|&(node, n)| n as f64 * node.share_left(moves) / draws).sum::<f64>()
        };
        let timeline = &mut self.timeline;
        loop {
            let target = timeline.periods.len() * 3 / 4;
            if !compact(timeline, target, &mut moves) || fullness * left(&moves) <= 0.8 {
                break;
            }
        }
        if let Some(segments) = &mut self.segments {
            segments.rearrange(|_, period| Some(moves.get(&period).copied().unwrap_or(period)));
        }
    }

    /// Drops the counts of variants that `experiment` has had and no longer lists.
    pub fn forget_all_but(&mut self, experiment: &Experiment) {
        let listed = |variant: VariantNo| {
            variant.0 >= experiment.variants.made()
                || experiment.variants.position(variant).is_some()
        };
        if self.timeline.tallies().all(|entry| listed(entry.0)) {
            return;
        }
        if let Some(segments) = &mut self.segments {
            segments.rearrange(|variant, period| listed(variant).then_some(period));
        }
        self.timeline.periods.iter_mut().for_each(|p| p.tallies.retain(|entry| listed(entry.0)));
        self.timeline.periods.retain(|period| !period.tallies.is_empty());
    }

    /// All counts, in a fixed order: by segment as they appeared, then by period and variant.
    pub fn by_segment(&self, first_segment: usize) -> impl Iterator<Item = (usize, Vec<Count>)> {
        let indexes = self.timeline.indexes();
        let segment_count = self.segments.as_ref().map_or(1, |segments| segments.nodes.len());
        (first_segment..segment_count).map(move |index| {
            let (segment, mut cells): (Segment, Vec<_>) = match &self.segments {
                Some(segments) => {
                    let node = &segments.nodes[index];
                    let cells =
                        node.tallies().map(|(variant, p, tally)| (indexes[&p], variant, tally));
                    (node.path.clone(), cells.collect())
                }
                None => {
                    let periods = self.timeline.periods.iter().enumerate();
                    let cells = periods.flat_map(|(p, period)| {
                        period.tallies.iter().map(move |&(variant, tally)| (p, variant, tally))
                    });
                    (Segment::default(), cells.collect())
                }
            };
            cells.sort_by_key(|cell| (cell.0, cell.1));
            let counts = cells.into_iter().map(|(place, variant, tally)| {
                let period = &self.timeline.periods[place];
                let (period, time) = (period.start, period.last_exposure);
                Count { period, time, variant, segment: segment.clone(), tally }
            });
            (index, counts.collect())
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Timestamp;
    use crate::counts::Tally;

    #[test]
    fn segments_keep_every_count_when_their_periods_are_compacted() {
        let pages: Vec<Segment> =
            (0..5_000).map(|page| Segment::parse(&[page.to_string()]).unwrap()).collect();
        let (mut counts, tally) =
            (ExperimentCounts::default(), Tally { value: 2.0, ..Tally::of(1, 3) });
        for time in (0..150).map(Timestamp) {
            for segment in pages.iter().cloned() {
                counts.add(&Count { period: time, time, variant: VariantNo(0), segment, tally });
            }
        }
        assert!((0.4..=1.0).contains(&counts.fullness()), "{}", counts.fullness());
        assert!(counts.timeline.periods.len() < 150);
        for (_, own) in counts.by_segment(1) {
            let total: Tally = own.iter().map(|count| count.tally).sum();
            assert_eq!(total, Tally { value: 300.0, ..Tally::of(150, 450) });
        }
    }

    #[test]
    fn a_few_busy_segments_among_many_idle_ones_cost_no_more_periods_than_needed() {
        let mut counts = ExperimentCounts::default();
        let mut add = |page: u32, variant, time| {
            let (segment, time) = (Segment::parse(&[page.to_string()]).unwrap(), Timestamp(time));
            let (variant, tally) = (VariantNo(variant), Tally::EXPOSURE);
            counts.add(&Count { period: time, time, variant, segment, tally });
        };
        (0..50_000).for_each(|page| add(page, 0, 0));
        for (time, page) in (1..200).flat_map(|time| (0..20).map(move |page| (time, page))) {
            (0..200).for_each(|variant| add(page, variant, time));
        }
        assert!((100..200).contains(&counts.timeline.periods.len()));
    }
}
