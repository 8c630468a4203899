//! The time effects of a tree: those of all segments together, and those of each large top-level
//! branch, since a sale may take place in one country alone.

use super::data::{TreeData, WeightedCell};
use crate::stats::same_period::{self, Evidence, Observation};

/// A branch has time effects of its own from this many successes. The others share theirs.
const FEWEST_SUCCESSES: f64 = 50.0;
const MOST_BRANCHES: usize = 256;
/// A branch's periods are joined into at most this many rows, each with at least so many successes.
const MOST_ROWS: usize = 64;
const SMALLEST_ROW: f64 = 10.0;
/// Branches times rows times variants.
const MOST_CELLS: usize = 1 << 20;

/// The cells of one variant in one leaf, with the variant's rate there in some unit.
pub(super) type LeafCells<'a> = (usize, f64, &'a [WeightedCell]);

#[derive(Debug)]
pub struct TimeEffects {
    /// For each period. Their mean, weighted by trials, is 1.
    pub overall: Vec<f64>,
    /// Each node's index in `branches`. The first of those stands for all small branches.
    branch_of: Vec<u16>,
    branches: Vec<Branch>,
}

#[derive(Debug)]
pub struct Branch {
    /// The row of each period.
    rows: Vec<u8>,
    /// Each row's time effect, over the overall one.
    effects: Vec<f64>,
    /// For each variant, the variance that fitting those adds to its log rate in the whole branch.
    pub variances: Vec<f64>,
}

impl Branch {
    fn new(successes: &[f64], variants: usize) -> Self {
        let size = SMALLEST_ROW.max(successes.iter().sum::<f64>() / MOST_ROWS as f64);
        let (mut row, mut filled) = (0, 0.0);
        let rows = successes.iter().map(|successes| {
            if filled >= size && usize::from(row) + 1 < MOST_ROWS {
                (row, filled) = (row + 1, 0.0);
            }
            filled += successes;
            row
        });
        let rows = rows.collect();
        Self { rows, effects: vec![1.0; usize::from(row) + 1], variances: vec![0.0; variants] }
    }

    /// Its time effect in a period, over the overall one.
    pub fn effect(&self, period: usize) -> f64 {
        self.effects[usize::from(self.rows[period])]
    }
}

impl TimeEffects {
    pub(super) fn new(data: &TreeData) -> Self {
        let (periods, variants) = (data.series.len(), data.live.len());
        let (mut tops, mut successes) =
            (vec![0; data.parents.len()], vec![0.0; data.parents.len()]);
        for (node, &parent) in data.parents.iter().enumerate().skip(1) {
            tops[node] = if parent == 0 { node } else { tops[parent as usize] };
            successes[tops[node]] +=
                data.cells_of(node).iter().map(|c| f64::from(c.successes)).sum::<f64>();
        }
        let mut large: Vec<usize> =
            (0..tops.len()).filter(|&top| successes[top] >= FEWEST_SUCCESSES).collect();
        large.sort_by(|&a, &b| successes[b].total_cmp(&successes[a]));
        large.truncate(MOST_BRANCHES.min(MOST_CELLS / MOST_ROWS / variants));
        let others =
            successes.iter().sum::<f64>() - large.first().map_or(0.0, |&top| successes[top]);
        if periods < 2 || (others < FEWEST_SUCCESSES && data.fixed_root.is_none()) {
            large.clear();
        }

        let mut branch_of = vec![0; tops.len()];
        large.iter().zip(1..).for_each(|(&top, index)| branch_of[top] = index);
        let mut by_period = vec![vec![0.0; periods]; large.len() + 1];
        for node in (1..tops.len()).take_while(|_| !large.is_empty()) {
            branch_of[node] = branch_of[tops[node]];
            for cell in data.cells_of(node) {
                by_period[usize::from(branch_of[node])][cell.period as usize] +=
                    f64::from(cell.successes);
            }
        }
        let branches = by_period.iter().map(|successes| Branch::new(successes, variants)).collect();
        Self { overall: vec![1.0; periods], branch_of, branches }
    }

    pub fn branch(&self, node: usize) -> &Branch {
        &self.branches[usize::from(self.branch_of[node])]
    }

    /// The successes and the effective trials in the `cells` of one variant in a leaf.
    pub(super) fn totals(&self, leaf: usize, cells: &[WeightedCell]) -> (f64, f64) {
        let branch = self.branch(leaf);
        cells.iter().fold((0.0, 0.0), |(successes, trials), cell| {
            let effect = self.overall[cell.period as usize] * branch.effect(cell.period as usize);
            (successes + f64::from(cell.successes), trials + effect * f64::from(cell.trials))
        })
    }

    /// For each period, and in it each variant: its mean rate among the visitors that it was shown
    /// to, apart from the overall time effect. Also the mean of that effect, weighted by those rates.
    pub(super) fn shown_rates(&self, data: &TreeData, leaves: &[LeafCells<'_>]) -> (Vec<f32>, f64) {
        let variants = data.live.len();
        let place =
            |leaf: usize, variant: usize| usize::from(self.branch_of[leaf]) * variants + variant;
        let mut totals = vec![(0.0, 0.0); self.branches.len() * variants];
        for &(leaf, rate, cells) in leaves {
            let ((successes, trials), sum) =
                (self.totals(leaf, cells), &mut totals[place(leaf, cells[0].variant as usize)]);
            *sum = (sum.0 + successes, sum.1 + rate * trials);
        }
        let mut sums = vec![(0.0, 0.0); data.series.len() * variants];
        for &(leaf, rate, cells) in leaves {
            let (branch, variant) = (self.branch(leaf), cells[0].variant as usize);
            // The fit puts part of a branch's residual down to error in its time effects.
            let ((seen, fitted), variance) =
                (totals[place(leaf, variant)], branch.variances[variant]);
            let rate = rate * (1.0 + variance * seen) / (1.0 + variance * fitted);
            for cell in cells {
                let (period, trials) = (cell.period as usize, f64::from(cell.trials));
                let sum = &mut sums[period * variants + variant];
                *sum = (sum.0 + trials * rate * branch.effect(period), sum.1 + trials);
            }
        }
        let by_period =
            || sums.chunks(variants).map(|row| row.iter().map(|sum| sum.0).sum::<f64>());
        let weighted: f64 = by_period().zip(&self.overall).map(|(sum, effect)| sum * effect).sum();
        let mean = (weighted + 1e-30) / (by_period().sum::<f64>() + 1e-30);
        let rates = sums
            .iter()
            .map(|(successes, trials)| (successes / trials.max(f64::MIN_POSITIVE)) as f32);
        (rates.collect(), mean)
    }

    /// Compares the variants within periods, with each trial weighted by how well its segment
    /// converts. Returns the root mean square change of the overall log time effects.
    pub(super) fn update(&mut self, data: &TreeData, leaves: &[LeafCells<'_>]) -> f64 {
        let (periods, variants) = (data.series.len(), data.live.len());
        let (mut observations, mut trials) = (table(periods, variants), vec![0.0; periods]);
        for &(_, relative_rate, cells) in leaves {
            for cell in cells {
                add(
                    &mut observations[cell.period as usize * variants + cell.variant as usize],
                    cell,
                    relative_rate,
                );
                trials[cell.period as usize] += f64::from(cell.trials);
            }
        }
        // The other branches take part as one more variant, which is not live.
        let others = data.fixed_root.iter().flat_map(|fixed_root| &fixed_root.others);
        for (period, &(successes, weight)) in others.enumerate() {
            observations.push(Observation { period, variant: variants, trials: weight, successes });
            trials[period] += weight;
        }
        let mut live = data.live.clone();
        live.extend(data.fixed_root.as_ref().map(|_| false));
        let fit = same_period::compare(&observations, &data.series, &live);

        let total = trials.iter().sum::<f64>().max(f64::MIN_POSITIVE);
        let mean: f64 = fit.time_effects.iter().zip(&trials).map(|(m, n)| m * n / total).sum();
        let mut change = 0.0;
        for ((effect, new), trials) in self.overall.iter_mut().zip(fit.time_effects).zip(trials) {
            let new = if mean > 0.0 { new / mean } else { 1.0 };
            change += trials / total * (new / *effect).ln().powi(2);
            *effect = new;
        }
        if self.branches.len() > 1 {
            let weights: Vec<f64> = fit.evidence.iter().map(|evidence| evidence.weight).collect();
            self.update_branches(data, leaves, &weights);
        }
        change.sqrt()
    }

    fn update_branches(
        &mut self,
        data: &TreeData,
        leaves: &[LeafCells<'_>],
        overall_weights: &[f64],
    ) {
        let variants = data.live.len();
        let mut tables: Vec<_> =
            self.branches.iter().map(|b| table(b.effects.len(), variants)).collect();
        for &(leaf, relative_rate, cells) in leaves {
            let (table, rows) =
                (&mut tables[usize::from(self.branch_of[leaf])], &self.branch(leaf).rows);
            for cell in cells {
                let index =
                    usize::from(rows[cell.period as usize]) * variants + cell.variant as usize;
                add(&mut table[index], cell, relative_rate * self.overall[cell.period as usize]);
            }
        }
        for (branch, table) in self.branches.iter_mut().zip(tables) {
            let fit = same_period::compare(&table, &vec![0; branch.effects.len()], &data.live);
            let added = |(own, &overall): (&Evidence, &f64)| {
                let variance_at = |weight: f64| 1.0 / (weight * own.successes + 1.0);
                (variance_at(own.weight / overall) - variance_at(1.0)).max(0.0)
            };
            branch.variances = fit.evidence.iter().zip(overall_weights).map(added).collect();
            branch.effects = fit.time_effects;
        }
    }
}

fn table(periods: usize, variants: usize) -> Vec<Observation> {
    let empty = |i| Observation {
        period: i / variants,
        variant: i % variants,
        trials: 0.0,
        successes: 0.0,
    };
    (0..periods * variants).map(empty).collect()
}

fn add(observation: &mut Observation, cell: &WeightedCell, factor: f64) {
    observation.trials += factor * f64::from(cell.trials);
    observation.successes += f64::from(cell.successes);
}
