//! A Valkey or Redis server of a test's own. The store's unit tests and the benchmarks use it too.

use std::net::TcpListener;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};

/// A port that nothing listens on, below those that the system hands out to connections.
pub fn free_port() -> u16 {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    std::iter::repeat_with(|| rand::random_range(10_000..32_000)).find(is_free).unwrap()
}

/// Polls another process until it has done `what`.
pub fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + Duration::from_secs(90);
    loop {
        match check() {
            Some(found) => return found,
            None => assert!(Instant::now() < deadline, "gave up waiting until {what}"),
        }
        std::thread::park_timeout(Duration::from_millis(10));
    }
}

pub struct Valkey {
    pub port: u16,
    pub process: Child,
    command: Command,
    _directory: tempfile::TempDir,
}

impl Valkey {
    /// Runs the program that `VALKEY_SERVER` names, or `valkey-server`. `settings` come last.
    pub fn start(settings: &str) -> Self {
        let usual = "--appendonly yes --appendfsync always --repl-diskless-sync-delay 0";
        Self::run(tempfile::tempdir().unwrap(), "", &format!("{usual} {settings}"))
    }

    fn run(directory: tempfile::TempDir, first: &str, settings: &str) -> Self {
        let port = free_port();
        let mut command =
            Command::new(std::env::var("VALKEY_SERVER").unwrap_or("valkey-server".into()));
        let usual = format!("--port {port} --bind 127.0.0.1 {settings}");
        command
            .args(first.split_whitespace())
            .args(["--save", ""])
            .args(usual.split_whitespace())
            .current_dir(&directory)
            .stdout(Stdio::null());
        let process =
            command.spawn().expect("valkey-server is on the PATH, or VALKEY_SERVER names it");
        let valkey = Self { port, process, command, _directory: directory };
        valkey.await_ready();
        valkey
    }

    /// A Sentinel that watches `primary` under the name `shop`, and acts fast.
    pub fn sentinel(primary: &Self, quorum: usize) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let settings = format!(
            "sentinel monitor shop 127.0.0.1 {} {quorum}\nsentinel down-after-milliseconds shop 1000\n\
             sentinel failover-timeout shop 3000\nsentinel parallel-syncs shop 2\n",
            primary.port
        );
        std::fs::write(directory.path().join("sentinel.conf"), settings).unwrap();
        Self::run(directory, "sentinel.conf --sentinel", "")
    }

    /// Returns once it has caught up.
    pub fn replica(primary: &Self, settings: &str) -> Self {
        let replica = Self::start(&format!("--replicaof 127.0.0.1 {} {settings}", primary.port));
        let online = format!("port={},state=online", replica.port);
        eventually("the replica is online", || {
            primary.says("INFO replication", &online).then_some(())
        });
        replica
    }

    pub fn says(&self, question: &str, words: &str) -> bool {
        self.ask::<String>(question).is_ok_and(|answer| answer.contains(words))
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.process), signal).unwrap();
    }

    fn await_ready(&self) {
        eventually("Valkey answers", || self.ask::<String>("PING").ok());
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn ask<T: redis::FromRedisValue>(&self, command: &str) -> redis::RedisResult<T> {
        let mut connection = redis::Client::open(self.url())?.get_connection()?;
        redis::Cmd::new().arg(command.split_whitespace().collect::<Vec<_>>()).query(&mut connection)
    }

    pub fn kill(&mut self) {
        let _ = self.process.kill();
        self.process.wait().unwrap();
    }

    pub fn restart(&mut self) {
        self.kill();
        self.process = self.command.spawn().unwrap();
        self.await_ready();
    }
}

impl Drop for Valkey {
    fn drop(&mut self) {
        self.kill();
    }
}
