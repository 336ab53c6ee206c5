//! Tests that a storm, a hasty retry or a lost write is found, ruled out, or said to be unknown.

use brownout_findings::LoadTarget;
use brownout_model::Sureness;
use brownout_policy::findings::Attempt;
use brownout_policy::findings::FindingKind::{self, IgnoredRetryAfter, LostWrite, RetryStorm};

use crate::payments::{post, reject, told_to_wait};
use crate::traffic::{detect, ms};

const REQUESTS: u64 = 120;
const REQUEST_INTERVAL_MS: u64 = 50;

#[derive(Clone, Copy, Debug)]
enum Writes {
    Distinct,
    Identical,
    NewIdEachAttempt,
}

const ALL_WRITES: [Writes; 3] = [Writes::Distinct, Writes::Identical, Writes::NewIdEachAttempt];

/// A service that makes one write for each request, and a fault that rejects some attempts in a row.
#[derive(Clone, Copy, Debug)]
struct Run {
    writes: Writes,
    attempts: u64,
    retry_wait_ms: u64,
    reports_failure: bool,
    fault_start_ms: u64,
    rejections: u64,
    has_load: bool,
}

const RUN: Run = Run {
    writes: Writes::Identical,
    attempts: 1,
    retry_wait_ms: 2,
    reports_failure: true,
    fault_start_ms: 1_000,
    rejections: 4,
    has_load: true,
};

#[derive(Debug, PartialEq)]
enum Outcome {
    Found,
    RuledOut,
    Unknown(String),
}

impl Run {
    /// Returns the attempts, and how many requests ended without their write.
    fn traffic(self) -> (Vec<Attempt>, u64) {
        let mut random = fastrand::Rng::with_seed(1);
        let (mut all, mut rejections, mut unwritten) = (Vec::new(), self.rejections, 0);
        for number in 0..REQUESTS {
            let mut times = (0..self.attempts)
                .map(|attempt| number * REQUEST_INTERVAL_MS + attempt * self.retry_wait_ms);
            let was_written = times.any(|at| {
                let body = match self.writes {
                    Writes::Distinct => format!(r#"{{"order":{number}}}"#),
                    Writes::Identical => "{}".into(),
                    Writes::NewIdEachAttempt => {
                        format!(r#"{{"order":"{:032x}"}}"#, random.u128(..))
                    }
                };
                let attempt = post("/pay", "", &body, "", at);
                let is_rejected = at >= self.fault_start_ms && rejections > 0;
                rejections -= u64::from(is_rejected);
                all.push(if is_rejected { told_to_wait(reject(attempt)) } else { attempt });
                !is_rejected
            });
            unwritten += u64::from(!was_written);
        }
        (all, unwritten)
    }

    fn outcome(self, kind: FindingKind) -> Outcome {
        let (attempts, unwritten) = self.traffic();
        let failures = if self.reports_failure { unwritten } else { 0 };
        let load = if self.has_load { LoadTarget::Service } else { LoadTarget::None };
        let times = Vec::from_iter((0..REQUESTS).map(|n| ms(n * REQUEST_INTERVAL_MS + 45)));
        let (findings, summary) = detect(attempts, load, &times, failures).conclude();
        let finding = findings.iter().find(|finding| finding.kind == kind);
        match (finding.map(|finding| finding.sureness), summary.undetermined(kind)) {
            (Some(Sureness::Sure), _) => Outcome::Found,
            (_, Some(reason)) => Outcome::Unknown(reason.into()),
            (Some(_), None) => Outcome::Unknown("likely".into()),
            (None, None) => Outcome::RuledOut,
        }
    }

    #[track_caller]
    fn assert_unknown(self, kind: FindingKind, advice: &str) {
        let outcome = self.outcome(kind);
        assert!(matches!(&outcome, Outcome::Unknown(why) if why.contains(advice)), "{outcome:?}");
    }
}

#[test]
fn with_load_no_bug_is_ruled_out_and_no_sound_service_is_blamed() {
    for writes in ALL_WRITES {
        for attempts in [1, 2, 3, 4, 9] {
            for rejections in [1, 2, 4, 7, 30] {
                for reports_failure in [false, true] {
                    let run = Run { writes, attempts, rejections, reports_failure, ..RUN };
                    for (kind, has_bug) in [
                        (LostWrite, rejections >= attempts && !reports_failure),
                        (RetryStorm, attempts > 3 && rejections >= 3),
                        (IgnoredRetryAfter, attempts > 1),
                    ] {
                        let wrong = if has_bug { Outcome::RuledOut } else { Outcome::Found };
                        assert_ne!(run.outcome(kind), wrong, "{kind:?} in {run:?}");
                    }
                }
            }
        }
    }
}

#[test]
fn the_count_of_writes_finds_a_lost_one_and_clears_a_sound_service() {
    for writes in ALL_WRITES {
        let run = Run { writes, ..RUN };
        assert_eq!(
            Run { reports_failure: false, ..run }.outcome(LostWrite),
            Outcome::Found,
            "{run:?}"
        );
        for attempts in [1, 3, 9] {
            assert_eq!(Run { attempts, ..run }.outcome(LostWrite), Outcome::RuledOut, "{run:?}");
        }
    }
}

#[test]
fn an_unknown_lost_write_names_what_would_settle_it() {
    let swallows = Run { reports_failure: false, ..RUN };
    Run { has_load: false, ..swallows }
        .assert_unknown(LostWrite, "Drive the service with `[load]`");
    Run { fault_start_ms: 5_500, ..swallows }.assert_unknown(LostWrite, "Let the load go on");
    Run { fault_start_ms: 100, ..swallows }.assert_unknown(LostWrite, "no baseline");
    Run { attempts: 2, ..swallows }.assert_unknown(LostWrite, "a value of its own");
    let retried = Run { writes: Writes::Distinct, attempts: 9, has_load: false, ..RUN };
    assert_eq!(retried.outcome(LostWrite), Outcome::RuledOut);
}

#[test]
fn the_count_of_attempts_clears_a_service_that_gives_up_in_time() {
    for writes in ALL_WRITES {
        for (attempts, rejections) in [(1, 4), (9, 2), (2, 30), (3, 30), (3, 32)] {
            let run = Run { writes, attempts, rejections, ..RUN };
            assert_eq!(run.outcome(RetryStorm), Outcome::RuledOut, "{run:?}");
        }
        assert_eq!(Run { writes, ..RUN }.outcome(IgnoredRetryAfter), Outcome::RuledOut);
    }
}

#[test]
fn retries_that_look_like_new_operations_may_be_a_storm_or_too_soon() {
    for kind in [RetryStorm, IgnoredRetryAfter] {
        let storm = Run { attempts: 9, ..RUN };
        Run { has_load: false, retry_wait_ms: 30, ..storm }
            .assert_unknown(kind, "a value of its own");
        Run { writes: Writes::NewIdEachAttempt, ..storm }
            .assert_unknown(kind, "a value of its own");
        assert_eq!(Run { writes: Writes::Distinct, ..storm }.outcome(kind), Outcome::Found);
    }
}
