//! What is wrong with a file, and at which key.

use std::fmt;

use super::spelling::nearest;

/// A longer key is cut short in messages.
const MAX_KEY_CHARS: usize = 64;

/// An error in a file, as it is shown to the user.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct Problem {
    /// Counted from 1. An error in JSON has no line.
    pub line: Option<usize>,
    /// The dotted key, such as `fault.delay`. It is empty for the file as a whole.
    pub key: String,
    pub message: String,
}

/// An error in one value. Its path grows as it is passed up through the tables around the value.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct KeyError {
    /// The outermost segment comes first.
    pub(super) path: Vec<PathSegment>,
    message: String,
}

#[derive(Debug)]
pub(super) enum PathSegment {
    Key(String),
    Index(usize),
}

/// Says which key of the surrounding table an error belongs to.
pub trait UnderKey<T> {
    fn under(self, key: &str) -> Result<T, KeyError>;
}

impl Problem {
    /// Returns the message with the file's name and the line before it.
    pub fn located(&self, file: impl fmt::Display) -> String {
        match self.line {
            Some(line) => format!("{file}:{line}: {self}"),
            None => format!("{file}: {self}"),
        }
    }

    pub(crate) fn in_file(line: Option<usize>, message: impl Into<String>) -> Self {
        Self { line, key: String::new(), message: message.into() }
    }
}

/// The line is left to the caller, who knows the file's name to put before it.
impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if !self.key.is_empty() {
            write!(f, "{}: ", self.key.escape_debug())?;
        }
        f.write_str(&self.message)
    }
}

impl KeyError {
    /// An error in the current table or value as a whole.
    pub fn new(message: impl Into<String>) -> Self {
        Self { path: Vec::new(), message: message.into() }
    }

    /// An error at one key of the current table.
    pub fn at(key: &str, message: impl Into<String>) -> Self {
        Self::new(message).under(key)
    }

    pub fn missing(key: &str) -> Self {
        Self::at(key, "this key is required")
    }

    pub fn under(mut self, key: &str) -> Self {
        self.path.insert(0, PathSegment::Key(key.into()));
        self
    }

    pub(crate) fn under_index(mut self, index: usize) -> Self {
        self.path.insert(0, PathSegment::Index(index));
        self
    }

    pub(super) fn unknown(key: &str, known: &[&str]) -> Self {
        Self::at(key, format!("unknown key; {}", nearest(key, known)))
    }

    pub(super) fn into_problem(self, line: Option<usize>) -> Problem {
        let mut key = String::new();
        for segment in &self.path {
            let PathSegment::Key(name) = segment else { continue };
            if !key.is_empty() {
                key.push('.');
            }
            key.extend(name.chars().take(MAX_KEY_CHARS));
        }
        Problem { line, key, message: self.message }
    }
}

impl From<String> for KeyError {
    fn from(message: String) -> Self {
        Self::new(message)
    }
}

impl serde::de::Error for KeyError {
    fn custom<T: fmt::Display>(message: T) -> Self {
        Self::new(message.to_string())
    }

    fn missing_field(key: &'static str) -> Self {
        Self::missing(key)
    }
}

impl<T, E: Into<KeyError>> UnderKey<T> for Result<T, E> {
    fn under(self, key: &str) -> Result<T, KeyError> {
        self.map_err(|error| error.into().under(key))
    }
}
