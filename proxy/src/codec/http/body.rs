//! Decodes the framing of an HTTP/1 body, however its bytes are split on arrival.

use httparse::Status;
use memchr::memchr;

use super::error::{BodyError, MAX_FIELDS};
use super::head::Framing;

/// The limit on a chunk's size line, including its extensions.
const MAX_CHUNK_LINE_BYTES: usize = 4096;

/// What the next bytes of the input are, and how many. Framing is reported only once it has been
/// checked in full, so no part of a bad line is ever forwarded.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BodyPiece {
    Data(usize),
    /// A chunk's size line, or the line end after its data.
    Framing(usize),
    /// The fields after the last chunk, if any, and the empty line.
    Trailers(usize),
    End,
}

#[derive(Debug)]
pub(crate) struct BodyDecoder {
    state: State,
    max_trailer_bytes: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    Length(u64),
    UntilClose,
    ChunkLine,
    Chunk(u64),
    /// The number is how many bytes have already been searched for the trailers' end.
    Trailers(usize),
}

const DONE: State = State::Length(0);

impl BodyDecoder {
    pub fn new(framing: Framing, max_trailer_bytes: usize) -> Self {
        let state = match framing {
            Framing::Length(length) => State::Length(length),
            Framing::Chunked => State::ChunkLine,
            Framing::UntilClose => State::UntilClose,
        };
        Self { state, max_trailer_bytes }
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.state == DONE
    }

    /// How many of the next bytes are data, whatever they hold.
    #[inline]
    pub fn data_ahead(&self) -> u64 {
        match self.state {
            State::Length(left) | State::Chunk(left) => left,
            State::UntilClose => u64::MAX,
            State::ChunkLine | State::Trailers(_) => 0,
        }
    }

    /// Records that `count` of the bytes in `data_ahead` have been consumed.
    #[inline]
    pub fn advance(&mut self, count: usize) {
        if let State::Length(left) | State::Chunk(left) = &mut self.state {
            *left -= count as u64;
        }
    }

    /// Call this when the connection has closed cleanly. Returns whether the body is complete.
    pub fn close(&mut self) -> bool {
        if self.state == State::UntilClose {
            self.state = DONE;
        }
        self.is_done()
    }

    /// Returns the next piece, or `None` if more input is needed. The piece must be consumed before
    /// the next call.
    #[inline]
    pub fn next(&mut self, input: &[u8]) -> Result<Option<BodyPiece>, BodyError> {
        match self.state {
            DONE => Ok(Some(BodyPiece::End)),
            _ if input.is_empty() => Ok(None),
            State::Chunk(0) => match input {
                [b'\r'] => Ok(None),
                [b'\r', b'\n', ..] => {
                    self.state = State::ChunkLine;
                    Ok(Some(BodyPiece::Framing(2)))
                }
                _ => Err(BodyError("a chunk longer than its size")),
            },
            State::Length(_) | State::Chunk(_) | State::UntilClose => {
                let count = self.data_ahead().min(input.len() as u64) as usize;
                self.advance(count);
                Ok(Some(BodyPiece::Data(count)))
            }
            State::ChunkLine => self.read_chunk_line(input),
            State::Trailers(searched) => self.read_trailers(input, searched),
        }
    }

    /// We parse this line ourselves, because `httparse` reads an empty line as size 0 and allows LF
    /// in extensions.
    fn read_chunk_line(&mut self, input: &[u8]) -> Result<Option<BodyPiece>, BodyError> {
        const BAD: BodyError = BodyError("a bad chunk size line");
        let Some(end) = memchr(b'\n', &input[..input.len().min(MAX_CHUNK_LINE_BYTES)]) else {
            return if input.len() < MAX_CHUNK_LINE_BYTES { Ok(None) } else { Err(BAD) };
        };
        let line = input[..end].strip_suffix(b"\r").ok_or(BAD)?;
        let digit_count = line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count();
        let (digits, extensions) = line.split_at(digit_count);
        let digits = str::from_utf8(digits).map_err(|_| BAD)?;
        let size = u64::from_str_radix(digits, 16).map_err(|_| BAD)?;
        if !are_valid_extensions(extensions) {
            return Err(BAD);
        }
        self.state = if size == 0 { State::Trailers(0) } else { State::Chunk(size) };
        Ok(Some(BodyPiece::Framing(end + 1)))
    }

    fn read_trailers(
        &mut self,
        input: &[u8],
        searched: usize,
    ) -> Result<Option<BodyPiece>, BodyError> {
        const BAD: BodyError = BodyError("bad trailers");
        let input = &input[..input.len().min(self.max_trailer_bytes)];
        if input.starts_with(b"\r\n") {
            self.state = DONE;
            return Ok(Some(BodyPiece::Trailers(2)));
        }
        if input[0] != b'\n' && !has_empty_line(input, searched) {
            self.state = State::Trailers(input.len());
            let is_over_limit = input.len() == self.max_trailer_bytes;
            return if is_over_limit {
                Err(BodyError("trailers over max_head_bytes"))
            } else {
                Ok(None)
            };
        }
        let mut fields = vec![httparse::EMPTY_HEADER; MAX_FIELDS];
        let Ok(Status::Complete((length, _))) = httparse::parse_headers(input, &mut fields) else {
            return Err(BAD);
        };
        if super::fields::has_bare_line_feed(&input[..length]) {
            return Err(BAD);
        }
        self.state = DONE;
        Ok(Some(BodyPiece::Trailers(length)))
    }
}

/// Whether an empty line ends after the first `searched` bytes. Checking this before each new parse
/// keeps a head that arrives byte by byte from taking quadratic time.
pub(crate) fn has_empty_line(input: &[u8], searched: usize) -> bool {
    let unsearched = &input[searched.saturating_sub(2)..];
    memchr::memchr_iter(b'\n', unsearched)
        .any(|end| matches!(unsearched[end + 1..], [b'\n', ..] | [b'\r', b'\n', ..]))
}

#[inline]
fn are_valid_extensions(extensions: &[u8]) -> bool {
    let has_control = extensions.iter().any(|byte| byte.is_ascii_control() && *byte != b'\t');
    let has_valid_start = matches!(extensions.trim_ascii_start(), [] | [b';', ..]);
    !has_control && has_valid_start && !ends_in_quotes(extensions)
}

/// Some parsers let a quoted extension run past the line end, and would split the body elsewhere.
fn ends_in_quotes(extensions: &[u8]) -> bool {
    let (mut quoted, mut escaped) = (false, false);
    for byte in extensions {
        quoted ^= *byte == b'"' && !escaped;
        escaped = *byte == b'\\' && quoted && !escaped;
    }
    quoted
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// Decodes `encoded` as it arrives in pieces of `sizes`. Returns the data and the number of
    /// bytes consumed, if the body ended.
    fn read(encoded: &[u8], sizes: &[usize]) -> Result<Option<(Vec<u8>, usize)>, BodyError> {
        let mut body = BodyDecoder::new(Framing::Chunked, 64);
        let (mut data, mut taken, mut arrived) = (Vec::new(), 0, 0);
        let mut sizes = sizes.iter().cycle();
        loop {
            match body.next(&encoded[taken..arrived])? {
                Some(BodyPiece::End) => return Ok(Some((data, taken))),
                Some(BodyPiece::Data(count)) => {
                    data.extend(&encoded[taken..taken + count]);
                    taken += count;
                }
                Some(BodyPiece::Framing(count) | BodyPiece::Trailers(count)) => taken += count,
                None if arrived == encoded.len() => return Ok(None),
                None => arrived = encoded.len().min(arrived + sizes.next().unwrap()),
            }
        }
    }

    #[test]
    fn lines_that_parsers_disagree_on_are_refused() {
        for bad in [
            "\r\n\r\n",
            "1\na\r\n0\r\n\r\n",
            "1;a\nb\r\na\r\n0\r\n\r\n",
            "1;a=\"\r\na\r\n0\r\n\r\n",
            "+1\r\na\r\n0\r\n\r\n",
            "0x1\r\na\r\n0\r\n\r\n",
            "1 1\r\na\r\n0\r\n\r\n",
            "10000000000000001\r\na\r\n0\r\n\r\n",
            "1\r\nab\r\n0\r\n\r\n",
            "0\r\n\n",
            "0\r\nA: 1\n\r\n",
            "0\r\nGET / HTTP/1.1\r\n\r\n",
        ] {
            assert!(
                read(bad.as_bytes(), &[1]).is_err() && read(bad.as_bytes(), &[99]).is_err(),
                "{bad:?}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 1000, ..ProptestConfig::default() })]

        #[test]
        fn a_body_reads_the_same_however_it_is_split(
            chunks in prop::collection::vec((prop::collection::vec(any::<u8>(), 1..40), "(;a|;b=\"c\\\\\"d\"| )?"), 0..6),
            trailers in "([a-z]{1,5}: [a-z]{0,5}\r\n){0,3}",
            sizes in prop::collection::vec(1..20usize, 1..8),
        ) {
            let mut encoded = Vec::new();
            for (data, extension) in &chunks {
                encoded.extend([format!("{:X}{extension}\r\n", data.len()).as_bytes(), data, b"\r\n"].concat());
            }
            encoded.extend(format!("0\r\n{trailers}\r\n").bytes());
            let expected = (chunks.into_iter().flat_map(|(data, _)| data).collect(), encoded.len());
            encoded.extend(b"GET /next");
            prop_assert_eq!(read(&encoded, &sizes), Ok(Some(expected)));
        }

        #[test]
        fn splitting_never_changes_what_junk_means(
            encoded in "(0|1|a|;|:| |\"|\r\n|\r\n|\r|\n){0,16}",
            sizes in prop::collection::vec(1..5usize, 1..4),
        ) {
            prop_assert_eq!(read(encoded.as_bytes(), &sizes), read(encoded.as_bytes(), &[999]));
        }
    }
}
