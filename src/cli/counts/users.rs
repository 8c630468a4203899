//! Adding up a file that has a row for each user, so that each counts once.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::base::{Span, Timestamp};
use crate::counts::{ImportRow, RowIdentity, Tally};
use crate::figures::counted;

#[derive(Default)]
pub struct Users {
    /// The rows that they add up to, with empty tallies.
    groups: Vec<ImportRow>,
    identities: IndexSet<RowIdentity, FxBuildHasher>,
    users: Vec<User>,
    /// By id and metric.
    indexes: FxHashMap<(String, String), usize>,
    /// Each user's orders, by their time and value. One that comes again is the same order.
    orders: FxHashSet<(usize, Option<Timestamp>, u64)>,
}

struct User {
    /// That of their earliest row.
    group: usize,
    /// What their orders are worth, if they have any.
    value: Option<f64>,
    max_value: Option<f64>,
    is_repeated: bool,
    is_in_several_variants: bool,
}

impl Users {
    /// Rows without an `id` are each a user. They are grouped by day.
    pub fn add(&mut self, id: &str, row: ImportRow, order: Option<f64>, max_value: Option<f64>) {
        let (time, day) = (row.time, Span::days(1).0);
        let row =
            ImportRow { time: time.map(|time| Timestamp(time.0 - time.0.rem_euclid(day))), ..row };
        let index = match id {
            "" => self.users.len(),
            _ => {
                *self.indexes.entry((id.into(), row.metric_id.clone())).or_insert(self.users.len())
            }
        };
        let (group, is_new) = self.identities.insert_full(row.identity());
        self.groups.extend(is_new.then_some(row));
        match self.users.get_mut(index) {
            None => self.users.push(User {
                group,
                value: None,
                max_value,
                is_repeated: false,
                is_in_several_variants: false,
            }),
            Some(user) => {
                let (old, new) = (&self.groups[user.group], &self.groups[group]);
                user.is_in_several_variants |= old.variant_id != new.variant_id;
                (user.is_repeated, user.group) =
                    (true, if new.time < old.time { group } else { user.group });
            }
        }
        if let Some(value) =
            order.filter(|value| self.orders.insert((index, time, value.to_bits())))
        {
            *self.users[index].value.get_or_insert(0.0) += value;
        }
    }

    pub fn summary(&self) -> String {
        let count = |is_so: fn(&User) -> bool| {
            counted(self.users.iter().filter(|user| is_so(user)).count() as u64, "user")
        };
        format!(
            "Counted {}, of whom {} came more than once. Left out {} seen in more than one variant.",
            count(|user| !user.is_in_several_variants),
            crate::figures::count(
                self.users
                    .iter()
                    .filter(|user| user.is_repeated && !user.is_in_several_variants)
                    .count() as u64
            ),
            count(|user| user.is_in_several_variants),
        )
    }

    pub fn largest_value(&self) -> f64 {
        self.users.iter().filter_map(|user| user.value).fold(1e-9, f64::max)
    }

    pub fn into_rows(mut self) -> Vec<ImportRow> {
        for User { group, value, max_value, .. } in
            self.users.into_iter().filter(|user| !user.is_in_several_variants)
        {
            let worth = value.zip(max_value).map_or(0.0, |(value, max)| value.min(max));
            self.groups[group].tally += Tally {
                value: worth,
                value_square: worth * worth,
                ..Tally::of(value.is_some().into(), 1)
            };
        }
        self.groups.retain(|row| row.tally.exposures > 0);
        // The order of the users must not decide which variant is the control.
        self.groups.sort_by(|a, b| (a.time, &a.variant_id).cmp(&(b.time, &b.variant_id)));
        self.groups
    }
}
