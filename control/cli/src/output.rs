//! Writes results to stdout and log lines to stderr. A closed stream never stops a run.

use std::fmt::Display;
use std::io::{ErrorKind, Write, stdout};
use std::time::SystemTime;

use brownout_model::{Run, Status};
use brownout_report::words::printable;
use brownout_runner::{Error, LogLine, LogQueue, ProgressView, Reporter};
use serde::Serialize;
use serde_json::{Value, json};

use crate::exit::Exit;
use crate::listing::{Column, format_page, format_record};
use crate::progress::{Progress, ProgressMode};
use crate::report_format::ReportFormat;
use crate::stderr::write_stderr;

#[derive(Clone)]
pub struct Output {
    pub format: ReportFormat,
    pub log_queue: LogQueue,
    /// Each line on stderr is a JSON object.
    logs_json: bool,
    shows_progress: bool,
}

impl Output {
    pub fn new(format: ReportFormat, logs_json: bool) -> Self {
        Self { format, log_queue: LogQueue::default(), logs_json, shows_progress: true }
    }

    /// For a command that starts many runs, and only says how each one ended.
    pub fn without_progress(&self) -> Self {
        Self { shows_progress: false, ..self.clone() }
    }

    pub fn is_json(&self) -> bool {
        self.format == ReportFormat::Json
    }

    pub fn log(&self, line: impl Display) {
        self.write_log(line.into());
    }

    /// From now on, queued lines are written by a thread of their own. A blocked stderr then cannot
    /// keep a signal from ending the faults.
    pub fn spawn_log_writer(&self) -> Result<(), Error> {
        let output = self.clone();
        let write_lines = move || {
            for line in &output.log_queue.receiver {
                output.write_log(line);
            }
        };
        let thread = std::thread::Builder::new().name("log-writer".into());
        thread.spawn(write_lines).map_err(Error::internal)?;
        Ok(())
    }

    /// Prints `text`, or under `--json` the document.
    pub fn print_result(&self, text: impl Display, document: &impl Serialize) -> Result<(), Error> {
        if self.is_json() {
            write_stdout(serde_json::to_string_pretty(document).map_err(Error::internal)? + "\n")?;
        } else {
            write_stdout(text)?;
        }
        Ok(())
    }

    /// Prints a part of the result early. Under `--json` it is left to the final document.
    pub fn print_text(&self, text: impl Display) -> Result<(), Error> {
        if !self.is_json() {
            write_stdout(text)?;
        }
        Ok(())
    }

    /// Prints a one-line confirmation, or under `--json` the API's response.
    pub fn print_message(&self, response: &Value, message: impl Display) -> Result<Exit, Error> {
        self.print_result(printable(&format!("{message}\n")), response)?;
        Ok(Exit::Passed)
    }

    pub fn print_page<const N: usize>(
        &self,
        page: &Value,
        columns: [Column; N],
        if_empty: &str,
    ) -> Result<Exit, Error> {
        self.print_result(format_page(page, columns, if_empty), page)?;
        Ok(Exit::Passed)
    }

    pub fn print_record(&self, record: &Value, fields: &[Column]) -> Result<Exit, Error> {
        self.print_result(format_record(record, fields), record)?;
        Ok(Exit::Passed)
    }

    pub fn print_run(&self, run: &Run) -> Result<(), Error> {
        self.print_result(self.format.render(run), run)
    }

    /// Prints a run, and returns the exit code for its status.
    pub fn print_verdict(&self, run: &Run) -> Result<Exit, Error> {
        let is_refused = run.status == Status::Refused;
        if is_refused {
            self.log(format_args!("refused: {}", run.reason.as_deref().unwrap_or_default()));
        }
        if !is_refused || self.format != ReportFormat::Text {
            self.print_run(run).inspect_err(|_| {
                // Stderr may lead somewhere that is not full.
                self.log(format_args!(
                    "{} {}: {}",
                    run.id,
                    run.status.name(),
                    run.reason.as_deref().unwrap_or("nothing went wrong")
                ));
            })?;
        }
        Ok(run.status.into())
    }

    /// Prints a run that the command does not wait for. One that is still under way counts as success.
    pub fn print_started_run(&self, run: &Run) -> Result<Exit, Error> {
        let exit = self.print_verdict(run)?;
        Ok(if run.status.is_final() { exit } else { Exit::Passed })
    }

    pub fn print_error(&self, error: &Error) -> Exit {
        self.log(format_args!("error: {}", error.message));
        let _ = self.print_result("", &json!({ "status": error.status, "reason": error.message }));
        error.status.into()
    }
}

impl Reporter for Output {
    fn write_log(&self, line: LogLine) {
        let text = if self.logs_json { json_log_line(line) } else { line.text };
        write_stderr(&format!("{}\n", printable(&text)));
    }

    fn log_queue(&self) -> &LogQueue {
        &self.log_queue
    }

    fn show_progress(&self, has_command: bool) -> Box<dyn ProgressView + '_> {
        let mode = if !self.shows_progress {
            ProgressMode::Hidden
        } else if has_command || self.logs_json {
            // A live display would overwrite the command's own output, or break up the JSON lines.
            ProgressMode::Lines
        } else {
            ProgressMode::LiveIfTerminal
        };
        Box::new(Progress::new(self, mode))
    }

    fn reserves_stdout(&self) -> bool {
        self.format != ReportFormat::Text
    }
}

/// A `warning: ` or `error: ` prefix becomes the level.
fn json_log_line(LogLine { text, mut fields }: LogLine) -> String {
    let (level, message) = match text.split_once(": ") {
        Some((level @ ("warning" | "error"), message)) => (level, message),
        _ => ("info", text.as_str()),
    };
    fields["level"] = json!(level);
    fields["message"] = json!(message);
    fields["time"] = json!(humantime::format_rfc3339_millis(SystemTime::now()).to_string());
    fields.to_string()
}

/// Returns whether stdout still has a reader.
pub fn write_stdout(text: impl Display) -> Result<bool, Error> {
    match write!(stdout(), "{text}").and_then(|()| stdout().flush()) {
        Ok(()) => Ok(true),
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        // A report that a full disk has cut short must not look like success.
        Err(error) => Err(Error::internal(format!("cannot write the result: {error}"))),
    }
}
