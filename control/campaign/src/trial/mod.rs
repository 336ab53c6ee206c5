//! A trial replays every failure against every candidate repair, each in its own git worktree, and
//! picks the best.

mod edit_rules;
mod evaluate;
mod git;
mod inline_tests;
mod markdown;
mod options;
mod patch_file;
mod ranking;
mod repair;
mod report;

use std::fs;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use edit_rules::EditRules;
use evaluate::Evaluator;
use git::{Patch, Repository};
pub use options::{RepairAgent, TrialOptions};
pub use report::{CandidateResult, TrialReport};

use crate::campaign::Campaign;
use crate::error::{Error, Result};
use crate::record::now;
use crate::runner::Runner;
use crate::slug::slug;

pub const MAX_CANDIDATES: usize = 32;

/// A trial whose input has been read and checked, and which has run nothing yet.
pub struct Trial<'a> {
    campaign: &'a Campaign,
    options: &'a TrialOptions,
    repository: Repository,
    edit_rules: EditRules,
    /// The candidates that the user gave, by name.
    patches: Vec<(String, Patch)>,
    folder: PathBuf,
}

impl<'a> Trial<'a> {
    pub fn new(campaign: &'a Campaign, options: &'a TrialOptions) -> Result<Self> {
        if campaign.plan.start.is_none() && campaign.plan.capture.is_none() {
            return Err(Error::refused(
                "a trial starts each candidate itself; give --start, or `start` in the plan",
            ));
        }
        if options.candidates.len() > MAX_CANDIDATES {
            return Err(Error::refused(format!(
                "a trial takes at most {MAX_CANDIDATES} candidates"
            )));
        }
        campaign.check_case_names(&options.cases)?;
        let repository = Repository::open(&campaign.plan.directory, &options.base)?;
        let folder = match &options.folder {
            Some(folder) => folder.clone(),
            None => campaign.plan_file.with_file_name("trials").join(slug(&now().to_string())),
        };
        if fs::read_dir(&folder).is_ok_and(|mut entries| entries.next().is_some()) {
            return Err(Error::refused(format!("{} is not empty", folder.display())));
        }
        let mut patches = Vec::new();
        for name in &options.candidates {
            let patch = if Path::new(name).is_file() {
                patch_file::read(name, &repository)?
            } else {
                repository.branch_patch(name)?
            };
            patches.push((name.clone(), patch));
        }
        let edit_rules = EditRules::new(campaign, options, &repository)?;
        Ok(Self { campaign, options, repository, edit_rules, patches, folder })
    }

    pub fn run(self, runner: &dyn Runner) -> Result<TrialReport> {
        let Self { campaign, options, repository, edit_rules, patches, folder } = self;
        let created = fs::DirBuilder::new().recursive(true).mode(0o700).create(&folder);
        created.map_err(Error::cannot_write(&folder))?;
        if options.sandbox_command.is_none() {
            runner.log(
                "note: candidates run with your own rights; --wrap CMD puts them in a sandbox",
            );
        }
        let mut report =
            TrialReport { folder, base: repository.base.clone(), ..TrialReport::default() };
        let evaluator = Evaluator { campaign, options, runner, repository, edit_rules };
        evaluator.reproduce_on_base(&mut report)?;
        if report.undecided.is_none() {
            for (name, patch) in patches {
                evaluator.evaluate(CandidateResult::named(name), &patch, &mut report)?;
            }
            if let Some(agent) = &options.repair {
                repair::request_repairs(agent, &evaluator, &mut report)?;
            }
        }
        if runner.is_stopping() {
            report.undecided = Some("it was interrupted".into());
        } else {
            save_winner(campaign, &mut report)?;
        }
        report.save_file(
            "trial.json",
            &serde_json::to_vec_pretty(&report).map_err(Error::internal)?,
        )?;
        Ok(report)
    }
}

fn save_winner(campaign: &Campaign, report: &mut TrialReport) -> Result<()> {
    let Some(index) = ranking::choose_winner(&mut report.attempts) else { return Ok(()) };
    let winner = &report.attempts[index];
    report.save_file("winner.patch", &winner.patch)?;
    report.save_file(
        "pull-request.md",
        markdown::pull_request(campaign, report, winner).as_bytes(),
    )?;
    report.winner = Some(winner.name.clone());
    Ok(())
}
