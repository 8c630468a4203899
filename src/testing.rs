//! What the unit tests share.

use proptest::test_runner::{Config, RngSeed};

/// Property tests try the same cases on every run.
pub fn seeded() -> Config {
    Config { rng_seed: RngSeed::Fixed(7400), failure_persistence: None, ..Config::default() }
}

/// A protobuf field that no stored message has: number 99, with the value 7.
pub const NEW_FIELD: [u8; 3] = [0x98, 0x06, 7];

/// `encoded` with `message` as one more field. Protobuf merges that into a field of the same number.
pub fn with_field(encoded: &[u8], number: u32, message: &[u8]) -> Vec<u8> {
    let mut bytes = encoded.to_vec();
    prost::encoding::bytes::encode(number, &message.to_vec(), &mut bytes);
    bytes
}

#[allow(dead_code, reason = "the integration tests use the rest")]
#[path = "../tests/it/harness/valkey.rs"]
pub mod valkey;
