//! Converts a value to one form, whether a driver sent it as text or in binary. A driver may switch
//! between the two from one attempt to the next.

use std::borrow::Cow;

use chrono::DateTime;

use super::wire::Parameter;
use crate::read::format::text::as_text;
use crate::read::sql::value::{from_bytes, from_micros, from_text};

const BOOL: u32 = 16;
const BYTEA: u32 = 17;
const INT8: u32 = 20;
const INT2: u32 = 21;
const INT4: u32 = 23;
const FLOAT4: u32 = 700;
const FLOAT8: u32 = 701;
const DATE: u32 = 1082;
const TIMESTAMP: u32 = 1114;
const TIMESTAMPTZ: u32 = 1184;
const NUMERIC: u32 = 1700;
const UUID: u32 = 2950;
const JSONB: u32 = 3802;

/// PostgreSQL counts time from 2000, which is this many seconds after 1970.
const EPOCH_SECONDS: i64 = 946_684_800;
/// With no type given, eight bytes in this range are microseconds in the years 2019 to 2099.
const LIKELY_TIMESTAMPS: std::ops::Range<i64> = 600_000_000_000_000..3_150_000_000_000_000;

pub(super) fn canonical(parameter: Parameter<'_>) -> Option<Cow<'_, str>> {
    let bytes = parameter.bytes?;
    if parameter.is_binary {
        return Some(from_binary(bytes, parameter.type_oid));
    }
    Some(from_bytes(bytes))
}

/// A row does not say which format it is in, so this reads a column in both.
pub(super) fn text_and_binary_readings(column: &[u8]) -> [Cow<'_, str>; 2] {
    [as_text(column).map(from_text).unwrap_or_default(), from_binary(column, 0)]
}

fn from_binary(bytes: &[u8], type_oid: u32) -> Cow<'_, str> {
    let text = as_text(bytes);
    let integer = match *bytes {
        [a, b] => Some(i16::from_be_bytes([a, b]).into()),
        [a, b, c, d] => Some(i32::from_be_bytes([a, b, c, d]).into()),
        _ => bytes.try_into().ok().map(i64::from_be_bytes),
    };
    let since_2000 = |micros: i64| from_micros(micros.saturating_add(EPOCH_SECONDS * 1_000_000));
    match (type_oid, integer, text) {
        (BOOL, ..) => (bytes != [0]).to_string().into(),
        (INT2 | INT4 | INT8, Some(number), _) => number.to_string().into(),
        (FLOAT4, Some(bits), _) => f32::from_bits(bits as u32).to_string().into(),
        (FLOAT8, Some(bits), _) => f64::from_bits(bits.cast_unsigned()).to_string().into(),
        (TIMESTAMP | TIMESTAMPTZ, Some(micros), _) => since_2000(micros),
        (DATE, Some(days), _) => {
            let seconds = days.saturating_mul(86_400).saturating_add(EPOCH_SECONDS);
            DateTime::from_timestamp(seconds, 0).unwrap_or_default().date_naive().to_string().into()
        }
        (NUMERIC, ..) => from_numeric(bytes).unwrap_or_else(|| hex::encode(bytes)).into(),
        (JSONB, ..) => String::from_utf8_lossy(bytes.get(1..).unwrap_or_default()),
        (BYTEA | UUID, ..) => hex::encode(bytes).into(),

        (_, _, Some(text)) => from_text(text),
        (0, Some(micros), _) if LIKELY_TIMESTAMPS.contains(&micros) => since_2000(micros),
        (0, Some(number), _) => number.to_string().into(),
        (0, ..) if bytes.len() == 16 => hex::encode(bytes).into(),
        (0, ..) if bytes.starts_with(b"\x01{") => from_binary(bytes, JSONB),
        (0, ..) => from_binary(bytes, NUMERIC),
        _ => hex::encode(bytes).into(),
    }
}

/// A binary NUMERIC is a count of digits, a weight, a sign and a scale, followed by digits in base
/// 10,000.
fn from_numeric(bytes: &[u8]) -> Option<String> {
    let words: Vec<i16> =
        bytes.as_chunks().0.iter().map(|pair| i16::from_be_bytes(*pair)).collect();
    let [count, weight, sign, _, digits @ ..] = &words[..] else { return None };
    if usize::try_from(*count) != Ok(digits.len()) {
        return None;
    }
    let digits: String = digits.iter().map(|digit| format!("{digit:04}")).collect();
    let (sign, exponent) = (if *sign == 0 { "" } else { "-" }, (i32::from(*weight) + 1) * 4);
    format!("{sign}0.{digits}0e{exponent}").parse::<f64>().ok().map(|number| number.to_string())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fingerprint::FieldValue;

    #[test]
    fn a_value_is_the_same_in_binary_and_in_text() {
        let pairs: [(u32, &[u8], &str); 7] = [
            (INT4, &[0, 1, 0x86, 0xb1], "100017"),
            (0, &[0xff; 8], "-1"),
            (BOOL, &[1], "t"),
            (NUMERIC, &[0, 2, 0, 0, 0, 0, 0, 2, 0, 24, 0x13, 0x88], "24.50"),
            (TIMESTAMPTZ, &1_500_000_i64.to_be_bytes(), "2000-01-01 01:00:01.5+01"),
            (DATE, &[0, 0, 0, 31], "2000-02-01"),
            (UUID, &[0xab; 16], "ABABABAB-ABAB-ABAB-ABAB-ABABABABABAB"),
        ];
        for (type_oid, binary, text) in pairs {
            let (binary, text) = (from_binary(binary, type_oid), from_text(text));
            assert_eq!(FieldValue::from_text(&binary), FieldValue::from_text(&text));
        }
    }
}
