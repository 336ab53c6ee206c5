//! Reads one file of a project, unless it is too large to be written by hand.

use std::fs;
use std::path::Path;

const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) fn read_text(path: &Path) -> Option<String> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return None;
    }
    Some(encoding_rs::UTF_8.decode(&fs::read(path).ok()?).0.into_owned())
}
