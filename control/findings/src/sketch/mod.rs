//! A message as a bounded list of fields. Each is hashed by itself, so that two requests can be
//! seen to differ in a timestamp and in nothing else.

mod name;
mod role;
mod value;

use std::hash::Hasher;

pub(crate) use name::{Hint, Meaning, Name, Place};
pub(crate) use role::Role;
use siphasher::sip::SipHasher13;
pub(crate) use value::{Value, has_digit, parse_time};

/// Later fields are folded into one for each role.
const MAX_FIELDS: usize = 64;

/// The fields are sorted by name, and no name comes twice.
#[derive(Clone, Debug, Default)]
pub(crate) struct Sketch(Box<[Field]>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct Field {
    /// A hash of its whole path, with its noun as the last byte.
    pub name: u32,
    /// The same for equal values under any name. Integers keep their distances, so that a counter
    /// can be recognised.
    pub value: u64,
    pub role: Role,
    /// A retry may well lack it, as with a header or a statement in a transaction.
    pub is_optional: bool,
    pub meaning: Meaning,
}

/// A run's secret.
#[derive(Clone, Copy)]
pub(crate) struct Key {
    hasher: SipHasher13,
    integer_offset: u64,
}

pub(crate) struct Sketcher {
    pub key: Key,
    /// Seconds since 1970 at which the message was sent.
    now: f64,
    fields: Vec<Field>,
}

impl Sketch {
    pub fn fields(&self) -> &[Field] {
        &self.0
    }

    pub fn get(&self, name: u32) -> Option<&Field> {
        let index = self.0.binary_search_by_key(&name, |field| field.name).ok()?;
        self.0.get(index)
    }

    pub fn holds(&self, value: u64) -> bool {
        self.0.iter().any(|field| field.value == value)
    }

    /// Whether a number in an answer seems only to repeat one in this request.
    pub fn is_echoed_by(&self, number: &Field) -> bool {
        // An id in the path has no noun.
        let is_parent = |sent: &Field| {
            sent.meaning == Meaning::ParentId || (sent.meaning.is_id() && sent.noun() == 0)
        };
        let is_alike = |sent: &Field| {
            sent.noun() == number.noun() || (is_parent(sent) && number.meaning.is_id())
        };
        self.0.iter().any(|sent| sent.value == number.value && is_alike(sent))
    }

    /// A hash of the fields that `counts` accepts.
    pub fn digest(&self, counts: impl Fn(&Field) -> bool) -> u64 {
        let counted = self.0.iter().filter(|field| counts(field));
        counted.fold(0, |sum, field| sum.wrapping_add(field.digest()))
    }

    /// The fields that have the same value in both.
    pub fn shared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a Field> {
        let is_shared = |ours: &&Field| other.get(ours.name).is_some_and(|f| f.value == ours.value);
        self.0.iter().filter(is_shared)
    }
}

impl Field {
    /// Whether it looks as if it belongs to the attempt, and not to the operation.
    pub fn is_stamp(&self) -> bool {
        self.role <= Role::Volatile || (self.role == Role::PossibleKey && self.is_optional)
    }

    pub fn noun(&self) -> u8 {
        self.name as u8
    }

    /// Whether it is a number that is not known to be an id.
    pub fn is_bare_number(&self) -> bool {
        self.role == Role::Number && !self.meaning.is_id()
    }

    pub fn digest(&self) -> u64 {
        mix(self.name.into(), self.value)
    }
}

/// Combines two numbers into one that is evenly spread, by SplitMix64's finaliser.
pub(crate) fn mix(first: u64, second: u64) -> u64 {
    let mut bits =
        first.wrapping_add(1).wrapping_mul(0x9e37_79b9_7f4a_7c15).rotate_left(23) ^ second;
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

impl Key {
    pub fn new(secret: &[u8; 16]) -> Self {
        let hasher = SipHasher13::new_with_key(secret);
        Self { hasher, integer_offset: hasher.finish() }
    }

    pub fn hash(&self, bytes: impl AsRef<[u8]>) -> u64 {
        self.hasher.hash(bytes.as_ref())
    }

    pub fn hash_value(&self, value: Value<'_>) -> u64 {
        match value {
            Value::Text(text) => self.hash(text),
            Value::Bytes(bytes) => self.hash(bytes),
            Value::Float(number) => self.hash(number.to_le_bytes()),
            Value::Integer(number) => self.integer_offset.wrapping_add_signed(number),
        }
    }
}

impl Sketcher {
    pub fn new(key: Key, now: f64) -> Self {
        Self { key, now, fields: Vec::with_capacity(16) }
    }

    pub fn add(&mut self, name: Name, value: Value<'_>) {
        match self.role_of(name, value) {
            Role::Volatile if role::is_instant(name, value, self.now) => {
                self.add_as(name.hinting(Hint::Instant), value, Role::Opaque);
            }
            role => self.add_as(name, value, role),
        }
    }

    pub fn role_of(&self, name: Name, value: Value<'_>) -> Role {
        role::classify(name, value, self.now)
    }

    pub fn add_as(&mut self, name: Name, value: Value<'_>, role: Role) {
        self.push(Field {
            name: (name.hash as u32) << 8 | u32::from(name.noun),
            value: self.key.hash_value(value),
            role,
            is_optional: matches!(name.place, Place::Header | Place::Statement),
            meaning: name.meaning(),
        });
    }

    pub fn push(&mut self, field: Field) {
        let Some(overflow) = self.fields.get_mut(MAX_FIELDS..) else {
            return self.fields.push(field);
        };
        match overflow.iter_mut().find(|folded| folded.role == field.role) {
            Some(folded) => folded.value = folded.value.wrapping_add(field.digest()),
            None => self.fields.push(Field {
                name: field.role as u32,
                value: field.digest(),
                meaning: Meaning::Unknown,
                ..field
            }),
        }
    }

    /// How many fields it has so far.
    pub fn mark(&self) -> usize {
        self.fields.len()
    }

    /// Takes the numbers that were added since `mark` to follow from a value that was read before.
    pub fn set_computed_since(&mut self, mark: usize) {
        for field in self.fields.iter_mut().skip(mark).filter(|field| field.is_bare_number()) {
            field.role = Role::Computed;
        }
    }

    pub fn clear(&mut self) {
        self.fields.clear();
    }

    /// Keeps of an answer only what could name something that the upstream made.
    pub fn finish_answer(mut self, request: &Sketch) -> Sketch {
        // A number may equal one in the request by chance, which only its twin in a retry can show.
        let is_echo = |field: &Field| field.role != Role::Number && request.holds(field.value);
        self.fields.retain(|field| field.role.may_name_result() && !is_echo(field));
        self.finish()
    }

    pub fn finish(mut self) -> Sketch {
        self.fields.sort_by_key(|field| field.name);
        self.fields.dedup_by(|later, kept| {
            let is_repeated = later.name == kept.name;
            if is_repeated {
                kept.value = mix(kept.value, later.value);
                kept.role = kept.role.max(later.role);
            }
            is_repeated
        });
        Sketch(self.fields.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sketch_is_bounded_and_still_sees_a_change_in_its_last_field() {
        let sketch = |last: i64| {
            let mut sketcher = Sketcher::new(Key::new(&[7; 16]), 0.0);
            for (index, number) in (0..10_000).chain([last]).enumerate() {
                sketcher.add(Name::root(Place::Body).item(index), Value::Integer(number));
            }
            sketcher.finish()
        };
        assert_eq!(sketch(1).fields().len(), MAX_FIELDS + 1);
        assert_eq!(sketch(1).digest(|_| true), sketch(1).digest(|_| true));
        assert_ne!(sketch(1).digest(|_| true), sketch(2).digest(|_| true));
    }
}
