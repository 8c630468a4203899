//! The product from outside: real servers on free ports, and the real binary.

#![allow(
    clippy::unwrap_used,
    clippy::expect_used,
    clippy::panic,
    reason = "a test fails by panicking"
)]

mod access;
mod allocation;
mod attributes;
mod backup;
mod bids;
mod browsers;
mod choosing;
mod cli;
mod cluster;
mod crashes;
mod disks;
mod events;
mod exports;
mod failover;
mod files;
mod front_door;
mod harness;
mod keys;
mod layering;
mod lifecycle;
mod limits;
mod managing;
mod metrics;
mod nodes;
mod operations;
mod pricing;
mod protocols;
mod ranking;
mod readme;
mod real_data;
mod reports;
mod rewards;
mod segments;
mod simulation;
mod streams;
mod undoing;
mod upgrades;
mod valkey_setups;
mod verdicts;
mod versions;
mod walkthroughs;
mod webhooks;
