//! An HTTP exchange as a call.

mod answer;
mod effect;
mod message;
mod request;

use answer::Question;
use brownout_policy::findings::Attempt;
pub(super) use message::{Headers, MAX_HEADERS};
use message::{Message, split_first_line, split_target};

use super::{Context, Route, Sighting, Unreadable};
use crate::call::{Call, Effect};

pub(super) fn read(
    attempt: &Attempt,
    context: &Context,
    emit: &mut dyn FnMut(Sighting<'_>),
) -> Result<(), Unreadable> {
    let (line, rest) = split_first_line(&attempt.request.bytes).ok_or(Unreadable)?;
    let mut words = line.split(' ');
    let (method, target) = words.next().zip(words.next()).ok_or(Unreadable)?;
    let target @ (path, _) = split_target(target);
    let mut room = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let request = Message::parse(rest, &mut room).ok_or(Unreadable)?;
    let mut intent = effect::intent(&request, method, target);
    if intent
        .procedure
        .as_ref()
        .is_some_and(|name| context.findings_settings.is_safe_procedure(path, name))
    {
        intent.effect = Effect::Read;
    }

    let mut call = Call {
        course: attempt.course,
        effect: intent.effect,
        is_to_service: true,
        request: request::sketch(&request, target, context.sketcher(attempt.course.began), context),
        is_partial: !attempt.request.is_whole,
        ..Call::default()
    };
    if call.effect != Effect::Read || intent.is_guessed_from_path {
        let question = Question { path, intent: &intent, document: request.document.as_ref() };
        let sketcher = context.sketcher(attempt.course.ended);
        answer::read(&attempt.answer.bytes, &question, sketcher, &mut call);
    }
    let route = Route { method, path: Some(path), is_grpc: request.is_grpc() };
    // A gRPC method has an endpoint of its own.
    let procedure = intent.procedure.filter(|_| !route.is_grpc).map(|name| context.key.hash(name));
    emit(Sighting { route, procedure, call });
    Ok(())
}
