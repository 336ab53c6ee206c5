//! How log lines and a run's progress reach the front end, which decides how to show them.

use std::fmt::Display;

use brownout_model::{FaultResult, Frame};
use brownout_report::words::{ended_by, format_duration};
use crossbeam_channel::{Receiver, Sender};
use serde_json::{Value, json};

const MAX_QUEUED_LINES: usize = 1_024;

/// The front end's side of a run.
pub trait Reporter: Sync {
    /// Writes a line now. This may block, so threads that must not wait use [`Self::log_queue`].
    fn write_log(&self, line: LogLine);

    fn log_queue(&self) -> &LogQueue;

    /// Starts to show one run. With `has_command`, the user's command shares the same streams.
    fn show_progress(&self, has_command: bool) -> Box<dyn ProgressView + '_>;

    /// Whether stdout carries a document, so that the user's command must write to stderr instead.
    fn reserves_stdout(&self) -> bool;

    fn flush_log_queue(&self) {
        for line in self.log_queue().receiver.try_iter() {
            self.write_log(line);
        }
    }
}

/// Shows one run as it happens, until it is dropped.
pub trait ProgressView {
    fn show_frame(&mut self, frame: &Frame);

    fn show_line(&self, line: &str);

    /// This is called several times a second, whether or not a frame has arrived.
    fn redraw(&self);
}

pub struct LogLine {
    pub text: String,
    /// A JSON object of the fields that a structured log adds.
    pub fields: Value,
}

impl<T: Display> From<T> for LogLine {
    fn from(text: T) -> Self {
        Self { text: text.to_string(), fields: json!({}) }
    }
}

/// Log lines from threads that must never wait for stderr. A full queue drops new lines.
#[derive(Clone)]
pub struct LogQueue {
    sender: Sender<LogLine>,
    pub receiver: Receiver<LogLine>,
}

impl Default for LogQueue {
    fn default() -> Self {
        let (sender, receiver) = crossbeam_channel::bounded(MAX_QUEUED_LINES);
        Self { sender, receiver }
    }
}

impl LogQueue {
    pub fn push(&self, line: impl Into<LogLine>) {
        let _ = self.sender.try_send(line.into());
    }
}

/// Says that a fault has started, or why it has ended.
pub fn describe_fault_change(fault: &FaultResult) -> String {
    let change = match fault.ended_by {
        Some(reason) => format!("ended by {}", ended_by(reason)),
        None => format!("live for {}", format_duration(fault.ttl_ms)),
    };
    format!("{} on {}: {change}", fault.description, fault.proxy)
}
