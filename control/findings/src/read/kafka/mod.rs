//! Turns Kafka requests into calls: one for each record that is produced or fetched, and one for
//! each partition of an offset commit.
//!
//! A request's copy has `Command`, the client's id as `Text`, any transactional id as `Owner`, and
//! a commit's `Group`. Both copies then have a `Target` for each topic, and a `Partition` for each of its
//! partitions. That is followed by its `Error`, its offset as `Position`, and its records as `Content`.

mod records;

use std::collections::HashMap;

use brownout_policy::findings::{
    Attempt, AttemptHistory, Connection, Item, ItemTag, UpstreamProgress, item_flags,
};
use records::{Record, batches};

use super::context::ReadContext;
use super::format::body::{add_body, add_bytes};
use super::protocol::{ConnectionReader, RoutedCall, UnreadableAttempt, shown_target};
use super::recent::RecentIds;
use super::transactions::Transactions;
use crate::call::{Acknowledgement, BrokerEvent, Call, Delivery, RepeatEffect};
use crate::fingerprint::{
    FieldPath, FieldRole, FieldValue, FingerprintBuilder, MessagePart, NameHint, mix_hashes,
};

/// Further records of one request or response count as unseen.
const MAX_RECORDS: usize = 10_000;
/// With this many, all are forgotten. A consumer says its offset again whenever it moves.
const MAX_FETCH_OFFSETS: usize = 65_536;
/// The broker has appended the records, although too few replicas have them or it gave up waiting.
const ERRORS_AFTER_APPEND: [i64; 2] = [7, 20];

#[derive(Default)]
pub(super) struct KafkaReader {
    transactions: Transactions,
    /// The batches of idempotent producers that a broker has had.
    sent_batches: RecentIds,
    /// By a hash of the connection and the partition.
    fetch_offsets: HashMap<u64, i64>,
}

/// One partition of a request or of a response.
#[derive(Default)]
struct Partition<'a> {
    topic: &'a [u8],
    index: i64,
    error: i64,
    offset: Option<i64>,
    records: Vec<u8>,
}

/// One request, with its response.
struct Exchange<'a> {
    attempt: &'a Attempt,
    name: &'a str,
    /// A hash of the client's id. A fetch does not name its group, so this has to tell consumers apart.
    client: u64,
    /// A hash of the transactional id.
    producer: Option<u64>,
    context: &'a ReadContext,
    emit: &'a mut dyn FnMut(RoutedCall<'_>),
}

impl ConnectionReader for KafkaReader {
    fn read(
        &mut self,
        attempt: &Attempt,
        connection: Connection,
        context: &ReadContext,
        emit: &mut dyn FnMut(RoutedCall<'_>),
    ) -> Result<(), UnreadableAttempt> {
        let request = |tag| Item::first(&attempt.request.bytes, tag);
        let name = request(ItemTag::Command)
            .and_then(|name| str::from_utf8(name.bytes).ok())
            .ok_or(UnreadableAttempt)?;
        let client = context.key.hash(request(ItemTag::Text).map_or(&[][..], |id| id.bytes));
        let producer = request(ItemTag::Owner)
            .filter(|id| !id.bytes.is_empty())
            .map(|id| context.key.hash(id.bytes));
        let mut exchange = Exchange { attempt, name, client, producer, context, emit };
        match (name, producer) {
            ("Produce", _) => return self.read_produce(&mut exchange),
            ("Fetch", _) => return self.read_fetch(&mut exchange, connection.id),
            ("OffsetCommit" | "TxnOffsetCommit", _) => exchange.read_offset_commit(),
            ("EndTxn", Some(producer))
                if request(ItemTag::Flags)
                    .is_some_and(|flags| flags.number() & item_flags::COMMITS != 0) =>
            {
                let (call, target) = self.transactions.commit(producer, attempt.history, context);
                (exchange.emit)(RoutedCall { target, ..RoutedCall::of_command(name, call) });
            }
            ("EndTxn", Some(producer)) => self.transactions.end(producer),
            _ => {}
        }
        Ok(())
    }
}

impl KafkaReader {
    fn read_produce(&mut self, exchange: &mut Exchange<'_>) -> Result<(), UnreadableAttempt> {
        let (attempt, context) = (exchange.attempt, exchange.context);
        let answers = partitions(&attempt.answer.bytes);
        let mut calls: Vec<(Option<&str>, u64, Call)> = Vec::new();
        let mut is_batch_whole = true;
        for partition in partitions(&attempt.request.bytes) {
            let answer = answers
                .iter()
                .find(|answer| (answer.topic, answer.index) == (partition.topic, partition.index));
            let history = partition_history(attempt.history, answer);
            let topic = context.key.hash(partition.topic);
            for batch in batches(&partition.records) {
                let place = mix_hashes(topic, partition.index.cast_unsigned());
                let batch_id = batch.producer.map(|numbers| {
                    numbers.map(i64::cast_unsigned).into_iter().fold(place, mix_hashes)
                });
                // A broker stores such a batch once, however often it comes.
                let is_replay = batch_id.is_some_and(|id| self.sent_batches.contains(id));
                if let Some(id) =
                    batch_id.filter(|_| history.upstream_progress != UpstreamProgress::Nothing)
                {
                    self.sent_batches.insert(id);
                }
                for record in batch.records().take(MAX_RECORDS.saturating_sub(calls.len())) {
                    let mut builder = record_fields(&record, topic, history, context);
                    if let Some(id) = batch_id.filter(|_| exchange.producer.is_none()) {
                        let path = FieldPath::root(MessagePart::Header);
                        builder.add_as(
                            path,
                            FieldValue::Integer(id.cast_signed()),
                            FieldRole::IdempotencyKey,
                        );
                    }
                    is_batch_whole = record.is_whole && record.is_last;
                    let (request, is_partial) = (builder.finish(), !record.is_whole);
                    let call = Call {
                        history,
                        effect: RepeatEffect::Additive,
                        request,
                        is_replay,
                        is_partial,
                        ..Call::default()
                    };
                    calls.push((shown_target(partition.topic), topic, call));
                }
            }
        }
        let (.., last) = calls.last_mut().ok_or(UnreadableAttempt)?;
        last.is_partial |= !is_batch_whole || !attempt.request.is_whole;
        for (target, topic, mut call) in calls {
            if let Some(producer) = exchange.producer {
                self.transactions.begin_if_needed(producer);
                self.transactions.add(producer, topic, target, &mut call);
            }
            (exchange.emit)(RoutedCall { target, ..RoutedCall::of_command(exchange.name, call) });
        }
        Ok(())
    }

    fn read_fetch(
        &mut self,
        exchange: &mut Exchange<'_>,
        connection: u64,
    ) -> Result<(), UnreadableAttempt> {
        let (attempt, context) = (exchange.attempt, exchange.context);
        if self.fetch_offsets.len() >= MAX_FETCH_OFFSETS {
            self.fetch_offsets.clear();
        }
        for partition in partitions(&attempt.request.bytes) {
            self.fetch_offsets.insert(
                mix_hashes(connection, exchange.stream(&partition)),
                partition.offset.unwrap_or(0),
            );
        }
        // The records arrive when the response does, which may be long after the request.
        let history = AttemptHistory { began: attempt.history.ended, ..attempt.history };
        let mut count = 0;
        for partition in partitions(&attempt.answer.bytes) {
            let (stream, topic) = (exchange.stream(&partition), context.key.hash(partition.topic));
            // A batch comes whole, and the consumer skips the records before its offset.
            let first =
                self.fetch_offsets.get(&mix_hashes(connection, stream)).copied().unwrap_or(0);
            for batch in batches(&partition.records) {
                for record in
                    batch.records().filter(|record| record.offset >= first && record.is_whole)
                {
                    count += 1;
                    if count > MAX_RECORDS {
                        return Err(UnreadableAttempt);
                    }
                    let delivery = Delivery {
                        source: mix_hashes(exchange.client, topic),
                        message: mix_hashes(stream, record.offset.cast_unsigned()),
                        stream,
                        position: record.offset,
                        is_marked_redelivered: None,
                    };
                    let request = record_fields(&record, topic, history, context).finish();
                    let call = Call {
                        history,
                        request,
                        broker_event: Some(Box::new(BrokerEvent::Delivery(delivery))),
                        ..Call::default()
                    };
                    (exchange.emit)(RoutedCall {
                        target: shown_target(partition.topic),
                        ..RoutedCall::of_command(exchange.name, call)
                    });
                }
            }
        }
        if attempt.answer.is_whole { Ok(()) } else { Err(UnreadableAttempt) }
    }
}

impl Exchange<'_> {
    fn read_offset_commit(&mut self) {
        let group = Item::first(&self.attempt.request.bytes, ItemTag::Group)
            .map(|id| self.context.key.hash(id.bytes));
        for partition in partitions(&self.attempt.request.bytes) {
            // A consumer commits the offset of the next record that it wants.
            let positions = 0..=partition.offset.unwrap_or(0).saturating_sub(1);
            let acknowledgement = Acknowledgement {
                stream: self.stream(&partition),
                positions,
                group,
                is_positive: true,
            };
            let call = Call::of_acknowledgement(self.attempt.history, acknowledgement);
            (self.emit)(RoutedCall {
                target: shown_target(partition.topic),
                ..RoutedCall::of_command(self.name, call)
            });
        }
    }

    fn stream(&self, partition: &Partition<'_>) -> u64 {
        mix_hashes(
            mix_hashes(self.client, self.context.key.hash(partition.topic)),
            partition.index.cast_unsigned(),
        )
    }
}

fn partitions(copy: &[u8]) -> Vec<Partition<'_>> {
    let (mut partitions, mut topic) = (Vec::new(), &[][..]);
    for item in Item::all(copy) {
        match (item.tag, partitions.last_mut()) {
            (ItemTag::Target, _) => topic = item.bytes,
            (ItemTag::Partition, _) => {
                partitions.push(Partition { topic, index: item.number(), ..Partition::default() })
            }
            (ItemTag::Error, Some(partition)) => partition.error = item.number(),
            (ItemTag::Position, Some(partition)) => partition.offset = Some(item.number()),
            (ItemTag::Content, Some(partition)) => partition.records.extend(item.bytes),
            _ => {}
        }
    }
    partitions
}

/// Each partition of a request succeeds or fails by itself.
fn partition_history(history: AttemptHistory, answer: Option<&Partition<'_>>) -> AttemptHistory {
    let upstream_progress = match (answer.map(|answer| answer.error), history.upstream_progress) {
        (Some(0), UpstreamProgress::Nothing) => UpstreamProgress::Done,
        (None | Some(0), progress) => progress,
        (Some(error), _) if ERRORS_AFTER_APPEND.contains(&error) => UpstreamProgress::Delivered,
        (Some(_), _) => UpstreamProgress::Nothing,
    };
    AttemptHistory { upstream_progress, ..history }
}

/// The partition is left out, since a record that is sent anew may go to another.
fn record_fields(
    record: &Record<'_>,
    topic: u64,
    history: AttemptHistory,
    context: &ReadContext,
) -> FingerprintBuilder {
    let (mut builder, root) =
        (context.fingerprint_builder(history.began), FieldPath::root(MessagePart::Body));
    builder.add_as(
        root.child("topic "),
        FieldValue::Integer(topic.cast_signed()),
        FieldRole::Plain,
    );
    if !record.key.is_empty() {
        add_bytes(&mut builder, root.child("key ").with_hint(NameHint::Id), record.key);
    }
    add_body(&mut builder, root, "", record.value);
    for (name, value) in &record.headers {
        add_bytes(
            &mut builder,
            FieldPath::root(MessagePart::Header).child(&String::from_utf8_lossy(name)),
            value,
        );
    }
    builder
}
