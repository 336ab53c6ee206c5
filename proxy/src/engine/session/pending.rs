//! The requests of one connection that await a response.

use std::collections::VecDeque;

use brownout_policy::Moment;

use crate::engine::exchange_faults::ExchangeFaults;
use crate::engine::hold_queue::Slowdown;
use crate::engine::record::ExchangeRecord;

/// An emptied queue keeps room for this many requests.
const IDLE_CAPACITY: usize = 64;

/// The requests, oldest first.
pub(super) struct PendingRequests<E> {
    pub queue: VecDeque<PendingRequest<E>>,
    /// How many requests have ever been added, which is also the next one's number.
    added: u64,
}

pub(super) struct PendingRequest<E> {
    number: u64,
    /// What the codec needs to read the response.
    pub expected: E,
    /// `None` for a message that is not a command.
    pub record: Option<ExchangeRecord>,
    pub faults: Option<Box<CommandFaults>>,
    pub is_setup: bool,
    pub is_sync: bool,
    pub awaits_sync: bool,
    /// It ends as soon as it has been sent.
    pub is_one_way: bool,
    // The rest is what the response has said so far.
    pub is_success: bool,
    pub is_error: bool,
    pub did_work: bool,
}

/// What is left to do for a command that faults were drawn for.
pub(super) struct CommandFaults {
    pub drawn: Box<ExchangeFaults>,
    pub response_slowdown: Slowdown,
    pub plan: ResponsePlan,
    /// When the command, or what went in its place, left for the upstream.
    pub sent_at: Option<Moment>,
    pub forwarded_response_bytes: u64,
}

/// What the client gets for a command.
pub(super) enum ResponsePlan {
    /// The upstream's response.
    Forward,
    /// This error. The upstream got a substitute command, whose response the error replaces.
    Replace { error: Vec<u8>, is_success: bool },
    /// This error. The upstream got nothing.
    Respond { error: Vec<u8>, is_success: bool },
    /// These bytes, which may be none, and then the end of the connection. The upstream got nothing.
    Disconnect { error: Vec<u8> },
}

impl<E> Default for PendingRequests<E> {
    fn default() -> Self {
        Self { queue: VecDeque::new(), added: 0 }
    }
}

impl<E> PendingRequests<E> {
    #[inline]
    pub fn len(&self) -> usize {
        self.queue.len()
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// How many requests have left the queue.
    #[inline]
    pub fn answered(&self) -> u64 {
        self.added - self.len() as u64
    }

    /// Returns the request's number.
    #[inline]
    pub fn push(&mut self, mut request: PendingRequest<E>) -> u64 {
        request.number = self.added;
        self.added += 1;
        self.queue.push_back(request);
        self.added - 1
    }

    /// `None` if it has been answered, as when the upstream refuses a large command before its end.
    #[inline]
    pub fn index_of(&self, number: u64) -> Option<usize> {
        if self.queue.back()?.number == number {
            return Some(self.len() - 1);
        }
        self.queue.binary_search_by_key(&number, |request| request.number).ok()
    }

    #[inline]
    pub fn by_number(&mut self, number: u64) -> Option<&mut PendingRequest<E>> {
        self.queue.get_mut(self.index_of(number)?)
    }

    #[inline]
    pub fn remove(&mut self, index: usize) -> Option<PendingRequest<E>> {
        let request = if index == 0 { self.queue.pop_front() } else { self.queue.remove(index) };
        if self.queue.is_empty() {
            self.queue.shrink_to(IDLE_CAPACITY);
        }
        request
    }
}

impl<E> PendingRequest<E> {
    #[inline]
    pub fn new(expected: E, record: Option<ExchangeRecord>) -> Self {
        Self {
            number: 0,
            expected,
            record,
            faults: None,
            is_setup: false,
            is_sync: false,
            awaits_sync: false,
            is_one_way: false,
            is_success: true,
            is_error: false,
            did_work: true,
        }
    }

    #[inline]
    pub fn plan(&self) -> &ResponsePlan {
        self.faults.as_ref().map_or(&ResponsePlan::Forward, |faults| &faults.plan)
    }

    /// Whether the upstream got nothing for it, so that its response has to come from us.
    #[inline]
    pub fn is_answered_locally(&self) -> bool {
        matches!(self.plan(), ResponsePlan::Respond { .. } | ResponsePlan::Disconnect { .. })
    }

    /// Whether our own response to it may be written, now that its request delay is over.
    #[inline]
    pub fn is_local_response_due(&self) -> bool {
        self.is_answered_locally()
            && self.faults.as_ref().is_some_and(|faults| faults.sent_at.is_some())
    }

    /// The command, or whatever went in its place, has left for the upstream.
    #[inline]
    pub fn note_sent(&mut self, now: Moment) {
        if let Some(faults) = &mut self.faults {
            faults.sent_at = Some(now);
        }
        if matches!(self.plan(), ResponsePlan::Forward)
            && let Some(record) = &mut self.record
        {
            record.start_upstream_clock(now);
            record.note_request_delivered();
        }
    }
}

impl CommandFaults {
    pub fn new(
        drawn: Box<ExchangeFaults>,
        response_slowdown: Slowdown,
        plan: ResponsePlan,
    ) -> Box<Self> {
        Box::new(Self {
            drawn,
            response_slowdown,
            plan,
            sent_at: None,
            forwarded_response_bytes: 0,
        })
    }
}
