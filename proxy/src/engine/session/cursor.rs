//! A position in a peer's input. Neighbouring frames that pass untouched go out in one write.

use brownout_policy::Moment;

use crate::engine::hold_queue::{HoldQueue, Slowdown};

/// Where a session writes the bytes that it forwards.
pub(crate) trait Output {
    fn write(&mut self, bytes: &[u8]);
}

pub(super) struct Cursor<'i, O> {
    input: &'i [u8],
    output: &'i mut O,
    /// The bytes from `written` to `read` pass untouched, and have not been written yet.
    written: usize,
    read: usize,
    pub now: Moment,
}

impl<'i, O: Output> Cursor<'i, O> {
    #[inline]
    pub fn new(input: &'i [u8], output: &'i mut O, now: Moment) -> Self {
        Self { input, output, written: 0, read: 0, now }
    }

    #[inline]
    pub fn rest(&self) -> &'i [u8] {
        &self.input[self.read..]
    }

    /// Forwards the next bytes: at once if nothing slows them or waits before them, or else in their turn.
    #[inline]
    pub fn forward<T>(&mut self, length: usize, queue: &mut HoldQueue<T>, slowdown: Slowdown) {
        if queue.is_empty() && slowdown.is_none() {
            self.read += length;
        } else {
            queue.push(self.take(length), self.now, slowdown);
        }
    }

    /// As [`Self::forward`], unless the codec has rewritten the bytes.
    #[inline]
    pub fn forward_as<T>(
        &mut self,
        length: usize,
        rewritten: Option<Vec<u8>>,
        queue: &mut HoldQueue<T>,
        slowdown: Slowdown,
    ) {
        match rewritten {
            None => self.forward(length, queue, slowdown),
            Some(bytes) => {
                self.take(length);
                self.insert(&bytes, self.now, queue, slowdown);
            }
        }
    }

    /// As [`Self::forward`], for bytes that are not the next of the input.
    pub fn insert<T>(
        &mut self,
        bytes: &[u8],
        arrived: Moment,
        queue: &mut HoldQueue<T>,
        slowdown: Slowdown,
    ) {
        self.flush();
        if queue.is_empty() && slowdown.is_none() {
            self.output.write(bytes);
        } else {
            queue.push(bytes, arrived, slowdown);
        }
    }

    /// Moves past the next bytes without forwarding them, and returns them.
    #[inline]
    pub fn take(&mut self, length: usize) -> &'i [u8] {
        self.flush();
        let taken = &self.rest()[..length];
        self.read += length;
        self.written = self.read;
        taken
    }

    /// Moves past the next bytes, and returns a cursor over those that go in their place.
    pub fn replace<'r>(&'r mut self, length: usize, bytes: &'r [u8]) -> Cursor<'r, O> {
        self.take(length);
        Cursor::new(bytes, self.output, self.now)
    }

    /// Returns how many bytes of the input were used.
    #[inline]
    pub fn finish(mut self) -> usize {
        self.flush();
        self.read
    }

    #[inline]
    fn flush(&mut self) {
        if self.written < self.read {
            self.output.write(&self.input[self.written..self.read]);
            self.written = self.read;
        }
    }
}
