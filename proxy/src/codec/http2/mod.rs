//! The few things that we do with HTTP/2 frames ourselves. The `h2` crate does the rest.

pub(crate) mod splitter;
pub(crate) mod validator;
