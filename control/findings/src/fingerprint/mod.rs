//! Reduces a message to a bounded list of hashed fields. Each field is hashed separately, so that
//! two requests can be seen to differ in a timestamp and in nothing else.

mod builder;
mod field;
mod hash;
mod meaning;
mod path;
mod role;
mod value;
mod vocabulary;

pub(crate) use builder::FingerprintBuilder;
pub(crate) use field::{Fingerprint, HashedField};
pub(crate) use hash::{HashKey, mix_hashes};
pub(crate) use meaning::FieldMeaning;
pub(crate) use path::{FieldPath, MAX_DEPTH, MessagePart};
pub(crate) use role::FieldRole;
pub(crate) use value::{FieldValue, has_digit, parse_time};
pub(crate) use vocabulary::NameHint;
