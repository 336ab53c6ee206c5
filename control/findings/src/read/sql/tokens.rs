//! Chooses the tokenizer for a statement, and picks the words out of its tokens.

use brownout_policy::sql::Dialect;
use sqlparser::dialect::{MySqlDialect, PostgreSqlDialect};
use sqlparser::tokenizer::Token;

pub(super) fn parser_dialect(dialect: Dialect) -> &'static dyn sqlparser::dialect::Dialect {
    match dialect {
        Dialect::Postgres => &PostgreSqlDialect {},
        Dialect::Mysql => &MySqlDialect {},
    }
}

pub(super) fn words(tokens: &[Token]) -> impl DoubleEndedIterator<Item = &str> {
    tokens.iter().filter_map(|token| match token {
        Token::Word(word) => Some(&*word.value),
        _ => None,
    })
}
