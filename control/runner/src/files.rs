//! Reads the user's files up to a size limit, with errors that name the file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use brownout_policy::file::{MAX_FILE_BYTES, Problem};

use crate::error::Error;

pub fn read(path: &Path) -> Result<Vec<u8>, Error> {
    read_up_to(path, MAX_FILE_BYTES)
}

/// Refuses a file that is known to be over the limit. Of a pipe, it reads at most one byte past the
/// limit, which is enough for the caller to refuse it.
pub fn read_up_to(path: &Path, limit: usize) -> Result<Vec<u8>, Error> {
    let cannot_read = |error| Error::refused(format!("cannot read {}: {error}", path.display()));
    let file = File::open(path).map_err(cannot_read)?;
    let size = file.metadata().map_err(cannot_read)?.len();
    if size > limit as u64 {
        let limit_mib = limit as f64 / f64::from(1 << 20);
        return Err(Error::refused(format!(
            "{}: this is too large; the limit is {limit_mib} MiB",
            path.display()
        )));
    }
    let mut bytes = Vec::with_capacity(size as usize);
    file.take(limit as u64 + 1).read_to_end(&mut bytes).map_err(cannot_read)?;
    Ok(bytes)
}

/// Reads a file that holds one token and nothing else.
pub(crate) fn read_token(path: &Path) -> Result<String, Error> {
    let bytes = read(path)?;
    let text = encoding_rs::UTF_8.decode(&bytes).0;
    let token = text.trim();
    if token.is_empty() || !token.bytes().all(|byte| byte.is_ascii_graphic()) {
        let file = path.display();
        return Err(Error::refused(format!("{file} should hold one token and nothing else")));
    }
    Ok(token.into())
}

/// The folder against which a file's relative paths are resolved.
pub fn parent_folder(path: &Path) -> &Path {
    path.parent().unwrap_or(Path::new(""))
}

/// Turns a problem in a file into an error that gives the file and the line.
pub fn invalid_file(path: &Path, problem: &Problem) -> Error {
    Error::refused(problem.located(path.display()))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn token_in(bytes: &[u8]) -> Option<String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, bytes).unwrap();
        read_token(file.path()).ok()
    }

    #[test]
    fn a_token_is_read_as_editors_save_it() {
        let marked = "\u{feff}secret\r\n";
        let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
        for saved in [b"secret", marked.as_bytes(), &utf16] {
            assert_eq!(token_in(saved).as_deref(), Some("secret"));
        }
    }

    #[test]
    fn anything_but_one_token_is_refused() {
        for saved in [&b"\n"[..], b"one two", b"sec\xffret", b"sec\0ret"] {
            assert_eq!(token_in(saved), None);
        }
    }

    #[test]
    fn a_file_over_the_limit_is_refused_by_its_size_without_being_read() {
        let file = tempfile::NamedTempFile::new().unwrap();
        file.as_file().set_len(1 << 40).unwrap();
        assert!(read_up_to(file.path(), 1 << 39).unwrap_err().message.contains("too large"));
    }
}
