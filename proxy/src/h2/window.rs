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

use super::{Adapter, Shared};
use crate::io::budget::{self, Charge, Pressure};
use crate::io::now;

/// The most that a stream may have unread, without pressure.
const STREAM_WINDOW: u32 = 128 << 10;
/// The protocol grants this much to every new connection.
pub(super) const MIN_HEADROOM: usize = 65_535;
const MAX_HEADROOM: usize = 8 << 20;
/// Headroom beyond the least, for all of a thread's connections together.
const SHARED_HEADROOM: usize = 32 << 20;
/// Headroom doubles if it is used up within this time, and otherwise halves.
const BUSY_WITHIN: Duration = Duration::from_millis(500);
/// Peers take frequent SETTINGS for a flood.
const WIDEN_AFTER: Duration = Duration::from_secs(1);
/// The connection's window follows what is held in steps of this size.
pub(super) const STEP_BYTES: usize = 16 << 10;
/// About what `h2` keeps for a connection, in its two buffers and its tables.
const CONNECTION_BYTES: usize = 32 << 10;

thread_local! {
    static SPARE_HEADROOM: Cell<usize> = const { Cell::new(SHARED_HEADROOM) };
}

pub(crate) struct Windows {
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
    _charge: Charge,
}

/// What `h2`'s two kinds of connection have in common.
pub(crate) trait Connection {
    fn set_connection_window(&mut self, bytes: u32);
    /// Says whether it was done. It is not while earlier SETTINGS are unacknowledged.
    fn set_stream_window(&mut self, bytes: u32) -> bool;
}

/// The streams' window under the present pressure.
fn wanted_stream_window() -> u32 {
    budget::allowance().map_or(STREAM_WINDOW, |allowance| allowance as u32)
}

impl Windows {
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
            _charge: Charge::new(CONNECTION_BYTES),
        }
    }

    pub(super) fn stream_window(&self) -> u32 {
        self.stream_window
    }

    /// Call this before and after each poll of the connection. Says whether it needs another.
    #[inline]
    pub fn adjust(&mut self, connection: &mut impl Connection, shared: &Shared) -> bool {
        self.adjust_to(connection, &shared.intake, now)
    }

    #[inline]
    fn adjust_to(
        &mut self,
        connection: &mut impl Connection,
        intake: &Intake,
        now: impl Fn() -> Moment,
    ) -> bool {
        if intake.acknowledged.get() == self.settings_sent {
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
        let received = intake.received.get();
        if received - self.judged.0 >= self.headroom as u64 {
            self.judge_headroom(received, now());
        }

        // A peer that has yet to accept smaller windows could fill the old ones for every stream.
        let peers_window = self.accepted_window.max(self.stream_window);
        let is_behind = peers_window > wanted;
        intake.has_wide_streams.set(peers_window >= MIN_HEADROOM as u32);
        intake.covered.set(intake.held.get());
        let target = intake.held.get() + self.headroom;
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

impl Drop for Windows {
    fn drop(&mut self) {
        SPARE_HEADROOM.set(SPARE_HEADROOM.get() + self.headroom - MIN_HEADROOM);
    }
}

/// What a connection's streams have taken in.
#[derive(Default)]
pub(super) struct Intake {
    pub received: Cell<u64>,
    /// Bytes for which the peer has not been given its window back.
    pub held: Cell<usize>,
    /// Those of them that are still in the streams' hands.
    pub unread: Cell<usize>,
    /// What was held when the connection's window was last adjusted.
    pub covered: Cell<usize>,
    /// SETTINGS frames that the peer has acknowledged.
    pub acknowledged: Cell<u32>,
    /// The peer has yet to accept any of the windows that are for pressure.
    pub has_wide_streams: Cell<bool>,
}

macro_rules! impl_connection {
    ($connection:ty) => {
        impl Connection for $connection {
            fn set_connection_window(&mut self, bytes: u32) {
                self.set_target_window_size(bytes);
            }

            fn set_stream_window(&mut self, bytes: u32) -> bool {
                self.set_initial_window_size(bytes).is_ok()
            }
        }
    };
}

impl_connection!(h2::server::Connection<Adapter, Bytes>);
impl_connection!(h2::client::Connection<Adapter, Bytes>);

#[cfg(test)]
mod tests {
    use super::*;

    /// The windows that the peer has been given.
    #[derive(Default)]
    struct Granted {
        connection: usize,
        stream: Option<u32>,
    }

    impl Connection for Granted {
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

    fn open() -> (Windows, Granted, Intake) {
        let intake = Intake { acknowledged: Cell::new(1), ..Intake::default() };
        (Windows::at(Moment::ZERO), Granted::default(), intake)
    }

    #[test]
    fn the_connection_keeps_its_headroom_whatever_stalled_streams_hold() {
        let (mut windows, mut granted, intake) = open();
        for held in [1 << 20, 50 << 20, 0] {
            intake.held.set(held);
            windows.adjust_to(&mut granted, &intake, at(0));
            assert_eq!(granted.connection, held + MIN_HEADROOM);
        }
    }

    #[test]
    fn under_pressure_a_peer_gets_no_more_until_it_accepts_smaller_streams() {
        let (mut windows, mut granted, intake) = open();
        let pressure = Pressure::High.apply();
        intake.held.set(1 << 20);
        windows.adjust_to(&mut granted, &intake, at(0));
        assert_eq!((granted.stream, granted.connection), (Some(4 << 10), 0));
        intake.acknowledged.set(2);
        windows.adjust_to(&mut granted, &intake, at(1));
        assert_eq!(granted.connection, (1 << 20) + MIN_HEADROOM);

        drop(pressure);
        assert!(!windows.adjust_to(&mut granted, &intake, at(999)));
        assert!(windows.adjust_to(&mut granted, &intake, at(1_000)));
        assert_eq!(granted.stream, Some(STREAM_WINDOW));
    }

    #[test]
    fn busy_connections_share_a_bounded_headroom_and_give_it_back() {
        let mut all = Vec::from_iter((0..200).map(|_| open()));
        for (windows, granted, intake) in &mut all {
            for _ in 0..20 {
                intake.received.update(|received| received + MAX_HEADROOM as u64);
                windows.adjust_to(granted, intake, at(0));
            }
        }
        let extra = all.iter().map(|(windows, ..)| windows.headroom - MIN_HEADROOM);
        assert!(all[0].0.headroom == MAX_HEADROOM && extra.sum::<usize>() <= SHARED_HEADROOM);
        drop(all);
        assert_eq!(SPARE_HEADROOM.get(), SHARED_HEADROOM);
    }
}
