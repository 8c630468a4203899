//! The truth of one run, which no policy sees.

use std::f64::consts::TAU;

use rand::{Rng, RngExt};
use rand_distr::StandardNormal;
use rand_distr::weighted::WeightedAliasIndex;

use super::attributes::Person;
use super::scenario_file::{Audience, ScenarioFile};
use crate::base::{Id, Segment, Span};
use crate::experiment::AttributeNames;

/// The spread of the log of an order's value.
const VALUE_SPREAD: f64 = 0.8;

pub(super) struct World<'a> {
    pub scenario: &'a ScenarioFile,
    attribute_names: AttributeNames,
    /// One for each page, or for each audience. A world with neither has one page.
    pub segments: Vec<Segment>,
    traffic: Option<WeightedAliasIndex<f64>>,
    /// What multiplies the odds of each page and variant.
    odds: Vec<f64>,
    /// What multiplies each variant's rate.
    lifts: Vec<f64>,
}

/// Everything about a visitor that is left to chance, so that all policies meet the same ones.
pub(super) struct Visitor {
    pub page: usize,
    /// They convert if their rate is above this.
    pub reluctance: f64,
    pub person: Person,
}

/// The rates of every page and variant while no change comes.
pub(super) struct Phase {
    pub until_day: f64,
    /// The variants that have joined, in the order that they did.
    pub live: Vec<usize>,
    /// For each audience, the indexes in `live` of its candidates.
    offered: Vec<Vec<usize>>,
    rates: Vec<f64>,
}

impl Phase {
    pub fn offered(&self, page: usize) -> &[usize] {
        self.offered.get(page).unwrap_or(&self.offered[0])
    }
}

fn normal(spread: f64, rng: &mut impl Rng) -> f64 {
    spread * rng.sample::<f64, _>(StandardNormal)
}

impl<'a> World<'a> {
    pub fn draw(scenario: &'a ScenarioFile, rng: &mut impl Rng) -> Self {
        let variants = scenario.variants.len();
        let attribute_names =
            AttributeNames::new(Vec::new(), &scenario.declared_attributes()).unwrap_or_default();
        // `lift_sd` is the spread of the log ratio of two variants, so each gets half the variance.
        let lifts =
            (0..variants).map(|_| normal(scenario.lift_sd / 2f64.sqrt(), rng).exp()).collect();
        let Some(pages) = scenario.segments else {
            let audiences = &scenario.audiences;
            let mut segments: Vec<Segment> = audiences
                .iter()
                .map(|audience| Segment::parse(&audience.segment).unwrap_or_default())
                .collect();
            segments.resize(audiences.len().max(1), Segment::default());
            let traffic =
                WeightedAliasIndex::new(audiences.iter().map(|audience| audience.share).collect())
                    .ok();
            return Self {
                scenario,
                attribute_names,
                odds: vec![1.0; variants * segments.len()],
                segments,
                traffic,
                lifts,
            };
        };
        let mut effects = |parent: &[f64], base_sd: f64, variant_sd: f64| -> Vec<f64> {
            let base = normal(base_sd, rng);
            parent.iter().map(|parent| parent + base + normal(variant_sd, rng)).collect()
        };
        let site = effects(&vec![0.0; variants], 0.0, pages.variant_sd);
        let groups: Vec<Vec<f64>> = (0..pages.groups)
            .map(|_| effects(&site, pages.group_base_sd, pages.group_variant_sd))
            .collect();
        let (mut segments, mut odds) = (Vec::new(), Vec::new());
        for page in 0..pages.pages {
            let group = (!groups.is_empty()).then(|| rng.random_range(..groups.len()));
            let base = normal(pages.page_base_sd, rng);
            let parent = group.map_or(&site, |group| &groups[group]);
            odds.extend(
                parent
                    .iter()
                    .map(|parent| (parent + base + normal(pages.page_variant_sd, rng)).exp()),
            );
            let path: Vec<String> =
                group.into_iter().chain([page]).map(|part| part.to_string()).collect();
            segments.push(Segment::parse(&path).unwrap_or_default());
        }
        let traffic = (0..pages.pages).map(|page| 1.0 / (page as f64 + 100.0)).collect();
        Self {
            scenario,
            attribute_names,
            segments,
            traffic: WeightedAliasIndex::new(traffic).ok(),
            odds,
            lifts,
        }
    }

    pub fn visitor(&self, rng: &mut impl Rng) -> Visitor {
        Visitor {
            page: self.traffic.as_ref().map_or(0, |traffic| rng.sample(traffic)),
            reluctance: rng.random(),
            person: Person::draw(
                &self.scenario.attributes,
                &self.scenario.effects,
                &self.attribute_names,
                rng,
            ),
        }
    }

    /// The first page that has the same segment. A policy cannot tell the two apart.
    pub fn first_with_segment_of(&self, page: usize) -> usize {
        let mut audiences = self.segments.iter().take(self.scenario.audiences.len());
        audiences.position(|segment| *segment == self.segments[page]).unwrap_or(page)
    }

    /// The variants that can be shown on a page, unless all can.
    pub fn candidates(&self, page: usize) -> Option<&[Id]> {
        self.scenario.audiences.get(page)?.candidates.as_deref()
    }

    pub fn phase(&self, day: f64) -> Phase {
        let ScenarioFile { variants, changes, audiences, repeat_days, .. } = self.scenario;
        let cycle_start = repeat_days.map_or(0.0, |days| (day / days + 1e-9).floor() * days);
        let mut past: Vec<_> =
            changes.iter().filter(|change| cycle_start + change.day <= day).collect();
        past.sort_by(|a, b| b.day.total_cmp(&a.day));
        let in_force = |audience: Option<&Audience>| {
            let own = || {
                past.iter().filter(move |c| {
                    c.audience.is_none() || c.audience.as_ref() == audience.map(|a| &a.id)
                })
            };
            let baseline = own().find_map(|change| change.baseline).unwrap_or(1.0);
            (
                baseline * audience.map_or(1.0, |a| a.baseline),
                own().find_map(|change| change.rates.as_ref()),
            )
        };
        let (usual, by_audience): (_, Vec<_>) =
            (in_force(None), audiences.iter().map(|a| in_force(Some(a))).collect());
        let rates = self.odds.iter().enumerate().map(|(index, odds)| {
            let (page, k) = (index / variants.len(), index % variants.len());
            let (baseline, replaced) = by_audience.get(page).copied().unwrap_or(usual);
            let rate =
                (self.lifts[k] * replaced.map_or(variants[k].rate, |rates| rates[k])).min(1.0);
            baseline * rate * odds / (rate * odds + 1.0 - rate)
        });
        let mut live: Vec<usize> =
            (0..variants.len()).filter(|&k| variants[k].joins_day <= day).collect();
        live.sort_by(|&a, &b| variants[a].joins_day.total_cmp(&variants[b].joins_day));
        let changes = changes
            .iter()
            .map(|change| change.day)
            .chain(*repeat_days)
            .map(|day| cycle_start + day);
        let events = changes.chain(variants.iter().map(|v| v.joins_day));
        let offered = |page: usize| {
            let is_offered = |&i: &usize| {
                self.candidates(page).is_none_or(|ids| ids.contains(&variants[live[i]].id))
            };
            (0..live.len()).filter(is_offered).collect()
        };
        Phase {
            offered: (0..audiences.len().max(1)).map(offered).collect(),
            until_day: events.filter(|&at| at > day).fold(f64::MAX, f64::min),
            live,
            rates: rates.collect(),
        }
    }

    /// What the time of day and decay multiply all rates by.
    pub fn time_effect(&self, day: f64) -> f64 {
        let ScenarioFile { daily_cycle, halving_days, .. } = *self.scenario;
        let cycle = if daily_cycle > 0.0 { 1.0 + daily_cycle * (TAU * day).sin() } else { 1.0 };
        cycle * halving_days.map_or(1.0, |halving| (-day / halving).exp2())
    }

    pub fn rate(&self, phase: &Phase, time_effect: f64, page: usize, variant: usize) -> f64 {
        (time_effect * phase.rates[page * self.lifts.len() + variant]).min(1.0)
    }

    /// What one conversion of `variant` is worth on average, in the goal's unit.
    pub fn worth(&self, variant: usize) -> f64 {
        let counted = self.scenario.experiment.goal.max_value;
        counted.and(self.scenario.variants[variant].mean_value).unwrap_or(1.0)
    }

    /// A conversion's value, and how long it takes to come.
    pub fn order(&self, variant: usize, rng: &mut impl Rng) -> (f64, Span) {
        let value = match self.scenario.experiment.goal.max_value {
            Some(_) => {
                self.worth(variant) * (normal(VALUE_SPREAD, rng) - VALUE_SPREAD.powi(2) / 2.0).exp()
            }
            None => 1.0,
        };
        let delay = self.scenario.variants[variant].delay.or(self.scenario.delay);
        let delay = delay.filter(|delay| rng.random::<f64>() >= delay.immediate_share);
        let hours = delay.map_or(0.0, |delay| {
            let reach = (-delay.max_hours / delay.mean_hours).exp_m1();
            -delay.mean_hours * (rng.random::<f64>() * reach).ln_1p()
        });
        (value, Span((hours * Span::hours(1).0 as f64) as i64))
    }
}
