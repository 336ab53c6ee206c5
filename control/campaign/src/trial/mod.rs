//! Every failure against every candidate repair, each in a git worktree of its own.

mod git;
mod inline_tests;
mod ranking;
mod repair;
mod scope;
mod writing;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use git::{Change, Repository, Worktree};
use scope::Scope;
use serde::Serialize;

use crate::error::{Error, Result};
use crate::evidence::slug;
use crate::record::{Attempt, now};
use crate::shell::Shell;
use crate::stage::Stage;
use crate::{Matrix, Runner};

pub const MAX_CANDIDATES: usize = 32;

#[derive(Clone, Debug, Default)]
pub struct Terms {
    pub base: String,
    /// Patch files, and branches or commits.
    pub candidates: Vec<String>,
    pub test: String,
    /// Globs from the project's folder, or the repository's root. With none, every path is allowed.
    pub allow: Vec<String>,
    /// Globs of tests, beside the usual ones.
    pub tests: Vec<String>,
    pub repair: Option<Repair>,
    pub wrap: Option<String>,
    /// With none, every case.
    pub cases: Vec<String>,
    pub folder: Option<PathBuf>,
}

#[derive(Clone, Debug)]
pub struct Repair {
    pub command: String,
    pub candidates: usize,
    pub timeout: Duration,
}

#[derive(Debug, Serialize)]
pub struct Report {
    pub folder: PathBuf,
    pub base: String,
    /// The cases that fail on the base.
    pub reproduced: Vec<String>,
    before: Vec<CaseResult>,
    pub attempts: Vec<Entry>,
    pub winner: Option<String>,
    /// Why nothing could be decided.
    pub undecided: Option<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct Entry {
    pub name: String,
    /// The attempt that this one revises.
    pub revises: Option<String>,
    pub files: Vec<String>,
    pub lines: u64,
    /// `None` if they did not run.
    pub tests_passed: Option<bool>,
    pub fixed: Vec<String>,
    /// Why it lost. Empty for the winner.
    pub reasons: Vec<String>,
    cases: Vec<CaseResult>,
    #[serde(skip)]
    patch: Vec<u8>,
    #[serde(skip)]
    test_output: String,
}

#[derive(Debug, Serialize)]
struct CaseResult {
    case: String,
    #[serde(flatten)]
    attempt: Attempt,
}

/// A trial whose input has been read, and which has run nothing yet.
pub struct Trial<'a> {
    matrix: &'a Matrix,
    terms: &'a Terms,
    repository: Repository,
    scope: Scope,
    given: Vec<(String, Vec<u8>)>,
    report: Report,
}

impl<'a> Trial<'a> {
    pub fn new(matrix: &'a Matrix, terms: &'a Terms) -> Result<Self> {
        if matrix.plan.start.is_none() {
            return Err(Error::refused(
                "a trial starts each candidate itself; give --start, or `start` in the plan",
            ));
        } else if terms.candidates.len() > MAX_CANDIDATES {
            return Err(Error::refused(format!(
                "a trial takes at most {MAX_CANDIDATES} candidates"
            )));
        }
        matrix.check_names(&terms.cases)?;
        let repository = Repository::open(&matrix.plan.directory, &terms.base)?;
        let given =
            terms.candidates.iter().map(|name| Ok((name.clone(), repository.patch_named(name)?)));
        let usual = || matrix.file.with_file_name("trials").join(slug(&now().to_string()));
        let folder = terms.folder.clone().unwrap_or_else(usual);
        if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::refused(format!("{} is not empty", folder.display())));
        }
        Ok(Self {
            given: given.collect::<Result<_>>()?,
            scope: Scope::new(matrix, terms, &repository)?,
            report: Report {
                folder,
                base: repository.base.clone(),
                reproduced: Vec::new(),
                before: Vec::new(),
                attempts: Vec::new(),
                winner: None,
                undecided: None,
            },
            matrix,
            terms,
            repository,
        })
    }

    pub fn hold(mut self, runner: &dyn Runner) -> Result<Report> {
        let folder = &self.report.folder;
        fs::DirBuilder::new()
            .recursive(true)
            .mode(0o700)
            .create(folder)
            .map_err(Error::writing(folder))?;
        if self.terms.wrap.is_none() {
            runner.note(
                "note: candidates run with your own rights; --wrap CMD puts them in a sandbox",
            );
        }
        self.report.undecided = self.reproduce(runner)?;
        if self.report.undecided.is_none() {
            for (name, patch) in std::mem::take(&mut self.given) {
                self.enter(Entry { name, ..Entry::default() }, &patch, runner)?;
            }
            self.terms.repair.iter().try_for_each(|repair| self.ask_for_repairs(repair, runner))?;
        }
        if runner.is_stopping() {
            self.report.undecided = Some("it was interrupted".into());
        } else if let Some(winner) = ranking::choose(&mut self.report.attempts) {
            let winner = &self.report.attempts[winner];
            self.keep("winner.patch", &winner.patch)?;
            self.keep(
                "pull-request.md",
                writing::pull_request(self.matrix, &self.report, winner).as_bytes(),
            )?;
            self.report.winner = Some(winner.name.clone());
        }
        self.keep("trial.json", &serde_json::to_vec_pretty(&self.report).map_err(Error::broken)?)?;
        Ok(self.report)
    }

    /// Says why the base leaves nothing to decide, if it does.
    fn reproduce(&mut self, runner: &dyn Runner) -> Result<Option<String>> {
        let (worktree, mut base) =
            (self.repository.worktree()?, Entry { name: "base".into(), ..Entry::default() });
        self.run_tests(&mut base, &worktree, runner)?;
        if base.tests_passed != Some(true) {
            runner.note(&format!("the test command printed:\n{}", base.test_output));
            return Ok(Some(
                "the tests fail on the base, so a repair that breaks one could not be told".into(),
            ));
        }
        self.replay(&mut base, &worktree, runner)?;
        self.report.reproduced = ranking::failures(&base.cases);
        self.report.before = base.cases;
        let nothing =
            || "no failure is reproduced on the base, so there is nothing to repair".into();
        Ok(base.reasons.pop().map(|why| format!("on the base, {why}")).or(self
            .report
            .reproduced
            .is_empty()
            .then(nothing)))
    }

    /// Judges one patch on a clean copy of the base.
    fn enter(&mut self, mut entry: Entry, patch: &[u8], runner: &dyn Runner) -> Result<()> {
        if runner.is_stopping() {
            return Ok(());
        }
        let worktree = self.repository.worktree()?;
        match worktree.apply(patch).and_then(|()| worktree.change()) {
            _ if !entry.reasons.is_empty() => {}
            Err(why) => entry.reasons.push(format!("it does not apply to the base: {why}")),
            Ok(change) if change.files.is_empty() => {
                entry.reasons.push("it changes nothing".into())
            }
            Ok(Change { patch, files, lines }) => {
                entry.reasons = self.scope.trespasses(&files);
                (entry.files, entry.lines, entry.patch) =
                    (files.into_iter().map(|file| file.path).collect(), lines, patch);
                self.keep(
                    &format!("{}-{}.patch", self.report.attempts.len() + 1, slug(&entry.name)),
                    &entry.patch,
                )?;
                if let Some(twin) =
                    self.report.attempts.iter().find(|earlier| earlier.patch == entry.patch)
                {
                    entry.reasons.push(format!("it is the same as {}", twin.name));
                } else {
                    self.run_tests(&mut entry, &worktree, runner)?;
                    self.replay(&mut entry, &worktree, runner)?;
                    ranking::weigh(&mut entry, &self.report.before);
                }
            }
        }
        self.report.attempts.push(entry);
        Ok(())
    }

    fn shell(&self, worktree: &Worktree, runner: &dyn Runner) -> Result<Shell> {
        let mut shell =
            Shell::new(worktree.project(), &runner.agent()?, self.matrix.plan.command_timeout);
        shell.variables.push(("BROWNOUT_WORKTREE".into(), worktree.path.clone().into()));
        Ok(Shell { wrap: self.terms.wrap.clone(), ..shell })
    }

    fn run_tests(&self, entry: &mut Entry, worktree: &Worktree, runner: &dyn Runner) -> Result<()> {
        let tested =
            self.shell(worktree, runner)?
                .run_contained(&self.terms.test, Stdio::null(), &|| runner.is_stopping());
        runner.note(&format!(
            "{}: tests {}",
            entry.name,
            if tested.is_ok() { "passed" } else { "failed" }
        ));
        entry.tests_passed = Some(tested.is_ok());
        if let Err(mishap) = tested {
            entry.reasons.push(format!("it breaks a test: the test command {}", mishap.why));
            entry.test_output = mishap.output;
        }
        Ok(())
    }

    fn replay(&self, entry: &mut Entry, worktree: &Worktree, runner: &dyn Runner) -> Result<()> {
        let mut stage = Stage::new(self.matrix, runner, self.shell(worktree, runner)?);
        for case in self
            .matrix
            .cases_named(&self.terms.cases)
            .into_iter()
            .take_while(|_| !runner.is_stopping())
        {
            let attempt = stage.attempt(case, &mut |_| Ok(()))?;
            runner.note(&format!("{}: {} {}", entry.name, case.name, attempt.verdict()));
            if attempt.restored == Some(false) {
                return Err(Error::broken(format!(
                    "the restore command of `{}` failed, so the trial stops",
                    case.name
                )));
            } else if attempt.run.is_none() {
                entry.reasons.extend(attempt.reason);
                break;
            }
            entry.cases.push(CaseResult { case: case.name.clone(), attempt });
        }
        Ok(())
    }

    fn keep(&self, name: &str, bytes: &[u8]) -> Result<PathBuf> {
        let path = Path::join(&self.report.folder, name);
        fs::write(&path, bytes).map_err(Error::writing(&path))?;
        Ok(path)
    }
}
