//! One field's value, in a form that does not depend on how it was encoded.

use chrono::{DateTime, NaiveDateTime};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum FieldValue<'a> {
    Text(&'a str),
    Integer(i64),
    Float(f64),
    Bytes(&'a [u8]),
}

impl<'a> FieldValue<'a> {
    pub fn from_text(text: &'a str) -> Self {
        let digits = text.strip_prefix('-').unwrap_or(text);
        let is_numeric = digits.starts_with(|c: char| c.is_ascii_digit())
            && digits.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.');
        if !is_numeric {
            return Self::Text(text);
        }
        match (text.parse(), text.parse()) {
            (Ok(integer), _) => Self::Integer(integer),
            (_, Ok(float)) if text.contains('.') => Self::from_float(float),
            _ => Self::Text(text),
        }
    }

    pub fn from_float(number: f64) -> Self {
        let is_whole = number.fract() == 0.0 && number.abs() < 1e15;
        if is_whole { Self::Integer(number as i64) } else { Self::Float(number) }
    }

    /// Whether the value looks randomly generated, like a UUID, a digest or a token.
    pub(super) fn looks_random(self) -> bool {
        match self {
            Self::Text(text) => is_uuid(text) || text.split(is_separator).any(is_random_text),
            Self::Integer(number) => number.unsigned_abs() >= 1 << 44,
            Self::Float(_) => false,
            Self::Bytes(bytes) => bytes.len() >= 8,
        }
    }

    /// Returns seconds since 1970, if the value can be read as a time in this century.
    pub(super) fn as_time(self) -> Option<f64> {
        let number = match self {
            Self::Text(text) => return parse_time(text).map(|micros| micros as f64 / 1e6),
            Self::Integer(number) => number as f64,
            Self::Float(number) => number,
            Self::Bytes(_) => return None,
        };
        let units = [1.0, 1e3, 1e6, 1e9];
        units.into_iter().map(|unit| number / unit).find(|seconds| (1e9..4e9).contains(seconds))
    }
}

/// Returns microseconds since 1970. A time without a zone is taken to be in UTC.
pub(crate) fn parse_time(text: &str) -> Option<i64> {
    let bytes = text.as_bytes();
    if !(15..=40).contains(&bytes.len()) {
        return None;
    }
    let zoned = match bytes {
        [_, _, _, b',', ..] => DateTime::parse_from_rfc2822(text).ok(),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, separator @ (b'T' | b' '), ..] => {
            let format =
                if *separator == b'T' { "%Y-%m-%dT%H:%M:%S%.f" } else { "%Y-%m-%d %H:%M:%S%.f" };
            let (naive, zone) = NaiveDateTime::parse_and_remainder(text, format).ok()?;
            let with_zone = DateTime::parse_from_str(text, &format!("{format}%#z")).ok();
            with_zone.or((zone.len() <= 4).then(|| naive.and_utc().fixed_offset()))
        }
        [b'0'..=b'9', _, _, _, _, _, _, _, b'T', ..] => {
            let (naive, _) = NaiveDateTime::parse_and_remainder(text, "%Y%m%dT%H%M%S%.f").ok()?;
            Some(naive.and_utc().fixed_offset())
        }
        _ => None,
    };
    zoned.map(|time| time.timestamp_micros())
}

pub(crate) fn has_digit(text: &str) -> bool {
    text.contains(|c: char| c.is_ascii_digit())
}

fn is_separator(character: char) -> bool {
    !character.is_ascii_alphanumeric()
}

fn is_uuid(text: &str) -> bool {
    let Some(tail) = text.len().checked_sub(36).map(|start| &text.as_bytes()[start..]) else {
        return false;
    };
    let fits = |(index, byte): (usize, &u8)| match index {
        8 | 13 | 18 | 23 => *byte == b'-',
        _ => byte.is_ascii_hexdigit(),
    };
    tail.iter().enumerate().all(fits)
}

/// Whether digits, capitals and small letters alternate more than they do in words and numbers.
fn is_random_text(run: &str) -> bool {
    if run.len() < 8 {
        return false;
    }
    let count = |differs: fn(u8, u8) -> bool| {
        run.as_bytes().windows(2).filter(|pair| differs(pair[0], pair[1])).count()
    };
    let digit_changes = count(|a, b| a.is_ascii_digit() != b.is_ascii_digit());
    let case_changes = count(|a, b| a.is_ascii_uppercase() != b.is_ascii_uppercase());
    let is_long_hex = run.len() >= 16 && run.bytes().all(|byte| byte.is_ascii_hexdigit());
    is_long_hex || digit_changes >= 3 || (run.len() >= 12 && case_changes * 5 >= run.len() * 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_instant_is_the_same_in_every_usual_form() {
        for text in [
            "2027-01-31T09:00:00Z",
            "2027-01-31T10:00:00.000+01:00",
            "2027-01-31 09:00:00+00",
            "2027-01-31 09:00:00",
            "20270131T090000Z",
            "Sun, 31 Jan 2027 09:00:00 GMT",
            "1801386000",
            "1801386000000",
        ] {
            assert_eq!(FieldValue::from_text(text).as_time(), Some(1_801_386_000.0), "{text}");
        }
    }

    #[test]
    fn tokens_look_random_and_names_do_not() {
        for text in ["7d0c5c1e-52c4-4b6e-9f0a-3b1d6f8e2a47", "pi_3Nq8x2Lk", "00112233445566ff"] {
            assert!(FieldValue::from_text(text).looks_random(), "{text}");
        }
        for text in ["ord-1001", "CreateShipmentRequest", "customer1042", "1042", "24.50", "é"] {
            assert!(!FieldValue::from_text(text).looks_random(), "{text}");
        }
    }
}
