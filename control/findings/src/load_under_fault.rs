//! Counts the requests of our own load that were open while a fault was live on one proxy.

use std::time::Duration;

use crate::input::TrafficTick;

#[derive(Default)]
pub(crate) struct LoadUnderFault {
    pub time: Duration,
    completed: u64,
    completed_by_step: Vec<u64>,
    /// The requests that were open when earlier faults ended.
    outlasted: u64,
    /// The requests that were open at the end of the last tick, if a fault was live in it.
    in_flight: u64,
}

impl LoadUnderFault {
    pub fn add(&mut self, tick: &TrafficTick, length: Duration, was_faulted: bool) {
        if !was_faulted {
            self.outlasted += std::mem::take(&mut self.in_flight);
            return;
        }
        self.time += length;
        self.completed += tick.load.requests;
        self.in_flight = tick.load.in_flight;
        self.completed_by_step.resize(tick.steps.len().max(self.completed_by_step.len()), 0);
        for (completed, step) in self.completed_by_step.iter_mut().zip(&tick.steps) {
            *completed += step.requests;
        }
    }

    pub fn requests(&self) -> u64 {
        self.completed + self.outlasted + self.in_flight
    }

    /// A request that is still open may belong to any step, so it counts for each.
    pub fn requests_of_step(&self, step: usize) -> u64 {
        self.completed_by_step.get(step).unwrap_or(&0) + self.outlasted + self.in_flight
    }
}

#[cfg(test)]
mod tests {
    use brownout_policy::Moment;

    use super::*;
    use crate::input::{LoadTick, StepTick};

    #[test]
    fn a_request_counts_once_if_it_ended_under_the_fault_or_outlasted_it() {
        let mut load = LoadUnderFault::default();
        for (requests, in_flight, was_faulted) in
            [(5, 1, false), (10, 30, true), (20, 7, true), (50, 2, false), (50, 2, false)]
        {
            let step = StepTick { name: "order".into(), requests: requests / 5, spans: Vec::new() };
            let tick = TrafficTick {
                ended: Moment::ZERO,
                proxies: Vec::new(),
                added_proxies: Vec::new(),
                load: LoadTick { requests, in_flight, ..LoadTick::default() },
                steps: vec![step],
            };
            load.add(&tick, Duration::from_secs(1), was_faulted);
        }
        assert_eq!((load.time.as_secs(), load.requests(), load.requests_of_step(0)), (2, 37, 13));
    }
}
