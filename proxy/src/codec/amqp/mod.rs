//! AMQP 0-9-1, as RabbitMQ speaks it. A command is one method on a channel, with its content.

mod broker;
mod channel;
mod client;
mod confirms;
mod frame;

use broker::{BrokerDecoder, CONNECTION_CLOSE};
use brownout_policy::fault::ErrorResponse;
use brownout_policy::findings::{Connection, ItemTag, Protocol};
use brownout_policy::wire::amqp::{
    BASIC_NACK, BASIC_REJECT, CHANNEL_CLOSE, QUEUE_DECLARE, ReplyCode,
};
use channel::{Channels, ExpectedReply, ReplyKind};
use client::ClientDecoder;
pub(super) use client::PROTOCOL_HEADER;
use frame::{HEARTBEAT, encode_method, encode_short_string};

use super::capture::CaptureBuffer;
use super::command::Command;
use super::framed::{
    Codec, DEFAULT_ERROR_MESSAGE, Heartbeat, Pairing, Rejection, RequestFrame, ResponseFrame,
    ResponseRole,
};

/// What RabbitMQ reports while the node that holds a queue is down.
const QUEUE_UNAVAILABLE: ReplyCode =
    ReplyCode { number: 404, name: "NOT_FOUND", closes_connection: false };
/// Asking for this queue makes the broker close the channel, as it does after a real error.
const MISSING_QUEUE: &str = "brownout_injected_error";

/// The codec of one AMQP connection.
#[derive(Default)]
pub(crate) struct Amqp {
    channels: Channels,
    client: ClientDecoder,
    broker: BrokerDecoder,
}

impl Codec for Amqp {
    type Expected = ExpectedReply;
    const PAIRING: Pairing = Pairing::ById;
    const FINDINGS_PROTOCOL: Option<fn(Connection) -> Protocol> = Some(Protocol::Amqp);

    #[inline]
    fn decode_request(&mut self, input: &[u8], is_capturing: bool) -> RequestFrame<ExpectedReply> {
        self.client.decode(&mut self.channels, input, is_capturing)
    }

    #[inline]
    fn decode_response<'a>(
        &mut self,
        input: &'a [u8],
        expected: Option<&mut ExpectedReply>,
    ) -> ResponseFrame<'a> {
        self.broker.decode(&mut self.channels, input, expected)
    }

    #[inline]
    fn begin_delivery(
        &mut self,
        input: &[u8],
        is_capturing: bool,
    ) -> Option<(Command, ExpectedReply)> {
        // A delivery is matched and copied as a client's command is.
        self.client.items.restart(is_capturing);
        self.broker.begin_delivery(&self.channels, input, &mut self.client.items)
    }

    #[inline]
    fn take_rewritten(&mut self) -> Option<Vec<u8>> {
        self.broker.rewritten.take().or_else(|| self.client.rewritten.take())
    }

    fn is_between_messages(&self) -> bool {
        self.broker.is_between_messages()
    }

    #[inline]
    fn request_id(expected: &ExpectedReply) -> Option<u64> {
        expected.id()
    }

    #[inline]
    fn response_id(&self, input: &[u8]) -> Option<u64> {
        self.broker.response_id(&self.channels, input)
    }

    /// A publish has both its exchange and its routing key, which is often a queue's name.
    fn has_target(&self, _: &[u8], target: &str) -> bool {
        let mut names = self
            .client
            .items
            .all()
            .filter(|item| matches!(item.tag, ItemTag::Target | ItemTag::Text));
        names.any(|name| name.bytes == target.as_bytes())
    }

    fn capture_request(&mut self, _: &[u8], capture: &mut CaptureBuffer) {
        self.client.items.move_to(capture);
    }

    fn capture_continuation(&mut self, capture: &mut CaptureBuffer) {
        self.client.items.move_to(capture);
    }

    fn capture_response(&mut self, _: &[u8], _: ResponseRole<'_>, capture: &mut CaptureBuffer) {
        self.broker.items.move_to(capture);
    }

    fn login_hash(&self) -> u64 {
        self.client.virtual_host_hash
    }

    fn isolate_response(&mut self, expected: &ExpectedReply) {
        let confirms =
            self.channels.get_mut(expected.channel).and_then(|channel| channel.confirms.as_mut());
        if let (Some(confirms), ReplyKind::Confirm(number)) = (confirms, &expected.kind) {
            confirms.isolate(*number);
        }
    }

    fn heartbeat(&self) -> Option<Heartbeat> {
        let timeout = self.client.heartbeat_timeout;
        (!timeout.is_zero()).then_some(Heartbeat { frame: HEARTBEAT, interval: timeout / 2 })
    }

    fn can_pass_as_bytes(&self) -> bool {
        !self.channels.is_any_renumbered()
    }

    fn reject(
        &mut self,
        expected: &mut ExpectedReply,
        error: &ErrorResponse,
        _: bool,
    ) -> Rejection {
        let code = error.code.as_deref().and_then(ReplyCode::find);
        let ExpectedReply { channel: number, method: (class, method), .. } = *expected;
        // A channel that is closing has failed the command already.
        let Some(channel) = self.channels.get_mut(number).filter(|channel| !channel.is_closing)
        else {
            return Rejection::default();
        };
        channel.discards_content = true;
        if let (ReplyKind::Confirm(publish), Some(confirms)) =
            (&expected.kind, &mut channel.confirms)
        {
            confirms.withdraw(*publish);
            if code.is_none() {
                let error = encode_method(number, BASIC_NACK, &[&publish.to_be_bytes(), &[0]]);
                return Rejection { error, ..Rejection::default() };
            }
        }
        let code = code.unwrap_or(&QUEUE_UNAVAILABLE);
        let text =
            format!("{} - {}", code.name, error.body.as_deref().unwrap_or(DEFAULT_ERROR_MESSAGE));
        let reason = [
            &code.number.to_be_bytes()[..],
            &encode_short_string(&text),
            &class.to_be_bytes(),
            &method.to_be_bytes(),
        ];
        if code.closes_connection {
            return Rejection {
                error: encode_method(0, CONNECTION_CLOSE, &reason),
                substitute: None,
                is_fatal: true,
            };
        }
        if matches!(expected.kind, ReplyKind::None | ReplyKind::Confirm(_)) {
            channel.unanswered_methods += 1;
        }
        expected.kind = ReplyKind::Substitute;
        // The arguments are two reserved bytes, the name, the flag `passive`, and an empty table.
        let declare = [&[0, 0][..], &encode_short_string(MISSING_QUEUE), &[1], &[0; 4]];
        Rejection {
            error: encode_method(number, CHANNEL_CLOSE, &reason),
            substitute: Some(encode_method(number, QUEUE_DECLARE, &declare)),
            is_fatal: false,
        }
    }

    /// The acknowledgement becomes a request to requeue, so the broker itself delivers again.
    fn redeliver(&mut self, expected: &mut ExpectedReply) -> Rejection {
        let substitute = self.client.last_ack.map(|ack| {
            let (method, requeue) =
                if ack.is_cumulative { (BASIC_NACK, 0b11) } else { (BASIC_REJECT, 1) };
            encode_method(expected.channel, method, &[&ack.number.to_be_bytes(), &[requeue]])
        });
        Rejection { substitute, ..Rejection::default() }
    }
}
