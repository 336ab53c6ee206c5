//! The types of keys that hold a list, a table of the user's own keys, or either a table or a value.

use std::borrow::Cow;
use std::fmt;
use std::marker::PhantomData;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::de::{Error, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::error::KeyError;
use super::value::serialize_entries;
use super::wrapper::ValidatingNewtype;

/// A list of at most `MAX` items. A single value reads as a list of one.
#[derive(Serialize)]
pub struct List<T, const MAX: usize>(pub Vec<T>);

/// A table whose keys the user chooses, in the file's order.
pub struct Map<T>(pub Vec<(String, T)>);

/// A key that takes either a table or a plain value. The deserializer knows this enum by its name.
#[derive(Deserialize)]
pub enum TableOr<T, O> {
    Table(T),
    Other(O),
}

/// Sorts and removes repeats, for a list whose order and repeats mean nothing.
pub fn sorted_set<T: Ord>(mut items: Vec<T>) -> Vec<T> {
    items.sort();
    items.dedup();
    items
}

impl<T, const MAX: usize> List<T, MAX> {
    /// Validates each item. An error gets the item's position, so that its line can be found.
    pub fn validate_each<U>(
        self,
        mut validate: impl FnMut(T) -> Result<U, KeyError>,
    ) -> Result<Vec<U>, KeyError> {
        let mut validated = Vec::new();
        for (index, item) in self.0.into_iter().enumerate() {
            validated.push(validate(item).map_err(|error| error.under_index(index))?);
        }
        Ok(validated)
    }
}

impl<T: ValidatingNewtype, const MAX: usize> ValidatingNewtype for List<T, MAX> {
    type Inner = Vec<T::Inner>;

    fn into_inner(self) -> Self::Inner {
        self.0.into_iter().map(T::into_inner).collect()
    }
}

impl<T, const MAX: usize> Default for List<T, MAX> {
    fn default() -> Self {
        Self(Vec::new())
    }
}

impl<T, const MAX: usize> FromIterator<T> for List<T, MAX> {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Self {
        Self(items.into_iter().collect())
    }
}

impl<'de, T: Deserialize<'de>, const MAX: usize> Deserialize<'de> for List<T, MAX> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_seq(ListVisitor(PhantomData))
    }
}

struct ListVisitor<T, const MAX: usize>(PhantomData<T>);

impl<'de, T: Deserialize<'de>, const MAX: usize> Visitor<'de> for ListVisitor<T, MAX> {
    type Value = List<T, MAX>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Self::Value, A::Error> {
        let length = list.size_hint().unwrap_or(0);
        if length > MAX {
            return Err(A::Error::custom(format!("{length} entries; the limit is {MAX}")));
        }
        let mut items = Vec::new();
        while let Some(item) = list.next_element()? {
            items.push(item);
        }
        Ok(List(items))
    }
}

impl<T: JsonSchema, const MAX: usize> JsonSchema for List<T, MAX> {
    fn schema_name() -> Cow<'static, str> {
        format!("List of {MAX} {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let item = generator.subschema_for::<T>();
        json_schema!({ "anyOf": [{ "type": "array", "items": item, "maxItems": MAX }, item] })
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Map<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(MapVisitor(PhantomData))
    }
}

struct MapVisitor<T>(PhantomData<T>);

impl<'de, T: Deserialize<'de>> Visitor<'de> for MapVisitor<T> {
    type Value = Map<T>;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a table")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut table: A) -> Result<Map<T>, A::Error> {
        let mut entries = Vec::new();
        while let Some(entry) = table.next_entry()? {
            entries.push(entry);
        }
        Ok(Map(entries))
    }
}

impl<T: Serialize> Serialize for Map<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serialize_entries(&self.0, serializer)
    }
}

impl<T: JsonSchema> JsonSchema for Map<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Map of {}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "type": "object", "additionalProperties": generator.subschema_for::<T>() })
    }
}

impl<T: Serialize, O: Serialize> Serialize for TableOr<T, O> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Table(table) => table.serialize(serializer),
            Self::Other(value) => value.serialize(serializer),
        }
    }
}

impl<T: JsonSchema, O: JsonSchema> JsonSchema for TableOr<T, O> {
    fn schema_name() -> Cow<'static, str> {
        format!("{} or {}", T::schema_name(), O::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [generator.subschema_for::<T>(), generator.subschema_for::<O>()] })
    }
}
