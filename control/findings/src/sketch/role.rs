//! A first guess, from a field's name and value alone, at whether a retry may change it. The
//! traffic has the last word: see `link`.

use super::{Hint, Name, Place, Value, has_digit};

/// A time within this many seconds of the request is the time of sending.
const CLOCK_SKEW: f64 = 300.0;
const DAY: f64 = 86_400.0;

/// From what a retry most readily changes to what it never does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    /// Says which attempt this is.
    AttemptCount,
    /// A timestamp, a signature, a nonce or a trace id.
    Volatile,
    /// An idempotency key.
    Key,
    /// A request id in a body, or a random header. It may or may not serve as an idempotency key.
    PossibleKey,
    /// Random, under a name that says nothing.
    Opaque,
    /// A number that a transaction stores after it has read the old one.
    Computed,
    /// A random id, which a client may make up for each attempt.
    RandomId,
    /// A bearer token or a session, which may be renewed.
    Token,
    Number,
    /// Text with digits in it, such as `ord-1001`.
    Identifier,
    Plain,
}

impl Role {
    /// Whether a retry may change it without the traffic having shown so.
    pub fn is_loose(self) -> bool {
        self <= Self::Token
    }

    /// Whether it can tell one operation from all others.
    pub fn may_identify(self) -> bool {
        !matches!(self, Self::AttemptCount | Self::Computed)
    }

    pub(super) fn may_name_result(self) -> bool {
        matches!(self, Self::Opaque | Self::RandomId | Self::Number | Self::Identifier)
    }
}

/// `now` is in seconds since 1970.
pub(super) fn classify(name: Name, value: Value<'_>, now: f64) -> Role {
    let (is_header, is_answer) = (name.place == Place::Header, name.place == Place::Answer);
    match name.hint {
        Hint::PerAttempt => return Role::Volatile,
        Hint::RequestId if is_header || is_answer => return Role::Volatile,
        Hint::Time if is_answer => return Role::Volatile,
        Hint::RequestId => return Role::PossibleKey,
        Hint::IdempotencyKey if matches!(value, Value::Text("" | "null" | "true" | "false")) => {
            return Role::Plain;
        }
        Hint::IdempotencyKey => return Role::Key,
        Hint::AttemptCount => return Role::AttemptCount,
        Hint::Owner if is_header => return Role::Plain,
        Hint::Owner => return Role::Identifier,
        Hint::Sequence if !is_answer => return Role::Opaque,
        _ => {}
    }
    if let Some(role) = value.as_time().and_then(|time| classify_time(name, value, time - now)) {
        return role;
    }
    if value.looks_random() {
        return match name.hint {
            Hint::Token if !is_answer => Role::Token,
            // Such as a delivery's id, by which a receiver may know it again.
            Hint::Id if is_header => Role::PossibleKey,
            hint if hint.is_id() || hint == Hint::Nameless => Role::RandomId,
            _ if is_header => Role::PossibleKey,
            _ => Role::Opaque,
        };
    }
    let is_id = name.hint.is_id();
    match value {
        // A clock may count from the start of its process.
        Value::Integer(_) | Value::Float(_) if name.hint == Hint::Time => Role::Opaque,
        Value::Integer(_) | Value::Float(_) => Role::Number,
        Value::Text(text) if is_time_of_day(text) => Role::Opaque,
        Value::Text("") => Role::Plain,
        Value::Text(text) if is_id || has_digit(text) => Role::Identifier,
        Value::Text(_) | Value::Bytes(_) => Role::Plain,
    }
}

/// Whether an answer gives a recent time in fractions of a second, as when it made something.
pub(super) fn is_instant(name: Name, value: Value<'_>, now: f64) -> bool {
    let is_exact_and_recent = |time: f64| time.fract() != 0.0 && (time - now).abs() <= CLOCK_SKEW;
    name.place == Place::Answer && value.as_time().is_some_and(is_exact_and_recent)
}

/// `ahead` is how many seconds the time lies after the request.
fn classify_time(name: Name, value: Value<'_>, ahead: f64) -> Option<Role> {
    let is_text = matches!(value, Value::Text(_));
    let is_id = name.hint.is_id();
    if ahead.abs() <= CLOCK_SKEW {
        return Some(if is_id { Role::RandomId } else { Role::Volatile });
    }
    if is_text && (name.place == Place::Answer || name.place == Place::Header) {
        return Some(Role::Volatile);
    }
    // An appointment falls on a whole minute. An expiry or a local time of sending seldom does.
    let is_appointment = value.as_time().is_some_and(|time| time % 60.0 == 0.0);
    let may_be_stamp = name.hint == Hint::Time || ahead.abs() <= 32.0 * DAY;
    match (may_be_stamp && !is_appointment && !is_id, is_text) {
        (true, _) => Some(Role::Opaque),
        (false, true) => Some(Role::Identifier),
        (false, false) => None,
    }
}

fn is_time_of_day(text: &str) -> bool {
    matches!(text.as_bytes(), [b'0'..=b'2', _, b':', _, _, b':', b'0'..=b'5', _, ..])
        && !text.ends_with(":00")
}
