//! Protocol Buffers without their schema, and the frames in which gRPC carries them.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::body::{MAX_DEPTH, add_body, add_text, as_text};
use super::compression::expand;
use crate::sketch::{Hint, Name, Sketcher, Value};

/// Real schemas stay below this, and random bytes seldom do.
const MAX_FIELD_NUMBER: u32 = 20_000;
const COMPRESSED: u8 = 1;

type Message<'a> = Vec<(u32, Value<'a>)>;

/// Says whether the bytes are a message. If not, it adds nothing.
pub(super) fn add(sketcher: &mut Sketcher, name: Name, bytes: &[u8]) -> bool {
    parse(bytes).map(|message| add_message(sketcher, name, &message)).is_some()
}

/// The messages of a gRPC, gRPC-Web or Connect stream.
pub(super) fn add_frames(
    sketcher: &mut Sketcher,
    name: Name,
    (content_type, coding): (&str, &str),
    mut body: &[u8],
) {
    let content_type = if content_type.contains("json") { "json" } else { "proto" };
    let mut index = 0;
    while let Some(([flags, length @ ..], rest)) = body.split_first_chunk::<5>() {
        let length = rest.len().min(u32::from_be_bytes(*length) as usize);
        let message;
        (message, body) = rest.split_at(length);
        // Any other flag marks trailers.
        if *flags <= COMPRESSED {
            let message = expand(if *flags == COMPRESSED { coding } else { "" }, message);
            add_body(sketcher, name.item(index), content_type, &message);
        }
        index += 1;
    }
}

fn parse(mut bytes: &[u8]) -> Option<Message<'_>> {
    let mut message = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let value = match wire_type {
            _ if number > MAX_FIELD_NUMBER => return None,
            WireType::Varint => Value::Integer(decode_varint(&mut bytes).ok()?.cast_signed()),
            WireType::SixtyFourBit => {
                let raw: [u8; 8] = bytes.split_off(..8)?.try_into().ok()?;
                let float = f64::from_le_bytes(raw);
                let is_float = (1e-9..1e19).contains(&float.abs());
                if is_float {
                    Value::from_float(float)
                } else {
                    Value::Integer(i64::from_le_bytes(raw))
                }
            }
            WireType::ThirtyTwoBit => {
                Value::Integer(u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?).into())
            }
            WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                Value::Bytes(bytes.split_off(..length)?)
            }
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        message.push((number, value));
    }
    Some(message)
}

fn add_message(sketcher: &mut Sketcher, name: Name, message: &Message<'_>) {
    let mut repeats = 0;
    for (index, (number, value)) in message.iter().enumerate() {
        let is_repeat = index > 0 && message[index - 1].0 == *number;
        repeats = if is_repeat { repeats + 1 } else { 0 };
        let field = Name { depth: name.depth + 1, ..name.item(*number as usize) };
        match value {
            Value::Bytes(bytes) => add_delimited(sketcher, field, repeats, bytes),
            _ => sketcher.add(field.item(repeats), *value),
        }
    }
}

/// A string, bytes or a nested message: only the schema says which.
fn add_delimited(sketcher: &mut Sketcher, field: Name, repeats: usize, bytes: &[u8]) {
    let name = field.item(repeats);
    // A message whose first field is a string starts with a line feed, and may otherwise be printable.
    let text = as_text(bytes);
    let may_be_message = field.depth < MAX_DEPTH && (text.is_none() || bytes.starts_with(b"\n"));
    let Some(message) = may_be_message.then(|| parse(bytes)).flatten() else {
        return match text {
            Some(text) => add_text(sketcher, name, text),
            None => sketcher.add(name, Value::Bytes(bytes)),
        };
    };
    match message[..] {
        // A google.protobuf.Timestamp.
        [(1, Value::Integer(seconds @ 1_000_000_000..4_000_000_000))] => {
            sketcher.add(name.hinting(Hint::Time), Value::Integer(seconds * 1_000_000_000));
        }
        [
            (1, Value::Integer(seconds @ 1_000_000_000..4_000_000_000)),
            (2, Value::Integer(nanos @ 0..1_000_000_000)),
        ] => {
            sketcher.add(name.hinting(Hint::Time), Value::Integer(seconds * 1_000_000_000 + nanos))
        }
        // The entries of a map come in any order, so each goes by its key.
        [(1, Value::Bytes(key)), (2, value)] if is_map_key(key) => {
            add_message(sketcher, field.child(as_text(key).unwrap_or_default()), &vec![(2, value)]);
        }
        _ => add_message(sketcher, name, &message),
    }
}

fn is_map_key(key: &[u8]) -> bool {
    !key.is_empty() && key.iter().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(byte))
}
