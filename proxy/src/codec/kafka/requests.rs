//! Decodes what a Kafka client sends.

use brownout_policy::findings::{ItemTag, item_flags};
use brownout_policy::wire::kafka::api_name;
use bytes::Buf;

use super::apis::{
    API_VERSIONS, Api, END_TRANSACTION, FETCH, JOIN_GROUP, OFFSET_COMMIT, PRODUCE,
    SASL_AUTHENTICATE, SASL_HANDSHAKE, SHARE_FETCH, SYNC_GROUP, TRANSACTION_OFFSET_COMMIT,
};
use super::encode::Topic;
use super::layout::{Meaning, Version};
use super::walker::{Value, Walker, skip_tagged_fields, take_text};
use crate::codec::capture::FrameItems;
use crate::codec::command::{Command, CommandFlow, CommandName};
use crate::codec::framed::{MAX_BUFFERED_COMMAND_BYTES, RequestFrame};

pub(super) const NOT_KAFKA: &str = "it does not read as the Kafka protocol";
pub(super) const SIZE_BYTES: usize = 4;
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
/// No request has had a higher key or version, and these leave room for new ones.
const MAX_API_KEY: i16 = 200;
const MAX_VERSION: i16 = 50;
/// Acks and the longest wait come within this much of a body, after at most a transactional id.
const LEADING_FIELDS_BYTES: usize = 16;
/// An injected error leaves further partitions out.
const MAX_PARTITIONS: usize = 65_536;

#[derive(Default)]
pub(super) struct RequestDecoder {
    has_started: bool,
    /// After version 0 of the SASL handshake, the login's tokens travel without a header.
    is_in_raw_login: bool,
    /// How much of the current request is still to come.
    bytes_left: usize,
    walker: Walker,
    pub summary: RequestSummary,
    pub items: FrameItems,
}

/// What the fields of the current request have said so far.
#[derive(Default)]
pub(super) struct RequestSummary {
    /// They are collected only while a fault or the findings may need them.
    pub topics: Vec<Topic>,
    partition_count: usize,
    pub is_one_way: bool,
    may_wait: bool,
    is_transactional: bool,
}

/// What we keep about a request in order to read its response.
pub(crate) struct ExpectedResponse {
    /// `None` for a token of a login.
    pub(super) correlation_id: Option<i32>,
    /// `None` if we do not know the layout.
    pub(super) api: Option<&'static Api>,
    pub(super) version: Version,
    pub(super) is_captured: bool,
}

pub(crate) struct RequestHeader<'a> {
    pub key: i16,
    pub version: i16,
    correlation_id: i32,
    pub client_id: &'a [u8],
}

impl<'a> RequestHeader<'a> {
    /// Takes the header that follows a request's size, apart from its tagged fields.
    #[inline]
    pub fn take(bytes: &mut &'a [u8]) -> Option<Self> {
        let key = bytes.try_get_i16().ok().filter(|key| (0..=MAX_API_KEY).contains(key))?;
        let version =
            bytes.try_get_i16().ok().filter(|version| (0..=MAX_VERSION).contains(version))?;
        let correlation_id = bytes.try_get_i32().ok()?;
        Some(Self {
            key,
            version,
            correlation_id,
            client_id: take_text(bytes, Version::default())?,
        })
    }
}

impl RequestDecoder {
    #[inline]
    pub fn decode(&mut self, input: &[u8], is_capturing: bool) -> RequestFrame<ExpectedResponse> {
        if self.bytes_left > 0 {
            self.items.restart(is_capturing);
            return match self.read_body(input) {
                0 => RequestFrame::Incomplete,
                length => RequestFrame::Continuation { length, is_last: self.bytes_left == 0 },
            };
        }
        if !self.has_started && input[0] == TLS_HANDSHAKE_RECORD {
            return RequestFrame::Undecodable(
                "it uses TLS, and the proxy has no `tls` in the policy",
            );
        }
        let Some(size) = input.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) else {
            return RequestFrame::Incomplete;
        };
        let (total, start) = (SIZE_BYTES + size, &input[SIZE_BYTES..]);
        // Another protocol's bytes would be a huge size, which we must not wait for.
        let is_key_wrong = start.first().is_some_and(|high| *high != 0);
        if is_key_wrong && !self.is_in_raw_login {
            return RequestFrame::Undecodable(NOT_KAFKA);
        }
        if input.len() < total.min(MAX_BUFFERED_COMMAND_BYTES) {
            return RequestFrame::Incomplete;
        }
        let mut body = &start[..size.min(start.len())];
        match RequestHeader::take(&mut body) {
            Some(header) => {
                let header_bytes = total.min(input.len()) - body.len();
                self.bytes_left = total - header_bytes;
                self.read_request(&header, header_bytes, body, is_capturing)
            }
            None if self.is_in_raw_login && total <= input.len() => {
                let expected = ExpectedResponse {
                    correlation_id: None,
                    api: None,
                    version: Version::default(),
                    is_captured: false,
                };
                RequestFrame::Passthrough { length: total, expected: Some(expected) }
            }
            None => RequestFrame::Undecodable(NOT_KAFKA),
        }
    }

    #[inline]
    fn read_request(
        &mut self,
        header: &RequestHeader<'_>,
        header_bytes: usize,
        mut body: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedResponse> {
        let (key, name) = (header.key, api_name(header.key).unwrap_or("OTHER"));
        self.has_started = true;
        self.is_in_raw_login = key == SASL_HANDSHAKE && header.version == 0;
        self.summary = RequestSummary::default();
        self.items.restart(is_capturing);
        self.items.add(ItemTag::Command, name.as_bytes());
        self.items.add(ItemTag::Text, header.client_id);

        let available = body.len();
        let api = Api::find(key).filter(|api| header.version <= api.last_version);
        let version = api.map_or(Version::default(), |api| api.version(header.version));
        match api.filter(|_| !version.is_flexible || skip_tagged_fields(&mut body).is_some()) {
            Some(api) => self.walker.start(api.request, version),
            None => self.walker.stop(),
        }
        let tagged_bytes = available - body.len();
        self.bytes_left -= tagged_bytes;
        let body_bytes =
            if is_capturing { self.read_body(body) } else { self.skim_body(body, version, key) };

        let is_acknowledgement = matches!(key, OFFSET_COMMIT | TRANSACTION_OFFSET_COMMIT);
        let waits_for_others =
            self.summary.may_wait || matches!(key, JOIN_GROUP | SYNC_GROUP | SHARE_FETCH);
        let command = Command {
            flow: if self.summary.is_one_way { CommandFlow::OneWay } else { CommandFlow::Request },
            can_fail: api.is_some_and(|api| api.usual_error.is_some()),
            acknowledges: is_acknowledgement.then_some("FETCH"),
            can_redeliver: key == OFFSET_COMMIT && api.is_some(),
            is_in_transaction: self.summary.is_transactional,
            may_join_transaction: matches!(key, PRODUCE | END_TRANSACTION),
            is_response_needed: matches!(key, PRODUCE | FETCH),
            is_timed: !waits_for_others,
            is_setup: matches!(key, API_VERSIONS | SASL_HANDSHAKE | SASL_AUTHENTICATE),
            ..Command::named(CommandName::new(name.as_bytes()))
        };
        let is_captured = is_capturing && command.is_response_needed;
        let expected = ExpectedResponse {
            correlation_id: Some(header.correlation_id),
            api,
            version,
            is_captured,
        };
        let length = header_bytes + tagged_bytes + body_bytes;
        RequestFrame::Command { length, is_last: self.bytes_left == 0, command, expected }
    }

    /// Returns how much of `input` belongs to the request and has been read.
    #[inline]
    fn read_body(&mut self, input: &[u8]) -> usize {
        let body = &input[..input.len().min(self.bytes_left)];
        let (summary, items) = (&mut self.summary, &mut self.items);
        let walked = self.walker.advance(body, |value| summary.add(value, items));
        // At the request's end, a field that is still unfinished shows a wrong layout.
        let length = if self.walker.is_done() || body.len() == self.bytes_left {
            body.len()
        } else {
            walked
        };
        self.bytes_left -= length;
        length
    }

    /// As [`Self::read_body`], when only the first fields matter.
    #[inline]
    fn skim_body(&mut self, body: &[u8], version: Version, key: i16) -> usize {
        let id_bytes =
            if key == PRODUCE { take_text(&mut &*body, version).map_or(0, <[u8]>::len) } else { 0 };
        let (summary, items) = (&mut self.summary, &mut self.items);
        self.walker.advance(&body[..body.len().min(id_bytes + LEADING_FIELDS_BYTES)], |value| {
            if matches!(value.meaning, Meaning::Acks | Meaning::MaxWait) {
                summary.add(value, items);
            }
        });
        self.walker.stop();
        self.bytes_left -= body.len();
        body.len()
    }
}

impl RequestSummary {
    #[inline]
    fn add(&mut self, Value { meaning, number, bytes, .. }: Value<'_>, items: &mut FrameItems) {
        match meaning {
            Meaning::Acks => self.is_one_way = number == 0,
            Meaning::MaxWait => self.may_wait = number > 0,
            Meaning::TransactionalId => {
                self.is_transactional = !bytes.is_empty();
                items.add(ItemTag::Owner, bytes);
            }
            Meaning::Group => items.add(ItemTag::Group, bytes),
            Meaning::Commits => {
                items.add_number(ItemTag::Flags, if number == 0 { 0 } else { item_flags::COMMITS })
            }
            Meaning::Topic => {
                if self.partition_count < MAX_PARTITIONS {
                    // A long name counts as many partitions, so that the names are bounded too.
                    self.partition_count += 1 + bytes.len() / 16;
                    self.topics.push(Topic { name: bytes.into(), partitions: Vec::new() });
                }
                items.add(ItemTag::Target, bytes);
            }
            Meaning::Partition => {
                if let Some(topic) =
                    self.topics.last_mut().filter(|_| self.partition_count < MAX_PARTITIONS)
                {
                    self.partition_count += 1;
                    topic.partitions.push(number as i32);
                }
                items.add_number(ItemTag::Partition, number);
            }
            Meaning::Offset => items.add_number(ItemTag::Position, number),
            Meaning::Records => items.add(ItemTag::Content, bytes),
            _ => {}
        }
    }
}
