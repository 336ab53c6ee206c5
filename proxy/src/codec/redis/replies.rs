//! Decodes what a Redis server sends, and tells replies from published messages.

use super::cluster::{Topology, rewrite_redirection};
use super::commands::subscription_index;
use super::value::{NOT_RESP, NotResp, ValueScanner, bulk_strings, parse_integer, parse_line};
use crate::codec::cluster::NodeAddresses;
use crate::codec::framed::{ResponseFrame, ResponseRole};

/// A cluster's description of itself is read whole, up to this size.
const MAX_TOPOLOGY_BYTES: usize = 8 << 20;

/// What the server is to send in response to one command.
pub(crate) enum ExpectedReply {
    Reply,
    /// The reply to RESET, which also ends every subscription.
    Reset,
    /// A reply whose addresses are to be rewritten.
    Topology(Topology),
    /// One confirmation for each channel. `subscription` is an index into `SUBSCRIPTIONS`.
    Confirmations {
        subscription: u8,
        remaining: u64,
    },
    /// The injected error replaces a reply, after this many earlier replies have been omitted.
    Substitute {
        omitted: u8,
    },
}

#[derive(Default)]
pub(super) struct ReplyDecoder {
    scanner: ValueScanner,
    /// The kind of the value that has partly arrived.
    current: Option<ReplyKind>,
    /// In RESP2, a published message looks like a reply, and can come only during a subscription.
    /// The server counts shard channels separately, so they have the second flag.
    is_subscribed: [bool; 2],
    /// How much has been scanned of a reply that we are waiting to read whole.
    scanned_bytes: usize,
    pub addresses: NodeAddresses,
    pub rewritten: Option<Vec<u8>>,
}

#[derive(Clone, Copy)]
enum ReplyKind {
    /// A value that the server sends on its own, such as a published message.
    Push,
    Reply,
    /// The server confirms that one channel was subscribed or unsubscribed.
    Confirmation {
        subscription: u8,
        is_requested: bool,
        is_resp2: bool,
    },
}

impl ReplyDecoder {
    pub fn is_between_replies(&self) -> bool {
        self.current.is_none()
    }

    #[inline]
    pub fn decode<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut ExpectedReply>,
    ) -> ResponseFrame<'a> {
        let is_first = self.current.is_none();
        if let Some(ExpectedReply::Topology(topology)) = expected
            && is_first
            && self.addresses.are_rewritten()
            && matches!(input[0], b'*' | b'$' | b'=')
        {
            return self.read_topology(input, *topology);
        }
        let (kind, length) = match self.scan(input, expected.as_deref()) {
            Ok(Some(scanned)) => scanned,
            Ok(None) => return ResponseFrame::Incomplete,
            Err(NotResp) => return ResponseFrame::Undecodable(NOT_RESP),
        };
        let is_last = self.scanner.is_done();
        match (kind, expected) {
            (
                ReplyKind::Confirmation { is_requested: true, .. },
                Some(ExpectedReply::Confirmations { remaining, .. }),
            ) => {
                *remaining -= u64::from(is_last);
                ResponseFrame::Part { length, role: ResponseRole::Plain, is_last: *remaining == 0 }
            }
            (ReplyKind::Reply, Some(ExpectedReply::Substitute { omitted: omitted @ 1.. })) => {
                *omitted -= u8::from(is_last);
                ResponseFrame::Part { length, role: ResponseRole::Omit, is_last: false }
            }
            (ReplyKind::Reply, Some(ExpectedReply::Substitute { .. })) => {
                let role = if is_first { ResponseRole::Replace } else { ResponseRole::Omit };
                ResponseFrame::Part { length, role, is_last }
            }
            (ReplyKind::Reply, Some(expected)) => {
                if matches!(expected, ExpectedReply::Reset) && input[0] == b'+' {
                    self.is_subscribed = [false; 2];
                }
                let role =
                    if is_first { reply_role(&input[..length]) } else { ResponseRole::Plain };
                if let ResponseRole::Error(_) = role {
                    self.rewritten = rewrite_redirection(&input[..length], &self.addresses);
                }
                ResponseFrame::Part { length, role, is_last }
            }
            _ if is_first && input[0] == b'-' => ResponseFrame::Refused { length },
            _ => ResponseFrame::Unsolicited { length },
        }
    }

    fn read_topology<'a>(&mut self, input: &[u8], topology: Topology) -> ResponseFrame<'a> {
        if self.scanned_bytes == 0 {
            self.scanner.start();
        }
        while !self.scanner.is_done() {
            match self.scanner.advance(&input[self.scanned_bytes..]) {
                Ok(0) if input.len() < MAX_TOPOLOGY_BYTES => return ResponseFrame::Incomplete,
                Ok(0) => {
                    return ResponseFrame::Undecodable("its cluster's description is over 8 MiB");
                }
                Ok(advanced) => self.scanned_bytes += advanced,
                Err(NotResp) => return ResponseFrame::Undecodable(NOT_RESP),
            }
        }
        let length = std::mem::take(&mut self.scanned_bytes);
        self.rewritten = topology.rewrite(&input[..length], &self.addresses);
        ResponseFrame::Part { length, role: ResponseRole::Plain, is_last: true }
    }

    /// Returns the kind of the current value and how much of `input` belongs to it, or `None` if
    /// more input is needed.
    #[inline]
    fn scan(
        &mut self,
        input: &[u8],
        expected: Option<&ExpectedReply>,
    ) -> Result<Option<(ReplyKind, usize)>, NotResp> {
        let kind = match self.current {
            Some(kind) => kind,
            None => {
                let Some(kind) = self.identify(input, expected)? else { return Ok(None) };
                self.scanner.start();
                kind
            }
        };
        let length = self.scanner.advance(input)?;
        if length == 0 {
            return Ok(None);
        }
        if !self.scanner.is_done() {
            self.current = Some(kind);
            return Ok(Some((kind, length)));
        }
        self.current = None;
        if let ReplyKind::Confirmation { subscription, is_resp2: true, .. } = kind {
            // A confirmation ends with the number of subscriptions that are left.
            let is_shard_channel = subscription >= 4;
            self.is_subscribed[usize::from(is_shard_channel)] = self.scanner.last_integer > 0;
        }
        Ok(Some((kind, length)))
    }

    /// The kind of the value that `input` starts with, or `None` if more input is needed to tell.
    #[inline]
    fn identify(
        &self,
        input: &[u8],
        expected: Option<&ExpectedReply>,
    ) -> Result<Option<ReplyKind>, NotResp> {
        let requested = match expected {
            Some(ExpectedReply::Confirmations { subscription, .. }) => Some(*subscription),
            _ => None,
        };
        let is_push = input[0] == b'>';
        let default =
            if is_push || expected.is_none() { ReplyKind::Push } else { ReplyKind::Reply };
        let may_be_push =
            input[0] == b'*' && (requested.is_some() || self.is_subscribed != [false; 2]);
        if !is_push && !may_be_push {
            return Ok(Some(default));
        }
        let Some((_, count, header_length)) = parse_line(input)? else { return Ok(None) };
        if parse_integer(count).is_none_or(|count| count < 1) {
            return Ok(Some(default));
        }
        let elements = &input[header_length..];
        let first = match (parse_line(elements)?, bulk_strings(elements).next()) {
            (_, Some(first)) => first,
            // A string this short may turn out to be one of the keywords below.
            (Some((b'$', size, _)), _) if matches!(parse_integer(size), Some(0..=16)) => {
                return Ok(None);
            }
            (Some(_), _) => return Ok(Some(default)),
            (None, _) => return Ok(None),
        };
        let kind = match subscription_index(first) {
            Some(subscription) => ReplyKind::Confirmation {
                subscription,
                is_requested: requested == Some(subscription),
                is_resp2: !is_push,
            },
            None if matches!(first, b"message" | b"pmessage" | b"smessage") => ReplyKind::Push,
            None => default,
        };
        Ok(Some(kind))
    }
}

/// Tells from the start of a reply whether it is an error, a null or an ordinary value.
#[inline]
fn reply_role(reply: &[u8]) -> ResponseRole<'_> {
    let text = match reply {
        [b'-', text @ ..] => text,
        [b'!', ..] => reply.splitn(2, |byte| *byte == b'\n').nth(1).unwrap_or_default(),
        [b'_', ..] | [b'$' | b'*', b'-', ..] => return ResponseRole::NoWork,
        _ => return ResponseRole::Plain,
    };
    ResponseRole::Error(text.split(u8::is_ascii_whitespace).next().unwrap_or_default())
}
