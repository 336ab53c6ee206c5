//! Splits SQL text into statements, and separates each statement's values from its shape.

use std::collections::{HashMap, HashSet};
use std::ops::RangeFrom;
use std::sync::Arc;

use brownout_policy::command::{STATEMENTS, statement_alias};
use brownout_policy::sql::Dialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::effect::StatementAnalysis;
use super::tokens::{parser_dialect, words};
use crate::fingerprint::{HashKey, mix_hashes};

/// Each cache is emptied when it has this many entries.
const MAX_CACHED_STATEMENTS: usize = 1_024;
/// A longer text is parsed again each time.
const MAX_CACHED_TEXT_BYTES: usize = 4 << 10;

pub(in crate::read) struct Statement {
    /// The first word, in the form that a fault's `match` uses.
    pub verb: &'static str,
    /// A hash of everything except the values.
    pub shape: u64,
    pub(super) values: Vec<StatementValue>,
    pub control: Option<TransactionControl>,
    /// It adds rows to a table that ends with its connection.
    pub(super) fills_temporary_table: bool,
    pub(super) analysis: Arc<StatementAnalysis>,
}

pub(super) struct StatementValue {
    pub source: ValueSource,
    /// Whether the value is in the SET clause of an UPDATE.
    pub is_assigned: bool,
}

pub(super) enum ValueSource {
    Literal(String),
    /// The parameter's position, counted from 0.
    Parameter(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::read) enum TransactionControl {
    Begin,
    Commit,
    Rollback,
    /// This and `RollbackTo` hold a hash of the savepoint's name.
    Savepoint(u64),
    RollbackTo(u64),
}

#[derive(Default)]
pub(in crate::read) struct StatementCache {
    dialect: Dialect,
    /// This holds only prepared statements, whose values are sent separately from their text.
    by_text: HashMap<u64, Arc<[Statement]>>,
    by_shape: HashMap<u64, Arc<StatementAnalysis>>,
    /// The hashes of the names that any connection has given a temporary table.
    temporary_tables: HashSet<u64>,
}

impl StatementCache {
    pub fn new(dialect: Dialect) -> Self {
        Self { dialect, ..Self::default() }
    }

    pub fn prepared(&mut self, text: &[u8], key: HashKey) -> Arc<[Statement]> {
        let hash = key.hash(text);
        if let Some(known) = self.by_text.get(&hash) {
            return known.clone();
        }
        let statements: Arc<[Statement]> = self.split(text, key).into();
        let is_literal = |slot: &StatementValue| matches!(slot.source, ValueSource::Literal(_));
        // A literal is a value from passing traffic, which must never be kept.
        let has_literals = statements.iter().flat_map(|each| &each.values).any(is_literal);
        if text.len() <= MAX_CACHED_TEXT_BYTES && !has_literals {
            insert_bounded(&mut self.by_text, hash, statements.clone());
        }
        statements
    }

    pub fn split(&mut self, text: &[u8], key: HashKey) -> Vec<Statement> {
        let (text, mut spanned) = (String::from_utf8_lossy(text), Vec::new());
        // A truncated copy may end inside a string, but the tokens before that are still useful.
        let _ = Tokenizer::new(parser_dialect(self.dialect), &text)
            .tokenize_with_location_into_buf(&mut spanned);
        let tokens = spanned.into_iter().map(|spanned| spanned.token);
        let tokens: Vec<_> =
            tokens.filter(|token| !matches!(token, Token::Whitespace(_))).collect();
        // MySQL does not quote the body of a routine, whose statements are not run now.
        let has_body =
            self.dialect == Dialect::Mysql && matches!(statement_verb(&tokens), "CREATE" | "ALTER");
        let statements = tokens.split(|token| *token == Token::SemiColon && !has_body);
        statements
            .filter(|tokens| !tokens.is_empty())
            .map(|tokens| self.read(without_settings(tokens), key))
            .collect()
    }

    fn read(&mut self, tokens: &[Token], key: HashKey) -> Statement {
        let (mut shape, mut values, mut is_assigned) = (0, Vec::new(), false);
        let mut positions = 0..;
        for token in tokens {
            let part = match (token, value_source(token, &mut positions)) {
                (_, Some(source)) => {
                    values.push(StatementValue { source, is_assigned });
                    0
                }
                (Token::Word(word), _) => {
                    is_assigned = match word.keyword {
                        Keyword::SET => true,
                        Keyword::WHERE | Keyword::FROM | Keyword::RETURNING => false,
                        _ => is_assigned,
                    };
                    key.hash(word.value.to_ascii_lowercase())
                }
                _ => key.hash(token.to_string()),
            };
            shape = mix_hashes(shape, part);
        }
        let verb = statement_verb(tokens);
        let analysis = self.by_shape.get(&shape).cloned().unwrap_or_else(|| {
            let analysis = Arc::new(StatementAnalysis::of(verb, tokens, self.dialect, key));
            insert_bounded(&mut self.by_shape, shape, analysis.clone());
            analysis
        });
        if let Some(name) = created_temporary_table(verb, tokens)
            && self.temporary_tables.len() < MAX_CACHED_STATEMENTS
        {
            self.temporary_tables.insert(key.hash(name.to_ascii_lowercase()));
        }
        let fills_temporary_table = matches!(verb, "INSERT" | "REPLACE" | "COPY" | "LOAD")
            && self.temporary_tables.contains(&analysis.table);
        let control = transaction_control(verb, tokens, key);
        Statement { verb, shape, values, control, fills_temporary_table, analysis }
    }
}

fn insert_bounded<T>(cache: &mut HashMap<u64, T>, hash: u64, entry: T) {
    if cache.len() >= MAX_CACHED_STATEMENTS {
        cache.clear();
    }
    cache.insert(hash, entry);
}

/// `positions` numbers the placeholders that have no number of their own.
fn value_source(token: &Token, positions: &mut RangeFrom<usize>) -> Option<ValueSource> {
    match token {
        Token::Number(text, _)
        | Token::SingleQuotedString(text)
        | Token::DoubleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::NationalStringLiteral(text)
        | Token::HexStringLiteral(text) => Some(ValueSource::Literal(text.clone())),
        Token::DollarQuotedString(text) => Some(ValueSource::Literal(text.value.clone())),
        Token::Placeholder(text) if text == "?" => positions.next().map(ValueSource::Parameter),
        Token::Placeholder(text) => text
            .strip_prefix('$')?
            .parse::<usize>()
            .ok()?
            .checked_sub(1)
            .map(ValueSource::Parameter),
        _ => None,
    }
}

/// Leaves out MariaDB's `SET STATEMENT ... FOR`, with which its Java driver sends a timeout.
fn without_settings(tokens: &[Token]) -> &[Token] {
    let is = |token: &Token, wanted| matches!(token, Token::Word(word) if word.value.eq_ignore_ascii_case(wanted));
    match tokens {
        [first, second, rest @ ..] if is(first, "SET") && is(second, "STATEMENT") => {
            rest.splitn(2, |token| is(token, "FOR")).nth(1).unwrap_or(tokens)
        }
        _ => tokens,
    }
}

fn created_temporary_table<'a>(verb: &str, tokens: &'a [Token]) -> Option<&'a str> {
    let is_among =
        |word: &str, wanted: &[&str]| wanted.iter().any(|other| word.eq_ignore_ascii_case(other));
    let mut rest = words(tokens)
        .skip(1)
        .skip_while(|word| is_among(word, &["OR", "REPLACE", "LOCAL", "GLOBAL"]));
    let is_temporary = verb == "CREATE" && is_among(rest.next()?, &["TEMP", "TEMPORARY"]);
    rest.find(|word| !is_among(word, &["TABLE", "IF", "NOT", "EXISTS"])).filter(|_| is_temporary)
}

fn statement_verb(tokens: &[Token]) -> &'static str {
    let first = words(tokens).next().unwrap_or_default();
    let first = statement_alias(first.as_bytes()).unwrap_or(first);
    STATEMENTS.iter().copied().find(|known| known.eq_ignore_ascii_case(first)).unwrap_or("OTHER")
}

fn transaction_control(verb: &str, tokens: &[Token], key: HashKey) -> Option<TransactionControl> {
    let is = |index, wanted| {
        words(tokens).nth(index).is_some_and(|word| word.eq_ignore_ascii_case(wanted))
    };
    let savepoint = || key.hash(words(tokens).next_back().unwrap_or_default().to_ascii_lowercase());
    match verb {
        // This starts one of MariaDB's blocks.
        "BEGIN" if is(1, "NOT") && is(2, "ATOMIC") => None,
        "BEGIN" => Some(TransactionControl::Begin),
        "COMMIT" | "ROLLBACK" if is(1, "PREPARED") => None,
        "COMMIT" => Some(TransactionControl::Commit),
        "ROLLBACK" if is(1, "TO") || is(2, "TO") => {
            Some(TransactionControl::RollbackTo(savepoint()))
        }
        "ROLLBACK" => Some(TransactionControl::Rollback),
        _ if is(0, "SAVEPOINT") => Some(TransactionControl::Savepoint(savepoint())),
        _ => None,
    }
}
