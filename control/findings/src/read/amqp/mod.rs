//! Turns AMQP methods into calls: publishes, deliveries and acknowledgements.
//!
//! A request's copy has `Command`, the channel as `Owner`, and the exchange or the queue as `Target`.
//! A publish adds its routing key as `Text`, `Flags`, and its frames as `Content`. An acknowledgement
//! adds its delivery tag as `Position`, and `Flags`. The response of a delivery or of a `basic.get` has
//! `Position`, `Flags` and `Content`.

mod message;

use brownout_policy::findings::{Attempt, Connection, Item, ItemTag, item_flags};
use message::add_message;

use super::context::ReadContext;
use super::protocol::{ConnectionReader, RoutedCall, UnreadableAttempt, shown_target};
use super::transactions::Transactions;
use crate::call::{Acknowledgement, BrokerEvent, Call, Delivery, RepeatEffect};
use crate::fingerprint::{FieldPath, FieldRole, FieldValue, MessagePart, mix_hashes};

#[derive(Default)]
pub(super) struct AmqpReader {
    transactions: Transactions,
}

/// One method, and whose it is.
struct Method<'a> {
    attempt: &'a Attempt,
    /// A hash that no other channel of the process has.
    channel: u64,
    /// A hash of the virtual host, and of the queue or the exchange.
    source: u64,
    context: &'a ReadContext,
}

impl ConnectionReader for AmqpReader {
    fn read(
        &mut self,
        attempt: &Attempt,
        connection: Connection,
        context: &ReadContext,
        emit: &mut dyn FnMut(RoutedCall<'_>),
    ) -> Result<(), UnreadableAttempt> {
        let request = &attempt.request.bytes;
        let (name, owner) = Item::first(request, ItemTag::Command)
            .zip(Item::first(request, ItemTag::Owner))
            .ok_or(UnreadableAttempt)?;
        let name = str::from_utf8(name.bytes).map_err(|_| UnreadableAttempt)?;
        let mut targets =
            Item::all(request).filter(|item| matches!(item.tag, ItemTag::Target | ItemTag::Text));
        // The default exchange has no name, and routes to the queue that the key names.
        let target = targets.find(|item| !item.bytes.is_empty()).map_or(&[][..], |item| item.bytes);
        let channel = mix_hashes(connection.id, owner.number().cast_unsigned());
        let source = mix_hashes(connection.login, context.key.hash(target));
        let method = Method { attempt, channel, source, context };
        let mut target = shown_target(target);
        let call = match name {
            "basic.publish" => {
                let mut call = method.publish();
                if number(request, ItemTag::Flags) & item_flags::IS_TRANSACTED != 0 {
                    self.transactions.begin_if_needed(channel);
                    self.transactions.add(channel, source, target, &mut call);
                }
                call
            }
            "basic.deliver" | "basic.get" => method.delivery(),
            "basic.ack" | "basic.nack" | "basic.reject" => {
                method.acknowledgement(name == "basic.ack")
            }
            "tx.commit" => {
                self.transactions.begin_if_needed(channel);
                let call;
                (call, target) = self.transactions.commit(channel, attempt.history, context);
                call
            }
            "tx.rollback" | "channel.close" => {
                self.transactions.end(channel);
                return Ok(());
            }
            _ => return Ok(()),
        };
        emit(RoutedCall { target, ..RoutedCall::of_command(name, call) });
        Ok(())
    }
}

impl Method<'_> {
    fn publish(&self) -> Call {
        let (request, history) = (&self.attempt.request.bytes, self.attempt.history);
        let (mut builder, root) =
            (self.context.fingerprint_builder(history.began), FieldPath::root(MessagePart::Body));
        let routing_key = Item::first(request, ItemTag::Text).map_or(&[][..], |item| item.bytes);
        let destination = mix_hashes(self.source, self.context.key.hash(routing_key));
        builder.add_as(
            root.child("destination "),
            FieldValue::Integer(destination.cast_signed()),
            FieldRole::Plain,
        );
        let is_whole = add_message(&mut builder, &content(request));
        Call {
            history,
            effect: RepeatEffect::Additive,
            request: builder.finish(),
            is_partial: !is_whole,
            ..Call::default()
        }
    }

    fn delivery(&self) -> Call {
        let (response, history) = (&self.attempt.answer.bytes, self.attempt.history);
        let flags = number(response, ItemTag::Flags);
        let mut builder = self.context.fingerprint_builder(history.began);
        add_message(&mut builder, &content(response));
        let request = builder.finish();
        let delivery = Delivery {
            source: self.source,
            message: mix_hashes(self.source, request.digest(|_| true)),
            stream: self.channel,
            position: number(response, ItemTag::Position),
            is_marked_redelivered: Some(flags & item_flags::IS_REDELIVERED != 0),
        };
        // A message that needs no acknowledgement is never delivered again.
        let broker_event =
            (flags & item_flags::NEEDS_ACK != 0).then(|| Box::new(BrokerEvent::Delivery(delivery)));
        Call { history, request, broker_event, ..Call::default() }
    }

    fn acknowledgement(&self, is_positive: bool) -> Call {
        let request = &self.attempt.request.bytes;
        let tag = number(request, ItemTag::Position);
        let positions =
            match (number(request, ItemTag::Flags) & item_flags::IS_CUMULATIVE != 0, tag) {
                (true, 0) => 0..=i64::MAX,
                (true, _) => 0..=tag,
                (false, _) => tag..=tag,
            };
        Call::of_acknowledgement(
            self.attempt.history,
            Acknowledgement { stream: self.channel, positions, group: None, is_positive },
        )
    }
}

fn number(copy: &[u8], tag: ItemTag) -> i64 {
    Item::first(copy, tag).map_or(0, Item::number)
}

fn content(copy: &[u8]) -> Vec<u8> {
    Item::all(copy)
        .filter(|item| item.tag == ItemTag::Content)
        .flat_map(|item| item.bytes)
        .copied()
        .collect()
}
