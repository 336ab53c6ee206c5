//! Walks the syntax tree of a statement that writes, to learn whether a repeat changes anything more.

use brownout_policy::sql::Dialect;
use sqlparser::ast::{
    Assignment, AssignmentTarget, BinaryOperator, Expr, FunctionArg, FunctionArgExpr,
    FunctionArguments, MergeAction, MergeUpdateKind, ObjectName, OnConflictAction, OnInsert, Query,
    SetExpr, Statement, TableFactor, Update,
};
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::tokens::{parser_dialect, words};
use crate::call::RepeatEffect;

/// Applying one of these to its own result changes nothing.
#[rustfmt::skip]
const IDEMPOTENT_FUNCTIONS: [&str; 13] = [
    "greatest", "least", "coalesce", "nullif", "lower", "upper", "abs", "round", "array_remove",
    "jsonb_set", "jsonb_strip_nulls", "ifnull", "json_set",
];
const ADDITIVE_FUNCTIONS: [&str; 6] =
    ["array_append", "array_prepend", "array_cat", "concat", "jsonb_insert", "json_array_append"];

#[derive(Clone, Copy)]
struct WriteClassifier<'a> {
    dialect: Dialect,
    /// What an upsert calls the row that it was given.
    new_row: &'a str,
    /// What an update calls its table, if a column that is named with anything else is another table's.
    own_table: Option<&'a str>,
    tokens: &'a [Token],
    /// The effect of the `||` operator.
    concatenation: RepeatEffect,
    /// Whether the statement chooses its rows by their order, so that each run finds new ones.
    selects_by_order: bool,
    is_nested: bool,
}

/// `concatenation` is the effect of the `||` operator.
pub(super) fn classify_writes(
    tree: &Statement,
    tokens: &[Token],
    dialect: Dialect,
    concatenation: RepeatEffect,
) -> RepeatEffect {
    let has = |wanted: &str| words(tokens).any(|word| word.eq_ignore_ascii_case(wanted));
    let selects_by_order = (has("select") && ["limit", "fetch", "min", "max"].into_iter().any(has))
        || (has("limit") && (has("order") || matches!(tree, Statement::Delete(_))));
    let classifier = WriteClassifier {
        dialect,
        new_row: "excluded",
        own_table: None,
        tokens,
        concatenation,
        selects_by_order,
        is_nested: false,
    };
    classifier.statement(tree)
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
            Statement::Update(update) => self.update(update).max(at_least),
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

    fn update(self, update: &Update) -> RepeatEffect {
        let classifier = WriteClassifier { own_table: own_table(update, self.tokens), ..self };
        let columns = assigned_columns(&update.assignments);
        // It takes some of the rows that it has not yet changed, so a repeat takes others.
        let takes_next = update.limit.is_some()
            && update
                .selection
                .as_ref()
                .is_some_and(|condition| classifier.reads_column(condition, &columns));
        let at_least = if takes_next { RepeatEffect::Unknown } else { RepeatEffect::Idempotent };
        classifier.assignments(&update.assignments).max(at_least)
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
        let columns = assigned_columns(assignments);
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
                if table.value.eq_ignore_ascii_case(self.new_row)
                    || self.own_table.is_some_and(|own| !table.value.eq_ignore_ascii_case(own)) =>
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

fn assigned_names(assignments: &[Assignment]) -> impl Iterator<Item = &ObjectName> {
    assignments.iter().flat_map(|assignment| match &assignment.target {
        AssignmentTarget::ColumnName(name) => std::slice::from_ref(name),
        AssignmentTarget::Tuple(names) => names,
    })
}

fn assigned_columns(assignments: &[Assignment]) -> Vec<&str> {
    assigned_names(assignments)
        .filter_map(|name| Some(&*name.0.last()?.as_ident()?.value))
        .collect()
}

/// The name of an update's table within the statement. `None` if the update may change another
/// table too, or reads its own table under a second name.
fn own_table<'a>(update: &'a Update, tokens: &[Token]) -> Option<&'a str> {
    let TableFactor::Table { name, alias, .. } = &update.table.relation else { return None };
    let table = &name.0.last()?.as_ident()?.value;
    let own = alias.as_ref().map_or(table, |alias| &alias.name.value);
    let is_own_column = |column: &ObjectName| match &column.0[..] {
        [.., qualifier, _] => {
            qualifier.as_ident().is_some_and(|it| it.value.eq_ignore_ascii_case(own))
        }
        _ => update.table.joins.is_empty(),
    };
    let is_mention = |pair: &&[Token]| matches!(pair, [Token::Word(word), next] if word.value.eq_ignore_ascii_case(table) && *next != Token::Period);
    let is_alone = tokens.windows(2).filter(is_mention).count() == 1;
    (is_alone && assigned_names(&update.assignments).all(is_own_column)).then_some(own)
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
