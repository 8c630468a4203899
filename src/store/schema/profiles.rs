//! The part of a checkpoint that holds the counts by attributes.

use super::checkpoint_columns::{read_tallies, require_equal, write_tallies};
use super::format::unreadable;
use super::v2;
use crate::base::Result;
use crate::counts::profiles::{BRANCH, COLUMNS, Cells, Dictionary, Profiles};

pub(super) fn write(profiles: &Profiles) -> v2::Profiles {
    let column = |(name, values): &(Vec<u8>, indexmap::IndexSet<Vec<u8>, _>)| v2::ProfileColumn {
        name: name.clone(),
        values: values.iter().cloned().collect(),
    };
    let period = |(&number, cells): (&u32, &Cells)| v2::ProfilePeriod {
        number,
        profiles: cells.keys().flat_map(|key| key.0).collect(),
        tallies: Some(write_tallies(cells.iter().map(|(key, tally)| (key.1, *tally)))),
        exposures: profiles.exposures_in(number),
    };
    v2::Profiles {
        columns: profiles.dictionary.0.iter().map(column).collect(),
        periods: profiles.periods.iter().map(period).collect(),
    }
}

pub(super) fn read(stored: v2::Profiles) -> Result<Profiles> {
    let dictionary = Dictionary(
        stored
            .columns
            .into_iter()
            .map(|column| (column.name, column.values.into_iter().collect()))
            .collect(),
    );
    require_equal(&[dictionary.0.len(), BRANCH + 1])?;
    let mut profiles = Profiles { dictionary, ..Profiles::default() };
    for v2::ProfilePeriod { number, profiles: keys, tallies, exposures } in stored.periods {
        let (keys, tallies) =
            (keys.as_chunks::<COLUMNS>().0, read_tallies(tallies.unwrap_or_default())?);
        require_equal(&[keys.len(), tallies.len()])?;
        if keys.iter().any(|key| profiles.dictionary.known(key) != *key) {
            return Err(unreadable("it has a value that its dictionary lacks"));
        }
        profiles.periods.insert(
            number,
            keys.iter()
                .zip(tallies)
                .map(|(&key, (variant, tally))| ((key, variant), tally))
                .collect(),
        );
        profiles.exposures.insert(number, exposures);
    }
    Ok(profiles)
}
