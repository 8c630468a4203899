//! What each released format stored still opens whole. `tests/fixtures/stores/record.py` made the
//! fixtures with that release's binary, and they are never rewritten.

use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};
use tempfile::TempDir;

use crate::harness::valkey::{Valkey, eventually};
use crate::harness::*;

const FORMATS: [&str; 2] = ["format-1", "format-2"];

/// Calls, each with the answer that the released binary gave.
struct Recording(Value);

impl Recording {
    fn read(format: &str, store: &str) -> Self {
        let bytes = std::fs::read(format!("{FIXTURES}/stores/{format}/{store}.json")).unwrap();
        Self(serde_json::from_slice(&bytes).unwrap())
    }

    #[track_caller]
    fn check(&self, server: &Client, groups: &[&str]) {
        for call in groups.iter().flat_map(|group| items(&self.0[group])) {
            let answer = server.ok(&text(&call["method"]), call["request"].clone());
            assert!(includes(&answer, &call["answer"]), "{call} was answered with {answer}");
        }
    }

    #[track_caller]
    fn check_all(&self, server: &Client) {
        self.check(server, &["stored", "repeats", "news", "totals"]);
    }

    /// Sends the calls that count, until one gets no answer.
    fn send_news(&self, server: &Client, sent: &AtomicUsize) -> Result<(), Refusal> {
        items(&self.0["news"]).iter().try_for_each(|call| {
            sent.fetch_add(1, SeqCst);
            server.call(&text(&call["method"]), call["request"].clone()).map(drop)
        })
    }
}

/// Whether `answer` is `recorded`, apart from fields that have been added since.
fn includes(answer: &Value, recorded: &Value) -> bool {
    match (answer, recorded) {
        (_, Value::Object(fields)) => {
            fields.iter().all(|(name, field)| includes(&answer[name], field))
        }
        (Value::Array(now), Value::Array(then)) => {
            now.len() == then.len() && now.iter().zip(then).all(|(now, then)| includes(now, then))
        }
        _ => answer == recorded,
    }
}

fn data_directory(format: &str) -> TempDir {
    let (directory, archive) =
        (tempfile::tempdir().unwrap(), format!("{FIXTURES}/stores/{format}/data.tar.gz"));
    assert!(
        Command::new("tar")
            .current_dir(&directory)
            .args(["xzf", &archive])
            .status()
            .unwrap()
            .success()
    );
    directory
}

/// A Valkey that has loaded the dump, and its directory.
fn loaded_valkey(format: &str) -> (Valkey, TempDir) {
    let (directory, dump) =
        (tempfile::tempdir().unwrap(), format!("{FIXTURES}/stores/{format}/appendonly.aof"));
    std::fs::copy(dump, directory.path().join("appendonly.aof")).unwrap();
    (Valkey::start(&format!("--dir {}", directory.path().display())), directory)
}

#[test]
fn a_data_directory_opens_whole_and_carries_on() {
    for format in FORMATS {
        let (recording, mut site) =
            (Recording::read(format, "data"), Site::at(data_directory(format), ""));
        recording.check_all(&site);
        site.restart();
        recording.check(&site, &["repeats", "totals"]);
        assert_eq!(std::fs::read_to_string(site.directory.path().join("FORMAT")).unwrap(), "2\n");
    }
}

#[test]
fn a_backup_restores_whole_and_so_does_a_new_one_of_its_records() {
    for format in FORMATS {
        let (recording, first, second) =
            (Recording::read(format, "data"), Site::new(), Site::new());
        let again = first.file("backup", "");
        first.cli(&format!("restore {FIXTURES}/stores/{format}/backup")).ok();
        first.cli(&format!("backup {again}")).ok();
        second.cli(&format!("restore {again}")).ok();
        recording.check_all(&first);
        recording.check_all(&second);
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn a_valkey_dump_opens_whole_on_several_nodes() {
    for format in FORMATS {
        let (recording, (valkey, _directory)) =
            (Recording::read(format, "valkey"), loaded_valkey(format));
        let node = || Site::with(&format!("--store {}", valkey.url()));
        let [first, second] = [node(), node()];
        recording.check(&first, &["stored", "repeats"]);
        recording.check(&second, &["news", "totals"]);
        recording.check(&node(), &["repeats", "totals"]);
        assert_eq!(valkey.ask::<u8>("GET banditd:{catalog}:format"), Ok(2));
    }
}

/// Kills a first start as soon as `has_begun`, and a second amid its first writes. After each, all is there.
fn survives_kills(
    recording: &Recording,
    directory: &Path,
    flags: &str,
    has_begun: impl Fn() -> bool,
    rng: &mut SmallRng,
) {
    let mut starting =
        Process::command("", directory, flags).stdout(Stdio::null()).spawn().unwrap();
    while !has_begun() && starting.try_wait().unwrap().is_none() {
        std::thread::yield_now();
    }
    starting.kill().and_then(|()| starting.wait()).unwrap();

    let server = Process::serve(directory, flags);
    recording.check(&server, &["stored"]);
    let (client, sent) = (Client::clone(&server), AtomicUsize::new(0));
    let enough = rng.random_range(1..items(&recording.0["news"]).len());
    std::thread::scope(|scope| {
        let sending = scope.spawn(|| recording.send_news(&client, &sent));
        while sent.load(SeqCst) < enough && !sending.is_finished() {
            std::thread::yield_now();
        }
        drop(server);
    });

    let server = Process::serve(directory, flags);
    recording.send_news(&server, &sent).unwrap();
    recording.check(&server, &["repeats", "totals"]);
}

#[test]
fn killing_the_first_starts_on_an_old_directory_loses_nothing() {
    let (recording, rng) = (Recording::read("format-1", "data"), &mut SmallRng::seed_from_u64(1));
    for round in 0..6 {
        let directory = data_directory("format-1");
        let is_marked =
            || std::fs::read_to_string(directory.path().join("FORMAT")).unwrap() == "2\n";
        // The new marker is first written under another name.
        let is_being_marked = || directory.path().read_dir().unwrap().count() > 2;
        let has_begun = || is_marked() || (round % 2 == 0 && is_being_marked());
        survives_kills(&recording, directory.path(), "", has_begun, rng);
    }
}

#[test]
#[ignore = "needs valkey-server"]
fn killing_the_first_starts_on_an_old_valkey_loses_nothing() {
    let (recording, rng) = (Recording::read("format-1", "valkey"), &mut SmallRng::seed_from_u64(1));
    for _ in 0..4 {
        let (valkey, directory) = loaded_valkey("format-1");
        let is_marked = || {
            eventually("Valkey answers", || valkey.ask::<u8>("GET banditd:{catalog}:format").ok())
                == 2
        };
        survives_kills(
            &recording,
            directory.path(),
            &format!("--store {}", valkey.url()),
            is_marked,
            rng,
        );
    }
}
