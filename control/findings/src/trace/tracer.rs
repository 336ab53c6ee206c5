//! Turns the shards' copies of attempts into traced calls, and then drops their bytes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::SystemTime;

use brownout_policy::Moment;
use brownout_policy::command::redis_key;
use brownout_policy::findings::{Attempt, Attempts, FindingsSettings, Protocol, key_prefix};
use brownout_policy::sql::{Dialect, first_function, first_table};

use super::call::TracedCall;
use super::operation::{Operation, OperationKind};
use crate::call::RepeatEffect;
use crate::fingerprint::HashKey;
use crate::read::{AttemptReader, ReadContext, RoutedCall, command_words, sql_text};

/// Further calls of one run are only counted.
const MAX_CALLS: usize = 200_000;
const MAX_TABLE_NAME_BYTES: usize = 63;
/// A POST names an action, so each spelling of its path is an operation, up to this many.
const MAX_POST_SPELLINGS: usize = 16;

/// One tracer reads all runs that are compared, since their hashes need the same key.
pub struct Tracer {
    context: ReadContext,
    reader: AttemptReader,
    calls: Vec<TracedCall>,
    missed: u64,
    /// For each HTTP operation with its unknown words masked, the spellings that were seen.
    spellings: HashMap<Arc<Operation>, Vec<Arc<Operation>>>,
    /// The position in `calls` and the masked operation of each call with unknown words.
    calls_with_unknown_words: Vec<(usize, Arc<Operation>)>,
    /// By the id of a database connection.
    targets: HashMap<u64, ConnectionTargets>,
}

pub struct TakenCalls {
    /// They are in the order in which they began.
    pub calls: Vec<TracedCall>,
    /// How many more there were, which could not be copied or kept.
    pub missed: u64,
}

#[derive(Default)]
struct ConnectionTargets {
    /// That of the last command, which a Sync may be about to commit.
    last: Option<String>,
    /// The last command names no table, so `last` is a function that it calls.
    is_function: bool,
    /// That of the open transaction's first write.
    first_written: Option<String>,
}

/// What only the bytes of a Redis command say.
#[derive(Default)]
struct KeyUse {
    key: Option<u64>,
    sets_expiry: bool,
    is_conditional: bool,
}

impl Tracer {
    /// `wall_clock` is the time of day at `now`. `hash_key` must be random.
    pub fn new(hash_key: [u8; 16], now: Moment, wall_clock: SystemTime) -> Self {
        let since_1970 = wall_clock.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self {
            context: ReadContext {
                findings_settings: FindingsSettings::default(),
                key: HashKey::new(&hash_key),
                run_start: now,
                run_start_unix_seconds: since_1970.as_secs_f64(),
            },
            reader: AttemptReader::default(),
            calls: Vec::new(),
            missed: 0,
            spellings: HashMap::new(),
            calls_with_unknown_words: Vec::new(),
            targets: HashMap::new(),
        }
    }

    /// Forgets the calls so far, and reads later ones with these settings.
    pub fn restart(&mut self, settings: &FindingsSettings) {
        self.context.findings_settings = settings.clone();
        self.calls.clear();
        self.calls_with_unknown_words.clear();
        self.missed = 0;
    }

    pub fn add(&mut self, attempts: &Attempts) {
        self.missed += attempts.missed;
        for attempt in attempts.in_order() {
            if self.calls.len() < MAX_CALLS {
                self.read(attempt);
            } else {
                self.missed += 1;
            }
        }
    }

    /// The calls since the last restart, as they were read.
    pub fn calls_so_far(&self) -> &[TracedCall] {
        &self.calls
    }

    /// Takes the calls since the last restart.
    pub fn take(&mut self) -> TakenCalls {
        // Words that vary may be user data, so the operation shows a placeholder for them.
        for (index, masked) in self.calls_with_unknown_words.drain(..) {
            let limit = if masked.name == "POST" { MAX_POST_SPELLINGS } else { 1 };
            if self.spellings.get(&masked).is_some_and(|seen| seen.len() > limit) {
                self.calls[index].operation = masked;
            }
        }
        let mut calls = std::mem::take(&mut self.calls);
        calls.sort_by_key(|call| call.history().began);
        TakenCalls { calls, missed: std::mem::take(&mut self.missed) }
    }

    fn read(&mut self, attempt: &Attempt) {
        let (kind, connection) = match attempt.protocol {
            Protocol::Http => (OperationKind::Http, None),
            Protocol::Redis(connection) => (OperationKind::Redis, Some(connection)),
            Protocol::Postgres(connection) => (OperationKind::Postgres, Some(connection)),
            Protocol::Mysql(connection) => (OperationKind::Mysql, Some(connection)),
            Protocol::Amqp(connection) => (OperationKind::Amqp, Some(connection)),
            Protocol::Kafka(connection) => (OperationKind::Kafka, Some(connection)),
            Protocol::Mongodb(connection) => (OperationKind::Mongodb, Some(connection)),
            // PostgreSQL alone leaves a call open: a statement whose Sync never came.
            Protocol::Closed(_) => (OperationKind::Postgres, None),
        };
        let is_in_transaction = connection.is_some_and(|connection| connection.is_in_transaction);
        let mut last_used = match attempt.protocol {
            Protocol::Closed(id) => self.targets.remove(&id).unwrap_or_default(),
            _ => ConnectionTargets::default(),
        };
        let targets = connection
            .map_or(&mut last_used, |connection| self.targets.entry(connection.id).or_default());
        let key_use = targets.note_command(kind, &attempt.request.bytes, self.context.key);
        let first_position = self.calls.len();
        let emit = |RoutedCall { route, procedure, target, call }: RoutedCall<'_>| {
            let mut operation =
                Operation { kind, name: route.method.into(), target: None, procedure };
            operation.target = match kind {
                OperationKind::Http => route.endpoint(&self.context, true).path,
                OperationKind::Amqp | OperationKind::Kafka | OperationKind::Mongodb => {
                    target.map(String::from)
                }
                _ => targets.target_of(&operation, call.effect),
            };
            let shares_request =
                self.calls[first_position..].iter().any(|earlier| *earlier.operation == operation);
            let operation = Arc::new(operation);
            let masked_path = route.endpoint(&self.context, false).path;
            if kind == OperationKind::Http && masked_path != operation.target {
                let masked = Arc::new(Operation { target: masked_path, ..(*operation).clone() });
                let seen = self.spellings.entry(masked.clone()).or_default();
                if seen.len() <= MAX_POST_SPELLINGS && !seen.contains(&operation) {
                    seen.push(operation.clone());
                }
                self.calls_with_unknown_words.push((self.calls.len(), masked));
            }
            let path = operation.target.as_deref().filter(|_| kind == OperationKind::Http);
            let is_declared_safe =
                self.context.findings_settings.is_safe_to_repeat(&operation.name, path);
            self.calls.push(TracedCall {
                is_declared_safe,
                shares_request,
                connection: attempt.captured_connection,
                operation,
                status: attempt.status,
                is_in_transaction,
                key: key_use.key,
                sets_expiry: key_use.sets_expiry,
                is_conditional: key_use.is_conditional,
                call,
                hash_key: self.context.key,
            });
        };
        self.missed += u64::from(self.reader.read(attempt, &self.context, emit).is_err());
    }
}

impl ConnectionTargets {
    fn note_command(&mut self, kind: OperationKind, request: &[u8], hash_key: HashKey) -> KeyUse {
        match kind {
            OperationKind::Http
            | OperationKind::Amqp
            | OperationKind::Kafka
            | OperationKind::Mongodb => KeyUse::default(),
            OperationKind::Postgres | OperationKind::Mysql => {
                let dialect =
                    if kind == OperationKind::Mysql { Dialect::Mysql } else { Dialect::Postgres };
                if let Some(text) = sql_text(request, dialect) {
                    let table = first_table(text, dialect);
                    self.is_function = table.is_none();
                    let table = table
                        .or_else(|| first_function(text, dialect))
                        .filter(|name| (1..=MAX_TABLE_NAME_BYTES).contains(&name.len()));
                    let table = table.and_then(|name| str::from_utf8(name).ok());
                    self.last = table
                        .filter(|name| !name.contains(char::is_control))
                        .map(str::to_ascii_lowercase);
                }
                KeyUse::default()
            }
            OperationKind::Redis => {
                let words = command_words(request);
                let Some((name, arguments)) = words.split_first() else { return KeyUse::default() };
                let name = name.to_ascii_uppercase();
                let key = redis_key(&name, arguments.iter().copied());
                self.last = key.and_then(key_prefix).map(String::from);
                let has_option = |options: &[&str]| {
                    let is_listed = |word: &&[u8]| {
                        options.iter().any(|option| word.eq_ignore_ascii_case(option.as_bytes()))
                    };
                    name == b"SET" && arguments.iter().skip(2).any(is_listed)
                };
                let is_expiry_command = name.ends_with(b"SETEX")
                    || name.ends_with(b"EXPIRE")
                    || name.ends_with(b"EXPIREAT");
                KeyUse {
                    key: key.map(|key| hash_key.hash(key)),
                    sets_expiry: is_expiry_command || has_option(&["EX", "PX", "EXAT", "PXAT"]),
                    is_conditional: name == b"SETNX" || has_option(&["NX"]),
                }
            }
        }
    }

    fn target_of(&mut self, operation: &Operation, effect: RepeatEffect) -> Option<String> {
        // A function such as `now()` is no work on data.
        if self.is_function && effect == RepeatEffect::Read && !operation.is_commit() {
            return None;
        }
        if operation.is_commit() {
            // One message may hold a whole transaction.
            let own = self.last.take().filter(|_| effect != RepeatEffect::Read);
            return self.first_written.take().or(own);
        }
        match operation.name.as_str() {
            "BEGIN" | "MULTI" | "ROLLBACK" => self.first_written = None,
            _ if effect == RepeatEffect::Uncommitted && self.first_written.is_none() => {
                self.first_written.clone_from(&self.last);
            }
            _ => {}
        }
        self.last.clone()
    }
}
