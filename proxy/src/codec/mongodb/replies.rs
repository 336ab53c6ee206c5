//! Decodes what a MongoDB server sends.

use brownout_policy::findings::ItemTag;
use brownout_policy::wire::mongodb::ServerError;
use bson::{RawDocumentBuf, rawdoc};

use super::hello::{LEGACY_REPLY_FIELDS_BYTES, read_hello};
use super::requests::{ExpectedReply, PREAMBLE_BYTES, ReplyKind};
use super::scanner::{
    BodyScanner, Element, HEADER_BYTES, MORE_TO_COME, MessageHeader, NOT_MONGODB, OP_MESSAGE,
    OP_REPLY, PLAIN_BODY,
};
use crate::codec::capture::FrameItems;
use crate::codec::cluster::NodeAddresses;
use crate::codec::framed::{ResponseFrame, ResponseRole};

/// A replica set has at most 50 members, so its description is far shorter.
const MAX_HELLO_BYTES: usize = 256 << 10;
/// We wait for this much of any reply, so that the first of a long list of write errors is there.
const INSPECTED_BYTES: usize = 512;
const TRANSACTION_COMMITTED: i64 = 256;

#[derive(Default)]
pub(super) struct ReplyDecoder {
    scanner: BodyScanner,
    /// The reply that has partly arrived.
    current: Option<(MessageHeader, ReplyKind)>,
    outcome: Outcome,
    /// The last reply was a `hello` that more will follow, with no request of their own.
    is_streaming_hello: bool,
    /// The last injected error tells the driver that its transaction was aborted.
    pub claims_abort: bool,
    pub topology_version: Option<RawDocumentBuf>,
    pub addresses: NodeAddresses,
    pub items: FrameItems,
    pub rewritten: Option<Vec<u8>>,
}

/// What the fields of a reply have said so far.
#[derive(Default)]
struct Outcome {
    has_failed: bool,
    code: i64,
}

impl ReplyDecoder {
    pub fn is_between_replies(&self) -> bool {
        self.current.is_none()
    }

    #[inline]
    pub fn response_id(&self, input: &[u8]) -> Option<i32> {
        let header =
            self.current.map(|(header, _)| header).or_else(|| MessageHeader::parse(input))?;
        Some(header.response_to)
    }

    #[inline]
    pub fn decode<'a>(
        &mut self,
        input: &[u8],
        expected: Option<&ExpectedReply>,
    ) -> ResponseFrame<'a> {
        self.items.restart(expected.is_some_and(|expected| expected.is_captured));
        if self.current.is_some() {
            return self.read_body(input, 0);
        }
        if input.len() < PREAMBLE_BYTES {
            return ResponseFrame::Incomplete;
        }
        let Some(header) = MessageHeader::parse(input)
            .filter(|header| matches!(header.opcode, OP_MESSAGE | OP_REPLY))
        else {
            return ResponseFrame::Undecodable(NOT_MONGODB);
        };
        let kind = expected.map_or(ReplyKind::None, |expected| expected.kind);
        let is_hello =
            kind == ReplyKind::Hello || (kind == ReplyKind::None && self.is_streaming_hello);
        if input.len() < header.length.min(if is_hello { MAX_HELLO_BYTES } else { INSPECTED_BYTES })
        {
            return ResponseFrame::Incomplete;
        }
        let is_legacy = header.opcode == OP_REPLY;
        self.is_streaming_hello =
            is_hello && !is_legacy && u32::from(input[HEADER_BYTES]) & MORE_TO_COME != 0;
        if is_hello
            && let Some(hello) = input
                .get(..header.length)
                .and_then(|message| read_hello(header, message, &self.addresses))
        {
            self.rewritten = hello.rewritten;
            self.topology_version = hello.topology_version;
        }
        let body_bytes = header.length - PREAMBLE_BYTES;
        self.scanner = if is_legacy {
            BodyScanner::of_document(body_bytes, LEGACY_REPLY_FIELDS_BYTES)
        } else {
            BodyScanner::of_sections(body_bytes)
        };
        self.current = Some((header, kind));
        self.outcome = Outcome::default();
        self.read_body(input, PREAMBLE_BYTES)
    }

    /// The body starts or continues at `start`, and the bytes before that belong to the frame too.
    #[inline]
    fn read_body<'a>(&mut self, input: &[u8], start: usize) -> ResponseFrame<'a> {
        let outcome = &mut self.outcome;
        let length = start + self.scanner.advance(&input[start..], |element| outcome.add(element));
        let (is_last, current) = (self.scanner.is_done(), self.current);
        self.items.add(ItemTag::Content, &input[start..length]);
        if is_last {
            self.current = None;
        }
        let is_abort_too_late = self.claims_abort && self.outcome.code == TRANSACTION_COMMITTED;
        let role = match current {
            _ if length == 0 => return ResponseFrame::Incomplete,
            None | Some((_, ReplyKind::None)) => return ResponseFrame::Unsolicited { length },
            Some((_, ReplyKind::Substitute)) if start == 0 => ResponseRole::Omit,
            // An earlier commit succeeded, so the driver must not be told to run the transaction again.
            Some((header, ReplyKind::Substitute)) if is_abort_too_late => {
                self.rewritten =
                    Some(header.encode(&[PLAIN_BODY, rawdoc! { "ok": 1.0 }.as_bytes()]));
                ResponseRole::Plain
            }
            Some((_, ReplyKind::Substitute)) => ResponseRole::Replace,
            Some(_) if is_last && self.outcome.has_failed => {
                let error = ServerError::with_number(self.outcome.code as i32);
                ResponseRole::NumberedError(error.number, error.name.as_bytes())
            }
            Some(_) => ResponseRole::Plain,
        };
        ResponseFrame::Part { length, role, is_last }
    }
}

impl Outcome {
    #[inline]
    fn add(&mut self, element: Element<'_>) {
        let failure = match element.name {
            b"ok" => return self.has_failed |= element.number() == Some(0),
            b"code" => return self.code = element.number().unwrap_or_default(),
            b"writeErrors" => element.members().next(),
            b"writeConcernError" => Some(element),
            _ => None,
        };
        if let Some(failure) = failure {
            self.has_failed = true;
            let code = failure.members().find(|member| member.name == b"code");
            self.code = code.and_then(Element::number).unwrap_or_default();
        }
    }
}
