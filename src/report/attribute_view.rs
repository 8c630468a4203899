//! Reading the visitors with certain attributes from an experiment's counts and its model.

use std::collections::BTreeMap;

use crate::base::{Attributes, Error, Result, Segment, VariantNo};
use crate::counts::profiles::{BRANCH, Profile, Profiles, SLOT};
use crate::counts::{Tally, Timeline};
use crate::experiment::Experiment;
use crate::model::{AttributeModel, Posterior};
use crate::stats::Beta;
use crate::stats::attributes::Term;

/// A slice's factors are averaged over about this many of its cells.
const SAMPLE: usize = 500;

/// Columns, each with the number of a value.
pub(super) type Filter = Vec<(usize, u8)>;

#[derive(Clone, Copy)]
pub(super) struct AttributeView<'a> {
    pub experiment: &'a Experiment,
    pub whole: &'a Timeline,
    pub profiles: &'a Profiles,
    pub model: &'a AttributeModel,
}

/// The visitors who share some values.
pub(super) struct Slice {
    pub filter: Filter,
    pub timeline: Timeline,
    /// Profiles, each with its exposures.
    sample: Vec<(Profile, f64)>,
}

impl AttributeView<'_> {
    pub fn filter(self, attributes: &Attributes, segment: &Segment) -> Result<Filter> {
        if segment.depth() > 1 {
            return Err(Error::invalid(
                "attributes",
                "can go only with the first part of a segment",
            ));
        }
        let dictionary = &self.profiles.dictionary;
        let wanted = attributes.iter().map(|(number, value)| (dictionary.column(number), value));
        let find = |(column, value): (Option<usize>, &[u8])| {
            let found = column.and_then(|column| {
                Some((column, if value.is_empty() { 0 } else { dictionary.number(column, value)? }))
            });
            let (id, value) = (
                &self.experiment.id,
                String::from_utf8_lossy(value.strip_suffix(&[0xFF]).unwrap_or(value)),
            );
            found.ok_or_else(|| {
                Error::NotFound(format!(
                    "experiment \"{id}\" has counted no visitor with {value:?}"
                ))
            })
        };
        wanted.chain(segment.branch().map(|branch| (Some(BRANCH), branch))).map(find).collect()
    }

    /// The visitors that `key` gives a filter, sliced by that. Where only a sample of a period is kept, it is scaled up.
    pub fn slices(
        self,
        key: impl Fn(&Profile) -> Option<smallvec::SmallVec<[(usize, u8); 4]>>,
    ) -> Vec<Slice> {
        let mut slices =
            BTreeMap::<_, (BTreeMap<(usize, VariantNo, u8), Tally>, Vec<(Profile, f64)>)>::new();
        let mut scales = vec![1.0; self.whole.periods.len()];
        for (index, period) in self.whole.periods.iter().enumerate() {
            let cells = self.profiles.periods.get(&period.number).into_iter().flatten();
            let kept: u64 = cells.clone().map(|(_, tally)| tally.exposures).sum();
            scales[index] =
                self.profiles.exposures_in(period.number).max(kept) as f64 / kept.max(1) as f64;
            for (&(profile, variant), &tally) in cells {
                if let Some((tallies, sample)) =
                    key(&profile).map(|key| slices.entry(key).or_default())
                {
                    *tallies.entry((index, variant, profile[SLOT])).or_default() += tally;
                    sample.push((profile, tally.exposures as f64));
                }
            }
        }
        let mut found = Vec::new();
        for (filter, (tallies, all)) in slices {
            let mut timeline = self.whole.emptied();
            for ((index, variant, slot), tally) in tallies {
                timeline.periods[index].add_tally(
                    variant,
                    slot,
                    tally.scaled(scales[index]),
                    Default::default(),
                );
            }
            let sample = all.iter().step_by(all.len().div_ceil(SAMPLE)).copied().collect();
            found.push(Slice { filter: filter.into_vec(), timeline, sample });
        }
        found
    }

    /// Makes a `posterior` for the average visitor one for the visitors of `slice`.
    pub fn shift(self, slice: &Slice, posterior: &Posterior) -> Posterior {
        let beliefs = self.shift_beliefs(slice, &posterior.positions, &posterior.beliefs);
        Posterior { beliefs, evidence: Vec::new(), ..posterior.clone() }
    }

    pub fn shift_beliefs(self, slice: &Slice, positions: &[usize], beliefs: &[Beta]) -> Vec<Beta> {
        let is_fixed = |term: &Term| {
            term.columns.iter().all(|column| slice.filter.iter().any(|fixed| fixed.0 == *column))
        };
        let total: f64 = slice.sample.iter().map(|entry| entry.1).sum();
        // For each variant, its mean factor and the relative variance of that.
        let mut means = vec![(f64::from(total == 0.0), 0.0); beliefs.len()];
        for (profile, exposures) in &slice.sample {
            let (profile, variants) = (
                self.model.dictionary.known(profile),
                positions.iter().map(|&k| self.experiment.variants[k].number),
            );
            for (mean, shift) in
                means.iter_mut().zip(self.model.shifts(&profile, variants, is_fixed))
            {
                *mean =
                    (mean.0 + shift.log_factor.exp() * exposures / total, shift.relative_variance);
            }
        }
        let shifted = |(belief, (factor, relative_variance)): (&Beta, (f64, f64))| {
            Beta::with_moments(
                (belief.mean() * factor).min(0.999),
                belief.relative_variance() + relative_variance,
            )
        };
        beliefs.iter().zip(means).map(shifted).collect()
    }
}
