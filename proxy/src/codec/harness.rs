//! A database's conversation, followed as a session follows it, with no socket.

use std::collections::VecDeque;

use brownout_policy::fault::ErrorAnswer;

use super::framed::{Codec, RequestFrame, ResponseFrame};
use super::postgres::Postgres;
use super::redis::Redis;

pub enum Turn<'a> {
    /// With the error that a fault gives each command in it.
    Client(&'a [u8], Option<&'a ErrorAnswer>),
    Server(&'a [u8]),
}

/// Says how many requests were answered. Panics if a piece is empty, or longer than the input.
pub fn redis<'a>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    follow::<Redis>(turns)
}

pub fn postgres<'a>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    follow::<Postgres>(turns)
}

fn follow<'a, D: Codec>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    let (mut dialect, mut pending, mut answered) = (D::default(), VecDeque::new(), 0);
    let (mut decode_request, mut decode_response, mut error) = (Vec::new(), Vec::new(), None);
    for turn in turns {
        match turn {
            Turn::Client(bytes, fault) => {
                (decode_request, error) = ([&decode_request, bytes].concat(), fault)
            }
            Turn::Server(bytes) => decode_response.extend(bytes),
        }
        while !decode_request.is_empty() {
            let length = match dialect.decode_request(&decode_request, true) {
                RequestFrame::Incomplete => break,
                RequestFrame::Undecodable(_) => return answered,
                RequestFrame::Passthrough { length, expected } => {
                    pending.extend(expected);
                    length
                }
                RequestFrame::Insert { expected, .. } => {
                    pending.push_back(expected);
                    continue;
                }
                RequestFrame::Sync { length, expected } => {
                    pending.push_back(expected);
                    length
                }
                RequestFrame::Command { length, mut expected, .. } => {
                    let refusal =
                        error.map(|error| dialect.reject(&mut expected, error, pending.is_empty()));
                    pending.extend(
                        refusal
                            .is_none_or(|refusal| refusal.substitute.is_some())
                            .then_some(expected),
                    );
                    length
                }
                RequestFrame::Continuation { length, .. } => length,
            };
            consume(&mut decode_request, length);
        }
        while !decode_response.is_empty() {
            let (length, is_last) =
                match dialect.decode_response(&decode_response, pending.front_mut()) {
                    ResponseFrame::Incomplete => break,
                    ResponseFrame::Undecodable(_) => return answered,
                    ResponseFrame::Skip => {
                        assert!(pending.pop_front().is_some(), "a session would skip for ever");
                        continue;
                    }
                    ResponseFrame::Unsolicited { length } | ResponseFrame::Refused { length } => {
                        (length, false)
                    }
                    ResponseFrame::Part { length, is_last, .. } => (length, is_last),
                };
            consume(&mut decode_response, length);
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
