//! What the runs add up to.

use serde::Serialize;

use crate::base::Id;
use crate::report::Regret;

/// How one policy did in one run.
#[derive(Clone, Debug, Default)]
pub(super) struct Run {
    pub regret: f64,
    pub conversions: u64,
    pub confident: bool,
    /// The regret at each of the milestones.
    pub curve: Vec<f64>,
    pub stop: Option<Stopped>,
    pub late_best_share: f64,
    pub names_attribute: Option<bool>,
    pub rate_ratios: Vec<f64>,
    /// Its choices, if events are kept.
    pub log: Vec<LoggedChoice>,
    pub reported_regret: Option<Regret>,
    pub coverage: Option<f64>,
    pub lift_coverage: Option<f64>,
    /// What its choices gained over always showing the control, and what that would have earned.
    pub gain: (f64, f64),
    pub holdout_coverage: Option<f64>,
    pub uneven_split: Option<bool>,
    /// With guardrails: how many visitors a variant had had when one stopped it, if one did.
    pub stopped_after: Option<Option<u64>>,
}

/// One choice of banditd in a simulated run.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoggedChoice {
    /// The variant that was shown.
    pub variant_id: Id,
    /// The probability with which it was drawn.
    pub propensity: f64,
    /// 1 or 0, or under a value goal the order's value.
    pub reward: f64,
}

/// How a run stood when the verdict said stop.
#[derive(Clone, Copy, Debug)]
pub(super) struct Stopped {
    pub judged: u64,
    /// What the choice really loses against the best.
    pub relative_loss: f64,
    /// If it chose a challenger: the lift that was shown, and the true one.
    pub lifts: Option<(f64, f64)>,
}

/// One value for each policy.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Policies<T> {
    /// The server's own code.
    pub banditd: T,
    /// Thompson sampling on plain totals.
    pub textbook: T,
    /// An even split throughout.
    pub even: T,
    /// An even split for 30% of the visitors, and then the observed leader.
    pub test_then_ship: T,
}

impl<T> Policies<T> {
    /// Each policy's name and value.
    pub fn named(&self) -> [(&'static str, &T); 4] {
        let Self { banditd, textbook, even, test_then_ship } = self;
        [
            ("banditd", banditd),
            ("textbook", textbook),
            ("even", even),
            ("testThenShip", test_then_ship),
        ]
    }
}

/// How one policy did: means over the runs of a simulation, or totals over the tests of a replay.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Score {
    /// Conversions, or value, lost against always showing the best live variant.
    pub regret: f64,
    /// Conversions won.
    pub conversions: f64,
    /// The share of runs that ended with some win probability above 0.95.
    pub confident_share: f64,
    /// The regret of the worst run.
    pub worst_regret: f64,
    /// The share of the last third of the visitors who got their best variant.
    pub late_best_share: f64,
    /// The share of runs whose report says that some attribute matters.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attribute_named_share: Option<f64>,
    /// For each slot of a ranking: the reported rates of the stories that were shown there, over their true rates.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub rate_ratios: Vec<f64>,
    /// The regret that the server would report.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_regret: Option<f64>,
    /// The same without the winner's curse, which the server reports beside it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub debiased_regret: Option<f64>,
    /// The share of runs in which its 95% interval would hold the true regret.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub regret_coverage: Option<f64>,
    /// The share of pages' 95% intervals that hold the true rate.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub coverage: Option<f64>,
    /// The share of the challengers' 95% intervals of lift that hold the true lift at the end.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub lift_coverage: Option<f64>,
    /// The share of the holdout's 95% intervals that hold what the others really gained.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub holdout_coverage: Option<f64>,
    /// The share of an A/B test's runs that ended with `uneven_split` set.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uneven_split_share: Option<f64>,
    /// The share of runs in which a guardrail stopped a variant.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub breach_share: Option<f64>,
    /// How many visitors that variant had had, in the median of all runs, if that got there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub median_visitors_to_breach: Option<u64>,
    /// The runs that stopped at a verdict.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stops: Option<Stops>,
    /// Visitors, and the regret by then.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub curve: Vec<(u64, f64)>,
}

/// How the verdicts turned out.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Stops {
    /// The share of runs that reached one.
    pub share: f64,
    /// How many visitors' windows had closed by then, in the median of all runs, if it got there.
    pub median_visitors: Option<u64>,
    /// The mean of what the chosen variant really lost against the best, over its own rate.
    pub relative_loss: f64,
    /// The share of all runs that chose a challenger.
    pub challenger_share: f64,
    /// The mean lift that the report showed for those challengers.
    pub shown_lift: Option<f64>,
    /// Their mean true lift.
    pub true_lift: Option<f64>,
}

/// The result of a simulation or a replay.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Results {
    /// How each policy did.
    pub policies: Policies<Score>,
}

impl Results {
    /// Sums over `runs` are divided by `divisor`.
    pub(super) fn of(runs: &[Policies<Run>], divisor: f64, milestones: &[u64]) -> Self {
        let score = |policy: fn(&Policies<Run>) -> &Run| {
            let runs = || runs.iter().map(policy);
            let count = runs().count() as f64;
            let curve = |i: usize| runs().map(|run| run.curve[i]).sum::<f64>() / divisor;
            let reported = |of: fn(&Regret) -> f64| {
                runs().map(|run| Some(of(run.reported_regret.as_ref()?) / divisor)).sum()
            };
            let is_covered = |run: &Run| {
                let Regret { low, high, .. } = run.reported_regret.as_ref()?;
                Some(f64::from((*low..=*high).contains(&run.regret)))
            };
            let mean = |of: &dyn Fn(&Run) -> Option<f64>| {
                runs().map(of).sum::<Option<f64>>().map(|sum| sum / count)
            };
            let mut stopped: Vec<u64> =
                runs().filter_map(|run| run.stopped_after.flatten()).collect();
            stopped.sort_unstable();
            let slots = runs().next().map_or(0, |run| run.rate_ratios.len());
            Score {
                late_best_share: runs().map(|run| run.late_best_share).sum::<f64>() / count,
                attribute_named_share: mean(&|run| run.names_attribute.map(f64::from)),
                rate_ratios: (0..slots)
                    .map(|slot| runs().map(|run| run.rate_ratios[slot]).sum::<f64>() / count)
                    .collect(),
                breach_share: mean(&|run| {
                    run.stopped_after.map(|after| f64::from(after.is_some()))
                }),
                median_visitors_to_breach: stopped.get(count as usize / 2).copied(),
                regret: runs().map(|run| run.regret).sum::<f64>() / divisor,
                conversions: runs().map(|run| run.conversions as f64).sum::<f64>() / divisor,
                confident_share: runs().filter(|run| run.confident).count() as f64 / count,
                worst_regret: runs().map(|run| run.regret).fold(0.0, f64::max),
                reported_regret: reported(|regret| regret.expected),
                debiased_regret: reported(|regret| regret.debiased),
                regret_coverage: mean(&is_covered),
                coverage: mean(&|run| run.coverage),
                lift_coverage: mean(&|run| run.lift_coverage),
                holdout_coverage: mean(&|run| run.holdout_coverage),
                uneven_split_share: mean(&|run| run.uneven_split.map(f64::from)),
                stops: Stops::of(runs().filter_map(|run| run.stop).collect(), runs().count()),
                curve: milestones
                    .iter()
                    .enumerate()
                    .map(|(i, &visitors)| (visitors, curve(i)))
                    .collect(),
            }
        };
        let policies = Policies {
            banditd: score(|run| &run.banditd),
            textbook: score(|run| &run.textbook),
            even: score(|run| &run.even),
            test_then_ship: score(|run| &run.test_then_ship),
        };
        Self { policies }
    }
}

impl Stops {
    fn of(mut stops: Vec<Stopped>, runs: usize) -> Option<Self> {
        stops.sort_by_key(|stop| stop.judged);
        let lifts: Vec<(f64, f64)> = stops.iter().filter_map(|stop| stop.lifts).collect();
        let mean = |of: fn(&(f64, f64)) -> f64| {
            (!lifts.is_empty()).then(|| lifts.iter().map(of).sum::<f64>() / lifts.len() as f64)
        };
        (!stops.is_empty()).then(|| Self {
            share: stops.len() as f64 / runs as f64,
            median_visitors: stops.get(runs / 2).map(|stop| stop.judged),
            relative_loss: stops.iter().map(|stop| stop.relative_loss).sum::<f64>()
                / stops.len() as f64,
            challenger_share: lifts.len() as f64 / runs as f64,
            shown_lift: mean(|lifts| lifts.0),
            true_lift: mean(|lifts| lifts.1),
        })
    }
}
