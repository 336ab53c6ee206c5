//! Formats figures and names, so that every report spells them alike.

pub use brownout_model::text::printable;
use brownout_model::{EndedBy, Run, Status, TrialOutcome};
use brownout_policy::measure::{Failure, Verdict};

/// The one word that a report opens with.
pub fn headline(run: &Run) -> &'static str {
    match (run.status, run.result.as_ref().map(|result| result.verdict)) {
        (Status::Passed, _) => "PASS",
        (Status::Failed, _) => "FAIL",
        (Status::Error, Some(Verdict::Inconclusive)) => "INCONCLUSIVE",
        (Status::Error, _) => "ERROR",
        (Status::Cancelled, _) => "CANCELLED",
        (Status::Refused, _) => "REFUSED",
        (Status::Queued, _) => "QUEUED",
        (Status::Running, _) => "RUNNING",
    }
}

pub fn format_latency(millis: Option<f64>) -> String {
    match millis {
        None => "-".into(),
        Some(millis) if millis < 10.0 => format!("{millis:.2} ms"),
        Some(millis) if millis < 10_000.0 => format!("{millis:.0} ms"),
        Some(millis) => format!("{:.1} s", millis / 1e3),
    }
}

pub fn format_duration(millis: u64) -> String {
    if millis < 1_000 { format!("{millis} ms") } else { format!("{:.1} s", millis as f64 / 1e3) }
}

/// Rounds down, so that a run with a failure never reads as 100%.
pub fn percent(share: Option<f64>) -> String {
    share.map_or("-".into(), |share| format!("{}%", (share * 1e4 + 1e-6).floor() / 100.0))
}

pub fn ended_by(reason: EndedBy) -> &'static str {
    match reason {
        EndedBy::Ttl => "ttl",
        EndedBy::Count => "count",
        EndedBy::Breach => "breach",
        EndedBy::Abort => "abort",
        EndedBy::Cancel => "cancel",
        EndedBy::LinkLost => "link_lost",
        EndedBy::RunEnd => "run_end",
    }
}

pub fn trial_outcome(outcome: TrialOutcome) -> &'static str {
    match outcome {
        TrialOutcome::Held => "held",
        TrialOutcome::Failed => "failed",
        TrialOutcome::GaveOut => "generator gave out",
    }
}

pub fn failure_label(cause: Failure) -> &'static str {
    match cause {
        Failure::Status => "by status",
        Failure::Unreachable => "unreachable",
        Failure::Cut => "cut",
        Failure::Timeout => "timed out",
        Failure::Abandoned => "abandoned",
        Failure::Fault => "injected",
        Failure::Brownout => "refused by Brownout",
    }
}
