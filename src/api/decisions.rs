//! The calls of `DecisionService`, however they have come: alone, in a batch or in a stream.

use futures_util::future::join_all;

use super::admission::Identity;
use super::{Api, proto, wire};
use crate::base::Result;
use crate::engine::serve::{self, Choice, ExperimentCredit};

/// The errors of a batch's invalid items, each with its index.
struct Refusals(Vec<(usize, crate::base::Error)>);

impl Refusals {
    /// Also returns the valid items.
    fn among<A>(items: impl Iterator<Item = Result<A>>) -> (Self, Vec<A>) {
        let (mut refusals, mut valid) = (Vec::new(), Vec::with_capacity(items.size_hint().0));
        for (index, item) in items.enumerate() {
            match item {
                Ok(item) => valid.push(item),
                Err(refusal) => refusals.push((index, refusal)),
            }
        }
        (Self(refusals), valid)
    }

    /// Puts each in its place among the `answers` to the valid items.
    fn rejoin<B>(self, mut answers: Vec<Result<B>>) -> Vec<Result<B>> {
        self.0.into_iter().for_each(|(index, refusal)| answers.insert(index, Err(refusal)));
        answers
    }
}

pub async fn choose(
    api: &Api,
    identity: &mut Identity,
    requests: Vec<Result<proto::ChooseRequest>>,
) -> Result<Vec<Result<Choice>>> {
    api.admission.charge(identity, requests.len())?;
    let (refusals, requests) = Refusals::among(requests.into_iter().map(|request| {
        let request = request?;
        let is_bot = identity.is_crawler(&request.user_agent);
        wire::choice_request(request, is_bot)
    }));
    Ok(refusals.rejoin(serve::choose(&api.engine, &identity.caller, requests).await))
}

pub async fn rank(
    api: &Api,
    identity: &mut Identity,
    request: proto::RankRequest,
) -> Result<proto::RankResponse> {
    let is_bot = identity.is_crawler(&request.user_agent);
    let (request, slots) = wire::rank_request(request, is_bot)?;
    api.admission.charge(identity, slots.count)?;
    let items =
        serve::rank(&api.engine, &identity.caller, request, slots.count, slots.visible).await?;
    Ok(proto::RankResponse { items: items.into_iter().map(Into::into).collect() })
}

pub async fn expose(
    api: &Api,
    identity: &mut Identity,
    requests: Vec<Result<proto::ExposeRequest>>,
) -> Result<Vec<Result<proto::ExposeResponse>>> {
    api.admission.charge(identity, requests.len())?;
    let caller = &identity.caller;
    let expose = |request: Result<proto::ExposeRequest>| async move {
        let outcome = serve::expose(&api.engine, caller, &request?.decision_id).await?;
        Ok(proto::ExposeResponse { outcome: proto::Outcome::from(outcome).into() })
    };
    Ok(join_all(requests.into_iter().map(expose)).await)
}

pub async fn reward(
    api: &Api,
    identity: &mut Identity,
    requests: Vec<Result<proto::RewardRequest>>,
) -> Result<Vec<Result<proto::RewardResponse>>> {
    let exposures: usize =
        requests.iter().flatten().map(|request| request.pending_exposures.len()).sum();
    api.admission.charge(identity, requests.len() + exposures)?;
    let (refusals, requests) =
        Refusals::among(requests.into_iter().map(|request| request?.try_into()));
    let results = refusals.rejoin(serve::reward(&api.engine, &identity.caller, requests).await);
    let credit = |credit: &ExperimentCredit| {
        api.metrics.count_reward(credit.credit.outcome);
        credit.into()
    };
    let response =
        |credits: Vec<_>| proto::RewardResponse { credits: credits.iter().map(credit).collect() };
    Ok(results.into_iter().map(|result| result.map(response)).collect())
}

pub async fn refund(
    api: &Api,
    identity: &Identity,
    request: proto::RefundRequest,
) -> Result<proto::RefundResponse> {
    let credits = serve::refund(&api.engine, &identity.caller, request.try_into()?).await?;
    Ok(proto::RefundResponse { credits: credits.iter().map(Into::into).collect() })
}
