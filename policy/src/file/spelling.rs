//! Matches words leniently, and suggests the nearest spelling of an unknown one.

/// Above this Jaro-Winkler similarity, a word is taken for a typo of another.
const TYPO_SIMILARITY: f64 = 0.8;
/// Comparing is quadratic, so only the start of a long word is used.
const MAX_COMPARED_CHARS: usize = 64;

/// Returns advice for a word that is not among `known`.
pub fn nearest(word: &str, known: &[&str]) -> String {
    match most_similar(word, known) {
        Some((best, similarity)) if similarity > TYPO_SIMILARITY => {
            format!("did you mean `{best}`?")
        }
        Some((best, _)) => format!("the nearest is `{best}` (valid: {})", known.join(", ")),
        None => "there are none to choose from".into(),
    }
}

/// Finds `written` among `choices`, in any letter case and with a space or hyphen for an underscore.
pub(crate) fn match_keyword<'a, T: Copy>(
    written: &str,
    choices: impl IntoIterator<Item = (&'a str, T)>,
) -> Result<T, String> {
    let word = written.to_lowercase().replace([' ', '-'], "_");
    let mut names = Vec::new();
    for (name, choice) in choices {
        if name == word {
            return Ok(choice);
        }
        names.push(name);
    }
    Err(format!("{written:?} is not supported; {}", nearest(&word, &names)))
}

/// Whether `word` is one of `known`, or a typo of one.
pub(super) fn is_known_or_typo(word: &str, known: &[&str]) -> bool {
    most_similar(word, known).is_some_and(|(_, similarity)| similarity > TYPO_SIMILARITY)
}

/// Whether this is white space, including the invisible kinds in text pasted from a web page.
pub(super) fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}')
}

fn most_similar<'a>(word: &str, known: &[&'a str]) -> Option<(&'a str, f64)> {
    let word: String = word.trim().to_lowercase().chars().take(MAX_COMPARED_CHARS).collect();
    let scored =
        known.iter().map(|name| (*name, strsim::jaro_winkler(&word, &name.to_lowercase())));
    scored.max_by(|a, b| a.1.total_cmp(&b.1))
}
