//! A run as it happens, on stderr: a live display on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use brownout_model::{FaultResult, Frame, Phase};
use brownout_report::words::{ended_by, latency, percent, printable, span, trial_outcome};
use indicatif::{ProgressBar, ProgressStyle};

use crate::output::Output;

/// Without a terminal, figures are printed once in this many seconds.
const PLAIN_EVERY: u64 = 5;

pub struct Progress<'a> {
    output: &'a Output,
    display: Option<ProgressBar>,
    started: Instant,
    phase: &'static str,
    figures: String,
    live: BTreeMap<usize, FaultResult>,
}

impl<'a> Progress<'a> {
    /// A command's own output would be overwritten by a live display, so it gets plain lines.
    pub fn new(output: &'a Output, with_command: bool) -> Self {
        let can_redraw = std::io::stderr().is_terminal()
            && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        let style = ProgressStyle::with_template("{spinner} {msg}")
            .ok()
            .filter(|_| can_redraw && !with_command && !output.logs_json && output.shows_progress);
        Self {
            output,
            display: style.map(|style| ProgressBar::new_spinner().with_style(style)),
            started: Instant::now(),
            phase: "queued",
            figures: String::new(),
            live: BTreeMap::new(),
        }
    }

    pub fn show(&mut self, frame: &Frame) {
        match frame {
            _ if !self.output.shows_progress => {}
            Frame::Started { warnings, .. } => {
                self.started = Instant::now();
                warnings.iter().for_each(|warning| self.line(&format!("warning: {warning}")));
            }
            Frame::Phase { at_ms, phase } => {
                self.phase = phase_name(*phase);
                self.event(*at_ms, self.phase);
            }
            Frame::Load(second) => {
                let (p99, success) =
                    (latency(second.figures.p99_ms), percent(second.figures.success_rate));
                self.figures =
                    format!("{}/s  p99 {p99}  success {success}", second.figures.requests);
                if second.at_ms / 1000 % PLAIN_EVERY == 0 {
                    self.event(second.at_ms, &self.figures);
                }
            }
            Frame::Trial(trial) => {
                let (p99, success) =
                    (latency(trial.figures.p99_ms), percent(trial.figures.success_rate));
                self.line(&format!(
                    "trial at {}/s: {}, p99 {p99}, success {success}",
                    trial.rate,
                    trial_outcome(trial.outcome)
                ));
            }
            Frame::Timeline { at_ms, index, fault } => {
                match fault.ended_by {
                    Some(_) => self.live.remove(index),
                    None => self.live.insert(*index, fault.clone()),
                };
                self.event(*at_ms, &fault_news(fault));
            }
            Frame::Breach { at_ms } => self.event(*at_ms, "the objective is breached"),
            Frame::Check { .. } | Frame::Finding { .. } | Frame::Finished { .. } => {}
        }
    }

    pub fn redraw(&self) {
        let Some(display) = &self.display else { return };
        let elapsed = self.started.elapsed();
        let mut message =
            format!("{:.1} s  {}  {}", elapsed.as_secs_f64(), self.phase, self.figures);
        for fault in self.live.values() {
            let left =
                Duration::from_millis(fault.started_ms.unwrap_or(0).saturating_add(fault.ttl_ms))
                    .saturating_sub(elapsed);
            message += &format!(
                "\n  {} on {}: {:.1} s left",
                fault.description,
                fault.proxy,
                left.as_secs_f64()
            );
        }
        display.set_message(printable(&message));
        display.tick();
    }

    pub fn line(&self, line: &str) {
        match &self.display {
            Some(display) => display.suspend(|| self.output.note(line)),
            None => self.output.note(line),
        }
    }

    fn event(&self, at_ms: u64, what: &str) {
        if self.display.is_none() {
            self.output.note(format_args!("{:>6.1} s  {what}", at_ms as f64 / 1e3));
        }
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        self.display.iter().for_each(ProgressBar::finish_and_clear);
    }
}

pub fn fault_news(fault: &FaultResult) -> String {
    let news = fault.ended_by.map_or(format!("live for {}", span(fault.ttl_ms)), |reason| {
        format!("ended by {}", ended_by(reason))
    });
    format!("{} on {}: {news}", fault.description, fault.proxy)
}

fn phase_name(phase: Phase) -> &'static str {
    match phase {
        Phase::Baseline => "baseline",
        Phase::Faults => "faults",
        Phase::Recovery => "waiting for recovery",
        Phase::Steady => "running",
        Phase::Finishing => "finishing",
    }
}
