//! The page of one experiment, or of one of its segments.

use std::sync::Arc;

use axum::extract::{Query, State};
use maud::{Markup, html};

use super::actions::{self, Controls};
use super::layout::{self, Failure, HtmlPage, badges};
use super::segments::{self, Location};
use super::session::Session;
use super::{Dashboard, charts};
use crate::base::Timestamp;
use crate::engine::admin;
use crate::experiment::Experiment;
use crate::figures::{amount, between, chance, count, lift, percent, time_left};
use crate::report::{HoldoutReport, Report, Snapshot, VariantReport, VerdictState};

const SNAPSHOTS: usize = 60;
const ROWS_IN_VIEW: usize = 9;

pub async fn page(
    State(dashboard): State<Arc<Dashboard>>,
    session: Session,
    Query(query): Query<Vec<(String, String)>>,
) -> Result<HtmlPage, Failure> {
    let (engine, location) = (&dashboard.engine, Location::from_query(query)?);
    let (state, now) = (admin::get(engine, &session.caller, &location.id).await?, engine.now());
    let render = move || {
        let below = segments::table(&state, &location, now)?;
        state.analyse(&location.segment.clone().into(), now, |analysis| {
            let (experiment, report) = (analysis.experiment, Report::of(analysis));
            // Each snapshot is a fit of its own, so a wide experiment gets fewer.
            let snapshots = Snapshot::series(analysis,(SNAPSHOTS * 50 / experiment.variants.len()).clamp(6, SNAPSHOTS));
            // They act on the whole experiment, which a segment's page would not suggest.
            let controls = (session.can_edit() && location.segment.is_root()).then_some(Controls { session: &session, experiment, now });
            let content = html! {
                #heading data-live { (heading(experiment, &location, controls, now)) }
                #results data-live {
                    p.verdict.stop[report.verdict.state == VerdictState::Stop] { (report.verdict.summary) @if let Some(days) = report.days_left { " " (time_left(days)) } }
                    @if let Some(HoldoutReport { held_out, lift: Some((gain, (low, high))), .. }) = report.holdout {
                        p { "Against the " (count(held_out.exposures)) " visitors who were held out, the others did " (lift(gain)) " (" (between(lift, low, high)) ")." }
                    }
                    (variants(experiment, &report, controls))
                }
                @if let Some(controls) = controls.filter(|_| !experiment.has_finished(now)) { (actions::add_variant_form(controls)) }
                #charts data-live { (charts::all(experiment, &report, &snapshots, analysis.is_segmented())) }
                #segments data-live { (below) }
                (settings(experiment))
            };
            layout::page(experiment.id.as_str(), Some(&session), &content)
        })
    };
    Ok(engine.compute(render).await?)
}

fn heading(
    experiment: &Experiment,
    location: &Location,
    controls: Option<Controls<'_>>,
    now: Timestamp,
) -> Markup {
    html! {
        .title {
            div { h1 { (experiment.id) } " " (badges(experiment, now)) }
            @if let Some(controls) = controls { (controls.life_cycle()) }
        }
        @if !experiment.settings.description.is_empty() { p.description { (experiment.settings.description) } }
        (location.breadcrumbs())
    }
}

fn variants(experiment: &Experiment, report: &Report, controls: Option<Controls<'_>>) -> Markup {
    let (control, has_value) =
        (experiment.variants.live()[0], experiment.settings.goal.max_value.is_some());
    let mut rows: Vec<(usize, &VariantReport)> = report.variants.iter().enumerate().collect();
    let has_data = rows.iter().any(|row| row.1.win_probability > 0.0);
    let has_capped = rows.iter().any(|row| row.1.capped_count > 0);
    let is_long = rows.len() > ROWS_IN_VIEW;
    if is_long {
        rows.sort_by(|a, b| b.1.win_probability.total_cmp(&a.1.win_probability));
    }
    rows.sort_by_key(|(_, variant)| variant.retired);
    html! {
        .wide tabindex="0" role="region" aria-label="Variants" { table {
            thead { tr {
                th.text { "Variant" } th.text { "Chance to be best" } th { "Rate" }
                @if has_value { th { "Value each" } }
                th { "Lift" } th { "Expected loss" } th { "Exposures" } th { "Conversions" } th { "Pending" }
                @if has_capped { th { "Capped" } }
                @if controls.is_some() { th { "Actions" } }
            } }
            tbody { @for (position, variant) in rows {
                tr.retired[variant.retired] {
                    th.text scope="row" {
                        (variant.id) " "
                        @if position == control { span.badge { "control" } " " }
                        @if variant.retired { span.badge { "retired" } }
                        @if experiment.winner().is_some_and(|winner| winner.id == variant.id) { span.badge.running { "winner" } }
                        @if let Some(payload) = &experiment.variants[position].payload { small.clipped { (format!("{:.200}", payload.to_string())) } }
                    }
                    td.text { @if has_data && !variant.retired {
                        progress value=(format!("{:.3}", variant.win_probability)) aria-hidden="true" {} " " (chance(variant.win_probability))
                    } }
                    td { @if has_data { (percent(variant.rate)) small { (between(percent, variant.rate_interval.0, variant.rate_interval.1)) } } }
                    @if let Some(value) = variant.value_per_exposure { td { @if has_data { (amount(value)) } } }
                    td { @if has_data && position != control { (lift(variant.lift)) small { (between(lift, variant.lift_interval.0, variant.lift_interval.1)) } } }
                    td { @if has_data && !variant.retired { (if has_value { amount(variant.expected_loss) } else { percent(variant.expected_loss) }) } }
                    td { (count(variant.exposure_count)) } td { (count(variant.conversion_count)) } td { (count(variant.pending_count)) }
                    @if has_capped { td { (count(variant.capped_count)) small { (amount(variant.capped_value)) " cut off" } } }
                    @if let Some(controls) = controls { td { (controls.for_variant(&experiment.variants[position])) } }
                }
            } }
        } }
        p.hint {
            @if is_long { "The table scrolls through " (report.variants.len()) " variants, the likeliest first. " }
            "Small figures are 95% intervals. Lift is against the control. Pending visitors may still convert."
        }
    }
}

fn settings(experiment: &Experiment) -> Markup {
    let mut settings = experiment.settings.clone();
    settings.assignment_ttl = settings.effective_ttl();
    html! { details { summary { "Settings" } pre { (toml::to_string(&settings).unwrap_or_default()) } } }
}
