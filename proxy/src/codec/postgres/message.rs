//! The framing that all PostgreSQL messages share after startup.

pub(super) const NOT_POSTGRES: &str = "it does not read as PostgreSQL's protocol";
pub(super) const ENCRYPTED: &str =
    "it is encrypted end to end; give the proxy a certificate with `tls`";

/// Returns a message's type and full length, or `None` until five bytes have arrived. The length is
/// `None` if the header's value is impossible.
#[inline]
pub(super) fn parse_header(input: &[u8]) -> Option<(u8, Option<usize>)> {
    let [kind, length @ ..] = *input.first_chunk::<5>()?;
    let length = i32::from_be_bytes(length);
    Some((kind, (length >= 4).then(|| length as usize + 1)))
}

/// Splits at the first zero byte, into the string before it and the bytes after it.
#[inline]
pub(super) fn split_c_string(bytes: &[u8]) -> (&[u8], &[u8]) {
    memchr::memchr(0, bytes).map_or((bytes, &[]), |end| (&bytes[..end], &bytes[end + 1..]))
}
