//! An experiment's definition, and the changes that may be made to it.

use super::compatibility::Current;
use super::{
    AttributeNames, Draft, Evidence, Goal, Lifecycle, LifecycleState, Metrics, Mode, OfferNeed,
    OpenVariants, Review, Settings, Split, Status, Variant, VariantDraft, Variants,
};
use crate::base::{Error, Id, MetricNo, MetricSet, Result, Timestamp, Uid, VariantNo};

#[derive(Clone, Debug, PartialEq)]
pub struct Experiment {
    pub id: Id,
    pub uid: Uid,
    /// Grows with every change that the history keeps.
    pub revision: u64,
    /// Grows when open variants join, leave or are offered, which is no revision.
    pub churn: u64,
    pub settings: Settings,
    pub variants: Variants,
    pub metrics: Metrics,
    pub attributes: AttributeNames,
    pub lifecycle: Lifecycle,
    /// Oldest first. Before the first, an A/B test was split evenly.
    pub splits: Vec<Split>,
    /// Whether a newer banditd gave it a setting that this one does not know.
    pub has_unknown_settings: bool,
}

impl Experiment {
    pub fn new(mut draft: Draft, uid: Uid, now: Timestamp) -> Result<Self> {
        draft.settings.attributes.sort();
        draft.validate().and(draft.validate_allocation())?;
        let (variants, mut splits) = (
            Variants::default().revised(
                draft.variants,
                draft.settings.control.as_ref(),
                &Default::default(),
                false,
                now,
            ),
            Vec::new(),
        );
        Split::record(&mut splits, &variants, false, now);
        Ok(Self {
            id: draft.id,
            uid,
            revision: 1,
            churn: 0,
            metrics: Metrics::new(Vec::new(), &draft.settings.metrics)?,
            attributes: AttributeNames::new(Vec::new(), &draft.settings.attributes)?,
            settings: draft.settings,
            variants,
            splits,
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
        (variant.0 < self.variants.made()).then_some(()).ok_or_else(|| self.outdated())
    }

    pub fn require_known_metric(&self, metric: MetricNo) -> Result<()> {
        (usize::from(metric.0) <= self.metrics.known().len())
            .then_some(())
            .ok_or_else(|| self.outdated())
    }

    fn outdated(&self) -> Error {
        Error::Stale(format!("experiment \"{}\" has just changed; try again", self.id))
    }

    /// The events that its goal and its live metrics name.
    pub fn events(&self) -> impl Iterator<Item = &str> + Clone {
        let goal = Some(self.settings.goal.event.as_str()).filter(|event| !event.is_empty());
        goal.into_iter().chain(self.metrics.live().map(|(_, metric)| metric.event()))
    }

    /// What a reward with this event counts for. One without an event is for the goal. A goal without
    /// an event takes any that is not a metric's.
    pub fn credited_by(&self, event: &str) -> MetricSet {
        let (goal, known) = (&self.settings.goal.event, self.metrics.known());
        if event.is_empty()
            || (goal.is_empty() && known.iter().all(|metric| metric.event() != event))
        {
            return MetricSet::GOAL;
        }
        let metrics = self.metrics.live().filter(|(_, metric)| metric.event() == event);
        metrics.map(|(number, _)| number).chain((goal == event).then_some(MetricNo::GOAL)).collect()
    }

    /// The cap of the goal, or of a metric, if that is of the value kind.
    pub fn max_value(&self, metric: MetricNo) -> Option<f64> {
        self.metrics.get(metric).map_or(self.settings.goal.max_value, |metric| metric.max_value)
    }

    /// What the model needs of it to judge the same visitors by another `goal`.
    pub fn with_goal(&self, goal: Goal) -> Self {
        let plain = |variant: &Variant| Variant { payload: None, prior: None, ..variant.clone() };
        Self {
            id: self.id.clone(),
            settings: Settings { goal, metrics: Vec::new(), ..self.settings.clone() },
            variants: Variants::new(
                self.variants.iter().map(plain).collect(),
                self.variants.made(),
            ),
            metrics: Metrics::default(),
            attributes: self.attributes.clone(),
            splits: Vec::new(),
            ..*self
        }
    }

    /// Differs after any change at all.
    pub fn version(&self) -> u64 {
        self.revision + self.churn
    }

    fn open_variants(&self, now: Timestamp) -> Option<OpenVariants> {
        self.settings
            .open_variants
            .filter(|_| !self.has_finished(now) && !self.has_unknown_settings)
    }

    pub fn offer_need(&self, candidates: &[String], may_join: bool, now: Timestamp) -> OfferNeed {
        let needs = self.open_variants(now).map(|open| {
            let may_join = may_join && OpenVariants::has_room(&self.variants, candidates);
            candidates.iter().map(move |id| open.need(&self.variants, id, may_join, now))
        });
        needs.into_iter().flatten().max().unwrap_or(OfferNeed::Nothing)
    }

    /// Notes that `candidates` are on offer, and retires the open variants that long have not been. Returns whether it changed.
    pub fn offer(&mut self, candidates: &[String], may_join: bool, now: Timestamp) -> bool {
        let revised = self
            .open_variants(now)
            .map(|open| open.revised(&self.variants, candidates, may_join, now));
        revised
            .filter(|variants| *variants != self.variants)
            .map(|variants| (self.variants, self.churn) = (variants, self.churn + 1))
            .is_some()
    }

    /// When an open variant will next have been idle for too long.
    pub fn next_leaving(&self, now: Timestamp) -> Option<Timestamp> {
        self.open_variants(now)?.next_leaving(&self.variants)
    }

    pub fn etag(&self) -> String {
        format!("{}-{}", self.uid, self.revision)
    }

    pub fn draft(&self) -> Draft {
        let variants = self.variants.iter().map(Variant::draft).collect();
        Draft { id: self.id.clone(), settings: self.settings.clone(), variants }
    }

    /// What a user has set: without the variants that are retired, or that joined by being offered.
    pub fn declared(&self) -> Draft {
        let own = self.variants.iter().filter(|variant| {
            variant.is_live()
                && (variant.offered.is_none() || variant.number == self.variants.control().number)
        });
        Draft {
            id: self.id.clone(),
            settings: self.settings.clone(),
            variants: own.map(Variant::draft).collect(),
        }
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

    /// Becomes what `draft` describes: variants that it lacks are retired, and others are added or
    /// restored. Refuses a change that would alter the meaning of its `evidence`.
    pub fn revise(&mut self, mut draft: Draft, evidence: &Evidence, now: Timestamp) -> Result<()> {
        draft.validate()?;
        let was_ab_test =
            self.settings.mode == Mode::AbTest || self.splits.iter().any(|split| split.is_adaptive);
        let current = Current {
            settings: &self.settings,
            metrics: &self.metrics,
            control: self.variants.control(),
            winner: self.chosen(),
            is_finished: self.has_finished(now),
            was_reopened: self.lifecycle.reopened_until.is_some(),
            now,
            was_ab_test,
            evidence,
        };
        let known = |variant: &VariantDraft| {
            self.variants.position_of(variant.id.as_str()).map(|k| &self.variants[k])
        };
        let objection = current.objection_to(&draft).or_else(|| {
            draft
                .variants
                .iter()
                .find_map(|variant| current.objection_to_variant(variant, known(variant)))
        });
        objection.map_or(Ok(()), |objection| Err(self.refusal(objection)))?;
        draft.validate_allocation()?;
        // A copy that was read from the server spells out these defaults, and is no change.
        let new = &mut draft.settings;
        new.attributes.sort();
        if self.settings.assignment_ttl.is_none()
            && new.assignment_ttl == self.settings.effective_ttl()
            && new.mode == self.settings.mode
        {
            new.assignment_ttl = None;
        }
        let variants = self.variants.revised(
            draft.variants,
            new.control.as_ref(),
            &evidence.exposed,
            new.open_variants.is_some(),
            now,
        );
        if new.mode == Mode::AbTest && variants.control().id == self.variants.control().id {
            new.control = self.settings.control.take();
        }
        let attributes = AttributeNames::new(self.attributes.known().to_vec(), &new.attributes)?;
        self.metrics = Metrics::new(self.metrics.known().to_vec(), &new.metrics)?;
        (self.settings, self.variants, self.attributes) = (draft.settings, variants, attributes);
        if was_ab_test || self.settings.mode == Mode::AbTest {
            Split::record(
                &mut self.splits,
                &self.variants,
                self.settings.mode == Mode::Bandit,
                now,
            );
        }
        Ok(())
    }

    fn refusal(&self, why: impl std::fmt::Display) -> Error {
        Error::Precondition(format!("experiment \"{}\": {why}", self.id))
    }

    pub fn add_variant(&mut self, variant: VariantDraft, now: Timestamp) -> Result<()> {
        variant.validate().map_err(|error| error.within("variant"))?;
        if self.variants.position_of(variant.id.as_str()).is_some() {
            let (id, variant) = (&self.id, variant.id);
            let message = format!(
                "experiment \"{id}\" already has a variant \"{variant}\"; a retired one can be restored"
            );
            return Err(Error::AlreadyExists(message));
        }
        let mut draft = self.draft();
        draft.variants.push(variant);
        self.revise(draft, &Evidence::default(), now)
    }

    pub fn retire_variant(&mut self, id: &str, now: Timestamp) -> Result<()> {
        let position = self.find(id)?;
        if !self.variants[position].is_live() {
            return Err(self.refusal(format_args!("\"{id}\" is retired already")));
        } else if self.variants.live() == [position] {
            return Err(self.refusal(format_args!(
                "\"{id}\" is the last live variant; add another before retiring it"
            )));
        }
        let mut draft = self.draft();
        draft.variants[position].retired = true;
        self.revise(draft, &Evidence::default(), now)
    }

    /// It joins at the end, so that the control stays the same.
    pub fn restore_variant(&mut self, id: &str, now: Timestamp) -> Result<()> {
        let (position, mut draft) = (self.find(id)?, self.draft());
        let variant = draft.variants.remove(position);
        if !variant.retired {
            return Err(self.refusal(format_args!("\"{id}\" is not retired")));
        } else if variant.payload.is_none()
            && self.variants.live().iter().all(|&k| self.variants[k].payload.is_some())
        {
            return Err(self.refusal(format_args!(
                "no payload is kept for \"{id}\"; list it with one in an update or a file"
            )));
        }
        draft.variants.push(VariantDraft { retired: false, ..variant });
        let mut restored = self.clone();
        restored.variants.edit(position, |variant| {
            variant.judged_since = variant.stopped_by.take().map(|_| now).or(variant.judged_since);
        });
        restored.revise(draft, &Evidence::default(), now).map(|()| *self = restored)
    }

    /// Retires a variant that harms a metric by more than its guardrail allows.
    pub fn stop_variant(&mut self, id: &Id, metric: &Id, now: Timestamp) -> Result<()> {
        self.retire_variant(id.as_str(), now)?;
        let position = self.find(id.as_str())?;
        self.variants.edit(position, |variant| variant.stopped_by = Some(metric.clone()));
        Ok(())
    }

    pub fn state(&self, now: Timestamp) -> LifecycleState {
        self.lifecycle.state(&self.settings, now)
    }

    /// Whether it has concluded or ended, even if its winner is paused.
    pub fn has_finished(&self, now: Timestamp) -> bool {
        self.state(now).is_finished() || self.chosen().is_some()
    }

    /// The variant that it has concluded on, even if that is paused.
    fn chosen(&self) -> Option<&Variant> {
        let Status::Concluded { winner, .. } = self.lifecycle.status else { return None };
        self.variants.position(winner).map(|position| &self.variants[position])
    }

    /// The variant that it has concluded on and is serving.
    pub fn winner(&self) -> Option<&Variant> {
        self.chosen()
            .filter(|_| matches!(self.lifecycle.status, Status::Concluded { is_paused: false, .. }))
    }

    pub fn pause(&mut self, now: Timestamp) -> Result<()> {
        self.require_state("paused", now, |state| {
            !matches!(state, LifecycleState::Paused | LifecycleState::Ended)
        })?;
        self.lifecycle.pause(now);
        Ok(())
    }

    pub fn resume(&mut self, now: Timestamp) -> Result<()> {
        self.require_state("resumed", now, |state| state == LifecycleState::Paused)?;
        self.lifecycle.resume(&self.settings, now);
        Ok(())
    }

    pub fn conclude(&mut self, variant_id: &str, now: Timestamp) -> Result<()> {
        let variant = &self.variants[self.find(variant_id)?];
        if self.winner() == Some(variant) {
            return Err(self.refusal(format_args!("it has concluded on \"{variant_id}\" already")));
        } else if !variant.is_live() {
            return Err(self
                .refusal(format_args!("\"{variant_id}\" is retired, so it cannot be the winner")));
        }
        self.lifecycle.finish(Some(variant.number), &self.settings, now);
        Ok(())
    }

    /// An `end_time` that has passed is dropped.
    pub fn reopen(&mut self, now: Timestamp) -> Result<()> {
        if !self.has_finished(now) {
            return Err(self.refusal(format_args!(
                "it is {}, and only a finished one can be reopened",
                self.state(now).name()
            )));
        }
        self.lifecycle.reopen(&self.settings, now);
        self.settings.end_time.take_if(|end| *end <= now);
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
        next.into_iter().chain(self.next_leaving(now)).min().filter(|_| !self.has_unknown_settings)
    }

    /// Concludes on the verdict's `winner`, unless it is paused. Without one, it ends if this review is the last.
    pub fn act_on(&mut self, review: Review, winner: Option<&Id>) {
        let winner =
            winner.filter(|_| review.may_conclude && self.lifecycle.status == Status::Active);
        let winner = winner
            .and_then(|id| self.variants.position_of(id.as_str()))
            .map(|k| self.variants[k].number);
        if winner.is_some() || review.last {
            self.lifecycle.finish(winner, &self.settings, review.as_of);
        }
    }
}
