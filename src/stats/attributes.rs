//! How a visitor's attributes move the rates: the terms `attribute` and `variant × attribute` of the log-linear model.
//!
//! Each attribute is one term, and so is each pair that the data speak for. A term's effects are normal, with
//! spreads that are learned and that may be 0. The terms are fitted in turn, each to what the others leave
//! (backfitting). `docs/attributes.md` explains it for users.

use nalgebra::{DMatrix, DVector};
use smallvec::SmallVec;

use super::mixture::normalise;

/// Standard deviations of the log effects that all variants share, and of those of single variants,
/// each with its prior probability if it is not 0.
const SHARED_SPREADS: [(f64, f64); 4] = [(0.0, 0.0), (0.15, 0.4), (0.5, 0.4), (1.2, 0.2)];
const OWN_SPREADS: [(f64, f64); 5] =
    [(0.0, 0.0), (0.07, 0.15), (0.15, 0.35), (0.3, 0.35), (0.7, 0.15)];
/// What is known of a variant's log rate before any data, as a precision.
const PRIOR_PRECISION: f64 = 10.0;
/// The overall rates of this many variants, the busiest, are integrated out when a term is weighed.
const MOST_FREE_RATES: usize = 8;
const SWEEPS: usize = 4;
/// At most this many pairs become terms, and only if they are this likely to matter.
const MOST_PAIRS: usize = 4;
const LIKELY_PAIR: f64 = 0.05;
/// A pair with more effects than this is not tried.
const MOST_PAIR_EFFECTS: usize = 20_000;

/// The visitors of one period who had the same values and the same variant.
#[derive(Clone, Copy, Debug)]
pub struct Cell<const N: usize> {
    /// For each column, the number of its value.
    pub values: [u8; N],
    pub variant: u16,
    pub period: u16,
    pub trials: f32,
    pub successes: f32,
}

#[derive(Clone, Debug)]
pub struct Term {
    /// Both are the same unless it is a pair.
    pub columns: [usize; 2],
    /// What the second column's value is multiplied by in a group's number.
    stride: usize,
    variants: usize,
    /// The prior probability that its variants' effects are not all 0, and the posterior one.
    prior: f64,
    pub matters_probability: f64,
    /// For each group of values, and in it each variant.
    pub effects: Vec<Effect>,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Effect {
    /// On the log rate.
    pub mean: f32,
    /// What it adds to the variance of the variant's overall log rate.
    pub variance: f32,
}

/// What the cells of one group and variant say of their log effect.
#[derive(Clone, Copy, Default)]
struct Reading {
    precision: f64,
    /// The estimate times its precision.
    weighted: f64,
}

impl Term {
    fn new(columns: [usize; 2], sizes: &[usize], variants: usize, prior: f64) -> Self {
        let stride = if columns[0] == columns[1] { 0 } else { sizes[columns[0]] };
        let effects = vec![Effect::default(); stride.max(1) * sizes[columns[1]] * variants];
        Self { columns, stride, variants, prior, matters_probability: 0.0, effects }
    }

    /// The effects of a visitor's `values`, one for each variant.
    pub fn of(&self, values: &[u8]) -> &[Effect] {
        &self.effects[self.start(values)..][..self.variants]
    }

    fn start(&self, values: &[u8]) -> usize {
        (usize::from(values[self.columns[0]]) + self.stride * usize::from(values[self.columns[1]]))
            * self.variants
    }

    /// Fits it to what `expected` leaves of the cells' successes, and returns the factor by which each effect has changed.
    fn fit<const N: usize>(
        &mut self,
        cells: &[Cell<N>],
        expected: &[f32],
        dispersion: f64,
    ) -> Vec<f32> {
        let mut sums = vec![(0.0, 0.0); self.effects.len()];
        for (cell, &expected) in cells.iter().zip(expected) {
            let sum = &mut sums[self.start(&cell.values) + usize::from(cell.variant)];
            *sum = (sum.0 + f64::from(cell.successes), sum.1 + f64::from(expected));
        }
        // One step of Newton's method, which is kept from overshooting.
        let read = |(&(seen, expected), effect): (&(f64, f64), &Effect)| Reading {
            precision: expected / dispersion,
            weighted: (expected * f64::from(effect.mean) + (seen - expected).min(expected + 2.0))
                / dispersion,
        };
        let readings: Vec<Reading> = sums.iter().zip(&self.effects).map(read).collect();
        let weights = self.weigh_spreads(&readings);
        self.matters_probability = 1.0 - weights[0].iter().sum::<f64>();
        let effects = self.posterior(&readings, &weights);
        let factors = effects
            .iter()
            .zip(&self.effects)
            .map(|(new, old)| (new.mean - old.mean).exp())
            .collect();
        self.effects = effects;
        factors
    }

    /// The posterior probability of each own spread, and within it of each shared one.
    fn weigh_spreads(&self, readings: &[Reading]) -> Vec<Vec<f64>> {
        let prior = |(spread, share): (f64, f64), any: f64| {
            if spread == 0.0 { 1.0 - any } else { any * share }.ln()
        };
        let any_shared = if self.stride == 0 { 0.5 } else { self.prior };
        let mut busiest: Vec<usize> = (0..self.variants).collect();
        let overall = self.by_variant(readings, |reading| reading.precision);
        busiest.sort_by(|&a, &b| overall[b].total_cmp(&overall[a]));
        busiest.truncate(MOST_FREE_RATES);
        let mut logs = Vec::new();
        for own in OWN_SPREADS {
            let mut rates = SHARED_SPREADS.map(|_| FreeRates::new(busiest.len()));
            let mut row =
                SHARED_SPREADS.map(|shared| prior(own, self.prior) + prior(shared, any_shared));
            for group in readings.chunks(self.variants) {
                let (pooled, apart) = pool(group, own.0);
                let free: SmallVec<[Reading; MOST_FREE_RATES]> =
                    busiest.iter().map(|&k| group[k].widened(own.0)).collect();
                for ((log, rates), (shared, _)) in
                    row.iter_mut().zip(&mut rates).zip(SHARED_SPREADS)
                {
                    *log += apart + pooled.log_evidence(shared);
                    rates.add(&free, pooled, shared);
                }
            }
            logs.extend(row.into_iter().zip(rates).map(|(log, rates)| log + rates.log_evidence()));
        }
        normalise(&logs).0.chunks(SHARED_SPREADS.len()).map(Vec::from).collect()
    }

    /// The precision of each variant's overall log rate, if each reading adds `of` it.
    fn by_variant(&self, readings: &[Reading], of: impl Fn(&Reading) -> f64) -> Vec<f64> {
        let mut sums = vec![PRIOR_PRECISION; self.variants];
        readings.iter().enumerate().for_each(|(i, reading)| sums[i % self.variants] += of(reading));
        sums
    }

    /// The effects, averaged over the spreads.
    fn posterior(&self, readings: &[Reading], weights: &[Vec<f64>]) -> Vec<Effect> {
        let mut moments = vec![[0.0; 4]; readings.len()];
        let overall = self.by_variant(readings, |reading| reading.precision);
        for ((own, _), weights) in OWN_SPREADS.into_iter().zip(weights) {
            let (weight, own_variance) = (weights.iter().sum::<f64>(), own * own);
            if weight < 1e-4 {
                continue;
            }
            let centre = self.by_variant(readings, |reading| reading.widened(own).precision);
            for (group, moments) in
                readings.chunks(self.variants).zip(moments.chunks_mut(self.variants))
            {
                let pooled = pool(group, own).0;
                let shared = SHARED_SPREADS
                    .iter()
                    .zip(weights)
                    .map(|(shared, w)| w * pooled.mean(shared.0))
                    .sum::<f64>()
                    / weight;
                for (k, (reading, sum)) in group.iter().zip(moments).enumerate() {
                    let left = reading.left(own);
                    let apart =
                        own_variance * left * (reading.weighted - reading.precision * shared);
                    let variance = own_variance * left + left * left / centre[k] - 1.0 / overall[k];
                    let terms = [shared, apart, apart * apart, variance.max(0.0)];
                    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += weight * term);
                }
            }
        }
        let effect = |[shared, apart, square, variance]: [f64; 4]| Effect {
            mean: (shared + apart).clamp(-5.0, 5.0) as f32,
            variance: (variance + square - apart * apart).max(0.0) as f32,
        };
        moments.into_iter().map(effect).collect()
    }
}

impl Reading {
    /// The share of an effect's prior variance that this reading leaves.
    fn left(self, spread: f64) -> f64 {
        1.0 / (1.0 + self.precision * spread * spread)
    }

    /// What it says of the centre of an effect with this spread.
    fn widened(self, spread: f64) -> Self {
        let left = self.left(spread);
        Self { precision: left * self.precision, weighted: left * self.weighted }
    }

    fn mean(self, spread: f64) -> f64 {
        spread * spread * self.left(spread) * self.weighted
    }

    /// Of an effect with this spread, against none.
    fn log_evidence(self, spread: f64) -> f64 {
        if spread == 0.0 || self.precision == 0.0 {
            0.0
        } else {
            (self.left(spread).ln() + self.mean(spread) * self.weighted) / 2.0
        }
    }
}

/// What a group's variants say of the effect that they share, and the evidence for their own effects.
fn pool(group: &[Reading], own: f64) -> (Reading, f64) {
    group.iter().fold((Reading::default(), 0.0), |(sum, evidence), reading| {
        let Reading { precision, weighted } = reading.widened(own);
        let sum =
            Reading { precision: sum.precision + precision, weighted: sum.weighted + weighted };
        (sum, evidence + reading.log_evidence(own))
    })
}

/// What the groups say of some variants' overall log rates. Those were fitted to the same counts, so
/// a term that is weighed with them held fixed would seem to explain too little.
struct FreeRates {
    precision: DMatrix<f64>,
    weighted: DVector<f64>,
}

impl FreeRates {
    fn new(count: usize) -> Self {
        Self {
            precision: DMatrix::identity(count, count) * PRIOR_PRECISION,
            weighted: DVector::zeros(count),
        }
    }

    /// Takes in one group, whose `pooled` reading is of an effect with the spread `shared`.
    fn add(&mut self, readings: &[Reading], pooled: Reading, shared: f64) {
        let variance = shared * shared * pooled.left(shared);
        for (k, own) in readings.iter().enumerate() {
            self.weighted[k] += own.weighted - own.precision * variance * pooled.weighted;
            self.precision[(k, k)] += own.precision;
            for (j, other) in readings.iter().enumerate() {
                self.precision[(j, k)] -= variance * own.precision * other.precision;
            }
        }
    }

    fn log_evidence(self) -> f64 {
        self.precision.cholesky().map_or(0.0, |root| {
            (self.weighted.dot(&root.solve(&self.weighted)) - root.ln_determinant()) / 2.0
        })
    }
}

pub struct Problem<'a, const N: usize> {
    pub cells: &'a [Cell<N>],
    /// How many values each column has. Those with fewer than two are left out.
    pub sizes: [usize; N],
    /// The first columns are attributes. The others are only allowed for, so that no attribute gets their effects.
    pub attributes: usize,
    pub variants: usize,
    pub periods: usize,
    /// The variance of a count over its mean.
    pub dispersion: f64,
}

impl<const N: usize> Problem<'_, N> {
    /// The attributes' terms, single ones first.
    pub fn fit(&self) -> Vec<Term> {
        let columns = || (0..N).filter(|&column| self.sizes[column] > 1);
        let attributes: Vec<usize> = columns().filter(|&column| column < self.attributes).collect();
        // Of many attributes, few matter.
        let prior = 1.0 / (1.0 + attributes.len() as f64);
        let mut terms: Vec<Term> = columns()
            .map(|column| Term::new([column; 2], &self.sizes, self.variants, prior))
            .collect();
        let sum = |of: fn(&Cell<N>) -> f32| {
            self.cells.iter().map(|cell| f64::from(of(cell))).sum::<f64>()
        };
        let rate = ((sum(|cell| cell.successes) + 1.0) / (sum(|cell| cell.trials) + 1.0)) as f32;
        let mut expected: Vec<f32> = self.cells.iter().map(|cell| rate * cell.trials).collect();
        let mut levels = [vec![1.0; self.periods], vec![1.0; self.variants]];
        self.sweep(&mut terms, &mut levels, &mut expected);

        let pairs: Vec<[usize; 2]> = attributes
            .iter()
            .flat_map(|&a| attributes.iter().filter(move |&&b| a < b).map(move |&b| [a, b]))
            .collect();
        let try_pair = |&[a, b]: &[usize; 2]| {
            let is_small = self.sizes[a] * self.sizes[b] * self.variants <= MOST_PAIR_EFFECTS;
            let new = is_small.then(|| {
                Term::new([a, b], &self.sizes, self.variants, 0.5 / (2.0 + pairs.len() as f64))
            })?;
            let mut tried = new.clone();
            tried.fit(self.cells, &expected, self.dispersion);
            (tried.matters_probability >= LIKELY_PAIR).then_some((tried.matters_probability, new))
        };
        let mut likely: Vec<(f64, Term)> = pairs.iter().filter_map(try_pair).collect();
        likely.sort_by(|a, b| b.0.total_cmp(&a.0));
        terms.extend(likely.into_iter().take(MOST_PAIRS).map(|found| found.1));
        self.sweep(&mut terms, &mut levels, &mut expected);
        terms.retain(|term| term.columns[0] < self.attributes);
        terms
    }

    /// `levels` are the factors of the periods and of the variants.
    fn sweep(&self, terms: &mut [Term], levels: &mut [Vec<f64>; 2], expected: &mut [f32]) {
        for _ in 0..SWEEPS {
            self.fit_levels(&mut levels[0], expected, |cell| cell.period);
            self.fit_levels(&mut levels[1], expected, |cell| cell.variant);
            for term in terms.iter_mut() {
                let factors = term.fit(self.cells, expected, self.dispersion);
                for (cell, expected) in self.cells.iter().zip(expected.iter_mut()) {
                    *expected *= factors[term.start(&cell.values) + usize::from(cell.variant)];
                }
            }
        }
    }

    /// Each level starts from two successes' worth of the usual rate.
    fn fit_levels(
        &self,
        levels: &mut [f64],
        expected: &mut [f32],
        index: impl Fn(&Cell<N>) -> u16,
    ) {
        let mut sums = vec![(0.0, 0.0); levels.len()];
        for (cell, &expected) in self.cells.iter().zip(expected.iter()) {
            let sum = &mut sums[usize::from(index(cell))];
            *sum = (sum.0 + f64::from(cell.successes), sum.1 + f64::from(expected));
        }
        let step = |(level, (seen, expected)): (&mut f64, (f64, f64))| {
            let new = (seen + 2.0) / (expected / *level + 2.0);
            (new / std::mem::replace(level, new)) as f32
        };
        let factors: Vec<f32> = levels.iter_mut().zip(sums).map(step).collect();
        self.cells
            .iter()
            .zip(expected)
            .for_each(|(cell, expected)| *expected *= factors[usize::from(index(cell))]);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    /// Exact counts for two variants and three attributes with two values each.
    fn fit(rate: impl Fn([u8; 3], u16) -> f32) -> Vec<Term> {
        let cell = |n: u8| {
            let (values, variant) = ([n & 1, n >> 1 & 1, n >> 2 & 1], u16::from(n >> 3));
            Cell { values, variant, period: 0, trials: 1e5, successes: 1e5 * rate(values, variant) }
        };
        let cells: Vec<_> = (0..16).map(cell).collect();
        Problem {
            cells: &cells,
            sizes: [2; 3],
            attributes: 3,
            variants: 2,
            periods: 1,
            dispersion: 1.0,
        }
        .fit()
    }

    fn mattering(terms: &[Term]) -> Vec<[usize; 2]> {
        terms
            .iter()
            .filter(|term| term.matters_probability > 0.9)
            .map(|term| term.columns)
            .collect()
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_attribute_that_changes_the_lift_matters_and_one_that_moves_all_rates_does_not(
            column in 0..3usize, lift in 1.2..3f32, level in 0.2..4f32,
        ) {
            let terms = fit(|values, variant| {
                let own = if values[column] == 1 && variant == 1 { lift } else { 1.0 };
                0.02 * own * if values[(column + 1) % 3] == 1 { level } else { 1.0 }
            });
            prop_assert_eq!(mattering(&terms), [[column; 2]]);
            let gap = |value: u8| terms[column].of(&[value; 3])[1].mean - terms[column].of(&[value; 3])[0].mean;
            prop_assert!(((gap(1) - gap(0)) / lift.ln() - 1.0).abs() < 0.1);
        }
    }

    #[test]
    fn a_pair_is_found_where_neither_attribute_matters_alone() {
        let terms = fit(|[a, _, c], variant| if u16::from(a ^ c) == variant { 0.06 } else { 0.04 });
        assert_eq!(mattering(&terms), [[0, 2]]);
    }
}
