//! `DecisionService`.

use tonic::{Request, Response, Status};

use super::admission::Identity;
use super::proto::decision_service_server::DecisionService;
use super::proto::{self, choose_result, reward_result};
use super::{Api, wire};
use crate::engine::Choice;
use crate::experiment::{Result, limits, require};

type Reply<T> = Result<Response<T>, Status>;

fn open<T>(request: Request<T>) -> Result<(Identity, T), Status> {
    let identity = request.extensions().get().copied();
    Ok((
        identity.ok_or_else(|| Status::unauthenticated("no key was checked"))?,
        request.into_inner(),
    ))
}

/// Hands the sound items to `answer`, and puts its answers among the refusals of the others.
async fn each<A, B, F: Future<Output = Vec<Result<B>>>>(
    items: impl Iterator<Item = Result<A>>,
    answer: impl FnOnce(Vec<A>) -> F,
) -> Vec<Result<B>> {
    let (mut sound, mut refusals) = (Vec::with_capacity(items.size_hint().0), Vec::new());
    for (place, item) in items.enumerate() {
        match item {
            Ok(item) => sound.push(item),
            Err(refusal) => refusals.push((place, refusal)),
        }
    }
    let mut answers = answer(sound).await;
    refusals.into_iter().for_each(|(place, refusal)| answers.insert(place, Err(refusal)));
    answers
}

impl Api {
    fn admit_batch(&self, identity: Identity, size: usize) -> Result<()> {
        require(size <= limits::BATCH, "requests", || {
            format!("has {size} items; the limit on a batch is {}", limits::BATCH)
        })?;
        self.admission.spend(identity, size)
    }

    pub(super) async fn choose_each(
        &self,
        identity: Identity,
        requests: Vec<proto::ChooseRequest>,
    ) -> Result<Vec<Result<Choice>>> {
        self.admit_batch(identity, requests.len())?;
        let requests = requests.into_iter().map(|request| {
            let is_bot = identity.is_crawler(&request.user_agent);
            wire::choice_request(request, is_bot)
        });
        Ok(each(requests, |requests| self.engine.choose(identity.caller(), requests)).await)
    }

    async fn reward_each(
        &self,
        identity: Identity,
        requests: Vec<proto::RewardRequest>,
    ) -> Result<Vec<Result<proto::RewardResponse>>> {
        self.admit_batch(identity, requests.len())?;
        let requests = requests.into_iter().map(TryInto::try_into);
        let results =
            each(requests, |requests| self.engine.reward(identity.caller(), requests)).await;
        let credit = |credit: &crate::engine::Credit| {
            self.metrics.count_reward(credit.outcome);
            credit.into()
        };
        let response = |credits: Vec<_>| proto::RewardResponse {
            credits: credits.iter().map(credit).collect(),
        };
        Ok(results.into_iter().map(|result| result.map(response)).collect())
    }
}

#[tonic::async_trait]
impl DecisionService for Api {
    async fn choose(&self, request: Request<proto::ChooseRequest>) -> Reply<proto::ChooseResponse> {
        let (identity, request) = open(request)?;
        Ok(Response::new(self.choose_each(identity, vec![request]).await?.swap_remove(0)?.into()))
    }

    async fn batch_choose(
        &self,
        request: Request<proto::BatchChooseRequest>,
    ) -> Reply<proto::BatchChooseResponse> {
        let (identity, batch) = open(request)?;
        let result = |choice: Result<Choice>| proto::ChooseResult {
            result: Some(match choice {
                Ok(choice) => choose_result::Result::Choice(choice.into()),
                Err(error) => choose_result::Result::Error(error.into()),
            }),
        };
        let results =
            self.choose_each(identity, batch.requests).await?.into_iter().map(result).collect();
        Ok(Response::new(proto::BatchChooseResponse { results }))
    }

    async fn expose(&self, request: Request<proto::ExposeRequest>) -> Reply<proto::ExposeResponse> {
        let (identity, request) = open(request)?;
        self.admission.spend(identity, 1)?;
        let outcome = self.engine.expose(identity.caller(), &request.decision_id).await?;
        Ok(Response::new(proto::ExposeResponse { outcome: proto::Outcome::from(outcome).into() }))
    }

    async fn reward(&self, request: Request<proto::RewardRequest>) -> Reply<proto::RewardResponse> {
        let (identity, request) = open(request)?;
        Ok(Response::new(self.reward_each(identity, vec![request]).await?.swap_remove(0)?))
    }

    async fn batch_reward(
        &self,
        request: Request<proto::BatchRewardRequest>,
    ) -> Reply<proto::BatchRewardResponse> {
        let (identity, batch) = open(request)?;
        let result = |reward: Result<_>| proto::RewardResult {
            result: Some(match reward {
                Ok(reward) => reward_result::Result::Reward(reward),
                Err(error) => reward_result::Result::Error(error.into()),
            }),
        };
        let results =
            self.reward_each(identity, batch.requests).await?.into_iter().map(result).collect();
        Ok(Response::new(proto::BatchRewardResponse { results }))
    }

    async fn link_units(
        &self,
        request: Request<proto::LinkUnitsRequest>,
    ) -> Reply<proto::LinkUnitsResponse> {
        let proto::LinkUnitsRequest { unit_id, alias_id } = request.into_inner();
        self.engine.link(&unit_id, &alias_id).await?;
        Ok(Response::new(proto::LinkUnitsResponse {}))
    }
}
