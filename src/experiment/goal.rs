//! What an experiment tries to improve.

use serde::{Deserialize, Serialize};

use crate::base::{Result, check_length, limits, require};
use crate::stats::Direction;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum GoalKind {
    #[default]
    Conversion,
    Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Goal {
    /// Empty if the goal has no name.
    pub event: String,
    pub kind: GoalKind,
    pub minimize: bool,
    /// Set exactly when the kind is `Value`.
    pub max_value: Option<f64>,
}

impl Goal {
    pub fn direction(&self) -> Direction {
        if self.minimize { Direction::Minimize } else { Direction::Maximize }
    }

    pub(super) fn validate(&self) -> Result<()> {
        check_length("event", &self.event, limits::TEXT_BYTES)?;
        let field = "max_value";
        match (self.kind, self.max_value) {
            (GoalKind::Conversion, max) => require(max.is_none(), field, || {
                "applies only to the value kind; set kind too".into()
            }),
            (GoalKind::Value, None) => require(false, field, || {
                "is required for the value kind: it is the most that one visitor can count for"
                    .into()
            }),
            (GoalKind::Value, Some(max)) => require((1e-9..=1e15).contains(&max), field, || {
                format!("must be a positive number up to 1e15, not {max}")
            }),
        }
    }
}
