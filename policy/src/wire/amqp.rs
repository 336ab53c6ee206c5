//! The frames of AMQP 0-9-1, and the methods that a scenario can name.

use bytes::Buf;

use super::refuse_unknown;

pub const FRAME_HEADER_BYTES: usize = 7;
pub const METHOD_FRAME: u8 = 1;
pub const HEADER_FRAME: u8 = 2;
pub const BODY_FRAME: u8 = 3;
pub const HEARTBEAT_FRAME: u8 = 8;

/// A method's class and its index within that class.
pub type MethodId = (u16, u16);

pub const CHANNEL_OPEN: MethodId = (20, 10);
pub const CHANNEL_CLOSE: MethodId = (20, 40);
pub const QUEUE_DECLARE: MethodId = (50, 10);
pub const BASIC_CONSUME: MethodId = (60, 20);
pub const BASIC_CANCEL: MethodId = (60, 30);
pub const BASIC_PUBLISH: MethodId = (60, 40);
pub const BASIC_DELIVER: MethodId = (60, 60);
pub const BASIC_GET: MethodId = (60, 70);
pub const BASIC_ACK: MethodId = (60, 80);
pub const BASIC_REJECT: MethodId = (60, 90);
pub const BASIC_NACK: MethodId = (60, 120);
pub const CONFIRM_SELECT: MethodId = (85, 10);
pub const TX_SELECT: MethodId = (90, 10);
pub const TX_COMMIT: MethodId = (90, 20);
pub const TX_ROLLBACK: MethodId = (90, 30);

/// The methods on a channel that are not replies.
const METHODS: [Method; 27] = [
    Method::on_data(BASIC_PUBLISH, "basic.publish", Reply::Never),
    Method::on_data(BASIC_DELIVER, "basic.deliver", Reply::Never),
    Method::on_data(BASIC_ACK, "basic.ack", Reply::Never),
    Method::on_data(BASIC_NACK, "basic.nack", Reply::Never),
    Method::on_data(BASIC_REJECT, "basic.reject", Reply::Never),
    Method::on_data(BASIC_GET, "basic.get", Reply::Always),
    Method::on_data(TX_COMMIT, "tx.commit", Reply::Always),
    Method::on_data((50, 30), "queue.purge", Reply::UnlessNoWait { names: 1, bit: 0 }),
    Method::setup(CHANNEL_OPEN, "channel.open", Reply::Always),
    Method::setup((20, 20), "channel.flow", Reply::Always),
    Method::setup(CHANNEL_CLOSE, "channel.close", Reply::Always),
    Method::setup((40, 10), "exchange.declare", Reply::UnlessNoWait { names: 2, bit: 4 }),
    Method::setup((40, 20), "exchange.delete", Reply::UnlessNoWait { names: 1, bit: 1 }),
    Method::setup((40, 30), "exchange.bind", Reply::UnlessNoWait { names: 3, bit: 0 }),
    Method::setup((40, 40), "exchange.unbind", Reply::UnlessNoWait { names: 3, bit: 0 }),
    Method::setup(QUEUE_DECLARE, "queue.declare", Reply::UnlessNoWait { names: 1, bit: 4 }),
    Method::setup((50, 20), "queue.bind", Reply::UnlessNoWait { names: 3, bit: 0 }),
    Method::setup((50, 40), "queue.delete", Reply::UnlessNoWait { names: 1, bit: 2 }),
    Method::setup((50, 50), "queue.unbind", Reply::Always),
    Method::setup((60, 10), "basic.qos", Reply::Always),
    Method::setup(BASIC_CONSUME, "basic.consume", Reply::UnlessNoWait { names: 2, bit: 3 }),
    Method::setup(BASIC_CANCEL, "basic.cancel", Reply::UnlessNoWait { names: 1, bit: 0 }),
    Method::setup((60, 100), "basic.recover-async", Reply::Never),
    Method::setup((60, 110), "basic.recover", Reply::Always),
    Method::setup(CONFIRM_SELECT, "confirm.select", Reply::UnlessNoWait { names: 0, bit: 0 }),
    Method::setup(TX_SELECT, "tx.select", Reply::Always),
    Method::setup(TX_ROLLBACK, "tx.rollback", Reply::Always),
];

const REPLY_CODES: [ReplyCode; 8] = [
    ReplyCode { number: 320, name: "CONNECTION_FORCED", closes_connection: true },
    ReplyCode { number: 403, name: "ACCESS_REFUSED", closes_connection: false },
    ReplyCode { number: 404, name: "NOT_FOUND", closes_connection: false },
    ReplyCode { number: 405, name: "RESOURCE_LOCKED", closes_connection: false },
    ReplyCode { number: 406, name: "PRECONDITION_FAILED", closes_connection: false },
    ReplyCode { number: 506, name: "RESOURCE_ERROR", closes_connection: true },
    ReplyCode { number: 530, name: "NOT_ALLOWED", closes_connection: true },
    ReplyCode { number: 541, name: "INTERNAL_ERROR", closes_connection: true },
];

#[derive(Clone, Copy)]
pub struct FrameHeader {
    pub kind: u8,
    pub channel: u16,
    pub payload_bytes: usize,
}

pub struct Method {
    pub id: MethodId,
    pub name: &'static str,
    pub reply: Reply,
    /// It prepares a channel or the broker's topology, and carries no message.
    pub is_setup: bool,
}

/// Whether the broker replies to a method.
#[derive(Clone, Copy)]
pub enum Reply {
    Always,
    Never,
    /// The `no-wait` flag is this bit of the byte that follows so many short strings.
    UnlessNoWait {
        names: usize,
        bit: u8,
    },
}

/// Why a broker closes a channel or a connection.
pub struct ReplyCode {
    pub number: u16,
    pub name: &'static str,
    pub closes_connection: bool,
}

impl FrameHeader {
    #[inline]
    pub fn parse(input: &[u8]) -> Option<Self> {
        let [kind, high, low, size @ ..] = *input.first_chunk::<FRAME_HEADER_BYTES>()?;
        let channel = u16::from_be_bytes([high, low]);
        Some(Self { kind, channel, payload_bytes: u32::from_be_bytes(size) as usize })
    }

    /// The whole frame's length, with its header and its end marker.
    #[inline]
    pub fn frame_bytes(self) -> usize {
        FRAME_HEADER_BYTES + self.payload_bytes + 1
    }
}

impl Method {
    #[inline]
    pub fn find(id: MethodId) -> Option<&'static Self> {
        METHODS.iter().find(|method| method.id == id)
    }

    const fn on_data(id: MethodId, name: &'static str, reply: Reply) -> Self {
        Self { id, name, reply, is_setup: false }
    }

    const fn setup(id: MethodId, name: &'static str, reply: Reply) -> Self {
        Self { id, name, reply, is_setup: true }
    }
}

impl ReplyCode {
    /// Finds a code by its number or its name.
    pub fn find(code: &str) -> Option<&'static Self> {
        REPLY_CODES.iter().find(|known| known.name == code || code.parse() == Ok(known.number))
    }
}

#[inline]
pub fn take_short_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u8().ok()?;
    bytes.split_off(..usize::from(length))
}

pub(crate) fn check_method(command: &str) -> Result<(), String> {
    let names = METHODS.iter().map(|method| method.name);
    if names.clone().any(|name| name.eq_ignore_ascii_case(command)) {
        return Ok(());
    }
    Err(refuse_unknown("a method on an AMQP channel", command, names))
}

pub(crate) fn check_error_code(code: &str) -> Result<(), String> {
    if ReplyCode::find(code).is_some() {
        return Ok(());
    }
    let known = REPLY_CODES.map(|known| format!("{} ({})", known.number, known.name));
    Err(format!("{code} is not an AMQP error that can be injected; those are {}", known.join(", ")))
}
