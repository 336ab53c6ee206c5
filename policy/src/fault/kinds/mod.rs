//! The list of fault kinds. A new kind is a file in this folder and an entry here.

mod bad_certificate;
mod blackhole;
mod connect_delay;
mod drop;
mod drop_answer;
mod duplicate;
mod error;
mod latency;
mod malformed;
mod packet_loss;
mod pause;
mod refuse;
mod restart;
mod slice;
mod slow_close;
mod stale;
mod throttle;
mod truncate;

use std::time::Duration;

pub use bad_certificate::{BadCertificate, CertificateProblem};
pub use blackhole::Blackhole;
pub use connect_delay::ConnectDelay;
use drop::DropRequest as Drop;
use drop_answer::DropAnswer;
use duplicate::Duplicate;
pub use error::ErrorResponse;
pub use latency::Latency;
use malformed::Malformed;
pub use packet_loss::PacketLoss;
pub use pause::Pause;
use refuse::Refuse;
use restart::Restart;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde::{Serialize, Serializer};
pub use slice::Slice;
pub use slow_close::SlowClose;
pub use stale::Stale;
pub use throttle::Throttle;
use truncate::Truncate;

use super::define_kinds::{define_kinds, variant};
use super::definition::{
    Behavior, Direction, HitSelection, Impact, KindDefinition, KindProperties,
};
use crate::file::{KeyError, Value, deserialize, key_names};
use crate::measure::SuccessRules;
use crate::policy_file::Bounds;
use crate::protocol::Protocol;

// The menu shows the kinds in this order.
define_kinds! {
    Latency(Latency),
    Throttle(Throttle),
    Slice(Slice),
    Error(ErrorResponse),
    Drop,
    Truncate { after_bytes: u64 },
    Malformed,
    DropAnswer,
    Duplicate,
    Restart,
    SlowClose(SlowClose),
    Blackhole(Blackhole),
    PacketLoss(PacketLoss),
    Refuse,
    ConnectDelay(ConnectDelay),
    BadCertificate(BadCertificate),
    Stale(Stale),
    Pause(Pause),
}

impl Kind {
    pub fn name(self) -> &'static str {
        self.properties().name
    }

    pub fn summary(self) -> &'static str {
        self.properties().summary
    }

    /// Tokens for each started minute.
    #[inline]
    pub fn price(self) -> u64 {
        self.properties().price
    }

    pub fn works_on(self, protocol: Protocol) -> bool {
        (self.properties().works_on)(protocol)
    }

    /// Whether it breaks a share of the traffic, and so counts against `max_error_share`.
    #[inline]
    pub fn breaks(self) -> bool {
        matches!(
            self.properties().selection,
            HitSelection::Exclusive | HitSelection::PerDirection | HitSelection::PerHandshake
        )
    }

    /// Whether it breaks only one direction. It then has its own draw, since the other may be broken too.
    pub fn draws_alone(self) -> bool {
        self.properties().selection == HitSelection::PerDirection
    }

    /// Whether it hits all of a proxy's traffic, and so takes no `share`, `count` or `match`.
    pub fn hits_whole_proxy(self) -> bool {
        self.properties().selection == HitSelection::WholeProxy
    }

    /// Whether it is drawn for each TLS handshake, before there is any request or replica.
    #[inline]
    pub fn hits_handshakes(self) -> bool {
        self.properties().selection == HitSelection::PerHandshake
    }

    pub(crate) fn loses_responses(self) -> bool {
        self.properties().loses_responses
    }

    pub(super) fn aliases(self) -> &'static [&'static str] {
        self.properties().aliases
    }
}

impl Effect {
    /// Which way it slows traffic, if that is what it does.
    #[inline]
    pub fn slows(&self) -> Option<Direction> {
        self.ask(|fault| fault.slows())
    }

    /// Which way it acts, if it has a `direction`.
    #[inline]
    pub fn direction(&self) -> Option<Direction> {
        self.ask(|fault| fault.direction().or(fault.slows()))
    }

    /// The delay that counts against `max_latency` before the run. A throttle or a slice has none,
    /// and is instead cut off at `max_latency` as it happens.
    pub fn longest_delay(&self) -> Duration {
        self.ask(|fault| fault.longest_delay())
    }

    #[inline]
    pub(super) fn sample_delay(&self, random: &mut fastrand::Rng) -> Option<Duration> {
        self.ask(|fault| fault.sample_delay(random))
    }

    pub(super) fn describe_parameters(&self) -> Option<String> {
        self.ask(|fault| fault.describe())
    }

    pub(crate) fn share_delayed_beyond(&self, limit: Duration) -> f64 {
        self.ask(|fault| fault.share_delayed_beyond(limit))
    }

    pub(crate) fn impact(&self, successes: &SuccessRules) -> Impact {
        self.ask(|fault| fault.impact(successes))
    }

    pub(crate) fn admit(&self, protocol: Protocol, bounds: &Bounds) -> Result<(), String> {
        self.ask(|fault| fault.admit(protocol, bounds))
    }
}

/// Helpers for each kind's test.
#[cfg(test)]
mod testing {
    use crate::policy_file::Policy;
    use crate::scenario::{Scenario, admit_faults};

    fn scenario(keys: &str) -> Result<Scenario, String> {
        let text = format!("fault = {{ proxy = 'p', ttl = '1s', {keys} }}");
        Scenario::from_toml(text.as_bytes(), "test").map_err(|problem| problem.to_string())
    }

    /// Reads a fault, checks that it survives being stored, and returns its description.
    pub fn describe(keys: &str) -> Result<String, String> {
        let scenario = scenario(keys)?;
        let stored = serde_json::to_value(&scenario).unwrap();
        assert_eq!(Scenario::from_json(&stored).unwrap(), scenario);
        Ok(scenario.faults[0].to_string())
    }

    /// Admits a fault on a proxy that has the default bounds, except that it may break everything.
    pub fn admit(keys: &str, protocol: &str) -> Result<(), String> {
        let policy = format!(
            "work.faults = true\n\
             proxy = {{ name = 'p', upstream = 'a:1', protocol = '{protocol}', max_error_share = 1 }}"
        );
        let policy = Policy::from_toml(policy.as_bytes()).unwrap();
        admit_faults(&scenario(keys)?, &policy).map_err(|refusal| refusal.0)
    }
}
