//! `Stream`, and batches of exposures.

use banditd::proto::decision_service_client::DecisionServiceClient;
use banditd::proto::stream_request::Call;
use banditd::proto::stream_response::Answer;
use banditd::proto::{self, Outcome, Reason, StreamRequest, StreamResponse};
use tokio::runtime::Runtime;
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};
use tonic::{Code, Status, Streaming};

use crate::harness::{Site, items, json, on_both_stores, text};

on_both_stores!(
    every_call_is_answered_under_its_tag_and_counts_once,
    each_exposure_of_a_batch_succeeds_or_fails_by_itself
);

struct Stream {
    requests: UnboundedSender<StreamRequest>,
    responses: Streaming<StreamResponse>,
    runtime: Runtime,
}

impl Stream {
    fn open(site: &Site, key: &str) -> Result<Self, Status> {
        let (runtime, (requests, mut unsent)) = (Runtime::new().unwrap(), unbounded_channel());
        let mut request = tonic::Request::new(futures_util::stream::poll_fn(move |context| {
            unsent.poll_recv(context)
        }));
        request.metadata_mut().insert("authorization", format!("Bearer {key}").parse().unwrap());
        let opened = runtime.block_on(async {
            DecisionServiceClient::connect(site.url.clone()).await.unwrap().stream(request).await
        });
        Ok(Self { requests, responses: opened?.into_inner(), runtime })
    }

    fn next(&mut self) -> Result<Option<StreamResponse>, Status> {
        self.runtime.block_on(self.responses.message())
    }

    /// Sends them all before it reads, and returns the answers in their order.
    fn ask(&mut self, calls: impl IntoIterator<Item = Option<Call>>) -> Vec<Answer> {
        let count = calls
            .into_iter()
            .zip(0..)
            .map(|(call, tag)| self.requests.send(StreamRequest { tag, call }).unwrap())
            .count();
        let mut responses: Vec<_> = (0..count).map(|_| self.next().unwrap().unwrap()).collect();
        responses.sort_by_key(|response| response.tag);
        assert!(responses.iter().zip(0..).all(|(response, tag)| response.tag == tag));
        responses.into_iter().map(|response| response.answer.unwrap()).collect()
    }
}

fn choose(unit_id: String) -> Option<Call> {
    Some(Call::Choose(proto::ChooseRequest {
        experiment_id: "e".into(),
        unit_id,
        ..Default::default()
    }))
}

fn every_call_is_answered_under_its_tag_and_counts_once(site: Site) {
    site.create("e", &["a", "b"], json!({}));
    let mut stream = Stream::open(&site, "server").unwrap();
    // This is more than the store's queue holds.
    let choices = stream.ask((0..12_000).map(|n| choose(format!("u{n}"))));
    let id = |answer: &Answer| match answer {
        Answer::Choose(choice) if choice.reason() == Reason::Sampled => choice.decision_id.clone(),
        other => panic!("{other:?}"),
    };
    let ids: Vec<String> = choices.iter().map(id).collect();
    let reward = |n: usize| {
        Some(Call::Reward(proto::RewardRequest {
            decision_id: ids[n % 500].clone(),
            reward_id: "order".into(),
            ..Default::default()
        }))
    };
    let is_recorded = |answer: &&Answer| matches!(answer, Answer::Reward(reward) if reward.credits[0].outcome() == Outcome::Recorded);
    assert_eq!(stream.ask((0..1_000).map(reward)).iter().filter(is_recorded).count(), 500);
    assert_eq!(site.totals(), (500, 12_000));

    let answers = stream.ask([
        None,
        Some(Call::Refund(proto::RefundRequest {
            decision_id: ids[0].clone(),
            reward_id: "order".into(),
            ..Default::default()
        })),
        Some(Call::Rank(proto::RankRequest {
            experiment_id: "e".into(),
            count: 2,
            ..Default::default()
        })),
        Some(Call::Expose(proto::ExposeRequest { decision_id: ids[1].clone() })),
        Some(Call::Choose(proto::ChooseRequest {
            experiment_id: "gone".into(),
            ..Default::default()
        })),
        choose("u7".into()),
    ]);
    let [
        Answer::Error(empty),
        Answer::Refund(refund),
        Answer::Rank(page),
        Answer::Expose(exposure),
        Answer::Error(missing),
        Answer::Choose(again),
    ] = &answers[..]
    else {
        panic!("{answers:?}")
    };
    assert_eq!([empty.code, missing.code], [Code::InvalidArgument as i32, Code::NotFound as i32]);
    assert_eq!(
        (refund.credits[0].outcome(), exposure.outcome(), page.items.len()),
        (Outcome::Recorded, Outcome::Duplicate, 2)
    );
    assert_eq!((again.reason(), &again.decision_id), (Reason::Sticky, &ids[7]));
    assert_eq!(site.totals(), (499, 12_002));

    stream.requests = unbounded_channel().0;
    assert_eq!(stream.next().unwrap(), None);
}

fn each_exposure_of_a_batch_succeeds_or_fails_by_itself(site: Site) {
    site.create("e", &["a", "b"], json!({}));
    let id = &site.on_e("Choose", json!({ "deferExposure": true }))["decisionId"];
    let answer = site.ok("BatchExpose", json!({ "requests": [{ "decisionId": id }, { "decisionId": "x" }, { "other": 1 }, { "decision_id": id }] }));
    let results = items(&answer["results"]);
    let mut outcomes = [0, 3].map(|i| text(&results[i]["exposure"]["outcome"]));
    outcomes.sort();
    assert_eq!(outcomes, ["OUTCOME_DUPLICATE", "OUTCOME_RECORDED"]);
    assert_eq!([&results[1]["error"]["code"], &results[2]["error"]["code"]], [3, 3]);
    assert_eq!(site.totals(), (0, 1));
}

#[test]
fn a_stream_needs_a_secret_key_and_ends_when_that_is_revoked() {
    let site = Site::running(json!({}));
    for (key, code) in [
        ("browser", Code::PermissionDenied),
        ("viewer", Code::PermissionDenied),
        ("other", Code::Unauthenticated),
    ] {
        assert_eq!(Stream::open(&site, key).err().unwrap().code(), code);
    }
    let key = site.ok("CreateKey", json!({ "key": { "name": "shop", "role": "ROLE_SERVER" } }));
    let mut stream = Stream::open(&site, &text(&key["secret"])).unwrap();
    stream.ask([choose("u".into())]);
    site.ok("RevokeKey", json!({ "name": "shop" }));
    stream.requests.send(StreamRequest { tag: 1, call: choose("v".into()) }).unwrap();
    assert_eq!(stream.next().unwrap_err().code(), Code::Unauthenticated);
    assert_eq!(site.totals(), (0, 1));
}

#[test]
fn a_request_past_the_limit_ends_the_stream_after_the_earlier_answers() {
    let site = Site::running(json!({}));
    let mut stream = Stream::open(&site, "server").unwrap();
    for (tag, unit) in [(1, "u".into()), (2, "u".repeat(600_000))] {
        stream.requests.send(StreamRequest { tag, call: choose(unit) }).unwrap();
    }
    assert_eq!(stream.next().unwrap().unwrap().tag, 1);
    assert!(stream.next().unwrap_err().message().contains("512 KiB"));
}

#[test]
fn a_server_that_stops_ends_its_streams_and_keeps_their_counts() {
    let mut site = Site::running(json!({}));
    let mut stream = Stream::open(&site, "server").unwrap();
    stream.ask([choose("u".into())]);
    site.restart();
    let status = stream.next().unwrap_err();
    assert_eq!((status.code(), status.message()), (Code::Unavailable, "the server is stopping"));
    assert_eq!(site.totals(), (0, 1));
}
