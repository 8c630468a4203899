//! The messages of format 2, generated from `v2.proto`.

#![allow(clippy::all, reason = "generated")]

include!(concat!(env!("OUT_DIR"), "/banditd.store.v2.rs"));

pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/store.bin"));
