//! Guesses what a field holds from the English words in its name.

use super::hash::mix_hashes;

/// Only this many bytes at the end of a name are searched for a hint.
const HINT_BYTES: usize = 40;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum NameHint {
    /// The format identifies its fields by position, and has no names.
    Nameless,
    Other,
    IdempotencyKey,
    RequestId,
    AttemptCount,
    /// A signature, a nonce, a trace id or a duration.
    PerAttempt,
    Time,
    Sequence,
    /// Says whose request this is, as a user or an API key does. No client changes that for a
    /// retry.
    Principal,
    Token,
    /// A field named just `id`.
    OwnId,
    /// The id of what the endpoint creates, such as `order_id` at `/orders`.
    SubjectId,
    /// An object such as `cart`, whose `id` is a `ParentId`.
    Parent,
    /// An id such as `cart_id`, which names something that outlasts an operation.
    ParentId,
    /// Any other id.
    Id,
    /// A recent time in a response, precise to fractions of a second.
    PreciseTime,
    /// A balance, a total or a quantity.
    Amount,
    /// How many elements a list has.
    Length,
}

impl NameHint {
    pub fn is_id(self) -> bool {
        matches!(self, Self::OwnId | Self::SubjectId | Self::ParentId | Self::Id)
    }
}

/// A hash of the thing that a name refers to, without any `id` at its end.
pub(super) fn noun_of(name: &str) -> u8 {
    let noun = match split_last_word(name) {
        (before, last) if !before.is_empty() && last.eq_ignore_ascii_case("id") => before,
        _ => name,
    };
    mix_hashes(0, word_stem(noun).into()) as u8
}

pub(super) fn hint_of(name: &str) -> NameHint {
    let mut buffer = [0; HINT_BYTES];
    let mut start = HINT_BYTES;
    for byte in name.bytes().rev().filter(u8::is_ascii_alphanumeric).take(HINT_BYTES) {
        start -= 1;
        buffer[start] = byte.to_ascii_lowercase();
    }
    let joined = str::from_utf8(&buffer[start..]).unwrap_or_default();
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| joined.ends_with(ending));
    let last_word = &joined[joined.len().saturating_sub(split_last_word(name).1.len())..];

    if joined.contains("idempot") || joined.contains("dedup") || ends_with(IDEMPOTENCY_KEY_ENDINGS)
    {
        return NameHint::IdempotencyKey;
    }
    if ends_with(&["requestid", "reqid", "requestuuid"]) {
        return NameHint::RequestId;
    }
    if ends_with(PER_ATTEMPT_ENDINGS) {
        return NameHint::PerAttempt;
    }
    if ends_with(PRINCIPAL_ENDINGS) {
        return NameHint::Principal;
    }
    if (joined.contains("attempt") || joined.contains("retr")) && ends_with(ATTEMPT_COUNT_ENDINGS) {
        return if joined.contains("max") { NameHint::Other } else { NameHint::AttemptCount };
    }
    let noun = joined.strip_suffix("id").unwrap_or(joined);
    if PARENT_NOUNS.iter().any(|parent| noun.ends_with(parent)) {
        return if noun == joined { NameHint::Parent } else { NameHint::ParentId };
    }
    match last_word {
        "id" | "uuid" | "guid" | "pk" if last_word == joined => NameHint::OwnId,
        "id" | "ids" | "uuid" | "guid" | "sid" | "arn" => NameHint::Id,
        "try" | "tries" => NameHint::AttemptCount,
        "sig" | "mac" | "salt" | "iv" | "jti" | "iat" | "exp" | "nbf" | "nc" | "trace" | "span"
        | "took" | "elapsed" | "etag" | "hash" => NameHint::PerAttempt,
        "at" | "ts" | "t" | "time" | "date" | "now" | "sent" | "created" | "updated" | "ms"
        | "millis" | "micros" | "nanos" | "ns" | "expires" | "expiry" | "clock" => NameHint::Time,
        "seq" | "seqno" | "sequence" | "counter" => NameHint::Sequence,
        "balance" | "total" | "subtotal" | "amount" | "cents" | "count" | "quantity" | "qty"
        | "stock" | "credit" | "credits" | "points" | "available" => NameHint::Amount,
        "token" | "authorization" | "session" | "jwt" => NameHint::Token,
        _ if ["md5", "sha1", "sha256", "crc32"].iter().any(|sum| joined.contains(sum)) => {
            NameHint::PerAttempt
        }
        _ => NameHint::Other,
    }
}

const IDEMPOTENCY_KEY_ENDINGS: &[&str] =
    &["clienttoken", "requesttoken", "repeatabilityrequestid", "paypalrequestid", "webhookid"];
const ATTEMPT_COUNT_ENDINGS: &[&str] =
    &["attempt", "attempts", "retry", "retries", "count", "number", "num", "no"];
#[rustfmt::skip]
const PER_ATTEMPT_ENDINGS: &[&str] = &[
    "signature", "hmac", "nonce", "timestamp", "checksum", "digest", "traceid", "spanid",
    "traceparent", "tracestate", "correlationid", "invocationid", "attemptid", "responseid",
    "baggage", "deadline", "timeout", "latency", "telemetry", "logid", "extensions",
];
#[rustfmt::skip]
const PRINCIPAL_ENDINGS: &[&str] = &[
    "apikey", "accesskey", "accesskeyid", "subscriptionkey", "credential", "tenant", "tenantid",
    "account", "accountid", "user", "userid", "customer", "customerid", "clientid", "orgid",
    "organization", "organizationid", "projectid", "merchantid", "deviceid",
];

#[rustfmt::skip]
const PARENT_NOUNS: &[&str] = &[
    "cart", "basket", "wallet", "recipient", "sender", "owner", "author", "contact", "parent",
    "channel", "thread", "conversation", "room", "group", "team", "product", "store", "shop",
    "queue", "topic", "region", "warehouse",
];

/// Splits off the last word, which is `id` in `order_id`, `orderId` and `orderID`, but all of `paid`.
pub(super) fn split_last_word(name: &str) -> (&str, &str) {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
    let starts_word = |pair: &[u8]| {
        !pair[0].is_ascii_alphanumeric()
            || (!pair[0].is_ascii_uppercase() && pair[1].is_ascii_uppercase())
    };
    let start = name.as_bytes().windows(2).rposition(starts_word).map_or(0, |before| before + 1);
    name.split_at_checked(start).unwrap_or(("", name))
}

/// The first letters of the last word, which are the same in `orders` and `CreateOrder`.
pub(super) fn word_stem(name: &str) -> u32 {
    let letters = split_last_word(name).1.trim_end_matches('s').bytes().take(4);
    letters.fold(0, |word_stem, letter| word_stem << 8 | u32::from(letter.to_ascii_lowercase()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_in_any_spelling() {
        for (names, hint) in [
            (
                &["Idempotency-Key", "MessageDeduplicationId", "clientToken"][..],
                NameHint::IdempotencyKey,
            ),
            (&["order_id", "orderId", "orderID", "order[id]"], NameHint::Id),
            (&["id", "_id", "ID"], NameHint::OwnId),
            (&["paid", "format", "max_attempts", "retrieval", "é", ""], NameHint::Other),
            (&["sentAt", "at", "x-amz-date"], NameHint::Time),
            (&["x-stainless-retry-count", "attempt"], NameHint::AttemptCount),
            (&["X-Amz-Signature", "MD5OfMessageBody", "oauth_nonce"], NameHint::PerAttempt),
            (&["x-api-key", "customerId"], NameHint::Principal),
            (&["cart_id", "recipientId"], NameHint::ParentId),
            (&["balance", "itemCount", "price_cents"], NameHint::Amount),
        ] {
            for name in names {
                assert_eq!(hint_of(name), hint, "{name}");
            }
        }
    }
}
