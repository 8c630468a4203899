//! What every store promises, run against each of them.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::TryStreamExt;
use futures_util::future::{join_all, try_join_all};
use metrics::Histogram;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use super::Durability::{Synced, Written};
use super::backend::QUEUE_LIMIT;
use super::embedded::{Embedded, Fjall};
use super::redis::Redis;
use super::schema::{Collection, Key, Record, keys};
use super::{Event, Offsets, Store, Transaction};
use crate::attribution::{
    Assignment, AssignmentKey, AttributionStore, ExposureState, Impression, UnitHash,
};
use crate::base::{Error, Shard, Timestamp, Uid, VariantNo};
use crate::counts::{Count, Tally};
use crate::testing::valkey::Valkey;

macro_rules! contract {
    ($($promise:ident),* $(,)?) => {
        mod embedded {
            use super::*;
            $(#[tokio::test]
            async fn $promise() {
                let directory = tempfile::tempdir().unwrap();
                let disk = Fjall::open(directory.path()).unwrap();
                super::$promise(&Embedded::new(disk, Histogram::noop()).unwrap()).await;
            })*
        }

        mod valkey {
            use super::*;
            $(#[tokio::test]
            #[ignore = "needs valkey-server"]
            async fn $promise() {
                let valkey = Valkey::start("");
                super::$promise(&Redis::connect(&valkey.url(), false, Histogram::noop()).await.unwrap()).await;
            })*
        }
    };
}

contract!(
    it_holds_what_a_map_would,
    a_transaction_that_fails_has_no_effect,
    transactions_on_one_record_take_turns,
    a_transaction_sees_its_own_writes_among_a_units_assignments,
    the_log_gives_each_event_once_and_tells_of_a_gap,
    a_snapshot_sees_nothing_that_comes_after_it,
    a_full_queue_refuses_and_recovers,
    visitors_events_come_once_in_order_and_a_snapshot_ends_where_it_began,
);

fn impression(nonce: u64) -> Impression {
    let exposure_state = ExposureState::Deferred { issued: Timestamp(0), expires: None };
    Impression::new(nonce, exposure_state)
}

fn state_key(nonce: u64) -> Key {
    keys::attribution_state(&impression(nonce)).raw
}

fn key_of(unit: UnitHash, experiment: Uid) -> AssignmentKey {
    AssignmentKey { unit, experiment, segment: None }
}

fn number(transaction: &mut Transaction<'_>, key: &Key) -> Option<u64> {
    transaction.get_bytes(key).unwrap().map(|bytes| u64::decode(&bytes).unwrap())
}

fn exposure(uid: u64) -> Event {
    let (period, time, variant) = (Timestamp(0), Timestamp(0), VariantNo(0));
    Event::Counted(
        Uid(uid),
        Count { period, time, variant, tally: Tally::EXPOSURE, ..Count::default() },
    )
}

/// How many exposures the log holds past `offsets`, which it moves to the end.
async fn read_log(store: &(dyn Store + 'static), offsets: &mut Offsets) -> u64 {
    let mut exposures = 0;
    loop {
        let batch = store.follow(offsets).await.unwrap();
        assert!(!batch.gap);
        for entry in batch.entries {
            offsets.advance(entry.shard, entry.offset);
            for event in entry.events {
                let Event::Counted(_, count) = event else { panic!("{event:?} was never logged") };
                exposures += count.tally.exposures;
            }
        }
        if !batch.more {
            return exposures;
        }
    }
}

async fn it_holds_what_a_map_would(store: &(dyn Store + 'static)) {
    let (mut rng, mut model) = (SmallRng::seed_from_u64(1), BTreeMap::new());
    for _ in 0..600 {
        // These bytes include Redis's separators and braces.
        let unit = UnitHash([*b":{}*\0\xFF".get(rng.random_range(..6usize)).unwrap(); 16]);
        let uid = Uid(rng.random_range(0..4));
        let keys = [
            keys::assignment(key_of(unit, uid)).raw,
            keys::link(unit).raw,
            state_key(uid.0),
            keys::checkpoint(uid).raw,
        ];
        let (key, value) = (
            keys[rng.random_range(..4usize)].clone(),
            rng.random_bool(0.7).then(|| rng.random::<u64>()),
        );
        let expected = match value {
            Some(value) => model.insert(key.clone(), value),
            None => model.remove(&key),
        };
        let swap = store.transact(Written, move |transaction| {
            let before = number(transaction, &key);
            match value {
                Some(value) => transaction.put_bytes(key.clone(), value.encode()),
                None => transaction.delete(key.clone()),
            }
            Ok(before)
        });
        assert_eq!(swap.await.unwrap(), expected);
    }
    let collections = &[
        Collection::Checkpoints,
        Collection::Assignments,
        Collection::AttributionStates,
        Collection::Links,
    ];
    let scanned = store.scan(collections).try_concat().await.unwrap();
    let scanned: BTreeMap<Key, u64> =
        scanned.into_iter().map(|(key, bytes)| (key, u64::decode(&bytes).unwrap())).collect();
    assert_eq!(scanned, model);
}

async fn a_transaction_that_fails_has_no_effect(store: &(dyn Store + 'static)) {
    let failure = store.transact(Synced, |transaction| {
        transaction.put_bytes(state_key(1), 1u64.encode());
        transaction.log(Shard::of(1), exposure(1));
        Err::<(), _>(Error::Denied("no".into()))
    });
    assert_eq!(failure.await, Err(Error::Denied("no".into())));
    assert_eq!(store.get_bytes(&state_key(1)).await, Ok(None));
    assert_eq!(read_log(store, &mut Offsets::default()).await, 0);
}

async fn transactions_on_one_record_take_turns(store: &(dyn Store + 'static)) {
    let increment = |_| {
        store.transact(Synced, |transaction| {
            let turn = number(transaction, &state_key(7)).unwrap_or(0u64);
            transaction.log(Shard::of(7), exposure(1));
            transaction.put_bytes(state_key(7), (turn + 1).encode());
            Ok(turn)
        })
    };
    let mut turns: Vec<u64> =
        join_all((0..50).map(increment)).await.into_iter().map(Result::unwrap).collect();
    turns.sort_unstable();
    assert_eq!(turns, (0..50).collect::<Vec<_>>());
    assert_eq!(read_log(store, &mut Offsets::default()).await, 50);
}

async fn a_transaction_sees_its_own_writes_among_a_units_assignments(
    store: &(dyn Store + 'static),
) {
    let assign = |transaction: &mut Transaction<'_>, unit: u8, uid: u64| {
        let assignment = Assignment {
            unit_id: String::new(),
            experiment: Uid(uid),
            variant: VariantNo(0),
            impression: impression(0),
        };
        transaction.put_assignment(key_of(UnitHash([unit; 16]), Uid(uid)), &assignment);
    };
    let fill = move |t: &mut Transaction<'_>| {
        [(1, 1), (1, 2), (2, 9)].iter().for_each(|&(unit, uid)| assign(t, unit, uid));
        Ok(())
    };
    store.transact(Written, fill).await.unwrap();
    let seen = store.transact(Written, move |transaction| {
        transaction.delete_assignment(key_of(UnitHash([1; 16]), Uid(1)));
        assign(transaction, 1, 3);
        Ok(transaction
            .assignments(UnitHash([1; 16]))?
            .iter()
            .map(|found| found.1.experiment.0)
            .collect::<Vec<_>>())
    });
    assert_eq!(seen.await.unwrap(), [2, 3]);
}

async fn the_log_gives_each_event_once_and_tells_of_a_gap(store: &(dyn Store + 'static)) {
    let log = async |count: u64| {
        for nonce in 0..count {
            let append = move |transaction: &mut Transaction<'_>| {
                transaction.log(Shard::of(nonce % 2), exposure(nonce));
                Ok(())
            };
            store.transact(Written, append).await.unwrap();
        }
    };
    let mut offsets = Offsets::default();
    log(2_500).await;
    assert_eq!(read_log(store, &mut offsets).await, 2_500);
    let early = offsets.clone();
    log(10).await;
    assert_eq!(read_log(store, &mut offsets).await, 10);
    store.trim(&offsets).await.unwrap();
    log(5).await;
    for behind in [Offsets::default(), early] {
        assert!(store.follow(&behind).await.unwrap().gap);
    }
    assert_eq!(read_log(store, &mut offsets).await, 5);
}

async fn a_snapshot_sees_nothing_that_comes_after_it(store: &(dyn Store + 'static)) {
    let write = |nonce: u64, value: Option<u64>| {
        store.transact(Written, move |transaction| {
            transaction.log(Shard::of(nonce), exposure(1));
            match value {
                Some(value) => transaction.put_bytes(state_key(nonce), value.encode()),
                None => transaction.delete(state_key(nonce)),
            }
            Ok(())
        })
    };
    try_join_all((0..60).map(|nonce| write(nonce, Some(nonce)))).await.unwrap();
    let snapshot = store.snapshot().await.unwrap();
    for round in 0..2 {
        try_join_all((20..80).map(|nonce| write(nonce, (nonce % 2 == round).then_some(999))))
            .await
            .unwrap();
    }
    let records = snapshot.scan(&[Collection::AttributionStates]).try_concat().await.unwrap();
    let expected: BTreeSet<_> = (0..60).map(|nonce| (state_key(nonce), nonce.encode())).collect();
    assert_eq!(BTreeSet::from_iter(records), expected);
    let events = snapshot
        .follow(&Offsets::default())
        .await
        .unwrap()
        .entries
        .into_iter()
        .flat_map(|entry| entry.events);
    let exposures = events
        .map(|event| if let Event::Counted(_, count) = event { count.tally.exposures } else { 0 });
    assert_eq!(exposures.sum::<u64>(), 60);
}

async fn a_full_queue_refuses_and_recovers(store: &(dyn Store + 'static)) {
    // Nothing runs on this thread's runtime until the first await.
    let jobs: Vec<_> = (0..QUEUE_LIMIT + 5).map(|_| store.transact(Written, |_| Ok(()))).collect();
    assert_eq!(store.health().queue_depth, QUEUE_LIMIT);
    let refused = join_all(jobs).await.into_iter().filter(|result| *result == Err(Error::Busy));
    assert_eq!(refused.count(), 5);
    assert_eq!(store.transact(Written, |_| Ok(1)).await, Ok(1));
}

async fn visitors_events_come_once_in_order_and_a_snapshot_ends_where_it_began(
    store: &(dyn Store + 'static),
) {
    let append = |numbers: std::ops::Range<u8>| {
        try_join_all(numbers.map(|n| {
            store.transact(Written, move |t| {
                t.put_bytes(
                    keys::visitor_event(Uid(1 + u64::from(n % 2)), Shard::of(n.into()), 0).raw,
                    vec![n],
                );
                Ok(())
            })
        }))
    };
    let (mut offsets, mut read) = (Offsets::default(), Vec::new());
    append(0..100).await.unwrap();
    let snapshot = store.snapshot().await.unwrap();
    for later in [100..150, 150..200, 0..0] {
        loop {
            let (records, has_more) = store.visitor_events(Uid(1), &offsets, 20).await.unwrap();
            records
                .iter()
                .for_each(|(key, _)| offsets.advance(key.shard(), key.event_offset().unwrap()));
            read.extend(records);
            if !has_more {
                break;
            }
        }
        append(later).await.unwrap();
    }
    let numbers = |records: &super::Records| {
        let mut numbers: Vec<u8> = records.iter().map(|record| record.1[0]).collect();
        numbers.sort_unstable();
        numbers
    };
    assert_eq!(numbers(&read), (0..200).step_by(2).collect::<Vec<u8>>());
    assert_eq!(
        numbers(&snapshot.scan(&[Collection::VisitorEvents]).try_concat().await.unwrap()),
        Vec::from_iter(0..100)
    );
    try_join_all(read.into_iter().map(|(key, _)| {
        store.transact(Written, move |t| {
            t.delete(key.clone());
            Ok(())
        })
    }))
    .await
    .unwrap();
    assert_eq!(
        numbers(&store.scan(&[Collection::VisitorEvents]).try_concat().await.unwrap()),
        (1..200).step_by(2).collect::<Vec<u8>>()
    );
}
