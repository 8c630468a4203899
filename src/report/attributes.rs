//! Which attributes change the best variant, and how.

use std::cmp::Reverse;

use super::attribute_view::{AttributeView, Slice};
use crate::base::Id;
use crate::model::Posterior;
use crate::stats::attributes::Term;

/// An attribute is named once it is this likely to change how the variants compare.
const MATTERS: f64 = 0.9;
/// The visitors are grouped by at most this many of those, and a sentence names this many groups for each variant.
const MOST_COLUMNS: usize = 3;
const MOST_NAMED: usize = 4;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct AttributesReport {
    /// Each attribute, with the probability that it matters, by itself or in a pair.
    pub attributes: Vec<(String, f64)>,
    /// The visitors by the values of those that matter, the most numerous first.
    pub groups: Vec<AttributeGroup>,
    pub summary: String,
}

#[derive(Clone, Debug, PartialEq)]
pub struct AttributeGroup {
    /// An empty value is a missing one.
    pub attributes: Vec<(String, String)>,
    pub exposures: u64,
    pub leader: Id,
}

/// The visitors by the values of the attributes that matter, each group with its own scores. It is empty if none does.
pub(super) fn groups(view: AttributeView<'_>, scores: &Posterior) -> Vec<(Slice, Posterior)> {
    let mut terms: Vec<&Term> =
        view.model.terms.iter().filter(|term| term.matters_probability >= MATTERS).collect();
    terms.sort_by(|a, b| b.matters_probability.total_cmp(&a.matters_probability));
    let mut columns =
        indexmap::IndexSet::<usize>::from_iter(terms.iter().flat_map(|term| term.columns));
    columns.truncate(MOST_COLUMNS);
    columns.sort_unstable();
    // Values multiply, and each group costs a pass over the periods.
    let size = |column: &usize| view.model.dictionary.0[*column].values.len() + 1;
    while columns.len() > 1 && columns.iter().map(size).product::<usize>() > 300 {
        columns.pop();
    }
    if columns.is_empty() {
        return Vec::new();
    }
    let slices = view
        .slices(|profile| Some(columns.iter().map(|&column| (column, profile[column])).collect()));
    let with_scores = |slice| {
        let own = view.shift(&slice, scores);
        (slice, own)
    };
    slices.into_iter().map(with_scores).collect()
}

impl AttributesReport {
    pub(super) fn of(view: AttributeView<'_>, groups: &[(Slice, Posterior)]) -> Self {
        let (experiment, dictionary) = (view.experiment, &view.profiles.dictionary);
        let probability = |(number, name): (_, &str)| {
            let column = view.model.dictionary.column(number);
            let own = view
                .model
                .terms
                .iter()
                .filter(|term| column.is_some_and(|column| term.columns.contains(&column)));
            (name.to_string(), own.map(|term| term.matters_probability).fold(0.0, f64::max))
        };
        let group = |(slice, scores): &(Slice, Posterior)| {
            let means = scores
                .beliefs
                .iter()
                .take(experiment.variants.live().len())
                .map(|belief| belief.mean());
            AttributeGroup {
                attributes: slice
                    .filter
                    .iter()
                    .map(|&(column, value)| {
                        let name = dictionary.0[column]
                            .attribute
                            .map_or("", |number| experiment.attributes.name(number));
                        (name.into(), dictionary.value(column, value))
                    })
                    .collect(),
                exposures: slice.timeline.total().exposures,
                leader: experiment.variants
                    [scores.positions[experiment.settings.goal.direction().best(means)]]
                .id
                .clone(),
            }
        };
        let mut groups: Vec<AttributeGroup> = groups.iter().map(group).collect();
        groups.sort_by_key(|group| Reverse(group.exposures));
        let attributes: Vec<_> = experiment.attributes.declared().map(probability).collect();
        Self { summary: summarise(&attributes, &groups), attributes, groups }
    }
}

fn listed(items: impl Iterator<Item = String>, last_word: &str) -> String {
    let items: Vec<String> = items.collect();
    match items.split_last() {
        Some((last, rest @ [_, ..])) => format!("{} {last_word} {last}", rest.join(", ")),
        _ => items.concat(),
    }
}

fn summarise(attributes: &[(String, f64)], groups: &[AttributeGroup]) -> String {
    let mattering = attributes.iter().filter(|attribute| attribute.1 >= MATTERS);
    let verb = if mattering.clone().count() == 1 { "matters" } else { "matter" };
    let names = listed(mattering.map(|attribute| format!("\"{}\"", attribute.0)), "and");
    let leaders = indexmap::IndexSet::<&Id>::from_iter(groups.iter().map(|group| &group.leader));
    let whom = |leader: &Id| {
        let own = groups.iter().filter(|group| group.leader == *leader);
        let value = |(_, value): &(String, String)| {
            if value.is_empty() { "(missing)".into() } else { format!("{value:?}") }
        };
        let named = own
            .clone()
            .take(MOST_NAMED)
            .map(|group| group.attributes.iter().map(value).collect::<Vec<_>>().join(" with "));
        let others = own.count().saturating_sub(MOST_NAMED);
        listed(named.chain((others > 0).then(|| format!("{others} more"))), "and")
    };
    match leaders.len() {
        0 => "No attribute is known to change how the variants compare.".into(),
        1 => format!(
            "{names} {verb} for the size of the lift, but \"{}\" leads for everyone.",
            leaders[0]
        ),
        _ => {
            let each = leaders
                .iter()
                .take(MOST_NAMED)
                .map(|leader| format!("\"{leader}\" does best for {}", whom(leader)));
            format!("{names} {verb}: {}.", each.collect::<Vec<_>>().join("; "))
        }
    }
}
