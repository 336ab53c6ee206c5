//! Text in which `{{uuid}}` and `{{seq}}` stand for values that differ in each request.

use std::fmt::Write;

#[derive(Clone, Debug)]
pub(super) struct Template(Vec<Piece>);

#[derive(Clone, Debug, PartialEq)]
enum Piece {
    Text(String),
    Uuid,
    Seq,
}

/// One request's values. A placeholder that is used twice gets the same value twice.
#[derive(Clone, Copy)]
pub struct Unique {
    pub seq: u64,
    pub random: u128,
}

impl Template {
    /// For secrets, which are sent as they are.
    pub fn verbatim(text: String) -> Self {
        Self(vec![Piece::Text(text)])
    }

    /// Any other braces stay text, since JSON is full of them.
    pub fn parse(text: &str) -> Self {
        let (mut pieces, mut taken) = (Vec::new(), 0);
        for (span, word) in placeholders(text) {
            let Some(piece) = Piece::named(word) else { continue };
            pieces.extend([Piece::Text(text[taken..span.start].into()), piece]);
            taken = span.end;
        }
        pieces.push(Piece::Text(text[taken..].into()));
        Self(pieces)
    }

    /// A word in double braces that is no placeholder.
    pub fn stranger(text: &str) -> bool {
        placeholders(text).any(|(_, word)| Piece::named(word).is_none())
    }

    pub fn varies(&self) -> bool {
        self.0.len() > 1
    }

    pub fn fill(&self, unique: Unique) -> String {
        let mut filled = String::new();
        for piece in &self.0 {
            let _ = match piece {
                Piece::Text(text) => filled.write_str(text),
                Piece::Seq => write!(filled, "{}", unique.seq),
                Piece::Uuid => write!(
                    filled,
                    "{}",
                    uuid::Builder::from_random_bytes(unique.random.to_le_bytes()).into_uuid()
                ),
            };
        }
        filled
    }
}

impl Piece {
    fn named(word: &str) -> Option<Self> {
        [("uuid", Self::Uuid), ("seq", Self::Seq)]
            .into_iter()
            .find(|(name, _)| word.eq_ignore_ascii_case(name))
            .map(|(_, piece)| piece)
    }
}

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
        let fill = |text| Template::parse(text).fill(Unique { seq: 7, random: 0 });
        assert_eq!(fill(r#"{"a":{"n":{{seq}}}}"#), r#"{"a":{"n":7}}"#);
        assert_eq!(
            fill("é{{ UUID }}/{{seq}}{{name}}}}"),
            "é00000000-0000-4000-8000-000000000000/7{{name}}}}"
        );
        assert!(Template::stranger("{{$guid}}") && !Template::stranger(r#"{"a":{"n":1}}{{seq}}"#));
    }
}
