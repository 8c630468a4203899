//! What the deployment's secret is used for: signing decisions, and hiding units' ids.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use constant_time_eq::constant_time_eq;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::experiment::{Decision, Error, Result, Segment, Uid, check_length, limits, require};
use crate::store::{Durability, Key, Store, Unit, decode, encode, transact};

const TAG_BYTES: usize = 16;
/// Well above the length of a decision id with the longest of segments.
const LONGEST_ID: usize = 2_048;

pub type Secret = [u8; 32];

#[derive(Debug)]
pub struct Signer {
    pub secret: Secret,
    decisions: [u8; 32],
    units: [u8; 32],
}

pub async fn agree_on<T>(store: &dyn Store, key: Key, proposal: T) -> Result<T>
where
    T: Clone + Serialize + DeserializeOwned + Send + 'static,
{
    if let Some(stored) = store.get(&key).await? {
        return decode(&stored);
    }
    transact(store, Durability::Synced, move |transaction| match transaction.get(&key)? {
        Some(agreed) => Ok(agreed),
        None => transaction.put(key.clone(), &proposal).map(|()| proposal.clone()),
    })
    .await
}

impl Signer {
    pub fn key() -> Key {
        Key::meta("secret")
    }

    pub async fn load(store: &dyn Store) -> Result<Self> {
        let secret: Secret = agree_on(store, Self::key(), rand::random()).await?;
        Ok(Self {
            decisions: blake3::derive_key("banditd decision ids", &secret),
            units: blake3::derive_key("banditd unit ids", &secret),
            secret,
        })
    }

    pub fn sign(&self, decision: &Decision) -> Result<String> {
        let mut bytes = encode(decision)?;
        let tag = blake3::keyed_hash(&self.decisions, &bytes);
        bytes.extend_from_slice(&tag.as_bytes()[..TAG_BYTES]);
        Ok(URL_SAFE_NO_PAD.encode(bytes))
    }

    pub fn verify(&self, decision_id: &str) -> Result<Decision> {
        require(!decision_id.is_empty(), "decision_id", || "is required".into())?;
        check_length("decision_id", decision_id, LONGEST_ID)?;
        let bytes = URL_SAFE_NO_PAD.decode(decision_id).unwrap_or_default();
        let is_ours = |(body, tag): &(&[u8], &[u8; TAG_BYTES])| {
            constant_time_eq(
                &blake3::keyed_hash(&self.decisions, body).as_bytes()[..TAG_BYTES],
                *tag,
            )
        };
        let (body, _) = bytes.split_last_chunk().filter(is_ours).ok_or_else(|| {
            Error::invalid("decision_id", "was not issued by this server, or has been altered")
        })?;
        decode(body)
    }

    pub fn unit(&self, field: &str, unit_id: &str) -> Result<Unit> {
        require(!unit_id.is_empty(), field, || "is required".into())?;
        check_length(field, unit_id, limits::TEXT_BYTES)?;
        Ok(Unit(leading(blake3::keyed_hash(&self.units, unit_id.as_bytes()))))
    }
}

fn leading<const N: usize>(hash: blake3::Hash) -> [u8; N] {
    std::array::from_fn(|i| hash.as_bytes()[i])
}

/// A unit's place in line for an experiment, from 0 to 1. Those below the `traffic_share` are enrolled.
pub fn lot(unit: Unit, experiment: Uid) -> f64 {
    let hash = blake3::hash(&[&unit.0[..], &experiment.0.to_le_bytes()].concat());
    f64::from(u32::from_le_bytes(leading(hash))) / 2f64.powi(32)
}

pub fn segment_digest(segment: &Segment) -> [u8; 12] {
    leading(blake3::hash(segment.as_bytes()))
}

/// Never 0, which stands for a reward without an id.
pub fn order_digest(reward_id: &str) -> u64 {
    u64::from_le_bytes(leading(blake3::hash(reward_id.as_bytes()))).max(1)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::experiment::VariantNo;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_an_unaltered_decision_id_is_accepted(uid: u64, place: prop::sample::Index, other in "[A-Za-z0-9_=-]{0,2}") {
            let signer = Signer { secret: [0; 32], decisions: [1; 32], units: [2; 32] };
            let decision = Decision { experiment: Uid(uid), variant: VariantNo(1), ticket: None };
            let id = signer.sign(&decision).unwrap();
            let (mut altered, place) = (id.clone(), place.index(id.len()));
            altered.replace_range(place..=place, &other);
            prop_assert_eq!(signer.verify(&altered).ok(), (altered == id).then_some(decision));
        }
    }
}
