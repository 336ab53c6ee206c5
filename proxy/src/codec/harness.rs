//! Drives a database codec as a session does, but without sockets, for fuzzing.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use brownout_policy::fault::ErrorResponse;

use super::framed::{Codec, RequestFrame, ResponseFrame};
use super::postgres::Postgres;
use super::redis::Redis;

/// Bytes that one side of a conversation sends.
pub enum Turn<'a> {
    /// The client's bytes, and the error to inject into each command in them, if any.
    Client(&'a [u8], Option<&'a ErrorResponse>),
    Server(&'a [u8]),
}

/// Returns how many requests got a response. Panics if a frame is empty or longer than the input.
pub fn redis<'a>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    decode_conversation::<Redis>(turns)
}

pub fn postgres<'a>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    decode_conversation::<Postgres>(turns)
}

fn decode_conversation<'a, C: Codec>(turns: impl Iterator<Item = Turn<'a>>) -> usize {
    let mut conversation =
        Conversation { codec: C::default(), pending: VecDeque::new(), completed: 0 };
    let mut from_client = Vec::new();
    let mut from_server = Vec::new();
    let mut injected_error = None;
    for turn in turns {
        match turn {
            Turn::Client(bytes, error) => {
                from_client.extend(bytes);
                injected_error = error;
            }
            Turn::Server(bytes) => from_server.extend(bytes),
        }
        if conversation.read_requests(&mut from_client, injected_error).is_break()
            || conversation.read_responses(&mut from_server).is_break()
        {
            break;
        }
    }
    conversation.completed
}

struct Conversation<C: Codec> {
    codec: C,
    /// The requests that await a response, oldest first.
    pending: VecDeque<C::Expected>,
    /// How many requests have had their whole response.
    completed: usize,
}

impl<C: Codec> Conversation<C> {
    /// Consumes every complete frame. Breaks if the input cannot be decoded.
    fn read_requests(
        &mut self,
        input: &mut Vec<u8>,
        injected_error: Option<&ErrorResponse>,
    ) -> ControlFlow<()> {
        while !input.is_empty() {
            let length = match self.codec.decode_request(input, true) {
                RequestFrame::Incomplete => break,
                RequestFrame::Undecodable(_) => return ControlFlow::Break(()),
                RequestFrame::Passthrough { length, expected } => {
                    self.pending.extend(expected);
                    length
                }
                RequestFrame::Insert { expected, .. } => {
                    self.pending.push_back(expected);
                    continue;
                }
                RequestFrame::Sync { length, expected } => {
                    self.pending.push_back(expected);
                    length
                }
                RequestFrame::Command { length, expected, .. } => {
                    self.send_command(expected, injected_error);
                    length
                }
                RequestFrame::Continuation { length, .. } => length,
            };
            consume(input, length);
        }
        ControlFlow::Continue(())
    }

    fn send_command(&mut self, mut expected: C::Expected, injected_error: Option<&ErrorResponse>) {
        if let Some(error) = injected_error {
            let rejection = self.codec.reject(&mut expected, error, self.pending.is_empty());
            // Without a substitute nothing goes upstream, so no response will come.
            if rejection.substitute.is_none() {
                return;
            }
        }
        self.pending.push_back(expected);
    }

    /// Consumes every complete frame. Breaks if the input cannot be decoded.
    fn read_responses(&mut self, input: &mut Vec<u8>) -> ControlFlow<()> {
        while !input.is_empty() {
            match self.codec.decode_response(input, self.pending.front_mut()) {
                ResponseFrame::Incomplete => break,
                ResponseFrame::Undecodable(_) => return ControlFlow::Break(()),
                ResponseFrame::Skip => {
                    assert!(self.pending.pop_front().is_some(), "a session would skip for ever");
                }
                ResponseFrame::Unsolicited { length }
                | ResponseFrame::Refused { length }
                | ResponseFrame::Part { length, is_last: false, .. } => consume(input, length),
                ResponseFrame::Part { length, is_last: true, .. } => {
                    consume(input, length);
                    assert!(self.pending.pop_front().is_some(), "a response has no request");
                    self.completed += 1;
                }
            }
        }
        ControlFlow::Continue(())
    }
}

fn consume(input: &mut Vec<u8>, length: usize) {
    assert!(length > 0, "a session would make no progress");
    input.drain(..length);
}
