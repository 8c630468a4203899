//! Which changes to a definition would alter the meaning of its evidence, or of what it serves.

use std::collections::HashSet;

use super::{Draft, Metric, Metrics, Mode, Settings, Variant, VariantDraft};
use crate::base::{MetricSet, Timestamp, VariantNo};

const START_ANEW: &str = "create an experiment with a new id, or delete this one first";

/// What an experiment has gathered.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// The variants that have been shown.
    pub exposed: HashSet<VariantNo>,
    /// The metrics that have counts.
    pub measured: MetricSet,
    /// Whether the caller vouches that it still holds for changed payloads.
    pub is_kept: bool,
}

/// An experiment, as far as these rules need it.
pub(super) struct Current<'a> {
    pub settings: &'a Settings,
    pub metrics: &'a Metrics,
    pub control: &'a Variant,
    pub winner: Option<&'a Variant>,
    pub is_finished: bool,
    pub was_reopened: bool,
    pub now: Timestamp,
    pub was_ab_test: bool,
    pub evidence: &'a Evidence,
}

/// Each returns what is wrong and what to do instead, if anything.
impl Current<'_> {
    pub fn objection_to(&self, draft: &Draft) -> Option<String> {
        let (old, new, has_evidence) =
            (self.settings, &draft.settings, !self.evidence.exposed.is_empty());
        let is_retired =
            |known: &Variant| !draft.variants.iter().any(|v| v.id == known.id && !v.retired);
        let is_guarded = old.mode == Mode::AbTest || old.control.is_some() || old.holdout.is_some();
        Some(if has_evidence && old.goal != new.goal {
            format!("its evidence was gathered for another goal; {START_ANEW}")
        } else if let Some(metric) = new.metrics.iter().find(|metric| self.is_redefined(metric)) {
            format!(
                "the evidence of metric \"{}\" was gathered for another event, kind or max_value; give it a new id",
                metric.id
            )
        } else if has_evidence && !self.was_ab_test && new.mode == Mode::AbTest {
            format!("a bandit's uneven evidence cannot change mode to an A/B test; {START_ANEW}")
        } else if has_evidence && old.sticky_per_segment != new.sticky_per_segment {
            format!("changing sticky_per_segment would count its units again; {START_ANEW}")
        } else if self.is_finished
            && (old.start_time, old.end_time) != (new.start_time, new.end_time)
        {
            "it has finished, so start_time and end_time are fixed; reopen it first".into()
        } else if self.was_reopened
            && old.end_time != new.end_time
            && new.end_time.is_some_and(|end| end <= self.now)
        {
            "it was reopened, and this end_time has passed; leave it out, or set a later one".into()
        } else if let Some(winner) = self.winner.filter(|winner| is_retired(winner)) {
            format!(
                "its winner \"{}\" cannot be retired; conclude it on another variant first",
                winner.id
            )
        } else if is_guarded
            && is_retired(self.control)
            && new.control.as_ref().is_none_or(|id| *id == self.control.id)
        {
            format!(
                "\"{}\" is its control and cannot be retired; set control to another variant first",
                self.control.id
            )
        } else {
            return None;
        })
    }

    fn is_redefined(&self, new: &Metric) -> bool {
        let number = self
            .metrics
            .number_of(new.id.as_str())
            .filter(|&number| self.evidence.measured.contains(number));
        number
            .map(|number| &self.metrics[number])
            .is_some_and(|old| (old.event(), old.max_value) != (new.event(), new.max_value))
    }

    /// `known` is the variant of the same id, if there is one.
    pub fn objection_to_variant(
        &self,
        variant: &VariantDraft,
        known: Option<&Variant>,
    ) -> Option<String> {
        let id = &variant.id;
        let Some(known) = known else {
            return self
                .is_finished
                .then(|| format!("it has finished, so \"{id}\" cannot join; reopen it first"));
        };
        if let Some(metric) = known.stopped_by.as_ref().filter(|_| !variant.retired) {
            return Some(format!(
                "the guardrail on \"{metric}\" has stopped variant \"{id}\"; leave it out, or bring it back with restore-variant"
            ));
        } else if variant.retired
            && !known.is_live()
            && variant.payload.is_some()
            && !known.has_had(variant.payload.as_deref())
        {
            return Some(format!(
                "variant \"{id}\" is retired; list it as live to change its payload"
            ));
        }
        let has_evidence = !self.evidence.is_kept && self.evidence.exposed.contains(&known.number);
        (has_evidence && !variant.retired && !known.has_had(variant.payload.as_deref())).then(|| {
            format!(
                "variant \"{id}\" has evidence for another payload; add it under a new id, or for a \
                 mere correction set keep_evidence (--keep-evidence)"
            )
        })
    }
}
