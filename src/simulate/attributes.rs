//! The attributes of a scenario's visitors, and what they do to the rates.

use std::collections::BTreeMap;

use rand::seq::IteratorRandom;
use rand::{Rng, RngExt};
use serde::Deserialize;

use crate::base::{Attributes, Id, Result, check_length, limits, require};
use crate::experiment::AttributeNames;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrueAttribute {
    pub id: Id,
    pub values: Vec<String>,
    /// One for each value. Empty if they are equally common.
    #[serde(default)]
    pub shares: Vec<f64>,
}

/// Multiplies each variant's rate for the visitors who have all these values.
#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct TrueEffect {
    pub when: BTreeMap<Id, String>,
    pub factors: Vec<f64>,
}

/// One visitor's attributes.
#[derive(Default)]
pub(super) struct Person {
    pub attributes: Attributes,
    /// For each variant. It is empty if all are 1.
    factors: Vec<f64>,
}

impl Person {
    /// `names` are those that the experiment declares.
    pub fn draw(
        attributes: &[TrueAttribute],
        effects: &[TrueEffect],
        names: &AttributeNames,
        rng: &mut impl Rng,
    ) -> Self {
        let values: BTreeMap<&Id, &str> =
            attributes.iter().map(|attribute| (&attribute.id, attribute.draw(rng))).collect();
        let mut factors = Vec::new();
        for effect in effects
            .iter()
            .filter(|effect| effect.when.iter().all(|(id, value)| values[id] == value))
        {
            factors.resize(effect.factors.len(), 1.0);
            factors
                .iter_mut()
                .zip(&effect.factors)
                .for_each(|(product, factor)| *product *= factor);
        }
        Self {
            attributes: names
                .select(&Vec::from_iter(values.iter().map(|(id, value)| (id.as_str(), value))))
                .unwrap_or_default(),
            factors,
        }
    }

    pub fn factor(&self, variant: usize) -> f64 {
        self.factors.get(variant).copied().unwrap_or(1.0)
    }
}

impl TrueAttribute {
    fn draw(&self, rng: &mut impl Rng) -> &str {
        let mut point = rng.random::<f64>() * self.shares.iter().sum::<f64>();
        let weighted = self.values.iter().zip(&self.shares).find(|(_, share)| {
            point -= *share;
            point < 0.0
        });
        weighted
            .map(|found| found.0)
            .or_else(|| self.values.iter().choose(rng))
            .map_or("", String::as_str)
    }

    pub(super) fn validate(&self) -> Result<()> {
        require(!self.values.is_empty(), "values", || "needs at least one".into())?;
        self.values
            .iter()
            .try_for_each(|value| check_length("values", value, limits::ATTRIBUTE_BYTES))?;
        let fits = self.shares.len() == self.values.len()
            && self.shares.iter().all(|share| (1e-9..=1e9).contains(share));
        require(fits || self.shares.is_empty(), "shares", || {
            "needs a positive number for each value".into()
        })
    }
}

impl TrueEffect {
    pub(super) fn validate(&self, attributes: &[TrueAttribute], variants: usize) -> Result<()> {
        for (id, value) in &self.when {
            let is_known = attributes
                .iter()
                .any(|attribute| attribute.id == *id && attribute.values.contains(value));
            require(is_known, "when", || format!("no attribute \"{id}\" has the value {value:?}"))?;
        }
        let fits = self.factors.len() == variants
            && self.factors.iter().all(|factor| (0.0..=1e6).contains(factor));
        require(fits, "factors", || {
            format!("needs a number that is not negative for each of the {variants} variants")
        })
    }
}
