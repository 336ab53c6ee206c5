//! Turns MongoDB commands into calls. `commitTransaction` stands for all the writes of its transaction.
//!
//! A request's copy has the message's sections as `Content`, then `Command`, the collection as
//! `Target`, and the encoded fields of its session as `Owner`. A reply's copy has its sections as `Content`.

mod effect;
mod fields;
mod wire;

use brownout_policy::findings::{
    Attempt, AttemptHistory, Connection, Item, ItemTag, UpstreamProgress,
};
use bson::oid::ObjectId;
use bson::{RawBsonRef, RawDocument};
use effect::{count, effect_of};
use fields::add_value;
use wire::{Message, STATEMENT_ARRAYS, document_of};

use super::context::ReadContext;
use super::protocol::{ConnectionReader, RoutedCall, UnreadableAttempt, shown_target};
use super::recent::RecentIds;
use super::transactions::Transactions;
use crate::call::{Call, RepeatEffect};
use crate::fingerprint::{
    FieldPath, FieldRole, FieldValue, Fingerprint, FingerprintBuilder, MessagePart, NameHint,
    mix_hashes,
};

/// The commands that read or change the application's data.
#[rustfmt::skip]
const COMMANDS_ON_DATA: [&str; 10] = [
    "aggregate", "bulkWrite", "commitTransaction", "count", "delete", "distinct", "find", "findAndModify", "insert", "update",
];
/// These say how a command is to be run, and not what it does.
#[rustfmt::skip]
const OPTIONS: [&str; 12] = [
    "$clusterTime", "$readPreference", "apiVersion", "autocommit", "comment", "lsid", "maxTimeMS", "readConcern",
    "recoveryToken", "startTransaction", "txnNumber", "writeConcern",
];
/// An ObjectId starts with the time at which it was made. One from this many seconds ago may be the attempt's own.
const MAX_ID_AGE_SECONDS: f64 = 300.0;

#[derive(Default)]
pub(super) struct MongodbReader {
    transactions: Transactions,
    /// The retryable writes that a server has had.
    sent_writes: RecentIds,
    /// The ids that were made for documents in transactions, each hashed with its transaction.
    generated_ids: RecentIds,
}

/// The session of a retryable write or of a transaction.
#[derive(Clone, Copy)]
struct Session {
    id: u64,
    transaction_number: i64,
    is_in_transaction: bool,
}

impl ConnectionReader for MongodbReader {
    fn read(
        &mut self,
        attempt: &Attempt,
        _: Connection,
        context: &ReadContext,
        emit: &mut dyn FnMut(RoutedCall<'_>),
    ) -> Result<(), UnreadableAttempt> {
        let request = |tag| Item::first(&attempt.request.bytes, tag).map(|item| item.bytes);
        let sent_name = request(ItemTag::Command).ok_or(UnreadableAttempt)?;
        let session = request(ItemTag::Owner).and_then(|fields| Session::parse(fields, context));
        let Some(name) = COMMANDS_ON_DATA
            .into_iter()
            .find(|name| name.as_bytes().eq_ignore_ascii_case(sent_name))
        else {
            if let (b"abortTransaction", Some(session)) = (sent_name, session) {
                self.transactions.end(session.id);
            }
            return Ok(());
        };
        if let ("commitTransaction", Some(session)) = (name, session) {
            let (call, target) = self.transactions.commit(session.id, attempt.history, context);
            emit(RoutedCall { target, ..RoutedCall::of_command(name, call) });
            return Ok(());
        }
        let (collection, message) = (
            request(ItemTag::Target).unwrap_or_default(),
            Message::parse(request(ItemTag::Content).unwrap_or_default()),
        );
        let mut call =
            self.read_command(attempt, &name.to_ascii_lowercase(), &message, session, context);
        if context.findings_settings.is_safe_to_repeat(name, None) {
            call.effect = RepeatEffect::Read;
        }
        if let Some(session) = session.filter(|session| session.is_in_transaction) {
            self.transactions.begin_numbered(
                session.id,
                session.transaction_number,
                message.body.is_some_and(starts_transaction),
            );
            let shape = mix_hashes(context.key.hash(name), context.key.hash(collection));
            self.transactions.add(session.id, shape, shown_target(collection), &mut call);
        }
        emit(RoutedCall { target: shown_target(collection), ..RoutedCall::of_command(name, call) });
        Ok(())
    }
}

impl MongodbReader {
    /// `name` is in lower case.
    fn read_command(
        &mut self,
        attempt: &Attempt,
        name: &str,
        message: &Message<'_>,
        session: Option<Session>,
        context: &ReadContext,
    ) -> Call {
        let reply_sections =
            Vec::from_iter(Item::all(&attempt.answer.bytes).flat_map(|item| item.bytes).copied());
        let reply = Message::parse(&reply_sections).body;
        let mut call = Call {
            history: write_history(attempt.history, reply),
            effect: effect_of(name, message.body, &message.statements, reply),
            is_partial: message.body.is_none()
                || !message.remainder.is_empty()
                || !attempt.request.is_whole,
            ..Call::default()
        };
        let mut builder = context.fingerprint_builder(attempt.history.began);
        self.add_request(&mut builder, name, message, session);
        if let Some(write) =
            session.filter(|session| !session.is_in_transaction).map(Session::transaction)
        {
            // A server applies a retryable write once, and answers a repeat from its record.
            call.is_replay = self.sent_writes.contains(write);
            if call.history.upstream_progress != UpstreamProgress::Nothing {
                self.sent_writes.insert(write);
            }
            builder.add_as(
                FieldPath::root(MessagePart::Header),
                FieldValue::Integer(write.cast_signed()),
                FieldRole::IdempotencyKey,
            );
        }
        call.request = builder.finish();
        if name == "findandmodify" && call.effect < RepeatEffect::Unknown {
            call.response = chosen_document(reply, &call, context);
        }
        call
    }

    fn add_request(
        &mut self,
        builder: &mut FingerprintBuilder,
        name: &str,
        message: &Message<'_>,
        session: Option<Session>,
    ) {
        let transaction =
            session.filter(|session| session.is_in_transaction).map(Session::transaction);
        let (key, now) = (builder.key, builder.now());
        let inserted_id = |statement: &RawDocument| {
            let document = statement
                .get_document("document")
                .ok()
                .filter(|_| name == "bulkwrite")
                .unwrap_or(statement);
            let age = |id: &ObjectId| now - id.timestamp().timestamp_millis() as f64 / 1e3;
            document.get_object_id("_id").ok().filter(|id| age(id).abs() <= MAX_ID_AGE_SECONDS)
        };
        let scoped = |transaction, id: ObjectId| mix_hashes(transaction, key.hash(id.bytes()));
        let root = FieldPath::root(MessagePart::Body);
        for (index, statement) in message.statements.iter().enumerate() {
            let own_id = inserted_id(statement);
            if let Some((transaction, id)) = transaction.zip(own_id) {
                self.generated_ids.insert(scoped(transaction, id));
            }
            let is_generated = |id| {
                Some(id) == own_id
                    || transaction.is_some_and(|transaction| {
                        self.generated_ids.contains(scoped(transaction, id))
                    })
            };
            add_value(builder, root.item(index), RawBsonRef::Document(statement), &is_generated);
        }
        let is_generated = |id| {
            transaction
                .is_some_and(|transaction| self.generated_ids.contains(scoped(transaction, id)))
        };
        for (field, value) in message.body.into_iter().flatten().map_while(Result::ok) {
            if !OPTIONS.contains(&field.as_str()) && !STATEMENT_ARRAYS.contains(&field.as_str()) {
                add_value(builder, root.child(field.as_str()), value, &is_generated);
            }
        }
        if !message.remainder.is_empty() {
            builder.add_as(
                root.child("remainder "),
                FieldValue::Bytes(message.remainder),
                FieldRole::Opaque,
            );
        }
    }
}

impl Session {
    fn parse(fields: &[u8], context: &ReadContext) -> Option<Self> {
        let fields = document_of(fields)?;
        Some(Self {
            id: context.key.hash(fields.get_document("lsid").ok()?.as_bytes()),
            transaction_number: count(&fields, "txnNumber")?,
            is_in_transaction: fields.get_bool("autocommit").is_ok(),
        })
    }

    fn transaction(self) -> u64 {
        mix_hashes(self.id, self.transaction_number.cast_unsigned())
    }
}

fn starts_transaction(body: &RawDocument) -> bool {
    body.get_bool("startTransaction").is_ok()
}

/// A write can report an error although some or all of it was done.
fn write_history(history: AttemptHistory, reply: Option<&RawDocument>) -> AttemptHistory {
    let has_written =
        reply.is_some_and(|reply| count(reply, "n").is_some_and(|written| written > 0));
    match history.upstream_progress {
        UpstreamProgress::Nothing if has_written => {
            AttemptHistory { upstream_progress: UpstreamProgress::Done, ..history }
        }
        _ => history,
    }
}

/// Setting a value is harmless only if the repeat finds the same document. It finds another when it
/// claims the next job, for example.
fn chosen_document(reply: Option<&RawDocument>, call: &Call, context: &ReadContext) -> Fingerprint {
    let mut builder = context.fingerprint_builder(call.history.ended);
    if let Some(id) = reply.and_then(|reply| reply.get_document("value").ok()?.get("_id").ok()?) {
        add_value(
            &mut builder,
            FieldPath::root(MessagePart::Response).with_hint(NameHint::OwnId),
            id,
            &|_| false,
        );
    }
    builder.finish_response(&call.request)
}
