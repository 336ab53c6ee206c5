//! What scenarios, the data plane and the findings all need to know of a protocol: the names of its
//! commands and errors, and the few parsers that they share.

pub mod amqp;
pub mod kafka;
pub mod mongodb;
pub mod mysql;

use crate::file::nearest;

/// Words the refusal of a name that is not among `known`, with the nearest that is.
fn refuse_unknown<'a>(what: &str, word: &str, known: impl Iterator<Item = &'a str>) -> String {
    format!("`{word}` is not {what}; {}", nearest(word, &Vec::from_iter(known)))
}
