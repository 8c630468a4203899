//! An experiment's definition: its settings, variants and life cycle, and who may be shown what.

mod allocation;
mod attribute_names;
mod compatibility;
mod definition;
mod difference;
mod draft;
mod eligibility;
mod goal;
mod lifecycle;
mod metrics;
mod open_variants;
mod revision;
mod sample;
mod settings;
mod toml_file;
mod variant;
mod variants;

pub use allocation::{Group, Holdout, Layer, SPLITS_KEPT, Split};
pub use attribute_names::AttributeNames;
pub use compatibility::Evidence;
pub use definition::Experiment;
pub use difference::{Difference, differences};
pub use draft::Draft;
pub use eligibility::{CandidateSet, Candidates, Eligibility, Reason, Visit};
pub use goal::{Goal, GoalKind};
pub use lifecycle::{Lifecycle, LifecycleState, Review, Status};
pub use metrics::{Guardrail, Metric, Metrics};
pub use open_variants::{OfferNeed, OpenVariants};
pub use revision::Revision;
pub use sample::{Sample, Stratum};
pub use settings::{BrowserAccess, Mode, Settings};
pub use toml_file::TomlFile;
pub use variant::{Variant, VariantDraft, check_prior};
pub use variants::Variants;
