//! One change to an experiment, as its history keeps it.

use super::Experiment;
use crate::base::Timestamp;

#[derive(Clone, Debug, PartialEq)]
pub struct Revision {
    pub time: Timestamp,
    /// Both are empty if the change was made before history was kept.
    pub actor: String,
    pub action: String,
    /// As it was afterwards.
    pub experiment: Experiment,
}

impl Revision {
    /// Retired variants are left out, since there can be a thousand of them in every revision.
    pub fn new(experiment: &Experiment, actor: &str, action: &str, time: Timestamp) -> Self {
        let (variants, splits) = (experiment.variants.only_live(), Vec::new());
        let experiment = Experiment { variants, splits, ..experiment.clone() };
        Self { time, actor: actor.into(), action: action.into(), experiment }
    }

    pub fn unrecorded(experiment: &Experiment) -> Self {
        Self::new(experiment, "", "", experiment.lifecycle.created)
    }
}
