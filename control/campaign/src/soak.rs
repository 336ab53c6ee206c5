//! The quiet stretch after the cases: canaries, samples, and the same candidate throughout.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::plan::Soak;
use brownout_policy::show_duration;

use crate::candidate::Candidate;
use crate::error::Result;
use crate::processes::usage;
use crate::record::{Attempt, Outcome, Sample, SoakRecord, now};
use crate::runner::pause;
use crate::stage::Stage;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Turn {
    Canary(usize),
    Sample,
}

/// Time counts as measured only when a sample closes it, so a stalled soak grows longer.
struct Timetable<'a> {
    soak: &'a Soak,
    canaries_due: Vec<Duration>,
    stretch_began: Duration,
    measured: Duration,
}

impl<'a> Timetable<'a> {
    fn new(soak: &'a Soak) -> Self {
        let zero = Duration::ZERO;
        Self {
            soak,
            canaries_due: vec![zero; soak.canaries.len()],
            stretch_began: zero,
            measured: zero,
        }
    }

    fn stretch(&self) -> Duration {
        self.soak.sample_every.min(self.soak.duration - self.measured)
    }

    fn next(&self) -> Option<(Duration, Turn)> {
        let canaries =
            self.canaries_due.iter().enumerate().map(|(index, due)| (*due, Turn::Canary(index)));
        let turns =
            [(self.stretch_began + self.stretch(), Turn::Sample)].into_iter().chain(canaries);
        turns.min_by_key(|(due, _)| *due).filter(|_| self.measured < self.soak.duration)
    }

    /// Turns that were missed are skipped, and never made up in a burst.
    fn take(&mut self, turn: Turn, now: Duration) {
        let on_time = |due: Duration, period: Duration| if now < due + period { due } else { now };
        match turn {
            Turn::Canary(index) => {
                let every = self.soak.canaries[index].every;
                self.canaries_due[index] = on_time(self.canaries_due[index], every) + every;
            }
            Turn::Sample => {
                let stretch = self.stretch();
                self.stretch_began = on_time(self.stretch_began + stretch, stretch);
                self.measured += stretch;
            }
        }
    }
}

impl Stage<'_> {
    pub fn soak(&mut self, pinned: &Candidate) -> Result<Attempt> {
        let mut attempt = Attempt::begin(now());
        if self.is_healthy(&mut attempt)? {
            attempt.soak = Some(self.keep_watch(pinned, &mut attempt)?);
            self.close_with_smoke(&mut attempt)?;
        }
        Ok(self.end(attempt))
    }

    /// Why the candidate is not known to be `pinned`.
    pub fn has_drifted(&self, pinned: &Candidate) -> Option<String> {
        match Candidate::read(self) {
            Ok(current) => {
                (current != *pinned).then(|| format!("the candidate changed to {current}"))
            }
            Err(why) => Some(why),
        }
    }

    fn keep_watch(&self, pinned: &Candidate, attempt: &mut Attempt) -> Result<SoakRecord> {
        let soak = &self.matrix.plan.soak;
        let mut record =
            SoakRecord { canary_passes: vec![0; soak.canaries.len()], ..SoakRecord::default() };
        let (mut timetable, began) = (Timetable::new(soak), Instant::now());
        while let Some((due, turn)) = timetable.next().filter(|_| attempt.has_passed()) {
            pause(self.runner, due.saturating_sub(began.elapsed()));
            if self.runner.is_stopping() {
                return Ok(record);
            }
            timetable.take(turn, began.elapsed());
            match turn {
                Turn::Canary(index) => {
                    let run = self.run(&self.matrix.canaries[index])?;
                    if run.outcome == Outcome::Passed {
                        record.canary_passes[index] += 1;
                    } else {
                        attempt.mark(
                            run.outcome,
                            format!("the canary `{}`: {}", run.scenario, run.why()),
                        );
                        attempt.run = Some(run);
                    }
                }
                Turn::Sample => match self.has_drifted(pinned).map_or_else(|| self.sample(), Err) {
                    Ok(sample) => {
                        record.samples.push(sample);
                        record.measured_ms = timetable.measured.as_millis() as u64;
                        let (measured, whole) =
                            (show_duration(timetable.measured), show_duration(soak.duration));
                        let passes: u64 = record.canary_passes.iter().sum();
                        self.runner
                            .note(&format!("soak: {measured} of {whole}, canary passes: {passes}"));
                    }
                    Err(_) if self.runner.is_stopping() => return Ok(record),
                    Err(why) => attempt.mark(Outcome::Failed, why),
                },
            }
        }
        for ((canary, scenario), passes) in
            soak.canaries.iter().zip(&self.matrix.canaries).zip(&record.canary_passes)
        {
            if attempt.has_passed() && *passes < canary.min_count {
                let why = format!(
                    "the canary `{}` ran {passes} times, and needs {}",
                    scenario.name, canary.min_count
                );
                attempt.mark(Outcome::Failed, why);
            }
        }
        Ok(record)
    }

    fn sample(&self) -> Result<Sample, String> {
        let own = self.service.iter().flat_map(|service| usage(service.id()));
        // A service that has left its process group cannot be measured from here.
        let mut metrics: BTreeMap<_, _> = own
            .filter(|(_, value)| *value > 0.0)
            .map(|(name, value)| (name.into(), value))
            .collect();
        for metric in &self.matrix.plan.soak.metrics {
            let name = &metric.name;
            let text = self
                .read(&metric.reading)
                .map_err(|why| format!("the metric `{name}` cannot be read: {why}"))?;
            let value = text.parse().ok().filter(|value: &f64| value.is_finite());
            let value = value.ok_or_else(|| format!("the metric `{name}` is not a number"))?;
            if let Some(most) = metric.at_most.filter(|most| value > *most) {
                return Err(format!("the metric `{name}` is {value}, and may be at most {most}"));
            }
            metrics.insert(name.clone(), value);
        }
        Ok(Sample { at: now(), metrics })
    }
}

#[cfg(test)]
mod tests {
    use crate::plan::Plan;

    use super::*;

    /// The second at which it ends, the samples, and each canary's turns.
    fn played(soak: &str, stall: Option<(u64, u64)>) -> (u64, u64, Vec<u64>) {
        let plan = format!("smoke = 's'\n[[case]]\nscenario = 'a'\n{soak}");
        let soak = Plan::from_toml(plan.as_bytes(), "plan").unwrap().soak;
        let (mut timetable, mut now) = (Timetable::new(&soak), Duration::ZERO);
        let (mut samples, mut turns) = (0, vec![0; soak.canaries.len()]);
        while let Some((due, turn)) = timetable.next() {
            now = now.max(due);
            if let Some((_, until)) =
                stall.filter(|(from, until)| (*from..*until).contains(&now.as_secs()))
            {
                now = Duration::from_secs(until);
            }
            timetable.take(turn, now);
            match turn {
                Turn::Canary(index) => turns[index] += 1,
                Turn::Sample => samples += 1,
            }
        }
        (now.as_secs(), samples, turns)
    }

    #[test]
    fn each_canary_keeps_its_own_cadence() {
        let canaries = "[[soak.canary]]\nscenario = 'a'\nevery = '10s'\n[[soak.canary]]\nscenario = 'b'\nevery = '4m'";
        assert_eq!(played(canaries, None), (900, 15, vec![90, 4]));
        assert_eq!(played("[soak]\nduration = '90s'", None), (90, 2, vec![3]));
    }

    #[test]
    fn time_in_which_nothing_was_measured_does_not_count() {
        let (end, samples, turns) = played("", Some((100, 700)));
        assert_eq!((end, samples), (700 + 13 * 60, 15));
        assert!(turns[0] <= 31, "{turns:?}");
    }
}
