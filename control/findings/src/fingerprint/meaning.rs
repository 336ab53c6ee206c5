//! What a field of a response may reveal about the work that was done.

/// The meanings are ordered from the least informative to the most.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum FieldMeaning {
    Unknown,
    /// A recent time, which is so precise that two responses do not share it by chance.
    PreciseTime,
    Amount,
    Length,
    /// The id of something that outlasts the operation. It is the same whether or not the work was
    /// done twice.
    ParentId,
    Id,
    /// A field named just `id`. The number is higher the nearer the field is to the root, because a
    /// deeper id may only be a reference.
    OwnId(u8),
    /// An id that is named after what the endpoint creates.
    SubjectId,
}

impl FieldMeaning {
    pub fn is_id(self) -> bool {
        self >= Self::ParentId
    }

    /// Whether this is the id of what was created, and not a mere reference.
    pub fn names_result(self) -> bool {
        self > Self::Id
    }
}
