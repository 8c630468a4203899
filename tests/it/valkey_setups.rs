//! The ways in which people run Valkey: those that must work, and those that must be refused.

use crate::harness::valkey::{Valkey, eventually, free_port};
use crate::harness::*;

fn node(url: &str) -> Site {
    let node = Site::with(&format!("--store {url}"));
    node.create("e", &["a", "b"], json!({}));
    node
}

#[test]
#[ignore = "needs valkey-server"]
fn a_store_that_could_lose_data_is_refused_with_the_setting_to_change() {
    let directory = tempfile::tempdir().unwrap();
    let serve = |url: &str| {
        banditd(&format!(
            "serve --listen 127.0.0.1:0 --data-dir {} --store {url}",
            directory.path().display()
        ))
    };
    serve(&Valkey::start("--maxmemory-policy allkeys-lru").url()).fails(&["maxmemory-policy"]);
    serve(&Valkey::start("--appendonly no").url()).fails(&["appendonly"]);
    serve(&Valkey::sentinel(&Valkey::start(""), 1).url()).fails(&["redis+sentinel://"]);
    let newer = Valkey::start("");
    newer.ask::<()>("SET banditd:{catalog}:format 3").unwrap();
    serve(&newer.url()).fails(&["format 3"]);
    let refusal = serve(&format!("redis://user:hunter2@127.0.0.1:{}", newer.port));
    assert!(!refusal.success && !refusal.stderr.contains("hunter2"), "{refusal:?}");
}

#[test]
#[ignore = "needs valkey-server"]
fn a_replica_stands_in_for_a_log_on_disk_and_a_user_needs_no_dangerous_command() {
    let primary = Valkey::start("--appendonly no");
    let _replica = Valkey::replica(&primary, "--appendonly no");
    primary.ask::<()>("ACL SETUSER shop on >secret ~banditd:* +@all -@dangerous").unwrap();
    let node = node(&format!("redis://shop:secret@127.0.0.1:{}", primary.port));
    assert_eq!((node.convert(&node.choose("u")).as_str(), node.totals()), ("RECORDED", (1, 1)));
    node.cli(&format!("backup {}", node.file("backup", ""))).ok();
}

#[test]
#[ignore = "needs valkey-server"]
fn tls_works_alone_and_in_a_cluster_that_announces_addresses() {
    for is_cluster in [false, true] {
        let (directory, port) = (tempfile::tempdir().unwrap(), free_port());
        let [certificate, key] = certify(&directory);
        let cluster = format!(
            "--cluster-enabled yes --tls-cluster yes --cluster-announce-ip 127.0.0.1 --cluster-port {} --tls-ca-cert-file {certificate}",
            free_port()
        );
        let valkey = Valkey::start(&format!(
            "--tls-port {port} --tls-cert-file {certificate} --tls-key-file {key} --tls-auth-clients no {}",
            if is_cluster { &cluster } else { "" }
        ));
        if is_cluster {
            valkey.ask::<()>("CLUSTER ADDSLOTSRANGE 0 16383").unwrap();
            eventually("the cluster has formed", || {
                valkey.says("CLUSTER INFO", "cluster_state:ok").then_some(())
            });
        }
        let mut command =
            Process::command("", directory.path(), &format!("--store rediss://localhost:{port}"));
        let node = Process::spawn(
            command.env("BANDITD_ADMIN_KEY", "admin").env("SSL_CERT_FILE", &certificate),
        );
        node.create("e", &["a"], json!({}));
        assert_eq!(node.convert(&node.choose("u")), "RECORDED");
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn a_full_store_can_be_started_on_and_freed() {
    let valkey = Valkey::start("");
    let mut node = node(&valkey.url());
    node.create("kept", &["a"], json!({}));
    let choices: Vec<Value> =
        (0..40).flat_map(|n| node.crowd(&format!("{n}."), 1_000, json!({}))).collect();
    let used: redis::InfoDict = valkey.ask("INFO memory").unwrap();
    valkey
        .ask::<()>(&format!(
            "CONFIG SET maxmemory {}",
            used.get::<u64>("used_memory").unwrap() * 3 / 4
        ))
        .unwrap();

    node.restart();
    node.refused(
        "Reward",
        json!({ "decisionId": choices[0]["decisionId"] }),
        "unavailable",
        "the store is full",
    );
    assert_eq!(
        [&node.choose("new")["reason"], &node.choose("0.1")["reason"]],
        ["REASON_DEGRADED", "REASON_STICKY"]
    );
    assert_eq!(node.totals(), (0, 40_000));
    node.cli(&format!("backup {}", node.file("backup", ""))).ok();
    node.ok("ForgetUnit", json!({ "unitId": "0.1" }));
    assert_eq!(node.choose("0.1")["reason"], "REASON_DEGRADED");
    node.on_e("DeleteExperiment", json!({}));
    node.clock.advance(HOUR);
    node.await_store(true);
    let visit = json!({ "experimentId": "kept", "unitId": "new" });
    eventually("there is room", || {
        (node.ok("Choose", visit.clone())["reason"] != "REASON_DEGRADED").then_some(())
    });
}
