//! A scenario's `[objective]`, and the arithmetic of a breach.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Counts, TICK};
use crate::fault::ErrorAnswer;
use crate::file::{Node, Problem, Table, Unit};
use crate::{GrpcCode, Share, show_duration};

const MAX_WINDOW: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Objective {
    pub success_rate: Option<Share>,
    pub p99: Option<Duration>,
    pub window: Duration,
    pub stop_on_breach: bool,
    pub measure: Measure,
    pub min_requests: Option<u64>,
    pub successes: Successes,
}

/// Where the objective is measured.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Measure {
    /// What callers of the faulted proxies got, injected faults included.
    Proxy,
    /// What our own load got.
    Load,
    /// What the upstream gave, injected effects left out.
    Upstream,
}

/// Which answers are successes: by default every status but 429 and 5xx, and gRPC's OK. Listed
/// ones are added to those, except that a list with a 2xx status is the whole list of statuses.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Successes {
    statuses: Vec<u16>,
    grpc_codes: Vec<GrpcCode>,
    errors: Vec<String>,
}

/// What a shard needs to judge one request.
#[derive(Clone, Debug, Default)]
pub struct SuccessCriteria {
    pub slow_after: Option<Duration>,
    pub successes: Successes,
}

/// The objective as it applies to one source of tallies.
#[derive(Clone, Copy, Debug)]
pub struct Standard {
    pub min_requests: u64,
    pub(super) window: Duration,
    allowed_failures: Share,
    timed: bool,
    has_requests: bool,
}

impl Objective {
    pub fn success_criteria(&self) -> SuccessCriteria {
        SuccessCriteria { slow_after: self.p99, successes: self.successes.clone() }
    }

    /// `has_requests` is false where a "request" is a whole connection.
    pub fn standard(&self, has_requests: bool) -> Standard {
        let allowed_failures = self.success_rate.map_or(Share::ALL, Share::rest);
        let to_afford_one = match allowed_failures.ppm() {
            0 => 0,
            ppm => Share::MILLION.div_ceil(ppm),
        };
        let default = if has_requests { to_afford_one.max(100).into() } else { 1 };
        Standard {
            min_requests: self.min_requests.unwrap_or(default),
            window: self.window,
            allowed_failures,
            timed: self.p99.is_some(),
            has_requests,
        }
    }

    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        let table = node.table(&[
            "success_rate",
            "p99_ms",
            "window",
            "stop_on_breach",
            "measure",
            "min_requests",
            "ok_statuses",
            "ok_grpc_codes",
            "ok_errors",
        ])?;

        let p99_ms = table.optional("p99_ms", Node::milliseconds)?;
        let objective = Self {
            success_rate: table.optional("success_rate", Node::share)?,
            p99: p99_ms.map(|millis| Duration::from_micros((millis * 1e3).round() as u64)),
            window: table
                .optional("window", |node| node.duration(Unit::Seconds))?
                .unwrap_or(Duration::from_secs(60)),
            stop_on_breach: table.optional("stop_on_breach", Node::flag)?.unwrap_or(true),
            measure: table.optional("measure", Measure::read)?.unwrap_or(Measure::Proxy),
            min_requests: table.optional("min_requests", |node| node.integer(1..=1_000_000_000))?,
            successes: Successes::read(&table)?,
        };
        if !(TICK..=MAX_WINDOW).contains(&objective.window) {
            return Err(table.problem("window", "a window lasts from 100ms to 1h"));
        }
        if objective.success_rate.is_none() && objective.p99.is_none() {
            return Err(node.problem("an objective needs `success_rate`, `p99_ms` or both"));
        }
        Ok(objective)
    }

    /// What is wrong with a window that breaches at `place`.
    pub fn describe_breach(
        &self,
        standard: Standard,
        counts: Counts,
        window: Duration,
        place: &str,
    ) -> String {
        let things = if standard.has_requests { "requests" } else { "connections" };
        let (count, what, allowed) = match self.success_rate {
            Some(rate) if standard.too_many_failures(counts) => {
                (counts.failures, "failed".into(), rate.rest().to_string())
            }
            _ => (
                counts.slow,
                format!("took over {} ms", self.p99_ms().unwrap_or_default()),
                "1%".into(),
            ),
        };
        let (of, window) = (counts.requests.max(count), show_duration(window));
        format!(
            "{count} of {of} {things} {what} {place} within {window}, and the objective allows {allowed}"
        )
    }

    pub fn p99_ms(&self) -> Option<f64> {
        self.p99.map(|p99| p99.as_micros() as f64 / 1e3)
    }

    pub(crate) fn to_json(&self) -> Value {
        json!({
            "success_rate": self.success_rate.map(Share::fraction),
            "p99_ms": self.p99_ms(),
            "window": show_duration(self.window),
            "stop_on_breach": self.stop_on_breach,
            "measure": self.measure,
            "min_requests": self.min_requests,
            "ok_statuses": self.successes.statuses,
            "ok_errors": self.successes.errors,
            "ok_grpc_codes": self.successes.grpc_codes.iter().map(|code| code.name()).collect::<Value>(),
        })
    }
}

impl Measure {
    pub(crate) fn read(node: &Node) -> Result<Self, Problem> {
        node.choice(
            &[Self::Proxy, Self::Load, Self::Upstream].map(|measure| (measure.name(), measure)),
        )
    }

    /// Such as "at load" or "at proxy `engine`".
    pub fn place(self, proxy: Option<&str>) -> String {
        match (self, proxy) {
            (Self::Upstream, Some(name)) => format!("at the upstream of `{name}`"),
            (_, Some(name)) => format!("at proxy `{name}`"),
            (_, None) => "at load".into(),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Proxy => "proxy",
            Self::Load => "load",
            Self::Upstream => "upstream",
        }
    }
}

impl Successes {
    /// A gRPC call is judged by its code alone.
    #[inline]
    pub fn accept(&self, status: u16, grpc_code: Option<GrpcCode>) -> bool {
        let is_whole_list = || self.statuses.iter().any(|listed| listed / 100 == 2);
        match grpc_code {
            Some(code) => code == GrpcCode::OK || self.grpc_codes.contains(&code),
            None => {
                self.statuses.contains(&status)
                    || (status < 500 && status != 429 && !is_whole_list())
            }
        }
    }

    /// A 4xx that is no failure, since the service is up, and that nobody listed as expected.
    pub fn is_refusal(&self, status: u16) -> bool {
        status >= 400 && self.accept(status, None) && !self.statuses.contains(&status)
    }

    /// Whether what an `error` fault answers would count as a success.
    pub(crate) fn accept_injected(&self, answer: &ErrorAnswer) -> bool {
        match &answer.code {
            Some(code) => self.accept_error(code.as_bytes()),
            None => self.accept(answer.status, answer.grpc_code),
        }
    }

    /// A database's error is a failure, unless it is listed or only steers the client.
    pub fn accept_error(&self, code: &[u8]) -> bool {
        let is_class = |listed: &str| {
            listed.len() == 2 && code.len() == 5 && code.starts_with(listed.as_bytes())
        };
        matches!(code, b"MOVED" | b"ASK" | b"NOSCRIPT")
            || self.errors.iter().any(|listed| listed.as_bytes() == code || is_class(listed))
    }

    fn read(table: &Table<'_>) -> Result<Self, Problem> {
        Ok(Self {
            statuses: table
                .optional("ok_statuses", |node| node.set(500, |status| status.integer(100..=599)))?
                .unwrap_or_default(),
            grpc_codes: table
                .optional("ok_grpc_codes", |node| node.set(500, GrpcCode::read))?
                .unwrap_or_default(),
            errors: table
                .optional("ok_errors", |node| node.set(500, crate::command::read_error_code))?
                .unwrap_or_default(),
        })
    }
}

impl Standard {
    /// The least time over which recovery is judged.
    pub fn recovery_span(&self) -> Duration {
        self.window.min(Duration::from_secs(10))
    }

    /// For one of several agents, which sees only its share of the traffic.
    pub fn shared_among(self, agents: u64) -> Self {
        Self { min_requests: self.min_requests.div_ceil(agents.max(1)), ..self }
    }

    /// The same bounds, judged over another window.
    pub fn over(self, window: Duration) -> Self {
        Self { window, ..self }
    }

    /// The same bounds, with no allowance for there being few requests.
    pub fn without_minimum(self) -> Self {
        Self { min_requests: 1, ..self }
    }

    pub(crate) fn bounds_failures(&self) -> bool {
        self.allowed_failures != Share::ALL
    }

    /// Failures are often quick, so a service that is down meets a bound on latency alone.
    pub fn misses_outage(&self, counts: Counts) -> bool {
        self.timed && !self.bounds_failures() && counts.failures > counts.successes()
    }

    /// The most bad requests among `requests` that one of the bounds lets pass.
    pub(crate) fn tolerated(&self, requests: u64) -> u64 {
        let n = u128::from(requests.max(self.min_requests));
        let slow = if self.timed { n / 100 } else { 0 };
        let allowed_ppm = if self.bounds_failures() { self.allowed_failures.ppm() } else { 0 };
        let failures = n * u128::from(allowed_ppm) / u128::from(Share::MILLION);
        slow.max(failures) as u64
    }

    pub fn too_many_failures(&self, counts: Counts) -> bool {
        // A late failure can land in a window after its request, so cap at the whole.
        let n = counts.requests.max(self.min_requests);
        u128::from(counts.failures.min(n)) * u128::from(Share::MILLION)
            > u128::from(self.allowed_failures.ppm()) * u128::from(n)
    }

    pub fn too_many_slow(&self, counts: Counts) -> bool {
        self.timed
            && u128::from(counts.slow) * 100 > u128::from(counts.requests.max(self.min_requests))
    }

    /// Exactly on a bound holds.
    pub fn holds(&self, counts: Counts) -> bool {
        !self.too_many_failures(counts) && !self.too_many_slow(counts)
    }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn objective(text: &str) -> Objective {
        Objective::read(&Node::from_toml(text.as_bytes()).unwrap()).unwrap()
    }

    #[test]
    fn exactly_on_the_bound_holds() {
        let standard = objective("success_rate=0.99\np99_ms=300").standard(true);
        let holds = |requests, failures, slow| standard.holds(Counts { requests, failures, slow });
        assert!(holds(300, 3, 3));
        assert!(!holds(299, 3, 0));
        assert!(!holds(299, 0, 3));
        assert!(holds(1, 1, 1), "n is raised to min_requests");
        assert!(!holds(2, 2, 0));
    }

    #[test]
    fn min_requests_follows_the_success_rate() {
        let min = |text, has_requests| objective(text).standard(has_requests).min_requests;
        assert_eq!(min("success_rate=0.9", true), 100);
        assert_eq!(min("success_rate=0.999", true), 1000);
        assert_eq!(min("success_rate=0.9997", true), 3334);
        assert_eq!(min("success_rate=1", true), 100);
        assert_eq!(min("p99_ms=5", true), 100);
        assert_eq!(min("success_rate=0.999", false), 1);
        assert_eq!(min("success_rate=0.999\nmin_requests=7", true), 7);
    }

    #[test]
    fn ok_statuses_add_to_the_default_unless_they_name_a_success() {
        let accepted = |list: &str| {
            let ok = objective(&format!("p99_ms=1\nok_statuses={list}")).successes;
            [200, 404, 429, 503].map(|status| ok.accept(status, None))
        };
        assert_eq!(accepted("[]"), [true, true, false, false]);
        assert_eq!(accepted("[429]"), [true, true, true, false]);
        assert_eq!(accepted("[200, 503]"), [true, false, false, true]);
    }
}
