//! The unary calls of `DecisionService`, from the bytes of a request to those of its answer.
//!
//! They go around tonic's server and reflection, which would each take longer than the decision.

use bytes::Bytes;
use prost::{Message, Name};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::admission::Identity;
use super::connect::Encoding;
use super::packing::FRAME_HEADER;
use super::proto::{self, choose_result, expose_result, reward_result};
use super::{Api, bounds, decisions, json};
use crate::base::{Error, Result};
use crate::engine::serve;

/// Each item of a batch may be malformed by itself.
pub enum Call {
    Choose(proto::ChooseRequest),
    BatchChoose(Vec<Result<proto::ChooseRequest>>),
    Rank(proto::RankRequest),
    Expose(proto::ExposeRequest),
    BatchExpose(Vec<Result<proto::ExposeRequest>>),
    Reward(proto::RewardRequest),
    BatchReward(Vec<Result<proto::RewardRequest>>),
    Refund(proto::RefundRequest),
    LinkUnits(proto::LinkUnitsRequest),
}

/// A request's message, unpacked.
pub struct Unparsed {
    pub bytes: Bytes,
    pub encoding: Encoding,
    pub most_values: usize,
}

pub type Parser = fn(Unparsed) -> Result<Call>;

trait Request: Message + Name + Default + DeserializeOwned {}
impl<M: Message + Name + Default + DeserializeOwned> Request for M {}

impl Unparsed {
    fn decode<M: Message + Default>(self, is_batch: bool) -> Result<M> {
        bounds::check_proto(&self.bytes, is_batch, self.most_values)?;
        M::decode(&self.bytes[..]).map_err(|error| Error::invalid("request", error.to_string()))
    }

    fn one<M: Request>(self) -> Result<M> {
        match self.encoding {
            Encoding::Proto => self.decode(false),
            Encoding::Json => bounds::check_json(&self.bytes, self.most_values)
                .and_then(|()| json::read(&self.bytes)),
        }
    }

    fn batch<B: Message + Default, M: Request>(
        self,
        items: fn(B) -> Vec<M>,
    ) -> Result<Vec<Result<M>>> {
        if self.encoding == Encoding::Proto {
            return Ok(items(self.decode(true)?).into_iter().map(Ok).collect());
        }
        let items = bounds::split_batch(&self.bytes)?;
        bounds::check_json(&self.bytes, self.most_values)?;
        Ok(items.iter().map(|item| json::read(item.get().as_bytes())).collect())
    }
}

/// Protobuf comes after room for the header of a gRPC frame.
fn encode(encoding: Encoding, message: &(impl Message + Serialize)) -> Result<Vec<u8>> {
    if encoding == Encoding::Json {
        return json::write(message);
    }
    let mut frame = Vec::with_capacity(FRAME_HEADER + message.encoded_len());
    frame.resize(FRAME_HEADER, 0);
    message.encode_raw(&mut frame);
    Ok(frame)
}

/// The results of a batch, each as the member of a oneof that holds an answer or an error.
fn members<A: Into<B>, B, M>(
    results: Vec<Result<A>>,
    answer: fn(B) -> M,
    error: fn(proto::Error) -> M,
) -> impl Iterator<Item = Option<M>> {
    results.into_iter().map(move |result| {
        Some(result.map_or_else(|refusal| error(refusal.into()), |own| answer(own.into())))
    })
}

impl Call {
    pub fn parser(method: &str) -> Option<Parser> {
        Some(match method {
            "Choose" => |message| message.one().map(Self::Choose),
            "Rank" => |message| message.one().map(Self::Rank),
            "Expose" => |message| message.one().map(Self::Expose),
            "Reward" => |message| message.one().map(Self::Reward),
            "Refund" => |message| message.one().map(Self::Refund),
            "LinkUnits" => |message| message.one().map(Self::LinkUnits),
            "BatchChoose" => |message| {
                message
                    .batch(|batch: proto::BatchChooseRequest| batch.requests)
                    .map(Self::BatchChoose)
            },
            "BatchExpose" => |message| {
                message
                    .batch(|batch: proto::BatchExposeRequest| batch.requests)
                    .map(Self::BatchExpose)
            },
            "BatchReward" => |message| {
                message
                    .batch(|batch: proto::BatchRewardRequest| batch.requests)
                    .map(Self::BatchReward)
            },
            _ => return None,
        })
    }

    /// The larger futures are boxed, so that a choice does not carry their state.
    pub async fn answer(
        self,
        api: &Api,
        identity: &mut Identity,
        encoding: Encoding,
    ) -> Result<Vec<u8>> {
        match self {
            Self::Choose(request) => {
                let choice =
                    decisions::choose(api, identity, vec![Ok(request)]).await?.swap_remove(0)?;
                encode(encoding, &proto::ChooseResponse::from(choice))
            }
            Self::Reward(request) => encode(
                encoding,
                &decisions::reward(api, identity, vec![Ok(request)]).await?.swap_remove(0)?,
            ),
            Self::Expose(request) => encode(
                encoding,
                &decisions::expose(api, identity, vec![Ok(request)]).await?.swap_remove(0)?,
            ),
            Self::Rank(request) => {
                encode(encoding, &Box::pin(decisions::rank(api, identity, request)).await?)
            }
            Self::Refund(request) => {
                encode(encoding, &Box::pin(decisions::refund(api, identity, request)).await?)
            }
            Self::LinkUnits(request) => {
                serve::link(&api.engine, &request.unit_id, &request.alias_id).await?;
                encode(encoding, &proto::LinkUnitsResponse {})
            }
            Self::BatchChoose(requests) => {
                let results = members(
                    decisions::choose(api, identity, requests).await?,
                    choose_result::Result::Choice,
                    choose_result::Result::Error,
                );
                encode(
                    encoding,
                    &proto::BatchChooseResponse {
                        results: results.map(|result| proto::ChooseResult { result }).collect(),
                    },
                )
            }
            Self::BatchExpose(requests) => {
                let results = members(
                    decisions::expose(api, identity, requests).await?,
                    expose_result::Result::Exposure,
                    expose_result::Result::Error,
                );
                encode(
                    encoding,
                    &proto::BatchExposeResponse {
                        results: results.map(|result| proto::ExposeResult { result }).collect(),
                    },
                )
            }
            Self::BatchReward(requests) => {
                let results = members(
                    decisions::reward(api, identity, requests).await?,
                    reward_result::Result::Reward,
                    reward_result::Result::Error,
                );
                encode(
                    encoding,
                    &proto::BatchRewardResponse {
                        results: results.map(|result| proto::RewardResult { result }).collect(),
                    },
                )
            }
        }
    }
}
