//! Keeping the slices of a layer apart.

use crate::base::{Error, Result, Timestamp, limits};
use crate::experiment::Experiment;
use crate::store::Transaction;
use crate::store::schema::keys;

/// Enters `experiment` in its layer's list, unless its slice overlaps that of another unfinished one.
/// Two claims at once conflict over that list, so they cannot both succeed.
pub fn claim_slice(
    transaction: &mut Transaction<'_>,
    experiment: &Experiment,
    now: Timestamp,
) -> Result<()> {
    let Some(layer) = experiment.settings.layer.as_ref().filter(|_| !experiment.has_finished(now))
    else {
        return Ok(());
    };
    let (id, key) = (experiment.id.as_str(), keys::layer(layer.name.as_str()));
    let (listed, mut members) = (transaction.get(&key)?.unwrap_or_default(), vec![id]);
    for other_id in listed.split_whitespace().filter(|&other| other != id) {
        let other =
            transaction.get(&keys::definition(other_id))?.filter(|other| !other.has_finished(now));
        let Some(slice) =
            other.and_then(|other| other.settings.layer).filter(|slice| slice.name == layer.name)
        else {
            continue;
        };
        if slice.overlaps(layer) {
            return Err(Error::Precondition(format!(
                "experiment \"{id}\": its slice of layer \"{}\" overlaps that of \"{other_id}\", which is {} to {}",
                layer.name, slice.start, slice.end
            )));
        }
        members.push(other_id);
    }
    if members.len() > limits::LAYER_MEMBERS {
        return Err(Error::Exhausted(format!(
            "the limit is {} unfinished experiments in a layer",
            limits::LAYER_MEMBERS
        )));
    }
    transaction.put(key, &members.join(" "))
}
