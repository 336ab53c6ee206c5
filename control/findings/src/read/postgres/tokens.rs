//! Picks the words out of a statement's tokens.

use sqlparser::tokenizer::Token;

pub(super) fn words(tokens: &[Token]) -> impl DoubleEndedIterator<Item = &str> {
    tokens.iter().filter_map(|token| match token {
        Token::Word(word) => Some(&*word.value),
        _ => None,
    })
}
