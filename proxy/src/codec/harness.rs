//! Drives a database's or a broker's codec as a session does, but without sockets, for fuzzing.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use brownout_policy::fault::ErrorResponse;
use brownout_policy::policy_file::Protocol;

use super::capture::CaptureBuffer;
use super::cluster::NodeAddresses;
use super::command::{Command, CommandFlow};
use super::framed::{Codec, Pairing, RequestFrame, ResponseFrame, ResponseRole};

/// One frame can answer many requests, and no input of a test has more than this.
const MAX_STEPS_WITHOUT_INPUT: usize = 100_000;

/// Bytes that one side of a conversation sends.
pub enum Turn<'a> {
    /// The client's bytes, and the error to inject into each command in them, if any.
    Client(&'a [u8], Option<&'a ErrorResponse>),
    Server(&'a [u8]),
}

macro_rules! define_decode_conversation {
    ($($variant:ident in $module:ident => $properties:expr,)*) => {
        /// Returns how many requests got a response. Panics if a codec stops making progress, or
        /// returns a frame that is longer than its input.
        pub fn decode_conversation<'a>(protocol: Protocol, turns: impl Iterator<Item = Turn<'a>>) -> usize {
            match protocol {
                $(Protocol::$variant => Conversation::<super::$module::$variant>::default().run(turns),)*
                _ => 0,
            }
        }
    };
}

brownout_policy::with_command_protocols!(define_decode_conversation);

struct Conversation<C: Codec> {
    codec: C,
    /// The requests that await a response, oldest first.
    pending: VecDeque<C::Expected>,
    /// The command that is arriving.
    arriving: Option<(Command, C::Expected)>,
    /// The delivery that is arriving.
    delivery: Option<C::Expected>,
    /// How many requests have had their whole response.
    completed: usize,
    capture: CaptureBuffer,
}

impl<C: Codec> Default for Conversation<C> {
    fn default() -> Self {
        let mut codec = C::default();
        codec.set_node_addresses(NodeAddresses::example());
        let (pending, arriving, delivery) = Default::default();
        Self {
            codec,
            pending,
            arriving,
            delivery,
            completed: 0,
            capture: CaptureBuffer::new(1 << 16),
        }
    }
}

impl<C: Codec> Conversation<C> {
    fn run<'a>(mut self, turns: impl Iterator<Item = Turn<'a>>) -> usize {
        let (mut from_client, mut from_server, mut injected_error) = (Vec::new(), Vec::new(), None);
        for turn in turns {
            match turn {
                Turn::Client(bytes, error) => {
                    from_client.extend(bytes);
                    injected_error = error;
                }
                Turn::Server(bytes) => from_server.extend(bytes),
            }
            if decode_all(&mut from_client, |input| self.read_request(input, injected_error))
                .is_break()
                || decode_all(&mut from_server, |input| self.read_response(input)).is_break()
            {
                break;
            }
        }
        self.completed
    }

    fn read_request(&mut self, input: &[u8], injected_error: Option<&ErrorResponse>) -> Step {
        let (length, is_last) = match self.codec.decode_request(input, true) {
            RequestFrame::Incomplete => return Step::Incomplete,
            RequestFrame::Undecodable(_) => return Step::Undecodable,
            RequestFrame::Passthrough { length, expected } => {
                self.pending.extend(expected);
                (length, false)
            }
            RequestFrame::Insert { expected, .. } => {
                self.pending.push_back(expected);
                (0, false)
            }
            RequestFrame::Sync { length, expected } => {
                self.pending.push_back(expected);
                (length, false)
            }
            RequestFrame::Command { length, is_last, command, expected } => {
                self.codec.has_target(&input[..length], "orders");
                self.codec.capture_request(&input[..length], &mut self.capture);
                self.arriving = Some((command, expected));
                (length, is_last)
            }
            RequestFrame::Continuation { length, is_last } => {
                self.codec.capture_continuation(&mut self.capture);
                (length, is_last)
            }
        };
        self.codec.take_rewritten();
        if let Some((command, expected)) = self.arriving.take_if(|_| is_last) {
            self.send_command(&command, expected, injected_error);
        }
        Step::Read(length)
    }

    fn send_command(
        &mut self,
        command: &Command,
        mut expected: C::Expected,
        injected_error: Option<&ErrorResponse>,
    ) {
        let gets_response = match injected_error {
            Some(_) if command.can_redeliver => {
                self.codec.redeliver(&mut expected);
                false
            }
            // Without a substitute nothing goes upstream, so no response will come.
            Some(error) if command.can_fail => self
                .codec
                .reject(&mut expected, error, self.pending.is_empty())
                .substitute
                .is_some(),
            _ => command.flow == CommandFlow::Request,
        };
        if gets_response {
            self.pending.push_back(expected);
        }
    }

    fn read_response(&mut self, input: &[u8]) -> Step {
        let index = match C::PAIRING {
            Pairing::InOrder => (!self.pending.is_empty()).then_some(0),
            Pairing::ById => self.codec.response_id(input).and_then(|id| {
                self.pending.iter().position(|expected| C::request_id(expected) == Some(id))
            }),
        };
        let expected =
            self.delivery.as_mut().or(index.and_then(|index| self.pending.get_mut(index)));
        let frame = self.codec.decode_response(input, expected);
        self.codec.take_rewritten();
        match frame {
            ResponseFrame::Incomplete => Step::Incomplete,
            ResponseFrame::Undecodable(_) => Step::Undecodable,
            ResponseFrame::Skip => {
                assert!(
                    index.and_then(|index| self.pending.remove(index)).is_some(),
                    "a session would stall"
                );
                Step::Read(0)
            }
            ResponseFrame::Delivery => {
                self.delivery =
                    self.codec.begin_delivery(input, true).map(|(_, expected)| expected);
                assert!(self.delivery.is_some(), "a session would stall");
                Step::Read(0)
            }
            ResponseFrame::Unsolicited { length } | ResponseFrame::Refused { length } => {
                Step::Read(length)
            }
            ResponseFrame::Part { length, is_last, .. } => {
                self.codec.capture_response(
                    &input[..length],
                    ResponseRole::Plain,
                    &mut self.capture,
                );
                if is_last && self.delivery.take().is_none() {
                    self.completed +=
                        usize::from(index.and_then(|index| self.pending.remove(index)).is_some());
                }
                Step::Read(length)
            }
        }
    }
}

enum Step {
    Incomplete,
    Undecodable,
    Read(usize),
}

/// Consumes every complete frame. Breaks if the input cannot be decoded.
fn decode_all(input: &mut Vec<u8>, mut decode: impl FnMut(&[u8]) -> Step) -> ControlFlow<()> {
    let mut steps_without_input = 0;
    while !input.is_empty() {
        match decode(input) {
            Step::Incomplete => break,
            Step::Undecodable => return ControlFlow::Break(()),
            Step::Read(0) => steps_without_input += 1,
            Step::Read(length) => _ = input.drain(..length),
        }
        assert!(steps_without_input < MAX_STEPS_WITHOUT_INPUT, "a session would make no progress");
    }
    ControlFlow::Continue(())
}
