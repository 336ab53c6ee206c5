//! Results on stdout and everything else on stderr. A closed stream never stops a run.

use std::fmt::Display;
use std::io::{ErrorKind, Write, stderr, stdout};

use brownout_model::{Run, Status};
use brownout_report::words::printable;
use crossbeam_channel::{Receiver, Sender};
use serde::Serialize;
use serde_json::{Value, json};

use crate::exit::{Error, Exit};
use crate::reports::Format;

pub struct Output {
    pub is_json: bool,
    /// How a run is written.
    pub format: Format,
    /// Each line on stderr is a JSON object.
    pub logs_json: bool,
    /// Whether a run is shown as it happens.
    pub shows_progress: bool,
    pub notes: Notes,
}

/// Lines for stderr from threads that must never wait for it. Past a backlog they are dropped.
#[derive(Clone)]
pub struct Notes {
    sender: Sender<(String, Value)>,
    /// Each with the fields that a structured log adds.
    pub lines: Receiver<(String, Value)>,
}

impl Notes {
    pub fn add(&self, line: String) {
        self.add_with(line, json!({}));
    }

    pub fn add_with(&self, line: String, fields: Value) {
        let _ = self.sender.try_send((line, fields));
    }
}

impl Output {
    pub fn new(format: Format, logs_json: bool) -> Self {
        let (sender, lines) = crossbeam_channel::bounded(1_024);
        Self {
            is_json: format == Format::Json,
            format,
            logs_json,
            shows_progress: true,
            notes: Notes { sender, lines },
        }
    }

    /// For a command that starts many runs, and tells only how each ended.
    pub fn without_progress(&self) -> Self {
        Self { shows_progress: false, notes: self.notes.clone(), ..*self }
    }

    pub fn note(&self, line: impl Display) {
        self.log((line.to_string(), json!({})));
    }

    fn log(&self, (mut line, mut fields): (String, Value)) {
        if self.logs_json {
            let (level, message) = line
                .split_once(": ")
                .filter(|(level, _)| ["warning", "error"].contains(level))
                .unwrap_or(("info", &line));
            (fields["level"], fields["message"]) = (json!(level), json!(message));
            fields["time"] =
                json!(humantime::format_rfc3339_millis(std::time::SystemTime::now()).to_string());
            line = fields.to_string();
        }
        let _ = stderr().write_all(format!("{}\n", printable(&line)).as_bytes());
    }

    pub fn flush_notes(&self) {
        self.notes.lines.try_iter().for_each(|line| self.log(line));
    }

    /// On a thread of their own, so that a blocked stderr cannot keep a signal from ending the faults.
    pub fn print_notes_from_now_on(&self) -> Result<(), Error> {
        let output = Self { notes: self.notes.clone(), ..*self };
        let print = move || output.notes.lines.iter().for_each(|line| output.log(line));
        std::thread::Builder::new()
            .name("notes".into())
            .spawn(print)
            .map(drop)
            .map_err(Error::broken)
    }

    /// Prints `text`, or under `--json` the document.
    pub fn result(&self, text: impl Display, document: &impl Serialize) -> Result<(), Error> {
        if self.is_json {
            write_out(serde_json::to_string_pretty(document).map_err(Error::broken)? + "\n")
        } else {
            write_out(text)
        }
        .map(drop)
    }

    /// Prints a part of the result that the JSON document will hold as well.
    pub fn text(&self, text: impl Display) -> Result<(), Error> {
        if self.is_json { Ok(()) } else { write_out(text).map(drop) }
    }

    pub fn show(&self, run: &Run) -> Result<(), Error> {
        self.result(self.format.write(run), run)
    }

    pub fn report(&self, run: &Run) -> Result<Exit, Error> {
        if run.status == Status::Refused {
            self.note(format_args!("refused: {}", run.reason.as_deref().unwrap_or_default()));
        }
        if run.status != Status::Refused || self.format != Format::Text {
            self.show(run)?;
        }
        Ok(run.status.into())
    }

    /// For a run that is not waited for.
    pub fn report_start(&self, run: &Run) -> Result<Exit, Error> {
        self.report(run).map(|exit| if run.status.is_final() { exit } else { Exit::Passed })
    }

    pub fn error(&self, error: &Error) -> Exit {
        self.note(format_args!("error: {}", error.message));
        let _ = self.result("", &json!({ "status": error.status, "reason": error.message }));
        error.status.into()
    }
}

/// Says whether anyone is still reading.
pub fn write_out(text: impl Display) -> Result<bool, Error> {
    match write!(stdout(), "{text}").and_then(|()| stdout().flush()) {
        // A reader that has left wants no more. A full disk must not pass for a written report.
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Error::broken(format!("cannot write the result: {error}")))
        }
        written => Ok(written.is_ok()),
    }
}
