//! Keeps a run's deliveries, acknowledgements and writes, from all of its proxies, within a bound.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use brownout_policy::Moment;
use brownout_policy::findings::Endpoint;

use super::judge::{ConsumerWrite, RedeliveryDoubt, judge};
use crate::call::Call;
use crate::fingerprint::mix_hashes;
use crate::occurrences::Occurrences;
use crate::outcome::{RetryOutcome, UndeterminedReason};
use crate::read::{ReadContext, RoutedCall};

/// At this size, all is judged and the calls are forgotten. That is about 40,000 of them.
const MAX_MEMORY_BYTES: usize = 16 << 20;
const MAX_ENDPOINTS: usize = 4_000;

#[derive(Default)]
pub(crate) struct RedeliveryLog {
    /// Each event, with the position of its broker's proxy.
    events: Vec<(usize, Call)>,
    /// Each write, with its endpoint's hash.
    writes: Vec<(u64, Call)>,
    harms: Vec<Moment>,
    endpoints: HashMap<u64, WriteEndpoint>,
    memory_bytes: usize,
    /// Some calls are missing, so the number of writes proves nothing.
    has_gap: bool,
    pub evidence: RedeliveryEvidence,
}

struct WriteEndpoint {
    proxy: usize,
    endpoint: Endpoint,
    is_to_broker: bool,
}

/// What has been judged so far.
#[derive(Default)]
pub(crate) struct RedeliveryEvidence {
    /// By the position of the writes' proxy, and their endpoint.
    pub doubled: BTreeMap<(usize, Endpoint), DoubledWrites>,
    pub undetermined: BTreeMap<(usize, Endpoint), UndeterminedReason>,
    pub doubt: Option<RedeliveryDoubt>,
    /// An acknowledgement was lost while calls were missing.
    pub has_missed_calls: bool,
    pub lost_acks: u64,
    pub redelivered: u64,
    /// The position of the first proxy at which a fault hit an acknowledgement, or else that delivered anything.
    pub broker: Option<usize>,
    /// The positions of all the proxies that delivered or acknowledged anything.
    pub brokers: BTreeSet<usize>,
}

#[derive(Default)]
pub(crate) struct DoubledWrites {
    pub seen: Occurrences,
    /// Some carried a value of their message alone.
    pub are_tied: bool,
}

impl RedeliveryLog {
    pub fn add(
        &mut self,
        proxy: usize,
        is_broker: bool,
        routed: &RoutedCall<'_>,
        context: &ReadContext,
    ) {
        let call = &routed.call;
        if call.history.was_harmed() {
            self.harms.push(call.history.began);
            self.memory_bytes += size_of::<Moment>();
        }
        if call.broker_event.is_some() {
            self.events.push((proxy, call.clone()));
        } else if call.may_have_written() {
            let hash = mix_hashes(
                mix_hashes(proxy as u64, routed.route.hash(context).endpoint),
                routed.procedure.unwrap_or(0),
            );
            if self.endpoints.len() == MAX_ENDPOINTS && !self.endpoints.contains_key(&hash) {
                return self.note_gap();
            }
            let endpoint = || WriteEndpoint {
                proxy,
                endpoint: routed.route.endpoint(context, false),
                is_to_broker: is_broker,
            };
            self.endpoints.entry(hash).or_insert_with(endpoint);
            self.writes.push((hash, call.clone()));
        } else {
            return;
        }
        self.memory_bytes += call.memory_bytes();
    }

    pub fn note_gap(&mut self) {
        self.has_gap = true;
    }

    /// Call this between ticks.
    pub fn keep_within_bound(&mut self, context: &ReadContext) {
        if self.memory_bytes > MAX_MEMORY_BYTES {
            // Handlers are still at work, so their writes cannot be counted.
            self.note_gap();
            self.judge(context);
        }
    }

    /// Judges and forgets all that has been kept.
    pub fn judge(&mut self, context: &ReadContext) {
        let (mut events, mut writes, mut harms) = (
            std::mem::take(&mut self.events),
            std::mem::take(&mut self.writes),
            std::mem::take(&mut self.harms),
        );
        self.memory_bytes = 0;
        events.sort_by_key(|(_, call)| call.history.began);
        writes.sort_by_key(|(_, call)| call.history.began);
        harms.sort();
        let write = |(endpoint, call)| ConsumerWrite {
            endpoint,
            is_to_broker: self.endpoints[&endpoint].is_to_broker,
            call,
        };
        let consumer_writes =
            Vec::from_iter(writes.iter().map(|(endpoint, call)| write((*endpoint, call))));
        let verdict = judge(
            &Vec::from_iter(events.iter().map(|(_, call)| call)),
            &consumer_writes,
            &harms,
            context.key,
        );

        let evidence = &mut self.evidence;
        let broker = events.iter().find(|(_, call)| call.history.was_harmed()).or(events.first());
        evidence.broker = evidence.broker.or(broker.map(|(proxy, _)| *proxy));
        evidence.brokers.extend(events.iter().map(|(proxy, _)| *proxy));
        evidence.lost_acks += verdict.lost_acks;
        evidence.redelivered += verdict.redelivered;
        evidence.doubt = evidence.doubt.or(verdict.doubt.filter(|_| !self.has_gap));
        evidence.has_missed_calls |= self.has_gap && verdict.lost_acks + verdict.redelivered > 0;
        for repeat in verdict.repeats.into_iter().filter(|repeat| repeat.is_tied || !self.has_gap) {
            let (hash, call) = &writes[repeat.index];
            let WriteEndpoint { proxy, endpoint, .. } = &self.endpoints[hash];
            let place = (*proxy, endpoint.clone());
            if let RetryOutcome::Undetermined(reason) = repeat.outcome {
                evidence.undetermined.entry(place).or_insert(reason);
                continue;
            }
            let doubled = evidence.doubled.entry(place).or_default();
            let at = call.history.began;
            doubled.seen = doubled.seen.joined(Occurrences {
                count: repeat.count as u64,
                first: at,
                last: at,
            });
            doubled.are_tied |= repeat.is_tied;
        }
    }
}
