//! Ranking variants.

use std::sync::Arc;

use rand::RngExt;

use super::catch_up::with_catching_up;
use super::choose::{Choice, ChoiceRequest, Nameless, admit, blame_store, open};
use crate::attribution::{Page, Slots, Unit, Visitor};
use crate::base::{Caller, Error, Result, Shard};
use crate::engine::Engine;
use crate::experiment::{Candidates, Eligibility, Reason};
use crate::store::{Durability, Transaction};

/// The choices of a page, the best slot's first. There are fewer than `count` if there are fewer
/// candidates. The exposures of those after the first `visible` are deferred.
pub async fn rank(
    engine: &Engine,
    caller: &Caller,
    request: ChoiceRequest,
    count: usize,
    visible: usize,
) -> Result<Vec<Choice>> {
    let slots = Slots { count, visible };
    let has_admitted = admit(engine, caller, std::slice::from_ref(&request)).await;
    let attempt = async |mut requests: Vec<ChoiceRequest>| {
        vec![rank_once(engine, caller, requests.swap_remove(0), slots).await]
    };
    let page = with_catching_up(engine, vec![request], attempt).await.swap_remove(0);
    if has_admitted { page } else { blame_store(page) }
}

async fn rank_once(
    engine: &Engine,
    caller: &Caller,
    request: ChoiceRequest,
    slots: Slots,
) -> Result<Vec<Choice>> {
    let (now, mut rng) = (engine.now(), engine.rng());
    let (state, mut beliefs, visit, unit) = open(engine, caller, request)?;
    let (experiment, visit) = (beliefs.experiment.clone(), Arc::new(visit));
    let page = Page { context: state.context(&experiment, now), visit: &visit, slots };
    let stored = match (Eligibility::of(&experiment, &visit, now)?, unit) {
        (Eligibility::Excluded(first, reason), _) => Ok(page.uncounted(first, reason)),
        (Eligibility::Eligible(candidates), None) => {
            Nameless::require_allowed(&experiment)?;
            let mut nameless = Nameless::with_capacity(slots.count);
            let place = (&Visitor::default(), Shard::of(rng.random()));
            let draws =
                page.draw(&candidates, Vec::new(), place, &mut rng, |positions, count, rng| {
                    beliefs.rank(positions, count, &visit, rng)
                });
            draws.iter().for_each(|draw| nameless.note(&experiment, draw));
            nameless.store(engine).await.map(|()| draws)
        }
        (Eligibility::Eligible(_), Some((id, hash))) => {
            let (state, visit, catalog) = (state.clone(), visit.clone(), engine.catalog());
            let work = move |transaction: &mut Transaction<'_>| {
                let beliefs = state.beliefs();
                let page =
                    Page { context: state.context(&beliefs.experiment, now), visit: &visit, slots };
                let policy = |positions: &[usize], count, rng: &mut _| {
                    beliefs.rank(positions, count, &visit, rng)
                };
                let draws = page.rank(
                    transaction,
                    Unit { id: &id, hash },
                    &|uid| catalog.experiment(uid),
                    &mut rng,
                    policy,
                )?;
                Ok((beliefs, draws))
            };
            engine.store.transact(Durability::Sent, work).await.map(|(used, draws)| {
                beliefs = used;
                draws
            })
        }
    };
    let draws = match stored {
        Err(Error::Unavailable(_)) => page.uncounted(
            Candidates::of(&experiment, &visit.candidates)?
                .undrawn(&experiment, Reason::Degraded)
                .0,
            Reason::Degraded,
        ),
        other => other?,
    };
    let catalog = engine.catalog.load();
    Ok(draws
        .into_iter()
        .map(|draw| Choice::new(&catalog.signer, &state, &beliefs.experiment, draw))
        .collect())
}
