//! Keeping the slices of a layer apart.

use std::collections::{BTreeMap, BTreeSet};

use crate::base::{Caller, Error, Result, Timestamp, limits};
use crate::experiment::{Experiment, Layer};
use crate::store::Transaction;
use crate::store::schema::keys;

/// Enters `experiments` in their layers' lists, unless a slice overlaps that of another unfinished one.
/// Two claims at once conflict over a list, so they cannot both succeed.
pub fn claim_slices<'a>(
    transaction: &mut Transaction<'_>,
    caller: &Caller,
    experiments: impl IntoIterator<Item = &'a Experiment>,
    now: Timestamp,
) -> Result<()> {
    let slice = |experiment: &Experiment| {
        experiment.settings.layer.clone().filter(|_| !experiment.has_finished(now))
    };
    let mut claims = BTreeMap::<String, Vec<(String, Layer)>>::new();
    for experiment in experiments {
        if let Some(layer) = slice(experiment) {
            claims
                .entry(layer.name.to_string())
                .or_default()
                .push((experiment.id.to_string(), layer));
        }
    }
    for (name, mut members) in claims {
        let claiming: BTreeSet<String> = members.iter().map(|(id, _)| id.clone()).collect();
        let listed = transaction.get(&keys::layer(&name))?.unwrap_or_default();
        for id in listed.split_whitespace().filter(|&id| !claiming.contains(id)) {
            let layer = transaction.get(&keys::definition(id))?.as_ref().and_then(slice);
            members.extend(
                layer.filter(|layer| layer.name.as_str() == name).map(|layer| (id.into(), layer)),
            );
        }
        members.sort_by(|a, b| a.1.start.total_cmp(&b.1.start));
        if let Some(pair) = members.windows(2).find(|pair| pair[0].1.overlaps(&pair[1].1)) {
            let own = usize::from(claiming.contains(&pair[1].0));
            let ((id, _), (other, Layer { start, end, .. })) = (&pair[own], &pair[1 - own]);
            let other = if caller.reaches(other) {
                format!("\"{other}\"")
            } else {
                "another experiment".into()
            };
            return Err(Error::Precondition(format!(
                "experiment \"{id}\": its slice of layer \"{name}\" overlaps that of {other}, which is {start} to {end}"
            )));
        } else if members.len() > limits::LAYER_MEMBERS {
            return Err(Error::Exhausted(format!(
                "the limit is {} unfinished experiments in a layer",
                limits::LAYER_MEMBERS
            )));
        }
        let ids: Vec<String> = members.into_iter().map(|(id, _)| id).collect();
        transaction.put(keys::layer(&name), &ids.join(" "))?;
    }
    Ok(())
}
