//! Works out from a statement's text what it does when it is run a second time.

use brownout_policy::sql::Dialect;
use sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, MergeAction, MergeUpdateKind, OnConflictAction, OnInsert, Query, SetExpr,
    Statement,
};
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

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
/// Applying one of these to its own result changes nothing.
#[rustfmt::skip]
const IDEMPOTENT_FUNCTIONS: [&str; 13] = [
    "greatest", "least", "coalesce", "nullif", "lower", "upper", "abs", "round", "array_remove",
    "jsonb_set", "jsonb_strip_nulls", "ifnull", "json_set",
];
const ADDITIVE_FUNCTIONS: [&str; 6] =
    ["array_append", "array_prepend", "array_cat", "concat", "jsonb_insert", "json_array_append"];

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
}

/// Classifies the writes in one statement's syntax tree.
#[derive(Clone, Copy)]
struct WriteClassifier<'a> {
    dialect: Dialect,
    /// What an upsert calls the row that it was given.
    new_row: &'a str,
    /// The effect of the `||` operator.
    concatenation: RepeatEffect,
    /// Whether the statement chooses its rows by their order, so that each run finds new ones.
    selects_by_order: bool,
    is_nested: bool,
}

impl StatementAnalysis {
    pub fn of(verb: &str, tokens: &[Token], dialect: Dialect, key: HashKey) -> Self {
        let has = |wanted: &str| words(tokens).any(|word| word.eq_ignore_ascii_case(wanted));
        let writes = has("insert") || has("delete") || (has("update") && has("set"));
        let is_parsed = writes && matches!(verb, "INSERT" | "UPDATE" | "DELETE" | "MERGE" | "WITH");
        let tree = if is_parsed { parse(tokens, dialect) } else { None };
        let selects_by_order = (has("select")
            && ["limit", "fetch", "min", "max"].into_iter().any(has))
            || (has("order") && has("limit"));
        let classify = |concatenation| match (&tree, verb) {
            (Some(tree), _) => WriteClassifier {
                dialect,
                new_row: "excluded",
                concatenation,
                selects_by_order,
                is_nested: false,
            }
            .statement(tree),
            (None, "INSERT") if !(has("conflict") || has("duplicate")) || has("nothing") => {
                RepeatEffect::Additive
            }
            (None, "REPLACE") => RepeatEffect::Upsert,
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

impl WriteClassifier<'_> {
    fn statement(self, statement: &Statement) -> RepeatEffect {
        let at_least =
            if self.selects_by_order { RepeatEffect::Unknown } else { RepeatEffect::Idempotent };
        match statement {
            Statement::Insert(insert) => match &insert.on {
                Some(OnInsert::OnConflict(conflict)) => match &conflict.action {
                    // The row count shows whether it inserted, except in a nested statement, which
                    // has no count.
                    OnConflictAction::DoNothing if self.is_nested => RepeatEffect::Upsert,
                    OnConflictAction::DoNothing => RepeatEffect::Additive,
                    OnConflictAction::DoUpdate(update) => {
                        self.assignments(&update.assignments).max(RepeatEffect::Upsert)
                    }
                },
                Some(OnInsert::DuplicateKeyUpdate(assignments)) => {
                    let alias = insert
                        .insert_alias
                        .as_ref()
                        .and_then(|alias| alias.row_alias.0.last()?.as_ident());
                    let new_row = alias.map_or(self.new_row, |alias| &alias.value);
                    WriteClassifier { new_row, ..self }
                        .assignments(assignments)
                        .max(RepeatEffect::Upsert)
                }
                _ => RepeatEffect::Additive,
            },
            Statement::Update(update) => self.assignments(&update.assignments).max(at_least),
            Statement::Delete(_) => at_least,
            Statement::Merge(merge) => {
                let effects = merge.clauses.iter().map(|clause| match &clause.action {
                    MergeAction::Update(update) => match &update.kind {
                        MergeUpdateKind::Set(assignments) => self.assignments(assignments),
                        _ => RepeatEffect::Upsert,
                    },
                    _ => RepeatEffect::Upsert,
                });
                effects.fold(RepeatEffect::Upsert, RepeatEffect::max)
            }
            Statement::Query(query) => self.query(query),
            _ => RepeatEffect::Unknown,
        }
    }

    fn query(self, query: &Query) -> RepeatEffect {
        let outer = match &*query.body {
            SetExpr::Insert(write)
            | SetExpr::Update(write)
            | SetExpr::Delete(write)
            | SetExpr::Merge(write) => self.statement(write),
            _ => RepeatEffect::Read,
        };
        let nested = Self { is_nested: true, ..self };
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        tables.map(|table| nested.query(&table.query)).fold(outer, RepeatEffect::max)
    }

    fn assignments(self, assignments: &[Assignment]) -> RepeatEffect {
        let names = assignments.iter().flat_map(|assignment| match &assignment.target {
            AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
            AssignmentTarget::Tuple(names) => names,
        });
        let columns: Vec<&str> =
            names.filter_map(|name| Some(&*name.0.last()?.as_ident()?.value)).collect();
        let effects = assignments.iter().map(|each| self.expression(&each.value, &columns));
        effects.fold(RepeatEffect::Idempotent, RepeatEffect::max)
    }

    /// `columns` are those that the statement assigns to.
    fn expression(self, expression: &Expr, columns: &[&str]) -> RepeatEffect {
        if !self.reads_column(expression, columns) {
            return RepeatEffect::Idempotent;
        }
        let of = |inner: &Expr| self.expression(inner, columns);
        match expression {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => RepeatEffect::Idempotent,
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => of(inner),
            Expr::UnaryOp { .. } => RepeatEffect::Additive,
            Expr::BinaryOp { left, op, right } => {
                use BinaryOperator::*;
                let own = match op {
                    And | Or | BitwiseAnd | BitwiseOr => RepeatEffect::Idempotent,
                    StringConcat => self.concatenation,
                    Minus if self.concatenation == RepeatEffect::Idempotent => {
                        RepeatEffect::Unknown
                    }
                    Plus | Minus | Multiply | Divide | PGBitwiseXor | PGExp
                    | PGBitwiseShiftLeft | PGBitwiseShiftRight => RepeatEffect::Additive,
                    _ => RepeatEffect::Unknown,
                };
                own.max(of(left)).max(of(right))
            }
            Expr::Function(function) => {
                let name = function.name.to_string().to_ascii_lowercase();
                let own = match &*name {
                    name if IDEMPOTENT_FUNCTIONS.contains(&name) => RepeatEffect::Idempotent,
                    name if ADDITIVE_FUNCTIONS.contains(&name) => RepeatEffect::Additive,
                    _ => RepeatEffect::Unknown,
                };
                argument_expressions(&function.args).map(of).fold(own, RepeatEffect::max)
            }
            Expr::Case { conditions, else_result, .. } => {
                let otherwise = else_result.as_deref();
                let is_toggle = |condition: &Expr| match condition {
                    Expr::BinaryOp { op: BinaryOperator::Eq, right, .. } => {
                        Some(&**right) == otherwise
                    }
                    other => is_column(other),
                };
                let tested =
                    || conditions.iter().filter(|when| self.reads_column(&when.condition, columns));
                let own = match tested().count() {
                    0 => RepeatEffect::Idempotent,
                    1 if otherwise.is_some_and(is_column) => RepeatEffect::Idempotent,
                    1 if tested().all(|when| is_toggle(&when.condition)) => RepeatEffect::Additive,
                    _ => RepeatEffect::Unknown,
                };
                let results = conditions.iter().map(|when| &when.result).chain(otherwise);
                results.map(of).fold(own, RepeatEffect::max)
            }
            _ => RepeatEffect::Unknown,
        }
    }

    /// Whether the expression reads the stored value of one of these columns. `excluded.n` and
    /// `VALUES(n)` are the new value, so they do not count.
    fn reads_column(self, expression: &Expr, columns: &[&str]) -> bool {
        let text = format!("  {expression}");
        let tokens =
            Tokenizer::new(parser_dialect(self.dialect), &text).tokenize().unwrap_or_default();
        tokens.windows(3).any(|window| match window {
            [Token::Word(table), Token::Period, _]
                if table.value.eq_ignore_ascii_case(self.new_row) =>
            {
                false
            }
            [Token::Word(function), Token::LParen, _] if function.keyword == Keyword::VALUES => {
                false
            }
            [_, _, Token::Word(word)] => {
                columns.iter().any(|name| name.eq_ignore_ascii_case(&word.value))
            }
            _ => false,
        })
    }
}

fn is_column(expression: &Expr) -> bool {
    matches!(expression, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

fn argument_expressions(arguments: &FunctionArguments) -> impl Iterator<Item = &Expr> {
    let list = if let FunctionArguments::List(list) = arguments { &list.args[..] } else { &[] };
    list.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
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
            ("DELETE FROM t WHERE id = 1 LIMIT 1", RepeatEffect::Idempotent),
            ("DELETE FROM t ORDER BY id LIMIT 1", RepeatEffect::Unknown),
            ("SELECT LAST_INSERT_ID(), IFNULL(a, 0), VERSION(), DATABASE()", RepeatEffect::Read),
        ] {
            let statements =
                StatementCache::new(Dialect::Mysql).split(text.as_bytes(), HashKey::new(&[7; 16]));
            assert_eq!(statements[0].analysis.effect, effect, "{text}");
        }
    }
}
