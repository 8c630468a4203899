//! What the usual columns are called. The first name of each is ours.

pub const EXPERIMENT: &[&str] = &["experiment", "experiment_id", "experiment_name", "test"];
pub const VARIANT: &[&str] = &[
    "variant_id",
    "variant",
    "variation",
    "variant_name",
    "variation_name",
    "variation_id",
    "test_group",
    "group",
    "arm",
    "version",
];
pub const EXPOSURES: &[&str] =
    &["exposure_count", "exposures", "visitors", "impressions", "users", "sessions"];
pub const CONVERSIONS: &[&str] = &["conversion_count", "conversions", "converted", "conversion"];
pub const TIME: &[&str] = &["time", "date", "day", "timestamp", "week", "week_start", "month"];
pub const UNIT: &[&str] = &["unit_id", "user_id", "visitor_id", "customer_id", "user", "uid"];
