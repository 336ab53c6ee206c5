//! Works out from a statement's text what it does when it is run a second time.

use std::num::NonZeroU32;

use brownout_policy::sql::Dialect;
use sqlparser::ast::{SetExpr, Statement};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::Token;

use super::classifier::classify_writes;
use super::tokens::{parser_dialect, words};
use crate::call::RepeatEffect;
use crate::fingerprint::HashKey;
use crate::read::verbs::effect_of_name;

/// A longer statement is not parsed, and is judged by its first word instead.
const MAX_PARSED_TOKENS: usize = 4_096;
/// A statement with more operators and keywords is not parsed either, because each may deepen the
/// tree that is walked.
const MAX_OPERATORS: usize = 400;

/// The prefixes of built-in functions that write nothing, apart from those that are keywords.
#[rustfmt::skip]
const READ_ONLY_FUNCTION_PREFIXES: [&str; 52] = [
    "pg_", "json", "array", "string_", "date_", "to_", "st_", "ts_", "regexp_", "generate_", "gen_",
    "current_", "make_", "row_", "bool_", "uuid_", "quote_", "txid_", "concat", "format", "now",
    "nextval", "currval", "lastval", "set_config", "clock_", "split_part", "greatest", "least",
    "random", "md5", "length", "age", "plainto_", "last_insert_id", "found_rows", "version",
    "connection_id", "ifnull", "group_concat", "unix_timestamp", "from_unixtime", "utc_", "curdate",
    "curtime", "datediff", "timestampdiff", "str_to_date", "convert_tz", "instr", "rand", "sleep",
];

pub(super) struct StatementAnalysis {
    /// The effect if the statement changes rows both times.
    pub effect: RepeatEffect,
    /// The effect if its `||` operates on JSON objects, which merges them instead of appending.
    pub effect_on_json: RepeatEffect,
    /// A hash of the table that it writes to, or first reads from.
    pub table: u64,
    /// Whether its rows hold values that are new in each attempt, such as a serial id.
    pub generates_values: bool,
    /// Whether a row count of zero in its tag means that it changed nothing.
    pub counts_rows: bool,
    /// How many rows an insert lists. It is 1 for any other statement.
    pub given_rows: NonZeroU32,
}

impl StatementAnalysis {
    pub fn of(verb: &str, tokens: &[Token], dialect: Dialect, key: HashKey) -> Self {
        let has = |wanted: &str| words(tokens).any(|word| word.eq_ignore_ascii_case(wanted));
        let writes = has("insert") || has("delete") || (has("update") && has("set"));
        let is_parsed = verb == "REPLACE"
            || (writes && matches!(verb, "INSERT" | "UPDATE" | "DELETE" | "MERGE" | "WITH"));
        let tree = if is_parsed { parse(tokens, dialect) } else { None };
        let classify = |concatenation| match (&tree, verb) {
            (_, "REPLACE") => RepeatEffect::Upsert,
            (Some(tree), _) => classify_writes(tree, tokens, dialect, concatenation),
            (None, "INSERT") if !(has("conflict") || has("duplicate")) || has("nothing") => {
                RepeatEffect::Additive
            }
            (None, "LOAD") if dialect == Dialect::Mysql => RepeatEffect::Unknown,
            (None, "BEGIN") if has("atomic") => RepeatEffect::Unknown,
            (None, "INSERT" | "UPDATE" | "MERGE" | "CALL" | "DO" | "EXECUTE") => {
                RepeatEffect::Unknown
            }
            (None, "WITH") if writes => RepeatEffect::Unknown,
            (None, "COPY") if has("from") && !has("stdout") => RepeatEffect::Unknown,
            (None, "SELECT" | "WITH") if calls_unknown_function(tokens) => RepeatEffect::Unknown,
            (None, "NOTIFY") => RepeatEffect::Additive,
            (None, "DELETE" | "TRUNCATE") => RepeatEffect::Idempotent,
            (None, _) => RepeatEffect::Read,
        };
        let effect_on_json = classify(RepeatEffect::Idempotent);
        let is_json = words(tokens).any(|word| word.to_ascii_lowercase().starts_with("jsonb"));
        Self {
            effect: if is_json { effect_on_json } else { classify(RepeatEffect::Additive) },
            effect_on_json,
            table: key.hash(target_table(tokens).to_ascii_lowercase()),
            generates_values: ["returning", "nextval", "currval", "lastval", "last_insert_id"]
                .into_iter()
                .any(has),
            // MySQL's count for a routine is that of its last statement.
            counts_rows: !matches!(verb, "SELECT" | "WITH" | "CALL" | "DO" | "BEGIN")
                || has("returning"),
            given_rows: tree.as_ref().and_then(given_rows).unwrap_or(NonZeroU32::MIN),
        }
    }
}

fn parse(tokens: &[Token], dialect: Dialect) -> Option<Statement> {
    let is_operator = |token: &&Token| match token {
        Token::Word(word) => word.keyword != Keyword::NoKeyword,
        Token::Comma | Token::LParen | Token::RParen | Token::Whitespace(_) => false,
        Token::Number(..) | Token::Placeholder(_) | Token::SingleQuotedString(_) => false,
        _ => true,
    };
    if tokens.len() > MAX_PARSED_TOKENS || tokens.iter().filter(is_operator).count() > MAX_OPERATORS
    {
        return None;
    }
    Parser::new(parser_dialect(dialect)).with_tokens(tokens.to_vec()).parse_statement().ok()
}

fn given_rows(statement: &Statement) -> Option<NonZeroU32> {
    let Statement::Insert(insert) = statement else { return None };
    let SetExpr::Values(values) = &*insert.source.as_ref()?.body else { return None };
    NonZeroU32::new(values.rows.len().try_into().ok()?)
}

/// The name after the first `INTO`, `UPDATE`, `FROM` or `TRUNCATE`, without its schema.
fn target_table(tokens: &[Token]) -> &str {
    let is_one_of = |token: &Token, keywords: &[Keyword]| match token {
        Token::Word(word) => keywords.contains(&word.keyword),
        _ => false,
    };
    let leads = [Keyword::INTO, Keyword::UPDATE, Keyword::FROM, Keyword::TRUNCATE];
    let mut rest = tokens.iter().skip_while(|token| !is_one_of(token, &leads)).skip(1);
    let first = rest.find(|token| !is_one_of(token, &[Keyword::ONLY, Keyword::TABLE]));
    match (first, rest.next(), rest.next()) {
        (_, Some(Token::Period), Some(Token::Word(name))) | (Some(Token::Word(name)), ..) => {
            &name.value
        }
        _ => "",
    }
}

fn calls_unknown_function(tokens: &[Token]) -> bool {
    tokens.windows(3).any(|window| {
        let [before, Token::Word(function), Token::LParen] = window else { return false };
        // In `AS t(a, b)` the brackets hold the names of columns.
        let is_alias = match before {
            Token::Word(word) => {
                matches!(word.keyword, Keyword::AS | Keyword::WITH | Keyword::RECURSIVE)
            }
            other => *other == Token::RParen,
        };
        let name = function.value.to_ascii_lowercase();
        let is_built_in = function.keyword != Keyword::NoKeyword
            || (READ_ONLY_FUNCTION_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && name != "pg_notify");
        let reads = match effect_of_name(&name) {
            Some(RepeatEffect::Read) => true,
            Some(RepeatEffect::Additive) => name == "last_insert_id",
            _ => is_built_in,
        };
        !is_alias && !reads
    })
}

#[cfg(test)]
mod tests {
    use super::super::statement::StatementCache;
    use super::*;

    #[test]
    fn a_statement_is_judged_by_what_it_does_and_not_by_its_keywords() {
        let additive = [
            "INSERT INTO t VALUES ('on conflict')",
            "UPDATE t SET b = NOT b",
            "UPDATE t SET n = old.n + 1 FROM t AS old WHERE old.id = t.id",
            "UPDATE t AS u SET n = u.n + s.n FROM s",
            "UPDATE t SET flags = flags # 4",
            "UPDATE s.t SET \"n\" = (2 * t.n)::int",
            "UPDATE t SET n = CASE WHEN n = 3 THEN 4 ELSE 3 END",
            "UPDATE t SET n = greatest(n - 1, 0)",
            "UPDATE t SET tags = array_append(tags, $1), note = 'x'",
            "INSERT INTO t VALUES (1, 1) ON CONFLICT (id) DO UPDATE SET n = t.n + excluded.n",
            "WITH paid AS (UPDATE t SET n = n - 1 RETURNING n) SELECT n FROM paid",
            "MERGE INTO t USING s ON t.id = s.id WHEN MATCHED THEN UPDATE SET n = t.n + 1",
        ];
        let unknown = [
            "SELECT award(1)",
            "SELECT * FROM billing.transfer($1, $2)",
            "CALL reward(1)",
            "DELETE FROM t WHERE id = (SELECT min(id) FROM t)",
            "UPDATE t SET n = next_level(n)",
        ];
        let idempotent = [
            "UPDATE t SET flags = flags | 4",
            "UPDATE t SET flags = flags & ~1",
            "UPDATE t SET total = price + tax",
            "UPDATE t SET n = s.n + 1 FROM s",
            "UPDATE t SET note = coalesce(note, 'n = n + 1')",
            "UPDATE t SET state = CASE WHEN state = 'new' THEN 'paid' ELSE state END",
            "UPDATE t SET data = data || $1::jsonb",
            "DELETE FROM t WHERE id = 1",
        ];
        let upserts =
            ["INSERT INTO t VALUES (1, 9) ON CONFLICT (id) DO UPDATE SET n = excluded.n + 1"];
        let reads = [
            "SELECT count(*), now(), get_price(1) FROM t WHERE id IN (1) FOR UPDATE",
            "WITH x(a) AS (SELECT 1) SELECT * FROM x, unnest($1) AS u(b)",
        ];
        for (texts, effect) in [
            (&additive[..], RepeatEffect::Additive),
            (&unknown, RepeatEffect::Unknown),
            (&idempotent, RepeatEffect::Idempotent),
            (&upserts, RepeatEffect::Upsert),
            (&reads, RepeatEffect::Read),
        ] {
            for text in texts {
                let statements =
                    StatementCache::default().split(text.as_bytes(), HashKey::new(&[7; 16]));
                assert_eq!(statements[0].analysis.effect, effect, "{text}");
            }
        }
    }

    #[test]
    fn mysql_has_upserts_and_limits_of_its_own() {
        for (text, effect) in [
            ("INSERT IGNORE INTO `t` SET n = ?", RepeatEffect::Additive),
            ("UPDATE `t` SET `t`.`n` = `t`.`n` - 1 WHERE s = 'it\\'s'", RepeatEffect::Additive),
            (
                "INSERT INTO t VALUES (1, 1) ON DUPLICATE KEY UPDATE n = n + VALUES(n)",
                RepeatEffect::Additive,
            ),
            (
                "INSERT INTO t VALUES (1, 1) ON DUPLICATE KEY UPDATE n = VALUES(n) + 1",
                RepeatEffect::Upsert,
            ),
            (
                "INSERT INTO t VALUES (1, 1) AS `new` ON DUPLICATE KEY UPDATE n = `new`.n + 1",
                RepeatEffect::Upsert,
            ),
            ("REPLACE INTO t VALUES (1, 1)", RepeatEffect::Upsert),
            ("DELETE FROM t WHERE state = 'free' LIMIT 1", RepeatEffect::Unknown),
            ("UPDATE t SET state = 'taken' WHERE state = 'free' LIMIT 1", RepeatEffect::Unknown),
            ("UPDATE t SET state = 'taken' WHERE id = 1 LIMIT 1", RepeatEffect::Idempotent),
            ("UPDATE t JOIN s ON t.id = s.id SET t.n = s.n + 1", RepeatEffect::Idempotent),
            ("UPDATE t JOIN s ON t.id = s.id SET s.n = s.n + 1", RepeatEffect::Additive),
            (
                "SET STATEMENT max_statement_time=5 FOR INSERT INTO t VALUES (1)",
                RepeatEffect::Additive,
            ),
            ("DELETE FROM t ORDER BY id LIMIT 1", RepeatEffect::Unknown),
            ("SELECT LAST_INSERT_ID(), IFNULL(a, 0), VERSION(), DATABASE()", RepeatEffect::Read),
        ] {
            let statements =
                StatementCache::new(Dialect::Mysql).split(text.as_bytes(), HashKey::new(&[7; 16]));
            assert_eq!(statements[0].analysis.effect, effect, "{text}");
        }
    }
}
