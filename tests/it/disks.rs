//! The embedded store on a disk that tears, rots or fills up.

use std::path::{Path, PathBuf};

use rustix::process::{Pid, Resource, Rlimit, prlimit};

use crate::harness::*;

const PAGE: usize = 4_096;

fn journal(directory: &Path) -> PathBuf {
    directory.join("store/0.jnl")
}

/// The journal without the zeros that it was made with.
fn written(directory: &Path) -> Vec<u8> {
    let mut bytes = std::fs::read(journal(directory)).unwrap();
    bytes.truncate(bytes.windows(4).rposition(|end| end == b"FJL\x03").unwrap() + 4);
    bytes
}

/// A killed server's directory, with 300 visitors who have all converted.
fn converted() -> tempfile::TempDir {
    let directory = tempfile::tempdir().unwrap();
    // A start cuts the journal to its length, which makes it quick to read here.
    Process::serve(directory.path(), "").create("e", &["a", "b"], json!({}));
    let server = Process::serve(directory.path(), "");
    (0..300).for_each(|n| drop(server.convert(&server.choose(&n.to_string()))));
    directory
}

#[test]
fn what_a_power_cut_tears_after_the_last_sync_does_not_prevent_a_start() {
    let directory = converted();
    let (directory, mark) = (directory.path(), directory.path().join("store/synced"));
    let (synced, marked) = (written(directory).len(), std::fs::read(&mark).unwrap());
    let server = Process::serve(directory, "");
    (0..2).for_each(|n| drop(server.crowd(&format!("late{n}."), 200, json!({}))));
    drop(server);
    let whole = written(directory);
    // A disk writes pages in any order, so what is missing need not be the end.
    for (start, length) in [(0, 1), (5, 600), (1_000, 20), (PAGE, PAGE), (2 * PAGE, usize::MAX)] {
        let mut torn = whole.clone();
        torn[synced + start..].iter_mut().take(length).for_each(|byte| *byte = 0);
        std::fs::write(journal(directory), torn).unwrap();
        std::fs::write(&mark, &marked).unwrap();
        let server = Process::serve(directory, "");
        assert_eq!(server.totals().0, 300);
        assert_eq!(server.convert(&server.choose("next")), "RECORDED");
        drop(server);
        assert_eq!(Process::serve(directory, "").totals().0, 301);
    }
}

#[test]
fn damage_to_what_was_synced_is_refused_and_nothing_is_changed() {
    let directory = converted();
    let (directory, whole) = (directory.path(), written(directory.path()));
    let serve = format!("serve --listen 127.0.0.1:0 --data-dir {}", directory.display());
    let zeroed = |start: usize| {
        let mut bytes = whole.clone();
        bytes[start..start + PAGE].fill(0);
        bytes
    };
    for damaged in
        [zeroed(0), zeroed(whole.len() - PAGE), whole[..whole.len() / 2].to_vec(), zeroed(4 * PAGE)]
    {
        std::fs::write(journal(directory), &damaged).unwrap();
        banditd(&serve).fails(&["0.jnl is damaged", "restore a backup", "store/synced"]);
        assert!(std::fs::read(journal(directory)).unwrap() == damaged);
    }
    std::fs::remove_file(directory.join("store/synced")).unwrap();
    assert!((1..300).contains(&Process::serve(directory, "").totals().0));
}

#[test]
fn a_disk_that_takes_no_more_acknowledges_nothing_and_recovers_once_it_does() {
    let directory = tempfile::tempdir().unwrap();
    Process::serve(directory.path(), "").create("e", &["a", "b"], json!({}));
    // Past this size a write stops partway, and fails, as on a full disk.
    let mut limited = Process::command("trap '' XFSZ; ulimit -S -f 200", directory.path(), "");
    let server = Process::spawn(limited.env("BANDITD_ADMIN_KEY", "admin"));
    let (mut exposed, mut rewarded) = (Vec::new(), 0);
    loop {
        let choice = server.choose(&exposed.len().to_string());
        if choice["reason"] == "REASON_DEGRADED" {
            break;
        }
        let reward = server.call("Reward", json!({ "decisionId": choice["decisionId"] }));
        rewarded += u64::from(reward.is_ok());
        exposed.push(choice);
    }
    server.refused(
        "Reward",
        json!({ "decisionId": exposed[0]["decisionId"] }),
        "unavailable",
        "write to the disk failed",
    );
    assert_eq!([server.get("/readyz").status, server.get("/healthz").status], [503, 200]);
    assert!(rewarded > 100 && server.get("/metrics").text().contains("banditd_store_up 0"));

    let unlimited = Rlimit { current: None, maximum: None };
    prlimit(Some(Pid::from_child(&server.child)), Resource::Fsize, unlimited).unwrap();
    server.await_store(true);
    assert_eq!(
        (server.get("/readyz").status, server.totals()),
        (200, (rewarded, exposed.len() as u64))
    );
    assert_eq!(
        [server.convert(&exposed[0]), server.convert(&server.choose("next"))],
        ["DUPLICATE", "RECORDED"]
    );
    drop(server);
    assert_eq!(
        Process::serve(directory.path(), "").totals(),
        (rewarded + 1, exposed.len() as u64 + 1)
    );
}
