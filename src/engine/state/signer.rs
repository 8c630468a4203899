//! What the deployment's secret is used for: signing decisions, and hiding units' ids.

use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use constant_time_eq::constant_time_eq;

use crate::attribution::{Decision, UnitHash};
use crate::base::{Error, Result, check_length, limits, require};
use crate::store::schema::decision_id;

const TAG_BYTES: usize = 16;
/// Well above the length of a decision id with the longest of segments and attributes.
const LONGEST_ID: usize = 4_608;

#[derive(Debug)]
pub struct Signer {
    pub secret: [u8; 32],
    decisions: [u8; 32],
    units: [u8; 32],
}

impl Signer {
    pub fn new(secret: [u8; 32]) -> Self {
        Self {
            decisions: blake3::derive_key("banditd decision ids", &secret),
            units: blake3::derive_key("banditd unit ids", &secret),
            secret,
        }
    }

    pub fn sign(&self, decision: &Decision) -> String {
        let mut bytes = decision_id::encode(decision);
        let tag = blake3::keyed_hash(&self.decisions, &bytes);
        bytes.extend_from_slice(&tag.as_bytes()[..TAG_BYTES]);
        URL_SAFE_NO_PAD.encode(bytes)
    }

    pub fn verify(&self, id: &str) -> Result<Decision> {
        require(!id.is_empty(), "decision_id", || "is required".into())?;
        check_length("decision_id", id, LONGEST_ID)?;
        let bytes = URL_SAFE_NO_PAD.decode(id).unwrap_or_default();
        let is_ours = |(body, tag): &(&[u8], &[u8; TAG_BYTES])| {
            constant_time_eq(
                &blake3::keyed_hash(&self.decisions, body).as_bytes()[..TAG_BYTES],
                *tag,
            )
        };
        let (body, _) = bytes.split_last_chunk().filter(is_ours).ok_or_else(|| {
            Error::invalid("decision_id", "was not issued by this server, or has been altered")
        })?;
        decision_id::decode(body)
    }

    pub fn unit(&self, field: &str, unit_id: &str) -> Result<UnitHash> {
        require(!unit_id.is_empty(), field, || "is required".into())?;
        check_length(field, unit_id, limits::TEXT_BYTES)?;
        let hash = blake3::keyed_hash(&self.units, unit_id.as_bytes());
        Ok(UnitHash(std::array::from_fn(|i| hash.as_bytes()[i])))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::base::{Uid, VariantNo};
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_an_unaltered_decision_id_is_accepted(uid: u64, place: prop::sample::Index, other in "[A-Za-z0-9_=-]{0,2}") {
            let signer = Signer::new([0; 32]);
            let decision = Decision { experiment: Uid(uid), variant: VariantNo(1), impression: None };
            let id = signer.sign(&decision);
            let (mut altered, place) = (id.clone(), place.index(id.len()));
            altered.replace_range(place..=place, &other);
            prop_assert_eq!(signer.verify(&altered).ok(), (altered == id).then_some(decision));
        }
    }
}
