//! Results on stdout and everything else on stderr. A closed stream never stops a run.

use std::fmt::Display;
use std::io::{ErrorKind, Write, stderr, stdout};

use brownout_model::{Run, Status};
use serde::Serialize;
use serde_json::json;

use crate::exit::{Error, Exit};

pub struct Output {
    pub is_json: bool,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        Self { is_json }
    }

    pub fn note(&self, line: impl Display) {
        let _ = stderr().write_all(format!("{line}\n").as_bytes());
    }

    /// Prints `text`, or under `--json` the document.
    pub fn result(&self, text: impl Display, document: &impl Serialize) -> Result<(), Error> {
        if self.is_json {
            write_out(serde_json::to_string_pretty(document).map_err(Error::broken)? + "\n")
        } else {
            write_out(text)
        }
    }

    /// Prints a part of the result that the JSON document will hold as well.
    pub fn text(&self, text: impl Display) -> Result<(), Error> {
        if self.is_json { Ok(()) } else { write_out(text) }
    }

    pub fn report(&self, run: &Run) -> Result<Exit, Error> {
        if run.status == Status::Refused {
            self.note(format_args!("refused: {}", run.reason.as_deref().unwrap_or_default()));
            self.result("", run)?;
        } else {
            self.result(brownout_report::text(run, console::colors_enabled()), run)?;
        }
        Ok(run.status.into())
    }

    pub fn error(&self, error: &Error) -> Exit {
        self.note(format_args!("error: {}", error.message));
        let _ = self.result("", &json!({ "status": error.status, "reason": error.message }));
        error.status.into()
    }
}

fn write_out(text: impl Display) -> Result<(), Error> {
    match write!(stdout(), "{text}").and_then(|()| stdout().flush()) {
        // A reader that has left wants no more. A full disk must not pass for a written report.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::broken(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}
