//! Whether a visit takes part in an experiment, and which variants it may be shown.

use std::borrow::Cow;

use super::{Experiment, LifecycleState};
use crate::base::{Attributes, Error, Id, Result, Segment, Timestamp, VariantNo, require};

/// What a caller says about a visit.
#[derive(Clone, Debug, Default)]
pub struct Visit {
    pub segment: Segment,
    /// Only those that the experiment declares.
    pub attributes: Attributes,
    /// The variants that can be shown here; all of them if empty.
    pub candidates: Vec<String>,
    pub force: Option<String>,
    pub defer_exposure: bool,
    pub is_bot: bool,
}

impl Visit {
    /// Its live candidates in the order that the caller gave them. A forced variant or a winner, at `first`, goes before them.
    pub fn own_order(
        &self,
        experiment: &Experiment,
        first: usize,
    ) -> impl Iterator<Item = usize> + use<> {
        let variants = &experiment.variants;
        let named = self
            .candidates
            .iter()
            .filter_map(|id| variants.position_of(id))
            .filter(|&k| variants[k].is_live());
        let all = variants.live().iter().copied().filter(|_| self.candidates.is_empty());

        let leads = self.force.is_some()
            || experiment.winner().is_some_and(|winner| winner.number == variants[first].number);
        indexmap::IndexSet::<usize>::from_iter(
            leads.then_some(first).into_iter().chain(named).chain(all),
        )
        .into_iter()
    }
}

/// Why a visit got its variant. `decision_service.proto` explains each.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reason {
    Sampled,
    Sticky,
    Forced,
    NotEnrolled,
    Bot,
    NotRunning,
    Concluded,
    Degraded,
    Holdout,
}

/// Stands for the variants that a draw was among, and their weights. Only visitors with the same set are comparable.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct CandidateSet(pub u32);

impl CandidateSet {
    /// All the variants that were live.
    pub const ALL: Self = Self(0);
    /// Several sets, which there was no room to tell apart.
    pub const MIXED: Self = Self(1);

    /// Variants that were drawn with these unequal weights. Weights that change thus bias nothing.
    pub fn weighted(weights: &[(VariantNo, f64)]) -> Self {
        let bytes = |&(variant, weight): &(VariantNo, f64)| {
            variant.0.to_le_bytes().into_iter().chain(weight.to_le_bytes())
        };
        Self::of_bytes(weights.iter().flat_map(bytes))
    }

    fn of_bytes(bytes: impl Iterator<Item = u8>) -> Self {
        let hash = blake3::hash(&bytes.collect::<Vec<u8>>());
        Self::of_number(u32::from_le_bytes(std::array::from_fn(|i| hash.as_bytes()[i])).into())
    }

    pub(super) fn of_number(number: u64) -> Self {
        // Nine digits pass through a spreadsheet unharmed.
        Self(2 + (number % 999_999_998) as u32)
    }
}

/// The positions of the live variants that a visit may be shown, ascending and never empty.
#[derive(Clone, Debug)]
pub struct Candidates<'a>(Cow<'a, [usize]>);

impl<'a> Candidates<'a> {
    /// The live variants among `ids`, or all live variants if `ids` is empty.
    pub fn of(experiment: &'a Experiment, ids: &[String]) -> Result<Self> {
        if ids.is_empty() {
            return Ok(Self(experiment.variants.live().into()));
        }

        // One that has not been let into an open experiment is skipped, as a retired one is.
        let is_open = experiment.settings.open_variants.is_some();
        let find = |id: &String| match experiment.variants.position_of(id) {
            Some(position) => Some(Ok(position)),
            None if is_open => Id::check("candidates", id).err().map(Err),
            None => Some(experiment.refer_to("candidates", id)),
        };
        let mut positions = Vec::with_capacity(ids.len());
        for position in ids.iter().filter_map(find) {
            positions.push(position?);
        }
        positions.retain(|&position| experiment.variants[position].is_live());
        positions.sort_unstable();
        positions.dedup();
        if positions.is_empty() {
            return Err(Error::invalid(
                "candidates",
                if is_open {
                    "none of them is live, and only the server key can add one"
                } else {
                    "all of them are retired; name a live variant"
                },
            ));
        }
        Ok(Self(positions.into()))
    }

    pub fn positions(&self) -> &[usize] {
        &self.0
    }

    pub fn set(&self, experiment: &Experiment) -> CandidateSet {
        let (variants, weights) = (&experiment.variants, experiment.variants.weights(&self.0));
        match (weights.is_empty(), self.0.len() == variants.live().len()) {
            (true, true) => CandidateSet::ALL,
            (true, false) => CandidateSet::of_bytes(
                self.0.iter().flat_map(|&k| variants[k].number.0.to_le_bytes()),
            ),
            (false, _) => CandidateSet::weighted(&weights),
        }
    }

    /// What a visitor who is not drawn for is shown, and why: the winner if there is one, or else the control.
    pub fn undrawn(&self, experiment: &Experiment, otherwise: Reason) -> (usize, Reason) {
        let Some(winner) = experiment.winner() else { return (self.fallback(), otherwise) };
        let winner =
            experiment.variants.position(winner.number).filter(|&winner| self.includes(winner));
        (winner.unwrap_or(self.fallback()), Reason::Concluded)
    }

    /// The control, or else the first candidate.
    pub fn fallback(&self) -> usize {
        self.0[0]
    }

    pub fn includes(&self, position: usize) -> bool {
        self.0.binary_search(&position).is_ok()
    }
}

pub enum Eligibility<'a> {
    /// The visit gets the variant at this position, and is not counted.
    Excluded(usize, Reason),
    Eligible(Candidates<'a>),
}

impl<'a> Eligibility<'a> {
    pub fn of(experiment: &'a Experiment, visit: &Visit, now: Timestamp) -> Result<Self> {
        let candidates = Candidates::of(experiment, &visit.candidates)?;
        if let Some(id) = &visit.force {
            let position = experiment.refer_to("force_variant_id", id)?;
            let live = experiment.variants[position].is_live();
            require(live, "force_variant_id", || format!("variant \"{id}\" is retired"))?;
            return Ok(Self::Excluded(position, Reason::Forced));
        }
        let fallback = candidates.fallback();
        Ok(match experiment.state(now) {
            LifecycleState::Concluded => match experiment.settings.holdout {
                Some(_) if !visit.is_bot && !experiment.has_unknown_settings => {
                    Self::Eligible(candidates)
                }
                _ => Self::Excluded(
                    candidates.undrawn(experiment, Reason::Concluded).0,
                    Reason::Concluded,
                ),
            },
            LifecycleState::Running if visit.is_bot => Self::Excluded(fallback, Reason::Bot),
            LifecycleState::Running if experiment.has_unknown_settings => {
                Self::Excluded(fallback, Reason::Degraded)
            }
            LifecycleState::Running => Self::Eligible(candidates),
            _ => Self::Excluded(fallback, Reason::NotRunning),
        })
    }
}
