//! The soak: a period without faults after the cases, in which canaries run and metrics are sampled.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use brownout_policy::show_duration;

use crate::campaign::Campaign;
use crate::candidate::Candidate;
use crate::error::Result;
use crate::harness::TestHarness;
use crate::plan::Soak;
use crate::processes::resource_usage;
use crate::record::{Attempt, Outcome, SoakRecord, SoakSample, now};
use crate::runner::sleep_unless_stopping;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum SoakTask {
    Canary(usize),
    SoakSample,
}

/// Says which task is due next, in time since the soak began. An interval counts as measured only
/// when a sample ends it, so a soak that stalls lasts longer.
struct SoakSchedule<'a> {
    soak: &'a Soak,
    canaries_due: Vec<Duration>,
    interval_start: Duration,
    measured: Duration,
}

impl<'a> SoakSchedule<'a> {
    fn new(soak: &'a Soak) -> Self {
        let zero = Duration::ZERO;
        Self {
            soak,
            canaries_due: vec![zero; soak.canaries.len()],
            interval_start: zero,
            measured: zero,
        }
    }

    fn sample_interval(&self) -> Duration {
        self.soak.sample_every.min(self.soak.duration - self.measured)
    }

    fn next(&self) -> Option<(Duration, SoakTask)> {
        if self.measured >= self.soak.duration {
            return None;
        }
        let mut next = (self.interval_start + self.sample_interval(), SoakTask::SoakSample);
        for (index, &due) in self.canaries_due.iter().enumerate() {
            if due < next.0 {
                next = (due, SoakTask::Canary(index));
            }
        }
        Some(next)
    }

    /// After a delay of a whole period, the missed tasks are skipped instead of run in a burst.
    fn mark_done(&mut self, task: SoakTask, now: Duration) {
        let reschedule_from =
            |due: Duration, period: Duration| if now < due + period { due } else { now };
        match task {
            SoakTask::Canary(index) => {
                let every = self.soak.canaries[index].every;
                self.canaries_due[index] = reschedule_from(self.canaries_due[index], every) + every;
            }
            SoakTask::SoakSample => {
                let sample_interval = self.sample_interval();
                self.interval_start =
                    reschedule_from(self.interval_start + sample_interval, sample_interval);
                self.measured += sample_interval;
            }
        }
    }
}

pub(crate) fn run_soak(harness: &mut TestHarness<'_>, candidate: &Candidate) -> Result<Attempt> {
    let mut attempt = Attempt::begin(now());
    if harness.run_baseline(&mut attempt)? {
        attempt.soak = Some(run_schedule(harness, candidate, &mut attempt)?);
        harness.run_final_smoke(&mut attempt)?;
    }
    Ok(harness.finish_attempt(attempt))
}

/// Stops at the first problem, which it records in `attempt`.
fn run_schedule(
    harness: &TestHarness<'_>,
    candidate: &Candidate,
    attempt: &mut Attempt,
) -> Result<SoakRecord> {
    let runner = harness.runner;
    let soak = &harness.campaign.plan.soak;
    let mut record =
        SoakRecord { canary_passes: vec![0; soak.canaries.len()], ..SoakRecord::default() };
    let mut schedule = SoakSchedule::new(soak);
    let started_at = Instant::now();
    while attempt.has_passed()
        && let Some((due, task)) = schedule.next()
    {
        sleep_unless_stopping(runner, due.saturating_sub(started_at.elapsed()));
        if runner.is_stopping() {
            return Ok(record);
        }
        schedule.mark_done(task, started_at.elapsed());
        match task {
            SoakTask::Canary(index) => {
                let run = harness.run_scenario(&harness.campaign.canaries[index])?;
                if run.outcome == Outcome::Passed {
                    record.canary_passes[index] += 1;
                } else {
                    let reason = format!("the canary `{}`: {}", run.scenario, run.explanation());
                    attempt.record_problem(run.outcome, reason);
                    attempt.run = Some(run);
                }
            }
            SoakTask::SoakSample => match take_sample(harness, candidate) {
                Ok(sample) => {
                    record.samples.push(sample);
                    record.measured_ms = schedule.measured.as_millis() as u64;
                    runner.log(&progress_line(&schedule, &record));
                }
                Err(_) if runner.is_stopping() => return Ok(record),
                Err(reason) => attempt.record_problem(Outcome::Failed, reason),
            },
        }
    }
    if attempt.has_passed()
        && let Err(reason) = check_canary_counts(harness.campaign, &record)
    {
        attempt.record_problem(Outcome::Failed, reason);
    }
    Ok(record)
}

fn progress_line(schedule: &SoakSchedule<'_>, record: &SoakRecord) -> String {
    let measured = show_duration(schedule.measured);
    let total = show_duration(schedule.soak.duration);
    let passes: u64 = record.canary_passes.iter().sum();
    format!("soak: {measured} of {total}, canary passes: {passes}")
}

fn check_canary_counts(campaign: &Campaign, record: &SoakRecord) -> Result<(), String> {
    for (index, canary) in campaign.plan.soak.canaries.iter().enumerate() {
        let passes = record.canary_passes[index];
        if passes < canary.min_count {
            let name = &campaign.canaries[index].name;
            return Err(format!(
                "the canary `{name}` ran {passes} times, and needs {}",
                canary.min_count
            ));
        }
    }
    Ok(())
}

fn take_sample(harness: &TestHarness<'_>, candidate: &Candidate) -> Result<SoakSample, String> {
    harness.check_candidate(candidate)?;
    let mut metrics = BTreeMap::new();
    if let Some(service) = &harness.service {
        for (name, value) in resource_usage(service.id()) {
            // A service that has left its process group reads as zero, which is not a measurement.
            if value > 0.0 {
                metrics.insert(name.to_owned(), value);
            }
        }
    }
    for metric in &harness.campaign.plan.soak.metrics {
        let name = &metric.name;
        let text = harness
            .read_value(&metric.reading)
            .map_err(|reason| format!("the metric `{name}` cannot be read: {reason}"))?;
        let value = match text.parse::<f64>() {
            Ok(value) if value.is_finite() => value,
            _ => return Err(format!("the metric `{name}` is not a number")),
        };
        if let Some(limit) = metric.at_most
            && value > limit
        {
            return Err(format!("the metric `{name}` is {value}, and may be at most {limit}"));
        }
        metrics.insert(name.clone(), value);
    }
    Ok(SoakSample { at: now(), metrics })
}

#[cfg(test)]
mod tests {
    use crate::plan::Plan;

    use super::*;

    /// Returns the second at which the soak ends, the number of samples, and each canary's runs.
    fn simulate(soak: &str, stall: Option<(u64, u64)>) -> (u64, u64, Vec<u64>) {
        let plan = format!("smoke = 's'\n[[case]]\nscenario = 'a'\n{soak}");
        let soak = Plan::from_toml(plan.as_bytes(), "plan").unwrap().soak;
        let (mut schedule, mut now) = (SoakSchedule::new(&soak), Duration::ZERO);
        let (mut samples, mut tasks) = (0, vec![0; soak.canaries.len()]);
        while let Some((due, task)) = schedule.next() {
            now = now.max(due);
            if let Some((_, until)) =
                stall.filter(|(from, until)| (*from..*until).contains(&now.as_secs()))
            {
                now = Duration::from_secs(until);
            }
            schedule.mark_done(task, now);
            match task {
                SoakTask::Canary(index) => tasks[index] += 1,
                SoakTask::SoakSample => samples += 1,
            }
        }
        (now.as_secs(), samples, tasks)
    }

    #[test]
    fn each_canary_keeps_its_own_cadence() {
        let canaries = "[[soak.canary]]\nscenario = 'a'\nevery = '10s'\n[[soak.canary]]\nscenario = 'b'\nevery = '4m'";
        assert_eq!(simulate(canaries, None), (900, 15, vec![90, 4]));
        assert_eq!(simulate("[soak]\nduration = '90s'", None), (90, 2, vec![3]));
    }

    #[test]
    fn time_in_which_nothing_was_measured_does_not_count() {
        let (end, samples, tasks) = simulate("", Some((100, 700)));
        assert_eq!((end, samples), (700 + 13 * 60, 15));
        assert!(tasks[0] <= 31, "{tasks:?}");
    }
}
