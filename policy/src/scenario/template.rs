//! Text in which `{{uuid}}`, `{{seq}}`, `{{data.column}}` and captured names stand for values that
//! differ in each request.

use std::fmt::Write;

use super::escape::{Escape, Syntax};
use crate::file::nearest;

/// Finding the escape of each takes a pass over the text.
const MAX_PLACEHOLDERS: usize = 1_000;
/// The most that values may add to one request, since every open request holds its own.
pub(super) const MAX_ADDED_BYTES: usize = 128 << 10;
pub(super) const TOO_MUCH_ADDED: &str = "its values add over 128 KiB";

#[derive(Clone, Debug)]
pub(super) struct Template {
    parts: Vec<TemplatePart>,
    text_bytes: usize,
}

#[derive(Clone, Debug, PartialEq)]
enum TemplatePart {
    Text(String),
    Uuid,
    Seq,
    Column(usize, Escape),
    Captured(usize, Escape),
}

/// The names that a template may use, beside `uuid` and `seq`.
#[derive(Clone, Copy, Default)]
pub struct Scope<'a> {
    pub(super) columns: Columns<'a>,
    pub(super) captured: &'a [String],
    /// An unknown word in double braces is an error. Otherwise it stays text.
    pub(super) is_strict: bool,
}

#[derive(Clone, Copy, Default)]
pub(super) enum Columns<'a> {
    #[default]
    NoFile,
    /// The file has not been read, so any name may be right.
    Unread,
    Named(&'a [String]),
}

/// The values of one request's placeholders. A placeholder that is used twice gets the same value twice.
#[derive(Clone, Copy, Default)]
pub struct PlaceholderValues<'a> {
    pub seq: u64,
    pub random: u128,
    pub row: &'a [String],
    pub captured: &'a [String],
    /// The path of the journey's previous request, from which a relative URL starts.
    pub base: &'a str,
}

impl Template {
    /// A template with no placeholders, whatever braces `text` has.
    pub fn verbatim(text: String) -> Self {
        Self { text_bytes: text.len(), parts: vec![TemplatePart::Text(text)] }
    }

    /// Any other braces stay text, since JSON is full of them.
    pub fn parse(text: &str, syntax: Syntax, scope: Scope<'_>) -> Result<Self, String> {
        let (mut parts, mut copied_until) = (Vec::new(), 0);
        for (span, word) in placeholders(text) {
            let Some(part) = scope.part(word, || syntax.escape_after(&text[..span.start]))? else {
                continue;
            };
            parts.extend([TemplatePart::Text(text[copied_until..span.start].into()), part]);
            copied_until = span.end;
        }
        parts.push(TemplatePart::Text(text[copied_until..].into()));
        Ok(Self { parts, text_bytes: text.len() })
    }

    /// Whether `text` has a word in double braces that is neither `uuid` nor `seq`.
    pub fn has_unknown_placeholder(text: &str) -> bool {
        placeholders(text).any(|(_, word)| Scope::default().part(word, || Escape::None) == Ok(None))
    }

    /// Whether `text` is one placeholder and nothing else.
    pub fn is_one_placeholder(text: &str) -> bool {
        placeholders(text).next().is_some_and(|(span, _)| span == (0..text.len()))
    }

    pub fn without_placeholders(text: &str) -> String {
        let spans = Vec::from_iter(placeholders(text).map(|(span, _)| span));
        spans.into_iter().rfold(text.to_owned(), |mut text, span| {
            text.replace_range(span, "");
            text
        })
    }

    /// Whether `text` has `{{uuid}}`, `{{seq}}` or a column. SQL uses double braces too, for arrays.
    pub fn has_own_placeholder(text: &str) -> bool {
        let scope = Scope { columns: Columns::Unread, captured: &[], is_strict: true };
        placeholders(text).any(|(_, word)| scope.part(word, || Escape::None).is_ok())
    }

    /// Whether it has a value from a data file or a response.
    pub fn has_outside_value(&self) -> bool {
        self.parts
            .iter()
            .any(|part| matches!(part, TemplatePart::Column(..) | TemplatePart::Captured(..)))
    }

    pub fn text_bytes(&self) -> usize {
        self.text_bytes
    }

    pub fn varies(&self) -> bool {
        self.parts.len() > 1
    }

    /// An error never repeats a value.
    #[inline]
    pub fn fill(&self, values: PlaceholderValues<'_>) -> Result<String, &'static str> {
        let mut filled = String::with_capacity(self.text_bytes + 32 * (self.parts.len() - 1));
        let value = |list: &'_ [String], index: usize, escape: Escape, filled: &mut String| {
            escape.write(list.get(index).map_or("", String::as_str), values.base, filled)?;
            if filled.len() > self.text_bytes + MAX_ADDED_BYTES {
                Err(TOO_MUCH_ADDED)
            } else {
                Ok(())
            }
        };
        for part in &self.parts {
            match part {
                TemplatePart::Text(text) => filled += text,
                TemplatePart::Seq => _ = write!(filled, "{}", values.seq),
                TemplatePart::Uuid => {
                    _ = write!(
                        filled,
                        "{}",
                        uuid::Builder::from_random_bytes(values.random.to_le_bytes()).into_uuid()
                    );
                }
                TemplatePart::Column(index, escape) => {
                    value(values.row, *index, *escape, &mut filled)?
                }
                TemplatePart::Captured(index, escape) => {
                    value(values.captured, *index, *escape, &mut filled)?
                }
            }
        }
        Ok(filled)
    }
}

impl Scope<'_> {
    /// Refuses a text with a placeholder that this scope does not have.
    pub(super) fn check(self, text: &str) -> Result<(), String> {
        if self.is_strict && placeholders(text).count() > MAX_PLACEHOLDERS {
            return Err(format!("a text has at most {MAX_PLACEHOLDERS} placeholders"));
        }
        placeholders(text).try_for_each(|(_, word)| self.part(word, || Escape::None).map(drop))
    }

    /// `None` if the word stays text.
    fn part(self, word: &str, escape: impl Fn() -> Escape) -> Result<Option<TemplatePart>, String> {
        let position = |names: &[String], wanted: &str| {
            names.iter().position(|name| name.to_lowercase() == wanted.to_lowercase())
        };
        let unknown = |what: &str, names: &[String], wanted: &str| {
            let names = Vec::from_iter(names.iter().map(String::as_str));
            let advice = if names.is_empty() {
                String::new()
            } else {
                format!("; {}", nearest(wanted, &names))
            };
            format!("{{{{{word}}}}} is {what}{advice}")
        };
        Ok(Some(match (word.strip_prefix("data."), self.columns) {
            _ if word.eq_ignore_ascii_case("uuid") => TemplatePart::Uuid,
            _ if word.eq_ignore_ascii_case("seq") => TemplatePart::Seq,
            _ if !self.is_strict => return Ok(None),
            (Some(_), Columns::NoFile) => {
                return Err(format!("{{{{{word}}}}} needs a `data` file under [load]"));
            }
            (Some(_), Columns::Unread) => TemplatePart::Column(0, escape()),
            (Some(column), Columns::Named(names)) => {
                let index = position(names, column)
                    .ok_or_else(|| unknown("no column of the data file", names, column))?;
                TemplatePart::Column(index, escape())
            }
            (None, _) => {
                let index = position(self.captured, word).ok_or_else(|| {
                    unknown("not captured by an earlier step", self.captured, word)
                })?;
                TemplatePart::Captured(index, escape())
            }
        }))
    }
}

/// Finds each word in double braces, and the range that it takes up with its braces.
fn placeholders(text: &str) -> impl Iterator<Item = (std::ops::Range<usize>, &str)> {
    text.match_indices("}}").filter_map(|(end, _)| {
        let before = text[..end]
            .trim_end_matches(|letter: char| letter.is_alphanumeric() || " _$.-".contains(letter));
        let word = text[before.len()..end].trim();
        (before.ends_with("{{") && !word.is_empty()).then(|| (before.len() - 2..end + 2, word))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(text: &str, syntax: Syntax, value: &str) -> Result<String, String> {
        let (names, values) = (["x".to_owned()], [value.to_owned()]);
        let scope = Scope { columns: Columns::Named(&names), captured: &names, is_strict: true };
        let values =
            PlaceholderValues { seq: 7, random: 0, row: &values, captured: &values, base: "/" };
        Ok(Template::parse(text, syntax, scope)?.fill(values)?)
    }

    #[test]
    fn other_braces_stay_text() {
        let template = Template::parse(
            r#"{"a":{"n":{{ SEQ }}},"b":"{{other}}","c":"{{uuid}}"}"#,
            Syntax::Json,
            Scope::default(),
        );
        let filled =
            template.unwrap().fill(PlaceholderValues { seq: 7, ..PlaceholderValues::default() });
        assert_eq!(
            filled.unwrap(),
            r#"{"a":{"n":7},"b":"{{other}}","c":"00000000-0000-4000-8000-000000000000"}"#
        );
        assert!(
            Template::has_unknown_placeholder("{{other}}")
                && !Template::has_unknown_placeholder("{{seq}} {{}}")
        );
    }

    #[test]
    fn a_value_stays_one_value_wherever_it_goes() {
        for (text, syntax, value, expected) in [
            (
                "/a/{{x}}?q={{data.X}}",
                Syntax::Target,
                "b/c &é",
                "/a/b%2Fc%20%26%C3%A9?q=b%2Fc%20%26%C3%A9",
            ),
            ("{{x}}", Syntax::Target, "http://other.test/a?b=1#c", "/a?b=1"),
            (r#"{"a\"": "{{x}}"}"#, Syntax::Json, "\",\n\"", r#"{"a\"": "\",\n\""}"#),
            (r#"{"a": {{x}}}"#, Syntax::Json, "12", r#"{"a": 12}"#),
            (r#"{"a": {{x}}}"#, Syntax::Json, r#"1, "b": 2"#, r#"{"a": "1, \"b\": 2"}"#),
            ("a={{x}}", Syntax::Form, "b&c=d+", "a=b%26c%3Dd%2B"),
            ("<a>{{x}}</a>", Syntax::Markup, "<&", "<a>&#60;&#38;</a>"),
        ] {
            assert_eq!(fill(text, syntax, value).unwrap(), expected);
        }
        assert!(fill("Bearer {{x}}", Syntax::Header, "a\r\nb: c").is_err());
        assert!(fill(&"{{x}}".repeat(9), Syntax::Plain, &"a".repeat(20_000)).is_err());
    }

    #[test]
    fn an_unknown_name_is_refused_where_there_are_names() {
        assert!(
            fill("{{y}}", Syntax::Plain, "")
                .unwrap_err()
                .starts_with("{{y}} is not captured by an earlier step")
        );
        assert!(
            fill("{{data.y}}", Syntax::Plain, "")
                .unwrap_err()
                .starts_with("{{data.y}} is no column")
        );
    }

    #[test]
    fn odd_braces_and_foreign_names_stay_text() {
        let template = Template::parse(
            "é{{ UUID }}/{{seq}}{{name}}}}{{$guid}}",
            Syntax::Plain,
            Scope::default(),
        )
        .unwrap();
        let filled = template.fill(PlaceholderValues { seq: 7, ..PlaceholderValues::default() });
        assert_eq!(filled.unwrap(), "é00000000-0000-4000-8000-000000000000/7{{name}}}}{{$guid}}");
        assert!(Template::has_unknown_placeholder("{{$guid}}"));
    }
}
