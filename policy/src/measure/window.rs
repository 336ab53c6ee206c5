//! The sliding window in which a breach is found.

use std::collections::VecDeque;

use super::{Counts, Tally, Thresholds};
use crate::Moment;

#[derive(Debug)]
pub struct Window {
    thresholds: Thresholds,
    ticks: VecDeque<(Moment, Counts)>,
    ended: Counts,
    open_connections: u64,
}

impl Window {
    pub fn new(thresholds: Thresholds) -> Self {
        Self { thresholds, ticks: VecDeque::new(), ended: Counts::default(), open_connections: 0 }
    }

    /// Takes the tally of the tick that ended at `tick`.
    pub fn push(&mut self, tick: Moment, tally: &Tally) {
        self.open_connections = tally.open_connections;
        self.push_counts(tick, tally.counts);
    }

    pub fn push_counts(&mut self, tick: Moment, counts: Counts) {
        self.ticks.push_back((tick, counts));
        self.ended += counts;
        while let Some((_, counts)) =
            self.ticks.pop_front_if(|(ended, _)| tick.since(*ended) >= self.thresholds.window)
        {
            self.ended -= counts;
        }
    }

    /// Each open connection counts as a request.
    pub fn counts(&self) -> Counts {
        Counts { requests: self.ended.requests + self.open_connections, ..self.ended }
    }

    /// Returns the window's counts, if they breach the objective.
    pub fn breach(&self) -> Option<Counts> {
        let counts = self.counts();
        (!self.thresholds.holds(counts)).then_some(counts)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::measure::meter::tests::ms;
    use crate::measure::objective::tests::objective;

    fn tally(requests: u64, failures: u64, open_connections: u64) -> Tally {
        Tally {
            counts: Counts { requests, failures, slow: 0 },
            open_connections,
            ..Tally::default()
        }
    }

    #[test]
    fn failures_leave_after_exactly_one_window() {
        let mut window = Window::new(objective("success_rate=0.99\nwindow='1s'").thresholds(true));
        let breached: Vec<u64> = (1..=30)
            .filter(|tick| {
                window.push(ms(tick * 100), &tally(20, if *tick == 12 { 3 } else { 0 }, 0));
                window.breach().is_some()
            })
            .collect();
        assert_eq!(breached, (12..22).collect::<Vec<_>>());
    }

    #[test]
    fn open_connections_count_towards_n() {
        let mut window = Window::new(objective("success_rate=0.9\nwindow='1s'").thresholds(false));
        window.push(ms(100), &tally(1, 1, 9));
        assert_eq!(window.breach(), None);
        window.push(ms(200), &tally(1, 1, 8));
        assert_eq!(window.breach(), Some(Counts { requests: 10, failures: 2, slow: 0 }));
    }
}
