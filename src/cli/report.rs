//! `report` and `segments`.

use anyhow::{Context, Result};

use super::output::{Output, assignment, table};
use super::remote::Remote;
use crate::base::Role;
use crate::experiment::check_prior;
use crate::figures::{amount, between, chance, count, lift, loss, percent, time_left};
use crate::proto;

use crate::stats::Beta;

pub fn pair(text: &str) -> Result<(f64, f64)> {
    let (first, second) =
        text.split_once(',').context("expected two numbers with a comma between them")?;
    Ok((share(first)?, share(second)?))
}

/// A number, or a percentage such as `5%`.
pub fn share(text: &str) -> Result<f64> {
    let (digits, scale) =
        text.trim().strip_suffix('%').map_or((text, 1.0), |digits| (digits, 100.0));
    Ok(digits.trim().parse::<f64>().with_context(|| format!("{text:?} is not a number"))? / scale)
}

pub fn prior(text: &str) -> Result<Beta> {
    pair(text).and_then(|(alpha, beta)| Ok(check_prior(alpha, beta)?))
}

fn describe_metric(metric: &proto::MetricReport) -> String {
    let direction = if metric.minimize { "lower" } else { "higher" };
    let guardrail =
        metric.max_harm.map(|harm| format!(", and a variant may be {} worse", percent(harm)));
    let has_value = metric.variants.iter().any(|variant| variant.value_per_exposure.is_some());
    let row = |v: &proto::VariantReport| {
        let mut cells =
            vec![name(v), count(v.exposure_count as u64), count(v.conversion_count as u64)];
        if v.exposure_count > 0 {
            cells.push(v.value_per_exposure.map_or_else(|| percent(v.rate), amount));
            if let Some(probability) = v.beat_control_probability {
                cells.extend([
                    lift(v.lift),
                    between(lift, v.lift_low, v.lift_high),
                    chance(probability),
                ]);
                cells.extend(v.breach_probability.map(chance));
            }
        }
        cells
    };
    let rate = if has_value { "Value each" } else { "Rate" };
    let header = [
        "Variant",
        "Exposures",
        "Conversions",
        rate,
        "Lift",
        "95% interval",
        "Beats control",
        "Breach",
    ];
    let rows = table(
        &header[..if guardrail.is_some() { 8 } else { 7 }],
        1,
        metric.variants.iter().map(row),
    );
    format!(
        "\nMetric {}: {direction} is better{}.\n{rows}\n",
        metric.id,
        guardrail.unwrap_or_default()
    )
}

fn name(variant: &proto::VariantReport) -> String {
    if variant.retired { format!("{} (retired)", variant.id) } else { variant.id.clone() }
}

/// The table of variants, with the `extra` column if it has cells, and the verdict.
pub fn describe(report: &proto::Report, extra: (&str, &[String])) -> String {
    let has_value = report.variants.iter().any(|variant| variant.value_per_exposure.is_some());
    let has_pending = report.variants.iter().any(|variant| variant.pending_count > 0);
    let control = report.variants.iter().position(|variant| !variant.retired);
    let has_data = report.variants.iter().any(|variant| variant.win_probability > 0.0);
    let has_capped = report.variants.iter().any(|variant| variant.capped_count > 0);
    let cells = |(i, v): (usize, &proto::VariantReport)| {
        let against = |text: String| if Some(i) == control { String::new() } else { text };
        let live = |text: String| if v.retired { String::new() } else { text };
        let counts = [
            Some(("Variant", name(v))),
            Some(("Exposures", count(v.exposure_count as u64))),
            Some(("Conversions", count(v.conversion_count as u64))),
            has_pending.then(|| ("Pending", count(v.pending_count as u64))),
            has_capped.then(|| ("Capped", count(v.capped_count as u64))),
            has_capped.then(|| ("Value cut off", amount(v.capped_value))),
        ];
        let estimates = [
            Some(("Rate", percent(v.rate))),
            Some(("95% interval", between(percent, v.rate_low, v.rate_high))),
            v.value_per_exposure.map(|value| ("Value each", amount(value))),
            Some(("Lift", against(lift(v.lift)))),
            Some(("95% interval", against(between(lift, v.lift_low, v.lift_high)))),
            Some(("Wins", live(chance(v.win_probability)))),
            Some(("Expected loss", live(loss(v.expected_loss, has_value)))),
            extra.1.get(i).map(|cell| (extra.0, cell.clone())),
        ];
        counts.into_iter().chain(estimates.into_iter().filter(|_| has_data)).flatten().unzip()
    };
    let (headers, rows): (Vec<Vec<&str>>, Vec<Vec<String>>) =
        report.variants.iter().enumerate().map(cells).unzip();
    let mut text = table(headers.first().map_or(&[][..], Vec::as_slice), 1, rows) + "\n";
    text.extend(report.metrics.iter().map(describe_metric));
    if !report.slots.is_empty() {
        let row = |s: &proto::SlotReport| {
            vec![
                s.slot.to_string(),
                count(s.exposure_count as u64),
                count(s.conversion_count as u64),
                format!("{:.2}", s.position_bias),
            ]
        };
        let slots = table(
            &["Slot", "Exposures", "Conversions", "Position bias"],
            1,
            report.slots.iter().map(row),
        );
        text += &format!("\nThe rates above are for the first slot.\n{slots}\n");
    }
    text.extend(
        report.attributes.iter().map(|attributes| format!("\nAttributes: {}", attributes.summary)),
    );
    if let Some(proto::Regret { expected, low, high, even_split, .. }) =
        report.regret.as_ref().filter(|_| has_data).cloned()
    {
        let (lost, unit) =
            (between(amount, low, high), if has_value { "in value" } else { "conversions" });
        text += &format!(
            "\nRegret: {} {unit} ({lost}); an even split would have lost {}.",
            amount(expected),
            amount(even_split)
        );
    }
    if let Some(holdout) = &report.holdout {
        let of = |conversions: i64, exposures: i64| {
            format!("{} of {}", count(conversions as u64), count(exposures as u64))
        };
        text += &format!(
            "\nHoldout: {} converted, and {} others.",
            of(holdout.conversion_count, holdout.exposure_count),
            of(holdout.other_conversion_count, holdout.other_exposure_count),
        );
        if let Some(gain) = holdout.lift {
            let interval = between(lift, holdout.lift_low(), holdout.lift_high());
            text += &format!(" The others did {} ({interval}).", lift(gain));
        }
    }
    for proto::UnmatchedEvent { event, nearest, .. } in &report.unmatched_events {
        let hint = if nearest.is_empty() {
            String::new()
        } else {
            format!(" The nearest is {nearest:?}.")
        };
        text += &format!("\nVisitors sent the event {event:?}, which no experiment names.{hint}");
    }
    let verdict = report.verdict.clone().unwrap_or_default();
    let left = verdict.days_left.map(|days| format!(" {}", time_left(days as u32)));
    format!("{text}\n{}{}", verdict.summary, left.unwrap_or_default())
}

#[derive(clap::Args)]
pub struct ReportArgs {
    /// Only the visitors with this value. Repeat it for several attributes
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = assignment)]
    attributes: Vec<(String, String)>,
    #[command(flatten)]
    scope: ScopeArgs,
}

#[derive(clap::Args)]
struct ScopeArgs {
    /// The experiment
    id: String,
    /// A segment or a group of them, such as de,mobile
    #[arg(long, value_name = "PART,PART", value_delimiter = ',')]
    segment: Vec<String>,
    #[command(flatten)]
    remote: Remote,
}

impl ReportArgs {
    pub async fn run(self, out: Output) -> Result<()> {
        let request = proto::GetReportRequest {
            experiment_id: self.scope.id,
            segment: self.scope.segment,
            attributes: self.attributes.into_iter().collect(),
        };
        let report = self
            .scope
            .remote
            .experiments(Role::Viewer)
            .await?
            .get_report(request)
            .await?
            .into_inner();
        out.show_message(&report, describe(&report, ("", &[])))
    }
}

#[derive(clap::Args)]
pub struct SegmentsArgs {
    #[command(flatten)]
    top: ScopeArgs,
    /// Puts first those whose winner most surely differs from that above them, not the busiest
    #[arg(long, help_heading = None)]
    different: bool,
    /// How many to list, up to 1,000
    #[arg(long, value_name = "N", default_value_t = 30, value_parser = 1..=1_000, help_heading = None)]
    limit: i64,
}

impl SegmentsArgs {
    pub async fn run(self, out: Output) -> Result<()> {
        let order = if self.different {
            proto::SegmentOrder::Difference
        } else {
            proto::SegmentOrder::Traffic
        };
        let ScopeArgs { id: experiment_id, segment, remote } = self.top;
        let (order, page_size) = (order.into(), self.limit as i32);
        let request = proto::ListSegmentsRequest {
            experiment_id,
            segment,
            order,
            page_size,
            ..Default::default()
        };
        let page =
            remote.experiments(Role::Viewer).await?.list_segments(request).await?.into_inner();
        let row = |s: &proto::SegmentSummary| {
            let [exposures, conversions] =
                [s.exposure_count, s.conversion_count].map(|n| count(n as u64));
            vec![
                s.segment.join(","),
                s.leader.clone(),
                chance(s.win_probability),
                chance(s.differs_probability),
                exposures,
                conversions,
            ]
        };
        let header =
            ["Segment", "Leader", "Wins", "Differs from above", "Exposures", "Conversions"];
        out.show_message(
            &page,
            match page.segments.is_empty() {
                true => "No visitor has come with such a segment.".into(),
                false => table(&header, 2, page.segments.iter().map(row)),
            },
        )
    }
}
