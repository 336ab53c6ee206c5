//! Remembers what was recently done to keys, because that changes what a repeated command does to
//! them.

use brownout_policy::Moment;
use brownout_policy::findings::AttemptHistory;

use super::command::Command;
use crate::fingerprint::HashKey;

/// A key evicts any other key with the same slot, which keeps the table small and fast.
const KEY_SLOTS: usize = 4_096;

#[derive(Default)]
pub(super) struct RecentKeys(Vec<KeyHistory>);

#[derive(Clone, Copy, Default)]
struct KeyHistory {
    hash: u64,
    /// Whether the value was read, and has not been overwritten since.
    was_read: bool,
    /// The connection that last overwrote or deleted it, and when.
    reset: Option<(u64, Moment)>,
}

impl RecentKeys {
    pub fn record(
        &mut self,
        command: &Command<'_>,
        history: &AttemptHistory,
        connection: u64,
        key: HashKey,
    ) {
        let Some(first) = command.arguments.first() else { return };
        let by = (connection, history.began);
        // A read's reply is not copied, but one that found nothing does not count as done.
        match (command.name, history.upstream_progress.is_done()) {
            ("GET" | "HGET" | "HGETALL" | "HMGET", true) | ("WATCH", _) => {
                self.entry(key.hash(first)).was_read = true
            }
            ("DEL" | "UNLINK" | "SET" | "SETEX" | "PSETEX", _) => {
                for hash in command.resets(key) {
                    *self.entry(hash) = KeyHistory { hash, was_read: false, reset: Some(by) };
                }
            }
            _ => {}
        }
    }

    /// Whether the command stores a value in a key that was read before, as in `GET n`, `SET n 5`.
    pub fn follows_read(&self, command: &Command<'_>, key: HashKey) -> bool {
        matches!(command.name, "SET" | "SETEX" | "PSETEX" | "HSET" | "HMSET")
            && self.find(command, key).is_some_and(|entry| entry.was_read)
    }

    /// When `connection` itself last reset the command's key, as a pipeline that rebuilds the key
    /// does.
    pub fn reset_by(&self, connection: u64, command: &Command<'_>, key: HashKey) -> Option<Moment> {
        let (by, at) = self.find(command, key)?.reset?;
        (by == connection).then_some(at)
    }

    fn find(&self, command: &Command<'_>, key: HashKey) -> Option<&KeyHistory> {
        let hash = key.hash(command.arguments.first()?);
        self.0.get(hash as usize % KEY_SLOTS).filter(|entry| entry.hash == hash)
    }

    fn entry(&mut self, hash: u64) -> &mut KeyHistory {
        self.0.resize(KEY_SLOTS, KeyHistory::default());
        let entry = &mut self.0[hash as usize % KEY_SLOTS];
        if entry.hash != hash {
            *entry = KeyHistory { hash, ..KeyHistory::default() };
        }
        entry
    }
}
