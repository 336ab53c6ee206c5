//! Which live faults apply to a command.
//!
//! A broker's messages have no response in the usual sense. The response to a delivery is its
//! acknowledgement, so the faults that lose or repeat an outcome are drawn for that.

use brownout_policy::fault::{Direction, Fault, Peers, RequestView};

use crate::codec::command::{Command, CommandFlow};
use crate::codec::framed::Codec;
use crate::engine::behavior::{Behavior, CutPoint};

/// The command that a codec has just decoded, as faults match it.
pub(super) struct CommandView<'a, C> {
    command: &'a Command,
    frame: &'a [u8],
    codec: &'a C,
    /// One more name that `match.command` accepts for it.
    delivery_name: Option<&'static str>,
}

impl<'a, C: Codec> CommandView<'a, C> {
    #[inline]
    pub fn new(command: &'a Command, frame: &'a [u8], codec: &'a C) -> Self {
        Self { command, frame, codec, delivery_name: None }
    }

    #[inline]
    pub fn is_matched_by(&self, fault: &Fault, peers: &Peers<'_>) -> bool {
        let command = self.command;
        let as_acknowledgement = Self { delivery_name: command.acknowledges, ..*self };
        // A message that goes only one way is slowed by a fault of either direction that names it.
        let is_named = !fault.matcher.commands().is_empty();
        let has_effect = match (Behavior::of(&fault.effect), command.flow) {
            (behavior, _) if !behavior.acts_on_traffic(false) => false,
            (Behavior::Repeat, _) => {
                return command.can_redeliver && fault.matcher.matches(&as_acknowledgement, peers);
            }
            (Behavior::Cut(CutPoint::Before(Direction::Response)), CommandFlow::OneWay) => {
                return command.acknowledges.is_some()
                    && fault.matcher.matches(&as_acknowledgement, peers);
            }
            (Behavior::Respond(..), _) => command.can_fail,
            (_, CommandFlow::Request) => true,
            (Behavior::Cut(CutPoint::Before(direction)), _) => direction == Direction::Request,
            (Behavior::Cut(_), flow) => flow == CommandFlow::Delivery,
            (_, CommandFlow::OneWay) => {
                is_named || fault.effect.slows() == Some(Direction::Request)
            }
            (_, CommandFlow::Delivery) => {
                is_named || fault.effect.slows() == Some(Direction::Response)
            }
        };
        has_effect && fault.matcher.matches(self, peers)
    }
}

impl<C: Codec> RequestView for CommandView<'_, C> {
    #[inline]
    fn method(&self) -> &str {
        self.command.name.as_str()
    }

    fn path(&self) -> &str {
        ""
    }

    #[inline]
    fn is_command(&self, name: &str) -> bool {
        self.command.has_name(name) || self.delivery_name == Some(name)
    }

    fn has_target(&self, target: &str) -> bool {
        self.codec.has_target(self.frame, target)
    }
}
