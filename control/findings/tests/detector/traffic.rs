//! Builds attempts, and feeds them to a detector tick by tick.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use brownout_findings::{Detector, DetectorConfig, LoadTarget, LoadTick, ProxyTick, TrafficTick};
use brownout_model::Sureness;
use brownout_policy::Moment;
use brownout_policy::findings::{
    Attempt, AttemptHistory, Attempts, CapturedMessage, ClientOutcome, FaultInvolvement,
    FindingKind, FindingsSettings, Item, ItemTag, Protocol, UpstreamProgress,
};

/// Seconds since 1970 at the start of every run.
pub const START_UNIX_SECONDS: u64 = 1_801_386_007;

/// Whether work was done twice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Pass,
    Fail,
    Undetermined,
}

impl Verdict {
    pub fn of(detector: Detector) -> Self {
        let (findings, summary) = detector.conclude();
        let mut found = findings.iter().map(|finding| (finding.kind, finding.sureness));
        if found.any(|found| found == (FindingKind::DoubleWrite, Sureness::Sure)) {
            Self::Fail
        } else if summary.undetermined(FindingKind::DoubleWrite).is_some() {
            Self::Undetermined
        } else {
            Self::Pass
        }
    }
}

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
    attempts: Vec<Attempt>,
    load: LoadTarget,
    load_times: &[Moment],
    failures: u64,
) -> Detector {
    detect_at_proxies(vec![attempts], load, load_times, failures)
}

/// Takes the attempts of one proxy or of two.
pub fn detect_at_proxies(
    attempts: Vec<Vec<Attempt>>,
    load: LoadTarget,
    load_times: &[Moment],
    failures: u64,
) -> Detector {
    let mut detector = Detector::new(DetectorConfig {
        findings_settings: FindingsSettings::default(),
        proxies: ["up", "db"][..attempts.len()].iter().map(|name| (*name).into()).collect(),
        load,
        run_start: Moment::ZERO,
        wall_clock: UNIX_EPOCH + Duration::from_secs(START_UNIX_SECONDS),
        hash_key: [7; 16],
    });
    let mut proxies = Vec::from_iter(attempts.into_iter().map(ProxyTraffic::new));
    let mut failures = Some(failures);
    for end in (100..).step_by(100) {
        let span = ms(end - 100)..ms(end);
        let load = LoadTick {
            requests: load_times.iter().filter(|at| span.contains(at)).count() as u64,
            failures: failures.take().unwrap_or(0),
            ..LoadTick::default()
        };
        let tick = TrafficTick {
            steps: Vec::new(),
            added_proxies: Vec::new(),
            ended: span.end,
            proxies: proxies.iter_mut().map(|proxy| proxy.take_tick(&span)).collect(),
            load,
        };
        detector.tick(&tick, &mut || {});
        if proxies.iter().all(|proxy| proxy.attempts.is_empty())
            && load_times.iter().all(|at| *at < span.end)
        {
            break;
        }
    }
    detector
}

struct ProxyTraffic {
    /// In the order in which they ended.
    attempts: VecDeque<Attempt>,
    first_fault: Option<Moment>,
    last_fault: Option<Moment>,
}

impl ProxyTraffic {
    fn new(mut attempts: Vec<Attempt>) -> Self {
        attempts.sort_by_key(|attempt| attempt.history.ended);
        let touched = attempts
            .iter()
            .filter(|attempt| attempt.history.fault_involvement != FaultInvolvement::Untouched);
        let fault_times = touched.map(|attempt| attempt.history.began);
        let (first_fault, last_fault) = (fault_times.clone().min(), fault_times.max());
        Self { attempts: attempts.into(), first_fault, last_fault }
    }

    fn take_tick(&mut self, span: &Range<Moment>) -> ProxyTick {
        let count = self.attempts.partition_point(|attempt| attempt.history.ended < span.end);
        let batch = self.attempts.drain(..count).collect();
        ProxyTick {
            attempts: Attempts { batches: vec![Arc::new(batch)], ..Attempts::default() },
            was_faulted: self.first_fault.is_some_and(|first| first < span.end)
                && self.last_fault >= Some(span.start),
            skipped: 0,
        }
    }
}

/// A copy in the form that the codecs of MySQL and the brokers make.
pub fn items(items: &[(ItemTag, &[u8])]) -> Vec<u8> {
    let mut copy = Vec::new();
    items.iter().for_each(|&(tag, bytes)| Item { tag, bytes }.append_to(&mut copy));
    copy
}
