//! Classifies how a later request differs from an earlier one, and whether a retry could differ in
//! that way.

use crate::call::Call;
use crate::fingerprint::{FieldRole, HashedField};
use crate::profile::FieldProfile;

/// A retry changes at most this many fields that seem to identify an operation.
const MAX_UNEXPECTED_FIELDS: usize = 2;

/// The kinds are ordered from the most likely to be a retry to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum DifferenceKind {
    /// The later request says that it is the next attempt.
    DeclaredRetry,
    Identical,
    /// The requests differ only in timestamps, signatures, nonces and idempotency keys.
    PerAttemptValues,
    /// They differ in a value whose meaning is unknown.
    OpaqueValue,
    /// They differ in an id or a token, which may be new for each attempt or for each operation.
    NewId,
    /// They differ in a number or an identifier, but share a field that distinguishes operations.
    Unexpected,
}

pub(crate) struct RequestDifference {
    pub kind: DifferenceKind,
    /// The sorted path hashes of the fields that differ.
    pub paths: Vec<u32>,
}

impl RequestDifference {
    /// Returns `None` if the calls are clearly different operations. `profile` describes the
    /// successful requests.
    pub fn between(earlier: &Call, later: &Call, profile: &FieldProfile) -> Option<Self> {
        let are_transactions = !earlier.writes.is_empty() && !later.writes.is_empty();
        if are_transactions && earlier.shared_writes(later).next().is_none() {
            return None;
        }
        let mut difference = Self { kind: DifferenceKind::Identical, paths: Vec::new() };
        let (mut is_declared, mut unexpected) = (false, 0);
        let mut record = |field: &HashedField, kind: DifferenceKind| {
            unexpected += usize::from(kind == DifferenceKind::Unexpected);
            difference.kind = difference.kind.max(kind);
            difference.paths.push(field.path_hash);
        };
        for old in earlier.request.fields() {
            match later.request.get(old.path_hash) {
                Some(new) if new.value == old.value => {}
                Some(new) => {
                    let is_incremented = new.value == old.value.wrapping_add(1);
                    is_declared |= is_incremented && old.role == FieldRole::AttemptCount;
                    // The field may count attempts under a name that does not say so.
                    let may_count_attempts = is_incremented
                        && old.role == FieldRole::Number
                        && profile.of(old.path_hash).is_nearly_constant();
                    if may_count_attempts {
                        record(old, DifferenceKind::OpaqueValue);
                    } else {
                        record(old, kind_of_change(old.role.min(new.role))?);
                    }
                }
                None => record(old, kind_of_absence(old)?),
            }
        }
        for new in later.request.fields() {
            if earlier.request.get(new.path_hash).is_none() {
                is_declared |= new.role == FieldRole::AttemptCount;
                record(new, kind_of_absence(new)?);
            }
        }
        let needs_identity = difference.kind == DifferenceKind::Unexpected;
        if unexpected > MAX_UNEXPECTED_FIELDS
            || (needs_identity && shared_rare_values(earlier, later, profile) == 0)
        {
            return None;
        }
        if is_declared && difference.kind == DifferenceKind::PerAttemptValues {
            difference.kind = DifferenceKind::DeclaredRetry;
        }
        difference.paths.sort_unstable();
        Some(difference)
    }
}

/// Counts the shared values that the traffic shows to be unique to one operation.
pub(super) fn shared_unique_values(earlier: &Call, later: &Call, profile: &FieldProfile) -> usize {
    let is_identity =
        |field: &&HashedField| field.role.may_identify() && profile.of(field.path_hash).is_unique();
    earlier.request.shared(&later.request).filter(is_identity).count()
}

/// Counts the shared values that few other operations have.
pub(super) fn shared_rare_values(earlier: &Call, later: &Call, profile: &FieldProfile) -> usize {
    let is_rare = |field: &&HashedField| {
        let stats = profile.of(field.path_hash);
        // Unrelated calls that are close in time share a timestamp in whole seconds.
        let is_per_attempt = field.role <= FieldRole::Volatile && !stats.is_unique();
        field.role.may_identify() && stats.has_many_values() && !is_per_attempt
    };
    earlier.request.shared(&later.request).filter(is_rare).count()
}

/// Whether the calls share something that looks like an identifier. This is the fallback when there
/// is no other traffic to learn from.
pub(super) fn shares_identifier(earlier: &Call, later: &Call) -> bool {
    let is_identifier = |field: &HashedField| {
        let is_named_so = field.role == FieldRole::Number && field.meaning.is_id();
        let looks_so = matches!(
            field.role,
            FieldRole::Identifier
                | FieldRole::RandomId
                | FieldRole::IdempotencyKey
                | FieldRole::PossibleIdempotencyKey
        );
        is_named_so || looks_so
    };
    earlier.request.shared(&later.request).any(is_identifier)
}

fn kind_of_change(role: FieldRole) -> Option<DifferenceKind> {
    match role {
        FieldRole::AttemptCount
        | FieldRole::Volatile
        | FieldRole::IdempotencyKey
        | FieldRole::PossibleIdempotencyKey => Some(DifferenceKind::PerAttemptValues),
        FieldRole::Opaque | FieldRole::Computed => Some(DifferenceKind::OpaqueValue),
        FieldRole::RandomId | FieldRole::Token => Some(DifferenceKind::NewId),
        FieldRole::Number | FieldRole::Identifier => Some(DifferenceKind::Unexpected),
        // A client that gives up may send the same id with another word, such as "cancelled".
        FieldRole::Plain => None,
    }
}

fn kind_of_absence(field: &HashedField) -> Option<DifferenceKind> {
    match kind_of_change(field.role) {
        Some(kind @ (DifferenceKind::PerAttemptValues | DifferenceKind::OpaqueValue)) => Some(kind),
        // A retried transaction may skip what it finds already done, and a retry may gain a header.
        _ if field.is_optional => Some(DifferenceKind::NewId),
        _ => None,
    }
}
