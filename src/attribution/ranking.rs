//! Filling several slots at once, each with an impression of its own.

use rand::rngs::SmallRng;

use super::assign::Placement;
use super::expose::count_exposure;
use super::roots::root_of;
use super::{
    AssignmentContext, AssignmentKey, AttributionStore, Decision, Draw, Experiments, Ranking,
    Shown, Unit, Visitor,
};
use crate::base::{Result, Shard, Span};
use crate::experiment::{Candidates, Group, Reason, Sample, Visit};

/// A unit that asks again within this time gets the same order, and is not counted again.
const STICKY_FOR: Span = Span::seconds(300);

/// The slots of a page.
#[derive(Clone, Copy, Debug)]
pub struct Slots {
    pub count: usize,
    /// How many at the top are counted at once. The exposures of the others are deferred.
    pub visible: usize,
}

/// Orders this many of the variants at these positions.
pub trait RankPolicy: FnOnce(&[usize], usize, &mut SmallRng) -> Vec<Sample> {}

impl<F: FnOnce(&[usize], usize, &mut SmallRng) -> Vec<Sample>> RankPolicy for F {}

#[derive(Clone, Copy)]
pub struct Page<'a> {
    pub context: AssignmentContext<'a>,
    pub visit: &'a Visit,
    pub slots: Slots,
}

impl Page<'_> {
    /// The order for a visitor who is not drawn for.
    pub fn uncounted(self, first: usize, reason: Reason) -> Vec<Draw> {
        let order = self.visit.own_order(self.context.experiment, first).take(self.slots.count);
        order.map(|position| Draw::uncounted(position, reason)).collect()
    }

    /// Fills the slots that have no `kept` item. The impressions will belong to `shard`.
    pub fn draw(
        self,
        candidates: &Candidates<'_>,
        mut kept: Vec<Option<Draw>>,
        (visitor, shard): (&Visitor, Shard),
        rng: &mut SmallRng,
        policy: impl RankPolicy,
    ) -> Vec<Draw> {
        let (Self { context, visit, slots }, experiment) = (self, self.context.experiment);
        let (group, (first, undrawn)) = visitor.place(experiment, candidates, rng);
        let Some(group) =
            group.or(kept.iter().flatten().find_map(|item| Some(item.impression.as_ref()?.group)))
        else {
            return self.uncounted(first, undrawn);
        };
        kept.resize_with(slots.count.min(candidates.positions().len()), || None);
        let is_free =
            |position: &usize| kept.iter().flatten().all(|item| item.position != *position);
        let vacant = kept.iter().filter(|item| item.is_none()).count();
        let (samples, reason) = match group.counts_for_variant() {
            true => (
                policy(
                    &{
                        let mut free = candidates.positions().to_vec();
                        free.retain(is_free);
                        free
                    },
                    vacant,
                    rng,
                ),
                Reason::Sampled,
            ),
            false => (
                visit.own_order(experiment, first).filter(is_free).map(Sample::undrawn).collect(),
                undrawn,
            ),
        };
        let (mut samples, set, lifetime) = (
            samples.into_iter(),
            candidates.set(experiment),
            Some(experiment.settings.conversion_window),
        );
        let fill = |(item, slot): (Option<Draw>, u8)| {
            item.or_else(|| {
                let placement = Placement {
                    group,
                    set,
                    slot,
                    shard,
                    is_deferred: usize::from(slot) > slots.visible,
                    lifetime,
                };
                Some(Draw::placed(
                    context,
                    visit,
                    visitor,
                    placement,
                    (samples.next()?, reason),
                    rng,
                ))
            })
        };
        kept.into_iter().zip(1..).map_while(fill).collect()
    }

    /// Gives a unit the order that it has just had, as far as that is still on offer, and stores the result.
    pub fn rank(
        self,
        store: &mut impl AttributionStore,
        unit: Unit<'_>,
        experiments: Experiments<'_>,
        rng: &mut SmallRng,
        policy: impl RankPolicy,
    ) -> Result<Vec<Draw>> {
        let (AssignmentContext { experiment, now, .. }, root) =
            (self.context, root_of(store, unit.hash)?.0);
        experiment.require_supported()?;
        let (candidates, key) = (
            Candidates::of(experiment, &self.visit.candidates)?,
            AssignmentKey::of_ranking(root, experiment, &self.visit.segment),
        );
        let old = store.ranking(key)?.filter(|old| now < old.time + STICKY_FOR);
        let mut shown = old.iter().flat_map(|old| &old.items);
        let in_place = shown.by_ref().take(self.slots.count.min(candidates.positions().len()));
        let mut kept = in_place
            .map(|item| self.keep(store, &candidates, item, unit.id))
            .collect::<Result<Vec<_>>>()?;
        // On a page that has grown shorter, the items past its end move into the gaps, and so count no second time.
        for gap in &mut kept {
            while gap.is_none()
                && let Some(item) = shown.next()
            {
                *gap = self.keep(store, &candidates, item, unit.id)?;
            }
        }
        let is_new: Vec<bool> = kept.iter().map(Option::is_none).collect();
        let visitor = Visitor::of(store, self.context, root, None, experiments)?;
        let draws = self.draw(&candidates, kept, (&visitor, root.shard()), rng, policy);

        let mut has_changed = false;
        for (_, draw) in draws
            .iter()
            .enumerate()
            .filter(|(index, _)| is_new.get(*index).is_none_or(|&is_new| is_new))
        {
            let Some(impression) = &draw.impression else { continue };
            has_changed = true;
            if let Some(exposure) = impression.immediate_exposure() {
                Shown {
                    experiment,
                    variant: experiment.variants[draw.position].number,
                    impression,
                }
                .count_exposure(store, exposure, unit.id)?;
            }
        }
        if has_changed {
            let (settings, time) = (&experiment.settings, old.map_or(now, |old| old.time));
            let lasts = settings
                .event_retention
                .map_or(STICKY_FOR, |_| Span(2 * settings.conversion_window.0).max(STICKY_FOR));
            let unit_id = settings.event_retention.map_or("", |_| unit.id).into();
            let items = draws.iter().map(|draw| draw.decision(experiment)).collect();
            store.put_ranking(
                key,
                &Ranking { experiment: experiment.uid, time, expires: now + lasts, items, unit_id },
            );
        }
        Ok(draws)
    }

    /// The item as it stays in its slot, unless it must go.
    fn keep(
        self,
        store: &mut impl AttributionStore,
        candidates: &Candidates<'_>,
        item: &Decision,
        unit_id: &str,
    ) -> Result<Option<Draw>> {
        let experiment = self.context.experiment;
        let position = experiment
            .variants
            .position(item.variant)
            .filter(|&position| candidates.includes(position));
        let Some((position, impression)) = position.zip(item.impression.as_ref()) else {
            return Ok(None);
        };
        let reason = match (impression.group, experiment.winner()) {
            (Group::HeldOut, _) => Reason::Holdout,
            (Group::Shipped, Some(_)) => Reason::Concluded,
            (Group::NoHoldout | Group::Enrolled, None) => Reason::Sticky,
            _ => return Ok(None),
        };
        let mut counted = false;
        if impression.immediate_exposure().is_none()
            && usize::from(impression.slot) <= self.slots.visible
        {
            let mut state = store.state(experiment.uid, impression)?;
            counted = state.exposure.is_none()
                && count_exposure(
                    store,
                    self.context,
                    item.variant,
                    impression,
                    &mut state,
                    unit_id,
                )?
                .is_some();
        }
        Ok(Some(Draw {
            impression: Some(impression.clone()),
            counted,
            ..Draw::uncounted(position, reason)
        }))
    }
}
