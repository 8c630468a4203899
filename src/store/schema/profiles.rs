//! The part of a checkpoint that holds the counts by attributes.

use super::checkpoint_columns::{read_tallies, require_equal, write_tallies};
use super::format::unreadable;
use super::v2;
use crate::base::{AttributeNo, Result};
use crate::counts::profiles::{BRANCH, COLUMNS, Cells, Column, Dictionary, Profiles};

pub(super) fn write(profiles: &Profiles) -> v2::Profiles {
    let column = |column: &Column| v2::ProfileColumn {
        attribute: column.attribute.map(|number| number.0.into()),
        values: column.values.iter().map(|value| value.to_vec()).collect(),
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
    let column = |v2::ProfileColumn { attribute, values }| {
        let number = attribute.map(u8::try_from).transpose().map_err(unreadable)?;
        Ok(Column {
            attribute: number.map(AttributeNo),
            values: values.into_iter().map(Into::into).collect(),
        })
    };
    let dictionary = Dictionary(stored.columns.into_iter().map(column).collect::<Result<_>>()?);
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
