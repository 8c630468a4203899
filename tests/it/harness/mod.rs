//! Servers to test against, and a client that speaks JSON to them.

mod client;
pub mod modules;
mod process;
pub mod traffic;
pub mod valkey;
mod values;

use std::ops::Deref;
use std::time::Duration;

use banditd::server::{Clock, Config, Role, Server};
use clap::Parser;
use tempfile::TempDir;

pub use client::{Client, Refusal};
pub use process::{Process, Ran, banditd, shell};
pub use serde_json::{Value, json};
pub use values::{assert_near, items, merged, number, text};

pub const HOUR: Duration = Duration::from_secs(3_600);
pub const DAY: Duration = Duration::from_secs(86_400);
pub const FIXTURES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures");

/// A server in this process, with a clock that the test moves. Each role's key is the role's name.
pub struct Site {
    client: Client,
    pub server: Option<Server>,
    config: Config,
    pub clock: Clock,
    pub directory: TempDir,
}

pub fn config(directory: &TempDir, flags: &str) -> Config {
    let flags = format!(
        "serve --listen 127.0.0.1:0 --threads 2 --data-dir {} {flags}",
        directory.path().display()
    );
    let roles = [
        (Role::Admin, "admin"),
        (Role::Viewer, "viewer"),
        (Role::Server, "server"),
        (Role::Browser, "browser"),
    ];
    Config {
        keys: roles.map(|(role, key)| (role, key.into())).into(),
        ..Config::parse_from(flags.split_whitespace())
    }
}

impl Site {
    pub fn new() -> Self {
        Self::with("")
    }

    pub fn with(flags: &str) -> Self {
        Self::at(tempfile::tempdir().unwrap(), flags)
    }

    pub fn at(directory: TempDir, flags: &str) -> Self {
        // Nodes that share a store must not draw alike.
        let seed = (!flags.contains("--store")).then_some(0);
        let config = Config { seed, ..config(&directory, flags) };
        let mut site = Self {
            client: Client::new(""),
            server: None,
            clock: config.clock.clone(),
            config,
            directory,
        };
        site.restart();
        site
    }

    /// With the experiment `e`, which has the variants `a` and `b`, and these settings.
    pub fn running(settings: Value) -> Self {
        let site = Self::new();
        site.create("e", &["a", "b"], settings);
        site
    }

    pub fn restart(&mut self) {
        self.server = None;
        self.config.seed = self.config.seed.map(|seed| seed + 1);
        let server = self.server.insert(Server::start(&self.config).unwrap());
        self.client = Client::new(&format!("http://{}", server.address()));
    }

    /// Runs the binary against this server.
    pub fn cli(&self, arguments: &str) -> Ran {
        banditd(&format!("{arguments} --server {} --key admin", self.url))
    }

    pub fn file(&self, name: &str, contents: impl AsRef<[u8]>) -> String {
        let path = self.directory.path().join(name);
        std::fs::write(&path, contents).unwrap();
        path.display().to_string()
    }

    /// The time on a clock that has not been moved, plus `seconds`.
    pub fn time(&self, seconds: i64) -> String {
        (jiff::Timestamp::now() + jiff::SignedDuration::from_secs(seconds)).to_string()
    }
}

/// Makes two tests of each function that takes a [`Site`]: one on each store.
macro_rules! on_both_stores {
    ($($test:ident),* $(,)?) => {
        mod embedded {
            $(#[test]
            fn $test() {
                super::$test(super::Site::new());
            })*
        }

        mod shared {
            $(#[test]
            #[ignore = "needs valkey-server"]
            fn $test() {
                let valkey = crate::harness::valkey::Valkey::start("");
                super::$test(super::Site::with(&format!("--store {}", valkey.url())));
            })*
        }
    };
}
pub(crate) use on_both_stores;

/// Writes a new certificate for `localhost` and its key into `directory`, and returns their paths.
pub fn certify(directory: &TempDir) -> [String; 2] {
    let own = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    [("cert.pem", own.cert.pem()), ("key.pem", own.signing_key.serialize_pem())].map(
        |(name, pem)| {
            std::fs::write(directory.path().join(name), pem).unwrap();
            directory.path().join(name).display().to_string()
        },
    )
}

pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut packer, bytes).unwrap();
    packer.finish().unwrap()
}

impl Deref for Site {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}
