//! Finding the experiments and the choices that a reward or a refund is for.

use std::sync::Arc;

use super::access::require_access;
use crate::attribution::{self, Assignment, Credit, Decision, UnitHash};
use crate::base::{Caller, Error, Id, Result, check_length, limits, require};
use crate::engine::state::Catalog;
use crate::engine::{Engine, ExperimentState};
use crate::experiment::BrowserAccess;
use crate::store::Transaction;

#[derive(Clone, Debug)]
pub enum RewardTarget {
    Decision(String),
    Unit(String),
}

impl RewardTarget {
    pub(super) fn unit_id(&self) -> String {
        if let Self::Unit(id) = self { id.clone() } else { String::new() }
    }

    /// Whether it is for every experiment that names an event.
    pub(super) fn is_by_event(&self, experiment_id: &str) -> bool {
        experiment_id.is_empty() && matches!(self, Self::Unit(_))
    }
}

#[derive(Debug)]
pub struct ExperimentCredit {
    pub(super) state: Arc<ExperimentState>,
    pub credit: Credit,
}

impl ExperimentCredit {
    pub(super) fn each(
        state: &Arc<ExperimentState>,
        credits: Vec<Credit>,
    ) -> impl Iterator<Item = Self> {
        credits.into_iter().map(|credit| Self { state: state.clone(), credit })
    }

    /// The ids of the experiment, the variant and the metric.
    pub fn ids(&self) -> (Id, Option<Id>, Option<Id>) {
        let experiment = self.state.experiment();
        let position =
            self.credit.variant.and_then(|variant| experiment.variants.position(variant));
        (
            experiment.id.clone(),
            position.map(|position| experiment.variants[position].id.clone()),
            experiment.metrics.get(self.credit.metric).map(|metric| metric.id.clone()),
        )
    }
}

pub(super) enum ResolvedTarget {
    Decision(Arc<ExperimentState>, Decision),
    Unit(Arc<ExperimentState>, UnitHash),
    /// Every experiment of the unit that names the event.
    Event(Arc<Catalog>, UnitHash),
}

/// A unit's assignments in each of its experiments.
pub(super) struct Enrolments {
    pub found: Vec<(Arc<ExperimentState>, Vec<Assignment>)>,
    /// Why an experiment had to be skipped, if one had. The caller is told of that failure and
    /// retries, and another node can then serve that experiment.
    pub skipped: Option<Error>,
}

impl ResolvedTarget {
    pub fn new(
        engine: &Engine,
        caller: &Caller,
        target: RewardTarget,
        experiment_id: &str,
        event: &str,
    ) -> Result<Self> {
        check_length("event", event, limits::TEXT_BYTES)?;
        let catalog = engine.catalog();
        let resolved = match target {
            RewardTarget::Decision(id) => {
                let decision = catalog.signer.verify(&id)?;
                let state = catalog.find_uid(decision.experiment)?;
                let id = &state.experiment().id;
                require(
                    experiment_id.is_empty() || experiment_id == id.as_str(),
                    "experiment_id",
                    || format!("the decision_id belongs to experiment \"{id}\""),
                )?;
                Self::Decision(state, decision)
            }
            RewardTarget::Unit(id) if experiment_id.is_empty() => {
                require(!event.is_empty(), "event", || {
                    "is required where neither decision_id nor experiment_id says what to credit"
                        .into()
                })?;
                let unit = catalog.signer.unit("unit_id", &id)?;
                Self::Event(catalog, unit)
            }
            RewardTarget::Unit(id) => {
                Self::Unit(catalog.find(experiment_id)?, catalog.signer.unit("unit_id", &id)?)
            }
        };
        if let Some(state) = resolved.state() {
            require_access(caller, &state.experiment(), BrowserAccess::ChooseAndReward)?;
        }
        Ok(resolved)
    }

    /// The one experiment that it names, if it does.
    pub fn state(&self) -> Option<&Arc<ExperimentState>> {
        match self {
            Self::Decision(state, _) | Self::Unit(state, _) => Some(state),
            Self::Event(..) => None,
        }
    }
}

impl Enrolments {
    /// In the experiments that `caller` may reward in.
    pub fn of(
        transaction: &mut Transaction<'_>,
        catalog: &Catalog,
        caller: &Caller,
        unit: UnitHash,
    ) -> Result<Self> {
        let (mut found, mut skipped) = (Vec::new(), None);
        let assignments = attribution::assignments_of(transaction, unit)?;
        for assignments in assignments.chunk_by(|a, b| a.experiment == b.experiment) {
            let state = catalog.find_uid(assignments[0].experiment);
            match state.and_then(|state| state.experiment().require_supported().map(|()| state)) {
                Ok(state)
                    if require_access(
                        caller,
                        &state.experiment(),
                        BrowserAccess::ChooseAndReward,
                    )
                    .is_ok() =>
                {
                    found.push((state, assignments.to_vec()));
                }
                Ok(_) | Err(Error::NotFound(_)) => {}
                Err(error) => skipped = Some(error),
            }
        }

        Ok(Self { found, skipped })
    }
}
