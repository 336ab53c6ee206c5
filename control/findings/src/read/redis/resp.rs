//! Parses as much of Redis's wire format as the copy of one command or reply needs.

/// Anything that is nested deeper in a reply is ignored.
const MAX_DEPTH: usize = 8;

#[derive(Debug, PartialEq)]
pub(super) enum Reply<'a> {
    /// A string or a number.
    Scalar(&'a [u8]),
    List(Vec<Reply<'a>>),
    Null,
    Error,
}

/// Returns the command's name and arguments, as far as the copy goes.
pub(super) fn command(bytes: &[u8]) -> Vec<&[u8]> {
    if !bytes.starts_with(b"*") {
        return bytes.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty()).collect();
    }
    let mut rest = bytes;
    let mut words = Vec::new();
    take_line(&mut rest);
    while let Some(Reply::Scalar(word)) = take_reply(&mut rest, MAX_DEPTH) {
        words.push(word);
    }
    words
}

pub(super) fn reply(mut bytes: &[u8]) -> Option<Reply<'_>> {
    take_reply(&mut bytes, 0)
}

fn take_reply<'a>(bytes: &mut &'a [u8], depth: usize) -> Option<Reply<'a>> {
    let (kind, line) = take_line(bytes)?.split_first()?;
    let count = || str::from_utf8(line).ok()?.parse::<usize>().ok();
    match kind {
        b'-' => Some(Reply::Error),
        b'_' => Some(Reply::Null),
        b'$' | b'*' if line.starts_with(b"-") => Some(Reply::Null),
        b'$' | b'=' | b'!' => {
            let content = bytes.split_off(..count()?.min(bytes.len()))?;
            take_line(bytes);
            Some(if *kind == b'!' { Reply::Error } else { Reply::Scalar(content) })
        }
        b'*' | b'~' | b'%' if depth < MAX_DEPTH => {
            let count = count()?.saturating_mul(if *kind == b'%' { 2 } else { 1 });
            Some(Reply::List((0..count).map_while(|_| take_reply(bytes, depth + 1)).collect()))
        }
        b'+' | b':' | b',' | b'(' | b'#' => Some(Reply::Scalar(line)),
        _ => None,
    }
}

fn take_line<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let end = memchr::memchr(b'\n', bytes)?;
    bytes.split_off(..=end).map(<[u8]>::trim_ascii_end)
}
