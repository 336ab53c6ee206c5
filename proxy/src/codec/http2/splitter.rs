//! Splits a client's DATA frames into small ones while the memory budget is full.
//!
//! `h2` buffers a whole frame before its stream sees any of it, and then keeps that buffer. With
//! small frames, reading can stop after a few KiB and leave the rest in the kernel.

use h2::Reason;

use super::frame::{DATA, HEADER_BYTES, MAX_FRAME_BYTES, PADDED};
use super::validator::FrameValidator;
use crate::memory::buffer::Buffer;

const PIECE_BYTES: usize = 2 << 10;

#[derive(Default)]
pub(crate) struct DataFrameSplitter {
    /// The header of the frame that is being split, and how much of its payload is still to come.
    frame: Option<([u8; HEADER_BYTES], usize)>,
    /// What `h2` is to read next.
    pub output: Buffer,
}

impl DataFrameSplitter {
    /// Whether a frame is partly split, so that input must pass through here even if memory is free
    /// again.
    #[inline]
    pub fn is_busy(&self) -> bool {
        self.frame.is_some() || !self.output.is_empty()
    }

    /// Moves bytes from the front of `input` to `output`, never past a frame's end. Returns how
    /// many it took.
    pub fn take(&mut self, validator: &mut FrameValidator, input: &[u8]) -> Result<usize, Reason> {
        if let Some((mut header, left)) = self.frame {
            let count = validator.admit(input, left.min(PIECE_BYTES))?;
            if count > 0 {
                self.frame = (count < left).then_some((header, left - count));
                header[..3].copy_from_slice(&(count as u32).to_be_bytes()[1..]);
                // Only the last piece may end the stream.
                header[4] = if count < left { 0 } else { header[4] };
                self.output.extend(&header);
                self.output.extend(&input[..count]);
            }
            return Ok(count);
        }
        let rest_of_frame = validator.checked_bytes();
        let is_frame_start = rest_of_frame == 0;
        let count =
            validator.admit(input, if is_frame_start { HEADER_BYTES } else { rest_of_frame })?;
        let length = validator.checked_bytes();
        let is_large = (PIECE_BYTES..=MAX_FRAME_BYTES).contains(&length);
        match input[..count].first_chunk::<HEADER_BYTES>() {
            Some(header @ &[_, _, _, DATA, flags, ..])
                if is_frame_start && is_large && flags & PADDED == 0 =>
            {
                self.frame = Some((*header, length));
            }
            _ => self.output.extend(&input[..count]),
        }
        Ok(count)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn frame(kind: u8, flags: u8, id: u8, payload: &[u8]) -> Vec<u8> {
        let length = (payload.len() as u32).to_be_bytes();
        [&length[1..], &[kind, flags, 0, 0, 0, id], payload].concat()
    }

    #[test]
    fn only_unpadded_data_is_split_and_no_byte_changes_however_it_arrives() {
        let body = Vec::from_iter((0..10_000).map(|index| (index % 251) as u8));
        let before = [frame(1, 4, 1, &body), frame(DATA, PADDED, 1, &body)].concat();
        let after = frame(6, 0, 0, &[0; 8]);
        let input = [&before[..], &frame(DATA, 1, 1, &body), &after].concat();
        for step in [1, 7, 2_048, 5_000, input.len()] {
            let (mut splitter, mut validator) =
                (DataFrameSplitter::default(), FrameValidator::new(false));
            let mut unread = Vec::new();
            for arrived in input.chunks(step) {
                unread.extend(arrived);
                while let count @ 1.. = splitter.take(&mut validator, &unread).unwrap() {
                    unread.drain(..count);
                }
            }
            let rest = splitter.output.strip_prefix(&*before).unwrap();
            let (mut pieces, mut joined) = (rest.strip_suffix(&*after).unwrap(), Vec::new());
            while let [0, high, low, DATA, flags, 0, 0, 0, 1, rest @ ..] = pieces {
                let piece;
                (piece, pieces) = rest.split_at(u16::from_be_bytes([*high, *low]).into());
                assert!(piece.len() <= PIECE_BYTES && *flags == u8::from(pieces.is_empty()));
                joined.extend_from_slice(piece);
            }
            assert!(pieces.is_empty() && joined == body, "in steps of {step}");
        }
    }
}
