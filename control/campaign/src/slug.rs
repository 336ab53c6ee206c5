//! Turns any name into one that is safe in a file name.

const MAX_CHARS: usize = 60;

/// Keeps ASCII letters and digits, in lower case, with a dash between words.
pub fn slug(name: &str) -> String {
    let words = name.split(|c: char| !c.is_ascii_alphanumeric());
    let words: Vec<_> = words.filter(|word| !word.is_empty()).collect();
    if words.is_empty() {
        return "unnamed".into();
    }
    words.join("-").to_ascii_lowercase().chars().take(MAX_CHARS).collect()
}
