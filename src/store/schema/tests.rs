//! Round trips, and what becomes of a newer version's fields.

use proptest::prelude::*;
use prost::Message;

use super::{Checkpoint, Record, decision_id, events, import_digest, v2};
use crate::attribution::{
    Assignment, AttributionState, Decision, Exposure, ExposureState, Impression, Link, OrderHolder,
    OrderId, Purchase, Refund, Total, UnitHash,
};
use crate::base::{
    AttributeNo, Attributes, MetricNo, MetricSet, Segment, Shard, Timestamp, Uid, VariantNo,
};
use crate::counts::{Count, DelayBucket, Excess, ExperimentCounts, ImportRow, Tally};
use crate::experiment::{CandidateSet, Draft, Experiment, Group};
use crate::store::{Event, Offsets};
use crate::testing::{NEW_FIELD, seeded, with_field};

fn time() -> impl Strategy<Value = Timestamp> {
    (-1..1i64 << 48).prop_map(Timestamp)
}

fn segment() -> impl Strategy<Value = Segment> {
    prop::collection::vec("[aé]{1,2}", 0..=3).prop_map(|parts| Segment::parse(&parts).unwrap())
}

fn exposure() -> impl Strategy<Value = Exposure> {
    (time(), time(), time()).prop_map(|(time, period, closes)| Exposure {
        time,
        period,
        closes,
        metrics: MetricSet(time.0 as u64 % 3 * 2),
    })
}

fn decision() -> impl Strategy<Value = Decision> {
    let deferred = (time(), prop::option::of(time()))
        .prop_map(|(issued, expires)| ExposureState::Deferred { issued, expires });
    let state = prop_oneof![exposure().prop_map(ExposureState::Exposed), deferred];
    let impression = (any::<u64>(), segment(), 0..3u32, state).prop_map(
        |(nonce, segment, set, exposure_state)| Impression {
            segment,
            candidates: CandidateSet(set),
            group: Group::HeldOut,
            slot: set as u8,
            propensity: (set > 0).then_some(0.25),
            unit: (set > 1).then_some(UnitHash([7; 16])),
            attributes: Attributes::new(
                [(AttributeNo(1), &b"b"[..])].into_iter().take(set as usize),
            ),
            ..Impression::new(nonce, exposure_state)
        },
    );
    (any::<u64>(), any::<u32>(), prop::option::of(impression)).prop_map(
        |(uid, variant, impression)| Decision {
            experiment: Uid(uid),
            variant: VariantNo(variant),
            impression,
        },
    )
}

fn count() -> impl Strategy<Value = Count> {
    (-1..6i64, 0..3u32, segment(), 0..9u64, 0..3u8, 0..3u32, prop::option::of(0..3u8)).prop_map(
        |(period, variant, segment, n, value, set, delay)| {
            let (period, value) = (Timestamp(period), f64::from(value) * 1.5);
            let tally = Tally { value, value_square: value * value, ..Tally::of(n / 2, n) };
            let (candidates, delay) = (CandidateSet(set), delay.map(DelayBucket));
            let excess = Excess {
                visitors: n as i64 / 8,
                value: (n / 8) as f64,
                value_square: value * (n / 8) as f64,
            };
            Count {
                period,
                time: period,
                candidates,
                variant: VariantNo(variant),
                segment,
                tally,
                delay,
                excess,
                group: Group::Shipped,
                ..Count::default()
            }
        },
    )
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_decision_id_keeps_its_decision(decision in decision()) {
        prop_assert_eq!(decision_id::decode(&decision_id::encode(&decision)), Ok(decision));
    }

    #[test]
    fn an_attribution_state_is_read_as_it_was_written(
        (expires, exposure) in (prop::option::of(time()), prop::option::of(exposure())),
        (value, orders) in (prop::option::of(prop_oneof![Just(0.0), 0.0..1e9]), prop::collection::vec(0..3u64, 0..3)),
        [superseded_by, previous, among_others] in [prop::option::of(decision()), prop::option::of(decision()), prop::option::of(decision())],
    ) {
        let orders = orders.into_iter().map(OrderId).collect();
        let (order, metrics, until) = (OrderId(7), MetricSet(5), Timestamp(9));
        let totals = value.map(|value| Total { metric: MetricNo(2), time: expires, value, excess: value, is_final: value == 0.0 }).into_iter().collect();
        let purchases = vec![Purchase { order, time: until, metrics, value, refunded_value: 1.5, is_refunded: true, refunds: vec![order] }];
        let holders = previous.clone().map(|decision| OrderHolder { decision, until }).into_iter().collect();
        let early_refunds = vec![Refund { order, id: OrderId(8), value, metrics, labels: Default::default() }];
        let state = AttributionState { experiment: Uid(1), expires, exposure, totals, orders, purchases, holders, early_refunds, superseded_by, previous, among_others };
        prop_assert_eq!(AttributionState::decode_fully(&state.encode()), Ok((state, false)));
    }

    #[test]
    fn a_checkpoint_keeps_every_count(added in prop::collection::vec(count(), 0..40)) {
        let mut counts = ExperimentCounts::default();
        added.iter().for_each(|count| counts.add(count));
        let read = Checkpoint::decode(&Checkpoint::encode_borrowed(&Offsets::default(), &counts)).unwrap();
        let nodes = |counts: &ExperimentCounts| -> Vec<_> {
            let nodes = counts.segments.iter().flat_map(|segments| &segments.nodes);
            nodes.map(|node| (node.parent, node.children, node.exposures, node.conversions)).collect()
        };
        prop_assert!(!read.has_unknown_fields);
        prop_assert_eq!(nodes(&read.counts), nodes(&counts));
        prop_assert_eq!(read.counts.by_segment(0).collect::<Vec<_>>(), counts.by_segment(0).collect::<Vec<_>>());
        prop_assert_eq!(read.counts.timeline, counts.timeline);
    }

    #[test]
    fn lists_of_events_can_be_joined(counts in prop::collection::vec(count(), 0..5)) {
        let logged: Vec<Event> = counts.into_iter().map(|count| Event::Counted(Uid(1), count)).collect();
        let bytes: Vec<u8> = logged.iter().flat_map(|event| events::encode(vec![event.clone()])).collect();
        let entry = events::decode(Shard::CATALOG, 1, &bytes).unwrap();
        prop_assert_eq!((entry.events, entry.has_unknown_fields), (logged, false));
    }

    #[test]
    fn no_bytes_make_a_reader_panic(format in 0..4u8, body in prop::collection::vec(0..40u8, 0..24)) {
        let bytes = [&[format], &body[..]].concat();
        let results = [
            Experiment::decode(&bytes).is_ok(),
            Checkpoint::decode(&bytes).is_ok(),
            Assignment::decode(&bytes).is_ok(),
            Link::decode(&bytes).is_ok(),
            events::decode(Shard::CATALOG, 1, &bytes).is_ok(),
        ];
        prop_assert!([1, 2].contains(&format) || results == [false; 5]);
    }
}

fn experiment() -> Experiment {
    let text = "[experiment]\nid = 'e'\n[[variants]]\nid = 'a'\n[[variants]]\nid = 'b'";
    Experiment::new(Draft::from_toml(text).unwrap(), Uid(7), Timestamp(5)).unwrap()
}

/// `experiment` with a new field in the variant at `position`.
fn with_new_variant_field(experiment: &Experiment, position: usize) -> Vec<u8> {
    let mut message = experiment.to_message();
    let variants = std::mem::take(&mut message.variants).into_iter().enumerate();
    variants.fold(super::record::encode(&message), |record, (k, variant)| {
        let extra = if k == position { &NEW_FIELD[..] } else { &[] };
        with_field(&record, 5, &[&variant.encode_to_vec(), extra].concat())
    })
}

#[test]
fn only_unknown_settings_make_an_experiment_unsupported() {
    let stored = experiment().encode();
    for (bytes, is_unsupported) in [
        ([&stored[..], &NEW_FIELD].concat(), false),
        (with_field(&stored, 7, &NEW_FIELD), false),
        (with_field(&stored, 4, &NEW_FIELD), true),
        (with_field(&stored, 4, &with_field(&[], 3, &NEW_FIELD)), true),
        (with_new_variant_field(&experiment(), 1), true),
    ] {
        let expected = Experiment { has_unknown_settings: is_unsupported, ..experiment() };
        assert_eq!(Experiment::decode_fully(&bytes), Ok((expected, true)));
    }
}

#[test]
fn an_unknown_field_stays_with_its_variant_when_the_order_changes() {
    let (mut changed, old) = (experiment(), with_new_variant_field(&experiment(), 1));
    let mut draft = changed.draft();
    draft.variants.reverse();
    changed.revise(draft, &Default::default(), Timestamp(9)).unwrap();
    let rewritten = changed.encode_over(&old).unwrap();
    let second = [&changed.to_message().variants[0].encode_to_vec()[..], &NEW_FIELD].concat();
    assert!(rewritten.windows(second.len()).any(|bytes| bytes == second));
    assert_eq!(rewritten.len(), changed.encode().len() + NEW_FIELD.len());
    assert_eq!(Experiment::decode(&rewritten).unwrap().variants, changed.variants);
}

#[test]
fn an_unknown_mode_is_not_taken_for_a_known_one() {
    let settings = v2::Settings { mode: 9, ..v2::Settings::default() }.encode_to_vec();
    let error = Experiment::decode(&with_field(&experiment().encode(), 4, &settings)).unwrap_err();
    assert!(error.to_string().contains("newer banditd"), "{error}");
}

#[test]
fn the_digest_of_an_import_is_that_of_fixed_bytes() {
    let (segment, tally) =
        (Segment::parse(&["de"]).unwrap(), Tally { value: 2.0, ..Tally::of(1, 300) });
    let row = ImportRow {
        variant_id: "a".into(),
        metric_id: String::new(),
        slot: 0,
        segment,
        time: Some(Timestamp(1)),
        candidates: CandidateSet::ALL,
        tally,
    };
    let bytes =
        [&[1, 1, 1, b'a', 3, b'd', b'e', 0xFF, 1, 2, 0xAC, 2, 1], &2f64.to_le_bytes()[..], &[0; 8]];
    assert_eq!(import_digest(&[row]), Ok(blake3::hash(&bytes.concat()).into()));
}
