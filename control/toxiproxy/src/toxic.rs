//! A toxic, and its translation into a Brownout fault.

use std::time::{Duration, Instant};

use brownout_policy::policy_file::Bounds;
use brownout_policy::show_duration;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::faults::LiveFault;
use crate::wire::{ApiError, Result, check_name, parse_object};

/// Each type of toxic, with the names of its attributes.
const TOXIC_TYPES: [(&str, &[&str]); 9] = [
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
    /// Either `upstream` or `downstream`, in the letter case that the client sent.
    stream: String,
    toxicity: Value,
    #[serde(skip)]
    pub expires_at: Instant,
    /// This is `None` if the toxic has no effect, or while its proxy is disabled.
    #[serde(skip)]
    pub live_fault: Option<LiveFault>,
}

/// The body of a request that creates or updates a toxic.
#[derive(Deserialize)]
struct ToxicRequest {
    name: Option<String>,
    r#type: Option<String>,
    stream: Option<String>,
    toxicity: Option<f64>,
    attributes: Option<Value>,
}

/// A whole number is written without a fraction, which some clients need.
fn json_number(value: f64) -> Value {
    if value.fract() == 0.0 { json!(value as i64) } else { json!(value) }
}

impl Toxic {
    pub fn new(body: Value, bounds: &Bounds) -> Result<Self> {
        let request: ToxicRequest = parse_object(body)?;
        let stream = request.stream.clone().unwrap_or("downstream".into());
        if !["upstream", "downstream"].contains(&&*stream.to_lowercase()) {
            return Err(ApiError::bad_request(
                "stream was invalid, can be either upstream or downstream",
            ));
        }
        let known =
            TOXIC_TYPES.into_iter().find(|(name, _)| request.r#type.as_deref() == Some(name));
        let (r#type, attribute_names) =
            known.ok_or_else(|| ApiError::bad_request("invalid toxic type"))?;
        let name = match &request.name {
            Some(name) if !name.is_empty() => name.clone(),
            _ => format!("{type}_{stream}"),
        };
        check_name(&name)?;
        let attributes = attribute_names.iter().map(|key| ((*key).into(), json!(0))).collect();
        let toxic = Self {
            attributes,
            name,
            r#type,
            stream,
            toxicity: json!(1),
            expires_at: Instant::now(),
            live_fault: None,
        };
        toxic.apply(request, bounds)
    }

    /// An updated toxic lasts a whole `max_fault_ttl` again.
    pub fn updated(&self, body: Value, bounds: &Bounds) -> Result<Self> {
        Self { live_fault: None, ..self.clone() }.apply(parse_object(body)?, bounds)
    }

    pub fn is_upstream(&self) -> bool {
        self.stream.eq_ignore_ascii_case("upstream")
    }

    fn apply(mut self, request: ToxicRequest, bounds: &Bounds) -> Result<Self> {
        if let Some(toxicity) = request.toxicity {
            if !(0.0..=1.0).contains(&toxicity) {
                return Err(ApiError::bad_body("toxicity runs from 0 to 1"));
            }
            self.toxicity = json_number(toxicity);
        }
        if let Some(attributes) = request.attributes {
            for (key, value) in parse_object::<Map<String, Value>>(attributes)? {
                self.set_attribute(key, &value)?;
            }
        }
        if self.r#type == "slicer"
            && self.integer_attribute("size_variation").max(1)
                > self.integer_attribute("average_size")
        {
            return Err(ApiError::bad_body(
                "a slicer needs an average_size above 0, and no smaller than its size_variation",
            ));
        }
        Ok(Self { expires_at: Instant::now() + bounds.max_fault_ttl, ..self })
    }

    fn set_attribute(&mut self, key: String, value: &Value) -> Result<()> {
        if !self.attributes.contains_key(&key) {
            let known = Vec::from_iter(self.attributes.keys().cloned()).join(", ");
            let detail = format!("{} has no attribute {key:.40?}; it takes: {known}", self.r#type);
            return Err(ApiError::bad_body(detail));
        }
        let (checked, expected) = if self.r#type == "packet_loss" {
            let share = value.as_f64().filter(|share| (0.0..=1.0).contains(share));
            (share.map(json_number), "a number from 0 to 1")
        } else {
            (value.as_u64().map(Value::from), "a whole number, and not negative")
        };
        let Some(checked) = checked else {
            return Err(ApiError::bad_body(format!("attributes.{key} is {expected}")));
        };
        self.attributes.insert(key, checked);
        Ok(())
    }

    fn integer_attribute(&self, key: &str) -> u64 {
        self.attributes.get(key).and_then(Value::as_u64).unwrap_or(0)
    }

    /// Returns the toxic as a scenario's `[[fault]]`, or `None` if it would have no effect.
    pub fn to_fault(&self, proxy: &str, bounds: &Bounds) -> Option<Value> {
        if self.toxicity == 0 {
            return None;
        }
        let mut fault = self.fault_parameters(bounds)?;
        let remaining = self.expires_at.saturating_duration_since(Instant::now());
        // Rounding up keeps the ttl above zero.
        let ttl = Duration::from_millis(remaining.as_millis() as u64 + 1).min(bounds.max_fault_ttl);
        fault["proxy"] = json!(proxy);
        fault["share"] = self.toxicity.clone();
        fault["ttl"] = json!(show_duration(ttl));
        fault["direction"] = json!(if self.is_upstream() { "request" } else { "answer" });
        Some(fault)
    }

    /// The fault's kind and that kind's parameters.
    fn fault_parameters(&self, bounds: &Bounds) -> Option<Value> {
        let millis = |key| format!("{}ms", self.integer_attribute(key));
        let has_nonzero_attribute = self.attributes.values().any(|value| *value != 0);
        Some(match (self.r#type, has_nonzero_attribute) {
            ("latency", true) => {
                // A latency fault needs a delay above zero, even if only its jitter matters.
                let is_only_jitter = self.integer_attribute("latency") == 0;
                let delay = if is_only_jitter { "1us".into() } else { millis("latency") };
                json!({ "kind": "latency", "delay": delay, "jitter": millis("jitter") })
            }
            ("bandwidth", true) => {
                let rate =
                    self.integer_attribute("rate").saturating_mul(1_000).min(100_000_000_000);
                json!({ "kind": "throttle", "bytes_per_second": rate })
            }
            ("bandwidth", false) => json!({ "kind": "pause" }),
            ("timeout", true) => json!({ "kind": "blackhole", "delay": millis("timeout") }),
            ("timeout", false) => {
                let delay = show_duration(bounds.max_latency);
                json!({ "kind": "blackhole", "delay": delay, "on_data": true })
            }
            ("reset_peer", _) => {
                let delay = millis("timeout");
                json!({ "kind": "blackhole", "delay": delay, "on_data": true, "reset": true })
            }
            ("limit_data", _) => {
                let bytes = self.integer_attribute("bytes").min(1 << 40);
                json!({ "kind": "blackhole", "after_bytes": bytes, "on_data": bytes == 0 })
            }
            ("slow_close", true) => json!({ "kind": "slow_close", "delay": millis("delay") }),
            ("slicer", _) => {
                let bytes = self.integer_attribute("average_size").min(1 << 30);
                let gap = format!("{}us", self.integer_attribute("delay").max(10));
                let variation = self.integer_attribute("size_variation").min(bytes);
                json!({ "kind": "slice", "bytes": bytes, "variation": variation, "gap": gap })
            }
            ("packet_loss", true) => json!({
                "kind": "packet_loss",
                "loss_rate": self.attributes["loss_rate"],
                "correlation": self.attributes["correlation"],
            }),
            _ => return None,
        })
    }
}
