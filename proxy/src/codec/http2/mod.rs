//! The little that we read of HTTP/2 frames ourselves. The `h2` crate does the rest.

pub(crate) mod splitter;
pub(crate) mod validator;
