//! Choosing variants.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use futures_util::future::OptionFuture;
use rand::RngExt;

use super::access::require_access;
use super::catch_up::with_catching_up;
use crate::attribution::{self, Decision, Draw, Shown, Unit, Visitor};
use crate::base::{Caller, Error, Result, Shard, limits};
use crate::counts::Tally;
use crate::engine::{Engine, ExperimentState};
use crate::experiment::{BrowserAccess, Eligibility, Experiment, Reason, Variant, Visit};
use crate::model::Beliefs;
use crate::store::{Durability, Transaction};

#[derive(Clone, Debug, Default)]
pub struct ChoiceRequest {
    pub experiment_id: String,
    /// Empty if every call is to count.
    pub unit_id: String,
    pub visit: Visit,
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
    pub fn variant(&self) -> &Variant {
        &self.experiment.variants[self.position]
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
}

/// Answers each request by itself, in order.
pub async fn choose(
    engine: &Engine,
    caller: &Caller,
    requests: Vec<ChoiceRequest>,
) -> Vec<Result<Choice>> {
    // Shared with the second try of the requests that are refused.
    let payload_bytes = &AtomicUsize::new(0);
    with_catching_up(engine, requests, |requests| {
        choose_once(engine, caller, requests, payload_bytes)
    })
    .await
}

async fn choose_once(
    engine: &Engine,
    caller: &Caller,
    requests: Vec<ChoiceRequest>,
    payload_bytes: &AtomicUsize,
) -> Vec<Result<Choice>> {
    let (now, mut rng) = (engine.now(), engine.rng());
    // The choices without a unit store nothing but their counts and events, which go in one transaction.
    let (shard, mut exposures) = (Shard::of(rng.random()), Vec::new());

    let start = |ChoiceRequest { experiment_id, unit_id, visit }| {
        let state = engine.find(&experiment_id)?;
        let beliefs = state.beliefs();
        let experiment = &*beliefs.experiment;
        require_access(caller, experiment, BrowserAccess::Choose)?;
        let with_this = payload_bytes.load(Relaxed) + experiment.variants.largest_payload();
        if with_this > limits::BATCH_PAYLOAD_BYTES {
            let message =
                "the payloads of this batch could pass the limit of 8 MiB; send smaller batches";
            return Err(Error::Exhausted(message.into()));
        }
        let unit =
            (!unit_id.is_empty()).then(|| engine.catalog.load().signer.unit("unit_id", &unit_id));
        let (fallback, progress) =
            match (Eligibility::of(experiment, &visit, now)?, unit.transpose()?) {
                (Eligibility::Excluded(position, reason), _) => {
                    (position, ChoiceProgress::Drawn(Draw::uncounted(position, reason)))
                }
                (Eligibility::Eligible(_), None)
                    if experiment.settings.layer.is_some() && experiment.winner().is_none() =>
                {
                    return Err(Error::invalid(
                        "unit_id",
                        "is required, since the experiment is in a layer",
                    ));
                }
                (Eligibility::Eligible(candidates), None) => {
                    let context = state.context(experiment, now);
                    let draw = Draw::new(
                        context,
                        &visit,
                        &candidates,
                        &Visitor::default(),
                        shard,
                        &mut rng,
                        |candidates, rng| beliefs.draw(candidates, &visit, rng),
                    );
                    let shown = draw.impression.clone().filter(|_| draw.counted);
                    exposures.extend(shown.map(|impression| {
                        (
                            beliefs.experiment.clone(),
                            experiment.variants[draw.position].number,
                            impression,
                        )
                    }));
                    (
                        candidates.undrawn(experiment, Reason::Degraded).0,
                        ChoiceProgress::Drawn(draw),
                    )
                }
                (Eligibility::Eligible(candidates), Some(unit)) => {
                    let (state, mut rng, settings) =
                        (state.clone(), engine.rng(), &experiment.settings);
                    let catalog = (settings.layer.is_some() || settings.holdout.is_some())
                        .then(|| engine.catalog());
                    let assign = move |transaction: &mut Transaction<'_>| {
                        // Read again, since by now the unit may have a variant that was added a moment ago.
                        let beliefs = state.beliefs();
                        let context = state.context(&beliefs.experiment, now);
                        let draw = attribution::assign(
                            transaction,
                            context,
                            &visit,
                            Unit { id: &unit_id, hash: unit },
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
    let started: Vec<Result<_>> = requests.into_iter().map(start).collect();
    let logged = (!exposures.is_empty()).then(|| {
        engine.store.transact(Durability::Sent, move |transaction| {
            exposures.iter().try_for_each(|&(ref experiment, variant, ref impression)| {
                let count = |exposure| {
                    Shown { experiment, variant, impression }.count_exposure(
                        transaction,
                        exposure,
                        "",
                    )
                };
                impression.immediate_exposure().map_or(Ok(()), count)
            })
        })
    });
    let logged = OptionFuture::from(logged).await.unwrap_or(Ok(()));

    let mut choices = Vec::with_capacity(started.len());
    for pending in started {
        choices.push(match pending {
            Ok(pending) => finish(engine, pending, &logged).await,
            Err(refusal) => Err(refusal),
        });
    }
    choices
}

/// `logged` says whether the counts of the choices without a unit were stored.
async fn finish(
    engine: &Engine,
    pending: PendingChoice<impl Future<Output = Result<(Arc<Beliefs>, Draw)>>>,
    logged: &Result<()>,
) -> Result<Choice> {
    let PendingChoice { state, mut beliefs, fallback, progress } = pending;
    let stored = match progress {
        ChoiceProgress::Drawn(draw) if draw.counted => logged.clone().map(|()| draw),
        ChoiceProgress::Drawn(draw) => Ok(draw),
        ChoiceProgress::Assigning(assigned) => assigned.await.map(|(used, draw)| {
            beliefs = used;
            draw
        }),
    };
    let Draw { position, reason, impression, counted, propensity } = match stored {
        Err(Error::Unavailable(_)) => Draw::uncounted(fallback, Reason::Degraded),
        other => other?,
    };
    let experiment = beliefs.experiment.clone();
    let variant = experiment.variants[position].number;
    let is_for_holdout =
        impression.as_ref().is_some_and(|impression| !impression.group.counts_for_variant());
    if counted && !is_for_holdout {
        state.local.note_served(variant, Tally::EXPOSURE);
    }
    let decision = Decision { experiment: experiment.uid, variant, impression };
    let decision_id = engine.catalog.load().signer.sign(&decision);
    Ok(Choice { experiment, position, decision_id, reason, is_for_holdout, propensity })
}
