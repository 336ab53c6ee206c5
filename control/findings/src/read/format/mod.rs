//! Splits the formats that protocols carry, such as JSON, XML and Protocol Buffers, into fields.

pub(super) mod body;
pub(super) mod compression;
pub(super) mod document;
pub(super) mod headers;
mod multipart;
mod protobuf;
pub(super) mod text;
pub(super) mod xml;
