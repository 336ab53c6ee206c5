//! Feeds a [`Value`] to derived `Deserialize` impls. This is where the spellings become lenient,
//! unknown keys are refused, and an error learns its key.

use std::{iter, slice};

use serde::de::value::{MapAccessDeserializer, MapDeserializer, StrDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, IntoDeserializer, MapAccess, SeqAccess,
    Visitor,
};

use super::error::KeyError;
use super::spelling::match_keyword;
use super::value::Value;

/// A field whose name starts with this reads its keys from the table of the struct that holds it.
pub(super) const FLATTEN_PREFIX: &str = "(flatten)";

pub fn deserialize<T: DeserializeOwned>(value: &Value) -> Result<T, KeyError> {
    T::deserialize(ValueDeserializer::new(value))
}

struct ValueDeserializer<'a> {
    value: &'a Value,
    /// Set for a flattened field, which adds its keys to those that the outer struct knows.
    outer_keys: Option<&'a mut Vec<&'static str>>,
}

impl<'a> ValueDeserializer<'a> {
    fn new(value: &'a Value) -> Self {
        Self { value, outer_keys: None }
    }
}

impl<'de> Deserializer<'de> for ValueDeserializer<'_> {
    type Error = KeyError;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        match self.value {
            Value::Text(text) => visitor.visit_str(text),
            Value::Integer(number) => visitor.visit_i128(*number),
            Value::Float(number) => visitor.visit_f64(*number),
            Value::Bool(flag) => visitor.visit_bool(*flag),
            Value::List(_) => self.deserialize_seq(visitor),
            Value::Table(_) => self.deserialize_map(visitor),
            Value::Unsupported => visitor.visit_unit(),
        }
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        if let Value::Bool(flag) = self.value {
            return visitor.visit_bool(*flag);
        }
        let words = [("true", true), ("false", false)];
        match self.value.text().and_then(|text| match_keyword(text, words)) {
            Ok(flag) => visitor.visit_bool(flag),
            Err(_) => Err(self.value.expected("true or false").into()),
        }
    }

    fn deserialize_string<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        visitor.visit_str(self.value.text()?)
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        visitor.visit_some(self)
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        let items = match self.value {
            Value::List(items) => items,
            single => slice::from_ref(single),
        };
        visitor.visit_seq(ListAccess { items: items.iter().enumerate() })
    }

    fn deserialize_map<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, KeyError> {
        let mut access = MapEntries { entries: self.value.entries()?.iter(), current: None };
        let result = visitor.visit_map(&mut access);
        // An error between two entries, such as a repeated header, is about the earlier one.
        match access.current {
            Some((key, _)) => result.map_err(|error| error.under(key)),
            None => result,
        }
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        _name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        let mut own_keys = Vec::new();
        visitor.visit_map(StructFields {
            table: self.value,
            fields,
            unvisited_fields: fields.iter(),
            entries: self.value.entries()?.iter(),
            must_refuse_unknown_keys: self.outer_keys.is_none(),
            known_keys: self.outer_keys.unwrap_or(&mut own_keys),
            current: None,
        })
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, KeyError> {
        // This enum's variant is chosen by the shape of the value, and all others by a word.
        if name == "TableOr" {
            let variant = if matches!(self.value, Value::Table(_)) { "Table" } else { "Other" };
            let tagged = MapDeserializer::new(iter::once((variant, self)));
            return visitor.visit_enum(MapAccessDeserializer::new(tagged));
        }
        let variant =
            match_keyword(self.value.text()?, variants.iter().map(|name| (*name, *name)))?;
        visitor.visit_enum(StrDeserializer::new(variant))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 i128 u8 u16 u32 u64 u128 f32 f64 char str bytes byte_buf unit unit_struct
        newtype_struct tuple tuple_struct identifier ignored_any
    }
}

impl IntoDeserializer<'_, KeyError> for ValueDeserializer<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct ListAccess<'a> {
    items: iter::Enumerate<slice::Iter<'a, Value>>,
}

impl<'de> SeqAccess<'de> for ListAccess<'_> {
    type Error = KeyError;

    fn next_element_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, KeyError> {
        let Some((index, item)) = self.items.next() else { return Ok(None) };
        let element = seed.deserialize(ValueDeserializer::new(item));
        element.map(Some).map_err(|error| error.under_index(index))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.items.len())
    }
}

/// Visits a table whose keys the user chooses.
struct MapEntries<'a> {
    entries: slice::Iter<'a, (String, Value)>,
    current: Option<&'a (String, Value)>,
}

impl<'de> MapAccess<'de> for MapEntries<'_> {
    type Error = KeyError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, KeyError> {
        self.current = self.entries.next();
        let Some((key, _)) = self.current else { return Ok(None) };
        seed.deserialize(StrDeserializer::new(key)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, KeyError> {
        let value = self.current.map_or(&Value::Unsupported, |(_, value)| value);
        seed.deserialize(ValueDeserializer::new(value))
    }

    fn size_hint(&self) -> Option<usize> {
        Some(self.entries.len())
    }
}

/// Visits a struct's flattened fields, then refuses unknown keys, and then visits its other fields.
/// In that order, a misspelt key is reported as unknown rather than as missing.
struct StructFields<'a> {
    table: &'a Value,
    fields: &'static [&'static str],
    unvisited_fields: slice::Iter<'static, &'static str>,
    entries: slice::Iter<'a, (String, Value)>,
    known_keys: &'a mut Vec<&'static str>,
    must_refuse_unknown_keys: bool,
    /// The entry whose value is next. It is `None` for a flattened field.
    current: Option<&'a (String, Value)>,
}

impl<'a> StructFields<'a> {
    fn next_field(&mut self) -> Result<Option<&'a str>, KeyError> {
        for field in &mut self.unvisited_fields {
            if field.starts_with(FLATTEN_PREFIX) {
                return Ok(Some(field));
            }
            self.known_keys.push(field);
        }
        if std::mem::take(&mut self.must_refuse_unknown_keys) {
            for (key, _) in self.entries.clone() {
                if !self.known_keys.contains(&key.as_str()) {
                    return Err(KeyError::unknown(key, self.known_keys));
                }
            }
        }
        self.current = self.entries.find(|(key, _)| {
            self.fields.contains(&key.as_str()) && !key.starts_with(FLATTEN_PREFIX)
        });
        Ok(self.current.map(|(key, _)| key.as_str()))
    }
}

impl<'de> MapAccess<'de> for StructFields<'_> {
    type Error = KeyError;

    fn next_key_seed<S: DeserializeSeed<'de>>(
        &mut self,
        seed: S,
    ) -> Result<Option<S::Value>, KeyError> {
        let Some(field) = self.next_field()? else { return Ok(None) };
        seed.deserialize(StrDeserializer::new(field)).map(Some)
    }

    fn next_value_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Result<S::Value, KeyError> {
        let Some((key, value)) = self.current else {
            let outer_keys = Some(&mut *self.known_keys);
            return seed.deserialize(ValueDeserializer { value: self.table, outer_keys });
        };
        seed.deserialize(ValueDeserializer::new(value)).map_err(|error| error.under(key))
    }
}
