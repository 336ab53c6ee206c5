//! Builds a message's fingerprint field by field.

use super::field::{Fingerprint, HashedField, MAX_FIELDS};
use super::hash::{HashKey, mix_hashes};
use super::meaning::FieldMeaning;
use super::path::{FieldPath, MessagePart};
use super::role::{self, FieldRole};
use super::value::FieldValue;
use super::vocabulary::NameHint;

pub(crate) struct FingerprintBuilder {
    pub key: HashKey,
    now: f64,
    fields: Vec<HashedField>,
}

impl FingerprintBuilder {
    pub fn new(key: HashKey, now: f64) -> Self {
        Self { key, now, fields: Vec::with_capacity(16) }
    }

    /// When the message was sent, in seconds since 1970.
    pub fn now(&self) -> f64 {
        self.now
    }

    pub fn add(&mut self, path: FieldPath, value: FieldValue<'_>) {
        match self.role_of(path, value) {
            FieldRole::Volatile if role::is_precise_recent_time(path, value, self.now) => {
                self.add_as(path.with_hint(NameHint::PreciseTime), value, FieldRole::Opaque);
            }
            role => self.add_as(path, value, role),
        }
    }

    pub fn role_of(&self, path: FieldPath, value: FieldValue<'_>) -> FieldRole {
        role::classify(path, value, self.now)
    }

    pub fn add_as(&mut self, path: FieldPath, value: FieldValue<'_>, role: FieldRole) {
        self.push(HashedField {
            path_hash: (path.hash as u32) << 8 | u32::from(path.noun),
            value: self.key.hash_value(value),
            role,
            is_optional: matches!(path.part, MessagePart::Header | MessagePart::Statement),
            meaning: path.meaning(),
        });
    }

    pub fn push(&mut self, field: HashedField) {
        let Some(overflow) = self.fields.get_mut(MAX_FIELDS..) else {
            return self.fields.push(field);
        };
        match overflow.iter_mut().find(|folded| folded.role == field.role) {
            Some(folded) => folded.value = folded.value.wrapping_add(field.digest()),
            None => self.fields.push(HashedField {
                path_hash: field.role as u32,
                value: field.digest(),
                meaning: FieldMeaning::Unknown,
                ..field
            }),
        }
    }

    pub fn field_count(&self) -> usize {
        self.fields.len()
    }

    /// Marks the numbers from position `first` on as computed from a value that was read earlier.
    pub fn mark_computed_from(&mut self, first: usize) {
        for field in self.fields.iter_mut().skip(first).filter(|field| field.is_non_id_number()) {
            field.role = FieldRole::Computed;
        }
    }

    pub fn clear(&mut self) {
        self.fields.clear();
    }

    /// Keeps only the fields of a response that could name something which the upstream created.
    pub fn finish_response(mut self, request: &Fingerprint) -> Fingerprint {
        // A number may equal one in the request by chance. Only the retry's response can show that,
        // so it is kept.
        let is_echo = |field: &HashedField| {
            field.role != FieldRole::Number && request.contains_value(field.value)
        };
        self.fields.retain(|field| field.role.may_name_result() && !is_echo(field));
        self.finish()
    }

    pub fn finish(mut self) -> Fingerprint {
        self.fields.sort_by_key(|field| field.path_hash);
        self.fields.dedup_by(|later, kept| {
            let is_repeated = later.path_hash == kept.path_hash;
            if is_repeated {
                kept.value = mix_hashes(kept.value, later.value);
                kept.role = kept.role.max(later.role);
            }
            is_repeated
        });
        Fingerprint(self.fields.into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_sketch_is_bounded_and_still_sees_a_change_in_its_last_field() {
        let fingerprint = |last: i64| {
            let mut builder = FingerprintBuilder::new(HashKey::new(&[7; 16]), 0.0);
            for (index, number) in (0..10_000).chain([last]).enumerate() {
                builder.add(
                    FieldPath::root(MessagePart::Body).item(index),
                    FieldValue::Integer(number),
                );
            }
            builder.finish()
        };
        assert_eq!(fingerprint(1).fields().len(), MAX_FIELDS + 1);
        assert_eq!(fingerprint(1).digest(|_| true), fingerprint(1).digest(|_| true));
        assert_ne!(fingerprint(1).digest(|_| true), fingerprint(2).digest(|_| true));
    }
}
