//! Browsing an experiment's segments.

use maud::{Markup, html};

use super::layout::{link, pager};
use crate::base::{Result, Segment, Timestamp};
use crate::engine::ExperimentState;
use crate::figures::{chance, count};
use crate::report::SegmentOrder;

const PAGE_SIZE: usize = 25;

/// Where in an experiment a page is.
pub struct Location {
    pub id: String,
    pub segment: Segment,
    order: SegmentOrder,
    page: usize,
}

impl Location {
    pub fn from_query(query: Vec<(String, String)>) -> Result<Self> {
        let all = |name: &'static str| {
            query.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
        };
        Ok(Self {
            id: all("id").next().unwrap_or_default().into(),
            segment: Segment::parse(&all("segment").collect::<Vec<_>>())?,
            order: if all("order").any(|order| order == "difference") {
                SegmentOrder::Difference
            } else {
                SegmentOrder::Traffic
            },
            page: all("page").find_map(|page| page.parse::<u16>().ok()).map_or(0, usize::from),
        })
    }

    fn link(&self, parts: &[String], extra: &[(&str, &str)]) -> String {
        let segment = parts.iter().map(|part| ("segment", part.as_str()));
        link(
            "/experiment",
            [("id", self.id.as_str())].into_iter().chain(segment).chain(extra.iter().copied()),
        )
    }

    pub fn breadcrumbs(&self) -> Markup {
        let parts = self.segment.parts();
        html! {
            @if let Some((last, above)) = parts.split_last() {
                nav.crumbs aria-label="Segment" {
                    a href=(self.link(&[], &[])) { "All segments" }
                    @for (i, part) in above.iter().enumerate() { " / " a href=(self.link(&parts[..=i], &[])) { (part) } }
                    " / " strong { (last) }
                }
            }
        }
    }
}

pub fn table(state: &ExperimentState, location: &Location, now: Timestamp) -> Result<Markup> {
    let start = location.page * PAGE_SIZE;
    let found =
        state.segments(&location.segment, location.order, start..start + PAGE_SIZE + 1, now)?;
    let (here, by_difference) =
        (location.segment.parts(), location.order == SegmentOrder::Difference);
    let view = |order: &str, page: &str| {
        location.link(&here, &[("order", order), ("page", page)]) + "#segments"
    };
    Ok(html! {
        @if !found.is_empty() {
            .title {
                h2 { "Segments" }
                @if by_difference { a href=(view("traffic", "0")) { "Show the busiest first" } }
                @else { a href=(view("difference", "0")) { "Show the most different first" } }
            }
            .wide tabindex="0" role="region" aria-label="Segments" { table {
                thead { tr {
                    th.text { "Segment" } th.text { "Leader" } th { "Chance to be best" } th { "Differs from its parent" }
                    th { "Exposures" } th { "Conversions" }
                } }
                tbody { @for summary in found.iter().take(PAGE_SIZE) {
                    @let parts = summary.segment.parts();
                    tr {
                        th.text scope="row" { a href=(location.link(&parts, &[])) { (parts.join(" / ")) } }
                        td.text { (summary.leader) } td { (chance(summary.win_probability)) } td { (chance(summary.differs_probability)) }
                        td { (count(summary.exposures)) } td { (count(summary.conversions)) }
                    }
                } }
            } }
            (pager(location.page, found.len() > PAGE_SIZE, |page| view(if by_difference { "difference" } else { "traffic" }, page)))
        }
    })
}
