//! The state of each open stream.

use std::collections::VecDeque;

use h2::Reason;

use crate::codec::http2::fields::HeaderBlock;
use crate::memory::budget::ChargedBytes;

/// Frames on a stream that its sender closed longer ago are ignored.
const REMEMBERED_STREAMS: usize = 16;

/// Streams open in rising order, so the list stays sorted by id.
pub(super) struct Streams<T>(VecDeque<Stream<T>>);

pub(super) struct Stream<T> {
    pub id: u32,
    /// `None` once the owner has let go. Whatever still arrives is then dropped.
    pub owner: Option<T>,
    pub expected: Expected,
    /// How much of the length that the peer announced is still to come.
    pub content_left: Option<u64>,
    /// The request is a HEAD, so its response announces a length and has no body.
    pub is_head: bool,
    /// We have sent END_STREAM.
    pub has_sent_end: bool,
    /// What we may send beyond the peer's initial window, which SETTINGS can change.
    pub send_credit: i64,
    /// Received bytes for which the peer has not been given its window back.
    pub used_window: usize,
    /// The part of `used_window` that the owner has released.
    pub released: usize,
    /// What waits for the peer's window.
    pub queue: Option<Box<HeldBody>>,
    /// The stream is reset with this if it is still open when its queue is empty.
    pub closes_with: Option<Reason>,
}

/// What the peer may send next.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Expected {
    Head,
    Body,
    Nothing,
}

/// Part of a body that cannot be passed on yet.
#[derive(Default)]
pub(crate) struct HeldBody {
    pub data: ChargedBytes,
    pub end: Option<BodyEnd>,
}

pub(crate) enum BodyEnd {
    Plain,
    Trailers(Box<HeaderBlock>),
}

/// The streams that the peer has most recently ended or reset, as a ring.
#[derive(Default)]
pub(crate) struct ClosedStreams {
    ids: [u32; REMEMBERED_STREAMS],
    next_slot: usize,
}

impl<T> Default for Streams<T> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<T> Streams<T> {
    #[inline]
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// `id` is higher than that of any other stream.
    #[inline]
    pub fn open(&mut self, id: u32, expected: Expected) -> &mut Stream<T> {
        self.0.push_back_mut(Stream {
            id,
            owner: None,
            expected,
            content_left: None,
            is_head: false,
            has_sent_end: false,
            send_credit: 0,
            used_window: 0,
            released: 0,
            queue: None,
            closes_with: None,
        })
    }

    #[inline]
    pub fn get(&mut self, id: u32) -> Option<&mut Stream<T>> {
        let position = self.position(id)?;
        self.0.get_mut(position)
    }

    #[inline]
    pub fn remove(&mut self, id: u32) -> Option<Stream<T>> {
        self.0.remove(self.position(id)?)
    }

    pub fn queued_bytes(&self, id: u32) -> Option<usize> {
        Some(self.0.get(self.position(id)?)?.queue.as_ref()?.data.len())
    }

    pub fn first_after(&self, id: u32) -> Option<u32> {
        Some(self.0.get(self.0.partition_point(|stream| stream.id <= id))?.id)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Stream<T>> {
        self.0.iter_mut()
    }

    #[inline]
    fn position(&self, id: u32) -> Option<usize> {
        // Most frames are for the oldest stream or for the newest.
        match (self.0.front()?.id, self.0.back()?.id) {
            (oldest, _) if id <= oldest => (id == oldest).then_some(0),
            (_, newest) if id == newest => Some(self.0.len() - 1),
            _ => self.0.binary_search_by_key(&id, |stream| stream.id).ok(),
        }
    }
}

impl<T> Stream<T> {
    /// Whether both sides have sent END_STREAM.
    #[inline]
    pub fn is_closed(&self) -> bool {
        self.has_sent_end && self.expected == Expected::Nothing
    }

    /// Counts received data. Returns false if the body contradicts its announced length.
    #[inline]
    pub fn count_content(&mut self, bytes: usize, ends_stream: bool) -> bool {
        let Some(left) = self.content_left else { return true };
        self.content_left = left.checked_sub(bytes as u64);
        self.content_left.is_some_and(|left| left == 0 || !ends_stream)
    }
}

impl HeldBody {
    #[inline]
    pub fn add(&mut self, data: &[u8], ends_stream: bool) {
        self.data.extend(data);
        if ends_stream {
            self.end = Some(BodyEnd::Plain);
        }
    }

    pub fn add_trailers(&mut self, trailers: &HeaderBlock) {
        self.end = Some(BodyEnd::Trailers(trailers.to_held()));
    }
}

impl ClosedStreams {
    #[inline]
    pub fn add(&mut self, id: u32) {
        self.ids[self.next_slot] = id;
        self.next_slot = (self.next_slot + 1) % REMEMBERED_STREAMS;
    }

    #[inline]
    pub fn contains(&self, id: u32) -> bool {
        self.ids.contains(&id)
    }
}
