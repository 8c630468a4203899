//! Copying an experiment's counts into the tables that its trees are fitted to.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::pooled::{Layer, Measure};
use super::segments::Node;
use super::{
    Experiment, History, Lens, Period, Pooled, Posterior, Segments, Tally, Timeline, Timestamp,
    Variant, VariantNo,
};
use crate::stats::Beta;
use crate::stats::pooling::{Cell, Table};
use crate::stats::value::Market;

/// How the trees number segments, variants and periods.
#[derive(Debug, Default)]
pub(super) struct Layout {
    /// Paths are known by a secret 64-bit digest, which keeps the maps small enough for the cache.
    hasher: RandomState,
    /// The leaf that holds a segment's own visitors. A group with visitors of its own has one too.
    pub leaves: FxHashMap<u64, u32>,
    pub groups: FxHashMap<u64, u32>,
    /// The index in [`Segments`] that each node stands for.
    pub segments: Vec<u32>,
    pub columns: FxHashMap<VariantNo, Counted>,
    pub periods: FxHashMap<u32, Counted>,
    pub market: Option<Market>,
    pub time: Timestamp,
    pub revision: u64,
    pub is_part: bool,
}

/// The number that the trees know something by, and its total at the census.
#[derive(Clone, Copy, Debug)]
pub(super) struct Counted {
    pub place: usize,
    pub total: Tally,
}

/// A copy of an experiment's counts, which can be fitted while counting goes on.
pub struct Census {
    layout: Layout,
    rates: Layer<Table>,
    values: Option<Layer<Table>>,
    closed: Option<Layer<Table>>,
}

/// What a census covers.
#[derive(Clone, Copy)]
enum Scope<'a> {
    Whole(Timestamp),
    /// The root and these whole branches. The others have had no counts since this fit.
    Part(&'a [usize], &'a Pooled),
}

impl Census {
    /// `None` if the experiment has no segments.
    pub fn take(experiment: &Experiment, history: &History, now: Timestamp) -> Option<Self> {
        Self::of(experiment, history, Scope::Whole(now))
    }

    /// A census of the [touched](Segments::touched) `nodes`, where `whole` is not outgrown.
    pub fn take_part(
        experiment: &Experiment,
        history: &History,
        nodes: &[usize],
        whole: &Pooled,
    ) -> Option<Self> {
        Self::of(experiment, history, Scope::Part(nodes, whole))
    }

    fn of(experiment: &Experiment, history: &History, scope: Scope<'_>) -> Option<Self> {
        let (timeline, segments) = (&history.timeline, history.segments.as_deref()?);
        let (time, market) = match scope {
            Scope::Whole(now) => {
                (now, Posterior::fit(experiment, timeline, Lens::Present(now)).market)
            }
            Scope::Part(_, whole) => (whole.layout.time, whole.layout.market),
        };
        let positions = Lens::Present(time).variants(experiment);
        let variants: Vec<&Variant> = positions.iter().map(|&k| &experiment.variants[k]).collect();
        let (revision, is_part) = (experiment.revision, matches!(scope, Scope::Part(..)));
        let mut layout =
            Layout { market, time, revision, is_part, ..Layout::of(timeline, &variants) };
        let nodes = match scope {
            Scope::Whole(_) => layout.number(segments, 0..segments.nodes.len()),
            Scope::Part(nodes, _) => layout.number(segments, nodes.iter().copied()),
        };
        let layer = |lens: Lens, measure: Measure, in_whole: fn(&Pooled) -> &Layer| {
            let weights: Vec<f64> =
                timeline.periods.iter().map(|period| lens.weight(period, experiment)).collect();
            let mut table = layout.table(&nodes, &variants, &weights, measure);
            if let Scope::Part(_, whole) = scope {
                let fitted = |period: &Period, weight: f64| {
                    let then = whole.layout.periods.get(&period.number)?;
                    Some((then.place, weight * period.total().exposures as f64))
                };
                let periods = timeline.periods.iter().zip(weights).map(|(p, w)| fitted(p, w));
                table.hold(&in_whole(whole).tree, periods);
            }
            Layer { tree: table, measure, lens }
        };
        let value = (market.zip(experiment.settings.goal.max_value))
            .map(|(market, max)| Measure::Value { unit: market.mean + market.unit(), max });
        let is_open = |period: &Period| period.closes(experiment.settings.conversion_window) > time;
        let (present, goal) = (Lens::Present(time), value.unwrap_or(Measure::Conversions));
        Some(Self {
            rates: layer(present, Measure::Conversions, |whole| &whole.rates),
            values: value.map(|value| layer(present, value, |whole| &whole.scores)),
            closed: (timeline.periods.iter().any(is_open))
                .then(|| layer(Lens::Closed(time), goal, |whole| &whole.closed)),
            layout,
        })
    }

    pub fn fit(self) -> Pooled {
        let fit = |Layer { tree, measure, lens }: Layer<Table>| Layer {
            tree: Arc::new(tree.fit()),
            measure,
            lens,
        };
        let rates = fit(self.rates);
        let scores = self.values.map_or_else(|| rates.clone(), fit);
        let all_closed = || Layer { lens: Lens::Closed(self.layout.time), ..scores.clone() };
        let closed = self.closed.map_or_else(all_closed, fit);
        Pooled::new(self.layout, [rates, scores, closed])
    }
}

/// A node's parent, and the segment whose own counts it holds if it is a leaf.
type Twig<'a> = (u32, Option<&'a Node>);

impl Layout {
    fn of(timeline: &Timeline, variants: &[&Variant]) -> Self {
        let totals = timeline.by_variant();
        let column = |(place, variant): (usize, &&Variant)| {
            let total = totals.get(&variant.number).copied().unwrap_or_default();
            (variant.number, Counted { place, total })
        };
        let period = |(place, period): (usize, &Period)| {
            (period.number, Counted { place, total: period.total() })
        };
        Self {
            columns: variants.iter().enumerate().map(column).collect(),
            periods: timeline.periods.iter().enumerate().map(period).collect(),
            ..Self::default()
        }
    }

    pub fn digest(&self, path: &[u8]) -> u64 {
        self.hasher.hash_one(path)
    }

    /// Gives each of `indexes` its nodes, in order.
    fn number<'a>(
        &mut self,
        segments: &'a Segments,
        indexes: impl ExactSizeIterator<Item = usize>,
    ) -> Vec<Twig<'a>> {
        let (mut twigs, mut groups) = (Vec::new(), FxHashMap::default());
        self.leaves.reserve(indexes.len());
        for index in indexes {
            let segment = &segments.nodes[index];
            let digest = self.digest(segment.path.as_bytes());
            let mut parent = groups.get(&segment.parent).copied().unwrap_or(0);
            let is_group = segment.children > 0;
            if is_group {
                self.groups.insert(digest, twigs.len() as u32);
                twigs.push((parent, None));
                parent = twigs.len() as u32 - 1;
                groups.insert(index as u32, parent);
            }
            if !is_group || segment.tallies().next().is_some() {
                self.leaves.insert(digest, twigs.len() as u32);
                twigs.push((parent, Some(segment)));
            }
            self.segments.resize(twigs.len(), index as u32);
        }
        twigs
    }

    fn table(
        &self,
        twigs: &[Twig<'_>],
        variants: &[&Variant],
        weights: &[f64],
        measure: Measure,
    ) -> Table {
        let imagined = |prior: Beta| match (measure, self.market) {
            (Measure::Value { unit, .. }, Some(market)) => {
                (prior.alpha() * market.mean / unit, prior.total())
            }
            _ => (prior.alpha(), prior.total()),
        };
        let mut table = Table {
            periods: weights.len(),
            live: variants.iter().map(|variant| variant.is_live()).collect(),
            priors: (variants.iter())
                .map(|variant| variant.prior.filter(|&prior| prior != Beta::FLAT).map(imagined))
                .collect(),
            binomial: matches!(measure, Measure::Conversions),
            ..Table::default()
        };
        for &(parent, leaf) in twigs {
            let start = table.cells.len();
            for (variant, period, tally) in leaf.into_iter().flat_map(|leaf| leaf.tallies()) {
                let period = self.periods[&period].place;
                let trials = (weights[period] * tally.exposures as f64) as f32;
                if let Some(column) = self.columns.get(&variant).filter(|_| trials > 0.0) {
                    let successes = (weights[period] * measure.successes(tally)) as f32;
                    table.cells.push(Cell {
                        period: period as u32,
                        variant: column.place as u32,
                        trials,
                        successes,
                    });
                }
            }
            table.cells[start..].sort_by_key(|cell| cell.variant);
            table.parents.push(parent);
            table.ends.push(table.cells.len() as u32);
        }
        table
    }
}
