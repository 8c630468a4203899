//! Counts that were gathered elsewhere.

use super::{Count, Experiment, Period, Result, Segment, Span, Tally, Timestamp, limits, require};

#[derive(Clone, Debug, PartialEq, serde::Serialize)]
pub struct ImportRow {
    pub variant_id: String,
    pub segment: Segment,
    pub time: Option<Timestamp>,
    pub tally: Tally,
}

impl Tally {
    /// Checks that some set of visitors could have given these counts.
    pub fn validate(self, max_value: Option<f64>) -> Result<()> {
        let Self { exposures, conversions, value, value_square } = self;
        require(exposures <= limits::IMPORTED_COUNT, "exposure_count", || {
            format!("{exposures} is above the limit of 1e12")
        })?;
        require(conversions <= exposures, "conversion_count", || {
            format!("{conversions} conversions are more than the {exposures} exposures")
        })?;
        let Some(max) = max_value else {
            return require(value == 0.0 && value_square == 0.0, "value_sum", || {
                "applies only to an experiment with a value goal".into()
            });
        };
        // Sums that passed through a spreadsheet have lost their last digits.
        let (count, slack) = (conversions as f64, 1.0 + 1e-4);
        require(value >= 0.0 && value <= count * max * slack, "value_sum", || {
            format!("{value} cannot come from {conversions} conversions worth 0 to {max} each")
        })?;
        let possible =
            value * value <= value_square * count * slack && value_square <= value * max * slack;
        require(possible && value_square >= 0.0, "value_square_sum", || {
            format!(
                "{value_square} cannot be the sum of the squares of {conversions} values that add up to {value}"
            )
        })
    }
}

impl Experiment {
    /// The counts that `rows` add, oldest first, or the first row's error.
    pub fn import(&self, rows: &[ImportRow], now: Timestamp) -> Result<Vec<Count>> {
        let mut counts = Vec::with_capacity(rows.len());
        for (i, row) in rows.iter().enumerate() {
            let count =
                self.import_row(row, now).map_err(|e| e.within(format_args!("rows[{i}]")))?;
            counts.extend((count.tally.exposures > 0).then_some(count));
        }
        counts.sort_by_key(|count| count.period);
        Ok(counts)
    }

    pub fn import_row(&self, row: &ImportRow, now: Timestamp) -> Result<Count> {
        let variant = self.variants[self.refer_to("variant_id", &row.variant_id)?].number;
        row.tally.validate(self.settings.goal.max_value)?;
        // A day's counts are often dated by a midnight in a zone ahead of ours.
        let latest = now + Span::hours(24);
        require(row.time.is_none_or(|time| time <= latest), "time", || "is in the future".into())?;
        Ok(Count {
            period: row.time.unwrap_or(Period::UNDATED),
            time: row.time.unwrap_or(now).min(now),
            variant,
            segment: row.segment.clone(),
            tally: row.tally,
        })
    }
}
