//! Pure maths. Nothing here knows of experiments, clocks or storage, and randomness is an argument.

mod beta;
mod cdf;
mod contest;
mod information;

pub(crate) mod attributes;
pub(crate) mod change;
pub(crate) mod delay;
pub(crate) mod mixture;
pub(crate) mod pooling;
pub(crate) mod prior;
pub(crate) mod quadrature;
pub(crate) mod regret;
pub(crate) mod same_period;
pub(crate) mod shares;
pub(crate) mod shifts;
pub(crate) mod stopping;
pub(crate) mod thompson;

pub(crate) mod value;

pub use beta::Beta;
pub use cdf::Cdf;
pub(crate) use cdf::chi_square_tail;
pub use contest::{Contest, Direction};
