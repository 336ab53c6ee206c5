//! Where a field stands in its message, and what its name suggests.

use std::cell::Cell;

use super::mix;

/// Only the end of a longer name is looked at for a hint.
const HINT_BYTES: usize = 40;
const DEEPEST_RANKED: u8 = 16;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Name {
    /// Of the whole path from the message's root.
    pub hash: u64,
    pub hint: Hint,
    pub place: Place,
    pub depth: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Header,
    /// A request's target, its body, or a command's arguments.
    Body,
    /// The values of one statement in a transaction.
    Statement,
    Answer,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Hint {
    /// The format has positions, and no names.
    Nameless,
    Other,
    IdempotencyKey,
    RequestId,
    AttemptCount,
    /// A signature, a nonce, a trace id or a duration.
    PerAttempt,
    Time,
    Sequence,
    /// Whose request it is. No client makes that up for a retry.
    Owner,
    Token,
    /// Just `id`.
    OwnId,
    /// Such as `order_id`.
    Id,
}

impl Name {
    pub fn root(place: Place) -> Self {
        Self { hash: mix(0, place as u64), hint: Hint::Nameless, place, depth: 0 }
    }

    pub fn child(self, name: &str) -> Self {
        let is_header = self.place == Place::Header;
        let hash = name.bytes().fold(self.hash, |hash, byte| {
            (hash ^ u64::from(if is_header { byte.to_ascii_lowercase() } else { byte }))
                .wrapping_mul(0x100_0000_01b3)
        });
        let hint = match (self.hint, remembered_hint(hash, name)) {
            // What stands inside `trace` or `user` is of that kind, even if it is called `id`.
            (Hint::PerAttempt, Hint::Other | Hint::OwnId | Hint::Id) => Hint::PerAttempt,
            (Hint::Owner, Hint::OwnId) => Hint::Owner,
            (_, hint) => hint,
        };
        Self { hash: mix(hash, 0), hint, depth: self.depth.saturating_add(1), ..self }
    }

    /// An element of a list, which goes by the list's name.
    pub fn item(self, index: usize) -> Self {
        self.within(index as u64)
    }

    pub fn within(self, scope: u64) -> Self {
        Self { hash: mix(self.hash, scope), ..self }
    }

    pub fn hinting(self, hint: Hint) -> Self {
        Self { hint, ..self }
    }

    /// An `id` near the root names what was made. Deeper ones, and `customer_id`, may only refer.
    pub(super) fn id_rank(self) -> u8 {
        match self.hint {
            Hint::OwnId => 2 + DEEPEST_RANKED.saturating_sub(self.depth),
            Hint::Id => 1,
            _ => 0,
        }
    }
}

/// The same few names come in every request, and reading one takes longer than hashing it.
fn remembered_hint(hash: u64, name: &str) -> Hint {
    thread_local! {
        static RECENT: [Cell<(u64, Hint)>; 512] = const { [const { Cell::new((0, Hint::Other)) }; 512] };
    }
    RECENT.with(|recent| {
        let slot = &recent[(hash >> 32) as usize % recent.len()];
        if slot.get().0 != hash {
            slot.set((hash, hint_of(name)));
        }
        slot.get().1
    })
}

fn hint_of(name: &str) -> Hint {
    let mut buffer = [0; HINT_BYTES];
    let mut start = HINT_BYTES;
    for byte in name.bytes().rev().filter(u8::is_ascii_alphanumeric).take(HINT_BYTES) {
        start -= 1;
        buffer[start] = byte.to_ascii_lowercase();
    }
    let joined = str::from_utf8(&buffer[start..]).unwrap_or_default();
    let ends_with = |endings: &[&str]| endings.iter().any(|ending| joined.ends_with(ending));
    let last_word = &joined[joined.len().saturating_sub(last_word_length(name))..];

    if joined.contains("idempot") || joined.contains("dedup") || ends_with(KEY_ENDINGS) {
        return Hint::IdempotencyKey;
    }
    if ends_with(&["requestid", "reqid", "requestuuid"]) {
        return Hint::RequestId;
    }
    if ends_with(PER_ATTEMPT_ENDINGS) {
        return Hint::PerAttempt;
    }
    if ends_with(OWNER_ENDINGS) {
        return Hint::Owner;
    }
    if (joined.contains("attempt") || joined.contains("retr")) && ends_with(COUNT_ENDINGS) {
        return if joined.contains("max") { Hint::Other } else { Hint::AttemptCount };
    }
    match last_word {
        "id" | "uuid" | "guid" if last_word == joined => Hint::OwnId,
        "id" | "ids" | "uuid" | "guid" | "sid" | "arn" => Hint::Id,
        "try" | "tries" => Hint::AttemptCount,
        "sig" | "mac" | "salt" | "iv" | "jti" | "iat" | "exp" | "nbf" | "nc" | "trace" | "span"
        | "took" | "elapsed" | "etag" | "hash" => Hint::PerAttempt,
        "at" | "ts" | "t" | "time" | "date" | "now" | "sent" | "created" | "updated" | "ms"
        | "millis" | "micros" | "nanos" | "ns" | "expires" | "expiry" | "clock" => Hint::Time,
        "seq" | "seqno" | "sequence" | "counter" => Hint::Sequence,
        "token" | "authorization" | "session" | "jwt" => Hint::Token,
        _ if ["md5", "sha1", "sha256", "crc32"].iter().any(|sum| joined.contains(sum)) => {
            Hint::PerAttempt
        }
        _ => Hint::Other,
    }
}

const KEY_ENDINGS: &[&str] = &["clienttoken", "requesttoken", "repeatabilityrequestid"];
const COUNT_ENDINGS: &[&str] =
    &["attempt", "attempts", "retry", "retries", "count", "number", "num", "no"];
#[rustfmt::skip]
const PER_ATTEMPT_ENDINGS: &[&str] = &[
    "signature", "hmac", "nonce", "timestamp", "checksum", "digest", "traceid", "spanid",
    "traceparent", "tracestate", "correlationid", "invocationid", "attemptid", "responseid",
    "baggage", "deadline", "timeout", "latency", "telemetry",
];
#[rustfmt::skip]
const OWNER_ENDINGS: &[&str] = &[
    "apikey", "accesskey", "accesskeyid", "subscriptionkey", "credential", "tenant", "tenantid",
    "account", "accountid", "user", "userid", "customer", "customerid", "clientid", "orgid",
    "organization", "organizationid", "projectid", "merchantid", "deviceid",
];

/// In `order_id`, `orderId` and `orderID` it is 2, and in `paid` it is 4.
fn last_word_length(name: &str) -> usize {
    let bytes = name.trim_end_matches(|c: char| !c.is_ascii_alphanumeric()).as_bytes();
    let starts_word = |pair: &[u8]| {
        !pair[0].is_ascii_alphanumeric()
            || (!pair[0].is_ascii_uppercase() && pair[1].is_ascii_uppercase())
    };
    bytes.windows(2).rev().position(starts_word).map_or(bytes.len(), |from_end| from_end + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_read_in_any_spelling() {
        for (names, hint) in [
            (
                &["Idempotency-Key", "MessageDeduplicationId", "clientToken"][..],
                Hint::IdempotencyKey,
            ),
            (&["order_id", "orderId", "orderID", "order[id]"], Hint::Id),
            (&["id", "_id", "ID"], Hint::OwnId),
            (&["paid", "format", "max_attempts", "retrieval", "é", ""], Hint::Other),
            (&["sentAt", "at", "x-amz-date"], Hint::Time),
            (&["x-stainless-retry-count", "attempt"], Hint::AttemptCount),
            (&["X-Amz-Signature", "MD5OfMessageBody", "oauth_nonce"], Hint::PerAttempt),
            (&["x-api-key", "customerId"], Hint::Owner),
        ] {
            for name in names {
                assert_eq!(hint_of(name), hint, "{name}");
            }
        }
    }
}
