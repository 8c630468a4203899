//! What a policy has drawn for a visitor.

use super::{CandidateSet, Variants};

#[derive(Clone, Copy, Debug)]
pub struct Sample {
    pub position: usize,
    /// The probability with which it was drawn.
    pub propensity: Option<f64>,
    pub stratum: Stratum,
}

impl Sample {
    pub fn undrawn(position: usize) -> Self {
        Self { position, propensity: None, stratum: Stratum::ALL }
    }
}

/// Visitors whose draws had about the same shares.
///
/// A bandit with segments or attributes sends different people to different variants. The goal's model
/// knows who they were, and a metric's does not. Comparing within these strata makes up for that
/// (Rosenbaum and Rubin, "The central role of the propensity score", 1983).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Stratum(pub u32);

impl Stratum {
    /// Everyone, where the shares do not depend on the visitor.
    pub const ALL: Self = Self(0);

    /// By the favourite variant, and by how large its share is.
    pub fn of(shares: &[f64], positions: &[usize], variants: &Variants) -> Self {
        const BOUNDS: [f64; 4] = [0.6, 0.75, 0.88, 0.96];
        let favourite = shares.iter().zip(positions).max_by(|a, b| a.0.total_cmp(b.0));
        favourite.map_or(Self::ALL, |(share, &position)| {
            let step = BOUNDS.iter().filter(|&bound| share >= bound).count() as u32;
            Self(variants[position].number.0.wrapping_mul(8) + step + 1)
        })
    }

    /// The visitors of `candidates` who are in this stratum.
    pub fn within(self, candidates: CandidateSet) -> CandidateSet {
        match self {
            Self::ALL => candidates,
            Self(number) => {
                CandidateSet::of_number(u64::from(candidates.0) << 32 | u64::from(number))
            }
        }
    }
}
