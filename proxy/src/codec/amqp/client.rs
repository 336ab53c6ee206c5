//! Decodes what an AMQP client sends.

use std::hash::BuildHasher;
use std::time::Duration;

use brownout_policy::findings::{ItemTag, item_flags};
use brownout_policy::wire::amqp::{
    BASIC_ACK, BASIC_CONSUME, BASIC_DELIVER, BASIC_GET, BASIC_NACK, BASIC_PUBLISH, BASIC_REJECT,
    CHANNEL_CLOSE, CHANNEL_OPEN, CONFIRM_SELECT, Method, MethodId, QUEUE_DECLARE, Reply, TX_SELECT,
    take_short_string,
};
use memchr::memmem;

use super::channel::{Channel, Channels, ExpectedReply, ReplyKind, Subscription};
use super::confirms::Confirm;
use super::frame::{Content, Frame, MethodFrame, NOT_AMQP};
use crate::codec::capture::{FrameItems, LOGIN_KEY};
use crate::codec::command::{Command, CommandFlow, CommandName};
use crate::codec::framed::RequestFrame;

pub(crate) const PROTOCOL_HEADER: &[u8] = b"AMQP\0\0\x09\x01";
const TLS_HANDSHAKE_RECORD: u8 = 0x16;
/// These two are entries of a table of arguments, as they are encoded.
const STREAM_QUEUE_TYPE: &[u8] = b"x-queue-typeS\0\0\0\x06stream";
const STREAM_OFFSET: &[u8] = b"\x0fx-stream-offset";
const CONNECTION_TUNE_OK: MethodId = (10, 31);
const CONNECTION_OPEN: MethodId = (10, 40);
const CHANNEL_CLOSE_OK: MethodId = (20, 41);

#[derive(Default)]
pub(super) struct ClientDecoder {
    has_started: bool,
    /// The content of the publish that is arriving.
    content: Option<Content>,
    /// How much is still to come of a frame that belongs to no command, and whether it is left out.
    loose_frame: Option<(usize, bool)>,
    /// The broker closes a connection that is silent for about this long. Zero turns that off.
    pub heartbeat_timeout: Duration,
    pub virtual_host_hash: u64,
    /// The acknowledgement that was decoded last.
    pub last_ack: Option<Confirm>,
    /// The last command's targets are among these.
    pub items: FrameItems,
    pub rewritten: Option<Vec<u8>>,
}

impl ClientDecoder {
    #[inline]
    pub fn decode(
        &mut self,
        channels: &mut Channels,
        input: &[u8],
        is_capturing: bool,
    ) -> RequestFrame<ExpectedReply> {
        self.items.restart(is_capturing);
        if !self.has_started {
            return self.read_protocol_header(input);
        }
        if let Some(content) = &mut self.content {
            let (length, is_last) = content.advance(input);
            if is_last {
                self.content = None;
            } else if length == 0 {
                return RequestFrame::Incomplete;
            }
            self.items.add(ItemTag::Content, &input[..length]);
            return RequestFrame::Continuation { length, is_last };
        }
        let (bytes_left, is_discarded) = match (self.loose_frame.take(), Frame::parse(input)) {
            (Some(loose_frame), _) => loose_frame,
            (None, Frame::Incomplete) => return RequestFrame::Incomplete,
            (None, Frame::Malformed) => return RequestFrame::Undecodable(NOT_AMQP),
            (None, Frame::Method(frame)) => return self.read_method(channels, frame, input),
            (None, Frame::Other(header)) => (
                header.frame_bytes(),
                channels.get(header.channel).is_some_and(|channel| channel.discards_content),
            ),
        };
        let length = bytes_left.min(input.len());
        self.loose_frame = (length < bytes_left).then_some((bytes_left - length, is_discarded));
        self.rewritten = is_discarded.then(Vec::new);
        RequestFrame::Passthrough { length, expected: None }
    }

    fn read_protocol_header(&mut self, input: &[u8]) -> RequestFrame<ExpectedReply> {
        self.has_started = input.starts_with(PROTOCOL_HEADER);
        match input {
            _ if self.has_started => {
                RequestFrame::Passthrough { length: PROTOCOL_HEADER.len(), expected: None }
            }
            _ if PROTOCOL_HEADER.starts_with(input) => RequestFrame::Incomplete,
            [TLS_HANDSHAKE_RECORD, ..] => {
                RequestFrame::Undecodable("it uses TLS, and the proxy has no `tls` in the policy")
            }
            _ => RequestFrame::Undecodable(NOT_AMQP),
        }
    }

    #[inline]
    fn read_method(
        &mut self,
        channels: &mut Channels,
        frame: MethodFrame<'_>,
        input: &[u8],
    ) -> RequestFrame<ExpectedReply> {
        match frame.id {
            CONNECTION_TUNE_OK => {
                let seconds =
                    frame.arguments.last_chunk().map_or(0, |seconds| u16::from_be_bytes(*seconds));
                self.heartbeat_timeout = Duration::from_secs(seconds.into());
            }
            CONNECTION_OPEN => {
                self.virtual_host_hash =
                    LOGIN_KEY.hash_one(take_short_string(&mut &*frame.arguments))
            }
            CHANNEL_OPEN if frame.channel != 0 => channels.open(frame.channel),
            CHANNEL_CLOSE_OK => channels.close(frame.channel),
            _ => {}
        }
        let channel = channels.get_mut(frame.channel).filter(|channel| !channel.is_closing);
        let method = Method::find(frame.id).filter(|method| method.id != BASIC_DELIVER);
        let (Some(channel), Some(method)) = (channel, method) else {
            return RequestFrame::Passthrough { length: frame.length, expected: None };
        };
        channel.discards_content = false;
        let mut command = Command {
            // A channel that is not open cannot be closed with an error.
            can_fail: !matches!(method.id, CHANNEL_OPEN | CHANNEL_CLOSE),
            is_in_transaction: channel.is_transacted,
            may_join_transaction: true,
            is_response_needed: method.id == BASIC_GET,
            is_setup: method.is_setup,
            ..Command::named(CommandName::new(method.name.as_bytes()))
        };
        self.items.add(ItemTag::Command, method.name.as_bytes());
        self.items.add_number(ItemTag::Owner, channel.serial.into());
        let Some(kind) = self.read_arguments(channel, method, frame.arguments, &mut command) else {
            return RequestFrame::Undecodable(NOT_AMQP);
        };
        match kind {
            ReplyKind::None => command.flow = CommandFlow::OneWay,
            ReplyKind::Confirm(_) => {}
            _ => channel.unanswered_methods += 1,
        }
        let mut length = frame.length;
        if method.id == BASIC_PUBLISH {
            let mut content = Content::on(frame.channel);
            let (content_bytes, has_ended) = content.advance(&input[length..]);
            self.items.add(ItemTag::Content, &input[length..][..content_bytes]);
            self.content = (!has_ended).then_some(content);
            length += content_bytes;
        }
        let expected = ExpectedReply {
            channel: frame.channel,
            method: method.id,
            kind,
            is_captured: self.items.is_enabled(),
        };
        RequestFrame::Command { length, is_last: self.content.is_none(), command, expected }
    }

    /// Tracks what the method does to its channel, and returns what the broker responds with.
    #[inline]
    fn read_arguments(
        &mut self,
        channel: &mut Channel,
        method: &Method,
        arguments: &[u8],
        command: &mut Command,
    ) -> Option<ReplyKind> {
        // These have two reserved bytes, and then the name of a queue or an exchange.
        let has_target =
            matches!(method.id, (40 | 50, _) | BASIC_CONSUME | BASIC_PUBLISH | BASIC_GET);
        let arguments = if has_target { arguments.get(2..)? } else { arguments };
        let mut rest = arguments;
        let target = if has_target { take_short_string(&mut rest)? } else { &[] };
        self.items.add(ItemTag::Target, target);
        let has_reply = has_reply(method.reply, arguments)?;
        match method.id {
            BASIC_PUBLISH => {
                self.items.add(ItemTag::Text, take_short_string(&mut rest)?);
                let flags = if channel.is_transacted { item_flags::IS_TRANSACTED } else { 0 };
                self.items.add_number(ItemTag::Flags, flags);
                return Some(
                    channel
                        .confirms
                        .as_mut()
                        .map_or(ReplyKind::None, |confirms| ReplyKind::Confirm(confirms.add())),
                );
            }
            BASIC_ACK | BASIC_NACK | BASIC_REJECT => {
                self.read_acknowledgement(channel, method, arguments, command)?
            }
            BASIC_GET => {
                let needs_ack = rest.first()? & 1 == 0;
                return Some(ReplyKind::Subscribed(Subscription {
                    queue: target.into(),
                    needs_ack,
                }));
            }
            QUEUE_DECLARE => channel.uses_stream |= memmem::find(rest, STREAM_QUEUE_TYPE).is_some(),
            BASIC_CONSUME => {
                channel.uses_stream |= memmem::find(rest, STREAM_OFFSET).is_some();
                let tag = take_short_string(&mut rest)?;
                let subscription =
                    Subscription { queue: target.into(), needs_ack: rest.first()? & 2 == 0 };
                if has_reply {
                    return Some(ReplyKind::Subscribed(subscription));
                }
                channel.add_consumer(tag, subscription);
            }
            CONFIRM_SELECT => _ = channel.confirms.get_or_insert_default(),
            TX_SELECT => channel.is_transacted = true,
            _ => {}
        }
        Some(if has_reply { ReplyKind::Reply } else { ReplyKind::None })
    }

    #[inline]
    fn read_acknowledgement(
        &mut self,
        channel: &Channel,
        method: &Method,
        arguments: &[u8],
        command: &mut Command,
    ) -> Option<()> {
        let mut ack = Confirm::parse(arguments)?;
        // In a `basic.reject`, that bit asks for a requeue.
        ack.is_cumulative &= method.id != BASIC_REJECT;
        self.last_ack = Some(ack);
        let origin = channel.origin_of(ack.number);
        if let Some(origin) = origin {
            self.items.add(ItemTag::Target, &origin.subscription.queue);
        }
        self.items.add_number(ItemTag::Position, ack.number.cast_signed());
        self.items.add_number(
            ItemTag::Flags,
            if ack.is_cumulative { item_flags::IS_CUMULATIVE } else { 0 },
        );
        command.acknowledges = Some("BASIC.DELIVER");
        // Otherwise a fault with no `count` would send one message round for as long as it lives.
        command.can_redeliver = method.id == BASIC_ACK
            && !channel.uses_stream
            && origin.is_some_and(|origin| !origin.is_redelivered);
        Some(())
    }
}

#[inline]
fn has_reply(reply: Reply, mut arguments: &[u8]) -> Option<bool> {
    match reply {
        Reply::Always => Some(true),
        Reply::Never => Some(false),
        Reply::UnlessNoWait { names, bit } => {
            for _ in 0..names {
                take_short_string(&mut arguments)?;
            }
            Some(arguments.first()? >> bit & 1 == 0)
        }
    }
}
