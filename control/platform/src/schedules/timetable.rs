//! The times at which a cron expression fires.

use std::fmt::Display;
use std::time::Duration;

use brownout_model::Timestamp;
use chrono::DateTime;
use croner::Cron;
use croner::parser::{CronParser, Seconds, Year};

use crate::error::{Error, Result};

const MAX_CRON_BYTES: usize = 200;
/// Enough to see every gap of a day and the one across midnight, even at one fire a minute.
const FIRES_SAMPLED: usize = 1_500;
/// Long enough to include a 29 February, which can be eight years away.
const SAMPLE_HORIZON: Duration = Duration::from_secs(9 * 366 * 86_400);

pub(super) struct Timetable(Cron);

impl Timetable {
    pub fn parse(cron: &str) -> Result<Self> {
        let invalid = |cause: &dyn Display| {
            Error::invalid(format!("cron: {cause}; write five fields, as in \"30 4 * * mon-fri\""))
        };
        if cron.len() > MAX_CRON_BYTES || !cron.is_ascii() {
            return Err(invalid(&format_args!("it has at most {MAX_CRON_BYTES} ASCII characters")));
        }
        let parser =
            CronParser::builder().seconds(Seconds::Disallowed).year(Year::Disallowed).build();
        match parser.parse(cron) {
            Ok(cron) => Ok(Self(cron)),
            Err(error) => Err(invalid(&error.to_string().trim_end_matches('.'))),
        }
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = DateTime::from_timestamp(time.ms() / 1_000, 0)?;
        let next = self.0.find_next_occurrence(&time, false).ok()?;
        Some(Timestamp::from_ms(next.timestamp_millis()))
    }

    /// Yields `first`, and then every later fire time.
    pub fn times_from(&self, first: Option<Timestamp>) -> impl Iterator<Item = Timestamp> {
        std::iter::successors(first, |time| self.next_after(*time))
    }

    /// The shortest time between two fires. This can be slow, so never call it in a transaction.
    pub fn shortest_interval(&self, now: Timestamp) -> Result<Duration> {
        let times: Vec<_> = self
            .times_from(self.next_after(now))
            .take(FIRES_SAMPLED)
            .take_while(|time| time.since(now) < SAMPLE_HORIZON)
            .collect();
        if times.is_empty() {
            return Err(Error::invalid("cron: it never fires"));
        }
        let intervals = times.windows(2).map(|pair| pair[1].since(pair[0]));
        Ok(intervals.min().unwrap_or(Duration::MAX))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_two_fires_are_found_wherever_they_are() {
        let now = "2030-01-01 00:00:30".parse().unwrap();
        let shortest = |cron| Timetable::parse(cron)?.shortest_interval(now);
        for (cron, minutes) in [
            ("0 * * * *", 60),
            (" 30 4 * * Mon ", 10_080),
            ("@daily", 1_440),
            ("0,30 5 1 1 *", 30),
            ("5,55 0,23 * * *", 10),
        ] {
            assert_eq!(shortest(cron), Ok(Duration::from_mins(minutes)), "{cron}");
        }
        for (cron, message) in [
            ("0 0 31 2 *", "never fires"),
            ("* * * * * *", "five fields"),
            ("61 * * * *", "five fields"),
            ("", "five fields"),
        ] {
            assert!(shortest(cron).unwrap_err().to_string().contains(message), "{cron}");
        }
    }
}
