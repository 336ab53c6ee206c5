//! The rules on which files a repair may change.

use std::path::{Path, PathBuf};

use globset::{GlobBuilder, GlobSet};

use super::git::{ChangedFile, Repository};
use super::options::TrialOptions;
use crate::campaign::Campaign;
use crate::error::{Error, Result};

const TEST_FILE_GLOBS: [&str; 4] = [
    "**/{test,tests,__tests__,spec,e2e,testdata}",
    "**/{test_*,test.*,tests.*}",
    "**/*{_test,_tests,_spec,.test,.spec}.*",
    "**/*{Test,Tests}.*",
];
/// A repair may not even add one of these, because it could switch existing tests off.
const TEST_CONFIG_GLOBS: [&str; 1] = [
    "**/{conftest.py,pytest.ini,tox.ini,jest.config.*,vitest.config.*,.mocharc*,.rspec,phpunit.xml*}",
];
/// Programs whose first argument, if it is no flag, is a script.
const INTERPRETERS: [&str; 8] = ["sh", "bash", "zsh", "python", "python3", "node", "ruby", "perl"];
const MAX_PATHS_SHOWN: usize = 5;

pub(super) struct EditRules {
    /// These are relative to the repository's root.
    campaign_files: Vec<PathBuf>,
    /// A glob may be relative to the root or to this folder.
    project: PathBuf,
    tests: GlobSet,
    test_configs: GlobSet,
    allowed: Option<GlobSet>,
}

/// Each pattern also covers everything under what it matches.
fn build_glob_set<'a>(patterns: impl IntoIterator<Item = &'a str>) -> Result<GlobSet> {
    let mut set = GlobSet::builder();
    for pattern in patterns {
        let relative = pattern.trim().trim_start_matches("./").trim_matches('/');
        let globs = if relative == "." {
            vec!["**".into()]
        } else {
            vec![relative.into(), format!("{relative}/**")]
        };
        for glob in globs {
            let glob = GlobBuilder::new(&glob).literal_separator(true).build();
            set.add(glob.map_err(Error::refused)?);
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

impl EditRules {
    pub fn new(
        campaign: &Campaign,
        options: &TrialOptions,
        repository: &Repository,
    ) -> Result<Self> {
        let relative_to_root = |file: &PathBuf| {
            Some(file.canonicalize().ok()?.strip_prefix(&repository.root).ok()?.to_owned())
        };
        let rules = Self::with_campaign_files(
            campaign.files().filter_map(relative_to_root).collect(),
            options,
        )?;
        Ok(Self { project: repository.project_prefix.clone(), ..rules })
    }

    fn matches_path(&self, globs: &GlobSet, path: &str) -> bool {
        globs.is_match(path)
            || Path::new(path)
                .strip_prefix(&self.project)
                .is_ok_and(|relative| globs.is_match(relative))
    }

    fn with_campaign_files(campaign_files: Vec<PathBuf>, options: &TrialOptions) -> Result<Self> {
        let named_tests = [options.protect.clone(), scripts_run_by(&options.test_command)].concat();
        let allowed = if options.allow.is_empty() {
            None
        } else {
            Some(build_glob_set(options.allow.iter().map(String::as_str))?)
        };
        Ok(Self {
            campaign_files,
            project: PathBuf::new(),
            tests: build_glob_set(
                TEST_FILE_GLOBS.into_iter().chain(named_tests.iter().map(String::as_str)),
            )?,
            test_configs: build_glob_set(TEST_CONFIG_GLOBS)?,
            allowed,
        })
    }

    /// Returns one reason for each rule that the changed files break.
    pub fn violations(&self, files: &[ChangedFile]) -> Vec<String> {
        let mut edited_scenarios = Vec::new();
        let mut edited_tests = Vec::new();
        let mut not_allowed = Vec::new();
        for file in files {
            let path = file.path.as_str();
            if self.campaign_files.iter().any(|own| own == Path::new(path)) {
                edited_scenarios.push(path);
            } else if self.changes_existing_tests(file) {
                edited_tests.push(path);
            } else if self.allowed.as_ref().is_some_and(|allowed| !self.matches_path(allowed, path))
            {
                not_allowed.push(path);
            }
        }
        let mut reasons = Vec::new();
        for (violation, paths) in [
            ("it edits the scenarios", edited_scenarios),
            ("it edits existing tests", edited_tests),
            ("it changes paths that are not allowed", not_allowed),
        ] {
            if !paths.is_empty() {
                reasons.push(format!("{violation}: {}", list_paths(&paths)));
            }
        }
        reasons
    }

    fn changes_existing_tests(&self, file: &ChangedFile) -> bool {
        let is_existing_test_file = !file.is_new && self.matches_path(&self.tests, &file.path);
        is_existing_test_file || file.alters_inline_tests || self.test_configs.is_match(&file.path)
    }
}

fn list_paths(paths: &[&str]) -> String {
    if paths.len() <= MAX_PATHS_SHOWN {
        return paths.join(", ");
    }
    let (shown, others) = paths.split_at(MAX_PATHS_SHOWN);
    format!("{} and {} more", shown.join(", "), others.len())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_repair_may_add_tests_and_edit_only_what_is_allowed() {
        let options = TrialOptions {
            allow: vec!["./src/".into(), "*.py".into(), "tests".into()],
            protect: vec!["src/checks.rs".into()],
            test_command:
                "CI=1 ./src/check.sh && bash -e src/ci.sh; python3 -m doctest shop.py | make".into(),
            ..TrialOptions::default()
        };
        let rules = EditRules::with_campaign_files(vec!["src/plan.toml".into()], &options).unwrap();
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
            let found = rules
                .violations(&[ChangedFile {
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
