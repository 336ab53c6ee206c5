//! A simulated client: what it puts in each attempt, and when it retries.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use chrono::DateTime;
use fastrand::Rng;

use super::encoding::Format;
use crate::traffic::START_UNIX_SECONDS;

#[derive(Debug)]
pub struct Caller {
    pub format: Format,
    pub identity: Identity,
    pub stamps: Vec<PerAttemptField>,
    pub key: Key,
    pub key_place: KeyPlace,
    /// The share of operations that it does a second time on purpose.
    pub repeats: f64,
    pub workers: u64,
    pub attempts: u64,
    pub backoff_ms: u64,
}

/// What distinguishes one operation from another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Identity {
    Reference,
    Number,
    Uuid,
    UuidAndProduct,
    /// A customer among many, and an amount.
    Combination,
    /// One of a few products, so that requests coincide.
    FewProducts,
    Nothing,
}

/// A field that is new in each attempt.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PerAttemptField {
    IsoTime,
    EpochMillis,
    /// A random value under a name that reveals nothing.
    Nonce,
    Signature,
    WebToken,
    TraceSpan,
    AttemptNumber,
    RowId,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    None,
    EachOperation,
    EachAttempt,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum KeyPlace {
    UsualHeader,
    UnknownHeader,
    Body,
}

#[derive(Clone)]
pub struct Operation {
    pub fields: Vec<(&'static str, String)>,
    pub key: String,
    pub trace: String,
}

pub struct Request {
    pub headers: Vec<(&'static str, String)>,
    pub fields: Vec<(&'static str, String)>,
    pub key: Option<String>,
}

pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

pub fn hex(random: &mut Rng, digits: usize) -> String {
    (0..digits).map(|_| random.digit(16)).collect()
}

pub fn uuid(random: &mut Rng) -> String {
    [8, 4, 4, 4, 12].map(|digits| hex(random, digits)).join("-")
}

impl Caller {
    pub fn draw(random: &mut Rng) -> Self {
        use Identity::*;
        use PerAttemptField::*;
        let format = pick(random, &Format::ALL);
        let in_body = [IsoTime, EpochMillis, Nonce, AttemptNumber, RowId];
        let in_headers = if format.is_http() { &[Signature, WebToken, TraceSpan][..] } else { &[] };
        let stamps =
            in_body.iter().chain(in_headers).copied().filter(|_| random.f64() < 0.2).collect();
        let key_place = pick(
            random,
            &[
                KeyPlace::UsualHeader,
                KeyPlace::UsualHeader,
                KeyPlace::UnknownHeader,
                KeyPlace::Body,
            ],
        );
        Self {
            format,
            identity: pick(
                random,
                &[
                    Reference,
                    Reference,
                    Number,
                    Number,
                    Uuid,
                    UuidAndProduct,
                    Combination,
                    Combination,
                    FewProducts,
                    Nothing,
                ],
            ),
            stamps,
            key: pick(
                random,
                &[Key::None, Key::None, Key::EachOperation, Key::EachOperation, Key::EachAttempt],
            ),
            key_place: if format.is_http() { key_place } else { KeyPlace::Body },
            repeats: pick(random, &[0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.0, 0.05, 0.3]),
            workers: pick(random, &[1, 1, 4, 16]),
            attempts: pick(random, &[1, 2, 3, 3]),
            backoff_ms: pick(random, &[0, 0, 20, 200, 1_000]),
        }
    }

    pub fn operation(&self, number: u64, random: &mut Rng) -> Operation {
        let mut fields = match self.identity {
            Identity::Reference => vec![("reference", format!("ord-{}", 1_000 + number))],
            Identity::Number => vec![("order", (number + 1).to_string())],
            Identity::Uuid => vec![("order_id", uuid(random))],
            Identity::UuidAndProduct => {
                vec![("order_id", uuid(random)), ("product", format!("sku-{}", random.u32(..20)))]
            }
            Identity::Combination => vec![
                ("customer", format!("c{}", random.u32(..500))),
                ("amount", random.u32(100..10_000).to_string()),
            ],
            Identity::FewProducts => vec![("product", format!("sku-{}", random.u32(..20)))],
            Identity::Nothing => Vec::new(),
        };
        fields.push(("currency", "eur".into()));
        Operation { fields, key: uuid(random), trace: hex(random, 32) }
    }

    pub fn request(
        &self,
        operation: &Operation,
        attempt: u64,
        at_ms: u64,
        random: &mut Rng,
    ) -> Request {
        let mut request =
            Request { headers: Vec::new(), fields: operation.fields.clone(), key: None };
        let millis = START_UNIX_SECONDS * 1_000 + at_ms;
        for stamp in &self.stamps {
            match stamp {
                PerAttemptField::IsoTime => {
                    let time = DateTime::from_timestamp_millis(millis as i64).unwrap();
                    request.fields.push(("when", time.to_rfc3339()));
                }
                PerAttemptField::EpochMillis => request.fields.push(("stamp", millis.to_string())),
                PerAttemptField::Nonce => request.fields.push(("extra", hex(random, 16))),
                PerAttemptField::AttemptNumber => {
                    request.fields.push(("attempt", (attempt + 1).to_string()))
                }
                PerAttemptField::RowId => request.fields.push(("line_id", uuid(random))),
                PerAttemptField::Signature => {
                    request.headers.push(("x-hub-proof", hex(random, 64)))
                }
                PerAttemptField::WebToken => {
                    let claims = format!(
                        r#"{{"sub":"shop","iat":{},"jti":"{}"}}"#,
                        millis / 1_000,
                        uuid(random)
                    );
                    let [header, claims] =
                        [r#"{"alg":"HS256"}"#, &claims].map(|part| URL_SAFE_NO_PAD.encode(part));
                    request.headers.push((
                        "authorization",
                        format!("Bearer {header}.{claims}.{}", hex(random, 43)),
                    ));
                }
                PerAttemptField::TraceSpan => {
                    request.headers.push((
                        "traceparent",
                        format!("00-{}-{}-01", operation.trace, hex(random, 16)),
                    ));
                }
            }
        }
        request.key = match self.key {
            Key::None => None,
            Key::EachOperation => Some(operation.key.clone()),
            Key::EachAttempt => Some(uuid(random)),
        };
        if let Some(key) = request.key.clone() {
            match self.key_place {
                KeyPlace::UsualHeader => request.headers.push(("idempotency-key", key)),
                KeyPlace::UnknownHeader => request.headers.push(("x-once", key)),
                KeyPlace::Body => request.fields.push(("dedup_key", key)),
            }
        }
        request
    }
}
