//! Turns a file's bytes into text, and explains common slips in TOML's syntax.

use super::error::Problem;
use super::spelling::is_blank;

/// Larger files are refused.
pub const MAX_FILE_BYTES: usize = 4 << 20;

/// Every line of the result ends in LF, so that a multi-line string is the same on every system.
pub(super) fn decode(bytes: &[u8]) -> Result<String, Problem> {
    if bytes.len() > MAX_FILE_BYTES {
        let message = format!("the file is larger than the limit of {} MiB", MAX_FILE_BYTES >> 20);
        return Err(Problem::in_file(None, message));
    }
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text.replace("\r\n", "\n").replace('\r', "\n");
    if is_malformed {
        let line = text.find(char::REPLACEMENT_CHARACTER).map(|offset| line_at(&text, offset));
        return Err(Problem::in_file(line, "this line is not UTF-8; save the file as UTF-8"));
    }
    Ok(text)
}

/// Returns the line, counted from 1, that holds the byte at `offset`.
pub(super) fn line_at(text: &str, offset: usize) -> usize {
    text.bytes().take(offset).filter(|byte| *byte == b'\n').count() + 1
}

pub(super) fn syntax_problem(text: &str, error: &toml::de::Error) -> Problem {
    let line = error.span().map(|span| line_at(text, span.start));
    let line_text = line.and_then(|line| text.lines().nth(line - 1));
    let mut message = format!("not valid TOML: {}", error.message());
    if let Some(advice) = line_text.and_then(syntax_advice) {
        message = format!("{message}; {advice}");
    }
    Problem::in_file(line, message)
}

fn syntax_advice(line: &str) -> Option<String> {
    if line.contains('\0') {
        return Some("the file holds NUL bytes; save it as UTF-8 text".into());
    }
    if line.contains(['“', '”', '‘', '’', '„']) {
        return Some("use straight quotes (\") instead of curly ones".into());
    }
    if let Some(blank) = line.chars().find(|c| !c.is_ascii() && is_blank(*c)) {
        return Some(format!("replace the invisible U+{:04X} with a space", u32::from(blank)));
    }
    let (key, value) = line.split_once('=')?;
    let value_without_comment = value.split('#').next()?;
    value_advice(key.trim(), value_without_comment.trim())
}

fn value_advice(key: &str, value: &str) -> Option<String> {
    let is_number = |text: &str| text.parse::<f64>().is_ok();
    if matches!(value, "" | "true" | "false") || is_number(value) {
        return None;
    }
    let lower = value.to_ascii_lowercase();
    if lower == "true" || lower == "false" {
        return Some(format!("write {key} = {lower}"));
    }
    if is_number(&value.replace(',', ".")) {
        return Some("write numbers with a decimal point and no thousands separator".into());
    }
    let is_bare_word = !value.contains(['"', '\'', '[', '{']);
    is_bare_word.then(|| format!("write {key} = \"{}\"", value.escape_debug()))
}
