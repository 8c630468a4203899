//! Messages to domain types and back.

mod decision;
mod event;
mod experiment;
mod key;
mod report;
mod values;

pub use decision::{choice_request, rank_request};
pub use event::{show_assignment, show_event};
pub use experiment::show_experiment;
pub use report::segment_order;
pub use values::to_json;

use crate::base::{Error, Result};

/// Converts the items of the repeated `field`. An error names the item.
pub fn each_of<A, B: TryFrom<A, Error = Error>>(field: &str, items: Vec<A>) -> Result<Vec<B>> {
    let convert = |(i, item)| B::try_from(item).map_err(|e| e.within(format_args!("{field}[{i}]")));
    items.into_iter().enumerate().map(convert).collect()
}

fn known<E: TryFrom<i32>>(field: &str, number: i32) -> Result<E> {
    E::try_from(number)
        .map_err(|_| Error::invalid(field, format!("has no value numbered {number}")))
}
