//! Variants that join by being offered as candidates, and leave by not being offered.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Variant, VariantDraft, Variants};
use crate::base::{Id, Span, Timestamp, VariantNo, limits};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct OpenVariants {
    pub idle_ttl: Span,
}

impl Default for OpenVariants {
    fn default() -> Self {
        Self { idle_ttl: Span::days(1) }
    }
}

/// What some candidates call for. Each is more than the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum OfferNeed {
    Nothing,
    /// The time of their last offer is to be written down.
    Noting,
    Joining,
}

impl OpenVariants {
    /// An offer is written down no more often than this, so a variant may stay that much longer than `idle_ttl`.
    fn resolution(self) -> Span {
        Span(self.idle_ttl.0 / 10)
    }

    fn leaves(self, variant: &Variant) -> Option<Timestamp> {
        Some(variant.offered? + self.idle_ttl + self.resolution())
    }

    /// When the next variant will have been idle for too long. The control never leaves.
    pub fn next_leaving(self, variants: &Variants) -> Option<Timestamp> {
        variants.live()[1..].iter().filter_map(|&k| self.leaves(&variants[k])).min()
    }

    pub fn need(self, variants: &Variants, id: &str, may_join: bool, now: Timestamp) -> OfferNeed {
        match variants.position_of(id).map(|k| &variants[k]) {
            Some(known)
                if known.is_live()
                    && known.offered.is_some_and(|time| time + self.resolution() < now) =>
            {
                OfferNeed::Noting
            }
            Some(known) if !known.is_idle => OfferNeed::Nothing,
            _ if may_join && Id::check("id", id).is_ok() => OfferNeed::Joining,
            _ => OfferNeed::Nothing,
        }
    }

    /// Whether one more could join: below the limit, or in place of one that is not among those `offered`.
    pub(super) fn has_room(variants: &Variants, offered: &[String]) -> bool {
        variants.live().len() < limits::LIVE_VARIANTS || {
            let offered: HashSet<&str> = offered.iter().map(String::as_str).collect();
            variants.live()[1..].iter().any(|&k| {
                variants[k].offered.is_some() && !offered.contains(variants[k].id.as_str())
            })
        }
    }

    /// `variants` once `offered` have been offered, and the idle ones have left. Past the limit on live
    /// variants, those that have been idle longest make room.
    pub(super) fn revised(
        self,
        variants: &Variants,
        offered: &[String],
        may_join: bool,
        now: Timestamp,
    ) -> Variants {
        let (mut list, mut made) = (variants.to_vec(), variants.made());
        let mut joining = indexmap::IndexSet::new();
        for id in offered {
            match (self.need(variants, id, may_join, now), variants.position_of(id)) {
                (OfferNeed::Joining, _) => joining.extend(Id::parse("id", id)),
                (_, Some(k)) if list[k].is_live() => {
                    list[k].offered = list[k].offered.map(|time| time.max(now))
                }
                _ => {}
            }
        }
        let mut idle: Vec<usize> = variants.live()[1..]
            .iter()
            .copied()
            .filter(|&k| list[k].offered.is_some_and(|time| time < now))
            .collect();
        idle.sort_by_key(|&k| list[k].offered);
        let expired = idle.partition_point(|&k| self.leaves(&list[k]) <= Some(now));
        idle.truncate(
            expired
                .max((variants.live().len() + joining.len()).saturating_sub(limits::LIVE_VARIANTS)),
        );
        idle.iter().for_each(|&k| (list[k].retired, list[k].is_idle) = (Some(now), true));

        joining.truncate(limits::LIVE_VARIANTS.saturating_sub(variants.live().len() - idle.len()));
        let mut returned = Vec::new();
        for id in joining {
            let known = variants
                .position_of(id.as_str())
                .inspect(|&k| returned.push(k))
                .map(|k| list[k].clone());
            let variant = known.unwrap_or_else(|| {
                made += 1;
                Variant::new(VariantNo(made - 1), id, Some(now))
            });
            let draft = VariantDraft { retired: false, ..variant.draft() };
            list.push(Variant { offered: Some(now), ..variant.revised(draft, false, false, now) });
        }
        let kept = list.into_iter().enumerate().filter(|(k, _)| !returned.contains(k));
        Variants::new(kept.map(|(_, variant)| variant).collect(), made).within_limits()
    }
}
