//! When each request is due.

use std::ops::Range;
use std::time::Duration;

use brownout_policy::Moment;

/// One thread's part of an even timetable. Each time comes from its request's number, so rounding
/// never adds up to drift.
#[derive(Debug, Default)]
pub(crate) struct Timetable {
    rate: f64,
    span: Range<Moment>,
    next: u64,
    stride: u64,
}

impl Timetable {
    pub fn new(rate: f64, span: Range<Moment>, thread: usize, threads: usize) -> Self {
        Self { rate, span, next: thread as u64, stride: threads as u64 }
    }

    /// [`Moment::NEVER`] once the timetable is over.
    pub fn next_due(&self) -> Moment {
        let due = self.span.start
            + Duration::from_nanos((self.next as f64 * 1e9 / self.rate).round() as u64);
        if self.span.contains(&due) { due } else { Moment::NEVER }
    }

    /// The next request's time, if that has come.
    pub fn take_due(&mut self, now: Moment) -> Option<Moment> {
        let due = Some(self.next_due()).filter(|due| *due <= now)?;
        self.next += self.stride;
        Some(due)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_hour_on_three_threads_has_exactly_its_requests() {
        let end = Moment::ZERO + Duration::from_secs(3600);
        let mut times = Vec::new();
        for thread in 0..3 {
            let mut timetable = Timetable::new(7.0, Moment::ZERO..end, thread, 3);
            times.extend(std::iter::from_fn(|| timetable.take_due(end)));
        }
        times.sort();
        assert_eq!(times.len(), 7 * 3600);
        assert_eq!(times[7 * 3599], Moment::ZERO + Duration::from_secs(3599));
    }

    #[test]
    fn nothing_is_due_early_or_on_an_empty_timetable() {
        let mut timetable = Timetable::new(1.0, Moment::from_nanos(5)..Moment::NEVER, 0, 1);
        assert_eq!(timetable.take_due(Moment::from_nanos(4)), None);
        assert_eq!(Timetable::default().next_due(), Moment::NEVER);
    }
}
