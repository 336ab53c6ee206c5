//! A message's hashed fields, and the ways of comparing two messages by them.

use super::hash::mix_hashes;
use super::meaning::FieldMeaning;
use super::role::FieldRole;

/// Further fields are folded into one field for each role.
pub(super) const MAX_FIELDS: usize = 64;

/// The fields of one message, sorted by their path hash. No path occurs twice.
#[derive(Clone, Debug, Default)]
pub(crate) struct Fingerprint(pub(super) Box<[HashedField]>);

#[derive(Clone, Copy, Debug)]
pub(crate) struct HashedField {
    /// A hash of the field's whole path. Its lowest byte is the hash of the field's noun.
    pub path_hash: u32,
    /// Equal values have the same hash under any path. Integers keep their differences, so that a
    /// counter can be recognised.
    pub value: u64,
    pub role: FieldRole,
    /// Whether a retry may lack the field, as it may a header or a statement of a transaction.
    pub is_optional: bool,
    pub meaning: FieldMeaning,
}

impl Fingerprint {
    pub fn fields(&self) -> &[HashedField] {
        &self.0
    }

    /// Whether some fields were folded together, because there were too many.
    pub fn has_overflow(&self) -> bool {
        self.0.len() > MAX_FIELDS
    }

    pub fn get(&self, path_hash: u32) -> Option<&HashedField> {
        let index = self.0.binary_search_by_key(&path_hash, |field| field.path_hash).ok()?;
        self.0.get(index)
    }

    pub fn contains_value(&self, value: u64) -> bool {
        self.0.iter().any(|field| field.value == value)
    }

    /// Whether a number in a response seems only to echo a number in this request.
    pub fn is_echoed_by(&self, number: &HashedField) -> bool {
        // An id in the URL's path has no noun.
        let is_parent = |sent: &HashedField| {
            sent.meaning == FieldMeaning::ParentId || (sent.meaning.is_id() && sent.noun() == 0)
        };
        let is_alike = |sent: &HashedField| {
            sent.noun() == number.noun() || (is_parent(sent) && number.meaning.is_id())
        };
        self.0.iter().any(|sent| sent.value == number.value && is_alike(sent))
    }

    /// One hash of all the fields that `is_included` accepts.
    pub fn digest(&self, is_included: impl Fn(&HashedField) -> bool) -> u64 {
        let included = self.0.iter().filter(|field| is_included(field));
        included.fold(0, |sum, field| sum.wrapping_add(field.digest()))
    }

    /// The fields that have the same value in both messages.
    pub fn shared<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = &'a HashedField> {
        let is_shared = |ours: &&HashedField| {
            other.get(ours.path_hash).is_some_and(|theirs| theirs.value == ours.value)
        };
        self.0.iter().filter(is_shared)
    }
}

impl HashedField {
    /// Whether the field seems to belong to the attempt instead of the operation.
    pub fn is_per_attempt(&self) -> bool {
        self.role <= FieldRole::Volatile
            || (self.role == FieldRole::PossibleIdempotencyKey && self.is_optional)
    }

    pub fn noun(&self) -> u8 {
        self.path_hash as u8
    }

    /// Whether the field is a number that is not known to be an id.
    pub fn is_non_id_number(&self) -> bool {
        self.role == FieldRole::Number && !self.meaning.is_id()
    }

    pub fn digest(&self) -> u64 {
        mix_hashes(self.path_hash.into(), self.value)
    }
}
