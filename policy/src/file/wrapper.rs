//! Newtypes that give a key its spellings, its limits and its JSON Schema.

use std::ops::RangeInclusive;

use schemars::{Schema, json_schema};

/// A newtype that exists only to check a value as it is read.
pub trait ValidatingNewtype {
    type Inner;

    fn into_inner(self) -> Self::Inner;
}

/// Unwraps the value of an optional key.
pub trait OptionalWrapper<T> {
    fn inner(self) -> Option<T>;
    fn inner_or(self, default: T) -> T;
}

impl<W: ValidatingNewtype> OptionalWrapper<W::Inner> for Option<W> {
    fn inner(self) -> Option<W::Inner> {
        self.map(W::into_inner)
    }

    fn inner_or(self, default: W::Inner) -> W::Inner {
        self.map_or(default, W::into_inner)
    }
}

pub(crate) fn text_schema() -> Schema {
    json_schema!({ "type": "string" })
}

pub(crate) fn number_schema(range: RangeInclusive<f64>) -> Schema {
    json_schema!({ "type": "number", "minimum": range.start(), "maximum": range.end() })
}

/// Implements `Deserialize` and `JsonSchema` for a type, given its schema and a function from a
/// `&Value` to a `Result<Self, String>`.
macro_rules! impl_file_value {
    ($type:ty, $schema:expr, $parse:expr) => {
        impl<'de> serde::Deserialize<'de> for $type {
            fn deserialize<D: serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                let parse: fn(&$crate::file::Value) -> Result<Self, String> = $parse;
                parse(&serde::Deserialize::deserialize(input)?).map_err(serde::de::Error::custom)
            }
        }

        impl schemars::JsonSchema for $type {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                $schema
            }
        }
    };
}

/// Defines a [`ValidatingNewtype`], given its schema and a function from a `&Value` to its inner value.
macro_rules! wrapper {
    ($(#[$attribute:meta])* $visibility:vis struct $name:ident($inner:ty), $schema:expr, $parse:expr) => {
        $(#[$attribute])*
        $visibility struct $name(pub $inner);

        impl $crate::file::ValidatingNewtype for $name {
            type Inner = $inner;

            fn into_inner(self) -> $inner {
                self.0
            }
        }

        $crate::file::impl_file_value!($name, $schema, |value| {
            let parse: fn(&$crate::file::Value) -> Result<$inner, String> = $parse;
            parse(value).map($name)
        });
    };
}

pub(crate) use {impl_file_value, wrapper};
