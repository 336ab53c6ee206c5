//! gRPC's fields and message framing.

use std::fmt::Write;
use std::time::Duration;

use brownout_policy::GrpcCode;
use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderName, HeaderValue};

const STATUS: HeaderName = HeaderName::from_static("grpc-status");
const TIMEOUT: HeaderName = HeaderName::from_static("grpc-timeout");
/// Clients commonly refuse more than 8 KiB of trailers.
const MAX_MESSAGE_BYTES: usize = 4096;

/// Whether this is a gRPC call. gRPC-Web keeps its status in the body, so it counts as plain HTTP.
#[inline]
pub(crate) fn is_grpc(headers: &HeaderMap) -> bool {
    headers.get(CONTENT_TYPE).is_some_and(|content_type| is_grpc_type(content_type.as_bytes()))
}

#[inline]
pub(crate) fn is_grpc_type(content_type: &[u8]) -> bool {
    matches!(content_type.strip_prefix(b"application/grpc"), Some([] | [b'+' | b';', ..]))
}

/// A call's result, if its head settles it. `in_fields` is the status in a head that has no body.
#[inline]
pub(crate) fn code_of_head(status: u16, in_fields: Option<GrpcCode>) -> Option<GrpcCode> {
    in_fields.or_else(|| (status != 200).then(|| GrpcCode::from_http_status(status)))
}

#[inline]
pub(crate) fn code(fields: &HeaderMap) -> Option<GrpcCode> {
    fields.get(STATUS).map(|value| GrpcCode::from_field(value.as_bytes()))
}

/// The fields that end a call.
pub(crate) fn status_fields(code: GrpcCode, message: &str) -> HeaderMap {
    let mut encoded = String::new();
    for byte in message.trim().bytes() {
        match byte {
            _ if encoded.len() >= MAX_MESSAGE_BYTES => break,
            b' '..=b'~' if byte != b'%' => encoded.push(byte.into()),
            _ => _ = write!(encoded, "%{byte:02X}"),
        }
    }
    let mut fields = HeaderMap::from_iter([(STATUS, u16::from(code.number()).into())]);
    if let Ok(message) = HeaderValue::try_from(encoded.trim_end())
        && !message.is_empty()
    {
        fields.insert("grpc-message", message);
    }
    fields
}

/// Frames one uncompressed message, by putting its length in front of it.
pub(crate) fn frame(message: &[u8]) -> Bytes {
    [&[0], &(message.len() as u32).to_be_bytes()[..], message].concat().into()
}

pub(crate) fn timeout(headers: &HeaderMap) -> Option<Duration> {
    let (unit, digits) = headers.get(TIMEOUT)?.as_bytes().split_last()?;
    if digits.len() > 8 {
        return None;
    }
    let count: u64 = str::from_utf8(digits).ok()?.parse().ok()?;
    match unit {
        b'H' => Some(Duration::from_secs(count * 3600)),
        b'M' => Some(Duration::from_secs(count * 60)),
        b'S' => Some(Duration::from_secs(count)),
        b'm' => Some(Duration::from_millis(count)),
        b'u' => Some(Duration::from_micros(count)),
        b'n' => Some(Duration::from_nanos(count)),
        _ => None,
    }
}

/// Writes `grpc-timeout` in the finest unit that fits eight digits, rounding down.
pub(crate) fn set_timeout(headers: &mut HeaderMap, timeout: Duration) {
    let seconds = u128::from(timeout.as_secs());
    let in_each_unit = [
        (timeout.as_micros(), 'u'),
        (timeout.as_millis(), 'm'),
        (seconds, 'S'),
        (seconds / 3600, 'H'),
    ];
    let fitting = in_each_unit.into_iter().find(|(count, _)| *count < 100_000_000);
    let Some((count, unit)) = fitting else { return };
    if let Ok(value) = HeaderValue::try_from(format!("{}{unit}", count.max(1))) {
        headers.insert(TIMEOUT, value);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_is_read_in_any_unit_and_written_within_eight_digits() {
        for (given, written) in
            [("300m", "299000u"), ("1H", "3599999m"), ("99999999H", "99999998H"), ("5n", "1u")]
        {
            let mut headers = HeaderMap::from_iter([(TIMEOUT, HeaderValue::from_static(given))]);
            let left = timeout(&headers).unwrap().saturating_sub(Duration::from_millis(1));
            set_timeout(&mut headers, left);
            assert_eq!(headers[TIMEOUT], written);
        }
        for bad in ["", "m", "1x", "123456789S", "-1S"] {
            assert_eq!(
                timeout(&HeaderMap::from_iter([(TIMEOUT, HeaderValue::from_static(bad))])),
                None,
                "{bad}"
            );
        }
    }

    #[test]
    fn a_message_is_percent_encoded() {
        assert_eq!(
            status_fields(GrpcCode::UNAVAILABLE, "100% é\r\nx")["grpc-message"],
            "100%25 %C3%A9%0D%0Ax"
        );
    }
}
