//! The scenario file. `docs/simulator.md` describes it for users.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::attributes::{TrueAttribute, TrueEffect};
use crate::base::{Error, Id, Result, Segment, Span, Timestamp, Uid, limits, require};
use crate::experiment::{Draft, Experiment, OpenVariants, Settings, VariantDraft};
use crate::report::log_spaced;
use crate::stats::Beta;

pub const DAY: f64 = Span::days(1).0 as f64;
const MOST_AUDIENCES: usize = 100;
const MOST_VISITORS: f64 = 1e9;
/// Pages times variants.
const MOST_RATES: usize = 20_000_000;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ScenarioFile {
    pub days: f64,
    pub visitors_per_hour: f64,
    #[serde(default = "hourly")]
    pub refresh_minutes: f64,
    #[serde(default)]
    pub variants: Vec<TrueVariant>,
    #[serde(default)]
    pub attributes: Vec<TrueAttribute>,
    #[serde(default)]
    pub effects: Vec<TrueEffect>,
    pub ranking: Option<Ranking>,
    #[serde(default)]
    pub changes: Vec<RateChange>,
    pub repeat_days: Option<f64>,
    #[serde(default)]
    pub audiences: Vec<Audience>,
    #[serde(default)]
    pub daily_cycle: f64,
    pub halving_days: Option<f64>,
    #[serde(default)]
    pub lift_sd: f64,
    #[serde(default)]
    pub stop_at_verdict: bool,
    pub delay: Option<Delay>,
    pub segments: Option<Pages>,
    #[serde(default)]
    pub experiment: Settings,
}

fn hourly() -> f64 {
    60.0
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrueVariant {
    pub id: Id,
    pub rate: f64,
    #[serde(default)]
    pub joins_day: f64,
    pub mean_value: Option<f64>,
    pub prior: Option<Beta>,
    #[serde(default = "one")]
    pub weight: f64,
    pub delay: Option<Delay>,
    /// By the id of each of the experiment's metrics.
    #[serde(default)]
    pub metric_rates: BTreeMap<Id, f64>,
}

/// A kind of visitor.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Audience {
    pub id: Id,
    pub share: f64,
    #[serde(default = "one")]
    pub baseline: f64,
    #[serde(default)]
    pub segment: Vec<String>,
    pub candidates: Option<Vec<Id>>,
}

fn one() -> f64 {
    1.0
}

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RateChange {
    pub day: f64,
    pub audience: Option<Id>,
    pub baseline: Option<f64>,
    pub rates: Option<Vec<f64>>,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Delay {
    #[serde(default)]
    pub immediate_share: f64,
    pub mean_hours: f64,
    pub max_hours: f64,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Pages {
    pub pages: usize,
    pub groups: usize,
    pub group_base_sd: f64,
    pub page_base_sd: f64,
    pub variant_sd: f64,
    pub group_variant_sd: f64,
    pub page_variant_sd: f64,
}

/// A front page. Its stories stand in for the variants, and each new one replaces the oldest.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Ranking {
    /// How often each slot is looked at.
    pub slots: Vec<f64>,
    pub stories: usize,
    pub lifetime_hours: f64,
    /// The median of the stories' rates, and the standard deviation of their logs.
    pub rate: f64,
    pub rate_sd: f64,
}

impl Ranking {
    fn validate(&self) -> Result<()> {
        within("stories", self.stories as f64, 1.0, 500.0)?;
        within("slots", self.slots.len() as f64, 1.0, limits::SLOTS.min(self.stories) as f64)?;
        self.slots.iter().try_for_each(|&seen| within("slots", seen, 1e-6, 1.0))?;
        within("lifetime_hours", self.lifetime_hours, 0.1, 1e8)?;
        within("rate", self.rate, 1e-9, 1.0)?;
        within("rate_sd", self.rate_sd, 0.0, 5.0)
    }
}

fn within(field: &str, value: f64, low: f64, high: f64) -> Result<()> {
    require((low..=high).contains(&value), field, || {
        format!("must be from {low} to {high}, not {value}")
    })
}

impl ScenarioFile {
    /// How many visitors one run has.
    pub fn visitors(&self) -> u64 {
        (self.days * 24.0 * self.visitors_per_hour).round() as u64
    }

    /// Five counts of visitors to each power of ten, and the last.
    pub fn milestones(&self) -> Vec<u64> {
        log_spaced(self.visitors()).collect()
    }

    pub fn start(&self) -> Timestamp {
        let before_the_end =
            self.experiment.end_time.map(|end| end + Span(-(self.days * DAY) as i64));
        self.experiment.start_time.or(before_the_end).unwrap_or_default()
    }

    pub fn refresh_every(&self) -> Span {
        Span((self.refresh_minutes * 60_000.0).ceil() as i64)
    }

    pub fn day_of(&self, visitor: u64) -> f64 {
        visitor as f64 / self.visitors_per_hour / 24.0
    }

    /// Those that the experiment lists, or else all, in the order that gives them their numbers.
    pub fn declared_attributes(&self) -> Vec<Id> {
        let all = self.attributes.iter().map(|attribute| attribute.id.clone());
        let mut names = self.experiment.attributes.clone();
        names.extend(all.filter(|_| self.experiment.attributes.is_empty()));
        names.sort();
        names
    }

    /// The experiment with the variants that have joined by `day`.
    pub fn draft(&self, day: f64) -> Result<Draft> {
        let joined = self.variants.iter().filter(|variant| variant.joins_day <= day);
        let (mut variants, mut settings): (Vec<_>, _) =
            (joined.map(TrueVariant::draft).collect(), self.experiment.clone());
        settings.attributes = self.declared_attributes();
        if self.ranking.is_some() {
            settings.open_variants.get_or_insert_with(OpenVariants::default);
            variants.push(VariantDraft::named(Id::parse("id", "story-0")?));
        }
        Ok(Draft { id: Id::parse("id", "simulation")?, settings, variants })
    }

    pub fn validate(&self) -> Result<()> {
        within("days", self.days, 0.001, 36_500.0)?;
        within("visitors_per_hour", self.visitors_per_hour, 0.001, MOST_VISITORS)?;
        require(
            (1..=MOST_VISITORS as u64).contains(&self.visitors()),
            "visitors_per_hour",
            || format!("gives {} visitors; a run may have from 1 to 1e9", self.visitors()),
        )?;
        within("refresh_minutes", self.refresh_minutes, 0.001, 1e8)?;
        within("daily_cycle", self.daily_cycle, 0.0, 1.0)?;
        within("halving_days", self.halving_days.unwrap_or(1.0), 0.001, 1e8)?;
        within("lift_sd", self.lift_sd, 0.0, 5.0)?;
        self.experiment
            .validate(self.variants.len())
            .map_err(|error| error.within("experiment"))?;
        for (i, variant) in self.variants.iter().enumerate() {
            variant.validate(self).map_err(|error| error.within(format_args!("variants[{i}]")))?;
        }
        Experiment::new(self.draft(f64::MAX)?, Uid(0), self.start())?;
        if let Some(ranking) = &self.ranking {
            let is_alone = self.variants.is_empty()
                && self.attributes.is_empty()
                && self.changes.is_empty()
                && self.audiences.is_empty()
                && self.segments.is_none()
                && self.delay.is_none();
            require(is_alone, "ranking", || {
                "goes without variants, attributes, changes, audiences, segments and delay".into()
            })?;
            return ranking.validate().map_err(|error| error.within("ranking"));
        }
        for (i, attribute) in self.attributes.iter().enumerate() {
            attribute.validate().map_err(|error| error.within(format_args!("attributes[{i}]")))?;
        }
        for (i, effect) in self.effects.iter().enumerate() {
            effect
                .validate(&self.attributes, self.variants.len())
                .map_err(|error| error.within(format_args!("effects[{i}]")))?;
        }
        let first = self
            .variants
            .iter()
            .find(|variant| variant.joins_day == 0.0)
            .map(|variant| &variant.id);
        require(
            self.experiment.control.as_ref().is_none_or(|id| Some(id) == first),
            "experiment.control",
            || "must be the first variant of a scenario; list it first".into(),
        )?;
        require(self.variants.iter().any(|variant| variant.joins_day == 0.0), "variants", || {
            "one of them must be there from day 0".into()
        })?;
        for (i, change) in self.changes.iter().enumerate() {
            change.validate(self).map_err(|error| error.within(format_args!("changes[{i}]")))?;
        }
        within("repeat_days", self.repeat_days.unwrap_or(1.0), 0.01, 36_500.0)?;
        self.delay.map_or(Ok(()), Delay::validate)?;
        require(self.audiences.len() <= MOST_AUDIENCES, "audiences", || {
            format!("the limit is {MOST_AUDIENCES} of them")
        })?;
        require(self.audiences.is_empty() || self.segments.is_none(), "audiences", || {
            "cannot be used together with [segments]".into()
        })?;
        for (i, audience) in self.audiences.iter().enumerate() {
            audience
                .validate(self)
                .map_err(|error| error.within(format_args!("audiences[{i}]")))?;
        }
        let pages = self.segments.map(|pages| pages.validate(self.variants.len()));
        pages.unwrap_or(Ok(())).map_err(|error| error.within("segments"))
    }
}

impl TrueVariant {
    pub fn draft(&self) -> VariantDraft {
        VariantDraft {
            prior: self.prior,
            weight: self.weight,
            ..VariantDraft::named(self.id.clone())
        }
    }

    fn validate(&self, scenario: &ScenarioFile) -> Result<()> {
        within("rate", self.rate, 0.0, 1.0)?;
        within("joins_day", self.joins_day, 0.0, scenario.days)?;
        within("mean_value", self.mean_value.unwrap_or(1.0), 1e-9, 1e15)?;
        self.delay.map_or(Ok(()), Delay::validate)?;
        for (id, &rate) in &self.metric_rates {
            let metric = scenario.experiment.metrics.iter().find(|metric| metric.id == *id);
            require(
                metric.is_some_and(|metric| metric.max_value.is_none()),
                "metric_rates",
                || {
                    format!(
                        "\"{id}\" is not one of the experiment's metrics of the conversion kind"
                    )
                },
            )?;
            within("metric_rates", rate, 0.0, 1.0)?;
        }
        let needed = scenario.experiment.goal.max_value.is_some();
        require(self.mean_value.is_some() || !needed, "mean_value", || {
            "is required under a value goal".into()
        })
    }
}

impl RateChange {
    fn validate(&self, scenario: &ScenarioFile) -> Result<()> {
        within("day", self.day, 0.0, scenario.repeat_days.unwrap_or(scenario.days))?;
        let is_known = |id: &Id| scenario.audiences.iter().any(|audience| audience.id == *id);
        require(self.audience.as_ref().is_none_or(is_known), "audience", || {
            "is not the id of any of the audiences".into()
        })?;
        match (self.baseline, &self.rates) {
            (None, None) => Err(Error::invalid("day", "needs a baseline or rates to go with it")),
            (baseline, rates) => {
                let listed: Vec<f64> =
                    scenario.variants.iter().map(|variant| variant.rate).collect();
                let rates = rates.as_ref().unwrap_or(&listed);
                require(rates.len() == listed.len(), "rates", || {
                    format!("has {} rates for {} variants", rates.len(), listed.len())
                })?;
                rates.iter().try_for_each(|&rate| within("rates", rate, 0.0, 1.0))?;
                let highest = rates.iter().fold(1e-6, |highest, rate| rate.max(highest));
                within("baseline", baseline.unwrap_or(1.0), 0.0, 1.0 / highest)
            }
        }
    }
}

impl Delay {
    fn validate(self) -> Result<()> {
        within("delay.immediate_share", self.immediate_share, 0.0, 1.0)?;
        within("delay.mean_hours", self.mean_hours, 0.001, 1e6)?;
        within("delay.max_hours", self.max_hours, 0.001, 1e6)
    }
}

impl Audience {
    fn validate(&self, scenario: &ScenarioFile) -> Result<()> {
        within("share", self.share, 1e-9, 1.0)?;
        within("baseline", self.baseline, 1e-6, 1e6)?;
        Segment::parse(&self.segment)?;
        let Some(ids) = &self.candidates else { return Ok(()) };
        let joins = |id: &Id| scenario.variants.iter().find(|v| v.id == *id).map(|v| v.joins_day);
        require(ids.iter().all(|id| joins(id).is_some()), "candidates", || {
            "must all be ids of variants".into()
        })?;
        require(ids.iter().any(|id| joins(id) == Some(0.0)), "candidates", || {
            "one of them must be there from day 0".into()
        })
    }
}

impl Pages {
    fn validate(self, variants: usize) -> Result<()> {
        let most = limits::SEGMENTS.min(MOST_RATES / variants);
        within("pages", self.pages as f64, 1.0, most as f64)?;
        within("groups", self.groups as f64, 0.0, self.pages as f64)?;
        within("group_base_sd", self.group_base_sd, 0.0, 5.0)?;
        within("page_base_sd", self.page_base_sd, 0.0, 5.0)?;
        within("variant_sd", self.variant_sd, 0.0, 5.0)?;
        within("group_variant_sd", self.group_variant_sd, 0.0, 5.0)?;
        within("page_variant_sd", self.page_variant_sd, 0.0, 5.0)
    }
}
