//! Redis: RESP2 and RESP3, with pipelines, transactions, subscriptions and clusters.

mod cluster;
mod commands;
mod replies;
mod requests;
pub(crate) mod value;

use brownout_policy::command::redis_key;
use brownout_policy::fault::ErrorResponse;
use brownout_policy::findings::{Connection, Protocol};
use replies::{ExpectedReply, ReplyDecoder};
use requests::RequestDecoder;
use value::{bulk_strings, parse_line};

use super::cluster::NodeAddresses;
use super::framed::{Codec, DEFAULT_ERROR_MESSAGE, Rejection, RequestFrame, ResponseFrame};

/// An unknown command makes the server refuse the transaction that it is queued in.
const FAIL_TRANSACTION: &[u8] = b"*1\r\n$23\r\nBROWNOUT_INJECTED_ERROR\r\n";
const MULTI_AND_FAIL: &[u8] = b"*1\r\n$5\r\nMULTI\r\n*1\r\n$23\r\nBROWNOUT_INJECTED_ERROR\r\n";
const DISCARD: &[u8] = b"*1\r\n$7\r\nDISCARD\r\n";

/// The codec of one Redis connection.
#[derive(Default)]
pub(crate) struct Redis {
    requests: RequestDecoder,
    replies: ReplyDecoder,
}

impl Codec for Redis {
    type Expected = ExpectedReply;
    const FINDINGS_PROTOCOL: Option<fn(Connection) -> Protocol> = Some(Protocol::Redis);

    #[inline]
    fn decode_request(&mut self, input: &[u8], _: bool) -> RequestFrame<ExpectedReply> {
        self.requests.decode(input)
    }

    fn has_target(&self, frame: &[u8], target: &str) -> bool {
        let words: Vec<&[u8]> = match parse_line(frame) {
            Ok(Some((b'*', _, header_length))) => bulk_strings(&frame[header_length..]).collect(),
            _ => frame.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect(),
        };
        let Some((name, arguments)) = words.split_first() else { return false };
        let key = redis_key(&name.to_ascii_uppercase(), arguments.iter().copied());
        key.is_some_and(|key| key.starts_with(target.as_bytes()))
    }

    #[inline]
    fn login_hash(&self) -> u64 {
        self.requests.database.cast_unsigned()
    }

    #[inline]
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut ExpectedReply>,
    ) -> ResponseFrame<'a> {
        self.replies.decode(input, expected)
    }

    #[inline]
    fn take_rewritten(&mut self) -> Option<Vec<u8>> {
        self.replies.rewritten.take()
    }

    fn set_node_addresses(&mut self, addresses: NodeAddresses) {
        self.replies.addresses = addresses;
    }

    fn is_between_messages(&self) -> bool {
        self.replies.is_between_replies()
    }

    fn reject(
        &mut self,
        expected: &mut ExpectedReply,
        error: &ErrorResponse,
        _: bool,
    ) -> Rejection {
        let requests = &mut self.requests;
        let (substitute, omitted) = match (requests.was_in_transaction, requests.is_in_transaction)
        {
            (true, true) => (Some(FAIL_TRANSACTION), 0),
            (true, false) => (Some(DISCARD), 0),
            // Commands that are pipelined behind a MULTI must not run outside its transaction.
            (false, true) if requests.is_pipelined => (Some(MULTI_AND_FAIL), 1),
            (false, _) => (None, 0),
        };
        requests.is_in_transaction &= substitute.is_some();
        *expected = ExpectedReply::Substitute { omitted };
        Rejection {
            error: encode_error(error),
            substitute: substitute.map(Vec::from),
            is_fatal: false,
        }
    }
}

fn encode_error(error: &ErrorResponse) -> Vec<u8> {
    let code = error.code.as_deref().unwrap_or("LOADING");
    let text =
        error.body.as_deref().unwrap_or(DEFAULT_ERROR_MESSAGE).replace(char::is_control, " ");
    format!("-{code} {}\r\n", text.trim()).into()
}
