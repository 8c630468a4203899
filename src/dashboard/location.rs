//! Where in an experiment a page is.

use std::collections::BTreeMap;

use maud::{Markup, html};

use super::layout::link;
use crate::base::{Result, Segment};
use crate::report::SegmentOrder;

#[derive(Default)]
pub struct Location {
    pub id: String,
    pub segment: Segment,
    pub attributes: BTreeMap<String, String>,
    /// Of the list of segments, or of revisions.
    pub order: SegmentOrder,
    pub page: usize,
}

impl Location {
    pub fn of(id: String) -> Self {
        Self { id, ..Self::default() }
    }

    pub fn from_query(query: Vec<(String, String)>) -> Result<Self> {
        let all = |name: &'static str| {
            query.iter().filter(move |pair| pair.0 == name).map(|pair| pair.1.as_str())
        };
        Ok(Self {
            id: all("id").next().unwrap_or_default().into(),
            segment: Segment::parse(&all("segment").collect::<Vec<_>>())?,
            attributes: all("attribute")
                .filter_map(|text| text.split_once('='))
                .map(|(name, value)| (name.into(), value.into()))
                .collect(),
            order: if all("order").any(|order| order == "difference") {
                SegmentOrder::Difference
            } else {
                SegmentOrder::Traffic
            },
            page: all("page").find_map(|page| page.parse::<u16>().ok()).map_or(0, usize::from),
        })
    }

    pub fn is_whole(&self) -> bool {
        self.segment.is_root() && self.attributes.is_empty()
    }

    pub fn link(&self, parts: &[String], extra: &[(&str, &str)]) -> String {
        let segment = parts.iter().map(|part| ("segment", part.as_str()));
        link(
            "/experiment",
            [("id", self.id.as_str())].into_iter().chain(segment).chain(extra.iter().copied()),
        )
    }

    pub fn breadcrumbs(&self) -> Markup {
        let parts = self.segment.parts();
        html! {
            @if !self.is_whole() {
                nav.crumbs aria-label="Visitors" {
                    a href=(self.link(&[], &[])) { "All visitors" }
                    @for (i, part) in parts.iter().enumerate() {
                        " / " @if i + 1 < parts.len() { a href=(self.link(&parts[..=i], &[])) { (part) } } @else { strong { (part) } }
                    }
                    @for (name, value) in &self.attributes { " / " strong { (attribute(name, value)) } }
                }
            }
        }
    }
}

pub fn attribute(name: &str, value: &str) -> String {
    format!("{name} is {}", if value.is_empty() { "missing" } else { value })
}
