//! Which experiments name each event, in their goal or in a metric.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{Caller, Id};
use crate::experiment::Experiment;

#[derive(Debug, Default)]
pub struct EventIndex {
    by_event: BTreeMap<String, BTreeSet<Id>>,
    by_experiment: BTreeMap<Id, Vec<String>>,
}

impl EventIndex {
    pub(super) fn insert(&mut self, experiment: &Experiment) {
        self.remove(&experiment.id);
        for event in experiment.events() {
            self.by_event.entry(event.into()).or_default().insert(experiment.id.clone());
            self.by_experiment.entry(experiment.id.clone()).or_default().push(event.into());
        }
    }

    pub(super) fn remove(&mut self, id: &Id) {
        for event in self.by_experiment.remove(id).unwrap_or_default() {
            if self.by_event.get_mut(&event).is_some_and(|ids| ids.remove(id) && ids.is_empty()) {
                self.by_event.remove(&event);
            }
        }
    }

    pub fn is_named(&self, event: &str) -> bool {
        self.by_event.contains_key(event)
    }

    /// The events of the experiments that `caller` reaches.
    pub fn reached_by<'a>(&'a self, caller: &'a Caller) -> impl Iterator<Item = &'a str> + Clone {
        let reached = self
            .by_event
            .iter()
            .filter(|(_, ids)| ids.iter().any(|id| caller.reaches(id.as_str())));
        reached.map(|(event, _)| event.as_str())
    }
}
