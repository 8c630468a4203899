//! What the usual columns are called. The first name of each is ours.

pub const VARIANT: &[&str] = &["variant_id", "variant", "variation"];
pub const EXPOSURES: &[&str] = &["exposure_count", "exposures", "visitors", "impressions"];
pub const CONVERSIONS: &[&str] = &["conversion_count", "conversions"];
pub const TIME: &[&str] = &["time", "date", "day", "timestamp"];
