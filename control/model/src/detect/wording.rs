//! Which findings the evidence about one endpoint amounts to, and how to say them.

use std::time::Duration;

use brownout_policy::findings::FindingKind;
use brownout_policy::measure::Counts;
use brownout_policy::{Moment, counted};

use super::history::{Repeats, Seen};
use super::{Front, Stats};
use crate::{Finding, Storm, Sureness};

/// A service that stops when its caller does may take this long to notice.
const NOTICE: Duration = Duration::from_millis(100);
/// A rate is not compared with a baseline of fewer attempts.
const LEAST_BASELINE: u64 = 10;

/// What holds for all the endpoints of one proxy.
pub(super) struct Case<'a> {
    pub proxy: &'a str,
    pub origin: Moment,
    pub max_attempts: usize,
    /// How long faults were live, if our load fixes the rate of operations.
    pub under_steady_load: Option<Duration>,
    /// What the service answered our load, if that drives it.
    pub answered: Option<Counts>,
    /// The least patient place where callers gave up: a proxy, or with no name our load.
    pub front: Option<(Option<&'a str>, Front)>,
}

impl Case<'_> {
    pub fn findings(&self, stats: &Stats) -> impl Iterator<Item = Finding> {
        [
            self.double_write(stats),
            self.retry_storm(stats).or_else(|| self.storm_by_rate(stats)),
            self.ignored_retry_after(stats),
            self.timeout_inversion(stats),
            self.lost_write(stats),
        ]
        .into_iter()
        .flatten()
    }

    fn double_write(&self, stats: &Stats) -> Option<Finding> {
        let Repeats { doubled, hedged, doubled_for_certain, doubled_with_new_key, .. } =
            &stats.repeats;
        let key = match (&stats.endpoint.path, *doubled_with_new_key) {
            (None, _) => "",
            (_, 0) => ", with no idempotency key",
            (_, new) if new == doubled.seen.count => ", with a different idempotency key",
            _ => ", with no idempotency key or a different one",
        };
        let Some(sureness) = stats.repeats.sureness(doubled) else {
            let finding = self.finding(
                FindingKind::DoubleWrite,
                stats,
                stats.repeats.beyond_chance(hedged)?,
                hedged.seen,
            );
            let summary = format!(
                "{} reached the upstream again while the first was held",
                some_of(hedged.seen.count, hedged.occasions, "delayed write")
            );
            return Some(Finding { summary, ..finding });
        };
        let mut finding = self.finding(FindingKind::DoubleWrite, stats, sureness, doubled.seen);
        finding.summary = format!(
            "{} whose answer was lost reached the upstream again{key}",
            some_of(doubled.seen.count, doubled.occasions, "write")
        );
        if *doubled_for_certain == 0 {
            finding.sureness = Sureness::Likely;
            finding.basis = "the upstream was not seen to answer both".into();
        } else if stats.repeats.is_thin() && stats.repeats.doubled_promptly == 0 {
            finding.sureness = Sureness::Likely;
            finding.basis =
                "it came late for a retry, and there was little other traffic to compare with"
                    .into();
        }
        Some(finding)
    }

    fn lost_write(&self, stats: &Stats) -> Option<Finding> {
        let (Counts { requests, failures, .. }, never_done) =
            (self.answered?, stats.repeats.never_done);
        let count = never_done.count.checked_sub(failures).filter(|count| *count > 0)?;
        let is_whole = |writes: u64| writes > 0 && writes.is_multiple_of(requests);
        // No write is missing, so the retries differed from the first attempts.
        if is_whole(stats.done) {
            return None;
        }
        let (at_most, basis) = if is_whole(stats.done + never_done.count) {
            (Sureness::Sure, "every other request of the load made its write")
        } else {
            (Sureness::Likely, "the writes do not match the load's requests one for one")
        };
        let sureness = stats.repeats.as_one_offs()?.min(at_most);
        Some(Finding {
            summary: format!(
                "{} that a fault turned away never reached the upstream, and the service answered with a success",
                counted(count, "write")
            ),
            basis: basis.into(),
            ..self.finding(FindingKind::LostWrite, stats, sureness, Seen { count, ..never_done })
        })
    }

    fn retry_storm(&self, stats: &Stats) -> Option<Finding> {
        let repeats = &stats.repeats;
        let Repeats { stormed, retried, most_attempts, .. } = repeats;
        // Where nothing comes twice by itself, a long run of attempts can only be one caller's.
        let by_retries = repeats
            .sureness(retried)
            .filter(|_| repeats.control.seen.count == 0 && stormed.seen.count > 0);
        // One operation that comes again and again may be a poller's.
        let by_retries =
            by_retries.min(Some(if repeats.is_thin() { Sureness::Likely } else { Sureness::Sure }));
        let sureness = repeats.beyond_chance(stormed).max(by_retries)?;
        let factor = rounded(repeats.attempts_when_harmed as f64 / stormed.occasions as f64);
        let backed_off = repeats.storms_backed_off * 2 > stormed.seen.count;
        Some(Finding {
            summary: format!(
                "{} that a fault hit took over {} attempts, and up to {most_attempts}: {factor} times the baseline, {}",
                some_of(stormed.seen.count, stormed.occasions, "operation"),
                self.max_attempts,
                if backed_off { "with backoff" } else { "with no backoff" }
            ),
            storm: Some(Storm {
                factor,
                most_attempts: Some(*most_attempts),
                backed_off: Some(backed_off),
            }),
            ..self.finding(FindingKind::RetryStorm, stats, sureness, stormed.seen)
        })
    }

    /// Identical requests hide whose retry is whose, but not how many there are.
    fn storm_by_rate(&self, stats: &Stats) -> Option<Finding> {
        let (rate, under_fault) = (&stats.rate, self.under_steady_load?);
        if rate.baseline_peak < LEAST_BASELINE || rate.peak_over.is_zero() {
            return None;
        }
        // One more for the request that straddles the baseline's edge.
        let expected =
            (rate.baseline_peak + 1) as f64 * under_fault.div_duration_f64(rate.peak_over);
        let (bound, attempts) = (expected * self.max_attempts as f64, rate.under_fault as f64);
        // The extra attempts must be accounted for by failures that the fault caused.
        if attempts <= bound + 3.0 * bound.sqrt()
            || (stats.harmed.count as f64) < (attempts - expected) / 2.0
        {
            return None;
        }
        let factor = rounded(attempts / expected);
        Some(Finding {
            summary: format!(
                "under the fault, attempts came at {factor} times the baseline's rate, and the bound is {}",
                self.max_attempts
            ),
            basis: "the load on the service was the same throughout".into(),
            storm: Some(Storm { factor, most_attempts: None, backed_off: None }),
            ..self.finding(FindingKind::RetryStorm, stats, Sureness::Sure, stats.harmed)
        })
    }

    fn ignored_retry_after(&self, stats: &Stats) -> Option<Finding> {
        let (hasty, (asked, taken)) = (&stats.repeats.hasty, stats.repeats.hastiest?);
        let summary = format!(
            "{} told to wait came again too soon: after as little as {} ms, where {} ms was asked",
            some_of(hasty.seen.count, hasty.occasions, "operation"),
            taken.as_millis(),
            asked.as_millis()
        );
        Some(Finding {
            summary,
            ..self.finding(
                FindingKind::IgnoredRetryAfter,
                stats,
                stats.repeats.sureness(hasty)?,
                hasty.seen,
            )
        })
    }

    fn timeout_inversion(&self, stats: &Stats) -> Option<Finding> {
        let outwaited = self.front.and_then(|(name, front)| {
            // A wait longer than any at the front has outlasted whichever request there caused it.
            let patience = front.patience.longest_wait;
            let count = stats.slowed_waits.count_above(patience + patience / 100 + NOTICE);
            let sureness = if count.min(front.patience.gave_up) >= 3 { Sureness::Sure } else { Sureness::Likely };
            let callers = name.map_or("the load".into(), |name| format!("callers of `{name}`"));
            (count > 0).then(|| Finding {
                summary: format!(
                    "{} went on waiting, for up to {:.0} ms, although {callers} gave up within {} ms",
                    counted(count, "call"),
                    stats.slowed_waits.quantile_ms(1.0).unwrap_or_default(),
                    patience.as_millis()
                ),
                basis: format!("callers in front gave up on {}, and never waited as long", counted(front.patience.gave_up, "request")),
                ..self.finding(FindingKind::TimeoutInversion, stats, sureness, Seen { count, ..stats.slowed })
            })
        });
        let late = stats.late_writes;
        let finished_late = (late.count > 0).then(|| Finding {
            summary: format!(
                "the upstream finished {} after the caller had left",
                counted(late.count, "write")
            ),
            basis:
                "the caller closed its connection, and then the upstream answered with a success"
                    .into(),
            ..self.finding(FindingKind::TimeoutInversion, stats, Sureness::Sure, late)
        });
        finished_late.into_iter().chain(outwaited).max_by_key(|finding| finding.sureness)
    }

    fn finding(&self, kind: FindingKind, stats: &Stats, sureness: Sureness, seen: Seen) -> Finding {
        let at = |moment: Moment| moment.since(self.origin).as_millis() as u64;
        let repeats = &stats.repeats;
        let basis = match (repeats.one_offs(), repeats.control.seen.count) {
            (0, 0) => format!(
                "none ended well, but {} stayed away once given up",
                counted(repeats.moved_on() as u64, "operation")
            ),
            (one_offs, 0) => {
                format!("of {} that ended well, none came again", counted(one_offs, "operation"))
            }
            (one_offs, natural) => format!(
                "only {natural} of {} operations came again by themselves",
                one_offs + natural
            ),
        };
        Finding {
            count: seen.count,
            first_ms: at(seen.first),
            last_ms: at(seen.last),
            basis,
            ..Finding::new(kind, self.proxy, Some(&stats.endpoint), sureness)
        }
    }
}

fn some_of(count: u64, all: u64, thing: &str) -> String {
    if count == all { counted(all, thing) } else { format!("{count} of {}", counted(all, thing)) }
}

fn rounded(factor: f64) -> f64 {
    (factor * 10.0).round() / 10.0
}
