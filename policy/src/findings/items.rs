//! A copy of a message as a list of tagged items.
//!
//! In some protocols a message's layout depends on its version, or on what its connection agreed
//! earlier. The codec knows those, so it copies the parts that the findings need, each under a tag.

const ITEM_HEADER_BYTES: usize = 5;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ItemTag {
    /// The command's name.
    Command,
    /// A queue, an exchange or a topic.
    Target,
    /// Whom the command belongs to: a channel, a client, a producer or a session.
    Owner,
    /// A number whose bits each protocol defines.
    Flags,
    /// SQL, or a routing key.
    Text,
    /// A piece of the content: parameters, documents, records, or a message's frames.
    Content,
    /// The types of a statement's parameters.
    Types,
    /// The bitmap of the parameters that are NULL.
    Nulls,
    Partition,
    /// An offset, a delivery tag or a generated id.
    Position,
    /// How many rows a statement changed or returned.
    RowCount,
    /// An error's number.
    Error,
    /// A consumer group.
    Group,
}

#[derive(Clone, Copy, Debug)]
pub struct Item<'a> {
    pub tag: ItemTag,
    pub bytes: &'a [u8],
}

/// The bits of [`ItemTag::Flags`]. MySQL's also has the server's status in its lowest 16 bits.
pub mod item_flags {
    /// No other command awaited a response, so the status is up to date.
    pub const IS_STATUS_CURRENT: i64 = 1 << 16;
    /// The channel has selected transactions.
    pub const IS_TRANSACTED: i64 = 1 << 17;
    /// The broker delivers this message again unless it is acknowledged.
    pub const NEEDS_ACK: i64 = 1 << 18;
    pub const IS_REDELIVERED: i64 = 1 << 19;
    /// An acknowledgement also covers all earlier deliveries.
    pub const IS_CUMULATIVE: i64 = 1 << 20;
    /// A transaction ends with a commit.
    pub const COMMITS: i64 = 1 << 21;
}

impl ItemTag {
    const ALL: [Self; 13] = [
        Self::Command,
        Self::Target,
        Self::Owner,
        Self::Flags,
        Self::Text,
        Self::Content,
        Self::Types,
        Self::Nulls,
        Self::Partition,
        Self::Position,
        Self::RowCount,
        Self::Error,
        Self::Group,
    ];
}

impl<'a> Item<'a> {
    pub fn append_to(self, copy: &mut Vec<u8>) {
        copy.push(self.tag as u8);
        copy.extend_from_slice(&(self.bytes.len() as u32).to_le_bytes());
        copy.extend_from_slice(self.bytes);
    }

    /// The items of a copy. The last is cut short if the copy is.
    pub fn all(mut copy: &'a [u8]) -> impl Iterator<Item = Self> + Clone {
        std::iter::from_fn(move || {
            let ([tag, length @ ..], rest) = copy.split_first_chunk::<ITEM_HEADER_BYTES>()?;
            let bytes;
            (bytes, copy) = rest.split_at(rest.len().min(u32::from_le_bytes(*length) as usize));
            Some(Self { tag: *ItemTag::ALL.get(usize::from(*tag))?, bytes })
        })
    }

    pub fn first(copy: &'a [u8], tag: ItemTag) -> Option<Self> {
        Self::all(copy).find(|item| item.tag == tag)
    }

    /// The value of an item that holds a number, or 0 if it was cut short.
    pub fn number(self) -> i64 {
        self.bytes.try_into().map_or(0, i64::from_le_bytes)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_are_read_back_as_far_as_the_copy_goes() {
        let mut copy = Vec::new();
        for tag in ItemTag::ALL {
            Item { tag, bytes: &7_i64.to_le_bytes() }.append_to(&mut copy);
        }
        assert!(
            Item::all(&copy)
                .map(|item| (item.tag, item.number()))
                .eq(ItemTag::ALL.map(|tag| (tag, 7)))
        );
        let last = Item::all(&copy[..copy.len() - 3]).last().unwrap();
        assert_eq!((last.tag, last.bytes.len()), (ItemTag::Group, 5));
    }
}
