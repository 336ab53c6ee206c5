//! Lists the files of a project that may say something about its service.

use std::path::Path;

use walkdir::{DirEntry, WalkDir};

use super::front_end::is_front_end;

const MAX_FILES: usize = 50_000;
const MAX_DEPTH: usize = 12;
const SKIPPED_FOLDERS: [&str; 17] = [
    "brownout",
    "node_modules",
    "target",
    "vendor",
    "venv",
    "dist",
    "static",
    "build",
    "docs",
    "doc",
    "examples",
    "test",
    "tests",
    "testdata",
    "__tests__",
    "__pycache__",
    "site-packages",
];
const SOURCE_EXTENSIONS: [&str; 20] = [
    "py", "js", "mjs", "cjs", "ts", "go", "rs", "java", "kt", "scala", "rb", "php", "cs", "ex",
    "exs", "clj", "swift", "c", "cc", "cpp",
];

/// Files are read in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum FileKind {
    Environment,
    /// A variable in `.env` wins over the same one in an example.
    EnvironmentExample,
    Compose,
    Spring,
    Procfile,
    Source,
}

/// Lists the files worth reading, by kind and then with the shallowest first.
pub(super) fn list_files(root: &Path, notes: &mut Vec<String>) -> Vec<(FileKind, DirEntry)> {
    let walk = WalkDir::new(root).max_depth(MAX_DEPTH).sort_by_file_name().into_iter();
    let entries: Vec<_> = walk
        .filter_entry(|entry| !is_skipped_folder(entry))
        .flatten()
        .take(MAX_FILES + 1)
        .collect();
    if entries.len() > MAX_FILES {
        notes.push(format!("Only the first {MAX_FILES} files were looked at."));
    }
    let mut files = Vec::new();
    for entry in entries {
        if let Some(kind) = entry.file_name().to_str().and_then(classify_file) {
            files.push((kind, entry));
        }
    }
    files.sort_by_key(|(kind, entry)| (*kind, entry.depth()));
    files
}

fn is_skipped_folder(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    let is_subfolder = entry.depth() > 0 && entry.file_type().is_dir();
    is_subfolder
        && (name.starts_with('.')
            || SKIPPED_FOLDERS.contains(&&*name)
            || is_front_end(entry.path()))
}

fn classify_file(name: &str) -> Option<FileKind> {
    let parts: Vec<_> = name.split(['.', '_', '-']).collect();
    let extension = parts.last().copied().unwrap_or_default();
    let is_test_or_minified =
        ["test", "tests", "spec", "min"].iter().any(|word| parts.contains(word));
    if name == ".env" {
        Some(FileKind::Environment)
    } else if name.starts_with(".env") || extension == "env" || name == "env.example" {
        Some(FileKind::EnvironmentExample)
    } else if parts.contains(&"compose") && ["yml", "yaml"].contains(&extension) {
        Some(FileKind::Compose)
    } else if parts[0] == "application" && ["yml", "yaml", "properties"].contains(&extension) {
        (!is_test_or_minified).then_some(FileKind::Spring)
    } else if name == "Procfile" {
        Some(FileKind::Procfile)
    } else if SOURCE_EXTENSIONS.contains(&extension) && !is_test_or_minified {
        Some(FileKind::Source)
    } else {
        None
    }
}
