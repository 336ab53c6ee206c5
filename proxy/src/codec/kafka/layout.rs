//! Describes how a Kafka message is laid out in each of its versions.

use std::ops::RangeInclusive;

/// The fields of a message or of an array's element, in order. A message's layout may stop early.
pub(super) type Layout = &'static [Field];

pub(super) struct Field {
    pub kind: Kind,
    pub meaning: Meaning,
    first_version: i16,
    last_version: i16,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    /// An integer of this many bytes.
    Integer(usize),
    Text,
    /// Bytes of any length, such as records, which are never held whole.
    Bytes,
    /// An array of structures.
    Array(Layout),
    /// An array of 32-bit integers.
    Integers,
}

/// What the codec does with a field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Meaning {
    /// It is skipped. In an injected error, such a number is -1.
    #[default]
    None,
    /// As `None`, for a number that is 0 in an injected error.
    Zero,
    Error,
    /// An error that an injected one leaves at 0, since it goes to each partition.
    OverallError,
    Topics,
    Topic,
    Partitions,
    Partition,
    Offset,
    Records,
    Acks,
    MaxWait,
    TransactionalId,
    Group,
    Commits,
    Host,
    Port,
    ApiKey,
    MinVersion,
    MaxVersion,
}

pub(super) const INT8: Field = Field::new(Kind::Integer(1));
pub(super) const INT16: Field = Field::new(Kind::Integer(2));
pub(super) const INT32: Field = Field::new(Kind::Integer(4));
pub(super) const INT64: Field = Field::new(Kind::Integer(8));
pub(super) const TEXT: Field = Field::new(Kind::Text);
pub(super) const BYTES: Field = Field::new(Kind::Bytes);
pub(super) const INTEGERS: Field = Field::new(Kind::Integers);

pub(super) const fn array(layout: Layout) -> Field {
    Field::new(Kind::Array(layout))
}

impl Field {
    pub const fn means(self, meaning: Meaning) -> Self {
        Self { meaning, ..self }
    }

    pub const fn since(self, first_version: i16) -> Self {
        Self { first_version, ..self }
    }

    pub const fn only(self, versions: RangeInclusive<i16>) -> Self {
        Self { first_version: *versions.start(), last_version: *versions.end(), ..self }
    }

    #[inline]
    pub fn is_in(&self, version: i16) -> bool {
        (self.first_version..=self.last_version).contains(&version)
    }

    const fn new(kind: Kind) -> Self {
        Self { kind, meaning: Meaning::None, first_version: 0, last_version: i16::MAX }
    }
}

/// One version of a message. From some version on, lengths are variable integers and each structure
/// ends with tagged fields. Kafka calls those versions flexible.
#[derive(Clone, Copy, Default)]
pub(super) struct Version {
    pub number: i16,
    pub is_flexible: bool,
}
