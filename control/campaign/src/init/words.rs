//! Looks for whole words in names and paths.

/// Whether any of `words` stands in `text` between punctuation, in any case.
pub(super) fn has_word(text: &str, words: &[&str]) -> bool {
    let mut found = text.split(|c: char| !c.is_ascii_alphanumeric());
    found.any(|found| words.iter().any(|word| found.eq_ignore_ascii_case(word)))
}
