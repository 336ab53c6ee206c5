//! Worktrees and patches, by way of the user's `git`.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{Read, Seek, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;

use super::inline_tests::InlineTests;
use crate::error::{Error, Result};

const MAX_PATCH_BYTES: usize = 16 << 20;
/// Whatever the user's configuration says, the result must be a patch that `git apply` takes.
const DIFF: [&str; 8] = [
    "diff",
    "--no-color",
    "--no-ext-diff",
    "--no-textconv",
    "--no-renames",
    "--no-relative",
    "--src-prefix=a/",
    "--dst-prefix=b/",
];
const AS_PATCH: [&str; 2] = ["--binary", "--unified=3"];

#[derive(Clone)]
pub(super) struct Repository {
    pub root: PathBuf,
    /// A commit's full id.
    pub base: String,
    /// The project's folder, from the root.
    pub prefix: PathBuf,
}

pub(super) struct Worktree {
    pub path: PathBuf,
    repository: Repository,
    parent: Option<TempDir>,
}

pub(super) struct Change {
    pub patch: Vec<u8>,
    pub files: Vec<ChangedFile>,
    pub lines: u64,
}

pub(super) struct ChangedFile {
    pub path: String,
    pub is_new: bool,
    /// Whether a test that was inside the file is changed, gone or switched off.
    pub alters_inline_tests: bool,
}

fn git(folder: &Path, words: &[impl AsRef<OsStr>], input: &[u8]) -> Result<Vec<u8>, String> {
    let run = || {
        let mut stdin = tempfile::tempfile()?;
        stdin.write_all(input).and_then(|()| stdin.rewind())?;
        let mut command = Command::new("git");
        // Inside a hook, these would point every command at the user's own index.
        ["GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"]
            .iter()
            .for_each(|name| _ = command.env_remove(name));
        command
            .args(["-c", "core.hooksPath=/dev/null", "-C"])
            .arg(folder)
            .args(words)
            .stdin(Stdio::from(stdin))
            .output()
    };
    let output = run().map_err(|error| format!("git cannot be run: {error}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    let why = said.lines().last().map_or("git failed", |line| {
        line.trim_start_matches("fatal: ").trim_start_matches("error: ")
    });
    if output.status.success() { Ok(output.stdout) } else { Err(why.into()) }
}

fn line(folder: &Path, words: &[&str]) -> Result<String, String> {
    git(folder, words, b"")
        .map(|output| String::from_utf8_lossy(&output).trim_end_matches('\n').into())
}

fn commit(folder: &Path, name: &str) -> Option<String> {
    line(
        folder,
        &["rev-parse", "--verify", "--quiet", "--end-of-options", &format!("{name}^{{commit}}")],
    )
    .ok()
}

impl Repository {
    pub fn open(project: &Path, base: &str) -> Result<Self> {
        let ask = |what| {
            line(project, &["rev-parse", what])
                .map_err(|why| Error::refused(format!("{}: {why}", project.display())))
        };
        Ok(Self {
            root: ask("--show-toplevel")?.into(),
            prefix: ask("--show-prefix")?.into(),
            base: commit(project, base)
                .ok_or_else(|| Error::refused(format!("--base: git knows no commit `{base}`")))?,
        })
    }

    /// A file's content, or what a branch has changed since it left the base.
    pub fn patch_named(&self, name: &str) -> Result<Vec<u8>> {
        let mut patch = Vec::new();
        if Path::new(name).is_file() {
            let read = File::open(name)
                .and_then(|file| file.take(MAX_PATCH_BYTES as u64 + 1).read_to_end(&mut patch));
            read.map_err(|error| Error::refused(format!("cannot read {name}: {error}")))?;
        } else {
            let tip = commit(&self.root, name).ok_or_else(|| {
                Error::refused(format!("`{name}` is no patch file, branch or commit"))
            })?;
            let range = format!("{}...{tip}", self.base);
            patch = git(&self.root, &[&DIFF[..], &AS_PATCH, &[&range]].concat(), b"")
                .map_err(|why| Error::refused(format!("{name}: {why}")))?;
        }
        if patch.len() > MAX_PATCH_BYTES {
            return Err(Error::refused(format!(
                "{name}: a patch has at most {} MiB",
                MAX_PATCH_BYTES >> 20
            )));
        }
        Ok(patch)
    }

    pub fn worktree(&self) -> Result<Worktree> {
        let parent =
            tempfile::Builder::new().prefix("brownout-trial-").tempdir().map_err(Error::broken)?;
        let path = parent.path().join(self.root.file_name().unwrap_or("project".as_ref()));
        let words = [
            "worktree".as_ref(),
            "add".as_ref(),
            "--detach".as_ref(),
            path.as_os_str(),
            self.base.as_ref(),
        ];
        git(&self.root, &words, b"")
            .map_err(|why| Error::broken(format!("cannot make a worktree: {why}")))?;
        Ok(Worktree { path, repository: self.clone(), parent: Some(parent) })
    }
}

impl Worktree {
    pub fn project(&self) -> PathBuf {
        self.path.join(&self.repository.prefix)
    }

    pub fn apply(&self, patch: &[u8]) -> Result<(), String> {
        if patch.is_empty() {
            return Ok(());
        }
        let from_project = format!("--directory={}", self.repository.prefix.display());
        let under = |folder: &str, patch: &[u8]| {
            git(&self.path, &["apply", "--index", "--whitespace=nowarn", folder], patch).map(drop)
        };
        let apply = |patch: &[u8]| {
            under("--directory=", patch).or_else(|why| under(&from_project, patch).map_err(|_| why))
        };
        // As an editor or a Windows shell may have saved it.
        let cleaned = || {
            encoding_rs::UTF_8
                .decode(patch)
                .0
                .replace("\r\n", "\n")
                .trim_end_matches('\n')
                .to_owned()
                + "\n"
        };
        apply(patch).or_else(|why| apply(cleaned().as_bytes()).map_err(|_| why))
    }

    pub fn stage_everything(&self) -> Result<(), String> {
        git(&self.path, &["add", "--all"], b"").map(drop)
    }

    /// How the index differs from the base.
    pub fn change(&self) -> Result<Change, String> {
        let diff = |form: &[&str]| {
            git(&self.path, &[&DIFF[..], form, &["--cached", &self.repository.base]].concat(), b"")
        };
        let patch = diff(&AS_PATCH)?;
        if patch.len() > MAX_PATCH_BYTES {
            return Err(format!("a patch has at most {} MiB", MAX_PATCH_BYTES >> 20));
        }
        let (names, counts) = (diff(&["--name-status", "-z"])?, diff(&["--numstat"])?);
        let (names, counts) = (String::from_utf8_lossy(&names), String::from_utf8_lossy(&counts));
        let fields: Vec<_> = names.split('\0').collect();
        let files = fields.as_chunks().0.iter().map(|[status, path]| {
            let is_new = *status == "A";
            let alters_inline_tests = !is_new && self.alters_inline_tests(path);
            ChangedFile { path: (*path).into(), is_new, alters_inline_tests }
        });
        let lines = counts
            .lines()
            .flat_map(|line| line.split('\t').take(2))
            .filter_map(|count| count.parse::<u64>().ok());
        Ok(Change { files: files.collect(), lines: lines.sum(), patch })
    }

    fn alters_inline_tests(&self, path: &str) -> bool {
        // A file that was deleted has no text. With no commit named, git reads the index.
        let text = |commit: &str| {
            line(&self.path, &["cat-file", "blob", &format!("{commit}:./{path}")])
                .unwrap_or_default()
        };
        InlineTests::of(path)
            .is_some_and(|tests| tests.are_altered(&text(&self.repository.base), &text("")))
    }
}

/// The files go first, so that git never reads what a candidate has left there.
impl Drop for Worktree {
    fn drop(&mut self) {
        self.parent = None;
        let words =
            ["worktree".as_ref(), "remove".as_ref(), "--force".as_ref(), self.path.as_os_str()];
        let _ = git(&self.repository.root, &words, b"");
    }
}
