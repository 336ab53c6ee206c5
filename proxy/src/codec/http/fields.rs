//! Reads what header fields say about framing, and normalizes heads that are legal but unusual.

use memchr::memchr_iter;

use super::error::HeadError;

/// What a head's fields say about how its message and connection are framed.
#[derive(Default)]
pub(super) struct FieldSummary {
    pub length: Option<u64>,
    pub is_length_repeated: bool,
    pub codings: TransferCodings,
    pub host_count: usize,
    pub has_close: bool,
    pub has_keep_alive: bool,
    pub has_upgrade: bool,
    pub expects_continue: bool,
    pub binds_connection: bool,
}

/// The `Transfer-Encoding` list.
#[derive(Default)]
pub(super) struct TransferCodings {
    pub is_present: bool,
    pub ends_chunked: bool,
    pub has_chunked_before_last: bool,
    pub has_unknown: bool,
}

impl FieldSummary {
    #[inline]
    pub fn from_fields(fields: &[httparse::Header<'_>]) -> Result<Self, HeadError> {
        let mut summary = Self::default();
        for httparse::Header { name, value } in fields {
            let is = |known: &str| name.eq_ignore_ascii_case(known);
            match name.len() {
                4 if is("host") => {
                    summary.host_count += 1;
                    if !is_valid_host(value) {
                        return Err(HeadError::Malformed("a bad Host"));
                    }
                }
                6 if is("expect") => {
                    summary.expects_continue |= value.eq_ignore_ascii_case(b"100-continue")
                }
                7 if is("upgrade") => summary.has_upgrade = true,
                10 if is("connection") => summary.read_connection(value)?,
                13 if is("authorization") => {
                    let scheme = value.split(|byte| *byte == b' ').next().unwrap_or_default();
                    summary.binds_connection |= is_one_of(scheme, &["ntlm", "negotiate"]);
                }
                14 if is("content-length") => summary.read_length(value)?,
                // Some parsers ignore such a value, and would miss the `chunked` at its end.
                17 if is("transfer-encoding") && !value.is_ascii() => {
                    return Err(HeadError::Malformed("a Transfer-Encoding that is not ASCII"));
                }
                17 if is("transfer-encoding") => summary.codings.read(value),
                _ => {}
            }
        }
        if summary.codings.is_present && summary.length.is_some() {
            return Err(HeadError::Malformed("both Transfer-Encoding and Content-Length"));
        }
        Ok(summary)
    }

    /// Whether the sender will keep the connection for another exchange.
    pub fn persists(&self, is_http_11: bool) -> bool {
        !self.has_close && (is_http_11 || self.has_keep_alive)
    }

    fn read_connection(&mut self, value: &[u8]) -> Result<(), HeadError> {
        for option in list_items(value) {
            if option.eq_ignore_ascii_case(b"keep-alive") {
                self.has_keep_alive = true;
            } else if option.eq_ignore_ascii_case(b"close") {
                self.has_close = true;
            } else if is_one_of(option, &["content-length", "host"]) {
                // The next hop would remove the field and read the message differently from us.
                return Err(HeadError::Malformed("Connection names a framing field"));
            }
        }
        Ok(())
    }

    fn read_length(&mut self, value: &[u8]) -> Result<(), HeadError> {
        for digits in list_items(value) {
            let length = parse_length(digits);
            if length.is_none() || self.length.is_some_and(|earlier| Some(earlier) != length) {
                return Err(HeadError::Malformed("a bad or disagreeing Content-Length"));
            }
            self.is_length_repeated |= self.length.is_some();
            self.length = length;
        }
        Ok(())
    }
}

impl TransferCodings {
    fn read(&mut self, value: &[u8]) {
        self.is_present = true;
        for coding in list_items(value) {
            self.has_chunked_before_last |= self.ends_chunked;
            self.ends_chunked = coding.eq_ignore_ascii_case(b"chunked");
            self.has_unknown |= !self.ends_chunked
                && !is_one_of(coding, &["gzip", "x-gzip", "deflate", "compress", "x-compress"]);
        }
    }
}

#[inline]
fn is_valid_host(value: &[u8]) -> bool {
    value.iter().all(|byte| byte.is_ascii_graphic() && !matches!(byte, b'/' | b'@' | b'?' | b'#'))
}

/// Parses a decimal of at most 19 digits, which cannot overflow.
#[inline]
fn parse_length(digits: &[u8]) -> Option<u64> {
    if !(1..=19).contains(&digits.len()) || !digits.iter().all(u8::is_ascii_digit) {
        return None;
    }
    Some(digits.iter().fold(0, |sum, digit| sum * 10 + u64::from(digit - b'0')))
}

/// The items of a comma-separated value.
pub(crate) fn list_items(value: &[u8]) -> impl Iterator<Item = &[u8]> {
    value.split(|byte| *byte == b',').map(<[u8]>::trim_ascii)
}

fn is_one_of(word: &[u8], known: &[&str]) -> bool {
    known.iter().any(|known| word.eq_ignore_ascii_case(known.as_bytes()))
}

/// The lines of a head, without their ends, up to the empty one.
pub(crate) fn head_lines(head: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut start = 0;
    memchr_iter(b'\n', head)
        .map(move |end| {
            let line = &head[std::mem::replace(&mut start, end + 1)..end];
            line.strip_suffix(b"\r").unwrap_or(line)
        })
        .take_while(|line| !line.is_empty())
}

/// A field line's name and value.
pub(crate) fn split_field(line: &[u8]) -> (&[u8], &[u8]) {
    let colon = memchr::memchr(b':', line).unwrap_or(line.len());
    (line[..colon].trim_ascii_end(), line.get(colon + 1..).unwrap_or_default().trim_ascii())
}

#[inline]
pub(super) fn has_bare_line_feed(head: &[u8]) -> bool {
    // This fold has no early exit, so that the compiler can vectorize it.
    let is_bare = |(before, byte): (&u8, &u8)| (*byte == b'\n') & (*before != b'\r');
    head.first() == Some(&b'\n')
        || head.iter().zip(&head[1..]).fold(false, |found, pair| found | is_bare(pair))
}

/// Rewrites a head so that every parser reads it as we did: CRLF line ends, no folded lines, no
/// space before a colon, and one Content-Length.
pub(super) fn normalize_head(
    start_line: &[u8],
    fields: &[httparse::Header<'_>],
    length: Option<u64>,
) -> Vec<u8> {
    let mut head = [start_line, b"\r\n"].concat();
    let mut length = length.map(|length| length.to_string());
    for field in fields {
        if !field.name.eq_ignore_ascii_case("content-length") {
            let unfolded: Vec<u8> = field
                .value
                .iter()
                .map(|byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { *byte })
                .collect();
            write_field(&mut head, field.name.as_bytes(), &unfolded);
        } else if let Some(length) = length.take() {
            write_field(&mut head, field.name.as_bytes(), length.as_bytes());
        }
    }
    head.extend(b"\r\n");
    head
}

pub(crate) fn write_field(head: &mut Vec<u8>, name: &[u8], value: &[u8]) {
    for part in [name, b": ", value, b"\r\n"] {
        head.extend_from_slice(part);
    }
}

/// A head with one more field at its end.
pub(super) fn with_field(head: &[u8], name: &str, value: &str) -> Vec<u8> {
    let mut extended = head[..head.len() - 2].to_vec();
    write_field(&mut extended, name.as_bytes(), value.as_bytes());
    extended.extend(b"\r\n");
    extended
}
