use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;

use banditd::server::Server;
use rustix::process::{Pid, Signal, kill_process};
use tonic_health::pb::health_client::HealthClient;

use crate::harness::*;

#[test]
fn keys_are_generated_once_for_the_owner_alone_and_can_be_set() {
    let parent = tempfile::tempdir().unwrap();
    let directory = parent.path().join("data");
    let start = || {
        Process::spawn(Process::command("", &directory, "").env("BANDITD_VIEWER_KEY", "old, new"))
    };
    let keys = || banditd(&format!("keys --json --data-dir {}", directory.display())).json();
    let (first, before) = (start(), keys());
    first.key("admin").refused("ListExperiments", json!({}), "unauthenticated", "key");
    drop(first);
    let server = start();
    assert_eq!((keys(), before.get("viewer")), (before.clone(), None));
    for key in [&text(&before["admin"]), "old", "new"] {
        server.key(key).ok("ListExperiments", json!({}));
    }
    banditd(&format!("list --server {} --data-dir {}", server.url, directory.display())).ok();
    let mode = |path: &std::path::Path| path.metadata().unwrap().permissions().mode() & 0o777;
    assert_eq!(
        ["", "store", "keys.json"].map(|name| mode(&directory.join(name))),
        [0o700, 0o700, 0o600]
    );
}

#[test]
fn a_directory_in_use_or_in_a_newer_format_is_refused() {
    let mut site = Site::running(json!({}));
    let serve =
        format!("serve --listen 127.0.0.1:0 --data-dir {}", site.directory.path().display());
    banditd(&serve)
        .fails(&["another banditd has it open", &site.directory.path().display().to_string()]);
    site.server = None;
    site.file("FORMAT", "3\n");
    banditd(&serve).fails(&["format 3"]);
    site.file("FORMAT", "1\n");
    std::fs::remove_dir_all(site.directory.path().join("store")).unwrap();
    banditd(&serve).fails(&["missing"]);
}

#[test]
fn one_key_cannot_have_two_roles() {
    let directory = tempfile::tempdir().unwrap();
    let mut config = config(&directory, "");
    config.keys[3].1 = "admin".into();
    assert!(Server::start(&config).err().unwrap().to_string().contains("shares a key"));
}

#[test]
fn a_call_in_progress_is_finished_after_sigterm() {
    let directory = tempfile::tempdir().unwrap();
    let mut server = Process::serve(directory.path(), "");
    server.create("e", &["a"], json!({}));
    let (address, body) = (server.url.replace("http://", ""), r#"{"experimentId":"e"}"#);
    let mut stream = std::net::TcpStream::connect(&address).unwrap();
    let head = format!(
        "Host: x\r\nAuthorization: Bearer admin\r\nExpect: 100-continue\r\nContent-Length: {}",
        body.len()
    );
    write!(stream, "POST {} HTTP/1.1\r\n{head}\r\n\r\n", Client::path("Choose")).unwrap();
    stream.read_exact(&mut [0; "HTTP/1.1 100 Continue\r\n\r\n".len()]).unwrap();
    kill_process(Pid::from_child(&server.child), Signal::TERM).unwrap();
    valkey::eventually("the port closes", || std::net::TcpStream::connect(&address).err());
    stream.write_all(body.as_bytes()).unwrap();
    assert!(std::io::read_to_string(stream).unwrap().starts_with("HTTP/1.1 200"));
    assert!(server.child.wait().unwrap().success());
    assert_eq!(Process::serve(directory.path(), "").totals(), (0, 1));
}

#[test]
fn the_admin_port_takes_management_off_the_public_one() {
    let site = Site::with("--admin-listen 127.0.0.1:0");
    let admin = Client::new(&format!("http://{}", site.server.as_ref().unwrap().admin_address()));
    admin.create("e", &["a"], json!({}));
    site.choose("u");
    for (path, statuses) in [
        ("/metrics", [404, 200]),
        ("/", [404, 200]),
        ("/sdk.js", [200, 404]),
        ("/readyz", [200, 200]),
    ] {
        assert_eq!([site.get(path).status, admin.get(path).status], statuses, "{path}");
    }
    assert_eq!(site.post(&Client::path("ListExperiments"), "{}").status, 404);
}

#[test]
fn tls_is_served_and_checked_and_a_renewed_certificate_needs_no_restart() {
    let directory = tempfile::tempdir().unwrap();
    let [certificate, key] = certify(&directory);
    let site = Site::at(directory, &format!("--tls-cert {certificate} --tls-key {key}"));
    let list = format!(
        "list --key admin --server {}",
        site.url.replace("http://127.0.0.1", "https://localhost")
    );
    banditd(&format!("{list} --ca-cert {certificate}")).ok();
    banditd(&list).fails(&[]);
    assert!(site.send("GET", "/healthz", b"").is_err());

    let old = site.file("old.pem", std::fs::read(&certificate).unwrap());
    certify(&site.directory);
    valkey::eventually("the new certificate is served", || {
        banditd(&format!("{list} --ca-cert {certificate}")).success.then_some(())
    });
    banditd(&format!("{list} --ca-cert {old}")).fails(&[]);
}

#[test]
fn a_generated_key_that_was_rotated_out_never_returns() {
    let directory = tempfile::tempdir().unwrap();
    let start = |keys: &str| {
        Process::spawn(Process::command("", directory.path(), "").env("BANDITD_ADMIN_KEY", keys))
    };
    let generated = || {
        banditd(&format!("keys admin --data-dir {}", directory.path().display()))
            .ok()
            .trim()
            .to_owned()
    };
    drop(start(""));
    let (old, copy) = (generated(), std::fs::read(directory.path().join("keys.json")).unwrap());
    start(&format!("{old},new")).key(&old).ok("ListExperiments", json!({}));
    drop(start("new"));
    // Another node would still have this.
    std::fs::write(directory.path().join("keys.json"), copy).unwrap();
    let server = start("");
    server.key(&old).refused("ListExperiments", json!({}), "unauthenticated", "key");
    server.key(&generated()).ok("ListExperiments", json!({}));
}

#[test]
fn learning_goes_on_after_the_clock_is_set_back() {
    for extra in [json!({}), json!({ "segment": ["page"] })] {
        let site = Site::running(json!({}));
        site.convert(&site.crowd("before", 400, extra.clone())[0]);
        site.report();
        site.clock.set_back(HOUR);
        let choices = site.crowd("after", 1_000, extra.clone());
        let of_b = choices.iter().filter(|choice| choice["variantId"] == "b");
        site.batch("BatchReward", of_b.map(|choice| json!({ "decisionId": choice["decisionId"] })));
        // A report would bring the fit up to date, so none is asked for.
        valkey::eventually("the bandit prefers b", || {
            let choices =
                site.crowd("", 200, merged(json!({ "deferExposure": true }), extra.clone()));
            choices.iter().all(|choice| choice["variantId"] == "b").then_some(())
        });
    }
}

#[test]
fn grpc_health_needs_no_key() {
    let site = Site::new();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let channel =
            tonic::transport::Endpoint::new(site.url.clone()).unwrap().connect().await.unwrap();
        let health = HealthClient::new(channel)
            .check(tonic_health::pb::HealthCheckRequest::default())
            .await
            .unwrap();
        assert_eq!(health.get_ref().status(), tonic_health::ServingStatus::Serving.into());
    });
}

fn scraped() -> (Site, String) {
    let site = Site::running(json!({}));
    site.import(&[("a", 100, 1_000), ("b", 10, 1_000)], json!({}));
    site.convert(&site.on_e(
        "Choose",
        json!({ "unitId": "made-up", "segment": ["made-up"], "candidates": ["a"] }),
    ));
    site.refused("Choose", json!({ "experimentId": "made-up" }), "not_found", "");
    let metrics = site.get("/metrics").text();
    (site, metrics)
}

#[test]
fn metrics_count_what_this_node_did_and_go_with_their_experiment() {
    let (site, metrics) = scraped();
    for line in [
        "banditd_exposures_total{experiment=\"e\",variant=\"a\"} 1\n",
        "banditd_conversions_total{experiment=\"e\",variant=\"a\"} 1\n",
        "banditd_win_probability{experiment=\"e\",variant=\"a\"}",
        "banditd_verdict_stop{experiment=\"e\"} 1\n",
        "banditd_rewards_total{outcome=\"recorded\"} 1\n",
        "banditd_request_duration_seconds_count{method=\"Choose\",code=\"not_found\"} 1\n",
        "banditd_store_up 1\n",
    ] {
        assert!(metrics.contains(line), "{line} is not in {metrics}");
    }
    assert!(!metrics.contains("made-up"));
    site.on_e("DeleteExperiment", json!({}));
    assert!(!site.get("/metrics").text().contains("experiment=\"e\""));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_accepts_the_metrics() {
    let (site, metrics) = scraped();
    let input = std::fs::File::open(site.file("metrics.txt", metrics)).unwrap();
    assert!(
        std::process::Command::new("promtool")
            .args(["check", "metrics"])
            .stdin(input)
            .status()
            .unwrap()
            .success()
    );
}
