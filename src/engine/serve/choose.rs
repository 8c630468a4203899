//! Choosing variants.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::OptionFuture;
use rand::RngExt;

use super::access::require_access;
use super::catch_up::with_catching_up;
use crate::attribution::{self, Draw, Impression, Shown, Unit, UnitHash, Visitor};
use crate::base::{Caller, Error, Result, Shard, VariantNo, limits, require};
use crate::counts::Tally;
use crate::engine::state::Signer;
use crate::engine::{Engine, ExperimentState, admin};
use crate::experiment::{BrowserAccess, Eligibility, Experiment, Reason, Variant, Visit};
use crate::model::Beliefs;
use crate::store::{Durability, Transaction};

pub type ShortBytes = smallvec::SmallVec<[u8; 24]>;

#[derive(Clone, Debug, Default)]
pub struct ChoiceRequest {
    pub experiment_id: String,
    /// Empty if every call is to count.
    pub unit_id: String,
    pub visit: Visit,
    /// All names and values that the caller sent. The visit gets those that the experiment declares.
    pub attributes: Vec<(ShortBytes, ShortBytes)>,
}

#[derive(Clone, Debug)]
pub struct Choice {
    pub experiment: Arc<Experiment>,
    position: usize,
    pub decision_id: String,
    pub reason: Reason,
    /// Whether it counts only towards the holdout.
    pub is_for_holdout: bool,
    pub propensity: Option<f64>,
}

impl Choice {
    /// Signs a draw that has been stored.
    pub(super) fn new(
        signer: &Signer,
        state: &ExperimentState,
        experiment: &Arc<Experiment>,
        draw: Draw,
    ) -> Self {
        let (decision, Draw { position, reason, counted, propensity, .. }) =
            (draw.decision(experiment), draw);
        let is_for_holdout = decision
            .impression
            .as_ref()
            .is_some_and(|impression| !impression.group.counts_for_variant());
        if counted && !is_for_holdout {
            state.local.note_served(decision.variant, Tally::EXPOSURE);
        }
        let decision_id = signer.sign(&decision);
        Self {
            experiment: experiment.clone(),
            position,
            decision_id,
            reason,
            is_for_holdout,
            propensity,
        }
    }

    pub fn variant(&self) -> &Variant {
        &self.experiment.variants[self.position]
    }
}

/// The exposures of choices without a unit. They store nothing but their counts and events, which go in one transaction.
#[derive(Default)]
pub(super) struct Nameless(Vec<(Arc<Experiment>, VariantNo, Impression)>);

impl Nameless {
    pub fn with_capacity(choices: usize) -> Self {
        Self(Vec::with_capacity(choices))
    }

    pub fn require_allowed(experiment: &Experiment) -> Result<()> {
        require(
            experiment.settings.layer.is_none() || experiment.winner().is_some(),
            "unit_id",
            || "is required, since the experiment is in a layer".into(),
        )
    }

    pub fn note(&mut self, experiment: &Arc<Experiment>, draw: &Draw) {
        let shown = draw.impression.as_ref().filter(|_| draw.counted);
        self.0.extend(shown.map(|impression| {
            (experiment.clone(), experiment.variants[draw.position].number, impression.clone())
        }));
    }

    pub async fn store(self, engine: &Engine) -> Result<()> {
        let work = (!self.0.is_empty()).then_some(move |transaction: &mut Transaction<'_>| {
            self.0.iter().try_for_each(|&(ref experiment, variant, ref impression)| {
                let count = |exposure| {
                    Shown { experiment, variant, impression }.count_exposure(
                        transaction,
                        exposure,
                        "",
                    )
                };
                impression.immediate_exposure().map_or(Ok(()), count)
            })
        });
        OptionFuture::from(work.map(|work| engine.store.transact(Durability::Sent, work)))
            .await
            .unwrap_or(Ok(()))
    }
}

/// A choice that has been started.
struct PendingChoice<F> {
    state: Arc<ExperimentState>,
    beliefs: Arc<Beliefs>,
    /// The position to serve if the store fails.
    fallback: usize,
    progress: ChoiceProgress<F>,
}

enum ChoiceProgress<F> {
    Drawn(Draw),
    /// A transaction is finding or making the unit's assignment.
    Assigning(F),
    Failed(Error),
}

/// Lets the candidates of experiments with open variants join, and returns whether the store has kept up.
pub(super) async fn admit(engine: &Engine, caller: &Caller, requests: &[ChoiceRequest]) -> bool {
    for request in requests.iter().filter(|request| !request.visit.candidates.is_empty()) {
        let Ok(state) = engine.find(&request.experiment_id) else { continue };
        let experiment = state.experiment();
        if experiment.settings.open_variants.is_some()
            && require_access(caller, &experiment, BrowserAccess::Choose).is_ok()
            && !admin::offer(engine, caller, &state, &request.visit.candidates).await
        {
            return false;
        }
    }
    true
}

/// Candidates that could not join are not the caller's fault.
pub(super) fn blame_store<T>(result: Result<T>) -> Result<T> {
    result.map_err(|error| match error {
        Error::Invalid { field, .. } if field == "candidates" => {
            Error::Unavailable("new candidates cannot join while the store is failing".into())
        }
        other => other,
    })
}

/// A request's experiment with its beliefs, its visit, and its unit's id and hash.
type Opened = (Arc<ExperimentState>, Arc<Beliefs>, Visit, Option<(String, UnitHash)>);

pub(super) fn open(engine: &Engine, caller: &Caller, request: ChoiceRequest) -> Result<Opened> {
    let ChoiceRequest { experiment_id, unit_id, mut visit, attributes } = request;
    let state = engine.find(&experiment_id)?;
    let beliefs = state.beliefs();
    require_access(caller, &beliefs.experiment, BrowserAccess::Choose)?;
    visit.attributes = beliefs.experiment.attributes.select(&attributes)?;
    let hash = (!unit_id.is_empty())
        .then(|| engine.catalog.load().signer.unit("unit_id", &unit_id))
        .transpose()?;
    Ok((state, beliefs, visit, hash.map(|hash| (unit_id, hash))))
}

/// Answers each request by itself, in order.
pub async fn choose(
    engine: &Engine,
    caller: &Caller,
    requests: Vec<ChoiceRequest>,
) -> Vec<Result<Choice>> {
    let has_admitted = admit(engine, caller, &requests).await;
    // Shared with the second try of the requests that are refused.
    let payload_bytes = &AtomicUsize::new(0);
    let choices = with_catching_up(engine, requests, |requests| {
        choose_once(engine, caller, requests, payload_bytes)
    })
    .await;
    if has_admitted { choices } else { choices.into_iter().map(blame_store).collect() }
}

async fn choose_once(
    engine: &Engine,
    caller: &Caller,
    requests: Vec<ChoiceRequest>,
    payload_bytes: &AtomicUsize,
) -> Vec<Result<Choice>> {
    let (now, mut rng) = (engine.now(), engine.rng());
    let (shard, mut nameless) = (Shard::of(rng.random()), Nameless::default());
    let start = |request| {
        let (state, beliefs, visit, unit) = open(engine, caller, request)?;
        let experiment = &beliefs.experiment;
        let with_this = payload_bytes.load(Relaxed) + experiment.variants.largest_payload();
        if with_this > limits::BATCH_PAYLOAD_BYTES {
            let message =
                "the payloads of this batch could pass the limit of 8 MiB; send smaller batches";
            return Err(Error::Exhausted(message.into()));
        }
        let (fallback, progress) = match (Eligibility::of(experiment, &visit, now)?, unit) {
            (Eligibility::Excluded(position, reason), _) => {
                (position, ChoiceProgress::Drawn(Draw::uncounted(position, reason)))
            }
            (Eligibility::Eligible(candidates), None) => {
                Nameless::require_allowed(experiment)?;
                let (context, visitor) = (state.context(experiment, now), Visitor::default());
                let draw = Draw::new(
                    context,
                    &visit,
                    &candidates,
                    &visitor,
                    shard,
                    &mut rng,
                    |candidates, rng| beliefs.draw(candidates, &visit, rng),
                );
                nameless.note(experiment, &draw);
                (candidates.undrawn(experiment, Reason::Degraded).0, ChoiceProgress::Drawn(draw))
            }
            (Eligibility::Eligible(candidates), Some((id, hash)))
                if let Some(draw) = engine.store.peek(|transaction| {
                    let (context, unit) = (state.context(experiment, now), Unit { id: &id, hash });
                    attribution::kept(transaction, context, &visit, &candidates, unit, &|uid| {
                        engine.catalog().experiment(uid)
                    })
                }) =>
            {
                (draw.position, ChoiceProgress::Drawn(draw))
            }
            (Eligibility::Eligible(candidates), Some((id, hash))) => {
                let (state, mut rng, settings) =
                    (state.clone(), engine.rng(), &experiment.settings);
                let catalog = (settings.layer.is_some() || settings.holdout.is_some())
                    .then(|| engine.catalog());
                let assign = move |transaction: &mut Transaction<'_>| {
                    // Read again, since by now the unit may have a variant that was added a moment ago.
                    let beliefs = state.beliefs();
                    let draw = attribution::assign(
                        transaction,
                        state.context(&beliefs.experiment, now),
                        &visit,
                        Unit { id: &id, hash },
                        &|uid| catalog.as_ref()?.experiment(uid),
                        &mut rng,
                        |candidates, rng| beliefs.draw(candidates, &visit, rng),
                    )?;
                    Ok((beliefs, draw))
                };
                (
                    candidates.undrawn(experiment, Reason::Degraded).0,
                    ChoiceProgress::Assigning(engine.store.transact(Durability::Sent, assign)),
                )
            }
        };
        payload_bytes.store(with_this, Relaxed);
        Ok(PendingChoice { state, beliefs, fallback, progress })
    };
    let mut started: Vec<Result<_>> = requests.into_iter().map(start).collect();
    let logged = nameless.store(engine).await;
    for pending in started.iter_mut().flatten() {
        match &mut pending.progress {
            ChoiceProgress::Assigning(assigned) => {
                pending.progress = match assigned.await {
                    Ok((beliefs, draw)) => {
                        pending.beliefs = beliefs;
                        ChoiceProgress::Drawn(draw)
                    }
                    Err(error) => ChoiceProgress::Failed(error),
                }
            }
            ChoiceProgress::Drawn(Draw { counted: true, .. }) if let Err(error) = &logged => {
                pending.progress = ChoiceProgress::Failed(error.clone())
            }
            _ => {}
        }
    }
    let catalog = engine.catalog.load();
    let finish = |pending: Result<_>| {
        let PendingChoice { state, beliefs, fallback, progress } = pending?;
        let draw = match progress {
            ChoiceProgress::Drawn(draw) => draw,
            ChoiceProgress::Failed(error) if !matches!(error, Error::Unavailable(_)) => {
                return Err(error);
            }
            _ => Draw::uncounted(fallback, Reason::Degraded),
        };
        Ok(Choice::new(&catalog.signer, &state, &beliefs.experiment, draw))
    };
    started.into_iter().map(finish).collect()
}
