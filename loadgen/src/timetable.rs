//! When each request is due.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use brownout_policy::Moment;
use brownout_policy::recording::Recording;
use brownout_policy::scenario::RateSchedule;

/// How requests are spaced in time.
#[derive(Clone, Debug)]
pub enum Arrivals {
    Even(RateSchedule),
    Poisson { pace: RateSchedule, seed: u64 },
    Recorded(Arc<Recording>),
}

/// One thread's part of the timetable. The parts add up to the same times for any number of threads.
/// Each time is computed from a count of requests, so rounding never adds up to drift.
pub(crate) struct Timetable {
    arrivals: Arrivals,
    span: Range<Moment>,
    /// Each thread takes every `stride`th request.
    stride: usize,
    /// The sequence number of the next request.
    number: usize,
    /// How many requests an even pace would have sent by then.
    progress: f64,
    random: fastrand::Rng,
    due: Moment,
}

impl Timetable {
    pub fn new(arrivals: Arrivals, span: Range<Moment>, thread: usize, threads: usize) -> Self {
        let seed = match arrivals {
            Arrivals::Poisson { seed, .. } => seed,
            Arrivals::Even(_) | Arrivals::Recorded(_) => 0,
        };
        let random = fastrand::Rng::with_seed(seed);
        let mut timetable = Self {
            arrivals,
            span,
            stride: threads,
            number: 0,
            progress: 0.0,
            random,
            due: Moment::NEVER,
        };
        timetable.advance(thread);
        timetable
    }

    pub fn empty() -> Self {
        Self::new(Arrivals::Even(RateSchedule::steady(0.0)), Moment::ZERO..Moment::ZERO, 0, 1)
    }

    /// [`Moment::NEVER`] once the timetable is over.
    pub fn next_due(&self) -> Moment {
        self.due
    }

    /// The next request's time, if that has come.
    pub fn take_due(&mut self, now: Moment) -> Option<Moment> {
        let due = self.due;
        if due > now {
            return None;
        }
        self.advance(self.stride);
        Some(due)
    }

    fn advance(&mut self, requests: usize) {
        self.number += requests;
        let time: Option<Duration> = match &self.arrivals {
            Arrivals::Even(pace) => pace.time_of(self.number as f64),
            Arrivals::Poisson { pace, .. } => {
                // The gaps of a Poisson process are exponential.
                for _ in 0..requests {
                    self.progress -= (1.0 - self.random.f64()).ln();
                }
                pace.time_of(self.progress)
            }
            Arrivals::Recorded(recording) => recording.requests.get(self.number).map(|(at, _)| *at),
        };
        self.due = match time {
            Some(time) if self.span.contains(&(self.span.start + time)) => self.span.start + time,
            _ => Moment::NEVER,
        };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hour(arrivals: &Arrivals, threads: usize) -> Vec<Moment> {
        let span = Moment::ZERO..Moment::ZERO + Duration::from_secs(3600);
        let part = |thread| {
            let mut timetable = Timetable::new(arrivals.clone(), span.clone(), thread, threads);
            std::iter::from_fn(move || timetable.take_due(Moment::NEVER - Duration::from_nanos(1)))
        };
        let mut times: Vec<_> = (0..threads).flat_map(part).collect();
        times.sort();
        times
    }

    #[test]
    fn threads_share_an_even_timetable_with_no_drift() {
        let times = hour(&Arrivals::Even(RateSchedule::steady(7.0)), 3);
        assert_eq!(times.len(), 7 * 3600);
        assert_eq!(times[7 * 3599], Moment::ZERO + Duration::from_secs(3599));
    }

    #[test]
    fn poisson_gaps_are_exponential_and_follow_the_seed_alone() {
        let poisson = |seed| Arrivals::Poisson { pace: RateSchedule::steady(10.0), seed };
        let times = hour(&poisson(1), 1);
        assert!(times == hour(&poisson(1), 3) && times != hour(&poisson(2), 1));
        for (millis, share) in [(0, 1.0), (100, 0.368), (300, 0.050)] {
            let longer = times
                .windows(2)
                .filter(|pair| pair[1].since(pair[0]).as_millis() >= millis)
                .count();
            assert!(
                (longer as f64 / 36_000.0 - share).abs() < 0.015,
                "{longer} gaps over {millis} ms"
            );
        }
    }

    #[test]
    fn nothing_is_due_early_or_on_an_empty_timetable() {
        let mut timetable = Timetable::new(
            Arrivals::Even(RateSchedule::steady(1.0)),
            Moment::from_nanos(5)..Moment::NEVER,
            0,
            1,
        );
        assert_eq!(timetable.take_due(Moment::from_nanos(4)), None);
        assert_eq!(Timetable::empty().next_due(), Moment::NEVER);
    }
}
