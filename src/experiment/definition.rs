//! An experiment's definition, and the changes that may be made to it.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::lifecycle::Status;
use super::{
    Error, Id, Mode, Result, Settings, Span, Timestamp, Uid, Variant, VariantDraft, VariantNo,
    Variants, limits, require,
};

/// An experiment as a user describes it.
#[derive(Clone, Debug, PartialEq)]
pub struct Draft {
    pub id: Id,
    pub settings: Settings,
    pub variants: Vec<VariantDraft>,
}

impl Draft {
    pub fn validate(&self) -> Result<()> {
        let live = self.variants.iter().filter(|variant| !variant.retired).count();
        require(live > 0, "variants", || "at least one live variant is required".into())?;
        require(live <= limits::LIVE_VARIANTS, "variants", || {
            format!("{live} would be live; the limit is {} live variants", limits::LIVE_VARIANTS)
        })?;
        let mut ids = HashSet::new();
        for (i, variant) in self.variants.iter().enumerate() {
            let unique = require(ids.insert(&variant.id), "id", || {
                format!("\"{}\" is a duplicate; each variant needs an id of its own", variant.id)
            });
            unique.and(variant.validate()).map_err(|e| e.within(format_args!("variants[{i}]")))?;
        }
        self.settings.validate(live)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Experiment {
    pub id: Id,
    pub uid: Uid,
    pub created: Timestamp,
    /// Grows with every change.
    pub revision: u64,
    pub settings: Settings,
    pub variants: Variants,
    /// How many variants there have ever been.
    pub variants_made: u32,
    pub(super) status: Status,
    /// The time spent in pauses that have ended.
    pub(super) paused_for: Span,
}

impl Experiment {
    pub fn new(draft: Draft, uid: Uid, now: Timestamp) -> Result<Self> {
        draft.validate()?;
        let mut experiment = Self {
            id: draft.id,
            uid,
            created: now,
            revision: 1,
            settings: draft.settings,
            variants: Vec::new().into(),
            variants_made: 0,
            status: Status::Active,
            paused_for: Span(0),
        };
        experiment.set_variants(draft.variants, now);
        Ok(experiment)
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
                && variant.payload != known.payload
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
        self.set_variants(draft.variants, now);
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

    fn set_variants(&mut self, drafts: Vec<VariantDraft>, now: Timestamp) {
        let listed: HashSet<Id> = drafts.iter().map(|draft| draft.id.clone()).collect();
        let unlisted = (self.variants.iter().filter(|variant| !listed.contains(&variant.id)))
            .map(|variant| VariantDraft { retired: true, ..variant.draft() });
        let added = (self.variants_made > 0).then_some(now);
        let mut list = Vec::new();
        for VariantDraft { id, payload, prior, retired } in drafts.into_iter().chain(unlisted) {
            let known = self.variants.position_of(id.as_str()).map(|k| &self.variants[k]);
            let (number, added) = known.map_or((VariantNo(self.variants_made), added), |known| {
                (known.number, known.added)
            });
            self.variants_made += u32::from(known.is_none());
            list.push(Variant {
                number,
                id,
                payload: payload.filter(|_| !retired),
                prior,
                added,
                retired: retired.then(|| known.and_then(|known| known.retired).unwrap_or(now)),
            });
        }
        self.variants = list.into();
        let forgotten: HashSet<usize> =
            self.variants.retired().into_iter().skip(limits::RETIRED_VARIANTS).collect();
        if !forgotten.is_empty() {
            let kept = self.variants.iter().enumerate().filter(|(k, _)| !forgotten.contains(k));
            self.variants = Variants::from(kept.map(|(_, v)| v.clone()).collect::<Vec<_>>());
        }
    }
}
