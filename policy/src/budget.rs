//! The token bucket that pays for faults.

use std::time::Duration;

use crate::time::nanos;
use crate::{Moment, show_duration};

/// The size of a bucket, and how fast it fills.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BudgetPolicy {
    pub capacity: u64,
    pub refill_every: Duration,
}

/// A token bucket that starts full and gains one token each `refill_every`, up to its capacity.
#[derive(Debug)]
pub struct Bucket {
    policy: BudgetPolicy,
    /// This includes the reserved tokens, so a long reservation cannot be spent twice.
    tokens: u64,
    reserved: u64,
    refilled_at: Moment,
}

/// Tokens set aside for one run. It cannot be copied, so it is settled once.
#[derive(Debug)]
#[must_use = "a reservation holds its tokens until it is released"]
pub struct Reservation {
    left: u64,
    /// The tokens that were spent and not yet refunded, which is the most that may be refunded.
    taken: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum InsufficientTokens {
    #[error(
        "the faults cost {cost} tokens, which never fits a budget with capacity {capacity}; \
         shorten a ttl or raise the capacity"
    )]
    NeverFits { cost: u64, capacity: u64 },
    #[error(
        "the faults cost {cost} tokens and the budget has {available}; there will be enough in {}",
        show_duration(Duration::from_secs(wait.as_secs_f64().ceil() as u64))
    )]
    NotYet { cost: u64, available: u64, wait: Duration },
    #[error(
        "the faults cost {cost} tokens and other runs hold {reserved}; there will be enough once they end"
    )]
    Held { cost: u64, reserved: u64 },
}

/// Faults and runs are charged for each minute that they start.
pub fn started_minutes(span: Duration) -> u64 {
    nanos(span).div_ceil(60_000_000_000).max(1)
}

impl Reservation {
    /// Merges another reservation of the same run into this one.
    pub fn absorb(&mut self, other: Self) {
        self.left += other.left;
        self.taken += other.taken;
    }
}

impl Bucket {
    pub fn full(policy: BudgetPolicy, now: Moment) -> Self {
        Self { policy, tokens: policy.capacity, reserved: 0, refilled_at: now }
    }

    /// Rebuilds a bucket from its stored `state`. `tokens` include the `reserved` ones.
    pub fn restore(policy: BudgetPolicy, tokens: u64, reserved: u64, refilled_at: Moment) -> Self {
        // Lowering the capacity must not take away tokens that runs have reserved.
        let policy = BudgetPolicy { capacity: policy.capacity.max(reserved), ..policy };
        Self { policy, tokens: tokens.clamp(reserved, policy.capacity), reserved, refilled_at }
    }

    /// Changes the policy. A larger capacity brings no tokens at once, and fills at the usual rate.
    pub fn set_policy(&mut self, policy: BudgetPolicy, now: Moment) {
        let (tokens, refilled_at) = self.state(now);
        *self = Self::restore(policy, tokens, self.reserved, refilled_at);
    }

    /// Returns its tokens, and when it last gained one.
    pub fn state(&mut self, now: Moment) -> (u64, Moment) {
        self.refill(now);
        (self.tokens, self.refilled_at)
    }

    pub fn available(&mut self, now: Moment) -> u64 {
        self.refill(now);
        self.tokens - self.reserved
    }

    pub fn reserve(&mut self, cost: u64, now: Moment) -> Result<Reservation, InsufficientTokens> {
        let (available, capacity) = (self.available(now), self.policy.capacity);
        if cost > capacity {
            return Err(InsufficientTokens::NeverFits { cost, capacity });
        }
        if cost > capacity - self.reserved {
            return Err(InsufficientTokens::Held { cost, reserved: self.reserved });
        }
        if cost > available {
            let enough_at = self.refilled_at + self.time_for(cost - available);
            return Err(InsufficientTokens::NotYet { cost, available, wait: enough_at.since(now) });
        }
        self.reserved += cost;
        Ok(Reservation { left: cost, taken: 0 })
    }

    /// Spends part of a reservation, as a fault starts.
    pub fn take(&mut self, reservation: &mut Reservation, tokens: u64, now: Moment) {
        self.refill(now);
        let tokens = tokens.min(reservation.left);
        reservation.left -= tokens;
        reservation.taken += tokens;
        self.reserved -= tokens;
        self.tokens -= tokens;
    }

    /// Gives back minutes that were paid for and not used, up to the capacity.
    pub fn refund(&mut self, reservation: &mut Reservation, tokens: u64, now: Moment) {
        self.refill(now);
        let tokens = tokens.min(reservation.taken);
        reservation.taken -= tokens;
        self.tokens = (self.tokens + tokens).min(self.policy.capacity);
    }

    /// Frees what was never taken, and returns what the run spent in the end.
    pub fn release(&mut self, reservation: Reservation) -> u64 {
        self.reserved -= reservation.left;
        reservation.taken
    }

    fn refill(&mut self, now: Moment) {
        let earned = nanos(now.since(self.refilled_at)) / nanos(self.policy.refill_every).max(1);
        if earned >= self.policy.capacity - self.tokens {
            self.tokens = self.policy.capacity;
            self.refilled_at = self.refilled_at.max(now);
        } else {
            self.tokens += earned;
            self.refilled_at = self.refilled_at + self.time_for(earned);
        }
    }

    fn time_for(&self, tokens: u64) -> Duration {
        Duration::from_nanos(nanos(self.policy.refill_every).saturating_mul(tokens))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const POLICY: BudgetPolicy =
        BudgetPolicy { capacity: 60, refill_every: Duration::from_secs(3) };

    fn at(seconds: u64) -> Moment {
        Moment::ZERO + Duration::from_secs(seconds)
    }

    #[test]
    fn a_refusal_says_when_there_will_be_enough() {
        let mut bucket = Bucket::full(POLICY, at(0));
        let mut all = bucket.reserve(60, at(100)).unwrap();
        assert_eq!(
            bucket.reserve(1, at(100)).unwrap_err(),
            InsufficientTokens::Held { cost: 1, reserved: 60 }
        );
        bucket.take(&mut all, 60, at(100));
        let refusal = bucket.reserve(5, at(104)).unwrap_err();
        assert_eq!(
            refusal,
            InsufficientTokens::NotYet { cost: 5, available: 1, wait: Duration::from_secs(11) }
        );
        assert!(refusal.to_string().ends_with("enough in 11s"));
        assert!(bucket.reserve(5, at(114)).is_err());
        assert!(bucket.reserve(5, at(115)).is_ok());
        assert_eq!(
            bucket.reserve(61, at(999)).unwrap_err(),
            InsufficientTokens::NeverFits { cost: 61, capacity: 60 }
        );
    }

    #[test]
    fn a_refund_stops_at_the_capacity() {
        let mut bucket = Bucket::full(POLICY, at(0));
        let mut reservation = bucket.reserve(30, at(0)).unwrap();
        bucket.take(&mut reservation, 20, at(0));
        assert_eq!(bucket.available(at(30)), 40);
        bucket.refund(&mut reservation, 18, at(30));
        assert_eq!(bucket.release(reservation), 2);
        assert_eq!(bucket.available(at(30)), 60);
    }

    #[test]
    fn every_started_minute_counts() {
        let minutes = |millis| started_minutes(Duration::from_millis(millis));
        assert_eq!([0, 1, 60_000, 60_001].map(minutes), [1, 1, 1, 2]);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

        /// Over any stretch of time, faults that start and are not refunded cost no more than a
        /// full bucket plus what it earned in that stretch.
        #[test]
        fn no_sequence_overdraws(steps in prop::collection::vec((0..4u8, 0..70u64, 0..8usize, 0..10u64), 1..120)) {
            let mut bucket = Bucket::full(POLICY, at(0));
            let mut runs: Vec<Reservation> = Vec::new();
            let (mut now, mut spent) = (0, 0i64);
            let mut history = vec![(0, 0i64)];
            for (action, tokens, pick, wait) in steps {
                now += wait;
                let before: u64 = runs.iter().map(|run| run.taken).sum();
                let pick = pick % runs.len().max(1);
                let mut settled = 0;
                match (action, runs.get_mut(pick)) {
                    (1, Some(run)) => bucket.take(run, tokens, at(now)),
                    (2, Some(run)) => bucket.refund(run, tokens, at(now)),
                    (3, Some(_)) => settled = bucket.release(runs.swap_remove(pick)),
                    _ => runs.extend(bucket.reserve(tokens, at(now)).ok()),
                }
                spent += (runs.iter().map(|run| run.taken).sum::<u64>() + settled) as i64 - before as i64;
                let reserved: u64 = runs.iter().map(|run| run.left).sum();
                prop_assert!(bucket.available(at(now)) + reserved <= POLICY.capacity);
                for (then, spent_then) in &history {
                    let earned = (now - then).div_ceil(3);
                    prop_assert!(spent - spent_then + reserved as i64 <= (POLICY.capacity + earned) as i64);
                }
                history.push((now, spent));
            }
        }
    }
}
