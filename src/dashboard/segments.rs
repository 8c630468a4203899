//! Browsing an experiment's segments.

use maud::{Markup, html};

use super::layout::{self, cell, pager};
use super::location::Location;
use crate::base::{Result, Timestamp};
use crate::engine::ExperimentState;
use crate::figures::{chance, count};
use crate::report::SegmentOrder;

const PAGE_SIZE: usize = 25;

pub fn table(state: &ExperimentState, location: &Location, now: Timestamp) -> Result<Markup> {
    let start = location.page * PAGE_SIZE;
    let found =
        state.segments(&location.segment, location.order, start..start + PAGE_SIZE + 1, now)?;
    let (here, by_difference) =
        (location.segment.parts(), location.order == SegmentOrder::Difference);
    let view = |order: &str, page: &str| {
        location.link(&here, &[("order", order), ("page", page)]) + "#segments"
    };
    let columns = [
        "Leader",
        "Chance to be best",
        "Chance of another winner than above it",
        "Exposures",
        "Conversions",
    ]
    .map(Some);
    Ok(html! {
        @if !found.is_empty() && location.attributes.is_empty() {
            .title {
                h2 { "Segments" }
                @if by_difference { a href=(view("traffic", "0")) { "Show the busiest first" } }
                @else { a href=(view("difference", "0")) { "Show the most different first" } }
            }
            (layout::table("Segments", "Segment", &columns, &html! {
                @for summary in found.iter().take(PAGE_SIZE) {
                    @let parts = summary.segment.parts();
                    @let figures = [chance(summary.win_probability), chance(summary.differs_probability), count(summary.exposures), count(summary.conversions)];
                    tr data-key=(location.link(&parts, &[])) {
                        th scope="row" { a href=(location.link(&parts, &[])) { (parts.join(" / ")) } }
                        td.name data-label="Leader" { (summary.leader) }
                        @for (column, figure) in columns[1..].iter().zip(figures) { (cell(*column, Some(figure))) }
                    }
                }
            }))
            (pager(location.page, found.len() > PAGE_SIZE, |page| view(if by_difference { "difference" } else { "traffic" }, page)))
        }
    })
}
