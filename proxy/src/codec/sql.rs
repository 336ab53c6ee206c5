//! Scans SQL word by word for the statements that it holds, and for the start or end of a
//! transaction.

use brownout_policy::command::{STATEMENTS, statement_alias};
use brownout_policy::sql::{Dialect, Token, Tokens};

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

#[inline]
pub(super) fn summarize(text: &[u8], dialect: Dialect) -> SqlSummary {
    let (mut summary, mut tokens) = (SqlSummary::default(), Tokens(text, dialect));
    while let Some(first) = tokens.find_map(Token::word) {
        if dialect == Dialect::Mysql && starts_settings(first, &tokens) {
            tokens.find(|token| token.is("FOR"));
            continue;
        }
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
        if dialect == Dialect::Mysql && has_unquoted_body(name, &tokens) {
            summary.starts_with_begin = false;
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

/// MariaDB's `SET STATEMENT ... FOR` only changes settings for the statement that follows.
#[inline]
fn starts_settings(first: &[u8], rest: &Tokens<'_>) -> bool {
    first.eq_ignore_ascii_case(b"SET")
        && Tokens(rest.0, rest.1).next().is_some_and(|token| token.is("STATEMENT"))
}

/// MySQL does not quote the body of a routine or a block, so its statements and its `END` would be
/// taken for commands. `rest` follows the statement's first word.
fn has_unquoted_body(name: Option<&str>, rest: &Tokens<'_>) -> bool {
    match name {
        Some("BEGIN") => Tokens(rest.0, rest.1).next().is_some_and(|token| token.is("NOT")),
        Some("CREATE" | "ALTER") | None => true,
        Some(_) => false,
    }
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
            let summary = summarize(text.as_bytes(), Dialect::Postgres);
            assert_eq!(
                (summary.name, summary.statements.count_ones(), summary.boundary),
                (name, count, boundary),
                "{text}"
            );
        }
    }

    #[test]
    fn a_statement_with_settings_of_its_own_keeps_its_name() {
        let text = b"SET STATEMENT max_statement_time=5 FOR INSERT INTO t VALUES (1)";
        assert_eq!(summarize(text, Dialect::Mysql).name, Some("INSERT"));
    }

    #[test]
    fn the_body_of_a_mysql_routine_is_not_run() {
        let summary = summarize(b"CREATE PROCEDURE p() BEGIN DELETE FROM t; END", Dialect::Mysql);
        assert_eq!((summary.name, summary.commits), (Some("CREATE"), false));
    }
}
