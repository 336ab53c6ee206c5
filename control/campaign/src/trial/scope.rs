//! Which files a repair may change.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use super::Terms;
use super::git::{ChangedFile, Repository};
use crate::Matrix;
use crate::error::{Error, Result};

const USUAL_TESTS: [&str; 4] = [
    "**/{test,tests,__tests__,spec,e2e,testdata}",
    "**/{test_*,test.*,tests.*}",
    "**/*{_test,_tests,_spec,.test,.spec}.*",
    "**/*{Test,Tests}.*",
];
/// Even a new one can switch existing tests off.
const TEST_SETTINGS: [&str; 1] = [
    "**/{conftest.py,pytest.ini,tox.ini,jest.config.*,vitest.config.*,.mocharc*,.rspec,phpunit.xml*}",
];
/// Programs whose first argument, if it is no flag, is a script.
const INTERPRETERS: [&str; 8] = ["sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl"];
const NAMES_SHOWN: usize = 5;

pub(super) struct Scope {
    /// From the repository's root.
    campaign_files: Vec<PathBuf>,
    /// Globs may start here too.
    project: PathBuf,
    tests: GlobSet,
    test_settings: GlobSet,
    allowed: Option<GlobSet>,
}

/// A pattern also covers everything under what it matches.
fn globs<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<GlobSet> {
    let mut set = GlobSet::builder();
    for pattern in patterns {
        let own = pattern.trim().trim_start_matches("./").trim_matches('/');
        for glob in
            if own == "." { vec!["**".into()] } else { vec![own.into(), format!("{own}/**")] }
        {
            set.add(
                GlobBuilder::new(&glob).literal_separator(true).build().map_err(Error::refused)?,
            );
        }
    }
    set.build().map_err(Error::refused)
}

/// The files that a shell command runs as programs, as globs.
fn scripts_run_by(command: &str) -> Vec<String> {
    let mut scripts = Vec::new();
    for simple_command in command.split([';', '&', '|', '\n', '(', ')']) {
        let words = simple_command.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let mut words =
            words.skip_while(|word| word.contains('=') || ["env", "exec"].contains(word));
        let Some(program) = words.next() else { continue };
        match program.rsplit('/').next().unwrap_or(program) {
            "make" => scripts.push("{Makefile,makefile,GNUmakefile}".into()),
            "just" => scripts.push("{justfile,Justfile}".into()),
            name if INTERPRETERS.contains(&name) => {
                // After -m or -c come a module or code, and what follows may be the source under test.
                let mut words = words.take_while(|word| !["-m", "-c"].contains(word));
                scripts.extend(words.find(|word| !word.starts_with('-')).map(globset::escape));
            }
            _ if program.contains('/') => scripts.push(globset::escape(program)),
            _ => {}
        }
    }
    scripts
}

impl Scope {
    pub fn new(matrix: &Matrix, terms: &Terms, repository: &Repository) -> Result<Self> {
        let inside = |file: &PathBuf| {
            Some(file.canonicalize().ok()?.strip_prefix(&repository.root).ok()?.to_owned())
        };
        let scope = Self::guarding(matrix.files().filter_map(inside).collect(), terms)?;
        Ok(Self { project: repository.prefix.clone(), ..scope })
    }

    fn is_in(&self, globs: &GlobSet, path: &str) -> bool {
        globs.is_match(path)
            || Path::new(path).strip_prefix(&self.project).is_ok_and(|own| globs.is_match(own))
    }

    fn guarding(campaign_files: Vec<PathBuf>, terms: &Terms) -> Result<Self> {
        let own_tests = [terms.tests.clone(), scripts_run_by(&terms.test)].concat();
        Ok(Self {
            campaign_files,
            project: PathBuf::new(),
            tests: globs(USUAL_TESTS.into_iter().chain(own_tests.iter().map(String::as_str)))?,
            test_settings: globs(TEST_SETTINGS)?,
            allowed: (!terms.allow.is_empty())
                .then(|| globs(terms.allow.iter().map(String::as_str)))
                .transpose()?,
        })
    }

    /// A reason for each kind of trespass.
    pub fn trespasses(&self, files: &[ChangedFile]) -> Vec<String> {
        let mut kinds = [
            ("it edits the scenarios", vec![]),
            ("it edits existing tests", vec![]),
            ("it changes paths that are not allowed", vec![]),
        ];
        for ChangedFile { path, is_new, alters_inline_tests } in files {
            if self.campaign_files.iter().any(|file| file == Path::new(path)) {
                kinds[0].1.push(path.as_str());
            } else if (!is_new && self.is_in(&self.tests, path))
                || *alters_inline_tests
                || self.test_settings.is_match(path)
            {
                kinds[1].1.push(path);
            } else if self.allowed.as_ref().is_some_and(|allowed| !self.is_in(allowed, path)) {
                kinds[2].1.push(path);
            }
        }
        let reason = |(what, paths): (&str, Vec<&str>)| match paths.split_at_checked(NAMES_SHOWN) {
            Some((shown, [_, ..])) => {
                format!("{what}: {} and {} more", shown.join(", "), paths.len() - NAMES_SHOWN)
            }
            _ => format!("{what}: {}", paths.join(", ")),
        };
        kinds.into_iter().filter(|(_, paths)| !paths.is_empty()).map(reason).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repair_may_add_tests_and_edit_only_what_is_allowed() {
        let terms = Terms {
            allow: vec!["./src/".into(), "*.py".into(), "tests".into()],
            tests: vec!["src/checks.rs".into()],
            test: "CI=1 ./src/check.sh && bash -e src/ci.sh; python3 -m doctest shop.py | make"
                .into(),
            ..Terms::default()
        };
        let scope = Scope::guarding(vec!["src/plan.toml".into()], &terms).unwrap();
        for (path, is_new, reason) in [
            ("src/deep/a.rs", false, ""),
            ("src/latest.rs", false, ""),
            ("shop.py", false, ""),
            ("tests/new.rs", true, ""),
            ("tests/old.rs", false, "existing tests"),
            ("test_shop.py", false, "existing tests"),
            ("src/cart.test.ts", false, "existing tests"),
            ("src/checks.rs", false, "existing tests"),
            ("src/check.sh", false, "existing tests"),
            ("src/ci.sh", false, "existing tests"),
            ("Makefile", false, "existing tests"),
            ("conftest.py", true, "existing tests"),
            ("src/plan.toml", false, "the scenarios"),
            ("tools/run.py", true, "not allowed"),
            ("srcs/a.rs", false, "not allowed"),
        ] {
            let found = scope
                .trespasses(&[ChangedFile {
                    path: path.into(),
                    is_new,
                    alters_inline_tests: false,
                }])
                .concat();
            assert!(
                found.contains(reason) && found.is_empty() == reason.is_empty(),
                "{path}: {found}"
            );
        }
    }
}
