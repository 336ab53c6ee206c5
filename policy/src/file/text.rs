//! From a file's bytes to clean text.

use super::{MAX_FILE_BYTES, Problem};

/// Decodes UTF-8 or marked UTF-16, and makes every line end in LF.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Problem::in_file(None, message));
    }
    let text = match bytes {
        [0xff, 0xfe, rest @ ..] => utf16(rest, u16::from_le_bytes)?,
        [0xfe, 0xff, rest @ ..] => utf16(rest, u16::from_be_bytes)?,
        _ => utf8(bytes)?,
    };
    if text.contains('\0') {
        return Err(Problem::in_file(None, "the file holds NUL bytes; save it as UTF-8 text"));
    }
    // Old Windows tools end a file with Ctrl-Z.
    let text = text.trim_start_matches('\u{feff}').trim_end_matches('\u{1a}');
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

/// Advice for a line that does not parse, when it shows a usual slip.
pub(super) fn syntax_advice(line: &str) -> Option<String> {
    if line.contains(['“', '”', '‘', '’', '„']) {
        return Some("use straight quotes (\") instead of curly ones".into());
    }
    if let Some(blank) = line.chars().find(|c| !c.is_ascii() && is_blank(*c)) {
        return Some(format!("replace the invisible U+{:04X} with a space", u32::from(blank)));
    }
    let (key, value) = line.split_once('=')?;
    let (key, value) = (key.trim(), value.split('#').next()?.trim());
    let lower = value.to_ascii_lowercase();
    if lower == "true" || lower == "false" {
        return (lower != value).then(|| format!("write {key} = {lower}"));
    }
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    if !is_number(value) && is_number(&value.replace(',', ".")) {
        return Some("write numbers with a decimal point and no thousands separator".into());
    }
    let is_bare_word =
        !value.is_empty() && !value.contains(['"', '\'', '[', '{']) && !is_number(value);
    is_bare_word.then(|| format!("write {key} = \"{}\"", value.escape_debug()))
}

/// White space, including the kinds that come along with text pasted from a page.
pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

fn utf8(bytes: &[u8]) -> Result<String, Problem> {
    str::from_utf8(bytes).map(str::to_owned).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|byte| *byte == b'\n').count();
        Problem::in_file(Some(line), "this line is not UTF-8; save the file as UTF-8")
    })
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> Result<String, Problem> {
    let (pairs, odd) = bytes.as_chunks();
    char::decode_utf16(pairs.iter().copied().map(unit))
        .collect::<Result<String, _>>()
        .ok()
        .filter(|_| odd.is_empty())
        .ok_or_else(|| Problem::in_file(None, "the file is broken UTF-16; save it as UTF-8"))
}
