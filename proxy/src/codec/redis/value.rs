//! Finding the end of a RESP2 or RESP3 value, however deep or large, in constant memory.

pub(super) const NOT_RESP: &str = "it does not read as the Redis protocol";
/// No server sends or accepts a longer line.
pub(super) const MAX_LINE_BYTES: usize = 64 << 10;

#[derive(Default)]
pub(crate) struct ValueScanner {
    /// Each array or map adds its elements to this count, so nesting needs no stack.
    values_left: u64,
    /// The rest of the current bulk string, including its line end.
    bytes_left: u64,
    pub last_integer: i64,
}

/// The bytes are not valid RESP.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct NotResp;

impl ValueScanner {
    #[inline]
    pub fn start(&mut self) {
        self.values_left = 1;
    }

    #[inline]
    pub fn is_done(&self) -> bool {
        self.values_left == 0 && self.bytes_left == 0
    }

    /// Returns how much of `input` belongs to the value. The scan stops before an unfinished or bad
    /// line, and reports a bad line only when it is the first.
    #[inline]
    pub fn advance(&mut self, input: &[u8]) -> Result<usize, NotResp> {
        let mut scanned = 0;
        loop {
            let skipped = self.bytes_left.min((input.len() - scanned) as u64);
            (self.bytes_left, scanned) = (self.bytes_left - skipped, scanned + skipped as usize);
            if self.values_left == 0 || scanned == input.len() {
                return Ok(scanned);
            }
            match self.read_header(&input[scanned..]) {
                Ok(Some(length)) => scanned += length,
                Err(NotResp) if scanned == 0 => return Err(NotResp),
                Ok(None) | Err(NotResp) => return Ok(scanned),
            }
        }
    }

    #[inline]
    fn read_header(&mut self, input: &[u8]) -> Result<Option<usize>, NotResp> {
        let Some((kind, text, length)) = parse_line(input)? else { return Ok(None) };
        let size = || match parse_integer(text) {
            Some(size @ -1..) => Ok(u64::try_from(size).ok()),
            _ => Err(NotResp),
        };
        let elements = match kind {
            b'$' | b'=' | b'!' => {
                self.bytes_left = size()?.map_or(0, |size| size + 2);
                0
            }
            b'*' | b'~' | b'>' => size()?.unwrap_or(0),
            b'%' => size()?.unwrap_or(0) * 2,
            // Attributes come before the value that they describe.
            b'|' => size()?.unwrap_or(0) * 2 + 1,
            b':' => {
                self.last_integer = parse_integer(text).unwrap_or(i64::MAX);
                0
            }
            _ => 0,
        };
        self.values_left = (self.values_left - 1).checked_add(elements).ok_or(NotResp)?;
        Ok(Some(length))
    }
}

/// A line's type, its text, and its whole length.
type Line<'a> = (u8, &'a [u8], usize);

#[inline]
pub(super) fn parse_line(input: &[u8]) -> Result<Option<Line<'_>>, NotResp> {
    match input.first() {
        None => return Ok(None),
        Some(
            b'$' | b'*' | b'+' | b'-' | b':' | b'_' | b',' | b'#' | b'(' | b'=' | b'!' | b'~'
            | b'>' | b'%' | b'|',
        ) => {}
        Some(_) => return Err(NotResp),
    }
    // Nearly every line is a few bytes, for which a vector search is slower.
    let short_line_end = input.iter().take(8).position(|byte| *byte == b'\n');
    match short_line_end
        .or_else(|| memchr::memchr(b'\n', &input[..input.len().min(MAX_LINE_BYTES)]))
    {
        Some(end) => {
            Ok(Some((input[0], input[1..end].strip_suffix(b"\r").ok_or(NotResp)?, end + 1)))
        }
        None if input.len() >= MAX_LINE_BYTES => Err(NotResp),
        None => Ok(None),
    }
}

/// Parses a decimal of at most 18 digits, which cannot overflow.
#[inline]
pub(super) fn parse_integer(text: &[u8]) -> Option<i64> {
    let (sign, digits) = text.strip_prefix(b"-").map_or((1, text), |digits| (-1, digits));
    let is_number = (1..=18).contains(&digits.len()) && digits.iter().all(u8::is_ascii_digit);
    is_number.then(|| sign * digits.iter().fold(0, |sum, digit| sum * 10 + i64::from(digit - b'0')))
}

/// The bulk strings at the start of `input`, as far as they are whole.
#[inline]
pub(super) fn bulk_strings(mut input: &[u8]) -> impl Iterator<Item = &[u8]> {
    std::iter::from_fn(move || {
        let (b'$', text, header) = parse_line(input).ok()?? else { return None };
        let end = header + usize::try_from(parse_integer(text)?).ok()?;
        let string = input.get(header..end)?;
        input = input.get(end + 2..).unwrap_or_default();
        Some(string)
    })
}
