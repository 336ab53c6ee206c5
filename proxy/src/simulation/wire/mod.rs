//! The peers' own writing and reading of binary protocols. It shares nothing with the codecs.

pub mod amqp;
pub mod http2;
pub mod kafka;
pub mod mongodb;
pub mod mysql;
