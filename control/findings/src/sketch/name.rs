//! Where a field stands in its message, and what its name suggests.

use std::cell::Cell;

use super::mix;

/// Only the end of a longer name is looked at for a hint.
const HINT_BYTES: usize = 40;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Name {
    /// Of the whole path from the message's root.
    pub hash: u64,
    pub hint: Hint,
    pub place: Place,
    pub depth: u8,
    /// The stem of what the endpoint makes, such as `order` at `/orders`. It is 0 in a request.
    pub subject: u32,
    /// The stem of what holds the subject, such as `ticket` at `/tickets/7/comments`.
    pub container: u32,
    /// A hash of its own noun, which is the same in `order`, `order_id` and `data.order`.
    pub noun: u8,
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
    /// Such as `order_id` at `/orders`.
    SubjectId,
    /// Such as `cart`, whose `id` is a `ParentId`.
    Parent,
    /// Such as `cart_id`, which names something that outlasts an operation.
    ParentId,
    /// Such as `order_id`.
    Id,
    /// A recent time in an answer, in fractions of a second.
    Instant,
    /// A balance, a total or a quantity.
    Amount,
    /// How many elements a list has.
    Length,
}

/// What a field of an answer may say about the work done, from the least telling to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Meaning {
    Unknown,
    /// A recent time, so exact that two answers do not share it by chance.
    Instant,
    Amount,
    Length,
    /// It is the same in two answers whether or not the work was done twice.
    ParentId,
    Id,
    /// With how near it is to the root, since deeper ones may only refer.
    OwnId(u8),
    SubjectId,
}

impl Name {
    pub fn root(place: Place) -> Self {
        Self {
            hash: mix(0, place as u64),
            hint: Hint::Nameless,
            place,
            depth: 0,
            subject: 0,
            container: 0,
            noun: 0,
        }
    }

    /// The root of an answer. `operation` is a procedure's name, or a path's last word.
    pub fn answer_to(operation: &str, container: &str) -> Self {
        let subject = match stem(operation).to_be_bytes() {
            [b's', b'i', b'g', b'n'] | [b'r', b'e', b'g', b'i'] => stem("user"),
            _ => stem(operation),
        };
        Self { subject, container: stem(container), ..Self::root(Place::Answer) }
    }

    pub fn child(self, name: &str) -> Self {
        let is_header = self.place == Place::Header;
        let hash = name.bytes().fold(self.hash, |hash, byte| {
            (hash ^ u64::from(if is_header { byte.to_ascii_lowercase() } else { byte }))
                .wrapping_mul(0x100_0000_01b3)
        });
        let (own_hint, noun) = remembered(hash, name);
        let hint = match (self.hint, own_hint) {
            // What stands inside `trace` or `user` is of that kind, even if it is called `id`.
            (Hint::PerAttempt, hint)
                if matches!(hint, Hint::Other | Hint::Parent | Hint::Amount) || hint.is_id() =>
            {
                Hint::PerAttempt
            }
            (Hint::Owner, Hint::OwnId) => Hint::Owner,
            (Hint::Parent, Hint::OwnId) => Hint::ParentId,
            (_, Hint::Owner | Hint::Parent) if self.is_subject(name) => Hint::Other,
            (_, Hint::Owner | Hint::ParentId | Hint::Id)
                if self.is_subject(split_last_word(name).0) =>
            {
                Hint::SubjectId
            }
            (_, Hint::Id) if self.is_container(split_last_word(name).0) => Hint::ParentId,
            (_, Hint::Other) if self.is_container(name) && !self.is_subject(name) => Hint::Parent,
            (_, hint) => hint,
        };
        Self { hash: mix(hash, 0), hint, noun, depth: self.depth.saturating_add(1), ..self }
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

    pub(super) fn meaning(self) -> Meaning {
        match self.hint {
            Hint::SubjectId => Meaning::SubjectId,
            Hint::OwnId => Meaning::OwnId(u8::MAX - self.depth),
            Hint::Id => Meaning::Id,
            Hint::Owner | Hint::ParentId => Meaning::ParentId,
            Hint::Length => Meaning::Length,
            Hint::Instant => Meaning::Instant,
            Hint::Amount => Meaning::Amount,
            _ => Meaning::Unknown,
        }
    }

    fn is_container(self, name: &str) -> bool {
        self.container != 0 && self.container == stem(name)
    }

    fn is_subject(self, name: &str) -> bool {
        self.subject != 0 && self.subject == stem(name)
    }
}

impl Hint {
    pub fn is_id(self) -> bool {
        matches!(self, Self::OwnId | Self::SubjectId | Self::ParentId | Self::Id)
    }
}

impl Meaning {
    pub fn is_id(self) -> bool {
        self >= Self::ParentId
    }

    /// Whether it is the id of what was made, and no mere reference.
    pub fn names_result(self) -> bool {
        self > Self::Id
    }
}

/// The same few names come in every request, and reading one takes longer than hashing it.
fn remembered(hash: u64, name: &str) -> (Hint, u8) {
    thread_local! {
        static RECENT: [Cell<(u64, (Hint, u8))>; 512] = const { [const { Cell::new((0, (Hint::Other, 0))) }; 512] };
    }
    RECENT.with(|recent| {
        let slot = &recent[(hash >> 32) as usize % recent.len()];
        if slot.get().0 != hash {
            slot.set((hash, (hint_of(name), noun_of(name))));
        }
        slot.get().1
    })
}

fn noun_of(name: &str) -> u8 {
    let noun = match split_last_word(name) {
        (before, last) if !before.is_empty() && last.eq_ignore_ascii_case("id") => before,
        _ => name,
    };
    mix(0, stem(noun).into()) as u8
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
    let last_word = &joined[joined.len().saturating_sub(split_last_word(name).1.len())..];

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
    let noun = joined.strip_suffix("id").unwrap_or(joined);
    if PARENT_NOUNS.iter().any(|parent| noun.ends_with(parent)) {
        return if noun == joined { Hint::Parent } else { Hint::ParentId };
    }
    match last_word {
        "id" | "uuid" | "guid" | "pk" if last_word == joined => Hint::OwnId,
        "id" | "ids" | "uuid" | "guid" | "sid" | "arn" => Hint::Id,
        "try" | "tries" => Hint::AttemptCount,
        "sig" | "mac" | "salt" | "iv" | "jti" | "iat" | "exp" | "nbf" | "nc" | "trace" | "span"
        | "took" | "elapsed" | "etag" | "hash" => Hint::PerAttempt,
        "at" | "ts" | "t" | "time" | "date" | "now" | "sent" | "created" | "updated" | "ms"
        | "millis" | "micros" | "nanos" | "ns" | "expires" | "expiry" | "clock" => Hint::Time,
        "seq" | "seqno" | "sequence" | "counter" => Hint::Sequence,
        "balance" | "total" | "subtotal" | "amount" | "cents" | "count" | "quantity" | "qty"
        | "stock" | "credit" | "credits" | "points" | "available" => Hint::Amount,
        "token" | "authorization" | "session" | "jwt" => Hint::Token,
        _ if ["md5", "sha1", "sha256", "crc32"].iter().any(|sum| joined.contains(sum)) => {
            Hint::PerAttempt
        }
        _ => Hint::Other,
    }
}

const KEY_ENDINGS: &[&str] =
    &["clienttoken", "requesttoken", "repeatabilityrequestid", "paypalrequestid", "webhookid"];
const COUNT_ENDINGS: &[&str] =
    &["attempt", "attempts", "retry", "retries", "count", "number", "num", "no"];
#[rustfmt::skip]
const PER_ATTEMPT_ENDINGS: &[&str] = &[
    "signature", "hmac", "nonce", "timestamp", "checksum", "digest", "traceid", "spanid",
    "traceparent", "tracestate", "correlationid", "invocationid", "attemptid", "responseid",
    "baggage", "deadline", "timeout", "latency", "telemetry", "logid", "extensions",
];
#[rustfmt::skip]
const OWNER_ENDINGS: &[&str] = &[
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

/// The last word is `id` in `order_id`, `orderId` and `orderID`, and all of `paid`.
fn split_last_word(name: &str) -> (&str, &str) {
    let name = name.trim_end_matches(|c: char| !c.is_ascii_alphanumeric());
    let starts_word = |pair: &[u8]| {
        !pair[0].is_ascii_alphanumeric()
            || (!pair[0].is_ascii_uppercase() && pair[1].is_ascii_uppercase())
    };
    let start = name.as_bytes().windows(2).rposition(starts_word).map_or(0, |before| before + 1);
    name.split_at_checked(start).unwrap_or(("", name))
}

/// The first letters of the last word, which are the same in `orders` and `CreateOrder`.
fn stem(name: &str) -> u32 {
    let letters = split_last_word(name).1.trim_end_matches('s').bytes().take(4);
    letters.fold(0, |stem, letter| stem << 8 | u32::from(letter.to_ascii_lowercase()))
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
            (&["cart_id", "recipientId"], Hint::ParentId),
            (&["balance", "itemCount", "price_cents"], Hint::Amount),
        ] {
            for name in names {
                assert_eq!(hint_of(name), hint, "{name}");
            }
        }
    }

    #[test]
    fn an_id_that_is_named_after_the_endpoint_is_its_subject() {
        let meaning = |operation, name| Name::answer_to(operation, "tickets").child(name).meaning();
        for (operation, name) in
            [("jobs", "job_id"), ("sqs.SendMessage", "MessageId"), ("signup", "userId")]
        {
            assert_eq!(meaning(operation, name), Meaning::SubjectId, "{name}");
        }
        assert_eq!(meaning("messages", "user_id"), Meaning::ParentId);
        assert_eq!(meaning("comments", "ticketId"), Meaning::ParentId);
        assert_eq!(meaning("é", "é_line_id"), Meaning::Id);
    }
}
