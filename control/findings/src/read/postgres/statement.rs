//! A text of SQL as statements, each with its values set apart from its shape.

use std::collections::HashMap;
use std::sync::Arc;

use brownout_policy::command::{STATEMENTS, statement_alias};
use sqlparser::dialect::PostgreSqlDialect;
use sqlparser::keywords::Keyword;
use sqlparser::tokenizer::{Token, Tokenizer};

use super::effect::Analysis;
use crate::sketch::{Key, mix};

/// Each cache is emptied when it has this many entries.
const MAX_CACHED: usize = 1_024;
/// A longer text is read anew each time.
const MAX_CACHED_TEXT_BYTES: usize = 4 << 10;

pub(super) struct Statement {
    /// Its first word, as a fault would match it.
    pub verb: &'static str,
    /// A hash of all but its values.
    pub shape: u64,
    pub values: Vec<Slot>,
    pub control: Option<Control>,
    pub analysis: Arc<Analysis>,
}

pub(super) struct Slot {
    pub source: Source,
    /// It stands in the SET clause of an UPDATE.
    pub is_assigned: bool,
}

pub(super) enum Source {
    Literal(String),
    /// Counted from 0.
    Parameter(usize),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Control {
    Begin,
    Commit,
    Rollback,
    /// With a hash of the savepoint's name.
    Savepoint(u64),
    RollbackTo(u64),
}

#[derive(Default)]
pub(super) struct Cache {
    /// Only the texts of prepared statements, whose values come apart from them.
    by_text: HashMap<u64, Arc<[Statement]>>,
    by_shape: HashMap<u64, Arc<Analysis>>,
}

impl Cache {
    pub fn prepared(&mut self, text: &[u8], key: Key) -> Arc<[Statement]> {
        let hash = key.hash(text);
        if let Some(known) = self.by_text.get(&hash) {
            return known.clone();
        }
        let statements: Arc<[Statement]> = self.split(text, key).into();
        let is_literal = |slot: &Slot| matches!(slot.source, Source::Literal(_));
        // A literal is a value of passing traffic, which is not kept.
        let has_literals = statements.iter().flat_map(|each| &each.values).any(is_literal);
        if text.len() <= MAX_CACHED_TEXT_BYTES && !has_literals {
            insert_bounded(&mut self.by_text, hash, statements.clone());
        }
        statements
    }

    pub fn split(&mut self, text: &[u8], key: Key) -> Vec<Statement> {
        let (text, mut spanned) = (String::from_utf8_lossy(text), Vec::new());
        // A copy that was cut short may end within a string. The tokens before that still serve.
        let _ = Tokenizer::new(&PostgreSqlDialect {}, &text)
            .tokenize_with_location_into_buf(&mut spanned);
        let tokens = spanned.into_iter().map(|spanned| spanned.token);
        let tokens: Vec<_> =
            tokens.filter(|token| !matches!(token, Token::Whitespace(_))).collect();
        let statements = tokens.split(|token| *token == Token::SemiColon);
        statements
            .filter(|tokens| !tokens.is_empty())
            .map(|tokens| self.read(tokens, key))
            .collect()
    }

    fn read(&mut self, tokens: &[Token], key: Key) -> Statement {
        let (mut shape, mut values, mut is_assigned) = (0, Vec::new(), false);
        for token in tokens {
            let part = match (token, source(token)) {
                (_, Some(source)) => {
                    values.push(Slot { source, is_assigned });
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
            shape = mix(shape, part);
        }
        let verb = verb(tokens);
        let analysis = self.by_shape.get(&shape).cloned().unwrap_or_else(|| {
            let analysis = Arc::new(Analysis::of(verb, tokens, key));
            insert_bounded(&mut self.by_shape, shape, analysis.clone());
            analysis
        });
        Statement { verb, shape, values, control: control(verb, tokens, key), analysis }
    }
}

fn insert_bounded<T>(cache: &mut HashMap<u64, T>, hash: u64, entry: T) {
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    cache.insert(hash, entry);
}

fn source(token: &Token) -> Option<Source> {
    match token {
        Token::Number(text, _)
        | Token::SingleQuotedString(text)
        | Token::EscapedStringLiteral(text)
        | Token::UnicodeStringLiteral(text)
        | Token::NationalStringLiteral(text)
        | Token::HexStringLiteral(text) => Some(Source::Literal(text.clone())),
        Token::DollarQuotedString(text) => Some(Source::Literal(text.value.clone())),
        Token::Placeholder(text) => {
            text.strip_prefix('$')?.parse::<usize>().ok()?.checked_sub(1).map(Source::Parameter)
        }
        _ => None,
    }
}

pub(super) fn words(tokens: &[Token]) -> impl DoubleEndedIterator<Item = &str> {
    tokens.iter().filter_map(|token| match token {
        Token::Word(word) => Some(&*word.value),
        _ => None,
    })
}

fn verb(tokens: &[Token]) -> &'static str {
    let first = words(tokens).next().unwrap_or_default();
    let first = statement_alias(first.as_bytes()).unwrap_or(first);
    STATEMENTS.iter().copied().find(|known| known.eq_ignore_ascii_case(first)).unwrap_or("OTHER")
}

fn control(verb: &str, tokens: &[Token], key: Key) -> Option<Control> {
    let is = |index, wanted| {
        words(tokens).nth(index).is_some_and(|word| word.eq_ignore_ascii_case(wanted))
    };
    let savepoint = || key.hash(words(tokens).next_back().unwrap_or_default().to_ascii_lowercase());
    match verb {
        "BEGIN" => Some(Control::Begin),
        "COMMIT" | "ROLLBACK" if is(1, "PREPARED") => None,
        "COMMIT" => Some(Control::Commit),
        "ROLLBACK" if is(1, "TO") || is(2, "TO") => Some(Control::RollbackTo(savepoint())),
        "ROLLBACK" => Some(Control::Rollback),
        _ if is(0, "SAVEPOINT") => Some(Control::Savepoint(savepoint())),
        _ => None,
    }
}
