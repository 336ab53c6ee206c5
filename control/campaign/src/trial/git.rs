//! Makes worktrees and applies patches, by running the user's `git`.

use std::ffi::OsStr;
use std::io::{self, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use tempfile::TempDir;

use super::inline_tests::InlineTests;
use crate::error::{Error, Result};

pub(super) const MAX_PATCH_BYTES: usize = 16 << 20;
/// These override the user's configuration, so that the output is a patch that `git apply` takes.
const DIFF_COMMAND: [&str; 8] = [
    "diff",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--no-renames",
    "--no-relative",
    "--src-prefix=a/",
    "--dst-prefix=b/",
];
const PATCH_FORMAT: [&str; 2] = ["--binary", "--unified=3"];

#[derive(Clone)]
pub(super) struct Repository {
    pub root: PathBuf,
    /// The full id of the commit that the candidates are applied to.
    pub base: String,
    /// The project's folder, relative to the root.
    pub project_prefix: PathBuf,
}

/// A temporary checkout of the base, which is removed when this is dropped.
pub(super) struct Worktree {
    pub path: PathBuf,
    repository: Repository,
    temp_folder: Option<TempDir>,
}

/// A patch in exactly the form that `git apply` takes.
pub(super) struct Patch {
    pub bytes: Vec<u8>,
    /// The folder that its paths start from, relative to the repository's root.
    pub directory: PathBuf,
}

/// How a worktree differs from the base.
pub(super) struct Diff {
    pub patch: Vec<u8>,
    pub files: Vec<ChangedFile>,
    /// The number of lines added and removed.
    pub lines: u64,
}

pub(super) struct ChangedFile {
    pub path: String,
    pub is_new: bool,
    /// Whether a test that was inside the file is changed, gone or switched off.
    pub alters_inline_tests: bool,
}

impl Patch {
    /// Wraps the output of our own `git diff`.
    pub fn from_git(bytes: Vec<u8>) -> Self {
        Self { bytes, directory: PathBuf::new() }
    }
}

impl Repository {
    pub fn open(project: &Path, base: &str) -> Result<Self> {
        let rev_parse = |option| {
            git_text(project, &["rev-parse", option])
                .map_err(|reason| Error::refused(format!("{}: {reason}", project.display())))
        };
        Ok(Self {
            root: rev_parse("--show-toplevel")?.into(),
            project_prefix: rev_parse("--show-prefix")?.into(),
            base: resolve_commit(project, base)
                .ok_or_else(|| Error::refused(format!("--base: git knows no commit `{base}`")))?,
        })
    }

    /// What a branch or a commit has changed since it left the base.
    pub fn branch_patch(&self, name: &str) -> Result<Patch> {
        let Some(tip) = resolve_commit(&self.root, name) else {
            return Err(Error::refused(format!("`{name}` is no patch file, branch or commit")));
        };
        let range = format!("{}...{tip}", self.base);
        let refuse = |reason| Error::refused(format!("{name}: {reason}"));
        let bytes = git(&self.root, &[&DIFF_COMMAND[..], &PATCH_FORMAT, &[&range]].concat(), b"")
            .map_err(refuse)?;
        check_patch_size(&bytes).map_err(refuse)?;
        Ok(Patch::from_git(bytes))
    }

    /// The content of a file in the base, if it is there. `path` is relative to the root.
    pub fn file_in_base(&self, path: &Path) -> Option<Vec<u8>> {
        let object = format!("{}:./{}", self.base, path.display());
        git(&self.root, &["cat-file", "blob", &object], b"").ok()
    }

    pub fn create_worktree(&self) -> Result<Worktree> {
        let temp_folder = tempfile::Builder::new()
            .prefix("brownout-trial-")
            .tempdir()
            .map_err(Error::internal)?;
        let path = temp_folder.path().join(self.root.file_name().unwrap_or("project".as_ref()));
        let args = [
            "worktree".as_ref(),
            "add".as_ref(),
            "--detach".as_ref(),
            path.as_os_str(),
            self.base.as_ref(),
        ];
        git(&self.root, &args, b"")
            .map_err(|reason| Error::internal(format!("cannot make a worktree: {reason}")))?;
        Ok(Worktree { path, repository: self.clone(), temp_folder: Some(temp_folder) })
    }
}

impl Worktree {
    pub fn project_folder(&self) -> PathBuf {
        self.path.join(&self.repository.project_prefix)
    }

    /// Applies the patch to the files and to the index.
    pub fn apply(&self, patch: &Patch) -> Result<(), String> {
        if patch.bytes.is_empty() {
            return Ok(());
        }
        let directory = format!("--directory={}", patch.directory.display());
        git(&self.path, &["apply", "--index", "--whitespace=nowarn", &directory], &patch.bytes)?;
        Ok(())
    }

    pub fn stage_everything(&self) -> Result<(), String> {
        git(&self.path, &["add", "--all"], b"").map(drop)
    }

    /// Only what is in the index counts.
    pub fn diff_from_base(&self) -> Result<Diff, String> {
        let patch = self.diff_index(&PATCH_FORMAT)?;
        check_patch_size(&patch)?;
        Ok(Diff { patch, files: self.changed_files()?, lines: self.changed_lines()? })
    }

    fn diff_index(&self, format: &[&str]) -> Result<Vec<u8>, String> {
        let args = [&DIFF_COMMAND[..], format, &["--cached", &self.repository.base]].concat();
        git(&self.path, &args, b"")
    }

    fn changed_files(&self) -> Result<Vec<ChangedFile>, String> {
        let listing = self.diff_index(&["--name-status", "-z"])?;
        let listing = String::from_utf8_lossy(&listing);
        let fields: Vec<_> = listing.split('\0').collect();
        let mut files = Vec::new();
        for &[status, path] in fields.as_chunks().0 {
            let is_new = status == "A";
            let alters_inline_tests = !is_new && self.alters_inline_tests(path);
            files.push(ChangedFile { path: path.into(), is_new, alters_inline_tests });
        }
        Ok(files)
    }

    fn changed_lines(&self) -> Result<u64, String> {
        let listing = self.diff_index(&["--numstat"])?;
        let mut total = 0;
        for line in String::from_utf8_lossy(&listing).lines() {
            // The first two columns are the lines added and removed. A binary file has dashes there.
            for count in line.split('\t').take(2) {
                total += count.parse().unwrap_or(0);
            }
        }
        Ok(total)
    }

    fn alters_inline_tests(&self, path: &str) -> bool {
        let Some(tests) = InlineTests::of(path) else { return false };
        let before = self.repository.file_in_base(Path::new(path)).unwrap_or_default();
        // With no commit before the colon, git reads the index. A deleted file reads as empty.
        let after =
            git(&self.path, &["cat-file", "blob", &format!(":./{path}")], b"").unwrap_or_default();
        tests.are_altered(
            &encoding_rs::UTF_8.decode(&before).0,
            &encoding_rs::UTF_8.decode(&after).0,
        )
    }
}

/// The files are deleted before git runs, so that git never reads what a candidate left there.
impl Drop for Worktree {
    fn drop(&mut self) {
        self.temp_folder = None;
        let args =
            ["worktree".as_ref(), "remove".as_ref(), "--force".as_ref(), self.path.as_os_str()];
        let _ = git(&self.repository.root, &args, b"");
    }
}

pub(super) fn check_patch_size(patch: &[u8]) -> Result<(), String> {
    if patch.len() > MAX_PATCH_BYTES {
        return Err(format!("a patch has at most {} MiB", MAX_PATCH_BYTES >> 20));
    }
    Ok(())
}

fn resolve_commit(folder: &Path, name: &str) -> Option<String> {
    let revision = format!("{name}^{{commit}}");
    git_text(folder, &["rev-parse", "--verify", "--quiet", "--end-of-options", &revision]).ok()
}

fn git_text(folder: &Path, args: &[&str]) -> Result<String, String> {
    let stdout = git(folder, args, b"")?;
    Ok(String::from_utf8_lossy(&stdout).trim_end_matches('\n').into())
}

/// Returns git's stdout, or the last line of its error message.
pub(super) fn git(
    folder: &Path,
    args: &[impl AsRef<OsStr>],
    input: &[u8],
) -> Result<Vec<u8>, String> {
    let output =
        spawn_git(folder, args, input).map_err(|error| format!("git cannot be run: {error}"))?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let last_line = stderr.lines().last().unwrap_or("git failed");
    Err(last_line.trim_start_matches("fatal: ").trim_start_matches("error: ").into())
}

fn spawn_git(folder: &Path, args: &[impl AsRef<OsStr>], input: &[u8]) -> io::Result<Output> {
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(input)?;
    stdin.rewind()?;
    let mut command = Command::new("git");
    // Inside a git hook, these would point every command at the user's own index.
    for name in ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"] {
        command.env_remove(name);
    }
    command.args(["-c", "core.hooksPath=/dev/null", "-C"]).arg(folder).args(args);
    command.stdin(stdin).output()
}
