//! Writes Prometheus's text format.

use std::fmt::{Display, Write};

/// A response to a scrape. Every metric's name gets the prefix `brownout_`.
#[derive(Default)]
pub(crate) struct PrometheusText(pub String);

impl PrometheusText {
    /// Writes a metric's header, and a sample for each set of labels.
    pub fn family<T: Display>(
        &mut self,
        name: &str,
        kind: &str,
        help: &str,
        samples: impl IntoIterator<Item = (String, T)>,
    ) {
        self.header(name, kind, help);
        for (labels, value) in samples {
            self.sample(name, &labels, value);
        }
    }

    /// Writes a metric that has no labels.
    pub fn unlabelled(&mut self, name: &str, kind: &str, help: &str, value: u64) {
        self.header(name, kind, help);
        self.sample(name, "", value);
    }

    pub fn header(&mut self, name: &str, kind: &str, help: &str) {
        let _ = writeln!(self.0, "# HELP brownout_{name} {help}\n# TYPE brownout_{name} {kind}");
    }

    pub fn sample(&mut self, name: &str, labels: &str, value: impl Display) {
        let _ = if labels.is_empty() {
            writeln!(self.0, "brownout_{name} {value}")
        } else {
            writeln!(self.0, "brownout_{name}{{{labels}}} {value}")
        };
    }
}

/// Formats labels as `name="value"`, with the values escaped.
pub fn labels<const N: usize>(pairs: [(&str, &str); N]) -> String {
    let escape =
        |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    pairs.map(|(name, value)| format!("{name}=\"{}\"", escape(value))).join(",")
}
