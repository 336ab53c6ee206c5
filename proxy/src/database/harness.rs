//! A database's conversation, followed as a session follows it, with no socket.

use std::collections::VecDeque;

use brownout_policy::fault::ErrorAnswer;

use super::dialect::{Dialect, Heard, Sent};
use super::{Postgres, Redis};

pub enum Turn<'a> {
    /// With the error that a fault gives each command in it.
    Caller(&'a [u8], Option<&'a ErrorAnswer>),
    Server(&'a [u8]),
}

/// Says how many requests were answered. Panics if a piece is empty, or longer than the input.
pub fn redis<'a>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    follow::<Redis>(turns)
}

pub fn postgres<'a>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    follow::<Postgres>(turns)
}

fn follow<'a, D: Dialect>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    let (mut dialect, mut pending, mut answered) = (D::default(), VecDeque::new(), 0);
    let (mut sent, mut heard, mut error) = (Vec::new(), Vec::new(), None);
    for turn in turns {
        match turn {
            Turn::Caller(bytes, fault) => (sent, error) = ([&sent, bytes].concat(), fault),
            Turn::Server(bytes) => heard.extend(bytes),
        }
        while !sent.is_empty() {
            let length = match dialect.sent(&sent, true) {
                Sent::Incomplete => break,
                Sent::Unfollowable(_) => return answered,
                Sent::Aside { length, expect } => {
                    pending.extend(expect);
                    length
                }
                Sent::Insert { expect, .. } => {
                    pending.push_back(expect);
                    continue;
                }
                Sent::Sync { length, expect } => {
                    pending.push_back(expect);
                    length
                }
                Sent::Command { length, mut expect, .. } => {
                    let refusal =
                        error.map(|error| dialect.refuse(&mut expect, error, pending.is_empty()));
                    pending.extend(
                        refusal.is_none_or(|refusal| refusal.stand_in.is_some()).then_some(expect),
                    );
                    length
                }
                Sent::Rest { length, .. } => length,
            };
            consume(&mut sent, length);
        }
        while !heard.is_empty() {
            let (length, is_last) = match dialect.heard(&heard, pending.front_mut()) {
                Heard::Incomplete => break,
                Heard::Unfollowable(_) => return answered,
                Heard::Skip => {
                    assert!(pending.pop_front().is_some(), "a session would skip for ever");
                    continue;
                }
                Heard::Aside { length } | Heard::Refused { length } => (length, false),
                Heard::Part { length, is_last, .. } => (length, is_last),
            };
            consume(&mut heard, length);
            assert!(!is_last || pending.pop_front().is_some(), "an answer to nothing");
            answered += usize::from(is_last);
        }
    }
    answered
}

fn consume(input: &mut Vec<u8>, length: usize) {
    assert!(length > 0, "a session would make no progress");
    input.drain(..length);
}
