//! `tests/js/third-party.test.js` checks their signatures.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use crate::harness::valkey::Valkey;
use crate::harness::*;

/// Answers with each of `statuses` and then with 200, and passes on each webhook's id and body.
fn receiver(statuses: &'static [u16]) -> (String, Receiver<(String, Value)>) {
    let (listener, (sender, received)) = (TcpListener::bind("127.0.0.1:0").unwrap(), channel());
    let flag = format!("--webhook-url http://{}/hook", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for (stream, status) in
            listener.incoming().flatten().zip(statuses.iter().chain(std::iter::repeat(&200)))
        {
            let mut reader = BufReader::new(&stream);
            let head: Vec<String> = reader
                .by_ref()
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty())
                .collect();
            let header = |name: &str| {
                head.iter().find_map(|line| line.strip_prefix(name)).unwrap().to_owned()
            };
            let body =
                serde_json::from_reader(reader.take(header("content-length: ").parse().unwrap()))
                    .unwrap();
            write!(
                &stream,
                "HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: 0\r\n\r\n"
            )
            .unwrap();
            let _ = sender.send((header("webhook-id: "), body));
        }
    });
    (flag, received)
}

fn serve(directory: &tempfile::TempDir, flags: &str) -> Process {
    let mut command = Process::command("", directory.path(), flags);
    Process::spawn(
        command.env("BANDITD_ADMIN_KEY", "admin").env("BANDITD_WEBHOOK_SECRET", "a".repeat(32)),
    )
}

fn next(received: &Receiver<(String, Value)>) -> (String, Value) {
    received.recv_timeout(Duration::from_secs(90)).unwrap()
}

#[test]
fn a_webhook_survives_a_failure_and_a_kill_and_a_dead_receiver_holds_up_no_other() {
    let (directory, dead) =
        (tempfile::tempdir().unwrap(), TcpListener::bind("127.0.0.1:0").unwrap());
    let (flag, received) = receiver(&[500, 503]);
    let flags = format!("--webhook-url http://{} {flag}", dead.local_addr().unwrap());
    let server = serve(&directory, &flags);
    server.create("e", &["a"], json!({ "description": "<!channel> & <http://x|y>" }));
    server.on_e("PauseExperiment", json!({}));
    let first = next(&received);
    drop(server);
    let _server = serve(&directory, &flags);
    assert_eq!([next(&received), next(&received)], [first.clone(), first.clone()]);
    assert_eq!(first.1["text"], "admin started \"e\".\n&lt;!channel&gt; &amp; &lt;http://x|y&gt;");
    assert_eq!(next(&received).1["type"], "experiment.paused");
}

fn each_event_is_told_once(nodes: &[Process], received: &Receiver<(String, Value)>) {
    let mut turns = nodes.iter().cycle();
    let mut step = |act: &dyn Fn(&Client), expected: &[&str]| {
        act(turns.next().unwrap());
        assert_eq!(
            expected.iter().map(|_| text(&next(received).1["type"])).collect::<Vec<_>>(),
            expected
        );
    };
    let soon = (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(3)).to_string();
    let settings = json!({ "mode": "MODE_AB_TEST", "startTime": soon });
    step(
        &|node| drop(node.create("e", &["a", "b"], settings.clone())),
        &["experiment.created", "experiment.started"],
    );
    step(
        &|node| node.import(&[("a", 50, 1_000), ("b", 100, 2_000)], json!({})),
        &["split.uneven", "verdict.changed"],
    );
    step(&|node| node.import(&[("a", 0, 1_000)], json!({})), &["verdict.changed"]);
    let edit = json!({ "experiment": { "id": "e", "minDuration": "0s" } });
    step(
        &|node| drop(node.ok("UpdateExperiment", edit.clone())),
        &["experiment.updated", "experiment.concluded"],
    );
    step(&|node| drop(node.on_e("DeleteExperiment", json!({}))), &["experiment.deleted"]);
}

#[test]
fn one_node_tells_of_each_event_once() {
    let (directory, (flag, received)) = (tempfile::tempdir().unwrap(), receiver(&[]));
    banditd(&format!("serve {flag} --data-dir {}", directory.path().display()))
        .fails(&["BANDITD_WEBHOOK_SECRET"]);
    each_event_is_told_once(&[serve(&directory, &flag)], &received);
}

#[test]
#[ignore = "needs valkey-server"]
fn three_nodes_tell_of_each_event_once() {
    let (valkey, directory, (flag, received)) =
        (Valkey::start(""), tempfile::tempdir().unwrap(), receiver(&[]));
    let nodes = [(); 3].map(|()| serve(&directory, &format!("{flag} --store {}", valkey.url())));
    each_event_is_told_once(&nodes, &received);
}

#[test]
fn a_guardrail_tells_what_it_has_stopped_and_why() {
    let (directory, (flag, received)) = (tempfile::tempdir().unwrap(), receiver(&[]));
    let server = serve(&directory, &flag);
    server.create("e", &["a", "b"], json!({ "metrics": [{ "id": "errors", "minimize": true, "guardrail": { "maxHarm": 0.1 } }] }));
    server.import(&[("a", 6, 500), ("b", 60, 500)], json!({ "metricId": "errors" }));
    let told = std::iter::repeat_with(|| next(&received).1)
        .find(|body| body["type"] == "guardrail.breached")
        .unwrap();
    assert_eq!([&told["data"]["variantId"], &told["data"]["metricId"]], ["b", "errors"]);
}
