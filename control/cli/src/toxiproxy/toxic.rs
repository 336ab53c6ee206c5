//! A toxic, and the fault that stands for it.

use std::time::{Duration, Instant};

use brownout_policy::policy_file::Bounds;
use brownout_policy::show_duration;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::faults::Handle;
use super::wire::{Problem, Result, fields};

const MAX_NAME_BYTES: usize = 256;
/// Each with its attributes.
const TYPES: [(&str, &[&str]); 9] = [
    ("latency", &["latency", "jitter"]),
    ("bandwidth", &["rate"]),
    ("timeout", &["timeout"]),
    ("reset_peer", &["timeout"]),
    ("slow_close", &["delay"]),
    ("slicer", &["average_size", "size_variation", "delay"]),
    ("limit_data", &["bytes"]),
    ("packet_loss", &["loss_rate", "correlation"]),
    ("noop", &[]),
];

#[derive(Clone, Serialize)]
pub struct Toxic {
    attributes: Map<String, Value>,
    pub name: String,
    r#type: &'static str,
    /// As it was sent.
    stream: String,
    toxicity: Value,
    #[serde(skip)]
    pub ends_at: Instant,
    /// `None` while it does nothing, or its proxy is disabled.
    #[serde(skip)]
    pub live: Option<Handle>,
}

#[derive(Deserialize)]
struct Given {
    name: Option<String>,
    r#type: Option<String>,
    stream: Option<String>,
    toxicity: Option<f64>,
    attributes: Option<Value>,
}

/// A whole number is written without a fraction, which some clients need.
fn number(value: f64) -> Value {
    if value.fract() == 0.0 { json!(value as i64) } else { json!(value) }
}

impl Toxic {
    pub fn new(body: Value, bounds: &Bounds) -> Result<Self> {
        let given: Given = fields(body)?;
        let stream = given.stream.clone().unwrap_or("downstream".into());
        if !["upstream", "downstream"].contains(&&*stream.to_lowercase()) {
            return Err(Problem::new(
                400,
                "stream was invalid, can be either upstream or downstream",
            ));
        }
        let known = TYPES.into_iter().find(|(name, _)| given.r#type.as_deref() == Some(name));
        let (r#type, keys) = known.ok_or_else(|| Problem::new(400, "invalid toxic type"))?;
        let name = given
            .name
            .clone()
            .filter(|name| !name.is_empty())
            .unwrap_or_else(|| format!("{type}_{stream}"));
        let attributes = keys.iter().map(|key| ((*key).into(), json!(0))).collect();
        let toxic = Self {
            attributes,
            name: checked_name(name)?,
            r#type,
            stream,
            toxicity: json!(1),
            ends_at: Instant::now(),
            live: None,
        };
        toxic.with(given, bounds)
    }

    /// It then lasts a whole `max_fault_ttl` again.
    pub fn updated(&self, body: Value, bounds: &Bounds) -> Result<Self> {
        Self { live: None, ..self.clone() }.with(fields(body)?, bounds)
    }

    pub fn is_upstream(&self) -> bool {
        self.stream.eq_ignore_ascii_case("upstream")
    }

    fn with(mut self, given: Given, bounds: &Bounds) -> Result<Self> {
        if let Some(toxicity) = given.toxicity {
            self.toxicity = (0.0..=1.0)
                .contains(&toxicity)
                .then(|| number(toxicity))
                .ok_or_else(|| Problem::bad_body("toxicity runs from 0 to 1"))?;
        }
        for (key, value) in
            given.attributes.map(fields::<Map<String, Value>>).transpose()?.unwrap_or_default()
        {
            let (checked, rule) = match self.r#type {
                "packet_loss" => (
                    value.as_f64().filter(|share| (0.0..=1.0).contains(share)).map(number),
                    "a number from 0 to 1",
                ),
                _ => (value.as_u64().map(Value::from), "a whole number, and not negative"),
            };
            let known = Vec::from_iter(self.attributes.keys().cloned()).join(", ");
            let unknown = || {
                Problem::bad_body(format!(
                    "{} has no attribute {key:.40?}; it takes: {known}",
                    self.r#type
                ))
            };
            let slot = self.attributes.get_mut(&key).ok_or_else(unknown)?;
            *slot =
                checked.ok_or_else(|| Problem::bad_body(format!("attributes.{key} is {rule}")))?;
        }
        if self.r#type == "slicer" && self.whole("size_variation") >= self.whole("average_size") {
            return Err(Problem::bad_body(
                "a slicer needs an average_size above 0, and above its size_variation",
            ));
        }
        Ok(Self { ends_at: Instant::now() + bounds.max_fault_ttl, ..self })
    }

    fn whole(&self, key: &str) -> u64 {
        self.attributes.get(key).and_then(Value::as_u64).unwrap_or(0)
    }

    /// As a `[[fault]]`. `None` if it would do nothing.
    pub fn fault(&self, proxy: &str, bounds: &Bounds) -> Option<Value> {
        let millis = |key| format!("{}ms", self.whole(key));
        let mut fault = match (self.r#type, self.attributes.values().any(|value| *value != 0)) {
            ("latency", true) if self.whole("latency") == 0 => {
                json!({ "kind": "latency", "delay": "1us", "jitter": millis("jitter") })
            }
            ("latency", true) => {
                json!({ "kind": "latency", "delay": millis("latency"), "jitter": millis("jitter") })
            }
            ("bandwidth", true) => {
                json!({ "kind": "throttle", "bytes_per_second": self.whole("rate").saturating_mul(1_000).min(100_000_000_000) })
            }
            // A third, since clients cut a link by holding both streams, and may have a latency too.
            ("bandwidth", false) => {
                json!({ "kind": "latency", "delay": show_duration(bounds.max_latency / 3) })
            }
            ("timeout", true) => json!({ "kind": "blackhole", "delay": millis("timeout") }),
            ("timeout", false) => {
                json!({ "kind": "blackhole", "delay": show_duration(bounds.max_latency), "on_data": true })
            }
            ("reset_peer", _) => {
                json!({ "kind": "blackhole", "delay": millis("timeout"), "on_data": true, "reset": true })
            }
            ("limit_data", is_some) => {
                json!({ "kind": "blackhole", "after_bytes": self.whole("bytes").min(1 << 40), "on_data": !is_some })
            }
            ("slow_close", true) => json!({ "kind": "slow_close", "delay": millis("delay") }),
            ("slicer", _) => {
                json!({ "kind": "slice", "bytes": self.whole("average_size").min(1 << 30), "gap": format!("{}us", self.whole("delay").max(10)) })
            }
            ("packet_loss", true) => {
                json!({ "kind": "packet_loss", "loss_rate": self.attributes["loss_rate"], "correlation": self.attributes["correlation"] })
            }
            _ => return None,
        };
        let left = Duration::from_millis(
            self.ends_at.saturating_duration_since(Instant::now()).as_millis() as u64 + 1,
        );
        (fault["proxy"], fault["share"], fault["ttl"]) = (
            json!(proxy),
            self.toxicity.clone(),
            json!(show_duration(left.min(bounds.max_fault_ttl))),
        );
        fault["direction"] = json!(if self.is_upstream() { "request" } else { "answer" });
        (self.toxicity != 0).then_some(fault)
    }
}

pub fn checked_name(name: String) -> Result<String> {
    (name.len() <= MAX_NAME_BYTES)
        .then_some(name)
        .ok_or_else(|| Problem::bad_body(format!("a name has at most {MAX_NAME_BYTES} bytes")))
}
