//! Asks a coding agent for candidates, and for one revision of each that loses.

use std::fs::File;

use super::evaluate::Evaluator;
use super::git::Patch;
use super::markdown;
use super::options::RepairAgent;
use super::report::{CandidateResult, TrialReport};
use crate::error::{Error, Result};
use crate::shell::Shell;

pub(super) fn request_repairs(
    agent: &RepairAgent,
    evaluator: &Evaluator<'_>,
    report: &mut TrialReport,
) -> Result<()> {
    for number in 1..=agent.candidates {
        if evaluator.runner.is_stopping() {
            break;
        }
        let (candidate, patch) = run_agent(agent, number, None, evaluator, report)?;
        evaluator.evaluate(candidate, &patch, report)?;
        if let Some(loser) = report.attempts.last()
            && !loser.reasons.is_empty()
            && !evaluator.runner.is_stopping()
        {
            let (revision, patch) = run_agent(agent, number, Some(loser), evaluator, report)?;
            evaluator.evaluate(revision, &patch, report)?;
        }
    }
    Ok(())
}

/// The coding agent works in a worktree that is thrown away, so only its patch is judged.
fn run_agent(
    agent: &RepairAgent,
    number: usize,
    to_revise: Option<&CandidateResult>,
    evaluator: &Evaluator<'_>,
    report: &TrialReport,
) -> Result<(CandidateResult, Patch)> {
    let runner = evaluator.runner;
    let worktree = evaluator.repository.create_worktree()?;
    let mut candidate = CandidateResult::named(format!("repair-{number}"));
    if let Some(earlier) = to_revise {
        candidate.name += "-revised";
        candidate.revises = Some(earlier.name.clone());
        worktree.apply(&Patch::from_git(earlier.patch.clone())).map_err(Error::Internal)?;
    }
    let brief = markdown::repair_brief(evaluator.campaign, evaluator.options, report, to_revise);
    let brief_file = report.save_file(&format!("{}.brief.md", candidate.name), brief.as_bytes())?;
    let brief_file = std::path::absolute(brief_file).map_err(Error::internal)?;
    let stdin = File::open(&brief_file).map_err(Error::internal)?;
    let shell = Shell {
        directory: worktree.project_folder(),
        variables: vec![
            ("BROWNOUT_BRIEF".into(), brief_file.into()),
            ("BROWNOUT_CANDIDATE".into(), number.to_string().into()),
            ("BROWNOUT_REVISION".into(), if to_revise.is_some() { "1" } else { "0" }.into()),
        ],
        sandbox_command: None,
        timeout: agent.timeout,
    };
    runner.log(&format!("{}: asking for it", candidate.name));
    if let Err(failure) =
        shell.run_contained(&agent.command, stdin.into(), &|| runner.is_stopping())
    {
        runner.log(&format!("the repair command printed:\n{}", failure.output_tail));
        candidate.reasons.push(format!("the repair command {}", failure.reason));
    }
    let patch = match worktree.stage_everything().and_then(|()| worktree.diff_from_base()) {
        Ok(diff) => diff.patch,
        Err(reason) => {
            candidate.reasons.push(format!("its changes cannot be read: {reason}"));
            Vec::new()
        }
    };
    Ok((candidate, Patch::from_git(patch)))
}
