//! What strangers can send, and how little of the server it takes.

use std::io::{Read, Write};
use std::net::TcpStream;

use banditd::proto::{self, decision_service_client::DecisionServiceClient};
use futures_util::future::join_all;
use tonic::Code;
use tonic::codec::CompressionEncoding;
use tonic::transport::Endpoint;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;

use crate::harness::*;

fn connect(site: &Site) -> TcpStream {
    TcpStream::connect(site.url.replace("http://", "")).unwrap()
}

#[test]
fn an_idle_connection_is_closed() {
    assert_eq!(connect(&Site::with("--idle-timeout 50ms")).read(&mut [0]).unwrap(), 0);
}

#[test]
fn idle_strangers_make_room_and_a_connection_with_a_secret_key_keeps_its_place() {
    let site = Site::with("--max-connections 20");
    let mut backend = connect(&site);
    let mut call = || {
        write!(backend, "GET /healthz HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer server\r\n\r\n")
            .unwrap();
        assert!(backend.read(&mut [0; 1_000]).unwrap() > 0);
    };
    call();
    let mut idle: Vec<TcpStream> = (0..100).map(|_| connect(&site)).collect();
    assert_eq!(site.key("").get("/readyz").status, 200);
    assert_eq!(idle[0].read(&mut [0]).unwrap(), 0);
    call();
}

#[test]
fn a_packed_batch_of_a_million_items_is_refused_and_charged() {
    let site = Site::with("--client-ip-header x-real-ip");
    let bomb = gzip(format!("{{\"requests\":[{}{{}}]}}", "{},".repeat(1_390_000)).as_bytes());
    let browser = site.key("browser").header("content-encoding", "gzip");
    let messages: Vec<String> = (0..8)
        .map(|_| text(&browser.post(&Client::path("BatchChoose"), &bomb).json()["message"]))
        .collect();
    assert!(
        messages[0].contains("512 KiB") && messages[7].contains("items a second"),
        "{messages:?}"
    );

    assert!(
        browser
            .key("server")
            .post(&Client::path("BatchChoose"), &bomb)
            .text()
            .contains("batch is 1000")
    );

    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client = DecisionServiceClient::connect(site.url.clone()).await.unwrap();
        let many =
            proto::ChooseRequest { candidates: vec!["a".into(); 1_000_000], ..Default::default() };
        for (requests, cause) in [
            (vec![Default::default(); 1_000_000], "batch is 1000"),
            (vec![many], "limit is 250000"),
        ] {
            let mut request = tonic::Request::new(proto::BatchChooseRequest { requests });
            request.metadata_mut().insert("authorization", "Bearer server".parse().unwrap());
            let refusal = client
                .clone()
                .send_compressed(CompressionEncoding::Gzip)
                .batch_choose(request)
                .await
                .unwrap_err();
            assert!(
                refusal.code() == Code::InvalidArgument && refusal.message().contains(cause),
                "{refusal}"
            );
        }
    });
}

#[test]
fn health_checks_are_small_and_watches_are_capped_apart_from_them() {
    let site = Site::with("--max-streams 5000");
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let client =
            HealthClient::new(Endpoint::new(site.url.clone()).unwrap().connect().await.unwrap());
        let large = HealthCheckRequest { service: "x".repeat(4_000_000) };
        let refusal = client.clone().check(large).await.unwrap_err();
        assert!(refusal.message().contains("limit of 1 KiB"), "{refusal}");

        let watch = async |_| client.clone().watch(HealthCheckRequest::default()).await;
        let mut watches = Vec::new();
        for _ in 0..21 {
            watches.extend(join_all((0..100).map(watch)).await);
        }
        let held = watches.iter().filter(|watch| watch.is_ok()).count();
        assert!((2_000..=2_048).contains(&held), "{held}");
        client.clone().check(HealthCheckRequest::default()).await.unwrap();
    });
}

#[test]
fn a_form_is_small_too() {
    assert_eq!(
        Site::new()
            .key("")
            .header("expect", "100-continue")
            .post("/sign-in", vec![b'x'; 300_000])
            .status,
        429
    );
}
