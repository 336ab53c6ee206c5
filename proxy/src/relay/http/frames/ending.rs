//! Ends an unfaulted stream: closes its record, and lets go of it on both connections.

use brownout_policy::measure::Failure;
use h2::Reason;

use super::relay::FrameRelay;
use super::stream::{RelayedStream, ResponseProgress, UpstreamSide};
use crate::codec::http::error::ReadError;
use crate::codec::http::grpc;
use crate::codec::http::local_response::LocalResponse;
use crate::codec::http::message::Response;
use crate::codec::http2::fields::HeaderBlock;
use crate::engine::record::ExchangeOutcome;

use crate::relay::http::outcome::{Abort, Disconnect, StreamEnd};

impl FrameRelay {
    /// An upstream that has responded early may still want the request, so that passes to its end.
    #[inline]
    pub fn finish_if_done(&mut self, key: usize) {
        let stream = &self.streams[key];
        let is_upload_over =
            stream.is_request_whole || matches!(stream.upstream, UpstreamSide::Closed);
        if stream.record.is_some() || !is_upload_over {
            return;
        }
        let stream = self.streams.remove(key);
        if let UpstreamSide::Open { lease, id } = &stream.upstream {
            lease.sender().0.write().close(*id, Reason::NO_ERROR);
        }
        self.let_client_go(&stream, Reason::NO_ERROR);
    }

    /// The client's stream is gone.
    pub fn cancel(&mut self, key: usize, cause: Failure) {
        let mut stream = self.take(key);
        let has_upstream_got_request = matches!(stream.upstream, UpstreamSide::Open { .. })
            && stream.is_request_whole
            && stream.held_request_bytes == 0;
        if let Some(record) = &mut stream.record
            && has_upstream_got_request
            && !record.has_response()
        {
            record.note_request_delivered();
        }
        stream.end_record(ExchangeOutcome::Failed(cause), self.now);
        close_upstream(&mut stream);
        self.let_client_go(&stream, Reason::CANCEL);
    }

    pub fn handle_upstream_failure(&mut self, key: usize, error: ReadError) {
        let stream = &mut self.streams[key];
        close_upstream(stream);
        let abort = match (stream.response, Abort::mirroring_reset(&error)) {
            // The response is still valid, and only the rest of the request is unwanted.
            (ResponseProgress::Whole, _) => return self.credit_request(key),
            (ResponseProgress::Body, _) => {
                Abort::Disconnect(Disconnect::mirroring(&error), Failure::Cut)
            }
            (ResponseProgress::NoHead, Some(reset)) => reset,
            (ResponseProgress::NoHead, None) => {
                Abort::bad_gateway(&self.proxy, stream.is_grpc, &error, Failure::Cut)
            }
        };
        if let Some(record) = stream.record.as_mut().filter(|_| error.is_routine_refusal()) {
            record.discard();
        }
        self.abort(key, abort);
    }

    /// Ends a stream that has no upstream, and so will not get a whole response from it.
    pub fn abort(&mut self, key: usize, abort: Abort) {
        let (mut stream, cause) = (self.take(key), abort.cause());
        let how = match abort {
            Abort::Respond(response, _) => {
                if let Some(record) = &mut stream.record {
                    let outcome = record.note_local_response(response.result(), cause);
                    stream.end_record(outcome, self.now);
                }
                return self.respond(&stream, *response);
            }
            Abort::Disconnect(how, _) => how,
            Abort::PassAsBytes => Disconnect::Reset,
        };
        stream.end_record(ExchangeOutcome::Failed(cause), self.now);
        match how.for_stream(stream.is_grpc, cause) {
            StreamEnd::Reset(reason) => self.let_client_go(&stream, reason),
            StreamEnd::GrpcStatus(code, message) if stream.response == ResponseProgress::NoHead => {
                self.respond(&stream, LocalResponse::grpc(code, message));
            }
            StreamEnd::GrpcStatus(code, message) => {
                let trailers = HeaderBlock::from_trailers(&grpc::status_fields(code, message));
                self.client.write().send_headers(stream.client_id, &trailers, true);
                self.let_client_go(&stream, Reason::NO_ERROR);
            }
        }
    }

    /// The responses that explain a failure have no trailers.
    fn respond(&self, stream: &RelayedStream, response: LocalResponse) {
        if let (Response::Fields { head, has_body }, body, _) = response.into_parts(stream.is_head)
        {
            let mut client = self.client.write();
            client.send_headers(stream.client_id, &HeaderBlock::from_response(&head), !has_body);
            client.send_data(stream.client_id, &body, true);
        }
        self.let_client_go(stream, Reason::NO_ERROR);
    }

    fn take(&mut self, key: usize) -> RelayedStream {
        let stream = self.streams.remove(key);
        if let UpstreamSide::Waiting(_) = stream.upstream {
            self.waiting.iter_mut().for_each(|queue| queue.keys.retain(|waiting| *waiting != key));
        }
        stream
    }

    /// The client still gets what is queued. If its stream is open after that, it is reset.
    #[inline]
    fn let_client_go(&self, stream: &RelayedStream, reason: Reason) {
        let mut client = self.client.write();
        client.close(stream.client_id, reason);
        client.release(stream.client_id, stream.held_request_bytes);
    }
}

fn close_upstream(stream: &mut RelayedStream) {
    if let UpstreamSide::Open { lease, id } =
        std::mem::replace(&mut stream.upstream, UpstreamSide::Closed)
    {
        let mut upstream = lease.sender().0.write();
        upstream.reset(id, Reason::CANCEL);
        upstream.release(id, std::mem::take(&mut stream.held_response_bytes));
    }
}
