//! What a statement does when it is run a second time, as far as its text shows.

use sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, MergeAction, MergeUpdateKind, OnConflictAction, OnInsert, Query, SetExpr,
    Statement,
};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::parser::Parser;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::statement::words;
use crate::call::Effect;
use crate::read::intent::effect_of_name;
use crate::sketch::Key;

/// A longer statement is judged by its first word.
const MAX_PARSED_TOKENS: usize = 4_096;
/// So is one with more operators and keywords, since each may deepen the tree that is walked.
const MAX_OPERATORS: usize = 400;

/// Built-in functions that write nothing, beyond those that are keywords.
#[rustfmt::skip]
const READING_PREFIXES: [&str; 34] = [
    "pg_", "json", "array", "string_", "date_", "to_", "st_", "ts_", "regexp_", "generate_", "gen_",
    "current_", "make_", "row_", "bool_", "uuid_", "quote_", "txid_", "concat", "format", "now",
    "nextval", "currval", "lastval", "set_config", "clock_", "split_part", "greatest", "least",
    "random", "md5", "length", "age", "plainto_",
];
/// Applying one of these to its own result changes nothing.
#[rustfmt::skip]
const IDEMPOTENT_FUNCTIONS: [&str; 11] = [
    "greatest", "least", "coalesce", "nullif", "lower", "upper", "abs", "round", "array_remove",
    "jsonb_set", "jsonb_strip_nulls",
];
const ADDITIVE_FUNCTIONS: [&str; 5] =
    ["array_append", "array_prepend", "array_cat", "concat", "jsonb_insert"];

pub(super) struct Analysis {
    /// If it changes rows both times.
    pub effect: Effect,
    /// The same, if its `||` joins JSON objects and so merges them.
    pub effect_on_json: Effect,
    /// A hash of the table that it writes to, or first reads from.
    pub table: u64,
    /// Its rows hold values that are new in each attempt, such as a serial id.
    pub generates_values: bool,
    /// A count of no rows in its tag means that it changed nothing.
    pub counts_rows: bool,
}

/// Judges the writes of one statement.
#[derive(Clone, Copy)]
struct Judge {
    concatenation: Effect,
    /// It chooses its rows by their order, so each run finds new ones.
    takes_next: bool,
    is_nested: bool,
}

impl Analysis {
    pub fn of(verb: &str, tokens: &[Token], key: Key) -> Self {
        let has = |wanted: &str| words(tokens).any(|word| word.eq_ignore_ascii_case(wanted));
        let writes = has("insert") || has("delete") || (has("update") && has("set"));
        let tree = (matches!(verb, "INSERT" | "UPDATE" | "DELETE" | "MERGE" | "WITH") && writes)
            .then(|| parse(tokens))
            .flatten();
        let takes_next = has("select") && ["limit", "fetch", "min", "max"].into_iter().any(has);
        let judge = |concatenation| match (&tree, verb) {
            (Some(tree), _) => {
                Judge { concatenation, takes_next, is_nested: false }.statement(tree)
            }
            (None, "INSERT") if !has("conflict") || has("nothing") => Effect::Additive,
            (None, "INSERT" | "UPDATE" | "MERGE" | "CALL" | "DO" | "EXECUTE") => Effect::Unknown,
            (None, "WITH") if writes => Effect::Unknown,
            (None, "COPY") if has("from") && !has("stdout") => Effect::Unknown,
            (None, "SELECT" | "WITH") if calls_unknown_function(tokens) => Effect::Unknown,
            (None, "NOTIFY") => Effect::Additive,
            (None, "DELETE" | "TRUNCATE") => Effect::Idempotent,
            (None, _) => Effect::Read,
        };
        let effect_on_json = judge(Effect::Idempotent);
        let is_json = words(tokens).any(|word| word.to_ascii_lowercase().starts_with("jsonb"));
        Self {
            effect: if is_json { effect_on_json } else { judge(Effect::Additive) },
            effect_on_json,
            table: key.hash(table(tokens).to_ascii_lowercase()),
            generates_values: has("returning")
                || has("nextval")
                || has("currval")
                || has("lastval"),
            counts_rows: !matches!(verb, "SELECT" | "WITH") || has("returning"),
        }
    }
}

fn parse(tokens: &[Token]) -> Option<Statement> {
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
    Parser::new(&PostgreSqlDialect {}).with_tokens(tokens.to_vec()).parse_statement().ok()
}

/// The name after the first `INTO`, `UPDATE`, `FROM` or `TRUNCATE`, without its schema.
fn table(tokens: &[Token]) -> &str {
    let is_one_of = |token: &Token, keywords: &[Keyword]| matches!(token, Token::Word(word) if keywords.contains(&word.keyword));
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
            || (READING_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
                && name != "pg_notify");
        let reads = effect_of_name(&name).map_or(is_built_in, |effect| match effect {
            Effect::Additive => false,
            other => other == Effect::Read || is_built_in,
        });
        !is_alias && !reads
    })
}

impl Judge {
    fn statement(self, statement: &Statement) -> Effect {
        let at_least = if self.takes_next { Effect::Unknown } else { Effect::Idempotent };
        match statement {
            Statement::Insert(insert) => match &insert.on {
                Some(OnInsert::OnConflict(conflict)) => match &conflict.action {
                    // The row count says whether it inserted, unless it is another statement's.
                    OnConflictAction::DoNothing if self.is_nested => Effect::Upsert,
                    OnConflictAction::DoNothing => Effect::Additive,
                    OnConflictAction::DoUpdate(update) => {
                        self.assignments(&update.assignments).max(Effect::Upsert)
                    }
                },
                _ => Effect::Additive,
            },
            Statement::Update(update) => self.assignments(&update.assignments).max(at_least),
            Statement::Delete(_) => at_least,
            Statement::Merge(merge) => {
                let effects = merge.clauses.iter().map(|clause| match &clause.action {
                    MergeAction::Update(update) => match &update.kind {
                        MergeUpdateKind::Set(assignments) => self.assignments(assignments),
                        _ => Effect::Upsert,
                    },
                    _ => Effect::Upsert,
                });
                effects.fold(Effect::Upsert, Effect::max)
            }
            Statement::Query(query) => self.query(query),
            _ => Effect::Unknown,
        }
    }

    fn query(self, query: &Query) -> Effect {
        let outer = match &*query.body {
            SetExpr::Insert(write)
            | SetExpr::Update(write)
            | SetExpr::Delete(write)
            | SetExpr::Merge(write) => self.statement(write),
            _ => Effect::Read,
        };
        let nested = Self { is_nested: true, ..self };
        let tables = query.with.iter().flat_map(|with| &with.cte_tables);
        tables.map(|table| nested.query(&table.query)).fold(outer, Effect::max)
    }

    fn assignments(self, assignments: &[Assignment]) -> Effect {
        let names = assignments.iter().flat_map(|assignment| match &assignment.target {
            AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
            AssignmentTarget::Tuple(names) => names,
        });
        let columns: Vec<&str> =
            names.filter_map(|name| Some(&*name.0.last()?.as_ident()?.value)).collect();
        let effects = assignments.iter().map(|each| self.expression(&each.value, &columns));
        effects.fold(Effect::Idempotent, Effect::max)
    }

    /// `columns` are those that the statement assigns to.
    fn expression(self, expression: &Expr, columns: &[&str]) -> Effect {
        if !mentions(expression, columns) {
            return Effect::Idempotent;
        }
        let of = |inner: &Expr| self.expression(inner, columns);
        match expression {
            Expr::Identifier(_) | Expr::CompoundIdentifier(_) => Effect::Idempotent,
            Expr::Nested(inner) | Expr::Cast { expr: inner, .. } => of(inner),
            Expr::UnaryOp { .. } => Effect::Additive,
            Expr::BinaryOp { left, op, right } => {
                use BinaryOperator::*;
                let own = match op {
                    And | Or | BitwiseAnd | BitwiseOr => Effect::Idempotent,
                    StringConcat => self.concatenation,
                    Minus if self.concatenation == Effect::Idempotent => Effect::Unknown,
                    Plus | Minus | Multiply | Divide | PGBitwiseXor | PGExp
                    | PGBitwiseShiftLeft | PGBitwiseShiftRight => Effect::Additive,
                    _ => Effect::Unknown,
                };
                own.max(of(left)).max(of(right))
            }
            Expr::Function(function) => {
                let name = function.name.to_string().to_ascii_lowercase();
                let own = match &*name {
                    name if IDEMPOTENT_FUNCTIONS.contains(&name) => Effect::Idempotent,
                    name if ADDITIVE_FUNCTIONS.contains(&name) => Effect::Additive,
                    _ => Effect::Unknown,
                };
                arguments(&function.args).map(of).fold(own, Effect::max)
            }
            Expr::Case { conditions, else_result, .. } => {
                let otherwise = else_result.as_deref();
                let is_toggle = |condition: &Expr| match condition {
                    Expr::BinaryOp { op: BinaryOperator::Eq, right, .. } => {
                        Some(&**right) == otherwise
                    }
                    other => is_column(other),
                };
                let tested = || conditions.iter().filter(|when| mentions(&when.condition, columns));
                let own = match tested().count() {
                    0 => Effect::Idempotent,
                    1 if otherwise.is_some_and(is_column) => Effect::Idempotent,
                    1 if tested().all(|when| is_toggle(&when.condition)) => Effect::Additive,
                    _ => Effect::Unknown,
                };
                let results = conditions.iter().map(|when| &when.result).chain(otherwise);
                results.map(of).fold(own, Effect::max)
            }
            _ => Effect::Unknown,
        }
    }
}

fn is_column(expression: &Expr) -> bool {
    matches!(expression, Expr::Identifier(_) | Expr::CompoundIdentifier(_))
}

fn arguments(arguments: &FunctionArguments) -> impl Iterator<Item = &Expr> {
    let list = if let FunctionArguments::List(list) = arguments { &list.args[..] } else { &[] };
    list.iter().filter_map(|argument| match argument {
        FunctionArg::Unnamed(FunctionArgExpr::Expr(expression)) => Some(expression),
        _ => None,
    })
}

/// Whether it reads the stored value of one of these columns. `excluded.n` is the new value.
fn mentions(expression: &Expr, columns: &[&str]) -> bool {
    let text = format!("  {expression}");
    let tokens = Tokenizer::new(&PostgreSqlDialect {}, &text).tokenize().unwrap_or_default();
    tokens.windows(3).any(|window| match window {
        [Token::Word(table), Token::Period, _] if table.value.eq_ignore_ascii_case("excluded") => {
            false
        }
        [_, _, Token::Word(word)] => {
            columns.iter().any(|name| name.eq_ignore_ascii_case(&word.value))
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use super::super::statement::Cache;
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
            (&additive[..], Effect::Additive),
            (&unknown, Effect::Unknown),
            (&idempotent, Effect::Idempotent),
            (&upserts, Effect::Upsert),
            (&reads, Effect::Read),
        ] {
            for text in texts {
                let statements = Cache::default().split(text.as_bytes(), Key::new(&[7; 16]));
                assert_eq!(statements[0].analysis.effect, effect, "{text}");
            }
        }
    }
}
