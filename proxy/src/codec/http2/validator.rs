//! Checks a client's frames before `h2` reads them. `h2` makes the same checks, but late, or with
//! PROTOCOL_ERROR where RFC 9113 and conformance suites ask for a more exact code.
//!
//! Since it sees every frame, it also notes whether any reset or interim response has come. Until
//! one has, we save the cost of asking `h2` about them.

use h2::Reason;

use super::connection::ClosedStreams;
use super::frame::*;

/// The `:status` entries of HPACK's static table. None of them is an interim status.
const FINAL_STATUS_FIELDS: std::ops::RangeInclusive<u8> = 0x88..=0x8e;

pub(crate) struct FrameValidator {
    /// How many of the coming bytes belong to frames that are already checked.
    checked: usize,
    closed_streams: ClosedStreams,
    /// A header block is open. `h2` rightly treats anything but CONTINUATION as a PROTOCOL_ERROR.
    is_in_header_block: bool,
    pub is_from_client: bool,
    /// A client has reset a stream, or an upstream has sent a head that may be an interim one.
    pub has_seen_reset_or_interim: bool,
    /// How many of our SETTINGS frames the peer has acknowledged.
    pub acknowledged_settings: u32,
}

impl FrameValidator {
    pub fn new(is_from_client: bool) -> Self {
        Self {
            checked: if is_from_client { PREFACE.len() } else { 0 },
            is_from_client,
            has_seen_reset_or_interim: false,
            acknowledged_settings: 0,
            closed_streams: ClosedStreams::default(),
            is_in_header_block: false,
        }
    }

    /// How many of the coming bytes belong to frames that are already checked. It is 0 between
    /// frames.
    pub fn checked_bytes(&self) -> usize {
        self.checked
    }

    /// Returns how many bytes at the front of `input`, at most `room`, may go to `h2` now. They
    /// must then be consumed. A bad frame is reported only after all the bytes before it have gone.
    #[inline]
    pub fn admit(&mut self, input: &[u8], room: usize) -> Result<usize, Reason> {
        while self.checked < room
            && let Some(rest) = input.get(self.checked..)
        {
            match self.check(rest) {
                Ok(Some(length)) => self.checked += length,
                Err(reason) if self.checked == 0 => return Err(reason),
                Ok(None) | Err(_) => break,
            }
        }
        let count = self.checked.min(input.len()).min(room);
        self.checked -= count;
        Ok(count)
    }

    /// The size of the frame that `input` starts with, or `None` if more of it is needed.
    #[inline]
    fn check(&mut self, input: &[u8]) -> Result<Option<usize>, Reason> {
        let Some((header, payload)) = input.split_first_chunk::<HEADER_BYTES>() else {
            return Ok(None);
        };
        let header = FrameHeader::parse(*header);
        if header.kind == SETTINGS && header.has(ACK) {
            self.acknowledged_settings = self.acknowledged_settings.saturating_add(1);
        }
        if self.is_from_client {
            self.check_client_frame(header, payload)
        } else {
            Ok(self.inspect_upstream_frame(header, payload))
        }
    }

    /// Notes a head that may be an interim response. Returns the frame's size, as `check` does.
    #[inline]
    fn inspect_upstream_frame(&mut self, header: FrameHeader, payload: &[u8]) -> Option<usize> {
        let FrameHeader { length, kind, flags, .. } = header;
        if kind == HEADERS && flags & END_STREAM == 0 {
            let first_byte = if length == 0 { 0 } else { *payload.first()? };
            let is_surely_final = flags == END_HEADERS && FINAL_STATUS_FIELDS.contains(&first_byte);
            self.has_seen_reset_or_interim |= !is_surely_final;
        }
        Some(HEADER_BYTES + length)
    }

    #[inline]
    fn check_client_frame(
        &mut self,
        header: FrameHeader,
        payload: &[u8],
    ) -> Result<Option<usize>, Reason> {
        let FrameHeader { length, kind, flags, stream_id } = header;
        let leaves_block_open = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS == 0;
        if self.is_in_header_block {
            self.is_in_header_block = leaves_block_open;
            return Ok(Some(HEADER_BYTES + length));
        }
        // `h2` would first wait for the rest of the promised head, which may never come.
        if kind == PUSH_PROMISE {
            return Err(Reason::PROTOCOL_ERROR);
        }
        if !header.has_valid_length() {
            return Err(Reason::FRAME_SIZE_ERROR);
        }
        if kind == SETTINGS {
            let Some(payload) = payload.get(..length) else { return Ok(None) };
            let is_oversized_window =
                |(id, value)| id == INITIAL_WINDOW_SIZE && i64::from(value) > MAX_WINDOW;
            if settings(payload).any(is_oversized_window) {
                return Err(Reason::FLOW_CONTROL_ERROR);
            }
        }
        let is_content = matches!(kind, DATA | HEADERS);
        if is_content && stream_id != 0 && self.closed_streams.contains(stream_id) {
            return Err(Reason::STREAM_CLOSED);
        }
        self.has_seen_reset_or_interim |= kind == RST_STREAM;
        if kind == RST_STREAM || (is_content && flags & END_STREAM != 0) {
            self.closed_streams.add(stream_id);
        }
        self.is_in_header_block = leaves_block_open;
        Ok(Some(HEADER_BYTES + length))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn frame(kind: u8, flags: u8, id: u32, payload: &[u8]) -> Vec<u8> {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags], &id.to_be_bytes(), payload]
            .concat()
    }

    #[test]
    fn any_head_that_is_not_surely_final_may_be_an_interim_response() {
        let may_be_interim = |flags, block: &[u8]| {
            let frames =
                [frame(HEADERS, END_HEADERS, 1, &[0x88]), frame(HEADERS, flags, 3, block)].concat();
            let (mut validator, mut passed) = (FrameValidator::new(false), 0);
            for arrived in 0..=frames.len() {
                passed += validator.admit(&frames[passed..arrived], usize::MAX).unwrap();
            }
            assert_eq!(passed, frames.len());
            validator.has_seen_reset_or_interim
        };
        assert!(!may_be_interim(END_HEADERS, &[0x8d]));
        assert!(!may_be_interim(END_HEADERS | END_STREAM, b"trailers"));
        assert!(may_be_interim(END_HEADERS, b"\x08\x03103"));
        assert!(may_be_interim(END_HEADERS | 8, &[0x88]), "that byte is the length of the padding");
        assert!(may_be_interim(0, &[]));
    }

    #[test]
    fn a_clients_push_promise_is_refused_before_its_head_ends() {
        for flags in [0, END_HEADERS] {
            let mut validator = FrameValidator::new(true);
            assert_eq!(validator.admit(&[0; PREFACE.len()], usize::MAX), Ok(PREFACE.len()));
            let promise = frame(PUSH_PROMISE, flags, 1, &[0, 0, 0, 2, 0x88]);
            assert_eq!(validator.admit(&promise, usize::MAX), Err(Reason::PROTOCOL_ERROR));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_frames_before_a_bad_one_pass_however_they_are_split(step in 1..60usize, room in 1..60usize) {
            let good = [vec![0; PREFACE.len()], frame(SETTINGS, 0, 0, &[0, 4, 0x7f, 0, 0, 0]), frame(HEADERS, END_HEADERS, 1, &[6; 30]), frame(DATA, END_STREAM, 1, b"")].concat();
            let frames = [good.clone(), frame(DATA, 0, 1, b"late")].concat();
            let (mut validator, mut passed, mut arrived) = (FrameValidator::new(true), 0, 0);
            let reason = loop {
                match validator.admit(&frames[passed..arrived], room) {
                    Ok(0) if arrived == frames.len() => break None,
                    Ok(0) => arrived = frames.len().min(arrived + step),
                    Ok(count) => passed += count,
                    Err(reason) => break Some(reason),
                }
            };
            prop_assert_eq!((passed, reason), (good.len(), Some(Reason::STREAM_CLOSED)));
        }
    }
}
