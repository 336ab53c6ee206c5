//! Recognising an HTTP request for the findings, by its method, target and body, and naming it for the access log.

use std::future::poll_fn;
use std::time::Duration;

use brownout_policy::fault::RequestView;
use brownout_policy::findings::{Nature, template};
use brownout_policy::measure::Failure;

use super::caller::Upload;
use super::ending::Stop;
use super::exchange::Exchange;
use crate::io::{now, until};
use crate::journal::Entry;

/// Many clients send a body a moment after its head. A fault that refuses the request waits this
/// long for it, since a retry could not be recognised otherwise.
const BODY_PATIENCE: Duration = Duration::from_millis(20);
/// Every gRPC call is a POST, so the verb that its method's name starts with has to tell.
const GRPC_READS: [&str; 20] = [
    "Get",
    "BatchGet",
    "List",
    "Read",
    "Fetch",
    "Find",
    "Search",
    "Query",
    "Lookup",
    "Describe",
    "Count",
    "Check",
    "Watch",
    "Stream",
    "Subscribe",
    "Ping",
    "Validate",
    "Is",
    "Has",
    "Server",
];
const GRPC_IDEMPOTENT: [&str; 5] = ["Put", "Set", "Upsert", "Delete", "Remove"];

impl Exchange<'_> {
    #[inline]
    pub fn sight(&mut self) {
        self.record.describe(|| {
            let mut path = String::new();
            template(self.request.path(), self.asked.is_grpc, &[], &mut path);
            Entry {
                method: Some(self.request.method().into()),
                path: Some(path),
                is_faulted: self.faults.is_some(),
                ..Entry::default()
            }
        });
        let notebook = &mut self.proxy.meters.borrow_mut().notebook;
        let Some(mut digest) = notebook.digest() else { return };
        let (method, path, is_grpc) =
            (self.request.method(), self.request.path(), self.asked.is_grpc);
        let nature = if is_grpc { grpc_nature(path) } else { http_nature(method) };
        let Some(mut attempt) = notebook.sight(method, Some((path, is_grpc)), nature) else {
            return;
        };
        if attempt.nature == Nature::Write {
            let keys = notebook.idempotency_headers().iter();
            let key = keys.filter_map(|name| self.request.header(name)).find(|key| !key.is_empty());
            attempt.key = key.map(|key| digest.of(key, &[]));
        }
        digest.add_field(method.as_bytes());
        digest.add_field(self.request.target());
        // The same request from two users, or to two sites, is two operations.
        for field in [
            self.request.host(),
            self.request.header("authorization"),
            self.request.header("cookie"),
        ] {
            digest.add_field(field.unwrap_or_default());
        }
        if self.request.has_body() {
            self.caller.pump.digest = Some(Box::new(digest));
        } else {
            attempt.operation = Some(digest.finish());
        }
        self.record.attempt = Some(attempt);
    }

    /// Finishes the hash, if the whole body has been seen.
    #[inline]
    pub fn recognise(&mut self) {
        if let (Some(digest), Some(attempt)) =
            (self.caller.pump.digest.take(), &mut self.record.attempt)
        {
            attempt.operation = self.caller.pump.is_written().then(|| digest.finish());
        }
    }

    /// The exchange ends without the upstream's answer.
    pub async fn note_stop(&mut self, stop: &Stop) {
        let (Stop::Own(_, cause) | Stop::Cut(cause, _)) = stop;
        if let (Stop::Own(answer, Failure::Fault), Some(attempt)) = (stop, &mut self.record.attempt)
        {
            attempt.retry_after_ms = answer.retry_after_ms();
        }
        let (caller, was_forwarded) = (&mut *self.caller, self.upstream.is_some());
        if was_forwarded && caller.upload == Upload::Sent && !self.record.is_judged() {
            self.record.delivered();
        }
        if was_forwarded || caller.upload != Upload::Sending || self.asked.awaits_continue {
            return;
        }
        let may_wait = *cause == Failure::Fault && self.proxy.interruption().is_none();
        let allowance = self.faults.as_ref().filter(|_| may_wait).map(|faults| faults.time_left());
        let skip = poll_fn(|cx| match caller.pump.digest {
            Some(_) => caller.pump.poll_skip(cx, &mut caller.leg).map(drop),
            None => ().into(),
        });
        until(now() + BODY_PATIENCE.min(allowance.unwrap_or_default()), skip).await;
    }
}

#[inline]
fn http_nature(method: &str) -> Nature {
    match method {
        "POST" | "PATCH" => Nature::Write,
        "PUT" | "DELETE" => Nature::Idempotent,
        _ => Nature::Read,
    }
}

fn grpc_nature(path: &str) -> Nature {
    let name = path.rsplit('/').next().unwrap_or_default().as_bytes();
    let starts_with = |verb: &&str| {
        name.split_at_checked(verb.len()).is_some_and(|(start, rest)| {
            start.eq_ignore_ascii_case(verb.as_bytes())
                && !rest.first().is_some_and(u8::is_ascii_lowercase)
        })
    };
    if GRPC_READS.iter().any(starts_with) {
        Nature::Read
    } else if GRPC_IDEMPOTENT.iter().any(starts_with) {
        Nature::Idempotent
    } else {
        Nature::Write
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grpc_verb_is_a_whole_word() {
        let natures = ["GetOrder", "get_order", "Check", "Checkout", "SetName", "Settle", "Issue"]
            .map(|name| grpc_nature(&format!("/shop.Orders/{name}")));
        use Nature::*;
        assert_eq!(natures, [Read, Read, Read, Write, Idempotent, Write, Write]);
    }
}
