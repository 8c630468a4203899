//! The messages, clients and servers of the `banditd.v1` package, generated from `proto/`.

#![allow(missing_docs, clippy::all, clippy::unwrap_used, reason = "generated")]

pub use super::attribute::Attribute;

tonic::include_proto!("banditd.v1");

pub(crate) const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));
