//! Turns an HTTP request and its response into a call.

mod effect;
mod intent;
mod message;
mod request;
mod response;

use brownout_policy::findings::Attempt;
use message::{HttpMessage, split_first_line, split_target};
use response::RequestSummary;

use super::context::ReadContext;
use super::format::headers::MAX_HEADERS;
use super::protocol::{RoutedCall, UnreadableAttempt};
use super::route::Route;
use crate::call::{Call, RepeatEffect};

pub(super) fn read(
    attempt: &Attempt,
    context: &ReadContext,
    emit: &mut dyn FnMut(RoutedCall<'_>),
) -> Result<(), UnreadableAttempt> {
    let (line, rest) = split_first_line(&attempt.request.bytes).ok_or(UnreadableAttempt)?;
    let mut words = line.split(' ');
    let (method, target) = words.next().zip(words.next()).ok_or(UnreadableAttempt)?;
    let target @ (path, _) = split_target(target);
    let mut header_slots = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let request = HttpMessage::parse(rest, &mut header_slots).ok_or(UnreadableAttempt)?;
    let mut intent = effect::infer_intent(&request, method, target);
    if let Some(name) = &intent.procedure
        && context.findings_settings.is_safe_procedure(path, name)
    {
        intent.effect = RepeatEffect::Read;
    }

    let mut call = Call {
        history: attempt.history,
        effect: intent.effect,
        is_http: true,
        request: request::fingerprint(
            &request,
            target,
            context.fingerprint_builder(attempt.history.began),
            context,
        ),
        is_partial: !attempt.request.is_whole,
        ..Call::default()
    };
    if call.effect != RepeatEffect::Read || intent.is_guessed_from_path {
        let request_summary =
            RequestSummary { path, intent: &intent, document: request.document.as_ref() };
        let builder = context.fingerprint_builder(attempt.history.ended);
        response::read(&attempt.answer.bytes, &request_summary, builder, &mut call);
    }
    let route = Route { method, path: Some(path), is_grpc: request.is_grpc() };
    // A gRPC method already has an endpoint of its own.
    let procedure = intent.procedure.filter(|_| !route.is_grpc).map(|name| context.key.hash(name));
    emit(RoutedCall { route, procedure, target: None, call });
    Ok(())
}
