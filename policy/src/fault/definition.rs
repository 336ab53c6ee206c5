//! What a kind of fault says about itself. Reading, admission, advice and the JSON Schema ask a kind
//! through these traits, so none of them names any kind.

use std::time::Duration;

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::file::{Integer, KeyError};
use crate::measure::SuccessRules;
use crate::policy_file::Bounds;
use crate::protocol::Protocol;
use crate::show_duration;

/// A kind's fixed properties, and how its parameters are read and written.
pub(super) trait KindDefinition: Behavior + Sized {
    /// The keys of `[[fault]]` that this kind takes beside the common ones.
    type Raw: DeserializeOwned + Serialize + JsonSchema;

    const PROPERTIES: KindProperties;

    fn from_raw(raw: Self::Raw) -> Result<Self, KeyError>;

    /// The result is hashed into a scenario's version, so it must not change once it is released.
    fn to_raw(&self) -> Self::Raw;
}

/// What depends on a fault's parameters.
pub(super) trait Behavior {
    /// What a request that the fault hits looks like to an objective that accepts `successes`.
    fn impact(&self, successes: &SuccessRules) -> Impact;

    /// The parameters in a few words. Reports show this, so it holds no body or header value.
    fn describe(&self) -> Option<String> {
        None
    }

    /// Refuses parameters that mean nothing on this protocol, or that exceed the proxy's bounds.
    fn admit(&self, _protocol: Protocol, _bounds: &Bounds) -> Result<(), String> {
        Ok(())
    }

    /// Which way the fault acts, if it has a `direction`.
    fn direction(&self) -> Option<Direction> {
        None
    }

    /// Which way the fault slows traffic, if that is what it does.
    fn slows(&self) -> Option<Direction> {
        None
    }

    /// Draws how long one request is held, for a kind that holds it for a set time.
    fn sample_delay(&self, _random: &mut fastrand::Rng) -> Option<Duration> {
        None
    }

    /// The delay that counts against `max_latency` before the run starts.
    fn longest_delay(&self) -> Duration {
        Duration::ZERO
    }

    /// A share of the hits that is sure to be held for longer than `limit`.
    fn share_delayed_beyond(&self, _limit: Duration) -> f64 {
        0.0
    }
}

pub(super) struct KindProperties {
    /// The value of `kind` in a scenario.
    pub name: &'static str,
    /// Other values of `kind` that mean the same.
    pub aliases: &'static [&'static str],
    /// One line for `brownout faults menu`.
    pub summary: &'static str,
    /// Tokens for each started minute.
    pub price: u64,
    pub selection: HitSelection,
    pub works_on: fn(Protocol) -> bool,
    /// Whether the upstream does the work and the client does not get the whole response.
    pub loses_responses: bool,
}

/// How a kind chooses the requests that it hits.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum HitSelection {
    /// It breaks nothing, so it has its own draw and `max_error_share` does not bound it.
    Independent,
    /// It breaks the request. All such faults share one draw, so a request gets at most one of them.
    Exclusive,
    /// It breaks one direction of a connection. It has its own draw, since the other direction may
    /// be broken too.
    PerDirection,
    /// It breaks a TLS handshake. All such faults share one draw.
    PerHandshake,
    /// It hits all of the proxy's traffic, and takes no `share`, `count` or `match`.
    WholeProxy,
}

/// What a fault's hit looks like to an objective.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Impact {
    /// The request neither fails nor takes longer.
    Harmless,
    /// The request is held for at most the fault's `longest_delay`.
    Delays,
    /// The request is slowed for a time that depends on its size.
    SlowsBySize,
    /// The request always fails.
    Fails,
    /// Whether the request fails depends on the traffic.
    MayFail,
    /// The client gets damaged bytes, which the proxy does not count as a failure.
    Corrupts,
    /// The client gets a well-formed answer that is wrong.
    Misleads,
    /// The client fails or waits before it has a connection, which the proxy cannot measure.
    HiddenFromProxy,
    /// The client gets an injected response that counts as a success.
    CountsAsSuccess,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Direction {
    /// From the upstream to the client.
    #[default]
    #[serde(rename = "answer")]
    Response,
    /// From the client to the upstream.
    Request,
}

/// The raw form of a kind that has no parameters.
#[derive(Deserialize, Serialize, JsonSchema)]
pub(super) struct NoParameters {}

/// A position in a body or a stream.
pub(super) type ByteOffset = Integer<u64, 0, { 1 << 40 }>;

impl KindProperties {
    /// The properties of a kind that works on every protocol.
    pub const fn new(
        name: &'static str,
        summary: &'static str,
        price: u64,
        selection: HitSelection,
    ) -> Self {
        let works_on = |_| true;
        Self { name, aliases: &[], summary, price, selection, works_on, loses_responses: false }
    }
}

pub(super) fn is_byte_stream(protocol: Protocol) -> bool {
    !protocol.has_requests()
}

/// Refuses a `pause`, given at `key`, that is longer than the proxy's `max_latency`.
pub(super) fn admit_pause(key: &str, pause: Duration, bounds: &Bounds) -> Result<(), String> {
    if pause > bounds.max_latency {
        let [pause, limit] = [pause, bounds.max_latency].map(show_duration);
        return Err(format!("{key} {pause} is over max_latency, {limit}"));
    }
    Ok(())
}
