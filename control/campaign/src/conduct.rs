//! A campaign from its fence to the end of its soak.

use std::path::{Path, PathBuf};

use brownout_model::Announcement;
use brownout_policy::{sha256_hex, show_duration};

use crate::candidate::Candidate;
use crate::error::{Error, Result};
use crate::evidence::{Book, Summary, setting};
use crate::record::{Attempt, Outcome};
use crate::shell::Shell;
use crate::stage::Stage;
use crate::{Matrix, Runner};

/// Attempts every case whose last attempt has not passed, or else those in `only`. With all passed, it soaks.
pub fn conduct(
    matrix: &Matrix,
    runner: &dyn Runner,
    folder: Option<&Path>,
    only: &[String],
) -> Result<Summary> {
    let (plan, agent) = (&matrix.plan, runner.agent()?);
    let mut stage = Stage::new(
        matrix,
        runner,
        Shell::new(plan.directory.clone(), &agent, plan.command_timeout),
    );
    if plan.is_of_checkout() {
        let results =
            ["evidence", "trials", ".gitignore"].map(|name| matrix.file.with_file_name(name));
        let own = matrix.files().chain(&results).map(PathBuf::as_path).chain(folder);
        let untracked =
            stage.untracked_files(&Vec::from_iter(own.filter_map(|path| path.canonicalize().ok())));
        stage.has_untracked_files = !untracked.is_empty();
        untracked.iter().take(5).for_each(|name| {
            runner.note(&format!("warning: git neither tracks nor ignores {name}"))
        });
    }
    stage.prepare()?.map_err(Error::Broken)?;
    let pinned = Candidate::read(&stage).map_err(Error::Refused)?;
    let folder = folder.map_or_else(|| usual_folder(matrix, &pinned, &agent), Into::into);
    let mut book = Book::open(&folder, matrix, &pinned, &agent)?;
    stage.is_spoilt = plan.reset.is_some() && book.has_ended_badly();
    runner.note(&format!("candidate {pinned}; evidence in {}", folder.display()));
    if pinned.is_dirty() {
        runner.note("warning: the candidate has changes that are not committed, so this evidence cannot become final");
    }
    let cases = matrix.cases_named(only);
    for (index, case) in cases.iter().enumerate() {
        // Two dirty checkouts have one name, so a pass says nothing of this one.
        if only.is_empty() && !pinned.is_dirty() && book.has_passed(&case.name) {
            continue;
        }
        book.begin(Some(&case.name))?;
        let attempted = stage.attempt(case, &mut |so_far| book.note(so_far));
        let (attempt, drift) = conclude(&stage, attempted, &pinned, &mut book)?;
        runner.note(&format!("{}/{} {}: {}", index + 1, cases.len(), case.name, attempt.verdict()));
        // What follows would be attempted on top of a failure, on a service that is down, or on another candidate.
        if drift
            || attempt.restored == Some(false)
            || attempt.run.is_none()
            || attempt.outcome == Outcome::Interrupted
        {
            return book.summary();
        }
    }
    if only.is_empty() && book.awaits_soak() && !runner.is_stopping() {
        if plan.start.is_none() && plan.soak.metrics.is_empty() {
            runner.note("warning: with no `start` and no [[soak.metric]], the soak has no resources to sample");
        }
        runner.note(&format!(
            "every case has passed; soaking for {}",
            show_duration(plan.soak.duration)
        ));
        book.begin(None)?;
        let attempted = stage.soak(&pinned);
        let (attempt, _) = conclude(&stage, attempted, &pinned, &mut book)?;
        runner.note(&format!("soak: {}", attempt.verdict()));
    }
    book.summary()
}

/// Puts the attempt on record, and says whether the candidate has drifted.
fn conclude(
    stage: &Stage<'_>,
    attempted: Result<Attempt>,
    pinned: &Candidate,
    book: &mut Book<'_>,
) -> Result<(Attempt, bool)> {
    let mut attempt = match attempted {
        Ok(attempt) => attempt,
        Err(error) => return book.record_interruption().and(Err(error)),
    };
    let drift = stage.has_drifted(pinned);
    let has_drifted = drift.is_some();
    if let Some(why) = drift {
        attempt.mark(
            if stage.runner.is_stopping() { Outcome::Interrupted } else { Outcome::Failed },
            why,
        );
    }
    book.record(&attempt).map(|()| (attempt, has_drifted))
}

fn usual_folder(matrix: &Matrix, candidate: &Candidate, agent: &Announcement) -> PathBuf {
    let rest = sha256_hex(format!("{} {candidate} {}", matrix.version(), setting(agent)));
    let name = format!(
        "{}-{}-{}",
        crate::evidence::slug(&matrix.plan.name),
        candidate.short(),
        &rest[..8]
    );
    matrix.file.with_file_name("evidence").join(name)
}
