//! Tests each rule on the smallest traffic that shows it.

use brownout_findings::{LoadTarget, RetrySummary};
use brownout_model::{Finding, StormDetails, Sureness};
use brownout_policy::findings::FindingKind::{self, *};
use brownout_policy::findings::{
    Attempt, ClientOutcome, FaultInvolvement, Protocol, UpstreamProgress,
};

use crate::payments::{keyed, lost, ok, post, refused, reject, told_to_wait, with_progress};
use crate::size::is_full_size;
use crate::traffic::{attempt, detect, lose_response, ms};

fn conclude(attempts: impl IntoIterator<Item = Attempt>) -> (Vec<Finding>, RetrySummary) {
    detect(attempts.into_iter().collect(), LoadTarget::None, &[], 0).conclude()
}

fn kinds(findings: &[Finding]) -> Vec<(FindingKind, Sureness)> {
    findings.iter().map(|finding| (finding.kind, finding.sureness)).collect()
}

fn found(attempts: impl IntoIterator<Item = Attempt>) -> Vec<(FindingKind, Sureness)> {
    kinds(&conclude(attempts).0)
}

#[track_caller]
fn assert_no_findings(attempts: impl IntoIterator<Item = Attempt>) {
    let (findings, summary) = conclude(attempts);
    assert_eq!((findings, summary.undetermined(DoubleWrite)), (Vec::new(), None));
}

/// Makes 200 operations a second for six seconds, drawn from a pool, with a fault in the middle
/// two.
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
        let (order, began) =
            ((random.f64().powi(3) * pool as f64) as u64, number * 5 + random.u64(0..5));
        for at in (0..tries).map(|index| began + index * 12) {
            let is_hit = (2_000..4_000).contains(&at) && random.f64() < share;
            all.push(attempt(number, is_hit, order, at));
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
    assert_eq!(
        found([lose_response(keyed(1, 1, "", 0)), keyed(2, 1, "", 5)]),
        [(DoubleWrite, Sureness::Sure)]
    );
    assert_eq!(
        found([with_progress(UpstreamProgress::Delivered, lost(1, 0)), ok(1, 5)]),
        [(DoubleWrite, Sureness::Likely)]
    );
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
    assert_no_findings([refused(1, 0), ok(1, 5)]);
    assert_no_findings([lost(1, 0), with_progress(UpstreamProgress::Nothing, ok(1, 5))]);
    assert_no_findings([lost(1, 0), ok(2, 5)]);
    let put = |at| {
        attempt(Protocol::Http, "PUT /orders/1 HTTP/1.1\r\n\r\n", "HTTP/1.1 200 OK\r\n\r\n", at)
    };
    assert_no_findings([lose_response(put(0)), put(5)]);
}

#[test]
fn the_answers_say_whether_a_key_was_honoured() {
    let pair = |first, second| [lose_response(keyed(1, 1, first, 0)), keyed(1, 1, second, 5)];
    assert_no_findings(pair(r#"{"id":7,"request_id":"a1"}"#, r#"{"id":7,"request_id":"a2"}"#));
    assert_no_findings(pair(r#"{"charge_id":7}"#, r#"{"charge_id":7}"#));
    for empty in ["", "ok", r#"{"status":"accepted"}"#] {
        let (findings, summary) = conclude(pair(empty, empty));
        assert!(
            findings.is_empty()
                && summary.undetermined(DoubleWrite).unwrap().contains("trust_idempotency_keys")
        );
    }
    assert_no_findings(pair(r#"{"total":7}"#, r#"{"total":8,"duplicate":true}"#));
    let (findings, _) =
        conclude(pair(r#"{"id":7,"customer_id":3}"#, r#"{"id":9,"customer_id":3}"#));
    assert!(findings[0].summary.contains("the idempotency key was the same"), "{findings:?}");
    let (findings, summary) = conclude(pair(r#"{"balance":90}"#, r#"{"balance":80}"#));
    assert!(
        findings.is_empty()
            && summary.undetermined(DoubleWrite).unwrap().contains("Have the answer name")
    );
}

#[test]
fn a_compensation_is_no_retry() {
    let event = |order: u64, kind, at| {
        post("/events", "", &format!(r#"{{"order":"ord-{order}","kind":"{kind}"}}"#), "", at)
    };
    let given_up = (0..20)
        .flat_map(|n| [lose_response(event(n, "paid", n * 10)), event(n, "cancelled", n * 10 + 2)]);
    assert_no_findings(given_up.chain((100..200).map(|n| event(n, "paid", n * 10))));
}

#[test]
fn traffic_teaches_that_a_plain_number_changes_with_each_attempt() {
    let send = |order: u64, turn: u64, at| {
        post("/pay", "", &format!(r#"{{"order":"ord-{order}","n":{turn}}}"#), "", at)
    };
    let retried = (0..3)
        .flat_map(|n| [lose_response(send(n, 2 * n, n * 10)), send(n, 2 * n + 1, n * 10 + 2)]);
    let others = (10..40).map(|n| send(n, n, n * 10));
    assert_eq!(found(retried.chain(others)), [(DoubleWrite, Sureness::Sure)]);
}

#[test]
fn a_held_write_is_joined_with_a_retry_that_ended_before_it() {
    let held = |order, at, client_outcome| {
        let mut attempt = ok(order, at);
        (
            attempt.history.ended,
            attempt.history.fault_involvement,
            attempt.history.client_outcome,
        ) = (ms(at + 900), FaultInvolvement::Slowed, client_outcome);
        attempt
    };
    assert_eq!(
        found([held(1, 0, ClientOutcome::Left), ok(1, 300)]),
        [(DoubleWrite, Sureness::Sure)]
    );
    assert_eq!(
        found([held(1, 0, ClientOutcome::Settled), ok(1, 300)]),
        [],
        "that may be a second caller"
    );
    let hedges =
        (0..10).flat_map(|n| [held(n, n * 10, ClientOutcome::Settled), ok(n, n * 10 + 300)]);
    assert_eq!(found(hedges.chain((100..200).map(|n| ok(n, n)))), [(DoubleWrite, Sureness::Sure)]);
}

#[test]
fn a_stream_of_identical_requests_is_never_blamed_wherever_the_fault_falls() {
    for hit in [0..1, 0..5, 40..41, 90..99, 0..99, 0..100] {
        for harm in [lost, refused] {
            let attempt =
                |n: u64| if hit.contains(&n) { told_to_wait(harm(1, n * 5)) } else { ok(1, n * 5) };
            assert_eq!(found((0..100).map(attempt)), [], "{hit:?}");
        }
    }
}

#[test]
fn identical_writes_are_settled_by_the_load_or_cannot_be_told() {
    let load_times: Vec<_> = (0..40).map(|n| ms(n * 50 + 9)).collect();
    let verdict = |is_retried: bool, load| {
        let orders = (0..40).map(|n| if n == 20 { lost } else { ok }(1, n * 50));
        let attempts = orders.chain(is_retried.then(|| ok(1, 1_005))).collect();
        let (findings, summary) = detect(attempts, load, &load_times, 0).conclude();
        (kinds(&findings), summary.undetermined(DoubleWrite).is_some())
    };
    assert_eq!(verdict(true, LoadTarget::Service), (vec![(DoubleWrite, Sureness::Sure)], false));
    assert_eq!(verdict(false, LoadTarget::Service), (vec![], false));
    assert_eq!(verdict(false, LoadTarget::Proxy(0)), (vec![], false));
    assert_eq!(verdict(true, LoadTarget::None), (vec![], true));
}

#[test]
fn a_retry_that_shares_nothing_with_the_first_attempt_shows_in_the_counts() {
    let load_times: Vec<_> = (0..40).map(|n| ms(n * 50 + 9)).collect();
    let found = |failures| {
        let orders = (0..40).map(|n| if n == 20 { lost } else { ok }(n, n * 50));
        kinds(
            &detect(
                orders.chain([ok(99, 1_005)]).collect(),
                LoadTarget::Service,
                &load_times,
                failures,
            )
            .conclude()
            .0,
        )
    };
    assert_eq!(found(0), [(DoubleWrite, Sureness::Sure)]);
    assert_eq!(found(1), [], "the service failed, and the extra write may undo the first");
}

#[test]
fn callers_that_do_right_are_never_blamed_however_often_their_requests_coincide() {
    for seed in 0..4 {
        for pool in [1, 30, 1_000, 1 << 16, 1 << 24] {
            for share in [0.005, 0.3, 1.0] {
                let never_retries = |_, is_hit, order, at| {
                    if is_hit { told_to_wait(lost(order, at)) } else { ok(order, at) }
                };
                let keeps_its_key = |number, is_hit, order, at| {
                    let attempt = keyed(number, order, "", at);
                    if is_hit { lose_response(attempt) } else { attempt }
                };
                for all in [
                    traffic(seed, pool, share, 1, never_retries),
                    traffic(seed, pool, share, 3, keeps_its_key),
                ] {
                    assert_eq!(found(all), [], "seed {seed}, pool {pool}, share {share}");
                }
            }
        }
    }
}

#[test]
fn a_bug_shows_among_requests_that_sometimes_coincide() {
    for seed in 0..10 {
        let no_key = |_, is_hit, order, at| if is_hit { lost } else { ok }(order, at);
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
        let (findings, _) =
            conclude((0..20).flat_map(|n| starts.map(|at| refused(n, n * 200 + at))));
        let storm =
            StormDetails { factor: 5.0, most_attempts: Some(5), backed_off: Some(backed_off) };
        assert_eq!((findings.len(), findings[0].count, &findings[0].storm), (1, 20, &Some(storm)));
        assert_eq!(findings[0].sureness, Sureness::Sure);
    }
}

#[test]
fn a_storm_of_identical_requests_shows_in_their_rate_under_steady_load_alone() {
    let storm = || {
        traffic(1, 1, 1.0, 6, |_, is_hit, order, at| if is_hit { refused } else { ok }(order, at))
    };
    let (findings, _) = detect(storm(), LoadTarget::Service, &[], 0).conclude();
    assert!((5.5..6.1).contains(&findings[0].storm.as_ref().unwrap().factor), "{findings:?}");
    assert_eq!(found(storm()), []);
}

#[test]
fn calls_that_rise_with_the_load_are_no_storm() {
    let baseline = (0..100).map(|number| number * 10);
    let under_fault = (0..1_000).map(|number| 1_000 + number);
    let attempts = || {
        let fine = baseline.clone().map(|at| ok(1, at));
        Vec::from_iter(fine.chain(under_fault.clone().map(|at| refused(1, at))))
    };
    let found_with = |load_times: Vec<u64>| {
        let load_times = Vec::from_iter(load_times.into_iter().map(ms));
        kinds(&detect(attempts(), LoadTarget::Service, &load_times, 1_000).conclude().0)
    };
    assert_eq!(found_with(baseline.clone().chain(under_fault.clone()).collect()), []);
    let steady = baseline.clone().chain(under_fault.clone().step_by(10));
    assert_eq!(found_with(steady.collect()), [(RetryStorm, Sureness::Sure)]);
}

#[test]
fn only_a_retry_before_the_time_asked_is_hasty() {
    assert_eq!(
        found([told_to_wait(refused(1, 0)), ok(1, 500)]),
        [(IgnoredRetryAfter, Sureness::Sure)]
    );
    assert_eq!(found([told_to_wait(refused(1, 0)), ok(1, 1_000)]), []);
}

#[test]
fn memory_stays_bounded_and_a_late_retry_is_still_found() {
    const LIMIT_BYTES: usize = 24 << 20;
    let calls_per_ms = if is_full_size() { 30 } else { 23 };
    let bytes_per_call = detect(vec![ok(10, 0)], LoadTarget::None, &[], 0).memory_bytes();
    let bytes_before_retry = 9_000 * calls_per_ms as usize * bytes_per_call;
    assert!(bytes_before_retry > LIMIT_BYTES, "{bytes_before_retry} bytes would evict nothing");

    let busy_traffic = (0..10_000 * calls_per_ms).map(|n| ok(n + 10, n / calls_per_ms));
    let attempts = busy_traffic.chain([lost(1, 300), ok(1, 9_000)]).collect();
    let detector = detect(attempts, LoadTarget::None, &[], 0);
    assert!(detector.memory_bytes() <= LIMIT_BYTES);
    assert_eq!(kinds(&detector.conclude().0), [(DoubleWrite, Sureness::Sure)]);
}

#[test]
fn a_retry_that_was_not_copied_whole_cannot_be_told() {
    let mut retry = post("/pay", "", "{\"ord", "", 5);
    retry.request.is_whole = false;
    assert!(
        conclude([lost(1, 0), retry])
            .1
            .undetermined(DoubleWrite)
            .unwrap()
            .contains("not copied whole")
    );
}

#[test]
fn a_word_that_routes_are_not_known_to_use_is_shown_only_if_it_never_varies() {
    let path = |others: &[&str]| {
        let others = others.iter().map(|path| post(path, "", "", "", 9));
        let pair =
            [lose_response(post("/frobnicate", "", "", "", 0)), post("/frobnicate", "", "", "", 5)];
        conclude(pair.into_iter().chain(others)).0[0].path.clone().unwrap()
    };
    assert_eq!((path(&["/orders"]), path(&["/marta"])), ("/frobnicate".into(), "/{id}".into()));
}

#[test]
fn a_write_that_was_turned_away_is_lost_only_if_nobody_retries_or_hears_of_it() {
    let load_times: Vec<_> = (0..600).map(|order| ms(order * 10 + 2)).collect();
    let found = |turned_away: u64, more: &[Attempt], failures| {
        let attempt = |order| if order == turned_away { refused } else { ok }(order, order * 10);
        let all = (0..600).map(attempt).chain(more.iter().cloned()).collect();
        kinds(&detect(all, LoadTarget::Service, &load_times, failures).conclude().0)
    };
    assert_eq!(found(250, &[], 0), [(LostWrite, Sureness::Sure)]);
    assert_eq!(found(250, &[ok(700, 10), ok(701, 20)], 0), [(LostWrite, Sureness::Likely)]);
    assert_eq!(found(250, &[], 1), [], "the caller was told");
    assert_eq!(found(250, &[ok(250, 2_600)], 0), [], "it was retried");
    assert_eq!(found(250, &[ok(999, 2_600)], 0), [], "it was retried with another body");
    assert_eq!(found(550, &[], 0), [], "its retry may yet come");
}

#[test]
fn a_write_that_differs_only_in_its_id_is_lost_if_the_count_lacks_it() {
    let found = |first_refused: u64, is_retried: bool, failures| {
        let mut random = fastrand::Rng::with_seed(1);
        let mut write =
            |at| post("/pay", "", &format!(r#"{{"order":"{:032x}"}}"#, random.u128(..)), "", at);
        let mut all = Vec::new();
        for number in 0..80 {
            let is_refused = (first_refused..first_refused + 2).contains(&number);
            if is_refused {
                all.push(reject(write(number * 100)));
            }
            if !is_refused || is_retried {
                all.push(write(number * 100 + 5));
            }
        }
        let load_times = Vec::from_iter((0..80).map(|number| ms(number * 100 + 9)));
        kinds(&detect(all, LoadTarget::Service, &load_times, failures).conclude().0)
    };
    assert_eq!(found(15, false, 0), [(LostWrite, Sureness::Sure)]);
    assert_eq!(found(59, false, 0), [(LostWrite, Sureness::Sure)], "one had time for its retry");
    assert_eq!(found(70, false, 0), [], "their retries may yet come");
    assert_eq!(found(2, false, 0), [(LostWrite, Sureness::Likely)]);
    assert_eq!(found(15, false, 2), [], "the caller was told");
    assert_eq!(found(15, true, 0), [], "it was retried under a new id");
}

#[test]
fn a_storm_of_identical_requests_shows_under_a_light_load() {
    let starts = || (0..36).map(|number| number * 166);
    let attempts = starts().flat_map(|at| match at {
        ..3_000 => vec![ok(1, at)],
        _ => (0..9).map(|attempt| refused(1, at + attempt * 2)).collect(),
    });
    let load_times = Vec::from_iter(starts().map(|at| ms(at + 20)));
    let (findings, _) = detect(attempts.collect(), LoadTarget::Service, &load_times, 18).conclude();
    assert_eq!(kinds(&findings), [(RetryStorm, Sureness::Sure)]);
}

#[test]
fn each_lost_answer_counts_although_the_next_write_may_be_its_retry() {
    let write = |at| if (300..360).contains(&at) { lost(1, at) } else { ok(1, at) };
    assert_eq!(conclude((0..60).map(|number| write(number * 10))).1.lost_writes, 6);
}
