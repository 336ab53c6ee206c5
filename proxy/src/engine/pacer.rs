//! Lets bytes pass a few at a time: how many may pass next, and when.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::fault::Throttle;

use super::action::StreamAction;
use super::behavior::{Behavior, Pace};
use super::delay::LatencyBudget;
use super::fault::{HitClaim, ShardFault};

/// A rate is delivered in this many pieces a second.
const PIECES_PER_SECOND: u64 = 50;
/// A timer that fires late is made up for by up to this much, so that the rate holds.
const MAX_CATCH_UP: Duration = Duration::from_millis(2);

/// The faults that pace one message or stream, and their bound.
pub(crate) struct Pacing {
    pub(super) claims: Vec<Rc<HitClaim>>,
    /// Once this is spent, the remaining bytes pass at full speed.
    pub(super) budget: LatencyBudget,
    /// A stream has no end to bound, so a rate on it has a floor and ignores the budget.
    pub(super) has_rate_floor: bool,
}

/// Paces one direction of one exchange or connection.
#[derive(Default)]
pub(super) struct Pacer {
    next_piece: Option<PlannedPiece>,
    last_piece_at: Option<Moment>,
    /// The last piece left bytes behind, so all the time since then was added by a fault.
    has_backlog: bool,
    pieces_sent: u64,
}

struct PlannedPiece {
    bytes: usize,
    due: Moment,
    /// If one of these ends, the piece is planned again.
    faults: Vec<ShardFault>,
}

/// For each rate on one connection, when it next has room. HTTP/2 streams share it.
#[derive(Default)]
pub(crate) struct ConnectionRates(RefCell<Vec<(ShardFault, Moment)>>);

impl Pacer {
    /// Says how many of the `available` bytes pass now, or when to ask again.
    pub fn next(
        &mut self,
        pacing: &Pacing,
        rates: &ConnectionRates,
        available: usize,
        now: Moment,
    ) -> StreamAction {
        let piece = match self.next_piece.take() {
            Some(piece) if piece.faults.iter().all(ShardFault::is_live) => piece,
            Some(_) => self.plan(pacing, rates, available, now),
            None => {
                if let Some(last_piece_at) = self.last_piece_at.filter(|_| self.has_backlog) {
                    pacing.budget.spend(now.since(last_piece_at));
                }
                self.plan(pacing, rates, available, now)
            }
        };
        let due = piece.due;
        if due > now {
            self.next_piece = Some(piece);
            return StreamAction::HoldUntil(due);
        }
        // With tiny gaps, the timer's lateness is most of the wait, so it is charged too.
        pacing.budget.spend(now.since(due));
        let count = piece.bytes.min(available);
        self.last_piece_at = Some(now);
        self.has_backlog = count < available;
        self.pieces_sent += 1;
        StreamAction::Forward(count)
    }

    /// Whether the next piece is planned, by faults that are all still live.
    pub fn has_planned_piece(&self) -> bool {
        self.next_piece.as_ref().is_some_and(|piece| piece.faults.iter().all(ShardFault::is_live))
    }

    pub fn is_waiting(&self) -> bool {
        self.next_piece.is_some()
    }

    fn plan(
        &self,
        pacing: &Pacing,
        rates: &ConnectionRates,
        available: usize,
        now: Moment,
    ) -> PlannedPiece {
        let budget_left = pacing.budget.left();
        let has_floor = |pace| pacing.has_rate_floor && matches!(pace, Pace::Rate { .. });
        let mut paces = Vec::new();
        for claim in &pacing.claims {
            if let Behavior::Pace(_, pace) = claim.fault.behavior()
                && claim.record_hit()
                && (!budget_left.is_zero() || has_floor(pace))
            {
                paces.push((&claim.fault, pace));
            }
        }
        let bytes = paces
            .iter()
            .map(|(fault, pace)| piece_bytes(*pace, fault.id() << 32 | self.pieces_sent))
            .fold(available, usize::min);

        let (mut due, mut charged) = (now, Duration::ZERO);
        for &(fault, pace) in &paces {
            let longest_wait =
                if has_floor(pace) { time_for(bytes, Throttle::TCP_FLOOR) } else { budget_left };
            let latest = now + longest_wait;
            let wanted = match pace {
                Pace::Pieces { gap, .. } => self.last_piece_at.map_or(now, |last| last + gap),
                Pace::Rate { bytes_per_second, is_shared } => {
                    let length = time_for(bytes, bytes_per_second);
                    let advance = |free_at: Moment| {
                        (free_at.max(now - MAX_CATCH_UP) + length).min(latest.max(free_at))
                    };
                    if is_shared {
                        fault.shared().reserve_shared_rate(advance)
                    } else {
                        rates.reserve(fault, advance)
                    }
                }
            };
            let wanted = wanted.min(latest);
            due = due.max(wanted);
            if !has_floor(pace) {
                charged = charged.max(wanted.since(now));
            }
        }
        pacing.budget.spend(charged);
        let faults = paces.into_iter().map(|(fault, _)| fault.clone()).collect();
        PlannedPiece { bytes, due, faults }
    }
}

impl ConnectionRates {
    /// Moves the time at which this fault's rate next has room, and returns the new time.
    fn reserve(&self, fault: &ShardFault, advance: impl Fn(Moment) -> Moment) -> Moment {
        let mut rates = self.0.borrow_mut();
        let known = rates.iter().find(|(other, _)| other.id() == fault.id());
        let free_at = advance(known.map_or(Moment::ZERO, |(_, free_at)| *free_at));
        rates.retain(|(other, _)| other.is_live() && other.id() != fault.id());
        rates.push((fault.clone(), free_at));
        free_at
    }
}

/// The `seed` makes the sizes repeatable.
fn piece_bytes(pace: Pace, seed: u64) -> usize {
    match pace {
        Pace::Pieces { bytes, variation, .. } => {
            fastrand::Rng::with_seed(seed).usize((bytes - variation).max(1)..=bytes + variation)
        }
        Pace::Rate { bytes_per_second, .. } => {
            (bytes_per_second / PIECES_PER_SECOND).max(1) as usize
        }
    }
}

fn time_for(bytes: usize, bytes_per_second: u64) -> Duration {
    Duration::from_secs_f64(bytes as f64 / bytes_per_second as f64)
}

#[cfg(test)]
mod tests {
    use brownout_policy::fault::Candidate;

    use super::*;
    use crate::engine::fault::live_fault;

    fn fault(keys: &str) -> ShardFault {
        ShardFault::new(live_fault(0, keys, Moment::NEVER), || Moment::ZERO)
    }

    fn two_seconds_of(fault: &ShardFault, has_rate_floor: bool) -> Pacing {
        let claims = vec![Rc::new(fault.claim().unwrap())];
        Pacing { claims, budget: LatencyBudget::new(Duration::from_secs(2)), has_rate_floor }
    }

    /// The milliseconds and the pieces that it takes to pass `bytes`.
    fn pass(fault: &ShardFault, mut bytes: usize, has_rate_floor: bool) -> (u128, usize) {
        let (pacing, rates) = (two_seconds_of(fault, has_rate_floor), ConnectionRates::default());
        let start = Moment::from_nanos(1 << 40);
        let (mut pacer, mut now, mut pieces) = (Pacer::default(), start, 0);
        while bytes > 0 {
            match pacer.next(&pacing, &rates, bytes, now) {
                StreamAction::Forward(count) => (bytes, pieces) = (bytes - count, pieces + 1),
                StreamAction::HoldUntil(due) => now = due,
                StreamAction::Cut(_) => unreachable!(),
            }
        }
        (now.since(start).as_millis(), pieces)
    }

    #[test]
    fn a_throttle_keeps_its_rate_until_the_budget_is_spent_or_on_tcp_for_good() {
        let throttle = fault("kind='throttle'\nbytes_per_second=10000");
        assert_eq!(pass(&throttle, 10_000, false), (998, 50));
        assert_eq!(pass(&throttle, 1_000_000, false).0, 2_000);
        assert_eq!(pass(&throttle, 1_000_000, true).0, 99_998);
    }

    #[test]
    fn a_shared_rate_is_shared_but_leaves_each_tcp_connection_the_floor() {
        let throttle = fault("kind='throttle'\nbytes_per_second=1000\nper='proxy'");
        assert_eq!([0, 1].map(|_| pass(&throttle, 500, false).0), [498, 998]);
        assert_eq!(pass(&throttle, 500, true).0, 500);
    }

    #[test]
    fn the_time_that_sending_each_slice_takes_is_charged_too() {
        let pacing = two_seconds_of(&fault("kind='slice'\nbytes=1\ngap='10us'"), false);
        let (mut pacer, rates) = (Pacer::default(), ConnectionRates::default());
        let passes_whole = |millis| {
            let now = Moment::ZERO + Duration::from_millis(millis);
            pacer.next(&pacing, &rates, 1 << 20, now) == StreamAction::Forward(1 << 20)
        };
        assert_eq!((0..5_000).position(passes_whole), Some(2_000));
    }

    #[test]
    fn slices_have_their_size_and_gap_and_stop_with_the_fault() {
        let slice = fault("kind='slice'\nbytes=10\ngap='100ms'");
        assert_eq!(pass(&slice, 45, false), (400, 5));
        assert_eq!(pass(&slice, 10_000, true), (2_000, 22));
        slice.end();
        assert_eq!(pass(&slice, 45, false), (0, 1));
    }
}
