//! One connection of a protocol with commands, such as a database's, as a state machine.
//!
//! A relay gives the session the bytes that each peer has sent, and the session writes what is to
//! be forwarded. `requests` handles the client's bytes, and `responses` the upstream's. `breaking` keeps
//! a command from the upstream, and `ending` decides when the connection stops being decoded.

mod backlog;
mod breaking;
pub(crate) mod cursor;
mod ending;
mod exchange;
mod matching;
mod pending;
mod requests;
mod responses;
#[cfg(test)]
mod tests;

use std::sync::atomic::{AtomicU64, Ordering};

use backlog::BacklogBudget;
use brownout_policy::Moment;
use brownout_policy::fault::{Direction, Peers};
use brownout_policy::measure::Failure;
use cursor::Output;
use pending::PendingRequests;

use super::action::{Cut, StreamAction};
use super::exchange_faults::ExchangeFaults;
use super::fault::ShardFault;
use super::hold_queue::{HoldQueue, Slowdown, may_hold_more};
use super::meters::Meters;
use super::proxy_faults::ProxyFaults;
use super::record::{ExchangeOutcome, ExchangeRecord};
use crate::codec::cluster::NodeAddresses;
use crate::codec::framed::Codec;

static NEXT_CONNECTION_ID: AtomicU64 = AtomicU64::new(0);

pub(crate) struct Session<'a, C: Codec> {
    faults: &'a ProxyFaults,
    meters: &'a Meters,
    peers: Peers<'a>,
    /// Lets the findings tell which commands shared a connection.
    connection_id: u64,
    codec: C,
    pending: PendingRequests<C::Expected>,
    backlog: BacklogBudget,
    /// Hands back the number of each command that it releases.
    held_requests: HoldQueue<u64>,
    held_responses: HoldQueue<(ExchangeRecord, ExchangeOutcome)>,
    client: ClientState,
    /// How the rest of the arriving command is slowed. `None` if a fault keeps it from the upstream.
    arriving_command: Option<Slowdown>,
    /// The number of the command that is arriving, or that arrived last.
    arriving_number: u64,
    /// The fault that answers the arriving command once all of it is there, and the delay before that.
    arriving_rejection: Option<Box<(ShardFault, Slowdown)>>,
    /// The number of the delivery that the upstream is in the middle of.
    open_delivery: Option<u64>,
    /// If this is false, no pending request is to be answered by us.
    may_respond_locally: bool,
    /// When each peer may next be sent a heartbeat: the upstream, and then the client.
    next_heartbeats: [Moment; 2],
    last_command_at: Moment,
    upstream_end: Option<UpstreamEnd>,
    pending_cut: Option<PendingCut>,
    /// A fault that drops a response, waiting for the Sync which commits its command's work.
    deferred_to_sync: Option<Box<ExchangeFaults>>,
    /// Why decoding has to stop, and since when.
    undecodable: Option<(&'static str, Moment)>,
    /// How many requests had been answered when the pipeline was last seen to be full, and when that was.
    full_since: Option<(u64, Moment)>,
    wake_at: Moment,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ClientState {
    Sending,
    /// Nothing more from the client goes upstream.
    Ignored,
    /// The client has closed its side, and the upstream has or has not been told.
    Closed {
        is_forwarded: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum UpstreamEnd {
    Closed,
    Reset,
}

/// A fault is going to disconnect the client.
struct PendingCut {
    fault: ShardFault,
    /// Responses are awaited until this time.
    deadline: Moment,
    /// No more responses reach the client.
    drops_responses: bool,
    cut: Cut,
}

/// How a session ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SessionEnd {
    /// Whatever is left passes as bytes.
    Tunnel,
    /// A fault ends the connection.
    Cut(Cut),
    /// Both peers are reset, and unanswered commands fail with this cause.
    Reset(Failure),
}

impl<'a, C: Codec> Session<'a, C> {
    pub fn new(
        faults: &'a ProxyFaults,
        meters: &'a Meters,
        peers: Peers<'a>,
        addresses: NodeAddresses,
    ) -> Self {
        let mut codec = C::default();
        codec.set_node_addresses(addresses);
        Self {
            faults,
            meters,
            peers,
            connection_id: NEXT_CONNECTION_ID.fetch_add(1, Ordering::Relaxed),
            codec,
            pending: PendingRequests::default(),
            backlog: BacklogBudget::new(),
            held_requests: HoldQueue::default(),
            held_responses: HoldQueue::default(),
            client: ClientState::Sending,
            arriving_command: Some(Slowdown::default()),
            arriving_number: 0,
            arriving_rejection: None,
            open_delivery: None,
            may_respond_locally: false,
            next_heartbeats: [Moment::ZERO; 2],
            last_command_at: Moment::ZERO,
            upstream_end: None,
            pending_cut: None,
            deferred_to_sync: None,
            undecodable: None,
            full_since: None,
            wake_at: Moment::NEVER,
        }
    }

    /// Call this at the start of each turn of the relay, after which every wait is noted anew.
    #[inline]
    pub fn begin_turn(&mut self) {
        self.wake_at = Moment::NEVER;
    }

    /// When the session next needs a turn, if neither peer causes one sooner.
    #[inline]
    pub fn wake_at(&self) -> Moment {
        self.wake_at
    }

    /// Whether the first bytes that are held this way are paced. `None` if none are held.
    #[inline]
    pub fn is_next_release_paced(&self, direction: Direction) -> Option<bool> {
        match direction {
            Direction::Request => self.held_requests.is_front_paced(),
            Direction::Response => self.held_responses.is_front_paced(),
        }
    }

    /// Writes the first bytes that are held this way. Returns false if they are not due yet.
    pub fn release(&mut self, direction: Direction, to: &mut impl Output, now: Moment) -> bool {
        let max_latency = self.faults.max_latency();
        let action = match direction {
            Direction::Request => self.held_requests.next(max_latency, now),
            Direction::Response => self.held_responses.next(max_latency, now),
        };
        match (action, direction) {
            (Some(StreamAction::Forward(count)), Direction::Request) => {
                let (bytes, number) = self.held_requests.pop(count);
                to.write(&bytes);
                if let Some(number) = number {
                    self.note_sent(number, now);
                }
            }
            (Some(StreamAction::Forward(count)), Direction::Response) => {
                let (bytes, finished) = self.held_responses.pop(count);
                to.write(&bytes);
                if let Some((mut record, outcome)) = finished {
                    record.end(outcome, now);
                }
            }
            (Some(StreamAction::HoldUntil(due)), _) => {
                self.wake_at = self.wake_at.min(due);
                self.send_heartbeat(direction, to, now);
                return false;
            }
            (Some(StreamAction::Cut(_)) | None, _) => return false,
        }
        true
    }

    /// Whether more may be read that goes this way. Delays overlap only if reading goes on while
    /// earlier bytes are held.
    #[inline]
    pub fn has_room(&self, direction: Direction, is_receiver_flushed: bool) -> bool {
        let held_bytes = match direction {
            Direction::Request => self.held_requests.held_bytes(),
            Direction::Response => self.held_responses.held_bytes(),
        };
        if held_bytes == 0 { is_receiver_flushed } else { may_hold_more(held_bytes) }
    }

    /// A peer sends heartbeats only while it is idle, and those wait behind what a fault holds. So
    /// the receiver gets ours, or a delay would turn into a lost connection.
    fn send_heartbeat(&mut self, direction: Direction, to: &mut impl Output, now: Moment) {
        let Some(heartbeat) = self.codec.heartbeat() else { return };
        let (is_delayed, next) = match direction {
            Direction::Request => {
                (self.held_requests.is_front_delayed(), &mut self.next_heartbeats[0])
            }
            Direction::Response => {
                (self.held_responses.is_front_delayed(), &mut self.next_heartbeats[1])
            }
        };
        if !is_delayed {
            return;
        }
        if now >= *next {
            to.write(heartbeat.frame);
            *next = now + heartbeat.interval;
        }
        self.wake_at = self.wake_at.min(*next);
    }
}
