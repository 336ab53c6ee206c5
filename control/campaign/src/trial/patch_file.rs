//! Reads a patch file as an editor or a shell may have saved it, into the form that git wrote.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::git::{MAX_PATCH_BYTES, Patch, Repository, check_patch_size};
use crate::error::{Error, Result};

pub(super) fn read(name: &str, repository: &Repository) -> Result<Patch> {
    let mut bytes = Vec::new();
    File::open(name)
        .and_then(|file| file.take(MAX_PATCH_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| Error::refused(format!("cannot read {name}: {error}")))?;
    parse(&bytes, repository).map_err(|reason| Error::refused(format!("{name}: {reason}")))
}

fn parse(bytes: &[u8], repository: &Repository) -> Result<Patch, String> {
    check_patch_size(bytes)?;
    // A patch holds its files' bytes in whatever encoding they have. Without a byte-order mark,
    // Windows-1252 maps each byte to one character and back, so all of them are kept.
    let (text, encoding, is_malformed) = encoding_rs::WINDOWS_1252.decode(bytes);
    // Replacing the malformed bytes would silently change the candidate's code.
    if is_malformed {
        return Err("it is not in the encoding that its byte-order mark names".into());
    }
    let lines: Vec<_> = text.split_terminator('\n').collect();
    let directory = base_directory(&lines, repository);
    // Git never ends a header line with CR, so one there means that every line ending was converted.
    let was_converted = lines.first().is_some_and(|line| line.ends_with('\r'));
    let patch: String = if was_converted {
        let read_file = |path: &Path| repository.file_in_base(&directory.join(path));
        restore_line_endings(&lines, read_file)
    } else {
        lines.iter().flat_map(|line| [line, "\n"]).collect()
    };
    Ok(Patch { bytes: encoding.encode(&patch).0.into_owned(), directory })
}

/// Undoes a conversion to CRLF. Headers end in LF again, and the lines of each file end as they do
/// in that file.
fn restore_line_endings(lines: &[&str], read_file: impl Fn(&Path) -> Option<Vec<u8>>) -> String {
    let mut patch = String::new();
    let mut file_has_crlf = false;
    let mut is_in_hunk = false;
    for (index, line) in lines.iter().enumerate() {
        let line = line.strip_suffix('\r').unwrap_or(line);
        if let Some(path) = old_file_at(lines, index) {
            file_has_crlf = read_file(path).is_some_and(|content| has_only_crlf(&content));
            is_in_hunk = false;
        }
        let is_file_content = is_in_hunk && line.starts_with([' ', '+', '-']);
        // The marker "\ No newline at end of file" follows a line that has no ending of its own.
        let has_ending = !lines.get(index + 1).is_some_and(|next| next.starts_with('\\'));
        let needs_cr = file_has_crlf && is_file_content && has_ending && !line.ends_with('\r');
        patch.extend([line, if needs_cr { "\r\n" } else { "\n" }]);
        is_in_hunk = line.starts_with("@@ ") || (is_in_hunk && !line.starts_with("diff "));
    }
    patch
}

/// A patch's paths start at the repository's root, unless it changes a file that exists only under
/// the project's folder. `git diff --relative` writes such paths.
fn base_directory(lines: &[&str], repository: &Repository) -> PathBuf {
    let project = &repository.project_prefix;
    if project.as_os_str().is_empty() {
        return PathBuf::new();
    }
    let exists = |path: &Path| repository.file_in_base(path).is_some();
    let mut old_files = (0..lines.len()).filter_map(|index| old_file_at(lines, index));
    let is_project_relative = old_files.any(|path| !exists(path) && exists(&project.join(path)));
    if is_project_relative { project.clone() } else { PathBuf::new() }
}

/// Returns `src/a.rs` if the line at `index` is the header `--- a/src/a.rs`.
fn old_file_at<'a>(lines: &[&'a str], index: usize) -> Option<&'a Path> {
    let header = lines[index].strip_prefix("--- ")?;
    // A removed line can look like this header, but only a header is followed by its `+++` twin.
    if !lines.get(index + 1)?.starts_with("+++ ") {
        return None;
    }
    let path = header.split(['\t', '\r']).next()?;
    let (_, path) = path.split_once('/').unwrap_or(("", path));
    Some(Path::new(path))
}

fn has_only_crlf(content: &[u8]) -> bool {
    let line_count = content.iter().filter(|byte| **byte == b'\n').count();
    line_count > 0 && content.windows(2).filter(|pair| pair == b"\r\n").count() == line_count
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;
    use crate::trial::git::git;

    /// Each file, with its content in the base and after the change.
    const FILES: [(&str, &str, &str); 4] = [
        ("a-dos.txt", "one\r\n-- two\r\nlast", "one\r\n2\r\n3\r\nend"),
        ("b-unix.txt", "one\ntwo\n\n", "one\n2 é\n\n"),
        ("c dos.txt", "\u{feff}one\r\ntwo\r\n", "\u{feff}1\r\ntwo\r\n"),
        ("d-binary", "\0one", "\0two"),
    ];

    /// A repository with the project in a subfolder, and the change made but not committed.
    fn changed_repository() -> (tempfile::TempDir, Repository) {
        let folder = tempfile::tempdir().unwrap();
        let project = folder.path().join("project");
        fs::create_dir(&project).unwrap();
        for (name, before, _) in FILES {
            fs::write(project.join(name), before).unwrap();
        }
        for command in [
            "init",
            "config core.autocrlf false",
            "add .",
            "-c user.name=a -c user.email=a@localhost -c commit.gpgsign=false commit -m base",
        ] {
            git(folder.path(), &Vec::from_iter(command.split(' ')), b"").unwrap();
        }
        for (name, _, after) in FILES {
            fs::write(project.join(name), after).unwrap();
        }
        (folder, Repository::open(&project, "HEAD").unwrap())
    }

    fn ways_to_save(patch: &str) -> [(&'static str, Vec<u8>); 5] {
        let crlf = patch.replace("\r\n", "\n").replace('\n', "\r\n");
        let marked = format!("\u{feff}{crlf}");
        [
            ("as it is", patch.into()),
            ("with a byte-order mark", format!("\u{feff}{patch}").into()),
            ("with CR before every LF", patch.replace('\n', "\r\n").into()),
            ("as UTF-16", marked.encode_utf16().flat_map(u16::to_le_bytes).collect()),
            ("with CRLF", crlf.into()),
        ]
    }

    #[test]
    fn a_patch_makes_the_same_change_however_it_was_saved() {
        let (_folder, repository) = changed_repository();
        let project = repository.root.join("project");
        for paths in ["--no-relative", "--relative"] {
            let patch = git(&project, &["diff", "--no-color", "--binary", paths], b"").unwrap();
            for (way, saved) in ways_to_save(&String::from_utf8(patch).unwrap()) {
                let worktree = repository.create_worktree().unwrap();
                let applied = worktree.apply(&parse(&saved, &repository).unwrap());
                assert_eq!(applied, Ok(()), "{paths}, {way}");
                for (name, _, after) in FILES {
                    let content = fs::read_to_string(worktree.project_folder().join(name)).unwrap();
                    assert_eq!(content, after, "{paths}, {way}");
                }
            }
        }
    }

    #[test]
    fn a_missing_last_newline_is_added_and_every_byte_is_kept() {
        let (_folder, repository) = changed_repository();
        assert_eq!(parse(b"+one\n+two", &repository).unwrap().bytes, b"+one\n+two\n");
        assert!(parse(b"", &repository).unwrap().bytes.is_empty());
        let all_bytes: Vec<u8> = b"+\n+".iter().copied().chain(0..=255).chain(*b"\n").collect();
        assert_eq!(parse(&all_bytes, &repository).unwrap().bytes, all_bytes);
        assert!(parse(b"\xef\xbb\xbf+caf\xe9\n", &repository).is_err());
    }
}
