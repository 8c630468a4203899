//! What a user can set on an experiment, with the defaults and the bounds.

use serde::{Deserialize, Serialize};

use super::{Goal, Holdout, Layer, Metric, OpenVariants};
use crate::base::{Id, Result, Span, Timestamp, check_length, limits, require};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Mode {
    #[default]
    Bandit,
    AbTest,
}

/// What the public browser key may do. Each level includes the one before.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BrowserAccess {
    #[default]
    None,
    Choose,
    ChooseAndReward,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub description: String,
    pub mode: Mode,
    pub goal: Goal,
    pub conversion_window: Span,
    /// `None` leaves it to the mode; see [`Self::effective_ttl`].
    pub assignment_ttl: Option<Span>,
    pub sticky_per_segment: bool,
    pub threshold_of_caring: f64,
    pub min_win_probability: f64,
    pub manual_conclusion: bool,
    pub min_duration: Span,
    pub start_time: Option<Timestamp>,
    pub end_time: Option<Timestamp>,
    pub traffic_share: f64,
    pub min_share: f64,
    pub exploration: f64,
    pub half_life: Option<Span>,
    pub browser_access: BrowserAccess,
    pub control: Option<Id>,
    pub holdout: Option<Holdout>,
    pub layer: Option<Layer>,
    pub metrics: Vec<Metric>,
    /// `None` keeps no events.
    pub event_retention: Option<Span>,
    /// An experiment keeps them in the order of their names.
    pub attributes: Vec<Id>,
    pub open_variants: Option<OpenVariants>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            description: String::new(),
            mode: Mode::Bandit,
            goal: Goal::default(),
            conversion_window: Span::hours(72),
            assignment_ttl: None,
            sticky_per_segment: false,
            threshold_of_caring: 0.005,
            min_win_probability: 0.95,
            manual_conclusion: false,
            min_duration: Span::days(7),
            start_time: None,
            end_time: None,
            traffic_share: 1.0,
            min_share: 0.0,
            exploration: 1.0,
            half_life: None,
            browser_access: BrowserAccess::None,
            control: None,
            holdout: None,
            layer: None,
            metrics: Vec::new(),
            event_retention: None,
            attributes: Vec::new(),
            open_variants: None,
        }
    }
}

impl Settings {
    /// How long a unit keeps its variant; `None` is for ever.
    pub fn effective_ttl(&self) -> Option<Span> {
        let usual = Span::days(30).max(self.conversion_window);
        self.assignment_ttl.or((self.mode == Mode::Bandit).then_some(usual))
    }

    pub fn has_guardrails(&self) -> bool {
        self.metrics.iter().any(|metric| metric.guardrail.is_some())
    }

    pub fn validate(&self, live_variants: usize) -> Result<()> {
        require(self.attributes.len() <= limits::ATTRIBUTES, "attributes", || {
            format!("has {} names; the limit is {}", self.attributes.len(), limits::ATTRIBUTES)
        })?;
        for (i, name) in self.attributes.iter().enumerate() {
            check_length("attributes", name.as_str(), limits::ATTRIBUTE_BYTES)?;
            require(!self.attributes[..i].contains(name), "attributes", || {
                format!("has \"{name}\" twice")
            })?;
        }
        check_length("description", &self.description, limits::DESCRIPTION_BYTES)?;
        self.goal.validate().map_err(|error| error.within("goal"))?;
        Metric::validate_all(&self.metrics)?;
        self.holdout.iter().try_for_each(Holdout::validate)?;
        self.layer.iter().try_for_each(Layer::validate)?;
        for (field, span, shortest) in [
            ("conversion_window", Some(self.conversion_window), Span(1)),
            ("assignment_ttl", self.assignment_ttl, Span(1)),
            ("half_life", self.half_life, Span(1)),
            ("event_retention", self.event_retention, Span(1)),
            (
                "open_variants.idle_ttl",
                self.open_variants.map(|open| open.idle_ttl),
                Span::seconds(1),
            ),
            ("min_duration", Some(self.min_duration), Span(0)),
        ] {
            let fits = span.is_none_or(|span| (shortest..=Span::days(36_500)).contains(&span));
            require(fits, field, || format!("must be from {shortest} to 100 years"))?;
        }
        let window = self.conversion_window;
        require(self.assignment_ttl.is_none_or(|ttl| ttl >= window), "assignment_ttl", || {
            format!("may not be shorter than the conversion_window of {window}")
        })?;
        for (field, value) in [("traffic_share", self.traffic_share), ("min_share", self.min_share)]
        {
            require((0.0..=1.0).contains(&value), field, || {
                format!("must be from 0 to 1, not {value}")
            })?;
        }
        for (field, value) in
            [("exploration", self.exploration), ("threshold_of_caring", self.threshold_of_caring)]
        {
            require(value > 0.0 && value <= 1.0, field, || {
                format!("must be above 0 and at most 1, not {value}")
            })?;
        }
        require((0.0..1.0).contains(&self.min_win_probability), "min_win_probability", || {
            format!("must be at least 0 and below 1, not {}", self.min_win_probability)
        })?;
        require(self.min_share * live_variants as f64 <= 1.0 + 1e-9, "min_share", || {
            format!(
                "a floor of {} for each of {live_variants} variants is more than all the traffic",
                self.min_share
            )
        })?;
        let ordered = self.start_time.zip(self.end_time).is_none_or(|(start, end)| start < end);
        require(ordered, "end_time", || "must come after start_time".into())
    }
}
