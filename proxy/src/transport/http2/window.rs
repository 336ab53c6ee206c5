//! The receive windows of one connection, which keep its peer within the shard's memory budget.
//!
//! A window that has been granted cannot be taken back, so the connection's is kept small: it
//! covers what the streams hold, plus some headroom for bytes on their way. Stalled streams thus
//! never use up their neighbours' room. What they may hold is set by the streams' own window, which
//! SETTINGS can shrink at any time.

use std::cell::Cell;
use std::time::Duration;

use brownout_policy::Moment;
use bytes::Bytes;

use super::adapter::IoAdapter;
use super::connection::{Http2Connection, MIN_HEADROOM, ReceiveCounters, STEP_BYTES};
use crate::io::now;
use crate::memory::budget;
use crate::memory::budget::{MemoryCharge, Pressure};

/// The most that a stream may have unread, without pressure.
const STREAM_WINDOW: u32 = 128 << 10;
const MAX_HEADROOM: usize = 8 << 20;
/// Headroom beyond the least, for all of a thread's connections together.
const SHARED_HEADROOM: usize = 32 << 20;
/// Headroom doubles if it is used up within this time, and otherwise halves.
const BUSY_WITHIN: Duration = Duration::from_millis(500);
/// Peers take frequent SETTINGS for a flood.
const WIDEN_AFTER: Duration = Duration::from_secs(1);
/// About what `h2` keeps for a connection, in its two buffers and its tables.
const CONNECTION_BYTES: usize = 32 << 10;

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
    /// The bytes that had been received when the headroom was last judged, and when that was.
    judged: (u64, Moment),
    _charge: MemoryCharge,
}

/// What `h2`'s two kinds of connection have in common.
pub(crate) trait WindowControl {
    fn set_connection_window(&mut self, bytes: u32);
    /// Says whether it was done. It is not while earlier SETTINGS are unacknowledged.
    fn set_stream_window(&mut self, bytes: u32) -> bool;
}

/// The streams' window under the present pressure.
fn wanted_stream_window() -> u32 {
    budget::read_limit().map_or(STREAM_WINDOW, |allowance| allowance as u32)
}

impl ReceiveWindows {
    pub fn new() -> Self {
        Self::at(now())
    }

    fn at(now: Moment) -> Self {
        Self {
            stream_window: wanted_stream_window(),
            changed_at: now,
            accepted_window: MIN_HEADROOM as u32,
            settings_sent: 1,
            connection_window: MIN_HEADROOM,
            headroom: MIN_HEADROOM,
            judged: (0, now),
            _charge: MemoryCharge::new(CONNECTION_BYTES),
        }
    }

    pub(super) fn stream_window(&self) -> u32 {
        self.stream_window
    }

    /// Call this before and after each poll of the connection. Says whether it needs another.
    #[inline]
    pub fn adjust(
        &mut self,
        connection: &mut impl WindowControl,
        shared: &Http2Connection,
    ) -> bool {
        self.adjust_to(connection, &shared.received_counts, now)
    }

    #[inline]
    fn adjust_to(
        &mut self,
        connection: &mut impl WindowControl,
        received_counts: &ReceiveCounters,
        now: impl Fn() -> Moment,
    ) -> bool {
        if received_counts.acknowledged.get() == self.settings_sent {
            self.accepted_window = self.stream_window;
        }
        let wanted = wanted_stream_window();
        let is_due = wanted < self.stream_window
            || (wanted > self.stream_window && now().since(self.changed_at) >= WIDEN_AFTER);
        let sends_settings = is_due && connection.set_stream_window(wanted);
        if sends_settings {
            (self.stream_window, self.changed_at) = (wanted, now());
            self.settings_sent += 1;
        }
        let received = received_counts.received.get();
        if received - self.judged.0 >= self.headroom as u64 {
            self.judge_headroom(received, now());
        }

        // A peer that has yet to accept smaller windows could fill the old ones for every stream.
        let peers_window = self.accepted_window.max(self.stream_window);
        let is_behind = peers_window > wanted;
        received_counts.has_wide_streams.set(peers_window >= MIN_HEADROOM as u32);
        received_counts.covered.set(received_counts.held.get());
        let target = received_counts.held.get() + self.headroom;
        let grows = target >= self.connection_window + STEP_BYTES && !is_behind;
        if grows || target + STEP_BYTES <= self.connection_window {
            self.connection_window = target;
            connection.set_connection_window(target as u32);
        }
        sends_settings || grows
    }

    fn judge_headroom(&mut self, received: u64, now: Moment) {
        let is_busy = now.since(self.judged.1) < BUSY_WITHIN;
        let spare = SPARE_HEADROOM.get();
        let headroom = if is_busy && budget::pressure() == Pressure::None {
            // No connection takes so much that the next finds none.
            (self.headroom + self.headroom.min(spare / 16)).min(MAX_HEADROOM)
        } else {
            (self.headroom / 2).max(MIN_HEADROOM)
        };
        SPARE_HEADROOM.set(spare + self.headroom - headroom);
        (self.headroom, self.judged) = (headroom, (received, now));
    }
}

impl Drop for ReceiveWindows {
    fn drop(&mut self) {
        SPARE_HEADROOM.set(SPARE_HEADROOM.get() + self.headroom - MIN_HEADROOM);
    }
}

macro_rules! impl_connection {
    ($connection:ty) => {
        impl WindowControl for $connection {
            fn set_connection_window(&mut self, bytes: u32) {
                self.set_target_window_size(bytes);
            }

            fn set_stream_window(&mut self, bytes: u32) -> bool {
                self.set_initial_window_size(bytes).is_ok()
            }
        }
    };
}

impl_connection!(h2::server::Connection<IoAdapter, Bytes>);
impl_connection!(h2::client::Connection<IoAdapter, Bytes>);

#[cfg(test)]
mod tests {
    use super::*;

    /// The windows that the peer has been given.
    #[derive(Default)]
    struct Granted {
        connection: usize,
        stream: Option<u32>,
    }

    impl WindowControl for Granted {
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

    fn open() -> (ReceiveWindows, Granted, ReceiveCounters) {
        let received_counts =
            ReceiveCounters { acknowledged: Cell::new(1), ..ReceiveCounters::default() };
        (ReceiveWindows::at(Moment::ZERO), Granted::default(), received_counts)
    }

    #[test]
    fn the_connection_keeps_its_headroom_whatever_stalled_streams_hold() {
        let (mut windows, mut granted, received_counts) = open();
        for held in [1 << 20, 50 << 20, 0] {
            received_counts.held.set(held);
            windows.adjust_to(&mut granted, &received_counts, at(0));
            assert_eq!(granted.connection, held + MIN_HEADROOM);
        }
    }

    #[test]
    fn under_pressure_a_peer_gets_no_more_until_it_accepts_smaller_streams() {
        let (mut windows, mut granted, received_counts) = open();
        let pressure = Pressure::High.apply();
        received_counts.held.set(1 << 20);
        windows.adjust_to(&mut granted, &received_counts, at(0));
        assert_eq!((granted.stream, granted.connection), (Some(4 << 10), 0));
        received_counts.acknowledged.set(2);
        windows.adjust_to(&mut granted, &received_counts, at(1));
        assert_eq!(granted.connection, (1 << 20) + MIN_HEADROOM);

        drop(pressure);
        assert!(!windows.adjust_to(&mut granted, &received_counts, at(999)));
        assert!(windows.adjust_to(&mut granted, &received_counts, at(1_000)));
        assert_eq!(granted.stream, Some(STREAM_WINDOW));
    }

    #[test]
    fn busy_connections_share_a_bounded_headroom_and_give_it_back() {
        let mut all = Vec::from_iter((0..200).map(|_| open()));
        for (windows, granted, received_counts) in &mut all {
            for _ in 0..20 {
                received_counts.received.update(|received| received + MAX_HEADROOM as u64);
                windows.adjust_to(granted, received_counts, at(0));
            }
        }
        let extra = all.iter().map(|(windows, ..)| windows.headroom - MIN_HEADROOM);
        assert!(all[0].0.headroom == MAX_HEADROOM && extra.sum::<usize>() <= SHARED_HEADROOM);
        drop(all);
        assert_eq!(SPARE_HEADROOM.get(), SHARED_HEADROOM);
    }
}
