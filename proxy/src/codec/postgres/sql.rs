//! Scans SQL word by word for the statements that it holds, and for the start or end of a
//! transaction.

use brownout_policy::command::{STATEMENTS, statement_alias};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SqlSummary {
    /// It is COMMIT if any statement commits, and otherwise the first statement's keyword.
    pub name: Option<&'static str>,
    /// Each statement sets the bit of its keyword's index in [`STATEMENTS`].
    pub statements: u64,
    /// The last statement that begins or ends a transaction.
    pub boundary: Option<TransactionBoundary>,
    pub commits: bool,
    pub starts_with_begin: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum TransactionBoundary {
    Begin,
    End,
}

#[derive(Clone, Copy)]
enum Token<'a> {
    Word(&'a [u8]),
    Symbol(u8),
}

#[inline]
pub(super) fn summarize(text: &[u8]) -> SqlSummary {
    let (mut summary, mut tokens) = (SqlSummary::default(), Tokens(text));
    while let Some(first) = tokens.find_map(Token::word) {
        let first = statement_alias(first).map_or(first, str::as_bytes);
        let index =
            STATEMENTS.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(first));
        let name = index.map(|index| STATEMENTS[index]);
        summary.statements |= index.map_or(0, |index| 1 << index);
        summary.starts_with_begin |= summary.name.is_none() && name == Some("BEGIN");
        summary.name = summary.name.or(name);
        // Most queries are a single SELECT, whose other words do not matter.
        if name == Some("SELECT") && !tokens.may_hold_another_statement() {
            break;
        }
        let mut rest =
            tokens.by_ref().take_while(|token| !matches!(token, Token::Symbol(b';'))).fuse();
        match name.unwrap_or_default() {
            "BEGIN" => summary.boundary = Some(TransactionBoundary::Begin),
            "COMMIT" | "ROLLBACK"
                if rest.by_ref().any(|token| token.is("TO") || token.is("PREPARED")) => {}
            ending @ ("COMMIT" | "ROLLBACK") => {
                summary.boundary = Some(TransactionBoundary::End);
                summary.commits |= ending == "COMMIT";
            }
            _ => {}
        }
        rest.for_each(drop);
    }
    if summary.commits {
        summary.name = Some("COMMIT");
    }
    summary
}

impl<'a> Token<'a> {
    #[inline]
    fn word(self) -> Option<&'a [u8]> {
        match self {
            Self::Word(word) => Some(word),
            Self::Symbol(_) => None,
        }
    }

    #[inline]
    fn is(self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }
}

/// Splits SQL into tokens, skipping spaces, comments, strings and quoted names.
struct Tokens<'a>(&'a [u8]);

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            self.0 = self.0.trim_ascii_start();
            match self.0 {
                [] => return None,
                [b'-', b'-', ..] => self.skip_past(2, b"\n"),
                [b'/', b'*', ..] => self.skip_comment(),
                [b'\'', ..] => self.skip_past(1, b"'"),
                [b'E' | b'e', b'\'', ..] => self.skip_escaped_string(),
                [b'"', ..] => self.skip_past(1, b"\""),
                [b'$', ..] => self.skip_dollar_token(),
                [first, rest @ ..] if !is_word_byte(*first) => {
                    self.0 = rest;
                    return Some(Token::Symbol(*first));
                }
                text => {
                    let (word, rest) =
                        text.split_at(text.iter().take_while(|byte| is_word_byte(**byte)).count());
                    self.0 = rest;
                    return Some(Token::Word(word));
                }
            }
        }
    }
}

impl Tokens<'_> {
    /// Whether a semicolon is left anywhere but at the very end.
    #[inline]
    fn may_hold_another_statement(&self) -> bool {
        matches!(self.0.trim_ascii_end(), [rest @ .., _] if rest.contains(&b';'))
    }

    /// Skips a dollar-quoted string such as `$tag$text$tag$`, or a parameter such as `$1`.
    #[inline]
    fn skip_dollar_token(&mut self) {
        let rest = &self.0[1..];
        let tag_length =
            rest.iter().take_while(|byte| is_word_byte(**byte) && **byte != b'$').count();
        match self.0.get(..tag_length + 2) {
            Some(quote) if quote.ends_with(b"$") && !quote[1].is_ascii_digit() => {
                self.skip_past(quote.len(), quote)
            }
            _ => self.0 = &rest[tag_length..],
        }
    }

    /// Skips an opening delimiter of this length, and everything up to and including `closing`.
    fn skip_past(&mut self, opening: usize, closing: &[u8]) {
        let text = &self.0[opening..];
        let end = memchr::memmem::find(text, closing).unwrap_or(text.len());
        self.0 = text.get(end + closing.len()..).unwrap_or_default();
    }

    fn skip_comment(&mut self) {
        let mut depth = 0_usize;
        loop {
            (self.0, depth) = match self.0 {
                [b'/', b'*', rest @ ..] => (rest, depth + 1),
                [b'*', b'/', rest @ ..] => (rest, depth - 1),
                [_, rest @ ..] => (rest, depth),
                [] => return,
            };
            if depth == 0 {
                return;
            }
        }
    }

    fn skip_escaped_string(&mut self) {
        self.0 = &self.0[2..];
        loop {
            match self.0 {
                [b'\\', _, rest @ ..] | [b'\'', b'\'', rest @ ..] => self.0 = rest,
                [b'\'', rest @ ..] => return self.0 = rest,
                [_, rest @ ..] => self.0 = rest,
                [] => return,
            }
        }
    }
}

#[inline]
fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statements_are_found_past_comments_and_quotes() {
        for (text, name, count, boundary) in [
            ("/* a /* b; */ COMMIT */ -- END\n (select 1);", Some("SELECT"), 1, None),
            (
                "SELECT ';COMMIT', E'\\';COMMIT', $f$;COMMIT$f$, $$;END$$, \";END\", $1",
                Some("SELECT"),
                1,
                None,
            ),
            (
                "begin; insert into t values ($1); end",
                Some("COMMIT"),
                3,
                Some(TransactionBoundary::End),
            ),
            ("ROLLBACK; BEGIN", Some("ROLLBACK"), 2, Some(TransactionBoundary::Begin)),
            ("START TRANSACTION", Some("BEGIN"), 1, Some(TransactionBoundary::Begin)),
            ("ROLLBACK TO SAVEPOINT a", Some("ROLLBACK"), 1, None),
            ("secret words", None, 0, None),
            ("", None, 0, None),
        ] {
            let summary = summarize(text.as_bytes());
            assert_eq!(
                (summary.name, summary.statements.count_ones(), summary.boundary),
                (name, count, boundary),
                "{text}"
            );
        }
    }
}
