//! Protobuf over HTTP/1.1, as browsers send it.

use banditd::proto::{ChooseRequest, ChooseResponse};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use prost::Message;

use crate::harness::*;

fn choice_in_e() -> ChooseRequest {
    ChooseRequest { experiment_id: "e".into(), ..Default::default() }
}

#[test]
fn a_grpc_web_answer_ends_in_its_status_as_bytes_and_as_text() {
    let (site, message) = (Site::running(json!({})), choice_in_e().encode_to_vec());
    let frame = [&[0, 0, 0, 0, message.len() as u8], &message[..]].concat();
    for path in ["Choose", "GetReport"].map(Client::path) {
        let binary = site.header("content-type", "application/grpc-web+proto").post(&path, &frame);
        let as_text = "application/grpc-web-text";
        let text = site
            .header("content-type", as_text)
            .header("accept", as_text)
            .post(&path, STANDARD.encode(&frame));
        // Each frame is padded by itself.
        let decoded = text.body.chunks(4).flat_map(|four| STANDARD.decode(four).unwrap()).collect();
        for body in [binary.body, decoded] {
            assert!(body.ends_with(b"grpc-status:0\r\n"), "{path}: {body:?}");
        }
    }
    assert_eq!(site.totals().1, 2);
}

#[test]
fn attributes_are_read_as_any_protobuf_map() {
    let site = Site::running(json!({ "attributes": ["a", "b"], "eventRetention": "86400s" }));
    let choose = |entries: &[&[u8]]| {
        let mut request = choice_in_e().encode_to_vec();
        entries
            .iter()
            .for_each(|entry| request.extend([&[0x42, entry.len() as u8], *entry].concat()));
        site.header("content-type", "application/proto").post(&Client::path("Choose"), request)
    };
    // `b` has no value, `a` comes twice, and its last value comes before its name.
    let reply = choose(&[b"\x0A\x01b", b"\x0A\x01a\x12\x011", b"\x12\x012\x0A\x01a"]);
    assert!(ChooseResponse::decode(&reply.body[..]).unwrap().propensity.is_some());
    assert_eq!(site.on_e("ListEvents", json!({}))["events"][0]["attributes"], json!({ "a": "2" }));

    let refusal = choose(&[b"\x0A\x01a\x12\x01\xFF"]).text();
    assert!(refusal.contains("attributes.a: is not UTF-8"), "{refusal}");
}
