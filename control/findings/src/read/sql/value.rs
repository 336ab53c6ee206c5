//! Converts a value's text to one form, whichever way a driver wrote it.

use std::borrow::Cow;

use chrono::DateTime;

use crate::fingerprint::parse_time;

pub(in crate::read) fn from_text(text: &str) -> Cow<'_, str> {
    if let Some(micros) = parse_time(text) {
        return from_micros(micros);
    }
    match text {
        "t" | "TRUE" => "true".into(),
        "f" | "FALSE" => "false".into(),
        // Some drivers write a UUID without its hyphens.
        _ if text.len() == 36 && text.matches('-').count() == 4 => {
            text.to_ascii_lowercase().replace('-', "").into()
        }
        _ => text.strip_prefix("\\x").unwrap_or(text).into(),
    }
}

pub(in crate::read) fn from_bytes(bytes: &[u8]) -> Cow<'_, str> {
    str::from_utf8(bytes).map_or_else(|_| hex::encode(bytes).into(), from_text)
}

pub(in crate::read) fn from_micros(micros: i64) -> Cow<'static, str> {
    DateTime::from_timestamp_micros(micros).unwrap_or_default().naive_utc().to_string().into()
}
