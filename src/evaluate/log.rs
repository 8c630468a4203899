//! A log of choices, added up as it is read.

use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxBuildHasher;

use super::Policy;
use super::estimators::{self, Cell, Evaluation, Sums};

/// Choices, added up by context and variant. A context is a choice's values in some [columns](Self::with_columns).
#[derive(Debug, Default)]
pub struct Log {
    columns: Vec<String>,
    variants: IndexSet<String, FxBuildHasher>,
    /// By the context's values with [`SEPARATOR`] after each, and then by the variant's index.
    contexts: IndexMap<String, Vec<Sums>, FxBuildHasher>,
    key: String,
    largest_reward: f64,
}

const SEPARATOR: char = '\u{1F}';

impl Log {
    /// An empty log whose contexts have these columns, such as a slot and some attributes.
    pub fn with_columns(columns: Vec<String>) -> Self {
        Self { columns, ..Self::default() }
    }

    /// Adds one choice. `propensity` is above 0, and `reward` is not negative.
    pub fn add(&mut self, context: &[&str], variant: &str, propensity: f64, reward: f64) {
        let place = self.place(context.iter().copied(), variant);
        self.add_at(place, propensity, reward);
    }

    /// The indexes of a context and of a variant.
    pub(super) fn place<'a>(
        &mut self,
        context: impl Iterator<Item = &'a str>,
        variant: &str,
    ) -> (usize, usize) {
        self.key.clear();
        for value in context {
            self.key.push_str(value);
            self.key.push(SEPARATOR);
        }
        let context = self
            .contexts
            .get_index_of(&self.key)
            .unwrap_or_else(|| self.contexts.insert_full(self.key.clone(), Vec::new()).0);
        (
            context,
            self.variants
                .get_index_of(variant)
                .unwrap_or_else(|| self.variants.insert_full(variant.into()).0),
        )
    }

    pub(super) fn add_at(
        &mut self,
        (context, variant): (usize, usize),
        propensity: f64,
        reward: f64,
    ) {
        let sums = &mut self.contexts[context];
        sums.resize(sums.len().max(variant + 1), Sums::default());
        sums[variant].add(propensity, reward);
        self.largest_reward = self.largest_reward.max(reward);
    }

    /// How many pairs of context and variant there could be.
    pub(super) fn size(&self) -> usize {
        self.contexts.len() * self.variants.len()
    }

    /// The variants, in the order of their names.
    pub fn variants(&self) -> Vec<&str> {
        let mut variants: Vec<&str> = self.variants.iter().map(String::as_str).collect();
        variants.sort_unstable();
        variants
    }

    /// How many choices it has, and their mean reward.
    pub fn summary(&self) -> (u64, f64) {
        let total: Sums = self.contexts.values().flatten().sum();
        (total.count as u64, total.rewards / total.count)
    }

    /// The values in `table` that no choice has, as `column=value`. They may be misspelt.
    pub fn unknown_values(&self, table: &super::ShareTable) -> Vec<String> {
        let values = |column: &str| {
            let index = self.columns.iter().position(|own| own == column);
            self.contexts
                .keys()
                .filter_map(|key| key.split(SEPARATOR).nth(index?))
                .map(crate::table::folded)
                .collect()
        };
        table.unknown_values(values).into_iter().collect()
    }

    /// What `policy` would have earned for each choice.
    pub fn evaluate(&self, policy: &Policy) -> Evaluation {
        let mut by_variant = vec![Sums::default(); self.variants.len()];
        for (variant, sums) in self.contexts.values().flat_map(|all| all.iter().enumerate()) {
            by_variant[variant] += sums;
        }
        let contexts = self.contexts.iter().map(|(key, all)| {
            let values: Vec<(&str, &str)> =
                self.columns.iter().map(String::as_str).zip(key.split(SEPARATOR)).collect();
            let cell = |(variant, share)| {
                let index = self.variants.get_index_of(variant);
                let own = index.and_then(|index| all.get(index)).copied().unwrap_or_default();
                Cell {
                    share,
                    own,
                    everywhere: index.map(|index| by_variant[index]).unwrap_or_default(),
                }
            };
            let shares = policy.shares(&values, self.variants.iter().map(String::as_str));
            (all.iter().map(|sums| sums.count).sum(), shares.into_iter().map(cell).collect())
        });
        estimators::evaluate(&contexts.collect::<Vec<_>>(), self.largest_reward)
    }
}
