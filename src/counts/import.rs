//! Counts that were gathered elsewhere.

use super::{Count, Period, Tally};
use crate::base::{Error, MetricNo, Result, Segment, Span, Timestamp, require};
use crate::experiment::{CandidateSet, Experiment};

#[derive(Clone, Debug, PartialEq)]
pub struct ImportRow {
    pub variant_id: String,
    /// Empty for the goal.
    pub metric_id: String,
    pub segment: Segment,
    pub time: Option<Timestamp>,
    pub candidates: CandidateSet,
    pub slot: u8,
    pub tally: Tally,
}

/// Rows that have the same are about the same visitors.
pub type RowIdentity = (String, String, Segment, Option<Timestamp>, CandidateSet, u8);

impl ImportRow {
    /// Of the goal, without a time or a segment.
    pub fn of(variant_id: &str, tally: Tally) -> Self {
        let (metric_id, segment, time, slot) = Default::default();
        Self {
            variant_id: variant_id.into(),
            metric_id,
            segment,
            time,
            candidates: CandidateSet::ALL,
            slot,
            tally,
        }
    }

    pub fn identity(&self) -> RowIdentity {
        (
            self.variant_id.clone(),
            self.metric_id.clone(),
            self.segment.clone(),
            self.time,
            self.candidates,
            self.slot,
        )
    }
    /// The counts that `rows` add, oldest first, or the first row's error.
    pub fn counts(rows: &[Self], experiment: &Experiment, now: Timestamp) -> Result<Vec<Count>> {
        let mut counts = Vec::with_capacity(rows.len());
        for (i, row) in rows.iter().enumerate() {
            let count =
                row.count(experiment, now).map_err(|e| e.within(format_args!("rows[{i}]")))?;
            counts.push(count);
        }
        counts.sort_by_key(|count| count.period);
        Ok(counts)
    }

    pub fn metric(&self, experiment: &Experiment) -> Result<MetricNo> {
        let (id, metric) = (&experiment.id, &self.metric_id);
        let found = if metric.is_empty() {
            Some(MetricNo::GOAL)
        } else {
            experiment.metrics.number_of(metric)
        };
        found.ok_or_else(|| {
            Error::invalid("metric_id", format!("experiment \"{id}\" has no metric {metric:.128?}"))
        })
    }

    pub fn count(&self, experiment: &Experiment, now: Timestamp) -> Result<Count> {
        let variant =
            experiment.variants[experiment.refer_to("variant_id", &self.variant_id)?].number;
        let metric = self.metric(experiment)?;
        self.tally.validate(experiment.max_value(metric))?;
        // A day's counts are often dated by a midnight in a zone ahead of ours.
        let latest = now + Span::hours(24);
        require(self.time.is_none_or(|time| time <= latest), "time", || "is in the future".into())?;
        Ok(Count {
            period: self.time.unwrap_or(Period::UNDATED),
            time: self.time.unwrap_or(now).min(now),
            candidates: self.candidates,
            variant,
            segment: self.segment.clone(),
            tally: self.tally,
            slot: self.slot,
            metric,
            ..Count::default()
        })
    }
}
