//! All that is kept of a request: its method, and its path with the values taken out.
//!
//! A name or a token can be spelt like any word, so a segment is kept only for a reason: it is made
//! of words that routes use, and it stands where a route has such a word.

use super::route_words::{is_action_word, is_key_word, is_route_word};

const PLACEHOLDER: &str = "{id}";
const MAX_SEGMENTS: usize = 12;
const MAX_SEGMENT_BYTES: usize = 40;
const MAX_UNKNOWN_WORD_BYTES: usize = 14;
const MAX_GRPC_PATH_BYTES: usize = 200;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Endpoint {
    /// An HTTP method, or a database's command.
    pub method: String,
    /// A template such as `/orders/{id}`. A command has none.
    pub path: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Segment<'a> {
    /// Part of the route.
    Route(&'a str),
    /// A plain word that we do not know, in a route's place. Only traffic can tell whether it varies.
    Unknown(&'a str),
    Value(&'a str),
}

/// What stands before a segment.
#[derive(Clone, Copy, PartialEq, Eq)]
enum PrecededBy {
    /// The root, a prefix such as `/api/v2`, or a value.
    Start,
    /// A plural such as `users`, whose members come next.
    Collection,
    Word,
}

/// The template for a path that is seen by itself, with `{id}` for all that is not surely a route.
pub fn template(path: &str) -> String {
    let shown: Vec<&str> = segments(path).map(|segment| segment.shown(false)).collect();
    shown.join("/")
}

/// A gRPC path names a service and a method, and so is its own template.
pub fn grpc_template(path: &str) -> Option<&str> {
    let is_identifier =
        |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'/' | b'.' | b'_');
    let is_service_and_method = path.matches('/').count() == 2;
    (path.len() <= MAX_GRPC_PATH_BYTES && is_service_and_method && path.bytes().all(is_identifier))
        .then_some(path)
}

/// The start of a Redis key that is made of known words, such as `cart:` of `cart:alice`.
pub fn key_prefix(key: &[u8]) -> Option<&str> {
    const MAX_PARTS: usize = 2;
    let key = key.utf8_chunks().next()?.valid();
    let mut length = 0;
    for part in key.split_inclusive(':').take(MAX_PARTS) {
        let is_known = words(part).next().is_some() && words(part).all(is_key_word);
        // The last part of a longer key is where its value stands.
        let is_last_of_many = length > 0 && !part.ends_with(':');
        if !is_known || is_last_of_many || part.len() > MAX_SEGMENT_BYTES {
            break;
        }
        length += part.len();
    }
    key.get(..length).filter(|prefix| !prefix.is_empty())
}

/// Classifies each segment of a path. The first is the empty one before the root.
/// A very deep path ends in one value for all the rest.
pub fn segments(path: &str) -> impl Iterator<Item = Segment<'_>> {
    let mut preceded_by = PrecededBy::Start;
    let mut texts = path.splitn(MAX_SEGMENTS + 2, '/').peekable();
    std::iter::from_fn(move || {
        let text = texts.next()?;
        let is_last = texts.peek().is_none_or(|next| next.is_empty());
        let segment = classify(text, preceded_by, is_last);
        preceded_by = match segment {
            Segment::Value(_) => PrecededBy::Start,
            _ if is_prefix(text) => PrecededBy::Start,
            _ if is_plural(text) => PrecededBy::Collection,
            _ => PrecededBy::Word,
        };
        Some(segment)
    })
}

impl<'a> Segment<'a> {
    /// Returns the segment as a template shows it.
    pub fn shown(self, trusts_unknown_words: bool) -> &'a str {
        match self {
            Self::Route(text) => text,
            Self::Unknown(text) if trusts_unknown_words => text,
            Self::Unknown(_) | Self::Value(_) => PLACEHOLDER,
        }
    }
}

fn classify(text: &str, preceded_by: PrecededBy, is_last: bool) -> Segment<'_> {
    if is_prefix(text) {
        return Segment::Route(text);
    }
    let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte);
    if text.len() > MAX_SEGMENT_BYTES || !text.bytes().all(is_plain) {
        return Segment::Value(text);
    }
    let is_known = words(text).all(is_route_word) && words(text).next().is_some();
    match preceded_by {
        PrecededBy::Collection if is_known && words(text).any(is_action_word) => {
            Segment::Route(text)
        }
        PrecededBy::Start | PrecededBy::Word if is_known => Segment::Route(text),
        // In `/marta/orders`, a singular before more of the path is likely to be a name.
        PrecededBy::Start if (is_last || is_plural(text)) && is_pronounceable(text) => {
            Segment::Unknown(text)
        }
        _ => Segment::Value(text),
    }
}

/// Splits at punctuation and at the capitals of camel case.
fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(['-', '_', '.', ':']).flat_map(|mut rest| {
        std::iter::from_fn(move || {
            let is_boundary =
                |pair: &[u8]| pair[0].is_ascii_lowercase() && pair[1].is_ascii_uppercase();
            let end =
                rest.as_bytes().windows(2).position(is_boundary).map_or(rest.len(), |at| at + 1);
            let word;
            (word, rest) = rest.split_at(end);
            Some(word).filter(|word| !word.is_empty())
        })
    })
}

/// Whether it is one word that can be pronounced, alone or among words that routes use.
fn is_pronounceable(text: &str) -> bool {
    let mut unknown = words(text).filter(|word| !is_route_word(word));
    let (Some(word), None) = (unknown.next(), unknown.next()) else { return false };
    let is_vowel = |byte: &u8| b"aeiouy".contains(byte);
    let letters = word.as_bytes();
    (2..=MAX_UNKNOWN_WORD_BYTES).contains(&letters.len())
        && letters.iter().all(u8::is_ascii_lowercase)
        && !letters.iter().all(u8::is_ascii_hexdigit)
        && letters.iter().filter(|letter| is_vowel(letter)).count() * 4 >= letters.len()
        && letters.split(is_vowel).all(|consonants| consonants.len() <= 3)
}

fn is_prefix(text: &str) -> bool {
    let is_version = text.strip_prefix('v').is_some_and(|rest| {
        let stage = rest.trim_start_matches(|c: char| c.is_ascii_digit());
        let stage_name = stage.trim_end_matches(|c: char| c.is_ascii_digit());
        (1..=2).contains(&(rest.len() - stage.len()))
            && stage.len() <= 6
            && matches!(stage_name, "" | "alpha" | "beta")
    });
    is_version || matches!(text, "" | "api" | "rest")
}

fn is_plural(text: &str) -> bool {
    let is_singular = ["ss", "status", "Status", "aws"].iter().any(|ending| text.ends_with(ending));
    (text.ends_with('s') && !is_singular) || matches!(text, "people" | "media" | "staff")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_key_keeps_only_its_known_start() {
        for (key, prefix) in [
            ("cart:alice", Some("cart:")),
            ("user:alice:cart", Some("user:")),
            ("rq:queue:default", Some("rq:queue:")),
            ("cache:product:17:price", Some("cache:product:")),
            ("user:admin", Some("user:")),
            ("email_jobs", Some("email_jobs")),
            ("alice:cart", None),
            ("order17", None),
            (":", None),
        ] {
            assert_eq!(key_prefix(key.as_bytes()), prefix, "{key}");
        }
    }

    #[test]
    fn route_words_stay_and_all_else_is_taken_out() {
        for (path, expected) in [
            ("/", "/"),
            ("/v2/orders/1042/items/", "/v2/orders/{id}/items/"),
            ("/oauth2/getOrderStatus/index.json", "/oauth2/getOrderStatus/index.json"),
            (
                "/api/v1beta1/payment_intents/pi_3Nq/confirm",
                "/api/v1beta1/payment_intents/{id}/confirm",
            ),
            ("/users/marta.quill/orders", "/users/{id}/orders"),
            ("/users/order/orders", "/users/{id}/orders"),
            ("/marta/orders", "/{id}/orders"),
            ("/articles/blue-heron/likes", "/articles/{id}/likes"),
            ("/orders/search", "/orders/search"),
            ("/reset/kqzvwhtrmplsdx", "/reset/{id}"),
            ("/mail/someone@example.com/a%20b/cart;session=abc", "/mail/{id}/{id}/{id}"),
            ("/é/..", "/{id}/{id}"),
        ] {
            assert_eq!(template(path), expected);
        }
        assert_eq!(template(&"/cart".repeat(50)), "/cart".repeat(12) + "/{id}");
        assert_eq!(grpc_template("/shop.v1.Cart/AddV2"), Some("/shop.v1.Cart/AddV2"));
        assert_eq!(grpc_template("/users/marta/orders"), None);
    }

    #[test]
    fn an_unknown_word_may_be_a_route_only_in_a_routes_place() {
        let unknown = |path| segments(path).any(|segment| matches!(segment, Segment::Unknown(_)));
        for path in ["/frobnicate", "/api/gizmoids/7", "/orders/7/expedite-order"] {
            assert!(unknown(path), "{path}");
        }
        for path in ["/users/marta", "/marta/orders", "/verify/marta", "/kqzvwhtr", "/marta.quill"]
        {
            assert!(!unknown(path), "{path}");
        }
    }
}
