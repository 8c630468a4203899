//! Everything that has been counted for one experiment, in bounded room.

use super::compaction::{Moves, compact};
use super::profiles::Profiles;
use super::{Count, Period, SegmentTree, Tally, Timeline};
use crate::base::{AttributeNo, MetricNo, MetricSet, Segment, VariantNo};
use crate::experiment::{Experiment, Group};

const MOST_SLICES: usize = 256;
/// A slice has a period for each set of candidates.
const MOST_PERIODS: usize = 1_024;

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
    /// The visitors who were held out as variant 0, and the others as variant 1.
    pub holdout: Option<Box<ExperimentCounts>>,
    /// Those of each metric, from number 1. They have no segments.
    pub metrics: Vec<ExperimentCounts>,
    /// `None` unless the experiment declares attributes.
    pub profiles: Option<Box<Profiles>>,
}

impl ExperimentCounts {
    pub fn add(&mut self, count: &Count) {
        if count.metric != MetricNo::GOAL {
            return self.add_to_metric(count.metric, count, count.tally);
        } else if count.group != Group::NoHoldout {
            let variant = VariantNo((count.group != Group::HeldOut).into());
            let Count { period, time, tally, delay, withdrawn, .. } = *count;
            self.holdout.get_or_insert_default().add(&Count {
                period,
                time,
                variant,
                tally,
                delay,
                withdrawn,
                ..Count::default()
            });
            if !count.group.counts_for_variant() {
                return;
            }
        }
        for metric in count.shared_with.iter().filter(|_| count.tally.exposures > 0) {
            let Count { period, time, candidates, variant, stratum, slot, .. } = *count;
            let exposures =
                Count { period, time, candidates, variant, stratum, slot, ..Count::default() };
            self.add_to_metric(metric, &exposures, Tally::of(0, count.tally.exposures));
        }
        if self.segments.is_none() && !count.segment.is_root() {
            self.segments = Some(Box::new(SegmentTree::rooted_in(&self.timeline)));
        }
        let made = self.timeline.periods_made;
        let period = self.timeline.add(count);
        if let Some(segments) = &mut self.segments {
            segments.add(count, period);
        }
        if let Some(profiles) = self.profiles.as_mut().filter(|_| count.period != Period::UNDATED) {
            profiles.add(count, period);
            if self.timeline.periods_made != made {
                profiles.thin(period);
            }
        }
        if (self.timeline.periods_made != made && self.is_too_long()) || self.fullness() > 1.0 {
            self.compact();
        }
    }

    fn add_to_metric(&mut self, metric: MetricNo, count: &Count, tally: Tally) {
        let Count { period, time, variant, delay, excess, withdrawn, slot, .. } = *count;
        let (index, candidates) =
            (usize::from(metric.0) - 1, count.stratum.within(count.candidates));
        self.metrics.resize_with(self.metrics.len().max(index + 1), Self::default);
        self.metrics[index].add(&Count {
            period,
            time,
            candidates,
            variant,
            tally,
            delay,
            excess,
            withdrawn,
            slot,
            ..Count::default()
        });
    }

    /// The counts of the goal, which are these, or of a metric.
    pub fn of(&self, metric: MetricNo) -> Option<&Self> {
        usize::from(metric.0).checked_sub(1).map_or(Some(self), |index| self.metrics.get(index))
    }

    /// The metrics that have counts.
    pub fn measured(&self) -> MetricSet {
        let counted =
            self.metrics.iter().zip(1..).filter(|(counts, _)| !counts.timeline.periods.is_empty());
        counted.map(|(_, number)| MetricNo(number)).collect()
    }

    pub fn add_all(&mut self, counts: &[&Count]) {
        for counts in counts.chunks(PREFETCHED) {
            if let Some(segments) = &self.segments {
                segments.prefetch(counts.iter().map(|count| &count.segment));
            }
            counts.iter().for_each(|count| self.add(count));
        }
    }

    fn is_too_long(&self) -> bool {
        self.timeline.periods.len() > MOST_PERIODS || self.timeline.slices().count() > MOST_SLICES
    }

    /// The share of its allowed cells that the tree of segments uses.
    fn fullness(&self) -> f64 {
        let fullness =
            |s: &SegmentTree| s.cells as f64 / (SPARE_CELLS + CELLS_PER_PAIR * s.pairs) as f64;
        self.segments.as_deref().map_or(0.0, fullness)
    }

    /// Merges away a quarter of the slices, and repeats that until there is room to spare.
    fn compact(&mut self) {
        let (fullness, mut moves) = (self.fullness(), Moves::default());
        let sample = self.segments.as_deref().map(SegmentTree::sample).unwrap_or_default();
        let draws = sample.iter().map(|&(_, draws)| draws).sum::<usize>().max(1) as f64;
        let left = |moves: &Moves| {
            sample.iter().map(|&(node, n)| n as f64 * node.share_left(moves) / draws).sum::<f64>()
        };
        let timeline = &mut self.timeline;
        while compact(timeline, &mut moves)
            && (fullness * left(&moves) > 0.8 || timeline.periods.len() > MOST_PERIODS * 7 / 8)
        {
        }
        self.profiles.iter_mut().for_each(|profiles| profiles.merge(&moves));
        if let Some(segments) = &mut self.segments {
            segments.rearrange(|_, period| Some(moves.get(&period).copied().unwrap_or(period)));
        }
    }

    /// Counts by these attributes from now on.
    pub fn declare(&mut self, attributes: &[AttributeNo]) {
        if !attributes.is_empty() {
            self.profiles.get_or_insert_default().declare(attributes);
        } else if self.profiles.take().is_some() {
            self.timeline.periods.iter_mut().for_each(|period| period.offsets.clear());
        }
    }

    /// Drops the counts of variants that `experiment` has had and no longer lists.
    pub fn forget_all_but(&mut self, experiment: &Experiment) {
        self.metrics.iter_mut().for_each(|counts| counts.forget_all_but(experiment));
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
        self.profiles.iter_mut().for_each(|profiles| profiles.retain(listed));
        self.timeline.retain(|variant, _| listed(variant));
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
                        node.tallies().map(|(variant, p, tally)| (indexes[&p], variant, 0, tally));
                    (node.path.clone(), cells.collect())
                }
                None => {
                    let periods = self.timeline.periods.iter().enumerate();
                    let cells = periods.flat_map(|(p, period)| {
                        period
                            .by_slot()
                            .map(move |(variant, slot, tally)| (p, variant, slot, tally))
                    });
                    (Segment::default(), cells.collect())
                }
            };
            cells.sort_by_key(|cell| (cell.0, cell.1, cell.2));
            let counts = cells.into_iter().map(|(place, variant, slot, tally)| {
                let Period { start: period, last_exposure: time, candidates, .. } =
                    self.timeline.periods[place];
                Count {
                    period,
                    time,
                    candidates,
                    variant,
                    segment: segment.clone(),
                    slot,
                    tally,
                    ..Count::default()
                }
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
    use crate::experiment::CandidateSet;

    #[test]
    fn segments_keep_every_count_when_their_periods_are_compacted() {
        let pages: Vec<Segment> =
            (0..5_000).map(|page| Segment::parse(&[page.to_string()]).unwrap()).collect();
        let (mut counts, tally) =
            (ExperimentCounts::default(), Tally { value: 2.0, ..Tally::of(1, 3) });
        for time in (0..150).map(Timestamp) {
            for segment in pages.iter().cloned() {
                counts.add(&Count { period: time, time, segment, tally, ..Count::default() });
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
    fn any_number_of_candidate_sets_takes_bounded_room_and_the_busy_ones_stay_apart() {
        let mut counts = ExperimentCounts::default();
        for time in 0..400 {
            let rare = (0..30).map(|set| (CandidateSet(100 + 30 * time + set), 1));
            for (candidates, exposures) in
                [(CandidateSet(2), 50), (CandidateSet(3), 40)].into_iter().chain(rare)
            {
                let (time, tally) = (Timestamp(time.into()), Tally::of(0, exposures));
                counts.add(&Count { period: time, time, candidates, tally, ..Count::default() });
            }
        }
        let periods = &counts.timeline.periods;
        assert!(periods.len() <= MOST_PERIODS && counts.timeline.slices().count() > 40);
        assert_eq!(counts.timeline.total().exposures, 400 * 120);
        let first = periods.iter().filter(|period| period.candidates == CandidateSet(2));
        assert_eq!(first.map(|period| period.total().exposures).sum::<u64>(), 400 * 50);
    }

    #[test]
    fn a_few_busy_segments_among_many_idle_ones_cost_no_more_periods_than_needed() {
        let mut counts = ExperimentCounts::default();
        let mut add = |page: u32, variant, time| {
            let (segment, time) = (Segment::parse(&[page.to_string()]).unwrap(), Timestamp(time));
            let (variant, tally) = (VariantNo(variant), Tally::EXPOSURE);
            counts.add(&Count { period: time, time, variant, segment, tally, ..Count::default() });
        };
        (0..50_000).for_each(|page| add(page, 0, 0));
        for (time, page) in (1..200).flat_map(|time| (0..20).map(move |page| (time, page))) {
            (0..200).for_each(|variant| add(page, variant, time));
        }
        assert!((100..200).contains(&counts.timeline.periods.len()));
    }
}
