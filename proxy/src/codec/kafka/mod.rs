//! Kafka's protocol. A command is one request.

mod apis;
mod encode;
mod layout;
mod requests;
mod responses;
mod rewrite;
#[cfg(test)]
mod tests;
mod walker;

use brownout_policy::fault::ErrorResponse;
use brownout_policy::findings::{Connection, Protocol};
use brownout_policy::wire::kafka::error_code;
use encode::error_response;
pub(super) use requests::RequestHeader;
use requests::{ExpectedResponse, RequestDecoder};
use responses::ResponseDecoder;

use super::capture::CaptureBuffer;
use super::cluster::NodeAddresses;
use super::framed::{Codec, Rejection, RequestFrame, ResponseFrame, ResponseRole};

/// The group has been rebalanced. The consumer joins it again, and reads on from its last commit.
const ILLEGAL_GENERATION: i16 = 22;

/// The codec of one Kafka connection.
#[derive(Default)]
pub(crate) struct Kafka {
    requests: RequestDecoder,
    responses: ResponseDecoder,
}

impl Codec for Kafka {
    type Expected = ExpectedResponse;
    const FINDINGS_PROTOCOL: Option<fn(Connection) -> Protocol> = Some(Protocol::Kafka);
    /// A consumer fetches this much from a partition by default.
    const RESPONSE_CAPTURE_BYTES: usize = 1 << 20;

    #[inline]
    fn decode_request(
        &mut self,
        input: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedResponse> {
        self.requests.decode(input, is_capturing)
    }

    #[inline]
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut ExpectedResponse>,
    ) -> ResponseFrame<'a> {
        self.responses.decode(input, expected.as_deref())
    }

    #[inline]
    fn take_rewritten(&mut self) -> Option<Vec<u8>> {
        self.responses.rewritten.take()
    }

    fn set_node_addresses(&mut self, addresses: NodeAddresses) {
        self.responses.addresses = addresses;
    }

    fn is_between_messages(&self) -> bool {
        self.responses.is_between_responses()
    }

    fn has_target(&self, _: &[u8], target: &str) -> bool {
        self.requests.summary.topics.iter().any(|topic| *topic.name == *target.as_bytes())
    }

    fn capture_request(&mut self, _: &[u8], capture: &mut CaptureBuffer) {
        self.requests.items.move_to(capture);
    }

    fn capture_continuation(&mut self, capture: &mut CaptureBuffer) {
        self.requests.items.move_to(capture);
    }

    fn capture_response(&mut self, _: &[u8], _: ResponseRole<'_>, capture: &mut CaptureBuffer) {
        self.responses.items.move_to(capture);
    }

    fn reject(
        &mut self,
        expected: &mut ExpectedResponse,
        error: &ErrorResponse,
        _: bool,
    ) -> Rejection {
        let usual = expected.api.and_then(|api| api.usual_error);
        self.fail_with(expected, error.code.as_deref().and_then(error_code).or(usual))
    }

    fn redeliver(&mut self, expected: &mut ExpectedResponse) -> Rejection {
        self.fail_with(expected, Some(ILLEGAL_GENERATION))
    }
}

impl Kafka {
    fn fail_with(&self, expected: &ExpectedResponse, code: Option<i16>) -> Rejection {
        let summary = &self.requests.summary;
        match (expected.api, expected.correlation_id, code) {
            (Some(api), Some(id), Some(code)) if !summary.is_one_way => Rejection {
                error: error_response(api, expected.version, id, code, &summary.topics),
                ..Rejection::default()
            },
            // A broker that may not answer closes the connection, so that the client looks for the leader again.
            _ => Rejection { is_fatal: true, ..Rejection::default() },
        }
    }
}
