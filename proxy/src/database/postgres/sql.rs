//! The little that has to be known about a text of SQL. It is never parsed, only read word by word.

use brownout_policy::command::{STATEMENTS, statement_alias};
use brownout_policy::findings::Nature;

use crate::database::dialect::{Places, Work};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Summary {
    /// COMMIT if a statement is one, and else the first statement's word.
    pub name: Option<&'static str>,
    /// A bit for the place of each statement's word in [`STATEMENTS`].
    pub statements: u64,
    /// With no `operation`.
    pub work: Work,
    /// It rolls back to a savepoint.
    pub undoes: bool,
    /// The last statement that begins or ends a transaction.
    pub boundary: Option<Boundary>,
    pub commits: bool,
    /// What it does depends on data that follows it.
    pub copies: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Boundary {
    Begin,
    End,
}

#[derive(Clone, Copy)]
enum Token<'a> {
    Word(&'a [u8]),
    /// A name in double quotes, which is never a keyword.
    Quoted(&'a [u8]),
    Symbol(u8),
}

#[inline]
pub(super) fn summarize(text: &[u8]) -> Summary {
    let (mut summary, mut tokens) = (Summary::default(), Tokens(text));
    while let Some(first) =
        tokens.find_map(|token| if let Token::Word(word) = token { Some(word) } else { None })
    {
        let first = statement_alias(first).map_or(first, str::as_bytes);
        let place =
            STATEMENTS.iter().position(|known| known.as_bytes().eq_ignore_ascii_case(first));
        let name = place.map(|place| STATEMENTS[place]);
        summary.statements |= place.map_or(0, |place| 1 << place);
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
            "BEGIN" => summary.boundary = Some(Boundary::Begin),
            "COMMIT" | "ROLLBACK"
                if rest.by_ref().any(|token| token.is("TO") || token.is("PREPARED")) =>
            {
                (summary.undoes, summary.work) = (true, summary.work.uncommitted());
            }
            ending @ ("COMMIT" | "ROLLBACK") => {
                summary.boundary = Some(Boundary::End);
                summary.commits |= ending == "COMMIT";
            }
            "COPY" => {
                summary.copies = true;
                if rest.by_ref().any(|token| token.is("STDIN")) {
                    summary.work.nature = Nature::Write;
                }
            }
            "INSERT" | "UPDATE" | "DELETE" | "MERGE" | "WITH" | "TRUNCATE" => {
                summary.work = summary
                    .work
                    .then(work(std::iter::once(Token::Word(first)).chain(&mut rest)), None);
            }
            _ => {}
        }
        rest.for_each(drop);
    }
    Summary { name: if summary.commits { Some("COMMIT") } else { summary.name }, ..summary }
}

/// Repeating does harm if it inserts with no ON CONFLICT, or sets a column from itself, as in
/// `n = n + 1`.
fn work<'a>(tokens: impl Iterator<Item = Token<'a>>) -> Work {
    let (mut inserts, mut changes, mut accumulates, mut deletes) = (false, false, false, false);
    let (mut is_assigning, mut column, mut last_name) = (false, &[][..], &[][..]);
    let (mut reads_column, mut has_operator) = (false, false);
    // The first name after the verb, or the last part of it if it has a schema.
    let (mut table, mut is_table_next, mut was_table) = (&[][..], false, false);
    for token in tokens {
        let follows_table = std::mem::take(&mut was_table);
        match token {
            _ if token.is("INSERT") => (inserts, changes, is_table_next) = (true, true, true),
            _ if token.is("DELETE") || token.is("TRUNCATE") => {
                (deletes, changes, is_table_next) = (true, true, true)
            }
            _ if token.is("CONFLICT") || token.is("MATCHED") => inserts = false,
            _ if token.is("MERGE") => changes = true,
            _ if token.is("SET") => (is_assigning, changes) = (true, true),
            _ if token.is("WHERE") || token.is("RETURNING") => is_assigning = false,
            _ if is_table_next
                && ["INTO", "FROM", "TABLE", "ONLY"].iter().any(|word| token.is(word)) => {}
            Token::Word(name) | Token::Quoted(name) if is_table_next => {
                (table, is_table_next, was_table) = (name, false, true)
            }
            Token::Word(name) | Token::Quoted(name) => {
                reads_column |= name.eq_ignore_ascii_case(column);
                last_name = name;
            }
            Token::Symbol(b'.') => is_table_next |= follows_table,
            Token::Symbol(b'=') => (column, reads_column, has_operator) = (last_name, false, false),
            Token::Symbol(b'+' | b'-' | b'*' | b'|') => has_operator = true,
            Token::Symbol(_) => {}
        }
        accumulates |= is_assigning && reads_column && has_operator;
    }
    let nature = match (inserts || accumulates, changes) {
        (true, _) => Nature::Write,
        (false, true) => Nature::Idempotent,
        (false, false) => Nature::Read,
    };
    let table_if = |is_so: bool| {
        if is_so { Places::of(&table.to_ascii_lowercase()) } else { Places::default() }
    };
    Work {
        operation: None,
        nature,
        fills: table_if(inserts && !deletes),
        clears: table_if(deletes && !inserts),
    }
}

impl Token<'_> {
    #[inline]
    fn is(self, keyword: &str) -> bool {
        matches!(self, Self::Word(word) if word.eq_ignore_ascii_case(keyword.as_bytes()))
    }
}

/// Leaves out spaces, comments and strings.
struct Tokens<'a>(&'a [u8]);

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    #[inline]
    fn next(&mut self) -> Option<Token<'a>> {
        loop {
            self.0 = self.0.trim_ascii_start();
            match self.0 {
                [] => return None,
                [b'-', b'-', ..] => _ = self.take_past(2, b"\n"),
                [b'/', b'*', ..] => self.skip_comment(),
                [b'\'', ..] => _ = self.take_past(1, b"'"),
                [b'E' | b'e', b'\'', ..] => self.skip_escaped_string(),
                [b'"', ..] => return Some(Token::Quoted(self.take_past(1, b"\""))),
                [b'$', rest @ ..] => {
                    let tag =
                        rest.iter().take_while(|byte| is_in_word(**byte) && **byte != b'$').count();
                    match self
                        .0
                        .get(..tag + 2)
                        .filter(|quote| quote.ends_with(b"$") && !quote[1].is_ascii_digit())
                    {
                        Some(quote) => _ = self.take_past(quote.len(), quote),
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
    /// Moves past an opening of this length and the next `closing`, and returns what lay between.
    fn take_past(&mut self, opening: usize, closing: &[u8]) -> &'a [u8] {
        let text = &self.0[opening..];
        let end = memchr::memmem::find(text, closing).unwrap_or(text.len());
        self.0 = text.get(end + closing.len()..).unwrap_or_default();
        &text[..end]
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
            ("begin; insert into t values ($1); end", Some("COMMIT"), 3, Some(Boundary::End)),
            ("ROLLBACK; BEGIN", Some("ROLLBACK"), 2, Some(Boundary::Begin)),
            ("START TRANSACTION", Some("BEGIN"), 1, Some(Boundary::Begin)),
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

    #[test]
    fn only_what_adds_up_when_repeated_is_a_write() {
        for (text, nature) in [
            ("INSERT INTO t VALUES (1)", Nature::Write),
            ("WITH n AS (INSERT INTO t VALUES (1) RETURNING 1) SELECT * FROM n", Nature::Write),
            ("INSERT INTO t VALUES (1) ON CONFLICT DO NOTHING", Nature::Idempotent),
            ("INSERT INTO t VALUES (1) ON CONFLICT (id) DO UPDATE SET n = t.n + 1", Nature::Write),
            ("UPDATE t SET \"n\" = coalesce(t.\"n\", 0) - $1 WHERE id = 1", Nature::Write),
            (
                "UPDATE t SET n = -5, seen = now() + interval '1h' WHERE a = a + 1",
                Nature::Idempotent,
            ),
            ("DELETE FROM t", Nature::Idempotent),
            ("UPDATE t SET n = 1 + n", Nature::Write),
            ("UPDATE t SET a = b + 1, n = n", Nature::Idempotent),
            ("DELETE FROM s.T WHERE a = 1; INSERT INTO s.t (a) VALUES (1)", Nature::Idempotent),
            ("DELETE FROM s.cart; INSERT INTO s.orders VALUES (1)", Nature::Write),
            ("TRUNCATE TABLE t; INSERT INTO t VALUES (1)", Nature::Idempotent),
            ("COPY t FROM STDIN", Nature::Write),
            ("WITH n AS (SELECT 'INSERT') SELECT * FROM n FOR UPDATE", Nature::Read),
        ] {
            assert_eq!(summarize(text.as_bytes()).work.nature, nature, "{text}");
        }
    }
}
