//! Looking through a project's environment files, compose files and source.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use regex::Regex;
use walkdir::{DirEntry, WalkDir};

use super::compose::Compose;
use super::dependency::{Dependency, scheme_suggested_by};
use super::front::Front;
use crate::scan::pattern;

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
const SOURCE: [&str; 20] = [
    "py", "js", "mjs", "cjs", "ts", "go", "rs", "java", "kt", "scala", "rb", "php", "cs", "ex",
    "exs", "clj", "swift", "c", "cc", "cpp",
];
/// Source names these in links and namespaces, and does not call them.
const NEVER_CALLED: [&str; 12] = [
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

static SETTING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r#"^\s*(?:export\s+)?([A-Za-z_]\w*)\s*=\s*(?:"([^"]*)"|'([^']*)'|(\S*))"#)
});
static FALLBACK: LazyLock<Regex> = LazyLock::new(|| pattern(r"\$\{\w+:?-([^}]*)\}"));
/// With the variable that it is the default of, if the line shows one.
static QUOTED_URL: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r#"(?:(?i:env)\w*(?:\.\w+)??[.(\[:]+\s*["']?([A-Z][A-Z0-9_]+)\b[^"'`]*?["']?[^"'`]*)?["'`]([a-z][a-z0-9+:]*://[^\s"'`]+)"#,
    )
});

#[derive(Default)]
pub(super) struct Survey {
    pub dependencies: Vec<Dependency>,
    pub front: Front,
    pub notes: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Kind {
    Environment,
    /// Read after the real ones, whose variables count instead.
    EnvironmentExample,
    Compose,
    Procfile,
    Source,
}

fn kind_of(name: &str) -> Option<Kind> {
    let parts: Vec<_> = name.split(['.', '_', '-']).collect();
    let (extension, has) = (parts.last().copied().unwrap_or_default(), |words: &[&str]| {
        parts.iter().any(|part| words.contains(part))
    });
    if name.starts_with(".env") || extension == "env" || name == "env.example" {
        Some(if name == ".env" { Kind::Environment } else { Kind::EnvironmentExample })
    } else if has(&["compose"]) && ["yml", "yaml"].contains(&extension) {
        Some(Kind::Compose)
    } else if name == "Procfile" {
        Some(Kind::Procfile)
    } else {
        (SOURCE.contains(&extension) && !has(&["test", "tests", "spec", "min"]))
            .then_some(Kind::Source)
    }
}

fn is_worth_entering(entry: &DirEntry) -> bool {
    let name = entry.file_name().to_string_lossy();
    entry.depth() == 0
        || !entry.file_type().is_dir()
        || !(name.starts_with('.') || SKIPPED_FOLDERS.contains(&&*name))
}

impl Survey {
    pub fn of(project: &Path) -> Self {
        let mut survey = Self::default();
        let walk = WalkDir::new(project)
            .max_depth(MAX_DEPTH)
            .sort_by_file_name()
            .into_iter()
            .filter_entry(is_worth_entering);
        let entries: Vec<_> = walk.flatten().take(MAX_FILES + 1).collect();
        if entries.len() > MAX_FILES {
            survey.notes.push(format!("Only the first {MAX_FILES} files were looked at."));
        }
        let mut files: Vec<_> = entries
            .iter()
            .filter_map(|entry| Some((kind_of(entry.file_name().to_str()?)?, entry)))
            .collect();
        files.sort_by_key(|(kind, entry)| (*kind, entry.depth()));
        let mut compose = Compose::default();
        for (kind, entry) in files {
            let name = entry
                .path()
                .strip_prefix(project)
                .unwrap_or(entry.path())
                .to_string_lossy()
                .replace(char::is_control, "?");
            let is_small_file = entry
                .path()
                .metadata()
                .is_ok_and(|file| file.is_file() && file.len() <= MAX_FILE_BYTES);
            let Some(bytes) = is_small_file.then(|| fs::read(entry.path()).ok()).flatten() else {
                survey.notes.extend(
                    (kind != Kind::Source)
                        .then(|| format!("{name} cannot be read, or is over 1 MiB.")),
                );
                continue;
            };
            let text = encoding_rs::UTF_8.decode(&bytes).0;
            match kind {
                Kind::Environment | Kind::EnvironmentExample => {
                    survey.read_settings(&settings_in(&text), &name)
                }
                Kind::Compose => compose.read(&text, &name, &mut survey),
                Kind::Procfile if entry.depth() == 1 => survey.front.read_procfile(&text),
                Kind::Procfile => {}
                Kind::Source => survey.read_source(&text, &name),
            }
        }
        compose.complete(&mut survey);
        survey
    }

    pub fn read_settings(&mut self, settings: &BTreeMap<String, String>, file: &str) {
        for (name, value) in settings
            .iter()
            .filter(|(name, _)| SETTING.is_match(&format!("{name}=")) && !name.contains([' ', '=']))
        {
            let (value, upper) = (FALLBACK.replace_all(value, "$1"), name.to_ascii_uppercase());
            self.front.read_setting(name, &value);
            let is_inbound =
                ["LISTEN", "BIND", "ORIGIN", "CALLBACK", "REDIRECT", "PUBLIC", "PROXY"]
                    .iter()
                    .any(|word| upper.contains(word));
            let found = match upper.strip_suffix("HOST") {
                _ if is_inbound => None,
                _ if value.contains("://") => Dependency::from_url(&value, Some(name), file),
                Some("") => None,
                Some(stem) if !value.contains(':') => {
                    let port = settings
                        .get(&format!("{stem}PORT"))
                        .map(|port| format!(":{}", FALLBACK.replace_all(port, "$1")));
                    bare(name, &format!("{value}{}", port.unwrap_or_default()), None, file)
                }
                _ if ["HOST", "ADDR", "ADDRESS", "ENDPOINT", "BROKERS"]
                    .iter()
                    .any(|end| upper.ends_with(end))
                    && upper.contains('_') =>
                {
                    bare(name, &value, Some(Default::default()), file)
                }
                _ => None,
            };
            self.add(found);
        }
    }

    fn read_source(&mut self, text: &str, file: &str) {
        for (number, line) in text.lines().enumerate() {
            if ["#", "//", "*", "/*"].iter().any(|comment| line.trim_start().starts_with(comment)) {
                continue;
            }
            self.front.read_source(line);
            for found in QUOTED_URL.captures_iter(line) {
                let variable = found.get(1).map(|name| name.as_str());
                let dependency =
                    Dependency::from_url(&found[2], variable, &format!("{file}:{}", number + 1));
                let is_link = |host: &str| {
                    NEVER_CALLED
                        .iter()
                        .any(|end| host == *end || host.ends_with(&format!(".{end}")))
                        || host == "github.com"
                        || host.starts_with("docs.")
                };
                self.add(dependency.filter(|dependency| !is_link(&dependency.upstream.host)));
            }
        }
    }

    /// The first word on a variable counts.
    pub fn add(&mut self, found: Option<Dependency>) {
        let variable = |dependency: &Dependency| {
            dependency.variable.as_ref().map(|variable| variable.name.clone())
        };
        let is_known = |new: &Dependency| {
            self.dependencies.iter().any(|old| {
                variable(old) == variable(new)
                    && (old.variable.is_some() || old.upstream == new.upstream)
            })
        };
        // Far more than are ever drafted, and few enough to compare with each other.
        if let Some(new) = found.filter(|new| self.dependencies.len() < 1_000 && !is_known(new)) {
            self.dependencies.push(new);
        }
    }
}

fn settings_in(text: &str) -> BTreeMap<String, String> {
    let setting = |line| {
        let found = SETTING.captures(line)?;
        Some((found[1].to_owned(), found.iter().skip(2).flatten().next()?.as_str().to_owned()))
    };
    text.lines().filter_map(setting).collect()
}

/// A host with no scheme, which the variable's name or the host's own may suggest.
fn bare(
    name: &str,
    address: &str,
    frame: Option<(String, String)>,
    file: &str,
) -> Option<Dependency> {
    let scheme =
        scheme_suggested_by(&format!("{name} {address}")).map_or("tcp", |(scheme, _)| scheme);
    let mut dependency = Dependency::from_url(&format!("{scheme}://{address}"), Some(name), file)?;
    let is_only_an_address = !address.contains([',', '/', '@', '?']);
    dependency
        .variable
        .iter_mut()
        .for_each(|variable| variable.frame = frame.clone().filter(|_| is_only_an_address));
    Some(dependency)
}
