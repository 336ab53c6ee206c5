//! Builds attempts, and feeds them to a detector tick by tick.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use brownout_findings::{Detector, DetectorConfig, LoadTarget, LoadTick, ProxyTick, TrafficTick};
use brownout_policy::Moment;
use brownout_policy::findings::{
    Attempt, AttemptHistory, Attempts, CapturedMessage, ClientOutcome, FaultInvolvement,
    FindingsSettings, Protocol, UpstreamProgress,
};

/// Seconds since 1970 at the start of every run.
pub const START_UNIX_SECONDS: u64 = 1_801_386_007;

pub fn ms(millis: u64) -> Moment {
    Moment::ZERO + Duration::from_millis(millis)
}

/// Builds an attempt that succeeds after a millisecond.
pub fn attempt(
    protocol: Protocol,
    request: impl Into<Vec<u8>>,
    response: impl Into<Vec<u8>>,
    at: u64,
) -> Attempt {
    Attempt {
        protocol,
        captured_connection: 0,
        status: 0,
        history: AttemptHistory {
            began: ms(at),
            ended: ms(at + 1),
            upstream_progress: UpstreamProgress::Done,
            ..AttemptHistory::default()
        },
        request: CapturedMessage { bytes: request.into(), is_whole: true },
        answer: CapturedMessage { bytes: response.into(), is_whole: true },
    }
}

pub fn lose_response(mut attempt: Attempt) -> Attempt {
    (attempt.history.client_outcome, attempt.history.fault_involvement) =
        (ClientOutcome::Failed, FaultInvolvement::Broken);
    attempt
}

/// `load_times` holds the time at which each request of the load completed, if there is load.
pub fn detect(
    mut attempts: Vec<Attempt>,
    load: LoadTarget,
    load_times: &[Moment],
    failures: u64,
) -> Detector {
    let mut detector = Detector::new(DetectorConfig {
        findings_settings: FindingsSettings::default(),
        proxies: vec!["up".into()],
        load,
        run_start: Moment::ZERO,
        wall_clock: UNIX_EPOCH + Duration::from_secs(START_UNIX_SECONDS),
        hash_key: [7; 16],
    });
    attempts.sort_by_key(|attempt| attempt.history.ended);
    let touched = attempts
        .iter()
        .filter(|attempt| attempt.history.fault_involvement != FaultInvolvement::Untouched);
    let fault_times: Vec<_> = touched.map(|attempt| attempt.history.began).collect();
    let (first, last) = (fault_times.iter().min().copied(), fault_times.iter().max().copied());
    let mut attempts = attempts.into_iter().peekable();
    let mut failures = Some(failures);
    for end in (100..).step_by(100) {
        let span = ms(end - 100)..ms(end);
        let batch =
            std::iter::from_fn(|| attempts.next_if(|attempt| attempt.history.ended < span.end));
        let proxy = ProxyTick {
            attempts: Attempts { batches: vec![Arc::new(batch.collect())], ..Attempts::default() },
            was_faulted: first.is_some_and(|first| first < span.end) && last >= Some(span.start),
            skipped: 0,
        };
        let load = LoadTick {
            requests: load_times.iter().filter(|at| span.contains(at)).count() as u64,
            failures: failures.take().unwrap_or(0),
            ..LoadTick::default()
        };
        detector.tick(&TrafficTick {
            added_proxies: Vec::new(),
            ended: span.end,
            proxies: vec![proxy],
            load,
        });
        if attempts.peek().is_none() && load_times.iter().all(|at| *at < span.end) {
            break;
        }
    }
    detector
}
