//! Converts the parameters of a prepared MySQL statement to text.

use std::borrow::Cow;

use brownout_policy::wire::mysql::{is_null, take_value};
use bytes::Buf;
use chrono::NaiveDate;

use crate::read::sql::value::{from_bytes, from_micros};

const UNSIGNED: u8 = 0x80;

/// Returns each parameter's text, or `None` for NULL, as far as the copy goes.
pub(super) fn parameters<'a>(
    types: &[u8],
    nulls: &[u8],
    mut values: &'a [u8],
) -> Vec<Option<Cow<'a, str>>> {
    let read = |(index, [column_type, flags]): (usize, &[u8; 2])| {
        if is_null(nulls, index) {
            return Some(None);
        }
        let bytes = take_value(*column_type, &mut values)?;
        Some(Some(
            from_binary(*column_type, flags & UNSIGNED != 0, bytes)
                .unwrap_or_else(|| from_bytes(bytes)),
        ))
    };
    types.as_chunks().0.iter().enumerate().map_while(read).collect()
}

/// Returns `None` for a type that is sent as text or as plain bytes.
fn from_binary(column_type: u8, is_unsigned: bool, mut bytes: &[u8]) -> Option<Cow<'static, str>> {
    let width = bytes.len();
    let text = match column_type {
        // TINY, SHORT, LONG, LONGLONG, INT24 and YEAR
        1 | 2 | 3 | 8 | 9 | 13 => {
            let number = bytes.try_get_uint_le(width).ok()?;
            let unused_bits = 64 - 8 * width as u32;
            let signed = (number << unused_bits).cast_signed() >> unused_bits;
            if is_unsigned { number.to_string() } else { signed.to_string() }
        }
        4 => bytes.try_get_f32_le().ok()?.to_string(),
        5 => bytes.try_get_f64_le().ok()?.to_string(),
        // TIMESTAMP, DATE and DATETIME. The parts that are zero are left out at the end.
        7 | 10 | 12 => {
            let mut padded = [0; 11];
            padded.get_mut(..width)?.copy_from_slice(bytes);
            let [low, high, month, day, hour, minute, second, micros @ ..] = padded;
            let date = NaiveDate::from_ymd_opt(
                u16::from_le_bytes([low, high]).into(),
                month.into(),
                day.into(),
            )?;
            let time = date.and_hms_micro_opt(
                hour.into(),
                minute.into(),
                second.into(),
                u32::from_le_bytes(micros),
            )?;
            return Some(if column_type == 10 {
                date.to_string().into()
            } else {
                from_micros(time.and_utc().timestamp_micros())
            });
        }
        _ => return None,
    };
    Some(text.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parameters_read_as_their_literals_would() {
        let types = [3, 0, 6, 0, 1, UNSIGNED, 12, 0, 0xfd, 0];
        let values =
            [&(-7_i32).to_le_bytes()[..], &[200], &[7, 0xeb, 7, 1, 31, 9, 0, 5], b"\x02ok"]
                .concat();
        let read = parameters(&types, &[0b10], &values);
        let expected = [Some("-7"), None, Some("200"), Some("2027-01-31 09:00:05"), Some("ok")];
        assert_eq!(Vec::from_iter(read.iter().map(Option::as_deref)), expected);
    }
}
