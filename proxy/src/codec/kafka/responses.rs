//! Decodes what a Kafka broker sends. Only the request says what a response is.

use brownout_policy::findings::ItemTag;
use brownout_policy::wire::kafka::error_name;

use super::apis::{API_VERSIONS, Api, PRODUCE};
use super::encode::with_size;
use super::layout::{Meaning, Version};
use super::requests::{ExpectedResponse, NOT_KAFKA, SIZE_BYTES};
use super::rewrite::{Rewritten, rewrite, rewrite_node_endpoints};
use super::walker::{Value, Walker, skip_tagged_fields};
use crate::codec::capture::FrameItems;
use crate::codec::cluster::NodeAddresses;
use crate::codec::framed::{ResponseFrame, ResponseRole};

/// The size, and then the correlation id.
const HEADER_BYTES: usize = 8;
/// We wait for this much of a response that is to be rewritten, which is room for thousands of brokers.
const MAX_REWRITTEN_BYTES: usize = 256 << 10;
/// From this version on, a Produce response names a partition's new leader.
const FIRST_PRODUCE_WITH_NODES: i16 = 10;

#[derive(Default)]
pub(super) struct ResponseDecoder {
    /// How much of the current response is still to come.
    bytes_left: usize,
    /// It answers no request that we wait for, as when a broker answers in spite of `acks=0`.
    is_unsolicited: bool,
    walker: Walker,
    pub addresses: NodeAddresses,
    pub items: FrameItems,
    pub rewritten: Option<Vec<u8>>,
}

impl ResponseDecoder {
    pub fn is_between_responses(&self) -> bool {
        self.bytes_left == 0
    }

    #[inline]
    pub fn decode<'a>(
        &mut self,
        input: &[u8],
        expected: Option<&ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        self.items.restart(expected.is_some_and(|expected| expected.is_captured));
        if self.bytes_left > 0 {
            return self.read_body(input, 0);
        }
        let Some(size) = input.first_chunk().map(|size| u32::from_be_bytes(*size) as usize) else {
            return ResponseFrame::Incomplete;
        };
        if size > i32::MAX as usize {
            return ResponseFrame::Undecodable(NOT_KAFKA);
        }
        let total = SIZE_BYTES + size;
        let message = &input[..input.len().min(total)];
        if message.len() < total.min(HEADER_BYTES) {
            return ResponseFrame::Incomplete;
        }
        let correlation_id = message[SIZE_BYTES..].first_chunk().map(|id| i32::from_be_bytes(*id));
        let answered = expected.filter(|expected| {
            expected.correlation_id.is_none() || expected.correlation_id == correlation_id
        });
        self.is_unsolicited = answered.is_none();
        self.walker.stop();
        let Some(&ExpectedResponse { api: Some(api), version, .. }) = answered else {
            self.bytes_left = total;
            return self.read_body(input, 0);
        };
        let mut body = &message[HEADER_BYTES..];
        let has_arrived = message.len() >= total.min(MAX_REWRITTEN_BYTES);
        if api.has_tagged_response_header(version) && skip_tagged_fields(&mut body).is_none() {
            return if has_arrived {
                ResponseFrame::Undecodable(NOT_KAFKA)
            } else {
                ResponseFrame::Incomplete
            };
        }
        let names_leaders = api.key == PRODUCE
            && version.number >= FIRST_PRODUCE_WITH_NODES
            && self.addresses.are_rewritten();
        if (api.is_rewritten || names_leaders) && !has_arrived {
            return ResponseFrame::Incomplete;
        }
        let body_start = message.len() - body.len();
        if api.is_rewritten {
            return self.rewrite_start(api, version, message, body_start, total);
        }
        self.walker.start(api.response, version);
        self.bytes_left = total - body_start;
        let frame = self.read_body(input, body_start);
        // Only a partition that has failed has a new leader.
        if names_leaders
            && matches!(
                frame,
                ResponseFrame::Part { role: ResponseRole::NumberedError(..), is_last: true, .. }
            )
        {
            self.rewrite_new_leaders(api, version, message, body_start);
        }
        frame
    }

    /// The body starts or continues at `start`, and the bytes before that belong to the frame too.
    #[inline]
    fn read_body<'a>(&mut self, input: &[u8], start: usize) -> ResponseFrame<'a> {
        let body = &input[start..input.len().min(start + self.bytes_left)];
        let (items, mut error) = (&mut self.items, 0);
        let walked = self.walker.advance(body, |value| {
            if error == 0 && matches!(value.meaning, Meaning::Error | Meaning::OverallError) {
                error = value.number;
            }
            copy_value(value, items);
        });
        let body_bytes = if self.walker.is_done() || body.len() == self.bytes_left {
            body.len()
        } else {
            walked
        };
        self.bytes_left -= body_bytes;
        match start + body_bytes {
            0 => ResponseFrame::Incomplete,
            length if self.is_unsolicited => ResponseFrame::Unsolicited { length },
            length => {
                ResponseFrame::Part { length, role: role_of(error), is_last: self.bytes_left == 0 }
            }
        }
    }

    fn rewrite_start<'a>(
        &mut self,
        api: &Api,
        version: Version,
        message: &[u8],
        body_start: usize,
        total: usize,
    ) -> ResponseFrame<'a> {
        let body = &message[body_start..];
        // A broker that does not know this version of ApiVersions answers in the first one's layout.
        let is_version_refused = api.key == API_VERSIONS && !body.starts_with(&[0, 0]);
        let version = if is_version_refused { Version::default() } else { version };
        let Some(Rewritten { length, bytes, error }) =
            rewrite(api.response, version, body, &self.addresses)
        else {
            if is_version_refused {
                self.bytes_left = total;
                return self.read_body(message, 0);
            }
            return ResponseFrame::Undecodable(NOT_KAFKA);
        };
        let length = body_start + length;
        self.bytes_left = total - length;
        self.rewritten =
            Some(with_size(&[&message[SIZE_BYTES..body_start], &bytes].concat(), self.bytes_left));
        ResponseFrame::Part { length, role: role_of(error), is_last: self.bytes_left == 0 }
    }

    fn rewrite_new_leaders(
        &mut self,
        api: &Api,
        version: Version,
        message: &[u8],
        body_start: usize,
    ) {
        self.walker.start(api.response, version);
        let (fields, tagged) =
            message.split_at(body_start + self.walker.advance(&message[body_start..], |_| {}));
        let tagged = rewrite_node_endpoints(tagged, version, &self.addresses);
        self.rewritten =
            tagged.map(|tagged| with_size(&[&fields[SIZE_BYTES..], &tagged].concat(), 0));
    }
}

#[inline]
fn copy_value(Value { meaning, number, bytes, .. }: Value<'_>, items: &mut FrameItems) {
    match meaning {
        Meaning::Topic => items.add(ItemTag::Target, bytes),
        Meaning::Partition => items.add_number(ItemTag::Partition, number),
        Meaning::Error => items.add_number(ItemTag::Error, number),
        Meaning::Offset => items.add_number(ItemTag::Position, number),
        Meaning::Records => items.add(ItemTag::Content, bytes),
        _ => {}
    }
}

#[inline]
fn role_of<'a>(error: i64) -> ResponseRole<'a> {
    match error as i16 {
        0 => ResponseRole::Plain,
        code => ResponseRole::NumberedError(
            code.into(),
            error_name(code).unwrap_or_default().as_bytes(),
        ),
    }
}
