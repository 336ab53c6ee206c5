//! How a later request differs from an earlier one, and whether a retry could differ so.

use crate::call::Call;
use crate::profile::Profile;
use crate::sketch::{Field, Role};

/// A retry changes no more than this many fields that look as if they identify an operation.
const MAX_UNEXPECTED_FIELDS: usize = 2;

/// From the likeliest to be a retry to the least.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    /// The later request says that it is the next attempt.
    Declared,
    Identical,
    /// Only in timestamps, signatures, nonces and keys.
    Stamped,
    /// In a value whose meaning is unknown.
    Opaque,
    /// In an id or a token, which may be new for each attempt or for each operation.
    Renamed,
    /// In a number or an identifier, while sharing a field that tells operations apart.
    Unexpected,
}

pub(super) struct Difference {
    pub kind: Kind,
    /// The fields that differ, in order.
    pub names: Vec<u32>,
}

impl Difference {
    /// `None` if they are plainly different operations. `usual` is of requests that ended well.
    pub fn between(earlier: &Call, later: &Call, usual: &Profile) -> Option<Self> {
        let are_transactions = !earlier.writes.is_empty() && !later.writes.is_empty();
        if are_transactions && earlier.shared_writes(later).next().is_none() {
            return None;
        }
        let mut difference = Self { kind: Kind::Identical, names: Vec::new() };
        let (mut is_declared, mut unexpected) = (false, 0);
        let ours =
            earlier.request.fields().iter().map(|ours| (Some(ours), later.request.get(ours.name)));
        let added = later
            .request
            .fields()
            .iter()
            .filter(|theirs| earlier.request.get(theirs.name).is_none());
        for (ours, theirs) in ours.chain(added.map(|theirs| (None, Some(theirs)))) {
            let (field, kind) = match (ours, theirs) {
                (Some(ours), Some(theirs)) if ours.value == theirs.value => continue,
                (Some(ours), Some(theirs)) => {
                    let is_next = theirs.value == ours.value.wrapping_add(1);
                    is_declared |= is_next && ours.role == Role::AttemptCount;
                    // It may count attempts under a name that does not say so.
                    let may_count = is_next
                        && ours.role == Role::Number
                        && usual.of(ours.name).is_nearly_constant();
                    (
                        ours,
                        if may_count {
                            Kind::Opaque
                        } else {
                            kind_of_change(ours.role.min(theirs.role))?
                        },
                    )
                }
                (Some(field), None) | (None, Some(field)) => {
                    is_declared |= ours.is_none() && field.role == Role::AttemptCount;
                    (field, kind_of_absence(field)?)
                }
                (None, None) => continue,
            };
            unexpected += usize::from(kind == Kind::Unexpected);
            difference.kind = difference.kind.max(kind);
            difference.names.push(field.name);
        }
        let needs_identity = difference.kind == Kind::Unexpected;
        if unexpected > MAX_UNEXPECTED_FIELDS
            || (needs_identity && shared_rarities(earlier, later, usual) == 0)
        {
            return None;
        }
        if is_declared && difference.kind == Kind::Stamped {
            difference.kind = Kind::Declared;
        }
        difference.names.sort_unstable();
        Some(difference)
    }
}

/// How many values the two have in common that the traffic shows to be one operation's alone.
pub(super) fn shared_identities(earlier: &Call, later: &Call, usual: &Profile) -> usize {
    let is_identity =
        |field: &&Field| field.role.may_identify() && usual.of(field.name).is_unique();
    earlier.request.shared(&later.request).filter(is_identity).count()
}

/// How many values they have in common that few other operations have.
pub(super) fn shared_rarities(earlier: &Call, later: &Call, usual: &Profile) -> usize {
    let is_rare = |field: &&Field| {
        let usage = usual.of(field.name);
        // Neighbours share a time in whole seconds.
        let is_stamp = field.role <= Role::Volatile && !usage.is_unique();
        field.role.may_identify() && usage.has_many_values() && !is_stamp
    };
    earlier.request.shared(&later.request).filter(is_rare).count()
}

/// Whether they share what looks like an identifier, for when there is no other traffic.
pub(super) fn shares_identifier(earlier: &Call, later: &Call) -> bool {
    let is_identifier = |field: &Field| {
        let is_named_so = field.role == Role::Number && field.meaning.is_id();
        let looks_so =
            matches!(field.role, Role::Identifier | Role::RandomId | Role::Key | Role::PossibleKey);
        is_named_so || looks_so
    };
    earlier.request.shared(&later.request).any(is_identifier)
}

fn kind_of_change(role: Role) -> Option<Kind> {
    match role {
        Role::AttemptCount | Role::Volatile | Role::Key | Role::PossibleKey => Some(Kind::Stamped),
        Role::Opaque | Role::Computed => Some(Kind::Opaque),
        Role::RandomId | Role::Token => Some(Kind::Renamed),
        Role::Number | Role::Identifier => Some(Kind::Unexpected),
        // A caller that gives up may well send the same id with another word, such as "cancelled".
        Role::Plain => None,
    }
}

fn kind_of_absence(field: &Field) -> Option<Kind> {
    match kind_of_change(field.role) {
        Some(kind @ (Kind::Stamped | Kind::Opaque)) => Some(kind),
        // A retried transaction may skip what it finds done, and a retry may gain a header.
        _ if field.is_optional => Some(Kind::Renamed),
        _ => None,
    }
}
