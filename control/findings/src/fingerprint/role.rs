//! Guesses from a field's name and value whether a retry may change it. `linkage` then checks the
//! guess against the traffic.

use super::path::{FieldPath, MessagePart};
use super::value::{FieldValue, has_digit};
use super::vocabulary::NameHint;

/// A time within this many seconds of the request is taken to be the time of sending.
const CLOCK_SKEW: f64 = 300.0;
const DAY: f64 = 86_400.0;

/// The roles are ordered from what a retry most readily changes to what it never changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FieldRole {
    /// Says which attempt this is.
    AttemptCount,
    /// A timestamp, a signature, a nonce or a trace id.
    Volatile,
    IdempotencyKey,
    /// A request id in a body, or a random header. It may or may not serve as an idempotency key.
    PossibleIdempotencyKey,
    /// A random value under a name that reveals nothing.
    Opaque,
    /// A number that a transaction stores after it has read the old one.
    Computed,
    /// A random id, which a client may generate anew for each attempt.
    RandomId,
    /// A bearer token or a session, which may be renewed.
    Token,
    Number,
    /// Text with digits in it, such as `ord-1001`.
    Identifier,
    Plain,
}

impl FieldRole {
    /// Whether a retry may change the field, even if the traffic has not shown that it does.
    pub fn may_change_on_retry(self) -> bool {
        self <= Self::Token
    }

    /// Whether the field can distinguish one operation from all others.
    pub fn may_identify(self) -> bool {
        !matches!(self, Self::AttemptCount | Self::Computed)
    }

    pub(super) fn may_name_result(self) -> bool {
        matches!(self, Self::Opaque | Self::RandomId | Self::Number | Self::Identifier)
    }
}

/// `now` is in seconds since 1970.
pub(super) fn classify(path: FieldPath, value: FieldValue<'_>, now: f64) -> FieldRole {
    let (is_header, is_response) =
        (path.part == MessagePart::Header, path.part == MessagePart::Response);
    match path.hint {
        NameHint::PerAttempt => return FieldRole::Volatile,
        NameHint::RequestId if is_header || is_response => return FieldRole::Volatile,
        NameHint::Time if is_response => return FieldRole::Volatile,
        NameHint::RequestId => return FieldRole::PossibleIdempotencyKey,
        NameHint::IdempotencyKey
            if matches!(value, FieldValue::Text("" | "null" | "true" | "false")) =>
        {
            return FieldRole::Plain;
        }
        NameHint::IdempotencyKey => return FieldRole::IdempotencyKey,
        NameHint::AttemptCount => return FieldRole::AttemptCount,
        NameHint::Principal if is_header => return FieldRole::Plain,
        NameHint::Principal => return FieldRole::Identifier,
        NameHint::Sequence if !is_response => return FieldRole::Opaque,
        _ => {}
    }
    if let Some(role) = value.as_time().and_then(|time| classify_time(path, value, time - now)) {
        return role;
    }
    if value.looks_random() {
        return match path.hint {
            NameHint::Token if !is_response => FieldRole::Token,
            // This may be a delivery's id, by which the receiver can recognise a repeat.
            NameHint::Id if is_header => FieldRole::PossibleIdempotencyKey,
            hint if hint.is_id() || hint == NameHint::Nameless => FieldRole::RandomId,
            _ if is_header => FieldRole::PossibleIdempotencyKey,
            _ => FieldRole::Opaque,
        };
    }
    let is_id = path.hint.is_id();
    match value {
        // The number may come from a clock that counts from the start of its process.
        FieldValue::Integer(_) | FieldValue::Float(_) if path.hint == NameHint::Time => {
            FieldRole::Opaque
        }
        FieldValue::Integer(_) | FieldValue::Float(_) => FieldRole::Number,
        FieldValue::Text(text) if is_time_of_day(text) => FieldRole::Opaque,
        FieldValue::Text("") => FieldRole::Plain,
        FieldValue::Text(text) if is_id || has_digit(text) => FieldRole::Identifier,
        FieldValue::Text(_) | FieldValue::Bytes(_) => FieldRole::Plain,
    }
}

/// Whether a response gives a recent time in fractions of a second, such as when it created
/// something.
pub(super) fn is_precise_recent_time(path: FieldPath, value: FieldValue<'_>, now: f64) -> bool {
    let is_exact_and_recent = |time: f64| time.fract() != 0.0 && (time - now).abs() <= CLOCK_SKEW;
    path.part == MessagePart::Response && value.as_time().is_some_and(is_exact_and_recent)
}

/// `ahead` is how many seconds the time lies after the request.
fn classify_time(path: FieldPath, value: FieldValue<'_>, ahead: f64) -> Option<FieldRole> {
    let is_text = matches!(value, FieldValue::Text(_));
    let is_id = path.hint.is_id();
    if ahead.abs() <= CLOCK_SKEW {
        return Some(if is_id { FieldRole::RandomId } else { FieldRole::Volatile });
    }
    if is_text && (path.part == MessagePart::Response || path.part == MessagePart::Header) {
        return Some(FieldRole::Volatile);
    }
    // A time that a person chose, such as an appointment, falls on a whole minute. A generated
    // timestamp seldom does.
    let is_appointment = value.as_time().is_some_and(|time| time % 60.0 == 0.0);
    let may_be_timestamp = path.hint == NameHint::Time || ahead.abs() <= 32.0 * DAY;
    match (may_be_timestamp && !is_appointment && !is_id, is_text) {
        (true, _) => Some(FieldRole::Opaque),
        (false, true) => Some(FieldRole::Identifier),
        (false, false) => None,
    }
}

fn is_time_of_day(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'2', _, b':', _, _, b':', b'0'..=b'5', _, ..])
        && !text.ends_with(":00")
}
