//! Checks on a client's frames that `h2` makes too, but late, or as PROTOCOL_ERROR where RFC 9113
//! names a more exact code and conformance suites ask for it.
//!
//! Passing every frame, it also learns which questions need not be put to `h2`.

use h2::Reason;

/// The largest frame that we accept, which is also the protocol's default.
pub(crate) const MAX_FRAME_BYTES: u32 = 16 << 10;
const PREFACE_BYTES: usize = 24;
pub(crate) const HEADER_BYTES: usize = 9;
/// Frames on a stream that closed longer ago are left to `h2`.
const REMEMBERED_STREAMS: usize = 16;

pub(crate) const DATA: u8 = 0;
const HEADERS: u8 = 1;
const PRIORITY: u8 = 2;
const RST_STREAM: u8 = 3;
const SETTINGS: u8 = 4;
const PUSH_PROMISE: u8 = 5;
const PING: u8 = 6;
const WINDOW_UPDATE: u8 = 8;
const CONTINUATION: u8 = 9;
const END_HEADERS: u8 = 4;
/// END_STREAM on a stream's frame, ACK on the connection's.
const FLAG: u8 = 1;
const INITIAL_WINDOW_SIZE: [u8; 2] = [0, 4];
/// `:status` in the static table of HPACK, which has no interim one.
const FINAL_STATUS_FIELDS: std::ops::RangeInclusive<u8> = 0x88..=0x8e;

pub(crate) struct FrameValidator {
    /// Bytes ahead that belong to frames already checked.
    checked: usize,
    /// The streams on which the client has most recently said its last.
    closed: [u32; REMEMBERED_STREAMS],
    next_slot: usize,
    /// Only CONTINUATION may come next, so anything else is rightly a PROTOCOL_ERROR.
    is_in_head: bool,
    pub is_from_client: bool,
    /// A client has reset a stream, or an upstream has sent a head that may be an interim one.
    pub has_seen_irregular: bool,
    /// How many of our SETTINGS frames the peer has acknowledged.
    pub acknowledged: u32,
}

impl FrameValidator {
    pub fn new(is_from_client: bool) -> Self {
        Self {
            checked: if is_from_client { PREFACE_BYTES } else { 0 },
            is_from_client,
            has_seen_irregular: false,
            acknowledged: 0,
            closed: [0; REMEMBERED_STREAMS],
            next_slot: 0,
            is_in_head: false,
        }
    }

    /// The bytes ahead that belong to frames already checked. It is 0 between frames.
    pub fn checked_bytes(&self) -> usize {
        self.checked
    }

    /// How many bytes at the front of `input`, at most `room`, go to `h2` now. They must then be
    /// consumed. A bad frame is reported once all that came before it has gone.
    #[inline]
    pub fn admit(&mut self, input: &[u8], room: usize) -> Result<usize, Reason> {
        while let Some(rest) = input.get(self.checked..).filter(|_| self.checked < room) {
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
        let Some((&[a, b, c, kind, flags, id @ ..], payload)) =
            input.split_first_chunk::<HEADER_BYTES>()
        else {
            return Ok(None);
        };
        let (length, id) =
            (u32::from_be_bytes([0, a, b, c]) as usize, u32::from_be_bytes(id) & (u32::MAX >> 1));
        if kind == SETTINGS && flags & FLAG != 0 {
            self.acknowledged = self.acknowledged.saturating_add(1);
        }
        if !self.is_from_client {
            if kind == HEADERS && flags & FLAG == 0 {
                let first = if length == 0 { Some(&0) } else { payload.first() };
                let Some(first) = first else { return Ok(None) };
                self.has_seen_irregular |=
                    flags != END_HEADERS || !FINAL_STATUS_FIELDS.contains(first);
            }
            return Ok(Some(HEADER_BYTES + length));
        }
        let leaves_head_open = matches!(kind, HEADERS | CONTINUATION) && flags & END_HEADERS == 0;
        if self.is_in_head {
            self.is_in_head = leaves_head_open;
            return Ok(Some(HEADER_BYTES + length));
        }
        // `h2` would first wait for the rest of its head, which may never come.
        if kind == PUSH_PROMISE {
            return Err(Reason::PROTOCOL_ERROR);
        }
        let is_flagged = flags & FLAG != 0;
        let has_its_size = match kind {
            PRIORITY => length == 5,
            RST_STREAM | WINDOW_UPDATE => length == 4,
            PING => length == 8,
            SETTINGS => {
                length % 6 == 0 && length <= if is_flagged { 0 } else { MAX_FRAME_BYTES as usize }
            }
            _ => true,
        };
        if !has_its_size {
            return Err(Reason::FRAME_SIZE_ERROR);
        }
        if kind == SETTINGS {
            let Some(settings) = payload.get(..length) else { return Ok(None) };
            if settings
                .chunks(6)
                .any(|setting| setting[..2] == INITIAL_WINDOW_SIZE && setting[2] >= 0x80)
            {
                return Err(Reason::FLOW_CONTROL_ERROR);
            }
        }
        let is_content = matches!(kind, DATA | HEADERS);
        if is_content && id != 0 && self.closed.contains(&id) {
            return Err(Reason::STREAM_CLOSED);
        }
        self.has_seen_irregular |= kind == RST_STREAM;
        if kind == RST_STREAM || (is_content && is_flagged) {
            self.closed[self.next_slot] = id;
            self.next_slot = (self.next_slot + 1) % REMEMBERED_STREAMS;
        }
        self.is_in_head = leaves_head_open;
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
    fn an_upstream_is_regular_only_while_every_head_is_surely_final() {
        let is_irregular = |flags, block: &[u8]| {
            let http1 = [frame(HEADERS, END_HEADERS, 1, &[0x88]), frame(HEADERS, flags, 3, block)];
            let (mut validator, http1, mut passed) =
                (FrameValidator::new(false), http1.concat(), 0);
            for arrived in 0..=http1.len() {
                passed += validator.admit(&http1[passed..arrived], usize::MAX).unwrap();
            }
            assert_eq!(passed, http1.len());
            validator.has_seen_irregular
        };
        assert!(!is_irregular(END_HEADERS, &[0x8d]));
        assert!(!is_irregular(END_HEADERS | FLAG, b"trailers"));
        assert!(is_irregular(END_HEADERS, b"\x08\x03103"));
        assert!(is_irregular(END_HEADERS | 8, &[0x88]), "that byte is the length of the padding");
        assert!(is_irregular(0, &[]));
    }

    #[test]
    fn a_clients_push_promise_is_refused_before_its_head_ends() {
        for flags in [0, END_HEADERS] {
            let mut validator = FrameValidator::new(true);
            assert_eq!(validator.admit(&[0; PREFACE_BYTES], usize::MAX), Ok(PREFACE_BYTES));
            let promise = frame(PUSH_PROMISE, flags, 1, &[0, 0, 0, 2, 0x88]);
            assert_eq!(validator.admit(&promise, usize::MAX), Err(Reason::PROTOCOL_ERROR));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        #[test]
        fn exactly_the_frames_before_a_bad_one_pass_however_they_are_split(step in 1..60usize, room in 1..60usize) {
            let good = [vec![0; PREFACE_BYTES], frame(SETTINGS, 0, 0, &[0, 4, 0x7f, 0, 0, 0]), frame(HEADERS, END_HEADERS, 1, &[6; 30]), frame(DATA, FLAG, 1, b"")].concat();
            let http1 = [good.clone(), frame(DATA, 0, 1, b"late")].concat();
            let (mut validator, mut passed, mut arrived) = (FrameValidator::new(true), 0, 0);
            let reason = loop {
                match validator.admit(&http1[passed..arrived], room) {
                    Ok(0) if arrived == http1.len() => break None,
                    Ok(0) => arrived = http1.len().min(arrived + step),
                    Ok(count) => passed += count,
                    Err(reason) => break Some(reason),
                }
            };
            prop_assert_eq!((passed, reason), (good.len(), Some(Reason::STREAM_CLOSED)));
        }
    }
}
