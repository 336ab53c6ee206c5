//! The names of database commands and of their errors.

use schemars::json_schema;
use serde::Serialize;

use crate::file::{Value, nearest, text_schema, wrapper};

pub const MAX_NAME_BYTES: usize = 32;
/// A code can be a name such as Kafka's `TRANSACTIONAL_ID_AUTHORIZATION_FAILED`.
const MAX_CODE_BYTES: usize = 48;

/// The words that an SQL statement can start with, apart from the synonyms in [`statement_alias`].
/// Nothing else of a statement is ever matched or reported. Those from `REPLACE` on are only MySQL's.
#[rustfmt::skip]
pub const STATEMENTS: [&str; 62] = [
    "SELECT", "INSERT", "UPDATE", "DELETE", "BEGIN", "COMMIT", "ROLLBACK", "WITH", "SET", "COPY",
    "ALTER", "ANALYZE", "CALL", "CHECKPOINT", "CLOSE", "CLUSTER", "COMMENT", "CREATE", "DEALLOCATE",
    "DECLARE", "DISCARD", "DO", "DROP", "EXECUTE", "EXPLAIN", "FETCH", "GRANT", "IMPORT", "LISTEN",
    "LOAD", "LOCK", "MERGE", "MOVE", "NOTIFY", "PREPARE", "REASSIGN", "REFRESH", "REINDEX",
    "RELEASE", "RESET", "REVOKE", "SAVEPOINT", "SECURITY", "SHOW", "TABLE", "TRUNCATE", "UNLISTEN",
    "VACUUM", "VALUES",
    "REPLACE", "USE", "CHECK", "DESCRIBE", "FLUSH", "HANDLER", "KILL", "OPTIMIZE", "PING", "RENAME",
    "REPAIR", "UNLOCK", "XA",
];
const POSTGRES_STATEMENTS: usize = 49;

wrapper! {
    /// The first word of a database command, in upper case.
    #[derive(Serialize)]
    pub(crate) struct CommandName(String), text_schema(), |value| parse_name(value.text()?)
}

wrapper! {
    /// The number or the name of a database's or a broker's error, in upper case.
    #[derive(Serialize)]
    pub(crate) struct ErrorCode(String), json_schema!({ "type": ["string", "integer"] }), parse_error_code
}

/// Returns the word in [`STATEMENTS`] that `word`, in any letter case, is a synonym of.
pub fn statement_alias(word: &[u8]) -> Option<&'static str> {
    const ALIASES: [(&str, &str); 5] = [
        ("END", "COMMIT"),
        ("ABORT", "ROLLBACK"),
        ("START", "BEGIN"),
        ("ANALYSE", "ANALYZE"),
        ("DESC", "DESCRIBE"),
    ];
    let (_, statement) =
        ALIASES.iter().find(|(alias, _)| word.eq_ignore_ascii_case(alias.as_bytes()))?;
    Some(statement)
}

/// Whether this could be the name of a command, including that of a Redis module.
#[inline]
pub fn is_name(name: &[u8]) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.first().is_some_and(u8::is_ascii_alphabetic)
        && name
            .iter()
            .all(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'.' | b'_' | b'-'))
}

/// The first key among a Redis command's arguments. `name` is in upper case.
pub fn redis_key<'a>(
    name: &[u8],
    mut arguments: impl Iterator<Item = &'a [u8]>,
) -> Option<&'a [u8]> {
    match name {
        // These have the script and the number of keys first.
        b"EVAL" | b"EVALSHA" | b"EVAL_RO" | b"EVALSHA_RO" | b"FCALL" | b"FCALL_RO" => {
            arguments.nth(1).filter(|count| *count != b"0")?;
            arguments.next()
        }
        b"AUTH" | b"HELLO" => None,
        _ => arguments.next(),
    }
}

pub(crate) fn parse_name(text: &str) -> Result<String, String> {
    if is_name(text.as_bytes()) {
        Ok(text.to_ascii_uppercase())
    } else {
        Err("a command is matched by its first word alone, such as \"INCR\" or \"COMMIT\"".into())
    }
}

fn parse_error_code(value: &Value) -> Result<String, String> {
    let code = match value.integer::<u32>(1..=9_999_999) {
        // Text is taken as written, since a SQLSTATE may start with a zero.
        Ok(number) if value.text().is_err() => number.to_string(),
        _ => value.text()?.trim_start_matches('-').to_ascii_uppercase(),
    };
    let is_word = code.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    if !is_word || !(1..=MAX_CODE_BYTES).contains(&code.len()) {
        return Err("a code is one word, such as \"40001\" or \"LOADING\"".into());
    }
    Ok(code)
}

pub(crate) fn check_postgres_statement(command: &str) -> Result<(), String> {
    check_statement(command, &STATEMENTS[..POSTGRES_STATEMENTS])
}

pub(crate) fn check_mysql_statement(command: &str) -> Result<(), String> {
    check_statement(command, &STATEMENTS)
}

fn check_statement(command: &str, statements: &[&str]) -> Result<(), String> {
    if let Some(meant) = statement_alias(command.as_bytes()) {
        return Err(format!("write `{meant}`, which matches `{command}` too"));
    }
    if !statements.contains(&command) {
        let known: Vec<String> = statements.iter().map(|word| word.to_ascii_lowercase()).collect();
        let advice = nearest(command, &Vec::from_iter(known.iter().map(String::as_str)));
        return Err(format!("no statement starts with `{command}`; {advice}"));
    }
    Ok(())
}

/// Refuses a code that is not the SQLSTATE of an error. Class 00 means success.
pub(crate) fn check_sqlstate(code: &str) -> Result<(), String> {
    if code.len() != 5 || code.starts_with("00") {
        return Err(format!(
            "{code} is not the SQLSTATE of an error, which has five characters, as in \"40001\""
        ));
    }
    Ok(())
}
