//! Telling a variant that converts sooner from one that converts more.
//!
//! Delays are counted in buckets. A bucket's development factor is the conversions in it for each
//! conversion before it, as in the actuaries' chain ladder. A delay that all variants share is a
//! time effect and needs nothing here, so only a variant's difference from the others is corrected.

/// A development factor starts from this many conversions' worth of what is expected of it.
const PRIOR_CONVERSIONS: f64 = 5.0;
/// A bucket that nobody has reached is expected to have this share of the last one's factor.
const DECAY: f64 = 0.75;
/// The prior odds that a variant has delays of its own, and the spread of the log of their factors.
const ODDS_OF_OWN: f64 = 0.1;
const SPREAD_OF_OWN: f64 = 1.5;

/// The visitors of one variant in one period.
pub struct Cohort<'a> {
    pub variant: usize,
    pub trials: f64,
    /// For each bucket, the share of it that these visitors have lived through.
    pub elapsed: &'a [f64],
    /// `(bucket, conversions)`, ascending.
    pub conversions: Vec<(usize, f64)>,
}

pub struct DelayFit {
    /// For each cohort, the share of conversions that have usually come by its age.
    pub usual: Vec<f64>,
    /// For each cohort, the share of its conversions that have come, over the usual share.
    pub maturities: Vec<f64>,
    /// For each variant, the variance that this correction adds to its log rate.
    pub variances: Vec<f64>,
}

/// The conversions in one bucket, and those before it among the visitors who have reached it.
#[derive(Clone, Copy, Default)]
struct Development {
    within: f64,
    before: f64,
}

/// `widths` has the share of each bucket that lies inside the conversion window.
pub fn fit(cohorts: &[Cohort<'_>], variants: usize, widths: &[f64]) -> DelayFit {
    let mut own = vec![vec![Development::default(); widths.len()]; variants];
    for cohort in cohorts {
        let (mut before, mut conversions) = (0.0, cohort.conversions.iter().peekable());
        for (bucket, sum) in own[cohort.variant].iter_mut().enumerate() {
            let within =
                conversions.next_if(|entry| entry.0 == bucket).map_or(0.0, |entry| entry.1);
            sum.within += if bucket > 0 { within } else { 0.0 };
            sum.before += before * cohort.elapsed[bucket];
            before += within;
        }
    }
    let mut pooled = vec![Development::default(); widths.len()];
    for (bucket, own) in own.iter().flat_map(|own| own.iter().enumerate()) {
        pooled[bucket].within += own.within;
        pooled[bucket].before += own.before;
    }
    let usual = Curve::of(&pooled, &vec![Development::default(); widths.len()], widths);
    let curves: Vec<Curve> = own.iter().map(|own| Curve::of(own, &pooled, widths)).collect();

    // For each variant: its trials, those still to pass each bucket, and its mean log correction.
    let mut sums = vec![(0.0, vec![0.0; widths.len()], 0.0); variants];
    let maturity = |cohort: &Cohort<'_>| {
        let (curve, (trials, pending, correction)) =
            (&curves[cohort.variant], &mut sums[cohort.variant]);
        *trials += cohort.trials;
        if cohort.elapsed.iter().all(|&share| share >= 1.0) {
            return (1.0, 1.0);
        }
        pending
            .iter_mut()
            .zip(cohort.elapsed)
            .for_each(|(sum, share)| *sum += cohort.trials * (1.0 - share));
        let usual = usual.maturity(cohort.elapsed);
        let log_ratio = (curve.maturity(cohort.elapsed) / usual).ln();
        *correction += cohort.trials * log_ratio;
        (usual, (curve.is_own * log_ratio).exp())
    };
    let (usual, maturities) = cohorts.iter().map(maturity).unzip();
    let variance = |((trials, pending, correction), curve): (&(f64, Vec<f64>, f64), &Curve)| {
        let estimation: f64 = pending.iter().zip(&curve.variances).map(|(n, v)| n * n * v).sum();
        curve.is_own * (estimation + (1.0 - curve.is_own) * correction.powi(2))
            / trials.powi(2).max(1e-30)
    };
    DelayFit { usual, maturities, variances: sums.iter().zip(&curves).map(variance).collect() }
}

struct Curve {
    factors: Vec<f64>,
    /// Of the log of one plus each factor.
    variances: Vec<f64>,
    /// The probability that it differs from the pooled curve.
    is_own: f64,
}

impl Curve {
    /// Where `own` says little, it follows `pooled`, and where that does too, it tails off.
    fn of(own: &[Development], pooled: &[Development], widths: &[f64]) -> Self {
        // The log-rank test of this curve against the pooled one.
        let [mut seen, mut expected, mut score, mut information] = [0.0; 4];
        for (own, all) in own.iter().zip(pooled).filter(|(_, all)| all.before > 0.0) {
            let factor = all.within / all.before;
            (seen, expected) = (seen + own.within, expected + factor * own.before);
            let share = (own.before + own.within) / (all.before + all.within);
            score += own.within - share * all.within;
            information += all.within * share * (1.0 - share) / (1.0 + factor);
        }
        let prior = SPREAD_OF_OWN.powi(2);
        let log_odds = ODDS_OF_OWN.ln()
            + (score * score / (information + 1.0 / prior) - (prior * information).ln_1p()) / 2.0;

        let (ratio, mut last) = ((seen + 1.0) / (expected + 1.0), 0.0);
        let (mut factors, mut variances) = (Vec::new(), Vec::new());
        for ((own, all), width) in own.iter().zip(pooled).zip(widths) {
            let (b, tail) = (PRIOR_CONVERSIONS, DECAY * f64::min(last, 1.0) * width);
            let guess = (ratio * all.within + b * tail) / (all.before + b);
            last = (own.within + b * guess) / (own.before + b);
            factors.push(last);
            variances.push(last / (1.0 + last) / (own.before + b));
        }
        Self { factors, variances, is_own: 1.0 / (1.0 + (-log_odds).exp()) }
    }

    /// The share of conversions that have come.
    fn maturity(&self, elapsed: &[f64]) -> f64 {
        self.factors.iter().zip(elapsed).map(|(g, share)| (1.0 + g * share) / (1.0 + g)).product()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each variant has a cohort that is through all three buckets, and one that is through the first.
    fn maturities(late: [f64; 2]) -> Vec<f64> {
        let cohorts = [0, 1].map(|variant| {
            let (trials, at_once) = (1e5, (0, 6_000.0 - 2.0 * late[variant]));
            let conversions = vec![at_once, (1, late[variant]), (2, late[variant])];
            [
                Cohort { variant, trials, elapsed: &[1.0; 3], conversions },
                Cohort { variant, trials, elapsed: &[1.0, 0.0, 0.0], conversions: vec![at_once] },
            ]
        });
        fit(cohorts.as_flattened(), 2, &[1.0; 3]).maturities
    }

    #[test]
    fn a_delay_that_variants_share_is_left_to_the_time_effects() {
        assert!(maturities([2_000.0; 2]).iter().all(|maturity| (maturity - 1.0).abs() < 1e-3));
    }

    #[test]
    fn young_visitors_of_a_slow_variant_count_for_the_share_that_has_come() {
        let maturities = maturities([0.0, 2_000.0]);
        assert_eq!((maturities[0], maturities[2]), (1.0, 1.0));
        assert!((maturities[3] / maturities[1] - 1.0 / 3.0).abs() < 0.005, "{maturities:?}");
    }
}
