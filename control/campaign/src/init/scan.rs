//! Walks a project, and reads its environment files, compose files, Procfile and source.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use super::compose::ComposeReader;
use super::dependency::Dependency;
use super::discovered::DiscoveredProject;
use super::variables::{parse_env_file, read_variables};
use crate::secrets::ascii_regex;

const MAX_FILES: usize = 50_000;
const MAX_DEPTH: usize = 12;
const MAX_FILE_BYTES: u64 = 1 << 20;
const SKIPPED_FOLDERS: [&str; 16] = [
    "brownout",
    "node_modules",
    "target",
    "vendor",
    "venv",
    "dist",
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
/// Source code names these in links and namespaces, and does not call them.
const DOCUMENTATION_HOSTS: [&str; 12] = [
    "w3.org",
    "json-schema.org",
    "xmlsoap.org",
    "schema.org",
    "apache.org",
    "opensource.org",
    "wikipedia.org",
    "ietf.org",
    "example.com",
    "example.org",
    "example",
    "invalid",
];

/// Matches a URL in quotes. If the line shows it to be the default of an environment variable, the
/// first group is that variable.
static QUOTED_URL: LazyLock<Regex> = LazyLock::new(|| {
    ascii_regex(
        r#"(?:(?i:env)\w*(?:\.\w+)??[.(\[:]+\s*["']?([A-Z][A-Z0-9_]+)\b[^"'`]*?["']?[^"'`]*)?["'`]([a-z][a-z0-9+:]*://[^\s"'`]+)"#,
    )
});

/// Files are read in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FileKind {
    Environment,
    /// A variable in `.env` wins over the same one in an example.
    EnvironmentExample,
    Compose,
    Procfile,
    Source,
}

pub(super) fn scan_project(root: &Path) -> DiscoveredProject {
    let mut project = DiscoveredProject::default();
    let mut compose = ComposeReader::default();
    for (kind, entry) in list_files(root, &mut project.notes) {
        let relative_path = entry.path().strip_prefix(root).unwrap_or(entry.path());
        let name = relative_path.to_string_lossy().replace(char::is_control, "?");
        let Some(bytes) = read_small_file(entry.path()) else {
            if kind != FileKind::Source {
                project.notes.push(format!("{name} cannot be read, or is over 1 MiB."));
            }
            continue;
        };
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        match kind {
            FileKind::Environment | FileKind::EnvironmentExample => {
                read_variables(&parse_env_file(&text), &name, &mut project)
            }
            FileKind::Compose => compose.read(&text, &name, &mut project),
            FileKind::Procfile if entry.depth() == 1 => project.service.read_procfile(&text),
            FileKind::Procfile => {}
            FileKind::Source => read_source(&text, &name, &mut project),
        }
    }
    compose.use_published_ports(&mut project);
    project
}

/// Lists the files worth reading, by kind and then with the shallowest first.
fn list_files(root: &Path, notes: &mut Vec<String>) -> Vec<(FileKind, DirEntry)> {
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
    is_subfolder && (name.starts_with('.') || SKIPPED_FOLDERS.contains(&&*name))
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
    } else if name == "Procfile" {
        Some(FileKind::Procfile)
    } else if SOURCE_EXTENSIONS.contains(&extension) && !is_test_or_minified {
        Some(FileKind::Source)
    } else {
        None
    }
}

fn read_small_file(path: &Path) -> Option<Vec<u8>> {
    let metadata = path.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return None;
    }
    fs::read(path).ok()
}

fn read_source(text: &str, file: &str, project: &mut DiscoveredProject) {
    for (line_number, line) in (1..).zip(text.lines()) {
        if ["#", "//", "*", "/*"].iter().any(|comment| line.trim_start().starts_with(comment)) {
            continue;
        }
        project.service.read_source(line);
        for groups in QUOTED_URL.captures_iter(line) {
            let variable = groups.get(1).map(|name| name.as_str());
            let location = format!("{file}:{line_number}");
            if let Some(dependency) = Dependency::from_url(&groups[2], variable, &location)
                && !is_documentation_host(&dependency.upstream.host)
            {
                project.add_dependency(dependency);
            }
        }
    }
}

fn is_documentation_host(host: &str) -> bool {
    let is_under = |domain: &&str| host == *domain || host.ends_with(&format!(".{domain}"));
    DOCUMENTATION_HOSTS.iter().any(is_under) || host == "github.com" || host.starts_with("docs.")
}
