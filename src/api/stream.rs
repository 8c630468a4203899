//! `DecisionService.Stream`. The choices that have arrived together are made as one batch, and so are
//! the rewards and the exposures.

use std::net::IpAddr;
use std::sync::Arc;

use futures_util::FutureExt;
use futures_util::stream::{self, Stream, StreamExt};
use tokio::sync::{Semaphore, oneshot};
use tonic::codec::CompressionEncoding::Gzip;
use tonic::{Status, Streaming};

use super::admission::{Identity, Reservation};
use super::codec::Codec;
use super::proto::stream_request::Call;
use super::proto::stream_response::Answer;
use super::proto::{self, StreamRequest, StreamResponse};
use super::{Api, Request, Response, access, decisions};
use crate::base::{Error, Result, limits};

/// So many choices cannot pass the limit on a batch's payloads.
const BATCH: usize = limits::BATCH_PAYLOAD_BYTES / limits::PAYLOAD_BYTES;
/// With this many calls unanswered or unread, a stream is read no further. It then cannot take all turns.
const CALLS_AT_ONCE: usize = 512;

enum Batch {
    Choices(Vec<Result<proto::ChooseRequest>>),
    Exposures(Vec<Result<proto::ExposeRequest>>),
    Rewards(Vec<Result<proto::RewardRequest>>),
    Ranking(proto::RankRequest),
    Refund(proto::RefundRequest),
    NoCall,
}

type Tags = Vec<u64>;

fn batches(requests: impl Iterator<Item = StreamRequest>) -> Vec<(Tags, Batch)> {
    fn add<M>((tags, requests): &mut (Tags, Vec<Result<M>>), tag: u64, request: M) {
        tags.push(tag);
        requests.push(Ok(request));
    }
    let (mut choices, mut exposures, mut rewards) = Default::default();
    let mut all = Vec::new();
    for StreamRequest { tag, call } in requests {
        match call {
            Some(Call::Choose(request)) => add(&mut choices, tag, request),
            Some(Call::Expose(request)) => add(&mut exposures, tag, request),
            Some(Call::Reward(request)) => add(&mut rewards, tag, request),
            Some(Call::Rank(request)) => all.push((vec![tag], Batch::Ranking(request))),
            Some(Call::Refund(request)) => all.push((vec![tag], Batch::Refund(request))),
            None => all.push((vec![tag], Batch::NoCall)),
        }
    }
    let together = [
        (choices.0, Batch::Choices(choices.1)),
        (exposures.0, Batch::Exposures(exposures.1)),
        (rewards.0, Batch::Rewards(rewards.1)),
    ];
    all.extend(together.into_iter().filter(|(tags, _)| !tags.is_empty()));
    all
}

impl Batch {
    async fn answer(self, api: &Api, identity: &mut Identity) -> Result<Vec<Answer>> {
        fn each<A: Into<B>, B>(results: Vec<Result<A>>, answer: fn(B) -> Answer) -> Vec<Answer> {
            results
                .into_iter()
                .map(|result| {
                    result
                        .map_or_else(|error| Answer::Error(error.into()), |own| answer(own.into()))
                })
                .collect()
        }
        Ok(match self {
            Self::Choices(requests) => {
                each(decisions::choose(api, identity, requests).await?, Answer::Choose)
            }
            Self::Exposures(requests) => {
                each(decisions::expose(api, identity, requests).await?, Answer::Expose)
            }
            Self::Rewards(requests) => {
                each(decisions::reward(api, identity, requests).await?, Answer::Reward)
            }
            Self::Ranking(request) => {
                vec![Answer::Rank(Box::pin(decisions::rank(api, identity, request)).await?)]
            }
            Self::Refund(request) => {
                vec![Answer::Refund(Box::pin(decisions::refund(api, identity, request)).await?)]
            }
            Self::NoCall => {
                return Err(Error::invalid(
                    "call",
                    "is required: one of choose, rank, expose, reward and refund",
                ));
            }
        })
    }
}

async fn respond(
    api: Arc<Api>,
    mut identity: Identity,
    tags: Tags,
    batch: Batch,
) -> Vec<StreamResponse> {
    let answers = async {
        let _turns = api.admission.take_turns(tags.len()).await?;
        batch.answer(&api, &mut identity).await
    };
    let answers =
        answers.await.unwrap_or_else(|error| vec![Answer::Error(error.into()); tags.len()]);
    tags.into_iter()
        .zip(answers)
        .map(|(tag, answer)| StreamResponse { tag, answer: Some(answer) })
        .collect()
}

/// An open stream.
struct Reader {
    api: Arc<Api>,
    /// The headers that opened it. Its key is checked for each batch, since it may be revoked.
    opening: http::Request<()>,
    peer: IpAddr,
}

impl Reader {
    /// The batches of `requests`, until those end. If they end in a failure, that goes to `ending`.
    fn read(
        self,
        requests: Streaming<StreamRequest>,
        ending: oneshot::Sender<Status>,
    ) -> impl Stream<Item = (Identity, Tags, Batch)> {
        let draining = self.api.draining.clone();

        let stopped = stream::once(std::future::ready(vec![Err(Status::unavailable(
            "the server is stopping",
        ))]))
        .filter({
            let draining = draining.clone();
            move |_| std::future::ready(draining.is_cancelled())
        });
        let chunks =
            requests.ready_chunks(BATCH).take_until(draining.cancelled_owned()).chain(stopped);
        stream::unfold(
            (Box::pin(chunks), self, Some(ending)),
            async |(mut chunks, reader, ending)| {
                let (ending, mut chunk) = (ending?, chunks.next().await?);
                let identity = match reader.api.admission.identify(
                    &reader.opening,
                    reader.peer,
                    access::STREAM,
                ) {
                    Ok(identity) => identity,
                    Err(refusal) => return ending.send(refusal.into()).ok().and(None),
                };
                let failure = chunk
                    .iter()
                    .position(Result::is_err)
                    .and_then(|index| chunk.split_off(index).swap_remove(0).err());
                let ending = match failure {
                    Some(status) => ending.send(with_cause(status)).ok().and(None),
                    None => Some(ending),
                };
                let found = batches(chunk.into_iter().flatten())
                    .into_iter()
                    .map(move |(tags, batch)| (identity.clone(), tags, batch));
                Some((stream::iter(found), (chunks, reader, ending)))
            },
        )
        .flatten()
    }
}

fn with_cause(status: Status) -> Status {
    super::status::with_cause(status, limits::STREAM_REQUEST_BYTES)
}

/// All that has been read is answered before the stream ends, also if it ends in a failure.
fn responses(
    reader: Reader,
    memory: Reservation,
    requests: Streaming<StreamRequest>,
) -> impl Stream<Item = Result<StreamResponse, Status>> {
    let (api, (ending, ended)) = (reader.api.clone(), oneshot::channel());
    let room = Arc::new(Semaphore::new(CALLS_AT_ONCE));
    let tasks = reader.read(requests, ending).then(move |(identity, tags, batch)| {
        let (api, places) = (api.clone(), room.clone().acquire_many_owned(tags.len() as u32));
        // Each batch is a task, so that it gives its turns back even if the caller reads nothing.
        places.map(|places| {
            tokio::spawn(async { (respond(api, identity, tags, batch).await, places.ok()) })
        })
    });
    let answers = tasks
        .buffer_unordered(CALLS_AT_ONCE)
        .flat_map(|done| stream::iter(done.unwrap_or_default().0));
    let ending = stream::once(async move {
        let _held = memory;
        ended.await.ok().map(Err)
    });
    answers.map(Ok).chain(ending.filter_map(std::future::ready))
}

pub async fn open(api: &Arc<Api>, request: Request, peer: IpAddr) -> Result<Response> {
    api.admission.identify(&request, peer, access::STREAM)?;
    let (memory, mut opening) = (api.admission.reserve_stream()?, http::Request::default());
    opening.headers_mut().clone_from(request.headers());
    let mut reader = Some((Reader { api: api.clone(), opening, peer }, memory));
    let service = tower::service_fn(move |request: tonic::Request<_>| {
        let responses = reader.take().map(|(reader, memory)| {
            tonic::Response::new(responses(reader, memory, request.into_inner()))
        });
        std::future::ready(responses.ok_or_else(|| Status::internal("the stream was opened twice")))
    });
    let mut grpc = tonic::server::Grpc::new(Codec::default())
        .accept_compressed(Gzip)
        .max_decoding_message_size(limits::STREAM_REQUEST_BYTES);
    Ok(grpc.streaming(service, request).await)
}
