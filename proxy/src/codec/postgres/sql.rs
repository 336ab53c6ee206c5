//! The little that a shard has to know about a text of SQL: which statements it holds, and whether
//! it begins or ends a transaction. It is read word by word.

use brownout_policy::command::{STATEMENTS, statement_alias};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct SqlSummary {
    /// COMMIT if a statement is one, and else the first statement's word.
    pub name: Option<&'static str>,
    /// A bit for the place of each statement's word in [`STATEMENTS`].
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
    while let Some(first) =
        tokens.find_map(|token| if let Token::Word(word) = token { Some(word) } else { None })
    {
        let first = statement_alias(first).map_or(first, str::as_bytes);
        let place =
            STATEMENTS.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(first));
        let name = place.map(|place| STATEMENTS[place]);
        summary.statements |= place.map_or(0, |place| 1 << place);
        summary.starts_with_begin |= summary.name.is_none() && name == Some("BEGIN");
        summary.name = summary.name.or(name);
        // Most texts are one SELECT, whose words do not matter.
        if name == Some("SELECT")
            && !tokens.0.trim_ascii_end().split_last().is_some_and(|(_, rest)| rest.contains(&b';'))
        {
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
    SqlSummary { name: if summary.commits { Some("COMMIT") } else { summary.name }, ..summary }
}

impl Token<'_> {
    #[inline]
    fn is(self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }
}

/// Leaves out spaces, comments, strings and quoted names.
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
                [b'$', rest @ ..] => {
                    let tag =
                        rest.iter().take_while(|byte| is_in_word(**byte) && **byte != b'$').count();
                    match self
                        .0
                        .get(..tag + 2)
                        .filter(|quote| quote.ends_with(b"$") && !quote[1].is_ascii_digit())
                    {
                        Some(quote) => self.skip_past(quote.len(), quote),
                        None => self.0 = &rest[tag..],
                    }
                }
                [first, rest @ ..] if !is_in_word(*first) => {
                    self.0 = rest;
                    return Some(Token::Symbol(*first));
                }
                text => {
                    let (word, rest) =
                        text.split_at(text.iter().take_while(|byte| is_in_word(**byte)).count());
                    self.0 = rest;
                    return Some(Token::Word(word));
                }
            }
        }
    }
}

impl<'a> Tokens<'a> {
    /// Moves past an opening of this length and the next `closing`.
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
fn is_in_word(byte: u8) -> bool {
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
