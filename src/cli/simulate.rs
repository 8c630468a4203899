//! `simulate`.

use std::path::PathBuf;

use anyhow::Result;

use super::output::{Output, progress, read_file, table, write_file};
use crate::chart::{Chart, Scale, Series};
use crate::figures::{amount, chance, count, lift, percent};
use crate::simulate::{Results, Scenario, Score};

#[derive(clap::Args)]
pub struct Simulate {
    /// A TOML file that describes the world
    scenario: PathBuf,
    /// How many times to play it [default: 100, or 5 with segments]
    #[arg(long, value_name = "N", value_parser = 1..=1_000_000)]
    runs: Option<i64>,
    /// The same seed gives the same result
    #[arg(long, value_name = "N", default_value_t = 1)]
    seed: u64,
    /// Draws each policy's regret against the log of visitors
    #[arg(long, value_name = "FILE.svg")]
    plot: Option<PathBuf>,
    /// Writes the choices of one run of banditd, for `banditd evaluate`
    #[arg(long, value_name = "FILE.csv")]
    log: Option<PathBuf>,
}

pub fn describe(results: &Results) -> String {
    let policies = &results.policies;
    let row = |(name, score): (&str, &Score)| {
        let ratio = Some(score.regret / policies.even.regret).filter(|ratio| ratio.is_finite());
        let ratio = ratio.map(|ratio| format!("{ratio:.2}")).unwrap_or_default();
        vec![
            name.into(),
            amount(score.regret),
            ratio,
            amount(score.worst_regret),
            amount(score.conversions),
            chance(score.confident_share),
        ]
    };
    let header =
        ["Policy", "Regret", "Against even", "Worst run", "Conversions", "Ends over 95% sure"];
    let (mut text, own) = (table(&header, 1, policies.named().map(row)), &policies.banditd);
    let stops = own.stops.map(|stops| {
        let median = stops
            .median_visitors
            .map(|median| format!(", after a median of {} visitors", count(median)));
        let (share, loss) = (chance(stops.share), percent(stops.relative_loss));
        format!(
            "{share} of runs reached a verdict{}; it lost {loss} on average.",
            median.unwrap_or_default()
        )
    });
    let notes = [
        own.reported_regret.zip(own.debiased_regret).map(|(expected, debiased)| {
            format!(
                "The server would report a regret of {}, or {} debiased.",
                amount(expected),
                amount(debiased)
            )
        }),
        own.regret_coverage.map(|share| {
            format!("Its 95% interval would hold the true regret in {} of runs.", chance(share))
        }),
        own.coverage
            .map(|share| format!("Its 95% intervals hold {} of pages' true rates.", chance(share))),
        own.lift_coverage
            .map(|share| format!("Its 95% intervals hold {} of the true lifts.", chance(share))),
        own.holdout_coverage.map(|share| {
            format!(
                "Its holdout's 95% interval would hold the true gain in {} of runs.",
                chance(share)
            )
        }),
        own.uneven_split_share
            .filter(|&share| share > 0.0)
            .map(|share| format!("It would report an uneven split in {} of runs.", chance(share))),
        own.attribute_named_share.map(|share| format!("{} of its last third of visitors got their best variant, and it named an attribute in {} of runs.", chance(own.late_best_share), chance(share))),
own.rate_ratios.first().zip(own.rate_ratios.last()).map(|(first, last)| format!("It reports {first:.2} times the true rates for the stories of the first slot, and {last:.2} for those of the last.")),
own.breach_share.map(|share| {
            let median = own
                .median_visitors_to_breach
                .map(|median| format!(", after a median of {} of its visitors", count(median)));
            format!(
                "A guardrail stopped a variant in {} of runs{}.",
                chance(share),
                median.unwrap_or_default()
            )
        }),
        stops,
        own.stops.map(|stops| {
            let lifts = stops.shown_lift.zip(stops.true_lift).map(|(shown, truth)| {
                format!(", showing a mean lift of {} for a true {}", lift(shown), lift(truth))
            });
            format!(
                "{} of runs chose a challenger{}.",
                chance(stops.challenger_share),
                lifts.unwrap_or_default()
            )
        }),
    ];
    for (i, note) in notes.into_iter().flatten().enumerate() {
        text += &format!("{}{note}", if i == 0 { "\n\n" } else { "\n" });
    }
    text
}

impl Simulate {
    pub fn run(self, out: Output) -> Result<()> {
        let scenario = read_file(&self.scenario, Scenario::parse)?;
        let runs = self.runs.map_or(scenario.usual_runs(), |runs| runs as usize);
        let bar = progress("Simulating", Some(runs as u64));
        let results = scenario.simulate(runs, self.seed, || bar.inc(1))?;
        drop(bar);
        out.show(&results, describe(&results))?;
        if let Some(path) = &self.log {
            let choices = scenario.log(self.seed)?;
            write_file(path, |to| {
                let mut writer = csv::Writer::from_writer(to);
                choices.iter().try_for_each(|choice| writer.serialize(choice))?;
                writer.flush()
            })?;
        }
        let Some(path) = self.plot else { return Ok(()) };
        let line = |(name, score): (&str, &Score)| {
            Series::line(name, score.curve.iter().map(|&(n, regret)| (n as f64, regret)))
        };
        let series = results.policies.named().map(line).into();
        let chart = Chart {
            title: "Regret of each policy",
            x: ("Visitors", Scale::Log),
            y: ("Regret", Scale::Amount),
            series,
        };
        write_file(&path, |to| to.write_all(chart.svg().0.as_bytes()))
    }
}
