//! Solving with an information matrix of the form `diag(d) - UᵀU`, where `U` has a row for each
//! period and a column for each variant.
//!
//! The work is cubic in the smaller of those two dimensions only, so hundreds of variants stay cheap.

use nalgebra::{Cholesky, DMatrix, DVector};

pub(super) enum Inverse {
    Dense(DMatrix<f64>),
    /// `diag(scale) + WᵀW`, by the Woodbury identity.
    LowRank {
        scale: DVector<f64>,
        w: DMatrix<f64>,
    },
}

impl Inverse {
    /// `None` if the matrix is not positive definite.
    pub fn of(d: &DVector<f64>, u: &DMatrix<f64>) -> Option<Self> {
        // The margin outweighs the rounding of the subtraction at any size of count.
        let d = d * (1.0 + 1e-13);
        if u.ncols() <= u.nrows() {
            let matrix = DMatrix::from_diagonal(&d) - u.tr_mul(u);
            return Some(Self::Dense(Cholesky::new(matrix)?.inverse()));
        }
        let scale = d.map(f64::recip);
        let scaled = u.map_with_location(|_, variant, value| value * scale[variant]);
        let inner = DMatrix::identity(u.nrows(), u.nrows()) - &scaled * u.transpose();
        let w = Cholesky::new(inner)?.l_dirty().solve_lower_triangular(&scaled)?;
        Some(Self::LowRank { scale, w })
    }

    pub fn times(&self, v: &DVector<f64>) -> DVector<f64> {
        match self {
            Self::Dense(inverse) => inverse * v,
            Self::LowRank { scale, w } => scale.component_mul(v) + w.tr_mul(&(w * v)),
        }
    }

    /// For each variant, the variance of its difference from the mix of variants in `reference`.
    pub fn contrast_variances(&self, reference: &DVector<f64>) -> DVector<f64> {
        let cross = self.times(reference);
        let shared = reference.dot(&cross);
        cross.map_with_location(|k, _, cross| {
            let own = match self {
                Self::Dense(inverse) => inverse[(k, k)],
                Self::LowRank { scale, w } => scale[k] + w.column(k).norm_squared(),
            };
            own - 2.0 * cross + shared
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn the_low_rank_form_agrees_with_a_plain_inverse(values in prop::collection::vec(0.0..1.0f64, 15)) {
            let u = DMatrix::from_vec(3, 5, values);
            let d = DVector::from_fn(5, |k, _| 16.0 + k as f64);
            let plain = (DMatrix::from_diagonal(&d) - u.tr_mul(&u)).try_inverse().unwrap();
            let reference = DVector::from_element(5, 0.2);
            let fast = Inverse::of(&d, &u).unwrap().contrast_variances(&reference);
            prop_assert!((fast - Inverse::Dense(plain).contrast_variances(&reference)).amax() < 1e-10);
        }
    }
}
