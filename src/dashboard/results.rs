//! A report's tables: the goal, the metrics, the holdout, the attributes and the slots.

use maud::{Markup, html};

use super::controls::Controls;
use super::layout::{cell, table};
use super::location::{Location, attribute};
use crate::experiment::{Experiment, Mode, Variant};
use crate::figures::{amount, between, chance, count, lift, loss, percent};
use crate::report::{HoldoutReport, MetricReport, Report, VariantReport};

/// A longer list starts with the likeliest.
const ROWS_IN_VIEW: usize = 9;
const MOST_RETIRED: usize = 30;
const MOST_GROUPS: usize = 20;

/// The positions to show: the live ones, and then those retired last.
fn order(experiment: &Experiment, report: &Report) -> Vec<usize> {
    let mut live = experiment.variants.live().to_vec();
    if live.len() > ROWS_IN_VIEW {
        live.sort_by(|&a, &b| {
            report.variants[b].win_probability.total_cmp(&report.variants[a].win_probability)
        });
    }
    live.into_iter().chain(experiment.variants.retired().into_iter().take(MOST_RETIRED)).collect()
}

/// Where a bandit's variants come and go, its control is only the oldest, and nothing to compare with.
fn has_control(experiment: &Experiment) -> bool {
    let (settings, variants) = (&experiment.settings, &experiment.variants);
    let is_plain = variants.live().len() <= ROWS_IN_VIEW
        && variants.control().number.0 == 0
        && settings.open_variants.is_none();
    settings.mode == Mode::AbTest || settings.control.is_some() || is_plain
}

fn estimate(figure: fn(f64) -> String, value: f64, (low, high): (f64, f64)) -> Markup {
    html! { (figure(value)) small { (between(figure, low, high)) } }
}

fn name(experiment: &Experiment, variant: &Variant, shows_control: bool) -> Markup {
    html! {
        (variant.id) " "
        @if shows_control && variant.number == experiment.variants.control().number { span.badge { "control" } " " }
        @if variant.stopped_by.is_some() { span.badge.decide { "stopped by a guardrail" } } @else if !variant.is_live() { span.badge { "retired" } }
        @if experiment.winner() == Some(variant) { span.badge.running { "winner" } }
    }
}

fn direction(minimize: bool) -> &'static str {
    if minimize { "Lower is better." } else { "Higher is better." }
}

pub fn goal(experiment: &Experiment, report: &Report, controls: Option<Controls<'_>>) -> Markup {
    let (goal, live, rows) =
        (&experiment.settings.goal, experiment.variants.live(), &report.variants);
    let (has_value, has_control) = (goal.max_value.is_some(), has_control(experiment));
    let (has_data, has_capped) = (
        rows.iter().any(|row| row.win_probability > 0.0),
        rows.iter().any(|row| row.capped_count > 0),
    );
    let average = live.iter().map(|&k| rows[k].score.mean()).sum::<f64>() / live.len() as f64;
    let lift_of = |position: usize, row: &VariantReport| match has_control {
        true => (position != live[0]).then(|| estimate(lift, row.lift, row.lift_interval)),
        false => {
            let (low, high) = crate::stats::Cdf::of(row.score).interval();
            Some(estimate(
                lift,
                row.score.mean() / average - 1.0,
                (low / average - 1.0, high / average - 1.0),
            ))
        }
    };
    let columns = [
        Some("Chance to be best"),
        Some(if has_control { "Lift" } else { "Lift over the average" }),
        Some("Rate"),
        has_value.then_some("Value each"),
        Some("Expected loss"),
        Some("Exposures"),
        Some("Conversions"),
        Some("Pending"),
        has_capped.then_some("Capped"),
        controls.map(|_| "Actions"),
    ];
    let body = html! {
        @for position in order(experiment, report) {
            @let (variant, row) = (&experiment.variants[position], &rows[position]);
            @let is_running = has_data && !row.retired;
            tr.retired[row.retired] data-key=(row.id) {
                th scope="row" {
                    (name(experiment, variant, has_control))
                    @if let Some(payload) = &variant.payload { small.clipped { (format!("{:.200}", payload.to_string())) } }
                }
                (cell(columns[0], is_running.then(|| html! { progress value=(format!("{:.3}", row.win_probability)) aria-hidden="true" {} " " (chance(row.win_probability)) })))
                (cell(columns[1], lift_of(position, row).filter(|_| has_data)))
                (cell(columns[2], has_data.then(|| estimate(percent, row.rate, row.rate_interval))))
                (cell(columns[3], row.value_per_exposure.filter(|_| has_data).map(amount)))
                (cell(columns[4], is_running.then(|| loss(row.expected_loss, has_value))))
                @for (column, number) in columns[5..8].iter().zip([row.exposure_count, row.conversion_count, row.pending_count]) { (cell(*column, Some(count(number)))) }
                (cell(columns[8], Some(html! { (count(row.capped_count)) small { (amount(row.capped_value)) " cut off" } })))
                @if let Some(controls) = controls { td.actions { (controls.for_variant(variant)) } }
            }
        }
    };
    html! {
        h2 { "Goal: " @if has_value { "value of " } (if goal.event.is_empty() { "conversions" } else { &goal.event }) }
        p.hint {
            (direction(goal.minimize)) " Small figures are 95% intervals. Pending visitors may still convert."
            @if !report.slots.is_empty() { " Rates are for the first slot." }
            @if rows.len() > live.len() + MOST_RETIRED { " Of " (count((rows.len() - live.len()) as u64)) " retired variants, the latest are listed." }
        }
        (table("Variants", "Variant", &columns, &body))
    }
}

fn metric(experiment: &Experiment, report: &Report, metric: &MetricReport) -> Markup {
    let has_value = metric.variants.iter().any(|row| row.value_per_exposure.is_some());
    let columns = [
        Some("Lift"),
        Some("Beats the control"),
        metric.max_harm.map(|_| "Chance of too much harm"),
        Some(if has_value { "Value each" } else { "Rate" }),
        Some("Exposures"),
        Some("Conversions"),
    ];
    let body = html! {
        @for position in order(experiment, report) {
            @let row = &metric.variants[position];
            tr.retired[row.retired] data-key=(row.id) {
                th scope="row" { (name(experiment, &experiment.variants[position], true)) }
                (cell(columns[0], row.beat_control_probability.map(|_| estimate(lift, row.lift, row.lift_interval))))
                (cell(columns[1], row.beat_control_probability.map(chance)))
                (cell(columns[2], row.breach_probability.map(chance)))
                (cell(columns[3], (row.exposure_count > 0).then(|| row.value_per_exposure.map_or_else(|| estimate(percent, row.rate, row.rate_interval), |value| html! { (amount(value)) }))))
                (cell(columns[4], Some(count(row.exposure_count))))
                (cell(columns[5], Some(count(row.conversion_count))))
            }
        }
    };
    html! {
        h2 { (if metric.max_harm.is_some() { "Guardrail: " } else { "Metric: " }) (metric.id) }
        p.hint { (direction(metric.minimize)) @if let Some(harm) = metric.max_harm { " A variant is stopped once it is surely more than " (percent(harm)) " worse than the control." } }
        (table(&format!("Metric {}", metric.id), "Variant", &columns, &body))
    }
}

pub fn beside_the_goal(experiment: &Experiment, report: &Report, location: &Location) -> Markup {
    html! {
        @for own in &report.metrics { (metric(experiment, report, own)) }
        @if let Some(HoldoutReport { held_out, lift: found, .. }) = report.holdout {
            h2 { "Holdout" }
            p { @match found {
                Some((gain, (low, high))) => { "Against the " (count(held_out.exposures)) " visitors who were held out, the others did " (lift(gain)) " (" (between(lift, low, high)) ")." }
                None => { (count(held_out.exposures)) " visitors have been held out, which is too few to compare with." }
            } }
        }
        @if let Some(attributes) = &report.attributes {
            h2 { "Attributes" }
            p { (attributes.summary) }
            p.hint { "The chance that each matters: " (attributes.attributes.iter().map(|(name, probability)| format!("{name} {}", chance(*probability))).collect::<Vec<_>>().join(", ")) "." }
            @if !attributes.groups.is_empty() {
                (table("Attributes", "Visitors", &[Some("Leader"), Some("Exposures")], &html! {
                    @for group in attributes.groups.iter().take(MOST_GROUPS) {
                        @let pairs: Vec<String> = group.attributes.iter().map(|(name, value)| format!("{name}={value}")).collect();
                        @let address = location.link(&[], &pairs.iter().map(|pair| ("attribute", pair.as_str())).collect::<Vec<_>>());
                        tr data-key=(address) {
                            th scope="row" { a href=(address) { (group.attributes.iter().map(|(name, value)| attribute(name, value)).collect::<Vec<_>>().join(", ")) } }
                            td.name data-label="Leader" { (group.leader) }
                            (cell(Some("Exposures"), Some(count(group.exposures))))
                        }
                    }
                }))
            }
        }
        @if !report.slots.is_empty() {
            h2 { "Slots" }
            @let columns = ["Seen, against the first", "Exposures", "Conversions"].map(Some);
            (table("Slots", "Slot", &columns, &html! {
                @for slot in &report.slots {
                    tr { th scope="row" { (slot.slot) } @for (column, figure) in columns.into_iter().zip([percent(slot.position_bias), count(slot.tally.exposures), count(slot.tally.conversions)]) { (cell(column, Some(figure))) } }
                }
            }))
        }
    }
}
