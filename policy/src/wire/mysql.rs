//! MySQL's status flags, error numbers and value encodings.

use bytes::Buf;

pub const STATUS_IN_TRANSACTION: u16 = 0x1;
pub const STATUS_AUTOCOMMIT: u16 = 0x2;
pub const DEADLOCK: u16 = 1213;

/// Takes an integer of one, three, four or nine bytes.
#[inline]
pub fn take_length(bytes: &mut &[u8]) -> Option<u64> {
    let width = match bytes.try_get_u8().ok()? {
        small @ ..=0xfa => return Some(small.into()),
        0xfc => 2,
        0xfd => 3,
        0xfe => 8,
        _ => return None,
    };
    bytes.try_get_uint_le(width).ok()
}

/// Takes a string that follows its length.
#[inline]
pub fn take_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = usize::try_from(take_length(bytes)?).ok()?;
    bytes.split_off(..length)
}

/// Takes a value of the binary protocol, without its length if it has one.
pub fn take_value<'a>(column_type: u8, bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let width = match column_type {
        // NULL
        6 => 0,
        // TINY
        1 => 1,
        // SHORT and YEAR
        2 | 13 => 2,
        // LONG, FLOAT and INT24
        3 | 4 | 9 => 4,
        // DOUBLE and LONGLONG
        5 | 8 => 8,
        _ => return take_string(bytes),
    };
    bytes.split_off(..width)
}

/// Whether the bitmap that precedes a statement's parameters marks this one as NULL.
pub fn is_null(bitmap: &[u8], index: usize) -> bool {
    bitmap.get(index / 8).is_some_and(|byte| byte >> (index % 8) & 1 == 1)
}

/// A server's errors are numbered from 1000. Those from 2000 to 2999 are a client's own.
pub(crate) fn check_error_code(code: &str) -> Result<(), String> {
    match code.parse::<u16>() {
        Ok(1000..=1999 | 3000..=29_999) => Ok(()),
        Ok(2000..=2999) => Err(format!(
            "{code} is an error of the client's own, which no server sends; \
             for a lost connection, use the fault `drop` or `drop_answer`"
        )),
        _ => Err(format!("{code} is not the number of a MySQL error, such as 1213 or 1205")),
    }
}
