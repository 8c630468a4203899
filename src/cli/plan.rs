//! `plan`.

use anyhow::{Result, ensure};

use super::output::{Output, table};
use super::report::share;
use crate::base::{Span, limits};
use crate::experiment::Settings;
use crate::figures::chance;
use crate::report::Plan;

const MOST_VARIANTS: usize = 10;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// The control's conversion rate, such as 3%
    #[arg(long, value_name = "X", value_parser = share)]
    rate: f64,
    /// Over all variants
    #[arg(long, value_name = "N")]
    visitors_per_day: f64,
    /// How much better the last variant truly is, such as 10%. Any others are like the control
    #[arg(long, value_name = "X", default_value = "10%", value_parser = lift, allow_hyphen_values = true)]
    lift: f64,
    /// How many there are, with the control [default: 2]
    #[arg(long, value_name = "N")]
    variants: Option<usize>,
    /// Their shares of traffic, the control's first, such as 90,10 [default: even]
    #[arg(long, value_name = "W,W", value_delimiter = ',')]
    weights: Vec<f64>,
    /// How long after an exposure a conversion counts [default: 72h]
    #[arg(long, value_name = "SPAN")]
    window: Option<Span>,
    /// The least time that the verdict rests on [default: 7d]
    #[arg(long, value_name = "SPAN")]
    min_duration: Option<Span>,
}

fn lift(text: &str) -> Result<f64> {
    let lift = share(text)?;
    ensure!(
        lift.abs() < 1.0 || text.contains('%'),
        "write {text}% or {}%, whichever you mean",
        100.0 * lift
    );
    Ok(lift)
}

impl PlanArgs {
    pub fn run(self, out: Output) -> Result<()> {
        let Self { rate, visitors_per_day, lift, variants, mut weights, window, min_duration } =
            self;
        let count = variants.unwrap_or(weights.len().max(2));
        ensure!(
            (2..=MOST_VARIANTS).contains(&count),
            "a plan is for 2 to {MOST_VARIANTS} variants, not {count}"
        );
        ensure!(
            weights.is_empty() || weights.len() == count,
            "--weights has {} numbers for {count} variants",
            weights.len()
        );
        weights.resize(count, 1.0);
        ensure!(
            weights.iter().all(|weight| limits::WEIGHTS.contains(weight)),
            "--weights must be positive numbers up to 1e6"
        );
        ensure!(rate > 0.0 && rate < 1.0, "--rate must be above 0 and below 1, such as 0.03 or 3%");
        ensure!(
            (0.0..1.0).contains(&(rate * (1.0 + lift))),
            "--lift takes the rate outside 0 to 1; write 10% or 0.1"
        );
        ensure!(
            (1.0..=1e10).contains(&visitors_per_day),
            "--visitors-per-day must be from 1 to 1e10"
        );
        let usual = Settings::default();
        let settings = Settings {
            conversion_window: window.unwrap_or(usual.conversion_window),
            min_duration: min_duration.unwrap_or(usual.min_duration),
            ..usual
        };
        settings.validate(count)?;
        let plan = Plan::of(&settings, rate, lift, visitors_per_day, &weights);
        let days = |days: Option<u32>| {
            days.map_or("more than two years".into(), |days| format!("up to {days} days"))
        };
        let outcomes = [
            Some(("It ships the challenger", plan.ships_challenger)),
            (count > 2).then_some(("It ships another variant", plan.ships_another)),
            Some(("It keeps the control", plan.keeps_control)),
            Some(("No verdict in two years", plan.no_verdict)),
        ];
        let rows =
            outcomes.into_iter().flatten().map(|(what, share)| vec![what.into(), chance(share)]);
        let (median, p90, outcomes) =
            (days(plan.median_days), days(plan.p90_days), table(&["Outcome", "Chance"], 1, rows));
        out.show(
            &plan,
            format_args!("Half of such tests take {median}, and nine in ten {p90}.\n\n{outcomes}"),
        )
    }
}
