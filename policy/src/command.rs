//! The names of database commands and of their errors.

use crate::file::{Node, Problem};

pub const MAX_NAME_BYTES: usize = 32;

/// The words that a PostgreSQL statement can start with, but for the other spellings in
/// [`statement_alias`]. Nothing else of a statement is ever matched or reported.
pub const STATEMENTS: [&str; 49] = [
    "SELECT",
    "INSERT",
    "UPDATE",
    "DELETE",
    "BEGIN",
    "COMMIT",
    "ROLLBACK",
    "WITH",
    "SET",
    "COPY",
    "ALTER",
    "ANALYZE",
    "CALL",
    "CHECKPOINT",
    "CLOSE",
    "CLUSTER",
    "COMMENT",
    "CREATE",
    "DEALLOCATE",
    "DECLARE",
    "DISCARD",
    "DO",
    "DROP",
    "EXECUTE",
    "EXPLAIN",
    "FETCH",
    "GRANT",
    "IMPORT",
    "LISTEN",
    "LOAD",
    "LOCK",
    "MERGE",
    "MOVE",
    "NOTIFY",
    "PREPARE",
    "REASSIGN",
    "REFRESH",
    "REINDEX",
    "RELEASE",
    "RESET",
    "REVOKE",
    "SAVEPOINT",
    "SECURITY",
    "SHOW",
    "TABLE",
    "TRUNCATE",
    "UNLISTEN",
    "VACUUM",
    "VALUES",
];

/// The word in [`STATEMENTS`] that this one, in any letter case, stands for.
pub fn statement_alias(word: &[u8]) -> Option<&'static str> {
    [("END", "COMMIT"), ("ABORT", "ROLLBACK"), ("START", "BEGIN"), ("ANALYSE", "ANALYZE")]
        .into_iter()
        .find(|(alias, _)| word.eq_ignore_ascii_case(alias.as_bytes()))
        .map(|(_, statement)| statement)
}

/// Whether this could be the name of a Redis command, a module's included.
#[inline]
pub fn is_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.first().is_some_and(u8::is_ascii_alphabetic)
        && name
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-'))
}

pub(crate) fn parse_name(text: &str) -> Result<String, String> {
    if is_name(text.as_bytes()) {
        Ok(text.to_ascii_uppercase())
    } else {
        Err("a command is matched by its first word alone, such as \"INCR\" or \"COMMIT\"".into())
    }
}

/// Reads a SQLSTATE, or the word that a Redis error starts with.
pub(crate) fn read_error_code(node: &Node) -> Result<String, Problem> {
    let text = match node.integer::<u32>(10..=99_999) {
        Ok(number) if node.text().is_err() => number.to_string(),
        _ => node.text()?.trim_start_matches('-').to_ascii_uppercase(),
    };
    if (1..=MAX_NAME_BYTES).contains(&text.len())
        && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
    {
        Ok(text)
    } else {
        Err(node.problem("a code is one word, such as \"40001\" or \"LOADING\""))
    }
}
