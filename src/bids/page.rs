//! A fit as one HTML page that needs nothing else.

use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Estimate;
use super::listing::{Kind, Listing};
use super::view::AccountView;
use crate::chart::{Chart, Scale, Series};
use crate::figures::{amount, between, count, counted, percent};
use crate::stats::{Beta, Cdf};

/// Clicks, the observed rate and the pooled rate.
type Dot = (f64, f64, f64);

const MOST_DOTS: usize = 5_000;
const MOST_GROUPS: usize = 500;

const STYLE: &str = "
:root { color-scheme: light dark; font: 15px/1.45 system-ui, sans-serif }
body { max-width: 90rem; margin: 2rem auto; padding: 0 1rem }
.charts { display: grid; gap: 2rem; grid-template-columns: repeat(auto-fit, minmax(min(22rem, 100%), 1fr)) }
.wide { overflow-x: auto }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .25rem .6rem; border-bottom: 1px solid #8884; text-align: right; white-space: nowrap }
.text { text-align: left }
.rows { max-height: 75vh }
.rows th { position: sticky; top: 0; background: Canvas }
.rows td.text { white-space: normal; overflow-wrap: anywhere; min-width: min(11rem, 36vw); max-width: 18rem }
th button { all: unset; cursor: pointer; outline: revert }
[aria-sort=ascending]::after { content: ' ▲' }
[aria-sort=descending]::after { content: ' ▼' }
input, p button { font: inherit }
td svg { display: block }
";

pub fn html(
    account: AccountView<'_>,
    estimates: &[Estimate],
    groups: &[Beta],
    notes: &[String],
) -> String {
    let ((clicks, conversions), listing) =
        (account.totals(), Listing::of(account, estimates, usize::MAX));
    // No text can end the script that holds it.
    let data = serde_json::to_string(&listing).unwrap_or_default().replace('<', "\\u003c");
    let has_changes = listing.columns.iter().any(|column| column.kind == Kind::Change);
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "Pooled rates and bids" }
                style { (PreEscaped(STYLE)) }
            }
            body { main {
                h1 { "Pooled rates and bids" }
                p {
                    (counted(account.keywords.len() as u64, "row")) " with " (amount(clicks)) " clicks and " (amount(conversions))
                    " conversions. The fewer clicks a row has, the more its rate is drawn to its group's."
                }
                @if !notes.is_empty() { ul { @for note in notes { li { (note) } } } }
                h2 { "Rows" }
                p { @if has_changes { "The largest changes come first." } @else { "The most clicks come first." } " Click a heading to sort by it." }
                p {
                    label { "Search " input #search type="search"; } " "
                    button #previous { "Previous" } " " button #next { "Next" } " " span #place role="status" {}
                    noscript { "This table needs JavaScript." }
                }
                .wide.rows tabindex="0" role="region" aria-label="Rows" { table {
                    thead { tr #headers { @for column in &listing.columns { th .text[column.kind == Kind::Text] { button { (column.name) } } } } }
                    tbody #rows {}
                } }
                h2 { "Pooling" }
                .charts { (plots(account, estimates)) }
                h2 { "Groups" }
                p {
                    "What to expect of a new row in each group."
                    @if groups.len() > MOST_GROUPS { " These are the " (MOST_GROUPS) " with the most clicks." }
                }
                .wide tabindex="0" role="region" aria-label="Groups" { (group_table(account, groups)) }
            }
            script #data type="application/json" { (PreEscaped(data)) }
            script type="module" { (PreEscaped(include_str!("page.js"))) }
            }
        }
    };
    page.into_string()
}

fn plots(account: AccountView<'_>, estimates: &[Estimate]) -> Markup {
    let clicked =
        account.keywords.iter().zip(estimates).filter(|(keyword, _)| keyword.clicks >= 1.0);
    let sample = clicked.step_by(estimates.len().div_ceil(MOST_DOTS));
    let dots: Vec<_> =
        sample.map(|(k, estimate)| (k.clicks, k.conversions / k.clicks, estimate.rate)).collect();
    // One click and one conversion would otherwise squeeze everything else into a corner.
    let edge = (2.0 * dots.iter().map(|dot| dot.2).fold(0.0, f64::max)).min(1.0);
    let series = |name, point: &dyn Fn(&Dot) -> (f64, f64)| Series {
        is_dots: true,
        ..Series::line(name, dots.iter().map(point))
    };
    let observed = format!("Observed rate, cut off at {}", percent(edge));
    let against = Chart {
        title: "Pooled against observed rates",
        x: (&observed, Scale::Percent),
        y: ("Pooled rate", Scale::Percent),
        series: vec![
            series("Rows", &|dot| (dot.1.min(edge), dot.2)),
            Series::line("No pooling", [(0.0, 0.0), (edge, edge)]),
        ],
    };
    let by_clicks = Chart {
        title: "Observed and pooled rates by clicks",
        x: ("Clicks", Scale::Log),
        y: ("Rate", Scale::Percent),
        series: vec![
            series("Observed", &|dot| (dot.0, dot.1.min(edge))),
            series("Pooled", &|dot| (dot.0, dot.2)),
        ],
    };
    html! { (against.svg()) (by_clicks.svg()) }
}

fn group_table(account: AccountView<'_>, groups: &[Beta]) -> Markup {
    let mut clicks: Vec<(usize, f64)> = (0..groups.len()).map(|group| (group, 0.0)).collect();
    account.keywords.iter().for_each(|keyword| clicks[keyword.group].1 += keyword.clicks);
    clicks.sort_by(|a, b| b.1.total_cmp(&a.1));
    let shown = clicks.iter().take(MOST_GROUPS);
    let rows: Vec<_> =
        shown.map(|&(group, clicks)| (group, clicks, Cdf::of(groups[group]).interval())).collect();
    let edge = rows.iter().map(|row| row.2.1).fold(0.0, f64::max);
    let outline = |group: usize| -> String {
        let heights: Vec<f64> =
            (1..=80).map(|i| groups[group].relative_density(edge * f64::from(i) / 80.0)).collect();
        let top = heights.iter().copied().fold(1.0, f64::max);
        (1..)
            .zip(heights)
            .map(|(i, height)| format!("L{} {:.1}", 3 * i, 28.0 - 26.0 * height / top))
            .collect()
    };
    html! {
        table {
            tr { th .text { "Group" } th { "Clicks" } th { "Rate" } th { "95% interval" } th .text { "Distribution, 0 to " (percent(edge)) } }
            @for (group, clicks, (low, high)) in rows {
                tr {
                    td .text { @if account.levels.is_empty() { "All" } (account.groups[group].join(" / ")) }
                    td { (count(clicks as u64)) }
                    td { (percent(groups[group].mean())) }
                    td { (between(percent, low, high)) }
                    td { svg width="240" height="28" aria-hidden="true" { path d={ "M0 28" (outline(group)) "V28Z" } fill="#0b7fc2" opacity="0.7" {} } }
                }
            }
        }
    }
}
