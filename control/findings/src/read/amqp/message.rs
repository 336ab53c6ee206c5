//! Adds an AMQP message's properties and body to a fingerprint.

use brownout_policy::wire::amqp::{
    BODY_FRAME, FRAME_HEADER_BYTES, FrameHeader, HEADER_FRAME, take_short_string,
};
use bytes::Buf;

use crate::fingerprint::{
    FieldPath, FieldRole, FieldValue, FingerprintBuilder, MessagePart, NameHint,
};
use crate::read::format::body::{add_body, add_bytes};
use crate::read::format::compression::decompress;
use crate::read::format::text::as_text;

#[derive(Clone, Copy)]
enum Property {
    ContentType,
    ContentEncoding,
    Headers,
    /// A number of this many bytes, which says nothing of what the message is.
    Number(usize),
    /// A short string, with what its value suggests.
    Text(NameHint),
}

/// In the order of their flags, from the highest bit. Delivery mode and priority follow the headers.
/// Then come the correlation id, the reply queue, the expiry, the message id, the time and the type.
const PROPERTIES: [Property; 11] = [
    Property::ContentType,
    Property::ContentEncoding,
    Property::Headers,
    Property::Number(1),
    Property::Number(1),
    Property::Text(NameHint::Id),
    Property::Text(NameHint::PerAttempt),
    Property::Text(NameHint::PerAttempt),
    Property::Text(NameHint::Id),
    Property::Number(8),
    Property::Text(NameHint::Other),
];

#[derive(Default)]
struct BodyFormat<'a> {
    content_type: &'a str,
    encoding: &'a str,
}

/// `frames` are the header frame and the body frames, as far as they were copied. Returns whether
/// they hold the whole body.
pub(super) fn add_message(builder: &mut FingerprintBuilder, mut frames: &[u8]) -> bool {
    let (mut format, mut body, mut body_bytes) = (BodyFormat::default(), Vec::new(), None);
    while let Some(header) = FrameHeader::parse(frames) {
        let mut payload = &frames
            [FRAME_HEADER_BYTES..frames.len().min(FRAME_HEADER_BYTES + header.payload_bytes)];
        frames = frames.get(header.frame_bytes()..).unwrap_or_default();
        if header.kind == BODY_FRAME {
            body.extend(payload);
        } else if header.kind == HEADER_FRAME && payload.split_off(..4).is_some() {
            body_bytes = payload.try_get_u64().ok();
            add_properties(builder, payload, &mut format);
        }
    }
    let is_whole = body_bytes == Some(body.len() as u64);
    add_body(
        builder,
        FieldPath::root(MessagePart::Body),
        format.content_type,
        &decompress(format.encoding, &body),
    );
    is_whole
}

fn add_properties<'a>(
    builder: &mut FingerprintBuilder,
    mut bytes: &'a [u8],
    format: &mut BodyFormat<'a>,
) -> Option<()> {
    let (flags, root) = (bytes.try_get_u16().ok()?, FieldPath::root(MessagePart::Header));
    for (index, property) in
        PROPERTIES.into_iter().enumerate().filter(|(index, _)| flags << index & 0x8000 != 0)
    {
        match property {
            Property::ContentType => format.content_type = as_text(take_short_string(&mut bytes)?)?,
            Property::ContentEncoding => format.encoding = as_text(take_short_string(&mut bytes)?)?,
            Property::Headers => _ = add_headers(builder, root, take_long_string(&mut bytes)?),
            Property::Number(width) => _ = bytes.split_off(..width)?,
            Property::Text(hint) => {
                add_bytes(builder, root.item(index).with_hint(hint), take_short_string(&mut bytes)?)
            }
        }
    }
    Some(())
}

fn add_headers(builder: &mut FingerprintBuilder, root: FieldPath, mut table: &[u8]) -> Option<()> {
    while !table.is_empty() {
        let (name, kind) = (as_text(take_short_string(&mut table)?)?, table.try_get_u8().ok()?);
        let value = match kind {
            b'V' => &[],
            b't' | b'b' | b'B' => table.split_off(..1)?,
            b's' | b'u' | b'U' => table.split_off(..2)?,
            b'I' | b'i' | b'f' => table.split_off(..4)?,
            b'D' => table.split_off(..5)?,
            b'l' | b'L' | b'd' | b'T' => table.split_off(..8)?,
            _ => take_long_string(&mut table)?,
        };
        match kind {
            // The broker adds these as it delivers, and counts the deliveries in some.
            _ if matches!(name, "x-delivery-count" | "x-acquired-count" | "x-death") => {}
            b'S' | b'x' => add_bytes(builder, root.child(name), value),
            b'b' | b'B' | b's' | b'u' | b'U' | b'I' | b'i' | b'l' | b'L' | b'T' => {
                let number = value.iter().fold(0, |number, byte| number << 8 | i64::from(*byte));
                builder.add(root.child(name), FieldValue::Integer(number));
            }
            _ => builder.add_as(root.child(name), FieldValue::Bytes(value), FieldRole::Opaque),
        }
    }
    Some(())
}

fn take_long_string<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = bytes.try_get_u32().ok()?;
    bytes.split_off(..length as usize)
}
