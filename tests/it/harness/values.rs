//! Reading and building JSON.

use serde_json::Value;

/// `base` with the fields of `extra`.
pub fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

/// A JSON number, or a 64-bit count in its string.
pub fn number(value: &Value) -> f64 {
    value
        .as_f64()
        .or_else(|| value.as_str()?.parse().ok())
        .unwrap_or_else(|| panic!("{value} is no number"))
}

pub fn items(value: &Value) -> &[Value] {
    value.as_array().unwrap_or_else(|| panic!("{value} is no list"))
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_else(|| panic!("{value} is no string")).into()
}

#[track_caller]
pub fn assert_near(value: &Value, expected: f64, tolerance: f64) {
    assert!(
        (number(value) - expected).abs() <= tolerance,
        "{value} is not within {tolerance} of {expected}"
    );
}
