//! Which findings the evidence about one endpoint amounts to, and how to say them.

use std::time::Duration;

use brownout_model::{Finding, Storm, Sureness};
use brownout_policy::findings::{ClientWaits, Endpoint, FindingKind};
use brownout_policy::{Moment, counted};

use crate::evidence::Evidence;
use crate::outcome::{Doubt, KeyUse};
use crate::writes::Seen;

/// A service that stops when its caller does may take this long to notice.
const NOTICE: Duration = Duration::from_millis(100);
/// Writes are not counted against a load of fewer requests.
const LEAST_LOAD: u64 = 10;

/// One endpoint, with what holds for its whole proxy.
pub(crate) struct Case<'a> {
    pub proxy: &'a str,
    pub endpoint: &'a Endpoint,
    pub evidence: &'a Evidence,
    pub origin: Moment,
    pub max_attempts: usize,
    pub trusts_keys: bool,
    /// `None` unless our own load drives a service in front of the proxy.
    pub load: Option<FrontLoad>,
    /// The least patient place where callers gave up: a proxy, or with no name our load.
    pub front: Option<(Option<&'a str>, ClientWaits)>,
}

#[derive(Clone, Copy)]
pub(crate) struct FrontLoad {
    pub requests: u64,
    pub failures: u64,
    pub requests_in_baseline: u64,
    /// How long faults were live on the proxy.
    pub under_fault: Duration,
    /// Every call to the proxy was counted.
    pub is_count_exact: bool,
}

impl Case<'_> {
    /// Those that rest on recognising a retry.
    pub fn retry_findings(&self) -> impl Iterator<Item = Finding> {
        let storm = self.retry_storm().or_else(|| self.storm_by_rate());
        [self.double_write(), storm, self.ignored_retry_after()].into_iter().flatten()
    }

    pub fn other_findings(&self) -> impl Iterator<Item = Finding> {
        [self.timeout_inversion(), self.lost_write()].into_iter().flatten()
    }

    /// Why it cannot be told whether a lost write was done again, and what would settle it.
    pub fn doubt(&self) -> Option<String> {
        let is_settled = |doubt: Doubt| match doubt {
            Doubt::LookAlike => self.excess_writes().is_some(),
            Doubt::UntestedKey => self.trusts_keys,
            _ => false,
        };
        let mut doubts =
            self.evidence.writes.doubts.iter().filter(|(doubt, _)| !is_settled(**doubt));
        let (doubt, count) = doubts.next()?;
        let name = self.endpoint.path.as_ref().unwrap_or(&self.endpoint.method);
        let place =
            self.finding(FindingKind::DoubleWrite, Sureness::Likely, Seen::default()).place();
        let reason = match doubt {
            Doubt::LookAlike => "a later request may be its retry or a new operation. Give each operation a value of its own, such as an order number".into(),
            Doubt::PartialCopy => "a request was not copied whole. Use requests of at most 1 MiB, in transactions that begin within the run".into(),
            Doubt::Missed => "calls came faster than they could be compared. Run it at a lower rate".into(),
            Doubt::Unanswered => "it came again, and the upstream was not seen to finish both. Use a `drop_answer` fault, which waits for the answer".into(),
            Doubt::UnclearAnswers => "it came again, and the answers do not show whether the upstream knew that. Have the answer name what was made, as `id`, and give that same answer to a repeat".into(),
            Doubt::UntestedKey => "it came again with the same idempotency key, and the answers do not show whether the upstream honoured it. Have the answer name what was made, or set `findings.trust_idempotency_keys = true` if it is known to".into(),
            Doubt::UnknownEffect if self.evidence.has_procedures => format!("it came again, and what it does is not visible on the wire. If repeating it is harmless, add \"{name}#NAME\" to `findings.safe_to_repeat`, with the procedure's name"),
            Doubt::UnknownEffect => format!("it came again, and what it does is not visible on the wire. If repeating it is harmless, add \"{name}\" to `findings.safe_to_repeat`"),
        };
        Some(format!("{place} lost its answer {}: {reason}", counted(*count, "time")))
    }

    /// Operations that were tried again, as far as they can be made out or counted.
    pub fn retried(&self) -> u64 {
        let retried = &self.evidence.retried;
        retried.sureness().map_or(0, |_| retried.seen.count)
    }

    /// Attempts under the fault beyond what the load brings, if there are too many for chance.
    pub fn extra_attempts(&self) -> Option<(f64, f64)> {
        let expected = self.evidence.rate.expected_in(self.load?.under_fault)?;
        let extra = self.evidence.rate.under_fault as f64 - expected;
        // They must be accounted for by failures that the fault caused.
        let is_explained = self.evidence.harmed.count as f64 >= extra / 2.0;
        (extra > 3.0 * expected.sqrt() && is_explained).then_some((extra, expected))
    }

    /// The lost writes that may account for writes beyond the load's. If the service never said
    /// that it failed, it may have retried with a request that looks nothing like the first.
    fn suspects(&self) -> Seen {
        let writes = &self.evidence.writes;
        match self.load {
            Some(FrontLoad { failures: 0, .. }) => writes.suspects.joined(writes.unfollowed),
            _ => writes.suspects,
        }
    }

    /// How many more writes the upstream did than the load's requests call for, if each request
    /// makes a fixed number. It settles whether look-alike requests were retries.
    fn excess_writes(&self) -> Option<u64> {
        let load = self.load.filter(|load| load.is_count_exact && load.requests >= LEAST_LOAD)?;
        let (writes, suspects) = (self.evidence.writes.distinct(), self.suspects().count);
        let (each, is_from_baseline) = if load.requests_in_baseline >= LEAST_LOAD {
            let (calls, requests) = (self.evidence.rate.in_baseline, load.requests_in_baseline);
            let each = (calls + requests / 2) / requests;
            // Some requests are in flight when the baseline ends.
            (each, calls.abs_diff(each * requests) <= (each * 2).max(requests / 20))
        } else {
            (writes / load.requests, false)
        };
        let excess = writes.checked_sub(each * load.requests).filter(|_| each > 0)?;
        let is_explained = match is_from_baseline {
            true => excess <= suspects && excess * 2 >= self.evidence.writes.suspects.count,
            false => excess == suspects || excess == self.evidence.writes.suspects.count,
        };
        let is_unambiguous = is_from_baseline || suspects < load.requests;
        (is_unambiguous && (excess == 0 || is_explained)).then_some(excess)
    }

    fn double_write(&self) -> Option<Finding> {
        let writes = &self.evidence.writes;
        let found = |sureness, seen: Seen, ending: &str| Finding {
            summary: format!(
                "{} whose answer was lost reached the upstream again{ending}",
                some_of(seen.count, writes.lost.max(seen.count), "write")
            ),
            ..self.finding(FindingKind::DoubleWrite, sureness, seen)
        };
        if writes.doubled.count > 0 {
            let key_uses: Vec<KeyUse> = writes.key_uses.keys().copied().collect();
            let ending = match key_uses[..] {
                _ if self.endpoint.path.is_none() => "",
                [KeyUse::Absent] => ", with no idempotency key",
                [KeyUse::Changed] => ", with a different idempotency key",
                [KeyUse::Absent, KeyUse::Changed] => ", with no idempotency key or a different one",
                _ => ", and its answer named a new thing although the idempotency key was the same",
            };
            let mut finding = found(Sureness::Sure, writes.doubled, ending);
            finding.basis = basis(writes.control.calls, writes.control.repeated);
            if writes.hedged == writes.doubled.count {
                let delayed = counted(writes.hedged, "delayed write");
                finding.summary =
                    format!("{delayed} reached the upstream again while the first was held");
            }
            if key_uses == [KeyUse::Ignored] {
                finding.fix = "Make the upstream store each idempotency key with its result, and give that result again when the key comes again.".into();
            }
            return Some(finding);
        }
        let has_unanswered = writes.doubts.contains_key(&Doubt::Unanswered);
        match self.excess_writes().filter(|_| self.suspects().count > 0) {
            Some(count @ 1..) => Some(Finding {
                basis: format!(
                    "the upstream did {} more than the load's requests call for",
                    counted(count, "write")
                ),
                ..found(Sureness::Sure, Seen { count, ..self.suspects() }, "")
            }),
            Some(0) if !has_unanswered => None,
            _ => (writes.likely_doubled.count > 0).then(|| Finding {
                basis: match has_unanswered {
                    true => "the upstream was not seen to answer both".into(),
                    false => {
                        "there was too little other traffic to rule out a second caller".into()
                    }
                },
                ..found(Sureness::Likely, writes.likely_doubled, "")
            }),
        }
    }

    fn lost_write(&self) -> Option<Finding> {
        let (FrontLoad { requests, failures, is_count_exact, .. }, evidence) =
            (self.load?, self.evidence);
        let never_done = evidence.never_done;
        let count = never_done.count.checked_sub(failures).filter(|count| *count > 0)?;
        let is_whole =
            |writes: u64| is_count_exact && writes > 0 && writes.is_multiple_of(requests);
        // If no write is missing, the retries differed from the first attempts.
        if is_whole(evidence.done) || evidence.came_again > 0 || evidence.ended_well == 0 {
            return None;
        }
        let (sureness, basis) = if is_whole(evidence.done + never_done.count) {
            (Sureness::Sure, "every other request of the load made its write")
        } else {
            (Sureness::Likely, "the writes do not match the load's requests one for one")
        };
        Some(Finding {
            summary: format!(
                "{} that a fault turned away never reached the upstream, and the service answered with a success",
                counted(count, "write")
            ),
            basis: basis.into(),
            ..self.finding(FindingKind::LostWrite, sureness, Seen { count, ..never_done })
        })
    }

    fn retry_storm(&self) -> Option<Finding> {
        let Evidence { stormed, most_attempts, attempts_when_harmed, storms_backed_off, .. } =
            self.evidence;
        let sureness = stormed.sureness()?;
        let factor = rounded(*attempts_when_harmed as f64 / stormed.occasions as f64);
        let backed_off = storms_backed_off * 2 > stormed.seen.count;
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
            ..self.finding(FindingKind::RetryStorm, sureness, stormed.seen)
        })
    }

    /// Identical requests hide whose retry is whose, but not how many there are.
    fn storm_by_rate(&self) -> Option<Finding> {
        let (extra, expected) = self.extra_attempts()?;
        let (bound, attempts) = (expected * self.max_attempts as f64, expected + extra);
        if attempts <= bound + 3.0 * bound.sqrt() {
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
            ..self.finding(FindingKind::RetryStorm, Sureness::Sure, self.evidence.harmed)
        })
    }

    fn ignored_retry_after(&self) -> Option<Finding> {
        let (hasty, (asked, taken)) = (&self.evidence.hasty, self.evidence.hastiest?);
        let summary = format!(
            "{} told to wait came again too soon: after as little as {} ms, where {} ms was asked",
            some_of(hasty.seen.count, hasty.occasions, "operation"),
            taken.as_millis(),
            asked.as_millis()
        );
        Some(Finding {
            summary,
            ..self.finding(FindingKind::IgnoredRetryAfter, hasty.sureness()?, hasty.seen)
        })
    }

    fn timeout_inversion(&self) -> Option<Finding> {
        let late = self.evidence.late_writes;
        let finished_late = (late.count > 0).then(|| Finding {
            summary: format!(
                "the upstream finished {} after the caller had left",
                counted(late.count, "write")
            ),
            basis:
                "the caller closed its connection, and then the upstream answered with a success"
                    .into(),
            ..self.finding(FindingKind::TimeoutInversion, Sureness::Sure, late)
        });
        finished_late
            .into_iter()
            .chain(self.outwaited_front())
            .max_by_key(|finding| finding.sureness)
    }

    fn outwaited_front(&self) -> Option<Finding> {
        let (name, ClientWaits { longest_wait, gave_up }) = self.front?;
        let waits = &self.evidence.slowed_waits;
        // A wait longer than any at the front has outlasted whichever request there caused it.
        let count = waits.count_above(longest_wait + longest_wait / 100 + NOTICE);
        let sureness = if count.min(gave_up) >= 3 { Sureness::Sure } else { Sureness::Likely };
        let callers = name.map_or("the load".into(), |name| format!("callers of `{name}`"));
        (count > 0).then(|| Finding {
            summary: format!(
                "{} went on waiting, for up to {:.0} ms, although {callers} gave up within {} ms",
                counted(count, "call"),
                waits.quantile_ms(1.0).unwrap_or_default(),
                longest_wait.as_millis()
            ),
            basis: format!(
                "callers in front gave up on {}, and never waited as long",
                counted(gave_up, "request")
            ),
            ..self.finding(
                FindingKind::TimeoutInversion,
                sureness,
                Seen { count, ..self.evidence.slowed },
            )
        })
    }

    fn finding(&self, kind: FindingKind, sureness: Sureness, seen: Seen) -> Finding {
        let at = |moment: Moment| moment.since(self.origin).as_millis() as u64;
        Finding {
            count: seen.count,
            first_ms: at(seen.first),
            last_ms: at(seen.last),
            basis: basis(self.evidence.ended_well, self.evidence.came_again),
            ..Finding::new(kind, self.proxy, Some(self.endpoint), sureness)
        }
    }
}

fn basis(ended_well: u64, came_again: u64) -> String {
    match (ended_well, came_again) {
        (0, _) => "no call ended well, and the repeats followed the failures".into(),
        (1, 0) => "the repeat followed the failure, with next to no other traffic".into(),
        (_, 0) => {
            format!("of {} that ended well, none came again", counted(ended_well, "operation"))
        }
        _ => format!(
            "the repeats follow the failures, unlike the {came_again} that followed {ended_well} operations which ended well"
        ),
    }
}

fn some_of(count: u64, all: u64, thing: &str) -> String {
    if count == all { counted(all, thing) } else { format!("{count} of {}", counted(all, thing)) }
}

fn rounded(factor: f64) -> f64 {
    (factor * 10.0).round() / 10.0
}
