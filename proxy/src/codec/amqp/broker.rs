//! Decodes what an AMQP broker sends: replies, confirms and deliveries.

use brownout_policy::findings::{ItemTag, item_flags};
use brownout_policy::wire::amqp::{
    BASIC_ACK, BASIC_CANCEL, BASIC_DELIVER, BASIC_NACK, CHANNEL_CLOSE, MethodId, ReplyCode,
    take_short_string,
};
use bytes::Buf;

use super::channel::{Channel, Channels, DeliveryOrigin, ExpectedReply, ReplyKind, reply_id};
use super::confirms::Confirm;
use super::frame::{Content, Frame, MethodFrame, NOT_AMQP, encode_method};
use crate::codec::capture::FrameItems;
use crate::codec::command::{Command, CommandFlow, CommandName};
use crate::codec::framed::{ResponseFrame, ResponseRole};

const CONNECTION_OPEN_OK: MethodId = (10, 41);
pub(super) const CONNECTION_CLOSE: MethodId = (10, 50);
const CHANNEL_CLOSE_OK: MethodId = (20, 41);
const BASIC_CONSUME_OK: MethodId = (60, 21);
const BASIC_CANCEL_OK: MethodId = (60, 31);
const BASIC_RETURN: MethodId = (60, 50);
const BASIC_GET_OK: MethodId = (60, 71);
const BASIC_GET_EMPTY: MethodId = (60, 72);

#[derive(Default)]
pub(super) struct BrokerDecoder {
    is_open: bool,
    /// The content that is arriving, and whether it is a response or a delivery.
    content: Option<(Content, bool)>,
    /// How much is still to come of a frame that belongs to no message.
    loose_bytes_left: usize,
    /// The origin of the delivery that has begun, until its first frame is decoded.
    delivery: Option<DeliveryOrigin>,
    pub items: FrameItems,
    pub rewritten: Option<Vec<u8>>,
}

impl BrokerDecoder {
    pub fn is_between_messages(&self) -> bool {
        self.content.is_none() && self.loose_bytes_left == 0 && self.delivery.is_none()
    }

    /// The id of the next request that the frame at the start of `input` answers.
    #[inline]
    pub fn response_id(&self, channels: &Channels, input: &[u8]) -> Option<u64> {
        if let Some((content, is_expected)) = &self.content {
            return is_expected.then(|| reply_id(content.channel, 0));
        }
        let (0, Frame::Method(frame)) = (self.loose_bytes_left, Frame::parse(input)) else {
            return None;
        };
        let channel = channels.get(frame.channel)?;
        let covered = |confirm| channel.confirms.as_ref()?.first_covered(confirm);
        let method = (channel.unanswered_methods > 0).then_some(0);
        let answered = match frame.id {
            BASIC_ACK | BASIC_NACK => covered(Confirm::parse(frame.arguments)?),
            CHANNEL_CLOSE | CHANNEL_CLOSE_OK => covered(Confirm::ALL).or(method),
            id => method.filter(|_| is_reply(id)),
        };
        Some(reply_id(frame.channel, answered?))
    }

    #[inline]
    pub fn decode<'a>(
        &mut self,
        channels: &mut Channels,
        input: &'a [u8],
        expected: Option<&mut ExpectedReply>,
    ) -> ResponseFrame<'a> {
        self.items.restart(expected.as_ref().is_some_and(|expected| expected.is_captured));
        if self.content.is_some() {
            return self.read_content(input, 0);
        }
        if self.loose_bytes_left == 0 {
            match Frame::parse(input) {
                Frame::Incomplete => return ResponseFrame::Incomplete,
                Frame::Malformed => return ResponseFrame::Undecodable(NOT_AMQP),
                Frame::Other(header) => self.loose_bytes_left = header.frame_bytes(),
                Frame::Method(frame) => {
                    let decoded = self.read_method(channels, frame, input, expected);
                    return decoded.unwrap_or(ResponseFrame::Undecodable(NOT_AMQP));
                }
            }
        }
        let length = self.loose_bytes_left.min(input.len());
        self.loose_bytes_left -= length;
        ResponseFrame::Unsolicited { length }
    }

    /// Describes the `basic.deliver` that `input` starts with. `items` get its name and its queue.
    #[inline]
    pub fn begin_delivery(
        &mut self,
        channels: &Channels,
        input: &[u8],
        items: &mut FrameItems,
    ) -> Option<(Command, ExpectedReply)> {
        let Frame::Method(frame) = Frame::parse(input) else { return None };
        let channel = channels.get(frame.channel)?;
        let consumer =
            take_short_string(&mut &*frame.arguments).and_then(|tag| channel.subscription(tag));
        let subscription = consumer.cloned().unwrap_or_default();
        items.add(ItemTag::Command, b"basic.deliver");
        items.add_number(ItemTag::Owner, channel.serial.into());
        items.add(ItemTag::Target, &subscription.queue);
        self.delivery = Some(DeliveryOrigin { subscription, is_redelivered: false });
        let command = Command {
            flow: CommandFlow::Delivery,
            can_fail: false,
            may_join_transaction: true,
            is_response_needed: true,
            ..Command::named(CommandName::new(b"basic.deliver"))
        };
        let (kind, is_captured) = (ReplyKind::None, items.is_enabled());
        Some((
            command,
            ExpectedReply { channel: frame.channel, method: BASIC_DELIVER, kind, is_captured },
        ))
    }

    /// Returns `None` if the method's arguments cannot be read.
    #[inline]
    fn read_method<'a>(
        &mut self,
        channels: &mut Channels,
        frame: MethodFrame<'_>,
        input: &'a [u8],
        expected: Option<&mut ExpectedReply>,
    ) -> Option<ResponseFrame<'a>> {
        let (length, mut arguments) = (frame.length, frame.arguments);
        self.is_open |= frame.id == CONNECTION_OPEN_OK;
        let Some(channel) = channels.get_mut(frame.channel) else {
            let is_refusal = frame.id == CONNECTION_CLOSE && !self.is_open;
            return Some(if is_refusal {
                ResponseFrame::Refused { length }
            } else {
                ResponseFrame::Unsolicited { length }
            });
        };
        let subscription = match &expected {
            Some(ExpectedReply { kind: ReplyKind::Subscribed(subscription), .. }) => {
                subscription.clone()
            }
            _ => Default::default(),
        };
        let role = match frame.id {
            BASIC_ACK | BASIC_NACK => return self.read_confirm(channel, frame),
            BASIC_DELIVER => {
                let Some(origin) = self.delivery.take() else {
                    return Some(ResponseFrame::Delivery);
                };
                take_short_string(&mut arguments)?;
                self.note_delivery(channel, origin, arguments)?;
                return Some(self.begin_content(frame, input, true));
            }
            BASIC_GET_OK if channel.unanswered_methods > 0 => {
                channel.unanswered_methods -= 1;
                self.note_delivery(
                    channel,
                    DeliveryOrigin { subscription, is_redelivered: false },
                    arguments,
                )?;
                return Some(self.begin_content(frame, input, true));
            }
            BASIC_RETURN => return Some(self.begin_content(frame, input, false)),
            CHANNEL_CLOSE => return self.read_close(channel, frame, expected),
            CHANNEL_CLOSE_OK if take_any_unconfirmed(channel) => {
                return Some(if expected.is_some() {
                    ResponseFrame::Skip
                } else {
                    ResponseFrame::Unsolicited { length: 0 }
                });
            }
            BASIC_CONSUME_OK => {
                channel.add_consumer(take_short_string(&mut arguments)?, subscription);
                ResponseRole::Plain
            }
            BASIC_CANCEL | BASIC_CANCEL_OK => {
                channel.remove_consumer(take_short_string(&mut arguments)?);
                ResponseRole::Plain
            }
            BASIC_GET_EMPTY => ResponseRole::NoWork,
            _ => ResponseRole::Plain,
        };
        if !is_reply(frame.id) || channel.unanswered_methods == 0 {
            return Some(ResponseFrame::Unsolicited { length });
        }
        channel.unanswered_methods -= 1;
        if frame.id == CHANNEL_CLOSE_OK {
            channels.close(frame.channel);
        }
        Some(ResponseFrame::Part { length, role, is_last: true })
    }

    /// A confirm is decoded once for each publish that it covers, and its bytes go with the last.
    #[inline]
    fn read_confirm<'a>(
        &mut self,
        channel: &mut Channel,
        frame: MethodFrame<'_>,
    ) -> Option<ResponseFrame<'a>> {
        let confirm = Confirm::parse(frame.arguments)?;
        let Some(confirms) = &mut channel.confirms else {
            return Some(ResponseFrame::Unsolicited { length: frame.length });
        };
        let Some(publish) = confirms.take_covered(confirm) else {
            self.rewritten = confirms.is_renumbered().then(Vec::new);
            return Some(ResponseFrame::Unsolicited { length: frame.length });
        };
        if publish.needs_own_frame {
            self.rewritten = Some(encode_method(
                frame.channel,
                frame.id,
                &[&publish.client_number.to_be_bytes(), &[0]],
            ));
        }
        let role =
            if frame.id == BASIC_ACK { ResponseRole::Plain } else { ResponseRole::Error(b"NACK") };
        Some(ResponseFrame::Part {
            length: if publish.is_last { frame.length } else { 0 },
            role,
            is_last: true,
        })
    }

    /// A `channel.close` is decoded once for each request that it fails, and then for itself.
    fn read_close<'a>(
        &mut self,
        channel: &mut Channel,
        frame: MethodFrame<'_>,
        expected: Option<&mut ExpectedReply>,
    ) -> Option<ResponseFrame<'a>> {
        channel.is_closing = true;
        if !take_any_unconfirmed(channel) {
            let Some(left) = channel.unanswered_methods.checked_sub(1) else {
                self.rewritten = channel.is_close_replaced.then(Vec::new);
                return Some(ResponseFrame::Unsolicited { length: frame.length });
            };
            channel.unanswered_methods = left;
        }
        let role = if matches!(expected, Some(ExpectedReply { kind: ReplyKind::Substitute, .. })) {
            // A client that is told twice would agree twice, which the broker takes for an error.
            if std::mem::replace(&mut channel.is_close_replaced, true) {
                self.rewritten = Some(Vec::new());
                ResponseRole::Omit
            } else {
                ResponseRole::Replace
            }
        } else {
            let number = (&mut &*frame.arguments).try_get_u16().ok()?;
            let name = ReplyCode::find(&number.to_string()).map_or("", |code| code.name);
            ResponseRole::NumberedError(number.into(), name.as_bytes())
        };
        Some(ResponseFrame::Part { length: 0, role, is_last: true })
    }

    /// `arguments` start with the delivery tag, and then whether the message was delivered before.
    #[inline]
    fn note_delivery(
        &mut self,
        channel: &mut Channel,
        mut origin: DeliveryOrigin,
        mut arguments: &[u8],
    ) -> Option<()> {
        let tag = arguments.try_get_u64().ok()?;
        origin.is_redelivered = arguments.first()? & 1 == 1;
        channel.add_delivery(tag, &origin);
        let needs_ack = if origin.subscription.needs_ack { item_flags::NEEDS_ACK } else { 0 };
        let is_redelivered = if origin.is_redelivered { item_flags::IS_REDELIVERED } else { 0 };
        self.items.add_number(ItemTag::Position, tag.cast_signed());
        self.items.add_number(ItemTag::Flags, needs_ack | is_redelivered);
        Some(())
    }

    #[inline]
    fn begin_content<'a>(
        &mut self,
        frame: MethodFrame<'_>,
        input: &[u8],
        is_expected: bool,
    ) -> ResponseFrame<'a> {
        self.content = Some((Content::on(frame.channel), is_expected));
        self.read_content(input, frame.length)
    }

    /// The content starts at `start`, after the method's own frame if that is here too.
    #[inline]
    fn read_content<'a>(&mut self, input: &[u8], start: usize) -> ResponseFrame<'a> {
        let Some((content, is_expected)) = &mut self.content else {
            return ResponseFrame::Incomplete;
        };
        let ((content_bytes, is_last), is_expected) =
            (content.advance(&input[start..]), *is_expected);
        let length = start + content_bytes;
        self.items.add(ItemTag::Content, &input[start..length]);
        if is_last {
            self.content = None;
        }
        match (length, is_last) {
            (0, false) => ResponseFrame::Incomplete,
            _ if is_expected => ResponseFrame::Part { length, role: ResponseRole::Plain, is_last },
            _ => ResponseFrame::Unsolicited { length },
        }
    }
}

/// A reply's index follows that of its method, which is a multiple of ten.
#[inline]
fn is_reply(id: MethodId) -> bool {
    id.1 % 10 == 1 || id == BASIC_GET_EMPTY
}

fn take_any_unconfirmed(channel: &mut Channel) -> bool {
    channel.confirms.as_mut().and_then(|confirms| confirms.take_covered(Confirm::ALL)).is_some()
}
