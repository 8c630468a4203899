//! An experiment's definition, and the changes that may be made to it.

use std::collections::HashSet;

use super::{
    Draft, Lifecycle, LifecycleState, Mode, Review, Settings, Status, Variant, VariantDraft,
    Variants,
};
use crate::base::{Error, Id, Result, Timestamp, Uid, VariantNo};

#[derive(Clone, Debug, PartialEq)]
pub struct Experiment {
    pub id: Id,
    pub uid: Uid,
    /// Grows with every change.
    pub revision: u64,
    pub settings: Settings,
    pub variants: Variants,
    pub lifecycle: Lifecycle,
    /// Whether a newer banditd gave it a setting that this one does not know.
    pub has_unknown_settings: bool,
}

impl Experiment {
    pub fn new(draft: Draft, uid: Uid, now: Timestamp) -> Result<Self> {
        draft.validate()?;
        Ok(Self {
            id: draft.id,
            uid,
            revision: 1,
            settings: draft.settings,
            variants: Variants::default().revised(draft.variants, now),
            lifecycle: Lifecycle::new(now),
            has_unknown_settings: false,
        })
    }

    /// An unknown setting may change how visitors are counted or judged, so this node does neither.
    pub fn require_supported(&self) -> Result<()> {
        (!self.has_unknown_settings).then_some(()).ok_or_else(|| {
            Error::Unavailable(format!(
                "experiment \"{}\" has a setting that this node does not know; run a newer banditd",
                self.id
            ))
        })
    }

    /// Fails if `variant` was added after this copy of the definition was read.
    pub fn require_known(&self, variant: VariantNo) -> Result<()> {
        (variant.0 < self.variants.made()).then_some(()).ok_or_else(|| {
            Error::Stale(format!("experiment \"{}\" has just changed; try again", self.id))
        })
    }

    pub fn etag(&self) -> String {
        format!("{}-{}", self.uid, self.revision)
    }

    pub fn draft(&self) -> Draft {
        let variants = self.variants.iter().map(Variant::draft).collect();
        Draft { id: self.id.clone(), settings: self.settings.clone(), variants }
    }

    /// The position of the variant called `id`, live or retired.
    pub fn find(&self, id: &str) -> Result<usize> {
        self.variants.position_of(id).ok_or_else(|| {
            Error::NotFound(format!("experiment \"{}\" has no variant {id:.128?}", self.id))
        })
    }

    /// Like [`Self::find`], for an id in a `field` that only refers to a variant.
    pub fn refer_to(&self, field: &str, id: &str) -> Result<usize> {
        Id::check(field, id)?;
        self.find(id).map_err(|error| Error::invalid(field, error.to_string()))
    }

    /// Becomes what `draft` describes: variants that it lacks are retired, and new ones are added.
    /// Refuses a change that would alter the meaning of what the `exposed` variants have gathered.
    pub fn revise(
        &mut self,
        draft: Draft,
        exposed: &HashSet<VariantNo>,
        now: Timestamp,
    ) -> Result<()> {
        draft.validate()?;
        let (old, new) = (&self.settings, &draft.settings);
        let refuse = |what: &str, remedy: &str| {
            let id = &self.id;
            Err(Error::Precondition(format!("experiment \"{id}\": {what}; {remedy}")))
        };
        let start_anew = "create an experiment with a new id, or delete this one first";
        if !exposed.is_empty() && old.goal != new.goal {
            return refuse("its evidence was gathered for another goal", start_anew);
        }
        if !exposed.is_empty() && (old.mode, new.mode) == (Mode::Bandit, Mode::AbTest) {
            return refuse(
                "a bandit's uneven evidence cannot change mode to an A/B test",
                start_anew,
            );
        }
        if !exposed.is_empty() && old.sticky_per_segment != new.sticky_per_segment {
            return refuse("changing sticky_per_segment would count its units again", start_anew);
        }
        let finished = self.state(now).is_finished();
        if finished && (old.start_time, old.end_time) != (new.start_time, new.end_time) {
            return refuse("it has finished, so start_time and end_time are fixed", start_anew);
        }
        for variant in &draft.variants {
            let (id, new_id) = (&variant.id, "add it under a new id");
            let Some(known) = self.variants.position_of(id.as_str()).map(|k| &self.variants[k])
            else {
                if finished {
                    return refuse(
                        &format!("it has finished, so \"{id}\" cannot join"),
                        start_anew,
                    );
                }
                continue;
            };
            if !variant.retired && !known.is_live() {
                return refuse(&format!("variant \"{id}\" is retired and cannot return"), new_id);
            }
            if !variant.retired
                && !known.has_payload(variant.payload.as_deref())
                && exposed.contains(&known.number)
            {
                return refuse(
                    &format!("variant \"{id}\" has evidence for another payload"),
                    new_id,
                );
            }
        }
        if let Some(winner) = self.winner()
            && !draft.variants.iter().any(|variant| variant.id == winner.id && !variant.retired)
        {
            let what =
                format!("its winner \"{}\" is being served and cannot be retired", winner.id);
            return refuse(&what, "delete the experiment instead");
        }
        self.settings = draft.settings;
        self.variants = self.variants.revised(draft.variants, now);
        Ok(())
    }

    pub fn add_variant(&mut self, variant: VariantDraft, now: Timestamp) -> Result<()> {
        variant.validate().map_err(|error| error.within("variant"))?;
        if self.variants.position_of(variant.id.as_str()).is_some() {
            let (id, variant) = (&self.id, variant.id);
            let message = format!("experiment \"{id}\" already has a variant \"{variant}\"");
            return Err(Error::AlreadyExists(message));
        }
        let mut draft = self.draft();
        draft.variants.push(variant);
        self.revise(draft, &HashSet::new(), now)
    }

    /// Retiring a variant twice changes nothing, so a retry is safe.
    pub fn retire_variant(&mut self, id: &str, now: Timestamp) -> Result<()> {
        let position = self.find(id)?;
        if self.variants.live() == [position] {
            let message =
                format!("\"{id}\" is the last live variant; add another before retiring it");
            return Err(Error::Precondition(message));
        }
        let mut draft = self.draft();
        draft.variants[position].retired = true;
        self.revise(draft, &HashSet::new(), now)
    }

    pub fn state(&self, now: Timestamp) -> LifecycleState {
        self.lifecycle.state(&self.settings, now)
    }

    pub fn winner(&self) -> Option<&Variant> {
        let Status::Concluded { winner } = self.lifecycle.status else { return None };
        self.variants.position(winner).map(|position| &self.variants[position])
    }

    pub fn pause(&mut self, now: Timestamp) -> Result<()> {
        self.require_state("paused", now, |state| {
            matches!(state, LifecycleState::Running | LifecycleState::Scheduled)
        })?;
        self.lifecycle.status = Status::Paused { since: now };
        Ok(())
    }

    pub fn resume(&mut self, now: Timestamp) -> Result<()> {
        self.require_state("resumed", now, |state| state == LifecycleState::Paused)?;
        self.lifecycle.resume(&self.settings, now);
        Ok(())
    }

    pub fn conclude(&mut self, variant_id: &str, now: Timestamp) -> Result<()> {
        let variant = &self.variants[self.find(variant_id)?];
        self.require_state("concluded again", now, |state| state != LifecycleState::Concluded)?;
        if !variant.is_live() {
            let message =
                format!("variant \"{variant_id}\" is retired, so it cannot be the winner");
            return Err(Error::Precondition(message));
        }
        self.lifecycle.status = Status::Concluded { winner: variant.number };
        Ok(())
    }

    fn require_state(
        &self,
        action: &str,
        now: Timestamp,
        allows: fn(LifecycleState) -> bool,
    ) -> Result<()> {
        let (id, state) = (&self.id, self.state(now));
        let message =
            || format!("experiment \"{id}\" is {}, so it cannot be {action}", state.name());
        if allows(state) { Ok(()) } else { Err(Error::Precondition(message())) }
    }

    /// The review that is due now, if any, given when the last conversion window closes.
    pub fn review(&self, last_closing: Option<Timestamp>, now: Timestamp) -> Option<Review> {
        self.lifecycle
            .review(&self.settings, last_closing, now)
            .filter(|_| !self.has_unknown_settings)
    }

    /// When to review again if no count changes, given when the verdict may next change by itself.
    pub fn next_review(
        &self,
        next_change: Option<Timestamp>,
        last_closing: Option<Timestamp>,
        now: Timestamp,
    ) -> Option<Timestamp> {
        let next = self.lifecycle.next_review(&self.settings, next_change, last_closing, now);
        next.filter(|_| !self.has_unknown_settings)
    }

    /// Concludes on the verdict's `winner`, unless it is paused. Without one, it ends if this review is the last.
    pub fn act_on(&mut self, review: Review, winner: Option<&Id>) {
        let winner = winner.filter(|_| self.lifecycle.status == Status::Active);
        match winner.and_then(|id| self.variants.position_of(id.as_str())) {
            Some(position) => {
                self.lifecycle.status = Status::Concluded { winner: self.variants[position].number }
            }
            None if review.last => self.lifecycle.status = Status::Ended,
            None => {}
        }
    }
}
