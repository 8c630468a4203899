//! Counts in, posteriors out, and the policy that draws from them.

mod adjustment;
mod attribute_model;
mod current_models;
mod data_window;
mod fit_input;
mod maturity;
mod measure;
mod metric_fit;
mod models;
mod outcome;
mod policy;
mod position_bias;
mod posterior;
mod segment_model;
mod tree_layout;
mod windowed_counts;

pub use attribute_model::{AttributeInput, AttributeModel, Shift};
pub use current_models::CurrentModels;
pub use data_window::DataWindow;
pub use fit_input::FitInput;
pub use maturity::next_ageing;
pub use measure::Measure;
pub use metric_fit::MetricFit;
pub use models::Models;
pub use policy::Beliefs;
pub use position_bias::PositionBias;
pub use posterior::Posterior;
pub use segment_model::SegmentModel;
pub use windowed_counts::WindowedCounts;
