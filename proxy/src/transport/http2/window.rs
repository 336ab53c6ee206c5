//! The receive windows of one connection, which keep its peer within the shard's memory budget.
//!
//! A window that has been granted cannot be taken back, so we keep the connection's window small.
//! It covers what the streams hold, plus some headroom for bytes in flight, so a stalled stream
//! never blocks the others. The stream window limits what each stream may hold, and SETTINGS can
//! shrink it at any time.

use std::cell::Cell;
use std::time::Duration;

use brownout_policy::Moment;

use crate::codec::http2::frame::DEFAULT_WINDOW;
use crate::io::now;
use crate::memory::budget;
use crate::memory::budget::{MemoryCharge, Pressure};

/// The receive window that the protocol grants to every new connection.
const MIN_HEADROOM: usize = DEFAULT_WINDOW;
/// The connection's window follows what is held in steps of this size.
pub(super) const WINDOW_STEP_BYTES: usize = 16 << 10;
/// The most that a stream may have unread, without pressure.
const STREAM_WINDOW: u32 = 128 << 10;
const MAX_HEADROOM: usize = 8 << 20;
/// The headroom above the minimum that all of a thread's connections may have together.
const SHARED_HEADROOM: usize = 32 << 20;
/// Headroom doubles if it is used up within this time, and otherwise halves.
const BUSY_WITHIN: Duration = Duration::from_millis(500);
/// The stream window grows again only after this long, since peers treat frequent SETTINGS as a
/// flood.
const WIDEN_AFTER: Duration = Duration::from_secs(1);

thread_local! {
    static SPARE_HEADROOM: Cell<usize> = const { Cell::new(SHARED_HEADROOM) };
}

pub(crate) struct ReceiveWindows {
    stream_window: u32,
    changed_at: Moment,
    /// The streams' window as the peer last acknowledged it.
    accepted_window: u32,
    /// SETTINGS frames sent, the first included.
    settings_sent: u32,
    connection_window: usize,
    headroom: usize,
    /// How many bytes had been received when the headroom was last resized.
    received_at_resize: u64,
    resized_at: Moment,
    _charge: MemoryCharge,
}

/// Counts of the bytes that a connection's streams have received.
#[derive(Default)]
pub(crate) struct ReceiveCounters {
    pub received: Cell<u64>,
    /// Bytes for which the peer has not been given its window back.
    pub held: Cell<usize>,
    /// The part of `held` that the streams have not passed on yet.
    pub unread: Cell<usize>,
    /// What was held when the connection's window was last adjusted.
    pub held_at_last_adjustment: Cell<usize>,
    /// SETTINGS frames that the peer has acknowledged.
    pub acknowledged_settings: Cell<u32>,
    /// The peer still uses a large stream window, since it has not acknowledged a smaller one.
    pub has_large_stream_window: Cell<bool>,
}

/// A connection whose windows can be set.
pub(crate) trait WindowControl {
    fn set_connection_window(&mut self, bytes: u32);
    /// Returns false, and does nothing, while an earlier SETTINGS frame is unacknowledged.
    fn set_stream_window(&mut self, bytes: u32) -> bool;
}

/// The streams' window under the present pressure.
fn wanted_stream_window() -> u32 {
    budget::read_limit().map_or(STREAM_WINDOW, |limit| limit as u32)
}

impl ReceiveWindows {
    /// `connection_bytes` is charged to the memory budget for the connection's own state.
    pub fn new(connection_bytes: usize) -> Self {
        Self::at(now(), connection_bytes)
    }

    fn at(now: Moment, connection_bytes: usize) -> Self {
        Self {
            stream_window: wanted_stream_window(),
            changed_at: now,
            accepted_window: MIN_HEADROOM as u32,
            settings_sent: 1,
            connection_window: MIN_HEADROOM,
            headroom: MIN_HEADROOM,
            received_at_resize: 0,
            resized_at: now,
            _charge: MemoryCharge::new(connection_bytes),
        }
    }

    pub(super) fn stream_window(&self) -> u32 {
        self.stream_window
    }

    /// Call this before and after each poll of the connection. Returns whether the connection needs
    /// another poll.
    #[inline]
    pub fn adjust(
        &mut self,
        connection: &mut impl WindowControl,
        counters: &ReceiveCounters,
    ) -> bool {
        self.adjust_to(connection, counters, now)
    }

    #[inline]
    fn adjust_to(
        &mut self,
        connection: &mut impl WindowControl,
        receive_counters: &ReceiveCounters,
        now: impl Fn() -> Moment,
    ) -> bool {
        let wanted = wanted_stream_window();
        let sends_settings = self.adjust_stream_window(connection, receive_counters, wanted, &now);
        let received = receive_counters.received.get();
        if received - self.received_at_resize >= self.headroom as u64 {
            self.resize_headroom(received, now());
        }

        // A peer that has yet to accept smaller windows could fill the old ones for every stream.
        let peer_window = self.accepted_window.max(self.stream_window);
        let is_peer_window_too_large = peer_window > wanted;
        receive_counters.has_large_stream_window.set(peer_window >= MIN_HEADROOM as u32);
        receive_counters.held_at_last_adjustment.set(receive_counters.held.get());
        let target = receive_counters.held.get() + self.headroom;
        let grows =
            target >= self.connection_window + WINDOW_STEP_BYTES && !is_peer_window_too_large;
        if grows || target + WINDOW_STEP_BYTES <= self.connection_window {
            self.connection_window = target;
            connection.set_connection_window(target as u32);
        }
        sends_settings || grows
    }

    /// Moves the stream window to `wanted` if that is due. Returns whether SETTINGS are to be sent.
    #[inline]
    fn adjust_stream_window(
        &mut self,
        connection: &mut impl WindowControl,
        receive_counters: &ReceiveCounters,
        wanted: u32,
        now: impl Fn() -> Moment,
    ) -> bool {
        if receive_counters.acknowledged_settings.get() == self.settings_sent {
            self.accepted_window = self.stream_window;
        }
        let is_due = wanted < self.stream_window
            || (wanted > self.stream_window && now().since(self.changed_at) >= WIDEN_AFTER);
        if !is_due || !connection.set_stream_window(wanted) {
            return false;
        }
        self.stream_window = wanted;
        self.changed_at = now();
        self.settings_sent += 1;
        true
    }

    fn resize_headroom(&mut self, received: u64, now: Moment) {
        let is_busy = now.since(self.resized_at) < BUSY_WITHIN;
        let spare = SPARE_HEADROOM.get();
        let headroom = if is_busy && budget::pressure() == Pressure::None {
            // Each connection takes only a fraction of what is spare, so that some is left for the
            // next.
            (self.headroom + self.headroom.min(spare / 16)).min(MAX_HEADROOM)
        } else {
            (self.headroom / 2).max(MIN_HEADROOM)
        };
        SPARE_HEADROOM.set(spare + self.headroom - headroom);
        self.headroom = headroom;
        self.received_at_resize = received;
        self.resized_at = now;
    }
}

impl Drop for ReceiveWindows {
    fn drop(&mut self) {
        SPARE_HEADROOM.set(SPARE_HEADROOM.get() + self.headroom - MIN_HEADROOM);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The windows that the peer has been given.
    #[derive(Default)]
    struct GrantedWindows {
        connection: usize,
        stream: Option<u32>,
    }

    impl WindowControl for GrantedWindows {
        fn set_connection_window(&mut self, bytes: u32) {
            self.connection = bytes as usize;
        }

        fn set_stream_window(&mut self, bytes: u32) -> bool {
            self.stream = Some(bytes);
            true
        }
    }

    fn at(millis: u64) -> impl Fn() -> Moment {
        move || Moment::ZERO + Duration::from_millis(millis)
    }

    fn open() -> (ReceiveWindows, GrantedWindows, ReceiveCounters) {
        let receive_counters =
            ReceiveCounters { acknowledged_settings: Cell::new(1), ..ReceiveCounters::default() };
        (ReceiveWindows::at(Moment::ZERO, 0), GrantedWindows::default(), receive_counters)
    }

    #[test]
    fn the_connection_keeps_its_headroom_whatever_stalled_streams_hold() {
        let (mut windows, mut granted, receive_counters) = open();
        for held in [1 << 20, 50 << 20, 0] {
            receive_counters.held.set(held);
            windows.adjust_to(&mut granted, &receive_counters, at(0));
            assert_eq!(granted.connection, held + MIN_HEADROOM);
        }
    }

    #[test]
    fn under_pressure_a_peer_gets_no_more_until_it_accepts_smaller_streams() {
        let (mut windows, mut granted, receive_counters) = open();
        let pressure = Pressure::High.apply();
        receive_counters.held.set(1 << 20);
        windows.adjust_to(&mut granted, &receive_counters, at(0));
        assert_eq!((granted.stream, granted.connection), (Some(4 << 10), 0));
        receive_counters.acknowledged_settings.set(2);
        windows.adjust_to(&mut granted, &receive_counters, at(1));
        assert_eq!(granted.connection, (1 << 20) + MIN_HEADROOM);

        drop(pressure);
        assert!(!windows.adjust_to(&mut granted, &receive_counters, at(999)));
        assert!(windows.adjust_to(&mut granted, &receive_counters, at(1_000)));
        assert_eq!(granted.stream, Some(STREAM_WINDOW));
    }

    #[test]
    fn busy_connections_share_a_bounded_headroom_and_give_it_back() {
        let mut all = Vec::from_iter((0..200).map(|_| open()));
        for (windows, granted, receive_counters) in &mut all {
            for _ in 0..20 {
                receive_counters.received.update(|received| received + MAX_HEADROOM as u64);
                windows.adjust_to(granted, receive_counters, at(0));
            }
        }
        let extra = all.iter().map(|(windows, ..)| windows.headroom - MIN_HEADROOM);
        assert!(all[0].0.headroom == MAX_HEADROOM && extra.sum::<usize>() <= SHARED_HEADROOM);
        drop(all);
        assert_eq!(SPARE_HEADROOM.get(), SHARED_HEADROOM);
    }
}
