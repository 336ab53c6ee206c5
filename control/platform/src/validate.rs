//! Checks on names, ranges and quotas that several subjects share.

use std::ops::RangeInclusive;

use crate::error::{Error, Result};

const MAX_NAME_BYTES: usize = 100;

/// Checks and lower-cases the name of an account, a person, a token or an agent. The result is safe
/// in a URL's path, an MQTT topic and a terminal.
pub(crate) fn normalize_name(text: &str) -> Result<String> {
    let name = text.trim().to_ascii_lowercase();
    let is_plain = name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-@".contains(&byte));
    if !is_plain || name.len() > MAX_NAME_BYTES {
        return Err(Error::invalid(format!(
            "a name has 1 to {MAX_NAME_BYTES} letters, digits, `.`, `_`, `-` or `@`, and starts with a letter or a digit"
        )));
    }
    Ok(name)
}

pub(crate) fn ensure_in_range(label: &str, value: u64, range: RangeInclusive<u64>) -> Result<()> {
    if range.contains(&value) {
        return Ok(());
    }
    let (min, max) = range.into_inner();
    Err(Error::invalid(format!("{label} must be from {min} to {max}, not {value}")))
}

/// Refuses to add one more of a resource to an account that already has `count` of it.
pub(crate) fn ensure_below_quota(count: i64, quota: i64, resources: &str) -> Result<()> {
    if count < quota {
        return Ok(());
    }
    Err(Error::conflict(format!("an account has at most {quota} {resources}")))
}
