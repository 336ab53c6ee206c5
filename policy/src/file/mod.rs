//! Reads users' TOML and JSON files through serde, with lenient spellings and helpful errors.
//!
//! Each table of a file is a `Raw…` struct that derives `Deserialize`. A field is a key, its doc
//! comment is the key's description in the JSON Schema, and its type (such as [`Seconds`] or
//! [`List`]) checks the value. A `validate` method then checks the keys against each other and
//! returns the type that the rest of the program uses. [`ParsedFile::read`] runs both steps and
//! adds the line to any error.
//!
//! Keys that several tables share are a struct of their own, in a field that is marked
//! `#[serde(rename = "(flatten) some name")]`. Serde's own `flatten` cannot be used, because it
//! hides the names of the keys, which the advice for a misspelt key needs.

mod canonical;
mod collections;
mod deserializer;
mod durations;
mod error;
mod headers;
mod keys;
mod parsed;
mod scalars;
mod spelling;
mod text;
mod value;
mod wrapper;

pub(crate) use canonical::to_canonical_json;
pub use collections::{List, Map, TableOr, sorted_set};
pub use deserializer::deserialize;
pub(crate) use durations::parse_milliseconds;
pub use durations::{FractionalMillis, Millis, PositiveMillis, PositiveSeconds, Seconds};
pub use error::{KeyError, Problem, UnderKey};
pub use headers::{FramedHeaders, HeaderName, HeaderTable, HeaderValue, header_value};
pub use keys::{GivenKeys, key_names};
pub use parsed::ParsedFile;
pub use scalars::{
    AddressRange, FilePath, HttpMethod, Integer, ListenAddress, MatchedPath, Name, RATES, Rate,
    RateOrZero, RequestTarget,
};
pub(crate) use scalars::{parse_name, parse_share};
pub(crate) use spelling::match_keyword;
pub use spelling::nearest;
pub use text::MAX_FILE_BYTES;
pub use value::Value;
pub(crate) use value::ValueVisitor;
pub use wrapper::{OptionalWrapper, ValidatingNewtype};
pub(crate) use wrapper::{impl_file_value, number_schema, text_schema, wrapper};
