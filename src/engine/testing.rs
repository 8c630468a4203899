//! An engine with shorthands, for unit tests.

use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;

use super::serve::{self, Choice, ChoiceRequest, RewardRequest, RewardTarget};
use super::{Clock, Engine, admin, start, tasks};
use crate::attribution::Outcome;
use crate::base::{Result, SERVER_ITSELF};
use crate::counts::Tally;
use crate::experiment::{Draft, Visit};
use crate::store::Store;
use crate::store::redis::Redis;
use crate::store::schema::Collection;
use crate::testing::valkey::Valkey;

pub const DAY: Duration = Duration::from_secs(86_400);

pub async fn redis(valkey: &Valkey) -> Arc<dyn Store> {
    Arc::new(Redis::connect(&valkey.url(), false, metrics::Histogram::noop()).await.unwrap())
}

/// With the variants `a` and `b`. `settings` are lines of TOML.
pub fn draft(id: &str, settings: &str) -> Draft {
    let variants = "[[variants]]\nid = 'a'\n[[variants]]\nid = 'b'";
    Draft::from_toml(&format!("[experiment]\nid = '{id}'\n{settings}\n{variants}")).unwrap()
}

pub struct TestEngine(pub Arc<Engine>);

impl Deref for TestEngine {
    type Target = Engine;

    fn deref(&self) -> &Engine {
        &self.0
    }
}

impl TestEngine {
    pub async fn start(store: Arc<dyn Store>, seed: u64) -> Self {
        Self(start(store, Clock::default(), seed, false).await.unwrap())
    }

    pub async fn visit(&self, id: &str, unit: &str, visit: Visit) -> Choice {
        self.try_visit(id, unit, visit).await.unwrap()
    }

    pub async fn try_visit(&self, id: &str, unit: &str, visit: Visit) -> Result<Choice> {
        let request = ChoiceRequest {
            experiment_id: id.into(),
            unit_id: unit.into(),
            visit,
            ..ChoiceRequest::default()
        };
        serve::choose(self, &SERVER_ITSELF, vec![request]).await.remove(0)
    }

    pub async fn reward(&self, request: RewardRequest) -> Result<Vec<Outcome>> {
        let credits = serve::reward(self, &SERVER_ITSELF, vec![request]).await.remove(0)?;
        Ok(credits.iter().map(|credit| credit.credit.outcome).collect())
    }

    pub async fn convert(&self, choice: &Choice) -> Result<Outcome> {
        Ok(self
            .reward(RewardRequest::to(RewardTarget::Decision(choice.decision_id.clone())))
            .await?[0])
    }

    pub async fn total(&self, id: &str) -> Tally {
        admin::get(self, &SERVER_ITSELF, id).await.unwrap().total()
    }

    pub async fn records(&self, collections: &'static [Collection]) -> usize {
        self.store.scan(collections).try_concat().await.unwrap().len()
    }

    pub async fn sweep(&self) -> Result<usize> {
        tasks::sweep::sweep(self).await
    }

    pub async fn checkpoint(&self) -> Result<u64> {
        tasks::checkpoint::checkpoint(self).await
    }
}
