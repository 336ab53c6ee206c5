//! The faults that act before a command runs, and what the upstream and the client get in its place.

use brownout_policy::Moment;
use brownout_policy::fault::Direction;

use super::pending::{CommandFaults, PendingRequest, ResponsePlan};
use super::{ClientState, PendingCut, Session};
use crate::codec::framed::{Codec, Rejection};
use crate::engine::action::{Cut, InjectedResponse};
use crate::engine::behavior::{Behavior, CutPoint};
use crate::engine::exchange_faults::ExchangeFaults;
use crate::engine::fault::ShardFault;
use crate::engine::hold_queue::Slowdown;

impl<C: Codec> Session<'_, C> {
    /// Decides whether the arriving command goes upstream, and how it and its response are slowed.
    pub(super) fn apply_faults(
        &mut self,
        mut drawn: Box<ExchangeFaults>,
        request: &mut PendingRequest<C::Expected>,
    ) {
        self.codec.isolate_response(&request.expected);
        let request_slowdown = if request.is_one_way {
            drawn.take_whole_slowdown()
        } else {
            drawn.take_slowdown(Direction::Request)
        };
        let response_slowdown = drawn.take_slowdown(Direction::Response);
        let stops_command = |fault: &&ShardFault| match fault.behavior() {
            Behavior::Respond(Direction::Request, _) | Behavior::Repeat => true,
            // An acknowledgement is itself the answer that is to be lost.
            Behavior::Cut(CutPoint::Before(direction)) => {
                direction == Direction::Request || request.is_one_way
            }
            _ => false,
        };
        let plan = match drawn.breaking_fault().filter(stops_command).cloned() {
            Some(fault) => {
                drawn.record_breaking_hit();
                self.arriving_command = None;
                self.arriving_rejection = Some(Box::new((fault, request_slowdown)));
                // The plan is completed once the whole command has arrived.
                ResponsePlan::Respond { error: Vec::new(), is_success: false }
            }
            None => {
                self.arriving_command = Some(request_slowdown);
                ResponsePlan::Forward
            }
        };
        request.faults = Some(CommandFaults::new(drawn, response_slowdown, plan));
    }

    /// Whether the arriving command ends the connection, so that the rest of it need not be read.
    pub(super) fn is_arriving_command_cut(&self) -> bool {
        let is_cut = |fault: &ShardFault| matches!(fault.behavior(), Behavior::Cut(_));
        self.arriving_rejection.as_ref().is_some_and(|rejection| is_cut(&rejection.0))
    }

    /// Plans the response to the command that has just arrived, and queues what goes in its place.
    pub(super) fn reject_arrived_command(
        &mut self,
        fault: &ShardFault,
        slowdown: Slowdown,
        now: Moment,
    ) {
        let is_alone = self.pending.len() == 1;
        let Some(request) = self.pending.by_number(self.arriving_number) else { return };
        let (plan, substitute) = match fault.behavior() {
            Behavior::Respond(_, InjectedResponse::Error(error)) => {
                let is_accepted = |code: &String| self.meters.is_accepted_error(code.as_bytes());
                let rejection = self.codec.reject(&mut request.expected, error, is_alone);
                plan_rejection(rejection, error.code.as_ref().is_some_and(is_accepted))
            }
            Behavior::Repeat => {
                if let Some(attempt) =
                    request.record.as_mut().and_then(|record| record.attempt.as_mut())
                {
                    attempt.history.provokes_redelivery = true;
                }
                let Rejection { error, substitute, .. } =
                    self.codec.redeliver(&mut request.expected);
                (ResponsePlan::Respond { error, is_success: true }, substitute)
            }
            _ => (ResponsePlan::Disconnect { error: Vec::new() }, None),
        };
        let mut substitute = substitute.unwrap_or_default();
        if matches!(plan, ResponsePlan::Disconnect { .. }) {
            let is_cut = matches!(fault.behavior(), Behavior::Cut(_));
            self.pending_cut.get_or_insert(PendingCut {
                fault: fault.clone(),
                deadline: now + self.faults.max_latency(),
                drops_responses: false,
                cut: if is_cut { Cut::ResetClient } else { Cut::CloseBoth },
            });
            self.client = ClientState::Ignored;
            if !is_alone {
                substitute = C::FLUSH_REQUEST.into();
            }
        }
        request.is_one_way = false;
        if let Some(faults) = &mut request.faults {
            faults.plan = plan;
        }
        self.may_respond_locally |= request.is_answered_locally();
        self.held_requests.push(&substitute, now, slowdown);
    }
}

/// Returns the plan, and the bytes that go upstream in the command's place.
fn plan_rejection(rejection: Rejection, is_success: bool) -> (ResponsePlan, Option<Vec<u8>>) {
    let Rejection { error, substitute, is_fatal } = rejection;
    match substitute {
        _ if is_fatal => (ResponsePlan::Disconnect { error }, None),
        Some(_) => (ResponsePlan::Replace { error, is_success }, substitute),
        None => (ResponsePlan::Respond { error, is_success }, None),
    }
}
