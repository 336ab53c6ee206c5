//! Simulated callers: what they do wrong is named, and what they do right never is.

use std::num::NonZeroU64;

use brownout_policy::findings::FindingKind::{self, *};

use super::*;
use crate::Sureness;

fn ms(millis: u64) -> Moment {
    Moment::ZERO + Duration::from_millis(millis)
}

/// Spreads numbers as a keyed hash would.
fn hash(number: u64) -> Option<NonZeroU64> {
    NonZeroU64::new(fastrand::Rng::with_seed(number).u64(1..))
}

fn ok(operation: u64, at: u64) -> Attempt {
    Attempt {
        operation: hash(operation),
        key: None,
        endpoint: 1,
        began: ms(at),
        ended: ms(at + 1),
        retry_after_ms: 0,
        nature: Nature::Write,
        reach: Reach::Done,
        fate: Fate::Settled,
        touch: Touch::Untouched,
    }
}

fn lost(operation: u64, at: u64) -> Attempt {
    Attempt { fate: Fate::Failed, touch: Touch::Broken, ..ok(operation, at) }
}

fn refused(operation: u64, at: u64) -> Attempt {
    Attempt { reach: Reach::Nothing, ..lost(operation, at) }
}

fn keyed(key: u64, attempt: Attempt) -> Attempt {
    Attempt { key: hash(key), ..attempt }
}

/// Hands the attempts over in the tick in which each ends. The baseline lasts two seconds.
fn detector(mut all: Vec<Attempt>, has_front_load: bool) -> Detector {
    let mut detector =
        Detector::new(Lookout::default(), ["up".into()].into_iter(), has_front_load, Moment::ZERO);
    all.sort_by_key(|attempt| std::cmp::Reverse(attempt.ended));
    let last_touched = all
        .iter()
        .find(|attempt| attempt.touch != Touch::Untouched)
        .map_or(ms(0), |attempt| attempt.began);
    for tick in (100..).step_by(100) {
        let attempts = Attempts {
            attempts: std::iter::from_fn(|| all.pop_if(|attempt| attempt.ended < ms(tick)))
                .collect(),
            endpoints: vec![(1, Endpoint { method: "POST".into(), path: Some("/pay".into()) })],
            patience: Patience::default(),
        };
        let was_faulted = tick > 2_000 && ms(tick - 100) <= last_touched;
        detector.tick(&[Heard { attempts: &attempts, was_faulted }], Patience::default(), ms(tick));
        if all.is_empty() {
            break;
        }
    }
    detector
}

fn found(attempts: impl IntoIterator<Item = Attempt>) -> Vec<(FindingKind, Sureness)> {
    let (findings, _) = detector(attempts.into_iter().collect(), false).conclude(Counts::default());
    findings.iter().map(|finding| (finding.kind, finding.sureness)).collect()
}

/// 200 operations a second for six seconds, drawn from a pool, with a fault in the middle two.
fn traffic(
    seed: u64,
    pool: u64,
    share: f64,
    tries: u64,
    attempt: impl Fn(u64, bool, u64, u64) -> Attempt,
) -> Vec<Attempt> {
    let (mut random, mut all) = (fastrand::Rng::with_seed(seed), Vec::new());
    for number in 0..1_200_u64 {
        // Some operations are far more popular than others.
        let (operation, began) =
            ((random.f64().powi(3) * pool as f64) as u64, number * 5 + random.u64(0..5));
        for at in (0..tries).map(|try_| began + try_ * 12) {
            let is_hit = (2_000..4_000).contains(&at) && random.f64() < share;
            all.push(attempt(number, is_hit, operation, at));
            if !is_hit {
                break;
            }
        }
    }
    all
}

#[test]
fn one_lost_write_and_its_retry_are_enough() {
    assert_eq!(found([lost(1, 0), ok(1, 5)]), [(DoubleWrite, Sureness::Sure)]);
    assert_eq!(found([keyed(1, lost(1, 0)), keyed(2, ok(1, 5))]), [(DoubleWrite, Sureness::Sure)]);
    let unanswered = Attempt { reach: Reach::Unknown, ..lost(1, 0) };
    assert_eq!(found([unanswered, ok(1, 5)]), [(DoubleWrite, Sureness::Likely)]);
}

#[test]
fn with_little_to_compare_with_only_a_prompt_repeat_is_sure() {
    assert_eq!(found([lost(1, 0), ok(1, 3_000)]), [(DoubleWrite, Sureness::Likely)]);
    let poller = (0..5).map(|n| refused(1, n * 200)).chain([ok(1, 1_000)]);
    assert_eq!(found(poller), [(RetryStorm, Sureness::Likely)]);
    let outage = (0..5).flat_map(|n| [0, 10, 20].map(|at| lost(n, n * 100 + at)));
    assert_eq!(found(outage), [(DoubleWrite, Sureness::Sure)]);
}

#[test]
fn a_retry_that_does_no_harm_is_no_double_write() {
    let with = |nature, attempt| Attempt { nature, ..attempt };
    for attempts in [
        [keyed(1, lost(1, 0)), keyed(1, ok(1, 5))],
        [refused(1, 0), ok(1, 5)],
        [lost(1, 0), Attempt { reach: Reach::Nothing, ..ok(1, 5) }],
        [with(Nature::Idempotent, lost(1, 0)), with(Nature::Idempotent, ok(1, 5))],
        [lost(1, 0), ok(2, 5)],
    ] {
        assert_eq!(found(attempts), [], "{attempts:?}");
    }
}

#[test]
fn a_held_write_is_joined_with_a_retry_that_ended_before_it() {
    let held = |operation, at, fate| Attempt {
        ended: ms(at + 900),
        touch: Touch::Slowed,
        fate,
        ..ok(operation, at)
    };
    assert_eq!(found([held(1, 0, Fate::Left), ok(1, 300)]), [(DoubleWrite, Sureness::Sure)]);
    assert_eq!(found([held(1, 0, Fate::Settled), ok(1, 300)]), [], "that may be a second caller");
    let hedges = (0..10).flat_map(|n| [held(n, n * 10, Fate::Settled), ok(n, n * 10 + 300)]);
    assert_eq!(found(hedges.chain((100..200).map(|n| ok(n, n)))), [(DoubleWrite, Sureness::Sure)]);
}

#[test]
fn a_stream_of_identical_requests_is_silent_wherever_the_fault_falls() {
    for hit in [0..1, 0..5, 40..41, 90..99, 0..99, 0..100] {
        for harm in [lost, refused] {
            let attempt = |n: u64| {
                if hit.contains(&n) {
                    Attempt { retry_after_ms: 1_000, ..harm(1, n * 5) }
                } else {
                    ok(1, n * 5)
                }
            };
            assert_eq!(found((0..100).map(attempt)), [], "{hit:?}");
        }
    }
}

#[test]
fn callers_that_do_right_are_silent_however_often_their_requests_coincide() {
    for seed in 0..12 {
        for pool in [1, 30, 1_000, 1 << 16, 1 << 24, 1 << 50] {
            for share in [0.005, 0.3, 1.0] {
                let never_retries = |_, is_hit, operation, at| {
                    if is_hit {
                        Attempt { retry_after_ms: 1_000, ..lost(operation, at) }
                    } else {
                        ok(operation, at)
                    }
                };
                let keeps_its_key = |number, is_hit, operation, at| {
                    keyed(number, if is_hit { lost } else { ok }(operation, at))
                };
                for all in [
                    traffic(seed, pool, share, 1, never_retries),
                    traffic(seed, pool, share, 3, keeps_its_key),
                ] {
                    assert_eq!(
                        detector(all, true).conclude(Counts::default()).0,
                        [],
                        "seed {seed}, pool {pool}, share {share}"
                    );
                }
            }
        }
    }
}

#[test]
fn a_bug_shows_among_requests_that_sometimes_coincide() {
    for seed in 0..10 {
        let no_key = |_, is_hit, operation, at| if is_hit { lost } else { ok }(operation, at);
        assert_eq!(
            found(traffic(seed, 10_000, 0.05, 2, no_key)),
            [(DoubleWrite, Sureness::Sure)],
            "seed {seed}"
        );
    }
}

#[test]
fn a_storm_has_its_factor_and_says_whether_it_backed_off() {
    for (starts, backed_off) in [([0, 3, 6, 9, 12], false), ([0, 10, 30, 70, 150], true)] {
        let storms = (0..20).flat_map(|n| starts.map(|at| refused(n, n * 200 + at)));
        let (findings, _) = detector(storms.collect(), false).conclude(Counts::default());
        let storm =
            crate::Storm { factor: 5.0, most_attempts: Some(5), backed_off: Some(backed_off) };
        assert_eq!((findings.len(), findings[0].count, &findings[0].storm), (1, 20, &Some(storm)));
    }
}

#[test]
fn a_storm_of_identical_requests_shows_in_their_rate_under_steady_load_alone() {
    let storm = || {
        traffic(
            1,
            1,
            1.0,
            6,
            |_, is_hit, operation, at| if is_hit { refused } else { ok }(operation, at),
        )
    };
    let (findings, _) = detector(storm(), true).conclude(Counts::default());
    assert!((5.5..6.1).contains(&findings[0].storm.as_ref().unwrap().factor), "{findings:?}");
    assert_eq!(found(storm()), []);
}

#[test]
fn only_a_retry_before_the_time_asked_is_hasty() {
    let told = Attempt { retry_after_ms: 1_000, ..refused(1, 0) };
    assert_eq!(found([told, ok(1, 500)]), [(IgnoredRetryAfter, Sureness::Sure)]);
    assert_eq!(found([told, ok(1, 1_000)]), []);
}

#[test]
fn memory_stays_bounded_and_a_late_bug_is_still_found() {
    let crowd = (0..450_000).map(|n| ok(n + 10, n / 100));
    let detector = detector(crowd.chain([lost(1, 3_000), ok(1, 3_900)]).collect(), false);
    assert!(detector.memory.len() <= 200_000);
    assert_eq!(detector.conclude(Counts::default()).0[0].kind, DoubleWrite);
}

#[test]
fn a_signature_is_fixed_by_its_kind_and_place() {
    let endpoint = Endpoint { method: "POST".into(), path: Some("/pay".into()) };
    let signature =
        |kind, proxy| Finding::new(kind, proxy, Some(&endpoint), Sureness::Sure).signature;
    assert_eq!(signature(DoubleWrite, "Up"), "dc280924c0d7bba6");
    assert_ne!(signature(RetryStorm, "up"), signature(DoubleWrite, "up"));
}

#[test]
fn a_write_that_was_turned_away_is_lost_only_if_nobody_retries_or_hears_of_it() {
    let found = |turned_away: u64, more: &[Attempt], failures| {
        let attempt = |order| if order == turned_away { refused } else { ok }(order, order * 10);
        let all = (0..600).map(attempt).chain(more.iter().copied()).collect();
        let (findings, _) =
            detector(all, true).conclude(Counts { requests: 600, failures, slow: 0 });
        Vec::from_iter(findings.iter().map(|finding| (finding.kind, finding.sureness)))
    };
    assert_eq!(found(250, &[], 0), [(LostWrite, Sureness::Sure)]);
    assert_eq!(found(250, &[ok(700, 10), ok(701, 20)], 0), [(LostWrite, Sureness::Likely)]);
    assert_eq!(found(250, &[], 1), [], "the caller was told");
    assert_eq!(found(250, &[ok(250, 2_600)], 0), [], "it was retried");
    assert_eq!(found(250, &[ok(999, 2_600)], 0), [], "it was retried with another body");
    assert_eq!(found(550, &[], 0), [], "its retry may yet come");
}
