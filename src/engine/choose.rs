//! Choosing variants, and counting their exposures.

use std::sync::Arc;

use futures_util::future::OptionFuture;
use rand::RngExt;

use super::occasion::{Occasion, Pick};
use super::{Caller, Engine};
use crate::experiment::{
    BrowserAccess, Decision, Error, Experiment, Outcome, Reason, Result, Route, Tally, Variant,
    Visit, limits,
};
use crate::store::{Durability, Shard, Transaction};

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
}

impl Choice {
    pub fn variant(&self) -> &Variant {
        &self.experiment.variants[self.position]
    }
}

enum Plan<F> {
    Decided(Pick),
    /// The store decides.
    Sticky(F),
}

impl Engine {
    /// Answers each request by itself, in order.
    pub async fn choose(
        &self,
        caller: Caller,
        requests: Vec<ChoiceRequest>,
    ) -> Vec<Result<Choice>> {
        self.with_catching_up(requests, |requests| self.choose_once(caller, requests)).await
    }

    async fn choose_once(
        &self,
        caller: Caller,
        requests: Vec<ChoiceRequest>,
    ) -> Vec<Result<Choice>> {
        let (now, mut rng) = (self.now(), self.rng());
        // The choices without a unit need nothing stored but their counts, which go in one job.
        let (shard, mut counts) = (Shard::of_nonce(rng.random()), Vec::new());
        let mut payload_bytes = 0;
        let plan = |ChoiceRequest { experiment_id, unit_id, visit }| {
            let occasion = Occasion::of(self.find(&experiment_id)?, now);
            let experiment = occasion.experiment();
            caller.admit(experiment, BrowserAccess::Choose)?;
            payload_bytes += experiment.variants.largest_payload();
            if payload_bytes > limits::BATCH_PAYLOAD_BYTES {
                let message = "the payloads of this batch could pass the limit of 8 MiB; send smaller batches";
                return Err(Error::Exhausted(message.into()));
            }
            let unit =
                (!unit_id.is_empty()).then(|| self.catalog.load().signer.unit("unit_id", &unit_id));
            let (fallback, plan) = match (experiment.route(&visit, now)?, unit.transpose()?) {
                (Route::Fixed(position, reason), _) => {
                    (position, Plan::Decided(Pick::uncounted(position, reason)))
                }
                (Route::Open(offer), None) => {
                    let pick = occasion.draw(&offer, &visit, None, shard, &mut rng);
                    counts.extend(occasion.count(&pick));
                    (offer.fallback(), Plan::Decided(pick))
                }
                (Route::Open(offer), Some(unit)) => {
                    let (live, mut rng) = (occasion.live.clone(), self.rng());
                    let assign = move |transaction: &mut Transaction<'_>| {
                        // By now the unit may have got a variant that was added a moment ago.
                        let occasion = Occasion::of(live.clone(), now);
                        let pick = occasion.assign(transaction, unit, &visit, &mut rng)?;
                        Ok((occasion, pick))
                    };
                    (offer.fallback(), Plan::Sticky(self.transact(Durability::Written, assign)))
                }
            };
            Ok((occasion, fallback, plan))
        };
        let plans: Vec<Result<_>> = requests.into_iter().map(plan).collect();
        let logged = (!counts.is_empty()).then(|| {
            self.transact(Durability::Written, move |transaction| {
                counts.iter().for_each(|count| transaction.log(shard, count.clone()));
                Ok(())
            })
        });
        let logged = OptionFuture::from(logged).await.unwrap_or(Ok(()));

        let mut choices = Vec::with_capacity(plans.len());
        for plan in plans {
            choices.push(match plan {
                Err(refusal) => Err(refusal),
                Ok((occasion, fallback, plan)) => {
                    let picked = match plan {
                        Plan::Decided(pick) if pick.counted => {
                            logged.clone().map(|()| (None, pick))
                        }
                        Plan::Decided(pick) => Ok((None, pick)),
                        Plan::Sticky(assigned) => {
                            assigned.await.map(|(later, pick)| (Some(later), pick))
                        }
                    };
                    match picked {
                        Ok((later, pick)) => self.sign(&later.unwrap_or(occasion), pick),
                        Err(Error::Unavailable(_)) => {
                            self.sign(&occasion, Pick::uncounted(fallback, Reason::Degraded))
                        }
                        Err(refusal) => Err(refusal),
                    }
                }
            });
        }
        choices
    }

    fn sign(&self, occasion: &Occasion, pick: Pick) -> Result<Choice> {
        let Pick { position, reason, ticket, counted } = pick;
        let experiment = occasion.beliefs.experiment.clone();
        let variant = experiment.variants[position].number;
        if counted {
            occasion.live.note_served(variant, Tally::EXPOSURE);
        }
        let decision = Decision { experiment: experiment.uid, variant, ticket };
        let decision_id = self.catalog.load().signer.sign(&decision)?;
        Ok(Choice { experiment, position, decision_id, reason })
    }

    /// Counts the exposure of a choice that was deferred.
    pub async fn expose(&self, caller: Caller, decision_id: &str) -> Result<Outcome> {
        let attempt = async |_| vec![self.expose_once(caller, decision_id).await];
        self.with_catching_up(vec![()], attempt).await.swap_remove(0)
    }

    async fn expose_once(&self, caller: Caller, decision_id: &str) -> Result<Outcome> {
        let Decision { experiment, variant, ticket } =
            self.catalog.load().signer.verify(decision_id)?;
        let (live, now) = (self.find_uid(experiment)?, self.now());
        caller.admit(&live.experiment(), BrowserAccess::Choose)?;
        let Some(ticket) = ticket else { return Ok(Outcome::NotExposed) };
        let exposed = live.clone();
        let expose = self.transact(Durability::Written, move |transaction| {
            let mut claim = exposed.claim(transaction, &ticket)?;
            if claim.exposure.is_some() || claim.moved_to.is_some() {
                return Ok(Outcome::Duplicate);
            }
            let exposure =
                exposed.expose_deferred(transaction, variant, &ticket, &mut claim, now)?;
            Ok(if exposure.is_some() { Outcome::Recorded } else { Outcome::Late })
        });
        let outcome = expose.await?;
        if outcome == Outcome::Recorded {
            live.note_served(variant, Tally::EXPOSURE);
        }
        Ok(outcome)
    }
}
