//! An experiment's four charts.

use maud::{Markup, html};

use crate::chart::{Chart, MOST_SERIES, Scale, Series};
use crate::experiment::Experiment;
use crate::figures::{amount, between};
use crate::report::{Report, Snapshot};
use crate::stats::{Beta, Cdf};

/// The curve of a belief over `unit` times its rate, with an area of 1.
fn density(belief: Beta, unit: f64) -> Vec<(f64, f64)> {
    const STEPS: u32 = 80;
    let cdf = Cdf::of(belief);
    let (low, high) = (cdf.quantile(0.0005), cdf.quantile(0.9995));
    let rates = (0..=STEPS).map(|step| low + (high - low) * f64::from(step) / f64::from(STEPS));
    let curve: Vec<(f64, f64)> =
        rates.map(|rate| (rate * unit, belief.relative_density(rate).min(10.0))).collect();
    let area = curve.iter().map(|point| point.1).sum::<f64>() * (high - low).max(1e-15);
    curve.into_iter().map(|(x, height)| (x, height / area)).collect()
}

pub fn all(
    experiment: &Experiment,
    report: &Report,
    snapshots: &[Snapshot],
    is_segmented: bool,
) -> Markup {
    if snapshots.is_empty() {
        return html! { p.empty { "Charts appear with the first visitors." } };
    }
    let mut shown = experiment.variants.live().to_vec();
    shown.sort_by(|&a, &b| {
        report.variants[b].win_probability.total_cmp(&report.variants[a].win_probability)
    });
    let is_cut = shown.len() > MOST_SERIES;
    shown.truncate(MOST_SERIES);
    shown.sort_unstable();
    let lines = |points: &dyn Fn(usize) -> Vec<(f64, f64)>| {
        let style = |k: usize| Some(experiment.variants[k].number.0 as usize);
        shown
            .iter()
            .map(|&k| Series {
                style: style(k),
                ..Series::line(report.variants[k].id.as_str(), points(k))
            })
            .collect()
    };
    let over_time = |title, of: fn(&Snapshot) -> &[f64]| Chart {
        title,
        x: ("Time, UTC", Scale::Time),
        y: ("", Scale::Share),
        series: lines(&|k| {
            snapshots.iter().map(|snapshot| (snapshot.time.0 as f64, of(snapshot)[k])).collect()
        }),
    };
    let belief = |k: usize| {
        let variant = &report.variants[k];
        density(
            variant.score,
            variant.value_per_exposure.unwrap_or(variant.rate) / variant.score.mean(),
        )
    };
    let (x, unit) = match experiment.settings.goal.max_value {
        Some(_) => (("Value for each visitor", Scale::Number), "Value lost"),
        None => (("Conversion rate", Scale::Percent), "Conversions lost"),
    };
    let regret = &report.regret;
    let curve = |points: &[(u64, f64)]| {
        points.iter().map(|&(n, regret)| (n as f64, regret)).collect::<Vec<_>>()
    };
    let losses = vec![
        Series::line("This experiment", curve(&regret.curve)),
        Series::line("An even split", curve(&regret.even_split_curve)),
    ];
    let lost = format!(
        "{} ({}), where an even split would have lost {}.",
        amount(regret.expected),
        between(amount, regret.low, regret.high),
        amount(regret.even_split)
    );
    let hindsight = if is_segmented {
        "Earlier points come from the totals of all segments."
    } else {
        "From the visitors who had come by then."
    };
    let charts = [
        (
            Chart {
                title: "What each variant may truly be",
                x,
                y: ("", Scale::Bare),
                series: lines(&belief),
            },
            "The less two curves overlap, the surer the difference.",
        ),
        (over_time("Chance to be best", |snapshot| &snapshot.win_probability), hindsight),
        (
            over_time("Share of traffic", |snapshot| &snapshot.traffic_share),
            "Of the new visitors at each time.",
        ),
        (
            Chart {
                title: "Regret",
                x: ("Exposures", Scale::Log),
                y: (unit, Scale::Amount),
                series: losses,
            },
            &lost,
        ),
    ];
    html! {
        @if is_cut { p.hint { "The charts show the " (MOST_SERIES) " variants most likely to be best." } }
        .charts { @for (chart, note) in charts { figure { figcaption { h2 { (chart.title) } p.hint { (note) } } (chart.svg()) } } }
    }
}
