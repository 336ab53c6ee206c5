//! How a scenario gets at the files that it names, since this crate does no I/O.

use std::path::Path;

use crate::recording::{Recording, ReplayOptions};

/// Reads a file, up to one byte past the given limit.
pub type FileReader<'a> = &'a dyn Fn(&Path, usize) -> Result<Vec<u8>, String>;

/// Parses an access log or a HAR file. The `loadgen` crate provides it.
pub type RecordingParser = fn(&[u8], &ReplayOptions) -> Result<Recording, String>;
