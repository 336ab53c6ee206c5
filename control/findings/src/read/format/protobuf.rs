//! Adds Protocol Buffers to a fingerprint without knowing their schema.

use prost::encoding::{WireType, decode_key, decode_varint};

use super::text::{add_text, as_text};
use crate::fingerprint::{FieldPath, FieldValue, FingerprintBuilder, MAX_DEPTH, NameHint};

/// Real schemas keep their field numbers below this, whereas random bytes seldom do.
const MAX_FIELD_NUMBER: u32 = 20_000;

type Message<'a> = Vec<(u32, FieldValue<'a>)>;

/// Returns whether the bytes are a message. If they are not, nothing is added.
pub(super) fn try_add_fields(
    builder: &mut FingerprintBuilder,
    path: FieldPath,
    bytes: &[u8],
) -> bool {
    let Some(message) = parse(bytes) else { return false };
    add_message(builder, path, &message);
    true
}

fn parse(mut bytes: &[u8]) -> Option<Message<'_>> {
    let mut message = Vec::new();
    while !bytes.is_empty() {
        let (number, wire_type) = decode_key(&mut bytes).ok()?;
        let value = match wire_type {
            _ if number > MAX_FIELD_NUMBER => return None,
            WireType::Varint => FieldValue::Integer(decode_varint(&mut bytes).ok()?.cast_signed()),
            WireType::SixtyFourBit => {
                let raw: [u8; 8] = bytes.split_off(..8)?.try_into().ok()?;
                let float = f64::from_le_bytes(raw);
                let is_float = (1e-9..1e19).contains(&float.abs());
                if is_float {
                    FieldValue::from_float(float)
                } else {
                    FieldValue::Integer(i64::from_le_bytes(raw))
                }
            }
            WireType::ThirtyTwoBit => FieldValue::Integer(
                u32::from_le_bytes(bytes.split_off(..4)?.try_into().ok()?).into(),
            ),
            WireType::LengthDelimited => {
                let length = usize::try_from(decode_varint(&mut bytes).ok()?).ok()?;
                FieldValue::Bytes(bytes.split_off(..length)?)
            }
            WireType::StartGroup | WireType::EndGroup => return None,
        };
        message.push((number, value));
    }
    Some(message)
}

fn add_message(builder: &mut FingerprintBuilder, path: FieldPath, message: &Message<'_>) {
    let mut repeats = 0;
    for (index, (number, value)) in message.iter().enumerate() {
        let is_repeat = index > 0 && message[index - 1].0 == *number;
        repeats = if is_repeat { repeats + 1 } else { 0 };
        let field = FieldPath { depth: path.depth + 1, ..path.item(*number as usize) };
        match value {
            FieldValue::Bytes(bytes) => add_delimited(builder, field, repeats, bytes),
            _ => builder.add(field.item(repeats), *value),
        }
    }
}

/// Adds a string, bytes or a nested message. Only the schema says which it is, so this guesses.
fn add_delimited(builder: &mut FingerprintBuilder, field: FieldPath, repeats: usize, bytes: &[u8]) {
    let path = field.item(repeats);
    // A message whose first field is a string starts with a line feed, and may otherwise be printable.
    let text = as_text(bytes);
    let may_be_message = field.depth < MAX_DEPTH && (text.is_none() || bytes.starts_with(b"\n"));
    let Some(message) = may_be_message.then(|| parse(bytes)).flatten() else {
        return match text {
            Some(text) => add_text(builder, path, text),
            None => builder.add(path, FieldValue::Bytes(bytes)),
        };
    };
    match message[..] {
        // This shape is a `google.protobuf.Timestamp`.
        [(1, FieldValue::Integer(seconds @ 1_000_000_000..4_000_000_000))] => {
            builder
                .add(path.with_hint(NameHint::Time), FieldValue::Integer(seconds * 1_000_000_000));
        }
        [
            (1, FieldValue::Integer(seconds @ 1_000_000_000..4_000_000_000)),
            (2, FieldValue::Integer(nanos @ 0..1_000_000_000)),
        ] => builder.add(
            path.with_hint(NameHint::Time),
            FieldValue::Integer(seconds * 1_000_000_000 + nanos),
        ),
        // The entries of a map come in any order, so each is identified by its key.
        [(1, FieldValue::Bytes(key)), (2, value)] if is_map_key(key) => {
            add_message(builder, field.child(as_text(key).unwrap_or_default()), &vec![(2, value)]);
        }
        _ => add_message(builder, path, &message),
    }
}

fn is_map_key(key: &[u8]) -> bool {
    !key.is_empty() && key.iter().all(|byte| byte.is_ascii_alphabetic() || b"_-.".contains(byte))
}
