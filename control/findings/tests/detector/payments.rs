//! Builds attempts to pay for an order, with each of the ends that a fault can give them.

use brownout_policy::findings::{Attempt, Protocol, UpstreamProgress};

use crate::traffic::{attempt, lose_response};

pub fn post(path: &str, headers: &str, body: &str, response: &str, at: u64) -> Attempt {
    let request = format!("POST {path} HTTP/1.1\r\n{headers}\r\n{body}");
    attempt(Protocol::Http, request, format!("HTTP/1.1 200 OK\r\n\r\n{response}"), at)
}

pub fn keyed(key: u64, order: u64, response: &str, at: u64) -> Attempt {
    post(
        "/pay",
        &format!("Idempotency-Key: {key}\r\n"),
        &format!(r#"{{"order":{order}}}"#),
        response,
        at,
    )
}

pub fn ok(order: u64, at: u64) -> Attempt {
    post("/pay", "", &format!(r#"{{"order":{order}}}"#), "", at)
}

pub fn lost(order: u64, at: u64) -> Attempt {
    lose_response(ok(order, at))
}

pub fn with_progress(upstream_progress: UpstreamProgress, mut attempt: Attempt) -> Attempt {
    attempt.history.upstream_progress = upstream_progress;
    attempt
}

pub fn reject(attempt: Attempt) -> Attempt {
    with_progress(UpstreamProgress::Nothing, lose_response(attempt))
}

pub fn refused(order: u64, at: u64) -> Attempt {
    reject(ok(order, at))
}

pub fn told_to_wait(mut attempt: Attempt) -> Attempt {
    attempt.history.retry_after_ms = 1_000;
    attempt
}
