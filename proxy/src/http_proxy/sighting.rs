//! Copying an HTTP exchange for the findings, and naming it for the access log.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use brownout_policy::fault::RequestView;
use brownout_policy::findings::{Protocol, grpc_template, template};
use brownout_policy::measure::Failure;
use http::{HeaderMap, Method};

use super::caller::Upload;
use super::ending::Stop;
use super::exchange::Exchange;
use crate::access_log::Entry;
use crate::capture::Capture;
use crate::io::{now, until};
use crate::message::{Answer, Request};
use crate::notebook::Need;

/// Many clients send a body a moment after its head. A fault that refuses the request waits this
/// long for it, since a retry could not be recognised otherwise.
const BODY_PATIENCE: Duration = Duration::from_millis(20);
/// Room for a body of 1 MiB and its head. The rest of a larger one is left to splice.
const REQUEST_COPY_BYTES: usize = (1 << 20) + (64 << 10);
const ANSWER_COPY_BYTES: usize = 64 << 10;
/// Most heads and bodies fit in this much.
const USUAL_BYTES: usize = 512;

impl Exchange<'_> {
    #[inline]
    pub fn sight(&mut self) {
        self.record.describe(|| {
            let path = self.request.path();
            let grpc = grpc_template(path).filter(|_| self.asked.is_grpc);
            Entry {
                method: Some(self.request.method().into()),
                path: Some(grpc.map_or_else(|| template(path), String::from)),
                is_faulted: self.faults.is_some(),
                ..Entry::default()
            }
        });
        let need = Need::of(self.faults.is_some(), false);
        self.record.note = self.proxy.meters.borrow_mut().notebook.begin(Protocol::Http, need);
        let Some(note) = &mut self.record.note else { return };
        // The answer to a read shows nothing about repeated work, so it is not copied.
        if !self.request.is(&Method::GET) && !self.asked.is_head {
            note.answer = Capture::new(ANSWER_COPY_BYTES);
        }
        let mut capture = Capture::new(REQUEST_COPY_BYTES);
        capture.reserve(USUAL_BYTES);
        copy_request_head(&self.request, &mut capture);
        if self.request.has_body() {
            self.caller.pump.capture = Some(Box::new(capture));
        } else {
            note.request = capture;
        }
    }

    #[inline]
    pub fn sight_answer(&mut self, answer: &Answer) {
        let Some(note) = &mut self.record.note else { return };
        let mut capture = std::mem::take(&mut note.answer);
        if !capture.has_room() {
            return;
        }
        capture.reserve(USUAL_BYTES);
        match answer {
            Answer::H1(head) => capture.add(head.bytes()),
            Answer::Fields { head, .. } => {
                add_all(&mut capture, &["HTTP/2 ", head.status.as_str(), "\r\n"]);
                copy_fields(&head.headers, &mut capture);
            }
        }
        if answer.has_body() {
            self.download.capture = Some(Box::new(capture));
        } else {
            note.answer = capture;
        }
    }

    /// Takes the copies of both bodies from their pumps.
    #[inline]
    pub fn collect_copies(&mut self) {
        let Some(note) = &mut self.record.note else { return };
        for (pump, copy) in
            [(&mut self.caller.pump, &mut note.request), (&mut self.download, &mut note.answer)]
        {
            if let Some(capture) = pump.capture.take() {
                *copy = *capture;
                copy.end(pump.is_written());
            }
        }
    }

    /// The exchange ends without the upstream's answer.
    pub async fn note_stop(&mut self, stop: &Stop) {
        let (Stop::Own(_, cause) | Stop::Cut(cause, _)) = stop;
        if let (Stop::Own(answer, Failure::Fault), Some(note)) = (stop, &mut self.record.note) {
            note.course.retry_after_ms = answer.retry_after_ms();
        }
        self.copy_rest_of_answer().await;
        let (caller, was_forwarded) = (&mut *self.caller, self.upstream.is_some());
        if was_forwarded && caller.upload == Upload::Sent && !self.record.is_judged() {
            self.record.delivered();
        }
        if was_forwarded || caller.upload != Upload::Sending || self.asked.awaits_continue {
            return;
        }
        let may_wait = *cause == Failure::Fault && self.proxy.interruption().is_none();
        let allowance = self.faults.as_ref().filter(|_| may_wait).map(|faults| faults.time_left());
        let skip = poll_fn(|cx| match &caller.pump.capture {
            Some(capture) if capture.takes_more() => {
                caller.pump.poll_skip(cx, &mut caller.leg).map(drop)
            }
            _ => ().into(),
        });
        until(now() + BODY_PATIENCE.min(allowance.unwrap_or_default()), skip).await;
    }

    /// An answer that was held or cut short is compared with its retry's, so what has already
    /// arrived of it is copied. Nothing is waited for.
    async fn copy_rest_of_answer(&mut self) {
        let (Some(upstream), true) = (&mut self.upstream, self.faults.is_some()) else { return };
        if self.download.capture.as_ref().is_some_and(|capture| capture.takes_more()) {
            let _ = poll_fn(|cx| Poll::Ready(self.download.poll_skip(cx, upstream))).await;
        }
    }
}

#[inline]
fn copy_request_head(request: &Request, capture: &mut Capture) {
    match request {
        Request::H1(head) => capture.add(head.bytes()),
        Request::H2 { head, .. } => {
            let target = head.uri.path_and_query().map_or("/", |target| target.as_str());
            add_all(capture, &[head.method.as_str(), " ", target, " HTTP/2\r\n"]);
            if let Some(authority) = head.uri.authority() {
                add_all(capture, &["host: ", authority.as_str(), "\r\n"]);
            }
            copy_fields(&head.headers, capture);
        }
    }
}

fn copy_fields(fields: &HeaderMap, capture: &mut Capture) {
    for (name, value) in fields {
        add_all(capture, &[name.as_str(), ": "]);
        capture.add(value.as_bytes());
        capture.add(b"\r\n");
    }
    capture.add(b"\r\n");
}

fn add_all(capture: &mut Capture, pieces: &[&str]) {
    pieces.iter().for_each(|piece| capture.add(piece.as_bytes()));
}
