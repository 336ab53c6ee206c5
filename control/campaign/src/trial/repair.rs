//! Asking a coding agent for candidates, and for one revision of each that loses.

use std::fs::File;

use super::{Entry, Repair, Trial, writing};
use crate::Runner;
use crate::error::{Error, Result};
use crate::shell::Shell;

impl Trial<'_> {
    pub(super) fn ask_for_repairs(&mut self, repair: &Repair, runner: &dyn Runner) -> Result<()> {
        for number in 1..=repair.candidates {
            self.ask(repair, number, None, runner)?;
            let last = self.report.attempts.len().checked_sub(1);
            if let Some(loser) = last.filter(|last| !self.report.attempts[*last].reasons.is_empty())
            {
                self.ask(repair, number, Some(loser), runner)?;
            }
        }
        Ok(())
    }

    /// The coding agent works in a worktree that is thrown away. Only its patch is judged.
    fn ask(
        &mut self,
        repair: &Repair,
        number: usize,
        revises: Option<usize>,
        runner: &dyn Runner,
    ) -> Result<()> {
        if runner.is_stopping() {
            return Ok(());
        }
        let (worktree, earlier) =
            (self.repository.worktree()?, revises.map(|index| &self.report.attempts[index]));
        let name = format!("repair-{number}{}", if earlier.is_some() { "-revised" } else { "" });
        earlier
            .iter()
            .try_for_each(|earlier| worktree.apply(&earlier.patch))
            .map_err(Error::Broken)?;
        let brief = writing::brief(self.matrix, self.terms, &self.report, earlier);
        let brief = self.keep(&format!("{name}.brief.md"), brief.as_bytes())?;
        let variables = vec![
            ("BROWNOUT_BRIEF".into(), std::path::absolute(&brief).map_err(Error::broken)?.into()),
            ("BROWNOUT_CANDIDATE".into(), number.to_string().into()),
            ("BROWNOUT_REVISION".into(), u8::from(earlier.is_some()).to_string().into()),
        ];
        let shell =
            Shell { directory: worktree.project(), variables, wrap: None, timeout: repair.timeout };
        runner.note(&format!("{name}: asking for it"));
        let input = File::open(&brief).map_err(Error::broken)?;
        let mut entry = Entry {
            name,
            revises: earlier.map(|earlier| earlier.name.clone()),
            ..Entry::default()
        };
        if let Err(mishap) =
            shell.run_contained(&repair.command, input.into(), &|| runner.is_stopping())
        {
            runner.note(&format!("the repair command printed:\n{}", mishap.output));
            entry.reasons.push(format!("the repair command {}", mishap.why));
        }
        let patch =
            worktree.stage_everything().and_then(|()| worktree.change()).map(|change| change.patch);
        entry
            .reasons
            .extend(patch.as_ref().err().map(|why| format!("its changes cannot be read: {why}")));
        self.enter(entry, &patch.unwrap_or_default(), runner)
    }
}
