//! Adds BSON values to a fingerprint.

use bson::RawBsonRef;
use bson::oid::ObjectId;

use crate::fingerprint::{FieldPath, FieldRole, FieldValue, FingerprintBuilder, MAX_DEPTH};
use crate::read::format::body::add_bytes;
use crate::read::format::text::add_text;

/// `is_generated` says whether the driver made an id for this attempt, as a server would a serial number.
pub(super) fn add_value(
    builder: &mut FingerprintBuilder,
    path: FieldPath,
    value: RawBsonRef<'_>,
    is_generated: &dyn Fn(ObjectId) -> bool,
) {
    match value {
        RawBsonRef::Document(document) if path.depth >= MAX_DEPTH => {
            builder.add(path, FieldValue::Bytes(document.as_bytes()))
        }
        RawBsonRef::Array(array) if path.depth >= MAX_DEPTH => {
            builder.add(path, FieldValue::Bytes(array.as_bytes()))
        }
        RawBsonRef::Document(document) => {
            for (name, member) in document.iter().map_while(Result::ok) {
                add_value(builder, path.child(name.as_str()), member, is_generated);
            }
        }
        RawBsonRef::Array(array) => {
            let path = FieldPath { depth: path.depth + 1, ..path };
            for (index, item) in array.into_iter().map_while(Result::ok).enumerate() {
                add_value(builder, path.item(index), item, is_generated);
            }
        }
        RawBsonRef::ObjectId(id) => {
            let role = if is_generated(id) { FieldRole::Volatile } else { FieldRole::RandomId };
            builder.add_as(path, FieldValue::Text(&id.to_hex()), role);
        }
        RawBsonRef::String(text) => add_text(builder, path, text),
        RawBsonRef::Int32(number) => builder.add(path, FieldValue::Integer(number.into())),
        RawBsonRef::Int64(number) => builder.add(path, FieldValue::Integer(number)),
        RawBsonRef::Double(number) => builder.add(path, FieldValue::from_float(number)),
        RawBsonRef::Decimal128(number) => add_text(builder, path, &number.to_string()),
        RawBsonRef::DateTime(time) => {
            builder.add(path, FieldValue::Integer(time.timestamp_millis()))
        }
        RawBsonRef::Boolean(flag) => builder.add_as(
            path,
            FieldValue::Text(if flag { "true" } else { "false" }),
            FieldRole::Plain,
        ),
        RawBsonRef::Binary(binary) => add_bytes(builder, path, binary.bytes),
        RawBsonRef::RegularExpression(expression) => {
            add_text(builder, path, expression.pattern.as_str())
        }
        _ => {}
    }
}
