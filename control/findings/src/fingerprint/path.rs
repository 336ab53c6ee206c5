//! A field's position in its message, with what the names along that path suggest about it.

use std::cell::Cell;

use super::hash::mix_hashes;
use super::meaning::FieldMeaning;
use super::vocabulary::{NameHint, hint_of, noun_of, split_last_word, word_stem};

/// Anything that is nested deeper than this is hashed as one value.
pub(crate) const MAX_DEPTH: u8 = 24;

#[derive(Clone, Copy, Debug)]
pub(crate) struct FieldPath {
    /// A hash of the whole path from the message's root.
    pub hash: u64,
    pub hint: NameHint,
    pub part: MessagePart,
    pub depth: u8,
    /// The stem of what the endpoint creates, such as `order` at `/orders`. It is 0 in a request.
    pub subject: u32,
    /// The stem of what contains the subject, such as `ticket` at `/tickets/7/comments`.
    pub container: u32,
    /// A hash of the field's own noun, which is the same for `order`, `order_id` and `data.order`.
    pub noun: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum MessagePart {
    Header,
    /// A request's target, its body, or a command's arguments.
    Body,
    /// The values of one statement in a transaction.
    Statement,
    Response,
}

impl FieldPath {
    pub fn root(part: MessagePart) -> Self {
        Self {
            hash: mix_hashes(0, part as u64),
            hint: NameHint::Nameless,
            part,
            depth: 0,
            subject: 0,
            container: 0,
            noun: 0,
        }
    }

    /// The root of a response. `operation` is a procedure's name, or the last word of a URL's path.
    pub fn response_root(operation: &str, container: &str) -> Self {
        let subject = match word_stem(operation).to_be_bytes() {
            // Signing up and registering create a user.
            [b's', b'i', b'g', b'n'] | [b'r', b'e', b'g', b'i'] => word_stem("user"),
            _ => word_stem(operation),
        };
        Self { subject, container: word_stem(container), ..Self::root(MessagePart::Response) }
    }

    pub fn child(self, name: &str) -> Self {
        let is_header = self.part == MessagePart::Header;
        let mut hash = self.hash;
        for byte in name.bytes() {
            // This is FNV-1a. Only the names of headers ignore letter case.
            let byte = if is_header { byte.to_ascii_lowercase() } else { byte };
            hash = (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        }
        let (own_hint, noun) = cached_hint_and_noun(hash, name);
        let hint = self.hint_for_child(name, own_hint);
        Self { hash: mix_hashes(hash, 0), hint, noun, depth: self.depth.saturating_add(1), ..self }
    }

    /// Adjusts what a child's own name suggests, given its parent and the endpoint.
    fn hint_for_child(self, name: &str, own_hint: NameHint) -> NameHint {
        match (self.hint, own_hint) {
            // A field inside `trace` or `user` has its parent's kind, even if it is called `id`.
            (NameHint::PerAttempt, hint)
                if matches!(hint, NameHint::Other | NameHint::Parent | NameHint::Amount)
                    || hint.is_id() =>
            {
                NameHint::PerAttempt
            }
            (NameHint::Principal, NameHint::OwnId) => NameHint::Principal,
            (NameHint::Parent, NameHint::OwnId) => NameHint::ParentId,
            (_, NameHint::Principal | NameHint::Parent) if self.is_subject(name) => NameHint::Other,
            (_, NameHint::Principal | NameHint::ParentId | NameHint::Id)
                if self.is_subject(split_last_word(name).0) =>
            {
                NameHint::SubjectId
            }
            (_, NameHint::Id) if self.is_container(split_last_word(name).0) => NameHint::ParentId,
            (_, NameHint::Other) if self.is_container(name) && !self.is_subject(name) => {
                NameHint::Parent
            }
            (_, hint) => hint,
        }
    }

    /// The path of a list's element, which keeps the list's hint.
    pub fn item(self, index: usize) -> Self {
        self.scoped(index as u64)
    }

    /// The same path, made distinct for each value of `scope`.
    pub fn scoped(self, scope: u64) -> Self {
        Self { hash: mix_hashes(self.hash, scope), ..self }
    }

    pub fn with_hint(self, hint: NameHint) -> Self {
        Self { hint, ..self }
    }

    pub(super) fn meaning(self) -> FieldMeaning {
        match self.hint {
            NameHint::SubjectId => FieldMeaning::SubjectId,
            NameHint::OwnId => FieldMeaning::OwnId(u8::MAX - self.depth),
            NameHint::Id => FieldMeaning::Id,
            NameHint::Principal | NameHint::ParentId => FieldMeaning::ParentId,
            NameHint::Length => FieldMeaning::Length,
            NameHint::PreciseTime => FieldMeaning::PreciseTime,
            NameHint::Amount => FieldMeaning::Amount,
            _ => FieldMeaning::Unknown,
        }
    }

    fn is_container(self, name: &str) -> bool {
        self.container != 0 && self.container == word_stem(name)
    }

    fn is_subject(self, name: &str) -> bool {
        self.subject != 0 && self.subject == word_stem(name)
    }
}

/// The same few names occur in every request, and classifying a name takes longer than hashing it.
fn cached_hint_and_noun(hash: u64, name: &str) -> (NameHint, u8) {
    thread_local! {
        static RECENT: [Cell<(u64, (NameHint, u8))>; 512] = const { [const { Cell::new((0, (NameHint::Other, 0))) }; 512] };
    }
    RECENT.with(|recent| {
        let slot = &recent[(hash >> 32) as usize % recent.len()];
        if slot.get().0 != hash {
            slot.set((hash, (hint_of(name), noun_of(name))));
        }
        slot.get().1
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_that_is_named_after_the_endpoint_is_its_subject() {
        let meaning =
            |operation, name| FieldPath::response_root(operation, "tickets").child(name).meaning();
        for (operation, name) in
            [("jobs", "job_id"), ("sqs.SendMessage", "MessageId"), ("signup", "userId")]
        {
            assert_eq!(meaning(operation, name), FieldMeaning::SubjectId, "{name}");
        }
        assert_eq!(meaning("messages", "user_id"), FieldMeaning::ParentId);
        assert_eq!(meaning("comments", "ticketId"), FieldMeaning::ParentId);
        assert_eq!(meaning("é", "é_line_id"), FieldMeaning::Id);
    }
}
