//! Shows a run on stderr as it happens: a live display on a terminal, and plain lines elsewhere.

use std::collections::BTreeMap;
use std::io::IsTerminal;
use std::time::{Duration, Instant};

use brownout_model::{FaultResult, Figures, Frame, Phase};
use brownout_report::words::{format_latency, percent, printable, trial_outcome};
use brownout_runner::{ProgressView, Reporter, describe_fault_change};
use indicatif::{ProgressBar, ProgressStyle};

/// Without a live display, the load's figures are printed once in this many seconds.
const FIGURES_INTERVAL_SECONDS: u64 = 5;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ProgressMode {
    /// Frames are not shown, but log lines still are.
    Hidden,
    Lines,
    LiveIfTerminal,
}

pub struct Progress<'a> {
    reporter: &'a dyn Reporter,
    mode: ProgressMode,
    live_display: Option<ProgressBar>,
    started_at: Instant,
    phase: &'static str,
    load_figures: String,
    live_faults: BTreeMap<usize, FaultResult>,
}

impl<'a> Progress<'a> {
    pub fn new(reporter: &'a dyn Reporter, mode: ProgressMode) -> Self {
        Self {
            reporter,
            mode,
            live_display: if mode == ProgressMode::LiveIfTerminal {
                terminal_spinner()
            } else {
                None
            },
            started_at: Instant::now(),
            phase: "queued",
            load_figures: String::new(),
            live_faults: BTreeMap::new(),
        }
    }

    /// The live display shows the current state instead of these lines.
    fn log_event(&self, at_ms: u64, event: &str) {
        if self.live_display.is_none() {
            self.show_line(&format!("{:>6.1} s  {event}", at_ms as f64 / 1e3));
        }
    }
}

impl ProgressView for Progress<'_> {
    fn show_frame(&mut self, frame: &Frame) {
        if self.mode == ProgressMode::Hidden {
            return;
        }
        match frame {
            Frame::Started { warnings, .. } => {
                self.started_at = Instant::now();
                for warning in warnings {
                    self.show_line(&format!("warning: {warning}"));
                }
            }
            Frame::Phase { at_ms, phase } => {
                self.phase = phase_name(*phase);
                self.log_event(*at_ms, self.phase);
            }
            Frame::Load(second) => {
                let (p99, success) = p99_and_success(&second.figures);
                self.load_figures =
                    format!("{}/s  p99 {p99}  success {success}", second.figures.requests);
                if second.at_ms / 1000 % FIGURES_INTERVAL_SECONDS == 0 {
                    self.log_event(second.at_ms, &self.load_figures);
                }
            }
            Frame::Trial(trial) => {
                let (p99, success) = p99_and_success(&trial.figures);
                let outcome = trial_outcome(trial.outcome);
                let level = trial.describe_level();
                self.show_line(&format!(
                    "trial at {level}: {outcome}, p99 {p99}, success {success}"
                ));
            }
            Frame::Timeline { at_ms, index, fault } => {
                match fault.ended_by {
                    Some(_) => self.live_faults.remove(index),
                    None => self.live_faults.insert(*index, fault.clone()),
                };
                self.log_event(*at_ms, &describe_fault_change(fault));
            }
            Frame::Breach { at_ms } => self.log_event(*at_ms, "the objective is breached"),
            Frame::Check { .. } | Frame::Finding { .. } | Frame::Finished { .. } => {}
        }
    }

    fn show_line(&self, line: &str) {
        match &self.live_display {
            Some(display) => display.suspend(|| self.reporter.write_log(line.into())),
            None => self.reporter.write_log(line.into()),
        }
    }

    fn redraw(&self) {
        let Some(display) = &self.live_display else { return };
        let elapsed = self.started_at.elapsed();
        let mut message =
            format!("{:.1} s  {}  {}", elapsed.as_secs_f64(), self.phase, self.load_figures);
        for fault in self.live_faults.values() {
            let ends_at_ms = fault.started_ms.unwrap_or(0).saturating_add(fault.ttl_ms);
            let left = Duration::from_millis(ends_at_ms).saturating_sub(elapsed).as_secs_f64();
            message += &format!("\n  {} on {}: {left:.1} s left", fault.description, fault.proxy);
        }
        display.set_message(printable(&message));
        display.tick();
    }
}

impl Drop for Progress<'_> {
    fn drop(&mut self) {
        if let Some(display) = &self.live_display {
            display.finish_and_clear();
        }
    }
}

/// Returns `None` unless stderr is a terminal that can redraw.
fn terminal_spinner() -> Option<ProgressBar> {
    if !std::io::stderr().is_terminal() || std::env::var_os("TERM")? == "dumb" {
        return None;
    }
    let style = ProgressStyle::with_template("{spinner} {msg}").ok()?;
    Some(ProgressBar::new_spinner().with_style(style))
}

fn p99_and_success(figures: &Figures) -> (String, String) {
    (format_latency(figures.p99_ms), percent(figures.success_rate))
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
