//! Adding imported counts once, however often the import is sent.

use super::AttributionStore;
use crate::base::{Error, Result, Shard, Uid};
use crate::counts::{Count, Period, Tally};

pub struct Import {
    pub id: String,
    /// It stands for the rows that the counts came from.
    pub digest: [u8; 32],
    pub counts: Vec<Count>,
    /// Whether counts with a time take the place of those that were imported for the same visitors.
    pub replaces: bool,
    pub is_dry_run: bool,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Imported {
    /// Its id had been used, so nothing was added.
    pub is_repeat: bool,
    /// The goal's earlier counts that it took the place of.
    pub replaced: Tally,
}

pub fn import(
    store: &mut impl AttributionStore,
    experiment: Uid,
    import: &Import,
) -> Result<Imported> {
    match store.import(experiment, &import.id)? {
        Some(known) if known == import.digest => {
            return Ok(Imported { is_repeat: true, ..Imported::default() });
        }
        Some(_) => {
            return Err(Error::AlreadyExists(
                "this import_id was used for other rows; give these a new one".into(),
            ));
        }
        None => {}
    }
    let (mut dated, undated): (Vec<&Count>, Vec<&Count>) =
        import.counts.iter().partition(|count| count.period != Period::UNDATED);
    dated.sort_by_key(|count| (count.period, count.metric.0, count.segment.as_bytes()));
    let (mut changes, mut records, mut replaced) =
        (Vec::from_iter(undated.into_iter().cloned()), Vec::new(), Tally::default());
    for counts in
        dated.chunk_by(|a, b| (a.period, a.metric, &a.segment) == (b.period, b.metric, &b.segment))
    {
        let mut known = store.imported(experiment, counts[0])?;
        let mut is_old = vec![import.replaces; known.len()];
        for &count in counts {
            let same = known.iter().position(|old| {
                (old.variant, old.candidates, old.slot)
                    == (count.variant, count.candidates, count.slot)
            });
            let mut change = count.clone();
            match same {
                Some(index) if is_old.get_mut(index).is_some_and(std::mem::take) => {
                    let old = std::mem::replace(&mut known[index].tally, count.tally);
                    (change.tally, change.withdrawn) = count.tally.since(old);
                    replaced += if count.metric == crate::base::MetricNo::GOAL {
                        old
                    } else {
                        Tally::default()
                    };
                }
                Some(index) => known[index].tally += count.tally,
                None if count.tally.exposures > 0 => known.push(Count {
                    variant: count.variant,
                    candidates: count.candidates,
                    slot: count.slot,
                    tally: count.tally,
                    ..Count::default()
                }),
                None => {}
            }
            changes.push(change);
        }
        records.push((counts[0], known));
    }
    if !import.is_dry_run {
        store.put_import(experiment, &import.id, import.digest)?;
        records
            .into_iter()
            .try_for_each(|(like, counts)| store.put_imported(experiment, like, counts))?;
        changes.retain(|change| (change.tally, change.withdrawn) != Default::default());
        changes.into_iter().for_each(|change| store.count(Shard::CATALOG, experiment, change));
    }
    Ok(Imported { is_repeat: false, replaced })
}
