//! All that a finding keeps of a request: its method, and its path with the values taken out.

use crate::address::parse_target;

const PLACEHOLDER: &str = "{id}";
const MAX_SEGMENTS: usize = 12;
const MAX_WORD_BYTES: usize = 40;
const MAX_GRPC_PATH_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// An HTTP method, or a database's command.
    pub method: String,
    /// A template such as `/orders/{id}`. A command has none.
    pub path: Option<String>,
}

/// Appends the template for `path`: the first of `patterns` that fits, or else the path with
/// `{id}` for each segment that does not read as a word.
#[inline]
pub fn template(path: &str, is_grpc: bool, patterns: &[String], out: &mut String) {
    if let Some(pattern) = patterns.iter().find(|pattern| fits(pattern, path)) {
        return out.push_str(pattern);
    }
    let is_identifier =
        |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'.' | b'_');
    if is_grpc && path.len() <= MAX_GRPC_PATH_BYTES && path.bytes().all(is_identifier) {
        return out.push_str(path);
    }
    for (index, segment) in path.split('/').enumerate() {
        if index > 0 {
            out.push('/');
        }
        if index > MAX_SEGMENTS {
            return out.push_str("...");
        }
        out.push_str(if is_word(segment.as_bytes()) { segment } else { PLACEHOLDER });
    }
}

/// A segment of `pattern` in braces stands for any one segment.
pub(super) fn fits(pattern: &str, path: &str) -> bool {
    let mut segments = path.split('/');
    let fits_next = |wanted: &str| {
        segments.next().is_some_and(|found| wanted == found || wanted.starts_with('{'))
    };
    pattern.split('/').all(fits_next) && segments.next().is_none()
}

pub(super) fn parse_template(text: &str) -> Result<String, String> {
    let is_misspelt = |segment: &str| {
        let name = segment.strip_prefix('{').and_then(|rest| rest.strip_suffix('}'));
        name.unwrap_or(segment).contains(['{', '}', '*', '?']) || segment.starts_with(':')
    };
    if text.split('/').any(is_misspelt) {
        return Err("in a template, a whole segment in braces stands for a value, as in \"/users/{name}/orders\"".into());
    }
    parse_target(text)
}

#[inline]
fn is_word(segment: &[u8]) -> bool {
    // One last digit is a version, as in `v2` or `oauth2`.
    let stem = match segment {
        [stem @ .., before, last] if last.is_ascii_digit() && before.is_ascii_alphabetic() => {
            &segment[..=stem.len()]
        }
        _ => segment,
    };
    let (mut capitals, mut is_hex) = (0, true);
    for byte in stem {
        if !byte.is_ascii_alphabetic() && !matches!(byte, b'-' | b'_' | b'.') {
            return false;
        }
        capitals += usize::from(byte.is_ascii_uppercase());
        is_hex &= byte.is_ascii_hexdigit();
    }
    // Random letters have far more capitals than camel case has.
    stem.len() <= MAX_WORD_BYTES
        && (capitals <= 1 || capitals * 4 <= stem.len())
        && !(is_hex && stem.len() >= 7)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of(path: &str, is_grpc: bool) -> String {
        let mut out = String::new();
        template(path, is_grpc, &["/users/{name}/cart".into()], &mut out);
        out
    }

    #[test]
    fn values_are_taken_out_and_words_stay() {
        for (path, expected) in [
            ("/", "/"),
            ("/v2/orders/1042/items/", "/v2/orders/{id}/items/"),
            ("/oauth2/getOrderStatus/index.json", "/oauth2/getOrderStatus/index.json"),
            ("/o/0b9f5c1e-7a52-4c1d-9a55-3c8f1b6e2d10", "/o/{id}"),
            ("/o/deadbeef/7/xKqPzRmW/ord_12", "/o/{id}/{id}/{id}/{id}"),
            ("/mail/someone@example.com/a%20b/cart;session=abc", "/mail/{id}/{id}/{id}"),
            ("/users/alice/cart", "/users/{name}/cart"),
            ("/users/alice/cart/1", "/users/alice/cart/{id}"),
            ("/a/a/a/a/a/a/a/a/a/a/a/a/a/a", "/a/a/a/a/a/a/a/a/a/a/a/a/..."),
        ] {
            assert_eq!(of(path, false), expected);
        }
        assert_eq!(of("/shop.v1.Cart/AddV2", true), "/shop.v1.Cart/AddV2");
    }
}
