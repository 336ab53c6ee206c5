//! Carrying out `throttle` and `slice`: how many bytes may pass next, and when.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::{Candidate, Effect, Throttle};

use crate::live::Armed;

/// A throttle passes its rate in this many pieces a second.
const PIECES_PER_SECOND: u64 = 50;
/// A timer that rings late is made up for, up to this, so that the rate holds.
const CATCH_UP: Duration = Duration::from_millis(2);

/// For each throttle on one connection, when its rate next has room.
#[derive(Default)]
pub(crate) struct Paces(RefCell<Vec<(Armed, Moment)>>);

/// Shapes one direction of one exchange or connection.
#[derive(Default)]
pub(crate) struct Shaper {
    /// The piece that is being waited for, and the faults that sized it.
    next: Option<(usize, Moment, Vec<Armed>)>,
    last_piece: Option<Moment>,
    /// That piece left bytes behind, so all the time since has been added by us.
    has_backlog: bool,
}

/// What a shaper may do.
pub(crate) struct Terms<'a> {
    pub paces: &'a Paces,
    /// The time that faults may still add. Once it is spent, the rest passes unshaped.
    pub allowance: &'a Cell<Duration>,
    /// Throttles are bounded by a floor on the rate instead of by the allowance.
    pub is_tcp: bool,
}

impl Shaper {
    /// How many of the `available` bytes pass now, or when to ask again.
    pub fn allow(
        &mut self,
        faults: impl FnOnce() -> Vec<Armed>,
        available: usize,
        terms: &Terms<'_>,
        now: Moment,
    ) -> Result<usize, Moment> {
        if !self.next.as_ref().is_some_and(|(_, _, faults)| faults.iter().all(Armed::is_live)) {
            if let Some(last) = self.last_piece.filter(|_| self.has_backlog && self.next.is_none())
            {
                terms.allowance.update(|left| left.saturating_sub(now.since(last)));
            }
            self.next = Some(self.plan(faults(), available, terms, now));
        }
        match self.next {
            Some((_, due, _)) if due > now => Err(due),
            _ => {
                // For tiny gaps, a timer's lateness is most of the wait.
                let late = self.next.as_ref().map_or(Duration::ZERO, |(_, due, _)| now.since(*due));
                terms.allowance.update(|left| left.saturating_sub(late));
                self.last_piece = Some(now);
                let count = self.next.take().map_or(available, |(bytes, ..)| bytes.min(available));
                self.has_backlog = count < available;
                Ok(count)
            }
        }
    }

    pub fn is_waiting(&self) -> bool {
        self.next.is_some()
    }

    fn plan(
        &self,
        mut faults: Vec<Armed>,
        available: usize,
        terms: &Terms<'_>,
        now: Moment,
    ) -> (usize, Moment, Vec<Armed>) {
        let allowance = terms.allowance.get();
        let is_floored =
            |fault: &Armed| terms.is_tcp && matches!(fault.fault().effect, Effect::Throttle(_));
        faults.retain(|fault| fault.is_live() && (!allowance.is_zero() || is_floored(fault)));
        let piece = |fault: &Armed| match fault.fault().effect {
            Effect::Slice(slice) => slice.bytes,
            Effect::Throttle(throttle) => {
                (throttle.bytes_per_second / PIECES_PER_SECOND).max(1) as usize
            }
            _ => available,
        };
        let bytes = faults.iter().map(piece).fold(available, usize::min);
        let (mut due, mut spent) = (now, Duration::ZERO);
        for fault in &faults {
            let latest = now
                + if is_floored(fault) { time_for(bytes, Throttle::TCP_FLOOR) } else { allowance };
            let wanted = match fault.fault().effect {
                Effect::Slice(slice) => {
                    self.last_piece.map_or(now, |last| (last + slice.gap).min(latest))
                }
                Effect::Throttle(throttle) => {
                    let length = time_for(bytes, throttle.bytes_per_second);
                    let book =
                        |free: Moment| (free.max(now - CATCH_UP) + length).min(latest.max(free));
                    if throttle.per_proxy {
                        fault.shared().book(book)
                    } else {
                        terms.paces.book(fault, book)
                    }
                    .min(latest)
                }
                _ => now,
            };
            due = due.max(wanted);
            if !is_floored(fault) {
                spent = spent.max(wanted.since(now));
            }
        }
        terms.allowance.set(allowance.saturating_sub(spent));
        (bytes, due, faults)
    }
}

impl Paces {
    fn book(&self, fault: &Armed, book: impl Fn(Moment) -> Moment) -> Moment {
        let mut paces = self.0.borrow_mut();
        let mut free = Moment::ZERO;
        paces.retain(|(other, when)| {
            let is_it = other.shared().id == fault.shared().id;
            free = if is_it { *when } else { free };
            other.is_live() && !is_it
        });
        free = book(free);
        paces.push((fault.clone(), free));
        free
    }
}

fn time_for(bytes: usize, bytes_per_second: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64)
}

#[cfg(test)]
mod tests {
    use brownout_policy::scenario::Scenario;

    use super::*;
    use crate::{LiveFault, ProxyId};

    fn armed(fault: &str) -> Armed {
        let text = format!("[[fault]]\nproxy='p'\nttl='1s'\n{fault}");
        let fault = Scenario::from_toml(text.as_bytes(), "").unwrap().faults.remove(0);
        Armed::new(LiveFault::new(0, ProxyId(0), fault, Moment::NEVER))
    }

    /// The milliseconds and pieces that it takes to pass `bytes`, with two seconds' allowance.
    fn pass(fault: &Armed, mut bytes: usize, is_tcp: bool) -> (u128, usize) {
        let (paces, allowance) = (Paces::default(), Cell::new(Duration::from_secs(2)));
        let (start, terms) =
            (Moment::from_nanos(1 << 40), Terms { paces: &paces, allowance: &allowance, is_tcp });
        let (mut shaper, mut now, mut pieces) = (Shaper::default(), start, 0);
        while bytes > 0 {
            match shaper.allow(|| vec![fault.clone()], bytes, &terms, now) {
                Ok(count) => (bytes, pieces) = (bytes - count, pieces + 1),
                Err(due) => now = due,
            }
        }
        (now.since(start).as_millis(), pieces)
    }

    #[test]
    fn a_throttle_keeps_its_rate_until_the_allowance_is_spent_or_on_tcp_for_good() {
        let throttle = armed("kind='throttle'\nbytes_per_second=10000");
        assert_eq!(pass(&throttle, 10_000, false), (998, 50));
        assert_eq!(pass(&throttle, 1_000_000, false).0, 2_000);
        assert_eq!(pass(&throttle, 1_000_000, true).0, 99_998);
    }

    #[test]
    fn a_shared_rate_is_shared_but_leaves_each_tcp_connection_the_floor() {
        let throttle = armed("kind='throttle'\nbytes_per_second=1000\nper='proxy'");
        assert_eq!([0, 1].map(|_| pass(&throttle, 500, false).0), [498, 998]);
        assert_eq!(pass(&throttle, 500, true).0, 500);
    }

    #[test]
    fn the_time_that_sending_each_slice_takes_is_charged_too() {
        let (slice, allowance) =
            (armed("kind='slice'\nbytes=1\ngap='10us'"), Cell::new(Duration::from_secs(2)));
        let (mut shaper, terms) = (
            Shaper::default(),
            Terms { paces: &Paces::default(), allowance: &allowance, is_tcp: false },
        );
        let mut allow = |millis| {
            shaper.allow(
                || vec![slice.clone()],
                1 << 20,
                &terms,
                Moment::ZERO + Duration::from_millis(millis),
            )
        };
        assert_eq!((0..5_000).position(|millis| allow(millis) == Ok(1 << 20)), Some(2_000));
    }

    #[test]
    fn slices_have_their_size_and_gap_and_stop_with_the_fault() {
        let slice = armed("kind='slice'\nbytes=10\ngap='100ms'");
        assert_eq!(pass(&slice, 45, false), (400, 5));
        assert_eq!(pass(&slice, 10_000, true), (2_000, 22));
        slice.end();
        assert_eq!(pass(&slice, 45, false), (0, 1));
    }
}
