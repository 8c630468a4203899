//! `DecisionService`.

use tonic::{Request, Response, Status};

use super::admission::Identity;
use super::connect::MalformedItems;
use super::proto::decision_service_server::DecisionService;
use super::proto::{self, choose_result, reward_result};
use super::{Api, wire};
use crate::base::Result;
use crate::engine::serve::{self, Choice, ExperimentCredit};

type Reply<T> = Result<Response<T>, Status>;

pub(super) fn open<T>(mut request: Request<T>) -> Result<(Identity, T), Status> {
    let identity = request.extensions_mut().remove();
    Ok((
        identity.ok_or_else(|| Status::unauthenticated("no key was checked"))?,
        request.into_inner(),
    ))
}

fn open_batch<B, T>(
    mut request: Request<B>,
    items: fn(B) -> Vec<T>,
) -> Result<(Identity, Vec<Result<T>>), Status> {
    let MalformedItems(malformed) = request.extensions_mut().remove().unwrap_or_default();
    let (identity, batch) = open(request)?;
    let mut items: Vec<_> = items(batch).into_iter().map(Ok).collect();
    malformed.into_iter().for_each(|(index, error)| items[index] = Err(error));
    Ok((identity, items))
}

/// Hands the valid items to `answer`, and returns its answers and the errors of the others in the
/// order of `items`.
async fn each<A, B, F: Future<Output = Vec<Result<B>>>>(
    items: impl Iterator<Item = Result<A>>,
    answer: impl FnOnce(Vec<A>) -> F,
) -> Vec<Result<B>> {
    let (mut valid, mut refusals) = (Vec::with_capacity(items.size_hint().0), Vec::new());
    for (index, item) in items.enumerate() {
        match item {
            Ok(item) => valid.push(item),
            Err(refusal) => refusals.push((index, refusal)),
        }
    }
    let mut answers = answer(valid).await;
    refusals.into_iter().for_each(|(index, refusal)| answers.insert(index, Err(refusal)));
    answers
}

pub(super) async fn choose_each(
    api: &Api,
    mut identity: Identity,
    requests: Vec<Result<proto::ChooseRequest>>,
) -> Result<Vec<Result<Choice>>> {
    api.admission.charge(&mut identity, requests.len())?;
    let requests = requests.into_iter().map(|request| {
        let request = request?;
        let is_bot = identity.is_crawler(&request.user_agent);
        wire::choice_request(request, is_bot)
    });
    Ok(each(requests, |requests| serve::choose(&api.engine, &identity.caller, requests)).await)
}

async fn reward_each(
    api: &Api,
    mut identity: Identity,
    requests: Vec<Result<proto::RewardRequest>>,
) -> Result<Vec<Result<proto::RewardResponse>>> {
    let exposures: usize =
        requests.iter().flatten().map(|request| request.pending_exposures.len()).sum();
    api.admission.charge(&mut identity, requests.len() + exposures)?;
    let requests = requests.into_iter().map(|request| request?.try_into());
    let results =
        each(requests, |requests| serve::reward(&api.engine, &identity.caller, requests)).await;
    let credit = |credit: &ExperimentCredit| {
        api.metrics.count_reward(credit.credit.outcome);
        credit.into()
    };
    let response =
        |credits: Vec<_>| proto::RewardResponse { credits: credits.iter().map(credit).collect() };
    Ok(results.into_iter().map(|result| result.map(response)).collect())
}

#[tonic::async_trait]
impl DecisionService for Api {
    async fn choose(&self, request: Request<proto::ChooseRequest>) -> Reply<proto::ChooseResponse> {
        let (identity, request) = open(request)?;
        Ok(Response::new(
            choose_each(self, identity, vec![Ok(request)]).await?.swap_remove(0)?.into(),
        ))
    }

    async fn batch_choose(
        &self,
        request: Request<proto::BatchChooseRequest>,
    ) -> Reply<proto::BatchChooseResponse> {
        let (identity, requests) = open_batch(request, |batch| batch.requests)?;
        let result = |choice: Result<Choice>| proto::ChooseResult {
            result: Some(match choice {
                Ok(choice) => choose_result::Result::Choice(choice.into()),
                Err(error) => choose_result::Result::Error(error.into()),
            }),
        };
        let results =
            choose_each(self, identity, requests).await?.into_iter().map(result).collect();
        Ok(Response::new(proto::BatchChooseResponse { results }))
    }

    async fn rank(&self, request: Request<proto::RankRequest>) -> Reply<proto::RankResponse> {
        let (mut identity, request) = open(request)?;
        let is_bot = identity.is_crawler(&request.user_agent);
        let (request, slots) = wire::rank_request(request, is_bot)?;
        self.admission.charge(&mut identity, slots.count)?;
        let items =
            serve::rank(&self.engine, &identity.caller, request, slots.count, slots.visible)
                .await?
                .into_iter()
                .map(Into::into)
                .collect();
        Ok(Response::new(proto::RankResponse { items }))
    }

    async fn expose(&self, request: Request<proto::ExposeRequest>) -> Reply<proto::ExposeResponse> {
        let (identity, request) = open(request)?;

        let outcome = serve::expose(&self.engine, &identity.caller, &request.decision_id).await?;
        Ok(Response::new(proto::ExposeResponse { outcome: proto::Outcome::from(outcome).into() }))
    }

    async fn reward(&self, request: Request<proto::RewardRequest>) -> Reply<proto::RewardResponse> {
        let (identity, request) = open(request)?;
        Ok(Response::new(reward_each(self, identity, vec![Ok(request)]).await?.swap_remove(0)?))
    }

    async fn batch_reward(
        &self,
        request: Request<proto::BatchRewardRequest>,
    ) -> Reply<proto::BatchRewardResponse> {
        let (identity, requests) = open_batch(request, |batch| batch.requests)?;
        let result = |reward: Result<_>| proto::RewardResult {
            result: Some(match reward {
                Ok(reward) => reward_result::Result::Reward(reward),
                Err(error) => reward_result::Result::Error(error.into()),
            }),
        };
        let results =
            reward_each(self, identity, requests).await?.into_iter().map(result).collect();
        Ok(Response::new(proto::BatchRewardResponse { results }))
    }

    async fn refund(&self, request: Request<proto::RefundRequest>) -> Reply<proto::RefundResponse> {
        let (identity, request) = open(request)?;
        let credits = serve::refund(&self.engine, &identity.caller, request.try_into()?).await?;
        Ok(Response::new(proto::RefundResponse {
            credits: credits.iter().map(Into::into).collect(),
        }))
    }

    async fn link_units(
        &self,
        request: Request<proto::LinkUnitsRequest>,
    ) -> Reply<proto::LinkUnitsResponse> {
        let proto::LinkUnitsRequest { unit_id, alias_id } = request.into_inner();
        serve::link(&self.engine, &unit_id, &alias_id).await?;
        Ok(Response::new(proto::LinkUnitsResponse {}))
    }
}
