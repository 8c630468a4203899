//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Property tests try the same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7400), failure_persistence: None, ..Config::default() }
}

#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../tests/it/harness/valkey.rs"]
pub mod valkey;
