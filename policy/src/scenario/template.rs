//! Text in which `{{uuid}}` and `{{seq}}` stand for values that differ in each request.

use std::fmt::Write;

#[derive(Clone, Debug)]
pub(super) struct Template(Vec<TemplatePart>);

#[derive(Clone, Debug, PartialEq)]
enum TemplatePart {
    Text(String),
    Uuid,
    Seq,
}

/// The values of one request's placeholders. A placeholder that is used twice gets the same value twice.
#[derive(Clone, Copy)]
pub struct PlaceholderValues {
    pub seq: u64,
    pub random: u128,
}

impl Template {
    /// A template with no placeholders, whatever braces `text` has.
    pub fn verbatim(text: String) -> Self {
        Self(vec![TemplatePart::Text(text)])
    }

    /// Any other braces stay text, since JSON is full of them.
    pub fn parse(text: &str) -> Self {
        let (mut parts, mut copied_until) = (Vec::new(), 0);
        for (span, word) in placeholders(text) {
            let Some(part) = TemplatePart::named(word) else { continue };
            parts.extend([TemplatePart::Text(text[copied_until..span.start].into()), part]);
            copied_until = span.end;
        }
        parts.push(TemplatePart::Text(text[copied_until..].into()));
        Self(parts)
    }

    /// Whether `text` has a word in double braces that is not a placeholder.
    pub fn has_unknown_placeholder(text: &str) -> bool {
        placeholders(text).any(|(_, word)| TemplatePart::named(word).is_none())
    }

    pub fn varies(&self) -> bool {
        self.0.len() > 1
    }

    pub fn fill(&self, unique: PlaceholderValues) -> String {
        let mut filled = String::new();
        for part in &self.0 {
            let _ = match part {
                TemplatePart::Text(text) => filled.write_str(text),
                TemplatePart::Seq => write!(filled, "{}", unique.seq),
                TemplatePart::Uuid => write!(
                    filled,
                    "{}",
                    uuid::Builder::from_random_bytes(unique.random.to_le_bytes()).into_uuid()
                ),
            };
        }
        filled
    }
}

impl TemplatePart {
    fn named(word: &str) -> Option<Self> {
        if word.eq_ignore_ascii_case("uuid") {
            Some(Self::Uuid)
        } else if word.eq_ignore_ascii_case("seq") {
            Some(Self::Seq)
        } else {
            None
        }
    }
}

/// Finds each word in double braces, and the range that it takes up with its braces.
fn placeholders(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    text.match_indices("}}").filter_map(|(end, _)| {
        let before = text[..end].trim_end_matches(|letter: char| {
            letter.is_ascii_alphanumeric() || " _$.".contains(letter)
        });
        let word = text[before.len()..end].trim();
        (before.ends_with("{{") && !word.is_empty()).then(|| (before.len() - 2..end + 2, word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn placeholders_are_filled_and_other_braces_stay() {
        let fill = |text| Template::parse(text).fill(PlaceholderValues { seq: 7, random: 0 });
        assert_eq!(fill(r#"{"a":{"n":{{seq}}}}"#), r#"{"a":{"n":7}}"#);
        assert_eq!(
            fill("é{{ UUID }}/{{seq}}{{name}}}}"),
            "é00000000-0000-4000-8000-000000000000/7{{name}}}}"
        );
        assert!(
            Template::has_unknown_placeholder("{{$guid}}")
                && !Template::has_unknown_placeholder(r#"{"a":{"n":1}}{{seq}}"#)
        );
    }
}
