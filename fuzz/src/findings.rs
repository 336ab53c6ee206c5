//! Fuzzes the findings' readers with a request whose response is lost, followed by its exact
//! repeat.

use std::sync::Arc;
use std::time::{Duration, UNIX_EPOCH};

use brownout_findings::{Detector, DetectorConfig, LoadTarget, LoadTick, ProxyTick, TrafficTick};
use brownout_policy::Moment;
use brownout_policy::findings::{
    Attempt, AttemptHistory, Attempts, CapturedMessage, ClientOutcome, Connection,
    FaultInvolvement, FindingsSettings, Protocol, UpstreamProgress,
};

/// This byte separates the request from the response in the input.
const SEPARATOR: u8 = b'~';

pub(crate) fn check(input: &[u8]) -> bool {
    let connection = Connection::default();
    // The copies of the last four are lists of items, so a first byte has to say whose they are.
    let (protocol, input) = match input {
        [b'*', ..] => (Protocol::Redis(connection), input),
        [1, items @ ..] => (Protocol::Mysql(connection), items),
        [2, items @ ..] => (Protocol::Amqp(connection), items),
        [3, items @ ..] => (Protocol::Kafka(connection), items),
        [4, items @ ..] => (Protocol::Mongodb(connection), items),
        [_, 0, ..] => (Protocol::Postgres(connection), input),
        _ => (Protocol::Http, input),
    };
    let mut halves = input.splitn(2, |byte| *byte == SEPARATOR);
    let [request, answer] = [halves.next(), halves.next()]
        .map(|half| CapturedMessage { bytes: half.unwrap_or_default().into(), is_whole: true });
    let at = |millis| Moment::ZERO + Duration::from_millis(millis);
    let attempt = |began, client_outcome, fault_involvement| Attempt {
        protocol,
        captured_connection: 0,
        status: 0,
        history: AttemptHistory {
            began: at(began),
            ended: at(began + 1),
            upstream_progress: UpstreamProgress::Done,
            client_outcome,
            fault_involvement,
            ..AttemptHistory::default()
        },
        request: request.clone(),
        answer: answer.clone(),
    };
    let batch = vec![
        attempt(0, ClientOutcome::Failed, FaultInvolvement::Broken),
        attempt(5, ClientOutcome::Settled, FaultInvolvement::Untouched),
    ];
    let attempts = Attempts { batches: vec![Arc::new(batch)], ..Attempts::default() };
    let mut detector = Detector::new(DetectorConfig {
        findings_settings: FindingsSettings::default(),
        proxies: vec!["up".into()],
        load: LoadTarget::None,
        run_start: Moment::ZERO,
        wall_clock: UNIX_EPOCH,
        hash_key: [7; 16],
    });
    let proxies = vec![ProxyTick { attempts, was_faulted: true, skipped: 0 }];
    let tick = TrafficTick {
        added_proxies: Vec::new(),
        steps: Vec::new(),
        ended: at(100),
        proxies,
        load: LoadTick::default(),
    };
    detector.tick(&tick, &mut || {});
    detector.conclude().1.retried > 0
}
